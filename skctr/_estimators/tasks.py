"""Classification and regression."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from .._encoding.columns import SETTLED
from .._encoding.table import listed
from .._kernels.losses import HINGE, LOGISTIC, SQUARED
from .._kernels.optimisers import WEIGHT
from .._validation import NONE, Rule, instance, one_of, require
from .pointwise import Pointwise
from .targets import Task
from .workload import Sample

MOST_CLASSES = 1000
LOSSES = {"log_loss": LOGISTIC, "hinge": HINGE, "squared_error": SQUARED}


def read_labels(y: Any) -> np.ndarray:
    y = column_or_1d(y, warn=True)
    if pd.isna(y).any():
        raise ValueError("Input y contains NaN, or another missing value.")
    if y.dtype == object and pd.api.types.infer_dtype(y) in ("boolean", "integer"):
        return np.array(y.tolist())
    return y


class Classifier(ClassifierMixin, Pointwise):
    _rules: ClassVar[dict[str, Rule]] = {
        "loss": one_of(*LOSSES),
        "class_weight": NONE | one_of("balanced") | instance("a dict", dict),
    }
    loss: str
    class_weight: Any
    negative_rate: float

    @property
    def _task(self) -> Task:
        return Task(LOSSES[self.loss], len(self.classes_), n_threads=self._n_threads)

    def _set_classes(self, labels: np.ndarray) -> None:
        assert_all_finite(labels, input_name="y")
        if labels.dtype.kind not in "biu":
            check_classification_targets(np.repeat(labels, 3))  # it warns where most are distinct
        classes = np.unique(labels)
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}; a classifier needs two."
            )
        if len(classes) > MOST_CLASSES:
            raise ValueError(f"y has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}.")
        if self.negative_rate != 1 and (len(classes) > 2 or self.loss != "log_loss"):
            raise ValueError("negative_rate needs two classes and loss='log_loss'.")
        self.classes_ = classes

    def _read_y(self, y: Any, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        y = read_labels(y)
        codes, labels = pd.factorize(y)
        labels = labels.astype(y.dtype)
        if not hasattr(self, "classes_"):
            self._set_classes(labels)
            if weights is not None and np.count_nonzero(np.bincount(codes, weights)) < 2:
                raise ValueError("sample_weight leaves only one class; a classifier needs two.")
        places = {label: place for place, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in labels.tolist() if label not in places]:
            raise ValueError(
                f"y holds {listed(unknown)}, but the classes are {listed(list(places))}."
            )
        y = np.array([places[label] for label in labels.tolist()], np.int16)[codes]
        if self.class_weight is not None:
            weights = self._class_weights(y, weights)[y] * (1 if weights is None else weights)
        return y, weights

    def _class_weights(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        if self.class_weight == "balanced":
            totals = np.bincount(y, weights, len(self.classes_))
            return totals.mean() / np.where(totals > 0, totals, 1)
        by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        if not (np.isfinite(by_class).all() and by_class.min() >= 0 and by_class.any()):
            raise ValueError("class_weight must hold finite weights of at least 0, not all zero.")
        return by_class

    def _signal(self, y: np.ndarray) -> np.ndarray:
        return y if len(self.classes_) == 2 else y == np.bincount(y).argmax()

    def _outputs(self, scores: np.ndarray) -> np.ndarray:
        scores = scores.astype(float) + np.log(self.negative_rate)
        return scores[0] if len(scores) == 1 else scores.T

    @available_if(lambda self: self._streams())
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Score a chunk for `history_`, admit its new ids, and learn from it once.

        `classes` is needed only where the first chunk lacks a class and the labels are not 0 and 1.
        """
        if self.class_weight == "balanced":
            raise ValueError(
                'partial_fit cannot tell what "balanced" is: pass a dict as class_weight.'
            )
        if classes is not None and not np.array_equal(
            np.unique(classes), getattr(self, "classes_", np.unique(classes))
        ):
            raise ValueError(f"classes differs from the fitted classes, {self.classes_.tolist()}.")
        with self._stream() as model:
            if model is not self:
                model._open_stream(y, classes)
            model._learn_chunk(X, y, sample_weight)
        return self

    def _open_stream(self, y: Any, classes: Any) -> None:
        if classes is not None:
            self._set_classes(read_labels(classes))
        elif y is not None and len(seen := pd.unique(labels := read_labels(y))) == 1:
            if labels.dtype.kind not in "biuf" or seen[0] not in (-1, 0, 1):
                raise ValueError("The first chunk has only one class, so pass classes.")
            self._set_classes(np.array([min(seen[0], 0), 1], labels.dtype))

    def decision_function(self, X: Any) -> np.ndarray:
        """Return each row's score, or for more than two classes, its score for each class."""
        return self._outputs(self._scores(self._encode(X)))

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's likeliest class."""
        scores = self.decision_function(X)
        return self.classes_[
            (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        ]

    @available_if(lambda self: self.loss == "log_loss")
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the sigmoid of the score, with a column for each class. Rows sum to 1."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return expit(np.multiply.outer(scores, [-1, 1]))
        return softmax(log_expit(scores), axis=1)

    @property
    def coef_(self) -> np.ndarray:
        return self._coefficients()

    @property
    def intercept_(self) -> np.ndarray:
        return np.array([weights.bias[0, WEIGHT] for weights in self._heads]) + np.log(
            self.negative_rate
        )

    def _check_state(self) -> None:
        super()._check_state()
        n_classes = len(self.classes_)
        require(
            n_classes > 1 and len(self._heads) == (n_classes if n_classes > 2 else 1), "classes"
        )


class Regressor(RegressorMixin, Pointwise):
    """Trains on standardised targets, so that no setting depends on their units."""

    @property
    def _task(self) -> Task:
        return Task(SQUARED, 0, self.target_mean_, self.target_scale_, self._n_threads)

    def _read_y(self, y: Any, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        y = read_labels(y)
        if y.dtype.kind == "c":
            raise ValueError("Complex data not supported in y.")
        y = y.astype(float)
        if not (np.abs(y) < 1e150).all():
            raise ValueError("Input y contains infinity or a value too large.")
        if not hasattr(self, "target_mean_"):
            self.target_mean_ = self.target_scale_ = 0.0
            self._standardise(y, weights, 1.0)
        return y, weights

    def _standardise(self, y: np.ndarray, weights: np.ndarray | None, share: float) -> None:
        """Let `y` make up this share of the targets' mean and variance."""
        mean = share * np.average(y, weights=weights) + (1 - share) * self.target_mean_
        variance = share * np.average((y - mean) ** 2, weights=weights)
        variance += (1 - share) * (self.target_scale_**2 + (self.target_mean_ - mean) ** 2)
        self.target_mean_ = float(mean)
        self.target_scale_ = float(max(variance**0.5, 1e-12 * abs(mean), 1e-150))

    def _follow_targets(self, sample: Sample) -> None:
        n_seen = self._heads[0].n_seen
        surprise = np.abs(sample.y - self.target_mean_).mean() / self.target_scale_
        if n_seen < SETTLED or surprise > 10:
            self._standardise(
                sample.y, sample.row_weights, len(sample.y) / (n_seen + len(sample.y))
            )

    @available_if(lambda self: self._streams())
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Score a chunk for `history_`, admit its new ids, and learn from it once."""
        with self._stream() as model:
            model._learn_chunk(X, y, sample_weight)
        return self

    def _outputs(self, scores: np.ndarray) -> np.ndarray:
        return self.target_mean_ + self.target_scale_ * scores[0].astype(float)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's predicted target."""
        return self._outputs(self._scores(self._encode(X)))

    @property
    def coef_(self) -> np.ndarray:
        return self._coefficients()[0] * self.target_scale_

    @property
    def intercept_(self) -> float:
        return float(self._outputs(self._heads[0].bias[:, :1])[0])

    @property
    def _factor_unit(self) -> float:
        return 1.0 if self._block == "linear" else self.target_scale_**0.5
