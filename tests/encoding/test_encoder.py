import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.preprocessing import OneHotEncoder
from support import LIBRARIES

from skctr import FieldEncoder
from skctr._encoding import row_encoder
from skctr._encoding.crosses import _without_repeats
from skctr._encoding.encoding import Encoding
from skctr._encoding.groups import column_groups
from skctr._input.table import _pandas_columns


def column(cells, dtype=None):
    return pd.DataFrame({"c": pd.Series(cells, dtype=dtype)})


def features(encoder, X):
    """Return each row as a dict from the names of its features to their values."""
    names = encoder.get_feature_names_out()
    return [
        dict(zip(names[row.indices], row.data.round(4).tolist(), strict=True))
        for row in encoder.transform(X)
    ]


def same(encoder, first, second):
    return (encoder.transform(first) != encoder.transform(second)).nnz == 0


def test_ids_match_one_hot_encoder(log):
    X = log[0][["site", "advertiser", "platform"]]
    ours, theirs = (
        FieldEncoder(min_count=1).fit(X),
        OneHotEncoder(feature_name_combiner=lambda c, v: f"{c}={v}").fit(X),
    )
    order = pd.Index(ours.get_feature_names_out()).get_indexer(theirs.get_feature_names_out())
    assert (ours.transform(X)[:, order] != theirs.transform(X)).nnz == 0


def test_rare_and_unseen_values_share_a_feature():
    encoder = FieldEncoder().fit(column(list("aabbc")))
    assert features(encoder, column(list("acd"))) == [
        {"c=a": 1},
        {"c=<other>": 1},
        {"c=<other>": 1},
    ]


@pytest.mark.parametrize("library", ["pandas", "objects", "arrow", "polars"])
def test_long_ids_stay_distinct_beside_a_float_column(library):
    X = pd.DataFrame(
        {
            "signed": np.array([-1, -2, 2**24, 2**24 + 1, 2**53, 2**53 + 1]),
            "unsigned": np.array(
                [2**64 - 1, 2**64 - 2, 2**63, 2**63 + 1, 2**53, 2**53 + 1], np.uint64
            ),
            "float": 0.5,
        }
    )
    encoder = FieldEncoder(min_count=1).fit(LIBRARIES[library](X))
    for row, (signed, unsigned, _) in zip(
        features(encoder, X), X.itertuples(index=False), strict=True
    ):
        assert {f"signed={signed}", f"unsigned={unsigned}"} <= row.keys()


def test_long_ids_that_became_floats_are_refused():
    X = column([2**60 + 1, 2**60 + 2] * 5)
    with pytest.raises(ValueError, match=r"'c'.*rounded to floats"):
        FieldEncoder().fit(X).transform(X.astype(float))


@pytest.mark.parametrize(
    "dtype",
    [
        float,
        "float32",
        "Int64",
        "Float64",
        str,
        "string",
        object,
        "category",
        pd.CategoricalDtype([30, 7, 12]),
        "int64[pyarrow]",
    ],
    ids=str,
)
def test_an_id_survives_a_change_of_dtype(dtype):
    X = column([7, 12, 30] * 10)
    assert same(FieldEncoder().fit(X), X, X.astype(dtype))


def test_every_missing_value_is_one_value():
    X = column(["a", None, np.nan, pd.NA, "", 1, "1", 1.0], object)
    rows = features(FieldEncoder().fit(X), X)
    assert rows[1:] == [{"c=<missing>": 1}] * 4 + [{"c=1": 1}] * 3
    for empty in column([None] * 3), column([np.nan] * 3), pl.DataFrame({"c": [None] * 3}):
        assert features(FieldEncoder().fit(empty), empty) == [{"c=<missing>": 1}] * 3


@pytest.mark.parametrize("library", LIBRARIES)
def test_lists(library):
    X = LIBRARIES[library](column([["a", "b"], ["b", "a"], ["a", "a"], [], None] * 20))
    rows = features(FieldEncoder().fit(X), X)
    assert rows[0] == rows[1] == pytest.approx({"c=a": 0.7071, "c=b": 0.7071})
    assert rows[2:5] == [{"c=a": 1}, {"c=<missing>": 1}, {"c=<missing>": 1}]


