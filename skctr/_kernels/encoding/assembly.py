"""Turn looked-up cells into rows."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from ..jit import exact_kernel
from .keys import NAMES, NOT_FOUND

# The columns of `AssemblyPlan.roles`. NOT_FOUND stands for a feature that a column does not have.
UNKNOWN_FEATURE, LINE_FEATURE, KEEPS_IDS = range(3)
# The columns of `AssemblyPlan.shapes`.
CENTRE, SLOPE, LOW, HIGH, BEND = range(5)


class AssemblyPlan(NamedTuple):
    """How to encode some single-valued columns."""

    roles: np.ndarray  # uint32 (n_columns, 3)
    shapes: np.ndarray  # float64 (n_columns, 5)
    knot_offsets: np.ndarray  # int64 (n_columns + 1,)
    knots: np.ndarray  # float64, rising within a column
    knot_features: np.ndarray  # uint32


@exact_kernel
def assemble(
    roles: np.ndarray,
    shapes: np.ndarray,
    knot_offsets: np.ndarray,
    knots: np.ndarray,
    knot_features: np.ndarray,
    keys: np.ndarray,
    found: np.ndarray,
    offsets: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
) -> None:
    """Write rows from an `AssemblyPlan`, and from `keys` and `found`, both (n_columns, n_rows).

    A number x gives its line the value `(clip(x, low, high) - centre) * slope`, and splits `bend`
    between the knots on either side of it, which makes its effect piecewise linear.
    `values` may be empty where no column has a line or knots.
    """
    at = uint64(0)
    one = uint64(1)
    for row in range(keys.shape[1]):
        for column in range(keys.shape[0]):
            low = knot_offsets[column]
            end = knot_offsets[column + 1]
            line = roles[column, LINE_FEATURE]
            if (end > low or line != NOT_FOUND) and abs(keys[column, row]) < NAMES:
                number = keys[column, row]
                if line != NOT_FOUND:
                    clipped = shapes[column, LOW] if number < shapes[column, LOW] else number
                    clipped = shapes[column, HIGH] if clipped > shapes[column, HIGH] else clipped
                    features[at] = line
                    values[at] = (clipped - shapes[column, CENTRE]) * shapes[column, SLOPE]
                    at += one
                span = end - low
                while span > 1:  # a binary search for the last knot that is not above the number
                    half = span >> 1
                    low += half if knots[uint64(low + half)] <= number else 0
                    span -= half
                if span:
                    knot = knots[uint64(low)]
                    bend = shapes[column, BEND]
                    features[at] = knot_features[uint64(low)]
                    values[at] = bend
                    if number > knot and low + 1 < end:
                        upper = bend * (number - knot) / (knots[uint64(low + 1)] - knot)
                        values[at] = bend - upper
                        at += one
                        features[at] = knot_features[uint64(low + 1)]
                        values[at] = upper
                    at += one
                if not roles[column, KEEPS_IDS]:
                    continue
            feature = found[column, row]
            feature = roles[column, UNKNOWN_FEATURE] if feature == NOT_FOUND else feature
            if feature != NOT_FOUND:
                features[at] = feature
                if len(values):
                    values[at] = 1
                at += one
        offsets[row + 1] = at


@exact_kernel
def gather(table: np.ndarray, slots: np.ndarray, found: np.ndarray) -> int:
    """Set `found = table[slots]`, and count the `NOT_FOUND`. numpy would first widen `slots`."""
    n_absent = 0
    for at in range(len(slots)):
        feature = table[uint64(slots[at])]
        found[at] = feature
        n_absent += 1 if feature == NOT_FOUND else 0
    return n_absent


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
