"""The default solver, which learns its own regularisation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _constants as constants
from .._data.dataset import Dataset, FeatureCounts
from .._kernels.factors.optimisers import DECAYS, SUMS
from .._models.growth import draw_factors
from .._models.model import Model
from .._training.steps import Steps
from .anchor import Anchor
from .calibration import match_means, mean_predictions, posterior_scale
from .collinear import step_along_flat_directions
from .epochs import EpochLoop, Stage
from .prior_learner import (
    PriorLearner,
    accumulated_curvatures,
    dispersion_of,
    guess_curvatures,
    mean_curvatures,
    outgrow_priors,
    start_priors,
    starting_precision,
    update_priors,
)
from .priors import apply_priors, sampler_of, set_newton_steps, uniform_priors
from .stochastic import Fit, StochasticSolver, l2_factor_std, start_factors


class Run(NamedTuple):
    """Models in training, and how they are trained."""

    loop: EpochLoop
    stage: Stage
    learner: PriorLearner


class BayesianSolver(StochasticSolver):
    """Trains under a weak penalty while that gains quickly, and then under learned priors.

    Learned priors prune factors that few rows support, so they miss an effect that belongs to one
    pair of rare ids. The weak penalty can memorise it. On most logs it overfits in its second
    epoch, and its first is only a start. Where it goes on gaining, validation picks one of them.
    """

    learns_priors = True

    def train(self, models: list[Model], fit: Fit) -> EpochLoop:
        fit.scale_prior = self._scale_prior(models, fit)
        if not fit.anchor and not fit.data.validates and fit.progress.epochs_left == 1:
            return self._one_pass(models, fit)
        run = self._go_on(models, fit) if fit.anchor else self._train_cold(models, fit)
        if len(fit.data.held) and not fit.progress.interrupted:
            self._refit(run, fit)
        elif not fit.data.validates:
            _calibrate_without_validation(run, fit)
        loop = run.loop
        for best, live in zip(loop.best, loop.live, strict=True) if self.l1 else ():
            best.table.weights[live.table.weights == 0] = 0  # an average is seldom exactly zero
        run.learner.leave_curvatures(loop.best)
        return loop

    def _scale_prior(self, models: list[Model], fit: Fit) -> tuple[float, float]:
        precision = constants.SCALE_PRECISION + 0.01 * fit.n_earlier_rows
        # With many rows for each feature there is little overfitting to correct.
        precision += fit.data.summary.total_weight / fit.data.space.n_features
        # Rows that were learned from before would reward confidence.
        return models[0].scale, precision / max(fit.data.novelty, 1e-6) ** 2

    def _steps(self, models: list[Model], data: Dataset) -> Steps:
        if _is_weak(models):
            return self.l2_steps(data)
        root = data.summary.squared_norm**0.5
        rate = constants.FACTOR_RATE
        linear_rate = min(constants.MAX_LINEAR_RATE, constants.LINEAR_RATE / root)
        if data.loss.estimates_dispersion:
            least, over_root = constants.REGRESSION_FACTOR_RATE
            rate = max(least, over_root / root)
            linear_rate *= constants.REGRESSION_LINEAR_RATE
        return self.steps(data, linear_rate, rate / starting_precision(models, data) ** 0.5)

    def _price(self, models: list[Model], data: Dataset) -> float:
        has_factors = bool(models[0].table.n_factors)
        return self.epoch_price(data.summary) * (1 if has_factors else constants.LINEAR_PRICE)

    def run_under(self, loop: EpochLoop, fit: Fit, learner: PriorLearner) -> Run:
        """Return how to train the loop's models under this learner's priors."""
        models = loop.live
        stage = Stage(
            self._steps(models, fit.data),
            accepted_errors=0 if _is_weak(models) else 1,  # priors get the benefit of the doubt
            price=self._price(models, fit.data),
            anneals=True,
            averages=True,
            regulariser=fit.anchored(learner),
        )
        return Run(loop, stage, learner)

    def _train_cold(self, models: list[Model], fit: Fit) -> Run:
        """Train new models under the weak penalty, then under learned priors. Keep the better."""
        loop, progress, max_epochs = fit.loop(models), fit.progress, fit.progress.epochs_left
        if not (models[0].row_term.has_pairs and fit.data.validates and max_epochs > 3):
            return self.learn_priors(loop, fit, max_epochs)
        if self.max_epochs:
            self.memorise(loop, fit, max(max_epochs // 3, 1))
        else:  # epochs that gain so much are worth their time on a log of any size
            most = constants.AUTO_EPOCHS[1]
            progress.max_epochs = most
            self.memorise(loop, fit, most // 3)
            progress.max_epochs = min(max_epochs + 2 * max(loop.n_passes - 2, 0), most)
        competes = loop.n_passes > 2  # its second epoch still gained, so pairs can be memorised
        second = loop.fork(keep_best=competes)  # both loops train the same live `models`
        for model in models:
            model.table.discount_accumulators(0)
        if competes:  # the second stage must earn its own loss
            _forget(models)
        learned = self.learn_priors(second, fit, max_epochs)
        if not (competes and loop.beats(second, constants.WEAK_LEAD)):
            return learned
        weak = self.run_under(loop, fit, _weak_priors(models, fit))
        loop.restart_from_best()
        if loop.n_best_passes == loop.n_passes:  # it was still gaining
            most = (progress.epochs_left - loop.n_passes) // 2  # the refit takes as many again
            fit.run(loop, replace(weak.stage, patience=1, tol=self.tol), most)
        return weak

    def memorise(self, loop: EpochLoop, fit: Fit, max_epochs: int) -> Run:
        """Train under the weak penalty for as long as that gains quickly."""
        start_factors(loop.live, fit.counts.features, l2_factor_std(fit.data.summary), fit.rng)
        run = self.run_under(loop, fit, _weak_priors(loop.live, fit))
        fit.run(loop, replace(run.stage, patience=1, tol=constants.WEAK_TOL), max_epochs)
        return run

    def learn_priors(self, loop: EpochLoop, fit: Fit, max_epochs: int) -> Run:
        """Train under learned priors until the loss stalls, leaving some epochs for the refit."""
        price = max(self._price(loop.live, fit.data), 1e-9)
        warm_up = int(np.clip(constants.WARM_UP_PRICE / price, 1, constants.WARM_UP))
        learner = _start_learning(loop.live, fit, min(warm_up, max(max_epochs // 4, 1)))
        run = self.run_under(loop, fit, learner)
        most_epochs, n_updates = constants.SETTLING
        settles = not (self.network or fit.data.loss.estimates_dispersion)
        settling = settles * min(most_epochs, n_updates / fit.data.summary.n_rows)
        stage = replace(run.stage, warm_up=max(2 * learner.warm_up, settling))
        stage = self.stopping(stage, fit.data.summary)
        reserved = int(constants.REFIT_RESERVE * max_epochs) if len(fit.data.held) else 0
        fit.run(loop, stage, min(max_epochs, fit.progress.epochs_left) - reserved)
        return run

    def _one_pass(self, models: list[Model], fit: Fit) -> EpochLoop:
        """Learn as a stream does. The usual steps are long, and rely on later epochs to settle."""
        fit.progress.n_epochs += 1
        loss = self.learn_chunk(models, fit.data, fit.counts, fit.rng)
        fit.progress.report({"epoch": 1.0, "train_loss": loss, "validation_loss": np.nan}, models)
        fit.data.on_probe(match_means, models, fit.data.loss, fit.data.summary.means).store(models)
        return fit.loop(models)

    def _go_on(self, models: list[Model], fit: Fit) -> Run:
        earlier = [accumulated_curvatures(m, slice(fit.data.space.n_features)) for m in models]
        self.prepare_chunk(models, fit.data, fit.counts, fit.rng)
        learner = PriorLearner(models, fit.data, fit.counts, 0, earlier)
        run = self.run_under(fit.loop(models), fit, learner)
        fit.run(run.loop, self.stopping(run.stage, fit.data.summary))
        return run

    def _refit(self, run: Run, fit: Fit) -> None:
        """Learn from the held rows too, keeping the scale that they asked for."""
        loop, stage, learner = run
        summary = fit.data.summary
        learner.freeze(fit.add_held_rows(loop))
        n_passes = loop.n_best_passes
        if not _is_weak(loop.live):
            share = constants.REFIT_SHARE * max(1 - loop.relapse / constants.MAX_RELAPSE, 0)
            share *= 1 - float(fit.anchor.share) if fit.anchor else 1  # few new rows would overfit
            fit.refit(loop, stage, max(int(share * n_passes) - constants.REFIT_SAVING, 0))
        elif not fit.anchor and 0 < n_passes <= fit.progress.epochs_left:
            _forget(loop.live)  # further epochs would overfit, so it starts again
            seen = np.flatnonzero(loop.live[0].table.counts)
            start_factors(loop.live, seen, l2_factor_std(summary), fit.rng)
            loop.n_averaged = loop.n_passes = 0
            fit.run_on_all(loop, stage, n_passes)
        else:
            fit.refit(loop, stage)
        if fit.anchor and fit.n_earlier_rows >= summary.n_rows:
            _follow_new_rows(loop.best, fit.anchor, fit.data)
        else:
            _follow_held_rows(loop.best, fit)

    def prepare_chunk(
        self, models: list[Model], data: Dataset, counts: FeatureCounts, rng: np.random.Generator
    ) -> Stage:
        """Take yesterday's posterior as today's prior (Graepel et al., 2010).

        A parameter then moves by its gradient over its posterior precision, and needs no penalty.
        Rows that come again are another epoch, and get the penalty as in `fit`.
        """
        precision, features = starting_precision(models, data), counts.features
        if not models[0].priors:
            start_priors(models, data, precision)
        for model in models:
            outgrow_priors(model, data, precision)
        start_factors(models, features, constants.NEW_FACTOR_STD / precision**0.5, rng)
        steps, groups = self._steps(models, data), data.space.prior_groups_of(features)
        for model, coming in zip(
            models, guess_curvatures(models, data, counts.counts), strict=True
        ):
            earlier = accumulated_curvatures(model, features)
            apply_priors(model, features, groups, earlier + coming)
            model.table.records[features, DECAYS] *= np.float32(1 - data.novelty)
            curvatures = earlier + constants.COMING_CURVATURE * coming
            set_newton_steps(model, features, groups, curvatures, steps, data.summary.squared_norm)
        temperature = constants.DENSE_STREAM_TEMPERATURE if models[0].pooling else 1.0
        temperature += (1 - data.novelty) * (1 - temperature)
        samplers = tuple(sampler_of(model, temperature) for model in models)
        return Stage(replace(steps, samplers=samplers))

    def end_chunk(self, models: list[Model], data: Dataset, mean_loss: float) -> None:
        share = data.summary.n_rows / (data.summary.n_rows + constants.PRIOR_ROWS)
        for model in models:
            if (priors := model.priors) and not priors.are_fixed:
                priors.dispersion = (priors.dispersion + dispersion_of(data, mean_loss)) / 2
                # One pass leaves the factors short of their size, which would read as evidence.
                curvatures = accumulated_curvatures(model, slice(data.space.n_features))
                before = priors.linear
                update_priors(model, model, data, curvatures)
                priors.linear = before * (priors.linear / before) ** share
        super().end_chunk(models, data, mean_loss)


def _credible(gaps: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the share of each gap in level to believe: a half, at two standard errors."""
    return gaps**2 / (gaps**2 + 4 * variances)


