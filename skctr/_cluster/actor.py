"""The Dask actor that trains on one worker, and exchanges parameters with the others."""

import asyncio
from collections.abc import Sequence
from typing import Any

import numpy as np

from .replica import Pass, Replica, WorkerRows
from .shards import LAST_LEVEL, Piece, Shard


class WorkerActor:
    """The actor on one worker.

    Its methods are coroutines that compute in a thread, so that it can always receive messages.
    """

    def __init__(self, worker_rows: WorkerRows, shares: np.ndarray, settings: "Parcel") -> None:
        self.replica = Replica(worker_rows, shares, **settings.content)
        self.peers: list[Any] = []
        self.inboxes: dict[str, dict[int, Any]] = {}

    async def deliver(self, inbox: str, sender: int, message: Any) -> None:
        self.inboxes.setdefault(inbox, {})[sender] = message

    async def _send(self, inbox: str, messages: Sequence[Any]) -> None:
        """Send each actor, this one included, its message."""
        sender = self.replica.index
        deliveries = []
        for index, (peer, message) in enumerate(zip(self.peers, messages, strict=True)):
            receiver = self if index == sender else peer
            deliveries.append(receiver.deliver(inbox, sender, Parcel(message)))
        await asyncio.gather(*deliveries)

    def _collect(self, inbox: str) -> list[Any]:
        parcels = self.inboxes.pop(inbox)
        return [parcels[sender].content for sender in sorted(parcels)]

    async def connect(self, peers: list[Any]) -> None:
        self.peers = peers
        await self._send("subscriptions", self.replica.subscriptions)

    async def begin(self, plan: Pass, values: "Parcel") -> None:
        def prepare() -> list[list[Piece]]:
            self.replica.begin(plan)
            self.shard.load(values.content)
            self.level = LAST_LEVEL
            return self.shard.pieces(LAST_LEVEL)

        if "subscriptions" in self.inboxes:
            self.shard = Shard(self._collect("subscriptions"))
        await self._send("merged", await asyncio.to_thread(prepare))

    async def learn(self, round_: int, level: int) -> float:
        def work() -> tuple[float, list[list[Piece]]]:
            self.replica.receive(self._collect("merged"), self.level)
            return self.replica.learn(round_), self.replica.pieces(level)

        loss, pieces = await asyncio.to_thread(work)
        self.level = level
        await self._send("learned", pieces)
        return loss

    def _merge(self) -> None:
        replica = self.replica
        learned = self._collect("learned")
        self.shard.merge(
            learned, self.level, (replica.usage, replica.bias_usage), replica.dynamics()
        )

    async def merge(self) -> None:
        await asyncio.to_thread(self._merge)
        await self._send("merged", await asyncio.to_thread(self.shard.pieces, self.level))

    async def finish(self) -> "Parcel":
        await asyncio.to_thread(self._merge)
        return Parcel((self.shard.values, self.replica.n_steps))


class Parcel:
    """Keeps Dask from taking a message apart, which is slow and turns named tuples into lists."""

    def __init__(self, content: Any) -> None:
        self.content = content
