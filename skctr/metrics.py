"""Metrics for click probabilities and for rankings.

The ranking metrics take one row for each pair of a query and a document, in any order. They average
over the queries that have a relevant row, and give tied scores the mean over all their orders.
With `sample_weight`, a query counts by the mean weight of its rows.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.base import is_classifier
from sklearn.metrics import log_loss
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from ._encoding.groups import column_groups, table_groups
from ._estimators.retriever import only_clicks
from ._input.table import locate, read
from ._ranking import ranks as _ranks

__all__ = [
    "calibration_ratio",
    "group_auc",
    "make_ranking_scorer",
    "mean_reciprocal_rank",
    "ndcg",
    "normalized_entropy",
    "recall_at_k",
]


def _numbers(values: Any, name: str) -> np.ndarray:
    return column_or_1d(check_array(values, ensure_2d=False, dtype=float, input_name=name))


def _clicks_and_chances(
    y_true: Any, y_proba: Any, sample_weight: Any
) -> tuple[np.ndarray, np.ndarray, float]:
    y_true = column_or_1d(y_true)
    classes = np.unique(y_true)
    if len(classes) != 2:
        raise ValueError(f"y_true must hold two classes; it has {len(classes)}.")
    y_proba = np.asarray(y_proba)
    chances = _numbers(y_proba[:, 1] if y_proba.shape[1:] == (2,) else y_proba, "y_proba")
    check_consistent_length(y_true, chances, sample_weight)
    if chances.min() < 0 or chances.max() > 1:
        raise ValueError("y_proba must hold probabilities, from 0 to 1.")
    clicks = y_true == classes[1]
    return clicks, chances, float(np.average(clicks, weights=sample_weight))


def normalized_entropy(y_true: Any, y_proba: Any, *, sample_weight: Any = None) -> float:
    """Return the log loss as a share of that of predicting the mean rate. Lower is better."""
    clicks, chances, rate = _clicks_and_chances(y_true, y_proba, sample_weight)
    entropy = -xlogy(rate, rate) - xlogy(1 - rate, 1 - rate)
    return float(log_loss(clicks, chances, sample_weight=sample_weight) / entropy)


def calibration_ratio(y_true: Any, y_proba: Any, *, sample_weight: Any = None) -> float:
    """Return the predicted clicks over the observed ones. 1 is best.

    Examples
    --------
    >>> calibration_ratio([0, 0, 0, 1], [0.25, 0.25, 0.5, 1.0])
    2.0
    """
    _, chances, rate = _clicks_and_chances(y_true, y_proba, sample_weight)
    return float(np.average(chances, weights=sample_weight) / rate)


def _ranking(y_true: Any, y_score: Any, qid: Any) -> _ranks.Ranking:
    gains = _numbers(y_true, "y_true")
    scores = _numbers(y_score, "y_score")
    groups = column_groups(qid)
    check_consistent_length(gains, scores, groups)
    return _ranks.rank(np.maximum(gains, 0), scores, groups)


def _depth(k: int | None) -> float:
    if k is not None and k < 1:
        raise ValueError(f"k must be at least 1; got {k}.")
    return np.inf if k is None else k


def _mean(values: np.ndarray, qid: Any, sample_weight: Any, by_row: bool = False) -> float:
    """Average over the queries, each weighted by the mean weight of its rows, or by their sum."""
    if sample_weight is None and not by_row:
        return _ranks.mean_over_groups(values)
    groups = column_groups(qid)
    weights = None if sample_weight is None else _numbers(sample_weight, "sample_weight")
    check_consistent_length(groups, weights)
    totals = np.bincount(groups, weights)
    return _ranks.mean_over_groups(values, totals if by_row else totals / np.bincount(groups))


def ndcg(
    y_true: Any, y_score: Any, qid: Any, *, k: int | None = None, sample_weight: Any = None
) -> float:
    """Return the mean NDCG of the top `k`, with `y_true` as the gain.

    Examples
    --------
    >>> round(ndcg([1, 0, 0, 1], [0.9, 0.1, 0.8, 0.2], qid=["a", "a", "b", "b"]), 3)
    0.815
    """
    return _mean(_ranks.ndcg(_ranking(y_true, y_score, qid), _depth(k)), qid, sample_weight)


def mean_reciprocal_rank(
    y_true: Any, y_score: Any, qid: Any, *, k: int | None = None, sample_weight: Any = None
) -> float:
    """Return the mean of one over the rank of a query's first relevant row, or 0 past `k`."""
    values = _ranks.reciprocal_rank(_ranking(y_true, y_score, qid), _depth(k))
    return _mean(values, qid, sample_weight)


