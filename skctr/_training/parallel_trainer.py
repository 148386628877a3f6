"""Train a model on several threads, which share the rare features without locks."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from .. import _constants as constants
from .._kernels.calls import address_of
from .._kernels.factors.merging import Parameters
from .._kernels.factors.posteriors import Noise
from .._kernels.factors.sharing import Copies, Frequent, exchange, point_at_copies, sweep_share
from .._kernels.rows import Rows, tally
from .._kernels.vectors import padded
from .._models.table import aligned_copy
from .._support.threads import ThreadPool
from .learners import new_learner
from .merging import dynamics_of, usage_of
from .row_trainer import RowTrainer
from .steps import Steps

_COUNTED_ROWS = 20_000


def exchange_rows(n_rows: int, n_threads: int) -> int:
    """Return a thread's rows between two exchanges. With few others, its copies stay fresh."""
    longest = n_rows // (n_threads * constants.MIN_EXCHANGES)
    return max(min(constants.STALE_ROWS // (n_threads - 1), longest), constants.EXCHANGE_ROWS)


def _frequent_features(rows: Rows, n_threads: int) -> Frequent:
    """Choose the features to copy, and how often to exchange each. The first is the bias."""
    sample = np.arange(0, rows.n_rows, rows.n_rows // _COUNTED_ROWS + 1)
    shares = tally(rows, sample) / len(sample)
    least = constants.MIN_EXCHANGES * constants.EXCHANGED_STEPS * n_threads / rows.n_rows
    copied = np.flatnonzero(shares >= max(constants.MIN_COPIED_SHARE, least))
    copied = copied[np.argsort(-shares[copied], kind="stable")[: constants.MAX_COPIED]]

    features = np.append(rows.n_features, copied)
    shares = np.append(1, shares[copied])
    fields = np.append(0, rows.fields[copied])
    # A feature of level k is exchanged after every 2^k batches.
    levels = np.log2(constants.EXCHANGED_STEPS / constants.EXCHANGE_ROWS / shares).round().clip(0)
    usage = usage_of(fields, shares, exchange_rows(rows.n_rows, n_threads) * 2**levels)
    ends = np.cumsum(np.bincount(levels.astype(int)))
    return Frequent(features, ends, usage)


def with_copies(rows: Rows, n_threads: int) -> tuple[Rows, Frequent]:
    """Point each row's frequent features at the copies of the thread that will learn from it.

    After the real features comes a row for the bias, and then come each thread's copies.
    """
    frequent = _frequent_features(rows, n_threads)
    copied = frequent.features[1:]
    places = np.arange(rows.n_features, dtype=np.uint32)
    places[copied] = _first_copy(frequent, 0) + 1 + np.arange(len(copied))
    shifts = np.arange(n_threads, dtype=np.uint32) * np.uint32(_spacing(frequent))
    features = np.empty_like(rows.features)
    bounds = np.linspace(0, rows.n_rows, n_threads + 1).astype(int).tolist()
    with ThreadPool(n_threads) as threads:
        point = partial(point_at_copies, rows, places=places, shifts=shifts, out=features)
        threads.run([partial(point, start, stop) for start, stop in pairwise(bounds)])

    fields = np.pad(rows.fields, (0, _first_copy(frequent, n_threads) - rows.n_features))
    for thread in range(n_threads):
        first = _first_copy(frequent, thread)
        fields[first : first + len(frequent.features)] = frequent.usage.fields
    return Rows(rows.offsets, features, rows.values, fields), frequent


def _spacing(frequent: Frequent) -> int:
    return padded(len(frequent.features))  # so that no two threads' copies share a cache line


def _first_copy(frequent: Frequent, thread: int) -> int:
    return padded(int(frequent.features[0]) + 1) + thread * _spacing(frequent)


class ParallelTrainer(RowTrainer):
    def __init__(self, *arguments: Any, frequent: Frequent, n_threads: int) -> None:
        super().__init__(*arguments)
        self.frequent = frequent
        self.n_threads = n_threads
        self.pooling = self.model.pooling
        if self.pooling:  # a copy feeds the same inputs as its original
            originals = np.arange(self.rows.n_features)
            first = _first_copy(frequent, 0)
            by_thread = originals[first:].reshape(-1, _spacing(frequent))
            by_thread[:, : len(frequent.features)] = frequent.features
            self.pooling = self.pooling.take(originals)

    def run(self, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        table = self.model.table
        bias = self.frequent.features[0]
        table.records[bias] = table.bias
        size = 4 * self.n_threads * self.model.rows_per_call(self.rows)
        summed = 0.0
        for part in np.array_split(order, len(order) // size + 1):
            summed += self.run_part(part, steps, threads)
        table.bias[:] = table.records[bias]
        return summed

    def run_part(self, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        noise = steps.noise(self.rng)

        def work(index: int) -> float:
            share = Share(self, (index, self.n_threads), noise, steps)
            # Threads start their counts apart, so that they exchange at different times.
            loss = share.learn(order, share.exchange_rows, n_batches=index)
            share.finish()
            return loss

        return sum(threads.map(work, range(self.n_threads)))


class Share:
    """One thread's work, from fresh copies to their last exchange."""

    def __init__(
        self, trainer: ParallelTrainer, thread: tuple[int, int], noise: Noise | None, steps: Steps
    ) -> None:
        self.trainer = trainer
        self.thread = thread
        self.noise = noise
        index, n_threads = thread
        table = trainer.model.table
        copied = trainer.frequent.features
        first = _first_copy(trainer.frequent, index)
        starts = Parameters(
            aligned_copy(table.records[copied]), aligned_copy(table.factors[copied])
        )
        table.records[first : first + len(copied)] = starts.records
        table.factors[first : first + len(copied)] = starts.factors
        self.copies = Copies(Parameters(table.records, table.factors), first, starts)

        with_copied_bias = replace(table, bias=table.records[first : first + 1])
        model = replace(trainer.model, table=with_copied_bias, pooling=trainer.pooling)
        self.learner = new_learner(model, trainer.longest, steps, thread)
        n_rows = exchange_rows(trainer.rows.n_rows, n_threads)
        self.exchange_rows = padded(n_rows, self.learner.batch_size)
        self.dynamics = dynamics_of(table, trainer.rows, steps, constants.THREAD_COUPLING)

    def learn(self, order: np.ndarray, batch_size: int, n_batches: int) -> float:
        view = self.learner.view
        rows = self.trainer.rows
        targets = self.trainer.targets
        batch = np.empty(batch_size, np.int64)
        optimiser = self.dynamics.optimiser
        learn = address_of(self.learner.learn, view, rows, batch, self.noise, optimiser, targets)
        loss, dispersion = sweep_share(
            learn,
            view,
            rows,
            order,
            self.noise,
            targets,
            self.dynamics,
            self.copies,
            self.trainer.frequent,
            self.thread,
            batch,
            n_batches,
        )
        self.dynamics = self.dynamics._replace(dispersion=np.float32(dispersion))
        return loss

    def finish(self) -> None:
        frequent = self.trainer.frequent
        exchange(self.copies, frequent, len(frequent.features), self.dynamics)
        self.learner.finish()
