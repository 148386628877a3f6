"""The encoded rows of a fit, dealt out evenly among the workers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._data.dataset import (
    MAX_SCORES,
    PROBE_ROWS,
    Dataset,
    FeatureCounts,
    Summary,
    count_features,
    summarise,
)
from .._fitting.supervised import SupervisedSpecification
from .._kernels.rows import stack
from .._models.model import Model
from .._support.sampling import sample_indices
from .._training.losses import Loss
from .._training.sample import Sample
from .._training.steps import Trainer
from . import constants
from .calls import Cluster, Future
from .replica import N_UNITS, WorkerRows
from .splitting import Part
from .trainer import ClusterTrainer
from .vocabulary import Coding


def _encode(part: Part, coding: Coding, spec: SupervisedSpecification) -> WorkerRows:
    rows = coding.encoding.encode(part.log.X, n_threads=spec.solver.n_threads)
    return WorkerRows(spec.sample(rows, part.log, coding.target), part.held)


def _stack(*samples: Sample) -> Sample:
    rows, y, weights, offsets = zip(*samples, strict=True)
    if any(map(len, weights)):
        weights = tuple(sample.full_weights.astype(np.float32) for sample in samples)
    return Sample(
        stack(list(rows)), np.concatenate(y), np.concatenate(weights), np.concatenate(offsets)
    )


def _join(*parts: WorkerRows) -> WorkerRows:
    if len(parts) == 1:
        return parts[0]
    sample = _stack(*(part.sample for part in parts))
    return WorkerRows(sample, np.concatenate([part.held for part in parts]))


def _pick(*parts: WorkerRows, receiver: int, n_workers: int) -> WorkerRows:
    """Take rows at random, since partitions may be sorted by time, or even by the target."""
    if n_workers == 1:
        return _join(*parts)
    picks = []
    for part in parts:
        n_rows = len(part.held)
        receivers = np.random.default_rng(n_rows).permutation(n_rows + n_workers) % n_workers
        chosen = np.flatnonzero(receivers[:n_rows] == receiver)
        picks.append(WorkerRows(part.sample.take(chosen), part.held[chosen]))
    return _join(*picks)


def _describe(part: WorkerRows, loss: Loss, n_probed: int) -> tuple[Summary, bool, Sample]:
    """Return the rows' summary, whether they have weights, and a probe of the training rows."""
    train = np.flatnonzero(~part.held)
    probe = part.sample.take(train[sample_indices(len(train), n_probed)])
    is_weighted = len(part.sample.weights) > 0
    return summarise(part.sample, loss), is_weighted, _without_fields(probe)


def _held_rows(part: WorkerRows) -> Sample:
    return _without_fields(part.sample.take(np.flatnonzero(part.held)))


def _without_fields(sample: Sample) -> Sample:
    """Leave out what is the same on every worker, and as long as the vocabulary."""
    return sample._replace(rows=sample.rows._replace(fields=sample.rows.fields[:0]))


def _count(part: WorkerRows, units: np.ndarray, power: int) -> tuple[np.ndarray, int, float]:
    found = count_features(part.sample, part.rows_of(units), power)
    counts = np.zeros(part.sample.rows.n_features)
    counts[found.features] = found.counts
    return counts, found.n_rows, found.total_weight


def _add_counts(*counted: tuple[np.ndarray, int, float]) -> tuple[np.ndarray, int, float]:
    counts, n_rows, total_weights = zip(*counted, strict=True)
    return _add(*counts), sum(n_rows), sum(total_weights)


def _shares(counted: tuple[np.ndarray, int, float]) -> np.ndarray:
    """Return the share of the rows that hold each feature."""
    counts, n_rows, _ = counted
    return (counts / max(n_rows, 1)).astype(np.float32)


def _apply(part: WorkerRows, call: Callable[[Sample], np.ndarray]) -> np.ndarray:
    return call(part.sample)


def _add(*arrays: np.ndarray) -> Any:
    return sum(arrays)


