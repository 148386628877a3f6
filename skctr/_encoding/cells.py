"""Read a column of any library as keys."""

import datetime
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache
from importlib.util import find_spec
from itertools import chain
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from .._kernels.jit import read_only
from .._kernels.keys import LARGEST_EXACT, NAMES, integer_keys, text_keys
from .table import objects

CONTAINERS = (list, tuple, set, frozenset, np.ndarray, Mapping)


@dataclass(slots=True)
class Cells:
    family: str  # "number", "boolean", "text", "category", "date", or "parts" for made-up keys
    keys: np.ndarray  # for dates, seconds on the local clock
    texts: Callable[[np.ndarray], list[str]]  # spells the cells at some positions
    offsets: np.ndarray | None = None  # for lists: where each row's items start
    weights: np.ndarray | None = None  # for weighted lists

    def take(self, chosen: np.ndarray) -> "Cells":
        return Cells(
            self.family, self.keys[chosen], lambda positions: self.texts(chosen[positions])
        )


def is_number(keys: np.ndarray) -> np.ndarray:
    return np.abs(keys) < NAMES


def is_name(keys: np.ndarray) -> np.ndarray:
    return np.abs(keys) >= NAMES


def read_cells(column: Any) -> Cells:
    if isinstance(column, np.ndarray):
        return _from_numpy(column)
    if isinstance(column, pd.arrays.ArrowExtensionArray):
        return _from_arrow(column.__arrow_array__())
    if isinstance(column, pd.api.extensions.ExtensionArray):
        return _from_pandas(column)
    if hasattr(column, "to_arrow"):
        return _from_polars(column)
    return _from_arrow(column)


def _speller(values: np.ndarray) -> Callable[[np.ndarray], list[str]]:
    return lambda positions: list(map(str, values[positions].tolist()))


def _without(cells: Cells, missing: np.ndarray) -> Cells:
    return replace(cells, keys=np.where(missing, np.nan, cells.keys))


def _from_numpy(values: np.ndarray) -> Cells:
    kind = values.dtype.kind
    if kind == "f":
        keys = values.astype(np.float64, copy=False)
        if is_name(keys).any():
            raise ValueError("it holds infinity, or a number beyond 1e154")
        return Cells("number", keys, _speller(values))
    if kind in "iub":
        keys = values.astype(np.float64)
        if values.itemsize == 8 and (np.abs(keys) >= LARGEST_EXACT).any():
            bits = values.astype(np.int64 if kind == "i" else np.uint64, copy=False).view(np.uint64)
            integer_keys(read_only(bits), kind == "i", keys)
        return Cells("boolean" if kind == "b" else "number", keys, _speller(values))
    if kind in "mM":
        seconds = values.astype("M8[s]") - np.datetime64(0, "s") if kind == "M" else values
        family = "date" if kind == "M" else "number"
        return Cells(family, seconds / np.timedelta64(1, "s"), _speller(values))
    if kind in "OUST":
        return _from_objects(values.astype(object, copy=False))
    raise TypeError(f"Complex data not supported: its dtype is {values.dtype}")


def _from_codes(levels: Any, codes: np.ndarray) -> Cells:
    """Read a categorical column, whose code for a missing value is -1."""
    if len(levels) > len(codes):
        used, codes = np.unique(np.append(codes, -1), return_inverse=True)
        levels, codes = levels.take(used[1:]), codes[:-1] - 1
    named = read_cells(levels)
    if named.offsets is not None:
        raise TypeError("its categories are containers; use list cells or text instead")
    keys = np.append(named.keys, np.nan)[codes]
    family = "date" if named.family == "date" else "category"
    return Cells(family, keys, lambda positions: named.texts(codes[positions]))


