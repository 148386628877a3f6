"""The same values give the same features, whatever they have passed through."""

import datetime
import io
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from every_kind import every_kind
from numpy.testing import assert_allclose, assert_array_equal
from support import LIBRARIES

from skctr import FieldEncoder, LRRegressor
from skctr._encoding.encoding import Encoding
from skctr._input.pandas_lock import PANDAS_LOCK

N = 1000
RNG = np.random.default_rng(0)
STEPS = RNG.integers(50, size=N)
EFFECTS = RNG.normal(size=50)[STEPS]
SECONDS = RNG.integers(300 * 86_400, size=N)
INSTANTS = pd.Series(pd.Timestamp("2024", tz="UTC") + pd.to_timedelta(SECONDS, "s"))


def frame(cells):
    return pd.DataFrame({"c": cells})


def fitted(X, y=None, kind=None):
    """Return an encoder that has been through its document."""
    encoder = FieldEncoder(kinds=kind and {"c": kind}).fit(X, y)
    encoder.encoding_ = Encoding.from_document(encoder.encoding_.to_document())
    return encoder


def assert_alike(encoder, X, expected):
    expected = encoder.transform(expected).toarray()
    assert_array_equal(encoder.transform(X).toarray(), expected)
    assert_array_equal(encoder.transform(X[3:4]).toarray(), expected[3:4])


def as_released(encoder):
    """Take out of an encoder's document what release 0.2 did not write."""
    document = encoder.encoding_.to_document()
    for field in document["layout"]["fields"]:
        field["rules"] = [rule for rule in field["rules"] if rule not in ("float32", "seconds")]
        del field["zone"], field["needs_float64"]
    encoder.encoding_ = Encoding.from_document(document)
    return encoder


@pytest.mark.parametrize("kind", [None, "ids"])
def test_a_price_keeps_its_feature_through_float32_and_json(kind):
    X = frame(STEPS * 1.19 + 0.99)
    narrow = X.astype(np.float32)
    forms = [X, narrow, *(pd.read_json(io.StringIO(rows.to_json())) for rows in (X, narrow))]
    for first in forms:
        encoder = fitted(first, EFFECTS, kind)
        assert encoder.kinds_ == {"c": kind or "both"}
        for later in *forms, frame(X["c"].map("{:.2f}".format).map(Decimal)):
            assert_alike(encoder, later, first)
    assert "c=0.99" in fitted(X, EFFECTS, kind).get_feature_names_out()


@pytest.mark.parametrize("kind", [None, "ids"])
@pytest.mark.parametrize("unit", ["h", "D"])
def test_a_duration_keeps_its_features_through_csv(kind, unit):
    X = frame(pd.to_timedelta(STEPS - 5, unit))
    written = pd.read_csv(io.StringIO(X.to_csv(index=False)))
    encoder = fitted(X, EFFECTS, kind)
    for later in written, frame([str(cell.to_pytimedelta()) for cell in X["c"]]):
        assert_alike(encoder, later, X)
    assert "its seconds" in encoder.encoding_.layout.fields[0].units  # as ONNX describes it
    assert_alike(fitted(written, EFFECTS), X, written)


def test_a_record_array_is_a_frame():
    X, y = every_kind(300, seed=0)
    X = X.drop(columns="ad")  # whose long ids pandas would round
    encoder = fitted(X.to_records(index=False), y)
    assert encoder.kinds_ == fitted(X, y).kinds_
    assert_alike(encoder, X[X.columns[::-1]].to_records(index=False), X)
    assert (encoder.transform(X.to_records(index=False)[3]) != encoder.transform(X[3:4])).nnz == 0


def test_fractions_that_float32_would_merge_stay_apart():
    matrix = FieldEncoder(numeric="ids").fit_transform(frame(1e6 + STEPS / 1000))
    assert len(set(matrix.indices)) == 50


@pytest.mark.parametrize("kind", ["ids", "both"])
def test_ids_that_float32_cannot_hold_are_warned_of(kind):
    X = frame(30_000_001 + 7 * RNG.integers(200, size=N))
    encoder, narrow = fitted(X, kind=kind), X.astype(np.float32)
    for later in narrow, narrow[:1], narrow.astype(float), pa.table(narrow[:5]):
        with pytest.warns(UserWarning, match="'c' has passed through float32"):
            encoder.transform(later)
    with pytest.warns(UserWarning, match="'c' is read as ids, but float32"):
        fitted(narrow, kind="ids")
    with warnings.catch_warnings(action="error"):
        encoder.transform(X.astype(float))
        encoder.transform({"c": 30_000_008.0})
        fitted(frame(STEPS), kind=kind).transform(frame(STEPS.astype(np.float32)))
        fitted(X, kind="bins").transform(narrow)


def spellings(times):
    yield from (convert(frame(times)) for convert in LIBRARIES.values())
    yield frame(times.astype("category"))
    yield frame(times.astype(str))
    yield frame(times.dt.strftime("%Y-%m-%dT%H:%M:%S%z"))


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/Berlin", "UTC"])
def test_the_same_instants_in_another_zone(zone):
    local = INSTANTS.dt.tz_convert(zone)
    clock = frame(local.dt.tz_localize(None))
    by_dateutil = [time.to_pydatetime().astimezone(tz.gettz(zone)) for time in INSTANTS]
    firsts = frame(local), pl.from_pandas(frame(local)), frame(local.astype(object))
    for first in *firsts, frame(pd.Series(by_dateutil, dtype=object)):
        encoder = fitted(first)
        assert_array_equal(encoder.transform(first).data, fitted(clock).transform(clock).data)
        assert_alike(encoder, frame(INSTANTS.dt.strftime("%Y-%m-%dT%H:%M:%S.000Z")), clock)
    for later in spellings(INSTANTS.dt.tz_convert("America/St_Johns")):
        assert_alike(encoder, later, clock)


