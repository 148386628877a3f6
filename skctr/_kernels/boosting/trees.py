"""Oblivious trees: all the nodes of a level share one split (Prokhorenkova et al., 2018).

A tree is an input and a threshold for each level, and a value for each leaf. Bit d of a leaf's
number tells whether its rows are above the threshold of level d.
"""

import math

import numpy as np
from numpy import float32, int32, int64, uint8, uint64

from ..elementary import rough_exp
from ..encoding.keys import mix
from ..jit import exact_kernel, inline, kernel
from ..losses import LOGISTIC, SQUARED

N_BINS = 32
AT_ONCE = 4  # inputs whose histograms are filled in one pass over the rows
_LOW_HALF = 2**32 - 1


@exact_kernel
def find_bins(numbers: np.ndarray, edges: np.ndarray, bins: np.ndarray) -> None:
    """Count the edges below each number."""
    for row in range(len(numbers)):
        count = 0
        for edge in range(len(edges)):
            count += numbers[row] > edges[edge]
        bins[row] = count


@kernel
def differentiate(
    loss: int, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> tuple[float, float]:
    """Fill `out` (2, n_rows) with the negative gradients g and curvatures h. Sum |g| and h."""
    sizes = curvatures = 0.0
    for row in range(len(scores)):
        score = float32(scores[row])
        power = rough_exp(min(max(score, float32(-30)), float32(30)))
        miss = float32(1) / (float32(1) + power) if loss == LOGISTIC else float32(1)
        mean = score if loss == SQUARED else power * miss
        g = weights[row] * (targets[row] - mean)
        h = weights[row] if loss == SQUARED else weights[row] * mean * miss
        out[0, row], out[1, row] = g, h
        sizes, curvatures = sizes + abs(g), curvatures + h
    return sizes, curvatures


@kernel
def sample_rows(
    derivatives: np.ndarray,
    g_unit: float,
    h_unit: float,
    share: float,
    seed: int,
    chosen: np.ndarray,
    packed: np.ndarray,
) -> uint64:
    """Draw rows with a chance that grows with their derivatives, and weight them by its inverse.

    Both derivatives of a row are packed as whole numbers of units into one integer, so that a
    histogram takes one addition. Return how many rows were drawn.
    """
    for row in range(derivatives.shape[1]):
        g, h = derivatives[0, row] * float32(1 / g_unit), derivatives[1, row] * float32(1 / h_unit)
        chance = min(float32(share) * (abs(g) + float32(0.5) * h), float32(1)) + float32(1e-20)
        draw = float32(int32(mix(uint64(seed + row)) >> uint64(33)) | 1) * float32(2.0**-31)
        both = (int64(int32(g / chance)) << 32) + int32(h / chance)
        packed[row] = both if draw <= chance else 0
    n_chosen = uint64(0)
    for row in range(derivatives.shape[1]):
        both = packed[row]
        chosen[n_chosen], packed[n_chosen] = row, both
        n_chosen += uint64(both != 0)
    return n_chosen


@inline
def _split_gain(g: float, h: float, all_g: float, all_h: float, l2: float) -> float:
    return g * g / (h + l2) + (all_g - g) ** 2 / (all_h - h + l2)


@kernel
def choose_splits(
    bins: np.ndarray,
    chosen: np.ndarray,
    packed: np.ndarray,
    candidates: np.ndarray,
    l2: float,
    leaves: np.ndarray,
    histograms: np.ndarray,
    gains: np.ndarray,
    splits: np.ndarray,
) -> None:
    """Fill `splits` (depth, 2) with each level's input and the last bin on its lower side.

    `bins` is (n_inputs, n_rows). `candidates` (depth, a multiple of AT_ONCE) are the inputs to try.
    The scratch is zeros: `leaves` by chosen row, `histograms` (AT_ONCE, N_BINS << depth), and
    `gains` by bin.
    """
    for level in range(len(splits)):
        best = -math.inf
        for first in range(0, candidates.shape[1], AT_ONCE):
            inputs = candidates[level, first:]
            a, b, c, d = bins[inputs[0]], bins[inputs[1]], bins[inputs[2]], bins[inputs[3]]
            for at in range(len(chosen)):
                row, both, start = chosen[at], packed[at], uint64(leaves[at]) * uint64(N_BINS)
                i, j, k, m = start + a[row], start + b[row], start + c[row], start + d[row]
                histograms[0, i] += both
                histograms[1, j] += both
                histograms[2, k] += both
                histograms[3, m] += both
            for offset in range(AT_ONCE):
                for leaf in range(1 << level):
                    sums, total = histograms[offset, leaf * N_BINS :], 0
                    for edge in range(N_BINS):
                        total += sums[edge]
                        sums[edge] = total
                    for edge in range(N_BINS):
                        g, h = float(sums[edge] >> 32), float(sums[edge] & _LOW_HALF)
                        gains[edge] += _split_gain(g, h, total >> 32, total & _LOW_HALF, l2)
                        sums[edge] = 0
                for edge in range(N_BINS):
                    if gains[edge] > best:
                        best, splits[level, 0], splits[level, 1] = gains[edge], inputs[offset], edge
                    gains[edge] = 0
        column, edge = bins[splits[level, 0]], splits[level, 1]
        for at in range(len(chosen)):
            leaves[at] |= uint8(column[chosen[at]] > edge) << level


@kernel
def fit_leaves(
    bins: np.ndarray,
    splits: np.ndarray,
    derivatives: np.ndarray,
    rate: float,
    l2: float,
    leaves: np.ndarray,
    sums: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Take a Newton step in each leaf, on all the rows, and add it to their scores.

    `leaves` and `sums` (n_leaves, 2) start as zeros. `sums` ends as each leaf's value and H.
    """
    for level in range(len(splits)):
        column, edge = bins[splits[level, 0]], uint8(splits[level, 1])
        for row in range(len(leaves)):
            leaves[row] |= uint8(1 << level) if column[row] > edge else uint8(0)
    for row in range(len(leaves)):
        sums[leaves[row], 0] += derivatives[0, row]
        sums[leaves[row], 1] += derivatives[1, row]
    for leaf in range(len(sums)):
        sums[leaf, 0] = float32(rate * min(max(sums[leaf, 0] / (sums[leaf, 1] + l2), -4.0), 4.0))
    for row in range(len(leaves)):
        scores[row] += sums[leaves[row], 0]


@exact_kernel
def add_trees(
    inputs: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    values: np.ndarray,
    leaves: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add every tree's value to `scores`. `inputs` is (n_inputs, n_rows); `leaves` is scratch."""
    for tree in range(len(features)):
        for row in range(len(leaves)):
            leaves[row] = 0
        for level in range(features.shape[1]):
            column, threshold = inputs[features[tree, level]], thresholds[tree, level]
            for row in range(len(leaves)):
                leaves[row] |= np.uint32(column[row] > threshold) << level
        for row in range(len(leaves)):
            scores[row] += values[tree, leaves[row]]