def _from_pandas(array: Any) -> Cells:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _from_codes(array.categories.array, array.codes)
    if isinstance(dtype, pd.PeriodDtype):
        return _from_pandas(array.to_timestamp())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return _from_pandas(array.tz_localize(None))
    if dtype.kind in "iub" and hasattr(dtype, "numpy_dtype"):
        return _without(_from_numpy(array.to_numpy(dtype.numpy_dtype, na_value=0)), array.isna())
    if dtype.kind == "f":
        return _from_numpy(array.to_numpy(np.float64, na_value=np.nan))
    return _from_numpy(np.asarray(array))


@cache
def _has_arrow() -> bool:
    return find_spec("pyarrow") is not None


def _from_polars(series: Any) -> Cells:
    dtype = series.dtype
    if dtype.is_float() or (dtype.is_integer() and not series.null_count()):
        return _from_numpy(series.to_numpy())
    if _has_arrow() and len(series) > 64 and str(dtype) != "Object":
        if dtype.is_nested():  # else a slice would convert the items of its whole parent
            series = series.gather(np.arange(len(series)))
        return _from_arrow(series.to_arrow())
    cells = _from_objects(objects(series.to_list()))
    return replace(cells, family="category") if hasattr(dtype, "categories") else cells


def _from_arrow(array: Any) -> Cells:
    import pyarrow as pa
    import pyarrow.compute

    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind, is_a = array.type, pa.types
    if is_a.is_large_string(kind) or is_a.is_large_binary(kind):
        return _from_arrow_text(array)
    if is_a.is_string(kind) or is_a.is_string_view(kind):
        return _from_arrow_text(array.cast(pa.large_string()))
    if is_a.is_dictionary(kind):
        return _from_codes(
            array.dictionary, array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        )
    if is_a.is_timestamp(kind) and kind.tz:
        return _from_pandas(array.to_pandas().array)
    if array.null_count and (is_a.is_integer(kind) or is_a.is_boolean(kind)):
        filled = array.fill_null(False if is_a.is_boolean(kind) else 0)
        return _without(_from_arrow(filled), np.asarray(array.is_null()))
    is_list = is_a.is_list(kind) or is_a.is_large_list(kind) or is_a.is_fixed_size_list(kind)
    if is_list and not is_a.is_nested(kind.value_type):
        return _as_lists(
            _from_arrow(array.flatten()),
            np.asarray(pa.compute.list_value_length(array).fill_null(0)),
        )
    if is_a.is_nested(kind):
        return _from_objects(objects(array.to_pylist()))
    return _from_numpy(array.to_numpy(zero_copy_only=False))


