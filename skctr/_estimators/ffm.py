"""FFM: `score = linear + sum_{i<j} <v[i, F(j)], v[j, F(i)]> x_i x_j` (Juan et al., 2016)."""

from typing import Any, ClassVar

import numpy as np

from .._encoding.encoding import Encoding, FeatureSpace
from .._encoding.field_encoder import FieldEncoder
from .._models.ffm import FFM
from .._models.linear import Linear
from .._models.term import Term
from .._solvers.field_aware import FieldAwareSolver
from .._solvers.solver import Solver
from .._support.validation import AUTO, Rule
from .base import Estimator
from .classifier import Classifier
from .docstrings import documented
from .regressor import Regressor
from .rules import RULES

_N_FACTORS = (
    'int or "auto"',
    'Length of each vector. "auto" is 8 for up to 20 fields, and 4 for more.',
)


class _FFM(Estimator):
    _rules: ClassVar[dict[str, Rule]] = {"n_factors": AUTO | RULES["n_factors"]}
    _default_solver: ClassVar[type[Solver]] = FieldAwareSolver

    def _terms(self, encoding: Encoding, rng: np.random.Generator) -> tuple[list[Term], None]:
        return [Linear(), FFM()], None

    def _n_factors(self, space: FeatureSpace) -> int:
        if getattr(self, "n_factors", None) != "auto":
            return super()._n_factors(space)
        return 8 if space.n_fields <= 20 else 4  # a feature has a vector for each field

    @property
    def factors_(self) -> np.ndarray:
        return self._factors()


@documented(n_factors=_N_FACTORS)
class FFMClassifier(_FFM, Classifier):
    """A field-aware factorization machine for clicks and other classes.

    Attributes
    ----------
    encoded_coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_fields, n_factors)
        The vectors of those columns, with a first axis for more than two classes.

    See Also
    --------
    FMClassifier : One vector for all partners, which is smaller and quicker.
    CTRBoostClassifier : The most accurate model.

    References
    ----------
    Juan, Zhuang, Chin and Lin, "Field-aware Factorization Machines for CTR Prediction",
    RecSys 2016.

    Examples
    --------
    >>> from skctr import FFMClassifier
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(2000, random_state=0)
    >>> model = FFMClassifier(random_state=0).fit(X, y)
    >>> model.predict_proba(X[:3]).shape
    (3, 2)
    """

    def __init__(
        self,
        n_factors: int | str = "auto",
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


@documented(n_factors=_N_FACTORS)
class FFMRegressor(_FFM, Regressor):
    """A field-aware factorization machine for numeric targets.

    Attributes
    ----------
    encoded_coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_fields, n_factors)
        The vectors of those columns.

    See Also
    --------
    FMRegressor : One vector for all partners, which is smaller and quicker.
    CTRBoostRegressor : The most accurate model.

    References
    ----------
    Juan, Zhuang, Chin and Lin, "Field-aware Factorization Machines for CTR Prediction",
    RecSys 2016.

    Examples
    --------
    >>> from skctr import FFMRegressor
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(2000, random_state=0)
    >>> model = FFMRegressor(random_state=0).fit(X, y)
    >>> model.predict(X[:3]).shape
    (3,)
    """

    def __init__(
        self,
        n_factors: int | str = "auto",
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
