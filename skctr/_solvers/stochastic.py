"""What the stochastic solvers share: the course of a fit, and one pass over a chunk."""

import math
from abc import abstractmethod
from dataclasses import replace
from functools import partial

import numpy as np

from .. import _constants as constants
from .._data.dataset import Dataset, FeatureCounts, Summary
from .._kernels.encoding.orders import shuffled
from .._kernels.factors.optimisers import FACTOR_SUM, FIRST_SUM
from .._models.growth import fill_unknowns, perturb_factors, untrained_unknowns
from .._models.model import Model
from .._support.sampling import sample_indices
from .._support.threads import ThreadPool, lending_threads
from .._training.losses import Loss
from .._training.sample import Sample
from .._training.steps import Steps
from .calibration import Calibration, validate
from .epochs import EpochLoop, Evaluation, Regulariser, Stage, check_finite, run_pass
from .new_ids import NewIds, learn_from_newcomers, settle_tied_ids, settle_unknowns
from .progress import Monitor, Progress
from .solver import Result, Solver, add_counts, start_at_mean
from .warm_start import WarmStartPenalty


class Fit:
    """The working state of one fit."""

    def __init__(
        self,
        models: list[Model],
        data: Dataset,
        progress: Progress,
        n_threads: int,
        rng: np.random.Generator,
    ) -> None:
        self.data = data
        self.progress = progress
        self.n_threads = n_threads
        self.rng = rng
        self.n_earlier_rows = models[0].table.n_rows
        start_at_mean(models, data)
        self.counts = data.feature_counts(data.train)
        add_counts(models, self.counts, data.novelty)
        self.untrained = untrained_unknowns(models[0].table, data.space)
        self.warm_start = WarmStartPenalty(models, self.counts) if self.n_earlier_rows else None
        self.new_ids = NewIds(models[0].table, data)
        self.scale_prior: tuple[float, float] | None = None  # see `validate`

    def loop(self, models: list[Model]) -> EpochLoop:
        loop = EpochLoop(
            models,
            self.data.trainer(models, self.n_threads, self.rng),
            self.progress,
            self.rng,
            evaluate=self._evaluate if self.data.validates else None,
            n_threads=self.n_threads,
            reported=self.data.loss.reported,
        )
        if self.warm_start:
            loop.keep_start()
        return loop

    def _evaluate(self, models: list[Model]) -> Evaluation:
        fill_unknowns(models, self.untrained)
        with self.new_ids.applied_to(models):
            evaluation, calibration = validate(
                self.new_ids.validation, models, self.data.loss, self.scale_prior, self.n_threads
            )
            calibration.store(models)
            check_finite(evaluation.loss)
            return evaluation.scored(self.progress.monitor.scorer, models)

    def with_warm_start(self, regulariser: Regulariser | None) -> Regulariser | None:
        return self.warm_start.around(regulariser) if self.warm_start else regulariser

    def run(self, loop: EpochLoop, stage: Stage, max_epochs: float = np.inf) -> int:
        return loop.run(stage, self.data.train, self.counts.total_weight, max_epochs)

    def add_held_rows(self, loop: EpochLoop) -> FeatureCounts:
        held = self.data.feature_counts(self.data.held)
        add_counts(loop.live, held, self.data.novelty)
        return held

    def refit(self, loop: EpochLoop, stage: Stage, n_epochs: int = 0) -> None:
        """Go on from the best models: once over the held rows, and then over all the rows."""
        n_epochs = min(n_epochs, self.progress.epochs_left)
        loop.restart_from_best()
        held_stage = replace(stage, steps=stage.steps.scaled(constants.HELD_RATE))
        with ThreadPool(self.n_threads) as threads:
            loop.learn(held_stage, shuffled(self.data.held, self.rng), threads)
        loop.n_averaged = n_epochs  # a shorter memory, so that the average follows the refit
        if n_epochs:
            self.run_on_all(loop, stage, n_epochs)
        else:
            loop.check(stage, validates=False)

    def run_on_all(self, loop: EpochLoop, stage: Stage, n_epochs: int) -> None:
        units = np.append(self.data.train, self.data.held)
        loop.run(stage, units, self.data.summary.total_weight, n_epochs, validates=False)


