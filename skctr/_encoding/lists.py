"""Arithmetic on lists that are stored one after another, with the offset at which each starts."""

from dataclasses import replace

import numpy as np

from .._input.keys import KeyedCells


def sum_repeats(
    offsets: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray | None = None,
    shares: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sort each row's columns, and merge the repeats.

    Return the new offsets and columns, how often each occurred, and the sum of its weights.
    With `shares`, each item counts as that share of one.
    """
    places = np.repeat(np.arange(len(offsets) - 1) << 32, offsets[1:] - offsets[:-1]) | columns
    if weights is None and shares is None:
        places.sort()
    else:
        order = places.argsort(kind="stable")
        places = places[order]
    is_first = np.ones(len(places) + 1, bool)
    is_first[1:-1] = places[1:] != places[:-1]
    starts = is_first.nonzero()[0]

    def summed(by_item: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_item[order].astype(np.float32), starts[:-1])

    counts = (starts[1:] - starts[:-1]).astype(np.float32) if shares is None else summed(shares)
    sums = counts
    if weights is not None:
        sums = summed(weights if shares is None else weights * shares)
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


def ages_of(lists: KeyedCells) -> np.ndarray:
    """Return, for each item, how many follow it in its list."""
    offsets = np.asarray(lists.offsets)
    return np.repeat(offsets[1:] - 1, np.diff(offsets)) - np.arange(len(lists.keys))


def list_for_each_row(lists: KeyedCells) -> KeyedCells:
    """Repeat the lists that are stored once for several rows. Weights are dropped."""
    if lists.picks is None:
        return lists
    stored_offsets = np.asarray(lists.offsets)
    offsets, positions = ranges(stored_offsets[lists.picks], stored_offsets[lists.picks + 1])
    return replace(lists.take(positions), offsets=offsets)


def ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Set each `range(start, end)` after the last. Return where each begins, and the numbers."""
    lengths = ends - starts
    offsets = np.append(0, np.cumsum(lengths))
    numbers = np.repeat(starts - offsets[:-1], lengths)
    numbers += np.arange(len(numbers))
    return offsets, numbers


def find_in_lists(ids: np.ndarray, lists: KeyedCells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return how often each row's list holds its id, the age of the last such item, and the length.

    The age is 0 where there is none.
    """
    lists = list_for_each_row(lists)
    offsets = np.asarray(lists.offsets)
    lengths = np.diff(offsets)
    hits = np.flatnonzero(lists.keys == np.repeat(ids, lengths))
    n_earlier_hits = np.searchsorted(hits, offsets)
    counts = np.diff(n_earlier_hits)
    rows = np.flatnonzero(counts)
    ages = np.zeros(len(ids), np.int64)
    ages[rows] = offsets[rows + 1] - 1 - hits[n_earlier_hits[rows + 1] - 1]
    return counts, ages, lengths
