"""Run GIL-free work on threads, and keep BLAS from adding threads of its own."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

Task = Callable[[], Any]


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

    def run(self, tasks: Sequence[Task]) -> list[Any]:
        if self._pool is None:
            return [task() for task in tasks]
        results = []
        for start in range(0, len(tasks), self.size):  # in waves, so that Ctrl-C gets through
            futures = [self._pool.submit(task) for task in tasks[start + 1 : start + self.size]]
            results += [tasks[start](), *(future.result() for future in futures)]
        return results


@cache
def warm_blas(n_threads: int) -> None:
    """Touch BLAS's packing buffers with one large product on each thread.

    OpenBLAS prefetches past the part in use. On a virtual machine, a prefetch of a page that was
    never touched is so slow that small products run at a third of their speed.
    """
    square = np.ones((640, 640), np.float32)
    with ThreadPool(n_threads) as threads:
        threads.run([lambda: square @ square] * n_threads)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


_lock = threading.Lock()
_limits: list[Any] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. Of overlapping calls, the last restores what the first found."""
    with _lock:
        _limits.append(None if _limits else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            if (limit := _limits.pop()) is not None:
                limit.restore_original_limits()
