import copy
import multiprocessing
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import joblib
import pytest
import threadpoolctl

from skctr._support import threads as _threads
from skctr._support.threads import (
    ReadWriteLock,
    ThreadPool,
    in_parts,
    lending_threads,
    one_blas_thread,
    resolve_n_jobs,
)


def test_n_jobs_counts_threads_wherever_it_is_asked(monkeypatch):
    n = joblib.cpu_count()
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    for backend in "loky", "sequential":
        with joblib.parallel_config(backend, n_jobs=7):
            counts = [resolve_n_jobs(n_jobs) for n_jobs in (None, 1, 4, -1, -2, -1000)]
        assert counts == [1, 1, 4, n, max(n - 1, 1), 1]


class Blas(threadpoolctl.LibController):
    """A library with eight threads, whose limit is kept in `state`."""

    user_api = internal_api = filepath = prefix = "blas"

    def get_num_threads(self):
        return getattr(self.state, "limit", 8)

    def set_num_threads(self, num_threads):
        self.state.limit = num_threads

    def get_version(self):
        return None


@pytest.fixture(params=[threading.local, SimpleNamespace], ids=["per thread", "per process"])
def blas(request, monkeypatch):
    library, controller = object.__new__(Blas), threadpoolctl.ThreadpoolController()
    library.state, controller.lib_controllers = request.param(), [library]
    monkeypatch.setattr(_threads, "_controller", lambda: controller)
    return library


def test_overlapping_blas_limits_leave_no_trace(blas):
    limits = one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for thread, limit in zip((first, second), limits, strict=True):
            thread.submit(limit.__enter__).result()
            assert thread.submit(blas.get_num_threads).result() == 1
        for thread, limit in zip((first, second), limits, strict=True):
            thread.submit(limit.__exit__, None, None, None).result()
        assert [t.submit(blas.get_num_threads).result() for t in (first, second)] == [8, 8]


def test_the_blas_limit_reaches_the_threads_of_a_pool(blas):
    with ThreadPool(3) as threads, one_blas_thread():
        assert threads.run([blas.get_num_threads] * 5) == [1] * 5
    assert blas.num_threads == 8


def test_readers_run_together():
    lock, meeting = ReadWriteLock(), threading.Barrier(3, timeout=30)

    def read():
        with lock.reading():
            return meeting.wait()

    with ThreadPool(3) as threads:
        assert sorted(threads.run([read] * 3)) == [0, 1, 2]


def test_nobody_is_overtaken_and_a_reader_can_read_again():
    lock, events = ReadWriteLock(), []

    def visit(turn, name):
        with turn(), lock.reading():
            events.append(name)

    with ThreadPoolExecutor(3) as others, lock.reading():
        for position, turn in enumerate([lock.writing, lock.reading, lock.writing], start=1):
            others.submit(visit, turn, position)
            while len(lock._queue) <= position:
                time.sleep(0.001)
        visit(lock.reading, 0)
        with pytest.raises(RuntimeError, match="while it is reading"):
            visit(lock.writing, "never")
    assert events == [0, 1, 2, 3]


def test_no_reader_sees_half_a_write():
    lock, pair = ReadWriteLock(), [0, 0]

    def write():
        with lock.writing(), lock.writing():
            count = pair[0] = pair[0] + 1
            time.sleep(0)
            pair[1] = count
        return True

    def read():
        with lock.reading():
            return pair[0] == pair[1]

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(lambda task: task(), [write, read, read] * 300))
    assert pair == [300, 300]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs Unix signals")
def test_ctrl_c_while_waiting_leaves_the_lock_usable():
    lock = ReadWriteLock()
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with ThreadPoolExecutor(1) as other:
        held = lock.reading()
        other.submit(held.__enter__).result()
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            lock.writing().__enter__()
        signal.signal(signal.SIGALRM, handler)
        with lock.reading():
            other.submit(held.__exit__, None, None, None).result()
    assert not lock._queue


def test_a_copy_of_a_held_lock_is_free():
    lock = ReadWriteLock()
    with lock.reading():
        for duplicate in copy.deepcopy(lock), pickle.loads(pickle.dumps(lock)):
            with duplicate.writing():
                assert len(duplicate._queue) == 1


@pytest.mark.parametrize("n_threads", [1, 3, 16])
def test_parts_cover_the_items_alike_on_any_number_of_threads(n_threads):
    def describe(part):
        return part, threading.get_ident()

    with lending_threads(n_threads):
        parts, threads = zip(*in_parts(describe, 1000, item_size=2000), strict=True)
    assert [item for part in parts for item in range(1000)[part]] == list(range(1000))
    assert list(parts) == in_parts(lambda part: part, 1000, item_size=2000)
    assert (len(set(threads)) > 1) == (n_threads > 1)


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_on_any_thread_stops_a_map(failing):
    started, failed = [], threading.Event()

    def work(item):
        started.append(item)
        if item == failing:
            failed.set()
            raise KeyError(item)
        failed.wait(10)
        time.sleep(0.01)

    with pytest.raises(KeyError), ThreadPool(2) as threads:
        threads.map(work, range(1000))
    assert len(started) < 500
