"""Events of users with items, sorted so that each history is one stretch of them."""

from typing import NamedTuple, Self

import numpy as np
from numpy.dtypes import StringDType

from .._encoding.lists import ranges
from .._input.keys import KeyedCells
from .._support.documents import Document
from .._support.validation import require, require_array


class Events(NamedTuple):
    users: np.ndarray  # uint64 hashes
    times: np.ndarray  # float64
    items: np.ndarray  # float64 keys

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, np.uint64), np.zeros(0), np.zeros(0))

    def take(self, chosen: np.ndarray) -> "Events":
        return Events(self.users[chosen], self.times[chosen], self.items[chosen])

    def joined(self, other: "Events") -> "Events":
        return Events(*map(np.concatenate, zip(self, other, strict=True)))

    def sorted(self) -> "Events":
        """Sort by user, time and item, and drop repeats. So the given order changes nothing."""
        stamps = _stamps(self.users, self.times)
        by_item = np.argsort(self.items)
        order = by_item[np.argsort(stamps[by_item], kind="stable")]
        is_new = np.ones(len(order), bool)
        is_new[1:] = (np.diff(stamps[order]) != 0) | (np.diff(self.items[order]) != 0)
        return self.take(order[is_new])

    # The methods below need sorted events.

    def places_of(self, users: np.ndarray) -> np.ndarray:
        """Return the positions of all the events of some users."""
        users = np.unique(users)
        starts = np.searchsorted(self.users, users)
        return ranges(starts, np.searchsorted(self.users, users, "right"))[1]

    def before(self, users: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where each user's events start, and where those strictly before each time end."""
        order = np.argsort(users)  # a search is several times as quick for sorted keys
        starts = np.empty(len(users), np.intp)
        ends = np.empty(len(users), np.intp)
        starts[order] = np.searchsorted(self.users, users[order])
        ends[order] = np.searchsorted(self.users, users[order], "right")
        # Bisect all the rows at once. A missing time is later than no event.
        low = starts.copy()
        rows = np.flatnonzero(low < ends)
        while len(rows):
            middle = (low[rows] + ends[rows]) // 2
            is_earlier = self.times[middle] < times[rows]
            low[rows[is_earlier]] = middle[is_earlier] + 1
            ends[rows[~is_earlier]] = middle[~is_earlier]
            rows = rows[low[rows] < ends[rows]]
        return starts, ends

    def newest(self, max_length: int) -> "Events":
        """Keep each user's last events."""
        has_enough_later = np.zeros(len(self.users), bool)
        has_enough_later[:-max_length] = self.users[:-max_length] == self.users[max_length:]
        return self.take(~has_enough_later)

    def of_latest_users(self, max_users: int) -> "Events":
        """Keep the users whose last events are the latest."""
        if not len(self.users):
            return self
        ends = np.append(np.flatnonzero(self.users[1:] != self.users[:-1]) + 1, len(self.users))
        kept = np.zeros(len(ends), bool)
        kept[np.argsort(-self.times[ends - 1], kind="stable")[:max_users]] = True
        return self.take(np.repeat(kept, np.diff(ends, prepend=0)))

    def replaced(self, places: np.ndarray, others: "Events") -> "Events":
        """Drop the events at `places`, and insert others, whose users must then have no events."""
        rest = Events(*(np.delete(array, places) for array in self))
        positions = np.searchsorted(rest.users, others.users)
        return Events(
            *(np.insert(old, positions, new) for old, new in zip(rest, others, strict=True))
        )

    @classmethod
    def from_document(cls, document: Document) -> Self:
        events = cls(document["users"], document["times"], document["items"])
        require_array(events.users, np.uint64, (None,), "events")
        require_array(events.times, np.float64, events.users.shape, "events")
        require_array(events.items, np.float64, events.users.shape, "events")
        require((events.users[1:] >= events.users[:-1]).all(), "order of the events")
        return events


def _stamps(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return whole numbers that sort as the pairs of a user and a time do."""
    _, user_ranks = np.unique(users, return_inverse=True)
    distinct_times, time_ranks = np.unique(times, return_inverse=True)
    return user_ranks * len(distinct_times) + time_ranks


class ItemNames(NamedTuple):
    """How the items were written, so that a history shows them as its column did."""

    keys: np.ndarray  # rising
    texts: np.ndarray
    are_integers: bool  # all so far were whole numbers that a key holds exactly

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0), np.zeros(0, StringDType()), True)

    def with_items(
        self, cells: KeyedCells, examples: np.ndarray, are_integers: bool
    ) -> "ItemNames":
        """Add the distinct cells at the positions `examples`."""
        new = examples[~np.isin(cells.keys[examples], self.keys)]
        new = new[np.argsort(cells.keys[new])]
        places = np.searchsorted(self.keys, cells.keys[new])
        texts = np.array(cells.texts(new), StringDType())
        return ItemNames(
            np.insert(self.keys, places, cells.keys[new]),
            np.insert(self.texts, places, texts),
            self.are_integers and are_integers,
        )

    def only(self, items: np.ndarray) -> "ItemNames":
        kept = np.isin(self.keys, items)
        return ItemNames(self.keys[kept], self.texts[kept], self.are_integers)

    @classmethod
    def from_document(cls, document: Document, items: np.ndarray) -> Self:
        names = cls(document["keys"], document["texts"], bool(document["are_integers"]))
        require_array(names.keys, np.float64, (None,), "names of the items")
        require_array(names.texts, StringDType(), names.keys.shape, "names of the items")
        require((np.diff(names.keys) > 0).all() and np.isin(items, names.keys).all(), "items")
        return names
