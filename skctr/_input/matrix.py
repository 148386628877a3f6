"""Sparse matrices, checked so that no kernel can be led out of bounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from .._kernels.encoding.assembly import take_entries
from .._kernels.jit import read_only
from .columns import error_context, read_cells
from .keys import is_number
from .table import Table


class _Checked(sparse.csr_matrix):
    """The arrays of a matrix that `as_matrix` has passed, so that it need not read them again."""

    binary: bool | None = None  # every value is 1. A slice, which has None, is checked afresh


def _extremes(values: np.ndarray) -> tuple[Any, Any]:
    """On one row, `min` and `max` would take several times as long."""
    return (values[values.argmin()], values[values.argmax()]) if len(values) else (1, 1)


def as_matrix(X: Any) -> Any:
    """Return finite CSR with sorted indices and no repeats or stored zeros. `X` is unchanged."""
    if isinstance(X, _Checked) and X.binary is not None:
        return X
    if isinstance(X, Table):
        X = sparse.csr_matrix(np.column_stack([_numbers(X, j) for j in range(X.shape[1])]))
    if X.dtype.kind not in "biuf":
        raise TypeError(f"A sparse matrix must hold real numbers, not {X.dtype}.")
    ends = X.indptr
    columns = X.indices
    fits = len(ends) == X.shape[0] + 1 and ends[-1] <= min(len(columns), len(X.data))
    if not fits or ends[0] or np.count_nonzero(ends[1:] < ends[:-1]):
        raise ValueError("The sparse matrix has a damaged indptr.")
    # As an unsigned number, a negative index is too large.
    unsigned = columns.view(f"u{columns.itemsize}")
    if len(columns) and unsigned[unsigned.argmax()] >= X.shape[1]:
        raise ValueError("The sparse matrix has column indices outside its shape.")
    least, most = _extremes(X.data)
    if not X.has_canonical_format or len(columns) > ends[-1] or not (least > 0 or X.data.all()):
        X = X.astype(np.float64, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        least, most = _extremes(X.data)
    binary = bool(least == most == 1)
    if not binary and not is_number(np.array([least, most], float)).all():
        column = X.indices[~is_number(X.data.astype(float))][0]
        raise ValueError(f"Column {column} of the sparse matrix holds NaN or infinity.")
    return _checked(X, binary)


def _checked(X: Any, binary: bool) -> _Checked:
    checked = _Checked.__new__(_Checked)  # scipy's constructor would check the arrays once more
    checked.__dict__.update(vars(X), binary=binary)
    return checked


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Return `as_matrix(X[rows])`, for positions that are in range."""
    X = as_matrix(X)
    starts = X.indptr.take(rows).astype(np.int64)
    offsets = np.zeros(len(rows) + 1, np.int64)
    np.cumsum(X.indptr[1:].take(rows) - starts, out=offsets[1:])
    n_entries = offsets[-1]

    def taken(entries: np.ndarray) -> np.ndarray:
        chosen = np.empty(n_entries, entries.dtype)
        take_entries(starts, read_only(entries), offsets, chosen)
        return chosen

    values = X.data[:n_entries] if X.binary and n_entries <= X.nnz else taken(X.data)
    part = sparse.csr_matrix((values, taken(X.indices), offsets), (len(rows), X.shape[1]))
    return _checked(part, binary=True) if X.binary else as_matrix(part)


def _numbers(table: Table, position: int) -> np.ndarray:
    with error_context(table.names[position]):
        cells = read_cells(table.columns[position])
        if cells.offsets is not None or not is_number(cells.keys).all():
            raise ValueError(
                "with fields= or after a sparse fit, every cell must be a finite number"
            )
    return cells.keys


def stated_fields(fields: Any, columns: np.ndarray, width: int) -> np.ndarray:
    if isinstance(fields, Mapping):
        stated = np.array([fields.get(column, -1) for column in columns.tolist()])
    elif np.shape(fields) == (width,):
        stated = np.asarray(fields)[columns]
    else:
        raise ValueError(f"fields needs one item for each of the {width} columns of X.")
    if len(stated) and (stated.dtype.kind not in "iu" or stated.min() < 0):
        raise ValueError("fields must give an integer of at least 0 for every column that is used.")
    return stated.astype(np.int64)
