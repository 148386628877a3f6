"""One pass over some rows, for the shallow models and for those with a network."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import float32

from .._kernels.losses import apply_loss
from .._kernels.optimisers import Optimiser
from .._kernels.orders import select_range
from .._kernels.pooling import pool, unpool
from .._kernels.posteriors import Noise
from .._kernels.rows import UNWEIGHTED, Rows, tally
from .._kernels.sweep import Targets, add_scores, sweep
from .._threads import ThreadPool
from .merging import Change, Merger
from .network import Pass
from .priors import LearnedPriors, Sampler
from .recipe import Recipe
from .weights import Weights, aligned_copy

N_HOT = 2048  # features of which each thread has a copy
LEAST_THREAD_ROWS = 4096
# Up to each share of a pass, steps have this size. Ending small settles the frequent features.
COOLING = [(0.6, 1.0), (0.8, 0.5), (0.92, 0.2), (1.0, 0.05)]
_NO_SCORES = np.empty(0, np.float32)


class Trainer:
    """Takes one score's weights through a pass. A subclass says how, in `_run`."""

    least_to_cool = 2000

    def __init__(
        self, weights: Weights, longest: int, recipe: Recipe, rng: np.random.Generator
    ) -> None:
        self.weights, self.longest, self.recipe, self.rng = weights, longest, recipe, rng
        self.priors: LearnedPriors | None = None
        self.sampler: Sampler | None = None
        self.pace = 1.0  # multiplies every learning rate
        self.heat = 1.0  # multiplies those of the tables
        self.n_passes = 1  # L1 acts on the sum over all passes, so it grows with them

    def rates(self, factor_rate: float | None = None) -> tuple[float, float]:
        pace = self.pace * self.heat
        return pace * self.recipe.rate, pace * (factor_rate or self.recipe.factor_rate)

    def optimiser(self, factor_rate: float | None = None) -> Optimiser:
        return Optimiser.build(
            self.rates(factor_rate), self.recipe.adaptive, self.recipe.l1 * self.n_passes
        )

    def noise(self) -> Noise | None:
        return self.sampler(self.rng) if self.sampler else None

    def run(self, order: np.ndarray, threads: ThreadPool) -> float:
        """Learn from the rows in `order`, and return their summed loss."""
        summed, start = 0.0, 0
        self.sampler = self.priors.sampler() if self.priors else None
        cools = self.recipe.cools and len(order) >= self.least_to_cool
        for share, heat in COOLING if cools else [(1.0, 1.0)]:
            self.heat = heat
            end = round(share * len(order))
            summed += self._run(order[start:end], threads)
            start = end
        return summed

    def end_epoch(self, average: Weights, mean_loss: float) -> None:
        self.n_passes += 1
        if self.priors:
            self.priors.update(average, mean_loss)

    def _run(self, order: np.ndarray, threads: ThreadPool) -> float:
        raise NotImplementedError


