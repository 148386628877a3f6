"""Factors under learned priors: their posteriors, their updates and their evidence.

Each factor of each field has a prior precision of its own. A feature's posterior adds its
curvature, spread over its factors by the size of the factors that they multiply.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint64

from ..jit import inline, kernel
from ..rows import Rows
from ..vectors import Lanes, Vector, load, rough_inverse_root
from .optimisers import FACTOR_CURVATURE, WEIGHT, Step, stepped

N_DRAWS = 512


class Noise(NamedTuple):
    """The uncertainty of the parameters. Row terms allow for it by formula, networks by draws."""

    draws: np.ndarray  # float32 (N_DRAWS or more, width): normal, and zero past n_factors
    seed: int  # odd, and as wide as an int64 allows
    precisions: np.ndarray  # float32 (n_fields, row_length)
    slopes: np.ndarray  # the same shape: a factor's prior mean, over its feature's weight
    curvature_shares: np.ndarray  # the same shape, and 1 on average
    partner_variances: np.ndarray  # the same shape, already times `penalty`
    penalty: float32  # the share of a score's variance that is charged to the factors
    smoothing: float32  # the share that smooths the logistic loss


@inline
def pick_draw(noise: Noise, position: int) -> Any:
    """Choose a row of `noise.draws`: the same one whenever this position and seed recur."""
    hashed = uint64(position) * uint64(position) * uint64(noise.seed)
    return np.intp(hashed >> uint64(55))  # the top 9 bits, which count up to N_DRAWS


@inline
def factors_of(model: Any, feature: int, at: int, lanes: Lanes) -> Vector:
    return load(model.factors, np.intp(feature) * model.factors.shape[1] + at, lanes)


@inline
def factor_stds(
    model: Any, rows: Rows, feature: int, at: int, lanes: Lanes, noise: Noise
) -> Vector:
    """Return the posterior standard deviations of a feature's factors from `at` on."""
    place = np.intp(rows.fields[feature]) * model.factors.shape[1] + at
    shares = load(noise.curvature_shares, place, lanes)
    curvatures = model.records[feature, FACTOR_CURVATURE] * shares
    return rough_inverse_root(load(noise.precisions, place, lanes) + curvatures)


@inline
def sample_factors(
    model: Any, rows: Rows, feature: int, entry: int, at: int, lanes: Lanes, noise: Noise | None
) -> Vector:
    """Return a feature's factors from `at` on, drawn from their posterior if there is noise."""
    vector = factors_of(model, feature, at, lanes)
    if noise is not None:
        draw = load(noise.draws, pick_draw(noise, entry) * noise.draws.shape[1] + at, lanes)
        vector += factor_stds(model, rows, feature, at, lanes, noise) * draw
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
    vector = factors_of(model, feature, at, lanes)
    if noise is None:
        return stepped(vector, step, scale, direction)
    place = np.intp(rows.fields[feature]) * model.factors.shape[1] + at
    decays = step.decay * load(noise.precisions, place, lanes)
    toward_mean = (model.records[feature, WEIGHT] * decays) * load(noise.slopes, place, lanes)
    decays += step.curvature * load(noise.partner_variances, place, lanes)
    gradients = scale * direction + decays * vector - toward_mean
    return vector - rough_inverse_root(step.preconditioner + decays * decays) * gradients


@kernel
def sum_evidence(
    factors: np.ndarray,
    weights: np.ndarray,
    fields: np.ndarray,
    curvatures: np.ndarray,
    row_shares: np.ndarray,
    precisions: np.ndarray,
    curvature_shares: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sum five things by field and factor, over the features.

    They are the share that the data determines, the square, the product with the linear weight,
    and the square and the posterior variance times `row_shares`, the mean `x^2` of each feature.
    """
    for feature in range(len(fields)):
        field = fields[feature]
        curvature = curvatures[feature]
        weight = weights[feature]
        row_share = row_shares[feature]
        for at in range(factors.shape[1]):
            from_data = curvature * curvature_shares[field, at]
            variance = float32(1) / (precisions[field, at] + from_data)
            square = factors[feature, at] * factors[feature, at]
            sums[0, field, at] += from_data * variance
            sums[1, field, at] += square
            sums[2, field, at] += weight * factors[feature, at]
            sums[3, field, at] += row_share * square
            sums[4, field, at] += row_share * variance
