"""Each row's history, from a raw log of events."""

import warnings
from itertools import pairwise
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._encoding.groups import table_digests
from .._encoding.lists import ranges
from .._encoding.outputs import input_names
from .._input.arrays import has_arrow, objects
from .._input.columns import error_context, read_cells
from .._input.keys import KeyedCells
from .._input.table import Table, listed, locate, read
from .._kernels.encoding.keys import LARGEST_EXACT, distinct
from .._support.documents import Document, Storable
from .._support.validation import BOOLEAN, NONE, check_parameters, instance, integer, require
from .appender import as_pandas, refuse_sparse
from .clicks import read_clicks
from .event_times import CLOCKS, check_clock, read_times
from .events import Events, ItemNames

_RULES = {
    "max_length": integer(1),
    "only_clicks": BOOLEAN,
    "max_users": NONE | integer(1),
    "name": instance("a string", str),
}


class _Memory(NamedTuple):
    """All that is fitted. It is replaced whole, so a failure or another thread sees no half."""

    column_names: list[str]
    named: bool
    events: Events  # sorted
    item_names: ItemNames
    clock: str  # what the column of times has held, or "" if nothing yet
    formats: list[str]  # of times that are written as text
    labels: list[float]  # the lowest three of `y` so far, with `only_clicks`


