"""Read numpy arrays, Python objects and Arrow's text as keys."""

import datetime
from collections.abc import Iterable, Mapping, Sized
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from enum import Enum
from functools import cache
from importlib.util import find_spec
from itertools import chain
from numbers import Integral, Real
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from .._kernels.encoding.keys import LARGEST_EXACT, integer_keys, text_keys
from .._kernels.jit import read_only
from .keys import (
    KeyedCells,
    Speller,
    as_lists,
    byte_keys,
    infinity_keys,
    is_hashed,
    is_number,
)
from .pandas_lock import PANDAS_LOCK
from .zones import zone_name

_NANOSECOND = np.timedelta64(1, "ns")
_SECOND = np.timedelta64(1, "s")


class _Listlike(Sized, Iterable):
    """Whatever has a length and items and is no text, such as any library's Series."""

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        has_items = hasattr(kind, "__len__") and hasattr(kind, "__iter__")
        return has_items and not issubclass(kind, str | bytes | bytearray | memoryview | Enum)


CONTAINERS = (list, tuple, set, frozenset, np.ndarray, Mapping, _Listlike)


NUMBERS = (Real, Decimal, np.bool_)


def objects(cells: Any) -> np.ndarray:
    """Return an object array with one item a cell, even where the cells are lists."""
    return np.fromiter(cells, object, len(cells))


@cache
def has_arrow() -> bool:
    return find_spec("pyarrow") is not None


def spell(cell: Any) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def _speller(values: np.ndarray) -> Speller:
    return lambda positions: list(map(spell, values[positions].tolist()))


def from_numpy(values: np.ndarray) -> KeyedCells:
    kind = values.dtype.kind
    if kind == "f":
        keys = values.astype(np.float64, copy=False)
        infinite = is_hashed(keys)  # from 1e154 on, a number's square is infinite
        if np.count_nonzero(infinite):  # which is quicker than `any` on a few rows
            values = np.where(infinite, np.copysign(np.inf, keys), keys)
            keys = np.where(infinite, np.where(keys < 0, *infinity_keys()), keys)
        return KeyedCells("number", keys, _speller(values))
    if kind in "iub":
        family = "boolean" if kind == "b" else "number"
        cells = KeyedCells(family, values.astype(float), _speller(values))
        if values.itemsize == 8 and np.count_nonzero(np.abs(cells.keys) >= LARGEST_EXACT):
            bits = values.astype(np.int64 if kind == "i" else np.uint64, copy=False).view(np.uint64)
            cells.rounded = cells.keys.copy()
            integer_keys(read_only(bits), kind == "i", cells.keys)
        return cells
    if kind == "m":
        return KeyedCells("number", values / _SECOND, _speller(values), is_duration=True)
    if kind == "M":
        whole = values.astype("M8[s]")
        seconds = (whole - np.datetime64(0, "s")) / _SECOND
        rest = (values - whole) / _NANOSECOND
        return KeyedCells(
            "date", seconds, lambda at: values[at].astype(str).tolist(), nanoseconds=rest
        )
    if kind in "OUST":
        return from_objects(values.astype(object, copy=False))
    raise TypeError(f"Complex data not supported: its dtype is {values.dtype}")


def from_arrow_text(array: Any) -> KeyedCells:
    """Read an Arrow array of the type `large_string` or `large_binary`."""
    import pyarrow as pa

    keys = np.empty(len(array))
    is_text = pa.types.is_large_string(array.type)
    if len(array):
        _, offsets, text = array.buffers()
        offsets = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
        text_keys(read_only(np.frombuffer(text or b"", np.uint8)), read_only(offsets), keys)
        if array.null_count:  # Arrow lets a null cell cover bytes
            keys[np.asarray(array.is_null())] = np.nan

    def texts(positions: np.ndarray) -> list[str]:
        cells = array.take(positions).to_numpy(zero_copy_only=False).tolist()
        return cells if is_text else list(map(spell, cells))

    return KeyedCells("text" if is_text else "binary", keys, texts)


