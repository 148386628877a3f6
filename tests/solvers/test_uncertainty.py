"""`return_std` against exact posteriors, against draws, and against the truth of generated logs."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from support import NETWORKS, SHALLOW, over, quick, small

from skctr import (
    CTRBoostClassifier,
    FFMRegressor,
    FMRanker,
    FMRegressor,
    LRClassifier,
    LRRegressor,
    load,
    save,
)
from skctr.inspection import learned_priors

N_ADS, N_SITES = 3000, 300


def ads_and_sites(n_rows, pair_std, rng):
    """Return a long-tailed log, and rows to ask about, each with its true score."""
    ad_weights, site_weights = rng.normal(0, 0.7, 2 * N_ADS), rng.normal(0, 0.4, N_SITES)
    ad_factors, site_factors = (rng.normal(0, pair_std, (n, 2)) for n in (2 * N_ADS, N_SITES))

    def rows(ads):
        sites = rng.integers(N_SITES, size=len(ads))
        truth = ad_weights[ads] + site_weights[sites] - 1
        truth += (ad_factors[ads] * site_factors[sites]).sum(axis=1)
        ids = {"ad": ads, "site": sites, "hour": rng.integers(50, size=len(ads))}
        return pd.DataFrame(ids).astype(str).radd("k"), truth

    ads = (N_ADS ** rng.random(n_rows) ** 0.5).astype(int)
    counts = np.bincount(ads, minlength=2 * N_ADS)
    sorts = {"frequent": counts >= 30, "rare": (counts > 0) & (counts < 10), "unseen": counts == 0}
    asked = {name: rows(rng.choice(np.flatnonzero(mask), 3000)) for name, mask in sorts.items()}
    return *rows(ads), asked


def coverages(kind, n_fitted, pair_std, seed, n_rows=40_000, level=0.0):
    """Fit the first rows, and stream the others."""
    rng = np.random.default_rng(seed)
    X, truth, asked = ads_and_sites(n_rows, pair_std, rng)
    model = small(kind)
    classifies = hasattr(model, "predict_proba")
    noise = rng.logistic(size=n_rows) if classifies else rng.normal(size=n_rows)
    y = truth + level + noise > 0 if classifies else truth + level + noise
    if n_fitted:
        model.fit(X[:n_fitted], y[:n_fitted])
    for start in range(n_fitted, n_rows, 4000):
        model.partial_fit(X[start : start + 4000], y[start : start + 4000])
    found = {}
    for name, (rows, expected) in asked.items():
        ask = model.decision_function if classifies else model.predict
        scores, stds = ask(rows, return_std=True)
        found[name] = float(np.mean(np.abs(scores - level - expected) < 1.645 * stds))
    return found


@pytest.mark.parametrize("n_fitted", [40_000, 20_000, 0])
@over([*SHALLOW, LRRegressor, FMRegressor])
def test_ninety_percent_intervals_cover_the_true_score(kind, n_fitted):
    pair_std = 0.0 if "LR" in kind.__name__ else 0.4
    shares = pd.DataFrame([coverages(kind, n_fitted, pair_std, seed) for seed in range(2)]).mean()
    assert shares.round(2).between(0.84, 0.97).all()


def test_the_intervals_hold_with_a_hundred_clicks():
    shares = coverages(LRClassifier, 20_000, 0.0, seed=0, n_rows=20_000, level=-4.6)
    assert all(0.84 < share < 0.97 for share in shares.values())


def test_a_new_id_is_as_uncertain_wherever_the_known_ones_keep_their_effects():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"ad": rng.integers(100, size=4000), "site": "s"}).astype("category")
    y = rng.normal(size=100)[X["ad"]] + rng.normal(size=4000)
    model = quick(FMRegressor).fit(X, y)
    moved = copy.deepcopy(model)
    table = moved.state_.models[0].table
    is_ad = moved.state_.encoding.space.fields == 0
    table.vectors[:] = 0
    table.vectors[: len(is_ad), 0, 0] = np.where(is_ad, table.weights[: len(is_ad)], 1)
    table.weights[: len(is_ad)] *= ~is_ad
    before, after = (m.predict({"ad": -5, "site": "s"}, return_std=True)[1] for m in (model, moved))
    assert 0.8 < before < 1.3
    assert 0.8 * before < after


def test_the_logistic_posterior_matches_one_found_by_quadrature():
    """With one column, each id's exact posterior is an integral over its one weight."""
    rng = np.random.default_rng(0)
    ids = rng.integers(1000, size=20_000)
    y = rng.logistic(size=len(ids)) < rng.normal(-1, 0.8, 1000)[ids]
    X = pd.DataFrame({"id": ids, "row": rng.integers(2, size=len(ids))}).astype("category")
    model = LRClassifier(random_state=0).fit(X, y)
    prior_std = learned_priors(model).loc[("id", "level"), "weight_std"]
    assert 0.8 < prior_std < 0.8 * 2**0.5  # a classifier halves the rule's precision

    grid = np.linspace(-6, 4, 501)
    clicks, misses = np.bincount(ids, y)[:, None], np.bincount(ids, ~y)[:, None]
    density = expit(grid) ** clicks * expit(-grid) ** misses * np.exp(-((grid + 1) ** 2) / 1.28)
    density /= density.sum(axis=1, keepdims=True)
    means = density @ grid
    exact_stds = np.sqrt(density @ grid**2 - means**2)
    scores, stds = model.decision_function(X, return_std=True)
    assert np.sqrt(np.mean((scores - means[ids]) ** 2)) < 0.25 * exact_stds.mean()
    assert_allclose(np.quantile(stds / exact_stds[ids], [0.05, 0.95]), 1, atol=0.15)


