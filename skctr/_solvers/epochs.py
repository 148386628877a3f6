"""The loop over epochs that every fit shares, with its averaging and its stopping rule."""

import copy
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from .. import _constants as constants
from .._kernels.dense import blend
from .._kernels.encoding.orders import shuffled
from .._kernels.factors.optimisers import WEIGHT
from .._models.model import Model
from .._support.threads import ThreadPool, in_parts
from .._training.steps import PhasedTrainer, Sampler, Steps, Trainer
from .progress import Progress


def check_finite(*values: Any) -> None:
    if not all(np.isfinite(value) for value in values):
        raise ValueError("Training diverged. Lower learning_rate, or use an adaptive solver.")


class Evaluation(NamedTuple):
    loss: float
    # Each held row's or query's share of `loss`, for the standard error of a difference.
    shares: np.ndarray
    effective_share: float = 1.0  # of their number, that weighted rows are worth (Kish, 1965)
    score: float | None = None  # by the user's `scoring`, where higher is better

    def scored(
        self, scorer: Callable[[list[Model]], float] | None, models: list[Model]
    ) -> "Evaluation":
        return self._replace(score=float(scorer(models))) if scorer else self

    @property
    def n_rows(self) -> float:
        return self.effective_share * len(self.shares)

    @property
    def extra_errors(self) -> float:
        """Standard errors to add to any margin, since few rows estimate the error itself badly."""
        return (constants.SMALL_VALIDATION / self.n_rows) ** 2

    def standard_error(self, other: "Evaluation") -> float:
        return float((self.shares - other.shares).std() * len(self.shares) ** 0.5)


class Regulariser(Protocol):
    """What a stage does between passes."""

    def samplers(self) -> tuple[Sampler | None, ...]:
        """Return each model's noise for the next pass."""

    def end_epoch(self, estimates: list[Model], mean_loss: float) -> None:
        """Learn from the best estimates so far, and change the live models for the next epoch."""


@dataclass(frozen=True)
class Stage:
    steps: Steps
    _: KW_ONLY
    patience: float = np.inf  # stalls in a row after which to stop
    patient_share: float = 0.0  # of the checks so far, if that is more
    tol: float = 0.0  # a check that gains less than this share of the loss is a stall
    warm_up: float = 0  # checks before a stall counts
    # A check that is worse than the best by fewer standard errors than this is still taken in.
    accepted_errors: float = 0.0
    # The share of the loss that doubling the epochs must gain. The least relative improvement at
    # check k is this over k. The stage ends when the shortfalls add up to `constants.SLACK`.
    least_gain: float = 0.0
    obeys_scoring: bool = False  # the user's score, if any, tells the stalls in place of the loss
    anneals: bool = False
    averages: bool = False
    checks_per_epoch: int = 1
    regulariser: Regulariser | None = None


def run_pass(
    trainer: Trainer, order: np.ndarray, steps: Steps, anneals: bool, threads: ThreadPool
) -> float:
    """Learn from the units in `order`, and return their summed loss."""
    schedule = constants.ANNEALING if anneals else [(1.0, 1.0)]
    phases = [(share, steps.scaled(rate_scale)) for share, rate_scale in schedule]
    if isinstance(trainer, PhasedTrainer):
        summed = trainer.run_phases(order, phases)
    else:
        summed = 0.0
        start = 0
        with np.errstate(all="ignore"):
            for share, phase_steps in phases:
                end = round(share * len(order))
                if end > start:
                    summed += trainer.run(order[start:end], phase_steps, threads)
                start = end
    check_finite(summed)
    return summed


def move(targets: list[Model], sources: list[Model], share: float) -> None:
    """Move the targets' parameters this share of the way to the sources'."""
    for target, source in zip(targets, sources, strict=True):
        for moved, goal in zip(target.arrays(), source.arrays(), strict=True):
            in_parts(partial(_move, moved.reshape(-1), goal.reshape(-1), share), moved.size)


def _move(target: np.ndarray, source: np.ndarray, share: float, part: slice) -> None:
    if share == 1:
        target[part] = source[part]
    else:
        blend(target[part], source[part], np.float32(share))


