"""The contract of a regressor."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .. import _constants as constants
from .._data.log import Log
from .._kernels.factors.optimisers import WEIGHT
from .._onnx.graph import Node
from .._support.validation import Rule, one_of
from .._training.losses import Poisson, SquaredError
from .._training.sample import Sample
from .state import SupervisedState
from .supervised import BATCH_SOLVERS, Supervised
from .targets import REGRESSION_LOSSES, rescaled, restandardised


class TargetPredictions(RegressorMixin):
    """What a regressor makes of its scores."""

    _scores: Any
    loss: str

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's expected target.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix, or a dict for one row

        Returns
        -------
        predictions : ndarray of shape (n_samples,)
        """
        return self._scores(X)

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
        return self._partial_fit(X, y, sample_weight, None)

    def _follow_targets(self, state: SupervisedState, log: Log, sample: Sample) -> None:
        loss, n_rows = state.target.loss, state.models[0].table.n_rows
        if isinstance(loss, SquaredError):
            y = log.y if log.offsets is None else log.y - log.offsets
            if n_rows < constants.SETTLED_ROWS or np.abs(y - loss.center).mean() > 10 * loss.scale:
                loss = restandardised(loss, log, len(y) / (n_rows + len(y)))
                state.target = replace(state.target, loss=loss)
        elif isinstance(loss, Poisson) and 0 < n_rows < constants.SETTLED_ROWS:
            expected = loss.predictions(sample.with_offsets(sample.raw_scores(state.models)))[0]
            loss, shift = rescaled(loss, log, expected, len(log.y) / (n_rows + len(log.y)))
            state.models[0].table.bias[0, WEIGHT] += shift
            state.target = replace(state.target, loss=loss)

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
        (model,), (unit, origin) = self._state.models, self._state.target.loss.score_units
        return float(origin + unit * model.calibrated(model.table.bias[0, WEIGHT]))
