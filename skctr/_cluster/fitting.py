"""The steps of a fit on a cluster: read, split, encode and solve, as on one machine."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from .._data.background import Background
from .._data.novelty import RowSketch
from .._estimators.supervised import Supervised, plan_of
from .._fitting.driver import seeded
from .._fitting.supervised import Problem
from .._support.sampling import sample_indices
from .calls import Cluster
from .dataset import ClusterDataset
from .partitions import Partition, stack
from .splitting import Findings, Part, split
from .vocabulary import Coding, PlanningSample, agree_on_classes, agree_on_encoding, count_rows

_BACKGROUND_ROWS = 10_000


def _first_row(part: Part) -> Partition:
    return part.given.take(np.arange(1))


def _background(coding: Coding, sample: PlanningSample, n_rows: int) -> Background:
    log = sample.log.take(sample_indices(len(sample.log.y), _BACKGROUND_ROWS))
    share = len(log.y) / n_rows
    rows = coding.encoding.encode(log.X)
    return Background().observe(rows, log.full_weights / share, log.offsets)


def _findings(part: Part) -> Findings | None:
    return part.findings


def _held_rows(part: Part, classes: np.ndarray | None) -> tuple[Partition, np.ndarray, Any]:
    log = part.log._replace(X=None).take(np.flatnonzero(part.held))
    y = log.y if classes is None else classes[log.y]
    return part.given.take(log.sources), y, log.weights


def _scored_rows(cluster: Cluster, parts: list, classes: np.ndarray | None) -> tuple:
    """Fetch the held rows as the user gave them, since `scoring` may be any function."""
    given, targets, weights = zip(*cluster.map(_held_rows, parts, classes=classes), strict=True)
    X = stack(*given).X
    y = np.concatenate(targets)
    if all(of_part is None for of_part in weights):
        return X, y, None
    full_weights = [
        np.ones(len(part_y)) if part_weights is None else part_weights
        for part_y, part_weights in zip(targets, weights, strict=True)
    ]
    return X, y, np.concatenate(full_weights)


def fit_on_cluster(
    estimator: Supervised,
    cluster: Cluster,
    delayed: list[Any],
    grouped: bool,
    callback: Callable[..., object] | None,
) -> Supervised:
    """Return the fitted estimator, given the delayed `Partition`s."""
    spec, seed, reporting = plan_of(clone(estimator), callback)
    rng, next_seed = seeded(seed)

    partitions = cluster.compute(delayed)
    sizes, spec = agree_on_classes(cluster, partitions, spec)
    partitions = [partitions[index] for index in np.flatnonzero(sizes)]
    parts, homes = split(cluster, partitions, sizes[sizes > 0], spec, grouped, rng)
    sizes = np.array(cluster.map(count_rows, parts))
    n_rows = int(sizes.sum())
    parts = [parts[index] for index in np.flatnonzero(sizes)]
    homes = [homes[index] for index in np.flatnonzero(sizes)]

    coding, sample = agree_on_encoding(cluster, parts, homes, n_rows, spec)
    data = ClusterDataset(cluster, parts, homes, n_rows, coding, spec)
    first_row = cluster.submit(_first_row, parts[0])
    background = cluster.submit(_background, coding, sample, n_rows=n_rows)
    state = spec.start(first_row.result().X, data.encoding, data.target, rng)
    state.background = background.result()

    findings = cluster.map(_findings, parts)
    data.outlook = findings[0].outlook  # any worker's rows are a random sample of the log
    state.sketch = sum((found.sketch for found in findings), RowSketch())
    n_given_rows = sum(found.account["n_rows"] for found in findings)
    state.validation = findings[0].account | {"n_rows": n_given_rows}
    scored = None
    if data.validates and spec.has_scorer:
        scored = _scored_rows(cluster, parts, spec.classes)
    del partitions, parts, coding, sample, first_row, background  # so workers free the raw rows

    state = spec.solve(state, Problem(data, scored), reporting, rng)
    state.seed = next_seed
    return reporting.as_estimator(state)
