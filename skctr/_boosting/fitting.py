"""The course of a fit: try the later stages with some rows set aside, then fit them on all rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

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
from .stages import StageFit
from .statistics import Folds
from .trial import Trial

_TRAIN_LOSS_ROWS = 10_000


class Watcher(NamedTuple):
    """How the caller follows the trees."""

    # Takes a trial's number, its held rows and its correction. Higher is better.
    scorer: Callable[[int, Rowset, Correction], float] | None = None
    # Takes a check's record, a trial's fit and a way to get its best correction. True means stop.
    callback: Callable[[dict[str, float], StageFit, Callable[[], Correction]], object] | None = None


class TreeChoice(NamedTuple):
    """How many rounds of trees to keep, what share of their change, and the trials' losses then."""

    n_rounds: int
    share: float
    losses: list[np.ndarray]


@dataclass
class LaterFit:
    views: ViewChoice
    loss: Loss  # the first stage's
    make_objective: ObjectiveMaker
    in_blocks: bool
    are_unlike: bool  # see `Folding`
    standard_errors: float  # that a stage must gain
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
        best = TreeChoice(0, 0.0, [trial.losses() for trial in trials])
        most_cells = np.inf
        if self._max_rounds:
            most_cells = self._choose_most_cells(trials)
            self._start_trees(trials, most_cells, 1 if whole else constants.TREE_SEQUENCES)
            boosted = self._try_trees(trials)
            if self._helps(trials, best.losses, boosted.losses):
                best = boosted
        self.stage_losses["trees"] = self._reported(trials, best.losses)
        if whole is None or self.interrupted:
            return first, first.correction(best.n_rounds, best.share)

        choice = first.choice
        del trials, first  # whose bins would double the memory
        splits.clear()
        final = self._fit(whole, choice)
        n_rounds = min(int(best.n_rounds * constants.MORE_TREES), self._max_rounds)
        if n_rounds:
            self._grow_final_trees(final, most_cells, n_rounds)
        return final, final.correction(n_rounds, best.share)

    @property
    def _max_rounds(self) -> int:
        return self.max_trees // constants.TREE_SEQUENCES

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
        if not self._helps(trials, before, after):
            after = before
            choices = [trial.fit.choice.without_effects() for trial in trials]
            trials = [
                trial_of(*split, choice) for split, choice in zip(splits, choices, strict=True)
            ]
        self.stage_losses["first_stage"] = self._reported(trials, before)
        self.stage_losses["crosses"] = self._reported(trials, after)
        return trials

    def _start_trees(self, trials: list[Trial], most_cells: float, n_sequences: int) -> None:
        for trial in trials:
            trial.fit.start_trees(self.tree_settings, most_cells, self.rng.spawn(n_sequences))
            trial.follow_trees()

    def _choose_most_cells(self, trials: list[Trial]) -> float:
        """Race trees that see all the cells against trees that see only the commonest ones."""

        def loss_of_few_trees() -> float:
            n_rounds = min(constants.RACE_ROUNDS, self._max_rounds)
            self.threads.run([partial(trial.fit.boosters[0].grow, n_rounds) for trial in trials])
            return _total_loss(_best_share(trials, n_rounds))

        self._start_trees(trials, constants.MOST_CELLS, 1)
        if not any(trial.fit.drops_cells for trial in trials):
            return constants.MOST_CELLS
        without_rare = loss_of_few_trees()
        self._start_trees(trials, np.inf, 1)
        gain = without_rare - loss_of_few_trees()
        return np.inf if gain > constants.RARE_CELL_GAIN * without_rare else constants.MOST_CELLS

    def _try_trees(self, trials: list[Trial]) -> TreeChoice:
        """Grow the trials' trees until they stall, and return the point with the lowest loss."""
        boosters = [booster for trial in trials for booster in trial.fit.boosters]
        first = trials[0].fit
        watched_rows = first.rowset.sample(_TRAIN_LOSS_ROWS)
        watched = self.make_objective(first.rowset.take(watched_rows).outcomes)
        self.bar.set_description("trees")
        self.bar.reset(self._max_rounds)

        best = TreeChoice(0, 0.0, [np.full(1, np.inf)])
        best_merit = -np.inf
        n_rounds = n_useful = 0
        while n_rounds < min(self._max_rounds, 1.25 * n_useful + constants.TREE_PATIENCE):
            n_more = min(constants.TREES_PER_CHECK, self._max_rounds - n_rounds)
            self.threads.run([partial(booster.grow, n_more) for booster in boosters])
            n_rounds += n_more
            self.bar.update(n_more)

            current = _best_share(trials, n_rounds)
            best = min(best, current, key=_total_loss)
            train_loss = watched.losses(boosters[0].scores[:, watched_rows]).sum()
            record = {
                "epoch": float(n_rounds),
                "train_loss": watched.reported(train_loss / watched.total_weight, self.loss),
                "validation_loss": self._reported(trials, current.losses),
            }
            merit = -record["validation_loss"]
            if self.watcher.scorer:
                merit = record["validation_score"] = self._score(trials, current)
            if merit > best_merit:
                best_merit = merit
                n_useful = n_rounds

            self.records.append(record)
            best_so_far = partial(first.correction, best.n_rounds, best.share)
            if self.watcher.callback and self.watcher.callback(record, first, best_so_far):
                self.interrupted = True
                break
        return best

    def _score(self, trials: list[Trial], choice: TreeChoice) -> float:
        assert self.watcher.scorer
        scores = [
            self.watcher.scorer(at, trial.held, trial.fit.correction(choice.n_rounds, choice.share))
            for at, trial in enumerate(trials)
        ]
        return float(np.mean(scores))

    def _grow_final_trees(self, final: StageFit, most_cells: float, n_rounds: int) -> None:
        final.start_trees(self.tree_settings, most_cells, self.rng.spawn(constants.TREE_SEQUENCES))
        self.bar.reset(n_rounds)
        for start in range(0, n_rounds, constants.TREES_PER_CHECK):  # so that Ctrl-C gets through
            n_more = min(constants.TREES_PER_CHECK, n_rounds - start)
            self.threads.run([partial(booster.grow, n_more) for booster in final.boosters])
            self.bar.update(n_more)

    def _helps(
        self, trials: list[Trial], before: list[np.ndarray], after: list[np.ndarray]
    ) -> bool:
        """Tell whether a stage clearly lowers the losses of the held rows."""
        targets = np.hstack([trial.held.outcomes.targets for trial in trials])
        is_event = (targets != np.median(targets, axis=1, keepdims=True)).any(axis=0)
        # Without a few clicks among the rows, any step toward "no click" would look like a gain.
        if np.count_nonzero(is_event) < constants.STOPPING_EVENTS:
            return False
        gains = [old - new for old, new in zip(before, after, strict=True)]
        if not self.are_unlike:
            gains = [np.concatenate(gains)]
        return all(is_clear_gain(part, self.standard_errors) for part in gains)

    def _reported(self, trials: list[Trial], losses: list[np.ndarray]) -> float:
        total_weight = sum(trial.objective.total_weight for trial in trials)
        mean_loss = sum(part.sum() for part in losses) / max(total_weight, 1e-300)
        return trials[0].objective.reported(float(mean_loss), self.loss)


def _best_share(trials: list[Trial], n_rounds: int) -> TreeChoice:
    choices = [
        TreeChoice(n_rounds, share, [trial.losses(share) for trial in trials])
        for share in constants.TREE_SHARES
    ]
    return min(choices, key=_total_loss)


def _total_loss(choice: TreeChoice) -> float:
    return float(sum(losses.sum() for losses in choice.losses))
