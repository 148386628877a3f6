"""Encode some fields of a table: one row quickly, or many rows a block at a time on threads."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._input.cells import Cells, first_cell, is_float32, is_hashed, is_number
from .._input.keys import byte_keys, spell
from .._input.table import Table
from .._kernels.encoding.keys import LARGEST_EXACT, NOT_FOUND
from .._kernels.rows import Rows, join
from .._schema.rules import as_float32
from .._support.memory import check_memory
from .._support.threads import ThreadPool
from .checks import N_CHECKED, are_unusual, check_spelling, warn_if_respelled
from .curve import assemble_rows, make_plan
from .kinds import Field, Ids, Vector
from .vocabulary import Vocabulary

_BLOCK_CELLS = 2**20  # cells read at a time, so that the keys stay in cache
_ABSENT = [int(NOT_FOUND)]
_LEAST_ROWS = 1024  # of a block, or calls from Python would take most of its time


class Singles(NamedTuple):
    """A single-valued column that counting has read already."""

    keys: np.ndarray | None  # where its numbers are needed
    levels: np.ndarray | None  # where its ids are: the distinct keys, and later their features
    codes: Any  # each row's place in `levels`


def spread(threads: ThreadPool, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Map over items of uneven cost. Each thread takes the next one when it is free."""
    queue = deque(enumerate(items))
    results: list[Any] = [None] * len(queue)

    def work() -> None:
        try:
            while True:
                try:
                    at, item = queue.popleft()
                except IndexError:
                    return
                results[at] = function(item)
        finally:
            queue.clear()  # after an error or Ctrl-C, the others stop too

    threads.run([work] * min(threads.size, len(results)))
    return results


def without_entries(n_rows: int, vocabulary: Vocabulary) -> Rows:
    return Rows(np.zeros(n_rows + 1, np.int64), np.zeros(0, np.uint32), None, vocabulary.fields)


