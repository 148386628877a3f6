import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from support import LIBRARIES, quick

import skctr
from skctr import FMClassifier, HistoryEncoder

RNG = np.random.default_rng(0)
N = 400
START = pd.Timestamp("2024-10-27", tz="Europe/Berlin")  # the clocks go back that night
LOG = pd.DataFrame(
    {
        "user": RNG.choice(list("abcdefgh"), N),
        "item": RNG.permutation(N) + 1000,
        "time": RNG.integers(150, size=N),
    }
)
CLICKS = RNG.integers(2, size=N)
TIMES = START + pd.to_timedelta(LOG["time"] * 100, "s")


def histories(frame):
    column = frame["history"]
    cells = column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()
    return list(map(list, cells))


def by_a_loop(rows, events, max_length=50):
    events = events.sort_values(["time", "item"]).to_numpy().tolist()
    return [
        [item for who, item, when in events if who == user and when < time][-max_length:]
        for user, _, time in rows.to_numpy().tolist()
    ]


EXPECTED = by_a_loop(LOG, LOG, 5)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_row_sees_only_its_users_earlier_events(library):
    rows = LIBRARIES[library](LOG)
    made = HistoryEncoder(max_length=5).fit_transform(rows)
    assert type(made) is type(rows)
    assert histories(made) == EXPECTED


@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        TIMES.astype(str),
        TIMES.dt.tz_convert(None).dt.strftime("%d.%m.%Y %H:%M:%S"),
        START + pd.to_timedelta(LOG["time"], "ms"),
        (START + pd.to_timedelta(LOG["time"] + 1, "ms")).astype(str),
        LOG["time"].astype(str),
        1_700_000_000 * 10**9 + LOG["time"] * 10**6,
        pd.to_timedelta(LOG["time"], "s"),
    ],
)
def test_any_clock_sorts_the_events(times):
    assert histories(HistoryEncoder(max_length=5).fit_transform(LOG.assign(time=times))) == EXPECTED


@pytest.mark.parametrize("has_arrow", [True, False])
@pytest.mark.parametrize("spell", ["i{}".format, lambda item: 2**60 + item])
def test_items_keep_their_identity_and_the_rows_order_changes_nothing(
    spell, has_arrow, monkeypatch
):
    monkeypatch.setattr("skctr._features.history.has_arrow", lambda: has_arrow)
    rows = LOG.assign(item=LOG["item"].map(spell))
    made = HistoryEncoder(max_length=N).fit_transform(rows)
    for found, expected in zip(histories(made), by_a_loop(rows, rows, N), strict=True):
        assert sorted(found) == sorted(map(str, expected))
    shuffled = HistoryEncoder(max_length=N).fit_transform(rows.sample(frac=1, random_state=0))
    assert histories(shuffled.sort_index()) == histories(made)


@pytest.mark.parametrize(
    "labels", [(0, 1), (-1, 1), (1, 2), (False, True), ("no", "yes"), ("N", "Y"), ("0", "1")]
)
def test_only_clicks_are_events(labels, tmp_path):
    y = np.take(labels, CLICKS)
    encoder = HistoryEncoder(only_clicks=True)
    assert histories(encoder.fit_transform(LOG, y)) == by_a_loop(LOG, LOG[CLICKS == 1])
    skctr.save(encoder, tmp_path / "encoder.skctr")
    loaded = skctr.load(tmp_path / "encoder.skctr")
    for label, n_new in zip(labels, (0, 1), strict=True):  # a chunk may hold only one label
        assert (
            loaded.partial_fit(LOG[:1].assign(time=999), [label]).n_events_ == CLICKS.sum() + n_new
        )


@pytest.mark.parametrize("stored", [1, 10**3, 10**9])
@pytest.mark.parametrize("given", [1, 10**3, 10**6])
def test_unix_times_may_change_their_unit(stored, given):
    seconds = LOG["time"] + 1_700_000_000
    encoder = HistoryEncoder(max_length=N).fit(LOG[:200].assign(time=seconds * stored))
    rows = LOG.assign(time=seconds * given)
    assert histories(encoder.partial_fit(rows[200:]).transform(rows)) == by_a_loop(LOG, LOG, N)


def test_rows_that_lack_a_user_a_time_or_an_item():
    rows = pd.DataFrame(
        {
            "user": [None, None, "a", "a", "a", "a"],
            "item": ["p", "q", "r", None, "s", "t"],
            "time": [1, 2, None, 3, 4, 5],
        }
    )
    encoder = HistoryEncoder()
    assert histories(encoder.fit_transform(rows)) == [[], [], [], [], [], ["s"]]
    assert histories(encoder.transform(rows)) == [[], [], ["s", "t"], [], [], ["s"]]
    assert histories(encoder.transform(rows[:0])) == []