def _sum(array: np.ndarray) -> float:
    return sum(in_parts(lambda part: array.reshape(-1)[part].sum(dtype=float), array.size))


@dataclass
class StoppingRule:
    """Follows the checks of one stage."""

    stage: Stage
    to_beat: float  # the lowest loss so far, or minus the highest of the user's scores
    n_checks: int = 0
    n_stalls: int = 0  # in a row
    shortfall: float = 0.0  # of the gains, against `stage.least_gain`

    def observe(self, record: dict[str, float]) -> None:
        stage = self.stage
        loss = record["validation_loss"]
        if stage.obeys_scoring and "validation_score" in record:
            loss = float(np.nan_to_num(-record["validation_score"], nan=1e300))
        self.n_checks += 1
        if self.n_checks <= stage.warm_up:  # the priors still move, so a low loss may be luck
            self.to_beat = loss
            return
        gain = (self.to_beat - loss) / max(abs(loss), 1e-300)
        self.to_beat = min(loss, self.to_beat)
        self.n_stalls = 0 if gain > stage.tol else self.n_stalls + 1
        least_gain = stage.least_gain / (self.n_checks + 1)
        self.shortfall = max(self.shortfall + least_gain - max(gain, 0), 0)

    @property
    def is_met(self) -> bool:
        patience = max(self.stage.patience, self.stage.patient_share * self.n_checks)
        return self.n_stalls >= patience or self.shortfall > constants.SLACK


