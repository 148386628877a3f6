"""What every classifier and regressor does, on data with a planted answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss
from support import (
    CLASSIFIERS,
    LIBRARIES,
    NETWORKS,
    REGRESSORS,
    SHALLOW,
    constant_loss,
    loss,
    over,
    quick,
    scores,
    small,
)

from skctr import (
    FFMClassifier,
    FieldEncoder,
    FMClassifier,
    FMRegressor,
    LRClassifier,
    WideDeepClassifier,
)
from skctr.datasets import make_click_log


def signs(n_rows, n_columns, n_levels):
    """Return id columns, and the product of a hidden sign for each id, which is not additive."""
    ids = np.random.default_rng(0).integers(n_levels, size=(n_rows, n_columns))
    return pd.DataFrame(ids).astype(str).add_prefix("c"), (ids % 2 * 2 - 1).prod(axis=1)


@over(CLASSIFIERS)
def test_a_pairwise_interaction_needs_more_than_lr(kind):
    X, y = signs(4000, 2, 20)
    accuracy = small(kind).fit(X[:3000], y[:3000]).score(X[3000:], y[3000:])
    assert accuracy < 0.6 if kind is LRClassifier else accuracy > 0.97


@over([FMClassifier, *NETWORKS])
def test_a_three_way_interaction_needs_a_network(kind):
    X, y = signs(8000, 3, 6)
    accuracy = kind(random_state=0).fit(X[:6000], y[:6000]).score(X[6000:], y[6000:])
    assert accuracy < 0.8 if kind is FMClassifier else accuracy > 0.97


@pytest.fixture(scope="module")
def lr_loss(split_log):
    X, y, X_test, y_test = split_log
    return loss(small(LRClassifier).fit(X, y), X_test, y_test)


@over(CLASSIFIERS[1:])
def test_defaults_beat_lr_and_are_calibrated(kind, split_log, lr_loss):
    X, y, X_test, y_test = split_log
    model = small(kind).fit(X, y)
    assert loss(model, X_test, y_test) < lr_loss - 0.003 < constant_loss(y_test) - 0.01
    assert model.predict_proba(X_test)[:, 1].mean() == pytest.approx(y.mean(), rel=0.03)
    assert_allclose(model.predict_proba(X_test)[:, 1], expit(model.decision_function(X_test)))


@over(SHALLOW)
def test_rare_clicks_are_calibrated(kind):
    X, y, truth = make_click_log(
        60_000, click_rate=0.005, return_probabilities=True, random_state=0
    )
    model = small(kind, max_iter=12).fit(X[::2], y[::2])
    assert model.predict_proba(X[1::2])[:, 1].mean() == pytest.approx(
        y[::2].mean() / truth[::2].mean() * truth[1::2].mean(), rel=0.05
    )


@over(CLASSIFIERS)
def test_two_hundred_rows_do_not_overfit(kind, split_log):
    X, y, X_test, y_test = split_log
    assert loss(small(kind).fit(X[::100], y[::100]), X_test, y_test) < constant_loss(y_test) + 0.015


@over(CLASSIFIERS)
def test_pure_noise_gives_a_constant(kind, split_log):
    X, y, X_test, y_test = split_log
    noise = np.random.default_rng(0).permutation(y)
    assert (
        loss(small(kind).fit(X[:6000], noise[:6000]), X_test, y_test)
        < constant_loss(y_test) + 0.005
    )


@over(CLASSIFIERS)
def test_a_unique_id_does_no_harm(kind, split_log):
    X, y, X_test, y_test = split_log
    X, y, X_test = (
        X[["platform", "position", "price"]][:5000],
        y[:5000],
        X_test[["platform", "position", "price"]],
    )
    plain = loss(small(kind).fit(X, y), X_test, y_test)
    marked, marked_test = (
        rows.assign(text=rows.index.astype(str) + "x", number=rows.index) for rows in (X, X_test)
    )
    assert loss(small(kind).fit(marked, y), marked_test, y_test) < plain + 0.005


@over(REGRESSORS)
def test_regression_ignores_the_targets_units(kind):
    X, _, truth = make_click_log(6000, return_probabilities=True, random_state=0)
    target = 1e9 + 1e6 * truth
    assert small(kind).fit(X[::2], target[::2]).score(X[1::2], target[1::2]) > 0.25


@over(CLASSIFIERS)
def test_several_classes(kind):
    X, _ = signs(900, 2, 5)
    y = np.array(list("abcde"))[X["c0"].astype(int)]
    model = small(kind, max_iter=15).fit(X, y)
    assert model.score(X, y) == 1
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert model.encoded_coef_.shape[0] == model.decision_function(X).shape[1] == 5


@pytest.mark.parametrize(
    "params",
    [
        {"loss": "hinge"},
        {"loss": "squared_error"},
        {"solver": "sgd"},
        {"solver": "ftrl"},
        {"alpha": 1e-5},
    ],
    ids=str,
)
@over(SHALLOW[1:])
def test_every_loss_and_solver_learns(kind, params):
    X, y = signs(3000, 2, 6)
    model = small(kind, **params).fit(X, y)
    assert model.score(X, y) > 0.97
    assert hasattr(model, "predict_proba") == ("loss" not in params)


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (False, True), ("no", "yes")], ids=str)
def test_labels_of_any_type(labels, log):
    X, y = log
    model = quick(FMClassifier).fit(X, np.array(labels)[y])
    assert model.classes_.tolist() == list(labels)
    assert_array_equal(
        model.decision_function(X), quick(FMClassifier).fit(X, y).decision_function(X)
    )


@over(CLASSIFIERS)
def test_weights_count_as_rows(kind):
    X = pd.DataFrame({"ad": ["a", "a"]})
    assert small(kind).fit(X, [1, 0], [30, 970]).predict_proba(X)[0, 1] == pytest.approx(
        0.03, abs=0.003
    )


@over(CLASSIFIERS)
def test_zero_weights_have_no_effect_and_huge_ones_are_stable(kind, log):
    X, y = log
    kept = np.arange(len(y)) % 4 > 0
    weighted, plain = quick(kind).fit(X, y, kept * 1.0), quick(kind).fit(X[kept], y[kept])
    assert_allclose(scores(weighted, X), scores(plain, X), atol=1e-5)
    assert loss(quick(kind).fit(X, y, np.full(len(y), 1e6)), X, y) < constant_loss(y)
    assert (
        np.abs(scores(quick(kind).fit(X, y, np.where(np.arange(len(y)) % 300, 1, 1e6)), X)).max()
        < 200
    )


def test_balanced_classes_meet_in_the_middle(log):
    X, y = log
    chances = small(FMClassifier, class_weight="balanced").fit(X, y).predict_proba(X)[:, 1]
    assert (chances[y == 1].mean() + chances[y == 0].mean()) / 2 == pytest.approx(0.5, abs=0.04)


def test_negative_rate_restores_the_true_rate():
    ratios = []
    for seed in range(3):  # the clicks of one log this size are themselves 2% off
        X, y, truth = make_click_log(
            200_000, click_rate=0.02, return_probabilities=True, random_state=seed
        )
        kept = (X.index % 2 == 0) & ((y == 1) | (np.random.default_rng(seed).random(len(y)) < 0.1))
        model = small(FMClassifier, negative_rate=0.1).fit(X[kept], y[kept])
        ratios.append(model.predict_proba(X[1::4])[:, 1].mean() / truth[1::4].mean())
    assert np.mean(ratios) == pytest.approx(1, abs=0.05)


@over([FMClassifier, WideDeepClassifier])
def test_early_stopping_keeps_the_best_weights_and_logs_scikit_learns_loss(kind, log):
    X, y = log
    weights = np.random.default_rng(0).random(500)
    model = small(kind, alpha=0.0, learning_rate=0.05, max_iter=60, n_iter_no_change=3)
    model.fit(X[:1000], y[:1000], X_val=X[1000:], y_val=y[1000:], sample_weight_val=weights)
    expected = log_loss(y[1000:], model.predict_proba(X[1000:]), sample_weight=weights)
    assert min(model.history_["validation_loss"]) == pytest.approx(expected, rel=1e-5)
    assert model.history_["validation_loss"][-1] > expected
    assert model.n_iter_ < 60


def test_a_regressor_logs_the_squared_error(log):
    X, y = log
    model = quick(FMRegressor).fit(X[:1000], 7.0 * y[:1000], X_val=X[1000:], y_val=7.0 * y[1000:])
    residuals = 7.0 * y[1000:] - model.predict(X[1000:])
    # A check fits the intercept to the validation rows, and the final model does not.
    expected = np.mean((residuals - residuals.mean()) ** 2)
    assert pytest.approx(expected, rel=1e-4) in model.history_["validation_loss"]


@over([FFMClassifier, WideDeepClassifier])
def test_warm_start_goes_on(kind, log):
    model = quick(kind, warm_start=True, alpha=1e-5, early_stopping=False)
    first = model.fit(*log).history_["train_loss"][-1]
    assert model.fit(*log).history_["train_loss"][0] < first


def test_verbose_shows_the_losses(log, capsys):
    quick(LRClassifier, verbose=1).fit(*log)
    assert "validation_loss" in capsys.readouterr().err


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_gives_the_same_model(library, log):
    X, y = log
    expected = scores(quick(FMClassifier).fit(X, y), X)
    model = quick(FMClassifier).fit(LIBRARIES[library](X), y)
    assert_array_equal(scores(model, LIBRARIES[library](X[X.columns[::-1]])), expected)
    assert_array_equal(scores(model, LIBRARIES[library](X[:3])), expected[:3])


@over(CLASSIFIERS)
def test_a_row_scores_the_same_alone_and_in_a_batch(kind, log):
    X, y = log
    model = quick(
        kind, **{"batch_size": 64, "batch_norm": True, "dropout": 0.2} if kind in NETWORKS else {}
    )
    together = scores(model.fit(X[:65], y[:65]), X)
    assert_array_equal([scores(model, X[at : at + 1])[0] for at in range(9)], together[:9])


@over(CLASSIFIERS)
def test_unscaled_sparse_values_train_well(kind):
    rng = np.random.default_rng(0)
    values = rng.normal(size=2000)
    X = sparse.hstack(
        [sparse.eye(10, format="csr")[rng.integers(10, size=2000)], 5e6 * values[:, None]], "csr"
    )
    assert small(kind).fit(X, values > 0).score(X, values > 0) > 0.95


@over(CLASSIFIERS)
@pytest.mark.parametrize("numeric", ["auto", "raw"])
def test_raw_counts_zeros_and_gaps(kind, numeric):
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [np.floor(rng.lognormal(8, 1, 2000)), rng.random(2000), rng.poisson(0.3, 2000)]
    )
    y = X[:, 1] + rng.normal(0, 0.2, 2000) > 0.5
    X[:3] = [[31835, 0.3, 0], [0, 0, 0], [np.nan, 0.5, 1]]
    assert (
        loss(small(kind, encoder=FieldEncoder(numeric=numeric)).fit(X, y), X, y)
        < constant_loss(y) - 0.1
    )


@over(CLASSIFIERS)
def test_an_unseen_id_scores_as_a_typical_one(kind):
    X, y = pd.DataFrame({"ad": list("ab") * 200}), np.tile([0, 1, 0, 1, 1, 1, 0, 0], 50)
    a, b, c, d = scores(small(kind).fit(X, y), pd.DataFrame({"ad": list("abcd")}))
    assert a < c == d < b


@over(CLASSIFIERS + REGRESSORS[:2])
def test_score_candidates_equals_scoring_the_joined_rows(kind, log):
    X, y = log
    model, own = quick(kind, alpha=0.0).fit(X, y), ["ad", "advertiser", "price"]
    for shared in (X.columns.difference(own), own):
        joined = X[:50].copy()
        joined[shared] = X.loc[[7] * 50, shared].set_axis(joined.index)
        candidates = joined.drop(columns=shared)
        for context in X.loc[7, shared].to_dict(), X.loc[7, shared], X.loc[[7], shared]:
            assert_allclose(
                model.score_candidates(context, candidates), scores(model, joined), atol=1e-5
            )
    with pytest.raises(ValueError, match="Missing: 'ad'"):
        model.score_candidates({"price": 1, "advertiser": "a"}, candidates)


def test_wide_deep_chooses_crosses_and_columns(split_log):
    X, y, _, _ = split_log
    assert ("advertiser", "platform") in quick(WideDeepClassifier).fit(X, y).crosses_
    crosses = [("interests", "advertiser"), ("platform", "price", "position")]
    model = quick(
        WideDeepClassifier, crosses=crosses, wide_columns=["site"], deep_columns=["ad", "age"]
    ).fit(X, y)
    names = np.array(model.encoder_.field_names_)
    assert model.crosses_ == crosses
    assert set(names[model.fields_[model.encoded_coef_[0] != 0]]) == {
        "site",
        *map(" & ".join, crosses),
    }
    assert_array_equal(scores(model, X.assign(user="nobody")), scores(model, X))
