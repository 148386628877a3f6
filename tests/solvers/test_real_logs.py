"""Default fits on what logs really hold: copies, weights, time order and later days."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import d2_tweedie_score, log_loss
from support import CLASSIFIERS, REGRESSORS, constant_loss, loss, over, small

from skctr import (
    CTRBoostClassifier,
    CTRBoostRegressor,
    FFMClassifier,
    FMClassifier,
    FMRegressor,
    LRClassifier,
)
from skctr import _constants as constants


def additive(n_rows, seed, sizes=(15, 80, 600)):
    effects, rng = np.random.default_rng(99), np.random.default_rng(seed)
    ids = [rng.integers(size, size=n_rows) for size in sizes]
    odds = sum(effects.normal(0, 0.7, size)[own] for size, own in zip(sizes, ids, strict=True)) - 1
    X = pd.DataFrame({f"c{at}": np.char.add("v", own.astype(str)) for at, own in enumerate(ids)})
    return X, (rng.random(n_rows) < expit(odds)).astype(int)


@pytest.fixture(scope="module")
def logs():
    return additive(5000, 0), additive(10_000, 1)


@pytest.mark.parametrize("copies", ["twice", "a fifth", "bootstrap"])
@over([LRClassifier, FFMClassifier, CLASSIFIERS[3]])
def test_copies_are_no_new_evidence(kind, copies, logs):
    (X, y), test = logs
    rows = {
        "twice": np.r_[:5000, :5000],
        "a fifth": np.r_[:5000, :1000],
        "bootstrap": np.random.default_rng(0).integers(5000, size=5000),
    }[copies]
    once = loss(small(kind).fit(X.iloc[np.unique(rows)], y[np.unique(rows)]), *test)
    assert loss(small(kind).fit(X.iloc[rows], y[rows]), *test) < once + 0.01


def test_copies_may_have_their_own_row_numbers(logs):
    (X, y), (new, y_new) = logs
    rows, new = np.tile(np.arange(5000), 3), new.assign(row=np.arange(10_000) + 15_000)
    once = loss(small(LRClassifier).fit(X, y), new[X.columns], y_new)
    model = small(LRClassifier).fit(X.iloc[rows].assign(row=np.arange(15_000)), y[rows])
    assert loss(model, new, y_new) < once + 0.01


def test_copies_may_differ_in_a_joined_column(logs):
    (X, y), (new, y_new) = logs
    rng, once = np.random.default_rng(0), loss(small(FMClassifier).fit(X, y), new, y_new)
    rows = np.repeat(np.arange(5000), rng.integers(1, 5, 5000))
    X, new = (own.assign(tag=rng.choice(list("abcdefgh"), len(own))) for own in (X.iloc[rows], new))
    assert loss(small(FMClassifier).fit(X, y[rows]), new, y_new) < once + 0.02


@over([LRClassifier, FMClassifier, CLASSIFIERS[3]])
def test_the_gap_between_two_nearly_equal_prices_is_learned(kind):
    rng = np.random.default_rng(0)
    ours, gaps = rng.normal(500, 100, 8000), rng.normal(size=8000)
    X, y = pd.DataFrame({"ours": ours, "rival": ours + gaps}), rng.logistic(size=8000) < 2 * gaps
    exact = LogisticRegression().fit(gaps[:4000, None], y[:4000])
    model = small(kind).fit(X[:4000], y[:4000])
    assert loss(model, X[4000:], y[4000:]) < loss(exact, gaps[4000:, None], y[4000:]) + 0.01


def test_steep_recency_weights_leave_most_of_the_weight_to_train_on(logs):
    (X, y), _ = logs
    weights, held = 0.5 ** (np.arange(5000)[::-1] / 200), []

    def note(model, rows, labels, sample_weight):
        held.append(sample_weight.sum() / weights.sum())
        return 0.0

    small(LRClassifier, scoring=note, validation_split="last", max_iter=1).fit(X, y, weights)
    assert held == pytest.approx([0.2], abs=0.01)


def test_oversampled_clicks_shift_the_odds_and_nothing_else(logs):
    (X, y), (new, y_new) = logs
    rows = np.append(np.arange(5000), np.tile(np.flatnonzero(y), 4))
    plain, oversampled = (
        small(FMClassifier).fit(X.iloc[own], y[own]).decision_function(new)
        for own in (np.arange(5000), rows)
    )
    assert np.mean(oversampled - plain) == pytest.approx(np.log(5), abs=0.05)
    shifted_back, expected = (
        log_loss(y_new, expit(own)) for own in (oversampled - np.log(5), plain)
    )
    assert shifted_back == pytest.approx(expected, abs=0.002)


def test_bagging_beats_a_constant(logs):
    (X, y), (new, truth) = logs
    X, new = (own.apply(lambda column: column.str[1:].astype(int)) for own in (X, new))
    bag = BaggingClassifier(small(FMClassifier), n_estimators=3, random_state=0).fit(X, y)
    assert loss(bag, new, truth) < constant_loss(truth) - 0.03


def test_few_distinct_rows_with_labels_of_their_own_are_all_evidence():
    X, y = additive(20_000, 0, sizes=(4, 5))
    model = small(LRClassifier).fit(X, y)
    assert model.state_.models[0].table.n_rows == 20_000
    exact = LogisticRegression(C=1e4).fit(pd.get_dummies(X), y)
    assert_allclose(model.predict_proba(X), exact.predict_proba(pd.get_dummies(X)), atol=0.02)


def test_a_group_stays_on_one_side():
    """Each user has one label, so a split of users leaves nothing to gain by memorising."""
    rng = np.random.default_rng(0)
    users = rng.integers(400, size=3000)
    X, y = pd.DataFrame({"user": users, "size": rng.random(3000)}), rng.integers(2, size=400)[users]
    X["user"] = X["user"].astype("category")
    mixed, grouped = (small(LRClassifier).fit(X, y, groups=own) for own in (None, users))
    assert np.nanmin(mixed.history_["validation_loss"]) < 0.3
    assert np.nanmin(grouped.history_["validation_loss"]) > 0.6


def recurring_pairs(n_rows, with_context):
    """Each pair of a user and an item has a rate of its own. The last 3,000 rows are for tests."""
    rng, n_pairs = np.random.default_rng(0), n_rows // 3
    pairs, odds = rng.integers(n_pairs // 5, size=(n_pairs, 2)), rng.choice([-3, 3], n_pairs)
    picks = rng.integers(n_pairs, size=n_rows + 3000)
    X = pd.DataFrame(pairs[picks], columns=["user", "item"])
    if with_context:
        X["place"] = rng.integers(100, size=len(picks))
    return X.astype("category"), rng.random(len(picks)) < expit(odds[picks])


@pytest.mark.parametrize("n_rows", [900, 1100, 12_000])
@pytest.mark.parametrize("kind", [FMClassifier, FFMClassifier, CTRBoostClassifier])
def test_pairs_of_rare_ids_are_learned_at_every_size(kind, n_rows):
    """Without any context the rows look like copies, which only CTRBoost may memorise."""
    X, y = recurring_pairs(n_rows, with_context=kind is not CTRBoostClassifier)
    ours, linear = (
        loss(small(model).fit(X[:n_rows], y[:n_rows]), X[n_rows:], y[n_rows:])
        for model in (kind, LRClassifier)
    )
    assert ours < 0.8 * linear


def test_pairs_are_learned_on_a_log_that_gets_the_fewest_epochs(monkeypatch):
    X, y = recurring_pairs(12_000, with_context=True)
    linear = small(LRClassifier).fit(X[:12_000], y[:12_000])
    monkeypatch.setattr(constants, "ENTRY_BUDGET", 1)
    large = small(FMClassifier).fit(X[:12_000], y[:12_000])
    assert loss(large, X[12_000:], y[12_000:]) < 0.8 * loss(linear, X[12_000:], y[12_000:])


@pytest.mark.parametrize("max_iter", [1, 2, 5, 20])
@over(CLASSIFIERS)
def test_max_iter_caps_every_epoch_and_n_iter_counts_them(kind, max_iter, log):
    model = small(kind, max_iter=max_iter).fit(*log)
    assert model.n_iter_ == len(model.history_["epoch"]) <= max_iter


@pytest.mark.parametrize("max_iter", [1, 4])
@over([FMClassifier, FFMClassifier, CLASSIFIERS[4]])
def test_a_few_epochs_without_validation_come_near_a_linear_model(kind, max_iter):
    X, y = additive(12_000, 0, sizes=(30,) * 20)
    test = X[8000:], y[8000:]
    ours, linear = (
        loss(small(own, max_iter=max_iter, early_stopping=False).fit(X[:8000], y[:8000]), *test)
        for own in (kind, LRClassifier)
    )
    assert ours < linear + 0.03 < constant_loss(y) - 0.1


def test_results_are_continuous_in_the_weights_and_ignore_their_scale(logs):
    (X, y), test = logs
    weights = np.random.default_rng(0).integers(1, 30, 5000)
    losses = [
        loss(small(FMClassifier).fit(X, y, own), *test)
        for own in (weights, weights + 0.001, weights * 1e-6)
    ]
    assert np.ptp(losses) < 0.001


@pytest.mark.parametrize("weight", [1e3, 1e7])
def test_one_heavy_row_does_not_erase_the_others(weight, logs):
    (X, y), test = logs
    plain, weighted = (
        loss(small(FMClassifier).fit(X, y, own), *test)
        for own in (None, np.append(weight, np.ones(4999)))
    )
    assert weighted < plain + 0.02 < constant_loss(test[1]) - 0.03


def test_downsampled_negatives_weighted_back_up(logs):
    (X, y), test = additive(20_000, 2), logs[1]
    kept = (y == 1) | (np.random.default_rng(0).random(len(y)) < 0.1)
    weighted = small(FMClassifier).fit(X[kept], y[kept], np.where(y[kept], 1, 10))
    corrected = small(FMClassifier, negative_rate=0.1).fit(X[kept], y[kept])
    assert loss(weighted, *test) == pytest.approx(loss(corrected, *test), abs=0.001)


@pytest.mark.parametrize("scale", [1, 1e-3])
def test_a_table_of_counts_matches_its_rows(scale):
    (X, y), test = (additive(n, seed, sizes=(15, 40)) for n, seed in ((60_000, 0), (20_000, 1)))
    table = X.assign(y=y).value_counts().reset_index()
    counted = small(FMClassifier).fit(table[X.columns], table["y"], scale * table["count"])
    assert loss(counted, *test) < loss(small(FMClassifier).fit(X, y), *test) + 0.002


def test_a_hold_out_of_one_class_decides_nothing(logs):
    (X, y), test = logs
    order = np.argsort(y)
    model = small(LRClassifier, validation_split="last").fit(X.iloc[order], y[order])
    assert loss(model, *test) < loss(small(LRClassifier).fit(X, y), *test) + 0.003


@over(CLASSIFIERS)
def test_going_on_keeps_what_was_learned(kind, logs):
    (X, y), test = logs
    model = small(kind, warm_start=True).fit(X, y)
    before = loss(model, *test)
    assert loss(model.fit(*additive(200, 2)), *test) < before + 0.003
    assert loss(model.fit(*additive(5000, 3)), *test) < before - 0.003


@over(CLASSIFIERS)
def test_ten_passes_of_partial_fit_do_not_memorise(kind, logs):
    (X, y), test = logs
    model = small(kind)
    for start in np.tile([0, 2500], 10):
        model.partial_fit(X[start : start + 2500], y[start : start + 2500])
    assert loss(model, *test) < constant_loss(test[1]) - 0.03


def test_daily_updates_end_near_a_refit(logs):
    (X, y), test = additive(20_000, 2), logs[1]
    updated, streamed = small(FMClassifier).fit(X[:10_000], y[:10_000]), small(FMClassifier)
    for start in range(0, 20_000, 1000):
        for model in [streamed, *[updated] * (start >= 10_000)]:
            model.partial_fit(X[start : start + 1000], y[start : start + 1000])
    refit = loss(small(FMClassifier).fit(X, y), *test)
    assert loss(updated, *test) < refit + 0.002
    assert loss(streamed, *test) < refit + 0.004


@over(CLASSIFIERS)
def test_a_stream_of_many_columns_stays_stable(kind):
    X, y = additive(4000, 0, sizes=(2, 3) * 4 + (30,) * 92)
    y = np.where(np.random.default_rng(0).random(4000) < 0.5, y, 0)
    model = small(kind)
    for start in range(0, 3000, 1000):
        model.partial_fit(X[start : start + 1000], y[start : start + 1000])
    assert loss(model, X[3000:], y[3000:]) < constant_loss(y[3000:]) + 0.02


def test_fm_matches_lr_on_additive_data(logs):
    fm, lr = (loss(small(kind).fit(*logs[0]), *logs[1]) for kind in (FMClassifier, LRClassifier))
    assert fm < lr + 0.002


def test_a_huge_learning_rate_is_an_error(logs):
    with pytest.raises(ValueError, match="diverged"):
        small(FMClassifier, learning_rate=1e6, alpha=1e-5).fit(*logs[0])


@pytest.mark.parametrize("loss_name", ["squared_error", "poisson"])
@over([*REGRESSORS, CTRBoostRegressor])
def test_skewed_and_correlated_counts_do_not_upset_a_regressor(kind, loss_name):
    rng = np.random.default_rng(1)
    activity = rng.normal(size=5000)
    X = rng.poisson(np.exp(1.4 * activity[:, None] + rng.normal(-1, 1, 12)))
    expected = np.exp(1 + 0.7 * activity)
    y = rng.poisson(expected)
    model = small(kind, loss=loss_name).fit(X[:3500], y[:3500])
    explained = partial(d2_tweedie_score, expected[3500:], power=int(loss_name == "poisson"))
    assert explained(model.predict(X[3500:])) > 0.8
    if kind in REGRESSORS[:3]:  # networks need their validation
        model.set_params(early_stopping=False, max_iter=6).fit(X[:3500], y[:3500])
        assert explained(model.predict(X[3500:])) > 0.5


@pytest.mark.parametrize("solver", ["adagrad", "lbfgs", "trust-region"])
def test_many_classes_match_a_multinomial_fit(solver):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    y = (softmax(X @ rng.normal(0, 2, (3, 12)), 1).cumsum(1) < rng.random((5000, 1))).sum(1)
    ours, exact = (
        loss(model.fit(X[:3000], y[:3000]), X[3000:], y[3000:])
        for model in (small(LRClassifier, solver=solver), LogisticRegression())
    )
    assert ours < exact + 0.04


@pytest.mark.parametrize("solver", ["adagrad", "sgd", "ftrl"])
def test_every_stochastic_solver_applies_l1(solver, logs):
    def share_of_zeros(l1):
        return np.mean(small(LRClassifier, solver=solver, l1=l1).fit(*logs[0]).encoded_coef_ == 0)

    assert share_of_zeros(0) < 0.05 < 0.5 < share_of_zeros(5)


def test_a_batch_solver_refuses_l1(logs):
    with pytest.raises(ValueError, match="no l1"):
        LRClassifier(solver="lbfgs", l1=1).fit(*logs[0])


def test_a_stream_outgrows_the_priors_of_a_tiny_fit(logs):
    (X, y), test = logs
    started, fresh = (
        FFMClassifier(random_state=0).fit(X[:100], y[:100]),
        FFMClassifier(random_state=0),
    )
    for start in range(0, 5000, 500):
        for model in started, fresh:
            model.partial_fit(X[start : start + 500], y[start : start + 500])
    assert loss(started, *test) < loss(fresh, *test) + 0.005


@pytest.mark.parametrize("seed", range(3))
def test_factors_do_not_fit_a_long_tail_of_revenue(seed, logs):
    (X, y), (new, y_new) = logs
    revenue = y * np.random.default_rng(seed).lognormal(0, 1, len(y))
    model = FMRegressor(random_state=seed).fit(X, revenue)
    assert model.score(new, y_new * np.exp(0.5)) > 0.05  # a constant has 0, and the truth about 0.2
