"""Grow one tree, best leaf first, from histograms of binned inputs (Ke et al., 2017).

A tree starts as leaf 0. Its split number s moves the rows of one leaf whose bin of one input is
above an edge into the new leaf s + 1. G and H are a leaf's sums of the negative gradients g and of
the curvatures h.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32, int64, uint8, uint64

from ..encoding.keys import mix
from ..jit import exact_kernel, inline, kernel

N_BINS = 64
AT_ONCE = 4  # inputs whose histograms are filled in one pass over the rows
LEAF, INPUT, EDGE = range(3)  # the columns of `splits`
START, STOP, DEPTH, BEST_INPUT, BEST_EDGE = range(5)  # the columns of `Workspace.leaves`
_LOW_HALF = 2**32 - 1
_BLOCK_ROWS = 4096  # whose leaves stay in cache through all the splits


class SplitSearch(NamedTuple):
    """What each leaf tries. Curvatures are in the units of the packed ones."""

    candidates: np.ndarray  # int64: the inputs to draw from
    signs: np.ndarray  # int8 (n_inputs,): 1 or -1 where values must rise or fall with an input
    n_inputs: int  # a multiple of AT_ONCE
    n_edges: int  # of each input
    max_depth: int
    l2: float
    least_h: int  # on each side of a split


class Workspace(NamedTuple):
    """The arrays in which one tree after another is grown."""

    rows: np.ndarray  # uint32 (2, n_rows): the drawn rows, leaf by leaf; then scratch
    packed: np.ndarray  # int64 (2, n_rows): their g in the high half and h in the low; then scratch
    histograms: np.ndarray  # int64 (AT_ONCE, N_BINS), zeros between uses
    inputs: np.ndarray  # int64 (AT_ONCE,): whose histograms those are
    leaves: np.ndarray  # int64 (n_leaves, 5)
    gains: np.ndarray  # float64 (n_leaves,): of each leaf's best split


@exact_kernel
def find_bins(numbers: np.ndarray, edges: np.ndarray, bins: np.ndarray) -> None:
    """Count the edges below each number."""
    for row in range(len(numbers)):
        count = 0
        for edge in range(len(edges)):
            count += numbers[row] > edges[edge]
        bins[row] = count


@kernel
def draw_rows(
    derivatives: np.ndarray, g_unit: float, h_unit: float, rate: float, seed: int, space: Workspace
) -> int64:
    """Draw rows with a chance that grows with their derivatives, and weight them by its inverse.

    Both derivatives of a row are packed as whole numbers of units into one integer, so that a
    histogram takes one addition. Return how many rows were drawn.
    """
    rows = space.rows[0]
    packed = space.packed[0]
    for row in range(derivatives.shape[1]):
        g = derivatives[0, row] * float32(1 / g_unit)
        h = derivatives[1, row] * float32(1 / h_unit)
        chance = min(float32(rate) * (abs(g) + float32(0.5) * h), float32(1)) + float32(1e-20)
        draw = float32(int32(mix(uint64(seed + row)) >> uint64(33)) | 1) * float32(2.0**-31)
        both = (int64(int32(g / chance)) << 32) + int32(h / chance)
        packed[row] = both if draw <= chance else 0
    n_drawn = uint64(0)
    for row in range(derivatives.shape[1]):
        both = packed[row]
        rows[n_drawn] = row
        packed[n_drawn] = both
        n_drawn += uint64(both != 0)
    return int64(n_drawn)


@inline
def _fill_histograms(bins: np.ndarray, inputs: np.ndarray, leaf: int, space: Workspace) -> None:
    a, b, c, d = bins[inputs[0]], bins[inputs[1]], bins[inputs[2]], bins[inputs[3]]
    rows = space.rows[0]
    packed = space.packed[0]
    histograms = space.histograms
    for at in range(uint64(space.leaves[leaf, START]), uint64(space.leaves[leaf, STOP])):
        row = rows[at]
        both = packed[at]
        # All four loads come first, so that none waits for a store.
        i, j, k, m = a[row], b[row], c[row], d[row]
        histograms[0, i] += both
        histograms[1, j] += both
        histograms[2, k] += both
        histograms[3, m] += both


@inline
def _random_below(bound: int, counter: int) -> Any:
    return int64(((mix(uint64(counter)) >> uint64(32)) * uint64(bound)) >> uint64(32))


@inline
def _try_edges(sums: np.ndarray, sign: int, seed: int, search: SplitSearch) -> tuple[float, int]:
    """Return the gain and the edge of the best of a few random splits, and clear the histogram.

    The gain is `G_l^2 / (H_l + l2) + G_r^2 / (H_r + l2) - G^2 / (H + l2)` (Chen and Guestrin, 2016,
    equation 7). A split against the input's `sign` gains nothing.
    """
    total = 0
    for edge in range(N_BINS):
        total += sums[edge]
        sums[edge] = total
    # The edges from `first` up to `stop` leave enough on both sides.
    first = stop = 0
    for edge in range(N_BINS):
        first += (sums[edge] & _LOW_HALF) <= search.least_h
        stop += ((total - sums[edge]) & _LOW_HALF) > search.least_h

    g = float(total >> 32)
    h = float(total & _LOW_HALF)
    best_gain = 0.0
    best_edge = 0
    for draw in range(search.n_edges if first < stop else 0):
        edge = first + _random_below(stop - first, seed + draw)
        left_g = float(sums[edge] >> 32)
        left_h = float(sums[edge] & _LOW_HALF)
        left_value = left_g / (left_h + search.l2)
        right_value = (g - left_g) / (h - left_h + search.l2)
        gain = left_g * left_value + (g - left_g) * right_value - g * g / (h + search.l2)
        if gain > best_gain and sign * (right_value - left_value) >= 0:
            best_gain = gain
            best_edge = edge
    for edge in range(N_BINS):
        sums[edge] = 0
    return best_gain, best_edge


@inline
def _find_split(
    bins: np.ndarray, leaf: int, seed: int, search: SplitSearch, space: Workspace
) -> None:
    """Note a leaf's best split among random inputs and edges (Geurts et al., 2006)."""
    inputs = space.inputs
    space.gains[leaf] = 0
    if space.leaves[leaf, DEPTH] == search.max_depth:
        return
    for _ in range(search.n_inputs // AT_ONCE):
        for place in range(AT_ONCE):
            seed += 1
            inputs[place] = search.candidates[_random_below(len(search.candidates), seed)]
        _fill_histograms(bins, inputs, leaf, space)
        for place in range(AT_ONCE):
            sign = search.signs[inputs[place]]
            gain, edge = _try_edges(space.histograms[place], sign, seed + 1, search)
            seed += search.n_edges
            if gain > space.gains[leaf]:
                space.gains[leaf] = gain
                space.leaves[leaf, BEST_INPUT] = inputs[place]
                space.leaves[leaf, BEST_EDGE] = edge


@inline
def _partition(column: np.ndarray, edge: int, start: int, stop: int, space: Workspace) -> int64:
    """Put a leaf's rows that are above the edge last, in their order. Return where they start."""
    rows, moved_rows = space.rows[0], space.rows[1]
    packed, moved_packed = space.packed[0], space.packed[1]
    middle = uint64(start)
    n_moved = uint64(0)
    for at in range(uint64(start), uint64(stop)):
        row = rows[at]
        both = packed[at]
        is_above = uint64(column[row] > edge)
        rows[middle] = moved_rows[n_moved] = row
        packed[middle] = moved_packed[n_moved] = both
        n_moved += is_above
        middle += uint64(1) - is_above
    for at in range(n_moved):
        rows[middle + at] = moved_rows[at]
        packed[middle + at] = moved_packed[at]
    return int64(middle)


@kernel
def choose_splits(
    bins: np.ndarray,
    n_drawn: int,
    seed: int,
    search: SplitSearch,
    space: Workspace,
    splits: np.ndarray,
) -> int:
    """Fill `splits` (n_leaves - 1, 3) from the drawn rows, and return how many were made."""
    leaves = space.leaves
    leaves[0, START] = leaves[0, DEPTH] = 0
    leaves[0, STOP] = n_drawn
    parent = 0
    for n_splits in range(len(splits)):
        # The root, or else the two leaves that the last split has made.
        for side in range(min(n_splits, 1) + 1):
            seed += search.n_inputs * (1 + search.n_edges)
            _find_split(bins, parent if side else n_splits, seed, search, space)

        best_gain = 0.0
        for leaf in range(n_splits + 1):
            if space.gains[leaf] > best_gain:
                best_gain = space.gains[leaf]
                parent = leaf
        if best_gain == 0:
            return n_splits
        splits[n_splits, LEAF] = parent
        splits[n_splits, INPUT] = leaves[parent, BEST_INPUT]
        splits[n_splits, EDGE] = leaves[parent, BEST_EDGE]

        column = bins[leaves[parent, BEST_INPUT]]
        stop = leaves[parent, STOP]
        middle = _partition(column, leaves[parent, BEST_EDGE], leaves[parent, START], stop, space)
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
