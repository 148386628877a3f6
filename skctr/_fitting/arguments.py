"""What `fit` is given, and the checks of all of it but `X`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array, column_or_1d

from .._data.digests import row_digests
from .._data.log import Log
from .._encoding.groups import column_groups, id_table
from .._input.columns import read_cells
from .._input.keys import is_number
from .._input.table import Table, locate
from .._ranking.pairs import QUERY


class Given(NamedTuple):
    """Rows as the user passed them."""

    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None  # for a ranker, the queries


def read_sample_weight(
    sample_weight: Any, n_rows: int, name: str = "sample_weight"
) -> np.ndarray | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name=name)
    if weights.shape != (n_rows,):
        raise ValueError(f"{name} has shape {weights.shape}; expected ({n_rows},).")
    if weights.min() < 0 or not weights.any():
        raise ValueError(f"{name} must not be negative, and must not be all zero weights.")
    return weights


def read_labels(y: Any) -> np.ndarray:
    y = np.asarray(y)
    y = column_or_1d(y.astype(object) if y.dtype.kind == "T" else y, warn=True)
    if pd.isna(y).any():
        raise ValueError("Input y contains NaN, or another missing value.")
    if y.dtype == object and pd.api.types.infer_dtype(y) in ("boolean", "integer"):
        return np.array(y.tolist())
    return y


def read_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """Return a hash of each row's group."""
    if groups is None:
        return None
    digests = row_digests(id_table(groups))
    if len(digests) != n_rows:
        raise ValueError(f"groups has {len(digests)} items, but X has {n_rows} rows.")
    return digests


def locate_offset(X: Any, offset: str | int | None) -> int | None:
    if offset is None:
        return None
    if isinstance(X, Table):
        return locate(X.names, [offset], "offset")[0]
    if isinstance(offset, str) or offset >= X.shape[1]:
        raise ValueError(f"For sparse X, offset takes a column position below {X.shape[1]}.")
    return int(offset)


def take_offsets(X: Any, position: int) -> tuple[Any, np.ndarray]:
    """Return `X` without the column at this position, and that column's numbers."""
    others = np.delete(np.arange(X.shape[1]), position)
    if isinstance(X, Table):
        name = X.names[position]
        offsets = read_cells(X.columns[position]).keys
        X = X.select(others)
        n_rows = X.n_rows
    else:
        name = str(position)
        offsets = X[:, [position]].toarray()[:, 0]
        X = X[:, others]
        n_rows = X.shape[0]
    if len(offsets) != n_rows or not is_number(offsets).all():
        raise ValueError(f"The offset, column {name!r}, must hold a finite number in every row.")
    return X, offsets.astype(float)


def read_pairs(given: Given, sides: list[list[int]], name: str = "qid") -> Log:
    """Check what comes with a ranker's `X`, and leave out the rows that weigh nothing."""
    X, y, sample_weight, qid = given
    n_rows = X.shape[0]
    groups = None if qid is None else column_groups(qid)
    if groups is not None and len(groups) != n_rows:
        raise ValueError(f"{name} has {len(groups)} items, but X has {n_rows} rows.")
    if groups is None and not sides[QUERY]:
        raise ValueError(
            f"There are no groups to rank within: name the query's columns with query=, or pass "
            f"{name}. In a search, qid needs metadata routing and set_score_request(qid=True)."
        )
    if y is not None:
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=float, input_name="y"))
        if len(y) != n_rows:
            raise ValueError(f"X has {n_rows} rows, but y has {len(y)}.")
    weights = read_sample_weight(sample_weight, n_rows)
    log = Log(X, y, weights, groups=groups, sources=np.arange(n_rows))
    if log.weights is None or log.weights.all():
        return log
    return log.take(np.flatnonzero(log.weights))
