"""Run functions on the workers, so that no machine's traffic grows with their number."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np

from .allocator import keep_freed_memory, return_freed_memory

Future = Any
_FAN_IN = 16  # of the values that one worker adds up at a time


class Cluster(ExitStack):
    """A client, and the workers that it had when a fit began. They are numbered from 0.

    The end of the `with` block frees all that the fit left on the workers, even after an error.
    """

    def __init__(self, client: Any) -> None:
        super().__init__()
        client.wait_for_workers(1)
        self.client = client
        self.addresses = sorted(client.nthreads())
        self.futures: WeakSet[Future] = WeakSet()
        # A worker that is lost, or has just joined, only misses some speed.
        client.run(keep_freed_memory, on_error="ignore")
        self.callback(client.run, return_freed_memory, on_error="ignore")
        self.callback(self._release_futures)

    def _release_futures(self) -> None:
        for future in list(self.futures):
            future.release()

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
        future = self.client.submit(kind, *arguments, actor=True, **place)
        self.futures.add(future)
        return future

    def map(self, function: Callable[..., Any], futures: Sequence[Future], **named: Any) -> list:
        return self.client.gather([self.submit(function, future, **named) for future in futures])

    def homes(self, futures: Sequence[Future], sizes: np.ndarray) -> list[int]:
        """Choose a worker for each value, evenly by size, moving as few values as possible."""
        holders = self.client.who_has(futures)
        even_load = sizes.sum() / len(self)
        loads = np.zeros(len(self))
        homes = []
        for future, size in zip(futures, sizes, strict=True):
            holding = [
                worker
                for worker, address in enumerate(self.addresses)
                if address in holders[future.key]
            ]
            if holding and loads[holding[0]] + size / 2 <= even_load:
                home = holding[0]
            else:
                home = int(loads.argmin())
            homes.append(home)
            loads[home] += size
        return homes

    def broadcast(self, future: Future) -> list[Future]:
        """Return a copy for each worker, which passes it on to at most two others."""
        copies = [self.submit(_same, future, worker=0)]
        for worker in range(1, len(self)):
            copies.append(self.submit(_same, copies[_parent(worker)], worker=worker))
        return copies

    def reduce(
        self, add: Callable[..., Any], futures: Sequence[Future], homes: Sequence[int]
    ) -> Future:
        """Add up values on worker 0. Each worker adds its own, and those of at most two others."""
        by_worker = self._by_home(futures, homes)
        for worker in reversed(range(len(self))):
            pending = by_worker[worker]
            while len(pending) > 1:
                subtotal = self.submit(add, *pending[:_FAN_IN], worker=worker)
                pending = [*pending[_FAN_IN:], subtotal]
            if worker > 0:
                by_worker[_parent(worker)] += pending
        return pending[0]

    def deal(
        self,
        pick: Callable[..., Any],
        join: Callable[..., Any],
        futures: Sequence[Future],
        homes: Sequence[int],
        n_workers: int,
    ) -> list[Future]:
        """Regroup rows among the first `n_workers`, and return a future of each one's rows.

        `pick(*values, receiver=, n_workers=)` takes the receiver's rows from the values of one
        worker, and `join(*picks)` joins what all the workers picked for it.
        """
        by_worker = self._by_home(futures, homes)
        dealt = []
        for receiver in range(n_workers):
            picks = [
                self.submit(pick, *values, worker=sender, receiver=receiver, n_workers=n_workers)
                for sender, values in enumerate(by_worker)
                if values
            ]
            dealt.append(self.submit(join, *picks, worker=receiver))
        return dealt

    def _by_home(self, futures: Sequence[Future], homes: Sequence[int]) -> list[list[Future]]:
        by_worker: list[list[Future]] = [[] for _ in self.addresses]
        for future, home in zip(futures, homes, strict=True):
            by_worker[home].append(future)
        return by_worker


def _parent(worker: int) -> int:
    """Return the worker above this one, in a binary tree whose root is worker 0."""
    return (worker - 1) // 2


def _same(value: Any) -> Any:
    return value
