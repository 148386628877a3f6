"""The encoded rows of a fit, dealt out evenly among the workers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _constants as constants
from .._data.dataset import (
    MAX_SCORES,
    PROBE_ROWS,
    Dataset,
    FeatureCounts,
    Summary,
    count_features,
    summarise,
)
from .._encoding.encoding import Encoding
from .._fitting.supervised import SupervisedSpecification
from .._fitting.targets import Target
from .._kernels.rows import stack
from .._models.model import Model
from .._support.sampling import sample_indices
from .._training.losses import Loss
from .._training.sample import Sample
from .._training.steps import Trainer
from .calls import Cluster, Future
from .hands import N_UNITS, Hand
from .splitting import Part
from .trainer import ClusterTrainer


def _encode(part: Part, plan: tuple[Target, Encoding], spec: SupervisedSpecification) -> Hand:
    rows = plan[1].encode(part.log.X, n_threads=spec.solver.n_threads)
    return Hand(spec.sample(rows, part.log, plan[0]), part.held)


def _stack(*samples: Sample) -> Sample:
    rows, y, weights, offsets = zip(*samples, strict=True)
    if any(map(len, weights)):
        weights = tuple(own.full_weights.astype(np.float32) for own in samples)
    return Sample(stack(list(rows)), *map(np.concatenate, (y, weights, offsets)))


def _join(*hands: Hand) -> Hand:
    samples, held = zip(*hands, strict=True)
    return hands[0] if len(hands) == 1 else Hand(_stack(*samples), np.concatenate(held))


def _pick(*parts: Hand, hand: int, n_hands: int) -> Hand:
    """Take rows at random, since partitions may be sorted by time, or even by the target."""
    picks = []
    for sample, held in parts:
        dealt = np.random.default_rng(len(held)).permutation(len(held) + n_hands) % n_hands
        chosen = np.flatnonzero(dealt[: len(held)] == hand) if n_hands > 1 else None
        picks.append(
            Hand(sample, held) if chosen is None else Hand(sample.take(chosen), held[chosen])
        )
    return _join(*picks)


def _describe(hand: Hand, loss: Loss, n_probed: int) -> tuple[Summary, bool, Sample]:
    train = np.flatnonzero(~hand.held)
    probe = hand.sample.take(train[sample_indices(len(train), n_probed)])
    return summarise(hand.sample, loss), bool(len(hand.sample.weights)), _without_fields(probe)


def _held_rows(part: Hand) -> Sample:
    return _without_fields(part.sample.take(np.flatnonzero(part.held)))


def _without_fields(sample: Sample) -> Sample:
    """Leave out what is the same on every worker, and as long as the vocabulary."""
    return sample._replace(rows=sample.rows._replace(fields=sample.rows.fields[:0]))


def _count(hand: Hand, units: np.ndarray, power: int) -> tuple[np.ndarray, int, float]:
    found = count_features(hand.sample, hand.rows_of(units), power)
    counts = np.zeros(hand.sample.rows.n_features)
    counts[found.features] = found.counts
    return counts, found.n_rows, found.total_weight


def _apply(hand: Hand, call: Callable[[Sample], np.ndarray]) -> tuple[np.ndarray]:
    return (call(hand.sample),)


def _add(*counts: tuple) -> tuple:
    return tuple(map(sum, zip(*counts, strict=True)))


def _shares(counts: tuple) -> np.ndarray:
    return (counts[0] / max(counts[1], 1)).astype(np.float32)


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
        plan: Future,
        spec: SupervisedSpecification,
    ) -> None:
        plans, self.cluster = cluster.broadcast(plan), cluster
        encoded = [
            cluster.submit(_encode, part, plans[home], worker=home, spec=spec)
            for part, home in zip(parts, homes, strict=True)
        ]
        n_hands = int(np.clip(n_rows // constants.MIN_ROUND_ROWS, 1, len(cluster)))
        self.hands = cluster.deal(_pick, _join, encoded, homes, n_hands)
        held = [cluster.submit(_held_rows, part) for part in encoded]
        self.train = np.arange(N_UNITS)
        self.train_counts = self._counts(self.train, 0)
        self.shares = cluster.broadcast(cluster.submit(_shares, self.train_counts, worker=0))
        del plans, encoded  # so that the workers can free them
        self.target, self.encoding = plan.result()
        self.space, self.loss = self.encoding.space, self.target.loss

        n_probed = min(PROBE_ROWS, MAX_SCORES // self.loss.n_models) // n_hands + 1
        described = cluster.map(_describe, self.hands, loss=self.loss, n_probed=n_probed)
        summaries, weighted, probes = zip(*described, strict=True)
        self.summary, self.weighted = _merge_summaries(summaries), any(weighted)
        self.probe, validation = map(self._joined, (probes, cluster.client.gather(held)))
        self.n_held = len(validation.y)
        self.validates = bool(self.n_held)
        self.validation = validation if self.validates else None
        self.held = np.arange(N_UNITS, N_UNITS * (1 + self.validates))

    def _joined(self, samples: Sequence[Sample]) -> Sample:
        sample = _stack(*samples)
        return sample._replace(rows=sample.rows._replace(fields=self.space.fields))

    def _counts(self, units: np.ndarray, power: int) -> Future:
        cluster = self.cluster
        counted = [cluster.submit(_count, hand, units=units, power=power) for hand in self.hands]
        return cluster.reduce(_add, counted, range(len(counted)))

    def feature_counts(self, units: np.ndarray, power: int = 0) -> FeatureCounts:
        is_known = not power and np.array_equal(units, self.train)
        future = self.train_counts if is_known else self._counts(units, power)
        counts, n_rows, total_weight = future.result()
        return FeatureCounts(np.flatnonzero(counts), counts[counts > 0], n_rows, total_weight)

    def trainer(self, models: list[Model], n_threads: int, rng: np.random.Generator) -> Trainer:
        rows = self.hands, self.shares, (self.summary.n_rows - self.n_held, self.n_held)
        return ClusterTrainer(self.cluster, *rows, models, self.loss, n_threads, rng)

    def summed(self, function: Callable[[Sample], np.ndarray]) -> np.ndarray:
        sums = [self.cluster.submit(_apply, hand, call=function) for hand in self.hands]
        return self.cluster.reduce(_add, sums, range(len(sums))).result()[0]

    def on_probe(self, function: Callable[..., Any], models: list[Model], *extra: Any) -> Any:
        return function(self.probe, models, *extra)


def _merge_summaries(summaries: tuple[Summary, ...]) -> Summary:
    n_rows, n_entries, norms, weights, means, offsets = zip(*summaries, strict=True)
    return Summary(
        sum(n_rows),
        sum(n_entries),
        float(np.average(norms, weights=n_rows)),
        sum(weights),
        np.average(means, 0, weights),
        float(np.average(offsets, weights=weights)),
    )
