"""Turn the cells of some fields into rows: a block at a time on threads, or one row quickly."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._input.keys import KeyedCells, is_hashed, is_number
from .._input.table import Table
from .._kernels.encoding.keys import NOT_FOUND
from .._kernels.rows import Rows, join
from .._support.memory import check_memory
from .._support.threads import ThreadPool
from .checks import N_CHECKED, are_unusual, check_spelling
from .curve import assemble_rows
from .field_sets import FieldSets
from .kinds import Field, Ids, VectorField
from .kinds.field import Columns
from .one_row import OneRowEncoder
from .stacking import stack_blocks
from .vocabulary import Vocabulary

_BLOCK_CELLS = 2**19  # cells read at a time, so that the keys stay in cache
_LEAST_ROWS = 1024  # of a block, or calls from Python would take most of its time
_LEAST_ROWS_PER_THREAD = 4096
_FEW_ROWS = 2048  # with fewer, one look-up for all the fields is quicker than one for each


class CountedColumn(NamedTuple):
    """A single-valued column that counting has read already."""

    keys: np.ndarray | None  # each row's key, if the field has a curve
    levels: np.ndarray | None  # if it has ids: the distinct keys, and once admitted their features
    codes: Any  # each row's place in `levels`


def without_entries(n_rows: int, vocabulary: Vocabulary) -> Rows:
    return Rows(np.zeros(n_rows + 1, np.int64), np.zeros(0, np.uint32), None, vocabulary.fields)


class _EncodedColumn(NamedTuple):
    """A multi-valued column that counting has read already."""

    keys: np.ndarray | None  # of a time: each row's seconds
    rows: Rows


class RowEncoder(FieldSets):
    """Encodes a fixed list of fields."""

    def __init__(self, fields: Sequence[Field]) -> None:
        super().__init__(fields)
        vectors = [field for field in fields if isinstance(field, VectorField)]
        self.width = len(fields) + sum(len(vector.scales) for vector in vectors)
        self.unknowns = np.array([field.unknown for field in self.singles], np.intp)
        self.only_ids = np.array([isinstance(field, Ids) for field in self.singles], bool)[:, None]

    @cached_property
    def one_row(self) -> OneRowEncoder:
        return OneRowEncoder(self.singles + self.others)

    def encode(
        self,
        table: Table,
        vocabulary: Vocabulary,
        threads: ThreadPool,
        counted: dict[Columns, Any] | None = None,
    ) -> Rows:
        """`counted` has what counting read: a `CountedColumn` or cells. This empties it."""
        if table.n_rows == 1 and not counted:
            rows = self.one_row.encode(table, vocabulary)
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
    ) -> dict[Columns, CountedColumn | _EncodedColumn]:
        """Find the features of the counted columns once, for all the blocks."""

        def look_up(field: Field) -> CountedColumn | _EncodedColumn:
            column = counted.pop(field.columns)
            if isinstance(column, KeyedCells):
                seconds = column.keys if field in self.times else None
                return _EncodedColumn(seconds, field.encode(column, vocabulary))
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

        keys = np.empty((len(self.groups), n_rows))
        cells_by_field = {}
        for at, field in enumerate(self.singles + self.times):
            if field.columns in ready:
                if ready[field.columns].keys is not None:
                    keys[at] = ready[field.columns].keys[span]
                continue
            cells = cells_by_field[field] = field.read(block)
            if cells.offsets is not None and isinstance(field, Ids):  # lists, in place of ids
                fields[at] = field.as_list()
                return RowEncoder(fields)._encode_block(table, span, vocabulary, ready)
            keys[at] = cells.keys

        parts = []
        if len(self.groups):
            features = self._find(keys, span, vocabulary, ready)
            parts.append(assemble_rows(self.plan, keys, features, vocabulary.fields))
            if is_first_block and not ready:
                for at in self._often_unseen(keys, features, vocabulary):
                    field = self.singles[at]
                    check_spelling(field, cells_by_field[field], vocabulary)
        for field in self.others:
            if field.columns in ready:
                parts.append(_rows_in(ready[field.columns].rows, span))
                continue
            cells = cells_by_field[field] if field in self.times else field.read(block)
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
        checked = slice(len(self.singles)), slice(N_CHECKED)
        unseen = features[checked] == NOT_FOUND
        unseen &= self.only_ids | is_hashed(keys[checked])
        return np.flatnonzero(are_unusual(unseen.mean(axis=1), self.unknowns, vocabulary)).tolist()


def _rows_in(rows: Rows, span: slice) -> Rows:
    if rows.n_rows == span.stop - span.start:
        return rows
    offsets = rows.offsets[span.start : span.stop + 1]
    entries = slice(offsets[0], offsets[-1])
    values = None if rows.values is None else rows.values[entries]
    return Rows(offsets - offsets[0], rows.features[entries], values, rows.fields)
