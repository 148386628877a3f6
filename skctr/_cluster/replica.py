"""A worker's rows, and its replica of the models."""

from typing import NamedTuple

import numpy as np

from .._kernels.factors.merging import Dynamics
from .._kernels.factors.optimisers import RECORD
from .._kernels.losses import SQUARED
from .._kernels.rows import tally
from .._models.model import Model
from .._support.threads import ThreadPool, one_blas_thread
from .._training.losses import Loss
from .._training.merging import dynamics_of, usage_of
from .._training.sample import Sample
from .._training.steps import Steps
from .._training.trainers import sample_trainer
from . import constants
from .shards import LAST_LEVEL, Piece, Subscription, cut, paste

N_UNITS = 100


class WorkerRows(NamedTuple):
    """The encoded rows on one worker."""

    sample: Sample
    held: np.ndarray  # a mask of the rows that validate

    def rows_of(self, units: np.ndarray) -> np.ndarray:
        """Units below `N_UNITS` share the training rows, and the later ones the held rows."""
        is_wanted = np.isin(np.arange(2 * N_UNITS), units)
        train = np.flatnonzero(~self.held)
        held = np.flatnonzero(self.held)
        # The rows belong to the units in turn, so the mask repeats.
        wanted_train = np.resize(is_wanted[:N_UNITS], len(train))
        wanted_held = np.resize(is_wanted[N_UNITS:], len(held))
        return np.concatenate([train[wanted_train], held[wanted_held]])


class Pass(NamedTuple):
    """What every worker needs to know of one pass."""

    units: np.ndarray
    phases: list[tuple[float, Steps]]  # up to each share of the rows, the steps to take
    n_rounds: int
    seed: int
    n_steps: list[list[int]]  # each model's `step_counts`


def rounds_per_epoch(n_rows: int, n_workers: int) -> int:
    if n_workers == 1:
        return 1
    worker_rows = n_rows // n_workers
    wanted = min(constants.ROUNDS_PER_WORKER * n_workers, worker_rows // constants.MIN_ROUND_ROWS)
    return max(wanted, worker_rows // constants.MAX_ROUND_ROWS, 1)


def merge_levels(shares: np.ndarray, n_rows: int, n_workers: int, n_bytes: int) -> np.ndarray:
    """Return each feature's *level* `k`: it is merged after every `2^k` rounds, and after the last.

    A feature is merged about as often as it occurs on one worker, or less often if merging would
    then take longer than learning. A feature's parameters take `n_bytes`.
    """
    n_rounds = rounds_per_epoch(n_rows, n_workers)
    occurrences = shares * np.float32(n_rows / n_rounds / n_workers)  # in one round of one worker
    n_entries = n_rounds * occurrences.sum(dtype=float)
    affordable = max(n_entries / constants.ENTRIES_PER_MERGE, constants.FREE_BYTES / n_bytes)
    levels = np.ceil(-np.log2(occurrences + np.float32(1e-9))).astype(int)
    while True:
        features_by_level = np.bincount(levels.clip(0))
        merges_by_level = (n_rounds - 1) >> np.arange(len(features_by_level))
        if features_by_level @ merges_by_level <= affordable:
            return levels.clip(0, LAST_LEVEL).astype(np.uint8)
        levels += 1


class Replica:
    """Trains whole models on one worker's rows. Only those rows' features are kept up to date."""

    def __init__(
        self,
        worker_rows: WorkerRows,
        shares: np.ndarray,
        n_rows: int,
        models: list[Model],
        loss: Loss,
        n_threads: int,
        index: int,
        n_shards: int,
    ) -> None:
        """`shares` are those of all the `n_rows` training rows that hold each feature.

        `models` come from `Model.without_arrays`, and `index` is this worker's number.
        """
        self.worker_rows = worker_rows
        self.loss = loss
        self.n_threads = n_threads
        self.index = index
        self.models = [model.with_zero_arrays(len(shares)) for model in models]
        rows = worker_rows.sample.rows
        round_rows = n_rows / rounds_per_epoch(n_rows, n_shards)
        n_bytes = 4 * (RECORD + models[0].table.factors.shape[1])
        levels = merge_levels(shares, n_rows, n_shards, n_bytes)
        present = tally(rows, np.arange(rows.n_rows)) > 0
        self.subscriptions = [
            Subscription.to(present[shard::n_shards], levels[shard::n_shards])
            for shard in range(n_shards)
        ]
        in_shard = slice(index, None, n_shards)  # the features that this worker merges
        intervals = np.minimum(round_rows * 2.0 ** levels[in_shard].astype(float), n_rows)
        self.usage = usage_of(rows.fields[in_shard], shares[in_shard], intervals)
        self.bias_usage = usage_of(np.zeros(1), np.ones(1), np.full(1, round_rows))

    def begin(self, plan: Pass) -> None:
        self.plan = plan
        rng = np.random.default_rng([plan.seed, self.index])
        self.order = rng.permutation(self.worker_rows.rows_of(plan.units))
        for model, counts in zip(self.models, plan.n_steps, strict=True):
            model.step_counts = counts
        sample = self.worker_rows.sample
        self.trainer = sample_trainer(self.models, sample, self.loss, self.n_threads, rng)

    def learn(self, round_: int) -> float:
        """Learn from one round's share of the rows, and return their summed loss."""
        n_rows = len(self.order)
        n_rounds = self.plan.n_rounds
        start = n_rows * round_ // n_rounds
        stop = n_rows * (round_ + 1) // n_rounds
        summed = 0.0
        with ThreadPool(self.n_threads) as threads, one_blas_thread(), np.errstate(all="ignore"):
            for share, steps in self.plan.phases:
                end = min(round(share * n_rows), stop)
                if end > start:
                    summed += self.trainer.run(self.order[start:end], steps, threads)
                    start = end
        self.mean_loss = summed * n_rounds / max(n_rows, 1)
        return summed

    def dynamics(self) -> list[Dynamics]:
        """Describe each model's steps at their longest, for the shard on this worker."""
        _, steps = self.plan.phases[0]
        rows = self.worker_rows.sample.rows
        by_model = [
            dynamics_of(model.table, rows, steps.of_model(index), constants.WORKER_COUPLING)
            for index, model in enumerate(self.models)
        ]
        if self.loss.kernel != SQUARED or any(steps.samplers):
            return by_model
        dispersion = np.float32(2 * self.mean_loss + 1e-9)  # the increments are squared errors
        return [dynamics._replace(dispersion=dispersion) for dynamics in by_model]

    @property
    def n_steps(self) -> list[list[int]]:
        return [model.step_counts for model in self.models]

    def _features(self, level: int) -> list[np.ndarray]:
        n_shards = len(self.subscriptions)
        return [
            subscription.slots(level) * n_shards + shard
            for shard, subscription in enumerate(self.subscriptions)
        ]

    def pieces(self, level: int) -> list[list[Piece]]:
        """Return, for each shard and each model, the parameters that are due at this level."""
        return cut(self.models, self._features(level))

    def receive(self, pieces: list[list[Piece]], level: int) -> None:
        paste(self.models, self._features(level), pieces)
