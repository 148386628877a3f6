"""Train the row terms on several threads."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from .._kernels.orders import select_range
from .._kernels.posteriors import Noise
from .._kernels.rows import Rows, tally
from .._kernels.sweep import sweep
from .._models.table import aligned_copy
from .._threads import ThreadPool
from .merging import Change, Merger
from .row_trainer import NO_SCORES, RowTrainer
from .steps import Steps

N_HOT = 2048  # features of which each thread has a copy
MIN_THREAD_ROWS = 4096


def _share_ends(rows: Rows, n_threads: int) -> np.ndarray:
    return np.arange(n_threads + 1) * rows.n_rows // n_threads


def _share_of(order: np.ndarray, start: int, end: int) -> np.ndarray:
    share = np.empty(min(end - start, len(order)) + 1, np.int64)
    return share[: select_range(order, start, end, share)]


def with_hot_copies(rows: Rows, n_threads: int) -> tuple[Rows, np.ndarray]:
    """Point the frequent features of each thread's share of the rows at copies of its own.

    Return those rows, and the frequent features. The copies follow the real features.
    """
    sample = np.arange(0, rows.n_rows, rows.n_rows // 20_000 + 1)
    counts = tally(rows, sample)
    hot = np.flatnonzero(counts >= len(sample) / 1000)
    hot = np.sort(hot[np.argsort(-counts[hot], kind="stable")[:N_HOT]])
    features, places = np.empty_like(rows.features), np.arange(rows.n_features, dtype=np.uint32)
    ends = rows.offsets[_share_ends(rows, n_threads)]
    for thread in range(n_threads):
        places[hot] = rows.n_features + thread * len(hot) + np.arange(len(hot))
        for start in range(ends[thread], ends[thread + 1], 2**16):
            share = slice(start, min(start + 2**16, ends[thread + 1]))
            places.take(rows.features[share], out=features[share], mode="clip")
    fields = np.concatenate([rows.fields, *[rows.fields[hot]] * n_threads])
    return Rows(rows.offsets, features, rows.values, fields), hot


class ParallelTrainer(RowTrainer):
    """Sweeps on several threads, which share the rare features' weights without locks.

    Sharing the frequent ones would have the cores fight over their cache lines, so each thread
    trains copies of those, and the copies are merged many times in a pass.
    """

    def __init__(self, *arguments: Any, hot: np.ndarray) -> None:
        super().__init__(*arguments)
        self.hot, self.merger = hot, Merger(len(hot), self.model.table.factors.shape[1])

    def run(self, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        table, hot, n_threads = self.model.table, self.hot, threads.size
        ends = _share_ends(self.rows, n_threads)
        shares = threads.run(
            [partial(_share_of, order, *bounds) for bounds in pairwise(ends.tolist())]
        )
        n_rounds = max(
            max(map(len, shares)) // min(8 * self.model.rows_per_call(self.rows), 65_536), 4
        )
        first = self.rows.n_features - n_threads * len(hot)
        copies = [slice(first + t * len(hot), first + (t + 1) * len(hot)) for t in range(n_threads)]
        models = [
            self.model.kernel(self.longest)._replace(bias=aligned_copy(table.bias)) for _ in shares
        ]
        optimiser = steps.optimiser()
        slots, summed = np.arange(len(hot)), 0.0
        records, factors = table.records[hot], table.factors[hot]

        def work(thread: int, part: np.ndarray, noise: Noise | None) -> tuple[float, Change]:
            model, own = models[thread], copies[thread]
            model.bias[:], table.records[own], table.factors[own] = (
                table.bias,
                records,
                factors,
            )
            loss = sweep(model, self.rows, part, noise, optimiser, self.targets, NO_SCORES)
            moves = (
                model.bias - table.bias,
                table.records[own] - records,
                table.factors[own] - factors,
            )
            return loss, Change(slots, *moves)

        for parts in zip(*(np.array_split(share, n_rounds) for share in shares), strict=True):
            noise = steps.noise(self.rng)
            results = threads.run(
                [partial(work, thread, part, noise) for thread, part in enumerate(parts)]
            )
            self.merger.merge(table.bias, records, factors, [change for _, change in results])
            summed += sum(loss for loss, _ in results)
        table.records[hot], table.factors[hot] = records, factors
        return summed
