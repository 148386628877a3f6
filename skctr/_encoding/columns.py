"""How the columns of a table become fields, and how each field's cells are read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._kernels.keys import LARGEST_EXACT, distinct
from .._validation import require, require_array
from .cells import Cells, is_name, is_number, read_cells
from .numbers import choose_kind, default_bins, place_knots, raw_scales, spaced
from .table import Table, objects, take_cells
from .vocabulary import tags_of

KINDS = ("ids", "bins", "both", "raw", "date", "text")
QUANTITIES = ("bins", "both", "raw")
DATE_PARTS = ("month", "day", "weekday", "hour")
SETTLED = 2000  # a stream moves a column's knots until it has seen this many numbers
STREAM_BINS = 10
N_SPARE_NGRAMS = 2048
_PEEK = 1000
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")
_LIST = re.compile(r"\s*\[.*\]\s*", re.DOTALL)
_LIST_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]]+)""")
_UTC_OFFSET = r"(?<=:\d\d)(\.\d+)?\s*(Z|UTC|[+-]\d\d(:?\d\d)?)$"


class Settings(NamedTuple):
    numeric: str
    kinds: dict[int, str]
    n_bins: int | None
    streaming: bool


@dataclass
class Field:
    name: str
    kind: str  # one of KINDS, "boolean", "list", "one-hot", "sparse" or "cross"
    sources: list[int]  # the positions of its columns; for a cross, of its fields
    group: int = 0
    unknown: int = 0  # the feature of rare and unseen values
    n_reserved: int = 0  # the features after `unknown`: knots, or spare ones for unseen n-grams
    knots: np.ndarray = field(default_factory=partial(np.zeros, 0))
    scale: float = 1.0  # what raw numbers and list weights are multiplied by
    early_numbers: np.ndarray | None = None  # until a stream has settled
    long_ids: bool = False  # some ids are too long for a float to hold

    @property
    def multi_valued(self) -> bool:
        return self.kind in ("list", "date", "text", "one-hot", "sparse")

    def check(self, n_sources: int, n_features: int) -> None:
        require_array(self.knots, np.float64, (None,), "knots")
        require(set(map(type, self.sources)) == {int}, "sources")
        require(all(0 <= source < n_sources for source in self.sources), "sources")
        require(0 <= self.unknown < n_features - self.n_reserved, "reserved features")
        require(len(self.knots) <= self.n_reserved and (np.diff(self.knots) > 0).all(), "knots")
        require(0 <= self.group < 2**31 and (self.kind != "text" or self.n_reserved), "groups")


@contextmanager
def error_context(name: str) -> Iterator[None]:
    """Name the column in any complaint about its cells."""
    try:
        yield
    except (ValueError, ArithmeticError, TypeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"Cannot read column {name!r}: {error}.") from error


def _with_loose_numbers(cells: Cells) -> Cells:
    """Also read text such as " 3", "12.50" and "1e-3" as numbers."""
    names = np.flatnonzero(is_name(cells.keys))
    if not len(names):
        return cells
    codes, examples = distinct(cells.keys[names])
    numbers = pd.to_numeric(pd.Series(cells.texts(names[examples]), dtype=object), errors="coerce")
    numbers = numbers.to_numpy(float)[codes]
    keys = cells.keys.copy()
    keys[names] = np.where(is_number(numbers), numbers, keys[names])
    return replace(cells, keys=keys)


def _seconds(cells: Cells) -> np.ndarray:
    present = np.flatnonzero(~np.isnan(cells.keys))
    if cells.family == "date" or not len(present):
        return cells.keys
    if cells.family not in ("text", "category") or cells.offsets is not None:
        raise TypeError("it should hold dates")
    codes, examples = distinct(cells.keys[present])
    texts = pd.Series(cells.texts(present[examples]), dtype=object).str.strip()
    times = pd.to_datetime(
        texts.str.replace(_UTC_OFFSET, "", regex=True), format="ISO8601", errors="coerce"
    )
    if times.isna().any():
        raise ValueError(f"{texts[times.isna()].iloc[0]!r} is not a date such as 2024-01-31 13:05")
    seconds = np.full(len(cells.keys), np.nan)
    seconds[present] = read_cells(times.to_numpy()).keys[codes]
    return seconds


