"""Where a dense term's layers lie in its flat parameters, and their values on its tape."""

from typing import NamedTuple

import numpy as np

from .._kernels.networks.layers import (
    N_IN,
    N_OUT,
    NO_ROWS,
    OUTPUT,
    SOURCE,
    START,
    TRANSPOSED,
    WIDTH,
    Tape,
)
from .._kernels.networks.products import PANEL
from .._kernels.vectors import aligned_zeros, padded


class Layer(NamedTuple):
    """Views of a flat array. The outputs are padded with dead units to a whole panel."""

    weights: np.ndarray
    bias: np.ndarray
    gain: np.ndarray  # for batch normalisation


class DenseLayout:
    def __init__(self) -> None:
        self.plan = np.empty((0, 8), np.int64)  # see `_kernels/networks/layers.py`
        self.n_parameters = self.n_transposed = self.n_columns = 0

    def add_columns(self, count: int) -> int:
        """Make room on the tape, and return its first column."""
        first = self.n_columns
        self.n_columns += padded(count, PANEL)
        return first

    def add_layer(self, source: int, n_in: int, n_out: int, normalised: bool = False) -> int:
        """Add a layer that reads from the column `source`, and return that of its output."""
        width = padded(n_out, PANEL)
        product = self.add_columns(width)
        output = self.add_columns(2 * width) if normalised else product
        layer = n_in, n_out, width, self.n_parameters, self.n_transposed, source, product, output
        self.plan = np.vstack([self.plan, layer])
        self.n_parameters += (n_in + 2) * width
        self.n_transposed += n_out * padded(n_in, PANEL)
        return output

    @property
    def outputs(self) -> slice:
        """The columns of the last layer's outputs."""
        return slice(self.plan[-1, OUTPUT], self.plan[-1, OUTPUT] + self.plan[-1, N_OUT])

    def layers(self, flat: np.ndarray) -> list[Layer]:
        blocks = [
            flat[start : start + (n_in + 2) * width].reshape(-1, width)
            for n_in, width, start in self.plan[:, [N_IN, WIDTH, START]].tolist()
        ]
        return [Layer(block[:-2], *block[-2:]) for block in blocks]

    def unpadded(self, flat: np.ndarray) -> list[dict[str, np.ndarray]]:
        """Return views of each layer without the dead units, under the names that files use."""
        widths = dict(self.plan[:, [OUTPUT, N_OUT]].tolist())
        sizes = self.plan[:, [SOURCE, N_OUT]].tolist()
        views = []
        for layer, (source, n_out) in zip(self.layers(flat), sizes, strict=True):
            weights = layer.weights[: widths.get(source), :n_out]
            views.append(
                {"weights": weights, "bias": layer.bias[:n_out], "gain": layer.gain[:n_out]}
            )
        return views

    def transposed(self, parameters: np.ndarray) -> np.ndarray:
        flat = aligned_zeros(self.n_transposed)
        places = self.plan[:, [N_IN, N_OUT, TRANSPOSED]]
        for layer, (n_in, n_out, start) in zip(self.layers(parameters), places, strict=True):
            block = flat[start : start + n_out * padded(n_in, PANEL)].reshape(n_out, -1)
            block[:, :n_in] = layer.weights[:, :n_out].T
        return flat


def scoring_tape(capacity: int, n_columns: int) -> Tape:
    shape = capacity, padded(n_columns, PANEL)
    # For a few rows, aligning the array would take longer than it saves.
    return Tape(aligned_zeros(*shape) if capacity > 16 else np.zeros(shape, np.float32), NO_ROWS)


def training_tape(capacity: int, n_columns: int) -> Tape:
    return Tape(*aligned_zeros(2, capacity, padded(n_columns, PANEL)))
