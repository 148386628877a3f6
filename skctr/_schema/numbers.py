"""Decide whether a number column holds ids or quantities, and place a quantity's knots."""

from typing import Any, NamedTuple

import numpy as np

from .._kernels.encoding.keys import distinct
from .._kernels.encoding.surveys import add_moments
from .._kernels.jit import read_only
from .._support.sampling import sample_indices
from . import thresholds
from .target import TargetSample, bins_differ, chance_limit


def default_bins(n_rows: int) -> int:
    return int(np.clip(n_rows ** (1 / 3) / 3.5, 1, 31))


def _tempered_ranks(counts: np.ndarray) -> np.ndarray:
    # By roots of counts, so that a value such as 0 which fills most rows leaves knots for the rest.
    weights = np.sqrt(counts)
    ranks = np.cumsum(weights) - weights / 2 - weights[0] / 2
    return ranks / max(ranks[-1], 1e-9)


def place_knots(numbers: np.ndarray, n_bins: int) -> np.ndarray:
    """Return up to `n_bins + 1` rising values, from the least of `numbers` to the greatest."""
    values, counts = np.unique(
        numbers[sample_indices(len(numbers), thresholds.NUMBER_ROWS)], return_counts=True
    )
    if len(values) <= n_bins + 1:
        return values
    positions = np.interp(
        np.linspace(0, 1, n_bins + 1), _tempered_ranks(counts), range(len(values))
    )
    return values[np.unique(np.rint(positions).astype(int))]


def _agreement(
    counts: np.ndarray, sums: np.ndarray, squares: np.ndarray, bins: np.ndarray
) -> float:
    """Return the standard errors by which rows of one value agree more than their bin explains."""
    means = (np.bincount(bins, sums) / np.maximum(np.bincount(bins, counts), 1))[bins]
    residuals = sums - counts * means
    squares = squares - 2 * means * sums + counts * means**2
    variances = (np.bincount(bins, squares) / np.maximum(np.bincount(bins, counts), 1))[bins]
    agreement = ((residuals**2 - squares) / counts).sum()
    noise = np.sqrt((2 * (counts - 1) / counts * variances**2).sum())
    return float(agreement / (noise + 1e-9))


def _neighbours_agree(counts: np.ndarray, sums: np.ndarray, bins: np.ndarray) -> bool:
    """Tell whether the target follows the order of the values, each value having one vote."""
    means = sums / counts
    votes = (means - means.mean()) * np.minimum(counts, thresholds.MOST_VOTES) ** 0.5
    return bins_differ(votes, bins)


def _recur_soon(codes: np.ndarray) -> np.ndarray:
    """Tell which rows have the same value as one of the few before them.

    Where rows come by query, this marks all but a query's first. In any other order it marks a few
    rows at random, which only thins the sample.
    """
    recur = np.zeros(len(codes), bool)
    for lag in range(1, thresholds.NEARBY_ROWS + 1):
        recur[lag:] |= codes[lag:] == codes[:-lag]
    return recur


class _Values(NamedTuple):
    """The distinct values of a column."""

    codes: np.ndarray  # of each row
    order: np.ndarray  # the codes, by rising value
    counts: np.ndarray  # in that order
    whole: bool
    may_be_ids: bool


def choose_kind(numbers: np.ndarray, target: TargetSample | None, n_bins: int) -> tuple[str, str]:
    """Return "ids", "bins" or "both", and why: the richest kind that any class's signal needs."""
    sample = numbers[sample_indices(len(numbers), thresholds.NUMBER_ROWS)]
    whole = bool((sample == np.rint(sample)).all())
    if not whole and len(np.unique(sample)) > thresholds.DISTINCT_SHARE * len(sample):
        return "bins", "numbers that seldom repeat"
    codes, examples = distinct(numbers)
    order = np.argsort(numbers[examples])
    counts = np.bincount(codes)[order].astype(float)
    may_be_ids = whole and not are_counts(numbers[examples][order], counts)
    if may_be_ids and _are_few_labels(counts, n_bins):
        return "ids", "a few whole numbers"
    if len(counts) <= max(n_bins + 1, 2):
        return "bins", "a few numbers"
    if counts[counts > 1].sum() < thresholds.REPEATED_SHARE * len(numbers):
        return "bins", "numbers that seldom repeat"
    values = _Values(codes, order, counts, whole, may_be_ids)
    signals: list[Any] = target.contrasts() if target else [None]
    readings = [_kind_for(values, signal, n_bins) for signal in signals]
    return max(readings, key=lambda reading: ("bins", "ids", "both").index(reading[0]))