def _follow_new_rows(models: list[Model], anchor: Anchor, data: Dataset) -> None:
    """Move the earlier model's level toward the new rows', by their share or as far as is clear."""
    earlier = data.on_probe(mean_predictions, anchor.earlier, data.loss)
    gaps = data.summary.means - earlier
    variances = mean_curvatures(data) / data.summary.total_weight
    shares = np.maximum(_credible(gaps, variances), 1 - anchor.share)
    data.on_probe(match_means, models, data.loss, earlier + shares * gaps).store(models)


def _follow_held_rows(models: list[Model], fit: Fit) -> None:
    """Match the training rows' mean, and then move toward any level that the held rows still lack.

    The held rows' level is noisy and the training rows' may be stale, so the first is used as far
    as it clearly differs from the second.
    """
    data, held, loss = fit.data, fit.new_ids.validation, fit.data.loss
    summary, trained_weight = data.summary, fit.counts.total_weight
    if not data.outlook.held_differ:
        data.on_probe(match_means, models, loss, summary.means).store(models)
        return
    held_weight = summary.total_weight - trained_weight
    held_means = np.average(loss.all_targets(held.y), axis=1, weights=held.full_weights)
    trained_means = summary.means + (summary.means - held_means) * held_weight / trained_weight
    data.on_probe(match_means, models, loss, trained_means).store(models)

    n_held = min(held_weight, held_weight**2 / (held.full_weights @ held.full_weights))
    variances = mean_curvatures(data) * (1 / n_held + fit.n_earlier_rows / summary.n_rows**2)
    with fit.new_ids.applied_to(models):
        predicted = mean_predictions(held, models, loss)
        gaps = held_means - predicted
        means = predicted + gaps * _credible(gaps, variances)
        match_means(held, models, loss, means).store(models)


