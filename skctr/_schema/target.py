"""What inference may know of `y`, and the test of whether a column explains it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtr

from .._support.sampling import sample_indices
from . import thresholds


class TargetSample(NamedTuple):
    """What planning may know of `y`. Both arrays are NaN in the rows that it may not look at."""

    values: np.ndarray
    signal: np.ndarray  # without its extremes, which would decide any test
    bounded: bool  # it holds classes, grades or rates, so no effect can go on without end
    n_classes: int = 0  # if there are more than two. Each then has a value of its own, from 0 to 1

    def contrasts(self) -> list[np.ndarray]:
        """Return the signals to test a column against: with several classes, one for each."""
        if not self.n_classes:
            return [self.signal]
        values = _class_values(np.arange(min(self.n_classes, thresholds.TESTED_CLASSES)))
        return [np.where(np.isnan(self.values), np.nan, self.values == value) for value in values]

    def take(self, rows: np.ndarray | slice) -> "TargetSample":
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = slice(None) if rows.all() else np.flatnonzero(rows)
        values = self.values[rows]
        signal = values if self.signal is self.values else self.signal[rows]
        return TargetSample(values, signal, self.bounded, self.n_classes)

    def hidden(self, n_rows: int) -> "TargetSample":
        return TargetSample(np.full(n_rows, np.nan), np.full(n_rows, np.nan), self.bounded)


def _class_values(ranks: np.ndarray) -> np.ndarray:
    """Spread classes, from the largest down, so that any two of the large ones are far apart."""
    return ranks * (5**0.5 - 1) / 2 % 1


def read_target(y: Any, n_rows: int, n_classes: int = 0, rows: Any = None) -> TargetSample | None:
    """Reduce any target to one number a row, for tests of what a column explains."""
    if y is None:
        return None
    y = np.asarray(y)
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(y)}.")
    rows = slice(None) if rows is None else rows
    y = y.reshape(n_rows, -1)[rows, 0]
    values = np.full(n_rows, np.nan)
    if n_classes > 2 or y.dtype.kind not in "biuf":
        classes = pd.factorize(y, use_na_sentinel=False)[0]
        ranks = np.argsort(np.argsort(-np.bincount(classes), kind="stable"))
        if len(ranks) > 2:
            values[rows] = _class_values(ranks)[classes]
            return TargetSample(values, values, True, len(ranks))
        y = ranks[classes] == 0
    y = np.nan_to_num(y.astype(float))
    values[rows] = y
    sample = y[sample_indices(len(y), thresholds.TARGET_ROWS)]
    low, high = np.quantile(sample, thresholds.TARGET_QUANTILES)
    n_levels = len(np.unique(sample))
    most_grades = min(thresholds.MOST_GRADES, max(len(y) / thresholds.ROWS_PER_GRADE, 2))
    bounded = n_levels <= most_grades or 0 <= sample.min() <= sample.max() <= 1
    clipped = np.clip(values, low, high) if n_levels > 2 and low < high else values
    return TargetSample(values, clipped, bool(bounded))


def chance_limit(n_terms: int) -> float:
    """Return the sum of so many squared standard errors that chance does not reach."""
    return float(chdtri(n_terms, ndtr(-thresholds.SIGNIFICANT)))


def bins_differ(votes: np.ndarray, bins: np.ndarray) -> bool:
    """Tell whether centred votes lean one way within bins: a chi-squared test of their means."""
    squares = np.bincount(bins, votes**2)
    filled = squares > 0
    statistic = (np.bincount(bins, votes)[filled] ** 2 / squares[filled]).sum()
    return bool(statistic > chance_limit(filled.sum()))
