"""Read ids and numbers back from encoded rows, and look up the statistics of their crosses."""

import numpy as np
from numpy import int64, uint64

from ..jit import exact_kernel
from ..rows import Rows, entries, value

# Of a cross's members, in turn. With ids of 32 bits, a key of four members fits in an int64.
MULTIPLIERS = np.array([1, 536_870_909, 402_653_189, 317_811_011])


@exact_kernel
def read_rows(
    rows: Rows,
    first: int,
    slots: np.ndarray,
    salts: np.ndarray,
    coefficients: np.ndarray,
    ids: np.ndarray,
    numbers: np.ndarray,
) -> None:
    """Add up the rows from `first` on, into `ids` and `numbers`, both zeros (n_slots, n_rows).

    Feature i adds `salts[i]` to the id `slots[i, 0]`, and its value times `coefficients[i]` to the
    number `slots[i, 1]`, unless the slot is -1.
    """
    for row in range(ids.shape[1]):
        for entry in entries(rows, first + row):
            feature = rows.features[entry]
            if slots[feature, 0] >= 0 and value(rows, entry) != 0:
                ids[slots[feature, 0], row] += salts[feature]
            if slots[feature, 1] >= 0:
                numbers[slots[feature, 1], row] += value(rows, entry) * coefficients[feature]


@exact_kernel
def look_up_cells(
    ids: np.ndarray,
    numbers: np.ndarray,
    sources: np.ndarray,
    edges: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    keys: np.ndarray,
    statistics: np.ndarray,
    effects: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` with each cell's `statistics` and then its `effects`, or with zeros.

    `out` is (n_crosses, those columns, n_rows). A cell's first statistic is its count class.
    `members` (n_crosses, 4) holds views, then -1. The views are the ids, then the bins of the
    numbers `sources` between `edges`, then the count classes of earlier crosses. Cross c has the
    rising `keys[starts[c] : starts[c + 1]]`. `scratch` is int64 (2, n_rows).
    """
    wanted, cells = scratch[0], scratch[1]
    n_rows = ids.shape[1]
    for cross in range(len(members)):
        for row in range(n_rows):
            wanted[row] = 0
            cells[row] = starts[cross]
        for place in range(members.shape[1]):
            view = members[cross, place]
            multiplier = MULTIPLIERS[place]
            binned = view - len(ids)
            counted = binned - len(sources)
            if counted >= 0:
                for row in range(n_rows):
                    wanted[row] += multiplier * int64(out[counted, 0, row])
            elif binned >= 0:
                for row in range(n_rows):
                    number = numbers[sources[binned], row]
                    n_below = 0
                    for edge in range(edges.shape[1]):
                        n_below += number > edges[binned, edge]
                    wanted[row] += multiplier * n_below
            elif view >= 0:
                for row in range(n_rows):
                    wanted[row] += multiplier * int64(ids[view, row])
        # A binary search for all the rows in step, so that their cache misses overlap.
        span = starts[cross + 1] - starts[cross]
        while span > 1:
            half = span >> 1
            for row in range(n_rows):
                cells[row] += half * (keys[uint64(cells[row] + half)] <= wanted[row])
            span -= half
        n_statistics = statistics.shape[1]
        for row in range(n_rows):
            cell = uint64(cells[row])
            if span and keys[cell] == wanted[row]:
                for column in range(n_statistics):
                    out[cross, column, row] = statistics[cell, column]
                for column in range(effects.shape[1]):
                    out[cross, n_statistics + column, row] = effects[cell, column]
            else:
                for column in range(out.shape[1]):
                    out[cross, column, row] = 0
