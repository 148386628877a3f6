"""Find the neighbouring 0/1 columns that together stand for one."""

from typing import Any

import numpy as np

from .. import _constants as constants
from .._input.columns import error_context, read_cells, take_cells
from .._input.table import Table
from . import thresholds
from .rules import RULES


def _indicator(column: Any) -> np.ndarray | None:
    """Return where a 0/1 column is on, and None for any other column."""
    for part in (take_cells(column, slice(8)), take_cells(column, slice(256)), column):
        cells = read_cells(part)
        if cells.offsets is not None or cells.categorical:
            return None
        cells = RULES["truths"](cells)
        are_flags = ((cells.keys == 0) | (cells.keys == 1)).all()
        if cells.family not in ("number", "boolean") or not are_flags:
            return None
    return cells.keys == 1


def _are_one_column(counts: list[int], n_rows: int) -> bool:
    """Tell whether flags that never overlap, on in so many rows each, must be related."""
    if sum(counts) == n_rows:
        return True
    pairs_of_rows = (sum(counts) ** 2 - sum(count**2 for count in counts)) / 2
    return pairs_of_rows / n_rows >= thresholds.CHANCE_OVERLAPS


def one_hot_runs(table: Table, stated: dict[int, str], streaming: bool) -> list[list[int]]:
    """Split the columns into runs of 0/1 columns that exclude each other, and single columns."""
    runs: list[list[int]] = []
    counts: dict[int, int] = {}
    taken = None  # the rows in which some column of the last run is on
    has_enough_rows = not streaming or table.n_rows >= constants.SETTLED_ROWS
    for position, column in enumerate(table.columns):
        with error_context(table.names[position]):
            on = _indicator(column) if has_enough_rows and position not in stated else None
        if streaming and on is not None and not on.any():  # it may be a quantity that starts at 0
            on = None
        if on is not None:
            counts[position] = int(np.count_nonzero(on))
        if stated.get(position) == stated.get(position - 1) == "one-hot":
            runs[-1].append(position)
        elif on is not None and taken is not None and not (on & taken).any():
            runs[-1].append(position)
            taken |= on
        else:
            runs.append([position])
            taken = on
    kept = []
    for run in runs:
        if run[0] not in counts or _are_one_column([counts[at] for at in run], table.n_rows):
            kept.append(run)
        else:
            kept += [[position] for position in run]
    return kept