def from_strings(strings: np.ndarray) -> KeyedCells:
    if len(strings) > 200 and has_arrow():  # which gathers them three times as fast
        import pyarrow as pa

        keys = from_arrow_text(pa.array(strings, pa.large_string())).keys
    else:
        keys = byte_keys(list(map(str.encode, strings.tolist())))
    return KeyedCells("text", keys, lambda positions: strings[positions].tolist())


def _from_one_type(cells: np.ndarray) -> KeyedCells | None:
    """Read objects that are all text, all floats or all integers, and return None for others."""
    inferred = pd.api.types.infer_dtype(cells, skipna=False)
    if inferred == "string":
        return from_strings(cells)
    if inferred == "floating":
        return from_numpy(cells.astype(float))
    if inferred == "integer":
        with suppress(OverflowError):
            return from_numpy(cells.astype(np.int64))
    return None


def from_objects(cells: np.ndarray) -> KeyedCells:
    """Read Python objects, each by its own type."""
    if len(cells) and all(type(cell) is list for cell in cells):
        return _from_lists(cells.tolist(), list(map(len, cells.tolist())))
    if (alike := _from_one_type(cells)) is not None:
        return alike
    missing = pd.isna(cells)
    kinds = set(map(type, cells[~missing].tolist()))

    def only(*accepted: Any) -> bool:
        return all(issubclass(kind, accepted) for kind in kinds)

    if any(issubclass(kind, CONTAINERS) for kind in kinds):
        return _from_containers(cells, missing, kinds)
    if kinds and only(str):
        return from_strings(np.where(missing, "", cells))
    if only(bool, np.bool_):
        keys = np.where(missing, np.nan, cells).astype(float)
        return KeyedCells("boolean" if kinds else "number", keys, _speller(cells))
    if only(datetime.date, np.datetime64):
        return _from_dates(cells, missing)
    if only(datetime.timedelta, np.timedelta64):
        return from_numpy(pd.to_timedelta(cells).to_numpy())
    if only(datetime.time):
        hours = np.full(len(cells), np.nan)
        seconds = np.zeros(len(cells))
        hours[~missing] = [time.hour + time.minute / 60 for time in cells[~missing]]
        seconds[~missing] = [time.second + time.microsecond / 1e6 for time in cells[~missing]]
        return replace(from_numpy(hours), seconds=seconds)
    if any(issubclass(kind, complex) for kind in kinds):
        raise TypeError("Complex data not supported")
    family = "number" if only(*NUMBERS) else "binary" if only(bytes) else "text"
    return _from_mixture(cells, missing, family)


def _from_dates(cells: np.ndarray, missing: np.ndarray) -> KeyedCells:
    zones = [getattr(cell, "tzinfo", None) for cell in cells]
    pairs = zip(cells, zones, strict=True)
    naive = objects([cell.replace(tzinfo=None) if zone else cell for cell, zone in pairs])
    try:
        with PANDAS_LOCK:
            times = pd.to_datetime(naive).to_numpy()
    except pd.errors.OutOfBoundsDatetime:  # pandas 2 wants nanoseconds, which end in 2262
        naive[missing] = None
        times = naive.astype("M8[us]")
    dates = from_numpy(times)
    if not any(zones):
        return dates

    def instants() -> np.ndarray:
        pairs = zip(cells, zones, strict=True)
        offsets = [cell.utcoffset().total_seconds() if zone else np.nan for cell, zone in pairs]
        return dates.keys - offsets

    examples = {id(zone): zone for zone in zones if zone}  # dateutil's zones have no hash
    names = set(map(zone_name, examples.values()))
    return replace(dates, zone=names.pop() if len(names) == 1 else None, instants=instants)


