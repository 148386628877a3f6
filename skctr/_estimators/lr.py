"""LR: `score = b + sum_i w_i x_i`."""

from typing import Any, ClassVar

import numpy as np

from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder
from .._models.linear import Linear
from .._models.term import Term
from .._support.validation import Rule, one_of
from .base import Estimator
from .classifier import Classifier
from .docstrings import documented
from .regressor import Regressor
from .supervised import BATCH_SOLVERS

_SOLVER = (
    '{"adagrad", "sgd", "ftrl", "lbfgs", "trust-region"}',
    "The last two minimise the exact objective on all the rows, until its "
    'gradient is below `tol / 100`; for them `alpha="auto"` is `1 / n_samples`.',
)


class _LR(Estimator):
    _rules: ClassVar[dict[str, Rule]] = {"solver": one_of("adagrad", "sgd", "ftrl", *BATCH_SOLVERS)}

    def _terms(self, encoding: Encoding, rng: np.random.Generator) -> tuple[list[Term], None]:
        return [Linear()], None


@documented(solver=_SOLVER)
class LRClassifier(_LR, Classifier):
    """A linear model for clicks and other classes.

    Attributes
    ----------
    encoded_coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.

    See Also
    --------
    FMClassifier : The same with pairs of features added.
    CTRBoostClassifier : The most accurate model.

    References
    ----------
    McMahan et al., "Ad Click Prediction: a View from the Trenches", KDD 2013.

    Examples
    --------
    >>> from skctr import LRClassifier
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(2000, random_state=0)
    >>> model = LRClassifier(random_state=0).fit(X, y)
    >>> model.predict_proba(X[:3]).shape
    (3, 2)
    """

    def __init__(
        self,
        *,
        loss: str = "log_loss",
        solver: str = "adagrad",
        learning_rate: float | str = "auto",
        alpha: float | str = "auto",
        l1: float | str = "auto",
        max_iter: int | str = "auto",
        tol: float = 1e-4,
        early_stopping: bool | str = "auto",
        scoring: Any = None,
        validation_fraction: float = 0.1,
        validation_split: str = "auto",
        n_iter_no_change: int = 5,
        class_weight: dict | str | None = None,
        negative_rate: float = 1.0,
        offset: str | int | None = None,
        half_life: float | None = None,
        warm_start: bool = False,
        time: str | int | None = "auto",
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())


@documented(solver=_SOLVER)
class LRRegressor(_LR, Regressor):
    """A linear model for numeric targets.

    Attributes
    ----------
    encoded_coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.

    See Also
    --------
    FMRegressor : The same with pairs of features added.
    CTRBoostRegressor : The most accurate model.

    References
    ----------
    McMahan et al., "Ad Click Prediction: a View from the Trenches", KDD 2013.

    Examples
    --------
    >>> from skctr import LRRegressor
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(2000, random_state=0)
    >>> model = LRRegressor(random_state=0).fit(X, y)
    >>> model.predict(X[:3]).shape
    (3,)
    """

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        solver: str = "adagrad",
        learning_rate: float | str = "auto",
        alpha: float | str = "auto",
        l1: float | str = "auto",
        max_iter: int | str = "auto",
        tol: float = 1e-4,
        early_stopping: bool | str = "auto",
        scoring: Any = None,
        validation_fraction: float = 0.1,
        validation_split: str = "auto",
        n_iter_no_change: int = 5,
        offset: str | int | None = None,
        half_life: float | None = None,
        warm_start: bool = False,
        time: str | int | None = "auto",
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())
