import datetime
import re
from decimal import Decimal
from itertools import product

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import CLASSIFIERS, LIBRARIES, quick, scores

import skctr
from skctr._input.table import read

pytestmark = [pytest.mark.bounds, pytest.mark.filterwarnings("ignore:Column .* holds")]

N_ROWS = 12
INTEGERS = st.integers(-(2**40), 2**40) | st.integers(0, 3)
CLEAN = [
    INTEGERS,
    st.floats(-1e30, 1e30) | st.none(),
    st.text(max_size=4) | st.none(),
    st.sampled_from(["a", "b", "1", "1.0", " 2", "[x]", "2024-01-01"]),
    st.booleans(),
    st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2200, 1, 1)),
    st.lists(st.sampled_from("abc"), max_size=3) | st.none(),
]
WILD = [
    *CLEAN,
    st.floats(),
    st.integers(),
    st.binary(max_size=3),
    st.decimals(),
    st.dates() | st.none(),
    st.times(),
    st.timedeltas(),
    st.complex_numbers(),
    st.dictionaries(st.text(max_size=1), st.floats() | st.text(max_size=1), max_size=2),
    st.lists(st.lists(INTEGERS, max_size=3), max_size=2),
    st.one_of(*CLEAN),
]
LABELS = np.arange(N_ROWS) % 2


def frames(cells, dtype=None):
    columns = st.sampled_from(cells).flatmap(
        lambda cell: st.lists(cell, min_size=N_ROWS, max_size=N_ROWS)
    )
    return st.lists(columns, min_size=3, max_size=3).map(
        lambda columns: pd.DataFrame(
            {name: pd.Series(own, dtype=dtype) for name, own in zip("abc", columns, strict=True)}
        )
    )


@given(frames(WILD, object), frames(WILD, object), st.sampled_from(CLASSIFIERS))
def test_any_frame_gives_finite_scores_once_the_named_columns_are_dropped(X, other, kind):
    def fit_and_stream(names):
        model = quick(kind).fit(X[names], LABELS)
        return [
            scores(model, X[names]),
            scores(model, other[names]),
            scores(model.partial_fit(other[names], LABELS), X[names]),
        ]

    X, other = X.assign(plain=LABELS), other.assign(plain=LABELS)
    names = list(X)
    while True:
        try:
            assert np.isfinite(fit_and_stream(names)).all()
            return
        except (ValueError, TypeError) as error:
            if "A score overflowed" in str(error):  # only a list's weights can be of any size
                cells = [
                    cell for cell in (*X.values.flat, *other.values.flat) if type(cell) is dict
                ]
                weights = [
                    value for cell in cells for value in cell.values() if type(value) is float
                ]
                assert np.nanmax(np.abs(weights)) > 1e6
                return
            (name,) = re.findall("^Cannot read column '([abc])'", str(error))
        with pytest.raises((ValueError, TypeError), match=f"column '{name}'"):
            fit_and_stream([name, "plain"])  # so the message did not blame a sound column
        names.remove(name)


@given(frames(CLEAN), st.sampled_from(list(LIBRARIES)), st.permutations(list("abc")))
def test_the_library_and_the_column_order_do_not_matter(X, library, order):
    model, convert = quick(skctr.FMClassifier).fit(X, LABELS), LIBRARIES[library]
    assert_array_equal(scores(model, convert(X[order])), scores(model, X))
    assert_array_equal(
        scores(quick(skctr.FMClassifier).fit(convert(X), LABELS), X), scores(model, X)
    )


@given(X=frames(CLEAN), kind=st.sampled_from(CLASSIFIERS))
def test_saved_models_round_trip(X, kind, tmp_path):
    model = quick(kind).fit(X, LABELS)
    skctr.save(model, tmp_path / "model")
    loaded = skctr.load(tmp_path / "model")
    assert_array_equal(scores(loaded, X), scores(model, X))
    assert_array_equal(*(own.encoder_.get_feature_names_out() for own in (loaded, model)))


def containers(cells, arrow_types):
    """Yield the same cells in every library, and in each of some Arrow types."""
    yield pd.DataFrame({"c": pd.Series(cells, dtype=object)})
    for kind in arrow_types:
        decimals = [
            cell if cell is None or not pa.types.is_decimal(kind) else Decimal(cell)
            for cell in cells
        ]
        array = pa.array(decimals, kind)
        yield (table := pa.table({"c": pa.chunked_array([array[:3], array[3:]]), "unused": array}))
        yield from (pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype))
    array = pa.array(cells, arrow_types[0])
    yield nw.from_native(pl.DataFrame({"unused": range(len(cells)), "c": array}))
    yield pa.record_batch({"c": array.dictionary_encode()})
    yield pa.table({"c": pa.compute.run_end_encode(array)})
    if pa.types.is_integer(array.type):
        yield pl.DataFrame({"c": pl.Series(cells, dtype=pl.Int128)})
        yield pd.DataFrame({"c": pd.array(cells, "Int64").astype("category")})
        yield pd.DataFrame({"c": [cell if cell is None else str(cell) for cell in cells]})


def identity(cell):
    """Return what docs/format.md takes a cell for: text that spells a number plainly is it."""
    text = cell.decode("latin-1") if isinstance(cell, bytes) else cell
    plain = r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?(\.0)?"
    if isinstance(text, str) and re.fullmatch(plain, text):
        return Decimal(text.removesuffix(".0"))
    return cell


def test_texts_share_a_feature_only_if_they_spell_one_number():
    cells = ["".join(marks) for size in (1, 2, 3, 4) for marks in product("01.-a ", repeat=size)]
    cells += ["a\0", "\0", "\u00e9", "e\u0301", "A", "a" * 8, "a" * 8 + "\0", "a" * 9, "1.1.0"]
    encoder = skctr.FieldEncoder(kinds={"c": "ids"}, min_count=1)
    features = encoder.fit_transform(pd.DataFrame({"c": cells})).indices
    identities = list(map(identity, cells))
    pairs = set(zip(features, identities, strict=True))
    assert len(pairs) == len(set(features)) == len(set(identities))


@pytest.mark.parametrize(
    ("values", "arrow_types"),
    [
        (
            st.integers(-(2**63), 2**63 - 1) | st.integers(2**60, 2**60 + 9),
            [pa.int64(), pa.decimal128(20)],
        ),
        (st.text(min_size=1), [pa.string(), pa.string_view()]),
        (st.binary(min_size=1), [pa.binary(), pa.binary_view()]),
        (st.booleans(), [pa.bool_()]),
        (CLEAN[5], [pa.timestamp("us"), pa.timestamp("ns")]),
    ],
    ids=["integers", "text", "bytes", "booleans", "times"],
)
@settings(max_examples=5)
@given(data=st.data())
def test_a_feature_never_depends_on_container_dtype_or_batch(values, arrow_types, data):
    levels = [*data.draw(st.lists(values, min_size=2, max_size=6, unique=True)), None]
    codes = np.arange(1100) % len(levels)  # enough rows to pass every threshold of size
    cells = [levels[code] for code in codes]
    first, *others = containers(cells, arrow_types)
    encoder = skctr.FieldEncoder(kinds={"c": "ids"}).fit(first)
    expected = encoder.transform(first).indices
    assert len(set(expected)) == len(set(map(identity, levels)))
    for X in others:
        assert_array_equal(encoder.transform(X).indices, expected)
        for size in 1, 64, 65:
            assert_array_equal(encoder.transform(X[2 : 2 + size]).indices, expected[2 : 2 + size])
        every_other = read(X)[np.arange(0, len(codes), 2)]
        assert_array_equal(encoder.transform(every_other).indices, expected[::2])
