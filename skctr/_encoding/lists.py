"""Arithmetic on lists that are stored one after another, with the offset at which each starts."""

import numpy as np

from .._input.keys import KeyedCells


def sum_repeats(
    offsets: np.ndarray, columns: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sort each row's columns, and merge the repeats.

    Return the new offsets and columns, how often each occurred, and the sum of its weights.
    """
    places = np.repeat(np.arange(len(offsets) - 1) << 32, offsets[1:] - offsets[:-1]) | columns
    if weights is None:
        places.sort()
    else:
        order = places.argsort(kind="stable")
        places = places[order]
        weights = weights[order].astype(np.float32)
    is_first = np.ones(len(places) + 1, bool)
    is_first[1:-1] = places[1:] != places[:-1]
    starts = is_first.nonzero()[0]
    counts = (starts[1:] - starts[:-1]).astype(np.float32)
    sums = counts if weights is None else np.add.reduceat(weights, starts[:-1])
    return starts.searchsorted(offsets), places[starts[:-1]].astype(np.uint32), counts, sums


def with_missing(cells: KeyedCells) -> KeyedCells:
    """Put a missing value in each empty list."""
    assert cells.offsets is not None
    empty = np.diff(cells.offsets) == 0
    if not empty.any():
        return cells
    at = cells.offsets[:-1][empty]
    origins = np.insert(np.arange(len(cells.keys)), at, 0)
    return KeyedCells(
        cells.family,
        np.insert(cells.keys, at, np.nan),
        lambda positions: cells.texts(origins[positions]),
        cells.offsets + np.concatenate([[0], np.cumsum(empty)]),
        None if cells.weights is None else np.insert(cells.weights, at, np.nan),
        cells.picks,
    )
