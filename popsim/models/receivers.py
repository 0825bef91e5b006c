"""The built-in receivers: modules that encode a message as the vector from which the game's head answers.

`forward(message, steps)` takes [B, length, vocabulary] one-hot vectors, which are zero after the end mark,
and the [B] step counts including the end mark. It returns [B, hidden], or its state after each step as
[B, length, hidden]. `forward_stacked` computes the same for many agents, with the lanes as a first axis.
"""

import torch
from torch import Tensor, nn

from popsim.models.cells import RecurrentModule, initialize_rotation, select_step
from popsim.models.kernels.functions import StackedWeights, apply_linear, encode_message
from popsim.models.layers.runners import LayerRunner, StackedLayerRunner
from popsim.models.layers.transformer import TransformerModule
from popsim.models.sizes import Sizes


def get_final_state(states: Tensor, steps: Tensor) -> Tensor:
    """Return the [..., hidden] state at the end of each message.

    Args:
        states: A receiver's output: [..., hidden] or [..., length, hidden].
        steps: [...] step counts, including the end mark.
    """
    if states.ndim == steps.ndim + 1:
        return states
    return select_step(states, steps - 1)


class _CausalReceiver(nn.Module):
    """The base class of receivers that have a state after each step."""

    sizes: Sizes

    def compute_states(self, layers: LayerRunner, message: Tensor) -> Tensor:
        """Return the [..., length, hidden] states for a [..., length, vocabulary] `message`."""
        raise NotImplementedError

    def forward(self, message: Tensor, steps: Tensor) -> Tensor:
        return self._encode_message(LayerRunner(self), message, steps)

    def forward_stacked(self, weights: StackedWeights, message: Tensor, steps: Tensor) -> Tensor:
        return self._encode_message(StackedLayerRunner(self, weights), message, steps)

    def _encode_message(self, layers: LayerRunner, message: Tensor, steps: Tensor) -> Tensor:
        states = self.compute_states(layers, message)
        return states if self.sizes.every_step else select_step(states, steps - 1)


class _RecurrentReceiver(RecurrentModule, _CausalReceiver):
    def compute_states(self, layers: LayerRunner, message: Tensor) -> Tensor:
        states = self.create_states(message.new_zeros(*message.shape[:-2], self.sizes.hidden))
        return torch.stack([self.advance(layers, symbols, states) for symbols in message.unbind(-2)], -2)

    def forward_stacked(self, weights: StackedWeights, message: Tensor, steps: Tensor) -> Tensor:
        if not self.runs_as_scan:
            return super().forward_stacked(weights, message, steps)
        step_counts = steps if self.sizes.variable_length else None
        states, final = encode_message(
            weights, message.permute(0, 2, 3, 1), step_counts, not self.sizes.discrete
        )
        return states.transpose(1, 2) if self.sizes.every_step else final


class LSTMReceiver(_RecurrentReceiver):
    """Encodes the message with an LSTM."""

    cell_class = nn.LSTMCell


class OrthogonalLSTMReceiver(LSTMReceiver):
    """An LSTM initialized to rotate its state at each step, so that it encodes the symbols' positions.

    The default initialization sums the symbols, and so has to learn to tell their positions apart.
    """

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        initialize_rotation(self.cell, gain=1)
        nn.init.normal_(self.embedding.weight, std=0.3)  # larger inputs would saturate the state


class GRUReceiver(_RecurrentReceiver):
    """Encodes the message with a GRU."""

    cell_class = nn.GRUCell


class RNNReceiver(_RecurrentReceiver):
    """Encodes the message with an Elman RNN, whose activation is tanh."""

    cell_class = nn.RNNCell


class TransformerReceiver(TransformerModule, _CausalReceiver):
    """Encodes the message with a causal Transformer, and returns its state at the last step."""

    def compute_states(self, layers: LayerRunner, message: Tensor) -> Tensor:
        return self.transform(layers, layers.embed("embedding", message), 0, {})


class MLPReceiver(nn.Module):
    """Encodes the flattened message with one linear layer and a ReLU."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.layer = nn.Linear(sizes.length * sizes.vocabulary, sizes.hidden)

    def forward(self, message: Tensor, steps: Tensor) -> Tensor:
        return self.layer(message.flatten(-2)).relu()

    def forward_stacked(self, weights: StackedWeights, message: Tensor, steps: Tensor) -> Tensor:
        return apply_linear(weights, "layer", message.flatten(-2)).relu()


class DirectReceiver(nn.Module):
    """A control that returns the message's single vector unchanged."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        sizes.require_one_vector("receiver")

    def forward(self, message: Tensor, steps: Tensor) -> Tensor:
        return message[..., 0, :]

    def forward_stacked(self, weights: StackedWeights, message: Tensor, steps: Tensor) -> Tensor:
        return self(message, steps)


RECEIVERS = {
    "lstm": LSTMReceiver,
    "lstm-orthogonal": OrthogonalLSTMReceiver,
    "gru": GRUReceiver,
    "rnn": RNNReceiver,
    "transformer": TransformerReceiver,
    "mlp": MLPReceiver,
    "direct": DirectReceiver,
}