def test_new_rows_get_the_stored_history_and_not_each_others_items():
    old, new = LOG[LOG["time"] < 100], LOG[LOG["time"] >= 100]
    encoder = HistoryEncoder(max_length=5).fit(old)
    assert histories(encoder.transform(new)) == by_a_loop(new, old, 5)
    request = {"user": new["user"].iloc[0], "time": 1000}
    assert encoder.transform(request) == request | {"history": by_a_loop(new, old, 5)[0]}
    assert encoder.transform({"user": "nobody", "time": 1000})["history"] == []
    with pytest.warns(UserWarning, match="rows get no history"):
        encoder.transform(old)


def test_a_stream_gives_the_histories_of_one_fit_in_bounded_memory():
    encoder = HistoryEncoder(max_length=5)
    chunks = [encoder.partial_fit_transform(rows) for _, rows in LOG.groupby(LOG["time"] // 10)]
    assert histories(pd.concat(chunks).sort_index()) == EXPECTED
    later = LOG.assign(time=1000)
    expected = histories(encoder.transform(later))
    late_and_repeated = clone(encoder).partial_fit(LOG[200:]).partial_fit(LOG[:300])
    assert histories(late_and_repeated.transform(later)) == expected

    encoder = HistoryEncoder(max_length=5, max_users=10)
    sizes = []
    for day in range(12):
        users = LOG["user"] + str(day)
        encoder.partial_fit(
            pd.DataFrame({"user": users, "item": LOG["item"] + N * day, "time": day})
        )
        sizes.append(len(pickle.dumps(encoder)))
    assert encoder.n_events_ == 50
    assert sizes[-1] < 1.1 * sizes[1]
    assert len(encoder.transform({"user": "a11", "time": 99})["history"]) == 5


def test_several_columns_can_name_a_user_and_an_array_has_positions():
    rows = LOG.assign(device=LOG["item"] % 2)
    joined = LOG.assign(user=LOG["user"] + rows["device"].astype(str))
    assert histories(HistoryEncoder(["user", "device"]).fit_transform(rows)) == by_a_loop(
        joined, joined
    )
    encoder = HistoryEncoder(0, 1, 2, max_length=5)
    made = encoder.fit_transform(LOG.to_numpy())
    assert histories(made) == EXPECTED
    assert list(made) == list(encoder.get_feature_names_out()) == ["x0", "x1", "x2", "history"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HistoryEncoder(time="at").fit(LOG), "time names 'at'"),
        (lambda: HistoryEncoder(time="user").fit(LOG), "should hold times or numbers"),
        (lambda: HistoryEncoder(only_clicks=True).fit(LOG), "needs y"),
        (
            lambda: HistoryEncoder(only_clicks=True).fit(LOG, np.where(CLICKS, "click", "skip")),
            "cannot tell .*'skip'.* y == 'click'",
        ),
        (lambda: HistoryEncoder(max_length=0).fit(LOG), "max_length"),
        (lambda: HistoryEncoder(name="item").fit_transform(LOG), "already has a column"),
        (lambda: HistoryEncoder().fit(LOG).transform(LOG[["user"]]), "time names 'time'"),
        (lambda: HistoryEncoder().fit(LOG).transform(LOG.assign(time=TIMES)), "have numbers"),
        (
            lambda: HistoryEncoder().fit(LOG.assign(time=LOG["time"] + 10**9)).transform(LOG),
            "long before the stored events",
        ),
        (lambda: HistoryEncoder(only_clicks=True).fit(LOG, LOG["time"] + 1), "cannot tell"),
        (
            lambda: HistoryEncoder(only_clicks=True).fit(LOG, [1] * N).partial_fit(LOG, CLICKS + 1),
            "cannot tell",
        ),
    ],
)
def test_refusals_name_their_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_pipeline_learns_from_a_raw_log_and_is_saved(tmp_path):
    rng = np.random.default_rng(0)
    users = rng.integers(300, size=3000)
    items = (7 * users + rng.integers(8, size=3000)).astype(str)
    rows = pd.DataFrame({"user": users, "item": np.char.add("i", items), "time": np.arange(3000)})
    is_return = rows.duplicated(["user", "item"]).to_numpy(int)
    pipeline = make_pipeline(HistoryEncoder(), quick(FMClassifier)).fit(
        rows[:2900], is_return[:2900]
    )
    found = pipeline.decision_function(rows[2900:])
    assert roc_auc_score(is_return[2900:], found) > 0.95
    skctr.save(pipeline, tmp_path / "pipeline.skctr")
    loaded = skctr.load(tmp_path / "pipeline.skctr")
    assert_array_equal(loaded.decision_function(rows[2900:]), found)
    assert loaded.decision_function(rows.iloc[-1].to_dict()) == pytest.approx(found[-1], abs=1e-5)
    assert loaded[0].partial_fit(rows[2900:]).n_events_ == 3000
