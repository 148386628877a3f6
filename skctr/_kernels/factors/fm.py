"""FM: `sum_i w_i x_i + sum_{i<j} <v_i, v_j> x_i x_j`, in time linear in the row's length."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from ..jit import implements, inline
from ..rows import Rows, coming_feature, entries, first_feature, next_feature, value
from ..vectors import (
    LINE,
    PAIR,
    Lanes,
    aligned_zeros,
    lanes_for,
    load,
    padded,
    pair,
    prefetch,
    store,
    total,
    width_of,
    zeros,
)
from .linear import Linear, linear_term
from .optimisers import Optimiser, Step, reach_of, update
from .posteriors import Noise, factor_stds, factors_of, updated_factors
from .sweep import Derivatives, backward, forward, reach

_PER_ROW = 3  # scratch vectors: S, half the gradient of the variance by S, and sum_i t_i


class FM(NamedTuple):
    bias: np.ndarray
    records: np.ndarray
    factors: np.ndarray  # float32 (n_features, width), zero past n_factors
    lanes: Lanes
    share: float32  # 1 / n_factors
    sums: np.ndarray  # scratch: `_PER_ROW` vectors, then each entry's variance

    @staticmethod
    def row_length(n_fields: int, n_factors: int) -> int:
        return padded(n_factors)

    @staticmethod
    def build(
        linear: Linear, factors: np.ndarray, n_factors: int, n_fields: int, longest: int
    ) -> "FM":
        shape = _PER_ROW + longest, factors.shape[1]
        # Aligning the scratch pays in training, and would slow the scoring of one row.
        sums = aligned_zeros(*shape) if longest else np.zeros(shape, np.float32)
        return FM(*linear, factors, lanes_for(n_factors), float32(1 / n_factors), sums)


@inline
def prefetch_feature(model: FM, feature: int) -> None:
    width = width_of(model.lanes)
    prefetch(model.records, feature * model.records.shape[1])
    for line in range(0, width + (LINE - 4 if LINE % width and width % LINE else 0), LINE):
        prefetch(model.factors, feature * width + line)


@implements(forward, FM)
def _forward(model: FM, rows: Rows, row: int, lead: int, noise: Noise | None) -> tuple:
    # With a_i = x_i v_i, its variance t_i and S = sum_i a_i, each factor adds to the variance of
    # the score sum_i t_i (S - a_i)^2 + sum_{i<j} t_i t_j.
    width, slot = width_of(model.lanes), _PER_ROW
    summed = pairs = variances = weighted = squares = zeros(model.lanes)
    score = variance = float32(0)
    for entry in entries(rows, row):
        prefetch_feature(model, coming_feature(rows, entry, lead))
        term, term_variance = linear_term(model, rows, entry, noise)
        score, variance = score + term, variance + term_variance
        feature, x = rows.features[entry], value(rows, entry)
        vector = x * factors_of(model, feature, 0, model.lanes)
        pairs += summed * vector
        summed += vector
        if noise is not None:
            stds = x * factor_stds(model, rows, feature, 0, model.lanes, noise)
            own = stds * stds
            store(model.sums, slot * width, own)
            squares += own * (vector * vector + noise.smoothing * variances)
            weighted += own * vector
            variances += own
            slot += 1
    store(model.sums, 0, summed)
    if noise is not None:
        half_gradient = variances * summed - weighted
        store(model.sums, width, half_gradient)
        store(model.sums, 2 * width, (noise.smoothing / float32(2)) * variances)
        variance += abs(total((half_gradient - weighted) * summed + squares))
    return score + total(pairs), variance


@implements(reach, FM)
def _reach(
    model: FM,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    derivatives: Derivatives,
) -> float32:
    gradient, curvature, increment = derivatives
    width, lanes = width_of(model.lanes), model.lanes
    summed, reaches, second_order = load(model.sums, 0, lanes), zeros(PAIR), abs(gradient)
    if noise is not None:
        second_order += curvature * model.share * total(load(model.sums, 2 * width, lanes))
    for entry in entries(rows, row):
        feature, x = rows.features[entry], value(rows, entry)
        others = summed - x * factors_of(model, feature, 0, lanes)
        norm = total(others * others)
        increments = x * x * increment * pair(1, model.share * norm)
        curvatures = x * x * pair(curvature, curvature * norm + second_order)
        reaches += reach_of(optimiser, model.records, feature, increments, curvatures)
    return total(reaches)


@implements(backward, FM)
def _backward(
    model: FM,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    derivatives: Derivatives,
) -> None:
    gradient, curvature, increment = derivatives
    width, lanes = width_of(model.lanes), model.lanes
    summed, half_gradient = load(model.sums, 0, lanes), load(model.sums, width, lanes)
    scale = pair(increment, increment * model.share)
    # For a step size, the whole row's norm can stand in for that of each feature's partners.
    increments = scale * pair(1, total(summed * summed))
    following, slot = first_feature(rows, row), _PER_ROW
    for entry in entries(rows, row):
        feature, following, x = following, next_feature(rows, entry), value(rows, entry)
        others = summed - x * factors_of(model, feature, 0, lanes)
        direction = gradient * others
        if noise is not None:
            # The expected loss has the further term curvature * variance / 2.
            by_variance = half_gradient - load(model.sums, slot * width, lanes) * others
            direction += (curvature * noise.penalty) * by_variance
            # Learned priors need the true curvature.
            squares = others * others + load(model.sums, 2 * width, lanes)
            increments, slot = scale * pair(1, abs(total(squares))), slot + 1
        step = update(
            optimiser, model.records, feature, x * x * increments, gradient * x, optimiser.l1
        )
        step = Step(step.size, step.decay, step.preconditioner, float32(0))  # charged above
        moved = updated_factors(model, rows, feature, 0, lanes, noise, step, x, direction)
        store(model.factors, np.intp(feature) * width, moved)
