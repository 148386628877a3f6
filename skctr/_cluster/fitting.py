"""The steps of a fit on a cluster: read, split, encode and solve, as on one machine."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from .._data.background import Background
from .._data.novelty import RowSketch
from .._encoding.encoding import Encoding
from .._estimators.supervised import Supervised, plan_of
from .._fitting.driver import seeded
from .._fitting.supervised import Problem
from .._fitting.targets import Target
from .._support.sampling import sample_indices
from .agreement import Planning, agree_on_classes, agree_on_encoding, count_rows
from .calls import Cluster
from .dataset import ClusterDataset
from .partitions import Partition, stack
from .splitting import Findings, Part, split

_BACKGROUND_ROWS = 10_000


def _first_row(part: Part) -> Partition:
    return part.given.take(np.arange(1))


def _background(plan: tuple[Target, Encoding], sample: Planning, n_rows: int) -> Background:
    log = sample[0].take(sample_indices(len(sample[0].y), _BACKGROUND_ROWS))
    share, rows = len(log.y) / n_rows, plan[1].encode(log.X)
    return Background().observe(rows, log.full_weights / share, log.offsets)


def _findings(part: Part) -> Findings | None:
    return part.findings


def _held_rows(part: Part, classes: np.ndarray | None) -> tuple[Partition, np.ndarray, Any]:
    log = part.log._replace(X=None).take(np.flatnonzero(part.held))
    return part.given.take(log.sources), log.y if classes is None else classes[log.y], log.weights


def _scored_rows(cluster: Cluster, parts: list, classes: np.ndarray | None) -> tuple:
    """Fetch the held rows as the user gave them, since `scoring` may be any function."""
    given, y, weights = zip(*cluster.map(_held_rows, parts, classes=classes), strict=True)
    if all(own is None for own in weights):
        return stack(*given).X, np.concatenate(y), None
    full = [
        np.ones(len(rows)) if own is None else own for rows, own in zip(y, weights, strict=True)
    ]
    return stack(*given).X, np.concatenate(y), np.concatenate(full)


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
    partitions = [own for own, size in zip(partitions, sizes, strict=True) if size]
    parts, homes = split(cluster, partitions, sizes[sizes > 0], spec, grouped, rng)
    sizes = np.array(cluster.map(count_rows, parts))
    n_rows = int(sizes.sum())
    parts, homes = ([own[at] for at in np.flatnonzero(sizes)] for own in (parts, homes))

    plan, sample = agree_on_encoding(cluster, parts, homes, n_rows, spec)
    data = ClusterDataset(cluster, parts, homes, n_rows, plan, spec)
    columns = cluster.submit(_first_row, parts[0])
    background = cluster.submit(_background, plan, sample, n_rows=n_rows)
    state = spec.start(columns.result().X, data.encoding, data.target, rng)
    state.background = background.result()
    findings = cluster.map(_findings, parts)
    data.outlook = findings[0].outlook  # each worker had a likeness of the log
    state.sketch = sum((found.sketch for found in findings), RowSketch())
    n_given_rows = sum(found.account["n_rows"] for found in findings)
    state.validation = findings[0].account | {"n_rows": n_given_rows}
    scored = _scored_rows(cluster, parts, spec.classes) if data.validates and spec.scores else None
    del partitions, parts, plan, sample, columns, background  # so that workers free the raw rows

    state = spec.solve(state, Problem(data, scored), reporting, rng)
    state.seed = next_seed
    return reporting.as_estimator(state)
