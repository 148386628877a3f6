"""Regularisation: a plain L2 penalty, or Gaussian priors that are learned during training.

With learned priors, each weight has a Gaussian posterior whose precision is its prior's plus the
curvature that it meets in an epoch. Training draws the weights from it, so that rare ids are noisy
and cannot be memorised. Between epochs, MacKay's evidence rule re-estimates the priors: one for
each field's weights, and one for each factor of each field, so for FFM of each pair of fields.
"""

from typing import Any, NamedTuple

import numpy as np

from .._kernels.optimisers import (
    DECAYS,
    FACTOR_CURVATURE,
    FACTOR_DECAY,
    FROZEN,
    LINEAR_DECAY,
    LINEAR_STD,
    LINEAR_SUM,
    SUMS,
    WEIGHT,
)
from .._kernels.posteriors import N_DRAWS, Noise, sum_evidence
from .._kernels.rows import Rows
from .._kernels.vectors import aligned_zeros, padded
from .weights import Weights

_HEAD_START = (0.05, 0.2)  # epochs' worth of AdaGrad's sums, for weights and factors
_MOST_NOISE = 1.5  # the variance that products of two draws may add to a score


class _Trust(NamedTuple):
    """How far the Gaussian approximation is believed.

    It overstates how well the data pins a weight down, most of all for clicks, and left alone the
    evidence rule prunes too much. The values were chosen on held-out rows of several data sets.
    """

    temperature: float  # of the draws
    linear: float  # the share of a weight's estimated precision that is applied
    factors: float  # the share of the factors' evidence that counts


_IN_QUANTITIES = _Trust(1.0, 1.0, 0.85)
_IN_CLASSES = _Trust(0.7, 0.5, 0.7)
_IN_FFM_CLASSES = _Trust(0.7, 0.5, 0.85)  # with a prior for each pair of fields, it overfits sooner


def set_decays(weights: Weights, features: Any, penalties: Any) -> None:
    """Spread each feature's penalty over its visits, so that an epoch applies it once."""
    weights.records[features, DECAYS] = (
        penalties / np.maximum(weights.visits[features], 1e-3)[:, None]
    )


def row_energy(rows: Rows) -> float:
    """Return the mean of `sum_i x_i^2` over the rows, and at least 2."""
    n_rows = min(rows.n_rows, 10_000)
    size = rows.offsets[n_rows]
    energy = size if rows.values is None else np.square(rows.values[:size], dtype=float).sum()
    return max(float(energy) / n_rows, 2.0)


def first_precision(
    weights: Weights, visits: np.ndarray, energy: float, curvature: float, regression: bool
) -> float:
    """Return the weakest prior under which noise in the factors adds less than 1 to the variance.

    So few rows or many rare ids start with small factors, and well-observed ids with large ones.
    """
    visits = visits[:: len(visits) // 20_000 + 1] + 1e-9
    shares, curvatures = visits / visits.sum() * energy, visits * curvature
    n_partners = 1 if weights.block == "ffm" else energy - 1
    products = max(weights.n_factors, 1) / 2 * (1 - 1 / energy) * (4 if regression else 1)
    precision = max(0.3 * energy, 2.0)
    while (
        products * (shares @ (1 / (precision + curvatures * min(n_partners / precision, 0.1)))) ** 2
        > 1
    ):
        precision *= 1.1
    return precision


class Heft(NamedTuple):
    """What row weights do to each feature's visits."""

    mean: Any = np.float32(1)  # the weight of one visit
    per_energy: Any = np.float32(1)  # turns AdaGrad's sums, of squared weights, into curvatures


def noise_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62)) * 2 + 1


