"""Find the neighbouring 0/1 columns that together stand for one."""

from typing import Any

import numpy as np

from .. import _constants as constants
from .cells import error_context, read_cells, take_cells
from .rules import RULES
from .table import Table


def _indicator(column: Any) -> np.ndarray | None:
    """Return where a 0/1 column is on, and None for any other column."""
    for part in (take_cells(column, slice(8)), take_cells(column, slice(256)), column):
        if (cells := read_cells(part)).offsets is not None or cells.categorical:
            return None
        cells = RULES["truths"](cells)
        if (
            cells.family not in ("number", "boolean")
            or not ((cells.keys == 0) | (cells.keys == 1)).all()
        ):
            return None
    return cells.keys == 1


def one_hot_runs(table: Table, stated: dict[int, str], streaming: bool) -> list[list[int]]:
    """Split the columns into runs of 0/1 columns that exclude each other, and single columns."""
    runs: list[list[int]] = []
    taken, judge = None, not streaming or table.n_rows >= constants.SETTLED_ROWS
    for position, column in enumerate(table.columns):
        with error_context(table.names[position]):
            on = _indicator(column) if judge and position not in stated else None
        if streaming and on is not None and not on.any():  # it may be a quantity that starts at 0
            on = None
        if stated.get(position) == stated.get(position - 1) == "one-hot":
            runs[-1].append(position)
        elif on is not None and taken is not None and not (on & taken).any():
            runs[-1].append(position)
            taken |= on
        else:
            runs.append([position])
            taken = on
    return runs
