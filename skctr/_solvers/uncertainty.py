"""The posterior variance of a score, from the curvatures and the parameters that training left.

The priors of training are not taken at their word. Few rows, or one pass, leave them too tight for
the weights and too loose for the factors. So the spread of the true effects is measured again.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from .._encoding.space import FeatureSpace
from .._kernels.rows import Rows, owners_of
from .._models.blocks import in_blocks
from .._models.model import Model
from .posterior import stored_curvatures
from .shrinkage import Shrinkage, curvature_bins, estimate_shrinkage

# What a score's variance is expected to be where the rows cannot tell, in log odds or of a
# standardised target.
_MAIN_VARIANCE = 1.0  # from all the fields' own effects
_PAIR_VARIANCE = 0.15  # from all their pairs
_TRUSTED_INFORMATION = 10  # earns a factor's prior half the say: it leaves its start only slowly
_BIN_FEATURES = 1000  # that are measured, of those with one group and a like curvature


class _Spreads(NamedTuple):
    """The spread of a model's true parameters."""

    by_group: np.ndarray  # (3, n_prior_groups): the members of each one's `Shrinkage`
    factor_precisions: np.ndarray  # (n_fields, n_vectors, n_factors)
    model: Model  # so that no other model can take its `id`


# Measuring visits every feature, which a request should not. All training makes a new space.
_MEASURED: WeakKeyDictionary[FeatureSpace, dict[int, _Spreads]] = WeakKeyDictionary()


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
    measured = _MEASURED.setdefault(space, {})
    if id(model) not in measured:
        measured[id(model)] = _measure_spreads(model, space)
    table = model.table
    row_floats = (rows.longest + table.n_fields) * (table.factors.shape[1] + 1)
    variances = np.zeros(rows.n_rows)
    for place, block in in_blocks(rows, row_floats):
        variances[place] = _score_variances(measured[id(model)], space, block)
    return np.sqrt(variances)


def _score_variances(spreads: _Spreads, space: FeatureSpace, rows: Rows) -> np.ndarray:
    model = spreads.model
    priors = model.priors
    table = model.table
    features = rows.features
    assert priors
    fields = space.fields[features]
    groups = space.prior_groups[features]
    curvatures = stored_curvatures(model, features).astype(float) / priors.dispersion
    # `<other>` holds the mean of many ids, and its rows tell nothing more of any one of them.
    is_other = features == space.unknowns[fields]
    groups[is_other] = space.unknown_groups[fields[is_other]]
    curvatures[is_other] = 0
    linear_h, factor_h = curvatures.T

    shrinkage = Shrinkage(*spreads.by_group[:, groups])
    by_entry = rows.full_values**2 * shrinkage.squared_errors(linear_h, model.scale)
    if table.n_factors:
        shares = table.by_vector(priors.curvature_shares)[fields]
        variances = 1 / (spreads.factor_precisions[fields] + factor_h[:, None, None] * shares)
        by_entry += model.scale**2 * model.row_term.entry_variances(table, rows, variances)
    return np.bincount(owners_of(rows.offsets), by_entry, rows.n_rows)


def _measure_spreads(model: Model, space: FeatureSpace) -> _Spreads:
    priors = model.priors
    assert priors
    curvatures = stored_curvatures(model, slice(space.n_features)) / priors.dispersion
    typical_h = _typical_curvatures(model, space, curvatures[:, 0])
    features = _sample_features(space.prior_groups, typical_h)
    linear_h = typical_h[features]
    factor_h = curvatures[features, 1]
    groups = space.prior_groups[features]
    effects = _main_effects(model, space, features)

    variance = _MAIN_VARIANCE / space.n_fields
    used = np.flatnonzero(np.bincount(np.append(space.prior_groups, space.unknown_groups)))
    by_group = np.zeros((3, len(priors.linear)))
    by_group[:, used] = estimate_shrinkage(
        effects, linear_h, np.searchsorted(used, groups), variance, priors.linear[used]
    )
    return _Spreads(by_group, _factor_precisions(model, space.fields[features], factor_h), model)


def _typical_curvatures(model: Model, space: FeatureSpace, h: np.ndarray) -> np.ndarray:
    """Share out each group's curvature by the counts. An id's own rises and falls with its rate."""
    groups = space.prior_groups
    counts = model.table.counts[: space.n_features]
    per_row = np.bincount(groups, h) / np.bincount(groups, counts).clip(1e-9)
    return per_row[groups] * counts


def _sample_features(groups: np.ndarray, h: np.ndarray) -> np.ndarray:
    """Return some trained features, with all the frequent ones, which are few."""
    bins = curvature_bins(h)
    cells = groups * (bins.max() + 1) + bins
    chances = _BIN_FEATURES / np.bincount(cells)[cells]
    return np.flatnonzero((h > 0) & (np.random.default_rng(0).random(len(h)) < chances))


def _main_effects(model: Model, space: FeatureSpace, features: np.ndarray) -> np.ndarray:
    """Return what each feature adds to the mean row. Its factors can carry nearly all of that."""
    table = model.table
    effects = table.weights[features].astype(float)
    if not table.n_factors:
        return effects
    shares = table.counts[: space.n_features] / max(table.n_rows, 1)
    n_entries = np.bincount(space.fields, shares, space.n_fields)
    values = shares / np.sqrt(n_entries.clip(1))[space.fields]  # a field's entries have length 1
    everything = np.arange(space.n_features, dtype=np.uint32)
    mean_row = Rows(np.array([0, len(values)]), everything, values.astype(np.float32), space.fields)
    means = table.field_vectors(mean_row)[0, ..., : table.n_factors]
    partners = model.row_term.partner_sums(means, np.ones(space.n_fields))
    fields = space.fields[features]
    for field, of_field in enumerate(partners):
        members = fields == field
        effects[members] += np.tensordot(table.vectors[features[members]], of_field)
    return effects


def _factor_precisions(model: Model, fields: np.ndarray, h: np.ndarray) -> np.ndarray:
    """Move each precision `a` from the expected one to the learned one, as far as rows support it.

    Features with the curvatures `h` give `log a` the information `sum (h / (a + h))^2 / 2`.
    """
    priors = model.priors
    table = model.table
    assert priors
    learned = table.by_vector(priors.factors)
    if not table.n_factors:
        return learned
    n_pairs = max(table.n_fields * (table.n_fields - 1) / 2, 1)
    expected = np.sqrt(table.n_factors * n_pairs / _PAIR_VARIANCE)
    if not priors.are_fixed and not np.ptp(learned):  # a stream has left them as they started
        return np.full(learned.shape, expected)
    information = np.zeros(learned.shape)
    for field, shares in enumerate(table.by_vector(priors.curvature_shares)):
        by_factor = h[fields == field, None, None] * shares
        information[field] = np.sum((by_factor / (learned[field] + by_factor)) ** 2, axis=0) / 2
    trust = information / (information + _TRUSTED_INFORMATION)
    return expected * (learned / expected) ** trust
