"""Which rows are held out, what `validation_` says of them, and what a stored model keeps."""

import pickle

import numpy as np
import pandas as pd
import pytest
from dependent_logs import cells, draws, labelled
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import roc_auc_score
from support import over, quick, scores, small

import skctr
from skctr import CTRBoostClassifier, FMClassifier, FMRanker, LRClassifier
from skctr._data.digests import row_digests, scrambled, uniform_numbers
from skctr._data.novelty import RowSketch
from skctr._input.table import read
from skctr.inspection import explain

N = 3000
ROWS = labelled(draws(N, np.random.default_rng(0)), np.random.default_rng(1))
X, y = cells(ROWS).assign(price=np.random.default_rng(2).random(N)), ROWS["y"].to_numpy()
DATES = pd.date_range("2025", periods=N, freq="17min")
SHUFFLED = np.random.default_rng(3).permutation(N)


def held_rows(rows, labels=y, **params):
    """Return the index of the held rows, and `validation_`."""
    held = []

    def note(model, shown, *_):
        held.append(shown.index)
        return 0.0

    model = small(LRClassifier, scoring=note, max_iter=1, **params).fit(rows, labels)
    return set(held[0]), model.validation_


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "times", [DATES, DATES.strftime("%d.%m.%Y %H:%M"), DATES.as_unit("s").astype("int64")]
)
def test_the_newest_rows_are_held_out_in_any_spelling(times, step):
    held, found = held_rows(X.assign(at=times)[::step], y[::step])
    assert held == set(range(2700, N))
    assert found["held_out"] == "the newest rows by 'at'"
    assert (found["time"], found["n_rows"], found["held_share"]) == ("at", N, 0.1)


def test_a_date_that_is_not_in_order_is_no_clock():
    held, found = held_rows(X.assign(born=DATES).iloc[SHUFFLED], y[SHUFFLED])
    assert min(held) < 300 and found["held_out"] == "random rows" and found["time"] is None


