"""Losses for rates and counts, offsets, scorers, callbacks, and options in combination."""

import itertools
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.dtypes import StringDType
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance, roc_auc_score
from support import CLASSIFIERS, LIBRARIES, REGRESSORS, over, quick, scores, small

import skctr
from skctr import FFMClassifier, FieldEncoder, FMClassifier, FMRegressor, LRClassifier, LRRegressor


@pytest.fixture(scope="module")
def cells():
    """Cells of a report, with their impressions and their true log odds."""
    rng = np.random.default_rng(0)
    site, ad = rng.integers([30, 60], size=(3000, 2)).T
    odds = rng.normal(0, 0.5, 30)[site] + rng.normal(0, 0.5, 60)[ad] - 3
    X = pd.DataFrame({"site": site, "ad": ad}).astype("category")
    return X, rng.integers(1, 200, 3000), odds


@pytest.mark.parametrize("solver", ["lbfgs", "trust-region"])
def test_rates_and_counts_match_scikit_learns_exact_solvers(solver):
    rng = np.random.default_rng(0)
    X, views = sparse.random(300, 8, 0.5, "csr", random_state=0), rng.integers(1, 50, 300)
    clicks = rng.binomial(views, expit(X @ rng.normal(size=8) - 1))
    ours = LRRegressor(loss="log_loss", solver=solver, alpha=1e-3, tol=1e-6)
    theirs = LogisticRegression(C=1 / (1e-3 * views.sum()), tol=1e-10).fit(
        sparse.vstack([X, X]), np.repeat([1, 0], 300), np.append(clicks, views - clicks)
    )
    ours.fit(X, clicks / views, views)
    assert_allclose(ours.predict(X), theirs.predict_proba(X)[:, 1], atol=1e-4)
    ours.set_params(loss="poisson").fit(X, clicks)
    theirs = PoissonRegressor(alpha=1e-3, tol=1e-10).fit(X, clicks)
    assert_allclose([*ours.coef_, ours.intercept_], [*theirs.coef_, theirs.intercept_], atol=1e-3)


@over(REGRESSORS)
def test_rates_weighted_by_impressions(kind, cells):
    X, views, odds = cells
    rates = np.random.default_rng(1).binomial(views, expit(odds)) / views
    model = small(kind, loss="log_loss", max_iter=12).fit(X, rates, views)
    assert np.abs(model.predict(X) / expit(odds) - 1).mean() < 0.1


@pytest.mark.parametrize("scale", [0.01, 1, 1000])
@over(REGRESSORS[:4])
def test_counts_with_an_exposure(kind, scale, cells):
    X, views, odds = cells
    X, means = X.assign(log_views=np.log(views)), scale * views * np.exp(odds) * 10
    model = small(kind, loss="poisson", offset="log_views")
    counts = np.random.default_rng(1).poisson(means)
    predictions = model.fit(X, counts).predict(X)
    baseline = views * counts.sum() / views.sum()
    assert mean_poisson_deviance(means, predictions) < 0.25 * mean_poisson_deviance(means, baseline)
    doubled = X.assign(log_views=np.log(2 * views))
    assert_allclose(model.predict(doubled), 2 * predictions, rtol=1e-5)


@over([FMClassifier, FMRegressor, CLASSIFIERS[4]])
def test_an_offset_is_added_and_not_learned_from(kind, log, tmp_path):
    X, y = log[0].assign(prior=log[0]["position"] * -0.2), log[1]
    model = quick(kind, offset="prior").fit(X, y).partial_fit(X, y)
    assert "prior" not in model.encoder_.kinds_
    assert_allclose(scores(model, X.assign(prior=X["prior"] + 1)), scores(model, X) + 1)
    row = X.iloc[3].to_dict()
    assert_allclose(scores(model, row), scores(model, X)[3], rtol=1e-6)
    for own in ["ad"], ["ad", "prior"]:
        context = {name: cell for name, cell in row.items() if name not in own}
        assert_allclose(model.score_candidates(context, X[own][3:4]), scores(model, row), atol=1e-5)
    with pytest.raises(ValueError, match="'prior', must hold a finite number"):
        model.predict(X.assign(prior=np.nan))


def test_targets_outside_a_losss_range_are_refused(cells):
    for loss, y in ("log_loss", cells[1]), ("poisson", cells[2]):
        with pytest.raises(ValueError, match="needs targets"):
            FMRegressor(loss=loss).fit(cells[0], y)


@over([FMClassifier, CLASSIFIERS[4]])
def test_scoring_decides_when_to_stop(kind, log):
    X, y = log

    def fitted(scoring):
        return small(kind, scoring=scoring).fit(X[:1000], y[:1000], X_val=X[1000:], y_val=y[1000:])

    model = fitted("roc_auc")
    expected = roc_auc_score(y[1000:], model.decision_function(X[1000:]))
    assert model.history_["validation_score"].count(pytest.approx(expected, abs=1e-5))
    checks = itertools.count(1)
    assert fitted(lambda *_: 1.0).n_iter_ < fitted(lambda *_: next(checks)).n_iter_