def _calendar_parts(seconds: np.ndarray) -> Cells:
    """Return each date as a list of its parts, keyed `100 * part + value`."""
    present = ~np.isnan(seconds)
    hours = np.floor(seconds[present] / 3600)
    codes, examples = distinct(hours)
    days, hours = np.divmod(hours[examples].astype(np.int64), 24)
    months = days.astype("M8[D]").astype("M8[M]")
    first_days = months.astype("M8[D]").astype(np.int64)
    parts = [
        months.astype(np.int64) % 12 + 1,
        days - first_days + 1,
        (days + 3) % 7,
        hours,
    ]
    keys = (np.column_stack(parts) + 100.0 * np.arange(len(parts))).take(codes, axis=0).ravel()

    def texts(positions: np.ndarray) -> list[str]:
        return [f"{DATE_PARTS[key // 100]} {key % 100}" for key in keys[positions].astype(int)]

    return Cells("parts", keys, texts, np.concatenate([[0], np.cumsum(present) * len(parts)]))


def _spelled_lists(cells: Cells) -> Cells:
    """Read lists that CSV or Dask has turned into text, such as "['a', 'b']"."""
    codes, examples = distinct(cells.keys)
    present = ~np.isnan(cells.keys[examples])
    lists = np.full(len(examples), None)
    lists[present] = objects(
        [
            ["".join(item) for item in _LIST_ITEM.findall(text)]
            if _LIST.fullmatch(text)
            else [text]
            for text in cells.texts(examples[present])
        ]
    )
    return read_cells(lists[codes])


def _one_hot_cells(field: Field, table: Table) -> Cells:
    """Return the columns that are on in each row as a list, keyed by position."""
    rows, weights = [], []
    for source in field.sources:
        with error_context(table.names[source]):
            keys = read_cells(table.columns[source]).keys
            if len(keys) != table.n_rows or is_name(keys).any():
                raise TypeError("it should hold 0 and 1")
        rows.append(np.flatnonzero(np.abs(keys) > 0))
        weights.append(keys[rows[-1]])
    keys, owners = (
        np.repeat(np.array(field.sources, float), list(map(len, rows))),
        np.concatenate(rows),
    )
    order = np.argsort(owners, kind="stable")
    offsets = np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=table.n_rows))])
    keys = keys[order]

    def texts(positions: np.ndarray) -> list[str]:
        return [table.names[int(key)] for key in keys[positions]]

    return Cells("parts", keys, texts, offsets, np.concatenate(weights)[order])


def field_cells(field: Field, table: Table, n_buckets: int | None) -> Cells:
    """Read a field's cells the way that its kind asks for."""
    if field.kind == "one-hot":
        return _one_hot_cells(field, table)
    try:
        column = table.columns[field.sources[0]]
        cells = read_cells(column)
        if field.kind == "date" or cells.family == "date":
            if field.kind != "date" and len(field.knots):
                raise TypeError("it should hold numbers, not dates")
            if field.kind != "ids":
                return _calendar_parts(_seconds(cells))
        if field.kind == "list" and cells.family == "text":
            cells = _spelled_lists(cells)
        if field.kind in QUANTITIES:
            if cells.offsets is not None and len(field.knots):
                raise TypeError("it should hold numbers, not lists")
            if cells.family != "number" and field.kind != "both":
                return _with_loose_numbers(cells)
        elif field.long_ids and (np.abs(cells.keys[is_number(cells.keys)]) > LARGEST_EXACT).any():
            raise ValueError(
                "its long ids were rounded to floats; read it as Int64, UInt64 or text"
            )
    except (ValueError, ArithmeticError, TypeError):
        with error_context(field.name):  # entered late, as it is slow beside reading one row
            raise
    if n_buckets and field.kind in ("ids", "list"):
        buckets = (tags_of(0, cells.keys) >> 1) % n_buckets
        return replace(cells, keys=buckets.astype(float))
    return cells


def text_kind(cells: Cells) -> str:
    """Tell from a sample of a text column whether it spells dates, lists, numbers or ids."""
    present = np.flatnonzero(~np.isnan(cells.keys))
    _, examples = distinct(cells.keys[present])
    texts = cells.texts(present[examples])
    if texts and all(_ISO_DATE.fullmatch(text.strip()) for text in texts):
        return "date"
    if texts and all(map(_LIST.fullmatch, texts)):
        return "list"
    numbers = _with_loose_numbers(cells).keys[present[examples]]
    n_words, numbers = is_name(numbers).sum(), numbers[is_number(numbers)]
    # A few markers such as "?" are why a reader gives numbers as text. Digits alone are ids.
    forced = n_words > 0 or (numbers != np.rint(numbers)).any()
    short = (np.abs(numbers) < LARGEST_EXACT).all()
    return "numbers" if forced and short and n_words <= 3 and len(numbers) > 20 else "ids"


