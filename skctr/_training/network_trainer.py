"""Train a model with dense terms, in mini-batches that threads share."""

from functools import partial
from typing import Any

import numpy as np

from .._kernels.batch_table import Embeddings, Visits
from .._kernels.batches import Schedule, train_batches
from .._kernels.layers import NO_LAYERS, DenseOptimiser, step_addresses
from .._kernels.tasks import abandon, new_queues
from .._kernels.vectors import padded
from .._memory import check_memory
from .._models.fm import FM
from .._models.layers import training_tape
from .._threads import ThreadPool, resolve_n_jobs
from .row_trainer import RowTrainer
from .steps import Steps

_MAX_TILE_ROWS = 128  # few enough to stay in cache
_MIN_TILE_ROWS = 8  # the height of a block of `multiply`
_NORMALISED_ROWS = 64  # a tile's rows, where they are normalised together
_N_TERMS = 2  # fewer are padded to this many, so that the models share one compiled kernel
_SLOW_START = 32  # batches that an FM's first pass cuts into small and growing ones
_CALL_LENGTH = 16  # times `rows_per_call`, since waking the threads takes a while


class NetworkTrainer(RowTrainer):
    """The dense terms learn from each batch as a whole, and the table from its rows in turn.

    The result is the same, bit for bit, on any number of threads.
    """

    has_run = False

    def run(self, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        model, dense, terms = self.model, steps.dense, self.model.dense_terms
        assert dense and model.pooling
        n_batches = -(-len(order) // dense.batch_size)  # of even size, so never a last lone row
        ends = np.arange(n_batches + 1) * len(order) // n_batches
        capacity = -(-len(order) // n_batches)
        if not terms and not self.has_run:
            # The first steps are the longest, so their gradients go stale soonest.
            first_ends = np.geomspace(1, ends[min(_SLOW_START, n_batches)], 400).astype(int)
            ends, self.has_run = np.union1d(ends, first_ends), True
            n_batches = len(ends) - 1
        n_threads = min(threads.size, resolve_n_jobs(-1), -(-capacity // _MIN_TILE_ROWS))
        tile_rows = self._tile_rows(capacity, n_threads)
        visits = self._new_visits(capacity, tile_rows, n_threads)
        inputs = training_tape(capacity, len(model.pooling.live))
        layers = [term.training_kernel(capacity, dense.dropout) for term in terms]
        layers += [NO_LAYERS] * (_N_TERMS - len(terms))

        has_pairs = model.row_term.has_pairs
        factor_rate = steps.factor_rate if has_pairs else dense.embedding_rate
        share = np.float32(dense.embedding_rate / factor_rate)
        embeddings = Embeddings(FM().kernel(model.table), model.pooling.wiring, has_pairs, share)
        decay = float(dense.decay / max(model.table.n_rows, capacity))
        dense_optimiser = DenseOptimiser(float(dense.rate), dense.optimiser == "adam", decay)
        optimisers = steps.optimiser(factor_rate), dense_optimiser

        losses = np.zeros(n_batches)
        per_call = _CALL_LENGTH * model.rows_per_call(self.rows) // capacity + 1
        for first in range(0, n_batches, per_call):
            own = losses[first : first + per_call]
            kernels = len(terms), step_addresses(), terms[0].n_steps if terms else 0
            schedule = Schedule(ends[first:], *kernels, tile_rows, new_queues(n_threads), own)
            data = self.rows, order, self.targets, steps.noise(self.rng)
            arguments = embeddings, tuple(layers), *data, *optimisers, visits, inputs
            threads.run([partial(_work, arguments, schedule, at) for at in range(n_threads)])
            for term in terms:
                term.n_steps += len(own)
        return float(losses.sum())

    def _tile_rows(self, capacity: int, n_threads: int) -> int:
        if any(term.mixes_rows for term in self.model.dense_terms):
            return -(-capacity // -(-capacity // _NORMALISED_ROWS))
        n_tiles = padded(-(-capacity // _MAX_TILE_ROWS), n_threads)
        return padded(-(-capacity // n_tiles), _MIN_TILE_ROWS)

    def _new_visits(self, capacity: int, tile_rows: int, n_parts: int) -> Visits:
        model, n_tiles, room = self.model, -(-capacity // tile_rows), tile_rows * self.longest
        assert model.pooling
        width = model.table.factors.shape[1]
        n_columns = len(model.pooling.live) + sum(t.layout.n_columns for t in model.dense_terms)
        check_memory(
            capacity * (8 * n_columns + self.longest * (40 + 4 * width)), "Lower batch_size."
        )
        return Visits.build(n_tiles, room, n_parts, capacity, width)


def _work(arguments: tuple[Any, ...], schedule: Schedule, thread: int) -> None:
    try:
        train_batches(*arguments, schedule, thread)
    except BaseException:
        abandon(schedule.queues)
        raise
