"""Sweep on many threads, each with its own copies of the frequent features.

Threads would fight over the cache lines of such features. So a thread trains its *copy*, and after
a few steps adds them to the *shared* row and starts again from there. Nobody waits for anybody.

Meanwhile the other threads have moved the shared row by some `drift`. Had this thread started from
there, its steps would have taken back a share `c` of that, where `c` is how far they go toward
their goal. So `shared += steps - c * drift` (Zheng et al., 2017). Without that term, all the
threads would correct the same error, and overshoot.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint64

from ..calls import call_for_float
from ..jit import exact_kernel, inline, kernel
from ..losses import SQUARED
from ..rows import Rows, entries
from ..vectors import FOUR, PAIR, item, load, store
from .merging import Dynamics, Parameters, Usage, progress, with_l1
from .optimisers import LINEAR_SUM, RECORD
from .posteriors import Noise
from .sweep import Targets


class Frequent(NamedTuple):
    """The copied features, the most frequent first."""

    features: np.ndarray
    ends: np.ndarray  # the first `ends[k]` are exchanged after every `2^k` batches
    usage: Usage


class Copies(NamedTuple):
    """One thread's copies."""

    table: Parameters  # which holds them, and the shared rows
    first: int  # the row where they start
    starts: Parameters  # as they were after their last exchange


@inline
def _thread_of(row: int, n_threads: int) -> Any:
    """Deal out rows by the golden ratio, which no order or period of theirs can upset."""
    hashed = (uint64(row) * uint64(0x9E3779B97F4A7C15)) >> uint64(32)
    return np.intp((hashed * uint64(n_threads)) >> uint64(32))


@exact_kernel
def point_at_copies(
    rows: Rows, start: int, stop: int, places: np.ndarray, shifts: np.ndarray, out: np.ndarray
) -> None:
    """`places` leads to the first thread's copies, and `shifts` from there to each thread's."""
    for row in range(start, stop):
        shift = shifts[_thread_of(row, len(shifts))]
        for entry in entries(rows, row):
            place = places[rows.features[entry]]
            is_copy = place >= len(places)
            out[entry] = place + (shift if is_copy else np.uint32(0))


@kernel
def exchange(copies: Copies, frequent: Frequent, n_features: int, dynamics: Dynamics) -> None:
    """Add the steps of the first `n_features` copies to the shared rows, and copy those again."""
    records, factors = copies.table
    starts = copies.starts
    one = float32(1)
    length = factors.shape[1]
    for slot in range(n_features):
        shared = frequent.features[slot]
        copy = copies.first + slot
        increments = load(records, copy * RECORD + LINEAR_SUM, PAIR)
        increments = increments - load(starts.records, slot * RECORD + LINEAR_SUM, PAIR)
        sums = load(records, shared * RECORD + LINEAR_SUM, PAIR) + increments
        store(records, copy * RECORD + LINEAR_SUM, sums)
        sizes, by_loss, by_penalty = progress(
            records, copy, increments, frequent.usage, slot, dynamics
        )

        drift = load(records, shared * RECORD, PAIR) - load(starts.records, slot * RECORD, PAIR)
        kept = one / (one + item(by_loss + by_penalty, 0))  # 1 - c
        weight = load(records, copy * RECORD, PAIR) + kept * drift  # and its reserve
        weight = with_l1(weight, item(sizes, 0), dynamics.optimiser.l1)
        for array, row in (records, shared), (records, copy), (starts.records, slot):
            store(array, row * RECORD, weight)
            store(array, row * RECORD + LINEAR_SUM, sums)

        field = np.intp(frequent.usage.fields[slot])
        for at in range(0, length, 4):
            drifts = load(factors, shared * length + at, FOUR)
            drifts = drifts - load(starts.factors, slot * length + at, FOUR)
            precisions = load(dynamics.precisions, field * length + at, FOUR)
            divisors = one + item(by_loss, 1) + item(by_penalty, 1) * precisions
            vector = load(factors, copy * length + at, FOUR) + drifts / divisors
            store(factors, shared * length + at, vector)
            store(factors, copy * length + at, vector)
            store(starts.factors, slot * length + at, vector)


@kernel
def sweep_share(
    learn: int,
    model: Any,
    rows: Rows,
    order: np.ndarray,
    noise: Noise | None,
    targets: Targets,
    dynamics: Dynamics,
    copies: Copies,
    frequent: Frequent,
    thread: tuple[int, int],
    batch: np.ndarray,
    n_batches: int,
) -> tuple[float, float32]:
    """Learn from the rows in `order` of this thread, given as (its index, the number of threads).

    `learn` is the address of the model's kernel, such as `sweep`. `batch` is scratch, and
    `n_batches` counts the earlier ones. Return the loss and the dispersion.
    """
    optimiser, precisions, coupling, dispersion = dynamics
    index, n_threads = thread
    summed = 0.0
    n_waiting = n_learned = 0
    for position in range(len(order)):
        # Every row is written, and only this thread's are kept: a branch would be mispredicted.
        batch[n_waiting] = order[position]
        n_waiting += 1 if _thread_of(order[position], n_threads) == index else 0
        if n_waiting < len(batch) and position < len(order) - 1:
            continue
        summed += call_for_float(learn, (model, rows, batch[:n_waiting], noise, optimiser, targets))
        n_learned += n_waiting
        n_waiting = 0
        n_batches += 1
        if noise is None and targets.loss == SQUARED:  # then increments are squared errors
            dispersion = float32((2 * summed + 1e-9) / (n_learned + 1))
        level = 0  # the largest k for which 2^k divides n_batches
        while level < len(frequent.ends) - 1 and not (n_batches >> level) & 1:
            level += 1
        current = Dynamics(optimiser, precisions, coupling, dispersion)
        exchange(copies, frequent, frequent.ends[level], current)
    return summed, dispersion
