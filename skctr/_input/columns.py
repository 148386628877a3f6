"""Read a column of any library, so that a value's key never depends on what holds it."""

from dataclasses import dataclass, replace
from types import NoneType, TracebackType
from typing import Any

import numpy as np
import pandas as pd

from .._kernels.encoding.keys import distinct
from .arrays import from_arrow_text, from_numpy, from_objects, has_arrow, objects
from .keys import KeyedCells, KnownCodes, as_lists, offsets_of, without
from .pandas_lock import PANDAS_LOCK
from .zones import zone_name

_LISTS = list, dict, NoneType  # the cells of a column of Python's lists


class error_context:  # a class, since a generator would take longer than reading one row
    """Name the column in any complaint about its cells."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: Any, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, ValueError | ArithmeticError | TypeError):
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Cannot read column {self.name!r}: {error}.") from error


@dataclass(slots=True)
class CodedText:
    """A column of text that has been read, so that taking or reading it again costs little."""

    levels: KeyedCells  # its distinct cells
    codes: np.ndarray  # each row's place among them

    dtype = object

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | np.ndarray) -> "CodedText":
        codes = self.codes[rows] if isinstance(rows, slice) else self.codes.take(rows)
        return CodedText(self.levels, codes)

    def cells(self) -> KeyedCells:
        cells = self.levels.take(self.codes)
        cells.categorical = self.levels.categorical
        cells.known_codes = KnownCodes(cells.keys, self.codes, len(self.levels.keys))
        return cells


@dataclass(slots=True)
class ReadLists:
    """Some rows of a column of Python's lists, which is slow to read a second time."""

    lists: KeyedCells
    rows: np.ndarray

    dtype = object

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | np.ndarray) -> "ReadLists":
        return ReadLists(self.lists, self.rows[rows])

    def cells(self) -> KeyedCells:
        lists = self.lists
        assert lists.offsets is not None
        starts = lists.offsets[self.rows]
        lengths = lists.offsets[self.rows + 1] - starts
        offsets = offsets_of(lengths)
        items = np.repeat(starts - offsets[:-1], lengths)
        items += np.arange(len(items))
        weights = None if lists.weights is None else lists.weights[items]
        return replace(lists.take(items), offsets=offsets, weights=weights)


@dataclass(slots=True)
class RepeatedCell:
    """A column with the same cell in every row. If that is a list, it is read and stored once."""

    cell: Any
    n_rows: int

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, rows: slice) -> "RepeatedCell":
        return RepeatedCell(self.cell, len(range(self.n_rows)[rows]))

    def cells(self) -> KeyedCells:
        cells = read_cells([self.cell])
        picks = np.zeros(self.n_rows, np.intp)
        return cells.take(picks) if cells.offsets is None else replace(cells, picks=picks)


def coded(column: Any) -> Any:
    """Return plain text as `CodedText`, Python's lists as `ReadLists`, and others as they are."""
    if getattr(getattr(column, "dtype", None), "kind", "O") in "biufmM":
        return column
    is_python = isinstance(column, np.ndarray) and all(type(cell) in _LISTS for cell in column)
    if not is_python and read_cells(take_cells(column, slice(1))).offsets is not None:
        return column  # lists that are quick to read, and would take much memory to keep
    cells = read_cells(column)
    if is_python and cells.offsets is not None:
        return ReadLists(cells, np.arange(len(column)))
    if cells.family != "text" or cells.offsets is not None:
        return column
    codes, examples = distinct(cells.keys)
    spell = cells.texts  # so that the levels do not keep the keys of all the rows
    levels = replace(cells.take(examples), texts=lambda places: spell(examples[places]))
    levels.categorical = cells.categorical
    return CodedText(levels, codes.astype(np.min_scalar_type(len(examples))))


def read_cells(column: Any) -> KeyedCells:
    if isinstance(column, CodedText | ReadLists | RepeatedCell):
        return column.cells()
    if isinstance(column, np.ndarray):
        return from_numpy(column)
    if isinstance(column, list):
        return from_objects(objects(column))
    if isinstance(column, pd.arrays.ArrowExtensionArray):
        return _from_arrow(column.__arrow_array__())
    if isinstance(column, pd.api.extensions.ExtensionArray):
        return _from_pandas(column)
    if hasattr(column, "to_arrow"):
        return _from_polars(column)
    return _from_arrow(column)


def take_cells(column: Any, rows: slice | np.ndarray) -> Any:
    if column is None:  # a ranker reads one side's columns at a time
        return None
    if isinstance(column, list):
        column = objects(column)
    if isinstance(rows, slice) or isinstance(column, np.ndarray) or not hasattr(column, "take"):
        return column[rows]
    if isinstance(column, pd.arrays.ArrowExtensionArray):
        column = column.__arrow_array__()
    if isinstance(column, pd.api.extensions.ExtensionArray):
        return column.take(rows)
    return _plain_arrow(column).take(rows)


def is_float32(column: Any) -> bool:
    """Tell whether a column of any library, or a list's first cell, has single precision."""
    if isinstance(column, list):
        return isinstance(column[0], np.float32)
    if isinstance(column, np.ndarray):
        return column.dtype == np.float32
    name = str(column.dtype if hasattr(column, "dtype") else column.type)
    return name in ("float32", "Float32", "float", "float[pyarrow]")


