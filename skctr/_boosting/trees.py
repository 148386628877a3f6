"""Gradient boosting with oblivious trees, from any starting score."""

import math
from dataclasses import astuple, dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from .. import _constants as constants
from .._encoding.cross_search import Labels
from .._kernels.boosting import trees as kernels
from .._kernels.boosting.trees import AT_ONCE, N_BINS
from .._support.documents import Document
from .._support.sampling import sample_indices
from .._support.validation import require, require_array

MOST_DEPTH = 8  # a leaf's number is one byte
_PACKED_TOTAL = 2.0**28  # the units in all the rows; a sample's sum of them must fit in 31 bits


class TreeSettings(NamedTuple):
    learning_rate: float
    depth: int


def quantile_edges(numbers: np.ndarray, n_bins: int) -> np.ndarray:
    """Return up to `n_bins - 1` edges of bins of like size, each between two values."""
    values, counts = np.unique(numbers[sample_indices(len(numbers), 20_000)], return_counts=True)
    below = np.arange(len(values) - 1)
    if len(values) > n_bins:
        # A value that fills many bins counts as one, which leaves the others for the rest.
        ranks = np.cumsum(np.minimum(counts, counts.sum() / n_bins))
        below = np.searchsorted(ranks, np.arange(1, n_bins) * ranks[-1] / n_bins)
        below = np.unique(np.minimum(below, len(values) - 2))
    # Not halfway, where a third value is likely to lie, and rounding would decide its bin.
    middles = 0.537 * values[below] + 0.463 * values[below + 1]
    return np.where(middles < values[below + 1], np.maximum(middles, values[below]), values[below])


def bins_of(numbers: np.ndarray, edges: np.ndarray) -> np.ndarray:
    bins = np.empty(len(numbers), np.uint8)
    kernels.find_bins(np.ascontiguousarray(numbers, np.float32), edges, bins)
    return bins


class TreeInputs:
    """Columns cut into bins. One that is never set is never split on, and takes no memory."""

    def __init__(self, n_inputs: int, n_rows: int) -> None:
        self.edges = np.full((n_inputs, N_BINS), np.inf, np.float32)
        self.bins = np.zeros((n_inputs, n_rows), np.uint8)

    def set(self, place: int, numbers: np.ndarray, evenly: bool = False) -> None:
        """Cut into bins of like size or, if `evenly`, of like width."""
        numbers = np.asarray(numbers, np.float32)
        edges = quantile_edges(numbers, N_BINS)
        if evenly and len(edges):
            low, high = np.quantile(numbers, [0.001, 0.999])
            edges = np.linspace(low, high, N_BINS + 1)[1:-1]
        self.edges[place, : len(edges)] = edges
        self.bins[place] = bins_of(numbers, self.edges[place])


@dataclass
class Trees:
    features: np.ndarray  # int64 (n_trees, depth): the input that each level splits on
    thresholds: np.ndarray  # float32 (n_trees, depth)
    values: np.ndarray  # float32 (n_trees, 2**depth)
    sizes: np.ndarray  # float32 (n_trees, 2**depth): the curvature of each leaf's training rows

    @classmethod
    def joined(cls, parts: list["Trees"], scale: float) -> Self:
        """Return all the trees, with their values times `scale`."""
        features, thresholds, values, sizes = map(
            np.concatenate, zip(*map(astuple, parts), strict=True)
        )
        return cls(features, thresholds, values * scale, sizes)

    def __len__(self) -> int:
        return len(self.features)

    def add_to(self, scores: np.ndarray, inputs: np.ndarray) -> None:
        """Add the trees' values for `inputs`, which is float32 (n_inputs, n_rows)."""
        leaves = np.empty(len(scores), np.uint32)
        kernels.add_trees(inputs, self.features, self.thresholds, self.values, leaves, scores)

    def leaves(self, columns: np.ndarray, tree: int) -> np.ndarray:
        """Return each row's leaf, from the inputs of one tree's levels, (depth, n_rows)."""
        above = columns > self.thresholds[tree, :, None]
        return np.packbits(above, axis=0, bitorder="little")[0].astype(np.int32)

    def explain(self, inputs: np.ndarray) -> np.ndarray:
        """Credit each split's input with its change to the mean value below (Saabas, 2014)."""
        n_trees, parts = len(self), np.zeros(inputs.shape)
        trees, nodes = np.arange(n_trees), np.zeros((n_trees, inputs.shape[1]), np.uint8)
        before = self._node_means(0)
        for level, (features, thresholds) in enumerate(
            zip(self.features.T, self.thresholds.T, strict=True)
        ):
            nodes |= (inputs[features] > thresholds[:, None]).view(np.uint8) << level
            means = self._node_means(level + 1)
            changes = np.take_along_axis(means - np.tile(before, 2), nodes, axis=1)
            parts += (
                csr_array((np.ones(n_trees), (features, trees)), (len(inputs), n_trees)) @ changes
            )
            before = means
        return parts

    def _node_means(self, level: int) -> np.ndarray:
        shape = len(self), self.values.shape[1] >> level, 1 << level
        sizes = self.sizes.reshape(shape) + np.float64(1e-9)
        return np.average(self.values.reshape(shape), axis=1, weights=sizes)

    def to_document(self) -> Document:
        return {
            "inputs": self.features,
            "thresholds": self.thresholds,
            "values": self.values,
            "sizes": self.sizes,
        }

    @classmethod
    def from_document(cls, document: Document, n_inputs: int) -> Self:
        trees = cls(*(document[name] for name in ("inputs", "thresholds", "values", "sizes")))
        require_array(trees.features, np.int64, (None, None), "trees")
        n_trees, depth = trees.features.shape
        require(1 <= depth <= MOST_DEPTH, "depth of the trees")
        require(((trees.features >= 0) & (trees.features < n_inputs)).all(), "inputs of the trees")
        require_array(trees.thresholds, np.float32, (n_trees, depth), "thresholds")
        for by_leaf in (trees.values, trees.sizes):
            require_array(by_leaf, np.float32, (n_trees, 2**depth), "leaves")
            require(np.isfinite(by_leaf).all(), "leaves")
        return trees


