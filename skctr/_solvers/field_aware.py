"""The default solver of FFM."""

from dataclasses import replace

import numpy as np

from .. import _constants as constants
from .._data.dataset import Dataset, Summary
from .._models.fm import FM
from .._models.model import Model
from .bayes import BayesianSolver, Run
from .priors import uniform_priors
from .progress import Monitor, Snapshot
from .solver import Result
from .stochastic import Fit


class FieldAwareSolver(BayesianSolver):
    """Trains a brief FM beside the FFM, and keeps the FM if it validates clearly better.

    An FM is an FFM whose vectors agree across fields. Where the effects are like that, it learns
    a vector from all the pairs of fields, while each pair alone is too faint for the FFM to find.
    """

    new_rows_temperature = constants.STREAM_TEMPERATURE

    def epoch_budget(self, summary: Summary) -> int:
        return self.max_epochs or super().epoch_budget(summary) + constants.RIVAL_FM_EPOCHS

    def fit(
        self, models: list[Model], data: Dataset, monitor: Monitor, rng: np.random.Generator
    ) -> Result:
        callback = monitor.callback

        def call_back(record: dict[str, float], snapshot: Snapshot) -> object:
            assert callback
            return callback(record, lambda: list(map(_as_field_aware, snapshot(), models)))

        if callback:
            monitor = replace(monitor, callback=call_back)
        result = super().fit(models, data, monitor, rng)
        return result._replace(models=list(map(_as_field_aware, result.models, models)))

    def _train_cold(self, models: list[Model], fit: Fit) -> Run:
        n_epochs = min(constants.RIVAL_FM_EPOCHS, fit.progress.epochs_left // 4)
        if not fit.data.validates or not n_epochs:
            return super()._train_cold(models, fit)
        fm_models = [model.with_row_term(FM()) for model in models]
        fm = self.learn_priors(fit.loop(fm_models), fit, n_epochs)
        if fit.progress.interrupted:
            return fm
        field_aware = super()._train_cold(models, fit)
        return fm if fm.loop.beats(field_aware.loop, constants.CLEAR_LEAD) else field_aware


def _as_field_aware(model: Model, like: Model) -> Model:
    """Return an FFM that scores as this FM or FFM does."""
    if model.structure == like.structure:
        return model
    field_aware = model.with_row_term(like.row_term)
    table = field_aware.table
    table.vectors[:] = model.table.vectors
    assert model.priors
    priors = uniform_priors(field_aware, 1, 1, model.priors.temperature)
    priors.linear = model.priors.linear
    priors.dispersion = model.priors.dispersion
    table.by_vector(priors.factors)[:] = model.table.by_vector(model.priors.factors)
    field_aware.priors = priors
    return field_aware
