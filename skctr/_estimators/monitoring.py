"""Show a fit's progress to its caller."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from .._data.log import Log
from .._models.model import Model
from .._solvers.progress import Monitor
from .base import Estimator
from .state import FittedState


@dataclass(frozen=True)
class Checkpoint:
    """What `fit` passes to its `callback` at each check.

    Attributes
    ----------
    epoch : float
        The epochs so far. It has a fraction where a fit checks several times in an epoch.
    train_loss, validation_loss, validation_score : float
        This check's entries in `history_`. They are NaN where there is none.
    get_model : callable
        Returns a fitted copy of the estimator with the best parameters so far. Call it before the
        callback returns.
    """

    get_model: Callable[[], Any] = field(repr=False)
    epoch: float
    train_loss: float
    validation_loss: float = np.nan
    validation_score: float = np.nan


def reporting(
    estimator: Estimator, state: FittedState, callback: Callable[[Checkpoint], object] | None
) -> Monitor:
    def report(record: dict[str, float], best: list[Model]) -> object:
        def get_model() -> Estimator:
            now = replace(state, models=best, n_epochs=int(np.ceil(record["epoch"])))
            return estimator._with_state(now.copy())

        return callback and callback(Checkpoint(get_model, **record))

    label = type(estimator).__name__ if estimator.verbose else None
    return Monitor(label, callback=report if callback else None)


def original_rows(X: Any, log: Log, classes: np.ndarray | None) -> tuple[Any, np.ndarray, Any]:
    """Return the X, y and weights of some rows of a fit, in the form that the user gave."""
    X = X.tocsr() if hasattr(X, "tocsr") else X
    y = log.y if classes is None else classes[log.y]
    return _safe_indexing(X, log.sources), y, log.weights
