"""Number the distinct rows of some columns, such as those that identify a query."""

from collections.abc import Container
from dataclasses import replace
from typing import Any

import numpy as np

from .._input.arrays import objects
from .._input.columns import CodedText, coded, error_context, read_cells
from .._input.keys import HASH_MULTIPLIER, tags_of
from .._input.table import Table, read
from .._kernels.encoding.keys import distinct
from .._kernels.rows import owners_of
from .._schema.rules import RULES
from .._support.threads import ThreadPool


def _row_digests(offsets: np.ndarray, keys: np.ndarray, values: np.ndarray | None) -> np.ndarray:
    """Hash each row's entries, in a way that ignores their order."""
    tags = tags_of(0, keys)
    if values is not None:
        tags *= tags_of(1, values.astype(float))
    return np.diff(np.append(np.uint64(0), np.cumsum(tags))[offsets])


def with_coded_text(X: Table, threads: ThreadPool) -> Table:
    """Return the table with its text read, for a caller that will hash, reorder and encode it."""

    def code(position: int) -> Any:
        with error_context(X.names[position]):
            return coded(X.columns[position])

    return replace(X, columns=threads.map(code, range(X.shape[1])))


def column_digests(X: Table, position: int, ordered: bool = False) -> np.ndarray:
    """Return a hash of each cell of one column. The order of a list's ids counts if `ordered`."""
    column = X.columns[position]
    if isinstance(column, CodedText) and len(column.levels.keys) < len(column):
        return tags_of(0, column.levels.keys).take(column.codes)
    with error_context(X.names[position]):
        cells = RULES["subseconds"](RULES["seconds"](read_cells(column)))
    if cells.offsets is None:
        return tags_of(0, cells.keys)
    weights = cells.weights
    if weights is None and (ordered or (np.rint(cells.keys[:64]) != cells.keys[:64]).any()):
        weights = np.arange(len(cells.keys)) - cells.offsets[owners_of(cells.offsets)]  # a vector
    return _row_digests(cells.offsets, cells.keys, weights)


def table_groups(X: Any, positions: list[int]) -> np.ndarray:
    """Return a code for each row of a table or a sparse matrix, from its cells at `positions`."""
    if not isinstance(X, Table):
        part = X[:, positions]
        return distinct(_row_digests(part.indptr, part.indices.astype(float), part.data))[0]
    return distinct(table_digests(X, positions))[0]


def table_digests(X: Table, positions: list[int], ordered: Container[int] = ()) -> np.ndarray:
    """Return a hash of each row's cells at `positions`. Rankers' files hold these.

    The order of a list counts in the columns that are among `ordered`.
    """
    digests = np.zeros(X.n_rows, np.uint64)
    for position in positions:
        digests *= HASH_MULTIPLIER
        digests += column_digests(X, position, position in ordered)
    return digests


def id_table(ids: Any) -> Table:
    """Return a sequence of ids as a table of one column, or a frame of ids as it is."""
    if len(getattr(ids, "shape", ())) == 2:
        return read(ids)
    column = objects(ids) if isinstance(ids, list | tuple | range) else getattr(ids, "array", ids)
    return Table(["qid"], [column], len(ids), named=True)


def column_groups(ids: Any) -> np.ndarray:
    """Return a code for each item of a sequence, or for each row of a frame."""
    table = id_table(ids)
    return table_groups(table, list(range(table.shape[1])))
