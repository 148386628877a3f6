"""Encoded rows in a model file."""

import numpy as np

from .._kernels.rows import Rows
from .._support.documents import Document
from .._support.validation import require, require_array


def rows_to_document(rows: Rows) -> Document:
    return {"starts": rows.offsets, "features": rows.features, "values": rows.values}


def rows_from_document(document: Document, fields: np.ndarray) -> Rows:
    """Return one or more rows of features that have these fields."""
    starts, features, values = (document[key] for key in ("starts", "features", "values"))
    require_starts(starts, None, len(features))
    require_array(features, np.uint32, (None,), "stored rows")
    require(len(starts) > 1 and (features < len(fields)).all(), "stored rows")
    if values is not None:
        require_array(values, np.float32, features.shape, "stored rows")
    return Rows(starts, features, values, fields)


def require_starts(starts: np.ndarray, n_rows: int | None, n_entries: int) -> None:
    require_array(starts, np.int64, (None if n_rows is None else n_rows + 1,), "stored rows")
    require(starts[0] == 0 and starts[-1] == n_entries, "stored rows")
    require((starts[1:] >= starts[:-1]).all(), "stored rows")
