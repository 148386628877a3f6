"""Cut the trees' inputs into bins."""

from typing import NamedTuple, Self

import numpy as np

from .._kernels.boosting.growing import N_BINS, find_bins
from .._support.sampling import sample_indices

_EDGE_ROWS = 20_000  # that the edges are placed by


def quantile_edges(numbers: np.ndarray, n_bins: int = N_BINS) -> np.ndarray:
    """Return up to `n_bins - 1` edges of bins of like size, each between two values."""
    sample = numbers[sample_indices(len(numbers), _EDGE_ROWS)].astype(np.float32)
    values, counts = np.unique(sample, return_counts=True)
    below = np.arange(len(values) - 1)
    if len(values) > n_bins:
        # A value that fills many bins counts as one, which leaves the others for the rest.
        ranks = np.cumsum(np.minimum(counts, counts.sum() / n_bins))
        below = np.searchsorted(ranks, np.arange(1, n_bins) * ranks[-1] / n_bins)
        below = np.unique(np.minimum(below, len(values) - 2))
    # Not halfway, where a third value is likely to lie, and rounding would decide its bin.
    middles = 0.537 * values[below] + 0.463 * values[below + 1]
    return np.where(middles < values[below + 1], np.maximum(middles, values[below]), values[below])


def even_edges(numbers: np.ndarray) -> np.ndarray:
    """Return the edges of bins of like width, which tell a long tail's values apart."""
    sample = numbers[sample_indices(len(numbers), _EDGE_ROWS)]
    low, high = np.quantile(sample, [0.001, 0.999])
    n_bins = N_BINS if high > low else 1
    return np.linspace(low, high, n_bins + 1)[1:-1]


def bins_of(numbers: np.ndarray, edges: np.ndarray) -> np.ndarray:
    bins = np.empty(len(numbers), np.uint8)
    find_bins(np.ascontiguousarray(numbers, np.float32), edges, bins)
    return bins


class BinnedInputs(NamedTuple):
    """An input that is never set is never split on, and takes no memory."""

    edges: np.ndarray  # float32 (n_inputs, N_BINS), padded with infinity
    bins: np.ndarray  # uint8 (n_inputs, n_rows)

    @classmethod
    def unset(cls, n_inputs: int, n_rows: int) -> Self:
        edges = np.full((n_inputs, N_BINS), np.inf, np.float32)
        return cls(edges, np.zeros((n_inputs, n_rows), np.uint8))

    @property
    def varying(self) -> np.ndarray:
        """The inputs that have an edge to split at."""
        return np.flatnonzero(np.isfinite(self.edges[:, 0]))

    def set(self, place: int, numbers: np.ndarray, edges: np.ndarray) -> None:
        self.edges[place, : len(edges)] = edges
        self.bins[place] = bins_of(numbers, self.edges[place])

    def set_integers(self, place: int, integers: np.ndarray) -> None:
        """Give each of some int8 values a bin. Only the values far from 0 must share one."""
        low = max(int(integers.min()), min(int(integers.max()) + 1 - N_BINS, -N_BINS // 2))
        high = min(int(integers.max()), low + N_BINS - 1)
        self.edges[place, : high - low] = np.arange(low, high) + 0.5
        self.bins[place] = integers.clip(low, high) - np.int8(low)