def test_weighted_lists_in_any_form():
    pairs = [[("a", 0.5), ("b", 1.0)], [("a", 1.0)]] * 2
    encoder = FieldEncoder().fit(column(pairs))
    assert features(encoder, column(pairs))[0] == pytest.approx({"c=a": 0.3536, "c=b": 0.7071})
    assert same(encoder, column(pairs), column(list(map(dict, pairs))))
    assert same(
        encoder, column(pairs), pa.table({"c": pa.array(pairs, pa.map_(pa.string(), pa.float64()))})
    )


def test_without_a_zone_in_training_a_time_is_read_on_its_own_clock():
    times = pd.date_range("2024-02-20 13:05", periods=100, freq="7h")
    encoder = FieldEncoder().fit(column(times))
    for other in times.tz_localize("Asia/Tokyo"), times.astype(str), list(times.to_pydatetime()):
        assert same(encoder, column(times), column(other, object))
    with pytest.raises(ValueError, match="'01/02/2024' is not a date"):
        encoder.transform(column(["01/02/2024"]))


def test_a_frame_saved_as_csv_reads_the_same(log):
    X, y = log
    reread = pd.read_csv(io.StringIO(X.to_csv(index=False)))
    assert (FieldEncoder().fit_transform(X, y) != FieldEncoder().fit_transform(reread, y)).nnz == 0


def test_a_marker_does_not_turn_a_quantity_into_ids():
    cells = np.random.default_rng(0).normal(size=500).round(3).astype(str).astype(object)
    cells[::10] = "?"
    assert FieldEncoder().fit(column(cells)).kinds_ == {"c": "bins"}


def test_ids_and_quantities_are_told_apart():
    rng, n = np.random.default_rng(0), 20_000
    X = pd.DataFrame(
        {
            "id": rng.integers(500, size=n),
            "count": rng.poisson(rng.lognormal(4, 0.7, n)),
            "price": rng.lognormal(size=n),
        }
    )
    y = rng.random(n) < expit(rng.normal(size=500)[X["id"]] + np.log1p(X["count"]) - 4)
    assert FieldEncoder().fit(X, y).kinds_ == {"id": "ids", "count": "bins", "price": "bins"}
    assert FieldEncoder(kinds={"id": "bins", 1: "ids"}).fit(X, y).kinds_ == {
        "id": "bins",
        "count": "ids",
        "price": "bins",
    }


def test_a_measurement_that_a_querys_rows_share_is_not_an_id():
    rng = np.random.default_rng(0)
    values, effects = rng.random(300).round(3), rng.normal(size=300)
    queries = np.repeat(np.arange(300), 15)
    for rows, kind in (queries, "bins"), (rng.permutation(queries), "both"):
        y = rng.logistic(size=len(rows)) < effects[rows]
        assert FieldEncoder().fit(column(values[rows]), y).kinds_ == {"c": kind}


def test_bins_interpolate_linearly():
    X = column(np.random.default_rng(0).normal(size=300))
    encoder = FieldEncoder(n_bins=5).fit(X)
    knots = [float(name[3:]) if "~" in name else 0 for name in encoder.get_feature_names_out()]
    assert_allclose(encoder.transform(X) @ knots, X["c"], atol=1e-4)


def test_hashing_is_bounded_and_the_same_in_every_process():
    X = column([f"id{i}" for i in range(500)])
    encoder = FieldEncoder(n_buckets=16).fit(X)
    names = encoder.get_feature_names_out()
    assert len(names) == 17
    # Saved models rely on these buckets.
    assert [int(name[2:]) for name in names[encoder.transform(X[:8]).indices]] == [
        7,
        13,
        4,
        1,
        8,
        5,
        6,
        14,
    ]


def test_a_cross_is_the_product_of_its_members():
    X = pd.DataFrame({"apps": [["x", "y"], ["x"]] * 2, "ad": ["a", "b"] * 2})
    rows = features(FieldEncoder(crosses=[("apps", "ad")]).fit(X), X)
    assert {name for name in rows[0] if "&" in name} == {"apps & ad=x & a", "apps & ad=y & a"}
    assert rows[1]["apps & ad=x & b"] == 1


def test_sparse_fields_are_inferred_or_stated():
    X = sparse.csr_matrix([[1, 0, 1, 0, 0, 2.5], [0, 1, 0, 1, 0, 1], [1, 0, 0, 0, 1, 0]])
    assert FieldEncoder().fit(X).fields_.tolist() == [0, 0, 1, 1, 1, 2]
    assert FieldEncoder(fields=[0, 0, 0, 1, 1, 1]).fit(X).fields_.tolist() == [0, 0, 0, 1, 1, 1]
    assert (FieldEncoder().fit_transform(X) != X).nnz == 0


