"""FM: `sum_i w_i x_i + sum_{i<j} <v_i, v_j> x_i x_j`, in time linear in the row's length."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from .jit import implements, inline
from .linear import Linear, linear_term
from .optimisers import Optimiser, update
from .posteriors import Noise, sample_factors, updated_factors
from .rows import Rows, coming_feature, entries, first_feature, next_feature, value
from .sweep import backward, forward
from .vectors import (
    LINE,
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


class FM(NamedTuple):
    bias: np.ndarray
    records: np.ndarray
    factors: np.ndarray  # float32 (n_features, width), zero past n_factors
    lanes: Lanes
    share: float32  # 1 / n_factors
    sums: np.ndarray  # scratch: the sum of the row's x_i v_i, then under noise each of them

    @staticmethod
    def row_length(n_fields: int, n_factors: int) -> int:
        return padded(n_factors)

    @staticmethod
    def build(
        linear: Linear, factors: np.ndarray, n_factors: int, n_fields: int, longest: int
    ) -> "FM":
        sums = aligned_zeros(longest + 1, factors.shape[1])
        return FM(*linear, factors, lanes_for(n_factors), float32(1 / n_factors), sums)


@inline
def prefetch_feature(model: FM, feature: int) -> None:
    width = width_of(model.lanes)
    prefetch(model.records, feature * model.records.shape[1])
    for line in range(0, width + (LINE - 4 if LINE % width and width % LINE else 0), LINE):
        prefetch(model.factors, feature * width + line)


@implements(forward, FM)
def _forward(model: FM, rows: Rows, row: int, lead: int, noise: Noise | None) -> tuple:
    summed = pairs = zeros(model.lanes)
    score = variance = float32(0)
    for entry in entries(rows, row):
        prefetch_feature(model, coming_feature(rows, entry, lead))
        term, term_variance = linear_term(model, rows, entry, noise)
        score, variance = score + term, variance + term_variance
        vector = value(rows, entry) * sample_factors(
            model, rows, rows.features[entry], entry, 0, model.lanes, noise
        )
        if noise is not None:
            store(
                model.sums, (np.intp(entry) - rows.offsets[row] + 1) * width_of(model.lanes), vector
            )
        pairs += summed * vector
        summed += vector
    store(model.sums, 0, summed)
    return score + total(pairs), variance


@implements(backward, FM)
def _backward(
    model: FM,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    gradient: float32,
    increment: float32,
) -> None:
    width, lanes = width_of(model.lanes), model.lanes
    summed = load(model.sums, 0, lanes)
    scale = pair(increment, increment * model.share)
    # For a step size, the whole row's norm can stand in for that of each feature's partners.
    increments = scale * pair(1, total(summed * summed))
    following, slot = first_feature(rows, row), 0
    for entry in entries(rows, row):
        feature, following, x = following, next_feature(rows, entry), value(rows, entry)
        if noise is None:
            others = summed - x * sample_factors(model, rows, feature, entry, 0, lanes, None)
        else:  # learned priors need the true curvature
            slot += width
            others = summed - load(model.sums, slot, lanes)
            increments = scale * pair(1, total(others * others))
        step = update(
            optimiser, model.records, feature, x * x * increments, gradient * x, optimiser.l1
        )
        moved = updated_factors(model, rows, feature, 0, lanes, noise, step, gradient * x, others)
        store(model.factors, np.intp(feature) * width, moved)
