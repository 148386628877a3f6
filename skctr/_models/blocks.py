"""Go over rows a few at a time, where each takes much room."""

from collections.abc import Iterator

import numpy as np

from .._kernels.rows import Rows, take

_BLOCK_FLOATS = 2**20


def in_blocks(rows: Rows, row_floats: int) -> Iterator[tuple[slice, Rows]]:
    """Yield so few rows at a time that `row_floats` numbers for each stay in cache."""
    step = _BLOCK_FLOATS // row_floats + 1
    for start in range(0, rows.n_rows, step):
        chosen = np.arange(start, min(start + step, rows.n_rows))
        yield slice(start, start + step), take(rows, chosen)
