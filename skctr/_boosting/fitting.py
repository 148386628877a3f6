"""The course of a fit: try the later stages with some rows set aside, then fit them on all rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from tqdm import tqdm

from .._support.threads import ThreadPool
from .._training.losses import Loss
from . import constants
from .booster import TreeSettings
from .correction import Correction
from .first_stage import is_clear_gain
from .objectives import ObjectiveMaker
from .rowset import Rowset
from .selection import CrossChoice, ViewChoice, choose_crosses
from .stages import Role, StageFit
from .statistics import Folds
from .trial import Trial

_TRAIN_LOSS_ROWS = 2000


class Watcher(NamedTuple):
    """How the caller follows the trees."""

    # Takes a trial's number, its held rows and its correction. Higher is better.
    scorer: Callable[[int, Rowset, Correction], float] | None = None
    # Takes a check's record, a trial's fit and a way to get its best correction. True means stop.
    callback: Callable[[dict[str, float], StageFit, Callable[[], Correction]], object] | None = None


class TreeChoice(NamedTuple):
    """Which trees to keep, and what share of their change to the scores."""

    role: Role
    n_rounds: int
    share: float
    changes: list[np.ndarray]  # the whole of it, for each trial's held rows
    level: float = 0.0  # that is added to every score

    @classmethod
    def none(cls, n_trials: int) -> Self:
        return cls(Role.STACKED, 0, 0.0, [np.zeros(1)] * n_trials)

    @classmethod
    def of(cls, trials: list[Trial], role: Role, n_rounds: int) -> Self:
        """Return the usual share of the trees that the trials have now."""
        changes = [trial.tree_changes(role) for trial in trials]
        return cls(role, n_rounds, constants.TREE_SHARE, changes)

    def correction(self, fit: StageFit) -> Correction:
        correction = fit.correction(self.role, self.n_rounds, self.share)
        return replace(correction, intercepts=correction.intercepts + self.level)

    def losses(self, trials: list[Trial]) -> list[np.ndarray]:
        pairs = zip(trials, self.changes, strict=True)
        return [trial.losses(self.share * changes + self.level) for trial, changes in pairs]


class Race:
    """The validation losses of the roles that may still win, check by check."""

    def __init__(self) -> None:
        self.losses: dict[Role, list[float]] = {role: [] for role in Role}

    def observe(self, losses: dict[Role, float]) -> tuple[Role, float]:
        """Return the leading role, and its loss with any handicap."""
        for role, loss in losses.items():
            handicap = constants.APART_LEAD * loss if role is Role.APART else 0.0
            self.losses[role].append(loss + handicap)
        leader = min(losses, key=lambda role: self.losses[role][-1])
        leading_loss = self.losses[leader][-1]
        for role in losses:
            curve = self.losses[role]
            if role is leader or len(curve) * constants.TREES_PER_CHECK < constants.TREE_PATIENCE:
                continue
            # Past its first rounds, a sequence gains less from doubling than it did the last time.
            last_gain = curve[len(curve) // 2 - 1] - curve[-1]
            if curve[-1] - last_gain > leading_loss:
                del self.losses[role]
        return leader, leading_loss


@dataclass
class LaterFit:
    views: ViewChoice
    loss: Loss  # the first stage's
    make_objective: ObjectiveMaker
    in_blocks: bool
    are_unlike: bool  # see `Folding`
    is_informative: bool  # the first stage has found something
    max_crosses: int
    max_trees: int
    tree_settings: TreeSettings
    watcher: Watcher
    rng: np.random.Generator
    threads: ThreadPool
    bar: tqdm
    stage_losses: dict[str, float] = field(default_factory=dict)
    records: list[dict[str, float]] = field(default_factory=list)  # of the trees' checks
    interrupted: bool = False

    def run(
        self, splits: list[tuple[Rowset, Rowset]], whole: Rowset | None
    ) -> tuple[StageFit, Correction]:
        """Validate on each pair of training and held rows, and then fit the `whole` rows.

        Without those, the first trial is the result.
        """
        trials = self._try_crosses(splits)
        first = trials[0].fit
        best = TreeChoice.none(len(trials))
        if self.max_trees and (self._needs_trees or _have_events(trials)):
            boosted = self._try_trees(trials)
            if not self.interrupted:
                boosted = boosted._replace(share=self._tree_share(trials, boosted))
            if boosted.share:
                best = boosted._replace(level=self._restored_level(trials, boosted))
        self.stage_losses["trees"] = self._reported(trials, best.losses(trials))
        if whole is None or self.interrupted:
            return first, best.correction(first)

        choice = first.choice
        del trials, first  # whose bins would double the memory
        splits.clear()
        final = self._fit(whole, choice)
        best = best._replace(n_rounds=self._final_rounds(best.n_rounds))
        if best.n_rounds:
            final.start_trees(self.tree_settings, [best.role], self.rng)
            self.bar.reset(best.n_rounds)
            for _ in range(best.n_rounds):
                final.sequences[best.role].booster.grow(1)
                self.bar.update()
        return final, best.correction(final)

    @property
    def _needs_trees(self) -> bool:
        """Only trees can learn a monotonic number, and the user has said that it has an effect."""
        return bool(self.views.signs.any())

    def _final_rounds(self, n_validated: int) -> int:
        return min(int(constants.MORE_TREES * n_validated), self.max_trees)

    def _fit(self, rowset: Rowset, choice: CrossChoice | None) -> StageFit:
        """Fit the effects of these crosses or, with None, of those that a search finds."""
        folds = Folds(rowset.log, rowset.folds, self.in_blocks)
        if choice is None:
            choice = choose_crosses(self.views, rowset, folds, self.max_crosses, self.threads)
        return StageFit(self.views, choice, rowset, folds, self.make_objective, self.threads)

    def _try_crosses(self, splits: list[tuple[Rowset, Rowset]]) -> list[Trial]:
        """Return a trial for each split, with effects only if those help."""

        def trial_of(training: Rowset, held: Rowset, choice: CrossChoice | None) -> Trial:
            return Trial(self._fit(training, choice), held, self.make_objective)

        self.bar.set_description("crosses")
        trials = [trial_of(training, held, None) for training, held in splits]
        before = [trial.first_losses() for trial in trials]
        after = [trial.losses() for trial in trials]
        if not (_have_events(trials) and self._is_clear_gain(before, after)):
            after = before
            choices = [trial.fit.choice.without_effects() for trial in trials]
            trials = [
                trial_of(*split, choice) for split, choice in zip(splits, choices, strict=True)
            ]
        self.stage_losses["first_stage"] = self._reported(trials, before)
        self.stage_losses["crosses"] = self._reported(trials, after)
        return trials

    def _try_trees(self, trials: list[Trial]) -> TreeChoice:
        """Grow trees in each role until the best stall. Return the point with the lowest loss."""
        for trial in trials:
            trial.fit.start_trees(self.tree_settings, list(Role), self.rng)
            trial.follow_trees()
        first = trials[0].fit
        watched_rows = first.rowset.sample(_TRAIN_LOSS_ROWS)
        watched = self.make_objective(first.rowset.take(watched_rows).outcomes)
        self.bar.set_description("trees")
        self.bar.reset(self.max_trees)

        best = TreeChoice.none(len(trials))
        race = Race()
        least_loss = np.inf
        best_merit = -np.inf
        n_rounds = n_useful = 0
        while n_rounds < self._final_rounds(n_useful + constants.TREE_PATIENCE):
            n_more = min(constants.TREES_PER_CHECK, self.max_trees - n_rounds)
            sequences = [trial.fit.sequences[role] for trial in trials for role in race.losses]
            self.threads.run([partial(booster.grow, n_more) for booster, _, _ in sequences])
            n_rounds += n_more
            self.bar.update(n_more)

            choices = {role: TreeChoice.of(trials, role, n_rounds) for role in race.losses}
            losses = {
                role: self._reported(trials, choices[role].losses(trials)) for role in choices
            }
            leader, loss = race.observe(losses)
            current = choices[leader]
            if loss < least_loss:
                least_loss = loss
                best = current
            scores = first.sequences[leader].booster.scores
            train_loss = watched.losses(scores[:, watched_rows]).sum()
            record = {
                "epoch": float(n_rounds),
                "train_loss": watched.reported(train_loss / watched.total_weight, self.loss),
                "validation_loss": losses[leader],
            }
            merit = -loss
            if self.watcher.scorer:
                merit = record["validation_score"] = self._score(trials, current)
            if merit > best_merit + constants.TREE_TOL * abs(merit):
                best_merit = merit
                n_useful = n_rounds

            self.records.append(record)
            best_so_far = partial(best.correction, first)
            if self.watcher.callback and self.watcher.callback(record, first, best_so_far):
                self.interrupted = True
                break
        return best

    def _score(self, trials: list[Trial], choice: TreeChoice) -> float:
        assert self.watcher.scorer
        scores = [
            self.watcher.scorer(at, trial.held, choice.correction(trial.fit))
            for at, trial in enumerate(trials)
        ]
        return float(np.mean(scores))

    def _tree_share(self, trials: list[Trial], choice: TreeChoice) -> float:
        """Return how much of the trees' change to keep, which is 0 if they do not help."""
        are_doubtful = not (self.is_informative or self._needs_trees)
        without = choice._replace(share=0.0)
        if are_doubtful and not self._is_clear_gain(without.losses(trials), choice.losses(trials)):
            return 0.0
        return self._likely_share(trials, lambda share: choice._replace(share=share))

    def _restored_level(self, trials: list[Trial], choice: TreeChoice) -> float:
        """Return what to add to the scores, so that the trees keep the held rows' total.

        Trees that fit noise move the mean onto the training rows that had events, and so away from
        new rows. A few held events cannot measure that loss, but the scores alone can.
        """
        before = np.hstack([trial.crossed for trial in trials])
        after = before + choice.share * np.hstack(choice.changes)
        weights = np.concatenate([trial.objective.weights for trial in trials])
        level = self.loss.lost_level(before, after, weights)
        if not level:
            return 0.0
        # The trees may be right to change the total, which the held labels would then show.
        return level * self._likely_share(trials, lambda part: choice._replace(level=part * level))

    def _likely_share(self, trials: list[Trial], keeping: Callable[[float], TreeChoice]) -> float:
        """Return how much of a change to keep. `keeping` gives the choice with a share of it."""
        none, half, whole = (keeping(share).losses(trials) for share in (0, 0.5, 1))
        return min(map(likely_share, *map(self._by_future, (none, half, whole))))

    def _is_clear_gain(self, before: list[np.ndarray], after: list[np.ndarray]) -> bool:
        """Tell whether a stage clearly lowers the losses of the held rows."""
        # Where the first stage finds nothing, a small gain is likely to be chance.
        standard_errors = constants.STAGE_LEAD if self.is_informative else constants.LONE_LEAD
        gains = [old - new for old, new in zip(before, after, strict=True)]
        return all(is_clear_gain(part, standard_errors) for part in self._by_future(gains))

    def _by_future(self, by_trial: list[np.ndarray]) -> list[np.ndarray]:
        """Join the trials' rows, unless they stand for different futures."""
        return by_trial if self.are_unlike else [np.concatenate(by_trial)]

    def _reported(self, trials: list[Trial], losses: list[np.ndarray]) -> float:
        total_weight = sum(trial.objective.total_weight for trial in trials)
        mean_loss = sum(part.sum() for part in losses) / max(total_weight, 1e-300)
        return trials[0].objective.reported(float(mean_loss), self.loss)


