"""What a fit makes of `y`: its classes or its units, its loss, and the worth of its weights."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from .. import _constants as constants
from .._data.log import Log
from .._data.weighting import Weighting
from .._input.arrays import spell
from .._input.table import listed
from .._kernels.factors.optimisers import WEIGHT
from .._kernels.factors.sweep import NO_OFFSETS
from .._kernels.rows import Rows
from .._models.model import Model
from .._onnx.graph import Node
from .._support.documents import Document
from .._support.validation import require
from .._training.losses import Hinge, Logistic, Loss, Multinomial, Poisson, SquaredError
from .._training.sample import Sample

MAX_CLASSES = 1000
_NEGATIVE = re.compile(r"(?i)-1|0|f|false|n|neg|negative|miss|no|no[nt]?[ _-].*")
CLASS_LOSSES = {"log_loss": Logistic, "hinge": Hinge, "squared_error": SquaredError}
REGRESSION_LOSSES = {"squared_error": SquaredError, "log_loss": Logistic, "poisson": Poisson}


@dataclass(frozen=True)
class Target:
    loss: Loss
    classes: np.ndarray | None = None
    weighting: Weighting = field(default_factory=Weighting)
    negative_rate: float | None = None  # of the latest rows, where that is known

    def at_negative_rate(self, rate: float) -> "Target":
        """Weight rows that keep this share of their negatives like the earlier rows."""
        weighting = self.weighting
        if self.negative_rate not in (None, rate):
            negative, positive = weighting.class_factors or (1.0, 1.0)
            negative *= rate / (self.negative_rate or 1)
            weighting = replace(weighting, class_factors=(negative, positive))
        return replace(self, weighting=weighting, negative_rate=float(rate))

    def sample(self, rows: Rows, log: Log, class_weights: np.ndarray | None) -> Sample:
        weights = self.weighting.apply(log, class_weights)
        return Sample(rows, log.y, weights, self.sample_offsets(log))

    def sample_offsets(self, log: Log) -> np.ndarray:
        if log.offsets is None:
            return NO_OFFSETS
        return self.loss.offsets(log.offsets).astype(np.float32)

    def scores(self, calibrated: np.ndarray, offsets: np.ndarray | None) -> np.ndarray:
        """Return whole scores from the models' own, both (n_models, n_rows)."""
        if not np.isfinite(calibrated).all():
            raise ValueError("A score overflowed: X holds huge raw values, or training diverged.")
        if self.weighting.class_factors:
            calibrated = calibrated + self.weighting.log_factors()
        return calibrated if offsets is None else calibrated + self.loss.offsets(offsets)

    def scores_to_graph(self, calibrated: Node, offset_name: str | None) -> Node:
        """Return `scores`, where a graph's are (n_rows, n_models)."""
        scores = calibrated + np.ravel(self.weighting.log_factors())
        if offset_name is None:
            return scores
        offsets = scores.graph.input(offset_name, float, (), "The offset, which is never missing.")
        return scores + offsets.unsqueeze(1) * self.loss.offsets(np.ones(1))

    def to_document(self) -> Document:
        return {
            "loss": self.loss.to_document(),
            "classes": self.classes,
            "weight_unit": self.weighting.unit,
            "class_factors": list(self.weighting.class_factors),
            "negative_rate": self.negative_rate,
        }

    @classmethod
    def from_document(cls, document: Document) -> "Target":
        classes = document["classes"]
        factors = tuple(map(float, document["class_factors"]))
        require(
            classes is None or (classes.ndim == 1 and 1 < len(classes) <= MAX_CLASSES), "classes"
        )
        n_classes = 0 if classes is None else len(classes)
        unit = float(document["weight_unit"])
        require(len(factors) in (0, n_classes) and min((unit, *factors)) > 0, "weights")
        rate = document.get("negative_rate")
        require(rate in (None, 1) or (n_classes == 2 and 0 < rate < 1), "negative_rate")
        loss = Loss.from_document(document["loss"], n_classes)
        return cls(loss, classes, Weighting(unit, factors), rate)


def find_classes(labels: np.ndarray) -> np.ndarray:
    labels = pd.unique(labels).astype(labels.dtype)
    assert_all_finite(labels, input_name="y")
    if labels.dtype.kind not in "biu":
        check_classification_targets(np.repeat(labels, 3))  # it warns where most are distinct
    classes = np.unique(labels)
    if not len(classes):
        raise ValueError("y is empty, and a fit needs a row.")
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; a classifier needs two.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}.")
    return classes


def check_negatives(classes: np.ndarray, loss: str) -> None:
    """Refuse labels to which `negative_rate` does not apply.

    After downsampling either class can be the rarer, so only its name can tell which is negative.
    """
    if len(classes) > 2 or loss != "log_loss":
        raise ValueError("negative_rate needs two classes and loss='log_loss'.")
    first = classes.tolist()[0]
    if isinstance(first, str | bytes) and not _NEGATIVE.fullmatch(spell(first)):
        raise ValueError(
            f"negative_rate would take {first!r} for the negatives, as it sorts first. Pass y as 0 "
            "for a negative and 1 for a positive."
        )


