import codecs
import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from support import quick

import skctr.io
from skctr import FFMClassifier
from skctr.io import dump_libffm, iter_libffm, load_libffm

pytestmark = pytest.mark.bounds

CLEAN = b"1 0:1:0.001 1:3:1\n0 0:2:1 1:4:2.5\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="rows.txt", **options):
        (tmp_path / name).write_bytes(text)
        return load_libffm(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(b" ", b"\t"),
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"  \n\n"),
        codecs.BOM_UTF8 + CLEAN,
        b"# a comment\n" + CLEAN.replace(b"\n", b" # 9:9:9\n"),
        b"+" + CLEAN.replace(b"0.001", b"1e-3"),
        CLEAN.rstrip(),
        b"1 1:3:1 0:1:0.001\n0 qid:7 1:4:2 0:2:1 1:4:.5\n",
        gzip.compress(CLEAN, mtime=0),
    ],
)
def test_files_as_people_save_them(text, read):
    X, y, fields = read(text, "rows.gz" if text[0] == 0x1F else "rows.txt")
    assert_allclose(X.toarray(), [[0, 0.001, 0, 1, 0], [0, 0, 1, 0, 2.5]])
    assert y.tolist() == [1, 0]
    assert fields[1:].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "line",
    [
        b"0 0:2",
        b"0 0:2:",
        b"0 0:",
        b"x 0:2:1",
        b"0 0:2:nan",
        b"0 0:2:1e99",
        b"0 0:-2:1",
        b"0 0:2:1,5",
        b"0:2:1",
        b"0 0:99999999999999999999:1",
    ],
)
def test_a_malformed_line_is_named(line, read):
    with pytest.raises(ValueError, match="line 4: cannot read"):
        read(CLEAN + b"\n" + line)


def test_line_numbers_hold_across_blocks(read):
    with pytest.raises(ValueError, match="line 200001:"):
        read(CLEAN * 100_000 + b"oops")


def test_a_line_past_the_limit_and_a_cut_archive(read, monkeypatch):
    with pytest.raises(ValueError, match="cannot be unpacked"):
        read(gzip.compress(CLEAN)[:-9], "rows.gz")
    monkeypatch.setattr(skctr.io, "LONGEST_LINE", 1000)
    with pytest.raises(ValueError, match="line 3: longer than the limit"):
        read(CLEAN + b"1" + b" 0:1:1" * 200_000)


@pytest.mark.parametrize(
    "text",
    [b"1 0:5:1 1:7:1\n0 0:7:1 1:3:1\n", b"1 0:4000000000:1 1:2:1\n0 0:1:1\n1 1:2:1\n"],
    ids=["collision", "huge index"],
)
def test_awkward_indices_load_and_train(text, read):
    X, y, fields = read(text)
    model = quick(FFMClassifier, fields=fields, max_iter=30).fit(X, y)
    assert model.decision_function(X)[0] > model.decision_function(X)[1]
    assert model.encoder_.encoding_.space.n_features == 3


def test_libsvm_matches_scikit_learns_reader(tmp_path):
    path = str(tmp_path / "rows")
    dump_svmlight_file(
        sparse.random(300, 40, 0.1, random_state=0) * 100, np.linspace(-2, 2, 300), path
    )
    (X, y, fields), (expected, labels) = (
        load_libffm(path),
        load_svmlight_file(path, zero_based=True),
    )
    assert_allclose(X.toarray(), expected.toarray(), rtol=1e-6)
    assert_allclose(y, labels, rtol=1e-14)
    assert fields is None
    chunks = list(iter_libffm(path, 70, n_features=40))
    assert [chunk.shape[0] for chunk, _, _ in chunks] == [70] * 4 + [20]
    assert (sparse.vstack([chunk for chunk, _, _ in chunks]) != X).nnz == 0


def test_queries_and_one_based_indices_agree_with_scikit_learn(tmp_path):
    X, y, qid = (
        sparse.random(30, 9, 0.5, random_state=0),
        np.arange(30),
        np.arange(30) // 4 * 10**17,
    )
    dump_libffm(X, y, path := str(tmp_path / "rows"), zero_based=False, qid=qid)
    theirs, _, their_qid = load_svmlight_file(path, zero_based=False, query_id=True)
    ours, _, _, our_qid = load_libffm(path, zero_based=False, query_id=True)
    assert_allclose([theirs.toarray(), ours.toarray()], [X.toarray()] * 2, rtol=1e-6)
    chunks = [chunk[3] for chunk in iter_libffm(path, 7, query_id=True)]
    assert_array_equal([their_qid, our_qid, np.concatenate(chunks)], [qid] * 3)


def test_a_file_without_labels(read):
    X, y, fields, qid = read(b"# new\nqid:3 0:1:2\n\n qid:9223372036854775807 1:0:1", query_id=True)
    assert (X.toarray().tolist(), y, fields.tolist()) == ([[0, 2], [1, 0]], None, [1, 0])
    assert qid.tolist() == [3, 2**63 - 1]
    for text, options, message in [
        (b"1:2\n0 1:2", {}, "line 2: cannot read"),
        (CLEAN, {"query_id": True}, "qid: on every line"),
        (b"1 0:1", {"zero_based": False}, "has a feature 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(text, **options)


@given(
    X=arrays(
        np.float32, (5, 4), elements=st.floats(-(2.0**100), 2.0**100, width=32) | st.just(0.0)
    ),
    name=st.sampled_from(["a.txt", "a.gz", "a.xz"]),
)
def test_files_round_trip(X, name, tmp_path):
    dump_libffm(X, np.arange(5), tmp_path / name, [0, 0, 1, 2])
    loaded, y, fields = load_libffm(tmp_path / name, n_features=4)
    assert_array_equal(loaded.toarray(), X)
    assert y.tolist() == [0, 1, 2, 3, 4]
    assert all(fields[column] == [0, 0, 1, 2][column] for column in loaded.indices)


@given(
    text=st.lists(
        st.sampled_from(
            [*(bytes([byte]) for byte in b"019:: \n\n\r.e-+#q\xff"), b"qid:", b"1 2:3", b"9" * 17]
        )
    ).map(b"".join)
)
def test_any_bytes_load_or_get_a_clear_error(text, read):
    try:
        X, y, _ = read(text)
    except ValueError as error:
        assert any(cause in str(error) for cause in ("line", "no rows", "indices must"))
    else:
        assert y is None or X.shape[0] == len(y)
        assert np.isfinite(X.data).all()
