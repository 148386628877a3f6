"""Find the classes, the target's units and one vocabulary from the rows of all the workers."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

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

PLANNING_ROWS = 100_000  # the most rows from which the encoder infers a column's kind


class PlanningSample(NamedTuple):
    """A sample of all the workers' rows, from which the encoding is planned."""

    log: Log
    train: np.ndarray  # the positions of the rows that are not held out


class Coding(NamedTuple):
    """How every worker turns `y` and `X` into numbers."""

    target: Target
    encoding: Encoding


def _class_totals(partition: Partition, spec: SupervisedSpecification) -> tuple[int, pd.Series]:
    """Return the number of rows, or 0 if none weighs anything, and the weight of each class."""
    n_rows = len(partition.y)
    weights = partition.weights
    if not n_rows or (weights is not None and not weights.to_numpy(float).any()):
        return 0, pd.Series()
    if not spec.classifies:
        return n_rows, pd.Series()
    weights = read_sample_weight(1.0 if weights is None else weights, n_rows)
    totals = pd.Series(weights).groupby(read_labels(partition.y)).sum()
    if isinstance(spec.class_weight, dict):
        weighted = [total * spec.class_weight.get(label, 1) for label, total in totals.items()]
        if not any(weighted):
            return 0, totals
    return n_rows, totals


def agree_on_classes(
    cluster: Cluster, partitions: list[Future], spec: SupervisedSpecification
) -> tuple[np.ndarray, SupervisedSpecification]:
    """Return the partitions' sizes, and the specification with its classes and their weights."""
    sizes, totals = zip(*cluster.map(_class_totals, partitions, spec=spec), strict=True)
    if not any(sizes):
        raise ValueError("X has no rows to learn from.")
    if not spec.classifies:
        return np.array(sizes), spec
    all_totals = pd.concat([of_partition for of_partition in totals if len(of_partition)])
    by_class = all_totals.groupby(level=0).sum()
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


def _stack(*parts: Part, spec: SupervisedSpecification) -> PlanningSample:
    logs = [part.log for part in parts]
    X = stack(*(part.given for part in parts)).read(spec).X
    joined = Log(X, np.concatenate([log.y for log in logs]))
    if any(log.weights is not None for log in logs):
        joined = joined._replace(weights=np.concatenate([log.full_weights for log in logs]))
    if any(log.trials is not None for log in logs):
        joined = joined._replace(trials=np.concatenate([log.full_trials for log in logs]))
    offsets = [log.offsets for log in logs if log.offsets is not None]
    if offsets:
        joined = joined._replace(offsets=np.concatenate(offsets))
    held = np.concatenate([part.held for part in parts])
    return PlanningSample(joined, train=np.flatnonzero(~held))


def _plan(sample: PlanningSample, spec: SupervisedSpecification) -> Coding:
    target = spec.target(sample.log)
    return Coding(target, spec.plan(sample.log, target, sample.train))


def _count(part: Part, coding: Coding) -> Counts:
    encoding = coding.encoding
    if encoding.crosses:  # the plain fields have been admitted already
        return encoding.count_crosses(encoding.encode(part.log.X, crosses=False)).picklable()
    return encoding.count(part.log.X, adapt=False).picklable()


def _add_counts(*counts: Counts) -> Counts:
    return merge_counts(list(counts), last=False)


def _admit(coding: Coding, counts: Counts) -> Coding:
    coding = copy.deepcopy(coding)  # Dask may need a task's arguments again
    coding.encoding.admit(counts)
    return coding


def _plan_crosses(coding: Coding, sample: PlanningSample) -> Coding:
    coding = copy.deepcopy(coding)
    log = sample.log.take(sample.train)
    rows = coding.encoding.encode(log.X)
    coding.encoding.plan_crosses(rows, log.y, coding.target.loss.n_classes)
    return coding


def _has_crosses(coding: Coding) -> bool:
    return bool(coding.encoding.crosses)


def agree_on_encoding(
    cluster: Cluster,
    parts: list[Future],
    homes: list[int],
    n_rows: int,
    spec: SupervisedSpecification,
) -> tuple[Future, Future]:
    """Return futures of the `Coding`, counted over all the rows, and of the `PlanningSample`."""
    if spec.encoder.fields is not None:
        raise ValueError("DaskEstimator takes raw frames, so fields must be None.")

    def count_and_admit(coding: Future) -> Future:
        copies = cluster.broadcast(coding)
        counts = [
            cluster.submit(_count, part, copies[home], worker=home)
            for part, home in zip(parts, homes, strict=True)
        ]
        all_counts = cluster.reduce(_add_counts, counts, homes)
        return cluster.submit(_admit, coding, all_counts, worker=0)

    share = min(PLANNING_ROWS / n_rows, 1)
    thinned = [cluster.submit(_thin, part, share=share) for part in parts]
    sample = cluster.submit(_stack, *thinned, worker=0, spec=spec)
    coding = cluster.submit(_plan, sample, worker=0, spec=spec)
    coding = count_and_admit(coding)
    if spec.encoder.crosses:
        coding = cluster.submit(_plan_crosses, coding, sample, worker=0)
        if cluster.submit(_has_crosses, coding).result():
            coding = count_and_admit(coding)
    return coding, sample