class BlockEncoder:
    """Encodes a fixed list of fields. The single-valued ones go through one kernel together."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.singles = [field for field in fields if not field.multi_valued]
        self.others = [field for field in fields if field.multi_valued]
        self.groups = np.array([field.group for field in self.singles], np.uint32)
        self.unknowns = np.array([field.unknown for field in self.singles], np.intp)
        self.only_ids = np.array([isinstance(field, Ids) for field in self.singles], bool)[:, None]
        self.id_places = np.flatnonzero(self.only_ids).tolist()
        self.plain = [(at, f.sources[0], f.plain_types) for at, f in enumerate(self.singles)]
        self.rounded_places = [at for at, f in enumerate(self.singles) if "float32" in f.rules]
        self.wide_places = [at for at, f in enumerate(self.singles) if f.needs_float64]
        self.width = len(fields) + sum(len(f.scales) for f in fields if isinstance(f, Vector))
        if self.singles:
            self.plan = make_plan((f.curve, f.unknown, f.keeps_ids) for f in self.singles)

    def encode(
        self, table: Table, vocabulary: Vocabulary, threads: ThreadPool, kept: dict[int, Any]
    ) -> Rows:
        """`kept` has `Singles` or `Cells`, by a field's first column, where counting read them."""
        if table.n_rows == 1 and not kept and (rows := self._encode_row(table, vocabulary)):
            return rows
        if not table.n_rows:
            return without_entries(0, vocabulary)
        check_memory(8.0 * table.n_rows * self.width, "Pass the rows in chunks.", "Encoding")

        def prepare(field: Field) -> Singles | Rows:
            if isinstance(read := kept.pop(field.sources[0]), Cells):
                return field.encode(read, vocabulary)
            return (
                read
                if read.levels is None
                else read._replace(levels=vocabulary.find(field.group, read.levels))
            )

        counted = [field for field in self.others + self.singles if field.sources[0] in kept]
        ready = {
            f.sources[0]: own
            for f, own in zip(counted, spread(threads, prepare, counted), strict=True)
        }
        spans = self._spans(table.n_rows, threads.size)
        tasks = [partial(self._encode_block, table, span, vocabulary, ready) for span in spans]
        return tasks[0]() if len(tasks) == 1 else _stack(tasks, table.n_rows, threads)

    def map(
        self,
        function: Callable[[Rows, int], Any],
        table: Table,
        vocabulary: Vocabulary,
        n_threads: int,
    ) -> list[Any]:
        """Return `function(rows, spare threads)` for each block, while its rows are in cache."""
        spans = self._spans(table.n_rows, n_threads)
        spare = max(n_threads // len(spans), 1)
        with ThreadPool(min(n_threads, len(spans))) as threads:
            encode = partial(self._encode_block, table, vocabulary=vocabulary, ready={})
            return spread(threads, lambda span: function(encode(span), spare), spans)

    def _spans(self, n_rows: int, n_threads: int) -> list[slice]:
        step = max(_BLOCK_CELLS // self.width, _LEAST_ROWS)
        step = min(step, max(-(-n_rows // n_threads), 4096))
        return [slice(at, min(at + step, n_rows)) for at in range(0, n_rows, step)]

    def _encode_row(self, table: Table, vocabulary: Vocabulary) -> Rows | None:
        """Take the keys straight from the cells. Return None for a list in place of one value."""
        numbers, texts, columns = [np.nan] * len(self.plain), [b""] * len(self.plain), table.columns
        named = list(self.id_places)
        for at, source, plain_types in self.plain:
            cell = first_cell(column) if type(column := columns[source]) is not list else column[0]
            if (kind := type(cell)) is str and str in plain_types:
                texts[at] = cell.encode()
            elif kind in plain_types and not (cell and abs(cell) >= LARGEST_EXACT):
                numbers[at] = cell
            elif (cells := self.singles[at].read(table)).offsets is None:
                numbers[at] = cells.keys[0]
                named += [at] * bool(is_hashed(cells.keys)[0] and at not in named)
            elif table.from_dict:
                problem = f"A dict is one row, so {table.names[source]!r} needs one value."
                raise ValueError(f"{problem} For many rows, pass a frame.")
            else:
                return None
        for at in self.rounded_places:
            if type(number := numbers[at]) is float and not number.is_integer():
                numbers[at] = as_float32(number)
        for at in self.wide_places:
            if type(numbers[at]) is float and is_float32(columns[self.plain[at][1]]):
                self.singles[at].read(table)  # which warns
        parts = [field.encode(field.read(table), vocabulary) for field in self.others]
        if not numbers:
            return join(parts)
        keys = np.fmax(byte_keys(texts), np.array(numbers, float))[:, None]  # one of each is NaN
        found = vocabulary.find(self.groups, keys)
        features = found.tolist()
        for at in [at for at in named if features[at] == _ABSENT]:
            text = texts[at].decode() or spell(first_cell(columns[self.plain[at][1]]))
            warn_if_respelled(self.singles[at], [text], keys[at], 1, vocabulary)
        rows = assemble_rows(self.plan, keys, found, vocabulary.fields)
        return join([rows, *parts]) if parts else rows

    def _encode_block(
        self, table: Table, span: slice, vocabulary: Vocabulary, ready: dict[int, Any]
    ) -> Rows:
        n_rows, every, block = span.stop - span.start, self.singles + self.others, table
        if n_rows < table.n_rows:
            unread = [field for field in every if field.sources[0] not in ready]
            block = table.only(at for field in unread for at in field.sources)[span]
        keys, read = np.empty((len(self.singles), n_rows)), {}
        for at, field in enumerate(self.singles):
            if (counted := ready.get(field.sources[0])) is None:
                cells = read[at] = field.read(block)
                if cells.offsets is not None and isinstance(field, Ids):
                    other = BlockEncoder([field.as_list() if f is field else f for f in every])
                    return other._encode_block(table, span, vocabulary, ready)
                keys[at] = cells.keys
            elif counted.keys is not None:
                keys[at] = counted.keys[span]
        parts = []
        if self.singles:
            found = self._find(keys, span, vocabulary, ready)
            parts.append(assemble_rows(self.plan, keys, found, vocabulary.fields))
            if not span.start and not ready:
                absent = found[:, :N_CHECKED] == NOT_FOUND
                absent &= self.only_ids | is_hashed(keys[:, :N_CHECKED])
                unusual = are_unusual(absent.mean(axis=1), self.unknowns, vocabulary)
                for at in np.flatnonzero(unusual).tolist():
                    check_spelling(self.singles[at], read[at], vocabulary)
        for field in self.others:
            if (rows := ready.get(field.sources[0])) is None:
                rows = field.encode(cells := field.read(block), vocabulary)
                if not span.start and isinstance(field, Ids):
                    check_spelling(field, cells, vocabulary)
            parts.append(rows if rows.n_rows == n_rows else _rows_in(rows, span))
        return join(parts)

    def _find(
        self, keys: np.ndarray, span: slice, vocabulary: Vocabulary, ready: dict[int, Any]
    ) -> np.ndarray:
        if not ready and keys.shape[1] < 2048:
            return vocabulary.find(self.groups, keys)
        found = np.full(keys.shape, NOT_FOUND)
        for field, own, out in zip(self.singles, keys, found, strict=True):
            counted = ready.get(field.sources[0])
            if counted and counted.levels is not None:
                out[:] = counted.levels.take(counted.codes[span])
            else:
                ids = slice(None) if field.keeps_ids else np.flatnonzero(~is_number(own))
                out[ids] = vocabulary.find(field.group, own[ids])
        return found


def _rows_in(rows: Rows, span: slice) -> Rows:
    offsets = rows.offsets[span.start : span.stop + 1]
    own = slice(offsets[0], offsets[-1])
    values = None if rows.values is None else rows.values[own]
    return Rows(offsets - offsets[0], rows.features[own], values, rows.fields)


def _stack(tasks: Sequence[Callable[[], Rows]], n_rows: int, threads: ThreadPool) -> Rows:
    """Set the tasks' rows one below another, holding only a few blocks besides the result."""
    offsets, features, values = np.zeros(n_rows + 1, np.int64), np.zeros(0, np.uint32), None
    done = 0
    for start in range(0, len(tasks), threads.size):
        blocks, places = threads.run(tasks[start : start + threads.size]), []
        n_written = offsets[done]
        for block in blocks:
            offsets[done + 1 : done + block.n_rows + 1] = offsets[done] + block.offsets[1:]
            places.append(slice(offsets[done], offsets[done + block.n_rows]))
            done += block.n_rows
        if offsets[done] > len(features):  # pages that are never written cost no memory
            room = int(offsets[done] * (n_rows / done) * (1.25 if done < n_rows else 1))
            features = _resized(features, n_written, room)
            values = None if values is None else _resized(values, n_written, room)
        if values is None and any(block.values is not None for block in blocks):
            values = _resized(np.ones(n_written, np.float32), n_written, len(features))
        spread(threads, partial(_write, features, values), zip(blocks, places, strict=True))
    used = slice(offsets[-1])
    return Rows(offsets, features[used], None if values is None else values[used], block.fields)


def _write(features: np.ndarray, values: np.ndarray | None, placed: tuple[Rows, slice]) -> None:
    block, place = placed
    features[place] = block.features
    if values is not None:
        values[place] = 1 if block.values is None else block.values


def _resized(array: np.ndarray, n_kept: int, size: int) -> np.ndarray:
    grown = np.empty(size, array.dtype)
    grown[:n_kept] = array[:n_kept]
    return grown