class RowTrainer(Trainer):
    """Sweeps rows on the calling thread."""

    def __init__(
        self,
        weights: Weights,
        rows: Rows,
        targets: Targets,
        recipe: Recipe,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(weights, rows.longest, recipe, rng)
        self.rows, self.targets = rows, targets

    def _run(self, order: np.ndarray, threads: ThreadPool) -> float:
        model, optimiser = self.weights.model(self.longest), self.optimiser()
        step = self.weights.rows_per_call(self.rows)
        return sum(
            sweep(
                model,
                self.rows,
                order[at : at + step],
                self.noise(),
                optimiser,
                self.targets,
                _NO_SCORES,
            )
            for at in range(0, len(order), step)
        )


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
        self.hot, self.merger = hot, Merger(len(hot), self.weights.factors.shape[1])

    def _run(self, order: np.ndarray, threads: ThreadPool) -> float:
        weights, hot, n_threads = self.weights, self.hot, threads.size
        ends = _share_ends(self.rows, n_threads)
        shares = threads.run(
            [partial(_share_of, order, *bounds) for bounds in pairwise(ends.tolist())]
        )
        n_rounds = max(
            max(map(len, shares)) // min(8 * weights.rows_per_call(self.rows), 65_536), 4
        )
        first = self.rows.n_features - n_threads * len(hot)
        copies = [slice(first + t * len(hot), first + (t + 1) * len(hot)) for t in range(n_threads)]
        models = [
            weights.model(self.longest)._replace(bias=aligned_copy(weights.bias)) for _ in shares
        ]
        optimiser = self.optimiser()
        slots, summed = np.arange(len(hot)), 0.0
        records, factors = weights.records[hot], weights.factors[hot]

        def work(thread: int, part: np.ndarray, noise: Noise | None) -> tuple[float, Change]:
            model, own = models[thread], copies[thread]
            model.bias[:], weights.records[own], weights.factors[own] = (
                weights.bias,
                records,
                factors,
            )
            loss = sweep(model, self.rows, part, noise, optimiser, self.targets, _NO_SCORES)
            moves = (
                model.bias - weights.bias,
                weights.records[own] - records,
                weights.factors[own] - factors,
            )
            return loss, Change(slots, *moves)

        for parts in zip(*(np.array_split(share, n_rounds) for share in shares), strict=True):
            noise = self.noise()
            results = threads.run(
                [partial(work, thread, part, noise) for thread, part in enumerate(parts)]
            )
            self.merger.merge(weights.bias, records, factors, [change for _, change in results])
            summed += sum(loss for loss, _ in results)
        weights.records[hot], weights.factors[hot] = records, factors
        return summed


class NetworkTrainer(RowTrainer):
    """Takes mini-batches: the network learns from each as a whole, the tables row by row.

    Threads split a batch and only read the weights. Then one updates the tables while another
    updates the network, so the result does not depend on their timing.
    """

    def _run(self, order: np.ndarray, threads: ThreadPool) -> float:
        weights, recipe = self.weights, self.recipe
        network = weights.network
        assert network
        n_batches = -(-len(order) // recipe.batch_size)  # of even size, so never a last lone row
        n_shards = int(np.clip(len(order) // n_batches // 32, 1, threads.size))
        capacity = len(order) // (n_batches * n_shards) + 2
        passes = [Pass(network, capacity, recipe.dropout) for _ in range(n_shards)]
        models = [weights.model(self.longest) for _ in passes]
        table = weights.model(block="fm")
        optimiser, embedding_optimiser = self.optimiser(), self.optimiser(recipe.embedding_rate)
        loss, all_targets, all_weights, _ = self.targets

        def differentiate(shard: int, batch: np.ndarray, noise: Noise | None, seed: int) -> tuple:
            pool(table, weights.wiring, self.rows, batch, noise, passes[shard].inputs(len(batch)))
            deep_scores = passes[shard].forward(seed)[:, 0]
            scores = deep_scores.copy()
            add_scores(models[shard], self.rows, batch, noise, scores)
            row_weights = all_weights[batch] if len(all_weights) else UNWEIGHTED
            _, slopes, _ = apply_loss(loss, scores, all_targets[batch], row_weights)
            return batch, deep_scores, passes[shard].backward(slopes.astype(float32)[:, None])

        def update_tables(results: list[tuple], noise: Noise | None) -> float:
            summed = 0.0
            for batch, deep_scores, gradients in results:
                summed += sweep(
                    models[0], self.rows, batch, noise, optimiser, self.targets, deep_scores
                )
                decay = weights.block == "linear"
                unpool(
                    table,
                    weights.wiring,
                    self.rows,
                    batch,
                    gradients,
                    embedding_optimiser,
                    noise,
                    decay,
                )
            return summed

        rate = self.pace * recipe.dense_rate
        update_network = partial(network.update, passes, recipe.dense_solver, rate)
        ends = np.linspace(0, len(order), n_batches * n_shards + 1).astype(int).tolist()
        seeds, summed = self.rng.integers(2**31, size=len(ends)).tolist(), 0.0
        for step, first in enumerate(range(0, n_batches * n_shards, n_shards)):
            if step % 16 == 0:
                noise = self.noise()
            results = threads.run(
                [
                    partial(
                        differentiate, at - first, order[ends[at] : ends[at + 1]], noise, seeds[at]
                    )
                    for at in range(first, first + n_shards)
                ]
            )
            summed += threads.run([partial(update_tables, results, noise), update_network])[0]
        return summed


def build_trainers(
    heads: list[Weights],
    rows: Rows,
    targets: list[Targets],
    recipe: Recipe,
    rng: np.random.Generator,
) -> list[Trainer]:
    kind: Any = NetworkTrainer if heads[0].network else RowTrainer
    if (
        kind is RowTrainer
        and recipe.n_threads > 1
        and rows.n_rows >= LEAST_THREAD_ROWS * recipe.n_threads
    ):
        rows, hot = with_hot_copies(rows, recipe.n_threads)
        kind = partial(ParallelTrainer, hot=hot)
    for weights in heads:
        weights.make_room(rows.n_features)
    return [
        kind(weights, rows, own, recipe, rng) for weights, own in zip(heads, targets, strict=True)
    ]
