"""How a ranker is fitted: its batches, its steps and its epochs."""

from dataclasses import dataclass, replace

import numpy as np

from .. import _constants as solver_constants
from .._data.dataset import FeatureCounts
from .._kernels.losses import SOFTMAX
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
from .sharing import SharedVectors
from .task import Task, mean_squared_norm
from .towers import CosineTowers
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
        training = pairs
        evaluate = None
        n_refits = 0
        if held.any():
            training = pairs.take(np.flatnonzero(~held))
            validation = pairs.take(np.flatnonzero(held))
            evaluate = HeldOutPairs(task.towers, validation, task.consumed, training.matrix())
            n_refits = -(-self.max_epochs // 10)
        elif validation is not None:
            known = KnownPairs.of(pairs).among(validation)
            evaluate = HeldOutPairs(task.towers, validation, task.consumed, known)
        earlier = [replace(model.table, counts=model.table.counts.copy()) for model in models]
        is_warm_start = bool(earlier[0].n_rows)
        task.start_content()
        trainer, counts = self._trainer(task, training)
        stage = Stage(
            self._steps(task, pairs),
            patience=self.patience,
            tol=self.tol,
            warm_up=0 if is_warm_start else self._warm_up(task, pairs),
            decay=constants.RANKING_DECAY,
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
            for history in task.histories if evaluate else ():
                vectors = SharedVectors(task, history, pairs)
                sharing.append((vectors, vectors.choose(loop.best, evaluate)))  # type: ignore[arg-type]
            if n_refits and progress.epochs_left:
                for model, table in zip(models, earlier, strict=True):
                    _restore_counts(model.table, table)
                n_epochs = np.clip(-(-n_taken // constants.EPOCHS_PER_REFIT), 1, n_refits)
                self._refit(task, pairs, loop, stage, n_epochs)
        models = loop.finish()
        for vectors, shares in sharing:
            vectors.add(models, shares)
        return Result(models, progress.history, progress.n_epochs)

    def _warm_up(self, task: Task, pairs: Pairs) -> float:
        """Return the number of epochs before a stall counts."""
        if task.matched.any():
            return 0
        # A history's items are in many pairs each, so their factors grow at once.
        for_factors = 0 if task.histories else constants.RANKING_WARM_UP * task.retrieves
        for_few_pairs = solver_constants.MIN_UPDATES / len(pairs.queries) - self.patience
        return max(for_factors, for_few_pairs, 2)

    def _refit(
        self, task: Task, pairs: Pairs, loop: EpochLoop, stage: Stage, n_epochs: int
    ) -> None:
        """Go on from the best models with all the pairs, in ever shorter steps."""
        move(loop.live, loop.best, 1)
        trainer, _ = self._trainer(task, pairs)
        loop.trainer = trainer
        loop.rate_scale = max(loop.rate_scale, 0.5)
        stage = replace(stage, averages=False)
        for _ in range(n_epochs):
            loop.run(stage, trainer.units, trainer.total_weight, 1, validates=False)
            loop.rate_scale /= 2

    def update(self, task: Task, pairs: Pairs) -> float:
        """Learn from a chunk once, and return its mean loss.

        New queries are first fitted to the documents as they stand. They may never come again, and
        while they are blank they teach the documents nothing.
        """
        trainer, _ = self._trainer(task, pairs)
        steps = self._steps(task, pairs)
        trainer.rate_shares[task.towers.fields[DOCUMENT]] /= task.coupling(pairs)
        with ThreadPool(task.towers.n_threads) as threads:
            if task.retrieves and task.catalogue and not task.matched.any():
                rows = pairs.rows[QUERY]
                ends, members, _ = trainer.lists
                new = owners_of(rows.offsets)[np.isin(rows.features, task.admitted)]
                units = np.flatnonzero(np.isin(members[ends[:-1], QUERY], new))
                folding = replace(trainer, queries_only=True, batch_size=constants.RANKING_BATCH)
                for _ in range(constants.FOLD_IN_PASSES if len(units) else 0):
                    run_pass(folding, task.rng.permutation(units), steps, False, threads)
            loss = run_pass(trainer, task.rng.permutation(trainer.units), steps, False, threads)
        return loss / trainer.total_weight

    def _steps(self, task: Task, pairs: Pairs) -> Steps:
        rate = constants.RANKING_RATE / max(mean_squared_norm(pairs) / constants.FEW_FIELDS, 1)
        rate /= self.gamma**0.5
        if task.matched.any():
            has_grades = pairs.grades is not None
            rate = constants.GRADED_MATCHING_RATE if has_grades else constants.MATCHING_RATE
        elif task.histories and isinstance(task.towers, CosineTowers):
            rate *= constants.HISTORY_RATE
        rate = self.learning_rate or rate
        dense = DenseSteps(0, constants.TOWER_RATE, dropout=self.dropout)
        return Steps(rate / self.gamma**0.5, rate, dense=dense)

    def _trainer(self, task: Task, pairs: Pairs) -> tuple[ListTrainer, list[FeatureCounts]]:
        retrieves = task.retrieves
        by_pairs = self.loss != SOFTMAX
        compares = pairs.grades is not None and (by_pairs or not retrieves)
        longest = constants.LONGEST_COMPARED if compares else constants.LONGEST_LIST
        largest = constants.RANKING_BATCH
        if pairs.grades is None and task.matched.any():
            longest = 1
            largest = constants.MATCHING_BATCH
        lists = make_lists(pairs, task.consumed, retrieves, longest, task.rng)
        counts = task.prepare(pairs, lists, self.gamma, self.alpha)
        n_negatives = self.n_negatives or (constants.SAMPLED_NEGATIVES if by_pairs else None)
        n_lists = len(lists.ends) - 1
        if not retrieves:
            largest = max(constants.COMPARED_PAIRS * n_lists // len(lists.members), 1)
        elif n_negatives:  # each click becomes a list
            n_lists = len(lists.members)
        elif task.histories:
            largest = max(largest, constants.HISTORY_BATCH * n_lists // len(lists.members))
        trainer = ListTrainer(
            task.models,
            task.towers,
            pairs.rows[QUERY],
            Catalogue.of(pairs, task.catalogue if retrieves else None),
            lists,
            self.loss,
            self.gamma,
            n_negatives,
            self.batch_size or int(np.clip(n_lists // constants.MIN_RANKING_STEPS, 1, largest)),
            task.rate_shares(pairs),
            task.catalogue is not None,
            task.rng,
        )
        return trainer, counts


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
