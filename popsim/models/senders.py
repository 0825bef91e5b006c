"""The built-in senders: modules that generate a message from an eye's features.

`forward(features, say)` takes [B, hidden] features, calls the `TokenSampler` `say` with [B, vocabulary]
logits at each step, and returns its [B, hidden] state at the end of the message. `forward_stacked` computes
the same for many agents, with the lanes as a first axis.
"""

from collections.abc import Callable

from torch import Tensor, nn

from popsim.errors import PopsimError
from popsim.models.cells import RecurrentModule, initialize_rotation
from popsim.models.kernels.functions import StackedWeights, apply_linear, decode_message
from popsim.models.kernels.interface import CompiledKernels
from popsim.models.layers.codebook import Codebook
from popsim.models.layers.runners import LayerRunner, StackedLayerRunner
from popsim.models.layers.transformer import KeyValueCache, TransformerModule
from popsim.models.sampling import SenderOutput, TokenSampler
from popsim.models.sizes import FeedforwardRatio, HeadCount, LayerCount, Sizes


def _add_output_layers(sender: nn.Module, sizes: Sizes, step_count: int = 1) -> None:
    """Add `output`, with the outputs of `step_count` steps, and the `codebook` of a quantized channel."""
    sender.output = nn.Linear(sizes.hidden, step_count * (sizes.code_size or sizes.vocabulary))
    if sizes.code_size:
        sender.codebook = Codebook(sizes)


def _convert_to_logits(layers: LayerRunner, sizes: Sizes, output: Tensor) -> Tensor:
    return layers.run("codebook", output) if sizes.code_size else output


class _AutoregressiveSender(nn.Module):
    """The base class of senders that take each symbol as the next step's input."""

    sizes: Sizes
    output: nn.Linear

    def create_step(self, layers: LayerRunner, features: Tensor) -> Callable[[int, Tensor], Tensor]:
        """Return a function from a step's index and the previous symbols' vectors to the step's state."""
        raise NotImplementedError

    def forward(self, features: Tensor, say: TokenSampler) -> Tensor:
        return self._generate_message(LayerRunner(self), features, say)

    def forward_stacked(self, weights: StackedWeights, features: Tensor, say: TokenSampler) -> Tensor:
        return self._generate_message(StackedLayerRunner(self, weights), features, say)

    def _generate_message(self, layers: LayerRunner, features: Tensor, say: TokenSampler) -> Tensor:
        symbols = features.new_zeros(*features.shape[:-1], self.sizes.vocabulary)
        compute_state, states = self.create_step(layers, features), []
        for step in range(self.sizes.length):
            states.append(compute_state(step, symbols))
            symbols = say(_convert_to_logits(layers, self.sizes, layers.run("output", states[-1])))
        return say.at_end(states)


class _RecurrentSender(RecurrentModule, _AutoregressiveSender):
    """The features are the first hidden state."""

    def __init__(self, sizes: Sizes, layers: LayerCount = 1, layer_norm: bool = False) -> None:
        super().__init__(sizes, layers, layer_norm)
        _add_output_layers(self, sizes)
        # Small embeddings make the initial messages depend on the features more than on earlier symbols.
        nn.init.normal_(self.embedding.weight, std=0.1)
        nn.init.normal_(self.cell.weight_hh, std=sizes.hidden**-0.5)

    @property
    def runs_as_scan(self) -> bool:
        return super().runs_as_scan and not self.sizes.code_size

    def create_step(self, layers: LayerRunner, features: Tensor) -> Callable[[int, Tensor], Tensor]:
        states = self.create_states(features)
        return lambda _, symbols: self.advance(layers, symbols, states)

    def forward_stacked(self, weights: StackedWeights, features: Tensor, say: TokenSampler) -> Tensor:
        if not self.runs_as_scan:
            return super().forward_stacked(weights, features, say)
        assert say.rule is not None
        states, *message = decode_message(weights, features, say.rule, say.noise)
        say.set_output(SenderOutput(*message))
        return say.at_end(list(states.detach().unbind(1)))

    def find_kernel_limit(self, kernels: CompiledKernels, *inputs: object) -> str | None:
        """As in the base class. For a scan, the channel must also have a `SamplingRule`."""
        if self.runs_as_scan and isinstance(inputs[1], TokenSampler) and inputs[1].rule is None:
            return "no kernel implements the channel's choice of symbols"
        return super().find_kernel_limit(kernels)


class LSTMSender(_RecurrentSender):
    """Generates the message with an LSTM."""

    cell_class = nn.LSTMCell


class OrthogonalLSTMSender(LSTMSender):
    """An LSTM initialized to rotate its state at each step, so that each symbol encodes other features.

    The default initialization preserves the state, and so repeats symbols. This one learns long messages
    in far fewer rounds.
    """

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        initialize_rotation(self.cell, gain=1.5)
        # The logits must dominate the sampling noise. A larger scale makes relaxed vectors nearly one-hot.
        nn.init.normal_(self.output.weight, std=(4 if sizes.discrete else 8) * sizes.hidden**-0.5)


