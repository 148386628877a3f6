"""The default solver, which learns its own regularisation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _constants as constants
from .._data.dataset import Dataset, FeatureCounts
from .._models.growth import draw_factors
from .._models.model import Model
from .calibration import match_means, posterior_scale
from .collinear import step_along_flat_directions
from .epochs import EpochLoop, Stage
from .levels import settle_level
from .posterior import Posterior, store_curvatures, stored_curvatures
from .priors import (
    dispersion_of,
    first_factor_precision,
    fix_weak_priors,
    have_fixed_priors,
    outgrow_priors,
    start_priors,
    update_factor_priors,
    update_linear_priors,
)
from .stochastic import Fit, StochasticSolver, l2_factor_std, start_factors


class Run(NamedTuple):
    """Models in training, and how they are trained."""

    loop: EpochLoop
    stage: Stage
    posterior: Posterior


class BayesianSolver(StochasticSolver):
    """Trains under a weak penalty while that gains quickly, and then under learned priors.

    Learned priors prune factors that few rows support, so they miss an effect that belongs to one
    pair of rare ids. The weak penalty can memorise it. On most logs it overfits in its second
    epoch, and its first is only a start. Where it goes on gaining, validation picks one of them.
    """

    learns_priors = True

    def train(self, models: list[Model], fit: Fit) -> EpochLoop:
        fit.scale_prior = _scale_prior(models, fit)
        run = self._train_warm(models, fit) if fit.warm_start else self._train_cold(models, fit)
        loop, _, posterior = run
        if len(fit.data.held) and not fit.progress.interrupted:
            _refit(run, fit)
        elif not fit.data.validates:
            _calibrate_without_validation(run, fit)
        if self.l1:  # an average is seldom exactly zero
            for best, live in zip(loop.best, loop.live, strict=True):
                best.table.weights[live.table.weights == 0] = 0
        store_curvatures(loop.best, posterior.features, posterior.earlier + posterior.of_one_pass)
        return loop

    def _train_cold(self, models: list[Model], fit: Fit) -> Run:
        """Train new models under the weak penalty, then under learned priors. Keep the better."""
        weak, max_epochs = fit.loop(models), fit.progress.epochs_left
        if not (models[0].row_term.has_pairs and fit.data.validates and max_epochs > 3):
            return self.learn_priors(weak, fit, max_epochs)
        memorises = self.memorise(weak, fit)
        learned = self.learn_priors(weak.fork(keep_best=memorises), fit, max_epochs)
        if memorises and weak.beats(learned.loop, constants.WEAK_LEAD):
            return self._under_weak_penalty(weak, fit)
        return learned

    def memorise(self, loop: EpochLoop, fit: Fit) -> bool:
        """Train under the weak penalty, and tell whether that gained quickly for several epochs."""
        progress = fit.progress
        start_factors(loop.live, fit.counts.features, l2_factor_std(fit.data.summary), fit.rng)
        stage = replace(self._under_weak_penalty(loop, fit).stage, patience=1)
        budget = progress.max_epochs
        # Epochs that gain so much are worth their time on a log of any size.
        most = progress.max_epochs = self.max_epochs or constants.MOST_AUTO_EPOCHS
        fit.run(loop, replace(stage, tol=constants.LARGE_GAIN), most // 3)
        memorises = loop.n_passes > 2
        if memorises and loop.n_best_passes == loop.n_passes:
            fit.run(loop, replace(stage, tol=self.tol), most // 3 - loop.n_passes)
        progress.max_epochs = min(budget + 2 * max(loop.n_passes - 2, 0), most)
        return memorises

    def _under_weak_penalty(self, loop: EpochLoop, fit: Fit) -> Run:
        fix_weak_priors(loop.live, fit.data)
        _clear_sums(loop.live)
        return self.run_under(loop, fit, self._posterior(loop.live, fit))

    def learn_priors(self, loop: EpochLoop, fit: Fit, max_epochs: int) -> Run:
        """Train under learned priors until the loss stalls, leaving some epochs for the refit."""
        models, data = loop.live, fit.data
        start_priors(models, data)
        _clear_sums(models)
        step_along_flat_directions(models, data)
        std = constants.FACTOR_STD / first_factor_precision(models, data) ** 0.5
        for model in models:
            draw_factors(model.table, fit.counts.features, std, fit.rng)

        affordable = constants.WARM_UP_GAIN / max(self._least_gain(models, data), 1e-9)
        warm_up = max(int(min(constants.WARM_UP, affordable, max_epochs // 4)), 1)
        run = self.run_under(loop, fit, self._posterior(models, fit, warm_up))
        stage = replace(run.stage, warm_up=2 * warm_up, patient_share=constants.SETTLING_SHARE)
        n_epochs = min(max_epochs, fit.progress.epochs_left)
        if len(data.held):
            n_epochs -= int(n_epochs * constants.SETTLING_SHARE / 2)
        fit.run(loop, self.stopping(stage, data.summary), n_epochs)
        return run

    def _train_warm(self, models: list[Model], fit: Fit) -> Run:
        _admit(models, fit.data, fit.counts, fit.rng)
        run = self.run_under(fit.loop(models), fit, self._posterior(models, fit))
        fit.run(run.loop, self.stopping(run.stage, fit.data.summary))
        return run

    def run_under(self, loop: EpochLoop, fit: Fit, posterior: Posterior) -> Run:
        """Return how to train the loop's models under this posterior."""
        stage = Stage(
            self.steps(fit.data, *posterior.rates),
            accepted_errors=1 if posterior.learns_priors else 0,  # priors take a while to pay
            least_gain=self._least_gain(loop.live, fit.data),
            anneals=True,
            averages=True,
            regulariser=fit.with_warm_start(posterior),
        )
        return Run(loop, stage, posterior)

    def _posterior(self, models: list[Model], fit: Fit, warm_up: int = 0) -> Posterior:
        data, space = fit.data, fit.data.space
        features, rates = slice(space.n_features), self._rates(models, data)
        posterior = Posterior(models, data, features, space.prior_groups, rates, warm_up)
        posterior.add_rows(fit.counts)
        if posterior.learns_priors:
            posterior.count_ahead()
        posterior.apply()
        return posterior

    def _rates(self, models: list[Model], data: Dataset) -> tuple[float, float]:
        linear_rate, factor_rate = self.l2_rates(data)
        if not have_fixed_priors(models):
            factor_rate = constants.FACTOR_RATE / first_factor_precision(models, data) ** 0.5
        return linear_rate, factor_rate

    def _least_gain(self, models: list[Model], data: Dataset) -> float:
        cost = 1 if models[0].table.n_factors else constants.LINEAR_EPOCH_COST
        return cost * self.least_gain(data.summary)

    def learn_chunk(
        self, models: list[Model], data: Dataset, counts: FeatureCounts, rng: np.random.Generator
    ) -> float:
        """Take yesterday's posterior as today's prior (Graepel et al., 2010).

        New rows then need no penalty. Rows that come again are another epoch, and get it.
        """
        _admit(models, data, counts, rng)
        linear_rate, _ = self._rates(models, data)
        factor_rate = constants.STREAM_FACTOR_RATE
        temperature = 1.0
        if self.network:
            temperature -= data.novelty * (1 - constants.DENSE_STREAM_TEMPERATURE)
        posterior = Posterior(
            models,
            data,
            counts.features,
            data.space.prior_groups_of(counts.features),
            (linear_rate, factor_rate),
            first_factor_step=constants.STREAM_FIRST_STEP,
            penalty_share=1 - data.novelty,
            temperature=temperature,
        )
        before = posterior.met.copy()
        posterior.add_rows(counts)
        posterior.count_ahead()
        posterior.apply()

        if self.network:
            factor_rate *= constants.DENSE_STREAM_RATE
        steps = replace(self.steps(data, linear_rate, factor_rate), samplers=posterior.samplers())
        mean_loss = self.one_pass(models, data, steps, True, rng)
        # Rows that were seen before add a little too, so that repeated passes settle.
        after = before + max(data.novelty, 0.1) * posterior.measure()
        store_curvatures(models, counts.features, after)
        return mean_loss

    def end_chunk(self, models: list[Model], data: Dataset, mean_loss: float) -> None:
        super().end_chunk(models, data, mean_loss)
        if have_fixed_priors(models):
            return
        share = data.summary.n_rows / (data.summary.n_rows + constants.PRIOR_ROWS)
        for model in models:
            priors = model.priors
            assert priors
            priors.dispersion = (priors.dispersion + dispersion_of(data, mean_loss)) / 2
            curvatures = stored_curvatures(model, slice(data.space.n_features))
            before = priors.linear
            update_linear_priors(model, model, data, curvatures)
            priors.linear = before * (priors.linear / before) ** share
            # One pass leaves the factors short of their size, so their priors stay as they are.
            update_factor_priors(model, model, data, curvatures, slopes=None)


