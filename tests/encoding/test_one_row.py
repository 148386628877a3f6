"""One row takes short cuts, which must give what a batch gives."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from every_kind import KINDS, every_kind

from skctr import FieldEncoder
from skctr._input.table import Table

SECONDS = np.random.default_rng(0).integers(1_700_000_000, 1_740_000_000, 300)
TIMES = pd.to_datetime(SECONDS, unit="s")
COLUMNS = {
    "naive": TIMES,
    "zoned": TIMES.tz_localize("UTC").tz_convert("Europe/Paris"),
    "offsets": TIMES.strftime("%Y-%m-%dT%H:%M:%S+09:00"),
    "seconds": SECONDS,
    "milliseconds": SECONDS * 1000,
    "day first": TIMES.strftime("%d/%m/%Y %H:%M"),
    "short years": TIMES.strftime("%d/%m/%y"),
    "packed": TIMES.strftime("%Y%m%d").astype(int),
}
CELLS = [
    *(date(2024, 2, 29), date(1, 1, 1), datetime(1969, 12, 31, 23, 59, 59, 500_000)),
    *(datetime(9999, 12, 31), datetime(9999, 12, 31, 23, tzinfo=UTC)),
    datetime(2024, 3, 31, 1, 30, tzinfo=timezone(timedelta(hours=-5, minutes=-30))),
    *(pd.Timestamp("2024-10-27 01:30:00.999999999", tz="UTC"), pd.NaT, None, np.nan),
    *("2024-02-29", "2023-02-29", "2024-05-06 07:08", "2024-05-06T23:59:59.9999999Z"),
    *("2024-05-06T07:08:09-03:30", "2024-05-06 24:00", "2024-05-06 07:08:60", "9999-12-31", ""),
    *("05/06/2024 07:08", "5/6/2024 07:08", "05/06/60", "20240506", "2024111", "unknown"),
    *(0, -1, -86_400, 1_710_000_000, 1_710_000_000.75, 1_710_000_000_999, 20240506, 2**70),
]


def outcome(field, cells):
    try:
        return field.read(Table(["at"], [cells], 1, named=True)).keys[0]
    except (TypeError, ValueError):
        return "refused"


@pytest.mark.parametrize("spelling", COLUMNS)
def test_a_plain_time_is_read_as_in_a_batch(spelling):
    X = pd.DataFrame({"at": COLUMNS[spelling]})
    (field,) = FieldEncoder(kinds={"at": "date"}).fit(X).encoding_.layout.fields
    own = X[:3].to_dict("list")["at"]
    if spelling not in ("short years", "packed"):
        assert None not in map(field.plain_seconds, own)
    for cell in own + CELLS:
        seconds = field.plain_seconds(cell)
        assert seconds is None or seconds == outcome(field, [cell]), cell


def test_every_kind_is_encoded_as_in_a_batch_and_then_from_memory():
    encoder = FieldEncoder(kinds=KINDS).fit(*every_kind(400, seed=0))
    X, _ = every_kind(20, seed=1, n_ids=14)
    expected = encoder.transform(X).toarray()
    for _ in range(2):
        rows = [encoder.transform(row).toarray()[0] for row in X.to_dict("records")]
        np.testing.assert_array_equal(rows, expected)


def test_what_is_remembered_goes_when_the_features_change():
    encoding = FieldEncoder(kinds={"tags": "list:|"}).fit(pd.DataFrame({"tags": ["a|b"] * 9}))
    encoding = encoding.encoding_
    assert "<other>" in encoding.space.spell(encoding.encode({"tags": "a|c"}).features)
    encoding.update(pd.DataFrame({"tags": ["c"] * 9}))
    assert encoding.space.spell(encoding.encode({"tags": "a|c"}).features) == ["a", "c"]


def test_crosses_are_encoded_alike_one_by_one_and_together(monkeypatch):
    pairs = [("user", "position"), ("mobile", "ad"), ("price", "position")]
    encoder = FieldEncoder(kinds=KINDS, crosses=[*pairs, ("tags", "time"), ("ad", "user", "age")])
    X, y = every_kind(300, seed=0)
    together = encoder.fit(X, y).transform(X).toarray()
    first = encoder.transform(X[:1].to_dict("records")[0]).toarray()
    monkeypatch.setattr("skctr._encoding.crosses._KEYS_AT_ONCE", 1)
    np.testing.assert_array_equal(encoder.transform(X).toarray(), together)
    np.testing.assert_array_equal(first, together[:1])
