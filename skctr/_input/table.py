"""Frames and arrays as a list of named columns, which stay in their library's own form."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from .columns import first_cell, take_cells

_CSR = sparse.csr_matrix, sparse.csr_array
_RENAMED = re.compile(r"_\d+")  # a named tuple's field, where its name was no identifier


@dataclass
class Table:
    names: list[str]
    columns: list[Any]
    n_rows: int
    named: bool  # false for an array, whose names are made up
    from_dict: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, len(self.names)

    def __getitem__(self, rows: slice | np.ndarray) -> "Table":
        n_rows = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        columns = [take_cells(column, rows) for column in self.columns]
        return Table(self.names, columns, n_rows, self.named)

    def only(self, positions: Iterable[int]) -> "Table":
        """Return the table with None for every other column."""
        kept = set(positions)
        columns = [column if at in kept else None for at, column in enumerate(self.columns)]
        return Table(self.names, columns, self.n_rows, self.named)

    def select(self, positions: Iterable[int]) -> "Table":
        positions = list(positions)
        names = [self.names[position] for position in positions]
        columns = [self.columns[position] for position in positions]
        return Table(names, columns, self.n_rows, self.named, self.from_dict)


def first_row(table: Table) -> dict[str, Any]:
    """Return the first cell of each column, as a plain Python value."""
    return dict(zip(table.names, map(first_cell, table.columns), strict=True))


def _pandas_columns(frame: pd.DataFrame) -> list[Any]:
    # The public way builds a Series a column, which costs more than scoring a small frame does.
    if hasattr(frame, "_iter_column_arrays"):
        return list(frame._iter_column_arrays())
    return [
        series.values if series.dtype.kind != "M" else series.array for _, series in frame.items()
    ]


def _as_record(row: Any) -> Mapping[Any, Any] | None:
    """Return the cells of a dict, a Series or a named tuple by name, and None for anything else."""
    if isinstance(row, Mapping):
        return None if sparse.issparse(row) else row
    if isinstance(row, pd.Series):
        return dict(row.items()) if row.index.is_unique else None
    if isinstance(row, np.void) and row.dtype.names:
        return {name: row[name] for name in row.dtype.names}
    names = getattr(row, "_fields", None)
    if isinstance(names, tuple):
        return None if any(map(_RENAMED.fullmatch, names)) else dict(zip(names, row, strict=True))
    return None


def _read_records(rows: Sequence[Any]) -> Table:
    records = list(map(_as_record, rows))
    if None in records:
        raise TypeError("Some rows of X have names for their cells, and others do not.")
    if len(records) == 1:
        return replace(read(records[0]), from_dict=False)
    return read(pd.DataFrame(records, dtype=object))


def read(X: Any, *, allow_empty: bool = False) -> Any:
    """Return a `Table`, or a CSR matrix for sparse input.

    A dict, a named tuple or a Series with names is one row. Only scoring should `allow_empty`.
    """
    if isinstance(X, Table):
        return X
    if isinstance(X, _CSR) and X.ndim == 2 and all(X.shape):
        return X  # the general check would take longer than scoring a row
    if type(X) is dict or (isinstance(X, Mapping) and not sparse.issparse(X)):
        return Table(list(map(str, X)), [[cell] for cell in X.values()], 1, True, from_dict=True)
    if isinstance(X, nw.DataFrame | nw.LazyFrame):
        X = nw.to_native(X, pass_through=True)
    if isinstance(X, pd.DataFrame):
        names = np.asarray(X.columns).tolist()
        columns = _pandas_columns(X)
    elif nw.dependencies.is_polars_dataframe(X):
        names = X.columns
        columns = X.get_columns()
    elif nw.dependencies.is_pyarrow_table(X) or type(X).__name__ == "RecordBatch":
        names = X.schema.names
        columns = X.columns
    elif isinstance(X, np.ndarray) and X.dtype.names and X.ndim == 1:  # a record array
        names = X.dtype.names
        columns = [np.asarray(X[name]) if X[name].ndim == 1 else list(X[name]) for name in names]
    elif isinstance(X, pd.Series) and X.index.inferred_type != "string":
        return _read_array(X, allow_empty)  # a column, which gets scikit-learn's advice
    elif (record := _as_record(X)) is not None:
        return read(record)
    elif hasattr(X, "collect") or hasattr(X, "compute"):
        raise TypeError("X is a lazy frame. Collect it first, or see skctr.dask.DaskEstimator.")
    elif isinstance(X, list | tuple) and X and _as_record(X[0]) is not None:
        return _read_records(X)
    else:
        return _read_array(X, allow_empty)
    names = list(map(str, names))
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"X has more than one column named {listed(repeated)}.")
    if not (len(X) or allow_empty) or not names:
        raise ValueError(f"X needs a row and a column; it has {len(X)} and {len(names)}.")
    return Table(names, columns, len(X), named=True)


def _read_array(X: Any, allow_empty: bool) -> Any:
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object)  # any other dtype would merge ids or turn numbers into text
    least_rows = 0 if allow_empty else 1
    X = check_array(
        X, dtype=None, accept_sparse="csr", ensure_all_finite=False, ensure_min_samples=least_rows
    )
    if sparse.issparse(X):
        return X
    return Table([f"x{j}" for j in range(X.shape[1])], list(X.T), len(X), named=False)


def listed(names: Sequence[Any], most: int = 8) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def locate(names: Sequence[str], columns: Any, parameter: str) -> list[int]:
    """Return the positions of one column or several, each given by name or by position."""
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    by_name = {name: position for position, name in enumerate(names)}
    positions = []
    for column in columns:
        if str(column) in by_name:
            positions.append(by_name[str(column)])
        elif isinstance(column, Integral) and 0 <= int(column) < len(names):
            positions.append(int(column))
        else:
            raise ValueError(f"{parameter} names {column!r}, but the columns are {listed(names)}.")
    return positions


def align(table: Table, names: list[str], *, allow_extra: bool = False) -> Table:
    """Return the named columns in that order, or say which are missing or unexpected."""
    if table.names == names:
        return table
    present = {name: position for position, name in enumerate(table.names)}
    missing = [name for name in names if name not in present]
    extra = present.keys() - set(names)
    if missing or (extra and not allow_extra):
        message = "The columns differ from those in fit."
        if missing:
            message += f" Missing: {listed(missing)}."
        if extra:  # even if they are allowed, since one may be the missing column, misspelled
            message += f" Not seen in fit: {listed(sorted(extra))}."
        raise ValueError(message)
    return table.select(present[name] for name in names)


def warn_of_new_columns(X: Any, known: Sequence[str] | None) -> None:
    """Name the columns that further training will drop. `known` are those of the first fit."""
    table = read(X)
    if not known or not isinstance(table, Table) or not table.named:
        return
    if new := sorted(set(table.names) - set(known)):
        warnings.warn(
            f"X has columns that the first fit did not have, and they are ignored: {listed(new)}. "
            "Drop them, or fit a new model to learn from them.",
            stacklevel=2,
        )


def read_context(context: Any) -> dict[str, Any]:
    if isinstance(context, Mapping | pd.Series):
        return {str(name): cell for name, cell in context.items()}
    table = read(context)
    if not isinstance(table, Table) or not table.named or table.n_rows != 1:
        raise ValueError("context must be a dict, a Series or a frame of one row.")
    return first_row(table)


def read_candidates(candidates: Any) -> Table:
    if isinstance(candidates, Mapping):
        columns: list[Any] = [
            list(c) if isinstance(c, tuple) else getattr(c, "array", c) for c in candidates.values()
        ]
        lengths = set(map(len, columns))
        if len(lengths) != 1:
            raise ValueError("The columns of candidates must have the same length.")
        return Table(list(map(str, candidates)), columns, lengths.pop(), named=True)
    table = read(candidates, allow_empty=True)
    if not isinstance(table, Table) or not table.named:
        raise ValueError("candidates must be a frame, or a dict of columns.")
    return table