@pytest.mark.parametrize("times", [DATES, np.arange(N) / 7, 2**60 + 2**10 * (np.arange(N) // 2)])
def test_time_states_the_order(times):
    held, found = held_rows(X.assign(at=times).iloc[SHUFFLED], y[SHUFFLED], time="at")
    assert held == set(range(2700, N)) and "time=" in found["reason"]


@pytest.mark.parametrize("params", [{"time": None}, {"validation_split": "random"}])
def test_the_order_can_be_denied(params):
    assert min(held_rows(X.assign(at=DATES), **params)[0]) < 300


@over([LRClassifier, CTRBoostClassifier])
def test_a_time_that_cannot_sort_is_refused(kind):
    for time, message in ("when", "time names 'when'"), ("store", "neither dates nor numbers"):
        with pytest.raises(ValueError, match=message):
            kind(time=time).fit(X, y)


def test_time_takes_a_position_in_a_sparse_matrix():
    matrix = sparse.csr_matrix(np.column_stack([X["price"], SHUFFLED]))
    assert quick(LRClassifier, time=1).fit(matrix, y).validation_["time"] == "x1"


def test_ctr_boost_and_the_rankers_take_the_same_time():
    rows = X.assign(at=DATES).iloc[SHUFFLED]
    ranker = quick(FMRanker, query="shopper", document="product", time="at")
    for model in small(CTRBoostClassifier, time="at", max_trees=10), ranker:
        assert model.fit(rows, y[SHUFFLED]).validation_["held_out"] == "the newest rows by 'at'"


def test_a_place_in_a_list_leaves_no_value_out_of_training():
    held, found = held_rows(X.assign(place=np.arange(N) % 30))
    n_held_by_place = np.bincount(np.array(list(held)) % 30, minlength=30)
    assert "stretches" in found["held_out"] and n_held_by_place.max() < 30
    assert np.mean([row + 1 in held for row in held]) > 0.7


def test_rows_sorted_by_a_quantity_keep_its_whole_effect():
    rng = np.random.default_rng(0)
    prices = np.sort(rng.normal(size=6000))
    labels = rng.logistic(size=6000) < 2 * prices - 1
    for kind in LRClassifier, CTRBoostClassifier:
        chances = small(kind).fit(prices[:, None], labels).predict_proba([[-1], [0], [1.5]])[:, 1]
        assert_allclose(chances, [0.047, 0.269, 0.881], atol=0.05)


@pytest.mark.parametrize(
    ("n_rows", "n_clicks", "expected_rate"),
    [(200, 8, 0.05), (200, 12, 0.05), (4000, 400, 0.1)],
    ids=["low by chance", "high by chance", "clearly higher"],
)
def test_the_rate_follows_validation_rows_only_where_it_clearly_differs(
    n_rows, n_clicks, expected_rate
):
    X = np.random.default_rng(0).integers(20, size=(10_000, 2)).astype(str)
    y = np.arange(6000) < 300
    y_val = np.arange(n_rows) < n_clicks
    model = FMClassifier(random_state=0).fit(X[:6000], y, X_val=X[-n_rows:], y_val=y_val)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(expected_rate, rel=0.06)


def test_scoring_leaves_the_correction_for_drift_alone():
    rng = np.random.default_rng(0)
    rows = draws(20_000, rng)
    rows = labelled(rows.assign(odds=rows["odds"] + np.linspace(-1, 0, 20_000)), rng)
    newest = rows[-2000:]
    for scoring in None, "roc_auc":
        model = small(LRClassifier, validation_split="last", scoring=scoring)
        chances = model.fit(cells(rows), rows["y"]).predict_proba(cells(newest))[:, 1]
        assert chances.mean() == pytest.approx(newest["y"].mean(), rel=0.06)


def test_one_day_of_a_daily_cycle_is_no_trend():
    rng, hours = np.random.default_rng(0), np.linspace(0, 48, 30_000, endpoint=False)
    times = pd.DataFrame({"at": pd.Timestamp("2025-01-06") + pd.to_timedelta(hours, "h")})
    labels = rng.logistic(size=30_000) < np.sin(hours / 24 * 2 * np.pi) - 2
    chances = small(LRClassifier).fit(times[:15_000], labels[:15_000]).predict_proba(times[15_000:])
    assert chances[:, 1].mean() == pytest.approx(labels[15_000:].mean(), rel=0.1)


@pytest.mark.parametrize("daily_rise", [0.0, 0.05])
def test_a_line_goes_on_past_the_last_row_only_if_time_has_an_effect(daily_rise):
    days = np.linspace(0, 30, 10_000)
    times = pd.DataFrame({"at": pd.Timestamp("2025-01-06") + pd.to_timedelta(days, "D")})
    labels = np.random.default_rng(0).logistic(size=10_000) < daily_rise * days - 2
    model = LRClassifier(random_state=0).fit(times, labels)
    later = pd.DataFrame({"at": times["at"].max() + pd.to_timedelta([0, 7], "D")})
    (weekly_rise,) = np.diff(model.decision_function(later))
    assert weekly_rise == pytest.approx(7 * daily_rise, rel=0.4, abs=1e-6)


def stored_forms(model, path):
    skctr.save(model, path)
    return skctr.load(path), pickle.loads(pickle.dumps(model))


@over([FMClassifier, CTRBoostClassifier])
def test_a_file_and_a_pickle_hold_no_rows_and_explain_alike(kind, tmp_path):
    model = small(kind).fit(X, y)
    for stored in stored_forms(model, tmp_path / "model"):
        assert getattr(stored, "estimator_", stored).state_.background.rows.n_rows == 1
        assert stored.validation_ == model.validation_
        assert_array_equal(scores(stored, X), scores(model, X))
        assert_allclose(*(explain(each, X[:5]).by_column for each in (stored, model)), atol=1e-4)


def test_a_stored_ranker_holds_no_pairs(tmp_path):
    ranker = quick(FMRanker).fit(X[["shopper", "product"]])
    assert ranker.state_.known is not None
    assert [stored.state_.known for stored in stored_forms(ranker, tmp_path / "m")] == [None, None]


def test_the_sketch_says_little_of_one_row():
    patterns = row_digests(read(X))
    counters = quick(LRClassifier).fit(X, y).state_.sketch.counters
    signs = np.where(patterns >> np.uint64(63), 1, -1)
    readings = signs * counters[1, (patterns % np.uint64(counters.shape[1])).astype(int)]
    assert 0.5 < max(roc_auc_score(y, readings), roc_auc_score(y, -readings)) < 0.67


@pytest.mark.parametrize("later", ["the same", "others", "the same cells with new labels"])
def test_the_sketch_knows_a_chunk_that_comes_again(later):
    patterns = scrambled(np.arange(20_000), 0)
    labels, fresh = (uniform_numbers(scrambled(patterns, salt)) < 0.3 for salt in (1, 2))
    _, sketch = RowSketch().observe(patterns, labels)
    chunk = {
        "the same": (patterns[:5000], labels[:5000]),
        "others": (scrambled(patterns[:5000], 3), labels[:5000]),
    }.get(later, (patterns[:5000], fresh[:5000]))
    assert sketch.observe(*chunk)[0] == pytest.approx(float(later != "the same"), abs=0.15)
