"""Stages of tasks that threads share inside a kernel, with no return to Python between them.

Every thread runs the same loop. In each stage it takes the tasks of its own queue, whose data is
in its cache, then any that are left in the other queues, and waits until all are finished:

    stage = next_stage(stage, tasks_per_queue)
    n_done = 0
    task = claim(queues, thread, stage)
    while task >= 0:
        ...
        n_done += 1
        task = claim(queues, thread, stage)
    if not wait(queues, stage, n_done):
        return

Threads wait for tasks and never for each other. So a thread that starts late, or that has no core,
holds nobody up, and any one thread can finish the work alone.
"""

import sys
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import Function, inline
from .vectors import pointer

Stage = tuple[int, int]  # how many tasks each queue has handed out before and after it

_SPACING = 16  # counters are two cache lines apart, as processors fetch lines in pairs
# The places of the counters in `queues`.
_FINISHED = _SPACING  # the tasks of all the stages so far
_ABANDONED = _SPACING + 1  # 1 once a thread has failed
_TAKEN = 2 * _SPACING  # the tasks that the first queue has handed out; the other queues follow
_SPINS = 2000  # a few microseconds, after which a waiting thread offers its core to others
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


def new_queues(n_threads: int) -> np.ndarray:
    return np.zeros(_TAKEN + n_threads * _SPACING, np.int64)


def abandon(queues: np.ndarray) -> None:
    """Release the threads that wait for the task of one that has failed."""
    queues[_ABANDONED] = 1


def shared_calls(work: Function, n_threads: int) -> list[Function]:
    """Return `work(queues, thread)` for each thread, over new queues."""
    queues = new_queues(n_threads)

    def take_part(thread: int) -> None:
        try:
            work(queues, thread)
        except BaseException:
            abandon(queues)
            raise

    return [partial(take_part, thread) for thread in range(n_threads)]


@intrinsic
def _read(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = pointer(context, builder, array, args[0], args[1], None)
        return builder.load_atomic(counter, "acquire", 8)

    return types.int64(array, types.intp), emit


@intrinsic
def _add(_: Any, array: Any, index: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = pointer(context, builder, array, args[0], args[1], None)
        return builder.atomic_rmw("add", counter, args[2], "acq_rel")

    return types.int64(array, types.intp, types.int64), emit


@intrinsic
def _increment_from(_: Any, array: Any, index: Any, expected: Any) -> Any:
    """Add 1 to a counter if it still has the expected value, and tell whether it had."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = pointer(context, builder, array, args[0], args[1], None)
        following = builder.add(args[2], args[2].type(1))
        swap = builder.cmpxchg(counter, args[2], following, "acq_rel", "acquire")
        return builder.extract_value(swap, 1)

    return types.boolean(array, types.intp, types.int64), emit


@intrinsic
def _yield_core(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, _YIELD), [])

    return types.int32(), emit


@inline
def count_queues(queues: np.ndarray) -> int:
    return (len(queues) - _TAKEN) // _SPACING


@inline
def next_stage(stage: Stage, tasks_per_queue: int) -> Stage:
    """Return the stage after this one. The first comes after `(0, 0)`."""
    return stage[1], stage[1] + tasks_per_queue


@inline
def claim(queues: np.ndarray, thread: int, stage: Stage) -> int:
    """Return a task's number, below `n_threads * tasks_per_queue`, or -1 if none is left."""
    start, stop = stage
    n_queues = count_queues(queues)
    for turn in range(thread, thread + n_queues):
        queue = turn if turn < n_queues else turn - n_queues
        counter = _TAKEN + queue * _SPACING
        for taken in range(_read(queues, counter), stop):
            if _increment_from(queues, counter, taken):
                return queue * (stop - start) + taken - start
    return -1


@inline
def wait(queues: np.ndarray, stage: Stage, n_done: int) -> bool:
    """Report this thread's tasks and wait for the rest. Return False if the work was abandoned."""
    if n_done:
        _add(queues, _FINISHED, n_done)
    n_spins = 0
    while _read(queues, _FINISHED) < stage[1] * count_queues(queues):
        if _read(queues, _ABANDONED):
            return False
        n_spins += 1
        if n_spins > _SPINS:
            _yield_core()
    return True
