"""Learn Gaussian priors during training. docs/priors.md derives the equations.

Parameter `i` has the prior N(0, 1 / a), where `a` is shared by a group: the weights of a field's
ids, say, or one factor of one field. Its posterior is taken to be N(m_i, 1 / (a + h_i)), where
`h_i` is the curvature of the loss that it meets in an epoch. Training finds the means `m` that
minimise the loss expected under the posteriors. Between epochs the evidence rule updates each `a`:

    gamma = sum_i h_i / (a + h_i)        a <- gamma / sum_i m_i^2        (MacKay, 1992)

A factor's prior is centred on `b * w` rather than on 0, where `w` is its feature's linear weight.
"""

from typing import NamedTuple

import numpy as np

from .. import _constants as constants
from .._encoding.encoding import N_PRIOR_GROUPS
from .._kernels.factors.optimisers import (
    FACTOR_CURVATURE,
    FACTOR_DECAY,
    FROZEN,
    LINEAR_DECAY,
    LINEAR_STD,
    LINEAR_SUM,
    SUMS,
)
from .._kernels.factors.posteriors import pair_variances, sum_evidence
from .._models.model import Model
from .._models.priors import Priors
from .._models.table import ParameterTable
from .._support.threads import in_parts
from .._training.steps import Sampler, Steps


