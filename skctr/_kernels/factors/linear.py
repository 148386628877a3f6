"""The linear model, `sum_i w_i x_i`."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from ..jit import implements, inline
from ..rows import Rows, coming_feature, entries, first_feature, next_feature, value
from ..vectors import PAIR, padded, pair, prefetch, total, zeros
from .optimisers import LINEAR_STD, WEIGHT, Optimiser, reach_of, update
from .posteriors import Noise
from .sweep import Derivatives, backward, forward, reach


class Linear(NamedTuple):
    bias: np.ndarray  # float32 (1, RECORD)
    records: np.ndarray  # float32 (n_features, RECORD); one column is enough for scoring

    @staticmethod
    def row_length(n_fields: int, n_factors: int) -> int:
        """Return how many floats of the factor table a feature takes."""
        return padded(n_factors)  # a network's embeddings, if any

    @staticmethod
    def build(linear: "Linear", *_: Any) -> "Linear":
        return linear


@inline
def linear_term(model: Any, rows: Rows, entry: int, noise: Noise | None) -> tuple[float32, float32]:
    """Return `w_i x_i` and its variance under noise."""
    feature, x = rows.features[entry], value(rows, entry)
    std = float32(0) if noise is None else x * model.records[feature, LINEAR_STD]
    return x * model.records[feature, WEIGHT], std * std


@implements(forward, Linear)
def _forward(model: Linear, rows: Rows, row: int, lead: int, noise: Noise | None) -> tuple:
    score = variance = float32(0)
    for entry in entries(rows, row):
        prefetch(model.records, coming_feature(rows, entry, lead) * model.records.shape[1])
        term, term_variance = linear_term(model, rows, entry, noise)
        score, variance = score + term, variance + term_variance
    return score, variance


@implements(reach, Linear)
def _reach(
    model: Linear,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    derivatives: Derivatives,
) -> float32:
    _, curvature, increment = derivatives
    reaches = zeros(PAIR)
    for entry in entries(rows, row):
        square = value(rows, entry) * value(rows, entry)
        increments, curvatures = pair(square * increment, 0), pair(square * curvature, 0)
        reaches += reach_of(optimiser, model.records, rows.features[entry], increments, curvatures)
    return total(reaches)


@implements(backward, Linear)
def _backward(
    model: Linear,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    derivatives: Derivatives,
) -> None:
    gradient, _, increment = derivatives
    increments = pair(increment, 0)
    following = first_feature(rows, row)
    for entry in entries(rows, row):
        feature, following, x = following, next_feature(rows, entry), value(rows, entry)
        update(optimiser, model.records, feature, x * x * increments, gradient * x, optimiser.l1)
