"""Make a model right for ids that it has not seen, as well as for those that it has.

`<other>` learns from the ids that turned out to be rare. Where rows are drawn one by one, a new id
is like those (Good, 1953). Where whole customers or sessions arrive, it is like any id, and a rare
one may be most unusual: a customer with one row is one who left at once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data.dataset import Dataset, FeatureCounts, IdTie
from .._encoding.space import FeatureSpace
from .._kernels.rows import Rows, keep_entries, owners_of, tally
from .._models.model import Model
from .._models.table import ParameterTable
from .._support.sampling import sample_indices
from .._training.losses import Loss
from .._training.sample import Sample
from .calibration import Calibration, match_means, mean_predictions
from .priors import mean_curvatures

_LEAST_PRIOR_ROWS = 0.1  # so that an id whose rows all agree gets a finite weight
_NEGLIGIBLE_VARIANCE = 0.1  # of the log odds, which moves a rate by 5% at most
_PROBE_ROWS = 3000


def as_unseen(rows: Rows, hidden: np.ndarray, space: FeatureSpace) -> Rows:
    """Return the rows with `<other>` in place of the id in each entry where `hidden` is true."""
    features = rows.features.copy()
    entries = np.flatnonzero(hidden)
    entries = entries[space.is_id[features[entries]]]
    features[entries] = space.unknowns[space.fields[features[entries]]]
    return rows._replace(features=features)


def without_untrained_ids(rows: Rows, table: ParameterTable, space: FeatureSpace) -> Rows:
    """Return the rows as they would be encoded, had only the training rows been counted."""
    return as_unseen(rows, table.counts[rows.features] == 0, space)


class _Blend(NamedTuple):
    """Gives `<other>` a weighted mean of some features' parameters, its own among them."""

    unknown: int
    members: np.ndarray
    shares: np.ndarray

    def apply(self, models: list[Model]) -> None:
        for model in models:
            for parameters in model.table.weights, model.table.factors:
                parameters[self.unknown] = np.einsum(
                    "i,i...", self.shares, parameters[self.members]
                )


class NewIds:
    """Shows validation the held rows' ids as new, and makes `<other>` suit them.

    Rare ids explain as many of the held rows' new ids as their share of the training rows
    predicts. `<other>` keeps that share of its parameters, and takes the rest from a typical id.
    """

    validation: Sample

    def __init__(self, table: ParameterTable, data: Dataset) -> None:
        """The table has counted the training rows, and not yet the held ones."""
        self.blends: list[_Blend] = []
        space = data.space
        rows = data.outlook.upcoming
        if data.validation is not None:
            self.validation = data.validation._replace(
                rows=without_untrained_ids(data.validation.rows, table, space)
            )
            rows = rows or data.validation.rows
        if rows is None:
            return
        rows = without_untrained_ids(rows, table, space)
        held_counts = tally(rows, np.arange(rows.n_rows))
        counts = table.counts[: space.n_features].astype(float)
        trained = space.is_id & (counts > 0)
        for field, unknown in enumerate(space.unknowns.tolist()):
            if unknown < 0 or not counts[unknown]:
                continue
            n_expected = counts[unknown] * rows.n_rows / table.n_rows
            n_plausible = n_expected + 2 * n_expected**0.5 + 2  # a Poisson upper bound
            if held_counts[unknown] <= n_plausible:
                continue
            members = np.append(np.flatnonzero(trained & (space.fields == field)), unknown)
            kept = n_plausible / held_counts[unknown]
            shares = (1 - kept) * counts[members] / counts[members].sum()
            shares[-1] += kept
            self.blends.append(_Blend(unknown, members, shares))

    def apply(self, models: list[Model]) -> None:
        for blend in self.blends:
            blend.apply(models)

    @contextmanager
    def applied_to(self, models: list[Model]) -> Iterator[None]:
        """Apply the blends for a while. Training goes on with the rare ids' own parameters."""
        unknowns = [blend.unknown for blend in self.blends]
        tables = [model.table for model in models]
        saved = [(table.weights[unknowns], table.factors[unknowns]) for table in tables]
        self.apply(models)
        try:
            yield
        finally:
            for table, (weights, factors) in zip(tables, saved, strict=True):
                table.weights[unknowns] = weights
                table.factors[unknowns] = factors


def learn_from_newcomers(models: list[Model], space: FeatureSpace, counts: FeatureCounts) -> None:
    """Move `<other>` toward the ids that were new in a chunk, by their share of its rows so far."""
    totals = models[0].table.counts
    is_new = totals[counts.features] <= counts.counts
    is_new &= space.are_ids(counts.features)
    newcomers = counts.features[is_new]
    sizes = counts.counts[is_new]
    fields = space.fields[newcomers]
    for field in np.unique(fields).tolist():
        unknown = space.unknowns[field]
        in_field = fields == field
        if totals[unknown]:
            members = np.append(newcomers[in_field], unknown)
            shares = np.append(sizes[in_field], totals[unknown])
            _Blend(unknown, members, shares / shares.sum()).apply(models)


