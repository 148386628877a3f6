"""Grow one tree, best leaf first, from random splits of binned inputs (Geurts et al., 2006).

A tree starts as leaf 0. Its split number s moves the rows of one leaf whose bin of one input is
above an edge into the new leaf s + 1. G and H are a leaf's sums of the negative gradients g and of
the curvatures h.

A tree reads only some rows and `WIDTH` inputs. Their bins are copied side by side, so they stay in
cache, and one vector operation tries a split of each input.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import float32, int32, int64, uint8, uint64

from ..encoding.keys import mix
from ..jit import exact_kernel, inline, kernel
from ..vectors import Vector, VectorType, lanes_for, load, pointer, store, where_below, zeros

N_BINS = 64
WIDTH = 32
LEAF, INPUT, EDGE = range(3)  # the columns of `splits`
START, STOP, DEPTH, BEST_INPUT, BEST_EDGE = range(5)  # the columns of `Workspace.leaves`
_LANES = lanes_for(WIDTH)
_RANGE_ROWS = 32  # of a leaf, between whose bins its edges are drawn
_BLOCK_ROWS = 4096  # whose leaves stay in cache through all the splits


class DrawnRows(NamedTuple):
    """The rows and the inputs that one tree's splits are chosen on."""

    bins: np.ndarray  # uint8 (n_drawn, WIDTH)
    derivatives: np.ndarray  # float32 (n_drawn, 2): g and h, over the row's chance of being drawn
    order: np.ndarray  # uint32 (2, n_drawn): the rows, leaf by leaf; then scratch


class SplitSearch(NamedTuple):
    """What each leaf tries."""

    signs: np.ndarray  # float32 (WIDTH,): 1 or -1 where values must rise or fall with an input
    fractions: np.ndarray  # float32 (WIDTH + n_edges * 2 * n_leaves,): random, from 0 to 1
    n_edges: int  # of each input
    max_depth: int
    l2: float


class Workspace(NamedTuple):
    """The arrays in which one tree after another is grown."""

    tried: np.ndarray  # float32 (2, WIDTH): the gain and the edge of a split of each input
    leaves: np.ndarray  # int64 (n_leaves, 5)
    gains: np.ndarray  # float32 (n_leaves,): of each leaf's best split


@exact_kernel
def find_bins(numbers: np.ndarray, edges: np.ndarray, bins: np.ndarray) -> None:
    """Count the edges below each number."""
    for row in range(len(numbers)):
        count = 0
        for edge in range(len(edges)):
            count += numbers[row] > edges[edge]
        bins[row] = count


@inline
def _chance(derivatives: np.ndarray, row: int, g_rate: float, h_rate: float) -> Any:
    size = float32(g_rate) * abs(derivatives[0, row]) + float32(h_rate) * derivatives[1, row]
    return min(size, float32(1))


@kernel
def draw_rows(
    derivatives: np.ndarray, g_rate: float, h_rate: float, seed: int, rows: np.ndarray
) -> int64:
    """Draw each row with the chance `g_rate |g| + h_rate h`. Put those first in `rows`."""
    for row in range(len(rows)):
        draw = float32(int32(mix(uint64(seed + row)) >> uint64(33)) | 1) * float32(2.0**-31)
        rows[row] = draw <= _chance(derivatives, row, g_rate, h_rate)
    n_drawn = uint64(0)
    for row in range(len(rows)):
        is_drawn = rows[row]
        rows[n_drawn] = row
        n_drawn += uint64(is_drawn)
    return int64(n_drawn)


@kernel
def copy_rows(
    bins: np.ndarray,
    inputs: np.ndarray,
    derivatives: np.ndarray,
    g_rate: float,
    h_rate: float,
    rows: np.ndarray,
    drawn: DrawnRows,
) -> None:
    """Fill `drawn` with these inputs of the rows that `draw_rows` gave."""
    for at in range(len(rows)):
        chance = _chance(derivatives, rows[at], g_rate, h_rate)
        drawn.derivatives[at, 0] = derivatives[0, rows[at]] / chance
        drawn.derivatives[at, 1] = derivatives[1, rows[at]] / chance
        drawn.order[0, at] = at
    copied = drawn.bins
    for lane in range(0, WIDTH, 4):
        a, b = bins[inputs[lane]], bins[inputs[lane + 1]]
        c, d = bins[inputs[lane + 2]], bins[inputs[lane + 3]]
        for at in range(len(rows)):
            row = rows[at]
            # All four loads come first, so that none waits for a store.
            i, j, k, m = a[row], b[row], c[row], d[row]
            copied[at, lane] = i
            copied[at, lane + 1] = j
            copied[at, lane + 2] = k
            copied[at, lane + 3] = m


