"""FM: `score = linear + sum_{i<j} <v_i, v_j> x_i x_j` (Rendle, 2010)."""

from typing import Any

import numpy as np

from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder
from .._models.fm import FM
from .._models.linear import Linear
from .._models.term import Term
from .base import Estimator
from .classifier import Classifier
from .docstrings import documented
from .regressor import Regressor


class _FM(Estimator):
    def _terms(self, encoding: Encoding, rng: np.random.Generator) -> tuple[list[Term], None]:
        return [Linear(), FM()], None

    @property
    def factors_(self) -> np.ndarray:
        return self._factors()[..., 0, :]


@documented()
class FMClassifier(_FM, Classifier):
    """A factorization machine for clicks and other classes.

    Attributes
    ----------
    encoded_coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_factors)
        The vectors of those columns, with a first axis for more than two classes.

    See Also
    --------
    FFMClassifier : A vector for each partner field.
    CTRBoostClassifier : This model, with crosses and trees after it.

    References
    ----------
    Rendle, "Factorization Machines", ICDM 2010.

    Examples
    --------
    >>> from skctr import FMClassifier
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(2000, random_state=0)
    >>> model = FMClassifier(random_state=0).fit(X, y)
    >>> model.predict_proba(X[:3]).shape
    (3, 2)
    """

    def __init__(
        self,
        n_factors: int = 16,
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


@documented()
class FMRegressor(_FM, Regressor):
    """A factorization machine for numeric targets.

    Attributes
    ----------
    encoded_coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_factors)
        The vectors of those columns.

    See Also
    --------
    FFMRegressor : A vector for each partner field.
    CTRBoostRegressor : This model, with crosses and trees after it.

    References
    ----------
    Rendle, "Factorization Machines", ICDM 2010.

    Examples
    --------
    >>> from skctr import FMRegressor
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(2000, random_state=0)
    >>> model = FMRegressor(random_state=0).fit(X, y)
    >>> model.predict(X[:3]).shape
    (3,)
    """

    def __init__(
        self,
        n_factors: int = 10,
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
