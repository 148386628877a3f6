"""DCN: `score = linear + pairwise + cross network + network` (Wang et al., 2021).

The paper has only the last two. With the FM, they start from a good score and learn what it lacks.
"""

from typing import Any, ClassVar

import numpy as np

from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder
from .._models.cross_network import CrossNetwork
from .._models.fm import FM
from .._models.linear import Linear
from .._models.pooling import Pooling
from .._models.term import Term
from .._support.validation import NONE, Rule, integer
from .classifier import Classifier
from .docstrings import NETWORK_PARAMETERS, documented
from .networks import WithNetwork
from .regressor import Regressor

_PARAMETERS = NETWORK_PARAMETERS | {
    "n_cross_layers": ("int", "Each one adds a degree to the products of the embeddings."),
    "cross_rank": (
        "int or None",
        "The rank of each cross layer's matrix. None is a full matrix, whose cost grows with the "
        "square of the number of fields.",
    ),
}


class _DCN(WithNetwork):
    _rules: ClassVar[dict[str, Rule]] = {
        "n_cross_layers": integer(1, 64),
        "cross_rank": NONE | integer(1, 2**16),
    }
    n_cross_layers: int
    cross_rank: int | None

    def _terms(self, encoding: Encoding, rng: np.random.Generator) -> tuple[list[Term], Pooling]:
        n_fields = encoding.space.n_fields
        embeddings = Pooling.side_by_side(n_fields, self.n_factors, list(range(n_fields)), [])
        rank = self.cross_rank and int(self.cross_rank)
        (cross_rng,) = rng.spawn(1)  # so that the other terms start as they do in DeepFM
        cross = CrossNetwork.create(len(embeddings.live), int(self.n_cross_layers), rank, cross_rng)
        return [Linear(), FM(), cross, self._mlp(embeddings, rng)], embeddings


@documented(**_PARAMETERS)
class DCNClassifier(_DCN, Classifier):
    """The Deep & Cross Network for clicks and other classes.

    Attributes
    ----------
    encoded_coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_factors)
        The vectors of those columns, with a first axis for more than two classes.

    See Also
    --------
    DeepFMClassifier : The same without the cross layers.
    WideDeepClassifier : Crosses of the values themselves in place of the cross layers.

    References
    ----------
    Wang et al., "DCN V2: Improved Deep & Cross Network and Practical Lessons for Web-scale
    Learning to Rank Systems", WWW 2021.

    Examples
    --------
    >>> from skctr import DCNClassifier
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(2000, random_state=0)
    >>> model = DCNClassifier(max_iter=4, random_state=0).fit(X, y)
    >>> model.predict_proba(X[:3]).shape
    (3, 2)
    """

    def __init__(
        self,
        n_factors: int = 16,
        *,
        loss: str = "log_loss",
        n_cross_layers: int = 3,
        cross_rank: int | None = 16,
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


@documented(**_PARAMETERS)
class DCNRegressor(_DCN, Regressor):
    """The Deep & Cross Network for numeric targets.

    Attributes
    ----------
    encoded_coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_factors)
        The vectors of those columns.

    See Also
    --------
    DeepFMRegressor : The same without the cross layers.
    WideDeepRegressor : Crosses of the values themselves in place of the cross layers.

    References
    ----------
    Wang et al., "DCN V2: Improved Deep & Cross Network and Practical Lessons for Web-scale
    Learning to Rank Systems", WWW 2021.

    Examples
    --------
    >>> from skctr import DCNRegressor
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(2000, random_state=0)
    >>> model = DCNRegressor(max_iter=4, random_state=0).fit(X, y)
    >>> model.predict(X[:3]).shape
    (3,)
    """

    def __init__(
        self,
        n_factors: int = 16,
        *,
        loss: str = "squared_error",
        n_cross_layers: int = 3,
        cross_rank: int | None = 16,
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