def _plan_column(
    name: str, position: int, column: Any, signal: np.ndarray | None, settings: Settings
) -> Field:
    field = Field(name, settings.kinds.get(position, ""), [position])
    sample = read_cells(take_cells(column, spaced(len(column), _PEEK)))
    if np.isnan(sample.keys).all() and len(column) > _PEEK:
        sample = read_cells(column)
    field.long_ids = sample.family == "number" and bool(is_name(sample.keys).any())
    if sample.offsets is not None and field.kind in ("", "ids"):
        field.kind = "list"
        if sample.weights is not None:
            field.scale = float(raw_scales(np.mean(sample.weights**2)))
    elif not field.kind:
        by_family = {"number": "numbers", "category": "ids", "boolean": "boolean", "date": "date"}
        field.kind = by_family.get(sample.family) or text_kind(sample)
        if field.long_ids or (
            settings.streaming and sample.family == "text" and np.isnan(sample.keys).all()
        ):
            field.kind = "ids"
    if field.kind == "numbers":
        field.kind = settings.numeric
    if field.kind in (*QUANTITIES, "auto"):
        _plan_numbers(field, read_cells(column), signal, settings)
    field.n_reserved += N_SPARE_NGRAMS * (field.kind == "text")
    return field


def _plan_numbers(
    field: Field, cells: Cells, signal: np.ndarray | None, settings: Settings
) -> None:
    if cells.offsets is not None:
        field.kind = "list"
        return
    keys = _with_loose_numbers(cells).keys
    present = is_number(keys)
    numbers = keys[present]
    n_bins = settings.n_bins or default_bins(len(keys))
    if field.kind == "raw":
        field.knots, field.n_reserved = np.zeros(1), 1
        field.scale = float(raw_scales(np.sum(numbers**2) / max(np.count_nonzero(numbers), 1)))
    elif settings.streaming and len(numbers) < SETTLED:
        field.n_reserved, field.early_numbers = (settings.n_bins or STREAM_BINS) + 1, np.zeros(0)
        field.kind = "both" if field.kind == "auto" else field.kind
    else:
        if field.kind == "auto":
            field.kind = choose_kind(numbers, None if signal is None else signal[present], n_bins)
        if field.kind != "ids":
            field.knots = place_knots(numbers, n_bins)
            field.n_reserved = len(field.knots)


def settle(field: Field, cells: Cells) -> None:
    """Move the knots of a column of which a stream has shown little."""
    if field.early_numbers is None or cells.offsets is not None:
        return
    numbers = np.concatenate([field.early_numbers, cells.keys[is_number(cells.keys)]])
    field.knots = place_knots(numbers, field.n_reserved - 1)
    if (numbers != np.rint(numbers)).any():
        field.kind = "bins"
    field.early_numbers = numbers if len(numbers) < SETTLED else None


def _indicator(column: Any) -> np.ndarray | None:
    """Return where a 0/1 column is on, and None for any other column."""
    for part in (take_cells(column, slice(64)), column):
        cells = read_cells(part)
        if (
            cells.family not in ("number", "boolean")
            or not ((cells.keys == 0) | (cells.keys == 1)).all()
        ):
            return None
    return cells.keys == 1


def _one_hot_runs(table: Table, settings: Settings) -> list[list[int]]:
    """Split the columns into runs of 0/1 columns that exclude each other, and single columns."""
    runs: list[list[int]] = []
    taken = None
    judge = not settings.streaming or table.n_rows >= SETTLED
    for position, column in enumerate(table.columns):
        with error_context(table.names[position]):
            on = _indicator(column) if judge and position not in settings.kinds else None
        if on is not None and taken is not None and not (on & taken).any():
            runs[-1].append(position)
            taken |= on
        else:
            runs.append([position])
            taken = on
    return runs


def plan_fields(table: Table, signal: np.ndarray | None, settings: Settings) -> list[Field]:
    fields = []
    for run in _one_hot_runs(table, settings):
        name = table.names[run[0]]
        if len(run) > 1:
            fields.append(Field(f"{name}..{table.names[run[-1]]}", "one-hot", run))
        else:
            with error_context(name):
                fields.append(_plan_column(name, run[0], table.columns[run[0]], signal, settings))
    return fields
