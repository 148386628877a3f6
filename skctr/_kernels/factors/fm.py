"""FM: `sum_i w_i x_i + sum_{i<j} <v_i, v_j> x_i x_j`, in time linear in the row's length.

With `a_i = x_i v_i` and `S = sum_i a_i`, the *partners* of entry `i` sum to `S - a_i`, and the
score's gradient by `v_i` is `x_i (S - a_i)` (Rendle, 2010). Under noise `a_i` has a variance `t_i`,
and each factor adds `sum_i t_i (S - a_i)^2 + sum_{i<j} t_i t_j` to the variance of the score.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from ..jit import implements, inline
from ..rows import Rows, coming_feature, entries, first_feature, next_feature, value
from ..vectors import (
    LINE,
    PAIR,
    Lanes,
    Vector,
    aligned_zeros,
    lanes_for,
    load,
    pair,
    prefetch,
    store,
    total,
    width_of,
    zeros,
)
from .linear import linear_term
from .optimisers import Optimiser, Step, is_frozen, update
from .posteriors import Noise, factor_stds, factors_of, updated_factors
from .sweep import Derivatives, backward, feature_reach, forward, reach

# The rows of the scratch: S, half the gradient of the variance by S, half the smoothed sum_i t_i,
# the gradient by one entry's factors, and from _VARIANCES on each entry's t_i.
_SUM, _HALF_GRADIENT, _HALF_VARIANCE, _BY_FACTORS, _VARIANCES = range(5)


class FMView(NamedTuple):
    bias: np.ndarray
    records: np.ndarray
    factors: np.ndarray  # float32 (n_features, width), zero past n_factors
    lanes: Lanes
    share: float32  # 1 / n_factors
    scratch: np.ndarray  # float32 (_VARIANCES + the longest row, width)

    @staticmethod
    def build(
        bias: np.ndarray, records: np.ndarray, factors: np.ndarray, n_factors: int, longest: int
    ) -> "FMView":
        shape = _VARIANCES + longest, factors.shape[1]
        # Aligning the scratch pays in training, and would slow the scoring of one row.
        scratch = aligned_zeros(*shape) if longest else np.zeros(shape, np.float32)
        share = float32(1 / n_factors)
        return FMView(bias, records, factors, lanes_for(n_factors), share, scratch)


@inline
def prefetch_feature(model: FMView, feature: int) -> None:
    prefetch(model.records, feature * model.records.shape[1])
    width = width_of(model.lanes)
    extent = width
    if LINE % width and width % LINE:  # such a row can start anywhere in a cache line
        extent += LINE - 4
    for line in range(0, extent, LINE):
        prefetch(model.factors, feature * width + line)


@inline
def add_to_pairs(pairs: Vector, summed: Vector, vector: Vector) -> tuple[Vector, Vector]:
    """Return `sum_{i<j} a_i a_j` and `S`, by factor, after one more entry `a_j`."""
    return pairs + summed * vector, summed + vector


@implements(forward, FMView)
def _forward(model: FMView, rows: Rows, row: int, lead: int, noise: Noise | None) -> tuple:
    lanes = model.lanes
    width = width_of(lanes)
    score = variance = float32(0)
    summed = pairs = zeros(lanes)
    variances = zeros(lanes)  # sum_i t_i
    weighted = zeros(lanes)  # sum_i t_i a_i
    squares = zeros(lanes)  # sum_i t_i a_i^2, and the smoothed sum_{i<j} t_i t_j
    slot = _VARIANCES
    for entry in entries(rows, row):
        prefetch_feature(model, coming_feature(rows, entry, lead))
        term, term_variance = linear_term(model, rows, entry, noise)
        score += term
        variance += term_variance
        feature = rows.features[entry]
        x = value(rows, entry)
        vector = x * factors_of(model, feature, 0, lanes)
        pairs, summed = add_to_pairs(pairs, summed, vector)
        if noise is not None:
            stds = x * factor_stds(model, rows, feature, 0, lanes, noise)
            entry_variances = stds * stds
            store(model.scratch, slot * width, entry_variances)
            squares += entry_variances * (vector * vector + noise.smoothing * variances)
            weighted += entry_variances * vector
            variances += entry_variances
            slot += 1
    store(model.scratch, _SUM * width, summed)
    if noise is not None:
        half_gradient = variances * summed - weighted
        store(model.scratch, _HALF_GRADIENT * width, half_gradient)
        store(model.scratch, _HALF_VARIANCE * width, (noise.smoothing / float32(2)) * variances)
        variance += abs(total((half_gradient - weighted) * summed + squares))
    return score + total(pairs), variance


@implements(reach, FMView)
def _reach(
    model: FMView,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    derivatives: Derivatives,
) -> float32:
    lanes = model.lanes
    width = width_of(lanes)
    summed = load(model.scratch, _SUM * width, lanes)
    second_order = abs(derivatives.gradient)
    if noise is not None:
        half_variance = total(load(model.scratch, _HALF_VARIANCE * width, lanes))
        second_order += derivatives.curvature * model.share * half_variance
    reaches = zeros(PAIR)
    for entry in entries(rows, row):
        feature = rows.features[entry]
        x = value(rows, entry)
        partners = summed - x * factors_of(model, feature, 0, lanes)
        norm = total(partners * partners)
        reaches += feature_reach(
            optimiser, model.records, feature, x, derivatives, norm, model.share, second_order
        )
    return total(reaches)


@implements(backward, FMView)
def _backward(
    model: FMView,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    derivatives: Derivatives,
) -> None:
    gradient, curvature, increment = derivatives
    lanes = model.lanes
    width = width_of(lanes)
    summed = load(model.scratch, _SUM * width, lanes)
    half_gradient = load(model.scratch, _HALF_GRADIENT * width, lanes)
    scale = pair(increment, increment * model.share)
    # For a step size, the whole row's norm can stand in for that of each feature's partners.
    increments = scale * pair(1, total(summed * summed))
    following = first_feature(rows, row)
    slot = _VARIANCES
    for entry in entries(rows, row):
        feature = following
        following = next_feature(rows, entry)
        x = value(rows, entry)
        partners = summed - x * factors_of(model, feature, 0, lanes)
        direction = gradient * partners
        if noise is not None:
            # The expected loss has the further term curvature * variance / 2.
            by_variance = half_gradient - load(model.scratch, slot * width, lanes) * partners
            direction += (curvature * noise.penalty) * by_variance
            # Learned priors need each feature's true curvature, so nothing stands in for it.
            squares = partners * partners + load(model.scratch, _HALF_VARIANCE * width, lanes)
            increments = scale * pair(1, abs(total(squares)))
            slot += 1
        # Kept in memory, as LLVM takes a vector of 12 or 20 floats apart to carry it over a branch.
        store(model.scratch, _BY_FACTORS * width, x * direction)
        step = update(
            optimiser, model.records, feature, x * x * increments, gradient * x, optimiser.l1
        )
        if is_frozen(step.size):
            continue
        # `direction` already holds the variance's gradient, so the step must not add its own.
        step = Step(step.size, step.decay, step.preconditioner, float32(0))
        by_factors = load(model.scratch, _BY_FACTORS * width, lanes)
        moved = updated_factors(model, rows, feature, 0, lanes, noise, step, float32(1), by_factors)
        store(model.factors, np.intp(feature) * width, moved)
