"""Sums over the cells of a cross: its evidence, its effects and its out-of-fold statistics.

A *cell* is one combination of the crossed columns' values, and a *code* is a cell's number.
G and H are the sums of a cell's negative gradients and of its curvatures.
"""

import math
from typing import Any

import numpy as np
from numpy import float32, uint64

from ..jit import exact_kernel, inline, kernel
from ..losses import evaluate

N_POOLS = 128
TRIALS, WEIGHT, FIRST_SUM = range(3)  # the columns of a cross's totals
_G, _H, _SQUARES, _N_FOLDS, _FOLD_G, _LAST_FOLD = range(6)  # a cell's running sums
_WEAKEST_PRECISION = 0.25
_N_PRECISIONS = 15  # each is twice the one before


@inline
def _half_octaves(number: Any) -> Any:
    """Return about 2 log2(number), read from the float's leading bits."""
    return (float32(number).view(np.int32) >> 22) - 254


def count_classes(counts: np.ndarray) -> np.ndarray:
    """Return counts on a log scale: 0, 1 and 2 get a class each, then 3-4, 5-6, 7-10 and so on."""
    return _half_octaves(np.asarray(counts + 1, float32))


@inline
def _pool_cell(pools: np.ndarray, g: float, h: float, squares: float, shared: bool) -> None:
    # Each fold's square is replaced by its expectation, so that only agreement between folds
    # is evidence. An outlier is none, and nor is an effect that lasts for one block of time.
    pool = uint64(min(max(_half_octaves(h) + 40, 0), N_POOLS - 1))
    pools[pool, 0] += shared
    pools[pool, 1] += h * shared
    pools[pool, 2] += (g * g - squares + h) * shared


@inline
def _best_prior(pools: np.ndarray) -> tuple[float, float]:
    """Return the highest gain in log marginal likelihood, and the precision that gives it.

    Under a prior N(0, 1 / p) on its effect, a cell gains (G^2 / (H + p) - log(1 + H / p)) / 2
    (Laplace's approximation; MacKay, 1992). Cells of like H share a pool, which is then emptied.
    """
    best_gain = 0.0
    best_precision = _WEAKEST_PRECISION * 2**_N_PRECISIONS
    for step in range(_N_PRECISIONS):
        precision = _WEAKEST_PRECISION * (1 << step)
        gain = 0.0
        for pool in range(N_POOLS):
            n_cells = pools[pool, 0]
            if n_cells > 0:
                h = pools[pool, 1] / n_cells
                gain += pools[pool, 2] / (h + precision) - n_cells * math.log1p(h / precision)
        if gain / 2 > best_gain:
            best_gain, best_precision = gain / 2, precision
    for pool in range(N_POOLS):
        pools[pool, 0] = pools[pool, 1] = pools[pool, 2] = 0
    return best_gain, best_precision


@kernel
def sort_by_code(codes: np.ndarray, cursors: np.ndarray, order: np.ndarray) -> None:
    """Fill `order` with the rows of each code in turn. `cursors` holds where each code starts."""
    for row in range(len(codes)):
        order[cursors[codes[row]]] = row
        cursors[codes[row]] += 1


@kernel
def weigh_cross(
    starts: np.ndarray,
    order: np.ndarray,
    derivatives: np.ndarray,
    codes: np.ndarray,
    sums: np.ndarray,
    touched: np.ndarray,
    pools: np.ndarray,
) -> tuple[float, float, float, float]:
    """Return the gain and the precision of a cross, and then those of its count class.

    The cross is of the column `codes` with a parent, whose cell c has the rows
    `order[starts[c] : starts[c + 1]]`. `derivatives` holds their g, h and fold, in that order.
    Folds count from 1 and rise within a cell. The rest is scratch, which starts and ends as zeros:
    (n_codes, 8), (n_codes + 1,) and (2, N_POOLS, 4).
    """
    by_curvature, by_count = pools[0], pools[1]
    for parent in range(len(starts) - 1):
        n_touched: Any = uint64(0)
        for at in range(uint64(starts[parent]), uint64(starts[parent + 1])):
            code = codes[order[at]]
            g, h, fold = derivatives[at, 0], derivatives[at, 1], derivatives[at, 2]
            touched[n_touched] = code
            n_touched += uint64(sums[code, _N_FOLDS] == 0)
            same_fold = float32(sums[code, _LAST_FOLD] == fold)
            fold_g = sums[code, _FOLD_G] * same_fold
            sums[code, _G] += g
            sums[code, _H] += h
            sums[code, _SQUARES] += g * (g + fold_g + fold_g)
            sums[code, _N_FOLDS] += float32(1) - same_fold
            sums[code, _FOLD_G], sums[code, _LAST_FOLD] = fold_g + g, fold
        for place in range(n_touched):
            code = touched[place]
            g, h, squares = sums[code, _G], sums[code, _H], sums[code, _SQUARES]
            n_folds = sums[code, _N_FOLDS]
            for item in range(8):
                sums[code, item] = 0
            _pool_cell(by_curvature, g, h, squares, n_folds > 1)
            size = uint64(_half_octaves(n_folds))
            by_count[size, 0] += g
            by_count[size, 1] += h
            by_count[size, 2] += squares
    gain, precision = _best_prior(by_curvature)
    for pool in range(N_POOLS):
        g, h, squares = by_count[pool, 0], by_count[pool, 1], by_count[pool, 2]
        by_count[pool, 0] = by_count[pool, 1] = by_count[pool, 2] = 0
        _pool_cell(by_curvature, g, h, squares, h > 0)
    count_gain, count_precision = _best_prior(by_curvature)
    return gain, precision, count_gain, count_precision


