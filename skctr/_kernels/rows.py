"""The one form that all input takes."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint64

from .jit import inline, kernel

UNWEIGHTED = np.empty(0, np.float32)  # stands for row weights that are all 1


class Rows(NamedTuple):
    offsets: np.ndarray  # int64 (n_rows + 1,): where each row's entries start
    features: np.ndarray  # uint32 (n_entries,)
    values: np.ndarray | None  # float32 (n_entries,); None, when all are 1, compiles quicker code
    fields: np.ndarray  # uint32 (n_features,): the field of each feature

    @property
    def n_rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_features(self) -> int:
        return len(self.fields)

    @property
    def longest(self) -> int:
        return int((self.offsets[1:] - self.offsets[:-1]).max(initial=1))

    @property
    def full_values(self) -> np.ndarray:
        return np.ones(len(self.features), np.float32) if self.values is None else self.values


@inline
def entries(rows: Rows, row: int) -> range:
    # Unsigned indices spare numba's test for negative ones.
    return range(uint64(rows.offsets[row]), uint64(rows.offsets[row + 1]))


@inline
def _item_or_one(values: np.ndarray | None, entry: int) -> float32:
    # numba drops a branch for None only where it tests an argument.
    return float32(1) if values is None else values[entry]


@inline
def value(rows: Rows, entry: int) -> float32:
    return _item_or_one(rows.values, entry)


@inline
def coming_feature(rows: Rows, entry: int, lead: int) -> Any:
    """Return the feature `lead` entries on, whose parameters are worth prefetching."""
    return np.intp(rows.features[uint64(np.intp(entry) + lead)])


@inline
def next_feature(rows: Rows, entry: int) -> int:
    """Return the feature after `entry`, or any feature at the end of the array.

    Update loops read each feature one turn early. Where speculative store bypass is off, as on
    many cloud machines, a store to a freshly loaded address holds up every later load.
    """
    following = uint64(np.intp(entry) + 1)
    if following >= uint64(len(rows.features)):
        following = uint64(0)
    return rows.features[following]


@inline
def first_feature(rows: Rows, row: int) -> Any:
    return next_feature(rows, rows.offsets[row] - 1) if len(rows.features) else np.uint32(0)


@kernel
def _tally(rows: Rows, chosen: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    for row in chosen:
        weight = weights[row] if len(weights) else float32(1)
        for entry in entries(rows, row):
            sums[rows.features[entry]] += weight


def tally(rows: Rows, chosen: np.ndarray, weights: np.ndarray = UNWEIGHTED) -> np.ndarray:
    """Sum for each feature the weights of the chosen rows that hold it."""
    sums = np.zeros(rows.n_features)
    _tally(rows, chosen, weights, sums)
    return sums


@kernel
def _place(
    source: Rows, chosen: np.ndarray, cursors: np.ndarray, features: np.ndarray, values: np.ndarray
) -> None:
    for position in range(len(chosen)):
        cursor = uint64(cursors[position])
        for entry in entries(source, chosen[position]):
            features[cursor] = source.features[entry]
            if len(values):
                values[cursor] = value(source, entry)
            cursor += uint64(1)
        cursors[position] = cursor


def join(parts: list[Rows], picks: list[np.ndarray] | None = None) -> Rows:
    """Set rows side by side: row `i` of the result holds row `picks[p][i]` of each part `p`."""
    if picks is None:
        if len(parts) == 1:
            return parts[0]
        picks = [np.arange(parts[0].n_rows)] * len(parts)
    offsets = np.zeros(len(picks[0]) + 1, np.int64)
    for part, chosen in zip(parts, picks, strict=True):
        offsets[1:] += part.offsets[chosen + 1] - part.offsets[chosen]
    np.cumsum(offsets, out=offsets)
    has_values = any(part.values is not None for part in parts)
    features = np.empty(offsets[-1], np.uint32)
    values = np.empty(offsets[-1] if has_values else 0, np.float32)
    cursors = offsets[:-1].copy()
    for part, chosen in zip(parts, picks, strict=True):
        _place(part, chosen, cursors, features, values)
    return Rows(offsets, features, values if has_values else None, parts[-1].fields)


def join_to_each(row: Rows, rows: Rows) -> Rows:
    """Set one row beside each of the others."""
    return join([row, rows], [np.zeros(rows.n_rows, int), np.arange(rows.n_rows)])


def stack(parts: list[Rows]) -> Rows:
    """Set rows one below another."""
    offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]))
    has_values = any(part.values is not None for part in parts)
    values = np.concatenate([part.full_values for part in parts]) if has_values else None
    return Rows(offsets, np.concatenate([part.features for part in parts]), values, parts[0].fields)


def owners_of(offsets: np.ndarray) -> np.ndarray:
    """Return the row of each entry."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def take(rows: Rows, chosen: np.ndarray) -> Rows:
    """Return the chosen rows."""
    return join([rows], [chosen])


def keep_entries(rows: Rows, kept: np.ndarray) -> Rows:
    """Return the rows with only the entries where `kept` is true."""
    if 2 * np.count_nonzero(kept) > len(kept):  # search whichever list is shorter
        offsets = rows.offsets - np.searchsorted(np.flatnonzero(~kept), rows.offsets)
    else:
        offsets = np.searchsorted(np.flatnonzero(kept), rows.offsets)
    values = None if rows.values is None else rows.values[kept]
    return Rows(offsets, rows.features[kept], values, rows.fields)


def keep_fields(rows: Rows, wanted: np.ndarray) -> Rows:
    """Return the rows with only the fields where `wanted` is true."""
    return keep_entries(rows, wanted[rows.fields[rows.features]])