@over([FMRegressor, FFMRegressor])
def test_the_variance_of_pairs_is_that_of_drawn_factors(kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.choice(list("xyz"), 300), "tags": [["p", "q"], ["q"]] * 150})
    state = quick(kind, n_factors=4).fit(X, rng.normal(size=300)).state_
    (model,), rows = state.models, state.encoding.encode(X[:2])
    table = model.table
    means = rng.normal(0, 0.5, table.vectors.shape)
    variances = rng.uniform(0.05, 0.3, means.shape)
    drawn = []
    for _ in range(4000):
        table.vectors[:] = rng.normal(means, variances**0.5)
        drawn.append(model.row_term.scores(table, rows))
    table.vectors[:] = means
    by_entry = model.row_term.entry_variances(table, rows, variances[rows.features])
    assert_allclose(np.add.reduceat(by_entry, rows.offsets[:-1]), np.var(drawn, axis=0), rtol=0.1)


def test_candidates_and_loaded_models_have_the_same_stds(log, tmp_path):
    X, y = log
    model = quick(SHALLOW[1]).fit(X, y + (X["position"] == 1))
    context, candidates = X.iloc[:1].drop(columns="ad"), X[["ad"]][:50]
    expected = model.decision_function(context.merge(candidates, "cross"), return_std=True)
    assert expected[1].shape == (50, 3)
    save(model, tmp_path / "model")
    found = load(tmp_path / "model").score_candidates(context, candidates, return_std=True)
    assert_allclose(found, expected, atol=1e-4)
    save(model, tmp_path / "model", training_state=False)
    with pytest.raises(ValueError, match="without its training state"):
        load(tmp_path / "model").decision_function(X, return_std=True)


@pytest.mark.parametrize(
    "model",
    [
        quick(NETWORKS[1]),
        quick(LRClassifier, alpha=1e-3),
        CTRBoostClassifier(max_trees=0),
        quick(FMRanker, query="user", document="ad"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_without_a_posterior_says_so(model, log):
    X, y = log[0][["user", "ad"]], log[1]
    with pytest.raises(ValueError, match="no posterior"):
        model.fit(X, y).score_candidates({"user": X["user"][0]}, X[["ad"]], return_std=True)


def clicks_earned(explores, seed):
    """Show an ad to each of 300 visitors a day, and learn from them. Each day brings a new ad."""
    rng = np.random.default_rng(seed)
    rates = expit(rng.normal(-2, 0.8, 40))
    ads = pd.DataFrame({"ad": np.arange(40)}).astype(str).radd("ad")
    model, shown, earned = LRClassifier(random_state=0), rng.integers(5, size=300), 0.0
    for n_ads in range(6, 41):
        devices = rng.choice(["phone", "desktop"], 300)
        model.partial_fit(ads.iloc[shown].assign(device=devices), rng.random(300) < rates[shown])
        scores = model.score_candidates({"device": "phone"}, ads[:n_ads], return_std=explores)
        scores, stds = scores if explores else (scores, 0)
        shown = rng.normal(scores, stds, (300, n_ads)).argmax(axis=1)
        earned += rates[shown].sum()
    return earned


def test_thompson_sampling_earns_more_clicks_than_the_greedy_choice():
    sampled, greedy = (
        sum(clicks_earned(explores, seed) for seed in range(12)) for explores in (True, False)
    )
    assert sampled > 1.05 * greedy