def _calibrate_without_validation(run: Run, fit: Fit) -> None:
    data, models, seed = fit.data, run.loop.best, int(fit.rng.integers(2**53))
    scale = data.on_probe(posterior_scale, models, data.loss, run.learner.samplers(), seed)
    for model in models:
        model.scale = scale
    if not fit.anchor:
        data.on_probe(match_means, models, data.loss, data.summary.means).store(models)


def _start_learning(models: list[Model], fit: Fit, warm_up: int) -> PriorLearner:
    """Give the models their first priors, and first factors where they have none."""
    precision = starting_precision(models, fit.data)
    start_priors(models, fit.data, precision)
    step_along_flat_directions(models, fit.data)
    learner = PriorLearner(models, fit.data, fit.counts, warm_up)
    for table, curvatures in zip((m.table for m in models), learner.curvatures, strict=True):
        draw_factors(table, fit.counts.features, constants.FACTOR_STD / precision**0.5, fit.rng)
        sums = curvatures / learner.per_increment
        table.records[learner.used, SUMS] += constants.HEAD_START * sums
    learner.apply()
    return learner


class WeakPenaltySolver(BayesianSolver):
    """The first of the two stages alone, to repeat on other rows a fit that has chosen it."""

    def _train_cold(self, models: list[Model], fit: Fit) -> Run:
        return self.memorise(fit.loop(models), fit, max(fit.progress.epochs_left // 2, 1))


def _is_weak(models: list[Model]) -> bool:
    return bool((priors := models[0].priors) and priors.are_fixed)


def _weak_priors(models: list[Model], fit: Fit) -> PriorLearner:
    norm = fit.data.summary.squared_norm
    for model in models:
        model.priors = uniform_priors(model, norm**0.5, constants.WEAK_FACTOR_PENALTY * norm, 0)
    learner = PriorLearner(models, fit.data, fit.counts, 0)
    learner.frozen = True
    return learner


def _forget(models: list[Model]) -> None:
    for table in (model.table for model in models):
        table.discount_accumulators(0)
        table.factors[:] = table.weights[:] = 0