class ClusterDataset(Dataset):
    """A unit is a hundredth of the training rows, or of the held ones, on every worker.

    The client has only the rows that validate and a probe, both bounded in size.
    """

    def __init__(
        self,
        cluster: Cluster,
        parts: list[Future],
        homes: list[int],
        n_rows: int,
        coding: Future,
        spec: SupervisedSpecification,
    ) -> None:
        self.cluster = cluster
        codings = cluster.broadcast(coding)
        encoded = [
            cluster.submit(_encode, part, codings[home], worker=home, spec=spec)
            for part, home in zip(parts, homes, strict=True)
        ]
        n_workers = int(np.clip(n_rows // constants.MIN_ROUND_ROWS, 1, len(cluster)))
        self.worker_rows = cluster.deal(_pick, _join, encoded, homes, n_workers)
        held = [cluster.submit(_held_rows, part) for part in encoded]
        self.train = np.arange(N_UNITS)
        self.train_counts = self._counts(self.train, power=0)
        self.shares = cluster.broadcast(cluster.submit(_shares, self.train_counts, worker=0))
        del codings, encoded  # so that the workers can free them
        self.target, self.encoding = coding.result()
        self.space = self.encoding.space
        self.loss = self.target.loss

        n_probed = min(PROBE_ROWS, MAX_SCORES // self.loss.n_models) // n_workers + 1
        described = cluster.map(_describe, self.worker_rows, loss=self.loss, n_probed=n_probed)
        summaries, weighted, probes = zip(*described, strict=True)
        self.summary = _merge_summaries(summaries)
        self.weighted = any(weighted)
        self.probe = self._joined(probes)

        validation = self._joined(cluster.client.gather(held))
        self.n_held = len(validation.y)
        self.validates = self.n_held > 0
        self.validation = validation if self.validates else None
        self.held = np.arange(N_UNITS, 2 * N_UNITS) if self.validates else np.arange(0)

    def _joined(self, samples: Sequence[Sample]) -> Sample:
        sample = _stack(*samples)
        return sample._replace(rows=sample.rows._replace(fields=self.space.fields))

    def _counts(self, units: np.ndarray, power: int) -> Future:
        counted = [
            self.cluster.submit(_count, part, units=units, power=power) for part in self.worker_rows
        ]
        return self.cluster.reduce(_add_counts, counted, range(len(counted)))

    def feature_counts(self, units: np.ndarray, power: int = 0) -> FeatureCounts:
        is_known = not power and np.array_equal(units, self.train)
        future = self.train_counts if is_known else self._counts(units, power)
        counts, n_rows, total_weight = future.result()
        return FeatureCounts(np.flatnonzero(counts), counts[counts > 0], n_rows, total_weight)

    def trainer(self, models: list[Model], n_threads: int, rng: np.random.Generator) -> Trainer:
        return ClusterTrainer(
            self.cluster,
            self.worker_rows,
            self.shares,
            n_train=self.summary.n_rows - self.n_held,
            n_held=self.n_held,
            models=models,
            loss=self.loss,
            n_threads=n_threads,
            rng=rng,
        )

    def summed(self, function: Callable[[Sample], np.ndarray]) -> np.ndarray:
        sums = [self.cluster.submit(_apply, part, call=function) for part in self.worker_rows]
        return self.cluster.reduce(_add, sums, range(len(sums))).result()

    def on_probe(self, function: Callable[..., Any], models: list[Model], *extra: Any) -> Any:
        return function(self.probe, models, *extra)


def _merge_summaries(summaries: tuple[Summary, ...]) -> Summary:
    n_rows, n_entries, norms, weights, means, offsets = zip(*summaries, strict=True)
    return Summary(
        n_rows=sum(n_rows),
        n_entries=sum(n_entries),
        squared_norm=float(np.average(norms, weights=n_rows)),
        total_weight=sum(weights),
        means=np.average(means, axis=0, weights=weights),
        mean_offset=float(np.average(offsets, weights=weights)),
    )
