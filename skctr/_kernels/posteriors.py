"""Factors under learned priors: draws from their posteriors, their updates and their evidence.

Each factor of each field has a prior precision of its own. A feature's posterior adds its
curvature, spread over its factors by how strongly their partners pull on them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint64

from .jit import inline, kernel
from .optimisers import FACTOR_CURVATURE, Step
from .rows import Rows
from .vectors import Lanes, Vector, load, rough_inverse_root

N_DRAWS = 512


class Noise(NamedTuple):
    draws: np.ndarray  # float32 (N_DRAWS or more, width): normal, and zero past n_factors
    seed: int  # odd, and as wide as an int64 allows
    precisions: np.ndarray  # float32 (n_fields, row_length)
    curvature_shares: np.ndarray  # the same shape, and 1 on average


@inline
def pick_draw(noise: Noise, position: int) -> Any:
    """Choose a row of `noise.draws`: the same one whenever this position and seed recur."""
    return np.intp((uint64(position) * uint64(position) * uint64(noise.seed)) >> uint64(55))


@inline
def sample_factors(
    model: Any, rows: Rows, feature: int, entry: int, at: int, lanes: Lanes, noise: Noise | None
) -> Vector:
    """Return a feature's factors from `at` on, drawn from their posterior if there is noise."""
    length = model.factors.shape[1]
    vector = load(model.factors, np.intp(feature) * length + at, lanes)
    if noise is not None:
        place = np.intp(rows.fields[feature]) * length + at
        curvatures = model.records[feature, FACTOR_CURVATURE] * load(
            noise.curvature_shares, place, lanes
        )
        stds = rough_inverse_root(load(noise.precisions, place, lanes) + curvatures)
        draw = load(noise.draws, pick_draw(noise, entry) * noise.draws.shape[1] + at, lanes)
        vector += stds * draw
    return vector


@inline
def updated_factors(
    model: Any,
    rows: Rows,
    feature: int,
    at: int,
    lanes: Lanes,
    noise: Noise | None,
    step: Step,
    scale: float32,
    direction: Vector,
) -> Vector:
    """Return a feature's factors from `at` on, after a step against `scale * direction`."""
    length = model.factors.shape[1]
    vector = load(model.factors, np.intp(feature) * length + at, lanes)
    if noise is None:
        return (float32(1) - step.size * step.decay) * vector - (step.size * scale) * direction
    decays = step.decay * load(noise.precisions, np.intp(rows.fields[feature]) * length + at, lanes)
    return vector - rough_inverse_root(step.preconditioner + decays * decays) * (
        scale * direction + decays * vector
    )


@kernel
def sum_evidence(
    factors: np.ndarray,
    fields: np.ndarray,
    curvatures: np.ndarray,
    counts: np.ndarray,
    precisions: np.ndarray,
    curvature_shares: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sum four things by field and factor, over the features.

    They are the share that the data determines, the square, and the square and the posterior
    variance weighted by `counts`.
    """
    for feature in range(len(fields)):
        field, curvature, weight = fields[feature], curvatures[feature], counts[feature]
        for at in range(factors.shape[1]):
            met = curvature * curvature_shares[field, at]
            variance = float32(1) / (precisions[field, at] + met)
            square = factors[feature, at] * factors[feature, at]
            sums[0, field, at] += met * variance
            sums[1, field, at] += square
            sums[2, field, at] += weight * square
            sums[3, field, at] += weight * variance
