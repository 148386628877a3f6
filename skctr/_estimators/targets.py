"""What a task makes of `y`: each head's targets, the reported loss, and calibrated scores."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_expit, logsumexp

from .._kernels.losses import LOGISTIC, SQUARED, apply_loss
from .._kernels.sweep import Targets
from .._training.calibration import (
    Correction,
    carry_over,
    fit_correction,
    from_posterior,
    predictions,
)
from .._training.epochs import check_finite
from .._training.priors import Sampler
from .._training.weights import Weights
from .workload import Sample


@dataclass(frozen=True)
class Task:
    loss: int
    n_classes: int = 0  # none for a regression, which trains on standardised targets
    centre: float = 0.0
    spread: float = 1.0
    n_threads: int = 1

    def targets(self, sample: Sample) -> list[Targets]:
        if not self.n_classes:
            values = [((sample.y - self.centre) / self.spread).astype(np.float32)]
        else:
            low, positives = (
                -(self.loss == SQUARED),
                range(self.n_classes) if self.n_classes > 2 else [1],
            )
            values = [
                np.where(sample.y == positive, np.float32(1), np.float32(low))
                for positive in positives
            ]
        return [Targets(self.loss, own, sample.weights) for own in values]

    def report(self, mean_loss: float) -> float:
        """Turn the kernels' loss into scikit-learn's units."""
        return 2 * mean_loss * self.spread**2 if self.loss == SQUARED else mean_loss

    def metric(self, scores: np.ndarray, sample: Sample) -> float:
        """Return the loss to report, from raw scores of shape (n_heads, n_rows)."""
        if len(scores) > 1 and self.loss == LOGISTIC:
            logs = log_expit(scores.astype(float))
            losses = logsumexp(logs, axis=0) - logs[sample.y, np.arange(len(sample.y))]
            return float(np.average(losses, weights=sample.row_weights))
        pairs = zip(scores, self.targets(sample), strict=True)
        summed = np.mean([apply_loss(self.loss, own, *targets[1:3])[0] for own, targets in pairs])
        return self.report(float(summed / (sample.weights.sum(dtype=float) or len(sample.y))))

    def _scores(self, sample: Sample, heads: list[Weights]) -> np.ndarray:
        scores = np.array([weights.scores(sample.rows, self.n_threads) for weights in heads])
        check_finite(scores.sum(dtype=float))
        return scores

    def validate(
        self, sample: Sample, heads: list[Weights], variances: list[float]
    ) -> tuple[float, list[Correction]]:
        """Return the loss and the corrections under which it holds; with no `variances`, none."""
        scores, found = self._scores(sample, heads), [Correction()] * len(heads)
        if variances:
            found = list(map(fit_correction, scores, self.targets(sample), variances))
        return self.metric(
            np.array([correct(own) for correct, own in zip(found, scores, strict=True)]), sample
        ), found

    def mean_predictions(
        self, sample: Sample, heads: list[Weights], corrections: list[Correction]
    ) -> list[float]:
        pairs = zip(corrections, self._scores(sample, heads), strict=True)
        return [
            float(np.average(predictions(self.loss, correct(own)), weights=sample.row_weights))
            for correct, own in pairs
        ]

    def carry_over(self, sample: Sample, heads: list[Weights], *by_head: list) -> list[Correction]:
        return list(map(carry_over, self._scores(sample, heads), self.targets(sample), *by_head))

    def from_posterior(
        self, sample: Sample, heads: list[Weights], samplers: list[Sampler], seed: int
    ) -> list[Correction]:
        rng, parts = (
            np.random.default_rng(seed),
            zip(heads, samplers, self.targets(sample), strict=True),
        )
        return [
            from_posterior(weights, sampler, sample.rows, targets, rng)
            for weights, sampler, targets in parts
        ]
