"""What every estimator shares: its parameters, its fitted state and the lock on that state."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import __version__ as sklearn_version
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import check_scoring
from sklearn.utils import Tags, check_random_state

from .._encoding.encoding import Encoding, FeatureSpace
from .._encoding.field_encoder import FieldEncoder
from .._encoding.outputs import by_output
from .._fitting import driver
from .._fitting.arguments import Given
from .._fitting.driver import Specification
from .._fitting.reporting import Reporting
from .._fitting.state import FittedState
from .._models.model import Model
from .._models.pooling import Pooling
from .._models.term import Term
from .._solvers.progress import History
from .._support.documents import Document, Storable
from .._support.threads import ReadWriteLock, resolve_n_jobs
from .._support.validation import Rule, check_parameters
from .importances import column_importances
from .rules import RULES
from .score import Score, summarised

MAX_FIELDS = 2000  # for the terms whose work on a row grows with the fields
MAX_INFERRED_FIELDS = 300


class Estimator(Storable, BaseEstimator):
    __slots__ = ("_lock",)  # outside `vars`, so that it is neither a parameter nor pickled
    _lock: ReadWriteLock  # many threads may predict while none is changing the state

    _state_type: ClassVar[type[FittedState]] = FittedState
    _rules: ClassVar[dict[str, Rule]] = {}

    encoder: FieldEncoder | None
    fields: Any
    half_life: float | None
    learning_rate: float | str
    max_iter: int | str
    n_iter_no_change: int
    tol: float
    verbose: int
    warm_start: bool
    n_jobs: int | None
    random_state: Any
    early_stopping: bool | str
    validation_fraction: float

    state_: Any  # a FittedState, which `fit` replaces whole

    # What a model defines.

    def _terms(
        self, encoding: Encoding, rng: np.random.Generator
    ) -> tuple[list[Term], Pooling | None]:
        """Return the terms of a new model, and the input of any dense ones."""
        raise NotImplementedError

    def _n_factors(self, space: FeatureSpace) -> int:
        return int(getattr(self, "n_factors", 0))

    # Parameters.

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Keep the arguments of `__init__`, given as its `locals()`."""
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `encoder__...` works even while `encoder` is None."""
        nested = any(name.startswith("encoder__") for name in params)
        if nested and params.get("encoder", self.encoder) is None:
            params["encoder"] = FieldEncoder()
        return super().set_params(**params)

    def _check_parameters(self) -> None:
        rules = dict(RULES)
        for kind in reversed(type(self).__mro__):
            rules |= vars(kind).get("_rules", {})
        check_parameters(self, rules)

    @property
    def _n_threads(self) -> int:
        return resolve_n_jobs(self.n_jobs)

    # Fitting.

    def _fit(
        self, given: Given, validation: Given | None, callback: Callable[..., object] | None
    ) -> Self:
        earlier = self._warm_state()
        spec = self._specification_for(given.y, earlier, holds_out=validation is None)
        reporting = self._reporting(callback)
        state = driver.fit(spec, given, validation, earlier, self._seed(earlier), reporting)
        with self._lock.writing():
            self.state_ = state
        return self

    def _partial_fit(self, given: Given, labels: Any) -> Self:
        """`labels` hold every class. They are read only for the first chunk."""
        with self._lock.writing():
            earlier = self._state_to_train()
            spec = self._specification_for(labels, earlier, holds_out=False)
            self.state_ = driver.partial_fit(spec, given, earlier, self._seed(earlier))
        return self

    def _new_encoder(self) -> FieldEncoder:
        encoder = FieldEncoder() if self.encoder is None else clone(self.encoder)
        return encoder if self.fields is None else encoder.set_params(fields=self.fields)

    def _new_models(
        self, encoding: Encoding, n_models: int, rng: np.random.Generator
    ) -> list[Model]:
        """Return untrained models, after refusing ones that are too large."""
        space = encoding.space
        models = []
        for _ in range(n_models):
            terms, pooling = self._terms(encoding, rng)
            limit = MAX_INFERRED_FIELDS if space.inferred else MAX_FIELDS
            if space.n_fields > limit and any(term.works_by_field for term in terms):
                kind = "inferred fields" if space.inferred else "fields"
                raise ValueError(
                    f"X has {space.n_fields:,} {kind}, and "
                    f"{type(self).__name__} takes {limit:,}. Pass fields= with the field of each "
                    "column, or pass the raw frame, with a list column for each field that holds "
                    "several values."
                )
            n_factors = self._n_factors(space)
            models.append(
                Model.zeros(terms, space.fields, space.n_fields, n_factors, pooling, n_models)
            )
        return models

    def _state_to_train(self) -> Any:
        """Return the fitted state, if there is one, after checking that it can learn more."""
        self._check_parameters()
        state = vars(self).get("state_")
        if state is None:
            return None
        table = state.models[0].table
        if not table.trainable:
            raise ValueError(
                "This model was saved without its training state, so it only predicts."
            )
        if getattr(self, "n_factors", "auto") not in ("auto", table.n_factors):
            raise ValueError("n_factors has changed since this model was fitted. Fit a clone.")
        return state

    def _warm_state(self) -> Any:
        """Return a copy of the state for `fit` to go on from, or None for a cold start."""
        self._check_parameters()
        if not getattr(self, "warm_start", False):
            return None
        with self._lock.reading():
            state = self._state_to_train()
            return state and state.copy()

    def _specification_for(self, labels: Any, earlier: Any, holds_out: bool) -> Specification:
        """Return what the parameters ask for. The classes are `earlier`'s or those in `labels`."""
        raise NotImplementedError

    def _seed(self, earlier: FittedState | None) -> int:
        return earlier.seed if earlier else check_random_state(self.random_state).randint(2**31 - 1)

    def _reporting(self, callback: Callable[..., object] | None) -> Reporting:
        scoring = getattr(self, "scoring", None)
        scorer = None if scoring in (None, "loss") else check_scoring(self, scoring)
        label = type(self).__name__ if self.verbose else None
        return Reporting(self._with_state, label, scorer, callback)

    # The fitted state.

    def __new__(cls, *_: Any, **__: Any) -> Self:
        estimator = super().__new__(cls)
        estimator._lock = ReadWriteLock()
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        attributes = {**vars(self), "_sklearn_version": sklearn_version}
        if "state_" in attributes:
            attributes["state_"] = self._state_without_rows()
        return attributes

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy stays in this process, so unlike a pickle it keeps the background's rows."""
        twin = type(self).__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def _state_without_rows(self) -> Any:
        """Return the state for a file or a pickle, which must give no training row away."""
        scores = self.__skctr_scores__()
        background = scores[0].background if scores else self.state_.background
        return self.state_.without_rows(summarised(background, scores))

    def _with_state(self, state: FittedState) -> Self:
        twin = copy.copy(self)
        twin.state_ = state
        return twin

    @property
    def _state(self) -> Any:
        if "state_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.state_

    @property
    def encoder_(self) -> FieldEncoder:
        return self._state.encoder

    @property
    def history_(self) -> History:
        return self._state.history

    @property
    def validation_(self) -> dict[str, Any]:
        return self._state.validation

    @property
    def n_iter_(self) -> int:
        return self._state.n_epochs

    @property
    def n_features_in_(self) -> int:
        return self._state.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self._state.column_names
        if names is None:
            raise AttributeError("X had no column names in fit.")
        return np.array(names, object)

    @property
    def fields_(self) -> np.ndarray:
        """The field of each column of `encoder_.transform(X)`; for sparse `X`, of its own."""
        return self.encoder_.fields_

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the mean absolute SHAP values of the training rows."""
        with self._lock.reading():
            return column_importances(self._state, self.__skctr_scores__())

    def _check_coef_is_by_column(self) -> None:
        """scikit-learn's selectors take any `coef_` to be by column, and so ignore importances."""
        encoding = self.encoder_.encoding_
        reads_all_columns = encoding.n_columns == self.n_features_in_
        if set(encoding.space.kinds) != {"sparse"} or not reads_all_columns:
            raise AttributeError(
                "This model has no coef_, because its features are not the columns of X. "
                "encoded_coef_ has a weight for each column of encoder_.transform(X), and "
                "feature_importances_ has a number for each column of X."
            )

    def _by_column(self, arrays: list[np.ndarray]) -> np.ndarray:
        """Stack the models' arrays, in the columns and units of `encoder_.transform`."""
        encoding = self._state.encoding
        arrays = [array[: encoding.space.n_features] for array in arrays]
        scales = encoding.space.scales
        if scales is not None:
            arrays = [(array.T * scales.astype(np.float32)).T for array in arrays]
        return np.array([by_output(encoding, array) for array in arrays])

    @property
    def _score_unit(self) -> float:
        """What turns a model's score into the one that the user sees."""
        return 1.0

    def _coefficients(self) -> np.ndarray:
        with self._lock.reading():
            models = self._state.models
            weights = self._by_column([model.table.weights for model in models])
        return weights * (models[0].scale * self._score_unit)

    def _factors(self) -> np.ndarray:
        with self._lock.reading():
            models = self._state.models
            factors = self._by_column([model.table.vectors for model in models])
        unit = models[0].factor_unit(self._score_unit)
        return (factors[0] if len(factors) == 1 else factors) * unit

    # For model files and for inspection.

    def __skctr_reading__(self) -> AbstractContextManager[Any]:
        return self._lock.reading()

    def __skctr_save__(self, training_state: bool) -> Document | None:
        if "state_" not in vars(self):
            return None
        return self._state_without_rows().to_document(training_state)

    def __skctr_load__(self, state: Document) -> None:
        self._check_parameters()
        self.state_ = self._state_type.from_document(state)

    def __skctr_scores__(self) -> list[Score]:
        """Return a score for each model, or none where the score is no sum over the fields."""
        return []

    def __sklearn_is_fitted__(self) -> bool:
        return "state_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
