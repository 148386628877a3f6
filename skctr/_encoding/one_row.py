"""Encode one row without an array for each column, which would take most of the time.

A plain cell, such as a number or an id, goes straight to the kernels. Any other is read by its
field, as it would be in a batch. Tags, dates and prices recur, so those results are remembered.
"""

from collections.abc import Callable, Hashable, Sequence
from types import NoneType
from typing import Any

import numpy as np

from .._input.arrays import spell
from .._input.columns import first_cell, is_float32
from .._input.keys import KeyedCells, byte_keys
from .._input.table import Table
from .._kernels.encoding.keys import LARGEST_EXACT, NAMES, NOT_FOUND
from .._kernels.rows import Rows
from .._schema.rules import as_float32
from .._schema.times import HOUR
from .checks import warn_if_respelled
from .curve import assemble_rows
from .field_sets import FieldSets
from .kinds import Field, Ids, Time
from .stacking import side_by_side
from .vocabulary import Vocabulary

_MOST_REMEMBERED = 2**14  # cells, which take about 10 MB
_LONGEST_REMEMBERED = 200  # characters
_EXACT_TYPES = int, bool, NoneType  # and text: cells that are read alike whatever holds them
_ABSENT = int(NOT_FOUND)


class OneRowEncoder(FieldSets):
    def __init__(self, fields: Sequence[Field]) -> None:
        super().__init__(fields)
        singles = self.singles
        self.readers = [(field.sources[0], field.plain_types) for field in singles]
        # These are places in `singles`.
        self.id_places = [at for at, field in enumerate(singles) if isinstance(field, Ids)]
        self.rounded_places = [at for at, field in enumerate(singles) if "float32" in field.rules]
        self.wide_places = [at for at, field in enumerate(singles) if field.needs_float64]

    def encode(self, table: Table, vocabulary: Vocabulary) -> Rows | None:
        """Return None if a list stands in place of one value."""
        singles = self.singles
        columns = table.columns
        numbers = [np.nan] * len(singles)
        texts = [b""] * len(self.groups)
        to_check = self.id_places  # the places whose spelling matters if they are unseen
        for at, (source, plain_types) in enumerate(self.readers):
            column = columns[source]
            cell = column[0] if type(column) is list else first_cell(column)
            cell_type = type(cell)
            if cell_type is str and str in plain_types:
                texts[at] = cell.encode()
            elif cell_type in plain_types and not (cell and abs(cell) >= LARGEST_EXACT):
                numbers[at] = cell
            else:
                key = _of_cells(_read_key, singles[at], table, vocabulary)
                if key is None and table.from_dict:
                    problem = f"A dict is one row, so {table.names[source]!r} needs one value."
                    raise ValueError(f"{problem} For many rows, pass a frame.")
                if key is None:
                    return None
                numbers[at] = key
                if abs(key) >= NAMES and at not in to_check:
                    to_check = [*to_check, at]
        for at in self.rounded_places:
            number = numbers[at]
            if type(number) is float and not number.is_integer():
                numbers[at] = as_float32(number)
        for at in self.wide_places:
            if type(numbers[at]) is float and is_float32(columns[singles[at].sources[0]]):
                singles[at].read(table)  # which warns

        parts = []
        for field in self.others:
            if isinstance(field, Time):
                seconds = _seconds(field, table, vocabulary)
                numbers.append(seconds)
                parts.append(_calendar(field, seconds, vocabulary))
            else:
                parts.append(_of_cells(_read_entries, field, table, vocabulary))
        if not numbers:
            return side_by_side(parts)

        keys = np.fmax(byte_keys(texts), np.array(numbers, float))[:, None]  # one of each is NaN
        features = vocabulary.find(self.groups, keys)
        found = features.ravel().tolist()
        for at in to_check:
            if found[at] == _ABSENT:
                text = texts[at].decode() or spell(first_cell(columns[singles[at].sources[0]]))
                warn_if_respelled(singles[at], [text], keys[at], 1, vocabulary)
        rows = assemble_rows(self.plan, keys, features, vocabulary.fields)
        return side_by_side([rows, *parts]) if parts else rows


def _read_key(field: Field, table: Table, vocabulary: Vocabulary) -> np.float64 | None:
    cells = field.read(table)
    return cells.keys[0] if cells.offsets is None else None


def _read_entries(field: Field, table: Table, vocabulary: Vocabulary) -> Rows:
    return _with_values(field.encode(field.read(table), vocabulary))


def _with_values(rows: Rows) -> Rows:
    return rows._replace(values=rows.full_values)


def _seconds(field: Time, table: Table, vocabulary: Vocabulary) -> float:
    seconds = field.plain_seconds(first_cell(table.columns[field.sources[0]]))
    return _of_cells(_read_key, field, table, vocabulary) if seconds is None else seconds


def _calendar(field: Time, seconds: float, vocabulary: Vocabulary) -> Rows:
    """Return the entries for a time's place in each cycle, which depend on its hour alone."""
    hour = seconds // HOUR if abs(seconds) < np.inf else None
    rows = vocabulary.remembered.get((field, hour))
    if rows is None:
        cells = KeyedCells("date", np.array([seconds], float), texts=lambda _: [])
        rows = _with_values(field.encode(cells, vocabulary))
        _remember((field, hour), rows, vocabulary)
    return rows


def _of_cells(read: Callable[..., Any], field: Field, table: Table, vocabulary: Vocabulary) -> Any:
    """Return `read(field, table, vocabulary)`, from memory if these cells were read lately."""
    key: list[Any] = [field]
    for source in field.sources:
        cell = first_cell(table.columns[source])
        is_short_text = type(cell) is str and len(cell) <= _LONGEST_REMEMBERED
        if not is_short_text and type(cell) not in _EXACT_TYPES:
            return read(field, table, vocabulary)
        key += type(cell), cell
    result = vocabulary.remembered.get(tuple(key))
    if result is None:
        result = read(field, table, vocabulary)
        _remember(tuple(key), result, vocabulary)
    return result


def _remember(key: Hashable, result: Any, vocabulary: Vocabulary) -> None:
    if len(vocabulary.remembered) >= _MOST_REMEMBERED:
        vocabulary.remembered.clear()
    vocabulary.remembered[key] = result
