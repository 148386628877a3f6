"""Losses: what each model of a fit is trained toward, and what its scores mean.

A classifier of more than two classes has a model for each class. Everything else has one.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, log_expit, logit, logsumexp, softmax

from .. import _constants as constants
from .._kernels.losses import HINGE, LOGISTIC, POISSON, SQUARED, apply_loss
from .._kernels.rows import UNWEIGHTED
from .._onnx.graph import Node
from .._support.documents import Document

_TINY = 1e-6


@dataclass(frozen=True)
class Loss:
    """Scores and targets have the shape (n_models, n_rows), in the units of training.

    The user sees `center + scale * prediction`, so that no setting depends on the units of `y`.
    """

    name: ClassVar[str]  # in model files
    by_name: ClassVar[dict[str, type["Loss"]]] = {}
    kernel: ClassVar[int]
    smooth: ClassVar[bool] = True  # so that it is a likelihood, and priors can be learned
    joint: ClassVar[bool] = False  # each model's loss depends on the others' scores
    factor_share: ClassVar[float] = 1.0  # multiplies the factors' first size and their steps

    n_classes: int = 0  # none for a regression
    center: float = 0.0
    scale: float = 1.0
    # A constant's Pearson chi-squared over its deviance, or 0 where the dispersion is 1.
    dispersion_ratio: float = 0.0

    def __init_subclass__(cls) -> None:
        Loss.by_name[cls.name] = cls

    @property
    def n_models(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    @property
    def score_units(self) -> tuple[float, float]:
        """The factor and the origin that turn a score into the linear predictor of `y` itself."""
        return self.scale, self.center

    @property
    def penalty_scale(self) -> float:
        """What turns the user's L2 penalty into the units of training."""
        return 1.0

    def targets(self, y: np.ndarray, index: int) -> np.ndarray:
        """Return one model's targets, as float32."""
        if self.n_classes:
            positive = index if self.n_classes > 2 else 1
            return (y == positive).astype(np.float32)
        return ((y - self.center) / self.scale).astype(np.float32)

    def all_targets(self, y: np.ndarray) -> np.ndarray:
        return np.array([self.targets(y, index) for index in range(self.n_models)])

    def mean(self, scores: np.ndarray) -> np.ndarray:
        """Return the expected targets."""
        return scores

    def link(self, means: np.ndarray) -> np.ndarray:
        """Invert `mean`."""
        return means

    def curvature(self, means: np.ndarray) -> np.ndarray:
        """Return the loss's second derivative by the score."""
        return np.ones_like(means)

    def lost_level(self, before: np.ndarray, after: np.ndarray, weights: np.ndarray) -> float:
        """Return what to add to the scores `after`, to undo a bias that the link gives a change."""
        return 0.0

    def offsets(self, given: np.ndarray) -> np.ndarray:
        """Turn the user's offsets into the units of training."""
        return given

    def row_losses(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        by_model = [
            apply_loss(self.kernel, scores[index], self.targets(y, index), UNWEIGHTED)[0]
            for index in range(len(scores))
        ]
        return np.mean(by_model, axis=0)

    def reported(self, loss: float) -> float:
        """Turn a mean of `row_losses` into scikit-learn's units."""
        return loss

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return self.center + self.scale * self.mean(scores)

    @property
    def estimates_dispersion(self) -> bool:
        """Whether the noise has a size to estimate, as in a regression and unlike for clicks."""
        return bool(self.dispersion_ratio)

    def mean_to_graph(self, scores: Node) -> Node:
        """Return `mean`, where the graph's scores are (n_rows, n_models)."""
        return scores

    def to_document(self) -> Document:
        return {
            "type": self.name,
            "center": self.center,
            "scale": self.scale,
            "dispersion_ratio": self.dispersion_ratio,
        }

    @staticmethod
    def from_document(document: Document, n_classes: int) -> "Loss":
        numbers = [float(document[key]) for key in ("center", "scale", "dispersion_ratio")]
        return Loss.by_name[document["type"]](n_classes, *numbers)


class Logistic(Loss):
    """For two classes, or for rates."""

    name = "logistic"
    kernel = LOGISTIC

    def mean(self, scores: np.ndarray) -> np.ndarray:
        return expit(scores)

    def mean_to_graph(self, scores: Node) -> Node:
        return 1 / (1 + (0 - scores).apply("Exp"))  # runtimes' Sigmoid is rough near 0

    def link(self, means: np.ndarray) -> np.ndarray:
        return np.where((means > 0) & (means < 1), logit(means.clip(_TINY, 1 - _TINY)), 0)

    def curvature(self, means: np.ndarray) -> np.ndarray:
        return means * (1 - means)


class OneVsRest(Logistic):
    """Each class against the others, with the sigmoids scaled to sum to 1."""

    name = "one_vs_rest"

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return softmax(log_expit(scores), axis=0)

    def mean_to_graph(self, scores: Node) -> Node:
        sigmoids = super().mean_to_graph(scores.maximum(-700))
        return sigmoids / sigmoids.sum(1, keepdims=True)


class Multinomial(Logistic):
    """`p = softmax(scores)`.

    With the others held fixed, a class's loss is the logistic one of `s_k - log sum_{j != k}
    exp(s_j)`. So the models take turns on the logistic kernel, which is block coordinate descent.
    """

    name = "multinomial"
    joint = True

    def mean(self, scores: np.ndarray) -> np.ndarray:
        return softmax(scores, axis=0)

    def mean_to_graph(self, scores: Node) -> Node:
        return scores.apply("Softmax", axis=1)

    def link(self, means: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(means * len(means), 1e-3))

    def row_losses(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(scores, axis=0) - scores[y, np.arange(len(y))]


class Hinge(Loss):
    name = "hinge"
    kernel = HINGE
    smooth = False

    def link(self, means: np.ndarray) -> np.ndarray:
        return np.zeros_like(means)


class SquaredError(Loss):
    """For numbers, or for classes as -1 and 1."""

    name = "squared_error"
    kernel = SQUARED

    def targets(self, y: np.ndarray, index: int) -> np.ndarray:
        targets = super().targets(y, index)
        return 2 * targets - 1 if self.n_classes else targets

    def offsets(self, given: np.ndarray) -> np.ndarray:
        return given / self.scale

    def reported(self, loss: float) -> float:
        return 2 * loss * self.scale**2


class Poisson(Loss):
    name = "poisson"
    kernel = POISSON
    factor_share = constants.POISSON_FACTOR_SHARE

    @property
    def score_units(self) -> tuple[float, float]:
        return 1.0, float(np.log(self.scale))

    @property
    def penalty_scale(self) -> float:
        return 1 / self.scale

    def mean(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(scores, 300))

    def mean_to_graph(self, scores: Node) -> Node:
        return scores.minimum(300).apply("Exp")

    def link(self, means: np.ndarray) -> np.ndarray:
        return np.log(np.where(means > 0, means, 1))

    def curvature(self, means: np.ndarray) -> np.ndarray:
        return means

    def lost_level(self, before: np.ndarray, after: np.ndarray, weights: np.ndarray) -> float:
        """Return `log(sum w exp(before) / sum w exp(after))`, which restores the total."""
        return float(logsumexp(before, b=weights) - logsumexp(after, b=weights))

    def reported(self, loss: float) -> float:
        return 2 * loss * self.scale
