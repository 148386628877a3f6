"""Steps that change which cells are the same value. A field names the ones that it uses."""

import re
import struct
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._input.keys import KeyedCells, byte_keys, is_hashed, is_number, name_keys, tags_of
from .._kernels.encoding.keys import LARGEST_EXACT
from .items import ITEM_RULES

TRUTHS = {
    form: float(word == "true")
    for word in ("true", "false")
    for form in (word, word.title(), word.upper())
}
# As pandas or Python writes one. Both leave out a part that is zero in every cell.
DURATION = re.compile(r"(-?\d{1,6}) days?(?:,? \+?(\d\d?:\d\d:\d\d(?:\.\d+)?))?")
CLOCK = re.compile(r"\s*(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*([AP]M)?\s*", re.IGNORECASE)
STOPWATCH = re.compile(r"\s*(?:(\d{1,3}):)?(\d{1,3}):([0-5]\d(?:\.\d+)?)\s*")
_FLOAT32 = struct.Struct("f")


def _respelled(cells: KeyedCells, number_of: Callable[[str], float]) -> KeyedCells:
    """Give each text the key of its number, unless that is NaN."""
    if cells.family != "text":
        return cells
    texts, codes = cells.distinct_texts()
    numbers = np.array(list(map(number_of, texts)), float)[codes]
    return replace(cells, keys=np.where(np.isnan(numbers), cells.keys, numbers))


def _truths(cells: KeyedCells) -> KeyedCells:
    read = _respelled(cells, lambda text: TRUTHS.get(text.strip(), np.nan))
    changed = read is not cells and is_hashed(cells.keys).any() and not is_hashed(read.keys).any()
    return replace(read, family="boolean") if changed else read


def _hours(text: str) -> float:
    if not (match := CLOCK.fullmatch(text)):
        return np.nan
    hours, minutes, seconds = (float(part or 0) for part in match.groups()[:3])
    if match[4]:
        hours %= 12
        if match[4].upper() == "PM":
            hours += 12
    return hours + minutes / 60 + seconds / 3600


def _seconds(text: str) -> float:
    match = DURATION.fullmatch(text)
    if match:
        return 86_400 * int(match[1]) + _stopwatch_seconds(match[2] or "0:00")
    return _stopwatch_seconds(text) if text.count(":") == 2 else np.nan


def _stopwatch_seconds(text: str) -> float:
    if not (match := STOPWATCH.fullmatch(text)):
        return np.nan
    hours, minutes, seconds = map(float, match.groups("0"))
    return 3600 * hours + 60 * minutes + seconds


def _with_seconds(cells: KeyedCells) -> KeyedCells:
    if cells.seconds is None:
        return cells
    return replace(cells, keys=cells.keys + cells.seconds / 3600, seconds=None)


def as_float32(number: float) -> float:
    """Round one number, several times as fast as numpy does."""
    return _FLOAT32.unpack(_FLOAT32.pack(number))[0]


def _fractions_as_float32(cells: KeyedCells) -> KeyedCells:
    keys = cells.keys
    are_whole = keys == np.rint(keys)  # as are the keys of text
    rounded = np.where(are_whole, 0, keys).astype(np.float32)
    return replace(cells, keys=np.where(are_whole, keys, rounded), unrounded=keys)


def _subseconds(cells: KeyedCells) -> KeyedCells:
    if cells.nanoseconds is None:
        return cells
    finer = cells.nanoseconds > 0
    if not finer.any():
        return cells
    digests = tags_of(0, cells.keys) + tags_of(1, cells.nanoseconds)
    return replace(
        cells, keys=np.where(finer & ~np.isnan(cells.keys), name_keys(digests), cells.keys)
    )


def _refuse_rounded(cells: KeyedCells) -> KeyedCells:
    if (np.abs(cells.keys[is_number(cells.keys)]) > LARGEST_EXACT).any():
        raise ValueError("its long ids were rounded to floats; read it as Int64, UInt64 or text")
    return cells


def _escape_bytes(cells: KeyedCells) -> KeyedCells:
    if cells.family != "binary":
        return cells
    texts, codes = cells.distinct_texts()
    return replace(cells, keys=byte_keys(list(map(str.encode, texts)))[codes])


RULES: dict[str, Callable[[KeyedCells], KeyedCells]] = {
    "truths": _truths,  # "True" is True
    "clock": lambda cells: _respelled(cells, _hours),  # "13:30" is 13.5
    "duration": lambda cells: _respelled(cells, _seconds),  # "0 days 00:01:30" is 90
    "stopwatch": lambda cells: _respelled(cells, _stopwatch_seconds),  # "1:30" is 90
    "seconds": _with_seconds,  # a `time` object's seconds count
    "float32": _fractions_as_float32,  # 12.99 is one value, whatever has rounded it on its way
    "subseconds": _subseconds,  # times that differ by less than a second are different ids
    "round": lambda cells: cells if cells.rounded is None else replace(cells, keys=cells.rounded),
    "refuse_rounded": _refuse_rounded,
    "escape_bytes": _escape_bytes,  # bytes that are not UTF-8 are the text "\xff"
    **ITEM_RULES,
}
