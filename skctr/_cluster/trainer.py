"""Train on all the workers at once.

Each worker has a replica of the models, and merges one shard of them. In a *round*, every replica
learns from some of its rows and sends each shard its piece; the shards merge, and send the result
back. These messages go from worker to worker, between Dask actors. The client only keeps time, and
holds the models between passes. So a pass that loses a worker can start again.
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
from .calls import Cluster, Future
from .hands import N_UNITS, Pass, hollow, rounds_per_epoch
from .member import Member, Parcel
from .shards import LAST_LEVEL, Piece, cut, paste

MAX_ATTEMPTS = 4
_POLL_SECONDS, _NOTICE_SECONDS = 1.0, 5.0


class WorkerLost(Exception):
    pass


class Team:
    """An actor for each hand. It is of no more use once one of them is lost."""

    def __init__(self, cluster: Cluster, futures: list[Future]) -> None:
        self.client, self.futures = cluster.client, futures
        self.shards: list[list[Piece]] = []  # as the members hold them, after a pass
        cluster.callback(self.dismiss)
        self.members = self.client.gather(futures)
        self.addresses = {own for found in self.client.who_has(futures).values() for own in found}

    def dismiss(self) -> None:
        self.client.cancel(self.futures, force=True)  # or the members would keep each other alive

    def call(self, method: str, *arguments: Any) -> list[Any]:
        return self.call_each(method, [arguments] * len(self.members))

    def call_each(self, method: str, arguments: Iterable[tuple]) -> list[Any]:
        try:
            pairs = zip(self.members, arguments, strict=True)
            replies = [getattr(member, method)(*own) for member, own in pairs]
            return [self._wait(reply) for reply in replies]
        except WorkerLost:
            raise
        except Exception:
            # A loss shows as any of several errors, and the scheduler may hear of it later.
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
        hands: list[Future],
        shares: list[Future],
        sizes: tuple[int, int],
        models: list[Model],
        loss: Loss,
        n_threads: int,
        rng: np.random.Generator,
    ) -> None:
        """`shares` has, for each worker, the share of the rows that hold each feature.

        `sizes` are the numbers of training rows and of held ones.
        """
        self.cluster, self.hands, self.shares, self.sizes = cluster, hands, shares, sizes
        self.models, self.loss, self.n_threads, self.rng = models, loss, n_threads, rng
        self.team: Team | None = None

    def run(self, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        return self.run_phases(order, [(1.0, steps)])

    def run_phases(self, order: np.ndarray, phases: list[tuple[float, Steps]]) -> float:
        n_hands, n_train = len(self.hands), self.sizes[0]
        n_rows = np.take(self.sizes, order // N_UNITS).sum() / N_UNITS
        n_rounds = max(round(rounds_per_epoch(n_train, n_hands) * n_rows / n_train), 1)
        phases = [(share, _shared_batches(steps, n_hands)) for share, steps in phases]
        for model in self.models if phases[0][1].l1 else ():
            apply_l1(model.table.records, phases[0][1].optimiser())
        n_steps = [[term.n_steps for term in model.dense_terms] for model in self.models]
        plan = Pass(order, phases, n_rounds, int(self.rng.integers(2**53)), n_steps)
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
        models, n_shards = list(map(hollow, self.models)), len(self.hands)
        shared: dict[str, Any] = {"models": models, "loss": self.loss, "n_threads": self.n_threads}
        shared["n_rows"] = self.sizes[0]
        futures = [
            self.cluster.start_actor(
                Member,
                hand,
                shares,
                Parcel({**shared, "index": at, "n_shards": n_shards}),
                worker=at,
            )
            for at, (hand, shares) in enumerate(zip(self.hands, self.shares, strict=False))
        ]
        return Team(self.cluster, futures)

    def _run(self, plan: Pass) -> float:
        if not (team := self.team):
            team = self.team = self._new_team()
            team.call("connect", team.members)
        n_shards, capacity = len(self.hands), len(self.models[0].table.records)
        features = [np.arange(shard, capacity, n_shards) for shard in range(n_shards)]
        values = _changes(cut(self.models, features), team.shards)
        team.call_each("begin", ((plan, Parcel(own)) for own in values))
        del values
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
            for term, count in zip(model.dense_terms, counts, strict=True):
                term.n_steps = count
        return summed


def _changes(shards: list[list[Piece]], known: list[list[Piece]]) -> list[list[Piece]]:
    """Leave out the factors that the workers have already. A solver seldom changes those."""
    for pieces, known_pieces in zip(shards, known, strict=False):
        for at, (piece, held) in enumerate(zip(pieces, known_pieces, strict=True)):
            if np.array_equal(piece.factors, held.factors):
                pieces[at] = piece._replace(factors=piece.factors[:0].copy())
    return shards


def _shared_batches(steps: Steps, n_hands: int) -> Steps:
    """Let the workers share each mini-batch, so that a network takes as many steps as on one."""
    if not (dense := steps.dense):
        return steps
    size = max(dense.batch_size // n_hands, min(dense.batch_size, 32))
    return replace(steps, dense=replace(dense, batch_size=size))
