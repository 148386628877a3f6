"""Run functions on the workers, so that no machine's traffic grows with their number."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np

Future = Any
_FAN_IN = 16  # of the values that one worker adds up at a time


class Cluster(ExitStack):
    """A client, and the workers that it had when a fit began. They are numbered from 0.

    The end of the `with` block frees all that the fit left on the workers, even after an error.
    """

    def __init__(self, client: Any) -> None:
        super().__init__()
        client.wait_for_workers(1)
        self.client, self.addresses = client, sorted(client.nthreads())
        self.futures: WeakSet[Future] = WeakSet()
        self.callback(lambda: [future.release() for future in list(self.futures)])

    def __len__(self) -> int:
        return len(self.addresses)

    def submit(
        self,
        function: Callable[..., Any],
        *futures: Future,
        worker: int | None = None,
        **named: Any,
    ) -> Future:
        """Compute `function(*futures, **named)`, on this worker for as long as it lives.

        The named arguments travel inside the task. Scattered, they would die with a worker,
        whereas the scheduler can run a task again.
        """
        place = {} if worker is None else {"workers": [self.addresses[worker]]}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self.client.submit(
                partial(function, **named),
                *futures,
                pure=False,
                allow_other_workers=bool(place),
                **place,
            )
        self.futures.add(future)
        return future

    def compute(self, delayed: list[Any]) -> list[Future]:
        futures = self.client.compute(delayed, optimize_graph=False)
        self.futures.update(futures)
        return futures

    def start_actor(self, kind: type, *arguments: Any, worker: int) -> Future:
        place = {"workers": [self.addresses[worker]], "allow_other_workers": True}
        self.futures.add(future := self.client.submit(kind, *arguments, actor=True, **place))
        return future

    def map(self, function: Callable[..., Any], futures: Sequence[Future], **named: Any) -> list:
        return self.client.gather([self.submit(function, future, **named) for future in futures])

    def homes(self, futures: Sequence[Future], sizes: np.ndarray) -> list[int]:
        """Share out values of these sizes evenly, leaving as many as possible where they are."""
        holders, loads, homes = self.client.who_has(futures), np.zeros(len(self)), []
        for future, size in zip(futures, sizes, strict=True):
            found = [at for at, own in enumerate(self.addresses) if own in holders[future.key]]
            stays = found and loads[found[0]] + size / 2 <= sizes.sum() / len(self)
            homes.append(found[0] if stays else int(loads.argmin()))
            loads[homes[-1]] += size
        return homes

    def broadcast(self, future: Future) -> list[Future]:
        """Return a copy for each worker, which passes it on to at most two others."""
        copies = [self.submit(_same, future, worker=0)]
        for worker in range(1, len(self)):
            copies.append(self.submit(_same, copies[(worker - 1) // 2], worker=worker))
        return copies

    def reduce(
        self, add: Callable[..., Any], futures: Sequence[Future], homes: Sequence[int]
    ) -> Future:
        """Add up values on worker 0. Each worker adds its own, and those of at most two others."""
        held = self._by_home(futures, homes)
        for worker in reversed(range(len(self))):
            own = held[worker]
            while len(own) > 1:
                own = [*own[_FAN_IN:], self.submit(add, *own[:_FAN_IN], worker=worker)]
            held[max(worker - 1, 0) // 2] += own if worker else []
        return own[0]

    def deal(
        self,
        pick: Callable[..., Any],
        join: Callable[..., Any],
        futures: Sequence[Future],
        homes: Sequence[int],
        n_hands: int,
    ) -> list[Future]:
        """Regroup rows into hands, the first for worker 0 and so on.

        `pick(*values, hand=, n_hands=)` takes a hand's rows from the values of one worker, and
        `join(*picks)` joins what all the workers picked.
        """
        held = [(at, own) for at, own in enumerate(self._by_home(futures, homes)) if own]
        picks = [
            [self.submit(pick, *own, worker=at, hand=hand, n_hands=n_hands) for at, own in held]
            for hand in range(n_hands)
        ]
        return [self.submit(join, *own, worker=hand) for hand, own in enumerate(picks)]

    def _by_home(self, futures: Sequence[Future], homes: Sequence[int]) -> list[list[Future]]:
        held: list[list[Future]] = [[] for _ in self.addresses]
        for future, home in zip(futures, homes, strict=True):
            held[home].append(future)
        return held


def _same(value: Any) -> Any:
    return value