@intrinsic
def _bins_of_row(_: Any, bins: Any, row: Any) -> Any:
    """Load a row of uint8 (n_rows, WIDTH) as a vector of floats."""
    vector = VectorType(WIDTH)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = args[1].type(WIDTH)
        start = pointer(context, builder, bins, args[0], builder.mul(args[1], width), width)
        as_bytes = builder.bitcast(start, ir.VectorType(ir.IntType(8), WIDTH).as_pointer())
        return builder.uitofp(builder.load(as_bytes, align=1), vector.llvm)

    return vector(bins, types.intp), emit


@inline
def _range_of_bins(drawn: DrawnRows, start: int, stop: int) -> tuple[Vector, Vector]:
    """Return each input's lowest and highest bin among some of a leaf's rows."""
    lowest = highest = _bins_of_row(drawn.bins, drawn.order[0, start])
    for at in range(start, stop, (stop - start) // _RANGE_ROWS + 1):
        bins = _bins_of_row(drawn.bins, drawn.order[0, uint64(at)])
        lowest = where_below(bins - lowest, float32(0), bins, lowest)
        highest = where_below(highest - bins, float32(0), bins, highest)
    return lowest, highest


@inline
def _split_gains(
    drawn: DrawnRows, start: int, stop: int, edges: Vector, search: SplitSearch
) -> Vector:
    """Return the gain of splitting a leaf at an edge of each input.

    It is `G_l^2 / (H_l + l2) + G_r^2 / (H_r + l2) - G^2 / (H + l2)` (Chen and Guestrin, 2016,
    equation 7). A split that moves no row, or that is against the input's sign, gains nothing.
    """
    nothing = zeros(_LANES)
    right_g = right_h = nothing
    g = h = float32(0)
    for at in range(uint64(start), uint64(stop)):
        row = drawn.order[0, at]
        row_g, row_h = drawn.derivatives[row, 0], drawn.derivatives[row, 1]
        margins = edges - _bins_of_row(drawn.bins, row)
        right_g = where_below(margins, float32(0), row_g + right_g, right_g)
        right_h = where_below(margins, float32(0), row_h + right_h, right_h)
        g += row_g
        h += row_h

    l2 = float32(search.l2)
    left_g = g - right_g
    left_h = h - right_h
    left_values = left_g / (l2 + left_h)
    right_values = right_g / (l2 + right_h)
    gains = -g * g / (h + l2) + left_g * left_values + right_g * right_values
    gains = where_below(right_h, float32(1e-30), nothing, gains)  # or rounding could favour it
    slopes = load(search.signs, 0, _LANES) * (right_values - left_values)
    return where_below(slopes, float32(0), nothing, gains)


@inline
def _find_split(
    drawn: DrawnRows, leaf: int, n_earlier: int, search: SplitSearch, space: Workspace
) -> None:
    """Note a leaf's best split among random edges. `n_earlier` leaves have drawn theirs."""
    start, stop = space.leaves[leaf, START], space.leaves[leaf, STOP]
    space.gains[leaf] = 0
    if space.leaves[leaf, DEPTH] == search.max_depth or stop - start < 2:
        return
    for draw in range(search.n_edges):
        lowest, highest = _range_of_bins(drawn, start + draw % (stop - start), stop)
        fractions = load(search.fractions, n_earlier * search.n_edges + draw, _LANES)
        edges = lowest + fractions * (highest - lowest)
        store(space.tried, 0, _split_gains(drawn, start, stop, edges, search))
        store(space.tried, WIDTH, edges)
        for lane in range(WIDTH):
            if space.tried[0, lane] > space.gains[leaf]:
                space.gains[leaf] = space.tried[0, lane]
                space.leaves[leaf, BEST_INPUT] = lane
                space.leaves[leaf, BEST_EDGE] = int64(space.tried[1, lane])


@inline
def _partition(drawn: DrawnRows, lane: int, edge: int, start: int, stop: int) -> int64:
    """Put a leaf's rows that are above the edge last, in their order. Return where they start."""
    rows, moved_rows = drawn.order[0], drawn.order[1]
    middle = uint64(start)
    n_moved = uint64(0)
    for at in range(uint64(start), uint64(stop)):
        row = rows[at]
        is_above = uint64(drawn.bins[row, uint64(lane)] > edge)
        rows[middle] = moved_rows[n_moved] = row
        n_moved += is_above
        middle += uint64(1) - is_above
    for at in range(n_moved):
        rows[middle + at] = moved_rows[at]
    return int64(middle)


@kernel
def choose_splits(
    drawn: DrawnRows, search: SplitSearch, space: Workspace, splits: np.ndarray
) -> int:
    """Fill `splits` (n_leaves - 1, 3), with inputs as in `drawn`. Return how many were made."""
    leaves = space.leaves
    leaves[0, START] = leaves[0, DEPTH] = 0
    leaves[0, STOP] = len(drawn.bins)
    parent = 0
    for n_splits in range(len(splits)):
        # The root, or else the two leaves that the last split has made.
        for side in range(min(n_splits, 1) + 1):
            _find_split(drawn, parent if side else n_splits, 2 * n_splits + side, search, space)

        best_gain = float32(0)
        for leaf in range(n_splits + 1):
            if space.gains[leaf] > best_gain:
                best_gain = space.gains[leaf]
                parent = leaf
        if best_gain == 0:
            return n_splits
        lane, edge = leaves[parent, BEST_INPUT], leaves[parent, BEST_EDGE]
        splits[n_splits, LEAF] = parent
        splits[n_splits, INPUT] = lane
        splits[n_splits, EDGE] = edge

        stop = leaves[parent, STOP]
        middle = _partition(drawn, lane, edge, leaves[parent, START], stop)
        child = n_splits + 1
        leaves[parent, STOP] = leaves[child, START] = middle
        leaves[child, STOP] = stop
        leaves[parent, DEPTH] = leaves[child, DEPTH] = leaves[parent, DEPTH] + 1
    return len(splits)


@kernel
def find_leaves(bins: np.ndarray, splits: np.ndarray, leaves: np.ndarray) -> None:
    """Fill `leaves`, which is uint8 (n_rows,). Each split is a vectorised pass over a block."""
    for start in range(0, len(leaves), _BLOCK_ROWS):
        block = leaves[start : start + _BLOCK_ROWS]
        for row in range(len(block)):
            block[row] = 0
        for split in range(len(splits)):
            column = bins[splits[split, INPUT], start:]
            parent = uint8(splits[split, LEAF])
            edge = uint8(splits[split, EDGE])
            child = uint8(split + 1)
            for row in range(len(block)):
                moves = (block[row] == parent) & (column[row] > edge)
                block[row] = child if moves else block[row]


@kernel
def sum_by_leaf(leaves: np.ndarray, derivatives: np.ndarray, sums: np.ndarray) -> None:
    """Add up G and H in `sums` (4, n_leaves, 2). Four rows in turn do not wait for each other."""
    for row in range(len(leaves)):
        sums[row & 3, leaves[row], 0] += derivatives[0, row]
        sums[row & 3, leaves[row], 1] += derivatives[1, row]


@kernel
def add_leaf_values(leaves: np.ndarray, values: np.ndarray, scores: np.ndarray) -> None:
    for row in range(len(leaves)):
        scores[row] += values[leaves[row]]


@kernel
def sum_sizes(derivatives: np.ndarray) -> tuple[float, float]:
    """Return the sums of |g| and of h."""
    g_total = h_total = 0.0
    for row in range(derivatives.shape[1]):
        g_total += abs(derivatives[0, row])
        h_total += derivatives[1, row]
    return g_total, h_total