class Sampler(NamedTuple):
    """Makes the noise for a sweep."""

    n_factors: int
    temperature: float
    precisions: np.ndarray
    pulls: np.ndarray

    def __call__(self, rng: np.random.Generator) -> Noise:
        n_factors = max(self.n_factors, 1)
        draws = aligned_zeros(N_DRAWS + self.pulls.shape[1] // padded(n_factors), padded(n_factors))
        normal = rng.standard_normal((len(draws), n_factors), np.float32)
        draws[:, :n_factors] = (normal - normal.mean(axis=0)) * self.temperature**0.5
        return Noise(draws, noise_seed(rng), self.precisions, self.pulls)


class LearnedPriors:
    def __init__(
        self,
        weights: Weights,
        families: np.ndarray,
        regression: bool,
        energy: float,
        curvature: float,
        precision: float,
        heft: Heft,
        warm_up: int,
    ) -> None:
        """Start the factors' priors at `precision`.

        For `warm_up` epochs the noise rises and the factors' priors wait, or they would prune
        factors that have had no time to learn.
        """
        self.weights, self.families, self.heft, self.warm_up = weights, families, heft, warm_up
        self.fields, self.used = (families // 2).astype(np.uint32), slice(len(families))
        self.regression, self.first = regression, precision
        in_classes = _IN_FFM_CLASSES if weights.block == "ffm" else _IN_CLASSES
        self.temperature, self.slack, self.evidence = _IN_QUANTITIES if regression else in_classes
        self.linear = np.full(2 * weights.n_fields, 1.5 * energy / self.slack)
        shape = weights.n_fields, weights.factors.shape[1]
        self.precisions, self.pulls = (
            np.full(shape, precision, np.float32),
            np.ones(shape, np.float32),
        )
        self.typical = np.sqrt(2 * max(weights.n_factors, 1) * energy * (energy - 1))
        pull = (1 if weights.block == "ffm" else energy - 1) / precision
        self.curvatures = np.outer(
            weights.visits[self.used], np.array([curvature, pull * curvature], np.float32)
        )
        self.variance = 1.0  # of a regression's residuals
        self.n_epochs, self.frozen, self.learns_factors = 0, False, True
        # Without a head start, the frequent features' first steps throw every score far off.
        weights.records[self.used, SUMS] += self.curvatures * np.array(_HEAD_START, np.float32)
        self.apply()

    def sampler(self) -> Sampler:
        temperature = self.temperature * min(1, (self.n_epochs + 1) / self.warm_up)
        return Sampler(self.weights.n_factors, temperature, self.precisions, self.pulls)

    def freeze(self) -> None:
        """Keep the priors as they are, for the features' present visits."""
        self.frozen = True
        self.apply()

    @property
    def pruned(self) -> bool:
        """Tell whether the evidence has spoken against every factor."""
        return bool(self.weights.by_vector(self.precisions).min(initial=np.inf) > 2 * self.first)

    def hand_over(self, weights: Weights) -> None:
        """Go on with a network, under the factors' priors that its FM has found."""
        self.weights, self.learns_factors = weights, False
        self.temperature *= 0.6
        self.apply()

    def apply(self) -> None:
        """Write each feature's penalty and uncertainty into its record."""
        records, variance = self.weights.records[self.used], np.float32(self.variance)
        linear = (self.linear * self.slack).astype(np.float32)[self.families]
        per_visit = variance * self.heft.mean / np.maximum(self.weights.visits[self.used], 1e-3)
        records[:, LINEAR_DECAY], records[:, FACTOR_DECAY] = linear * per_visit, per_visit
        exists = records[:, LINEAR_SUM] < FROZEN
        records[:, LINEAR_STD] = exists / np.sqrt(linear + self.curvatures[:, 0] / variance)
        records[:, FACTOR_CURVATURE] = self.curvatures[:, 1] / variance
        self.sums = records[:, SUMS].copy()

    def update(self, average: Weights, mean_loss: float) -> None:
        """Re-estimate the posteriors and the priors after an epoch."""
        if self.frozen:
            return
        self.curvatures += (
            self.weights.records[self.used, SUMS] - self.sums
        ) * self.heft.per_energy
        self.curvatures /= 2
        self.n_epochs += 1
        if self.regression:
            self.variance = min(max(2 * mean_loss, 1e-3), 1.0)
        if self.n_epochs >= min(2, self.warm_up):
            self._update_linear(average)
        if self.weights.n_factors and self.learns_factors:
            self._update_factors(average)
        self.apply()

    def _update_linear(self, average: Weights) -> None:
        own, curvatures = self.linear[self.families], self.curvatures[:, 0] / self.variance
        # What each weight would be under its whole prior.
        shrunk = (
            average.records[self.used, WEIGHT]
            * (self.slack * own + curvatures)
            / (own + curvatures)
        )
        determined = np.bincount(self.families, curvatures / (own + curvatures), len(self.linear))
        squares = np.bincount(self.families, shrunk**2, len(self.linear))
        # Each field leans on the pooled variance, so that where nothing matters they all shrink.
        pooled = (squares.sum() + 0.01) / (determined.sum() + 5)
        self.linear = (determined + 3) / (squares + 3 * pooled)

    def _update_factors(self, average: Weights) -> None:
        weights, by_vector = self.weights, self.weights.by_vector
        sums = np.zeros((4, *self.pulls.shape), np.float32)
        curvatures = self.curvatures[:, 1] / np.float32(self.variance)
        sum_evidence(
            average.factors,
            self.fields,
            curvatures,
            weights.visits,
            self.precisions,
            self.pulls,
            sums,
        )
        determined, squares, sizes, variances = (by_vector(part).astype(float) for part in sums)
        sizes, variances = (sizes + variances / 2) / weights.n_seen, variances / weights.n_seen
        pulls = self._partners(sizes)
        if not weights.network:  # whose pull on the factors is not theirs on each other
            n_trained = weights.n_factors * max(pulls.shape[1] - 1, 1)
            by_vector(self.pulls)[:] = (
                pulls * n_trained / (pulls.sum(axis=(1, 2), keepdims=True) + 1e-20)
            )
        precisions = by_vector(self.precisions)
        if self.n_epochs > self.warm_up or self.warm_up == 1:
            estimate = (self.evidence * determined + 1) / (squares + 1 / self.typical)
            precisions[:] = np.maximum(np.sqrt(precisions * estimate), 0.3)
        noise = (
            (variances * self._partners(variances)).sum()
            / 2
            * (4 / self.variance if self.regression else 1)
        )
        precisions *= max(noise / _MOST_NOISE, 1) ** 0.5

    def _partners(self, by_field: np.ndarray) -> np.ndarray:
        """Sum, for each factor of each field, the values of the factors that it multiplies."""
        per_row = (
            np.bincount(self.fields, self.weights.visits[self.used], len(by_field))
            / self.weights.n_seen
        )
        alone = np.clip(2 - per_row, 0, 1)[
            :, None, None
        ]  # one feature a row has no pair in its field
        if self.weights.block == "ffm":
            return by_field.transpose(1, 0, 2) * (1 - alone * np.eye(len(by_field))[..., None])
        return by_field.sum(axis=0) - alone * by_field
