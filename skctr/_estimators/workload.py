"""The encoded rows of a fit, behind the few questions that training asks of them.

Training sees only a `Workload`, so the same code fits rows in memory and rows on a cluster.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._encoding.numbers import spaced
from .._kernels.rows import UNWEIGHTED, Rows, take, tally
from .._kernels.sweep import Targets
from .._training.priors import row_energy
from .._training.recipe import Recipe
from .._training.trainers import Trainer, build_trainers
from .._training.weights import Weights

PROBE_ROWS = 100_000


class Sample(NamedTuple):
    rows: Rows
    y: np.ndarray  # class numbers, or a regression's targets
    weights: np.ndarray  # float32, in rows' worth of evidence; empty when all are 1

    def take(self, chosen: np.ndarray) -> "Sample":
        weights = self.weights[chosen] if len(self.weights) else UNWEIGHTED
        return Sample(take(self.rows, chosen), self.y[chosen], weights)

    def compact(self) -> tuple[np.ndarray, "Sample"]:
        """Return the features that occur, and the rows with those numbered from 0."""
        local, features = pd.factorize(self.rows.features, sort=True)  # quicker than np.unique
        rows = self.rows._replace(
            features=local.astype(np.uint32), fields=self.rows.fields[features]
        )
        return features, self._replace(rows=rows)

    @property
    def row_weights(self) -> np.ndarray | None:
        return self.weights.astype(float) if len(self.weights) else None


class Summary(NamedTuple):
    n_rows: int
    n_entries: int
    energy: float  # the mean of a row's sum of squared values
    means: np.ndarray  # of each head's targets


class Visits(NamedTuple):
    features: np.ndarray
    counts: np.ndarray  # the weight of the rows that hold each of them
    total: float  # the weight of all the rows


def count_visits(sample: Sample, chosen: np.ndarray, power: int = 1) -> Visits:
    features, weights = np.arange(0), sample.weights**power
    if (
        len(sample.rows.features) < sample.rows.n_features // 8
    ):  # a small chunk must not cost the whole table
        features, sample = sample.compact()
    counts = tally(sample.rows, chosen, weights)
    seen = np.flatnonzero(counts)
    total = float(weights[chosen].sum(dtype=float)) if len(weights) else len(chosen)
    return Visits(features[seen] if len(features) else seen, counts[seen], total)


def summarise(sample: Sample, targets: list[Targets]) -> Summary:
    means = [np.average(own.values.astype(float), weights=sample.row_weights) for own in targets]
    return Summary(
        sample.rows.n_rows, len(sample.rows.features), row_energy(sample.rows), np.array(means)
    )


class Workload:
    """Rows in memory. `chosen` are the units to train on, here rows, and `held` those held out."""

    def __init__(
        self,
        sample: Sample,
        targets: list[Targets],
        held: np.ndarray,
        validation: Sample | None = None,
    ) -> None:
        self.sample, self.targets, self.summary = sample, targets, summarise(sample, targets)
        self.chosen, self.held = np.flatnonzero(~held), np.flatnonzero(held)
        self.validation = sample.take(self.held) if len(self.held) else validation
        self.weighted = bool(len(sample.weights))

    def visits(self, units: np.ndarray, power: int = 1) -> Visits:
        return count_visits(self.sample, units, power)

    def trainers(
        self, heads: list[Weights], recipe: Recipe, rng: np.random.Generator
    ) -> list[Trainer]:
        return build_trainers(heads, self.sample.rows, self.targets, recipe, rng)

    def on_validation(
        self, function: Callable[..., Any], heads: list[Weights], *arguments: Any
    ) -> Any:
        """Return `function(the validation rows, heads, *arguments)`."""
        return function(self.validation, heads, *arguments)

    def on_probe(self, function: Callable[..., Any], heads: list[Weights], *arguments: Any) -> Any:
        """Return `function(some training rows, heads, *arguments)`."""
        return function(
            self.sample.take(self.chosen[spaced(len(self.chosen), PROBE_ROWS)]), heads, *arguments
        )