@over([*CLASSIFIERS, FMRegressor])
def test_a_callback_sees_the_model_and_can_stop_the_fit(kind, log):
    seen = []

    def stop_at_three(checkpoint):
        seen.append((checkpoint, checkpoint.get_model()))
        return checkpoint.epoch >= 3

    model = small(kind).fit(*log, callback=stop_at_three)
    assert [own.validation_loss for own, _ in seen] == model.history_["validation_loss"]
    assert model.n_iter_ == len(seen) == 3
    assert_allclose(scores(model, log[0]), scores(seen[-1][1], log[0]), atol=1e-5)


@over([LRClassifier, FFMClassifier])
def test_a_checkpoint_scores_new_ids_as_the_final_model_does(kind):
    rng = np.random.default_rng(0)
    n_visits = rng.choice([1, 20], size=600)
    customers = np.repeat(np.arange(600), n_visits)
    y = rng.random(len(customers)) < np.where(n_visits[customers] == 1, 0.8, 0.1)
    X = pd.DataFrame({"customer": customers.astype(str), "page": "home"})
    new_customer = pd.DataFrame({"customer": ["new"], "page": ["home"]})
    chances = []

    def record(checkpoint):
        chances.append(checkpoint.get_model().predict_proba(new_customer)[0, 1])

    watched = small(kind).fit(X, y, groups=customers, callback=record)
    assert_allclose(chances, y.mean(), atol=0.05)
    assert_array_equal(scores(watched, X), scores(small(kind).fit(X, y, groups=customers), X))


def test_verbose_shows_one_labelled_bar(log, capsys):
    small(FFMClassifier, verbose=1).fit(*log)
    shown = capsys.readouterr().err
    assert shown.count("\n") == 1
    assert "FFMClassifier" in shown


def test_labels_of_numpys_string_type(log):
    labels = np.array(["no", "yes"], StringDType())[log[1]]
    assert quick(LRClassifier).fit(log[0], labels).classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize("seed", range(24))
def test_options_in_combination(seed, split_log):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    n_rows, kind = pick(60, 1500, 9000), CLASSIFIERS[seed % len(CLASSIFIERS)]
    rows = np.sort(rng.choice(20_000, n_rows + 2000, replace=False))
    X, y = split_log[0].iloc[rows], split_log[1][rows]
    y = pick(y, y + (X["position"] == 1).to_numpy())
    form = pick(*LIBRARIES.values(), FieldEncoder().fit(X).transform)
    new = np.isin(np.arange(len(y)), rng.choice(len(y), 2000, replace=False))
    options = {
        "sample_weight": pick(None, rng.integers(0, 6, n_rows), rng.lognormal(size=n_rows)),
        **pick({}, {"X_val": form(X[new]), "y_val": y[new]}, {"groups": X["user"][~new]}),
    }
    model = small(kind, max_iter=6, n_jobs=pick(1, 2), warm_start=pick(False, True))
    model.set_params(class_weight=pick(None, "balanced", {1: 3}), alpha=pick("auto", "auto", 1e-3))
    for _ in range(1 + model.warm_start):
        model.fit(form(X[~new]), y[~new], **options)
    chances = model.predict_proba(form(X[new]))

    # Class weights move the probabilities on purpose, so they are divided out.
    totals = np.bincount(y[~new], options["sample_weight"])
    if model.class_weight == "balanced":
        chances *= totals
    elif model.class_weight:
        chances[:, 1] /= model.class_weight[1]
    chances /= chances.sum(axis=1, keepdims=True)
    constant = np.tile(totals / totals.sum(), (len(chances), 1))
    least_gain = {60: -0.06, 1500: -0.02, 9000: 0.01}[n_rows]  # few rows can only mislead
    assert log_loss(y[new], chances) < log_loss(y[new], constant) - least_gain
    if n_rows > 60:
        assert roc_auc_score(y[new] == 0, chances[:, 0]) > 0.58


def test_serving_while_learning(tmp_path):
    rng = np.random.default_rng(0)
    ids = np.arange(24)[:, None] * 1000 + rng.integers(1000, size=(24, 4000))
    chunks = [pd.DataFrame({"user": own, "ad": own % 7}).astype("category") for own in ids]
    y = rng.integers(2, size=4000)
    model = small(FFMClassifier).partial_fit(chunks[0], y)
    learners = [
        threading.Thread(target=lambda own=own: [model.partial_fit(X, y) for X in own])
        for own in (chunks[1::2], chunks[2::2])
    ]
    for learner in learners:
        learner.start()
    while any(learner.is_alive() for learner in learners):
        assert np.abs(model.predict_proba(chunks[model.n_iter_ - 1][:300]) - 0.5).max() < 0.3
        skctr.save(model, tmp_path / "model")
        skctr.load(tmp_path / "model")
    assert model.n_iter_ == 24
    skctr.save(model, tmp_path / "model")
    assert_array_equal(scores(skctr.load(tmp_path / "model"), chunks[5]), scores(model, chunks[5]))


def test_scoring_sees_the_held_rows_of_an_arrow_batch(log):
    X, y = log
    batch = LIBRARIES["arrow"](X).combine_chunks().to_batches()[0]
    histories = [
        quick(LRClassifier, scoring="roc_auc").fit(rows, y).history_ for rows in (X, batch)
    ]
    assert_allclose(*(history["validation_score"] for history in histories))
