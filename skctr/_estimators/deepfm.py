"""DeepFM: `score = linear + pairwise + network`, over one embedding table (Guo et al., 2017)."""

from typing import Any

import numpy as np

from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder
from .._models.fm import FM
from .._models.linear import Linear
from .._models.pooling import Pooling
from .._models.term import Term
from .classifier import Classifier
from .docstrings import NETWORK_PARAMETERS, documented
from .networks import WithNetwork
from .regressor import Regressor


class _DeepFM(WithNetwork):
    def _terms(self, encoding: Encoding, rng: np.random.Generator) -> tuple[list[Term], Pooling]:
        n_fields = encoding.space.n_fields
        embeddings = Pooling.side_by_side(n_fields, self.n_factors, list(range(n_fields)), [])
        return [Linear(), FM(), self._mlp(embeddings, rng)], embeddings


@documented(**NETWORK_PARAMETERS)
class DeepFMClassifier(_DeepFM, Classifier):
    """DeepFM for clicks and other classes.

    Attributes
    ----------
    encoded_coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_factors)
        The vectors of those columns, with a first axis for more than two classes.

    See Also
    --------
    FMClassifier : The same without the network.
    DCNClassifier : The same with cross layers added.

    References
    ----------
    Guo, Tang, Ye, Li and He, "DeepFM: A Factorization-Machine based Neural Network for CTR
    Prediction", IJCAI 2017.

    Examples
    --------
    >>> from skctr import DeepFMClassifier
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(2000, random_state=0)
    >>> model = DeepFMClassifier(max_iter=4, random_state=0).fit(X, y)
    >>> model.predict_proba(X[:3]).shape
    (3, 2)
    """

    def __init__(
        self,
        n_factors: int = 16,
        *,
        loss: str = "log_loss",
        hidden_layer_sizes: tuple[int, ...] = (64, 32),
        activation: str = "relu",
        dropout: float = 0.0,
        batch_norm: bool = False,
        batch_size: int | str = "auto",
        solver: str = "adam",
        learning_rate: float | str = "auto",
        alpha: float | str = "auto",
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


@documented(**NETWORK_PARAMETERS)
class DeepFMRegressor(_DeepFM, Regressor):
    """DeepFM for numeric targets.

    Attributes
    ----------
    encoded_coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_factors)
        The vectors of those columns.

    See Also
    --------
    FMRegressor : The same without the network.
    DCNRegressor : The same with cross layers added.

    References
    ----------
    Guo, Tang, Ye, Li and He, "DeepFM: A Factorization-Machine based Neural Network for CTR
    Prediction", IJCAI 2017.

    Examples
    --------
    >>> from skctr import DeepFMRegressor
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(2000, random_state=0)
    >>> model = DeepFMRegressor(max_iter=4, random_state=0).fit(X, y)
    >>> model.predict(X[:3]).shape
    (3,)
    """

    def __init__(
        self,
        n_factors: int = 16,
        *,
        loss: str = "squared_error",
        hidden_layer_sizes: tuple[int, ...] = (64, 32),
        activation: str = "relu",
        dropout: float = 0.0,
        batch_norm: bool = False,
        batch_size: int | str = "auto",
        solver: str = "adam",
        learning_rate: float | str = "auto",
        alpha: float | str = "auto",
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