def _from_mixture(cells: np.ndarray, missing: np.ndarray, family: str) -> KeyedCells:
    kinds = list(map(type, cells.tolist()))
    numeric = {kind: issubclass(kind, NUMBERS) for kind in set(kinds)}
    numbers = np.fromiter(map(numeric.__getitem__, kinds), bool, len(cells)) & ~missing
    keys = np.full(len(cells), np.nan)
    keys[numbers] = from_numpy(cells[numbers].astype(np.float64)).keys
    long = np.flatnonzero(np.abs(keys) >= LARGEST_EXACT)
    rounded = keys.copy() if len(long) and family == "number" else None
    finite = [at for at in long if abs(cells[at]) != np.inf]
    whole = [at for at in finite if isinstance(cells[at], Integral | Decimal)]
    keys[whole] = byte_keys([b"%d" % int(cell) for cell in cells[whole]])  # digits keep it exact
    others = ~numbers & ~missing
    keys[others] = byte_keys(
        [c if isinstance(c, bytes) else str(c).encode() for c in cells[others]]
    )
    return KeyedCells(family, keys, _speller(cells), rounded=rounded)


def _weighted_item(item: Any) -> tuple[Any, float]:
    """Read `item` or `(item, weight)`. A pair such as `("os", "ios")` is the item "os=ios"."""
    if isinstance(item, Mapping) and len(item) == 2:  # an Arrow struct
        item = tuple(item.values())
    if not isinstance(item, CONTAINERS):
        return item, 1.0
    if isinstance(item, set | frozenset | Mapping) or len(item) != 2:
        raise TypeError("a list cell must hold plain values or (value, weight) pairs")
    name, weight = item
    if weight is None or isinstance(weight, Real | Decimal):
        return name, float(weight or 0)
    return f"{name}={weight}", 1.0


def _items(cell: Any) -> Any:
    if isinstance(cell, np.ndarray):
        return list(cell) if cell.dtype.kind in "mM" else np.atleast_1d(cell).tolist()
    if isinstance(cell, dict | Mapping):  # the first test is the quicker
        return cell.items()
    if isinstance(cell, set | frozenset):  # whose own order differs between processes
        return sorted(cell, key=str)
    return cell if isinstance(cell, CONTAINERS) else (cell,)


def _are_alike_numbers(arrays: list[np.ndarray]) -> bool:
    """Tell whether the arrays can be joined without changing any number."""
    forms = {(array.ndim, array.dtype) for array in arrays}
    return len(forms) == 1 and arrays[0].ndim == 1 and arrays[0].dtype.kind in "fiu"


def _from_containers(cells: np.ndarray, missing: np.ndarray, kinds: set[type]) -> KeyedCells:
    lists = cells[~missing].tolist()
    lengths = np.zeros(len(cells), np.int64)
    if kinds == {np.ndarray} and _are_alike_numbers(lists):
        lengths[~missing] = list(map(len, lists))
        return as_lists(from_numpy(np.concatenate(lists)), lengths)
    if kinds != {list}:
        lists = list(map(_items, lists))
    lengths[~missing] = list(map(len, lists))
    return _from_lists(lists, lengths)


def _from_lists(lists: list[Any], lengths: Any) -> KeyedCells:
    items = np.fromiter(chain.from_iterable(lists), object, sum(map(len, lists)))
    if (alike := _from_one_type(items)) is not None:
        return as_lists(alike, lengths)
    kinds = set(map(type, items))
    if not any(issubclass(kind, CONTAINERS) for kind in kinds):
        return as_lists(from_objects(items), lengths)
    are_pairs = kinds == {tuple} and set(map(len, items)) == {2}
    if not are_pairs or not set(map(type, map(itemgetter(1), items))) <= {float, int}:
        items = objects(list(map(_weighted_item, items)))
    names = np.fromiter(map(itemgetter(0), items), object, len(items))
    weights = np.fromiter(map(itemgetter(1), items), float, len(items))
    if not is_number(weights).all():
        raise ValueError("a list item's weight is infinite or NaN")
    return as_lists(from_objects(names), lengths, weights)
