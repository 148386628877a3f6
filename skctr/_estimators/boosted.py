"""What CTRBoost's estimators share: a first stage, and corrections of its scores."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_classifier

from .._boosting.booster import MOST_LEAVES
from .._boosting.folds import LEAST_FOLDS, SPLITTER
from .._boosting.graph import correct
from .._boosting.objectives import Objective, ObjectiveMaker
from .._encoding.export import encode_in_graph
from .._fitting.arguments import Given
from .._fitting.boosted import BoostedSpecification
from .._fitting.boosted_first import FirstStageSpecification
from .._fitting.boosted_state import BoostedState
from .._onnx.graph import Graph, Node, concatenate
from .._support.documents import Document
from .._support.validation import NONE, Rule, integer, require
from .boosted_score import BoostedScore
from .predictor import Predictor
from .score import Score
from .supervised import Supervised, plan_of, stated, validation_rows

_PASSED_ON = (
    "class_weight",
    "negative_rate",
    "offset",
    "time",
    "encoder",
    "fields",
    "n_jobs",
    "verbose",
)


def _are_signs(signs: Any) -> bool:
    values = list(signs.values()) if isinstance(signs, Mapping) else signs
    return np.ndim(values) == 1 and all(value in (-1, 0, 1) for value in values)


class Boosted(Predictor):
    _state_type: ClassVar[Any] = BoostedState
    _default: ClassVar[type[Supervised]]
    _rules: ClassVar[dict[str, Rule]] = {
        "max_crosses": integer(0, 1000),
        "max_trees": integer(0),
        "max_depth": integer(1, 64),
        "max_leaf_nodes": integer(2, MOST_LEAVES),
        "monotonic_cst": NONE | Rule("a dict or a list of -1, 0 and 1", _are_signs),
        "cv": NONE | integer(LEAST_FOLDS, 100) | SPLITTER,
    }
    estimator: Any
    cv: Any
    max_crosses: int
    max_trees: int
    max_depth: int
    max_leaf_nodes: int
    monotonic_cst: Any

    # What each kind of estimator may define.

    def _first_loss(self) -> str | None:
        """Return the first stage's loss, or None to leave it as it is."""
        return None

    def _first_targets(self, labels: Any) -> dict[str, float]:
        """Return the fields of `FirstStageSpecification` that change its targets."""
        return {}

    def _objective(self) -> ObjectiveMaker:
        return Objective

    def _outputs(self, scores: np.ndarray) -> np.ndarray:
        return self.estimator_._outputs(scores)

    def _outputs_to_graph(self, scores: Node) -> None:
        self.estimator_._outputs_to_graph(scores)

    # Fitting.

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
        first = clone(first)
        defaults = vars(type(self)())
        for name in _PASSED_ON:
            if name in defaults and repr(getattr(self, name)) != repr(defaults[name]):
                first.set_params(**{name: clone(getattr(self, name), safe=False)})
        first.set_params(loss=self._first_loss() or first.loss)
        if is_classifier(first) and first.loss != "log_loss":
            raise ValueError(f"{type(self).__name__} needs an estimator with loss='log_loss'.")
        if first.random_state is None:
            first.set_params(random_state=self._seed(None))
        return first

    def _specification_for(
        self, labels: Any, earlier: Any, holds_out: bool
    ) -> BoostedSpecification:
        """With validation rows, and in a stream, the first stage holds out none of its own."""
        first, first_seed, first_reporting = plan_of(self._first_stage(), holds_out=holds_out)
        first = first.with_classes(labels, earlier)
        return BoostedSpecification(
            first=FirstStageSpecification.of(first, **self._first_targets(labels)),
            first_seed=first_seed,
            first_reporting=first_reporting,
            make_objective=self._objective(),
            monotonic_cst=self.monotonic_cst,
            cv=self.cv,
            max_crosses=self.max_crosses,
            max_trees=self.max_trees,
            max_depth=self.max_depth,
            max_leaves=self.max_leaf_nodes,
            learning_rate=stated(self.learning_rate),
            n_threads=self._n_threads,
        )

    # The fitted model.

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
        self._outputs_to_graph(whole)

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


class BoostedSupervised(Boosted):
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
        X_val, y_val, sample_weight_val : default=None
            Rows that validate every stage, in place of rows held out of `X`. They are never
            trained on.
        callback : callable, default=None
            Called with a `Checkpoint` after every ten rounds of trees, which its `epoch` counts.
            A true result ends the fit, which keeps the best trees so far.

        Returns
        -------
        self : estimator
        """
        validation = validation_rows(X_val, y_val, sample_weight_val)
        return self._fit(Given(X, y, sample_weight, groups), validation, callback)
