"""Wide&Deep: `score = linear(x, crosses) + network(embeddings, quantiles)` (Cheng et al., 2016)."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._encoding.encoder import FieldEncoder
from .._kernels.optimisers import FROZEN, LINEAR_SUM
from .._training.recipe import Recipe
from .._training.weights import Weights
from .docstrings import NETWORK_PARAMETERS, documented
from .networks import WithNetwork
from .tasks import Classifier, Regressor
from .workload import Summary

_PARAMETERS = NETWORK_PARAMETERS | {
    "crosses": (
        'list of tuples, "auto" or None',
        'Cross-products of columns for the wide part. "auto" picks up to 12 useful pairs.',
    ),
    "wide_columns": ("list", "The columns of the wide part, besides the crosses. None is all."),
    "deep_columns": ("list", "The columns of the network. None is all."),
}


class _WideDeep(WithNetwork):
    _block = "linear"
    crosses: Any
    wide_columns: Any
    deep_columns: Any

    def _new_encoder(self) -> FieldEncoder:
        encoder = super()._new_encoder()
        encoder.crosses = encoder.crosses or self.crosses
        return encoder

    def _chosen_fields(self, parameter: str) -> list[int]:
        if (columns := getattr(self, parameter)) is None:
            return list(range(len(self.encoder_._plain_fields())))
        return self.encoder_._locate_fields(columns, parameter)

    def _embedded_fields(self) -> list[int]:
        if not (fields := self._chosen_fields("deep_columns")):
            raise ValueError("deep_columns needs a column. For no network, use LRClassifier.")
        return fields

    def _scaled_fields(self) -> list[int]:
        fields = self.encoder_._plain_fields()
        return [at for at in self._embedded_fields() if fields[at].kind in ("bins", "both")]

    def _silence(self, heads: list[Weights], features: np.ndarray) -> None:
        if self.wide_columns is not None:
            unused = np.arange(self.encoder_._n_fields) < len(self.encoder_._plain_fields())
            unused[self._chosen_fields("wide_columns")] = False
            for weights in heads:
                weights.records[
                    features[unused[self.encoder_._vocabulary.fields[features]]], LINEAR_SUM
                ] = FROZEN

    def _recipe(self, summary: Summary, precision: float | None = None) -> Recipe:
        return replace(super()._recipe(summary, precision), l1=float(self.l1))

    @property
    def crosses_(self) -> list[tuple[str, ...]]:
        check_is_fitted(self)
        return self.encoder_.crosses_

    @property
    def factors_(self) -> np.ndarray:
        return self._factors()[..., 0, :]


@documented(**_PARAMETERS)
class WideDeepClassifier(_WideDeep, Classifier):
    """Wide&Deep for clicks and other classes.

    Attributes
    ----------
    coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_factors)
        The vectors of those columns, with a first axis for more than two classes.
    crosses_ : list of tuples
        The columns of each cross-product.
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
        crosses: Any = "auto",
        wide_columns: Any = None,
        deep_columns: Any = None,
        hidden_layer_sizes: tuple[int, ...] = (128, 64),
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


@documented(**_PARAMETERS)
class WideDeepRegressor(_WideDeep, Regressor):
    """Wide&Deep for numeric targets.

    Attributes
    ----------
    coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    factors_ : ndarray of shape (n_features, n_factors)
        The vectors of those columns.
    crosses_ : list of tuples
        The columns of each cross-product.
    encoder_ : FieldEncoder
        The fitted encoder.
    history_ : dict
        The `epoch`, `train_loss` and `validation_loss` of each check; `n_iter_` counts epochs.
    """

    def __init__(
        self,
        n_factors: int = 16,
        *,
        crosses: Any = "auto",
        wide_columns: Any = None,
        deep_columns: Any = None,
        hidden_layer_sizes: tuple[int, ...] = (128, 64),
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
