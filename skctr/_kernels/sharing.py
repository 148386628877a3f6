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

from .jit import exact_kernel, inline, kernel
from .losses import SQUARED
from .merging import Parameters
from .optimisers import LINEAR_DECAY, LINEAR_SUM, RECORD, Optimiser
from .posteriors import Noise
from .rows import Rows, entries
from .sweep import Targets, sweep
from .vectors import FOUR, PAIR, item, load, pair, rough_inverse_root, store


class Frequent(NamedTuple):
    """The copied features, the most frequent first."""

    features: np.ndarray
    fields: np.ndarray
    ends: np.ndarray  # the first `ends[k]` are exchanged after every `2^k` batches
    n_rows: np.ndarray  # float32: that hold each feature between two exchanges
    couplings: np.ndarray  # float32: how many features move a score together with each


class Copies(NamedTuple):
    """One thread's copies."""

    table: Parameters  # which holds them, and the shared rows
    first: int  # the row where they start
    starts: Parameters  # as they were after their last exchange
    precisions: np.ndarray  # that multiply the decay of each field's factors


@inline
def _thread_of(row: int, n_threads: int) -> int:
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
            out[entry] = place + shift * (place >= len(places))


@inline
def _exchange_feature(
    copies: Copies, frequent: Frequent, slot: int, optimiser: Optimiser, dispersion: float
) -> None:
    (records, factors), starts = copies.table, copies.starts
    shared, copy = frequent.features[slot], copies.first + slot
    increments = load(records, copy * RECORD + LINEAR_SUM, PAIR)
    increments = increments - load(starts.records, slot * RECORD + LINEAR_SUM, PAIR)
    sums = load(records, shared * RECORD + LINEAR_SUM, PAIR) + increments
    growth = pair(optimiser.linear_growth, optimiser.factor_growth)
    sizes = rough_inverse_root(growth * sums + pair(optimiser.linear_base, optimiser.factor_base))
    # 1 - c = exp(-x), or about 1 / (1 + x), where x sums step size * curvature over the rows.
    by_loss = float32(frequent.couplings[slot] / dispersion) * (increments * sizes)
    by_penalty = frequent.n_rows[slot] * (load(records, copy * RECORD + LINEAR_DECAY, PAIR) * sizes)

    drift = load(records, shared * RECORD, PAIR) - load(starts.records, slot * RECORD, PAIR)
    kept = float32(1) / (float32(1) + item(by_loss + by_penalty, 0))
    merged = load(records, copy * RECORD, PAIR) + kept * drift  # the weight and its reserve
    l1 = optimiser.l1
    if l1 > 0:  # share them out as an update does, so that a zero stays exact
        wanted = item(merged, 0) / item(sizes, 0) + item(merged, 1)
        reserve = l1 if wanted > l1 else -l1 if wanted < -l1 else wanted
        merged = pair(item(sizes, 0) * (wanted - reserve), reserve)
    for array, row in (records, shared), (records, copy), (starts.records, slot):
        store(array, row * RECORD, merged)
        store(array, row * RECORD + LINEAR_SUM, sums)

    length, field = factors.shape[1], np.intp(frequent.fields[slot])
    for at in range(0, length, 4):
        drifts = load(factors, shared * length + at, FOUR)
        drifts = drifts - load(starts.factors, slot * length + at, FOUR)
        penalties = item(by_penalty, 1) * load(copies.precisions, field * length + at, FOUR)
        divisors = float32(1) + item(by_loss, 1) + penalties
        vector = load(factors, copy * length + at, FOUR) + drifts / divisors
        store(factors, shared * length + at, vector)
        store(factors, copy * length + at, vector)
        store(starts.factors, slot * length + at, vector)


@kernel
def exchange(
    copies: Copies, frequent: Frequent, n_features: int, optimiser: Optimiser, dispersion: float
) -> None:
    """Hand in the steps of the first copies. `dispersion` is an increment over its curvature."""
    for slot in range(n_features):
        _exchange_feature(copies, frequent, slot, optimiser, dispersion)


@kernel
def sweep_share(
    model: Any,
    rows: Rows,
    order: np.ndarray,
    noise: Noise | None,
    optimiser: Optimiser,
    targets: Targets,
    copies: Copies,
    frequent: Frequent,
    thread: tuple[int, int],
    batch: np.ndarray,
    n_batches: int,
) -> tuple[float, float]:
    """Learn from the rows in `order` of this thread, given as (its index, the number of threads).

    `batch` is scratch, and `n_batches` counts the earlier ones. Return the loss and the dispersion.
    """
    summed, dispersion, n_rows, n_earlier = 0.0, 1.0, 0, 0
    for position in range(len(order)):
        batch[n_rows] = order[position]
        n_rows += _thread_of(order[position], thread[1]) == thread[0]
        if n_rows < len(batch) and position < len(order) - 1:
            continue
        summed += sweep(model, rows, batch[:n_rows], noise, optimiser, targets)
        n_earlier, n_rows, n_batches, level = n_earlier + n_rows, 0, n_batches + 1, 0
        if noise is None and targets.loss == SQUARED:  # then increments are squared errors
            dispersion = (2 * summed + 1e-9) / (n_earlier + 1)
        while level < len(frequent.ends) - 1 and not (n_batches >> level) & 1:
            level += 1
        exchange(copies, frequent, frequent.ends[level], optimiser, dispersion)
    return summed, dispersion
