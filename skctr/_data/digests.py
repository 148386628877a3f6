"""Hashes of rows. They depend on the cells alone, so they agree in every order and process."""

from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from .._encoding.groups import column_digests
from .._input.matrix import as_matrix
from .._input.table import Table
from .._kernels.encoding.digests import add_scrambled, hash_rows
from .._kernels.jit import read_only
from .._support.threads import lent_threads


def scrambled(values: np.ndarray, salt: int) -> np.ndarray:
    """Return a hash of each hash or number. Such hashes can be added up, and taken out again."""
    if values.dtype != np.uint64:
        values = (values + 0.0).astype(float, copy=False).view(np.uint64)
    digests = np.zeros(len(values), np.uint64)
    add_scrambled(read_only(values), salt, digests)
    return digests


def uniform_numbers(digests: np.ndarray) -> np.ndarray:
    """Return a number from 0 to 1 for each hash, which stands in for a random draw."""
    return (scrambled(digests, 0) >> np.uint64(11)) * 2.0**-53


def cell_digests(X: Table, positions: Iterable[int]) -> np.ndarray:
    """Return a hash of each row's cells in these columns: the sum of a hash for each."""
    digests = np.zeros(X.n_rows, np.uint64)
    for position in positions:
        add_scrambled(read_only(column_digests(X, position, ordered=True)), position, digests)
    return digests


def row_digests(X: Any) -> np.ndarray:
    """Return a hash of all the cells of each row."""
    if not isinstance(X, Table):
        X = as_matrix(X)
        digests = np.zeros(X.shape[0], np.uint64)
        hash_rows(*map(read_only, (X.indptr, X.indices, X.data)), digests)
        return digests
    n_threads = lent_threads().size
    positions = range(X.shape[1])
    tasks = [partial(cell_digests, X, positions[first::n_threads]) for first in range(n_threads)]
    return reduce(np.add, lent_threads().run(tasks))
