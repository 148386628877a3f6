"""Train on all the workers at once.

Each worker has a replica of the models, and merges one shard of them. In a *round*, every replica
learns from some of its rows and sends each shard its piece; the shards merge, and send the result
back. These messages go from worker to worker, between Dask actors. The client only starts each
round, and holds the models between passes. So a pass that loses a worker can start again.
"""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from .._kernels.factors.merging import apply_l1
from .._models.model import Model
from .._support.threads import ThreadPool
from .._training.losses import Loss
from .._training.steps import Steps
from .actor import Parcel, WorkerActor
from .calls import Cluster, Future
from .replica import N_UNITS, Pass, rounds_per_epoch
from .shards import LAST_LEVEL, Piece, cut, paste

MAX_ATTEMPTS = 4
_POLL_SECONDS = 1.0  # between checks that the workers are alive, while a call is under way
_NOTICE_SECONDS = 5.0  # for the scheduler to hear that a worker is lost


class WorkerLost(Exception):
    pass


class Team:
    """An actor on each worker. It is of no more use once one of them is lost."""

    def __init__(self, cluster: Cluster, futures: list[Future]) -> None:
        self.client = cluster.client
        self.futures = futures
        self.shards: list[list[Piece]] = []  # as the actors hold them, after a pass
        cluster.callback(self.dismiss)
        self.actors = self.client.gather(futures)
        self.addresses = set().union(*self.client.who_has(futures).values())

    def dismiss(self) -> None:
        self.client.cancel(self.futures, force=True)  # or the actors would keep each other alive

    def call(self, method: str, *arguments: Any) -> list[Any]:
        return self.call_each(method, [arguments] * len(self.actors))

    def call_each(self, method: str, arguments: Iterable[tuple]) -> list[Any]:
        try:
            replies = [
                getattr(actor, method)(*actor_arguments)
                for actor, actor_arguments in zip(self.actors, arguments, strict=True)
            ]
            return [self._wait(reply) for reply in replies]
        except WorkerLost:
            raise
        except Exception:
            # A lost worker shows as any of several errors, and the scheduler may hear of it later.
            deadline = time.monotonic() + _NOTICE_SECONDS
            while time.monotonic() < deadline:
                self._check_workers()
                time.sleep(0.1)
            raise

    def _wait(self, reply: Any) -> Any:
        while not reply.done():  # a call that waits for a lost worker may never return
            try:
                return reply.result(_POLL_SECONDS)
            except TimeoutError:
                self._check_workers()
        return reply.result()

    def _check_workers(self) -> None:
        if not self.addresses <= set(self.client.nthreads()):
            raise WorkerLost


class ClusterTrainer:
    def __init__(
        self,
        cluster: Cluster,
        worker_rows: list[Future],
        shares: list[Future],
        n_train: int,
        n_held: int,
        models: list[Model],
        loss: Loss,
        n_threads: int,
        rng: np.random.Generator,
    ) -> None:
        """`shares` has, for each worker, the share of the rows that hold each feature."""
        self.cluster = cluster
        self.worker_rows = worker_rows
        self.shares = shares
        self.n_train = n_train
        self.n_held = n_held
        self.models = models
        self.loss = loss
        self.n_threads = n_threads
        self.rng = rng
        self.team: Team | None = None

    def run(self, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        return self.run_phases(order, [(1.0, steps)])

    def run_phases(self, order: np.ndarray, phases: list[tuple[float, Steps]]) -> float:
        n_workers = len(self.worker_rows)
        n_rows = np.where(order < N_UNITS, self.n_train, self.n_held).sum() / N_UNITS
        n_rounds = max(round(rounds_per_epoch(self.n_train, n_workers) * n_rows / self.n_train), 1)
        phases = [(share, _shared_batches(steps, n_workers)) for share, steps in phases]
        _, first_steps = phases[0]
        if first_steps.l1:
            for model in self.models:
                apply_l1(model.table.records, first_steps.optimiser())
        seed = int(self.rng.integers(2**53))
        n_steps = [model.step_counts for model in self.models]
        plan = Pass(order, phases, n_rounds, seed, n_steps)
        for _ in range(MAX_ATTEMPTS):
            try:
                return self._run(plan)
            except WorkerLost:
                if self.team:
                    self.team.dismiss()
                self.team = None
        raise RuntimeError(
            f"Workers were lost {MAX_ATTEMPTS} times in one epoch. They may be short of memory: "
            "each holds its rows, a copy of the model, and about two more copies in transit."
        )

    def _new_team(self) -> Team:
        settings = {
            "n_rows": self.n_train,
            "models": [model.without_arrays() for model in self.models],
            "loss": self.loss,
            "n_threads": self.n_threads,
            "n_shards": len(self.worker_rows),
        }
        futures = []
        for worker, rows in enumerate(self.worker_rows):
            parcel = Parcel(settings | {"index": worker})
            actor = self.cluster.start_actor(
                WorkerActor, rows, self.shares[worker], parcel, worker=worker
            )
            futures.append(actor)
        return Team(self.cluster, futures)

    def _run(self, plan: Pass) -> float:
        if self.team is None:
            self.team = self._new_team()
            self.team.call("connect", self.team.actors)
        team = self.team
        n_shards = len(self.worker_rows)
        features = [slice(shard, None, n_shards) for shard in range(n_shards)]
        shards = _changes(cut(self.models, features), team.shards)
        team.call_each("begin", ((plan, Parcel(pieces)) for pieces in shards))
        del shards
        summed = 0.0
        for round_ in range(1, plan.n_rounds):
            level = (round_ & -round_).bit_length() - 1  # how often 2 divides it
            summed += sum(team.call("learn", round_ - 1, level))
            team.call("merge")
        summed += sum(team.call("learn", plan.n_rounds - 1, LAST_LEVEL))
        pieces, n_steps = zip(*(parcel.content for parcel in team.call("finish")), strict=True)
        team.shards = list(pieces)
        paste(self.models, features, team.shards)
        for model, counts in zip(self.models, n_steps[0], strict=True):
            model.step_counts = counts
        return summed


def _changes(shards: list[list[Piece]], known: list[list[Piece]]) -> list[list[Piece]]:
    """Copy the pieces, but for factors that the workers have already, as they mostly do."""
    for shard, pieces in enumerate(shards):
        for index, piece in enumerate(pieces):
            factors = piece.factors
            if known and np.array_equal(factors, known[shard][index].factors):
                factors = factors[:0]
            pieces[index] = piece._replace(records=piece.records.copy(), factors=factors.copy())
    return shards


def _shared_batches(steps: Steps, n_workers: int) -> Steps:
    """Let the workers share each mini-batch, so that a network takes as many steps as on one."""
    dense = steps.dense
    if dense is None:
        return steps
    size = max(dense.batch_size // n_workers, min(dense.batch_size, 32))
    return replace(steps, dense=replace(dense, batch_size=size))
