"""Counts and mean targets of a cross's cells, for new rows and, out of fold, for training rows."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from .._encoding.cross_search import sorted_rows
from .._kernels.crosses import sum_other_folds
from .._kernels.keys import distinct
from .._kernels.views import MULTIPLIERS

# Means are rounded to this share of their standard deviation. Exact ones would name the cell and
# the fold, and a model could work out a row's target from what the other folds lack.
MEAN_STEP = 1 / 3


def cross_keys(columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Return a key for each row's combination of values, which have up to 32 bits each."""
    keys, n_at_once = np.zeros(len(columns[0]), np.int64), len(MULTIPLIERS)
    for place, column in enumerate(columns):
        if place and not place % n_at_once:
            keys *= MULTIPLIERS[1] ** 2
        keys += MULTIPLIERS[place % n_at_once] * column
    return keys


class Cells(NamedTuple):
    keys: np.ndarray  # int64 (n_cells,)
    codes: np.ndarray  # uint32 (n_rows,)

    @classmethod
    def of(cls, columns: Sequence[np.ndarray] | np.ndarray) -> Self:
        keys = cross_keys(columns)
        codes, examples = distinct(keys)
        return cls(keys[examples], codes.astype(np.uint32))


class Statistic(NamedTuple):
    by_cell: np.ndarray  # from all the rows
    by_row: np.ndarray  # from the rows of other folds


class Folds:
    """Sums over a cell's rows, without those of a row's own fold.

    In `shuffled` folds any row is like a new one, so a count leaves out only the row itself, which
    stands for `sizes` impressions. Blocks of time and groups leave out the whole fold.
    """

    def __init__(self, folds: np.ndarray, shuffled: bool, sizes: np.ndarray | None = None) -> None:
        self._order, self.shuffled = sorted_rows(folds.astype(np.uint32)), shuffled
        self.of_single_rows = shuffled and sizes is None  # so that any other folds would do too
        self.sizes = np.ones(len(folds), np.float32) if sizes is None else sizes

    def sums(self, cells: Cells, values: np.ndarray) -> Statistic:
        sums = Statistic(np.empty(len(cells.keys)), np.zeros(len(values)))
        sum_other_folds(*self._order, cells.codes, np.asarray(values, np.float32), *sums)
        return sums

    def counts(self, cells: Cells, visible: np.ndarray | bool = True) -> Statistic:
        if not self.shuffled:
            return self.sums(cells, self.sizes * visible)
        counts = np.bincount(cells.codes, self.sizes)
        return Statistic(counts, np.maximum(counts - 1, 0)[cells.codes])

    def means(
        self, cells: Cells, targets: np.ndarray, weights: np.ndarray, smooth: float, prior: float
    ) -> Statistic:
        """Return the means less `prior`, which counts as `smooth` rows (Micci-Barreca, 2001)."""
        sums, totals = self.sums(cells, (targets - prior) * weights), self.sums(cells, weights)
        return Statistic(*(own / (total + smooth) for own, total in zip(sums, totals, strict=True)))


def mean_step(means: np.ndarray) -> float:
    return max(MEAN_STEP * float(means.std()), 1e-30)
