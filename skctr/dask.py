"""Fit on a Dask cluster. This needs the extra `[dask]`."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ._cluster.agreement import fit_encoder, survey
from ._cluster.workload import ClusterWorkload
from ._estimators.pointwise import Pointwise
from ._validation import import_extra

distributed, frames, arrays, dask = (
    import_extra(module, "dask")
    for module in ("distributed", "dask.dataframe", "dask.array", "dask")
)

__all__ = ["DaskEstimator"]


def _call(model: Any, method: str, X: Any, empty: np.ndarray) -> np.ndarray:
    return getattr(model, method)(X) if len(X) else empty


def _offers(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


class DaskEstimator(MetaEstimatorMixin, BaseEstimator):
    """Fit one of skctr's classifiers or regressors on a Dask DataFrame.

    The workers agree on a vocabulary. Then, round after round, each learns from a block of its own
    rows, and the client merges their steps. Rows never reach the client, only the weights that a
    block touches travel, and the work of a lost worker is done again.

    Parameters
    ----------
    estimator : estimator
        A classifier or a regressor, with any solver but "lbfgs" and "trust-region".
    client : distributed.Client, default=None
        By default, the current one.

    Attributes
    ----------
    estimator_ : estimator
        An ordinary fitted model, which needs no Dask.
    """

    def __init__(self, estimator: Any, client: Any = None) -> None:
        self.estimator = estimator
        self.client = client

    def __sklearn_clone__(self) -> Self:
        return type(self)(clone(self.estimator), self.client)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}  # a connection cannot be copied

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a clone of the estimator.

        Parameters
        ----------
        X : dask.dataframe.DataFrame
            Raw rows.
        y, sample_weight : dask.dataframe.Series or column name
            Partitioned like `X`. A named column is taken out of `X`.
        """
        model = clone(self.estimator)
        if not isinstance(model, Pointwise) or not model._streams():
            raise ValueError(
                "DaskEstimator takes skctr's classifiers and regressors, without a batch solver."
            )
        model._check_parameters()
        client = self.client or distributed.get_client()
        partitions = client.compute(self._partitions(X, y, sample_weight))
        sizes = survey(client, model, partitions)
        partitions = [part for part, size in zip(partitions, sizes, strict=True) if size]
        model = fit_encoder(client, model, partitions, int(sizes.sum()))
        rng, model._seed = model._peek_generator()
        work = ClusterWorkload(client, model, partitions, sizes[sizes > 0], rng)
        del partitions  # so that the workers can free the raw rows
        model._start(work.summary, rng)
        model._train(work, rng)
        self.estimator_ = model.set_params(**clone(self.estimator).get_params(deep=False))
        self._taken_out = [name for name in (y, sample_weight) if isinstance(name, str)]
        return self

    def _partitions(self, X: Any, *others: Any) -> list[Any]:
        if not isinstance(X, frames.DataFrame):
            raise TypeError(
                "X must be a Dask DataFrame. For rows in memory, fit the estimator itself."
            )
        y, weights = (X[other] if isinstance(other, str) else other for other in others)
        X = X.drop(columns=[other for other in others if isinstance(other, str)])
        given = [y] if weights is None else [y, weights]
        if not all(
            isinstance(own, frames.Series) and own.npartitions == X.npartitions for own in given
        ):
            raise ValueError(
                "y and sample_weight must be column names, or Dask Series partitioned like X."
            )
        parts = [own.to_delayed() for own in (X, *given)] + [[None] * X.npartitions] * (
            weights is None
        )
        return [
            dask.delayed(tuple, pure=False)(list(together)) for together in zip(*parts, strict=True)
        ]

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator_.classes_

    def _lazily(self, method: str, X: Any) -> Any:
        check_is_fitted(self)
        X = X.drop(columns=[name for name in self._taken_out if name in X.columns])
        if not isinstance(X, frames.DataFrame):
            return getattr(self.estimator_, method)(X)
        classes = getattr(self, "classes_", np.zeros(0))
        wide = method == "predict_proba" or (method == "decision_function" and len(classes) > 2)
        empty = np.zeros(
            (0, len(classes)) if wide else 0, classes.dtype if method == "predict" else float
        )
        model = dask.delayed(self.estimator_, pure=False, traverse=False)
        parts = [
            dask.delayed(_call, pure=False)(model, method, part, empty) for part in X.to_delayed()
        ]
        shape = (np.nan, *empty.shape[1:])
        return arrays.concatenate([arrays.from_delayed(part, shape, empty.dtype) for part in parts])

    def predict(self, X: Any) -> Any:
        """Return a lazy Dask array of predictions, with a chunk for each partition."""
        return self._lazily("predict", X)

    @_offers("predict_proba")
    def predict_proba(self, X: Any) -> Any:
        """Return a lazy Dask array of probabilities."""
        return self._lazily("predict_proba", X)

    @_offers("decision_function")
    def decision_function(self, X: Any) -> Any:
        """Return a lazy Dask array of scores."""
        return self._lazily("decision_function", X)
