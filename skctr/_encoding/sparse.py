"""Encode a sparse matrix: one feature a column, for the columns that occur."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.dtypes import StringDType
from scipy import sparse

from .._kernels.assembly import mark_runs, survey_columns
from .._kernels.jit import read_only
from .._kernels.keys import NOT_FOUND
from .._kernels.rows import Rows, keep_entries
from .._validation import require, require_array
from .cells import is_number, read_cells
from .columns import error_context
from .numbers import raw_scales
from .table import Table
from .vocabulary import Census, Vocabulary


def as_matrix(X: Any) -> Any:
    """Return finite CSR with sorted indices and no repeats or stored zeros. `X` is unchanged."""
    if isinstance(X, Table):
        X = sparse.csr_matrix(np.column_stack([_numbers(X, j) for j in range(X.shape[1])]))
    if X.dtype.kind not in "biuf":
        raise TypeError(f"A sparse matrix must hold real numbers, not {X.dtype}.")
    ends, columns = X.indptr, X.indices
    if (
        len(ends) != X.shape[0] + 1
        or ends[0]
        or ends[-1] > min(len(columns), len(X.data))
        or (np.diff(ends) < 0).any()
    ):
        raise ValueError("The sparse matrix has a damaged indptr.")
    if X.nnz and not 0 <= columns.min() <= columns.max() < X.shape[1]:
        raise ValueError("The sparse matrix has column indices outside its shape.")
    if not X.has_canonical_format or len(columns) > X.nnz or not X.data.all():
        X = X.astype(np.float64, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
    if X.nnz and not is_number(np.array([X.data.min(), X.data.max()], float)).all():
        column = X.indices[~is_number(X.data.astype(float))][0]
        raise ValueError(f"Column {column} of the sparse matrix holds NaN or infinity.")
    return X


def _numbers(table: Table, position: int) -> np.ndarray:
    with error_context(table.names[position]):
        cells = read_cells(table.columns[position])
        if cells.offsets is not None or not is_number(cells.keys).all():
            raise ValueError(
                "with fields= or after a sparse fit, every cell must be a finite number"
            )
    return cells.keys


def _compact(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return rising columns and each entry's slot among them, at a cost that ignores the width."""
    if X.shape[1] <= min(X.nnz, 2**31 - 1):
        return np.arange(X.shape[1]), X.indices.astype(np.int32, copy=False)
    columns, slots = np.unique(X.indices, return_inverse=True)
    return columns.astype(np.int64), slots.astype(np.int32)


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


@dataclass
class SparseLayout:
    # The name of each field: its number in `fields=`, or else the first column of its run.
    names: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))
    inferred: bool = True
    # The columns whose values are rescaled for training, rising, and their factors.
    scaled: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))
    scales: np.ndarray = field(default_factory=partial(np.zeros, 0))

    def check(self) -> None:
        require_array(self.names, np.int64, (None,), "field names")
        require_array(self.scaled, np.int64, (None,), "scaled columns")
        require_array(self.scales, np.float64, self.scaled.shape, "scales")
        require(len(self.names) and (not self.inferred or self.names[0] == 0), "field names")

    def censuses(self, X: Any, fields: Any, vocabulary: Vocabulary) -> Iterator[Census]:
        columns, slots = _compact(X)
        counts, previous = np.zeros(len(columns)), np.full(len(columns), -1)
        survey_columns(X.indptr.astype(np.int64), read_only(slots), counts, previous)
        seen = counts > 0
        if not len(self.names):
            self._name_fields(X.shape[1], fields, columns, seen, previous)
        if not (X.data == 1).all():
            squares = np.bincount(slots, np.square(X.data, dtype=float), len(columns))
            scales = raw_scales(squares / np.maximum(counts, 1))
            new = (scales != 1) & (vocabulary.find(0, columns.astype(float)) == NOT_FOUND)
            self.scaled, first = np.unique(np.append(columns[new], self.scaled), return_index=True)
            self.scales = np.append(scales[new], self.scales)[first]
        columns = columns[seen]
        owners = self.fields_of(columns, fields, X.shape[1]).astype(np.uint32)
        yield Census(0, columns.astype(float), counts[seen], owners, _no_labels, 1)

    def _name_fields(
        self, width: int, fields: Any, columns: np.ndarray, seen: np.ndarray, previous: np.ndarray
    ) -> None:
        self.inferred = fields is None
        if self.inferred:
            starts_run = np.zeros(len(columns), bool)
            mark_runs(previous, starts_run)
            self.names = np.append(0, columns[starts_run][1:])
        else:
            every = (
                np.fromiter(fields, np.int64)
                if isinstance(fields, Mapping)
                else np.arange(len(fields))
            )
            self.names = np.unique(stated_fields(fields, every, width))

    def fields_of(self, columns: np.ndarray, fields: Any, width: int) -> np.ndarray:
        if self.inferred:
            return np.searchsorted(self.names, columns, side="right") - 1
        stated = stated_fields(fields, columns, width)
        if not np.isin(stated, self.names).all():
            unknown = np.setdiff1d(stated, self.names)[0]
            raise ValueError(f"Field {unknown} was not in fields= when the model was first fitted.")
        return np.searchsorted(self.names, stated)

    def scales_of(self, columns: np.ndarray) -> np.ndarray:
        at = np.searchsorted(self.scaled, columns)
        return np.where(np.append(self.scaled, -1)[at] == columns, np.append(self.scales, 1)[at], 1)

    def encode(self, X: Any, vocabulary: Vocabulary) -> Rows:
        columns, slots = _compact(X)
        found = vocabulary.find(0, columns.astype(float))
        values = None
        if len(self.scaled):
            values = (X.data * self.scales_of(columns)[slots]).astype(np.float32)
        elif not (X.data == 1).all():
            values = X.data.astype(np.float32)
        rows = Rows(X.indptr.astype(np.int64), found[slots], values, vocabulary.fields)
        if X.nnz and rows.features.max() == NOT_FOUND:  # an unseen column has no weight
            return keep_entries(rows, rows.features != NOT_FOUND)
        return rows


def _no_labels(chosen: np.ndarray) -> np.ndarray:
    return np.zeros(len(chosen), StringDType())
