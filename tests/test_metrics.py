from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from support import constant_loss

from skctr.metrics import (
    calibration_ratio,
    group_auc,
    make_ranking_scorer,
    mean_reciprocal_rank,
    ndcg,
    normalized_entropy,
    recall_at_k,
)


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "gain": rng.integers(3, size=600),
            "score": rng.integers(6, size=600),
            "query": rng.integers(20, size=600).astype(str),
        }
    )


@pytest.mark.parametrize("k", [None, 1, 5])
def test_ndcg_matches_scikit_learn(rows, k):
    expected = np.mean(
        [ndcg_score([own["gain"]], [own["score"]], k=k) for _, own in rows.groupby("query")]
    )
    assert ndcg(rows["gain"], rows["score"], rows["query"], k=k) == pytest.approx(expected)


def test_group_auc_matches_scikit_learn(rows):
    aucs, sizes = zip(
        *(
            (roc_auc_score(own["gain"] > 0, own["score"]), len(own))
            for _, own in rows.groupby("query")
        ),
        strict=True,
    )
    assert group_auc(rows["gain"] > 0, rows["score"], rows["query"]) == pytest.approx(
        np.average(aucs, weights=sizes)
    )


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 2)), min_size=0, max_size=4), st.integers(1, 5)
)
def test_ties_get_the_mean_over_all_orders(others, k):
    rows = [(True, 1), *others]
    orders = np.array(
        [[hit for hit, _ in sorted(order, key=lambda row: -row[1])] for order in permutations(rows)]
    )
    first = orders.argmax(axis=1)
    arguments = (*zip(*rows, strict=True), [0] * len(rows))
    assert mean_reciprocal_rank(*arguments, k=k) == pytest.approx(
        np.mean((first < k) / (first + 1))
    )
    assert recall_at_k(*arguments, k=k) == pytest.approx(orders[:, :k].sum() / orders.sum())


def test_all_tied_is_chance_in_any_row_order():
    for gains in np.eye(10):
        assert recall_at_k(gains, np.zeros(10), np.zeros(10), k=3) == pytest.approx(0.3)
        assert ndcg(gains, np.zeros(10), np.zeros(10)) == pytest.approx(
            np.mean(1 / np.log2(np.arange(2, 12)))
        )


def test_probability_metrics(rows):
    y, chances, weights = rows["gain"] > 1, (rows["score"] + 1) / 10, rows["gain"] + 1
    assert normalized_entropy(y, chances) == pytest.approx(log_loss(y, chances) / constant_loss(y))
    assert calibration_ratio(y, chances, sample_weight=weights) == pytest.approx(
        (chances @ weights) / (y @ weights)
    )
    with pytest.raises(ValueError, match="probabilities"):
        normalized_entropy(y, rows["score"])


def test_no_relevant_rows_is_an_error():
    with pytest.raises(ValueError, match="No query"):
        ndcg([0, 0], [1, 2], [0, 0])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_weighted_search_ranks_a_classifier_by_its_probabilities(rows, n_classes):
    X = pd.DataFrame({"user": np.arange(600) // 30, "x": np.sin(np.arange(600)) + rows["gain"]})
    y, weights, every = rows["gain"].clip(0, n_classes - 1), X["user"] + 1.0, np.arange(600)
    scoring = {"ndcg": make_ranking_scorer(ndcg, query="user", k=20), "accuracy": "accuracy"}
    search = GridSearchCV(GaussianNB(), {}, scoring=scoring, refit="ndcg", cv=[(every, every)])
    grades = search.fit(X, y, sample_weight=weights).predict_proba(X) @ np.arange(n_classes)
    by_user = y.to_numpy().reshape(20, 30), grades.reshape(20, 30)
    assert search.best_score_ == pytest.approx(
        ndcg_score(*by_user, k=20, sample_weight=weights[::30])
    )
