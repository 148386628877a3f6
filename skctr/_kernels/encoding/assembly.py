"""Turn looked-up cells into rows."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from ..jit import exact_inline, exact_kernel
from ..vectors import prefetch
from .keys import NAMES, NOT_FOUND, bits_of, float_with_bits

TILE_ROWS = 64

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


@exact_inline
def _find_knots(knots: np.ndarray, first: int, end: int, numbers: np.ndarray, places: Any) -> None:
    """Find for each number the last of `knots[first:end]` that is not above it, or the first.

    The binary searches take each step together, so that none waits for its own last step.
    """
    for at in range(len(numbers)):
        places[at] = first
    span = end - first
    while span > 1:
        half = span >> 1
        for at in range(len(numbers)):
            places[at] += half * (knots[uint64(places[at] + half)] <= numbers[at])
        span -= half


@exact_kernel
def assemble(
    roles: np.ndarray,
    shapes: np.ndarray,
    knot_offsets: np.ndarray,
    knots: np.ndarray,
    knot_features: np.ndarray,
    keys: np.ndarray,
    found: np.ndarray,
    places: np.ndarray,
    offsets: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
) -> Any:
    """Write rows from an `AssemblyPlan`, and from `keys` and `found`, both (n_columns, n_rows).

    A number x gives its line the value `(clip(x, low, high) - centre) * slope`, and splits `bend`
    between the knots on either side of it, which makes its effect piecewise linear.
    `values` may be empty where no column has a line or knots. `places` is scratch, of shape
    (n_columns, TILE_ROWS). Return the number of entries.

    An entry is always written, and kept by moving on: a branch on the data would be mispredicted.
    """
    n_columns, n_rows = keys.shape
    at = uint64(0)
    for start in range(0, n_rows, TILE_ROWS):
        stop = start + TILE_ROWS if start + TILE_ROWS < n_rows else n_rows
        for column in range(n_columns):
            first = knot_offsets[column]
            end = knot_offsets[column + 1]
            if end > first:
                _find_knots(knots, first, end, keys[column, start:stop], places[column])

        for row in range(uint64(start), uint64(stop)):
            for column in range(uint64(n_columns)):
                end = knot_offsets[column + uint64(1)]
                has_knots = end > knot_offsets[column]
                line = roles[column, LINE_FEATURE]
                is_id = True
                if has_knots or line != NOT_FOUND:
                    number = keys[column, row]
                    is_number = abs(number) < NAMES
                    is_id = (not is_number) | (roles[column, KEEPS_IDS] != 0)
                    if line != NOT_FOUND:
                        low = shapes[column, LOW]
                        high = shapes[column, HIGH]
                        clipped = low if number < low else number
                        clipped = high if clipped > high else clipped
                        features[at] = line
                        values[at] = (clipped - shapes[column, CENTRE]) * shapes[column, SLOPE]
                        at += uint64(is_number)
                    if has_knots:
                        place = places[column, row - uint64(start)]
                        lower = uint64(place)
                        upper = uint64(place + (place + 1 < end))
                        is_between = is_number & (number > knots[lower]) & (upper > lower)
                        bend = shapes[column, BEND]
                        share = bend * (number - knots[lower]) / (knots[upper] - knots[lower])
                        share = float_with_bits(bits_of(share) * uint64(is_between))  # or 0
                        features[at] = knot_features[lower]
                        values[at] = bend - share
                        at += uint64(is_number)
                        features[at] = knot_features[upper]
                        values[at] = share
                        at += uint64(is_between)
                feature = found[column, row]
                unknown = roles[column, UNKNOWN_FEATURE]
                feature = unknown if feature == NOT_FOUND else feature
                features[at] = feature
                if len(values):
                    values[at] = 1
                at += uint64(is_id & (feature != NOT_FOUND))
            offsets[row + uint64(1)] = at
    return np.intp(at)


@exact_kernel
def scale_lists(
    offsets: np.ndarray, counts: np.ndarray, sums: np.ndarray, values: np.ndarray
) -> bool:
    """Divide each list's sums by the length of its counts. Tell whether every value is 1."""
    are_ones = True
    for row in range(len(offsets) - 1):
        items = range(uint64(offsets[row]), uint64(offsets[row + 1]))
        squares = 0.0
        for item in items:
            squares += counts[item] * counts[item]
        length = math.sqrt(squares)
        for item in items:
            values[item] = sums[item] / length
            are_ones &= values[item] == 1
    return are_ones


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
def take_entries(
    starts: np.ndarray, entries: np.ndarray, new_offsets: np.ndarray, taken: np.ndarray
) -> None:
    """Copy the rows of a sparse matrix that begin at `starts`. scipy would not fetch ahead."""
    for row in range(len(starts)):
        if row + 8 < len(starts):
            prefetch(entries, starts[row + 8])
            prefetch(entries, starts[row + 8] + 16)
        source = uint64(starts[row])
        for at in range(uint64(new_offsets[row]), uint64(new_offsets[row + 1])):
            taken[at] = entries[source]
            source += uint64(1)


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