def class_numbers(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    codes, present = pd.factorize(labels)
    present = present.astype(labels.dtype).tolist()
    places = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [label for label in present if label not in places]:
        raise ValueError(f"y holds {listed(unknown)}, but the classes are {listed(list(places))}.")
    return np.array([places[label] for label in present], np.int16)[codes]


def class_weights_of(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return each class's weight, given the total weight of its rows."""
    if class_weight == "balanced":
        return totals.mean() / np.where(totals > 0, totals, 1)
    by_class = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(by_class).all() and by_class.min() >= 0 and by_class.any()):
        raise ValueError("class_weight must hold finite weights of at least 0, not all zero.")
    return by_class


def class_loss(name: str, n_classes: int) -> Loss:
    if name == "log_loss" and n_classes > 2:
        return Multinomial(n_classes)
    return CLASS_LOSSES[name](n_classes)


def regression_targets(labels: np.ndarray, loss: str) -> np.ndarray:
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    y = labels.astype(float)
    if not (np.abs(y) < 1e150).all():
        raise ValueError("Input y contains infinity or a value too large.")
    if loss != "squared_error" and (y.min() < 0 or (loss == "log_loss" and y.max() > 1)):
        span = "from 0 to 1" if loss == "log_loss" else "of at least 0"
        raise ValueError(f"loss={loss!r} needs targets {span}; y is from {y.min()} to {y.max()}.")
    return y


def regression_loss(name: str, log: Log) -> Loss:
    """Return the loss in units in which the targets have a dispersion of at most 1."""
    y = log.y
    weights = log.full_weights
    loss = REGRESSION_LOSSES[name]()
    if isinstance(loss, SquaredError):
        return _restandardised(replace(loss, scale=0.0, dispersion_ratio=1.0), log, 1.0)
    if isinstance(loss, Logistic) and np.isin(y, (0, 1)).all():
        return loss
    mean = np.average(y, weights=weights)
    scores = np.zeros((1, len(y))) if log.offsets is None else log.offsets[None]
    scores = scores + loss.link(np.array(mean))
    scores -= loss.link(np.average(loss.mean(scores), 1, weights)) - loss.link(np.array(mean))
    means = loss.mean(scores)[0]
    pearson = weights @ (y - means) ** 2 / max(weights @ loss.curvature(means), 1e-300)
    deviance = 2 * np.average(loss.row_losses(scores, y), weights=weights)
    spread = pearson if np.ptp(y) else max(pearson, mean)  # one row says nothing of the spread
    scale = max(float(spread), 1e-30) if isinstance(loss, Poisson) and mean else 1.0
    return replace(
        loss, scale=scale, dispersion_ratio=float((pearson + 1e-30) / (deviance + 1e-30))
    )


def _restandardised(loss: Loss, log: Log, share: float) -> Loss:
    """Let these rows make up this share of a squared error's mean and variance."""
    y = log.y if log.offsets is None else log.y - log.offsets
    mean = share * np.average(y, weights=log.weights) + (1 - share) * loss.center
    variance = share * np.average((y - mean) ** 2, weights=log.weights)
    variance += (1 - share) * (loss.scale**2 + (loss.center - mean) ** 2)
    scale = max(variance**0.5, 1e-12 * abs(mean)) or 1e-12  # the next rows must not overflow
    return replace(loss, center=float(mean), scale=float(max(scale, 1e-150)))


def _rescaled(loss: Loss, log: Log, expected: np.ndarray, share: float) -> tuple[Loss, float]:
    """Let these rows make up this share of a Poisson loss's mean and dispersion.

    `expected` are the model's predictions. Also return what to add to its bias.
    """
    weights = log.full_weights
    ratio = loss.dispersion_ratio
    growth = 1 + share * (weights @ log.y / (weights @ expected) - 1)
    pearson = weights @ (log.y - growth * expected) ** 2 / (weights @ expected * growth)
    scale = float(loss.scale + share * (pearson - loss.scale))
    if np.ptp(log.y):
        ratio += share * (regression_loss("poisson", log).dispersion_ratio - ratio)
    shift = float(np.log(growth * loss.scale / scale))
    return replace(loss, scale=scale, dispersion_ratio=ratio), shift


def follow_units(target: Target, models: list[Model], log: Log, sample: Sample) -> Target:
    """Let a chunk correct what a stream's first rows suggested about the size of its targets."""
    if target.classes is not None:
        return target
    loss = target.loss
    n_earlier = models[0].table.n_rows
    share = len(log.y) / (n_earlier + len(log.y))
    is_early = n_earlier < constants.SETTLED_ROWS
    if isinstance(loss, SquaredError):
        y = log.y if log.offsets is None else log.y - log.offsets
        if is_early or np.abs(y - loss.center).mean() > 10 * loss.scale:
            loss = _restandardised(loss, log, share)
    elif isinstance(loss, Poisson) and n_earlier and is_early:
        expected = loss.predictions(sample.with_offsets(sample.raw_scores(models)))[0]
        loss, shift = _rescaled(loss, log, expected, share)
        models[0].table.bias[0, WEIGHT] += shift
    return replace(target, loss=loss)
