"""The losses that the trees minimise, each bound to some rows.

The first stage and the crosses always fit a mean. Scores are (n_models, n_rows), in the first
stage's units of training, and include any offsets.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from .._kernels.boosting.objectives import differentiate, leaf_quantiles
from .._kernels.encoding.keys import distinct
from .._kernels.losses import apply_loss
from .._training.losses import Loss

_LONGEST_STEP = 4.0  # of a leaf's value, which an outlier or a flat loss would leave unbounded
_LARGEST_SCORE = 30.0  # that is raised to a power
_LEVEL_STEPS = 3


class Outcomes(NamedTuple):
    kernel: int  # the first stage's loss
    targets: np.ndarray  # float32 (n_models, n_rows)
    weights: np.ndarray  # float32, where 1 is one row of evidence
    groups: np.ndarray | None = None  # a key for each row's group, which for a ranker is its list


class Objective:
    """The first stage's own loss. With several models, that is the multinomial one."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.kernel, self.targets, self.weights, _ = outcomes
        self.total_weight = float(self.weights.sum(dtype=float))

    def losses(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's weighted loss."""
        if len(scores) == 1:
            return apply_loss(self.kernel, scores[0], self.targets[0], self.weights)[0]
        return self.weights * (logsumexp(scores, axis=0) - (self.targets * scores).sum(axis=0))

    def reported(self, mean_loss: float, units: Loss) -> float:
        """Return a mean loss as scikit-learn's metric would give it."""
        return float(units.reported(mean_loss))

    def differentiate(self, scores: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` (n_models, 2, n_rows) with weighted negative gradients and curvatures."""
        if len(scores) == 1:
            differentiate(self.kernel, scores[0], self.targets[0], self.weights, out[0])
            return
        chances = np.exp(scores - scores.max(axis=0))
        chances /= chances.sum(axis=0)
        out[:, 0] = self.weights * (self.targets - chances)
        out[:, 1] = self.weights * chances * (1 - chances)

    def shift(self, scores: np.ndarray) -> float:
        """Return what to add to predictions of the mean, so that they suit this loss."""
        return 0.0

    def levels(self, scores: np.ndarray) -> np.ndarray:
        """Return the constant that lowers the loss most, for each model, by Newton's method."""
        levels = np.zeros(len(scores))
        derivatives = np.empty((len(scores), 2, scores.shape[1]), np.float32)
        for _ in range(_LEVEL_STEPS):
            self.differentiate((scores + levels[:, None]).astype(np.float32), derivatives)
            g, h = derivatives.sum(axis=2, dtype=float).T
            # Raising one class's score also lowers the others' chances.
            levels += (g / (h + 1)).clip(-1, 1) * (1 - 1 / len(scores) or 1)
        return levels

    def leaf_values(
        self, scores: np.ndarray, leaves: np.ndarray, sums: np.ndarray, l2: float
    ) -> np.ndarray:
        """Return Newton's step `G / (H + l2)`, from each leaf's `sums` (n_leaves, 2)."""
        return (sums[:, 0] / (sums[:, 1] + l2)).clip(-_LONGEST_STEP, _LONGEST_STEP)


ObjectiveMaker = Callable[[Outcomes], Objective]


class Pinball(Objective):
    """`max(q r, (q - 1) r)` of the residual r, which the quantile q minimises.

    It has no curvature. So splits are chosen by the gradients alone, and a leaf takes the quantile
    of its rows' residuals (Friedman, 2001, section 4.2).
    """

    def __init__(self, outcomes: Outcomes, quantile: float, factor: float = 1.0) -> None:
        """`factor` multiplies the reported loss: twice the median's is the absolute error."""
        super().__init__(outcomes)
        self.quantile = quantile
        self.factor = factor

    def losses(self, scores: np.ndarray) -> np.ndarray:
        residuals = self.targets[0] - scores[0]
        return self.weights * residuals * (self.quantile - (residuals < 0))

    def reported(self, mean_loss: float, units: Loss) -> float:
        return float(self.factor * units.scale * mean_loss)

    def differentiate(self, scores: np.ndarray, out: np.ndarray) -> None:
        out[0, 0] = self.weights * (np.float32(self.quantile) - (self.targets[0] < scores[0]))
        # The gradient's variance, so that a penalty counts for as many rows as with clicks.
        out[0, 1] = self.weights * np.float32(self.quantile * (1 - self.quantile))

    def shift(self, scores: np.ndarray) -> float:
        residuals = self.targets[0] - scores[0]
        return float(
            np.quantile(residuals, self.quantile, weights=self.weights, method="inverted_cdf")
        )

    def levels(self, scores: np.ndarray) -> np.ndarray:
        return np.array([self.shift(scores)])

    def leaf_values(
        self, scores: np.ndarray, leaves: np.ndarray, sums: np.ndarray, l2: float
    ) -> np.ndarray:
        residuals = self.targets[0] - scores[0]
        order = np.argsort(residuals)

        def quantiles(weights_below: np.ndarray) -> np.ndarray:
            found = np.zeros(len(sums))
            leaf_quantiles(order, residuals, self.weights, leaves, weights_below, found)
            return found

        sizes = sums[:, 1]
        weights_below = sizes / (1 - self.quantile)  # the quantile times the leaf's weight
        steps = quantiles(weights_below.copy()) * sizes / (sizes + l2)
        # A step is bounded beyond what the rows would still ask for, were `l2` of them outliers.
        leaf_weights = weights_below / self.quantile
        least = quantiles(weights_below - l2)
        most = quantiles(weights_below + l2) * (weights_below + l2 < leaf_weights)
        return steps.clip(most.clip(max=0) - _LONGEST_STEP, least.clip(min=0) + _LONGEST_STEP)


class Tweedie(Objective):
    """Half the deviance of `y`, whose mean is `m = exp(score)` and whose variance is `m^p`:

    `y^(2-p) / ((1-p)(2-p)) - y m^(1-p) / (1-p) + m^(2-p) / (2-p)` (Jørgensen, 1987).
    """

    def __init__(self, outcomes: Outcomes, power: float) -> None:
        super().__init__(outcomes)
        self.power = power

    def _terms(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `y m^(1-p)` and `m^(2-p)`."""
        bounded = scores[0].clip(-_LARGEST_SCORE, _LARGEST_SCORE)
        observed = self.targets[0] * np.exp((1 - self.power) * bounded)
        return observed, np.exp((2 - self.power) * bounded)

    def losses(self, scores: np.ndarray) -> np.ndarray:
        p = self.power
        observed, expected = self._terms(scores.astype(float))
        saturated = self.targets[0].astype(float) ** (2 - p) / ((1 - p) * (2 - p))
        return self.weights * (saturated - observed / (1 - p) + expected / (2 - p))

    def reported(self, mean_loss: float, units: Loss) -> float:
        return float(2 * units.scale ** (2 - self.power) * mean_loss)

    def differentiate(self, scores: np.ndarray, out: np.ndarray) -> None:
        """Give the expected curvature, since steps over the observed one would lower the mean."""
        observed, expected = self._terms(scores)
        # The targets come in units in which their variance is m. Dividing by the dispersion
        # makes the leaves' penalty worth as much evidence as under the other losses.
        gradient_variances = expected ** ((3 - 2 * self.power) / (2 - self.power))
        dispersion = (self.weights @ gradient_variances) / (self.weights @ expected)
        out[0, 0] = self.weights * (observed - expected) / dispersion
        out[0, 1] = self.weights * expected / dispersion


class Listwise(Objective):
    """The cross entropy of a softmax over each list with its shares of the grades.

    That is `-sum_i (y_i / sum_j y_j) log softmax(s)_i`, as in ListNet (Cao et al., 2007). A list
    counts by the mean weight of its rows, and for nothing if it has no positive grade.
    """

    def __init__(self, outcomes: Outcomes) -> None:
        super().__init__(outcomes)
        assert outcomes.groups is not None
        self.codes = distinct(outcomes.groups)[0]
        gains = self.weights * self.targets[0]
        list_gains = self._list_sums(gains)
        list_sizes = self._list_sums(np.ones(len(gains)))
        self.list_weights = self._list_sums(self.weights) / list_sizes * (list_gains > 0)
        self.wanted = self.list_weights * gains / np.maximum(list_gains, 1e-300)
        self.total_weight = max(float(self.wanted.sum()), 1e-300)

    def _list_sums(self, values: np.ndarray) -> np.ndarray:
        """Give each row the sum over its list."""
        return np.bincount(self.codes, values)[self.codes]

    def _chances(self, scores: np.ndarray) -> np.ndarray:
        odds = self.weights * np.exp(scores[0].clip(-_LARGEST_SCORE, _LARGEST_SCORE), dtype=float)
        return odds / np.maximum(self._list_sums(odds), 1e-300)

    def losses(self, scores: np.ndarray) -> np.ndarray:
        return -self.wanted * np.log(np.maximum(self._chances(scores), 1e-300))

    def differentiate(self, scores: np.ndarray, out: np.ndarray) -> None:
        chances = self._chances(scores)
        out[0, 0] = self.wanted - self.list_weights * chances
        out[0, 1] = self.list_weights * chances * (1 - chances)
