"""The posterior variance of a score, from the curvatures that training has left."""

import numpy as np

from .._encoding.space import FeatureSpace
from .._kernels.rows import Rows, owners_of, take
from .._models.model import Model
from .posterior import stored_curvatures

_BLOCK_FLOATS = 2**20


def check_has_posterior(model: Model, name: str) -> None:
    if model.dense_terms:
        raise ValueError(f"{name} has no posterior for its layers. LR, FM and FFM have return_std.")
    if not model.table.trainable:
        raise ValueError(
            "This model was saved without its training state, which has its posterior."
        )
    if not model.priors:
        raise ValueError(
            f"This {name} has no posterior. return_std needs the default alpha and solver, and a "
            "loss other than the hinge."
        )


def score_stds(model: Model, space: FeatureSpace, rows: Rows) -> np.ndarray:
    """Return the posterior standard deviation of each row's calibrated score."""
    table = model.table
    row_floats = (rows.longest + table.n_fields) * (table.factors.shape[1] + 1)
    step = _BLOCK_FLOATS // row_floats + 1
    variances = np.zeros(rows.n_rows)
    for start in range(0, rows.n_rows, step):
        chosen = np.arange(start, min(start + step, rows.n_rows))
        variances[chosen] = _score_variances(model, space, take(rows, chosen))
    return model.scale * np.sqrt(variances)


def _score_variances(model: Model, space: FeatureSpace, rows: Rows) -> np.ndarray:
    """Each parameter has the variance `t = 1 / (a + h)`.

    `<other>` stands for many ids. It holds their mean, from which each differs by the prior's
    variance.
    """
    priors = model.priors
    table = model.table
    features = rows.features
    assert priors
    fields = space.fields[features]
    linear_h, factor_h = stored_curvatures(model, features).T / priors.dispersion
    is_other = features == space.unknowns[fields]
    linear_a = priors.linear[space.prior_groups_of(features)]
    weight_variances = 1 / (linear_a + linear_h)
    weight_variances[is_other] = 1 / priors.linear[space.unknown_groups[fields[is_other]]]
    by_entry = rows.full_values**2 * weight_variances

    if table.n_factors:
        factor_a = table.by_vector(priors.factors)[fields]
        shares = table.by_vector(priors.curvature_shares)[fields]
        factor_variances = 1 / (factor_a + factor_h[:, None, None] * shares)
        factor_variances[is_other] = 1 / factor_a[is_other]
        by_entry += model.row_term.entry_variances(table, rows, factor_variances)
    return np.bincount(owners_of(rows.offsets), by_entry, rows.n_rows)
