"""How a ranker is fitted: its batches, its steps and its epochs."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .. import _constants as solver_constants
from .._data.dataset import FeatureCounts
from .._kernels.losses import SOFTMAX
from .._kernels.rankers.lists import Lists
from .._kernels.rows import owners_of
from .._models.model import Model
from .._models.table import ParameterTable
from .._solvers.epochs import EpochLoop, Stage, move, run_pass
from .._solvers.progress import Monitor, Progress
from .._solvers.solver import Result
from .._solvers.warm_start import WarmStartPenalty
from .._support.threads import ThreadPool
from .._training.steps import DenseSteps, Steps
from . import constants
from .catalogue import Catalogue, KnownPairs
from .feedback import make_lists
from .pairs import DOCUMENT, QUERY, Pairs
from .penalties import set_decays
from .sharing import SharedVectors
from .task import Task
from .trainer import ListTrainer
from .validation import HeldOutPairs


@dataclass(frozen=True)
class RankingSolver:
    """The user's settings. None stands for "auto"."""

    learning_rate: float | None
    max_epochs: int
    tol: float
    patience: float
    n_negatives: int | None
    loss: int = SOFTMAX
    alpha: float | None = None
    gamma: float = 1.0
    batch_size: int | None = None
    dropout: float = 0.0

    def fit(
        self, task: Task, pairs: Pairs, held: np.ndarray, validation: Pairs | None, monitor: Monitor
    ) -> Result:
        """Stop early on `validation`, or on the held pairs, which the last epochs then learn."""
        models = task.models
        training, evaluate = _split(task, pairs, held, validation)
        n_refits = math.ceil(self.max_epochs / 10) if held.any() else 0  # at most
        earlier = [replace(model.table, counts=model.table.counts.copy()) for model in models]
        is_warm_start = bool(earlier[0].n_rows)
        task.start_content()
        trainer, counts = self._trainer(task, training)
        stage = Stage(
            self._steps(task, pairs),
            patience=self.patience,
            tol=self.tol,
            warm_up=0 if is_warm_start else self._warm_up(task, pairs),
            averages=True,
            regulariser=_TowerPenalties(models, counts) if is_warm_start else None,
        )
        with Progress(self.max_epochs, monitor) as progress:
            loop = EpochLoop(models, trainer, progress, task.rng, evaluate, task.towers.n_threads)
            if is_warm_start:
                loop.keep_start()
            max_epochs = self.max_epochs - n_refits
            n_taken = loop.run(stage, trainer.units, trainer.total_weight, max_epochs)
            sharing = []
            if evaluate:
                for history in task.histories:
                    vectors = SharedVectors(task, history, pairs)
                    sharing.append((vectors, vectors.choose(loop.best, evaluate)))
            if n_refits and progress.epochs_left:
                for model, table in zip(models, earlier, strict=True):
                    _restore_counts(model.table, table)
                n_epochs = np.clip(math.ceil(n_taken / constants.EPOCHS_PER_REFIT), 1, n_refits)
                self._refit(task, pairs, loop, stage, n_epochs)
        models = loop.finish()
        for vectors, shares in sharing:
            vectors.add(models, shares)
        return Result(models, progress.history, progress.n_epochs)

    def _warm_up(self, task: Task, pairs: Pairs) -> float:
        """Return the number of epochs in which small factors grow, before a stall counts."""
        if task.matches_content:  # those factors start at their full size
            return 0
        return max(solver_constants.MIN_UPDATES / len(pairs.queries) - self.patience, 2)

    def _refit(
        self, task: Task, pairs: Pairs, loop: EpochLoop, stage: Stage, n_epochs: int
    ) -> None:
        """Go on from the best models with all the pairs, and halve the steps before each epoch."""
        move(loop.live, loop.best, 1)
        trainer, _ = self._trainer(task, pairs)
        loop.trainer = trainer
        stage = replace(stage, averages=False)
        for _ in range(n_epochs):
            steps = stage.steps.scaled(0.5)
            dense = steps.dense and replace(steps.dense, rate=steps.dense.rate / 2)
            stage = replace(stage, steps=replace(steps, dense=dense))
            loop.run(stage, trainer.units, trainer.total_weight, 1, validates=False)

    def update(self, task: Task, pairs: Pairs) -> float:
        """Learn from a chunk once, and return its mean loss.

        New queries are first fitted to the documents as they stand. They may never come again, and
        while they are blank they teach the documents nothing.
        """
        trainer, _ = self._trainer(task, pairs)
        steps = self._steps(task, pairs)
        trainer.rate_shares[task.towers.fields[DOCUMENT]] /= task.coupling(pairs)
        with ThreadPool(task.towers.n_threads) as threads:
            if task.catalogue_weight and task.catalogue and not task.matches_content:
                _fold_in(task, pairs, trainer, steps, threads)
            loss = run_pass(trainer, task.rng.permutation(trainer.units), steps, False, threads)
        return loss / trainer.total_weight

    def _steps(self, task: Task, pairs: Pairs) -> Steps:
        if self.learning_rate:
            factor_rate = self.learning_rate
        elif not task.matches_content:
            factor_rate = constants.RANKING_RATE / self.gamma**0.5
        elif pairs.grades is None:
            factor_rate = constants.MATCHING_RATE
        else:
            factor_rate = constants.GRADED_MATCHING_RATE
        linear_rate = factor_rate / (self.gamma * pairs.mean_squared_norm()) ** 0.5
        dense = DenseSteps(0, constants.TOWER_RATE, dropout=self.dropout)
        return Steps(linear_rate, factor_rate, dense=dense)

    def _trainer(self, task: Task, pairs: Pairs) -> tuple[ListTrainer, list[FeatureCounts]]:
        """Arrange the pairs in lists, and prepare the models to learn from them."""
        longest = self._longest_list(task, pairs)
        lists = make_lists(pairs, task.consumed, task.catalogue_weight, longest, task.rng)
        counts = task.start_features(pairs, lists, self.gamma)
        self._set_penalties(task, pairs, counts)
        trainer = ListTrainer(
            models=task.models,
            towers=task.towers,
            queries=pairs.rows[QUERY],
            catalogue=Catalogue.of(pairs, task.catalogue if task.catalogue_weight else None),
            lists=lists,
            loss=self.loss,
            gamma=self.gamma,
            n_negatives=self._n_negatives,
            batch_size=self.batch_size or self._lists_per_batch(task, lists),
            rate_shares=task.rate_shares(pairs),
            has_earlier_pairs=task.catalogue is not None,
            rng=task.rng,
        )
        return trainer, counts

    @property
    def _is_pairwise(self) -> bool:
        return self.loss != SOFTMAX

    @property
    def _n_negatives(self) -> int | None:
        return self.n_negatives or (constants.SAMPLED_NEGATIVES if self._is_pairwise else None)

    def _set_penalties(self, task: Task, pairs: Pairs, counts: list[FeatureCounts]) -> None:
        if self.alpha is None:
            share = constants.PENALTY_SHARE
            if self._is_pairwise:
                share *= constants.PAIRWISE_PENALTY
            task.set_penalties(pairs, counts, self.gamma, share)
            return
        for model, counted in zip(task.models, counts, strict=True):
            penalty = self.alpha * model.table.n_rows
            set_decays(model.table, counted.features, penalty, penalty)

    def _longest_list(self, task: Task, pairs: Pairs) -> int:
        """Return the most pairs in a list. A query with more gets several steps in an epoch."""
        if pairs.grades is None and task.matches_content:
            return 1  # so that a text meets new negatives at each of its clicks
        if pairs.grades is not None and (self._is_pairwise or not task.catalogue_weight):
            return constants.LONGEST_COMPARED
        return constants.BATCH_PAIRS

    def _lists_per_batch(self, task: Task, lists: Lists) -> int:
        n_lists = len(lists.ends) - 1
        n_pairs = len(lists.members)
        if not task.catalogue_weight:
            wanted = constants.BATCH_PAIRS * n_lists // n_pairs
        elif self._n_negatives:
            n_lists = n_pairs  # each click becomes a list
            wanted = constants.BATCH_LISTS
        else:
            batch_pairs = constants.HISTORY_BATCH if task.histories else constants.BATCH_PAIRS
            wanted = max(batch_pairs * n_lists // n_pairs, constants.BATCH_LISTS)
        return max(min(wanted, n_lists // constants.MIN_RANKING_STEPS), 1)


def _split(
    task: Task, pairs: Pairs, held: np.ndarray, validation: Pairs | None
) -> tuple[Pairs, HeldOutPairs | None]:
    """Return the pairs to train on, and those to validate on."""
    if held.any():
        training = pairs.take(np.flatnonzero(~held))
        validation = pairs.take(np.flatnonzero(held))
        return training, HeldOutPairs(task.towers, validation, task.consumed, training.matrix())
    if validation is None:
        return pairs, None
    known = KnownPairs.of(pairs).among(validation)
    return pairs, HeldOutPairs(task.towers, validation, task.consumed, known)


def _fold_in(
    task: Task, pairs: Pairs, trainer: ListTrainer, steps: Steps, threads: ThreadPool
) -> None:
    """Train the queries that have a new feature, and leave the documents as they are."""
    rows = pairs.rows[QUERY]
    new_queries = owners_of(rows.offsets)[np.isin(rows.features, task.admitted)]
    list_starts = trainer.lists.ends[:-1]
    units = np.flatnonzero(np.isin(trainer.lists.members[list_starts, QUERY], new_queries))
    if not len(units):
        return
    folding = replace(trainer, queries_only=True, batch_size=constants.BATCH_LISTS)
    for _ in range(constants.FOLD_IN_PASSES):
        run_pass(folding, task.rng.permutation(units), steps, False, threads)


def _restore_counts(table: ParameterTable, earlier: ParameterTable) -> None:
    """Take back the count of the training pairs, so that the refit does not count them twice."""
    table.counts = earlier.counts
    table.n_rows = earlier.n_rows
    table.total_weight = earlier.total_weight


class _TowerPenalties:
    """A `WarmStartPenalty` for each tower that has a table of its own."""

    def __init__(self, models: list[Model], counts: list[FeatureCounts]) -> None:
        self.penalties = [
            WarmStartPenalty([model], features)
            for model, features in zip(models, counts, strict=True)
        ]

    def samplers(self) -> tuple:
        return ()

    def end_epoch(self, estimates: list[Model], mean_loss: float) -> None:
        for penalty in self.penalties:
            penalty.end_epoch(estimates, mean_loss)
