"""Find out from the raw columns which rows came later than others."""

from contextlib import suppress
from typing import Any

import numpy as np

from .cells import is_number, read_cells
from .groups import column_digests
from .numbers import spaced
from .table import Table, take_cells
from .times import read_seconds, time_formats

_FIRST_ROWS = 300  # which must look like sequences before a whole column is read


def time_order(X: Any) -> np.ndarray | None:
    """Return the times of a column by which the rows are nearly sorted, either way, or None."""
    if not isinstance(X, Table):
        return None
    for name, column in zip(X.names, X.columns, strict=True):
        # A column that cannot be read is for the encoder to report.
        with suppress(ValueError, TypeError):
            if formats := _sorted_time_formats(name, column):
                return read_seconds(read_cells(column), formats)
    return None


def _sorted_time_formats(name: str, column: Any) -> list[str] | None:
    if read_cells(take_cells(column, slice(1))).offsets is not None:
        return None
    sample = read_cells(take_cells(column, spaced(len(column), 300)))
    if not (formats := time_formats(sample, lambda: read_cells(column), name, sure=False)):
        return None
    seconds = read_seconds(sample, formats)
    seconds = seconds[~np.isnan(seconds)]
    if len(seconds) < len(sample.keys) / 2 or not np.ptp(seconds):
        return None
    ranks = np.searchsorted(np.sort(seconds), seconds)
    agreement = max(np.corrcoef(ranks, np.sort(ranks)[::way])[0, 1] for way in (1, -1))
    return formats if agreement > 0.9 else None


def _restarts(name: str, column: Any) -> np.ndarray | None:
    """Return where a time, or a counter that goes up by one, falls back. It must do so seldom."""
    cells = read_cells(column)
    if cells.offsets is not None:
        return None
    sample = read_cells(take_cells(column, slice(50)))
    formats = time_formats(sample, lambda: cells, name, sure=False)
    if not formats and not is_number(cells.keys).all():
        return None
    steps = np.diff(read_seconds(cells, formats) if formats else cells.keys)
    falls = steps < 0
    mostly_rises = np.count_nonzero(steps > 0) >= max(3 * falls.sum(), 1)
    return falls if mostly_rises and (formats or (steps[~falls] == 1).mean() >= 0.9) else None


def progress_in_sequences(X: Any) -> np.ndarray | None:
    """Return how far through its sequence each row is, if the rows are sorted by id and then time.

    A time or a counter then starts again just where an id column changes.
    """
    if not isinstance(X, Table) or X.n_rows < 2:
        return None
    for name, column in zip(X.names, X.columns, strict=True):
        with suppress(ValueError, TypeError):
            if _restarts(name, take_cells(column, slice(_FIRST_ROWS))) is None:
                continue
            if (restarts := _restarts(name, column)) is None or restarts.sum() < 2:
                continue
            for position in range(X.shape[1]):
                changes = np.diff(column_digests(X, position)) != 0
                if changes[restarts].mean() > 0.95 and changes.sum() < 3 * restarts.sum():
                    runs = np.append(0, np.cumsum(changes))
                    places = np.arange(len(runs)) - np.searchsorted(runs, runs)
                    return (places + 0.5) / np.bincount(runs)[runs]
    return None
