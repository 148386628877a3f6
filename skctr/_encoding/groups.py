"""Number the distinct rows of some columns, such as those that identify a query."""

from typing import Any

import numpy as np

from .._kernels.keys import distinct
from .cells import read_cells
from .columns import error_context
from .table import Table, objects, read
from .vocabulary import tags_of


def _row_digests(offsets: np.ndarray, keys: np.ndarray, values: np.ndarray | None) -> np.ndarray:
    """Hash each row's entries, in a way that ignores their order."""
    tags = tags_of(0, keys)
    if values is not None:
        tags *= tags_of(1, values.astype(float))
    return np.diff(np.append(np.uint64(0), np.cumsum(tags))[offsets])


def table_groups(X: Any, positions: list[int]) -> np.ndarray:
    """Return a code for each row of a table or a sparse matrix, from its cells at `positions`."""
    if not isinstance(X, Table):
        part = X[:, positions]
        return distinct(_row_digests(part.indptr, part.indices.astype(float), part.data))[0]
    digests = np.zeros(X.n_rows, np.uint64)
    for position in positions:
        with error_context(X.names[position]):
            cells = read_cells(X.columns[position])
        digests *= np.uint64(0x9E3779B97F4A7C15)
        if cells.offsets is None:
            digests += tags_of(0, cells.keys)
        else:
            digests += _row_digests(cells.offsets, cells.keys, cells.weights)
    return distinct(digests)[0]


def column_groups(ids: Any) -> np.ndarray:
    """Return a code for each item of a sequence, or for each row of a frame."""
    if len(getattr(ids, "shape", ())) == 2:
        table = read(ids)
    else:
        column = (
            objects(ids) if isinstance(ids, list | tuple | range) else getattr(ids, "array", ids)
        )
        table = Table(["qid"], [column], len(ids), named=True)
    return table_groups(table, list(range(table.shape[1])))