def settle_unknowns(models: list[Model], data: Dataset) -> None:
    """Give a new id the mean prediction of the known ones, as far as rare ids have not set it.

    The mean of their weights would not do: a rate is not the sigmoid of the mean log odds. With h
    the curvature of its rows, and v the variance of the ids' weights, they have left the share
    `1 / (1 + h v)` of `<other>` to its prior.
    """
    space = data.space
    table = models[0].table
    ids = np.flatnonzero(space.is_id)
    fields = space.fields[ids]
    counts = table.counts[ids]
    weights = table.weights[ids]
    totals = np.bincount(fields, counts, space.n_fields) + 1e-9
    means = np.bincount(fields, counts * weights, space.n_fields) / totals
    variances = np.bincount(fields, counts * weights**2, space.n_fields) / totals - means**2
    n_unknown = table.counts[space.unknowns] * data.summary.total_weight / data.summary.n_rows
    shares = 1 / (1 + n_unknown * mean_curvatures(data)[0] * variances)
    for field in np.flatnonzero(shares * variances > _NEGLIGIBLE_VARIANCE).tolist():
        _level_new_ids(models, data, [field], shares[field])


def settle_tied_ids(models: list[Model], data: Dataset) -> None:
    """Where ids tie their rows, give a new one the mean rate and each known one its own."""
    space = data.space
    tie = data.outlook.tie
    if tie is None:
        return
    fields = [
        index
        for index, field in enumerate(space.layout.fields)
        if field.sources[0] in tie.columns and field.kind in ("ids", "both")
    ]
    if not fields:
        return
    # Pure ids come first: they are likelier than a repeated number to mean the same group again.
    fields.sort(key=lambda index: space.kinds[index] != "ids")
    _level_new_ids(models, data, fields, min(2 * tie.strength, 1))
    unknown = space.unknowns[fields[0]]
    for table in (model.table for model in models):
        table.counts[unknown] = max(table.counts[unknown], 1)  # so that it is not filled in again
    if tie.design_effect > 1:
        _learn_id_rates(models, data, tie, (space.fields == fields[0]) & space.is_id)


def _level_new_ids(models: list[Model], data: Dataset, fields: list[int], share: float) -> None:
    """Move the first field's `<other>` by this share of `_shifts_for_new_ids`."""
    space = data.space
    shifts = data.on_probe(_shifts_for_new_ids, models, data.loss, fields, space)
    for model, shift in zip(models, shifts, strict=True):
        model.table.weights[space.unknowns[fields[0]]] += share * shift / model.scale


def _shifts_for_new_ids(
    sample: Sample, models: list[Model], loss: Loss, fields: list[int], space: FeatureSpace
) -> np.ndarray:
    """Return what the scores need, once these fields' ids are hidden, to keep their mean."""
    sample = sample.take(sample_indices(len(sample.y), _PROBE_ROWS))
    means = mean_predictions(sample, models, loss)
    hidden = np.isin(space.fields[sample.rows.features], fields)
    unseen = sample._replace(rows=as_unseen(sample.rows, hidden, space))
    return match_means(unseen, models, loss, means).shifts - Calibration.of(models).shifts


def _learn_id_rates(models: list[Model], data: Dataset, tie: IdTie, is_id: np.ndarray) -> None:
    """Move each id's weight from its rows' mean prediction p to their posterior mean.

    Training took an id's rows for little more than one, which is all that they tell of the other
    features. For the id itself they are n rows with k clicks, and a correlation of rho. Its rate is
    then `(k + a p) / (n + a)`, where `a = (1 - rho) / rho` (the beta-binomial; Skellam, 1948).
    """
    loss = data.loss
    correlation = tie.correlation
    sums = data.summed(partial(_sums_by_id, models, loss, is_id)) * tie.design_effect
    ids = np.flatnonzero(sums[0])
    n_rows = sums[0, ids]
    targets, predictions = np.split(sums[1:, ids], 2)
    prior_rows = max((1 - correlation) / correlation, _LEAST_PRIOR_ROWS)
    expected = predictions / n_rows
    rates = (targets + prior_rows * expected) / (n_rows + prior_rows)
    unused_share = 1 - 1 / tie.design_effect  # of the rows' evidence
    steps = unused_share * (loss.link(rates) - loss.link(expected))
    for model, step in zip(models, steps, strict=True):
        model.table.weights[ids] += step / model.scale


def _sums_by_id(models: list[Model], loss: Loss, is_id: np.ndarray, sample: Sample) -> np.ndarray:
    """Return for each feature its rows' weight, then their targets, then their predictions."""
    scores = sample.with_offsets(Calibration.of(models)(sample.raw_scores(models)))
    by_row = np.vstack([np.ones(len(sample.y)), loss.all_targets(sample.y), loss.mean(scores)])
    rows = keep_entries(sample.rows, is_id[sample.rows.features])
    by_entry = (by_row * sample.full_weights)[:, owners_of(rows.offsets)]
    return np.array([np.bincount(rows.features, values, len(is_id)) for values in by_entry])
