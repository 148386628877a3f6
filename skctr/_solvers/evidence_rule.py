"""The evidence rule, which learns Gaussian priors. docs/priors.md derives the equations.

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
from .._kernels.factors.posteriors import sum_evidence
from .._models.model import Model
from .._models.priors import Priors
from .._models.table import ParameterTable
from .._support.threads import in_parts


def linear_precisions(
    means: np.ndarray, curvatures: np.ndarray, groups: np.ndarray, applied: np.ndarray, share: float
) -> np.ndarray:
    """Apply the evidence rule to weights that were trained under `applied = share * a`."""

    def evidence(part: slice) -> list[np.ndarray]:
        a = (applied / share)[groups[part]]
        h = curvatures[part]
        m = means[part] * (share * a + h) / (a + h)  # what they would be under the whole prior
        return [np.bincount(groups[part], terms, len(applied)) for terms in (h / (a + h), m**2)]

    gamma, squares = np.sum(in_parts(evidence, len(means), 8), axis=0)
    # Each group's variance is shrunk toward the pooled one, so that where no group matters they
    # all fall. The cap is for ids that decide their labels, such as sessions, with huge weights.
    pooled = min((squares.sum() + 0.01) / (gamma.sum() + 5), constants.MAX_POOLED_VARIANCE)
    n_pooled = constants.POOLED_PARAMETERS
    return share * (gamma + n_pooled) / (squares + n_pooled * pooled)


class FactorEvidence(NamedTuple):
    """Sums over each field's features, as (n_fields, n_vectors, n_factors). See `sum_evidence`."""

    gamma: np.ndarray
    squares: np.ndarray
    products: np.ndarray
    row_squares: np.ndarray
    row_variances: np.ndarray
    weight_squares: np.ndarray  # (n_fields, 1, 1)


def gather_evidence(
    priors: Priors, table: ParameterTable, fields: np.ndarray, curvatures: np.ndarray, norm: float
) -> FactorEvidence:
    """`norm` is the mean of a row's `sum_i x_i^2`."""
    by_weight, by_factor = np.ascontiguousarray(curvatures.T)
    row_shares = by_weight * np.float32(norm / max(by_weight.sum(dtype=float), 1e-9))
    weights = table.weights[: len(fields)].copy()
    by_feature = table.factors, weights, fields, by_factor, row_shares

    def evidence(part: slice) -> np.ndarray:
        sums = np.zeros((5, *priors.factors.shape), np.float32)
        by_field = priors.factors, priors.curvature_shares
        sum_evidence(*(array[part] for array in by_feature), *by_field, sums)
        return sums

    # Each thread's sums take as much room as five features a field, so it needs many more.
    size = min(table.factors.shape[1], 2**12 / table.n_fields)
    sums = np.sum(in_parts(evidence, len(fields), size), axis=0)
    weight_squares = np.bincount(fields, weights**2, table.n_fields)[:, None, None]
    by_vector = [table.by_vector(summed).astype(float) for summed in sums]
    return FactorEvidence._make([*by_vector, weight_squares])


def measure_partners(model: Model, fields: np.ndarray, evidence: FactorEvidence) -> None:
    """Note the size and the uncertainty of what each factor multiplies."""
    table = model.table
    priors = model.priors
    term = model.row_term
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


def factor_priors(
    evidence: FactorEvidence, counted: float, norm: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes `b = sum(w m) / (sum(w^2) + 0.2)`, and the evidence rule's precisions.

    Only the share `counted` of gamma counts.
    """
    gamma = evidence.gamma
    products = evidence.products
    weight_squares = evidence.weight_squares
    slopes = products / (weight_squares + 0.2)
    residuals = np.maximum(evidence.squares - 2 * slopes * products + slopes**2 * weight_squares, 0)
    # One imagined factor, of a size that gives the pairs unit variance, steadies the rule.
    typical = np.sqrt(2 * gamma.shape[-1] * norm * (norm - 1))
    return slopes, (counted * gamma + 1) / (residuals + 1 / typical)
