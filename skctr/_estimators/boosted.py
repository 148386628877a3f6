"""What CTRBoost's classifier and regressor share: a first stage, and corrections of its scores."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_classifier

from .._boosting.folds import LEAST_FOLDS, SPLITTER
from .._boosting.graph import correct
from .._boosting.trees import MOST_DEPTH
from .._encoding.export import encode_in_graph
from .._fitting.arguments import Given
from .._fitting.boosted import BoostedSpecification
from .._fitting.boosted_state import BoostedState
from .._onnx.graph import Graph, concatenate
from .._support.documents import Document
from .._support.validation import NONE, Rule, integer, require
from .boosted_score import BoostedScore
from .predictor import Predictor
from .score import Score
from .supervised import Supervised, plan_of, stated

_PASSED_ON = "loss", "class_weight", "negative_rate", "offset", "time", "encoder", "fields"


class Boosted(Predictor):
    _state_type: ClassVar[Any] = BoostedState
    _default: ClassVar[type[Supervised]]
    _rules: ClassVar[dict[str, Rule]] = {
        "max_crosses": integer(0, 1000),
        "max_trees": integer(0),
        "max_depth": integer(1, MOST_DEPTH),
        "cv": NONE | integer(LEAST_FOLDS, 100) | SPLITTER,
    }
    estimator: Any
    cv: Any
    max_crosses: int
    max_trees: int
    max_depth: int

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `estimator__...` works even while `estimator` is None."""
        nested = any(name.startswith("estimator__") for name in params)
        if nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = self._default()
        return super().set_params(**params)

    def _first_stage(self) -> Any:
        """Return a clone of `estimator`, with the parameters that it shares with this one."""
        first = self._default() if self.estimator is None else self.estimator
        if not isinstance(first, Supervised) or is_classifier(first) != is_classifier(self):
            raise ValueError(
                f"estimator of {type(self).__name__} must be None or another skctr model of its "
                f"kind, such as {self._default.__name__}(); got {first!r}."
            )
        first, defaults = clone(first), vars(type(self)())
        for name in (*_PASSED_ON, "n_jobs", "verbose"):
            if name in defaults and repr(getattr(self, name)) != repr(defaults[name]):
                first.set_params(**{name: clone(getattr(self, name), safe=False)})
        if is_classifier(first) and first.loss != "log_loss":
            raise ValueError(f"{type(self).__name__} needs an estimator with loss='log_loss'.")
        if first.random_state is None:
            first.set_params(random_state=self._seed(None))
        return first

    def _specification_for(
        self, labels: Any, earlier: Any, holds_out: bool
    ) -> BoostedSpecification:
        first, first_seed, first_reporting = plan_of(self._first_stage())
        return BoostedSpecification(
            first=first.with_classes(labels),
            first_seed=first_seed,
            first_reporting=first_reporting,
            cv=self.cv,
            max_crosses=self.max_crosses,
            max_trees=self.max_trees,
            max_depth=self.max_depth,
            learning_rate=stated(self.learning_rate),
            n_threads=self._n_threads,
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the stages in turn. If that fails or is interrupted, nothing changes.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_samples, n_columns)
            Raw rows: pandas, polars and Arrow frames need no preprocessing.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters. A whole weight is the same as repeating the row.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group, such as a user, stay in one fold. It is passed on to `cv`.

        Returns
        -------
        self : estimator
        """
        return self._fit(Given(X, y, sample_weight, groups), None, None)

    def _outputs(self, scores: np.ndarray) -> np.ndarray:
        return self.estimator_._outputs(scores)

    def __skctr_load__(self, state: Document) -> None:
        super().__skctr_load__(state)
        require(is_classifier(self.estimator_) == is_classifier(self), "first stage")

    def __skctr_scores__(self) -> list[Score]:
        state = self._state
        added = {"first": state, "later": state.later, "background": state.background}
        return [BoostedScore(**vars(score) | added) for score in self.estimator_.__skctr_scores__()]

    def __skctr_graph__(self, graph: Graph) -> None:
        state = self._state
        rows = encode_in_graph(state.encoding, graph)
        scores = [model.to_graph(rows) for model in state.models]
        scores = correct(state.later, scores, encode_in_graph(state.scoring_encoding, graph))
        whole = state.target.scores_to_graph(concatenate(scores, 1), state.offset_name)
        self.estimator_._outputs_to_graph(whole)

    @property
    def estimator_(self) -> Any:
        return self._state.first_stage

    @property
    def crosses_(self) -> dict[tuple[str, ...], float]:
        return self._state.later.crosses()

    @property
    def n_trees_(self) -> int:
        return sum(len(correction.trees) for correction in self._state.later.corrections)

    @property
    def validation_losses_(self) -> dict[str, float]:
        return self._state.validation_losses
