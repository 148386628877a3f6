import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from skctr import LRClassifier
from skctr._input.matrix import take_rows
from skctr._kernels.encoding.keys import distinct, distinct_codes
from skctr._support.sorting import stable_order


@pytest.mark.parametrize("n_values", [1, 50, 10**5])  # the last outgrows the first table
def test_values_are_numbered_by_first_appearance(n_values):
    values = np.random.default_rng(0).integers(n_values, size=120_000)
    expected = pd.factorize(values)[0]
    for codes, examples in distinct(values / 8), distinct_codes(values, n_values):
        np.testing.assert_array_equal(codes, expected)
        np.testing.assert_array_equal(examples, np.unique(expected, return_index=True)[1])


def test_the_quick_sort_is_stable():
    rng = np.random.default_rng(0)
    hashes = rng.integers(2**64, size=40, dtype=np.uint64).repeat(20)
    near_hashes = hashes + rng.integers(3, size=800, dtype=np.uint64)
    for numbers in hashes, near_hashes, rng.normal(size=500).round(1), np.zeros(0):
        numbers = rng.permutation(numbers)
        np.testing.assert_array_equal(stable_order(numbers), np.argsort(numbers, kind="stable"))


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("rows", [[], [3, 0], [5] * 30 + [19, 0]])
def test_sparse_rows_are_taken_as_scipy_takes_them(binary, rows):
    X = sparse.random(20, 9, 0.2, "csr", np.float32, 0)
    X = X.ceil() if binary else X
    rows = np.array(rows, np.intp)
    np.testing.assert_array_equal(take_rows(X, rows).toarray(), X[rows].toarray())


def test_a_damaged_matrix_is_refused_before_its_rows_are_hashed():
    X = sparse.identity(4, format="csr")
    X.indptr[2] = 10**9
    with pytest.raises(ValueError, match="damaged indptr"):
        LRClassifier().fit(X, [0, 1, 0, 1])
