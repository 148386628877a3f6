"""Counts and mean targets of a cross's cells, for new rows and, out of fold, for training rows."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from .._data.evidence import FREE
from .._data.log import Log
from .._data.split import group_codes
from .._encoding.cross_search import sorted_rows
from .._kernels.boosting import crosses as kernels
from .._kernels.boosting.crosses import FIRST_SUM, WEIGHT
from .._kernels.boosting.views import MULTIPLIERS
from .._kernels.encoding.keys import distinct
from . import constants

# Means are rounded to this share of their standard deviation. Exact ones would name the cell and
# the fold, and a model could work out a row's target from what the other folds lack.
MEAN_STEP = 1 / 3


def cross_keys(columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Return a key for each row's combination of values, which have up to 32 bits each."""
    keys = np.zeros(len(columns[0]), np.int64)
    for place, column in enumerate(columns):
        if place and not place % len(MULTIPLIERS):
            keys *= MULTIPLIERS[1] ** 2
        keys += MULTIPLIERS[place % len(MULTIPLIERS)] * column
    return keys


class CrossCells(NamedTuple):
    keys: np.ndarray  # int64 (n_cells,)
    codes: np.ndarray  # uint32 (n_rows,): each row's cell

    @classmethod
    def of(cls, columns: Sequence[np.ndarray] | np.ndarray) -> Self:
        keys = cross_keys(columns)
        codes, examples = distinct(keys)
        return cls(keys[examples], codes.astype(np.uint32))

    def totals(self, summands: np.ndarray) -> np.ndarray:
        """Add up the rows of `summands` in each cell."""
        totals = np.zeros((len(self.keys), summands.shape[1]))
        kernels.sum_by_cell(self.codes, summands, totals)
        return totals


class Statistic(NamedTuple):
    by_cell: np.ndarray  # from all the rows
    by_row: np.ndarray  # from the rows of other folds


def _sum_others(
    by_fold: tuple[np.ndarray, np.ndarray], cells: CrossCells, values: np.ndarray
) -> Statistic:
    sums = Statistic(np.empty(len(cells.keys)), np.zeros(len(values)))
    kernels.sum_other_folds(*by_fold, cells.codes, np.asarray(values, np.float32), *sums)
    return sums


class Folds:
    """Sums over a cell's rows, without those of a row's own fold.

    Unless the folds are blocks, any other group could have been in another fold. A count then
    leaves out only the row's own group.
    """

    def __init__(self, log: Log, folds: np.ndarray, in_blocks: bool) -> None:
        self.groups = group_codes(log)
        self.in_blocks = in_blocks
        self.trials = log.full_trials
        # A row in no group stands for several trials, of which a count leaves out only one.
        self._other_trials = np.where(log.groups == FREE, self.trials - 1, 0)
        self.are_random = not in_blocks and not self._other_trials.any()  # sets of whole groups
        self._by_fold = sorted_rows(folds.astype(np.uint32))
        has_groups = self.groups.max() + 1 < len(self.groups)
        self._by_group = sorted_rows(self.groups.astype(np.uint32)) if has_groups else None

    def sums(self, cells: CrossCells, values: np.ndarray) -> Statistic:
        return _sum_others(self._by_fold, cells, values)

    def counts(self, cells: CrossCells) -> Statistic:
        if self.in_blocks:
            return self.sums(cells, self.trials)
        if self._by_group is None:
            counts = np.bincount(cells.codes, self.trials)
            return Statistic(counts, counts[cells.codes] - self.trials + self._other_trials)
        by_cell, by_row = _sum_others(self._by_group, cells, self.trials)
        return Statistic(by_cell, by_row + self._other_trials)

    def statistics(
        self,
        cells: CrossCells,
        summands: np.ndarray,
        totals: np.ndarray,
        rare_count: float,
        steps: np.ndarray,
    ) -> np.ndarray:
        """Return each row's count class and rounded means, as int8 (1 + n_models, n_rows)."""
        counts = self.counts(cells).by_row.astype(np.float32)
        counts *= counts > rare_count  # as a new row would find no such cell
        statistics = np.empty((1 + len(steps), len(counts)), np.int8)
        statistics[0] = kernels.count_classes(counts)
        sums = summands, totals, np.zeros_like(totals)
        kernels.round_other_folds_means(
            *self._by_fold, cells.codes, *sums, constants.MEAN_SMOOTHING, steps, statistics[1:]
        )
        statistics[1:] *= counts > 0
        return statistics

    def means(
        self,
        cells: CrossCells,
        targets: np.ndarray,
        weights: np.ndarray,
        smooth: float,
        prior: float,
    ) -> Statistic:
        """Return the means less `prior`, which counts as `smooth` rows (Micci-Barreca, 2001)."""
        sums = self.sums(cells, (targets - prior) * weights)
        totals = self.sums(cells, weights)
        return Statistic(
            sums.by_cell / (totals.by_cell + smooth), sums.by_row / (totals.by_row + smooth)
        )


def mean_step(means: np.ndarray) -> float:
    return max(MEAN_STEP * float(means.std()), 1e-30)


def mean_steps(totals: np.ndarray) -> np.ndarray:
    """Return `mean_step` for each model, over the rows of the cells with these totals."""
    weights = totals[:, WEIGHT]
    shares = weights / max(weights.sum(), 1e-300)
    means = totals[:, FIRST_SUM:].T / (weights + constants.MEAN_SMOOTHING)
    variances = (means - (means @ shares)[:, None]) ** 2 @ shares
    return np.maximum(MEAN_STEP * np.sqrt(variances), 1e-30)
