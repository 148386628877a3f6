"""Act out many cores on one, for threads or for Dask workers."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import numpy as np

from skctr._cluster.actor import Parcel, WorkerActor
from skctr._cluster.replica import N_UNITS, WorkerRows
from skctr._cluster.trainer import ClusterTrainer
from skctr._kernels.rows import tally
from skctr._training.parallel_trainer import Share


def run_in_lockstep(trainer, order, steps, threads):
    """Stand in for `ParallelTrainer.run_part`. Every batch misses one of each other thread's."""
    n_threads, noise, summed = trainer.n_threads, steps.noise(trainer.rng), 0.0
    shares = [Share(trainer, (at, n_threads), noise, steps) for at in range(n_threads)]
    n_turns = max(len(order) // (n_threads * shares[0].exchange_rows), 1)
    for turn, rows in enumerate(np.array_split(order, n_turns)):
        for index, share in enumerate(shares):
            summed += share.learn(rows, len(rows) + 1, turn + index)
    for share in shares:
        share.finish()
    return summed


class _NoThreads(ThreadPoolExecutor):
    def submit(self, function):
        (future := Future()).set_result(function())
        return future


class LocalTeam:
    """Stands in for `Team`, with the actors in this process."""

    def __init__(self, actors):
        self.actors, self.shards = actors, []

    def call(self, method, *arguments):
        return self.call_each(method, [arguments] * len(self.actors))

    def call_each(self, method, arguments):
        pairs = zip(self.actors, arguments, strict=True)
        with closing(asyncio.new_event_loop()) as loop:
            loop.set_default_executor(_NoThreads())
            return [
                loop.run_until_complete(getattr(actor, method)(*given)) for actor, given in pairs
            ]


def workers_in_lockstep(n_workers):
    """Return a stand-in for `MemoryDataset.trainer` that trains as this many Dask workers do."""

    def trainer(data, models, n_threads, rng):
        held = np.isin(np.arange(len(data.sample.y)), data.held)
        dealt = np.array_split(rng.permutation(len(held)), n_workers)
        shares = np.float32(tally(data.sample.rows, data.train) / len(data.train))
        emptied = [model.without_arrays() for model in models]
        shared = {"models": emptied, "loss": data.loss, "n_threads": 1}
        shared["n_rows"] = len(data.train)
        actors = [
            WorkerActor(
                WorkerRows(data.sample.take(rows), held[rows]),
                shares,
                Parcel({**shared, "index": index, "n_shards": n_workers}),
            )
            for index, rows in enumerate(dealt)
        ]
        sizes = len(data.train), len(data.held)
        on_cluster = ClusterTrainer(None, actors, None, *sizes, models, data.loss, 1, rng)
        on_cluster.team = LocalTeam(actors)
        on_cluster.team.call("connect", actors)
        run_phases = on_cluster.run_phases

        def on_units(rows, phases):
            """Train on as many units as there are of these rows."""
            shares = np.bincount(held[rows], minlength=2) / np.maximum(sizes, 1)
            units = [rng.permutation(N_UNITS)[: round(N_UNITS * share)] for share in shares]
            return run_phases(np.append(units[0], N_UNITS + units[1]), phases)

        on_cluster.run_phases = on_units
        return on_cluster

    return trainer
