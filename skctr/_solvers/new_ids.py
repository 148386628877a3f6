"""Make a model right for ids that it has not seen, as well as for those that it has.

`<other>` learns from the ids that turned out to be rare. Where rows are drawn one by one, a new id
is like those (Good, 1953). Where whole customers or sessions arrive, it is like any id, and a rare
one may be most unusual: a customer with one row is one who left at once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from .._data.dataset import Dataset, IdTie
from .._encoding.space import LEVEL, FeatureSpace
from .._kernels.rows import Rows, keep_entries, owners_of, tally
from .._models.model import Model
from .._models.table import ParameterTable
from .._training.losses import Loss
from .._training.sample import Sample
from .calibration import Calibration, match_means, mean_predictions

_LEAST_PRIOR_ROWS = 0.1  # so that an id whose rows all agree gets a finite weight


def _ids(space: FeatureSpace) -> np.ndarray:
    """Tell which features are ids. The parts of a date are none, as they come round again."""
    return space.is_level & (space.parts == LEVEL) & (space.unknowns[space.fields] >= 0)


def as_unseen(rows: Rows, hidden: np.ndarray, space: FeatureSpace) -> Rows:
    """Return the rows with `<other>` in place of each id for which `hidden` is true."""
    replaced = np.where(hidden & _ids(space), space.unknowns[space.fields], np.arange(len(hidden)))
    return rows._replace(features=replaced.astype(np.uint32)[rows.features])


class NewIds:
    """Shows validation the held rows' ids as new, and makes `<other>` suit them.

    Rare ids explain as many of the held rows' new ids as their share of the training rows
    predicts. `<other>` keeps that share of its parameters, and takes the rest from a typical id.
    """

    validation: Sample

    def __init__(self, table: ParameterTable, data: Dataset) -> None:
        """The table has counted the training rows, and not yet the held ones."""
        space, self.blends = data.space, list[tuple[int, float, np.ndarray, np.ndarray]]()
        counts, rows = table.counts[: space.n_features].astype(float), data.outlook.upcoming
        if data.validation is not None:
            self.validation = data.validation._replace(
                rows=as_unseen(data.validation.rows, counts == 0, space)
            )
            rows = rows or data.validation.rows
        if rows is None:
            return
        rows = as_unseen(rows, counts == 0, space)
        held_counts, trained = tally(rows, np.arange(rows.n_rows)), _ids(space) & (counts > 0)
        for field, unknown in enumerate(space.unknowns.tolist()):
            if unknown < 0 or not counts[unknown]:
                continue
            n_expected = counts[unknown] * rows.n_rows / table.n_rows
            n_plausible = n_expected + 2 * n_expected**0.5 + 2  # a Poisson upper bound
            if held_counts[unknown] <= n_plausible:
                continue
            members = np.append(np.flatnonzero(trained & (space.fields == field)), unknown)
            shares = counts[members] / counts[members].sum()
            self.blends.append((unknown, n_plausible / held_counts[unknown], members, shares))

    def apply(self, models: list[Model]) -> None:
        for table in (model.table for model in models):
            for unknown, kept, members, shares in self.blends:
                for parameters in table.weights, table.factors:
                    typical = np.einsum("i,i...", shares, parameters[members])
                    parameters[unknown] = kept * parameters[unknown] + (1 - kept) * typical

    @contextmanager
    def applied_to(self, models: list[Model]) -> Iterator[None]:
        """Apply the blends for a while. Training goes on with the rare ids' own parameters."""
        unknowns = [unknown for unknown, *_ in self.blends]
        tables = [model.table for model in models]
        saved = [(table.weights[unknowns], table.factors[unknowns]) for table in tables]
        self.apply(models)
        try:
            yield
        finally:
            for table, (weights, factors) in zip(tables, saved, strict=True):
                table.weights[unknowns], table.factors[unknowns] = weights, factors


def settle_tied_ids(models: list[Model], data: Dataset) -> None:
    """Where ids tie their rows, give a new one the mean rate and each known one its own."""
    space, tie = data.space, data.outlook.tie
    if tie is None:
        return
    fields = [
        at
        for at, field in enumerate(space.layout.fields)
        if field.sources[0] in tie.columns and field.kind in ("ids", "both")
    ]
    if not fields:
        return
    # A name is likelier to mean the same group again than a measurement is.
    field = min(fields, key=lambda at: space.kinds[at] != "ids")
    tied, unknown = np.isin(space.fields, fields), space.unknowns[field]
    shifts = data.on_probe(_shifts_for_new_ids, models, data.loss, tied, space)
    for model, shift in zip(models, min(2 * tie.strength, 1) * shifts, strict=True):
        model.table.weights[unknown] += shift / model.scale
        model.table.counts[unknown] = max(model.table.counts[unknown], 1)  # so it is not refilled
    if tie.design_effect > 1:
        _learn_own_rates(models, data, tie, (space.fields == field) & _ids(space))


def _shifts_for_new_ids(
    sample: Sample, models: list[Model], loss: Loss, hidden: np.ndarray, space: FeatureSpace
) -> np.ndarray:
    """Return what the scores need, once some ids are hidden, to keep their mean prediction."""
    means = mean_predictions(sample, models, loss)
    unseen = sample._replace(rows=as_unseen(sample.rows, hidden, space))
    return match_means(unseen, models, loss, means).shifts - Calibration.of(models).shifts


def _learn_own_rates(models: list[Model], data: Dataset, tie: IdTie, is_id: np.ndarray) -> None:
    """Move each id's weight from its rows' mean prediction p to their posterior mean.

    Training took an id's rows for little more than one, which is all that they tell of the other
    features. For the id itself they are n rows with k clicks, and a correlation of rho. Its rate is
    then `(k + a p) / (n + a)`, where `a = (1 - rho) / rho` (the beta-binomial; Skellam, 1948).
    """
    loss, correlation = data.loss, tie.correlation
    sums = data.summed(partial(_sums_by_id, models, loss, is_id)) * tie.design_effect
    ids = np.flatnonzero(sums[0])
    n_rows, (targets, predictions) = sums[0, ids], np.split(sums[1:, ids], 2)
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