def test_text_and_unix_times_have_zones_too():
    later = frame(INSTANTS.dt.tz_convert("America/Denver").where(STEPS > 0))
    india = INSTANTS.dt.tz_convert("Asia/Kolkata").where(STEPS > 0)
    unix = (INSTANTS - pd.Timestamp(0, tz="UTC")).dt.total_seconds().where(STEPS > 0)
    for first in india.dt.strftime("%Y-%m-%d %H:%M:%S%z"), unix:
        assert_alike(fitted(frame(first)), later, frame(first))


def test_times_of_several_zones_or_none_keep_their_own_clocks():
    clock = INSTANTS.dt.tz_localize(None)
    mixed = clock.astype(str) + np.where(STEPS % 2, "+09:00", "-05:00")
    for first in clock, mixed:
        assert_alike(fitted(frame(first)), frame(clock.dt.tz_localize("Asia/Tokyo")), frame(clock))


def test_an_unknown_zone_is_refused_on_loading():
    document = fitted(frame(INSTANTS)).encoding_.to_document()
    document["layout"]["fields"][0]["zone"] = "Europe/Atlantis"
    with pytest.raises(ValueError, match="Unknown time zone"):
        Encoding.from_document(document)


def test_a_time_of_day_keeps_its_seconds():
    times = INSTANTS.dt.time
    hours = frame(SECONDS % 86_400 / 3600)
    expected = FieldEncoder().fit_transform(hours).toarray()
    for first in times, times.astype(str):
        for later in times, times.astype(str):
            matrix = fitted(frame(first)).transform(frame(later))
            assert_allclose(matrix.toarray(), expected, atol=1e-5)


def test_stored_models_keep_their_readings():
    tokyo, clock = INSTANTS.dt.tz_convert("Asia/Tokyo"), INSTANTS.dt.tz_localize(None)
    assert_alike(as_released(fitted(frame(tokyo))), frame(INSTANTS), frame(clock))
    times, minutes = frame(INSTANTS.dt.time), frame(INSTANTS.dt.floor("min").dt.time)
    assert_alike(as_released(fitted(times)), times, minutes)


def test_infinity_is_a_value_of_its_own():
    x = np.select([STEPS == 0, STEPS == 1], [np.inf, -np.inf], RNG.normal(size=N))
    y = np.select([STEPS == 0, STEPS == 1], [-3, 2], x)
    model = LRRegressor(random_state=0).fit(frame(x), y)
    assert_allclose(model.predict(frame([np.inf, -np.inf, 1.0])), [-3, 2, 1], atol=0.2)
    assert model.predict({"c": np.inf}) == model.predict({"c": 1e300})
    for later in frame(x.astype(str)), pl.DataFrame({"c": x}), frame(list(map(Decimal, x))):
        assert_alike(model.encoder_, later, frame(x))
    finite = LRRegressor(random_state=0).fit(frame(y), y)
    assert np.abs(finite.predict(frame([np.inf, -np.inf]))).max() < 3


def test_an_infinite_component_is_held_like_a_wild_one():
    vectors = RNG.normal(size=(N, 3))
    infinite, wild = (
        np.where(STEPS[:, None] == 0, [far, -far, 0], vectors) for far in (np.inf, 1e9)
    )
    assert_alike(fitted(frame(list(infinite))), frame(list(infinite)), frame(list(wild)))


@pytest.mark.parametrize("spell", [lambda day: day, str])
def test_the_last_day_of_9999_is_missing(spell):
    days = INSTANTS.dt.date
    ends = frame(days.where(STEPS < 10, datetime.date.max).map(spell))
    assert_alike(fitted(ends), ends, frame(days.where(STEPS < 10)))


def test_threads_leave_the_users_warning_filters_alone(monkeypatch):
    """pandas itself enters `catch_warnings`, which is safe only for one thread at a time."""

    def enter(self):
        if threading.current_thread() is not threading.main_thread():
            locked.append(PANDAS_LOCK.locked())
        return plain_enter(self)

    def map_on_another_thread(threads, function, items):
        with ThreadPoolExecutor(1) as pool:
            return list(pool.map(function, items))

    locked, plain_enter = [], warnings.catch_warnings.__enter__
    monkeypatch.setattr("skctr._support.threads.ThreadPool.map", map_on_another_thread)
    X, y = every_kind(300, seed=0)
    times = INSTANTS[:300].dt.tz_convert("Europe/Berlin")
    forms = "%d/%m/%Y %H:%M", "%m/%d/%y", "%a %d.%m.%Y", "%Y/%d/%m", "%d %b %Y", "%Y-%m-%d %H:%M%z"
    X = X.assign(zoned=times, **{form: times.dt.strftime(form) for form in forms})
    X = X.assign(day=times.dt.date, label=X["user"].astype("category"), gap=times - times[0])
    with warnings.catch_warnings(action="error"):
        monkeypatch.setattr(warnings.catch_warnings, "__enter__", enter)
        FieldEncoder().fit(X, y).partial_fit(X.assign(zoned=INSTANTS[:300]), y)
    assert all(locked)


def test_a_weight_beyond_float32_stays_finite():
    encoder = fitted(frame([{"a": 0.5}, {"a": 1.0}]))
    assert np.isfinite(encoder.transform({"c": {"a": 1e100}}).data).all()
