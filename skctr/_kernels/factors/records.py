"""Write into the features' records what a pass needs to know of their posteriors."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from ..jit import inline, kernel
from .optimisers import (
    FACTOR_CURVATURE,
    FACTOR_DECAY,
    FACTOR_SUM,
    FIRST_SUM,
    FROZEN,
    LINEAR_DECAY,
    LINEAR_STD,
    LINEAR_SUM,
)

_CERTAIN = float32(1e12)  # a curvature that leaves no variance


class Curvatures(NamedTuple):
    """Each is float32 (n_features, 2): that of a weight, and the mean of its factors'."""

    earlier: np.ndarray
    of_one_pass: np.ndarray
    met: np.ndarray


class PassSettings(NamedTuple):
    weight_precisions: np.ndarray  # float32 (n_groups,): the priors' `a`
    factor_step_precisions: np.ndarray  # the same shape: the `p` of the factors' steps
    factor_penalty: float32  # 1 where the kernels multiply by each factor's own precision
    penalty_share: float32
    dispersion: float32
    linear_rate: float32
    factor_rate: float32
    settled_curvature: float32


@inline
def _set_sum(records: np.ndarray, feature: int, column: int, wanted: float32) -> float32:
    if records[feature, column] < FROZEN:
        records[feature, column] = float32(FIRST_SUM) + wanted
    return records[feature, column]


@kernel
def prepare_records(
    records: np.ndarray,
    counts: np.ndarray,
    features: np.ndarray,
    groups: np.ndarray,
    curvatures: Curvatures,
    settings: PassSettings,
    sums: np.ndarray,
) -> None:
    """Set the features' penalties, variances and steps, and copy their sums to `sums`."""
    dispersion = settings.dispersion
    earlier, of_one_pass, met = curvatures
    for at in range(len(features)):
        feature = features[at]
        a = settings.weight_precisions[groups[at]]

        # A feature's penalty is spread over its rows, so that an epoch applies it once.
        per_row = settings.penalty_share * dispersion / max(counts[feature], float32(1e-3))
        records[feature, LINEAR_DECAY] = a * per_row
        records[feature, FACTOR_DECAY] = settings.factor_penalty * per_row

        # The posterior variance is `t = 1 / (a + h)`.
        weight_h = (earlier[at, 0] + of_one_pass[at, 0]) / dispersion
        is_frozen = records[feature, LINEAR_SUM] >= FROZEN
        records[feature, LINEAR_STD] = 0 if is_frozen else np.sqrt(float32(1) / (a + weight_h))
        factor_h = (earlier[at, 1] + of_one_pass[at, 1]) / dispersion
        are_frozen = records[feature, FACTOR_SUM] >= FROZEN
        records[feature, FACTOR_CURVATURE] = _CERTAIN if are_frozen else factor_h

        # A step is `rate / sqrt(sum)`, so the sum is `(rate * p)^2 + H`.
        weight_p = dispersion * a + min(earlier[at, 0], settings.settled_curvature)
        factor_p = dispersion * settings.factor_step_precisions[groups[at]]
        weight_sum = (settings.linear_rate * weight_p) ** 2 + met[at, 0]
        factor_sum = (settings.factor_rate * factor_p) ** 2 + met[at, 1]
        sums[at, 0] = _set_sum(records, feature, LINEAR_SUM, weight_sum)
        sums[at, 1] = _set_sum(records, feature, FACTOR_SUM, factor_sum)


@kernel
def add_pair_variances(
    records: np.ndarray,
    features: np.ndarray,
    fields: np.ndarray,
    precisions: np.ndarray,
    curvature_shares: np.ndarray,
    partner_squares: np.ndarray,
) -> None:
    """Add to each weight's variance what its factors give a score, beside typical partners."""
    for at in range(len(features)):
        feature = features[at]
        field = fields[at]
        curvature = records[feature, FACTOR_CURVATURE]
        variance = records[feature, LINEAR_STD] ** 2
        for factor in range(precisions.shape[1]):
            precision = precisions[field, factor] + curvature * curvature_shares[field, factor]
            variance += partner_squares[field, factor] / precision
        records[feature, LINEAR_STD] = np.sqrt(variance)
