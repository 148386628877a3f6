"""Choose the trainer for a sample in memory, and let several classes' models take turns."""

from functools import partial
from typing import Any

import numpy as np

from .. import _constants as constants
from .._kernels.factors.sweep import Targets
from .._models.model import Model
from .._support.threads import ThreadPool
from .losses import Loss
from .parallel_trainer import ParallelTrainer, with_copies
from .row_trainer import RowTrainer
from .sample import Sample
from .steps import Steps, Trainer

_SCORES_AT_ONCE = 2**20


class ClassTrainer:
    """Trains each class's model in turn on a batch of rows, then moves to the next batch.

    The trainers share one `Targets`, so that memory does not grow with rows times classes.
    """

    def __init__(self, trainers: list[RowTrainer], sample: Sample, loss: Loss) -> None:
        self.trainers = trainers
        self.sample = sample
        self.loss = loss

    def run(self, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        # The others' scores are fixed during a turn, so turns are short beside an epoch.
        size = min(_SCORES_AT_ONCE // len(self.trainers), max(len(self.sample.y) // 16, 256))
        batches = np.array_split(order, -(-len(order) // size))
        take_turns = self._joint_turns if self.loss.joint else self._separate_turns
        return sum(take_turns(batch, steps, threads) for batch in batches)

    def _train_class(
        self, index: int, batch: np.ndarray, steps: Steps, threads: ThreadPool
    ) -> float:
        trainer = self.trainers[index]
        trainer.targets.values[batch] = self.loss.targets(self.sample.y[batch], index)
        return trainer.run(batch, steps.of_model(index), threads)

    def _separate_turns(self, batch: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        classes = range(len(self.trainers))
        return float(np.mean([self._train_class(at, batch, steps, threads) for at in classes]))

    def _joint_turns(self, batch: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        """Train class k on the logistic loss, with the offset `-log sum_{j != k} exp(s_j)`."""

        def scores_of(trainer: RowTrainer, rows: np.ndarray) -> np.ndarray:
            return trainer.model.raw_scores(self.sample.rows, threads.size, rows)

        y = self.sample.y[batch]
        scores = np.array([scores_of(trainer, batch) for trainer in self.trainers], float)
        weights = self.sample.weights[batch] if len(self.sample.weights) else 1
        summed = (weights * self.loss.row_losses(scores, y)).sum()
        top = scores.max(axis=0)
        odds = np.exp(scores - top)
        total = odds.sum(axis=0)
        for index, trainer in enumerate(self.trainers):
            is_member = y == index
            chances = _sampling_chances(trainer, odds[index] / total)
            kept = np.flatnonzero(is_member | (trainer.rng.random(len(batch)) < chances))
            if not len(kept):
                continue
            rows = batch[kept]
            others = np.maximum(total - odds[index], 1e-13 * total)[kept]
            trainer.targets.offsets[rows] = -top[kept] - np.log(others * chances[kept])
            trainer.targets.decay_scales[rows] = np.where(is_member, 1, 1 / chances)[kept]
            self._train_class(index, rows, steps, threads)
            total[kept] = others + np.exp(np.minimum(scores_of(trainer, rows) - top[kept], 80))
        return float(summed)


def _sampling_chances(trainer: RowTrainer, probabilities: np.ndarray) -> np.ndarray:
    """Return the chance that a class learns from each row, should that be of another class.

    Most rows are plainly not of a given class, and teach it little. Keeping them by their
    probability, with the offset `-log chance`, is local case-control sampling (Fithian and Hastie,
    2014). A network's batches cannot make up for the skipped rows' decay, so it keeps them all.
    """
    if trainer.model.dense_terms:
        return np.ones_like(probabilities)
    return np.clip(constants.CONTROLS_PER_CASE * probabilities, 1e-6, 1)


def sample_trainer(
    models: list[Model], sample: Sample, loss: Loss, n_threads: int, rng: np.random.Generator
) -> Trainer:
    rows = sample.rows
    kind: Any = RowTrainer
    affordable = rows.n_rows / constants.MIN_THREAD_ROWS
    if models[0].dense_terms:
        # Each thread's steps miss a batch of every other's, so each thread needs many more rows.
        affordable **= 0.5
    n_threads = min(n_threads, int(affordable))
    if n_threads > 1:
        rows, frequent = with_copies(rows, n_threads)
        kind = partial(ParallelTrainer, frequent=frequent, n_threads=n_threads)
    for model in models:
        model.reserve(rows.n_features)
    targets = Targets(loss.kernel, loss.targets(sample.y, 0), sample.weights, sample.offsets)
    if loss.joint:  # each turn fills these in
        offsets, decay_scales = np.zeros((2, rows.n_rows), np.float32)
        targets = targets._replace(offsets=offsets, decay_scales=decay_scales)
    trainers = [kind(model, rows, targets, rng) for model in models]
    return trainers[0] if len(models) == 1 else ClassTrainer(trainers, sample, loss)