def first_precision(model: Model, squared_norm: float, curvature: float, regression: bool) -> float:
    """Return the weakest prior under which noise in the factors adds less than 1 to the variance.

    So few rows or many rare ids start with small factors, and well-observed ids with large ones.
    """
    table = model.table
    counts = table.counts[:: len(table.counts) // 4000 + 1] + 1e-9
    entries = counts / counts.sum() * squared_norm
    n_partners = model.row_term.n_partners(squared_norm)
    n_products = max(table.n_factors, 1) / 2 * (1 - 1 / squared_norm) * (4 if regression else 1)
    precision = max(0.3 * squared_norm, 2.0)
    while True:
        curvatures = counts * curvature * min(n_partners / precision, 0.1)
        if not n_products * (entries @ (1 / (precision + curvatures))) ** 2 > 1:
            return precision
        precision *= 1.1


def uniform_priors(model: Model, linear: float, factors: float, temperature: float) -> Priors:
    shape = model.table.n_fields, model.table.factors.shape[1]
    by_group = np.full(N_PRIOR_GROUPS * model.table.n_fields, linear)
    shares = np.ones(shape, np.float32)
    return Priors(by_group, factors * shares, shares, 0 * shares, 0 * shares, 1.0, temperature)


def sampler_of(
    model: Model, temperature_scale: float = 1.0, slopes: np.ndarray | None = None
) -> Sampler | None:
    if not (priors := model.priors) or priors.are_fixed:
        return None
    temperature = priors.temperature * temperature_scale
    slopes = np.zeros_like(priors.factors) if slopes is None else slopes
    by_factor = priors.factors, slopes, priors.curvature_shares, priors.partner_variances
    return Sampler(model.table.n_factors, temperature, *by_factor)


def apply_priors(
    model: Model, features: slice | np.ndarray, groups: np.ndarray, curvatures: np.ndarray
) -> None:
    """Write the penalties and the posterior variances of some features into their records.

    `curvatures` is (n_features, 2): `h` of each one's weight, and the mean `h` of its factors.
    """
    table, priors = model.table, model.priors
    assert priors
    records, dispersion = table.records, np.float32(priors.dispersion)
    linear = priors.linear.astype(np.float32)[groups]
    # A row applies its share of the penalty, so that an epoch applies it once.
    per_row = dispersion / np.maximum(table.counts[features], 1e-3)
    records[features, LINEAR_DECAY] = linear * per_row
    # Under noise the kernels multiply this by each factor's own precision.
    records[features, FACTOR_DECAY] = per_row * (priors.factors.flat[0] if priors.are_fixed else 1)
    exists = records[features, LINEAR_SUM] < FROZEN
    variances = exists / (linear + curvatures[:, 0] / dispersion)
    if model.row_term.typical_partners and not priors.are_fixed:
        by_factor = priors.factors, priors.curvature_shares, priors.partner_squares
        fields = (groups // N_PRIOR_GROUPS).astype(np.uint32)
        pair_variances(fields, curvatures[:, 1] / dispersion, *by_factor, variances)
    records[features, LINEAR_STD] = np.sqrt(variances)
    records[features, FACTOR_CURVATURE] = curvatures[:, 1] / dispersion


def set_newton_steps(
    model: Model,
    features: np.ndarray,
    groups: np.ndarray,
    curvatures: np.ndarray,
    steps: Steps,
    squared_norm: float,
) -> None:
    """Set AdaGrad's sums so that its step, `rate / sqrt(sum)`, is a share of `1 / (a + h)`."""
    table, priors = model.table, model.priors
    assert priors
    variances = (1 / table.by_vector(priors.factors)).sum(axis=(1, 2))
    by_field = max(table.n_vectors * table.n_factors, 1) / np.maximum(variances, 1e-9)
    a = np.column_stack([priors.linear[groups], by_field[groups // N_PRIOR_GROUPS]])
    h = curvatures / (1 + np.sqrt(curvatures / constants.SETTLED_CURVATURE))
    largest, over_root = constants.NEWTON_FACTOR_RATE
    factor_share = min(largest, over_root / squared_norm**0.5)
    factor_share *= constants.DENSE_NEWTON_RATE if model.pooling else 1
    rates = steps.linear_rate / constants.NEWTON_LINEAR_RATE, steps.factor_rate / factor_share
    sums = table.records[features, SUMS]
    newton = (rates * (a * priors.dispersion + h)) ** 2
    table.records[features, SUMS] = np.where(sums < FROZEN, newton, sums)


def linear_precisions(
    means: np.ndarray, curvatures: np.ndarray, groups: np.ndarray, applied: np.ndarray, share: float
) -> np.ndarray:
    """Apply the evidence rule to weights that were trained under `applied = share * a`."""

    def evidence(part: slice) -> list[np.ndarray]:
        a, h = (applied / share)[groups[part]], curvatures[part]
        m = means[part] * (share * a + h) / (a + h)  # what they would be under the whole prior
        return [np.bincount(groups[part], own, len(applied)) for own in (h / (a + h), m**2)]

    gamma, squares = np.sum(in_parts(evidence, len(means), 8), axis=0)
    # Each group leans on the pooled variance, so that where nothing matters they all shrink.
    # Ids that decide their labels, such as sessions, say nothing of the others' size.
    pooled = min((squares.sum() + 0.01) / (gamma.sum() + 5), constants.MAX_POOLED_VARIANCE)
    leaning = constants.POOLED_PARAMETERS
    return share * (gamma + leaning) / (squares + leaning * pooled)


class Evidence(NamedTuple):
    """Sums over each field's features, as (n_fields, n_vectors, n_factors). See `sum_evidence`."""

    gamma: np.ndarray
    squares: np.ndarray
    products: np.ndarray
    row_squares: np.ndarray
    row_variances: np.ndarray
    weight_squares: np.ndarray  # (n_fields, 1, 1)


def gather_evidence(
    priors: Priors, table: ParameterTable, fields: np.ndarray, curvatures: np.ndarray, norm: float
) -> Evidence:
    """`norm` is the mean of a row's `sum_i x_i^2`."""
    by_weight, by_factor = np.ascontiguousarray(curvatures.T)
    row_shares = by_weight * np.float32(norm / max(by_weight.sum(dtype=float), 1e-9))
    weights = table.weights[: len(fields)].copy()
    by_feature = table.factors, weights, fields, by_factor, row_shares

    def evidence(part: slice) -> np.ndarray:
        own = np.zeros((5, *priors.factors.shape), np.float32)
        by_field = priors.factors, priors.curvature_shares
        sum_evidence(*(array[part] for array in by_feature), *by_field, own)
        return own

    # A part's sums are as large as five features a field, so it takes many more than that.
    size = min(table.factors.shape[1], 2**12 / table.n_fields)
    sums = np.sum(in_parts(evidence, len(fields), size), axis=0)
    weight_squares = np.bincount(fields, weights**2, table.n_fields)[:, None, None]
    return Evidence._make([*(table.by_vector(own).astype(float) for own in sums), weight_squares])


def measure_partners(model: Model, fields: np.ndarray, evidence: Evidence) -> float:
    """Note what each factor multiplies. Return the variance that uncertain pairs add to a score."""
    table, priors, term = model.table, model.priors, model.row_term
    assert priors
    entries = np.bincount(fields, table.counts[: len(fields)], table.n_fields)
    single = np.clip(2 - entries / table.n_rows, 0, 1)
    # A factor's curvature is in proportion to the mean square of the factors that it multiplies.
    partners = term.partner_sums(evidence.row_squares + evidence.row_variances / 2, single)
    partner_variances = term.partner_sums(evidence.row_variances, single)
    n_trained = table.n_factors * max(table.n_vectors - 1, 1)
    totals = partners.sum(axis=(1, 2), keepdims=True) + 1e-20
    table.by_vector(priors.curvature_shares)[:] = partners * n_trained / totals
    if term.typical_partners:
        table.by_vector(priors.partner_squares)[:] = partners
        table.by_vector(priors.partner_variances)[:] = partner_variances
    return float((evidence.row_variances * partner_variances).sum() / 2)


def factor_priors(evidence: Evidence, counted: float, norm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes `b = sum(w m) / (sum(w^2) + 0.2)`, and the evidence rule's precisions.

    Only the share `counted` of gamma counts.
    """
    gamma, squares, products, *_, weight_squares = evidence
    slopes = products / (weight_squares + 0.2)
    residuals = np.maximum(squares - 2 * slopes * products + slopes**2 * weight_squares, 0)
    # One imagined factor, of a size that gives the pairs unit variance, steadies the rule.
    typical = np.sqrt(2 * gamma.shape[-1] * norm * (norm - 1))
    return slopes, (counted * gamma + 1) / (residuals + 1 / typical)
