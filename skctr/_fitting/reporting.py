"""Show a fit's progress to its caller."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from .._data.log import Log
from .._models.model import Model
from .._solvers.progress import Monitor, Snapshot
from .state import FittedState

RawRows = tuple[Any, Any, Any]  # X, y and the weights, in the form that the user gave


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


@dataclass(frozen=True)
class Reporting:
    """What the caller of a fit wants to see of it."""

    as_estimator: Callable[[FittedState], Any]
    label: str | None = None  # of the progress bar, if one is wanted
    scorer: Callable[..., float] | None = None  # scikit-learn's
    callback: Callable[[Checkpoint], object] | None = None

    def monitor(self, state: FittedState, scored: RawRows | None = None) -> Monitor:
        """Return what a solver calls while it trains the state. The scorer sees `scored`."""
        scorer = partial(self._score, state, scored) if self.scorer and scored else None
        callback = partial(self._call_back, state) if self.callback else None
        return Monitor(self.label, scorer, callback)

    def _score(self, state: FittedState, scored: RawRows, models: list[Model]) -> float:
        assert self.scorer
        X, y, weights = scored
        options = {} if weights is None else {"sample_weight": weights}
        return self.scorer(self.as_estimator(replace(state, models=models)), X, y, **options)

    def _call_back(
        self, state: FittedState, record: dict[str, float], snapshot: Snapshot
    ) -> object:
        def get_model() -> Any:
            without_models = replace(state, models=[], n_epochs=int(np.ceil(record["epoch"])))
            so_far = without_models.copy()
            so_far.models = snapshot()
            return self.as_estimator(so_far)

        assert self.callback
        return self.callback(Checkpoint(get_model, **record))


def original_rows(X: Any, log: Log, classes: np.ndarray | None) -> RawRows:
    """Return the X, y and weights of some rows of a fit."""
    X = X.tocsr() if hasattr(X, "tocsr") else X
    y = log.y if classes is None else classes[log.y]
    is_arrow = hasattr(X, "num_rows")  # scikit-learn cannot index a RecordBatch
    rows = X.take(log.sources) if is_arrow else _safe_indexing(X, log.sources)
    return rows, y, log.weights