def recall_at_k(
    y_true: Any, y_score: Any, qid: Any, *, k: int = 10, sample_weight: Any = None
) -> float:
    """Return the mean share of a query's relevant rows that are in its top `k`."""
    return _mean(_ranks.recall(_ranking(y_true, y_score, qid), _depth(k)), qid, sample_weight)


def group_auc(y_true: Any, y_score: Any, qid: Any, *, sample_weight: Any = None) -> float:
    """Return the mean of each query's AUC, weighted by its rows, over those with both classes."""
    return _mean(_ranks.auc(_ranking(y_true, y_score, qid)), qid, sample_weight, by_row=True)


def _scores(estimator: Any, X: Any) -> np.ndarray:
    """Return what a model orders rows by. With several classes, that is the expected grade."""
    if not is_classifier(estimator):
        return estimator.predict(X)
    classes = np.asarray(estimator.classes_)
    if len(classes) == 2 and hasattr(estimator, "decision_function"):
        return estimator.decision_function(X)
    if not hasattr(estimator, "predict_proba"):
        raise ValueError(f"{type(estimator).__name__} has no predict_proba to rank by.")
    return estimator.predict_proba(X) @ ([0, 1] if len(classes) == 2 else classes.astype(float))


def _last_step(estimator: Any, X: Any) -> tuple[Any, Any]:
    """Return the ranker at the end of a pipeline, and its input."""
    while isinstance(estimator, Pipeline):
        if len(estimator) > 1:
            X = estimator[:-1].transform(X)
        estimator = estimator[-1]
    if not hasattr(estimator, "__skctr_queries__"):
        raise ValueError(
            f"{type(estimator).__name__} is no ranker, so the scorer needs query= and y."
        )
    return estimator, X


class _RankingScorer:
    def __init__(self, metric: Callable[..., float], query: Any, options: dict[str, Any]) -> None:
        self.metric = metric
        self.query = query
        self.options = options

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        if self.query is None or y is None:
            estimator, X = _last_step(estimator, X)
        if hasattr(estimator, "top_k") and only_clicks(y):
            return self._in_catalogue(estimator, X, sample_weight)
        if self.query is not None:
            table = read(X)
            groups = table_groups(table, locate(table.names, self.query, "query"))
        else:
            groups = estimator.__skctr_queries__(X)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.metric(y, _scores(estimator, X), groups, **self.options, **weights)

    def _in_catalogue(self, ranker: Any, X: Any, sample_weight: Any) -> float:
        """Rank all the documents in `X` for each query, some queries at a time."""
        values = []
        totals = []
        for clicks, scores, weights in ranker.__skctr_catalogue__(X, sample_weight):
            kept = scores > -np.inf
            if self.metric in (ndcg, mean_reciprocal_rank, recall_at_k):
                k = self.options.get("k", signature(self.metric).parameters["k"].default)
                k = int(min(_depth(k), scores.shape[1]))  # a miss below the top k changes nothing
                kept &= clicks | (scores >= np.partition(scores, -k)[:, [-k]])
            queries = np.nonzero(kept)[0]
            options = {} if sample_weight is None else {"sample_weight": weights[queries]}
            values.append(
                self.metric(clicks[kept], scores[kept], queries, **self.options, **options)
            )
            totals.append(weights[queries].sum() if self.metric is group_auc else weights.sum())
        return float(np.average(values, weights=totals))

    def _accept_sample_weight(self) -> bool:  # scikit-learn's searches ask this of every scorer
        return "sample_weight" in signature(self.metric).parameters


def make_ranking_scorer(
    metric: Callable[..., float] = ndcg, *, query: Any = None, **options: Any
) -> Callable[..., float]:
    """Return a `scoring=` for searches, which finds the queries in `X` and needs no routing.

    Where there is no `y`, or every row is a click, a ranker's queries are ranked against all the
    distinct documents in `X`, as in its own `score`.

    Parameters
    ----------
    metric : callable, default=ndcg
        One of this module's ranking metrics.
    query : column or list of columns, default=None
        What identifies a query. By default, the ranker's own `query`. With it, the scorer also
        serves classifiers and regressors.
    **options
        Passed to the metric, such as `k=10`.
    """
    return _RankingScorer(metric, query, options)