class EpochLoop:
    """Trains the `live` models through stages, and holds one copy of the `best` so far.

    In a stage that averages, that copy is a running average of the live models (Polyak and
    Juditsky, 1992). It takes in a check unless validation says that this made it worse.
    """

    def __init__(
        self,
        live: list[Model],
        trainer: Trainer,
        progress: Progress,
        rng: np.random.Generator,
        evaluate: Callable[[list[Model]], Evaluation] | None = None,
        n_threads: int = 1,
        reported: Callable[[float], float] = float,
    ) -> None:
        """`evaluate` may set the calibration of the models that it is given."""
        self.live = live
        self.best = live  # until a stage needs a copy
        self.trainer = trainer
        self.progress = progress
        self.rng = rng
        self.evaluate = evaluate
        self.n_threads = n_threads
        self.reported = reported
        self.lowest: Evaluation | None = None
        self.n_averaged = 0
        self.n_passes = 0
        self.n_best_passes = 0  # those behind the lowest loss

    def keep_start(self) -> None:
        """Make the models as they are now the ones to beat."""
        self.best = [model.copy() for model in self.live]
        if self.evaluate:
            self.lowest, _ = self._evaluate(self.best)

    def fork(self, keep_best: bool) -> "EpochLoop":
        """Return a loop with no record yet, which goes on from the best models of this one."""
        self.restart_from_best()
        fork = copy.copy(self)
        fork.lowest = None
        fork.n_averaged = 0
        fork.n_passes = 0
        if keep_best:  # `run` then makes new copies for the fork, and leaves this loop's alone
            fork.best = self.live
        return fork

    def beats(self, other: "EpochLoop", n_standard_errors: float) -> bool:
        if not self.lowest or not other.lowest:
            return bool(self.lowest)
        n_errors = n_standard_errors + self.lowest.extra_errors
        margin = n_errors * self.lowest.standard_error(other.lowest)
        return self.lowest.loss + margin < other.lowest.loss

    def restart_from_best(self) -> None:
        """Give the live models the best ones' parameters. They keep their own optimiser state."""
        for live, best in zip(self.live, self.best, strict=True):
            state = live.table.records[:, WEIGHT + 1 :].copy()
            move([live], [best], 1)
            live.table.records[:, WEIGHT + 1 :] = state

    def run(
        self,
        stage: Stage,
        units: np.ndarray,
        total_weight: float,
        max_epochs: float = np.inf,
        validates: bool = True,
    ) -> int:
        """Go through the units until the stage stalls. Return how many checks it took in."""
        validates = validates and self.evaluate is not None
        if self.best is self.live and (validates or stage.averages):
            self.best = [model.copy() for model in self.live]
        n_parts = min(stage.checks_per_epoch, len(units)) if validates else 1
        to_beat = self.lowest.loss if self.lowest and self.lowest.score is None else np.inf
        rule = StoppingRule(stage, self.reported(to_beat))
        n_taken = 0
        with ThreadPool(self.n_threads) as threads:
            for _ in range(int(min(max_epochs, self.progress.epochs_left))):
                self.progress.n_epochs += 1
                self.n_passes += 1
                mean_loss = 0.0
                parts = np.array_split(shuffled(units, self.rng), n_parts)
                for n_done, order in enumerate(parts, 1):
                    loss = self.learn(stage, order, threads) / total_weight
                    mean_loss += loss
                    taken, record = self.check(stage, validates)
                    if taken:
                        n_taken += 1
                    if validates:
                        rule.observe(record)
                    epoch = self.progress.n_epochs - 1 + n_done / n_parts
                    progress = {"epoch": epoch, "train_loss": self.reported(loss * n_parts)}
                    self.progress.report(progress | record, self.best)
                    if rule.is_met or self.progress.interrupted:
                        return n_taken
                if stage.regulariser:  # an average that has stopped moving would mislead it
                    stage.regulariser.end_epoch(self.best if taken else self.live, mean_loss)
        return n_taken

    def learn(self, stage: Stage, order: np.ndarray, threads: ThreadPool) -> float:
        samplers = stage.regulariser.samplers() if stage.regulariser else ()
        # L1 acts on the sum over all passes, so it grows with them.
        steps = replace(stage.steps, samplers=samplers, l1=stage.steps.l1 * max(self.n_passes, 1))
        return run_pass(self.trainer, order, steps, stage.anneals, threads)

    def check(self, stage: Stage, validates: bool) -> tuple[bool, dict[str, float]]:
        """Offer the live models to the best. Return whether they were taken, and the record.

        To spare a third copy, an average takes its `share` of them in place, and undoes that if
        validation rejects it.
        """
        self.n_averaged += 1
        share = min(constants.AVERAGED_SHARE / (self.n_averaged + 2), 1) if stage.averages else 1
        if share < 1:
            move(self.best, self.live, share)
        candidates = self.best if share < 1 else self.live
        calibrations = [(model.scale, model.shift) for model in self.best]
        taken = True
        record = {"validation_loss": np.nan}
        if validates:
            evaluation, record = self._evaluate(candidates)
            taken = self._accepts(evaluation, stage)
            if taken:
                calibrations = [(model.scale, model.shift) for model in candidates]
        if share == 1 and taken and self.best is not self.live:
            move(self.best, self.live, 1)
        elif share < 1 and not taken:
            move(self.best, self.live, -share / (1 - share))  # back to where it was
        for model, calibration in zip(self.best, calibrations, strict=True):
            model.scale, model.shift = calibration
        return taken, record

    def _evaluate(self, models: list[Model]) -> tuple[Evaluation, dict[str, float]]:
        assert self.evaluate
        evaluation = self.evaluate(models)
        check_finite(evaluation.loss)
        record = {"validation_loss": self.reported(evaluation.loss)}
        if evaluation.score is not None:
            record["validation_score"] = evaluation.score
        return evaluation, record

    def _accepts(self, evaluation: Evaluation, stage: Stage) -> bool:
        """Note a check's loss, and tell whether it is the lowest or near enough."""
        lowest = self.lowest
        if lowest is None or evaluation.loss < lowest.loss:
            self.lowest = evaluation
            self.n_best_passes = self.n_passes
            return True
        n_errors = stage.accepted_errors + evaluation.extra_errors
        return evaluation.loss <= lowest.loss + n_errors * evaluation.standard_error(lowest)

    def finish(self) -> list[Model]:
        """Return the best models, with the live ones' training state."""
        for best, live in zip(self.best, self.live, strict=True):
            best.take_training_state(live)
            check_finite(*map(_sum, best.arrays()))
        return self.best
