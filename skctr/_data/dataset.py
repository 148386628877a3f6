"""The encoded rows of a fit, behind the few questions that a solver asks of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from .._encoding.encoding import FeatureSpace
from .._kernels.rows import UNWEIGHTED, Rows, tally
from .._models.model import Model
from .._support.sampling import sample_indices
from .._support.threads import ThreadPool, n_lent_threads
from .._training.losses import Loss
from .._training.sample import Sample
from .._training.steps import Trainer
from .._training.trainers import sample_trainer

MAX_SCORES = 2**23  # rows times classes, in a validation sample or a probe
PROBE_ROWS = 30_000


class Summary(NamedTuple):
    n_rows: int
    n_entries: int
    squared_norm: float  # the mean of a row's `sum_i x_i^2`, and at least 2
    total_weight: float
    means: np.ndarray  # of each model's targets
    mean_offset: float


class FeatureCounts(NamedTuple):
    features: np.ndarray  # those that occur
    counts: np.ndarray
    n_rows: int
    total_weight: float


class IdTie(NamedTuple):
    """A column of ids whose rows are tied together. See `Tie`."""

    columns: list[int]  # each of which tells the same groups apart
    strength: float
    correlation: float
    design_effect: float  # by which the rows' weights were divided


class Outlook(NamedTuple):
    """How the rows to come will differ from those that are trained on."""

    tie: IdTie | None = None
    held_differ: bool = False  # validation is on later rows, new groups or X_val: its level counts
    upcoming: Rows | None = None  # show which ids will be new. By default the held rows do


def squared_norm(rows: Rows) -> float:
    values = rows.values
    if values is None:
        return max(len(rows.features) / rows.n_rows, 2.0)
    mean_square = np.square(values[sample_indices(len(values), 100_000)], dtype=float).mean()
    return max(float(mean_square) * len(values) / rows.n_rows, 2.0) if len(values) else 2.0


def summarise(sample: Sample, loss: Loss) -> Summary:
    rows = sample.rows
    weights = sample.full_weights
    total = float(weights.sum())
    means = [weights @ loss.targets(sample.y, index) / total for index in range(loss.n_models)]
    offset = float(weights @ sample.offsets / total) if len(sample.offsets) else 0.0
    return Summary(
        n_rows=rows.n_rows,
        n_entries=len(rows.features),
        squared_norm=squared_norm(rows),
        total_weight=total,
        means=np.array(means),
        mean_offset=offset,
    )


def count_features(sample: Sample, chosen: np.ndarray, power: int = 0) -> FeatureCounts:
    """Sum, for each feature, this power of the weights of the chosen rows that hold it."""
    weights = sample.weights
    features = None
    if len(sample.rows.features) < sample.rows.n_features // 8:
        features, sample = sample.compact()  # so that a small chunk does not cost the whole table
    rows = sample.rows
    powers = weights**power if power else UNWEIGHTED
    # Each thread fills a whole table of counts, which pays only where there are many entries.
    n_worthwhile = len(rows.features) // (16 * rows.n_features + 1) + 1
    # Sums of weights would round differently for each number of threads. Plain counts are exact.
    n_parts = 1 if power else min(n_lent_threads(), n_worthwhile)
    tasks = [partial(tally, rows, part, powers) for part in np.array_split(chosen, n_parts)]
    with ThreadPool(n_parts) as threads:
        counts = reduce(np.add, threads.run(tasks))
    seen = np.flatnonzero(counts)
    total = float(weights[chosen].sum(dtype=float)) if len(weights) else len(chosen)
    found = seen if features is None else features[seen]
    return FeatureCounts(found, counts[seen], len(chosen), total)


class Dataset(ABC):
    """A solver trains on *units*, which it may shuffle: rows in memory, or rounds on a cluster."""

    space: FeatureSpace
    loss: Loss
    summary: Summary
    train: np.ndarray  # units
    held: np.ndarray  # the units that validate first, and that the refit then learns from
    validates: bool  # on the held units, or on rows that are never learned from
    weighted: bool
    novelty = 1.0  # the share of the rows that the models have not learned from before
    outlook = Outlook()
    validation: Sample | None  # the rows to validate on

    @abstractmethod
    def feature_counts(self, units: np.ndarray, power: int = 0) -> FeatureCounts:
        """Return `count_features` over the rows of these units."""

    @abstractmethod
    def trainer(self, models: list[Model], n_threads: int, rng: np.random.Generator) -> Trainer:
        """Return what takes these models through units, in place."""

    @abstractmethod
    def summed(self, function: Callable[[Sample], np.ndarray]) -> np.ndarray:
        """Return the sum of `function(a sample)` over samples that hold every row."""

    @abstractmethod
    def on_probe(self, function: Callable[..., Any], models: list[Model], *extra: Any) -> Any:
        """Return `function(a fixed sample of the training rows, models, *extra)`."""


class MemoryDataset(Dataset):
    def __init__(
        self,
        sample: Sample,
        space: FeatureSpace,
        loss: Loss,
        held: np.ndarray | None = None,
        validation: Sample | None = None,
        novelty: float = 1.0,
        outlook: Outlook = Dataset.outlook,
    ) -> None:
        """`held` is a mask of rows. Give it or `validation`, or neither."""
        held = np.zeros(len(sample.y), bool) if held is None else held
        self.sample = sample
        self.space = space
        self.loss = loss
        self.novelty = novelty
        self.outlook = outlook
        self.summary = summarise(sample, loss)
        self.weighted = len(sample.weights) > 0
        self.train = np.flatnonzero(~held)
        self.held = np.flatnonzero(held)
        self.validation = sample.take(self.held) if len(self.held) else validation
        self.validates = self.validation is not None

    def feature_counts(self, units: np.ndarray, power: int = 0) -> FeatureCounts:
        return count_features(self.sample, units, power)

    def trainer(self, models: list[Model], n_threads: int, rng: np.random.Generator) -> Trainer:
        return sample_trainer(models, self.sample, self.loss, n_threads, rng)

    def summed(self, function: Callable[[Sample], np.ndarray]) -> np.ndarray:
        return function(self.sample)

    def on_probe(self, function: Callable[..., Any], models: list[Model], *extra: Any) -> Any:
        return function(self._probe, models, *extra)

    @cached_property
    def _probe(self) -> Sample:
        chosen = sample_indices(len(self.train), min(PROBE_ROWS, MAX_SCORES // self.loss.n_models))
        return self.sample.take(self.train[chosen])
