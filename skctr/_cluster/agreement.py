"""Agree on the classes, the target's units and one vocabulary."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._data.log import Log
from .._encoding.encoding import Counts, Encoding, merge_counts
from .._fitting.arguments import read_labels, read_sample_weight
from .._fitting.supervised import SupervisedSpecification
from .._fitting.targets import Target, class_weights_of
from .._support.sampling import sample_indices
from .calls import Cluster, Future
from .partitions import Partition, stack
from .splitting import Part

PLANNING_ROWS = 100_000  # the encoder judges a column from no more than this

Planning = tuple[Log, np.ndarray]  # a sample, and its rows that are not held out


def _class_totals(partition: Partition, spec: SupervisedSpecification) -> tuple[int, pd.Series]:
    """Return the number of rows, or 0 if none weighs anything, and the weight of each class."""
    n_rows, weights = len(partition.y), partition.weights
    if not n_rows or (weights is not None and not weights.to_numpy(float).any()):
        return 0, pd.Series()
    if not spec.classifies:
        return n_rows, pd.Series()
    weights = read_sample_weight(1.0 if weights is None else weights, n_rows)
    totals = pd.Series(weights).groupby(read_labels(partition.y)).sum()
    weighs = not isinstance(spec.class_weight, dict) or any(
        total * spec.class_weight.get(label, 1) for label, total in totals.items()
    )
    return n_rows * weighs, totals


def agree_on_classes(
    cluster: Cluster, partitions: list[Future], spec: SupervisedSpecification
) -> tuple[np.ndarray, SupervisedSpecification]:
    """Return the partitions' sizes, and the specification with its classes and their weights."""
    sizes, totals = zip(*cluster.map(_class_totals, partitions, spec=spec), strict=True)
    if not any(sizes):
        raise ValueError("X has no rows to learn from.")
    if not spec.classifies:
        return np.array(sizes), spec
    by_class = pd.concat([own for own in totals if len(own)]).groupby(level=0).sum()
    spec = spec.with_classes(by_class.index.to_numpy())
    classes: Any = spec.classes
    if np.count_nonzero(by_class) < 2:
        raise ValueError("The weights leave only one class; a classifier needs two.")
    if spec.class_weight == "balanced":
        weights = class_weights_of("balanced", classes, by_class.to_numpy())
        spec = replace(spec, class_weight=dict(zip(classes.tolist(), weights, strict=True)))
    return np.array(sizes), spec


def count_rows(part: Part | None) -> int:
    return len(part.held) if part else 0


def _thin(part: Part, share: float) -> Part:
    chosen = sample_indices(len(part.held), int(np.ceil(share * len(part.held))))
    if not np.ptp(part.log.y[chosen]):  # rare targets must not go unnoticed
        chosen = np.union1d(chosen, [part.log.y.argmin(), part.log.y.argmax()])
    log = part.log._replace(X=None).take(chosen)
    return Part(part.given.take(log.sources), log, part.held[chosen])


def _stack(*parts: Part, spec: SupervisedSpecification) -> Planning:
    given, logs, held, _ = zip(*parts, strict=True)
    y, offsets = [log.y for log in logs], [log.offsets for log in logs]
    weighted = any(log.weights is not None for log in logs)
    counted = any(log.trials is not None for log in logs)
    log = Log(
        stack(*given).read(spec).X,
        np.concatenate(y),
        np.concatenate([log.full_weights for log in logs]) if weighted else None,
        None if offsets[0] is None else np.concatenate(offsets),
        trials=np.concatenate([log.full_trials for log in logs]) if counted else None,
    )
    return log, np.flatnonzero(~np.concatenate(held))


def _plan(sample: Planning, spec: SupervisedSpecification) -> tuple[Target, Encoding]:
    target = spec.target(sample[0])
    return target, spec.plan(sample[0], target, sample[1])


def _count(part: Part, plan: tuple[Target, Encoding]) -> Counts:
    encoding = plan[1]
    if encoding.crosses:  # the plain fields have been admitted already
        return encoding.count_crosses(encoding.encode(part.log.X, crosses=False)).picklable()
    return encoding.count(part.log.X, adapt=False).picklable()


def _add_counts(*counts: Counts) -> Counts:
    return merge_counts(list(counts), last=False)


def _admit(plan: tuple[Target, Encoding], counts: Counts) -> tuple[Target, Encoding]:
    target, encoding = copy.deepcopy(plan)  # Dask may need a task's arguments again
    encoding.admit(counts)
    return target, encoding


def _plan_crosses(plan: tuple[Target, Encoding], sample: Planning) -> tuple[Target, Encoding]:
    (target, encoding), log = copy.deepcopy(plan), sample[0].take(sample[1])
    encoding.plan_crosses(encoding.encode(log.X), log.y, target.loss.n_classes)
    return target, encoding


def _has_crosses(plan: tuple[Target, Encoding]) -> bool:
    return bool(plan[1].crosses)


def agree_on_encoding(
    cluster: Cluster,
    parts: list[Future],
    homes: list[int],
    n_rows: int,
    spec: SupervisedSpecification,
) -> tuple[Future, Future]:
    """Return the target and the encoding, counted over all the rows, and the planning sample."""
    if spec.encoder.fields is not None:
        raise ValueError("DaskEstimator takes raw frames, so fields must be None.")

    def count_and_admit(plan: Future) -> Future:
        plans = cluster.broadcast(plan)
        counts = [
            cluster.submit(_count, part, plans[home], worker=home)
            for part, home in zip(parts, homes, strict=True)
        ]
        return cluster.submit(_admit, plan, cluster.reduce(_add_counts, counts, homes), worker=0)

    shared: dict[str, Any] = {"spec": spec, "worker": 0}
    thinned = [cluster.submit(_thin, part, share=min(PLANNING_ROWS / n_rows, 1)) for part in parts]
    sample = cluster.submit(_stack, *thinned, **shared)
    plan = count_and_admit(cluster.submit(_plan, sample, **shared))
    if spec.encoder.crosses:
        plan = cluster.submit(_plan_crosses, plan, sample, worker=0)
        plan = count_and_admit(plan) if cluster.submit(_has_crosses, plan).result() else plan
    return plan, sample
