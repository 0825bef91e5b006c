"""The base class of recurrent agents.

Shapes: T steps, H hidden units.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from popsim.models.kernels.interface import CompiledKernels
from popsim.models.layers.runners import LayerRunner
from popsim.models.sizes import LayerCount, Sizes

RecurrentCell = nn.LSTMCell | nn.GRUCell | nn.RNNCell
CellState = list[Tensor]
"""A cell's [..., H] hidden state, followed by the cell state of an LSTM."""


@torch.no_grad()
def initialize_forget_bias(cell: RecurrentCell) -> RecurrentCell:
    """Increase the bias of an LSTM's forget gate or a GRU's update gate in place, and return `cell`.

    With torch's initialization the state decays by half at each step, and most of a message is never learned.
    """
    if isinstance(cell, nn.RNNCell):  # it has no gates
        return cell
    cell.bias_ih[cell.hidden_size : 2 * cell.hidden_size] += 3 if isinstance(cell, nn.LSTMCell) else 1
    return cell


@torch.no_grad()
def initialize_rotation(cell: RecurrentCell, gain: float) -> None:
    """Make an LSTM `cell` replace its state at each step with an orthogonal map of it, times `gain`."""
    # The input gate, forget gate, candidate and output gate.
    cell.bias_ih.view(4, -1)[:] = torch.tensor([[3.0], [-3.0], [0.0], [3.0]])
    cell.bias_hh.zero_()
    nn.init.orthogonal_(cell.weight_hh.zero_().chunk(4)[2], gain=gain)


def select_step(states: Tensor, steps: Tensor) -> Tensor:
    """Index [..., T, H] `states` by the zero-based [...] `steps`, and return [..., H]."""
    return states.take_along_dim(steps[..., None, None], -2).squeeze(-2)


class RecurrentModule(nn.Module):
    """The symbol embedding and the recurrent cells of one sender or receiver.

    Args:
        sizes: The dimensions.
        layers: The number of cells. Each after the first takes the hidden state of the one below as input.
        layer_norm: Normalize each cell's hidden state, and an LSTM's cell state, after every step.
    """

    cell_class: ClassVar[type[RecurrentCell]]

    def __init__(self, sizes: Sizes, layers: LayerCount = 1, layer_norm: bool = False) -> None:
        super().__init__()
        self.sizes, self.layer_count, self.has_layer_norm = sizes, layers, layer_norm
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.embedding)
        self.cell = initialize_forget_bias(self.cell_class(sizes.embedding, sizes.hidden))
        self._state_count = 2 if self.cell_class is nn.LSTMCell else 1
        if layers > 1:
            self.upper_cells = nn.ModuleList(
                initialize_forget_bias(self.cell_class(sizes.hidden, sizes.hidden)) for _ in range(layers - 1)
            )
        if layer_norm:
            self.state_norms = nn.ModuleList(
                nn.ModuleList(nn.LayerNorm(sizes.hidden) for _ in range(self._state_count))
                for _ in range(layers)
            )

    @property
    def runs_as_scan(self) -> bool:
        """Whether one scan kernel computes the whole message. Otherwise `advance` computes each step."""
        return self.cell_class is not nn.RNNCell and self.layer_count == 1 and not self.has_layer_norm

    def create_states(self, initial_hidden: Tensor) -> list[CellState]:
        """Return each layer's first state: zeros, except for the [..., H] `initial_hidden` of the first."""
        states = [[torch.zeros_like(initial_hidden)] * self._state_count for _ in range(self.layer_count)]
        states[0][0] = initial_hidden
        return states

    def advance(self, layers: LayerRunner, symbols: Tensor, states: list[CellState]) -> Tensor:
        """Read [..., vocabulary] `symbols`, update the list `states`, and return the top [..., H] state."""
        inputs = layers.embed("embedding", symbols)
        for index, state in enumerate(states):
            name = f"upper_cells.{index - 1}" if index else "cell"
            if self.cell_class is nn.LSTMCell:
                state = list(layers.run(name, inputs, tuple(state)))
            else:
                state = [layers.run(name, inputs, *state)]
            if self.has_layer_norm:
                state = [layers.run(f"state_norms.{index}.{n}", tensor) for n, tensor in enumerate(state)]
            states[index], inputs = state, state[0]
        return inputs

    def find_kernel_limit(self, kernels: CompiledKernels, *inputs: object) -> str | None:
        """Return the reason why `forward_stacked` does not support `inputs` on `kernels`, or `None`."""
        if self.runs_as_scan and self.sizes.vocabulary > kernels.max_vocabulary:
            return f"this device's kernel takes a vocabulary of up to {kernels.max_vocabulary}"
        return None
