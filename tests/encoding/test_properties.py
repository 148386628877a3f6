import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import CLASSIFIERS, LIBRARIES, quick, scores

import skctr

pytestmark = pytest.mark.bounds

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
def test_any_frame_gives_finite_scores_or_names_a_column(X, other, kind):
    try:
        model = quick(kind).fit(X, LABELS)
        assert np.isfinite(scores(model, X)).all()
        assert np.isfinite(scores(model, other)).all()
        assert np.isfinite(scores(model.partial_fit(other, LABELS), X)).all()
    except (ValueError, TypeError) as error:
        assert "column '" in str(error)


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
