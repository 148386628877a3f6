"""The linear model, `sum_i w_i x_i`."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from ..jit import implements, inline
from ..rows import Rows, coming_feature, entries, first_feature, next_feature, value
from ..vectors import PAIR, pair, prefetch, total, zeros
from .optimisers import LINEAR_STD, WEIGHT, Optimiser, update
from .posteriors import Noise
from .sweep import Derivatives, backward, feature_reach, forward, reach


class LinearView(NamedTuple):
    bias: np.ndarray  # float32 (1, RECORD)
    records: np.ndarray  # float32 (n_features, RECORD); one column is enough for scoring


@inline
def linear_term(model: Any, rows: Rows, entry: int, noise: Noise | None) -> tuple[float32, float32]:
    """Return `w_i x_i` and its variance under noise."""
    feature = rows.features[entry]
    x = value(rows, entry)
    std = float32(0) if noise is None else x * model.records[feature, LINEAR_STD]
    return x * model.records[feature, WEIGHT], std * std


@implements(forward, LinearView)
def _forward(model: LinearView, rows: Rows, row: int, lead: int, noise: Noise | None) -> tuple:
    score = variance = float32(0)
    for entry in entries(rows, row):
        prefetch(model.records, coming_feature(rows, entry, lead) * model.records.shape[1])
        term, term_variance = linear_term(model, rows, entry, noise)
        score += term
        variance += term_variance
    return score, variance


@implements(reach, LinearView)
def _reach(
    model: LinearView,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    derivatives: Derivatives,
) -> float32:
    none = float32(0)  # it has no factors
    reaches = zeros(PAIR)
    for entry in entries(rows, row):
        feature = rows.features[entry]
        x = value(rows, entry)
        reaches += feature_reach(
            optimiser, model.records, feature, x, derivatives, none, none, none
        )
    return total(reaches)


@implements(backward, LinearView)
def _backward(
    model: LinearView,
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
        feature = following
        following = next_feature(rows, entry)
        x = value(rows, entry)
        update(optimiser, model.records, feature, x * x * increments, gradient * x, optimiser.l1)
