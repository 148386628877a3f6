"""Rows in any container are matched by name, and what cannot be matched is reported."""

import warnings

import numpy as np
import pandas as pd
import pytest
from every_kind import CROSSES, KINDS, every_kind
from numpy.testing import assert_array_equal
from scipy import sparse
from support import LIBRARIES, quick

from skctr import FieldEncoder, FMClassifier
from skctr._input.arrays import objects
from skctr._input.columns import coded, read_cells, take_cells

X = pd.DataFrame({"site": list("abc") * 4, "ad": list("cab") * 4, "price": np.arange(12) / 4})
Y = np.arange(12) % 2


def dense(encoder, rows):
    return encoder.transform(rows).toarray()


def test_series_and_named_tuples_are_matched_by_name():
    encoder, turned = FieldEncoder().fit(X), X.iloc[:, ::-1]
    expected = dense(encoder, X)
    series, tuples = [row for _, row in turned.iterrows()], list(turned.itertuples())
    for rows in series, tuples, tuple(series):
        assert_array_equal(dense(encoder, rows), expected)
        assert_array_equal(dense(encoder, rows[:1]), expected[:1])
        assert_array_equal(dense(encoder, rows[1]), expected[1:2])
    assert list(FieldEncoder().fit(series).feature_names_in_) == list(turned)
    with pytest.raises(ValueError, match="Missing: 'ad'"):
        encoder.transform(X.iloc[0].drop("ad"))
    with pytest.raises(TypeError, match="others do not"):
        encoder.transform([series[0], ["a", "b", 1]])


def test_a_column_is_not_taken_for_a_row():
    with pytest.raises(ValueError, match="2-dimensional"):
        FieldEncoder().fit(X["site"])


def test_tuples_that_have_lost_a_name_are_matched_by_position():
    spaced = X.rename(columns={"ad": "ad id"})
    encoder = FieldEncoder().fit(spaced)
    with pytest.warns(UserWarning, match="matched by position"):
        assert_array_equal(dense(encoder, list(spaced.itertuples(False))), dense(encoder, spaced))


def test_an_array_after_a_frame_warns_once():
    model = quick(FMClassifier).fit(X, Y)
    for call in model.predict, lambda rows: model.partial_fit(rows, Y):
        with pytest.warns(UserWarning, match="valid feature names, but FMClassifier") as caught:
            call(X.to_numpy())
        assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        FieldEncoder().fit(X.to_numpy()).transform(X.to_numpy())
        FieldEncoder().fit(pd.DataFrame(X.to_numpy())).transform(X.to_numpy())
        quick(FMClassifier, fields=[0]).fit(X[["price"]], Y).predict(X[["price"]])


def test_a_stream_names_the_columns_that_it_drops():
    encoder = FieldEncoder().partial_fit(X)
    with pytest.warns(UserWarning, match="ignored: 'new'"):
        encoder.partial_fit(X.assign(new=1))
    with warnings.catch_warnings(action="error"):
        encoder.partial_fit(X.iloc[:, ::-1]).transform(X.assign(new=1))


def test_no_rows_give_no_scores_and_no_fit():
    frame, y = every_kind(100, seed=0)
    model = quick(FMClassifier, encoder=FieldEncoder(kinds=KINDS, crosses=CROSSES)).fit(frame, y)
    assert model.predict_proba(frame[:0]).shape == (0, 2)
    assert model.predict(frame[:0]).shape == (0,)
    assert model.score_candidates(frame.iloc[0, :3], frame.iloc[:0, 3:]).shape == (0,)
    numbers = np.eye(4)
    tables = [convert(X) for convert in LIBRARIES.values()]
    for rows in *tables, numbers, sparse.csr_matrix(numbers):
        encoder = FieldEncoder().fit(rows)
        assert encoder.transform(rows[:0]).shape == (0, encoder.transform(rows).shape[1])
        for learn in encoder.fit, encoder.partial_fit:
            with pytest.raises(ValueError, match=r"needs a row|0 sample"):
                learn(rows[:0])


def test_a_saved_stream_holds_no_rows():
    def waiting(first, rows):
        encoder = FieldEncoder().partial_fit(first).partial_fit(rows)
        fields = encoder.encoding_.to_document()["layout"]["fields"]
        return [field["curve"]["waiting"] for field in fields]

    rng = np.random.default_rng(0)
    later = 5 + rng.random((50, 2))
    for first in rng.random((10, 2)), rng.random((3000, 2)):
        assert np.isin(later, waiting(first, later)).all()
        assert_array_equal(waiting(first, later), waiting(first, rng.permuted(later, axis=0)))


@pytest.mark.parametrize("cells", [[[1, 2], None, [], ["a"]], [{"a": 0.5}, {}, None, ["b", "a"]]])
def test_lists_that_were_read_once_give_any_of_their_rows(cells):
    column = objects(cells)
    rows = np.array([3, 0, 1, 0])
    found = read_cells(take_cells(coded(column), rows))
    expected = read_cells(column[rows])
    for name in "keys", "offsets", "weights":
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    assert found.texts(found.present) == expected.texts(expected.present)
