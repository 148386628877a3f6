"""Find out from the raw columns which rows came later than others."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._encoding.kinds import Field
from .._encoding.planning import plan_field
from .._encoding.settings import Settings
from .._input.columns import read_cells, take_cells
from .._input.keys import is_number
from .._input.table import Table, locate
from .._schema.times import time_formats
from .._support.sampling import sample_indices

_GLANCED_ROWS = 300  # which must look ordered before a whole column is read
_SORTED = 0.9  # the least rank correlation with the rows' positions, or share of a counter's steps
_RISES_PER_RESTART = 3


class Order(NamedTuple):
    """Has `times` or `runs`, with an item for each of the rows that were looked at."""

    column: str
    times: np.ndarray | None = None
    runs: np.ndarray | None = None  # rising numbers of sequences, each of which is in order

    def ranks(self) -> np.ndarray:
        """Return the rank of each row's time. A missing time comes first."""
        assert self.times is not None
        return np.unique(np.nan_to_num(self.times, nan=-np.inf), return_inverse=True)[1] + 0.0


@dataclass
class _Column:
    """Some rows of a column, read as the encoder will read them."""

    name: str
    cells: Any
    rows: np.ndarray
    settings: Settings
    request: str  # in kinds=

    def take(self, chosen: np.ndarray | slice) -> Any:
        return take_cells(self.cells, self.rows[chosen])

    def field(self, chosen: np.ndarray | slice = slice(None)) -> tuple[Field, np.ndarray]:
        """Return how the column is read, and its numbers or seconds. Gaps and words are NaN."""
        cells = self.take(chosen)
        field = plan_field(self.name, 0, cells, None, self.settings, self.request)
        read = field.read(Table([self.name], [cells], len(cells), named=True))
        if read.offsets is not None or len(read.keys) != len(cells):
            raise TypeError(f"Column {self.name!r} has several values in a cell.")
        return field, np.where(is_number(read.keys), read.keys, np.nan)

    def glance(self, chosen: np.ndarray | slice) -> np.ndarray:
        """Return a few rows' numbers or seconds quickly, if most of them have one."""
        cells = read_cells(self.take(chosen))
        if cells.offsets is not None:
            return np.zeros(0)
        numbers = cells.keys if cells.rounded is None else cells.rounded
        if cells.family == "text" and (
            self.request or time_formats(cells, lambda: read_cells(self.cells), self.name, False)
        ):
            numbers = self.field()[1][chosen]
        present = is_number(numbers)
        return numbers[present] if present.mean() > 0.5 else np.zeros(0)


def _columns(X: Table, rows: np.ndarray, params: Mapping[str, Any]) -> list[_Column]:
    settings = Settings.from_params(params)
    kinds = params["kinds"] or {}
    requests = dict(zip(locate(X.names, list(kinds), "kinds"), kinds.values(), strict=True))
    return [
        _Column(name, X.columns[position], rows, settings, requests.get(position, ""))
        for position, name in enumerate(X.names)
    ]


def stated_order(X: Any, rows: np.ndarray, time: str | int, params: Mapping[str, Any]) -> Order:
    """Return the order of these rows by the column `time`. `params` are the encoder's."""
    if not isinstance(X, Table):
        if isinstance(time, str) or time >= X.shape[1]:
            raise ValueError(f"For sparse X, time takes a column position below {X.shape[1]}.")
        return Order(f"x{time}", X[:, [time]].toarray()[rows, 0].astype(float))
    column = _columns(X, rows, params)[locate(X.names, [time], "time")[0]]
    times = column.field()[1]
    if np.isnan(times).all():
        times = _sortable(column)
    return Order(column.name, times)


def _sortable(column: _Column) -> np.ndarray:
    """Return the long whole numbers of a column that the encoder takes for ids."""
    cells = read_cells(column.take(slice(None)))
    if cells.rounded is None:
        raise ValueError(f"time names {column.name!r}, which holds neither dates nor numbers.")
    return cells.rounded


def inferred_order(X: Any, rows: np.ndarray, params: Mapping[str, Any]) -> Order | None:
    """Return the order by a column that these rows are sorted by, as a whole or in sequences.

    Only a date is surely a time, and it comes first. A number may as well be a price or a place in
    a list, so it gives no more than runs of rows.
    """
    if not isinstance(X, Table):
        return None
    found = []
    for column in _columns(X, rows, params):
        with suppress(ValueError, TypeError):  # it is for the encoder to report a bad column
            found.append(_sorted_order(column) or _sequences(column))
    orders = [order for order in found if order]
    return max(
        orders, key=lambda order: np.inf if order.runs is None else order.runs[-1], default=None
    )


def _sorted_order(column: _Column) -> Order | None:
    if not _is_sorted(column.glance(sample_indices(len(column.rows), _GLANCED_ROWS))):
        return None
    field, values = column.field()
    if field.kind == "date":
        return Order(column.name, times=values)
    if field.kind == "both":  # which may be users, each of whose rows would be one stretch
        return None
    return Order(column.name, runs=np.zeros(len(values), np.intp))


def _sequences(column: _Column) -> Order | None:
    """Return the runs of a date or a counter that rises, and now and then starts again."""
    if not _restarts_seldom(column.glance(slice(_GLANCED_ROWS))):
        return None
    field, values = column.field()
    steps = np.diff(values)
    is_counter = (steps == 1).sum() >= _SORTED * (steps >= 0).sum()
    if not _restarts_seldom(values) or not (field.kind == "date" or is_counter):
        return None
    return Order(column.name, runs=np.append(0, np.cumsum(steps < 0)))


def _is_sorted(numbers: np.ndarray) -> bool:
    """Tell whether the numbers nearly rise, or nearly fall."""
    if len(numbers) < 2 or not np.ptp(numbers):
        return False
    in_order = np.sort(numbers)
    ranks = np.searchsorted(in_order, numbers) + np.searchsorted(in_order, numbers, "right")
    ranks = ranks - ranks.mean()  # ties share their mean rank
    rising = np.sort(ranks)
    return bool(max(ranks @ rising, ranks @ rising[::-1]) > _SORTED * (ranks @ ranks))


def _restarts_seldom(numbers: np.ndarray) -> bool:
    steps = np.diff(numbers)
    return bool((steps > 0).sum() >= max(_RISES_PER_RESTART * (steps < 0).sum(), 1))