class HistoryEncoder(Storable, TransformerMixin, BaseEstimator):
    """Append each row's history: the items of its user's earlier events, oldest first.

    A row sees only strictly earlier times. So its own item, the rest of the list that it was shown
    in, and the future stay out of its history. The rows may come in any order. An event that
    is given twice counts once. A row that lacks its user has no history. One that lacks its time
    has none in training, and `transform` takes it to be later than all the stored events.

    `fit_transform`, which a Pipeline calls, builds the histories from the rows themselves.
    `transform` takes them from the stored events, which are each user's last `max_length`.

    Parameters
    ----------
    by : column or list of columns, default="user"
        Whose history it is, such as a user or a session.
    item : column, default="item"
        The ids that a history lists. `transform` does not need this column.
    time : column, default="time"
        Dates, times or any numbers that sort the events.
    max_length : int, default=50
        How many of the newest items to keep.
    only_clicks : bool, default=False
        Only the clicked rows are events: those whose `y` is above 0, True or "yes". If `y` has just
        two values and both are above 0, the larger is the click. Every row still gets a history.
        Use it for a log of impressions.
    max_users : int, default=None
        How many users to store. Those whose last event is the oldest give way.
    name : str, default="history"
        The name of the new column.

    Attributes
    ----------
    n_events_ : int
        The number of stored events.

    See Also
    --------
    FieldEncoder : Reads the new column as a sequence, and matches it with the column of items.

    Examples
    --------
    >>> import pandas as pd
    >>> log = pd.DataFrame({"user": "ann", "item": ["b", "a", "c"], "at": [2, 1, 2]})
    >>> encoder = HistoryEncoder(by="user", item="item", time="at")
    >>> encoder.fit_transform(log)["history"].tolist()
    [['a'], [], ['a']]
    >>> sorted(encoder.transform({"user": "ann", "at": 3})["history"])
    ['a', 'b', 'c']
    """

    def __init__(
        self,
        by: Any = "user",
        item: Any = "item",
        time: Any = "time",
        *,
        max_length: int = 50,
        only_clicks: bool = False,
        max_users: int | None = None,
        name: str = "history",
    ) -> None:
        self.by = by
        self.item = item
        self.time = time
        self.max_length = max_length
        self.only_clicks = only_clicks
        self.max_users = max_users
        self.name = name

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store each user's last events. `y` is needed only with `only_clicks`."""
        self._learn(X, y, None, appends=False)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return `X` with each row's history among the rows of `X`."""
        return self._learn(X, y, None, appends=True)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add the events of one more chunk. They may be older than some stored ones."""
        self._learn(X, y, getattr(self, "memory_", None), appends=False)
        return self

    def partial_fit_transform(self, X: Any, y: Any = None) -> Any:
        """Add a chunk's events, and return it with histories among those and the stored ones."""
        return self._learn(X, y, getattr(self, "memory_", None), appends=True)

    def transform(self, X: Any) -> Any:
        """Return `X` with each row's history among the stored events. Its rows are no events."""
        check_is_fitted(self)
        memory = self.memory_
        table = self._read(X, memory)
        users, times, _ = self._users_and_times(table, memory)
        check_clock(times, memory.events)
        # A request without a time is made now. A row without a user finds no events.
        starts, ends = memory.events.before(users, np.where(np.isnan(times), np.inf, times))
        self._warn_of_lost_events(memory.events, users, times, starts, ends)
        return self._append(X, table, memory.events, starts, ends, memory.item_names)

    def _learn(self, X: Any, y: Any, memory: _Memory | None, appends: bool) -> Any:
        check_parameters(self, _RULES)
        table = self._read(X, memory)
        if memory is None:
            if not table.n_rows:
                raise ValueError("X needs a row to learn from.")
            memory = _Memory(table.names, table.named, Events.none(), ItemNames.none(), "", [], [])
        users, times, memory = self._users_and_times(table, memory)
        items = self._cells(table, memory, "item")
        is_event = ~np.isnan(times) & ~np.isnan(items.keys)
        if self.only_clicks:
            is_click, labels = read_clicks(y, table.n_rows, memory.labels)
            memory = memory._replace(labels=labels)
            is_event &= is_click
        rows = np.flatnonzero(is_event)
        examples = rows[distinct(items.keys[rows])[1]]
        names = memory.item_names.with_items(items, examples, _are_integers(items, examples))

        # Only the events of the chunk's users are sorted again.
        places = memory.events.places_of(users)
        new = Events(users, times, items.keys).take(rows)
        events = memory.events.take(places).joined(new).sorted()
        result = None
        if appends:
            starts, ends = events.before(users, times)
            result = self._append(X, table, events, starts, ends, names)

        stored = memory.events.replaced(places, events.newest(self.max_length))
        if self.max_users:
            stored = stored.of_latest_users(self.max_users)
        if len(names.keys) > len(stored.items):  # so the names cannot outgrow the events
            names = names.only(stored.items)
        self.memory_ = memory._replace(events=stored, item_names=names)
        return result

    def _read(self, X: Any, memory: _Memory | None) -> Table:
        refuse_sparse(X, type(self).__name__)
        table = read(X, allow_empty=True)
        if memory is None or (table.named and memory.named):
            return table
        if table.shape[1] != len(memory.column_names):
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{len(memory.column_names)} features as input."
            )
        return Table(memory.column_names, table.columns, table.n_rows, memory.named)

    def _positions(self, table: Table, memory: _Memory, parameter: str) -> list[int]:
        """Find a parameter's columns. A position is one in the `X` of the first fit."""
        in_fit = locate(memory.column_names, getattr(self, parameter), parameter)
        if len(in_fit) != 1 and (parameter != "by" or not in_fit):
            raise ValueError(f"{parameter} must name one column; got {getattr(self, parameter)!r}.")
        return locate(table.names, [memory.column_names[at] for at in in_fit], parameter)

    def _cells(self, table: Table, memory: _Memory, parameter: str) -> KeyedCells:
        (position,) = self._positions(table, memory, parameter)
        return _single_cells(table, position)

    def _users_and_times(
        self, table: Table, memory: _Memory
    ) -> tuple[np.ndarray, np.ndarray, _Memory]:
        """Return each row's user and time, and the memory with what the times have shown.

        A row without a user gets no time either, so that such rows do not make up one user.
        """
        (position,) = self._positions(table, memory, "time")
        cells = _single_cells(table, position)
        with error_context(table.names[position]):
            times, clock, formats = read_times(
                cells, table.names[position], memory.clock, memory.formats, memory.events
            )
        memory = memory._replace(clock=clock, formats=formats)
        positions = self._positions(table, memory, "by")
        for position in positions:
            times = np.where(np.isnan(_single_cells(table, position).keys), np.nan, times)
        return table_digests(table, positions), times, memory

    def _warn_of_lost_events(
        self, events: Events, users: np.ndarray, times: np.ndarray, starts: Any, ends: Any
    ) -> None:
        """Say so where a row comes before all that is left of a history that has been cut."""
        last_places = starts + self.max_length - 1
        rows = np.flatnonzero((starts == ends) & (last_places < len(events.users)))
        rows = rows[events.users[last_places[rows]] == users[rows]]
        n_lost = np.count_nonzero(times[rows] < events.times[starts[rows]])
        if n_lost:
            warnings.warn(
                f"{n_lost:,} rows get no history, since they come before the {self.max_length} "
                "events that are stored for their user. For the training rows use fit_transform, "
                "and to validate, split the rows by time.",
                stacklevel=2,
            )

    def _append(
        self, X: Any, table: Table, events: Events, starts: Any, ends: Any, names: ItemNames
    ) -> Any:
        """Return `X` with the last events of each stretch: as it came, or as a pandas frame."""
        if self.name in table.names:
            raise ValueError(f"X already has a column named {listed([self.name])}. Pass name=.")
        offsets, places = ranges(np.maximum(starts, ends - self.max_length), ends)
        items = events.items
        if len(places) < len(items):  # a request should not cost as much as all the events
            items = items[places]
            places = np.arange(len(places))
        lists = _lists(offsets, places, items, names)
        if table.from_dict:
            return {**X, self.name: pd.Series(lists).tolist()[0]}
        if isinstance(X, pd.DataFrame) or not nw.dependencies.is_into_dataframe(X):
            frame = X if isinstance(X, pd.DataFrame) else as_pandas(table)
            return frame.set_axis(table.names, axis=1).assign(**{self.name: lists})
        other = nw.from_native(X, eager_only=True)
        cells = lists.__arrow_array__() if has_arrow() else lists.tolist()
        column = nw.new_series(self.name, cells, backend=other.implementation)
        return other.with_columns(column).to_native()

    @property
    def n_events_(self) -> int:
        return len(self.memory_.events.users)

    @property
    def n_features_in_(self) -> int:
        return len(self.memory_.column_names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self.memory_.named:
            raise AttributeError("The encoder was not fitted on a frame.")
        return np.array(self.memory_.column_names, object)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the input's columns, and then that of the history."""
        check_is_fitted(self)
        names = input_names(self.memory_.column_names, self.memory_.named, input_features)
        return np.array([*names, self.name], object)

    def __skctr_save__(self, training_state: bool) -> Document | None:
        if "memory_" not in vars(self):
            return None
        memory = self.memory_
        events = memory.events
        names = memory.item_names.only(events.items)
        return {
            "column_names": memory.column_names,
            "named": memory.named,
            "events": {"users": events.users, "times": events.times, "items": events.items},
            "item_names": {
                "keys": names.keys,
                "texts": names.texts,
                "are_integers": names.are_integers,
            },
            "clock": memory.clock,
            "formats": memory.formats,
            "labels": memory.labels,
        }

    def __skctr_load__(self, state: Document) -> None:
        check_parameters(self, _RULES)
        require(state["clock"] in ("", *CLOCKS), "clock")
        events = Events.from_document(state["events"])
        self.memory_ = _Memory(
            column_names=list(map(str, state["column_names"])),
            named=bool(state["named"]),
            events=events,
            item_names=ItemNames.from_document(state["item_names"], events.items),
            clock=state["clock"],
            formats=list(map(str, state["formats"])),
            labels=list(map(float, state.get("labels", [0]))),
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = True
        tags.target_tags.required = self.only_clicks
        tags.transformer_tags.preserves_dtype = []
        return tags


def _single_cells(table: Table, position: int) -> KeyedCells:
    with error_context(table.names[position]):
        cells = read_cells(table.columns[position])
        if cells.offsets is not None:
            raise TypeError("it should hold one value in each row, not lists")
    return cells


def _are_integers(items: KeyedCells, examples: np.ndarray) -> bool:
    keys = items.keys[examples]
    are_whole = (keys == np.rint(keys)) & (np.abs(keys) <= LARGEST_EXACT)
    return not len(keys) or (items.family == "number" and bool(are_whole.all()))


def _lists(offsets: np.ndarray, places: np.ndarray, items: np.ndarray, names: ItemNames) -> Any:
    """Return a column for pandas whose row `i` lists `items[places[offsets[i]:offsets[i + 1]]]`."""
    if names.are_integers:
        texts = None
        codes = items.astype(np.int64)[places]
    else:
        by_item, examples = distinct(items)
        texts = names.texts[np.searchsorted(names.keys, items[examples])].astype(object)
        codes = by_item.astype(np.int64)[places]
    if not has_arrow():
        flat = (codes if texts is None else texts[codes]).tolist()
        bounds = offsets.tolist()
        return objects([flat[start:end] for start, end in pairwise(bounds)])
    import pyarrow as pa

    values = pa.array(codes)
    if texts is not None:  # each text is stored once
        values = pa.DictionaryArray.from_arrays(
            values, pa.array(texts, pa.large_string()), safe=False
        )
    return pd.arrays.ArrowExtensionArray(pa.LargeListArray.from_arrays(offsets, values))
