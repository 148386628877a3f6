"""Train a model with dense terms."""

from functools import partial

import numpy as np
from numpy import float32

from .._kernels.losses import apply_loss
from .._kernels.pooling import pool, unpool
from .._kernels.posteriors import Noise
from .._kernels.rows import UNWEIGHTED
from .._kernels.sweep import add_scores, sweep
from .._models.fm import FM
from .._models.mlp import MLP, Pass
from .._threads import ThreadPool
from .row_trainer import RowTrainer
from .steps import Steps


class NetworkTrainer(RowTrainer):
    """Takes mini-batches: the network learns from each as a whole, the tables row by row.

    Threads split a batch and only read the weights. Then one updates the tables while another
    updates the network, so the result does not depend on their timing.
    """

    def run(self, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        model, recipe = self.model, steps.dense
        (network,) = model.dense_terms
        assert isinstance(network, MLP) and recipe and model.pooling
        wiring = model.pooling.wiring
        n_batches = -(-len(order) // recipe.batch_size)  # of even size, so never a last lone row
        n_shards = int(np.clip(len(order) // n_batches // 32, 1, threads.size))
        capacity = len(order) // (n_batches * n_shards) + 2
        passes = [Pass(network, capacity, recipe.dropout) for _ in range(n_shards)]
        models = [model.kernel(self.longest) for _ in passes]
        table = FM().kernel(model.table)
        optimiser, embedding_optimiser = steps.optimiser(), steps.optimiser(recipe.embedding_rate)
        loss, all_targets, all_weights, offsets = self.targets

        def differentiate(shard: int, batch: np.ndarray, noise: Noise | None, seed: int) -> tuple:
            pool(table, wiring, self.rows, batch, noise, passes[shard].inputs(len(batch)))
            deep_scores = passes[shard].forward(seed)[:, 0]
            scores = deep_scores + (offsets[batch] if len(offsets) else 0)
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
                decay = not model.row_term.has_pairs
                unpool(
                    table,
                    wiring,
                    self.rows,
                    batch,
                    gradients,
                    embedding_optimiser,
                    noise,
                    decay,
                )
            return summed

        rate = recipe.rate
        update_network = partial(network.update, passes, recipe.optimiser, rate)
        ends = np.linspace(0, len(order), n_batches * n_shards + 1).astype(int).tolist()
        seeds, summed = self.rng.integers(2**31, size=len(ends)).tolist(), 0.0
        for step, first in enumerate(range(0, n_batches * n_shards, n_shards)):
            if step % 16 == 0:
                noise = steps.noise(self.rng)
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
