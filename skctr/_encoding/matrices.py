"""Encode a sparse matrix: one feature a column, for the columns that occur."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._input.cells import error_context, is_number, read_cells
from .._input.table import Table, locate
from .._kernels.encoding.assembly import gather, mark_runs, survey_columns
from .._kernels.encoding.keys import NOT_FOUND
from .._kernels.jit import read_only
from .._kernels.rows import Rows, keep_entries
from .._schema.numbers import Target, raw_scales
from .._schema.settings import Settings
from .._support.threads import ThreadPool
from .._support.validation import require, require_array
from .counts import Counts, ValueCounts, no_labels
from .kinds import Field
from .vocabulary import Vocabulary

_SHARED_FROM = 2**18  # entries; fewer are not worth a second thread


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
    ends, columns = X.indptr, X.indices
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
    checked = _Checked.__new__(_Checked)  # scipy's constructor would check the arrays once more
    checked.__dict__.update(vars(X), binary=binary)
    return checked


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
    if X.shape[0] == 1:
        return X.indices.astype(np.int64), np.arange(len(X.indices), dtype=np.int32)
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


def _spans(length: int, n_entries: int, threads: ThreadPool) -> list[slice]:
    n_parts = threads.size if n_entries > _SHARED_FROM else 1
    return [slice(length * at // n_parts, length * (at + 1) // n_parts) for at in range(n_parts)]


def _survey(
    X: Any, slots: np.ndarray, width: int, threads: ThreadPool
) -> tuple[np.ndarray, np.ndarray]:
    """Count each slot, and find the nearest earlier one that shares a row with it."""
    spans, offsets = (
        _spans(X.shape[0], X.nnz * (8 * width < X.nnz), threads),
        X.indptr.astype(np.int64),
    )
    counts, previous = np.zeros((len(spans), width)), np.full((len(spans), width), -1)
    parts = [offsets[span.start : span.stop + 1] for span in spans]
    threads.run(
        [
            partial(survey_columns, own, read_only(slots), *out)
            for own, *out in zip(parts, counts, previous, strict=True)
        ]
    )
    return counts.sum(axis=0), previous.max(axis=0)


@dataclass(frozen=True, eq=False)
class MatrixLayout:
    stated: Any = None  # the parameter `fields`
    # The name of each field: its number in `fields=`, or else the first column of its run.
    names: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))
    inferred: bool = True
    # The columns whose values are rescaled for training, rising, and their factors.
    scaled: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))
    factors: np.ndarray = field(default_factory=partial(np.zeros, 0))

    @cached_property
    def fields(self) -> list[Field]:
        form, reason = (
            ("x{}..", "columns that never share a row")
            if self.inferred
            else ("field {}", "given in fields=")
        )
        return [
            Field(
                name=form.format(name),
                kind="sparse",
                sources=[],
                reason=reason,
                group=at,
                unknown=-1,
            )
            for at, name in enumerate(self.names.tolist())
        ]

    def conform(self, X: Any) -> Any:
        return as_matrix(X)

    def with_stated_fields(self, fields: Any) -> Self:
        return replace(self, stated=fields)

    def count(self, X: Any, vocabulary: Vocabulary, settings: Settings) -> Counts:
        raise TypeError("A sparse matrix cannot be counted in parts. Pass a raw frame.")

    def learn(
        self,
        X: Any,
        target: Target | None,
        vocabulary: Vocabulary,
        settings: Settings,
        threads: ThreadPool,
    ) -> tuple[Self, Counts, dict[int, Any]]:
        columns, slots = _compact(X)
        counts, previous = _survey(X, slots, len(columns), threads)
        layout = self if len(self.names) else self._named(X.shape[1], columns, previous)
        if not X.binary:
            squares = np.bincount(slots, np.square(X.data, dtype=float), len(columns))
            factors = raw_scales(squares / np.maximum(counts, 1))
            new = (factors != 1) & (vocabulary.find(0, columns.astype(float)) == NOT_FOUND)
            scaled, first = np.unique(np.append(columns[new], self.scaled), return_index=True)
            layout = replace(
                layout, scaled=scaled, factors=np.append(factors[new], self.factors)[first]
            )
        columns, counts = columns[counts > 0], counts[counts > 0]
        owners = layout._owners(columns, X.shape[1]).astype(np.uint32)
        values = ValueCounts(0, columns.astype(float), counts, owners, no_labels, 1)
        return layout, Counts([values], X.shape[0]), {}

    def _named(self, width: int, columns: np.ndarray, previous: np.ndarray) -> Self:
        if self.stated is None:
            starts_run = np.zeros(len(columns), bool)
            mark_runs(previous, starts_run)
            return replace(self, names=np.append(0, columns[starts_run][1:]))
        listed = isinstance(self.stated, Mapping)
        every = np.fromiter(self.stated, np.int64) if listed else np.arange(len(self.stated))
        names = np.unique(stated_fields(self.stated, every, width))
        return replace(self, names=names, inferred=False)

    def _owners(self, columns: np.ndarray, width: int) -> np.ndarray:
        if self.inferred:
            return np.searchsorted(self.names, columns, side="right") - 1
        stated = stated_fields(self.stated, columns, width)
        if not np.isin(stated, self.names).all():
            unknown = np.setdiff1d(stated, self.names)[0]
            raise ValueError(f"Field {unknown} was not in fields= when the model was first fitted.")
        return np.searchsorted(self.names, stated)

    def _factors_of(self, columns: np.ndarray) -> np.ndarray:
        at = np.searchsorted(self.scaled, columns)
        return np.where(
            np.append(self.scaled, -1)[at] == columns, np.append(self.factors, 1)[at], 1
        )

    def encode(self, X: Any, vocabulary: Vocabulary, threads: ThreadPool, kept: Any = None) -> Rows:
        columns, slots = _compact(X)
        found, features = vocabulary.find(0, columns.astype(float)), np.empty(len(slots), np.uint32)
        spans = _spans(len(slots), len(slots), threads)
        n_absent = threads.run(
            [partial(gather, found, read_only(slots[own]), features[own]) for own in spans]
        )
        values = None if X.binary else X.data.astype(np.float32)
        if len(self.scaled):
            values = (X.data * self._factors_of(columns)[slots]).astype(np.float32)
        rows = Rows(X.indptr.astype(np.int64), features, values, vocabulary.fields)
        # A column that training never saw has no weight.
        return keep_entries(rows, features != NOT_FOUND) if any(n_absent) else rows

    def encode_columns(
        self, X: Any, columns: list[int], chosen: Any, vocabulary: Vocabulary
    ) -> Rows:
        rows = self.encode(as_matrix(X if chosen is None else X[chosen]), vocabulary, ThreadPool(1))
        return keep_entries(rows, np.isin(vocabulary.keys[rows.features], columns))

    def encode_request(self, *_: Any) -> tuple[Rows, Rows]:
        raise TypeError("score_candidates needs a model that was fitted on a frame.")

    def fields_of(self, columns: list[int], vocabulary: Vocabulary) -> np.ndarray:
        return np.unique(vocabulary.fields[np.isin(vocabulary.keys, columns)])

    def locate_fields(self, names: list[str], columns: Any, parameter: str) -> list[int]:
        return locate([own.name for own in self.fields], columns, parameter)

    def scales(self, vocabulary: Vocabulary) -> np.ndarray | None:
        return self._factors_of(vocabulary.keys) if len(self.scaled) else None

    def output_columns(self, vocabulary: Vocabulary, width: int) -> tuple[np.ndarray | None, int]:
        """Keep the input's columns, and put the crosses after them."""
        crossed = vocabulary.groups > 0
        columns = np.where(crossed, width + np.cumsum(crossed) - 1, vocabulary.keys)
        return columns.astype(np.int64), width + int(crossed.sum())

    def describe_inputs(
        self, names: Any, out_names: np.ndarray | None, out_fields: np.ndarray | None
    ) -> None:
        """Fill in the output's names or fields for the columns that pass through, seen or not."""
        if out_names is not None:
            out_names[: len(names)] = names
        if out_fields is not None and not isinstance(self.stated, Mapping):
            out_fields[: len(names)] = self._owners(np.arange(len(names)), len(names))

    def to_document(self) -> dict[str, Any]:
        listed = isinstance(self.stated, Mapping)
        stated = list(self.stated.values()) if listed else self.stated
        return {
            "input": "matrix",
            "field_names": self.names,
            "inferred": self.inferred,
            "stated_columns": np.fromiter(self.stated, np.int64) if listed else None,
            "stated_fields": None if stated is None else np.array(stated, np.int64),
            "scaled_columns": self.scaled,
            "scales": self.factors,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any], n_columns: int, n_features: int) -> Self:
        names, scaled, stated = (
            document[key] for key in ("field_names", "scaled_columns", "stated_fields")
        )
        require_array(names, np.int64, (None,), "field names")
        require_array(scaled, np.int64, (None,), "scaled columns")
        require_array(document["scales"], np.float64, scaled.shape, "scales")
        require(len(names) and (not document["inferred"] or names[0] == 0), "field names")
        if document["stated_columns"] is not None:
            stated = dict(zip(document["stated_columns"].tolist(), stated.tolist(), strict=True))
        return cls(stated, names, bool(document["inferred"]), scaled, document["scales"])
