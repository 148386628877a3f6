"""Split rows on the workers as one machine would split them all.

Most logs are split where they lie. Copies of a row, and the rows of a group, must meet first. Then
the rows are dealt out by a hash, so that each worker has a small likeness of the log to split.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._data.dataset import MAX_SCORES
from .._data.log import Log
from .._data.repeats import row_digests
from .._encoding.groups import column_digests
from .._encoding.numbers import spaced
from .._encoding.table import Table, read
from .._estimators.specification import Specification
from .calls import Cluster, Future
from .partitions import Partition, stack

ONE_WORKER_ROWS = 200_000  # up to which a log is split whole
_TWIN_ROWS, _ORDER_ROWS = 50_000, 5000  # the samples that tell how to split a larger one


class Part(NamedTuple):
    given: Partition
    log: Log  # its `sources` are positions in `given`
    held: np.ndarray


class _Survey(NamedTuple):
    has_repeats: bool
    counted: bool
    held_end: int  # -1 if the first rows are held out, 1 if the last are, 0 for a random sample


def _hashed_shares(digests: np.ndarray) -> np.ndarray:
    """Map hashes evenly onto [0, 1)."""
    return (digests * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(11)) * 2.0**-53


def _key_columns(partition: Partition) -> list[int]:
    """Return a few columns that tell nearly all rows apart. Twins agree in these too."""
    X = read(partition.X.iloc[spaced(len(partition.y), 2000)])
    variety = [len(np.unique(column_digests(X, at))) for at in range(X.shape[1])]
    ranked = np.argsort(np.negative(variety), kind="stable").tolist()
    for n_columns in 1, 2, 4, 8:
        if len(np.unique(row_digests(X.select(ranked[:n_columns])))) > X.n_rows / 2:
            return ranked[:n_columns]
    return ranked


def _shares(partition: Partition, columns: list[int] | None) -> np.ndarray:
    """Hash each row's cells in these columns, or with None, its group."""
    X: Table = read(partition.X if columns else pd.DataFrame({"groups": partition.groups}))
    return _hashed_shares(row_digests(X.select(columns or [0])))


def _draw_samples(partition: Partition, columns: list[int], n_rows: int) -> tuple[Partition, ...]:
    """Return a sample that has all the twins of its rows, and an evenly spaced one."""
    share = len(partition.y) / n_rows
    twins = np.flatnonzero(_shares(partition, columns) < _TWIN_ROWS / n_rows)
    even = spaced(len(partition.y), int(_ORDER_ROWS * share) + 1)
    return partition.take(twins[: int(4 * _TWIN_ROWS * share) + 8]), partition.take(even)


def _survey(*samples: tuple[Partition, ...], spec: Specification, classes: Any) -> _Survey:
    twins, even = (stack(*own) for own in zip(*samples, strict=True))
    has_repeats = counted = False
    if len(twins.y) and (twins.weights is None or twins.weights.any()):
        evidence = spec.as_evidence(log := twins.read(spec, classes))
        has_repeats, counted = len(evidence.y) < len(log.y), evidence.counted
    log, rng = even.read(spec, classes), np.random.default_rng(0)
    held = np.flatnonzero(spec.hold_out.choose(log, spec.classifies, rng))
    is_run = len(held) and np.ptp(held) < len(held)
    return _Survey(has_repeats, counted, (1 if held[0] else -1) if is_run else 0)


def _split_in_place(
    partition: Partition, spec: Specification, classes: Any, held: slice | float, seed: int
) -> Part:
    """`held` is a run of rows, or the share of them to draw."""
    log = partition.read(spec, classes)
    if not isinstance(held, slice):
        return Part(partition, log, np.random.default_rng(seed).random(len(log.y)) < held)
    mask = np.zeros(len(partition.y), bool)
    mask[held] = True
    return Part(partition, log, mask[log.sources])


def _label(partition: Partition, position: int, columns: Any, n_hands: int) -> tuple:
    hands = _shares(partition, columns) * n_hands if n_hands > 1 else np.zeros(len(partition.y))
    return position, partition, hands.astype(np.int32)


def _pick(*labelled: tuple, hand: int, n_hands: int) -> dict[int, Partition]:
    return {at: own.take(np.flatnonzero(hands == hand)) for at, own, hands in labelled}


def _join(*picks: dict[int, Partition]) -> Partition:
    by_position = {at: own for pick in picks for at, own in pick.items()}
    return stack(*(by_position[at] for at in sorted(by_position)))


def _split_whole(partition: Partition, spec: Specification, classes: Any, seed: int) -> Part | None:
    if not len(partition.y) or not (partition.weights is None or partition.weights.any()):
        return None
    return Part(partition, *spec.split(partition.read(spec, classes), np.random.default_rng(seed)))


def split(
    cluster: Cluster,
    partitions: list[Future],
    sizes: np.ndarray,
    spec: Specification,
    classes: np.ndarray | None,
    grouped: bool,
    rng: np.random.Generator,
) -> tuple[list[Future], list[int]]:
    """Return futures of `Part` or None, and the worker of each."""
    n_rows, homes = int(sizes.sum()), cluster.homes(partitions, sizes)
    n_hands, columns = min(-(-n_rows // ONE_WORKER_ROWS), len(cluster)), None
    n_held = min(spec.hold_out.size(n_rows), MAX_SCORES // (1 if classes is None else len(classes)))
    shared: dict[str, Any] = {"spec": spec, "classes": classes}
    seeds = rng.integers(2**53, size=len(sizes) + n_hands).tolist()
    if n_rows > ONE_WORKER_ROWS and not grouped:
        columns = cluster.submit(_key_columns, partitions[sizes.argmax()]).result()
        samples = [
            cluster.submit(_draw_samples, own, worker=home, columns=columns, n_rows=n_rows)
            for own, home in zip(partitions, homes, strict=True)
        ]
        survey = cluster.submit(_survey, *samples, **shared).result()
        if not (survey.has_repeats or survey.counted):
            held = _held_rows(sizes, n_held, survey.held_end)
            return [
                cluster.submit(_split_in_place, own, worker=home, held=rows, seed=seed, **shared)
                for own, home, rows, seed in zip(partitions, homes, held, seeds, strict=False)
            ], homes
    labelled = [
        cluster.submit(_label, own, worker=home, position=at, columns=columns, n_hands=n_hands)
        for at, (own, home) in enumerate(zip(partitions, homes, strict=True))
    ]
    max_rows = n_held // n_hands if n_hands > 1 else spec.hold_out.max_rows
    shared["spec"] = replace(spec, hold_out=replace(spec.hold_out, max_rows=max_rows))
    return [
        cluster.submit(_split_whole, hand, worker=at, seed=seeds[at], **shared)
        for at, hand in enumerate(cluster.deal(_pick, _join, labelled, homes, n_hands))
    ], list(range(n_hands))


def _held_rows(sizes: np.ndarray, n_held: int, held_end: int) -> list[slice | float]:
    if not held_end:
        return [n_held / sizes.sum()] * len(sizes)
    starts = np.cumsum(sizes) - sizes
    if held_end < 0:
        return [slice(max(n_held - start, 0)) for start in starts]
    return [slice(max(sizes.sum() - n_held - start, 0), None) for start in starts]