def _have_events(trials: list[Trial]) -> bool:
    """Without a few clicks among the held rows, any step toward "no click" looks like a gain."""
    targets = np.hstack([trial.held.outcomes.targets for trial in trials])
    is_event = (targets != np.median(targets, axis=1, keepdims=True)).any(axis=0)
    return bool(np.count_nonzero(is_event) >= constants.STOPPING_EVENTS)


def likely_share(none: np.ndarray, half: np.ndarray, whole: np.ndarray) -> float:
    """Return how much of a change to keep, from the rows' losses with none, half and all of it.

    The summed loss is near the parabola `a s^2 / 2 - b s`. So the best share s is `b / a`, with the
    variance `var(b) / a^2`. A normal prior steadies that on few rows. The result is the posterior's
    mean, or 0 if that is within a standard deviation of 0.
    """
    gains = 4 * (none - half) - (none - whole)  # each row's part of b
    # A loss that is straighter than that, as a quantile's is, is lowest at an end.
    a = max(4 * (none - 2 * half + whole).sum(), abs(gains.sum()))
    variance = len(gains) * gains.var() + 1e-30
    prior_precision = constants.TREE_SHARE_STD**-2
    precision = a**2 / variance + prior_precision
    mean = (a * gains.sum() / variance + constants.TREE_SHARE * prior_precision) / precision
    return min(float(mean), 1.0) if mean > precision**-0.5 else 0.0