class WeakPenaltySolver(BayesianSolver):
    """The first of the two stages alone, to repeat on other rows a fit that has chosen it."""

    def _train_cold(self, models: list[Model], fit: Fit) -> Run:
        loop = fit.loop(models)
        self.memorise(loop, fit)
        return self._under_weak_penalty(loop, fit)


def _scale_prior(models: list[Model], fit: Fit) -> tuple[float, float]:
    """Return the mean and the precision of the calibration slope."""
    precision = constants.SCALE_PRECISION + 0.01 * fit.n_earlier_rows
    # With many rows for each feature there is little overfitting to correct.
    precision += fit.data.summary.total_weight / fit.data.space.n_features
    # Rows that were learned from before would reward confidence.
    return models[0].scale, precision / max(fit.data.novelty, 1e-6) ** 2


def _admit(
    models: list[Model], data: Dataset, counts: FeatureCounts, rng: np.random.Generator
) -> None:
    """Ready trained or new models for more rows."""
    if not models[0].priors:
        start_priors(models, data)
    precision = first_factor_precision(models, data)
    for model in models:
        outgrow_priors(model, data, precision)
    start_factors(models, counts.features, constants.NEW_FACTOR_STD / precision**0.5, rng)


def _clear_sums(models: list[Model]) -> None:
    for model in models:
        model.table.discount_accumulators(0)


