"""The contract of a regressor."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .._fitting.arguments import Given
from .._fitting.targets import REGRESSION_LOSSES
from .._kernels.factors.optimisers import WEIGHT
from .._onnx.graph import Node
from .._support.validation import Rule, one_of
from .supervised import BATCH_SOLVERS, Supervised


class TargetPredictions(RegressorMixin):
    """What a regressor makes of its scores."""

    _scores: Any
    state_: Any
    loss: str

    def _output_stds(self, scores: np.ndarray, stds: np.ndarray) -> np.ndarray:
        """Half the range of the predictions within one standard deviation of the score."""
        loss = self.state_.target.loss
        return (loss.predictions(scores + stds) - loss.predictions(scores - stds))[0] / 2

    def predict(self, X: Any, *, return_std: bool = False) -> Any:
        """Return each row's expected target.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix, or a dict for one row
        return_std : bool, default=False
            Also return the posterior standard deviation of each expected target. It leaves out the
            noise of single targets. LR, FM and FFM have one.

        Returns
        -------
        predictions : ndarray of shape (n_samples,)
        stds : ndarray of shape (n_samples,)
            Only with `return_std`.
        """
        return self._scores(X, return_std)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss != "squared_error"
        return tags


class Regressor(TargetPredictions, Supervised):
    _rules: ClassVar[dict[str, Rule]] = {"loss": one_of(*REGRESSION_LOSSES)}

    @available_if(lambda self: self.solver not in BATCH_SOLVERS)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Score a chunk for `history_`, admit its new ids, and learn from it once.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        self : estimator
        """
        return self._partial_fit(Given(X, y, sample_weight), y)

    def _outputs(self, scores: np.ndarray) -> np.ndarray:
        return self.state_.target.loss.predictions(scores)[0]

    def _outputs_to_graph(self, scores: Node) -> None:
        loss = self.state_.target.loss
        predictions = loss.center + loss.scale * loss.mean_to_graph(scores)
        scores.graph.output(
            "predictions", predictions.reshape(-1), (), "Each row's expected target."
        )

    @property
    def _score_unit(self) -> float:
        return self._state.target.loss.score_units[0]

    @property
    def coef_(self) -> np.ndarray:
        self._check_coef_is_by_column()
        return self.encoded_coef_

    @property
    def encoded_coef_(self) -> np.ndarray:
        return self._coefficients()[0]

    @property
    def intercept_(self) -> float:
        (model,) = self._state.models
        unit, origin = self._state.target.loss.score_units
        return float(origin + unit * model.calibrated(model.table.bias[0, WEIGHT]))