@kernel
def newton_step(
    loss: int,
    targets: np.ndarray,
    weights: np.ndarray,
    codes: np.ndarray,
    precision: float,
    effects: np.ndarray,
    scores: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Move each cell's effect, and its rows' scores, by at most 1. `sums` is (n_cells, 2) zeros."""
    for row in range(len(codes)):
        if weights[row]:
            _, gradient, curvature = evaluate(loss, scores[row], targets[row])
            sums[codes[row], 0] -= weights[row] * gradient
            sums[codes[row], 1] += weights[row] * curvature
    for cell in range(len(effects)):
        step = (sums[cell, 0] - precision * effects[cell]) / (sums[cell, 1] + precision)
        sums[cell, 0] = min(max(step, -1.0), 1.0)
        effects[cell] += sums[cell, 0]
    for row in range(len(codes)):
        scores[row] += sums[codes[row], 0]


@exact_kernel
def sum_other_folds(
    starts: np.ndarray,
    order: np.ndarray,
    codes: np.ndarray,
    values: np.ndarray,
    totals: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each cell's values to `totals`, and give each row its cell's sum over the other folds.

    Fold f has the rows `order[starts[f] : starts[f + 1]]`. The later folds and the earlier ones
    are summed apart, since to subtract a row's own fold would leave a trace of it in the rounding.
    """
    for direction in (-1, 1):
        for cell in range(len(totals)):
            totals[cell] = 0
        for fold in range(len(starts) - 1):
            fold = fold if direction > 0 else len(starts) - 2 - fold
            for row in order[starts[fold] : starts[fold + 1]]:
                out[row] += totals[codes[row]]
            for row in order[starts[fold] : starts[fold + 1]]:
                totals[codes[row]] += values[row]


@kernel
def sum_by_cell(codes: np.ndarray, summands: np.ndarray, totals: np.ndarray) -> None:
    """Add each row of `summands` to its cell's row of `totals`."""
    for row in range(len(codes)):
        totals[codes[row], TRIALS] += summands[row, TRIALS]
        totals[codes[row], WEIGHT] += summands[row, WEIGHT]
    for column in range(FIRST_SUM, summands.shape[1]):
        for row in range(len(codes)):
            totals[codes[row], uint64(column)] += summands[row, uint64(column)]


@kernel
def round_other_folds_means(
    starts: np.ndarray,
    order: np.ndarray,
    codes: np.ndarray,
    summands: np.ndarray,
    totals: np.ndarray,
    in_fold: np.ndarray,
    smoothing: float,
    steps: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` (n_models, n_rows) with the means of a row's cell in the other folds, in `steps`.

    The folds are as in `sum_other_folds`. The rounding hides any trace of the own fold, so that is
    simply subtracted. `in_fold` is zeros like `totals`.
    """
    for model in range(len(steps)):
        column = uint64(FIRST_SUM + model)
        for fold in range(len(starts) - 1):
            places = range(uint64(starts[fold]), uint64(starts[fold + 1]))
            for at in places:
                row = order[at]
                in_fold[codes[row], WEIGHT] += summands[row, WEIGHT]
                in_fold[codes[row], column] += summands[row, column]
            for at in places:
                cell = codes[order[at]]
                weight = totals[cell, WEIGHT] - in_fold[cell, WEIGHT] + smoothing
                mean = (totals[cell, column] - in_fold[cell, column]) / (weight * steps[model])
                out[model, order[at]] = np.rint(min(max(mean, -127.0), 127.0))
            for at in places:
                cell = codes[order[at]]
                in_fold[cell, WEIGHT] = in_fold[cell, column] = 0
