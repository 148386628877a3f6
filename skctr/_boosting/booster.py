"""Gradient boosting from any starting score (Friedman, 2001)."""

from typing import NamedTuple

import numpy as np

from .._kernels.boosting import growing
from .._kernels.boosting.growing import DEPTH, EDGE, INPUT, WIDTH, DrawnRows, SplitSearch, Workspace
from .._kernels.boosting.trees import VALUE, Nodes, finish_tree
from . import constants
from .binning import BinnedInputs
from .objectives import Objective
from .trees import Trees

MOST_LEAVES = 256  # a leaf's number is one byte


class TreeSettings(NamedTuple):
    learning_rate: float
    max_depth: int
    max_leaves: int


class Booster:
    """Grows trees, and keeps the scores of its rows.

    A round adds one tree to each score. `candidates` has for each score the inputs that its trees
    may split on. `signs` has for each input 1 or -1 if the scores must rise or fall with it.
    """

    def __init__(
        self,
        inputs: BinnedInputs,
        candidates: list[np.ndarray],
        signs: np.ndarray,
        objective: Objective,
        scores: np.ndarray,
        settings: TreeSettings,
        rng: np.random.Generator,
    ) -> None:
        self.inputs = inputs
        self.candidates = candidates
        self.signs = signs
        self.objective = objective
        self.scores = np.array(scores, np.float32)
        self.settings = settings
        self.rng = rng
        self.n_rounds = 0
        self._trees: list[Trees] = []
        self._followers: list[tuple[np.ndarray, np.ndarray]] = []

        n_models, n_rows = scores.shape
        self._derivatives = np.empty((n_models, 2, n_rows), np.float32)
        self._rows = np.empty(n_rows, np.uint32)
        self._workspace = Workspace(
            tried=np.zeros((2, WIDTH), np.float32),
            leaves=np.zeros((settings.max_leaves, 5), np.int64),
            gains=np.zeros(settings.max_leaves, np.float32),
        )

    def follow(self, bins: np.ndarray, scores: np.ndarray) -> None:
        """Add each later tree to the float32 `scores` of some other rows too, in place."""
        self._followers.append((bins, scores))

    def grow(self, n_rounds: int) -> None:
        for _ in range(n_rounds):
            self.objective.differentiate(self.scores, self._derivatives)
            for model in range(len(self.scores)):
                self._add_tree(model)
            self.n_rounds += 1

    def trees(self, n_rounds: int) -> Trees:
        """Return the trees of the first rounds."""
        return Trees.joined(self._trees[: n_rounds * len(self.scores)])

    def _add_tree(self, model: int) -> None:
        """Choose the splits on a sample of the rows, and the leaves' values on all of them."""
        derivatives = self._derivatives[model]
        splits = self._choose_splits(derivatives, self.candidates[model])
        leaves = _leaves_of(self.inputs.bins, splits)
        partial_sums = np.zeros((4, len(splits) + 1, 2))
        growing.sum_by_leaf(leaves, derivatives, partial_sums)
        sums = partial_sums.sum(axis=0)
        steps = self.objective.leaf_values(self.scores, leaves, sums, constants.LEAF_PENALTY)
        values = (self.settings.learning_rate * steps).astype(np.float32)

        self._trees.append(self._finished(model, splits, values, sums[:, 1].copy()))
        growing.add_leaf_values(leaves, values, self.scores[model])
        for bins, scores in self._followers:
            growing.add_leaf_values(_leaves_of(bins, splits), values, scores[model])

    def _choose_splits(self, derivatives: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        splits = np.zeros((self.settings.max_leaves - 1, 3), np.int64)
        g_total, h_total = growing.sum_sizes(derivatives)
        if not (len(candidates) and g_total > 1e-20 and h_total > 1e-20):
            return splits[:0]
        inputs = np.resize(self.rng.permutation(candidates), WIDTH)  # few are each tried often
        drawn = self._draw_rows(derivatives, g_total, h_total, inputs)
        n_fractions = WIDTH + constants.SPLIT_EDGES * 2 * self.settings.max_leaves
        search = SplitSearch(
            signs=self.signs[inputs].astype(np.float32),
            fractions=self.rng.random(n_fractions, np.float32),
            n_edges=constants.SPLIT_EDGES,
            max_depth=self.settings.max_depth,
            l2=constants.LEAF_PENALTY,
        )
        splits = splits[: growing.choose_splits(drawn, search, self._workspace, splits)]
        splits[:, INPUT] = inputs[splits[:, INPUT]]
        return splits

    def _draw_rows(
        self, derivatives: np.ndarray, g_total: float, h_total: float, inputs: np.ndarray
    ) -> DrawnRows:
        """Draw two thirds of the rows by the size of their gradients, and the rest by curvature."""
        n_wanted = constants.SPLIT_ROWS * len(self._rows) ** 0.5
        rates = 2 / 3 * n_wanted / g_total, 1 / 3 * n_wanted / h_total
        seed = int(self.rng.integers(2**62))
        n_drawn = growing.draw_rows(derivatives, *rates, seed, self._rows)
        drawn = DrawnRows(
            bins=np.empty((n_drawn, WIDTH), np.uint8),
            derivatives=np.empty((n_drawn, 2), np.float32),
            order=np.empty((2, n_drawn), np.uint32),
        )
        rows = self._rows[:n_drawn]
        growing.copy_rows(self.inputs.bins, inputs, derivatives, *rates, rows, drawn)
        return drawn

    def _finished(
        self, model: int, splits: np.ndarray, values: np.ndarray, sizes: np.ndarray
    ) -> Trees:
        """Return the tree, after making its leaves' `values` obey the signs."""
        n_nodes = 2 * len(splits) + 1
        parents = np.empty(len(splits), np.int64)
        leaf_nodes = np.empty(len(values), np.int64)
        by_node = np.empty((n_nodes, 4))
        finish_tree(splits, self.signs, values, sizes, parents, leaf_nodes, by_node)

        nodes = Nodes(
            inputs=np.zeros(n_nodes, np.uint32),
            thresholds=np.full(n_nodes, np.inf, np.float32),
            children=np.arange(n_nodes, dtype=np.uint32),
            values=by_node[:, VALUE].astype(np.float32),
        )
        nodes.inputs[parents] = splits[:, INPUT]
        nodes.thresholds[parents] = self.inputs.edges[splits[:, INPUT], splits[:, EDGE]]
        nodes.children[parents] = np.arange(1, n_nodes, 2)
        depth = self._workspace.leaves[: len(values), DEPTH].max() if len(splits) else 0
        return Trees(
            nodes, np.zeros(1, np.uint32), np.array([depth], np.uint8), np.array([model], np.uint16)
        )


def _leaves_of(bins: np.ndarray, splits: np.ndarray) -> np.ndarray:
    leaves = np.empty(bins.shape[1], np.uint8)
    growing.find_leaves(bins, splits, leaves)
    return leaves