class StochasticSolver(Solver):
    """`fit` and `partial_fit` do what every such solver does, around a subclass's hooks."""

    def fit(
        self, models: list[Model], data: Dataset, monitor: Monitor, rng: np.random.Generator
    ) -> Result:
        progress = Progress(self.epoch_budget(data.summary), monitor)
        with progress, lending_threads(self.n_threads):
            fit = Fit(models, data, progress, self.n_threads, rng)
            progress.finish = partial(self._prepare_for_new_ids, data, fit.new_ids)
            loop = self.train(models, fit)
            models = loop.finish()
        if self.learning_rate:
            excess_loss = data.on_probe(_excess_loss, models, data.loss, data.summary)
            if excess_loss > 1.2:
                raise ValueError(
                    "Training diverged, and ended worse than a constant. Lower learning_rate."
                )
        self._prepare_for_new_ids(data, fit.new_ids, models)
        return Result(models, progress.history, progress.n_epochs)

    def _prepare_for_new_ids(self, data: Dataset, new_ids: NewIds, models: list[Model]) -> None:
        fill_unknowns(models, untrained_unknowns(models[0].table, data.space))
        new_ids.apply(models)
        if self.alpha is None:
            settle_unknowns(models, data)
        settle_tied_ids(models, data)

    def partial_fit(
        self, models: list[Model], data: Dataset, n_earlier_chunks: int, rng: np.random.Generator
    ) -> float:
        """Learn from a chunk once, in place, and return its training loss."""
        start_at_mean(models, data)
        counts = data.feature_counts(data.train)
        add_counts(models, counts, data.novelty)
        mean_loss = self.learn_chunk(models, data, counts, rng)
        # `end_chunk` visits every feature, so small chunks skip it in turn. Visiting eight features
        # takes about as long as learning from one entry.
        interval = math.ceil(data.space.n_features / (8 * data.summary.n_entries + 1))
        if n_earlier_chunks % interval == 0:
            self.end_chunk(models, data, mean_loss)
        learn_from_newcomers(models, data.space, counts)
        settle_tied_ids(models, data)
        return data.loss.reported(mean_loss)

    @abstractmethod
    def train(self, models: list[Model], fit: Fit) -> EpochLoop:
        """Run the stages of a fit, and return the loop that holds its best models."""

    @abstractmethod
    def learn_chunk(
        self, models: list[Model], data: Dataset, counts: FeatureCounts, rng: np.random.Generator
    ) -> float:
        """Make one pass over rows that the models have counted, and return their mean loss."""

    def end_chunk(self, models: list[Model], data: Dataset, mean_loss: float) -> None:
        """Do the work on whole tables that a stream needs now and then."""
        fill_unknowns(models, untrained_unknowns(models[0].table, data.space))

    def one_pass(
        self,
        models: list[Model],
        data: Dataset,
        steps: Steps,
        anneals: bool,
        rng: np.random.Generator,
    ) -> float:
        """Go over a chunk in random order, and return its mean loss."""
        trainer = data.trainer(models, self.n_threads, rng)
        with ThreadPool(self.n_threads) as threads:
            summed = run_pass(trainer, shuffled(data.train, rng), steps, anneals, threads)
        return summed / data.summary.total_weight

    def stopping(self, stage: Stage, summary: Summary) -> Stage:
        """Add the user's stopping rule to a stage."""
        least_epochs = min(constants.MIN_UPDATES / summary.n_rows, constants.MOST_AUTO_EPOCHS)
        warm_up = max(stage.warm_up, least_epochs - self.patience)
        patience = self.patience if self.can_stop else np.inf
        stage = replace(stage, patience=patience, tol=self.tol, warm_up=warm_up, obeys_scoring=True)
        if not self.network:
            return stage
        n_checks = min(summary.n_rows // constants.ROWS_PER_CHECK + 1, constants.MAX_CHECKS)
        return replace(stage, checks_per_epoch=n_checks)

    def l2_rates(self, data: Dataset) -> tuple[float, float]:
        """Return the learning rates of the weights and of the factors, under a fixed penalty."""
        norm = data.summary.squared_norm
        if self.optimiser == "sgd":
            return constants.SGD_RATE / norm, constants.SGD_RATE / norm
        return constants.LINEAR_RATE / norm**0.5, min(constants.L2_FACTOR_RATE, 1 / norm)


def l2_factor_std(summary: Summary) -> float:
    return min(constants.L2_FACTOR_STD, 0.7 / summary.squared_norm)


def start_factors(
    models: list[Model], features: np.ndarray, std: float, rng: np.random.Generator
) -> None:
    """Set untrained factors apart: a stream's new ids start as copies, and would learn alike."""
    for model in models:
        table = model.table
        if table.n_factors:
            is_untrained = table.records[features, FACTOR_SUM] == FIRST_SUM
            perturb_factors(table, features[is_untrained], std, rng)


def _excess_loss(sample: Sample, models: list[Model], loss: Loss, summary: Summary) -> float:
    """Return the models' loss over that of the mean target, on rows that they have learned from."""
    sample = sample.take(sample_indices(len(sample.y), 2000))
    intercepts = loss.link(summary.means) - summary.mean_offset
    scores = Calibration.of(models)(sample.raw_scores(models))
    constant_scores = np.broadcast_to(intercepts[:, None], scores.shape)
    weights = sample.full_weights
    fitted_loss = weights @ loss.row_losses(sample.with_offsets(scores), sample.y)
    constant_loss = weights @ loss.row_losses(sample.with_offsets(constant_scores), sample.y)
    return fitted_loss / (constant_loss + 5 * weights.mean())
