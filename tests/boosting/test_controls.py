"""Validation rows, scorers, callbacks, losses, constraints and updates."""

import numpy as np
import pandas as pd
import pytest
from boosting_logs import assert_it_serves, assert_onnx_agrees, clicks, quick, three_way
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.metrics import log_loss, mean_tweedie_deviance, roc_auc_score
from support import loss, scores

import skctr
from skctr import (
    CTRBoostClassifier,
    CTRBoostRegressor,
    FieldEncoder,
    FMClassifier,
    LRClassifier,
    WideDeepClassifier,
)


def auctions(n_rows, seed=0):
    """Return rows and log odds that rise with the bid, and fall with the slot but for a bump."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"site": rng.integers(20, size=n_rows), "age": rng.normal(size=n_rows)})
    X["bid"] = rng.lognormal(size=n_rows)
    X["slot"] = rng.integers(1, 6, size=n_rows)
    odds = np.log(X["bid"]) * (0.3 + 2 * (X["age"] > 0)) + np.sin(X["site"]) - X["slot"] / 3
    odds += 0.8 * (X["slot"] == 3)
    return X.astype({"site": str}), odds.to_numpy()


def test_validation_rows_are_scored_as_the_fitted_model_scores_them():
    X, odds = auctions(4000)
    y = clicks(odds)
    weights = np.random.default_rng(0).random(1000)
    validation = {"X_val": X[3000:], "y_val": y[3000:], "sample_weight_val": weights}
    model = quick(max_crosses=0).fit(X[:3000], y[:3000], **validation)
    assert model.n_trees_ and model.validation_["held_out"] == "X_val"
    for stage, fitted in ("first_stage", model.estimator_), ("trees", model):
        expected = log_loss(y[3000:], fitted.predict_proba(X[3000:]), sample_weight=weights)
        assert model.validation_losses_[stage] == pytest.approx(expected, abs=1e-5)


def test_validation_rows_can_veto_a_cross():
    X, odds = three_way(3000)
    y = clicks(odds)
    assert not quick().fit(X, y, X_val=X[:1000], y_val=y[1000:2000]).crosses_


def test_a_scorer_sees_a_model_that_has_not_met_its_rows():
    """Most of what could be known of a row here is its own label, through its user."""
    X, odds = auctions(3000)
    X["user"] = (np.arange(3000) // 2).astype(str)
    y = clicks(odds)
    first = LRClassifier(alpha=0.0, max_iter=4, early_stopping=False)
    model = quick(estimator=first, scoring="roc_auc", max_trees=10).fit(X, y)
    new, new_odds = auctions(3000, seed=1)
    expected = roc_auc_score(clicks(new_odds, 2), model.decision_function(new.assign(user="new")))
    assert model.history_["validation_score"] == [pytest.approx(expected, abs=0.03)]


def test_a_scorer_decides_when_the_trees_stop():
    X, odds = auctions(1500)
    model = quick(CTRBoostRegressor, max_trees=400, learning_rate=0.01, max_depth=2)
    model.set_params(scoring=lambda estimator, X, y: -estimator.n_trees_)
    model.fit(X[:1200], odds[:1200], X_val=X[1200:], y_val=odds[1200:])
    assert model.history_["epoch"][-1] == 80
    assert (np.diff(model.history_["validation_loss"]) < 0).all()


def test_a_callback_gets_the_best_model_and_ends_the_fit():
    X, odds = auctions(3000)
    y = clicks(odds)
    models = []

    def report(checkpoint):
        models.append(checkpoint.get_model())
        return checkpoint.epoch == 20

    model = quick(max_trees=200).fit(X, y, callback=report)
    assert model.history_["epoch"] == [10, 20] and model.n_trees_
    assert_array_equal(scores(models[-1], X), scores(model, X))


@pytest.mark.parametrize("quantile", [None, 0.9])
def test_quantiles_follow_the_spread_and_ignore_outliers(quantile, tmp_path):
    X, odds = auctions(6000)
    rng = np.random.default_rng(1)
    spread = np.where(X["age"] > 0, 2.0, 0.5)
    y = odds + spread * rng.normal(size=6000)
    y[::500] = 1e6
    name = "quantile" if quantile else "absolute_error"
    model = quick(CTRBoostRegressor, loss=name, quantile=quantile, learning_rate=0.2)
    model.fit(X[:5000], y[:5000])
    expected = odds + spread * stats.norm.ppf(quantile or 0.5)
    # One shift for all the rows would miss the upper quantile by 0.96.
    assert np.abs(model.predict(X) - expected)[5000:].mean() < 0.45
    assert np.mean(y[5000:] < model.predict(X[5000:])) == pytest.approx(quantile or 0.5, abs=0.04)
    assert_it_serves(model, X[:50], tmp_path)


@pytest.mark.parametrize(("n_rows", "max_trees"), [(50, 40), (1000, 0)])
def test_a_quantile_needs_no_trees(n_rows, max_trees):
    X, _ = auctions(n_rows)
    y = np.random.default_rng(1).exponential(size=n_rows)
    model = quick(CTRBoostRegressor, loss="quantile", quantile=0.9, max_trees=max_trees).fit(X, y)
    assert np.mean(y <= model.predict(X)) == pytest.approx(0.9, abs=0.03)


def test_tweedie_finds_the_mean_of_amounts_that_are_often_zero(tmp_path):
    X, odds = auctions(6000)
    X["log_days"] = np.random.default_rng(1).normal(size=6000) / 2
    rng = np.random.default_rng(2)
    means = 30 * np.exp(odds / 2 + X["log_days"])
    y = rng.gamma(rng.poisson(means**0.5 / 4), 4 * means**0.5)
    model = quick(CTRBoostRegressor, loss="tweedie", offset="log_days", learning_rate=0.2).fit(X, y)
    errors = [
        mean_tweedie_deviance(means, m.predict(X), power=1.5) for m in (model, model.estimator_)
    ]
    assert errors[0] < 0.8 * errors[1]
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.07)
    assert_it_serves(model, X[:50], tmp_path, np.log)


def test_the_trees_keep_the_total_of_rare_amounts():
    new_rows, _ = auctions(20_000, seed=99)
    ratios = []
    for seed in range(6):
        X, odds = auctions(6000, seed)
        y = clicks(odds / 2 - 3, seed + 10) * np.random.default_rng(seed + 20).lognormal(size=6000)
        model = CTRBoostRegressor(loss="tweedie", random_state=0).fit(X, y)
        if model.n_trees_:
            ratios.append(model.predict(new_rows).sum() / model.estimator_.predict(new_rows).sum())
    assert len(ratios) >= 3
    assert np.mean(ratios) == pytest.approx(1, abs=0.04)


def test_the_total_follows_a_constrained_number_that_rose_lately():
    rng = np.random.default_rng(0)
    minutes = np.arange(24_000)
    X = pd.DataFrame({"time": pd.Timestamp("2024-01-01") + pd.to_timedelta(5 * minutes, "min")})
    X["ad"] = rng.integers(50, size=24_000).astype(str)
    X["bid"] = rng.lognormal(1.5 * (minutes > 14_000), 0.7)
    means = X["bid"].clip(upper=8).to_numpy()
    model = CTRBoostRegressor(loss="poisson", monotonic_cst={"bid": 1}, random_state=0)
    model.fit(X[:20_000], rng.poisson(means[:20_000]))
    assert model.predict(X[20_000:]).sum() == pytest.approx(means[20_000:].sum(), rel=0.1)


def assert_monotonic(model, X):
    for column, sign in model.monotonic_cst.items():
        values = np.unique([-3, 0, *X[column][:40], 1e6])
        grid = X.loc[np.repeat(X.index[:40], len(values))].assign(**{column: np.tile(values, 40)})
        changes = sign * np.diff(scores(model, grid).reshape(40, -1))
        assert changes.min() >= 0 and changes.sum(axis=1).mean() > 0.5


@pytest.mark.parametrize(
    "first",
    [FMClassifier(3, max_iter=3), WideDeepClassifier(hidden_layer_sizes=(8,), max_iter=2)],
    ids=["fm", "network"],
)
def test_constraints_hold_exactly_through_every_stage_and_an_update(first, tmp_path):
    X, odds = auctions(5000)
    y = clicks(odds)
    X.loc[::50, "bid"] = np.nan
    encoder = FieldEncoder(crosses=[("site", "bid"), ("slot", "age")])
    model = quick(estimator=first, encoder=encoder, monotonic_cst={"bid": 1, "slot": -1})
    model.fit(X[:4000], y[:4000])
    new = X[4000:].dropna()
    assert_monotonic(model, new)
    assert (
        loss(model, X[4000:], y[4000:]) < log_loss(y[4000:], stats.logistic.cdf(odds[4000:])) + 0.04
    )
    assert_monotonic(model.partial_fit(X[4000:], y[4000:]), new)
    assert_it_serves(model, X[:60], tmp_path)


def test_constraints_by_position_skip_the_offset_and_may_cover_every_column():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    y = X[:, 0] - X[:, 1] + np.sin(4 * X[:, 1])
    model = quick(CTRBoostRegressor, offset=0, monotonic_cst=[0, -1]).fit(X, y)
    changes = np.diff(model.predict(np.column_stack([np.zeros(200), np.linspace(-3, 3, 200)])))
    assert changes.max() <= 0 and changes.sum() < -3


@pytest.mark.parametrize(("n_rows", "shift"), [(50, 1), (1500, -5)], ids=["few rows", "few clicks"])
def test_a_monotonic_column_is_used_where_little_can_validate(n_rows, shift):
    X, _ = auctions(n_rows)
    y = clicks(2 * np.log(X["bid"]) + shift)
    model = CTRBoostClassifier(monotonic_cst={"bid": 1}, random_state=0).fit(X, y)
    assert np.mean(scores(model, X.assign(bid=10.0)) - scores(model, X.assign(bid=0.2))) > 0.3


def test_a_graph_agrees_where_a_crossed_and_constrained_number_is_zero():
    X, odds = auctions(2000)
    X.loc[::3, "bid"] = 0.0
    encoder = FieldEncoder(crosses=[("site", "bid")])
    model = quick(encoder=encoder, monotonic_cst={"bid": 1}).fit(X, clicks(odds))
    assert_onnx_agrees(model, X[:60])


def test_a_median_reaches_a_small_segment_of_large_amounts():
    X, _ = auctions(5000)
    is_large = X["site"] == "0"
    y = np.where(is_large, 1000, 10) + np.random.default_rng(1).normal(size=5000)
    model = CTRBoostRegressor(loss="absolute_error", random_state=0).fit(X, y)
    assert model.predict(X[is_large]).mean() == pytest.approx(1000, rel=0.1)
    assert model.predict(X[~is_large]).mean() == pytest.approx(10, rel=0.02)


def test_tweedie_updates_keep_the_mean():
    X, odds = auctions(12_000)
    rng = np.random.default_rng(2)
    y = rng.gamma(rng.poisson(np.exp(odds / 2) / 2), 20)
    model = quick(CTRBoostRegressor, loss="tweedie", learning_rate=0.1, max_trees=200)
    for rows in np.split(np.arange(12_000), [4000, 6000, 8000, 10_000]):
        model.partial_fit(X.iloc[rows], y[rows])
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.1)


def test_a_stream_of_tiny_chunks_learns_a_monotonic_column(tmp_path):
    X, odds = auctions(600)
    y = clicks(odds)
    model = quick(monotonic_cst={"bid": 1}, max_trees=200)
    for rows in np.split(np.arange(600), [20, 50, 100, 300]):
        model.partial_fit(X.iloc[rows], y[rows])
    assert_monotonic(model, X)
    assert_it_serves(model, X[:20], tmp_path)


def test_updates_learn_new_ids_and_new_cells(tmp_path):
    """Half of the ads are new after the first day, and only a cross can hold their effects."""
    rng = np.random.default_rng(0)
    effects = 2 * rng.normal(size=(40, 10))

    def day(n_ads, seed):
        ads, sites = rng.integers([n_ads, 10], size=(3000, 2)).T
        X = pd.DataFrame({"ad": ads, "site": sites})
        return X.astype(str).assign(price=rng.random(3000) * n_ads), clicks(
            effects[ads, sites], seed
        )

    days = [day(n_ads, seed) for seed, n_ads in enumerate([20, 40, 40, 40, 40])]
    test = days.pop()
    model = quick().partial_fit(*days[0])
    stale = loss(model, *test)
    for X, y in days[1:]:
        skctr.save(model, tmp_path / "model")
        model.partial_fit(X, y)
        loaded = skctr.load(tmp_path / "model").partial_fit(X, y)
        assert_array_equal(scores(loaded, test[0]), scores(model, test[0]))
    refitted = quick().fit(pd.concat([X for X, _ in days]), np.hstack([y for _, y in days]))
    refits_gain = stale - loss(refitted, *test)
    assert stale - loss(model, *test) > 0.8 * refits_gain > 0.08
    assert_it_serves(model, test[0][:50], tmp_path)

    (cross, *_) = model.state_.later.memory.crosses
    counts = pd.concat([X for X, _ in days]).value_counts(["ad", "site"])
    assert_allclose(np.sort(cross.totals[:, 0]), np.sort(counts))


def test_a_failed_update_changes_nothing(monkeypatch):
    X, odds = three_way(2000)
    model = quick().fit(X, clicks(odds))
    before = scores(model, X)
    monkeypatch.delattr("skctr._boosting.ensemble.Ensemble.updated")
    with pytest.raises(AttributeError, match="updated"):
        model.partial_fit(X.assign(user="1000" + X["user"]), clicks(-odds))
    assert_array_equal(scores(model, X), before)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "quantile"}, "both loss"),
        ({"quantile": 0.9}, "both loss"),
        ({"power": 1.2}, "only to loss"),
        ({"loss": "tweedie", "power": 2.5}, "power of CTRBoostRegressor"),
        ({"loss": "tweedie"}, "'tweedie' needs targets of at least 0"),
        ({"monotonic_cst": {"bid": 2}}, "-1, 0 and 1"),
        ({"monotonic_cst": [1, 0]}, "X has 4 columns"),
        ({"monotonic_cst": {"bids": 1}}, "monotonic_cst"),
        ({"monotonic_cst": {"site": 1}}, "Cannot read column 'site'"),
        ({"monotonic_cst": {"bid": -1}, "offset": "bid"}, "rises with the offset"),
        ({"monotonic_cst": {"bid": 1}, "encoder": FieldEncoder(kinds={"bid": "ids"})}, "kinds="),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(params, message):
    X, odds = auctions(100)
    with pytest.raises(ValueError, match=message):
        quick(CTRBoostRegressor, **params).fit(X.assign(site="s" + X["site"]), odds)


def test_constraints_and_updates_refuse_what_they_cannot_hold():
    X, odds = auctions(100)
    with pytest.raises(ValueError, match="two classes"):
        CTRBoostClassifier(monotonic_cst={"bid": 1}).fit(X, X["slot"])
    with pytest.raises(ValueError, match="sparse"):
        CTRBoostClassifier(monotonic_cst=[1]).fit(sparse.csr_array(X[["bid"]]), odds > 0)
    model = quick().fit(X, odds > 0)
    with pytest.raises(ValueError, match="cannot be added to a fitted model"):
        model.set_params(monotonic_cst={"bid": 1}).partial_fit(X, odds > 0)
    model = CTRBoostRegressor(loss="quantile", quantile=0.9, max_trees=4).fit(X, odds)
    with pytest.raises(ValueError, match="cannot update"):
        model.partial_fit(X, odds)
    model = quick(estimator=LRClassifier(solver="lbfgs", alpha=0.1)).fit(X, odds > 0)
    assert not hasattr(model, "partial_fit")


def test_a_loaded_model_grows_the_same_further_trees(tmp_path):
    X, odds = auctions(3000)
    y = np.sign(odds) + np.random.default_rng(0).normal(0, 0.3, len(X))
    model = CTRBoostRegressor(random_state=0).fit(X[:2000], y[:2000])
    n_trees = model.n_trees_
    skctr.save(model, tmp_path / "model")
    updated = [
        each.partial_fit(X[2000:], y[2000:]) for each in (model, skctr.load(tmp_path / "model"))
    ]
    assert 0 < n_trees < model.n_trees_
    assert_array_equal(*(each.predict(X) for each in updated))
