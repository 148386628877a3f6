"""DeepFM: `score = linear + pairwise + network`, over one embedding table (Guo et al., 2017)."""

from typing import Any

from .._encoding.encoder import FieldEncoder
from .docstrings import NETWORK_PARAMETERS, documented
from .fm import _FM
from .networks import WithNetwork
from .tasks import Classifier, Regressor


class _DeepFM(_FM, WithNetwork):
    """An FM gives `linear + pairwise`, and the network reads the FM's own vectors."""


@documented(**NETWORK_PARAMETERS)
class DeepFMClassifier(_DeepFM, Classifier):
    """DeepFM for clicks and other classes.

    Attributes
    ----------
    coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_factors)
        The vectors of those columns, with a first axis for more than two classes.
    encoder_ : FieldEncoder
        The fitted encoder.
    history_ : dict
        The `epoch`, `train_loss` and `validation_loss` of each check; `n_iter_` counts epochs.
    """

    def __init__(
        self,
        n_factors: int = 16,
        *,
        loss: str = "log_loss",
        hidden_layer_sizes: tuple[int, ...] = (128, 64),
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
        validation_fraction: float = 0.1,
        validation_split: str = "random",
        n_iter_no_change: int = 5,
        class_weight: dict | str | None = None,
        negative_rate: float = 1.0,
        half_life: float | None = None,
        warm_start: bool = False,
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())


@documented(**NETWORK_PARAMETERS)
class DeepFMRegressor(_DeepFM, Regressor):
    """DeepFM for numeric targets.

    Attributes
    ----------
    coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_factors)
        The vectors of those columns.
    encoder_ : FieldEncoder
        The fitted encoder.
    history_ : dict
        The `epoch`, `train_loss` and `validation_loss` of each check; `n_iter_` counts epochs.
    """

    def __init__(
        self,
        n_factors: int = 16,
        *,
        hidden_layer_sizes: tuple[int, ...] = (128, 64),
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
        validation_fraction: float = 0.1,
        validation_split: str = "random",
        n_iter_no_change: int = 5,
        half_life: float | None = None,
        warm_start: bool = False,
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())
