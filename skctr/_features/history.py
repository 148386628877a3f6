"""Each row's history, from a raw log of events."""

import warnings
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.validation import check_is_fitted

from .._encoding.groups import table_digests
from .._encoding.lists import ranges
from .._encoding.outputs import input_names
from .._input.arrays import has_arrow, objects
from .._input.columns import error_context, read_cells
from .._input.keys import KeyedCells, is_hashed, is_number
from .._input.table import Table, listed, locate, read
from .._kernels.encoding.keys import LARGEST_EXACT, distinct
from .._schema import thresholds
from .._schema.times import UNITS, is_possible, read_instants, time_formats
from .._support.documents import Document, Storable
from .._support.sampling import sample_indices
from .._support.validation import BOOLEAN, NONE, check_parameters, instance, integer, require
from .appender import as_pandas, refuse_sparse
from .events import Events, ItemNames

_RULES = {
    "max_length": integer(1),
    "only_clicks": BOOLEAN,
    "max_users": NONE | integer(1),
    "name": instance("a string", str),
}
# What a column of times can hold. A file stores these words.
_NUMBERS = "numbers"
_WITH_ZONE = "times with a zone"
_WITHOUT_ZONE = "times without a zone"
# Of other words, such as "click" and "skip", the order of the alphabet would not tell the click.
_LABEL_WORDS = {"no": 0, "n": 0, "false": 0, "f": 0, "yes": 1, "y": 1, "true": 1, "t": 1}
_SAMPLED_TIMES = 100
_FAR_SPANS = 10  # times the stored events' span: a test set that comes first is nearer to them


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
        _check_clock(times, memory.events)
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
            is_click, memory = _read_clicks(y, table.n_rows, memory)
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
            times, memory = _read_times(cells, table.names[position], memory)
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
        require(state["clock"] in ("", _NUMBERS, _WITH_ZONE, _WITHOUT_ZONE), "clock")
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


def _read_times(cells: KeyedCells, name: str, memory: _Memory) -> tuple[np.ndarray, _Memory]:
    """Return numbers that sort as the times do, and the memory with how they are written."""
    if not len(cells.present):
        return cells.keys, memory
    keys = cells.keys if cells.rounded is None else cells.rounded
    formats = memory.formats
    if cells.family == "text" and is_hashed(keys).any() and not formats:
        sample = cells.take(cells.present[:1000])
        formats = time_formats(sample, lambda: cells, name, stated=True) or []
        if not formats:
            raise ValueError(f"it should hold times or numbers, not {sample.texts([0])[0]!r}")  # type: ignore[arg-type]
    if cells.family == "date" or (cells.family == "text" and formats):
        times, has_zone = read_instants(cells, formats)
        times = np.where(is_possible(times), times, np.nan)
        clock = _WITH_ZONE if has_zone else _WITHOUT_ZONE
    else:
        times = np.where(is_number(keys), keys, np.nan)
        if cells.seconds is not None:
            times += cells.seconds / 3600
        times = _in_stored_unit(times, memory.events)
        clock = _NUMBERS
    if memory.clock not in ("", clock):
        raise TypeError(f"it holds {clock}, but the stored events have {memory.clock}")
    return times, memory._replace(clock=clock, formats=formats)


def _some_times(events: Events) -> np.ndarray:
    """Return a sample of the stored times, so that a request does not cost as much as all do."""
    return events.times[sample_indices(len(events.times), _SAMPLED_TIMES)]


def _unix_units(times: np.ndarray) -> np.ndarray:
    """Return the ticks in a second, for each number that can be a Unix time, and else NaN."""
    earliest, latest = thresholds.LIKELY_SECONDS
    units = np.full(len(times), np.nan)
    for unit in UNITS.values():
        units[(earliest * unit < times) & (times < latest * unit)] = unit
    return units


def _in_stored_unit(times: np.ndarray, events: Events) -> np.ndarray:
    """Where the stored events have Unix times, put those of any other unit into theirs."""
    stored_units = np.unique(_unix_units(_some_times(events)))
    if len(stored_units) != 1 or np.isnan(stored_units[0]):
        return times
    units = np.nan_to_num(_unix_units(times), nan=stored_units[0])
    # Dividing by a whole ratio is exact where multiplying by its inverse is not.
    return times * (stored_units / units).clip(1) / (units / stored_units).clip(1)


def _check_clock(times: np.ndarray, events: Events) -> None:
    """Refuse times that are all so long before the stored events that they must count otherwise."""
    stored = _some_times(events)
    times = times[~np.isnan(times)]
    if not len(times) or len(np.unique(stored)) < thresholds.FEW_VALUES:
        return
    if times.max() < stored.min() - _FAR_SPANS * np.ptp(stored):
        raise ValueError(
            f"The rows' times, such as {times.max():.0f}, are all long before the stored events, "
            f"which start at about {stored.min():.0f}. Give them the unit that the log had."
        )


def _read_clicks(y: Any, n_rows: int, memory: _Memory) -> tuple[np.ndarray, _Memory]:
    """Return which rows were clicked, and the memory with their labels."""
    if y is None:
        raise ValueError("only_clicks=True needs y, to tell which rows were clicked.")
    cells = read_cells(column_or_1d(y))
    if cells.family == "text":
        cells = _words_as_numbers(cells)
    elif cells.family not in ("number", "boolean"):
        raise ValueError("only_clicks=True needs numbers in y, with clicks above 0.")
    if len(cells.keys) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(cells.keys)}.")
    labels = np.union1d(memory.labels, cells.keys[cells.present])[:3].tolist()
    no_click = _no_click(labels)
    earlier = np.array(memory.labels)
    has_changed = ((earlier > no_click) != (earlier > _no_click(memory.labels))).any()
    if has_changed or (len(labels) > 2 and labels[0] > 0):
        raise ValueError(
            f"only_clicks=True cannot tell the clicks among labels such as {listed(labels)}. "
            "Pass a y that is 0 where there was no click."
        )
    return cells.keys > no_click, memory._replace(labels=labels)


def _words_as_numbers(cells: KeyedCells) -> KeyedCells:
    """Read "no" and "yes" as 0 and 1. Numbers that are written as text have their keys already."""
    keys = cells.keys.copy()
    rows = np.flatnonzero(is_hashed(keys))
    words, codes = cells.take(rows).distinct_texts()
    numbers = [_LABEL_WORDS.get(word.strip().lower()) for word in words]
    if None in numbers:
        raise ValueError(
            f"only_clicks=True cannot tell the clicks among labels such as {listed(words)}. Pass "
            "a y of 0 and 1, False and True, or 'no' and 'yes', such as y == 'click'."
        )
    keys[rows] = np.array(numbers, float)[codes]
    return replace(cells, keys=keys)


def _no_click(labels: list[float]) -> float:
    """Return the label above which a row is a click. Of two, a classifier too takes the higher."""
    return max(labels[0], 0) if len(labels) == 2 else 0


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