def test_blocks_threads_and_single_rows_encode_alike(log, monkeypatch):
    X = log[0].assign(vector=list(np.random.default_rng(0).random((len(log[0]), 3))))

    def encoded(n_threads):
        encoding = Encoding.plan(FieldEncoder().get_params(), X, n_threads=n_threads)
        return encoding.update(X, n_threads=n_threads)[0], encoding.encode(X, n_threads=n_threads)

    whole, _ = encoded(1)
    monkeypatch.setattr(row_encoder, "_BLOCK_CELLS", 1)
    monkeypatch.setattr(row_encoder, "_LEAST_ROWS", len(X) // 15)
    for rows in *encoded(1), *encoded(3):
        for ours, expected in zip(rows, whole, strict=True):
            assert_array_equal(ours, expected)
    encoder = FieldEncoder().fit(X)
    for at, row in enumerate(X[:20].assign(unused=1).to_dict("records")):
        assert (encoder.transform(row) != encoder.transform(X[:20])[at]).nnz == 0


def test_a_dict_of_columns_is_not_taken_for_one_row():
    with pytest.raises(ValueError, match="A dict is one row, so 'c' needs one value"):
        FieldEncoder().fit(column(list("aabb"))).transform({"c": ["a", "b"]})


def test_held_out_labels_decide_nothing():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.integers(200, size=(4000, 2))), rng.integers(2, size=4000)
    leaky = np.where(np.arange(4000) < 2000, y, (X[0] % 2) * (X[1] > 99))
    params, shown = FieldEncoder(crosses="auto").get_params(), {"rows": np.arange(2000)}
    first, second = (
        Encoding.plan(params, X, labels, **shown).update(X, labels, **shown)[0]
        for labels in (y, leaky)
    )
    assert_array_equal(first.features, second.features)
    assert_array_equal(first.values, second.values)


def test_a_failed_update_leaves_no_feature_behind():
    encoding = FieldEncoder().fit(column(list("aabb"))).encoding_
    with pytest.raises(KeyboardInterrupt), encoding.transaction():
        encoding.update(column(list("cc")))
        raise KeyboardInterrupt
    assert encoding.space.n_features == 3
    assert encoding.encode(column(["c"])).features.tolist() == [0]


def test_a_cross_of_long_lists_is_refused_before_it_fills_the_memory(monkeypatch):
    monkeypatch.setattr("skctr._support.memory.memory_limit", lambda: 1e9)
    X = pd.DataFrame({"a": [list(range(300))] * 200, "b": [list(range(300))] * 200})
    with pytest.raises(ValueError, match=r"The cross 'a & b' would need 2\.2 GB"):
        FieldEncoder(crosses=[("a", "b")]).fit(X)


def test_times_as_ids_keep_their_nanoseconds():
    times = pd.to_datetime(1_700_000_000 * 10**9 + np.array([0, 1, 0, 10**6]))
    for ids in times, pl.Series(times), pa.array(times), list(times):
        assert column_groups(ids).tolist() == [0, 1, 0, 2]


def test_chunks_of_a_narrow_dictionary_can_hold_many_values():
    chunks = [
        pa.DictionaryArray.from_arrays(
            pa.array(range(100), pa.int8()), [f"{c}{i}" for i in range(100)]
        )
        for c in "abc"
    ]
    assert FieldEncoder(min_count=1).fit_transform(
        pa.table({"c": pa.chunked_array(chunks)})
    ).shape == (300, 301)


def test_the_quick_way_to_pandas_columns_agrees_with_the_public_one(log):
    X = log[0].assign(
        kind=log[0]["platform"].astype("category"), zoned=log[0]["time"].dt.tz_localize("UTC")
    )
    for quick, (_, series) in zip(_pandas_columns(X), X.items(), strict=True):
        assert pd.Series(quick).equals(series)


def test_a_cross_is_extended_only_by_a_column_that_splits_its_cells():
    user, item, hour = np.random.default_rng(0).integers(10, size=(3, 5000))
    codes = np.array([user, item, hour, item % 3])
    assert _without_repeats([[0, 1], [0, 1, 3], [0, 1, 2], [0, 3]], codes) == [
        [0, 1],
        [0, 1, 2],
        [0, 3],
    ]
