import numpy as np
import pandas as pd
import pytest
from boosting_logs import assert_it_serves, quick
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import ndcg_score

from skctr import CTRBoostRanker
from skctr.metrics import make_ranking_scorer

LENGTH = 6


def shown_lists(n_lists, seed):
    """Return lists with one click each, and each row's appeal. Cheap rows were shown first."""
    rng = np.random.default_rng(seed)
    n_rows = n_lists * LENGTH
    X = pd.DataFrame({"request": np.arange(n_rows) // LENGTH + seed * 10**6})
    X["budget"] = np.repeat(rng.random(n_lists), LENGTH)
    X["price"] = np.sort(rng.random((n_lists, LENGTH))).ravel()
    X["log_seen"] = -np.tile(np.arange(LENGTH), n_lists) * 0.6
    appeal = -8 * np.abs(X["price"] - X["budget"]).to_numpy()
    utilities = (appeal + X["log_seen"].to_numpy() + rng.gumbel(size=n_rows)).reshape(-1, LENGTH)
    return X, (utilities == utilities.max(axis=1, keepdims=True)).ravel(), appeal


@pytest.fixture(scope="module")
def ranker():
    X, y, _ = shown_lists(1500, 0)
    shuffled = np.random.default_rng(0).permutation(len(y))
    model = CTRBoostRanker("request", offset="log_seen", max_trees=140, cv=3, random_state=0)
    return model.fit(X.iloc[shuffled], y[shuffled])


def test_an_offset_takes_the_bias_of_the_positions(ranker):
    X, _, appeal = shown_lists(500, 1)
    errors = (ranker.predict(X.assign(log_seen=0.0)) - appeal).reshape(-1, LENGTH)
    assert np.ptp(errors.mean(axis=0)) < 0.6  # of a bias of 3
    assert errors.std(axis=1).mean() < 0.35 * appeal.reshape(-1, LENGTH).std(axis=1).mean()


def test_the_score_is_the_mean_ndcg(ranker):
    X, y, _ = shown_lists(100, 2)
    expected = ndcg_score(y.reshape(-1, LENGTH), ranker.predict(X).reshape(-1, LENGTH))
    assert ranker.score(X, y) == pytest.approx(expected)
    assert make_ranking_scorer(k=LENGTH)(ranker, X, y) == pytest.approx(expected)


def test_it_serves(ranker, tmp_path):
    X, _, _ = shown_lists(1, 3)
    context = {name: X[name][0] for name in ("request", "budget")}
    got = ranker.score_candidates(context, X.drop(columns=list(context)))
    assert_allclose(got, ranker.predict(X), atol=1e-5)
    assert_it_serves(ranker, X, tmp_path)


def test_validation_lists_and_the_units_of_the_grades():
    X, y, _ = shown_lists(300, 0)
    new, new_y, _ = shown_lists(200, 1)
    lists, new_lists = X.pop("request"), new.pop("request")
    all_scores = []
    for unit in 1, 4:
        validation = {"X_val": new, "y_val": unit * new_y, "qid_val": new_lists}
        model = quick(CTRBoostRanker).fit(X, unit * y, qid=lists, **validation)
        all_scores.append(model.predict(new))
    assert_array_equal(*all_scores)
    odds = np.exp(all_scores[0]).reshape(-1, LENGTH)
    entropy = -np.log((odds / odds.sum(axis=1, keepdims=True)).ravel()[new_y]).mean()
    assert model.validation_losses_["trees"] == pytest.approx(entropy, abs=1e-4)


def test_refusals():
    X, y, _ = shown_lists(10, 0)
    with pytest.raises(ValueError, match="no lists to rank within"):
        CTRBoostRanker().fit(X, y)
    with pytest.raises(ValueError, match="qid has 3 items"):
        CTRBoostRanker().fit(X, y, qid=[1, 2, 3])
    with pytest.raises(ValueError, match="FMRanker"):
        CTRBoostRanker("request").fit(X, np.ones(len(X)))
