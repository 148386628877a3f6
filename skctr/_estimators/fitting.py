"""The course of a classifier's or regressor's fit, once its rows are encoded."""

import math
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from .._kernels.losses import HINGE, SQUARED
from .._kernels.optimisers import FACTOR_SUM, FIRST_SUM, WEIGHT
from .._training.calibration import Correction
from .._training.epochs import Epochs, History, new_history
from .._training.growth import discount_sums, draw_factors, fill_unknowns, scatter_factors
from .._training.priors import Heft, LearnedPriors, first_precision, set_decays
from .._training.recipe import Recipe
from .._training.trainers import Trainer
from .._training.weights import Weights
from .base import Model
from .targets import Task
from .workload import Summary, Visits, Workload

ENTRY_BUDGET = 3.2e8  # max_iter="auto" allows as many epochs as visit this many entries
RIVAL_ROWS = range(10_000, 300_000)  # enough to compare two fits, and few enough to afford both
RIVAL_HANDICAP = 1.01  # a smaller lead on the held-out rows is likely to be chance
MOST_CHECKS = 8  # in an epoch


class Fitting(Model):
    alpha: float | str
    l1: float
    solver: str

    @property
    def _task(self) -> Task:
        raise NotImplementedError

    def _add_network(self, weights: Weights, rng: np.random.Generator) -> None:
        """Models with a network create it here."""

    def _pretrain(self, work: Workload, trainers: list[Trainer]) -> None:
        """Models with a network find their first embeddings here."""

    def _start(self, summary: Summary, rng: np.random.Generator) -> None:
        """Create weights that predict the mean target."""
        self._heads, loss = self._new_heads(len(summary.means)), self._task.loss
        self.history_, self.n_iter_ = new_history(), 0
        for weights, mean in zip(self._heads, summary.means, strict=True):
            odds = mean / (1 - mean) if 0 < mean < 1 and loss != HINGE else 1
            weights.bias[0, WEIGHT] = mean if loss == SQUARED else np.log(odds)
            self._add_network(weights, rng)

    def _add_visits(self, visits: Visits, afresh: bool = False) -> np.ndarray:
        for weights in self._heads:
            if afresh:
                weights.visits[:], weights.n_seen = 0, 0.0
            weights.visits[visits.features] += visits.counts
            weights.n_seen += visits.total
        return visits.features

    def _n_epochs(self, summary: Summary) -> int:
        if self.max_iter != "auto":
            return int(self.max_iter)
        return int(np.clip(ENTRY_BUDGET / max(summary.n_entries, 1), 3, 100))

    def _recipe(self, summary: Summary, precision: float | None = None) -> Recipe:
        """Resolve the settings. `precision` is the factors' first prior, if priors are learned."""
        energy = summary.energy
        recipe = self._base_recipe(0.6 / energy**0.5, min(0.15, 1 / energy))
        if self.solver == "sgd":
            recipe = replace(recipe, adaptive=False, rate=0.2 / energy, factor_rate=0.2 / energy)
        elif precision:  # a step in the factors is in proportion to their expected size
            # Unbounded slopes call for shorter steps, the more so as more fields move at once.
            stride = max(0.36, 0.85 / energy**0.5) if self._task.loss == SQUARED else 0.6
            factor_rate = stride / precision**0.5
            grace = min(12, self._n_epochs(summary) // 2)
            recipe = replace(
                recipe,
                rate=min(0.4, 1.2 / energy**0.5),
                factor_rate=factor_rate,
                cools=True,
                averages=True,
                grace=grace,
            )
        l1 = float(self.l1) if self.solver == "ftrl" else 0.0
        return replace(recipe, l1=l1, report=self._task.report, **self._stated_rates())

    def _stated_rates(self) -> dict[str, Any]:
        return (
            {}
            if self.learning_rate == "auto"
            else dict.fromkeys(("rate", "factor_rate"), float(self.learning_rate))
        )

    def _plain_trainers(
        self,
        work: Workload,
        touched: np.ndarray,
        rng: np.random.Generator,
        loose: bool = False,
        **manner: Any,
    ) -> list[Trainer]:
        """Prepare the touched features for training under an L2 penalty.

        `loose` factors start large and are hardly penalised, so that they can memorise pairs.
        """
        energy = work.summary.energy
        auto = np.array([energy**0.5, (0.03 if loose else 1.5) * energy])
        spread = (1.5 if loose else 1.0) * min(0.1, 0.7 / energy)
        heft: Any = 1.0
        if work.weighted:
            heft = (work.visits(work.chosen).counts / work.visits(work.chosen, 0).counts)[:, None]
        for weights in self._heads:
            # A stream's new ids start as copies of one feature, and copies would learn alike.
            untrained = (
                touched[weights.records[touched, FACTOR_SUM] == FIRST_SUM]
                if weights.n_factors
                else touched[:0]
            )
            scatter_factors(weights, untrained, spread, rng)
            penalties = auto if self.alpha == "auto" else float(self.alpha) * weights.n_seen
            set_decays(weights, touched, heft * penalties)
        return work.trainers(self._heads, replace(self._recipe(work.summary), **manner), rng)

    def _trainers_with_priors(
        self, work: Workload, touched: np.ndarray, rng: np.random.Generator
    ) -> list[Trainer]:
        summary, families, regression = (
            work.summary,
            self.encoder_._families(),
            self._task.loss == SQUARED,
        )
        curvatures = (
            np.ones_like(summary.means) if regression else summary.means * (1 - summary.means)
        )
        visits = self._heads[0].visits[: len(families)]
        precision = first_precision(
            self._heads[0], visits, summary.energy, curvatures.min(), regression
        )
        heft = Heft()
        if work.weighted:
            every = np.append(work.chosen, work.held)
            (features, counts, _), (_, sums, _), (_, squares, _) = (
                work.visits(every, power) for power in range(3)
            )
            heft = Heft(np.ones(len(families), np.float32), np.ones((len(families), 1), np.float32))
            heft.mean[features], heft.per_energy[features, 0] = sums / counts, sums / squares
        warm_up = int(np.clip(self._n_epochs(summary) // 4, 1, 7))
        trainers = work.trainers(self._heads, self._recipe(summary, precision), rng)
        for trainer, weights, curvature in zip(trainers, self._heads, curvatures, strict=True):
            draw_factors(weights, touched, 0.1 * max(warm_up, 3) / precision**0.5, rng)
            start = summary.energy, curvature, precision
            trainer.priors = LearnedPriors(weights, families, regression, *start, heft, warm_up)
        return trainers

    def _train(self, work: Workload, rng: np.random.Generator) -> None:
        if self.alpha != "auto" or self._task.loss == HINGE or self.solver == "sgd":
            touched = self._add_visits(work.visits(work.chosen), afresh=True)
            epochs, _ = self._run(work, self._heads, self._plain_trainers(work, touched, rng))
            self._adopt(epochs)
            return
        rival = self._try_rival(work, rng)
        to_beat = min(rival["validation_loss"], default=np.inf) * RIVAL_HANDICAP
        if not self._train_with_priors(work, to_beat, rng):
            self._refit_rival(work, rival, rng)

    def _train_with_priors(self, work: Workload, to_beat: float, rng: np.random.Generator) -> bool:
        """Return whether the fit was completed. It is dropped if it validates above `to_beat`."""
        touched = self._add_visits(work.visits(work.chosen), afresh=True)
        trainers = self._trainers_with_priors(work, touched, rng)
        if work.validation and not self.n_iter_:
            self._pretrain(work, trainers)
        epochs, corrections = self._run(work, self._heads, trainers)
        if epochs.best_loss > to_beat:
            return False
        if len(work.held):
            corrections = self._give_back(work, epochs, corrections)
        elif not work.validation:
            samplers = [trainer.priors.sampler() for trainer in trainers if trainer.priors]
            seed = int(rng.integers(2**53))
            corrections = work.on_probe(self._task.from_posterior, epochs.best, samplers, seed)
        self._adopt(epochs)
        for weights, correction in zip(self._heads, corrections, strict=True):
            weights.rescale(correction.scale, correction.shift)
            discount_sums(weights, 1 / epochs.n_epochs)  # so that a later partial_fit still moves
        return True

    def _adopt(self, epochs: Epochs) -> None:
        self._heads, self.history_ = epochs.finish(), epochs.history
        self.n_iter_ = math.ceil(epochs.history["epoch"][-1])
        self._fill_unknowns()

    def _rival_trainers(
        self, work: Workload, units: np.ndarray, rng: np.random.Generator
    ) -> list[Trainer]:
        touched = self._add_visits(work.visits(units))
        rates = {"factor_rate": self._recipe(work.summary).factor_rate / 2} | self._stated_rates()
        return self._plain_trainers(
            work, touched, rng, loose=True, cools=True, averages=True, **rates
        )

    def _try_rival(self, work: Workload, rng: np.random.Generator) -> History:
        """Try a weak L2 penalty with early stopping, where that is worth it, and return its course.

        Learned priors prune the factors where the interactions lie in pairs of rare ids, which
        plain training can still memorise. The weights are not kept, to save their memory.
        """
        has_pairs = self._block != "linear" and not self._heads[0].network
        comparable = work.validation and work.summary.n_rows in RIVAL_ROWS and not self.n_iter_
        if not (has_pairs and comparable):
            return new_history()
        trainers = self._rival_trainers(work, work.chosen, rng)
        history = self._run(work, self._heads, trainers)[0].history
        self._start(work.summary, rng)
        return history

    def _refit_rival(self, work: Workload, history: History, rng: np.random.Generator) -> None:
        """Train the rival on all the rows, for as many epochs as validated best."""
        self._start(work.summary, rng)
        every, best = np.append(work.chosen, work.held), np.argmin(history["validation_loss"])
        epochs = Epochs(self._heads, self._rival_trainers(work, every, rng), rng)
        epochs.run(every, self._heads[0].n_seen, int(best) + 1, None)
        epochs.history = history
        self._adopt(epochs)

    def _run(
        self, work: Workload, heads: list[Weights], trainers: list[Trainer]
    ) -> tuple[Epochs, list[Correction]]:
        """Train with early stopping. Also return the corrections that go with the best weights."""
        epochs = Epochs(heads, trainers, trainers[0].rng, can_stop=self.early_stopping is not False)
        untrained, corrections = (
            self._untrained_unknowns(self._heads[0]),
            [Correction()] * len(epochs.live),
        )

        def validate(heads: list[Weights]) -> float:
            fill_unknowns(heads, untrained)
            variances = [trainer.priors.variance for trainer in epochs.trainers if trainer.priors]
            loss, found = work.on_validation(self._task.validate, heads, variances)
            if loss < epochs.best_loss:
                corrections[:] = found
            return loss

        n_parts = -(-work.summary.n_rows // epochs.recipe.rows_per_check) if work.validation else 1
        n_parts = min(n_parts, MOST_CHECKS, len(work.chosen))
        epochs.run(
            work.chosen,
            self._heads[0].n_seen,
            self._n_epochs(work.summary),
            validate if work.validation else None,
            n_parts,
        )
        return epochs, corrections

    def _give_back(
        self, work: Workload, epochs: Epochs, corrections: list[Correction]
    ) -> list[Correction]:
        """Train on with the held-out rows, under the priors found. Return new corrections."""
        means = work.on_probe(self._task.mean_predictions, epochs.best, corrections)
        self._add_visits(work.visits(work.held))
        for trainer in epochs.trainers:
            assert trainer.priors
            trainer.priors.freeze()
        n_epochs, history = max(int(0.6 * (epochs.n_epochs - 4)), 0), deepcopy(epochs.history)
        epochs.n_checks = min(epochs.n_checks, max(6, n_epochs // 3))  # so the average follows
        units = np.append(work.chosen, work.held) if n_epochs else work.held
        epochs.run(units, self._heads[0].n_seen, max(n_epochs, 1), None)
        epochs.history = history
        return work.on_probe(
            self._task.carry_over, epochs.best, corrections, means, work.summary.means
        )
