"""A column as keys. `_kernels/encoding/keys.py` says what a key is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from .._kernels.encoding.keys import (
    NAMES,
    distinct,
    distinct_codes,
    find_tags,
    text_keys,
)
from .._kernels.jit import read_only
from .zones import on_clock

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, to combine hashes

Speller = Callable[[np.ndarray], list[str]]


class KnownCodes(NamedTuple):
    """Says that some keys were taken from a shorter list, so that they need not be hashed."""

    keys: np.ndarray  # it holds for this very array, and not for any that a rule makes of it
    codes: np.ndarray
    n_codes: int


@dataclass(slots=True)
class KeyedCells:
    """One column, with a key for each cell or, where the cells are lists, for each item."""

    family: str  # "number", "boolean", "text", "binary", "date", or "parts" for made-up keys
    keys: np.ndarray  # for dates, whole seconds on the local clock
    texts: Speller  # spells the keys at some positions
    offsets: np.ndarray | None = None  # for lists: where each one's items start
    weights: np.ndarray | None = None  # for weighted lists
    picks: np.ndarray | None = None  # each row's list, where equal lists are stored once
    nanoseconds: np.ndarray | None = None  # for dates: the part below a second
    rounded: np.ndarray | None = None  # the numbers as floats, where some are too long for that
    categorical: bool = False
    is_duration: bool = False  # the numbers are the seconds of timedeltas
    seconds: np.ndarray | None = None  # for times of day: the part below a minute
    unrounded: np.ndarray | None = None  # the numbers as given, where the keys are their float32s
    zone: str | None = None  # for dates that all carry one zone: its name
    instants: Callable[[], np.ndarray] | None = None  # their seconds in UTC, or NaN without a zone
    known_codes: KnownCodes | None = None

    def take(self, chosen: np.ndarray) -> "KeyedCells":
        """Return the keys at the chosen positions as plain cells."""
        details = {}
        for name in ("nanoseconds", "rounded", "seconds", "unrounded"):
            array = getattr(self, name)
            if array is not None:
                details[name] = array.take(chosen)
        keys = self.keys.take(chosen)
        taken = KeyedCells(self.family, keys, lambda at: self.texts(chosen[at]), **details)
        instants = self.instants
        if instants:
            taken.zone = self.zone
            taken.instants = lambda: instants()[chosen]
        return taken

    def in_zone(self, zone: str) -> "KeyedCells":
        """Put the times that carry another zone on this one's clock."""
        if self.instants is None or self.zone == zone:
            return self
        instants = np.where(np.isnan(self.keys), np.nan, self.instants())
        return replace(self, keys=on_clock(self.keys, instants, zone), zone=zone)

    @property
    def present(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.keys))

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a code for each key, and the position of the first one with each code."""
        known = self.known_codes
        if known is not None and known.keys is self.keys:
            return distinct_codes(known.codes, known.n_codes)
        return distinct(self.keys)

    def distinct_texts(self) -> tuple[list[str], np.ndarray]:
        """Return the distinct cells as text, with "" for missing, and each cell's place in them."""
        codes, examples = self.distinct()
        gaps = np.isnan(self.keys[examples])
        texts = self.texts(examples[~gaps])
        if gaps.any():
            texts.insert(int(gaps.argmax()), "")
        return texts, codes


def is_number(keys: np.ndarray) -> np.ndarray:
    return (keys < NAMES) & (keys > -NAMES)  # `abs` would need fresh memory for every key


def is_hashed(keys: np.ndarray) -> np.ndarray:
    return (keys >= NAMES) | (keys <= -NAMES)


@cache
def infinity_keys() -> tuple[float, float]:
    """Return the keys of minus and plus infinity, which are those of their text."""
    low, high = byte_keys([b"-inf", b"inf"]).tolist()
    return low, high


def without(cells: KeyedCells, missing: np.ndarray) -> KeyedCells:
    rounded = None if cells.rounded is None else np.where(missing, np.nan, cells.rounded)
    return replace(cells, keys=np.where(missing, np.nan, cells.keys), rounded=rounded)


def byte_keys(strings: list[bytes]) -> np.ndarray:
    keys = np.empty(len(strings))
    offsets = np.fromiter(accumulate(map(len, strings), initial=0), np.int64, len(strings) + 1)
    offsets.flags.writeable = False  # like Arrow's, so that one compilation serves both
    text_keys(np.frombuffer(b"".join(strings), np.uint8), offsets, keys)
    return keys


def offsets_of(lengths: Any) -> np.ndarray:
    """Return where each list starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    offsets[1:] = lengths
    return offsets.cumsum(out=offsets)


def as_lists(items: KeyedCells, lengths: Any, weights: np.ndarray | None = None) -> KeyedCells:
    if items.offsets is not None:
        raise TypeError("it holds lists inside lists")
    return replace(items, offsets=offsets_of(lengths), weights=weights)


def tags_of(groups: Any, keys: np.ndarray) -> np.ndarray:
    """Tag the keys of one group, or each row of `keys` with its own."""
    groups = np.array(groups, np.uint32, ndmin=1)
    tags = np.empty(keys.size, np.uint64)
    find_tags(groups, read_only(keys).reshape(len(groups), keys.size // max(len(groups), 1)), tags)
    return tags


def name_keys(digests: np.ndarray) -> np.ndarray:
    """Return keys for 64-bit digests, among those of text."""
    return (digests >> 4 | np.uint64(6 << 60)).view(np.float64)
