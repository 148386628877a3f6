"""Wide&Deep: `score = linear(x, crosses) + network(embeddings, quantiles)` (Cheng et al., 2016)."""

from typing import Any

import numpy as np

from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder
from .._models.linear import Linear
from .._models.pooling import Pooling
from .._models.term import Term
from .classifier import Classifier
from .docstrings import NETWORK_PARAMETERS, documented
from .networks import WithNetwork
from .regressor import Regressor

_PARAMETERS = NETWORK_PARAMETERS | {
    "crosses": (
        'list of tuples, "auto" or None',
        'Cross-products of columns for the wide part. "auto" picks up to 12 useful ones.',
    ),
    "wide_columns": ("list", "The columns of the wide part, besides the crosses. None is all."),
    "deep_columns": ("list", "The columns of the network. None is all."),
}


class _WideDeep(WithNetwork):
    crosses: Any
    wide_columns: Any
    deep_columns: Any

    def _terms(self, encoding: Encoding, rng: np.random.Generator) -> tuple[list[Term], Pooling]:
        space = encoding.space
        wide, deep = (self._fields_of(encoding, part) for part in ("wide_columns", "deep_columns"))
        if not deep:
            raise ValueError("deep_columns needs a column. For no network, use LRClassifier.")
        quantiles = [inputs for inputs in map(space.quantile_inputs, deep) if len(inputs[0])]
        embeddings = Pooling.side_by_side(space.n_fields, self.n_factors, deep, quantiles)
        linear = Linear([field for field in range(space.n_plain_fields) if field not in wide])
        return [linear, self._mlp(embeddings, rng)], embeddings

    def _fields_of(self, encoding: Encoding, parameter: str) -> list[int]:
        if (columns := getattr(self, parameter)) is None:
            return list(range(encoding.space.n_plain_fields))
        fields = encoding.locate_fields(columns, parameter)
        matches = encoding.space.matches
        return fields + [match for match, (_, lists) in matches.items() if lists in fields]

    def _new_encoder(self) -> FieldEncoder:
        encoder = super()._new_encoder()
        return encoder.set_params(crosses=encoder.crosses or self.crosses)

    @property
    def crosses_(self) -> list[tuple[str, ...]]:
        return self.encoder_.crosses_


@documented(**_PARAMETERS)
class WideDeepClassifier(_WideDeep, Classifier):
    """Wide&Deep for clicks and other classes.

    Attributes
    ----------
    encoded_coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_factors)
        The vectors of those columns, with a first axis for more than two classes.
    crosses_ : list of tuples
        The columns of each cross-product.

    See Also
    --------
    LRClassifier : The wide part alone.
    DeepFMClassifier : An FM in place of the crosses.

    References
    ----------
    Cheng et al., "Wide & Deep Learning for Recommender Systems", DLRS 2016.

    Examples
    --------
    >>> from skctr import WideDeepClassifier
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(2000, random_state=0)
    >>> model = WideDeepClassifier(max_iter=4, random_state=0).fit(X, y)
    >>> model.predict_proba(X[:3]).shape
    (3, 2)
    """

    def __init__(
        self,
        n_factors: int = 16,
        *,
        loss: str = "log_loss",
        crosses: Any = "auto",
        wide_columns: Any = None,
        deep_columns: Any = None,
        hidden_layer_sizes: tuple[int, ...] = (64, 32),
        activation: str = "relu",
        dropout: float = 0.0,
        batch_norm: bool = False,
        batch_size: int | str = "auto",
        solver: str = "adam",
        learning_rate: float | str = "auto",
        alpha: float | str = "auto",
        l1: float = 0.1,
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


@documented(**_PARAMETERS)
class WideDeepRegressor(_WideDeep, Regressor):
    """Wide&Deep for numeric targets.

    Attributes
    ----------
    encoded_coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_factors)
        The vectors of those columns.
    crosses_ : list of tuples
        The columns of each cross-product.

    See Also
    --------
    LRRegressor : The wide part alone.
    DeepFMRegressor : An FM in place of the crosses.

    References
    ----------
    Cheng et al., "Wide & Deep Learning for Recommender Systems", DLRS 2016.

    Examples
    --------
    >>> from skctr import WideDeepRegressor
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(2000, random_state=0)
    >>> model = WideDeepRegressor(max_iter=4, random_state=0).fit(X, y)
    >>> model.predict(X[:3]).shape
    (3,)
    """

    def __init__(
        self,
        n_factors: int = 16,
        *,
        loss: str = "squared_error",
        crosses: Any = "auto",
        wide_columns: Any = None,
        deep_columns: Any = None,
        hidden_layer_sizes: tuple[int, ...] = (64, 32),
        activation: str = "relu",
        dropout: float = 0.0,
        batch_norm: bool = False,
        batch_size: int | str = "auto",
        solver: str = "adam",
        learning_rate: float | str = "auto",
        alpha: float | str = "auto",
        l1: float = 0.1,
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
