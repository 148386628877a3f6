"""Split rows on the workers as one machine would split them all.

Identical rows must be on one worker, and so must the rows of a group. So the rows are dealt out by
a hash of what they share. Each worker then splits its own rows, which are a sample of the log.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._data.dataset import MAX_SCORES, Outlook
from .._data.digests import cell_digests, uniform_numbers
from .._data.log import Log
from .._data.novelty import RowSketch
from .._data.ties import find_tie, sample_size
from .._fitting.supervised import SupervisedSpecification
from .._input.table import Table, read
from .._support.sampling import sample_indices
from .calls import Cluster, Future
from .partitions import Partition, stack

ONE_WORKER_ROWS = 200_000  # up to which a log is split whole


class Findings(NamedTuple):
    """What a worker has learned about its rows."""

    outlook: Outlook
    account: dict[str, Any]
    sketch: RowSketch


class Part(NamedTuple):
    """One worker's raw rows, merged and split."""

    given: Partition
    log: Log  # its `sources` are positions in `given`
    held: np.ndarray
    findings: Findings | None = None


def _draw_sample(partition: Partition, share: float, seed: int) -> Partition:
    rng = np.random.default_rng(seed)
    n_rows = len(partition.y)
    return partition.take(rng.choice(n_rows, int(np.ceil(share * n_rows)), replace=False))


def _key_columns(*samples: Partition, spec: SupervisedSpecification, n_rows: int) -> list[int]:
    """Return the columns to deal by: those of a tie among many small groups, if there is one."""
    sample = stack(*samples)._replace(weights=None)
    sample = sample.take(np.random.default_rng(0).permutation(len(sample.y)))
    X = read(sample.X)
    tie = find_tie(sample.read(replace(spec, offset=None, class_weight=None)), n_rows)
    if tie and tie.turnover > 0.5:
        return tie.columns
    return _distinguishing_columns(X)


def _distinguishing_columns(X: Table) -> list[int]:
    """Return a few columns that tell most rows apart, as they are quicker to hash than all."""
    X = X[sample_indices(X.n_rows, 2000)]

    def n_distinct(columns: list[int]) -> int:
        return len(np.unique(cell_digests(X, columns)))

    ranked = sorted(range(X.shape[1]), key=lambda position: -n_distinct([position]))
    for n_columns in 1, 2, 4, 8:
        if n_distinct(ranked[:n_columns]) > X.n_rows / 2:
            return ranked[:n_columns]
    return ranked


class _Addressed(NamedTuple):
    position: int  # among the partitions
    partition: Partition
    receivers: np.ndarray  # the worker that each row goes to


def _address(partition: Partition, position: int, columns: Any, n_workers: int) -> _Addressed:
    """Choose each row's worker by its cells in these columns or, with None, by its group."""
    receivers = np.zeros(len(partition.y), np.int32)
    if n_workers > 1:
        if columns:
            digests = cell_digests(read(partition.X), columns)
        else:
            digests = cell_digests(read(pd.DataFrame({"groups": partition.groups})), [0])
        # Inverted, the hashes give other numbers than those that the split draws from them.
        receivers[:] = uniform_numbers(~digests) * n_workers
    return _Addressed(position, partition, receivers)


def _pick(*addressed: _Addressed, receiver: int, n_workers: int) -> dict[int, Partition]:
    return {
        rows.position: rows.partition.take(np.flatnonzero(rows.receivers == receiver))
        for rows in addressed
    }


def _join(*picks: dict[int, Partition]) -> Partition:
    """Stack the picks in the order of their partitions."""
    by_position: dict[int, Partition] = {}
    for pick in picks:
        by_position |= pick
    return stack(*(by_position[position] for position in sorted(by_position)))


def _split_whole(partition: Partition, spec: SupervisedSpecification, seed: int) -> Part | None:
    if not len(partition.y) or not (partition.weights is None or partition.weights.any()):
        return None
    evidence = spec.examine(partition.read(spec), splits=bool(spec.splitter.fraction))
    training = spec.hold_out(evidence, np.random.default_rng(seed))
    _, sketch = RowSketch().observe(evidence.patterns, evidence.log.y)
    findings = Findings(training.outlook, training.account, sketch)
    return Part(partition, training.log, training.held, findings)


def split(
    cluster: Cluster,
    partitions: list[Future],
    sizes: np.ndarray,
    spec: SupervisedSpecification,
    grouped: bool,
    rng: np.random.Generator,
) -> tuple[list[Future], list[int]]:
    """Return futures of `Part` or None, and the worker of each."""
    n_rows = int(sizes.sum())
    homes = cluster.homes(partitions, sizes)
    n_workers = min(math.ceil(n_rows / ONE_WORKER_ROWS), len(cluster))
    columns = None
    seeds = iter(rng.integers(2**53, size=len(sizes) + n_workers).tolist())
    if n_workers > 1 and not grouped:
        share = sample_size(n_rows) / n_rows
        samples = [
            cluster.submit(_draw_sample, rows, worker=home, share=share, seed=next(seeds))
            for rows, home in zip(partitions, homes, strict=True)
        ]
        columns = cluster.submit(_key_columns, *samples, spec=spec, n_rows=n_rows).result()
    addressed = [
        cluster.submit(
            _address, rows, worker=home, position=position, columns=columns, n_workers=n_workers
        )
        for position, (rows, home) in enumerate(zip(partitions, homes, strict=True))
    ]
    dealt = cluster.deal(_pick, _join, addressed, homes, n_workers)

    n_scores = 1 if spec.classes is None else len(spec.classes)
    max_rows = min(spec.splitter.max_rows, MAX_SCORES // n_scores) // n_workers
    spec = replace(spec, splitter=replace(spec.splitter, max_rows=max_rows))
    parts = [
        cluster.submit(_split_whole, rows, worker=worker, spec=spec, seed=next(seeds))
        for worker, rows in enumerate(dealt)
    ]
    return parts, list(range(n_workers))
