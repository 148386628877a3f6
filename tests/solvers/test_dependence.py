"""Default fits are right however rows depend on each other, for known ids and for new ones."""

from itertools import product

import dependent_logs as logs
import numpy as np
import pandas as pd
import pytest
from dependent_logs import cells, outcome, yardstick
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    RepeatedKFold,
    StratifiedKFold,
    StratifiedShuffleSplit,
    TimeSeriesSplit,
)
from support import CLASSIFIERS, constant_loss, loss, over, scores, small

from skctr import CTRBoostClassifier, CTRBoostRegressor, FMClassifier, FMRegressor, LRClassifier

KINDS = logs.copies, logs.sessions, logs.lists, logs.churn, logs.panel, logs.baskets
ORDERS = "as logged", "shuffled", "by label", "timed"
WEIGHTS = "none", "whole", "decaying"


def fitted(kind, case, weights=None, **options):
    return small(kind).fit(cells(case.train), case.train["y"], weights, **options)


def assert_right(model, case, slack=1.05):
    new_loss, level = outcome(model, case.new)
    assert new_loss < slack * yardstick(case, case.new)
    assert 0.75 < level < 1.25
    if case.known is not None:
        assert outcome(model, case.known)[0] < slack * yardstick(case, case.known, with_units=True)


@pytest.mark.parametrize(("make", "order"), list(product(KINDS, ORDERS)))
def test_every_dependence_in_every_order_under_any_weights(make, order):
    """The weights and the models take turns, so that each meets every dependence and order."""
    places = KINDS.index(make), ORDERS.index(order)
    weighting = WEIGHTS[sum(places) % len(WEIGHTS)]
    rng = np.random.default_rng([*places, WEIGHTS.index(weighting)])
    case = logs.arranged(make(rng), order, rng)
    kind = (FMClassifier, LRClassifier, CTRBoostClassifier, FMClassifier)[sum(places) % 4]
    assert_right(fitted(kind, case, logs.weights_for(case.train, weighting, rng)), case)


@pytest.mark.parametrize("make", [logs.copies, logs.sessions, logs.churn])
@over(CLASSIFIERS[2:5])
def test_the_other_models_too(kind, make):
    case = make(np.random.default_rng(0), **({"n_units": 800} if make is logs.sessions else {}))
    assert_right(fitted(kind, case), case, slack=1.08)


@pytest.mark.parametrize("make", KINDS)
def test_a_stream_too(make):
    case, model = make(np.random.default_rng(0)), small(FMClassifier)
    for chunk in np.array_split(np.arange(len(case.train)), 3):
        model.partial_fit(cells(case.train.iloc[chunk]), case.train["y"].iloc[chunk])
    assert_right(model, case, slack=1.08)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (logs.copies, [{"n_copies": n} for n in (1, 2, 3, 5, 8, 9, 13, 21, 34, 50)]),
        (logs.copies, [{"n_copies": 5, "conflicts": c} for c in (0, 0.01, 0.03, 0.1, 0.3, 0.6, 1)]),
        (logs.sessions, [{"size": n} for n in (2, 3, 5, 9, 20)]),
        (logs.sessions, [{"conflicts": c} for c in (0, 0.05, 0.15, 0.3, 0.45, 0.6, 1)]),
        (logs.lists, [{"size": n} for n in (2, 3, 5, 10, 25)]),
    ],
    ids=["copies", "conflicts", "pages", "pages that conflict", "lists"],
)
def test_no_quantity_has_a_cliff(make, settings):
    for step, setting in enumerate(settings):
        case = make(np.random.default_rng(0), **setting)
        for kind in [FMClassifier, *[CTRBoostClassifier] * (step % 3 == 1)]:
            assert outcome(fitted(kind, case), case.new)[0] < 1.06 * yardstick(case, case.new)


@pytest.mark.parametrize("make", [logs.panel, logs.baskets, logs.lists, logs.churn])
def test_rows_with_labels_of_their_own_keep_all_their_evidence(make):
    case = make(np.random.default_rng(0))
    found = fitted(LRClassifier, case).validation_
    assert found["evidence"] == pytest.approx(len(case.train), rel=0.01)
    assert found["tied_columns"] == ([] if make in (logs.panel, logs.baskets) else ["unit"])


