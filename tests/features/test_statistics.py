import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from support import constant_loss, loss, small

from skctr import FMClassifier, LRClassifier, StatisticsEncoder


@pytest.mark.parametrize("target", ["binary", "multiclass", "continuous"])
def test_means_match_target_encoder(target, log):
    X = log[0][["site", "advertiser"]]
    y = {"binary": log[1], "multiclass": log[0]["position"], "continuous": log[0]["price"]}[target]
    ours = (
        StatisticsEncoder(None, smooth=4)
        .fit(X[:1000], y[:1000])
        .transform(X)
        .filter(regex=r"^(mean|share)")
    )
    theirs = TargetEncoder(smooth=4, target_type=target).fit(X[:1000], y[:1000]).transform(X)
    assert_allclose(ours, theirs, atol=theirs.std(axis=0).max() / 5)


def test_counts_are_of_the_other_rows():
    X, encoder = pd.DataFrame({"ad": list("aaabbc")}), StatisticsEncoder()
    assert encoder.fit_transform(X, [0, 1] * 3)["count(ad)"].tolist() == [2, 2, 2, 1, 1, 0]
    assert encoder.transform(pd.DataFrame({"ad": list("acz")}))["count(ad)"].tolist() == [3, 1, 0]


def test_a_rows_own_target_never_reaches_its_features():
    rng = np.random.default_rng(0)
    X, y = (
        pd.DataFrame({"ad": rng.integers(2000, size=4000).astype(str)}),
        rng.integers(2, size=4000),
    )
    assert (
        abs(np.corrcoef(StatisticsEncoder(random_state=0).fit_transform(X, y)["mean(ad)"], y)[0, 1])
        < 0.06
    )


def test_noise_does_not_leak_into_the_next_model(split_log):
    X, y, X_test, y_test = split_log
    model = make_pipeline(StatisticsEncoder(random_state=0), small(FMClassifier))
    assert (
        loss(model.fit(X, np.random.default_rng(0).permutation(y)), X_test, y_test)
        < constant_loss(y_test) + 0.005
    )


def test_pairs_give_lr_the_planted_interactions(split_log):
    X, y, X_test, y_test = split_log
    model = make_pipeline(StatisticsEncoder(random_state=0), small(LRClassifier)).fit(X, y)
    assert ("advertiser", "platform") in model[0].groups_
    assert loss(model, X_test, y_test) < loss(small(LRClassifier).fit(X, y), X_test, y_test) - 0.01


def test_a_seed_fixes_the_folds(log):
    assert_array_equal(
        *(StatisticsEncoder(random_state=0).fit_transform(*log)["mean(ad)"] for _ in range(2))
    )


@pytest.mark.parametrize("how", ["groups", "splitter", "time", "copies"])
def test_rows_that_belong_together_share_a_fold(how):
    rng, visits = np.random.default_rng(0), np.arange(1200) // 4
    X = pd.DataFrame({"visit": visits.astype(str), "ad": rng.integers(99, size=300)[visits]})
    y = rng.integers(2, size=300)[visits]
    if how != "copies":
        X["at"] = pd.Timestamp("2024") + pd.to_timedelta(np.arange(1200), "min")
        X["at"] = X["at"] if how == "time" else rng.permutation(X["at"])
    encoder = StatisticsEncoder(None, cv=GroupKFold(3) if how == "splitter" else 5)
    out = encoder.fit_transform(X, y, groups=visits if how in ("groups", "splitter") else None)
    assert not out["count(visit)"].any() and out["mean(visit)"].nunique() == 1


def test_means_are_weighted():
    X, y = pd.DataFrame({"ad": list("aabb")}), [1, 0, 1, 0]
    out = StatisticsEncoder(smooth=1e-9).fit(X, y, [3, 1, 1, 3]).transform(X)
    assert_allclose(out["mean(ad)"], [0.75, 0.75, 0.25, 0.25], atol=0.05)


def test_counts_are_a_quantity_and_level_classes_are_not():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"ad": rng.integers(20, size=2000).astype(str)})

    def n_means(y, **params):
        return StatisticsEncoder(None, **params).fit_transform(X, y).shape[1] - 2

    counts, classes = rng.poisson(1, 2000), rng.integers(4, size=2000)
    assert (n_means(counts), n_means(classes)) == (1, 4)
    assert n_means(counts, target_type="multiclass") == len(set(counts))
    assert n_means(classes, target_type="continuous") == 1
