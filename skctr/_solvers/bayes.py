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
from .rotation import Rotation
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
    new_rows_temperature = 1.0  # multiplies the priors' own in a stream's pass over new rows

    def train(self, models: list[Model], fit: Fit) -> EpochLoop:
        fit.scale_prior = _scale_prior(models, fit)
        run = self._train_warm(models, fit) if fit.warm_start else self._train_cold(models, fit)
        loop = run.loop
        posterior = run.posterior
        if len(fit.data.held) and not fit.progress.interrupted:
            _refit(run, fit)
        elif not fit.data.validates:
            _calibrate_without_validation(run, fit)
        elif not fit.progress.interrupted:  # the user's validation rows may be few
            settle_level(loop.best, fit)
        if self.l1:  # an average is seldom exactly zero
            for best, live in zip(loop.best, loop.live, strict=True):
                best.table.weights[live.table.weights == 0] = 0
        store_curvatures(loop.best, posterior.features, posterior.earlier + posterior.of_one_pass)
        return loop

    def _train_cold(self, models: list[Model], fit: Fit) -> Run:
        """Train new models under the weak penalty, then under learned priors. Keep the better."""
        weak = fit.loop(models)
        max_epochs = fit.progress.epochs_left
        can_memorise = models[0].row_term.has_pairs and fit.data.validates and max_epochs > 3
        if not can_memorise:
            return self.learn_priors(weak, fit, max_epochs)
        memorises = self.memorise(weak, fit)
        learned = self.learn_priors(weak.fork(keep_best=memorises), fit, max_epochs)
        if memorises and weak.beats(learned.loop, constants.CLEAR_LEAD):
            return self._under_weak_penalty(weak, fit)
        return learned

    def memorise(self, loop: EpochLoop, fit: Fit) -> bool:
        """Train under the weak penalty, and tell whether that gained quickly for several epochs."""
        progress = fit.progress
        start_factors(loop.live, fit.counts.features, l2_factor_std(fit.data.summary), fit.rng)
        stage = replace(self._under_weak_penalty(loop, fit).stage, patience=1)
        budget = progress.max_epochs
        # Large gains are worth their time on a log of any size, so the budget is lifted.
        most_epochs = self.max_epochs or constants.MOST_AUTO_EPOCHS
        progress.max_epochs = most_epochs
        fit.run(loop, replace(stage, tol=constants.LARGE_GAIN), most_epochs // 3)
        memorises = loop.n_passes > 2
        if memorises and loop.n_best_passes == loop.n_passes:
            fit.run(loop, replace(stage, tol=self.tol), most_epochs // 3 - loop.n_passes)
        # Each pass after the second is given back to the budget, with one more for the refit.
        n_extra_passes = max(loop.n_passes - 2, 0)
        progress.max_epochs = min(budget + 2 * n_extra_passes, most_epochs)
        return memorises

    def _under_weak_penalty(self, loop: EpochLoop, fit: Fit) -> Run:
        fix_weak_priors(loop.live, fit.data)
        _clear_sums(loop.live)
        return self.run_under(loop, fit, self._posterior(loop.live, fit))

    def learn_priors(self, loop: EpochLoop, fit: Fit, max_epochs: int) -> Run:
        """Train under learned priors until the loss stalls, leaving some epochs for the refit."""
        models = loop.live
        data = fit.data
        start_priors(models, data)
        _clear_sums(models)
        step_along_flat_directions(models, data)
        precision = first_factor_precision(models, data)
        std = data.loss.factor_share * constants.FACTOR_STD / precision**0.5
        for model in models:
            draw_factors(model.table, fit.counts.features, std, fit.rng)

        affordable = constants.WARM_UP_GAIN / max(self._least_gain(models, data), 1e-9)
        warm_up = max(int(min(constants.WARM_UP, affordable, max_epochs // 4)), 1)
        run = self.run_under(loop, fit, self._posterior(models, fit, warm_up))
        stage = replace(run.stage, warm_up=2 * warm_up, patient_share=constants.SETTLING_SHARE)
        if models[0].can_rotate:
            stage = replace(stage, regulariser=Rotation(run.posterior, loop))
        n_epochs = min(max_epochs, fit.progress.epochs_left)
        if len(data.held):
            n_epochs -= int(n_epochs * constants.SETTLING_SHARE / 2)
        fit.run(loop, self.stopping(stage, data.summary), n_epochs)
        return run

    def _train_warm(self, models: list[Model], fit: Fit) -> Run:
        _prepare_for_more_rows(models, fit.data, fit.counts, fit.rng)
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
        space = fit.data.space
        posterior = Posterior(
            models,
            fit.data,
            features=slice(space.n_features),
            groups=space.prior_groups,
            rates=self._rates(models, fit.data),
            warm_up=warm_up,
        )
        posterior.add_rows(fit.counts)
        if posterior.learns_priors:
            posterior.count_ahead()
        posterior.apply()
        return posterior

    def _rates(self, models: list[Model], data: Dataset) -> tuple[float, float]:
        linear_rate, factor_rate = self.l2_rates(data)
        if not have_fixed_priors(models):
            factor_rate = constants.FACTOR_RATE / first_factor_precision(models, data) ** 0.5
            linear_rate *= constants.AVERAGED_RATE
        return linear_rate, factor_rate

    def _least_gain(self, models: list[Model], data: Dataset) -> float:
        cost = 1 if models[0].table.n_factors else constants.LINEAR_EPOCH_COST
        return cost * self.least_gain(data.summary)

    def learn_chunk(
        self, models: list[Model], data: Dataset, counts: FeatureCounts, rng: np.random.Generator
    ) -> float:
        """Take the posterior after the earlier chunks as this one's prior (Graepel et al., 2010).

        New rows then need no penalty. Rows that come again are another epoch, and get it.
        """
        _prepare_for_more_rows(models, data, counts, rng)
        rate_on_new_rows = constants.STREAM_LINEAR_RATE / data.summary.squared_norm**0.5
        rate_in_epochs, _ = self.l2_rates(data)
        linear_rate = rate_on_new_rows**data.novelty * rate_in_epochs ** (1 - data.novelty)
        posterior = Posterior(
            models,
            data,
            features=counts.features,
            groups=data.space.prior_groups_of(counts.features),
            rates=(linear_rate, constants.STREAM_FACTOR_RATE),
            penalty_share=1 - data.novelty,
            temperature=1 - data.novelty * (1 - self.new_rows_temperature),
        )
        earlier_curvatures = posterior.met.copy()
        posterior.add_rows(counts)
        posterior.count_ahead()
        posterior.apply()

        steps = self.steps(data, linear_rate, self._stream_factor_rate())
        steps = replace(steps, samplers=posterior.samplers())
        mean_loss = self.one_pass(models, data, steps, anneals=True, rng=rng)

        # Rows that were seen before add a little too, so that repeated passes converge.
        counted_share = max(data.novelty, 0.1)
        curvatures = earlier_curvatures + counted_share * posterior.measure()
        store_curvatures(models, counts.features, curvatures)
        return mean_loss

    def _stream_factor_rate(self) -> float:
        return constants.STREAM_FACTOR_RATE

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
            old_precisions = priors.linear
            update_linear_priors(model, model, data, curvatures)
            # A small chunk moves the precisions only part of the way, on a log scale.
            priors.linear = old_precisions * (priors.linear / old_precisions) ** share
            # One pass leaves the factors short of their size, so only rows that come again count.
            factor_share = share * (1 - data.novelty)
            old_precisions = priors.factors.copy()
            slopes = np.zeros_like(old_precisions) if factor_share else None
            update_factor_priors(model, model, data, curvatures, slopes)
            priors.factors[:] = old_precisions * (priors.factors / old_precisions) ** factor_share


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
    # A model is overconfident on new rows, but not on rows that it has learned from before.
    return models[0].scale, precision / max(fit.data.novelty, 1e-6) ** 2


def _prepare_for_more_rows(
    models: list[Model], data: Dataset, counts: FeatureCounts, rng: np.random.Generator
) -> None:
    """Start or loosen the priors, and draw the factors of features that are new."""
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
    """Learn from the held rows too, keeping the calibration slope that was fitted on them."""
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
        # Nothing validates these epochs, so those after the lowest loss count against them.
        n_later = loop.n_passes - n_passes
        n_useful = max(n_passes - n_later, 0)
        fit.refit(loop, stage, int(share * n_useful))
    settle_level(loop.best, fit)


def _start_again(loop: EpochLoop, fit: Fit) -> None:
    _clear_sums(loop.live)
    for model in loop.live:
        model.table.weights[:] = 0
        model.table.factors[:] = 0
    seen = np.flatnonzero(loop.live[0].table.counts)
    start_factors(loop.live, seen, l2_factor_std(fit.data.summary), fit.rng)
    loop.n_averaged = 0
    loop.n_passes = 0


def _calibrate_without_validation(run: Run, fit: Fit) -> None:
    data = fit.data
    models = run.loop.best
    seed = int(fit.rng.integers(2**53))
    scale = data.on_probe(posterior_scale, models, data.loss, run.posterior.samplers(), seed)
    for model in models:
        model.scale = scale
    if not fit.warm_start:
        data.on_probe(match_means, models, data.loss, data.summary.means).store(models)