class UnsaturatedLSTMSender(LSTMSender):
    """An LSTM initialized to rotate a small state, so that all logits are nearly linear in the features.

    It suits eyes whose features are normalized. A saturated state loses more of them at each step.
    """

    FEATURE_SCALE = 0.4

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        initialize_rotation(self.cell, gain=1.15)  # the gates' attenuation leaves about 1
        nn.init.normal_(self.embedding.weight, std=0.01)
        nn.init.normal_(self.output.weight, std=16 * sizes.hidden**-0.5)

    def forward(self, features: Tensor, say: TokenSampler) -> Tensor:
        return super().forward(self.FEATURE_SCALE * features, say)

    def forward_stacked(self, weights: StackedWeights, features: Tensor, say: TokenSampler) -> Tensor:
        return super().forward_stacked(weights, self.FEATURE_SCALE * features, say)


class GRUSender(_RecurrentSender):
    """Generates the message with a GRU."""

    cell_class = nn.GRUCell


class RNNSender(_RecurrentSender):
    """Generates the message with an Elman RNN, whose activation is tanh."""

    cell_class = nn.RNNCell


class TransformerSender(TransformerModule, _AutoregressiveSender):
    """Generates the message with a causal Transformer. The features are added to every step's input."""

    def __init__(
        self,
        sizes: Sizes,
        layers: LayerCount = 1,
        heads: HeadCount = 4,
        feedforward_ratio: FeedforwardRatio = 2,
    ) -> None:
        super().__init__(sizes, layers, heads, feedforward_ratio)
        _add_output_layers(self, sizes)

    def create_step(self, layers: LayerRunner, features: Tensor) -> Callable[[int, Tensor], Tensor]:
        cache: KeyValueCache = {}

        def compute_state(step: int, symbols: Tensor) -> Tensor:
            token = features + layers.embed("embedding", symbols)
            return self.transform(layers, token.unsqueeze(-2), step, cache).squeeze(-2)

        return compute_state


class MLPSender(nn.Module):
    """Computes the logits of all steps from the features alone."""

    output: nn.Linear

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.layer = nn.Linear(sizes.hidden, sizes.hidden)
        _add_output_layers(self, sizes, sizes.length)

    def forward(self, features: Tensor, say: TokenSampler) -> Tensor:
        hidden = self.layer(features).relu()
        for output in self.output(hidden).chunk(self.sizes.length, -1):
            say(_convert_to_logits(LayerRunner(self), self.sizes, output))
        return hidden

    def forward_stacked(self, weights: StackedWeights, features: Tensor, say: TokenSampler) -> Tensor:
        hidden = apply_linear(weights, "layer", features).relu()
        outputs = apply_linear(weights, "output", hidden, games_last=True)
        logits = outputs.mT.unflatten(1, (self.sizes.length, -1))
        if self.sizes.code_size:
            logits = StackedLayerRunner(self, weights).run("codebook", logits.mT).mT
        say.sample_all(logits)
        return hidden


class LinearSender(nn.Module):
    """Computes the logits of all steps with one linear layer. It suits eyes whose features are normalized."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        if sizes.code_size:
            raise PopsimError("A linear sender has no codebook. Use agents.sender=mlp with this channel.")
        self.length = sizes.length
        self.output = nn.Linear(sizes.hidden, sizes.length * sizes.vocabulary)
        nn.init.normal_(self.output.weight, std=2 * sizes.hidden**-0.5)  # to dominate the sampling noise

    def forward(self, features: Tensor, say: TokenSampler) -> Tensor:
        for logits in self.output(features).chunk(self.length, -1):
            say(logits)
        return features

    def forward_stacked(self, weights: StackedWeights, features: Tensor, say: TokenSampler) -> Tensor:
        logits = apply_linear(weights, "output", features, games_last=True)
        say.sample_all(logits.mT.unflatten(1, (self.length, -1)))
        return features


class DirectSender(nn.Module):
    """A control that uses its features as logits. With a `DirectReceiver`, the pair is one network."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        sizes.require_one_vector("sender")

    def forward(self, features: Tensor, say: TokenSampler) -> Tensor:
        say(features)
        return features

    def forward_stacked(self, weights: StackedWeights, features: Tensor, say: TokenSampler) -> Tensor:
        return self(features, say)


class TruthfulSender(nn.Module):
    """A control that sends the meaning itself: one symbol for each one-hot segment of the stimulus."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.length = sizes.length
        if sizes.stimulus != (sizes.length * sizes.vocabulary,) or sizes.variable_length:
            raise PopsimError(
                "A truthful sender needs a symbolic stimulus, and a fixed-length message with a symbol for "
                "each of its parts. For k letters: world.view=symbols, length 2k and vocabulary 26."
            )

    def forward(self, features: Tensor, say: TokenSampler) -> Tensor:
        for one_hot in features.chunk(self.length, -1):
            say(one_hot * 1000)  # larger than any sampling noise
        return features

    def forward_stacked(self, weights: StackedWeights, features: Tensor, say: TokenSampler) -> Tensor:
        return self(features, say)

    def check_stimuli(self, stimuli: Tensor) -> None:
        """Raise a `PopsimError` unless each segment of the [games, features] `stimuli` is one-hot."""
        if not (stimuli.unflatten(-1, (self.length, -1)).sum(-1) == 1).all():
            raise PopsimError("A truthful sender needs message.vocabulary values for every attribute.")


SENDERS = {
    "lstm": LSTMSender,
    "lstm-orthogonal": OrthogonalLSTMSender,
    "lstm-unsaturated": UnsaturatedLSTMSender,
    "gru": GRUSender,
    "rnn": RNNSender,
    "transformer": TransformerSender,
    "mlp": MLPSender,
    "linear": LinearSender,
    "direct": DirectSender,
    "truthful": TruthfulSender,
}
