"""The default solver of the models with dense terms."""

import copy
from dataclasses import replace

import numpy as np

from .. import _constants as constants
from .._data.dataset import Summary
from .._kernels.factors.optimisers import FACTOR_SUM, FROZEN
from .._models.fm import FM
from .._models.growth import draw_factors
from .._models.model import Model
from .._support.memory import check_memory
from .bayes import BayesianSolver, Run
from .epochs import EpochLoop
from .priors import first_factor_precision
from .stochastic import Fit


class NetworkSolver(BayesianSolver):
    """Fits the embeddings and their priors as an FM, and then the whole model under those priors.

    An FM's epoch is far quicker, and a network finds products of embeddings only slowly.
    """

    new_rows_temperature = constants.STREAM_TEMPERATURE

    def epoch_budget(self, summary: Summary) -> int:
        return self.max_epochs or min(super().epoch_budget(summary), constants.NETWORK_EPOCHS)

    def train(self, models: list[Model], fit: Fit) -> EpochLoop:
        loop = super().train(models, fit)
        if models[0].row_term.has_pairs and not loop.best[0].dense_terms:
            loop.best = list(map(_with_silent_terms, loop.best, models))
            loop.live = list(map(_with_silent_terms, loop.live, models))
        return loop

    def _train_cold(self, models: list[Model], fit: Fit) -> Run:
        max_epochs = fit.progress.epochs_left
        if max_epochs < 2:
            return self.learn_priors(fit.loop(models), fit, max_epochs)
        n_bytes = sum(array.nbytes for model in models for array in model.arrays())
        # The FM and the whole model each have a live copy and a best one.
        check_memory(4 * n_bytes, "Lower n_factors, or set max_features on the encoder.")
        for model in models:
            model.freeze_unread_factors(fit.data.space.fields)
        fm_models = [Model(model.table, [model.terms[0], FM()]) for model in models]
        fm_solver = BayesianSolver(**vars(replace(self, network=None, l1=0.0)))
        fm = fm_solver.learn_priors(fit.loop(fm_models), fit, max_epochs // 2)
        if fit.progress.interrupted:  # the best model so far is an FM
            return fm

        fm.loop.restart_from_best()
        for fm_model, model in zip(fm_models, models, strict=True):
            _copy_embeddings(fm_model, model, first_factor_precision(models, fit.data), fit)
        network = self.run_under(fit.loop(models), fit, fm.posterior.moved_to(models))
        stage = replace(network.stage, accepted_errors=0, warm_up=2 * constants.WARM_UP)
        fit.run(network.loop, self.stopping(stage, fit.data.summary))
        can_fall_back = models[0].row_term.has_pairs and fit.data.validates
        if can_fall_back and not network.loop.beats(fm.loop, constants.CLEAR_LEAD):
            return fm
        return network

    def _stream_factor_rate(self) -> float:
        return constants.STREAM_FACTOR_RATE * constants.DENSE_STREAM_RATE


def _with_silent_terms(fm_model: Model, model: Model) -> Model:
    """Return a model with all the terms that scores as the FM does. They can still learn."""
    terms = copy.deepcopy(model.terms)
    whole = replace(fm_model, terms=terms, pooling=model.pooling)
    for term in whole.dense_terms:
        last = term.layers(term.parameters)[-1]
        last.weights[:] = last.bias[:] = 0
    return whole


def _copy_embeddings(fm_model: Model, model: Model, precision: float, fit: Fit) -> None:
    """Give the model copies of the trained embeddings, whose priors began at `precision`."""
    table = model.table = fm_model.table.copy()
    priors = model.priors = copy.deepcopy(fm_model.priors)
    assert priors
    squares = np.einsum("ij,ij->i", table.factors, table.factors) / table.n_factors
    is_read = table.records[:, FACTOR_SUM] < FROZEN
    faded = (
        np.average(squares, weights=table.counts * is_read + 1e-9) * precision
        < constants.PRUNED_SIZE
    )
    if faded and table.by_vector(priors.factors).min() > 2 * precision:
        # The FM found no pairs, and its factors are too near 0 to be inputs to a network.
        priors.factors[:] = precision
        table.factors[:] = 0
        std = fit.data.loss.factor_share * constants.FACTOR_STD / precision**0.5
        draw_factors(table, np.flatnonzero(table.counts), std, fit.rng)