def are_counts(values: np.ndarray, counts: np.ndarray) -> bool:
    """Tell whether rising whole numbers are spread as counts are: one hump, and a thin tail.

    Only the usual values are asked, so that the answer holds from one week's rows to the next.
    """
    usual = counts >= thresholds.USUAL_COUNT
    values = values[usual]
    counts = counts[usual]
    if not 2 < len(values) <= thresholds.MOST_COUNTS or np.median(np.diff(values)) > 1:
        return False
    second, peak = np.sort(counts)[-2:]
    if counts[-1] > min(thresholds.TAIL_HEIGHT * peak, thresholds.PLATEAU_HEIGHT * second):
        return False
    steps = np.diff(np.sqrt(counts))
    steps[: counts.argmax()] *= -1  # so that every step away from the peak should fall
    rises = np.maximum(steps - thresholds.NOISY_STEP, 0)
    return bool(rises.sum() < thresholds.HUMP_RISES * np.sqrt(peak))


def _are_few_labels(counts: np.ndarray, n_bins: int) -> bool:
    """Tell whether a few usual values fill the column. A stray one or two change nothing."""
    usual = counts >= thresholds.USUAL_COUNT
    if usual.sum() > max(n_bins + 1, thresholds.FEW_NUMBERS) or (~usual).sum() > usual.sum():
        return False
    return bool(counts[~usual].sum() <= thresholds.STRAY_SHARE * counts.sum())


def _are_smooth(counts: np.ndarray) -> bool:
    """Tell whether each value is about as frequent as its neighbours, as in a quantity."""
    unevenness = np.sum((counts - counts.mean()) ** 2) / counts.mean()
    if counts.min() >= thresholds.USUAL_COUNT and unevenness < chance_limit(len(counts) - 1):
        return False  # all are equally frequent, so any likeness of neighbours is luck
    heights = np.log(counts) - np.log(counts).mean()
    if heights[1:] @ heights[:-1] <= thresholds.SMOOTH_CORRELATION * (heights @ heights):
        return False
    return bool(np.median(np.abs(np.diff(np.sqrt(counts), 2))) < thresholds.SMOOTH_BEND)


def _kind_for(values: _Values, signal: np.ndarray | None, n_bins: int) -> tuple[str, str]:
    codes, order, counts, whole, may_be_ids = values
    are_frequent = counts[counts > 2].sum() > thresholds.FREQUENT_SHARE * len(codes)
    like_ids = may_be_ids and are_frequent and not _are_smooth(counts)
    if signal is None or np.isnan(signal).all():
        return "both" if whole else "bins", "numbers that repeat, and no y to judge them by"
    bins = (_tempered_ranks(counts) * (2 * n_bins - 1e-6)).astype(int)
    if not whole:  # rows of one query or visit share a measurement, and agree for other reasons
        signal = np.where(_recur_soon(codes), np.nan, signal)
        if np.isnan(signal).all():
            return "bins", "numbers that seldom repeat"
    moments = np.zeros((len(order), 3))
    add_moments(codes, read_only(signal), moments)
    totals = moments[order].T
    has_rows = totals[0] > 0
    counts, sums, squares = totals[:, has_rows]
    bins = bins[has_rows]
    agreement = np.inf if like_ids else _agreement(counts, sums, squares, bins)
    if agreement < (thresholds.SUGGESTIVE if whole else thresholds.SIGNIFICANT):
        return "bins", "numbers whose exact values tell no more than their size"
    only_values_matter = may_be_ids and agreement >= thresholds.SIGNIFICANT
    if not only_values_matter or _neighbours_agree(counts, sums, bins // 2):
        return "both", "numbers whose size and exact values both matter"
    return "ids", "whole numbers whose order tells nothing"
