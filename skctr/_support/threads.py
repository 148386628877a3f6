"""Run GIL-free work on threads, share a model between threads, and keep BLAS to one thread."""

import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

Task = Callable[[], Any]


def resolve_n_jobs(n_jobs: int | None) -> int:
    """Return the number of threads: None is one, -1 is every processor and -2 is all but one.

    joblib's `effective_n_jobs` counts the workers of its current back end, which is another thing.
    """
    if n_jobs is None:
        return 1
    return int(n_jobs) if n_jobs > 0 else max(1, _n_processors() + 1 + int(n_jobs))


@cache
def _n_processors() -> int:
    return cpu_count()  # reads the container's files, which is too slow for every request


class ThreadPool:
    """The calling thread and `size - 1` others, which end with the `with` block.

    No thread outlives its work, so a process can fork at any time between calls.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._pool = ThreadPoolExecutor(size - 1) if size > 1 else None

    def __enter__(self) -> "ThreadPool":
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Return `function(item)` for each item, in order.

        Each thread starts on an item, and takes the next one that is waiting whenever it is free.
        """
        items = list(items)
        n_threads = min(self.size, len(items))
        if self._pool is None or n_threads < 2:
            return [function(item) for item in items]
        results: list[Any] = [None] * len(items)
        waiting = deque(range(n_threads, len(items)))

        def work(position: int) -> None:
            while True:
                results[position] = function(items[position])
                try:
                    position = waiting.popleft()
                except IndexError:
                    return

        def help_out(position: int) -> None:
            try:
                with one_blas_thread():  # under MKL, the caller's limit stops at its thread
                    work(position)
            finally:
                waiting.clear()

        try:
            helpers = [self._pool.submit(help_out, first) for first in range(1, n_threads)]
            work(0)
        finally:
            waiting.clear()  # after an error or Ctrl-C, the other threads stop too
        for helper in helpers:
            helper.result()
        return results

    def run(self, tasks: Sequence[Task]) -> list[Any]:
        """Call each task, and return the results in order."""
        return self.map(operator.call, tasks)


_LENT: ContextVar[ThreadPool | None] = ContextVar("lent threads", default=None)
_PART_SIZE = 2**18  # numbers: enough to outweigh a hand-over, and few enough to stay in cache


@contextmanager
def lending_threads(n_threads: int) -> Iterator[None]:
    """Let `in_parts` use this many threads, wherever the calling thread reaches it in the block."""
    with ThreadPool(n_threads) as threads:
        token = _LENT.set(threads)
        try:
            yield
        finally:
            _LENT.reset(token)


def lent_threads() -> ThreadPool:
    return _LENT.get() or ThreadPool(1)


def n_lent_threads() -> int:
    return lent_threads().size


def in_parts(function: Callable[[slice], Any], n_items: int, item_size: float = 1) -> list[Any]:
    """Return `function(part)` for slices that cover the items, each of `item_size` numbers.

    The slices do not depend on the number of threads, so neither does a sum of the results.
    """
    step = int(_PART_SIZE / max(item_size, 1)) + 1
    parts = [slice(start, min(start + step, n_items)) for start in range(0, n_items, step)]
    return lent_threads().map(function, parts)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_limiting = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread.

    The limit belongs to the thread under MKL, and to the process under most builds of OpenBLAS.
    A call undoes only the changes that it made itself, which leaves no trace in either case.
    """
    with ExitStack() as limits:
        if _threaded_libraries():
            with _limiting:
                threaded = _controller().select(filepath=_threaded_libraries())
                limits.enter_context(threaded.limit(limits=1))
        yield


def _threaded_libraries() -> list[str]:
    return [blas.filepath for blas in _controller().lib_controllers if blas.num_threads != 1]


@dataclass(eq=False, slots=True)
class _Turn:
    process: int
    thread: int
    writes: bool
    unfinished: threading.Lock


class ReadWriteLock:
    """Admit many readers at once, or one writer, in the order of their arrival.

    Each caller joins a queue, holds a new lock until it is done, and waits for the locks of
    the earlier callers that it conflicts with. There is no count for Ctrl-C to leave wrong.
    A copy, pickled or deep, is a new lock.
    """

    def __init__(self) -> None:
        self._queue: list[_Turn] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def reading(self) -> AbstractContextManager[None]:
        return self._take_turn(writes=False)

    def writing(self) -> AbstractContextManager[None]:
        return self._take_turn(writes=True)

    @contextmanager
    def _take_turn(self, writes: bool) -> Iterator[None]:
        turn = _Turn(os.getpid(), threading.get_ident(), writes, threading.Lock())
        for outer in self._queue.copy():
            if outer.thread == turn.thread and outer.unfinished.locked():
                if writes and not outer.writes:
                    raise RuntimeError("A thread cannot change a model while it is reading it.")
                yield
                return
        with turn.unfinished:
            self._queue.append(turn)
            try:
                queue = self._queue.copy()
                for earlier in queue[: queue.index(turn)]:
                    # A fork copies the turns of other threads, and not the threads that end them.
                    if (writes or earlier.writes) and earlier.process == turn.process:
                        with earlier.unfinished:
                            pass
                yield
            finally:
                self._queue.remove(turn)
