"""Turn the cells of some fields into rows: a block at a time on threads, or one row quickly."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._input.arrays import spell
from .._input.columns import first_cell, is_float32
from .._input.keys import KeyedCells, byte_keys, is_hashed, is_number
from .._input.table import Table
from .._kernels.encoding.keys import LARGEST_EXACT, NOT_FOUND
from .._kernels.rows import Rows, join
from .._schema.rules import as_float32
from .._support.memory import check_memory
from .._support.threads import ThreadPool
from .checks import N_CHECKED, are_unusual, check_spelling, warn_if_respelled
from .curve import assemble_rows, make_plan
from .kinds import Field, Ids, VectorField
from .kinds.field import Columns
from .stacking import stack_blocks
from .vocabulary import Vocabulary

_BLOCK_CELLS = 2**19  # cells read at a time, so that the keys stay in cache
_LEAST_ROWS = 1024  # of a block, or calls from Python would take most of its time
_LEAST_ROWS_PER_THREAD = 4096
_FEW_ROWS = 2048  # with fewer, one look-up for all the fields is quicker than one for each
_ABSENT = [int(NOT_FOUND)]


class CountedColumn(NamedTuple):
    """A single-valued column that counting has read already."""

    keys: np.ndarray | None  # each row's key, if the field has a curve
    levels: np.ndarray | None  # if it has ids: the distinct keys, and once admitted their features
    codes: Any  # each row's place in `levels`


def without_entries(n_rows: int, vocabulary: Vocabulary) -> Rows:
    return Rows(np.zeros(n_rows + 1, np.int64), np.zeros(0, np.uint32), None, vocabulary.fields)


class RowEncoder:
    """Encodes a fixed list of fields. The single-valued ones go through one kernel together."""

    def __init__(self, fields: Sequence[Field]) -> None:
        singles = [field for field in fields if not field.multi_valued]
        self.singles = singles
        self.others = [field for field in fields if field.multi_valued]
        vectors = [field for field in fields if isinstance(field, VectorField)]
        self.width = len(fields) + sum(len(vector.scales) for vector in vectors)
        # The rest describes the single-valued fields, by their places in `singles`.
        self.groups = np.array([field.group for field in singles], np.uint32)
        self.unknowns = np.array([field.unknown for field in singles], np.intp)
        self.only_ids = np.array([isinstance(field, Ids) for field in singles], bool)[:, None]
        self.id_places = np.flatnonzero(self.only_ids).tolist()
        self.readers = [(field.sources[0], field.plain_types) for field in singles]
        self.rounded_places = [at for at, field in enumerate(singles) if "float32" in field.rules]
        self.wide_places = [at for at, field in enumerate(singles) if field.needs_float64]
        if singles:
            self.plan = make_plan(
                (field.curve, field.unknown, field.keeps_ids) for field in singles
            )

    def encode(
        self,
        table: Table,
        vocabulary: Vocabulary,
        threads: ThreadPool,
        counted: dict[Columns, Any] | None = None,
    ) -> Rows:
        """`counted` has what counting read: a `CountedColumn` or cells. This empties it."""
        if table.n_rows == 1 and not counted:
            rows = self._encode_row(table, vocabulary)
            if rows is not None:
                return rows
        if not table.n_rows:
            return without_entries(0, vocabulary)
        check_memory(8.0 * table.n_rows * self.width, "Pass the rows in chunks.", "Encoding")
        ready = self._look_up_counted(counted or {}, vocabulary, threads)
        spans = self._spans(table.n_rows, threads.size)
        tasks = [partial(self._encode_block, table, span, vocabulary, ready) for span in spans]
        return tasks[0]() if len(tasks) == 1 else stack_blocks(tasks, table.n_rows, threads)

    def map(
        self,
        function: Callable[[Rows, int], Any],
        table: Table,
        vocabulary: Vocabulary,
        n_threads: int,
    ) -> list[Any]:
        """Return `function(rows, spare threads)` for each block, while its rows are in cache."""
        spans = self._spans(table.n_rows, n_threads)
        n_spare = max(n_threads // len(spans), 1)

        def apply(span: slice) -> Any:
            return function(self._encode_block(table, span, vocabulary, {}), n_spare)

        with ThreadPool(min(n_threads, len(spans))) as threads:
            return threads.map(apply, spans)

    def _spans(self, n_rows: int, n_threads: int) -> list[slice]:
        for_cache = max(_BLOCK_CELLS // self.width, _LEAST_ROWS)
        for_threads = max(-(-n_rows // n_threads), _LEAST_ROWS_PER_THREAD)
        step = min(for_cache, for_threads)
        return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]

    def _look_up_counted(
        self, counted: dict[Columns, Any], vocabulary: Vocabulary, threads: ThreadPool
    ) -> dict[Columns, CountedColumn | Rows]:
        """Find the features of the counted columns once, for all the blocks."""

        def look_up(field: Field) -> CountedColumn | Rows:
            column = counted.pop(field.columns)
            if isinstance(column, KeyedCells):
                return field.encode(column, vocabulary)
            if column.levels is None:
                return column
            return column._replace(levels=vocabulary.find(field.group, column.levels))

        fields = [field for field in self.others + self.singles if field.columns in counted]
        columns = threads.map(look_up, fields)
        return {field.columns: column for field, column in zip(fields, columns, strict=True)}

    def _encode_block(
        self, table: Table, span: slice, vocabulary: Vocabulary, ready: dict[Columns, Any]
    ) -> Rows:
        n_rows = span.stop - span.start
        fields = self.singles + self.others
        block = table
        if n_rows < table.n_rows:
            unread = [field for field in fields if field.columns not in ready]
            block = table.only(source for field in unread for source in field.sources)[span]
        is_first_block = span.start == 0

        keys = np.empty((len(self.singles), n_rows))
        cells_by_place = {}
        for at, field in enumerate(self.singles):
            if field.columns in ready:
                if ready[field.columns].keys is not None:
                    keys[at] = ready[field.columns].keys[span]
                continue
            cells = cells_by_place[at] = field.read(block)
            if cells.offsets is not None and isinstance(field, Ids):  # lists, in place of ids
                fields[at] = field.as_list()
                return RowEncoder(fields)._encode_block(table, span, vocabulary, ready)
            keys[at] = cells.keys

        parts = []
        if self.singles:
            features = self._find(keys, span, vocabulary, ready)
            parts.append(assemble_rows(self.plan, keys, features, vocabulary.fields))
            if is_first_block and not ready:
                for at in self._often_unseen(keys, features, vocabulary):
                    check_spelling(self.singles[at], cells_by_place[at], vocabulary)
        for field in self.others:
            if field.columns in ready:
                parts.append(_rows_in(ready[field.columns], span))
                continue
            cells = field.read(block)
            parts.append(field.encode(cells, vocabulary))
            if is_first_block and isinstance(field, Ids):
                check_spelling(field, cells, vocabulary)
        return join(parts)

    def _find(
        self, keys: np.ndarray, span: slice, vocabulary: Vocabulary, ready: dict[Columns, Any]
    ) -> np.ndarray:
        """Return the feature of each key of the single-valued fields, or `NOT_FOUND`."""
        if not ready and keys.shape[1] < _FEW_ROWS:
            return vocabulary.find(self.groups, keys)
        features = np.full(keys.shape, NOT_FOUND)
        for at, field in enumerate(self.singles):
            counted = ready.get(field.columns)
            if counted and counted.levels is not None:
                features[at] = counted.levels.take(counted.codes[span])
            else:
                ids = slice(None) if field.keeps_ids else np.flatnonzero(~is_number(keys[at]))
                features[at, ids] = vocabulary.find(field.group, keys[at, ids])
        return features

    def _often_unseen(
        self, keys: np.ndarray, features: np.ndarray, vocabulary: Vocabulary
    ) -> list[int]:
        """Return the places of the fields with far more unseen values than training had."""
        unseen = features[:, :N_CHECKED] == NOT_FOUND
        unseen &= self.only_ids | is_hashed(keys[:, :N_CHECKED])
        return np.flatnonzero(are_unusual(unseen.mean(axis=1), self.unknowns, vocabulary)).tolist()

    def _encode_row(self, table: Table, vocabulary: Vocabulary) -> Rows | None:
        """Encode one row without an array for each column, which would take most of the time.

        Return None if a list stands in place of one value.
        """
        columns = table.columns
        numbers = [np.nan] * len(self.singles)
        texts = [b""] * len(self.singles)
        to_check = list(self.id_places)  # the places whose spelling matters if they are unseen
        for at, (source, plain_types) in enumerate(self.readers):
            column = columns[source]
            cell = column[0] if type(column) is list else first_cell(column)
            cell_type = type(cell)
            if cell_type is str and str in plain_types:
                texts[at] = cell.encode()
            elif cell_type in plain_types and not (cell and abs(cell) >= LARGEST_EXACT):
                numbers[at] = cell
            else:
                cells = self.singles[at].read(table)
                if cells.offsets is not None and table.from_dict:
                    problem = f"A dict is one row, so {table.names[source]!r} needs one value."
                    raise ValueError(f"{problem} For many rows, pass a frame.")
                if cells.offsets is not None:
                    return None
                numbers[at] = cells.keys[0]
                if is_hashed(cells.keys)[0] and at not in to_check:
                    to_check.append(at)
        for at in self.rounded_places:
            number = numbers[at]
            if type(number) is float and not number.is_integer():
                numbers[at] = as_float32(number)
        for at in self.wide_places:
            if type(numbers[at]) is float and is_float32(columns[self.singles[at].sources[0]]):
                self.singles[at].read(table)  # which warns

        parts = [field.encode(field.read(table), vocabulary) for field in self.others]
        if not self.singles:
            return join(parts)
        keys = np.fmax(byte_keys(texts), np.array(numbers, float))[:, None]  # one of each is NaN
        features = vocabulary.find(self.groups, keys)
        feature_lists = features.tolist()
        for at in to_check:
            if feature_lists[at] == _ABSENT:
                field = self.singles[at]
                text = texts[at].decode() or spell(first_cell(columns[field.sources[0]]))
                warn_if_respelled(field, [text], keys[at], 1, vocabulary)
        rows = assemble_rows(self.plan, keys, features, vocabulary.fields)
        return join([rows, *parts]) if parts else rows


def _rows_in(rows: Rows, span: slice) -> Rows:
    if rows.n_rows == span.stop - span.start:
        return rows
    offsets = rows.offsets[span.start : span.stop + 1]
    entries = slice(offsets[0], offsets[-1])
    values = None if rows.values is None else rows.values[entries]
    return Rows(offsets - offsets[0], rows.features[entries], values, rows.fields)
