"""Which columns are a ranker's query and which its document, and reading each side alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._input.arrays import objects
from .._input.table import Table, align, locate, read


def choose_sides(X: Any, query: Any, document: Any, has_qid: bool) -> tuple[list[int], list[int]]:
    """Return the positions of each side's columns. A side that is not named gets the rest."""
    width = X.shape[1]
    if query is None and document is None and not has_qid:
        if width != 2 or not isinstance(X, Table):
            raise ValueError(
                f"X has {width} columns, so the ranker cannot tell the queries: name their columns "
                "with query=, or pass qid to fit."
            )
        return [0], [1]

    def positions(columns: Any, parameter: str) -> list[int]:
        if isinstance(X, Table):
            return list(dict.fromkeys(locate(X.names, columns, parameter)))
        found = np.unique(columns)
        if found.dtype.kind not in "iu" or not 0 <= found[0] <= found[-1] < width:
            raise ValueError(f"For sparse X, {parameter} takes column positions below {width}.")
        return found.tolist()

    def others(taken: list[int]) -> list[int]:
        return np.setdiff1d(np.arange(width), taken).tolist()

    left = [] if query is None else positions(query, "query")
    right = others(left) if document is None else positions(document, "document")
    if query is None and document is not None:
        left = others(right)
    if set(left) & set(right) or not right or not (left or has_qid):
        raise ValueError(
            f"The query and the document each need columns of their own; X has {width} feature(s)."
        )
    return left, right


def side_table(given: Any, names: list[str], what: str) -> Any:
    """Read one side: a frame with its columns, an array of them, or a list for a single column."""
    if (
        isinstance(given, pd.Series)
        and set(names) <= set(map(str, given.index[:1000]))
        and given.index.dtype.kind not in "iu"
    ):
        given = given.to_dict()  # one row of a frame
    if isinstance(given, Mapping) or np.isscalar(given):
        given = [given]
    flat = len(getattr(given, "shape", (0,))) == 1 and not sparse.issparse(given)
    if flat and not len(given):
        raise ValueError(f"There are no {what}.")
    if flat and len(names) == 1 and not (isinstance(given, list) and isinstance(given[0], Mapping)):
        column = objects(given) if isinstance(given, list | tuple | range) else given
        column = column.array if isinstance(column, pd.Series | pd.Index) else column
        return Table(names, [column], len(given), named=True)
    if flat and np.ndim(next(iter(given))) == 0 and not isinstance(next(iter(given)), Mapping):
        raise ValueError(f"The {what} need the columns {names}: pass a frame.")
    table = read(given)
    if not isinstance(table, Table):
        return table
    if table.named:
        return align(table, names, allow_extra=True)
    if table.shape[1] != len(names):
        raise ValueError(f"The {what} need {len(names)} columns; got {table.shape[1]}.")
    return Table(names, table.columns, table.n_rows, named=True)


def exclusions(exclude: Any, n_queries: int, n_documents: int) -> sparse.csr_matrix | None:
    """Read the documents to leave out: positions for each query, or a sparse matrix."""
    if exclude is None:
        return None
    if sparse.issparse(exclude):
        if exclude.shape != (n_queries, n_documents):
            raise ValueError(f"A sparse exclude needs the shape {(n_queries, n_documents)}.")
        return sparse.csr_matrix(exclude != 0)
    if isinstance(exclude, Mapping) or len(exclude) != n_queries:
        raise ValueError(f"exclude needs a list of positions for each of the {n_queries} queries.")
    lists = [np.array(list(item) if isinstance(item, set) else item, ndmin=1) for item in exclude]
    positions = np.concatenate([np.zeros(0, int), *filter(len, lists)])
    if positions.dtype.kind not in "iu" or ((positions < 0) | (positions >= n_documents)).any():
        raise ValueError(f"exclude must hold document positions, from 0 to {n_documents - 1}.")
    offsets = np.cumsum([0, *map(len, lists)])
    return sparse.csr_matrix(
        (np.ones(len(positions), bool), positions, offsets), (n_queries, n_documents)
    )
