import pickle

import numpy as np
import pandas as pd
import pytest
from boosting_logs import assert_onnx_agrees, clicks, quick, three_way
from every_kind import CROSSES, KINDS, every_kind
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GroupKFold, TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import constant_loss, loss, scores

import skctr
from skctr import (
    CTRBoostClassifier,
    CTRBoostRegressor,
    FieldEncoder,
    FMClassifier,
    FMRegressor,
    LRClassifier,
    WideDeepClassifier,
)
from skctr._boosting.first_stage import cross_fit
from skctr._boosting.fitting import LaterFit
from skctr._boosting.stages import Role
from skctr._fitting import boosted
from skctr._solvers.calibration import Calibration
from skctr.inspection import explain, field_importances


@parametrize_with_checks(
    [quick(kind, max_trees=10, max_crosses=1) for kind in (CTRBoostClassifier, CTRBoostRegressor)],
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_defaults_find_a_pure_three_way_effect():
    (X, odds), (X_test, test_odds) = three_way(5000), three_way(5000, seed=2)
    model = CTRBoostClassifier(random_state=0).fit(X, clicks(odds))
    (best, gain), *_ = model.crosses_.items()
    assert best == ("a", "b", "d") and gain > 500
    assert np.abs(model.predict_proba(X_test)[:, 1] - expit(test_odds)).mean() < 0.05
    assert model.validation_losses_["crosses"] < model.validation_losses_["first_stage"] - 0.1


def test_how_often_a_pair_occurs_is_found():
    rng = np.random.default_rng(0)
    pairs = np.append(np.arange(3000), np.repeat(np.arange(3000, 3600), 5))
    cells = rng.permutation(200 * 200)[pairs]
    X = pd.DataFrame({"user": cells // 200, "item": cells % 200}).astype(str)
    model = quick().fit(X, clicks(np.where(pairs < 3000, -1, 1)))
    assert next(iter(model.crosses_)) == ("count(user, item)",)


def test_trees_learn_a_boundary_between_numbers():
    X = np.random.default_rng(0).normal(size=(6000, 3))
    y = np.hypot(X[:, 0] - X[:, 1], X[:, 2]) < 1.3
    model = quick(max_crosses=0, max_trees=100).fit(X[:5000], y[:5000])
    assert model.n_trees_ and not model.crosses_
    assert loss(model, X[5000:], y[5000:]) < 0.6 * loss(model.estimator_, X[5000:], y[5000:])


def test_trees_stay_apart_from_a_first_stage_that_is_mostly_noise():
    X = np.random.default_rng(0).normal(size=(2000, 30))
    y = X[:, 0] > 0
    first = FMClassifier(4, alpha=0.0, learning_rate=0.5, max_iter=4, early_stopping=False)
    (correction,) = quick(estimator=first, max_crosses=0).fit(X, y).state_.later.corrections
    nodes = correction.trees.nodes
    assert len(correction.trees)
    assert not np.isin(nodes.inputs[np.isfinite(nodes.thresholds)], correction.places.scores).any()


def spread_on_noise(copies, seed):
    """Return the standard deviation of the predictions, having checked their mean."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers([30, 300, 1500], size=(8000, 3))).astype(str)
    y, rows = (rng.random(8000) < 0.3).astype(int), np.arange(3000)
    repeats = {"none": 1, "all": 3, "some": rng.integers(1, 5, 3000), "clicks": 1 + 2 * y[rows]}
    rows = rng.permutation(np.repeat(rows, repeats[copies]))
    model = CTRBoostClassifier(max_trees=100, random_state=0).fit(X.iloc[rows], y[rows])
    chances = model.predict_proba(X[3000:])[:, 1]
    assert chances.mean() == pytest.approx(y[rows].mean(), abs=0.02)
    return chances.std()


@pytest.mark.parametrize("copies", ["none", "all", "some", "clicks"])
def test_noise_ends_at_the_constant(copies):
    # Now and then noise validates well by chance, and a little of it is kept.
    spreads = [spread_on_noise(copies, seed) for seed in range(3)]
    assert np.median(spreads) < 0.005
    assert max(spreads) < 0.05


def test_constant_columns_and_a_lone_click_leave_the_mean(log):
    for X, y in (np.ones((500, 2)), log[1][:500]), (log[0][:500], np.arange(500) == 7):
        model = CTRBoostClassifier(random_state=0).fit(X, y)
        assert not model.n_trees_ and not model.crosses_
        assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.1)


def test_the_stopping_rows_labels_reach_no_score_of_their_trial(monkeypatch):
    """Only the first stage's scores of the other folds may see them.

    The labels also steer the merging and the folds, so they are changed after those.
    """
    X, odds = three_way(3000)
    y = clicks(odds + X["c"] / 2)
    prepare = boosted.BoostedSpecification.prepare
    seen = []

    def with_flipped_labels(spec, *arguments):
        state, problem = prepare(spec, *arguments)
        held = problem.folding.folds == problem.folding.validating[0]
        problem.sample.y[held] ^= 1  # which the folds' fits of the first stage read
        problem.rowset.log.y[held] = problem.sample.y[held]
        problem.rowset.outcomes.targets[0] = problem.rowset.first_targets[0] = problem.sample.y
        return state, problem

    def with_the_first_scores(refit, folds, *arguments):
        fitted = first_fits.setdefault("fitted", again := cross_fit(refit, folds, *arguments))
        held = folds == folds.max()
        assert_array_equal(again.scores[:, held], fitted.scores[:, held])
        return fitted

    def recording(later, trials, choice):
        changes = trials[0].tree_changes(Role.STACKED)
        seen.append((trials[0].crossed, changes, trials[0].losses(changes).sum()))
        return 1.0

    first_fits = {}
    monkeypatch.setattr(boosted, "cross_fit", with_the_first_scores)
    monkeypatch.setattr(boosted, "fold_calibration", lambda *_: Calibration(1.0, np.zeros(1)))
    monkeypatch.setattr(LaterFit, "_is_clear_gain", lambda *_: True)
    monkeypatch.setattr(LaterFit, "_tree_share", recording)
    first = LRClassifier(alpha=1e-3, max_iter=3, early_stopping=False)
    model = quick(estimator=first, max_trees=20).fit(X, y)
    assert model.crosses_ and model.n_trees_
    monkeypatch.setattr(boosted.BoostedSpecification, "prepare", with_flipped_labels)
    model.fit(X, y)
    (*scores_before, loss_before), (*scores_after, loss_after) = seen
    assert_array_equal(scores_after, scores_before)
    assert loss_after > 2 * loss_before


def test_all_the_classes_share_their_crosses_and_learn_a_boundary():
    X, _ = three_way(5000)
    X[["u", "v"]] = np.random.default_rng(1).normal(size=(5000, 2))
    y = np.where(np.hypot(X["u"], X["v"] - X["u"]) < 1, 3, (X["a"] + X["b"] + X["d"]) % 3)
    model = quick(max_trees=60).fit(X[:4000], y[:4000])
    assert next(iter(model.crosses_)) == ("a", "b", "d")
    assert model.score(X[4000:], y[4000:]) > 0.95


@pytest.mark.parametrize("pairs_matter", [False, True])
def test_rare_cells_are_stored_only_where_they_help(pairs_matter, monkeypatch):
    monkeypatch.setattr(skctr._boosting.constants, "COMMON_CELLS", 100)
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(30, size=(6000, 2)), columns=list("ab"))
    odds = 2 * rng.normal(size=(30, 30))[X["a"], X["b"]] * pairs_matter
    X = X.astype(str).assign(u=rng.normal(size=6000), v=rng.normal(size=6000))
    model = quick(max_crosses=0).fit(X, clicks(odds + X["u"] * X["v"]))
    n_cells = np.diff(model.state_.later.corrections[0].table.starts).max()
    assert n_cells == len(X[["a", "b"]].drop_duplicates()) if pairs_matter else n_cells <= 100


@pytest.mark.parametrize("how", ["time", "sequences", "splitter", "groups", "group splitter"])
def test_an_effect_that_does_not_last_is_not_learned(how):
    """The rows of a session agree, but new rows come from new sessions."""
    rng, sessions = np.random.default_rng(0), np.arange(6000) // 20
    X = pd.DataFrame({"session": sessions.astype(str), "slot": rng.integers(3, size=6000)})
    y = clicks(2 * rng.normal(size=(300, 3))[sessions, X["slot"]])
    assert ("session", "slot") in quick().fit(X, y).crosses_
    if how == "time":
        X["time"] = pd.Timestamp("2024") + pd.to_timedelta(np.arange(6000), "min")
    elif how == "sequences":
        X = X.assign(user=(np.arange(6000) // 120).astype(str), step=np.arange(6000) % 120)
    cv = {"splitter": TimeSeriesSplit(4), "group splitter": GroupKFold(4)}.get(how)
    model = quick(cv=cv).fit(X, y, groups=sessions if "group" in how else None)
    assert ("session", "slot") not in model.crosses_
    assert model.validation_losses_["trees"] > constant_loss(y) - 0.03


def test_weights_counts_and_downsampling_give_the_same_probabilities():
    X, odds = three_way(12_000)
    X, y = X.drop(columns=["user", "e"]), clicks(odds)
    table = X.assign(y=y).value_counts().reset_index()
    kept = (y == 1) | (np.random.default_rng(2).random(len(y)) < 0.25)
    for model in (
        quick().fit(table[X.columns], table["y"], table["count"]),
        quick().fit(X[kept], y[kept], np.where(y[kept], 1, 4)),
        quick(negative_rate=0.25).fit(X[kept], y[kept]),
    ):
        assert np.abs(model.predict_proba(X)[:, 1] - expit(odds)).mean() < 0.05


def test_counts_with_an_exposure():
    X, odds = three_way(6000)
    X["log_views"] = np.random.default_rng(3).normal(1, 1, len(X))
    y = np.random.default_rng(4).poisson(means := np.exp(odds + X["log_views"]))
    model = quick(CTRBoostRegressor, loss="poisson", offset="log_views").fit(X, y)
    assert mean_poisson_deviance(means, model.predict(X)) < 0.05
    more = X.assign(log_views=X["log_views"] + 1)
    assert_allclose(model.predict(more), np.e * model.predict(X), rtol=1e-5)


def test_the_units_of_a_target_do_not_matter():
    X, y = three_way(2000)
    y = y + np.random.default_rng(5).normal(size=len(y))
    plain, scaled = (quick(CTRBoostRegressor).fit(X, own) for own in (y, 1e6 + 1024 * y))
    assert plain.score(X, y) > 0.6
    assert_allclose((scaled.predict(X) - 1e6) / 1024, plain.predict(X), atol=0.1)


def test_sparse_input_and_threads():
    X, odds = three_way(3000)
    X, y = sparse.csr_matrix(pd.get_dummies(X.astype(str)).to_numpy(float)), clicks(odds)
    first = LRClassifier(solver="lbfgs", alpha=1e-3)
    one, two = (quick(estimator=first, n_jobs=n).fit(X, y) for n in (1, 2))
    assert loss(one, X, y) < constant_loss(y) - 0.15
    assert_allclose(one.decision_function(X), two.decision_function(X), atol=1e-4)


@pytest.fixture(scope="module", params=["clicks", "classes", "numbers", "network", "dropped"])
def fitted(request):
    """A model of every kind of column, and new rows with unseen values."""
    (X, y), (new, _) = every_kind(2000, seed=0), every_kind(200, seed=1, n_ids=20)
    X["rare"], new["rare"] = (np.arange(len(own)) % 1500 for own in (X, new))
    cross = (X["red"] ^ (X["age"] > 40) ^ (X["mobile"] == 1)).to_numpy(int)
    encoder = FieldEncoder(kinds=KINDS | {"rare": "ids"}, crosses=[*CROSSES, ("rare", "mobile")])
    model = quick(estimator=FMClassifier(3, max_iter=3), encoder=encoder)
    if request.param == "numbers":
        model = quick(CTRBoostRegressor, estimator=FMRegressor(3, max_iter=3), encoder=encoder)
    elif request.param == "network":
        first = WideDeepClassifier(hidden_layer_sizes=(8,), max_iter=2)
        model.set_params(estimator=first, negative_rate=0.5)
    elif request.param == "dropped":
        model.set_params(max_crosses=0, max_trees=0)
    model.fit(
        X, {"classes": y + cross, "numbers": 10 * y + 30 * cross}.get(request.param, y & cross)
    )
    assert bool(model.crosses_) == bool(model.n_trees_) == (request.param != "dropped")
    return model, new


def test_the_first_stage_sees_what_its_own_encoder_gives(fitted):
    model, new = fitted
    vocabulary = model.state_.later.vocabulary
    ours, its = vocabulary.first_rows(vocabulary.encode(new)), model.encoder_.encoding_.encode(new)
    for got, expected in zip(ours, its, strict=True):
        assert_array_equal(got, expected)


def test_a_file_and_a_pickle_give_the_same_scores(fitted, tmp_path):
    model, new = fitted
    skctr.save(model, tmp_path / "model")
    for copy in skctr.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(scores(copy, new), scores(model, new))
        assert copy.crosses_ == model.crosses_


def test_one_row_and_candidates_score_as_in_a_frame(fitted):
    model, new = fitted
    context = {name: new[name].iloc[2] for name in ("user", "age", "time")}
    joined = new.assign(**context)
    got = model.score_candidates(context, new.drop(columns=list(context)))
    assert_allclose(got, scores(model, joined), atol=1e-4)
    assert_allclose(scores(model, new[5:6]), scores(model, new)[5:6], atol=1e-5)


def test_the_explanation_sums_to_the_score(fitted):
    model, new = fitted
    expected, target = scores(model, new), None
    if expected.ndim == 2:
        expected, target = expected[:, 2], 2
    explanation = explain(model, new, target=target)
    assert_allclose(explanation.score, expected, atol=1e-3)
    if model.n_trees_:
        strongest = explanation.trees.std().nlargest(4).index
        assert {"age", "mobile"} <= set(strongest)
        assert field_importances(model, new, target=target)["mobile"] > 0


def test_onnx_agrees(fitted):
    assert_onnx_agrees(*fitted)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"estimator": LogisticRegression()}, "another skctr model"),
        ({"estimator": FMRegressor()}, "another skctr model"),
        ({"estimator": FMClassifier(loss="hinge")}, "log_loss"),
        ({"cv": 2}, "cv of CTRBoostClassifier"),
        ({"max_leaf_nodes": 257}, "max_leaf_nodes of CTRBoostClassifier"),
    ],
)
def test_refusals(params, message, log):
    with pytest.raises(ValueError, match=message):
        CTRBoostClassifier(**params).fit(*log)


def test_the_progress_bar_names_the_stages(log, capsys):
    quick(verbose=1).fit(*log)
    shown = capsys.readouterr().err
    assert all(stage in shown for stage in ("first stage", "crosses", "trees"))
