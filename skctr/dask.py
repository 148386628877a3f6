"""Fit on a Dask cluster. This needs the extra `[dask]`."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ._cluster.calls import Cluster
from ._cluster.fitting import fit_on_cluster
from ._cluster.partitions import assemble
from ._estimators.supervised import BATCH_SOLVERS, Supervised
from ._support.validation import import_extra

distributed = import_extra("distributed", "dask")
frames = import_extra("dask.dataframe", "dask")
arrays = import_extra("dask.array", "dask")
dask = import_extra("dask", "dask")

__all__ = ["DaskEstimator"]


def _is_name(argument: Any) -> bool:
    return isinstance(argument, str | int)


def _partitions(X: Any, arguments: dict[str, Any]) -> list[Any]:
    """Return the delayed partitions of `X`, each with its own rows of the other arguments."""
    if not isinstance(X, frames.DataFrame):
        raise TypeError("X must be a Dask DataFrame. For rows in memory, fit the estimator itself.")
    if arguments["y"] is None:
        raise ValueError("DaskEstimator requires y to be passed, but the target y is None.")
    names = {}  # as `assemble` takes them
    series = []
    for argument, value in arguments.items():
        if _is_name(value):
            names[argument] = value
        elif isinstance(value, frames.Series) and value.npartitions == X.npartitions:
            names[argument] = None
            series.append(value)
        elif value is not None:
            raise ValueError(
                "y, sample_weight and groups must be column names, or Dask Series partitioned "
                "like X."
            )
    for name in names.values():
        if name is not None and name not in X.columns:
            raise ValueError(f"X has no column named {name!r}.")
    # If Dask optimised a frame and a series separately, their partitions might no longer match.
    delayed = [collection.to_delayed(optimize_graph=not series) for collection in (X, *series)]
    join = dask.delayed(partial(assemble, names=names), name="assemble", pure=False)
    return [join(*together) for together in zip(*delayed, strict=True)]


def _predict(model: Any, method: str, X: Any, empty: np.ndarray) -> np.ndarray:
    return getattr(model, method)(X) if len(X) else empty


def _offers(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


class DaskEstimator(MetaEstimatorMixin, BaseEstimator):
    """Fit one of skctr's classifiers or regressors on a Dask DataFrame.

    The workers agree on a vocabulary, and encode the rows. Then, round after round, each learns
    from its own rows, and they merge their steps among themselves. The work of a lost worker is
    done again.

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
    classes_ : ndarray
        A classifier's classes.

    See Also
    --------
    skctr.FMClassifier.partial_fit : Learns from a stream of chunks on one machine.

    References
    ----------
    Chen and Huo (2016). Scalable training of deep learning machines by incremental block training
    with intra-block parallel optimization and blockwise model-update filtering. ICASSP.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> from distributed import Client
    >>> from skctr import FMClassifier, datasets
    >>> X, y = datasets.make_click_log(1000, random_state=0)
    >>> frame = dd.from_pandas(X.assign(click=y), npartitions=2)
    >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None):
    ...     model = DaskEstimator(FMClassifier(max_iter=2)).fit(frame, "click")
    ...     model.predict_proba(frame).compute().shape
    (1000, 2)
    """

    def __init__(self, estimator: Any, client: Any = None) -> None:
        self.estimator = estimator
        self.client = client

    def __sklearn_clone__(self) -> Self:
        return type(self)(clone(self.estimator), self.client)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}  # a connection cannot be copied

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        callback: Callable[..., object] | None = None,
    ) -> Self:
        """Fit a clone of the estimator.

        Parameters
        ----------
        X : dask.dataframe.DataFrame
            Raw rows.
        y, sample_weight, groups : column name or dask.dataframe.Series
            As for the estimator's own `fit`. A named column is taken out of `X`; to group by a
            column that is also a feature, pass the series. A series must be partitioned like `X`.
        callback : callable, default=None
            As for the estimator's own `fit`. It runs on the client.

        Returns
        -------
        self : DaskEstimator
        """
        estimator = clone(self.estimator)
        if not isinstance(estimator, Supervised) or estimator.solver in BATCH_SOLVERS:
            raise ValueError(
                "DaskEstimator takes skctr's LR, FM, FFM and network classifiers and regressors, "
                "without a batch solver."
            )
        partitions = _partitions(X, {"y": y, "weights": sample_weight, "groups": groups})
        with Cluster(self.client or distributed.get_client()) as cluster:
            self.estimator_ = fit_on_cluster(
                estimator, cluster, partitions, groups is not None, callback
            )
        return self

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator_.classes_

    def _lazily(self, method: str, X: Any) -> Any:
        check_is_fitted(self)
        if not isinstance(X, frames.DataFrame):
            return getattr(self.estimator_, method)(X)
        classes = getattr(self, "classes_", np.zeros(0))
        wide = method == "predict_proba" or (method == "decision_function" and len(classes) > 2)
        empty_shape = (0, len(classes)) if wide else (0,)
        empty = np.zeros(empty_shape, classes.dtype if method == "predict" else float)
        model = dask.delayed(self.estimator_, pure=False, traverse=False)
        partitions = X.to_delayed()
        if len(partitions) != X.npartitions:  # the optimiser has joined small files
            partitions = X.to_delayed(optimize_graph=False)
        parts = [
            dask.delayed(_predict, pure=False)(model, method, rows, empty) for rows in partitions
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