def first_cell(column: Any) -> Any:
    """Return the first cell of a column as a Python value."""
    if type(column) is list:
        return column[0]
    if isinstance(column, np.ndarray):
        return column.item(0) if column.dtype.kind in "fiub" else column[0]
    if isinstance(column, RepeatedCell):
        return column.cell
    if isinstance(column, ReadLists):
        cells = column[:1].cells()
        return cells.texts(cells.present)
    if isinstance(column, CodedText):
        texts, codes = column[:1].cells().distinct_texts()
        return texts[codes[0]] or None
    if isinstance(column, pd.arrays.ArrowExtensionArray):
        return column.__arrow_array__()[0].as_py()
    cell = column[0]
    if hasattr(cell, "as_py"):
        return cell.as_py()
    return cell.to_list() if hasattr(cell, "to_list") else cell


def _from_codes(levels: Any, codes: np.ndarray) -> KeyedCells:
    """Read a categorical column, whose code for a missing value is -1."""
    if len(levels) > len(codes):
        used, codes = np.unique(np.append(codes, -1), return_inverse=True)
        levels = take_cells(levels, used[1:])
        codes = codes[:-1] - 1
    named = read_cells(levels)
    if named.offsets is not None:
        raise TypeError("its categories are containers; use list cells or text instead")
    if not len(named.keys):
        return KeyedCells(named.family, np.full(len(codes), np.nan), lambda _: [], categorical=True)
    cells = replace(named.take(codes), categorical=True)
    gaps = codes < 0
    return without(cells, gaps) if gaps.any() else cells


def _from_pandas(array: Any) -> KeyedCells:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _from_codes(array.categories.array, array.codes)
    if isinstance(dtype, pd.PeriodDtype):
        return _from_pandas(array.to_timestamp())
    if isinstance(dtype, pd.DatetimeTZDtype):
        cells = _from_pandas(array.tz_localize(None))
        cells.zone = zone_name(dtype.tz)
        cells.instants = lambda: _from_pandas(array.tz_convert(None)).keys
        return cells
    if dtype.kind in "iub" and hasattr(dtype, "numpy_dtype"):
        with PANDAS_LOCK:
            numbers = array.to_numpy(dtype.numpy_dtype, na_value=0)
        return without(from_numpy(numbers), array.isna())
    if dtype.kind == "f":
        with PANDAS_LOCK:
            numbers = array.to_numpy(np.float64, na_value=np.nan)
        return from_numpy(numbers)
    return from_numpy(np.asarray(array))


def _from_polars(series: Any) -> KeyedCells:
    dtype = series.dtype
    if zone := getattr(dtype, "time_zone", None):
        cells = from_numpy(series.dt.replace_time_zone(None).to_numpy())
        cells.zone = zone
        cells.instants = lambda: from_numpy(series.to_numpy()).keys  # which numpy gets in UTC
        return cells
    name = dtype.base_type().__name__
    if "Int128" not in str(dtype):  # which neither numpy nor Arrow can hold
        is_whole = dtype.is_integer() and not series.null_count()
        if is_whole or dtype.is_float() or name in ("Datetime", "Duration"):
            return from_numpy(series.to_numpy())
        if has_arrow() and len(series) > 64 and name != "Object":
            if dtype.is_nested():  # else a slice would convert the items of its whole parent
                series = series.gather(np.arange(len(series)))
            return _from_arrow(series.to_arrow())
    cells = from_objects(objects(series.to_list()))
    return replace(cells, categorical=name in ("Categorical", "Enum"))


def _plain_type(kind: Any) -> Any:
    """Return the Arrow type that holds the same values, and that every Arrow function takes."""
    import pyarrow as pa

    is_a = pa.types
    if is_a.is_string_view(kind):
        return pa.large_string()
    if is_a.is_binary_view(kind) or is_a.is_fixed_size_binary(kind):
        return pa.large_binary()
    if is_a.is_dictionary(kind):  # the chunks together can have more values than int8 counts
        return pa.dictionary(pa.int64(), _plain_type(kind.value_type))
    is_list = is_a.is_list(kind) or is_a.is_large_list(kind) or is_a.is_fixed_size_list(kind)
    if is_list and _plain_type(kind.value_type) != kind.value_type:
        return pa.large_list(_plain_type(kind.value_type))
    return kind


def _plain_arrow(array: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute

    if pa.types.is_run_end_encoded(array.type):
        array = pa.compute.run_end_decode(array)
    kind = _plain_type(array.type)
    return array if kind == array.type else array.cast(kind)


def _from_arrow(array: Any) -> KeyedCells:
    import pyarrow as pa
    import pyarrow.compute

    is_a = pa.types
    kind = array.type
    if is_a.is_string(kind) or is_a.is_binary(kind):
        array = array.cast(pa.large_string() if is_a.is_string(kind) else pa.large_binary())
    elif not is_a.is_large_string(kind):
        array = _plain_arrow(array)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind = array.type
    if is_a.is_large_string(kind) or is_a.is_large_binary(kind):
        return from_arrow_text(array)
    if is_a.is_dictionary(kind):
        return _from_codes(array.dictionary, array.indices.fill_null(-1).to_numpy())
    if is_a.is_timestamp(kind) and kind.tz:
        return _from_pandas(array.to_pandas().array)
    if array.null_count and (is_a.is_integer(kind) or is_a.is_boolean(kind)):
        filled = array.fill_null(False if is_a.is_boolean(kind) else 0)
        return without(_from_arrow(filled), np.asarray(array.is_null()))
    if isinstance(kind, pa.FixedShapeTensorType):
        return _from_arrow(array.storage)
    is_list = is_a.is_list(kind) or is_a.is_large_list(kind) or is_a.is_fixed_size_list(kind)
    if is_list and not is_a.is_nested(kind.value_type):
        lengths = np.asarray(pa.compute.list_value_length(array).fill_null(0))
        return as_lists(_from_arrow(array.flatten()), lengths)
    if is_a.is_nested(kind):
        return from_objects(objects(array.to_pylist()))
    return from_numpy(array.to_numpy(zero_copy_only=False))