def _from_arrow_text(array: Any) -> Cells:
    keys = np.empty(len(array))
    if len(array):
        valid, offsets, text = array.buffers()
        offsets = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
        text_keys(read_only(np.frombuffer(text or b"", np.uint8)), read_only(offsets), 0, keys)
        if array.null_count:  # Arrow lets a null cell cover bytes
            present = np.unpackbits(
                np.frombuffer(valid, np.uint8)[array.offset // 8 :],
                count=array.offset % 8 + len(keys),
                bitorder="little",
            )
            keys[present[array.offset % 8 :] == 0] = np.nan

    def texts(positions: np.ndarray) -> list[str]:
        cells = array.take(positions).to_numpy(zero_copy_only=False).tolist()
        return cells if array.type == "large_string" else list(map(_spell, cells))

    return Cells("text", keys, texts)


def _from_strings(strings: np.ndarray) -> Cells:
    if len(strings) > 500 and _has_arrow():  # which gathers them three times as fast
        import pyarrow as pa

        return replace(
            _from_arrow_text(pa.array(strings, pa.large_string())), texts=_speller(strings)
        )
    text = np.frombuffer(("\0" + "\0".join(strings.tolist()) + "\0").encode(), np.uint8)
    offsets = np.flatnonzero(text == 0) + 1
    if len(offsets) != len(strings) + 1:  # the separator is also inside a string
        offsets = np.cumsum([1] + [len(string.encode()) + 1 for string in strings])
    keys = np.empty(len(strings))
    text_keys(text, read_only(offsets), 1, keys)
    return Cells("text", keys, _speller(strings))


def _spell(cell: Any) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def _from_objects(cells: np.ndarray) -> Cells:
    """Read Python objects, each by its own type."""
    if pd.api.types.infer_dtype(cells, skipna=False) == "string":
        return _from_strings(cells)
    missing = pd.isna(cells)
    kinds = set(map(type, cells[~missing].tolist()))

    def only(*accepted: Any) -> bool:
        return all(issubclass(kind, accepted) for kind in kinds)

    if any(issubclass(kind, CONTAINERS) for kind in kinds):
        return _from_containers(np.where(missing, np.array(None), cells))
    if kinds and only(str):
        return _from_strings(np.where(missing, "", cells))
    if only(bool, np.bool_):
        keys = np.where(missing, np.nan, cells).astype(float)
        return Cells("boolean" if kinds else "number", keys, _speller(cells))
    if only(datetime.date, np.datetime64):
        return _from_numpy(local_times(cells))
    if only(datetime.timedelta, np.timedelta64):
        return _from_numpy(pd.to_timedelta(cells).to_numpy())
    if only(datetime.time):
        return _from_objects(
            objects(
                [
                    None if gap else t.hour + t.minute / 60
                    for t, gap in zip(cells, missing, strict=True)
                ]
            )
        )
    if any(issubclass(kind, complex) for kind in kinds):
        raise TypeError("Complex data not supported")
    return _from_mixture(cells, missing, "number" if only(Real, Decimal, np.bool_) else "text")


def _from_mixture(cells: np.ndarray, missing: np.ndarray, family: str) -> Cells:
    kinds = list(map(type, cells.tolist()))
    numeric = {kind: issubclass(kind, Real | Decimal | np.bool_) for kind in set(kinds)}
    numbers = np.fromiter(map(numeric.__getitem__, kinds), bool, len(cells)) & ~missing
    keys = np.full(len(cells), np.nan)
    keys[numbers] = _from_numpy(cells[numbers].astype(np.float64)).keys
    for position in np.flatnonzero(np.abs(keys) >= LARGEST_EXACT):
        numbers[position] = not isinstance(cells[position], Integral)  # its digits keep it exact
    spelled = ~numbers & ~missing
    keys[spelled] = _from_strings(objects(list(map(_spell, cells[spelled])))).keys
    return Cells(family, keys, lambda positions: list(map(_spell, cells[positions])))


def local_times(cells: np.ndarray) -> np.ndarray:
    """Return datetime64 values that show what each cell's own clock showed."""
    naive = [cell.replace(tzinfo=None) if getattr(cell, "tzinfo", None) else cell for cell in cells]
    return pd.to_datetime(objects(naive)).to_numpy()


def _as_lists(items: Cells, lengths: Any, weights: np.ndarray | None = None) -> Cells:
    if items.offsets is not None:
        raise TypeError("it holds lists inside lists")
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return Cells("category", items.keys, items.texts, offsets, weights)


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
    if isinstance(cell, list):
        return cell
    if isinstance(cell, np.ndarray):
        return np.atleast_1d(cell).tolist()
    if isinstance(cell, Mapping):
        return cell.items()
    return () if cell is None else cell if isinstance(cell, CONTAINERS) else (cell,)


def _from_containers(cells: np.ndarray) -> Cells:
    lists = cells.tolist()
    if set(map(type, lists)) != {list}:
        lists = list(map(_items, lists))
    lengths, items = list(map(len, lists)), list(chain.from_iterable(lists))
    if not any(issubclass(kind, CONTAINERS) for kind in set(map(type, items))):
        return _as_lists(_from_objects(objects(items)), lengths)
    names, weights = zip(*map(_weighted_item, items), strict=True)
    if not is_number(np.array(weights)).all():
        raise ValueError("a list item's weight is infinite or NaN")
    return _as_lists(_from_objects(objects(names)), lengths, np.array(weights))
