"""Split rows on the workers as one machine would split them all.

Identical rows must meet first, and so must the rows of a group. So the rows are dealt out by a
hash of what they share, and each worker has a small likeness of the log to split.
"""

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
    given: Partition
    log: Log  # its `sources` are positions in `given`
    held: np.ndarray
    findings: Findings | None = None


def _draw_sample(partition: Partition, share: float, seed: int) -> Partition:
    rng, n_rows = np.random.default_rng(seed), len(partition.y)
    return partition.take(rng.choice(n_rows, int(np.ceil(share * n_rows)), replace=False))


def _key_columns(*samples: Partition, spec: SupervisedSpecification, n_rows: int) -> list[int]:
    """Return the columns to deal by: those of a tie among many small groups, if there is one."""
    sample = stack(*samples)._replace(weights=None)
    sample = sample.take(np.random.default_rng(0).permutation(len(sample.y)))
    X = read(sample.X)
    tie = find_tie(sample.read(replace(spec, offset=None, class_weight=None)), n_rows)
    return tie.columns if tie and tie.turnover > 0.5 else _telling_columns(X)


def _telling_columns(X: Table) -> list[int]:
    """Return a few columns that tell most rows apart, as they are quicker to hash than all."""
    X = X[sample_indices(X.n_rows, 2000)]

    def variety(columns: list[int]) -> int:
        return len(np.unique(cell_digests(X, columns)))

    ranked = sorted(range(X.shape[1]), key=lambda position: -variety([position]))
    leading = (ranked[:n_columns] for n_columns in (1, 2, 4, 8))
    return next((columns for columns in leading if variety(columns) > X.n_rows / 2), ranked)


def _label(partition: Partition, position: int, columns: Any, n_hands: int) -> tuple:
    """Choose each row's hand by its cells in these columns or, with None, by its group."""
    hands = np.zeros(len(partition.y), np.int32)
    if n_hands > 1:
        X = read(partition.X if columns else pd.DataFrame({"groups": partition.groups}))
        hands[:] = uniform_numbers(~cell_digests(X, columns or [0])) * n_hands
    return position, partition, hands


def _pick(*labelled: tuple, hand: int, n_hands: int) -> dict[int, Partition]:
    return {at: rows.take(np.flatnonzero(hands == hand)) for at, rows, hands in labelled}


def _join(*picks: dict[int, Partition]) -> Partition:
    by_position = {at: rows for pick in picks for at, rows in pick.items()}
    return stack(*(by_position[at] for at in sorted(by_position)))


def _split_whole(partition: Partition, spec: SupervisedSpecification, seed: int) -> Part | None:
    if not len(partition.y) or not (partition.weights is None or partition.weights.any()):
        return None
    evidence = spec.examine(partition.read(spec), splits=bool(spec.splitter.fraction))
    log, held, outlook, account = spec.hold_out(evidence, np.random.default_rng(seed))
    _, sketch = RowSketch().observe(evidence.patterns, evidence.log.y)
    return Part(partition, log, held, Findings(outlook, account, sketch))


def split(
    cluster: Cluster,
    partitions: list[Future],
    sizes: np.ndarray,
    spec: SupervisedSpecification,
    grouped: bool,
    rng: np.random.Generator,
) -> tuple[list[Future], list[int]]:
    """Return futures of `Part` or None, and the worker of each."""
    n_rows, homes = int(sizes.sum()), cluster.homes(partitions, sizes)
    n_hands, columns = min(-(-n_rows // ONE_WORKER_ROWS), len(cluster)), None
    seeds = iter(rng.integers(2**53, size=len(sizes) + n_hands).tolist())
    if n_hands > 1 and not grouped:
        share = sample_size(n_rows) / n_rows
        samples = [
            cluster.submit(_draw_sample, rows, worker=home, share=share, seed=next(seeds))
            for rows, home in zip(partitions, homes, strict=True)
        ]
        survey = cluster.submit(_key_columns, *samples, spec=spec, n_rows=n_rows)
        columns = survey.result()
    labelled = [
        cluster.submit(_label, rows, worker=home, position=at, columns=columns, n_hands=n_hands)
        for at, (rows, home) in enumerate(zip(partitions, homes, strict=True))
    ]
    n_scores = 1 if spec.classes is None else len(spec.classes)
    max_rows = min(spec.splitter.max_rows, MAX_SCORES // n_scores) // n_hands
    spec = replace(spec, splitter=replace(spec.splitter, max_rows=max_rows))
    parts = [
        cluster.submit(_split_whole, hand, worker=at, spec=spec, seed=next(seeds))
        for at, hand in enumerate(cluster.deal(_pick, _join, labelled, homes, n_hands))
    ]
    return parts, list(range(n_hands))