class Booster:
    """Grows trees, and keeps the score of every row. A row of weight 0 has no say in them."""

    def __init__(
        self,
        inputs: TreeInputs,
        labels: Labels,
        scores: np.ndarray,
        settings: TreeSettings,
        rng: np.random.Generator,
    ) -> None:
        self.edges, self.bins = inputs.edges, inputs.bins
        self.labels, self.scores, self.settings, self.rng = labels, scores.copy(), settings, rng
        self.splits: list[np.ndarray] = []
        self.leaf_sums: list[np.ndarray] = []
        self._varying = np.flatnonzero(np.isfinite(self.edges[:, 0]))
        self._derivatives = np.empty((2, len(scores)), np.float32)
        self._sample = np.empty(len(scores), np.uint32), np.empty(len(scores), np.int64)
        self._histograms = np.zeros((AT_ONCE, N_BINS << settings.depth), np.int64)

    def __len__(self) -> int:
        return len(self.splits)

    def grow(self, n_trees: int) -> None:
        loss, targets, weights = self.labels
        (rate, depth), l2 = self.settings, constants.LEAF_PENALTY
        for _ in range(n_trees):
            totals = kernels.differentiate(loss, self.scores, targets, weights, self._derivatives)
            splits, sums = self._choose_splits(*totals), np.zeros((2**depth, 2))
            leaves = np.zeros(len(targets), np.uint8)
            kernels.fit_leaves(
                self.bins, splits, self._derivatives, rate, l2, leaves, sums, self.scores
            )
            self.splits.append(splits)
            self.leaf_sums.append(sums)

    def _choose_splits(self, sizes: float, curvatures: float) -> np.ndarray:
        """Choose among a sample of the inputs, on a sample of the rows."""
        rng, depth, n_inputs = self.rng, self.settings.depth, len(self._varying)
        splits = np.zeros((depth, 2), np.int64)
        if not (n_inputs and sizes > 1e-20 and curvatures > 1e-20):
            return splits
        g_unit, h_unit = sizes / _PACKED_TOTAL, curvatures / _PACKED_TOTAL
        share = constants.SPLIT_ROWS * len(self.scores) ** 0.5 / (1.5 * _PACKED_TOTAL)
        n_chosen = kernels.sample_rows(
            self._derivatives, g_unit, h_unit, share, int(rng.integers(2**62)), *self._sample
        )
        n_tried = AT_ONCE * math.ceil(constants.SPLIT_INPUTS * n_inputs**0.5 / AT_ONCE)
        picks = rng.random((depth, n_inputs)).argsort().take(np.arange(n_tried), 1, mode="wrap")
        kernels.choose_splits(
            self.bins,
            *(own[:n_chosen] for own in self._sample),
            self._varying[picks],
            constants.LEAF_PENALTY / h_unit,
            np.zeros(n_chosen, np.uint8),
            self._histograms,
            np.zeros(N_BINS),
            splits,
        )
        return splits

    def trees(self, n_trees: int) -> Trees:
        """Return the first trees."""
        depth = self.settings.depth
        splits = np.array(self.splits[:n_trees], np.int64).reshape(-1, depth, 2)
        sums = np.array(self.leaf_sums[:n_trees], np.float32).reshape(-1, 2**depth, 2)
        thresholds = self.edges[splits[..., 0], splits[..., 1]]
        return Trees(splits[..., 0].copy(), thresholds, sums[..., 0].copy(), sums[..., 1].copy())
