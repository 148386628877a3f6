"""Turn looked-up cells into rows."""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from .jit import exact_kernel
from .keys import NAMES, NOT_FOUND


class Plan(NamedTuple):
    """How to encode some single-valued columns. Each array has an item for each of them."""

    unknown: np.ndarray  # uint32: the feature of rare and unseen values; the knots' ones follow it
    keeps_ids: np.ndarray  # bool: a number gets its id's feature, besides any knots
    scales: np.ndarray  # float64: where not 0, a number is one entry of this multiple of its value
    knot_offsets: np.ndarray  # int64, one longer
    knots: np.ndarray  # float64, rising within a column


@exact_kernel
def assemble(
    plan: Plan,
    keys: np.ndarray,
    found: np.ndarray,
    offsets: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
) -> None:
    """Append rows from `keys` and `found`, both (n_columns, n_rows), starting at `offsets[0]`.

    A number between two knots is split between their features, which makes its effect piecewise
    linear. `values`, unless empty, must be full of ones.
    """
    at, one = uint64(offsets[0]), uint64(1)
    for row in range(keys.shape[1]):
        for column in range(keys.shape[0]):
            unknown, feature = plan.unknown[column], found[column, row]
            low, end = plan.knot_offsets[column], plan.knot_offsets[column + 1]
            if end > low and abs(keys[column, row]) < NAMES:
                number, first, span = keys[column, row], low, end - low
                while span > 1:
                    half = span >> 1
                    low += half if plan.knots[uint64(low + half)] <= number else 0
                    span -= half
                knot = plan.knots[uint64(low)]
                features[at] = unknown + 1 + low - first
                if plan.scales[column]:
                    values[at] = number * plan.scales[column]
                elif number > knot and low + 1 < end:
                    upper = (number - knot) / (plan.knots[uint64(low + 1)] - knot)
                    values[at], values[at + one] = float32(1 - upper), float32(upper)
                    features[at + one] = unknown + 2 + low - first
                    at += one
                at += one
                if not plan.keeps_ids[column]:
                    continue
            features[at] = unknown if feature == NOT_FOUND else feature
            at += one
        offsets[row + 1] = at


@exact_kernel
def survey_columns(
    offsets: np.ndarray, slots: np.ndarray, counts: np.ndarray, previous: np.ndarray
) -> None:
    """Count each column of a sorted sparse matrix, and find the nearest earlier one in its rows."""
    for row in range(len(offsets) - 1):
        last = np.intp(-1)
        for entry in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            slot = uint64(slots[entry])
            counts[slot] += 1
            if last > previous[slot]:
                previous[slot] = last
            last = np.intp(slot)


@exact_kernel
def mark_runs(previous: np.ndarray, starts_run: np.ndarray) -> None:
    """Mark the first column of each run of columns that never share a row."""
    start = 0
    for column in range(len(previous)):
        if previous[column] >= start:
            start = column
        starts_run[column] = start == column
