"""The contract of a classifier."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from .._fitting.arguments import Given, read_labels
from .._fitting.targets import CLASS_LOSSES
from .._kernels.factors.optimisers import WEIGHT
from .._onnx.graph import Node
from .._support.validation import NONE, Rule, instance, one_of
from .supervised import BATCH_SOLVERS, Supervised


class ClassPredictions(ClassifierMixin):
    """What a classifier makes of its scores."""

    _scores: Any
    _state: Any
    state_: Any

    def _outputs_to_graph(self, scores: Node) -> None:
        graph = scores.graph
        loss = self.state_.target.loss
        if loss.n_models == 1:
            scores = scores + np.log(self.negative_rate)
        if self.loss == "log_loss":
            by_class = scores * np.array([-1, 1]) if loss.n_models == 1 else scores
            graph.output(
                "probabilities", loss.mean_to_graph(by_class), (loss.n_classes,), "By class."
            )
        if loss.n_models == 1:
            graph.output("decision_function", scores.reshape(-1), (), "Each row's score.")
        else:
            graph.output("decision_function", scores, (loss.n_models,), "Each row's score.")

    def _output_stds(self, scores: np.ndarray, stds: np.ndarray) -> np.ndarray:
        return stds[0] if len(stds) == 1 else stds.T

    def decision_function(self, X: Any, *, return_std: bool = False) -> Any:
        """Return each row's score: the log odds, under the default loss.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix, or a dict for one row
        return_std : bool, default=False
            Also return the posterior standard deviation of each score. LR, FM and FFM have one.

        Returns
        -------
        scores : ndarray of shape (n_samples,), or (n_samples, n_classes) for more than two
        stds : ndarray of the same shape
            Only with `return_std`.
        """
        return self._scores(X, return_std)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's likeliest class.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix, or a dict for one row

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        scores = self._scores(X)
        if scores.ndim == 1:
            return self.classes_[np.where(scores > 0, 1, 0)]
        return self.classes_[scores.argmax(axis=1)]

    @available_if(lambda self: self.loss == "log_loss")
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix, or a dict for one row

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
        """
        scores = self._scores(X)
        if scores.ndim == 1:
            return expit(np.multiply.outer(scores, (-1.0, 1.0)))
        return self.state_.target.loss.predictions(scores.T).T

    @property
    def classes_(self) -> np.ndarray:
        return self._state.target.classes


class Classifier(ClassPredictions, Supervised):
    _rules: ClassVar[dict[str, Rule]] = {
        "loss": one_of(*CLASS_LOSSES),
        "class_weight": NONE | one_of("balanced") | instance("a dict", dict),
    }
    class_weight: Any
    negative_rate: float

    @available_if(lambda self: self.solver not in BATCH_SOLVERS)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Score a chunk for `history_`, admit its new ids, and learn from it once.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        classes : array-like, default=None
            Needed only where the first chunk lacks a class and the labels are not 0 and 1.

        Returns
        -------
        self : estimator
        """
        if self.class_weight == "balanced":
            raise ValueError(
                'partial_fit cannot tell what "balanced" is: pass class_weight a dict.'
            )
        given = Given(X, y, sample_weight)
        if self.__sklearn_is_fitted__():
            if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes differs from the fitted ones, {self.classes_.tolist()}.")
        elif classes is None and y is not None:
            classes = _classes_of_first_chunk(y)
        return self._partial_fit(given, classes)

    def _outputs(self, scores: np.ndarray) -> np.ndarray:
        return scores[0] + np.log(self.negative_rate) if len(scores) == 1 else scores.T

    @property
    def coef_(self) -> np.ndarray:
        self._check_coef_is_by_column()
        return self.encoded_coef_

    @property
    def encoded_coef_(self) -> np.ndarray:
        return self._coefficients()

    @property
    def intercept_(self) -> np.ndarray:
        state = self._state
        biases = np.array([model.calibrated(model.table.bias[:, WEIGHT]) for model in state.models])
        return self._outputs(state.target.scores(biases, None)).ravel()


def _classes_of_first_chunk(y: Any) -> np.ndarray:
    """Return its labels. A lone -1, 0 or 1 stands for one of two classes."""
    labels = read_labels(y)
    seen = pd.unique(labels)
    if len(seen) != 1:
        return labels
    if seen.dtype.kind not in "biuf" or seen[0] not in (-1, 0, 1):
        raise ValueError("The first chunk has only one class, so pass classes.")
    return np.array([min(seen[0], 0), 1], seen.dtype)