@pytest.mark.parametrize("make", [logs.copies, logs.sessions])
def test_rows_that_share_a_label_are_one_observation(make):
    case = make(np.random.default_rng(0))
    evidence = fitted(LRClassifier, case).validation_["evidence"]
    assert evidence == pytest.approx(len(case.clean), rel=0.05)


@pytest.mark.parametrize("n_ids", [10, 100, 1000])
@pytest.mark.parametrize("n_others", [0, 2])
def test_an_id_that_decides_the_label_is_learned(n_ids, n_others):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(n_ids, size=(8000, 1 + n_others))).astype(str).radd("k")
    y = X[0].map(dict(zip(X[0].unique(), rng.random(n_ids) < 0.3, strict=False)))
    assert small(FMClassifier).fit(X[:6000], y[:6000]).score(X[6000:], y[6000:]) > 0.95


@over([FMClassifier, CTRBoostClassifier])
def test_the_ids_of_held_out_groups_count_as_new(kind):
    case = logs.churn(np.random.default_rng(0))
    assert_right(fitted(kind, case, groups=case.train["unit"]), case)


@over([LRClassifier, FMRegressor, CLASSIFIERS[4], CTRBoostClassifier, CTRBoostRegressor])
def test_whole_weights_and_repeated_rows_in_any_order_give_the_same_model(kind, log):
    (X, y), rng = log, np.random.default_rng(0)
    weights, order = rng.integers(4, size=len(y)), rng.permutation(len(y))
    rows = rng.permutation(np.repeat(np.arange(len(y)), weights))
    weighted = small(kind).fit(X.iloc[order], y[order], weights[order])
    assert_array_equal(scores(weighted, X), scores(small(kind).fit(X.iloc[rows], y[rows]), X))


def test_no_weight_is_capped():
    """One row holds half of the weight, so it is half of the mean."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 1)), np.append(10.0, rng.normal(size=1999))
    weights = np.append(1999, np.ones(1999))
    predictions = small(FMRegressor).fit(X, y, weights).predict(X)
    assert_allclose(np.average(predictions, weights=weights), 5, atol=0.3)


@pytest.mark.parametrize(
    "cv",
    [
        KFold(3),
        StratifiedKFold(),
        RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
        StratifiedShuffleSplit(1, test_size=0.2, random_state=0),
        TimeSeriesSplit(),
        GroupKFold(),
        LeaveOneGroupOut(),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_no_splitter_leads_ctr_boost_astray_on_a_log_sorted_by_user(cv):
    case = logs.panel(np.random.default_rng(0), n_units=200)
    groups = case.train["unit"] if "Group" in type(cv).__name__ else None
    model = small(CTRBoostClassifier, cv=cv)
    model.fit(cells(case.train), case.train["y"], groups=groups)
    assert outcome(model, case.known)[0] < constant_loss(case.known["y"]) - 0.08


@pytest.mark.parametrize("sizes", [(500, 2), (200, 3, 2)])
@over([LRClassifier, CTRBoostClassifier])
def test_strong_effects_of_few_columns_are_not_taken_for_copies(kind, sizes):
    rng = np.random.default_rng(0)
    ids = rng.integers(sizes, size=(24_000, len(sizes)))
    odds = sum(rng.normal(0, 1.5, size)[ids[:, at]] for at, size in enumerate(sizes))
    X, y = pd.DataFrame(ids).astype(str).radd("k"), rng.logistic(size=24_000) < odds
    model = small(kind).fit(X[:12_000], y[:12_000])
    peer = LogisticRegression(C=2, max_iter=300).fit(pd.get_dummies(X)[:12_000], y[:12_000])
    assert model.validation_["evidence"] > 8000
    expected = loss(peer, pd.get_dummies(X)[12_000:], y[12_000:])
    assert loss(model, X[12_000:], y[12_000:]) < expected + 0.008


@pytest.mark.parametrize("seed", range(3))
def test_sessions_that_nothing_marks_do_not_make_a_timed_fit_collapse(seed):
    rng = np.random.default_rng(seed)
    case = logs.arranged(logs.sessions(rng), "timed", rng)
    jitter = pd.to_timedelta(rng.integers(600, size=len(case.train)), "s")
    case = logs.Case(case.train.assign(at=case.train["at"] + jitter), case.new)
    model = small(FMClassifier).fit(cells(case.train).drop(columns="unit"), case.train["y"])
    assert outcome(model, case.new)[0] < constant_loss(case.new["y"])
