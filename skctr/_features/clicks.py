"""Tell from a target which events were clicks."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from .._input.columns import read_cells
from .._input.keys import KeyedCells, is_hashed
from .._input.table import listed

# Of other words, such as "click" and "skip", the order of the alphabet would not tell the click.
_LABEL_WORDS = {"no": 0, "n": 0, "false": 0, "f": 0, "yes": 1, "y": 1, "true": 1, "t": 1}


def read_clicks(y: Any, n_rows: int, earlier_labels: list[float]) -> tuple[np.ndarray, list[float]]:
    """Return which rows were clicked, and the lowest three labels so far."""
    if y is None:
        raise ValueError("only_clicks=True needs y, to tell which rows were clicked.")
    cells = read_cells(column_or_1d(y))
    if cells.family == "text":
        cells = _words_as_numbers(cells)
    elif cells.family not in ("number", "boolean"):
        raise ValueError("only_clicks=True needs numbers in y, with clicks above 0.")
    if len(cells.keys) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(cells.keys)}.")
    labels = np.union1d(earlier_labels, cells.keys[cells.present])[:3].tolist()
    no_click = _no_click(labels)
    earlier = np.array(earlier_labels)
    has_changed = ((earlier > no_click) != (earlier > _no_click(earlier_labels))).any()
    if has_changed or (len(labels) > 2 and labels[0] > 0):
        raise ValueError(
            f"only_clicks=True cannot tell the clicks among labels such as {listed(labels)}. "
            "Pass a y that is 0 where there was no click."
        )
    return cells.keys > no_click, labels


def _words_as_numbers(cells: KeyedCells) -> KeyedCells:
    """Read "no" and "yes" as 0 and 1. Numbers that are written as text have their keys already."""
    keys = cells.keys.copy()
    rows = np.flatnonzero(is_hashed(keys))
    words, codes = cells.take(rows).distinct_texts()
    numbers = [_LABEL_WORDS.get(word.strip().lower()) for word in words]
    if None in numbers:
        raise ValueError(
            f"only_clicks=True cannot tell the clicks among labels such as {listed(words)}. Pass "
            "a y of 0 and 1, False and True, or 'no' and 'yes', such as y == 'click'."
        )
    keys[rows] = np.array(numbers, float)[codes]
    return replace(cells, keys=keys)


def _no_click(labels: list[float]) -> float:
    """Return the label above which a row is a click. Of two, a classifier too takes the higher."""
    return max(labels[0], 0) if len(labels) == 2 else 0