def _refit(run: Run, fit: Fit) -> None:
    """Learn from the held rows too, keeping the calibration slope that they asked for."""
    loop, stage, posterior = run
    memorises = not posterior.learns_priors
    posterior.measure()
    posterior.learns_priors = False
    posterior.add_rows(fit.add_held_rows(loop))
    posterior.apply()
    n_passes = loop.n_best_passes
    if memorises and not fit.warm_start and 0 < n_passes <= fit.progress.epochs_left:
        _start_again(loop, fit)  # since further epochs would overfit
        fit.run_on_all(loop, stage, n_passes)
    else:
        share = 0 if memorises else constants.SETTLING_SHARE
        if fit.warm_start:  # few new rows would overfit
            share *= 1 - float(fit.warm_start.share)
        fit.refit(loop, stage, int(share * n_passes))
    settle_level(loop.best, fit)


def _start_again(loop: EpochLoop, fit: Fit) -> None:
    _clear_sums(loop.live)
    for model in loop.live:
        model.table.factors[:] = model.table.weights[:] = 0
    seen = np.flatnonzero(loop.live[0].table.counts)
    start_factors(loop.live, seen, l2_factor_std(fit.data.summary), fit.rng)
    loop.n_averaged = loop.n_passes = 0


def _calibrate_without_validation(run: Run, fit: Fit) -> None:
    data, models = fit.data, run.loop.best
    seed = int(fit.rng.integers(2**53))
    scale = data.on_probe(posterior_scale, models, data.loss, run.posterior.samplers(), seed)
    for model in models:
        model.scale = scale
    if not fit.warm_start:
        data.on_probe(match_means, models, data.loss, data.summary.means).store(models)
