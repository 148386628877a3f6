"""What classifiers and regressors share: the parameters of their fit, and `fit` itself."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier

from .._data.splitter import Splitter
from .._encoding.export import encode_in_graph
from .._fitting.arguments import Given
from .._fitting.reporting import Reporting
from .._fitting.state import SupervisedState
from .._fitting.supervised import SupervisedSpecification
from .._onnx.graph import Graph, Node, concatenate
from .._solvers.batch import BatchSolver
from .._solvers.bayes import BayesianSolver
from .._solvers.l2 import L2Solver
from .._solvers.solver import NetworkSettings, Solver
from .._support.documents import Document
from .._support.validation import require
from .predictor import Predictor
from .score import Score

BATCH_SOLVERS = ("lbfgs", "trust-region")


def stated(value: Any, kind: type = float) -> Any:
    """Return a parameter's value, or None for "auto"."""
    return None if value == "auto" else kind(value)


class Supervised(Predictor):
    _state_type = SupervisedState
    _default_solver: ClassVar[type[Solver]] = BayesianSolver
    alpha: float | str
    loss: str
    offset: str | int | None
    scoring: Any
    solver: str
    time: str | int | None
    validation_split: str

    def _outputs_to_graph(self, scores: Node) -> None:
        """Add the outputs to the graph of whole scores of shape (n_rows, n_models)."""
        raise NotImplementedError

    def _network_settings(self) -> NetworkSettings | None:
        return None

    def _solver(self) -> Solver:
        network = self._network_settings()
        kind: type[Solver]
        if self.solver in BATCH_SOLVERS:
            kind = BatchSolver
        elif self.alpha == "auto" and self.loss != "hinge" and self.solver != "sgd":
            kind = self._default_solver
        else:
            kind = L2Solver
        l1 = stated(getattr(self, "l1", 0))
        if l1 is None:
            l1 = 1.0 if self.solver == "ftrl" else 0.0
        # With a network, `solver` and `learning_rate` are those of its layers, and not the table's.
        return kind(
            optimiser="adagrad" if network else self.solver,
            learning_rate=None if network else stated(self.learning_rate),
            alpha=stated(self.alpha),
            l1=l1,
            max_epochs=stated(self.max_iter, int),
            tol=self.tol,
            patience=self.n_iter_no_change,
            can_stop=self.early_stopping is not False,
            n_threads=self._n_threads,
            network=network,
        )

    def _specification(self, holds_out: bool) -> SupervisedSpecification:
        encoder = self._new_encoder()
        solver = self._solver()
        stops_early = holds_out and self.early_stopping and not solver.is_full_batch
        fraction = self.validation_fraction if stops_early else 0.0
        return SupervisedSpecification(
            name=type(self).__name__,
            classifies=is_classifier(self),
            loss=self.loss,
            class_weight=getattr(self, "class_weight", None),
            negative_rate=getattr(self, "negative_rate", 1.0),
            offset=self.offset,
            splitter=Splitter(encoder.get_params(), fraction, self.validation_split, self.time),
            encoder=encoder,
            new_models=self._new_models,
            solver=solver,
            has_scorer=self.scoring not in (None, "loss"),
            half_life=self.half_life,
        )

    def _specification_for(
        self, labels: Any, earlier: SupervisedState | None, holds_out: bool
    ) -> SupervisedSpecification:
        return self._specification(holds_out).with_classes(labels, earlier)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        callback: Callable[..., object] | None = None,
    ) -> Self:
        """Fit the encoder and the model. If that fails or is interrupted, nothing changes.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_samples, n_columns)
            Raw rows: pandas, polars and Arrow frames need no preprocessing.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters. A whole weight is the same as repeating the row.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group, such as a user, are all held out or all trained on.
        X_val, y_val, sample_weight_val : default=None
            Rows to stop early on, in place of rows held out of `X`. They are never trained on.
        callback : callable, default=None
            Called with a `Checkpoint` at each check. A true result ends the fit, which keeps the
            best parameters so far.

        Returns
        -------
        self : estimator
        """
        validation = validation_rows(X_val, y_val, sample_weight_val)
        return self._fit(Given(X, y, sample_weight, groups), validation, callback)

    def __skctr_load__(self, state: Document) -> None:
        super().__skctr_load__(state)
        require((self.state_.target.classes is not None) == is_classifier(self), "classes")
        target = self.state_.target
        if target.negative_rate is None:  # an older file does not say
            self.state_.target = target.at_negative_rate(getattr(self, "negative_rate", 1.0))

    def __skctr_scores__(self) -> list[Score]:
        state = self._state
        read = partial(state.split_offsets, owner=type(self).__name__)
        unit, origin = state.target.loss.score_units
        origins = origin + state.target.scores(np.zeros((len(state.models), 1)), None)[:, 0]
        origins += np.log(getattr(self, "negative_rate", 1))
        return [
            Score(
                state.encoding,
                model,
                state.background,
                read,
                unit=unit,
                origin=origins[index],
                offset_name=state.offset_name or "",
                index=index,
            )
            for index, model in enumerate(state.models)
        ]

    def __skctr_graph__(self, graph: Graph) -> None:
        state = self._state
        rows = encode_in_graph(state.encoding, graph)
        scores = concatenate([model.to_graph(rows) for model in state.models], 1)
        self._outputs_to_graph(state.target.scores_to_graph(scores, state.offset_name))


def validation_rows(X_val: Any, y_val: Any, sample_weight_val: Any) -> Given | None:
    if (X_val is None) != (y_val is None):
        raise ValueError("Pass both X_val and y_val, or neither.")
    return None if X_val is None else Given(X_val, y_val, sample_weight_val)


def plan_of(
    estimator: Supervised, callback: Callable[..., object] | None = None, holds_out: bool = True
) -> tuple[SupervisedSpecification, int, Reporting]:
    """Return what a first fit needs besides its rows. The specification has no classes yet."""
    estimator._check_parameters()
    spec = estimator._specification(holds_out)
    return spec, estimator._seed(earlier=None), estimator._reporting(callback)
