"""Which value is which feature."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.dtypes import StringDType

from .._input.keys import tags_of
from .._kernels.encoding.keys import NOT_FOUND, look_up
from .._support.sorting import stable_order
from .._support.validation import require, require_array
from .counts import ValueCounts

# Keys at and above this are no cell's: they name features that a field always has.
RESERVED = 2.0**800
UNKNOWN = RESERVED
_BY_FEATURE = ("keys", "groups", "fields", "counts", "labels")
_LONGEST_SHOWN = 200  # characters of a label
WAITING_SLOTS = 2**12, 2**22  # the least and the most


def _spell_key(key: float) -> str:
    if key >= RESERVED:
        return "<other>" if key == UNKNOWN else f"<spare {key / RESERVED - 1:.0f}>"
    if math.isnan(key):
        return "<missing>"
    return str(int(key)) if key.is_integer() else repr(key)


@dataclass
class Vocabulary:
    """One item a feature in each array. A key is looked up within its *group*."""

    keys: np.ndarray = field(default_factory=partial(np.zeros, 0))
    groups: np.ndarray = field(default_factory=partial(np.zeros, 0, np.uint32))
    fields: np.ndarray = field(default_factory=partial(np.zeros, 0, np.uint32))
    counts: np.ndarray = field(default_factory=partial(np.zeros, 0))
    labels: np.ndarray = field(default_factory=partial(np.zeros, 0, StringDType()))
    # In a stream: the tag and the count of values not yet seen often enough. A clash overwrites.
    waiting: np.ndarray = field(default_factory=partial(np.zeros, (0, 2), np.uint64))
    n_rows: float = 0.0
    n_texts: float = 0.0  # distinct texts so far, for inverse document frequencies

    def __len__(self) -> int:
        return len(self.keys)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in self.__match_args__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # joblib can hand back read-only maps, and these three are written or passed as writable.
        written = {
            name: np.require(state[name], requirements="W")
            for name in ("fields", "counts", "labels")
        }
        self.__dict__.update(state, **written)

    def to_document(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in _BY_FEATURE}
        return {
            **arrays,
            "waiting": self.waiting,
            "n_rows": float(self.n_rows),
            "n_texts": float(self.n_texts),
        }

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        vocabulary = cls()
        for name in _BY_FEATURE:
            dtype = getattr(vocabulary, name).dtype
            require_array(document[name], dtype, (len(document["keys"]),), f"vocabulary {name}")
        require_array(document["waiting"], np.uint64, (None, 2), "waiting values")
        require(all(0 <= document[name] < np.inf for name in ("n_rows", "n_texts")), "totals")
        vocabulary.__setstate__({name: document[name] for name in cls.__match_args__})
        return vocabulary

    @cached_property
    def _buffers(self) -> dict[str, np.ndarray]:
        """The arrays are the starts of these, so that a stream seldom has to copy them."""
        return {}

    @cached_property
    def spellings(self) -> dict[int, Any]:
        """What `checks.py` has worked out about each group."""
        return {}

    @cached_property
    def remembered(self) -> dict[Any, Any]:
        """What `one_row.py` has lately made of some cells, until the features or counts change."""
        return {}

    @cached_property
    def _table(self) -> np.ndarray:
        table = np.zeros((1 << (5 * len(self) // 2).bit_length(), 2), np.uint64)
        table[:, 1] = NOT_FOUND
        look_up(table, tags_of(self.groups, self.keys), np.arange(len(self), dtype=np.uint32), True)
        return table

    def find(self, groups: Any, keys: np.ndarray) -> np.ndarray:
        """Return the feature of each key, or `NOT_FOUND`. See `tags_of` for the shapes."""
        features = np.empty(keys.size, np.uint32)
        look_up(self._table, tags_of(groups, keys), features, False)
        return features.reshape(keys.shape)

    def forget(self, kept: float) -> None:
        self.counts *= kept
        self.remembered.clear()

    def n_levels(self, group: int) -> int:
        """Count the values of a group that have features, apart from the missing one."""
        return int(np.count_nonzero((self.groups == group) & (self.keys < RESERVED)))

    def spell(self, features: np.ndarray) -> list[str]:
        """Return each feature's value as text."""
        pairs = zip(self.keys[features].tolist(), self.labels[features].tolist(), strict=True)
        return [label[:_LONGEST_SHOWN] or _spell_key(key) for key, label in pairs]

    def reserve(self, groups: list[int], keys: list[float], labels: list[str]) -> np.ndarray:
        """Append features that need no evidence, and return them."""
        self.remembered.clear()
        owners = np.array(groups, np.uint32)
        spelled = np.array(labels, StringDType())
        added = Vocabulary(np.array(keys, float), owners, owners, np.zeros(len(keys)), spelled)
        return self._place([added], np.arange(len(keys)), np.zeros(0, np.intp))

    def admit(
        self,
        counted: Iterable[ValueCounts],
        most: int,
        remember: bool,
        pinned: np.ndarray | None = None,
    ) -> np.ndarray:
        """Count the values, give features to the frequent new ones, and return those features.

        Past `most` features, the lowest counts give way, unless `pinned`. With `remember`, rare
        values keep their counts for the next call.
        """
        self.remembered.clear()
        parts = [self._newcomers(values, remember) for values in counted]
        counts = np.concatenate([np.zeros(0), *(part.counts for part in parts)])
        chosen = np.arange(len(counts))
        evicted = np.zeros(0, np.intp)
        if len(self) + len(counts) > most:
            standing = np.concatenate(
                [np.where(self.keys >= RESERVED, np.inf, self.counts), counts]
            )
            if pinned is not None:
                standing[pinned] = np.inf
            n_kept = max(most, len(self))
            losers = np.argsort(-standing, kind="stable")[n_kept:]
            evicted = np.sort(losers[losers < len(self)])
            chosen = np.setdiff1d(chosen, losers - len(self))
        return self._place(parts, chosen, evicted)

    def _newcomers(self, values: ValueCounts, remember: bool) -> "Vocabulary":
        features = self.find(values.group, values.keys)
        new = features == NOT_FOUND
        self.counts[features[~new]] += values.counts[~new]
        chosen = np.flatnonzero(new)
        counts = values.counts[chosen]
        if remember and values.min_count > 1:
            counts = self._wait(
                tags_of(values.group, values.keys[chosen]), counts, values.min_count
            )
        frequent = np.flatnonzero(counts >= values.min_count)
        n_rare = values.n_rare + values.counts[chosen].sum() - values.counts[chosen[frequent]].sum()
        unknown = self.find(values.group, np.array([UNKNOWN]))[0] if n_rare else NOT_FOUND
        if unknown != NOT_FOUND:
            self.counts[unknown] += n_rare
        if values.min_count > 1:  # frequent features side by side share cache lines and pages
            frequent = frequent[stable_order(counts.max(initial=0) - counts[frequent])]
        chosen = chosen[frequent]
        groups = np.full(len(chosen), values.group, np.uint32)
        labels = values.labels(chosen)
        return Vocabulary(
            values.keys[chosen], groups, values.fields[chosen], counts[frequent], labels
        )

    def _wait(self, tags: np.ndarray, counts: np.ndarray, min_count: int) -> np.ndarray:
        """Add the remembered counts to `counts`, and remember those that still fall short."""
        wanted = int(np.clip(8 * (len(self) + len(tags)), *WAITING_SLOTS))
        if len(self.waiting) < wanted or not self.waiting.flags.writeable:
            held = self.waiting[self.waiting[:, 0] > 0]
            self.waiting = np.zeros((1 << (wanted - 1).bit_length(), 2), np.uint64)
            self.waiting[(held[:, 0] >> 8) % len(self.waiting)] = held
        slots = (tags >> 8) % len(self.waiting)
        held = self.waiting[slots]
        counts = counts + np.where(held[:, 0] == tags, held[:, 1], 0)
        short = counts < min_count
        self.waiting[slots[held[:, 0] == tags]] = 0
        self.waiting[slots[short]] = np.column_stack([tags[short], counts[short].astype(np.uint64)])
        return counts

    def _place(
        self, parts: list["Vocabulary"], chosen: np.ndarray, evicted: np.ndarray
    ) -> np.ndarray:
        """Put the chosen features of `parts` in the evicted places, then at the end."""
        n_reused = len(evicted)
        features = np.concatenate([evicted, len(self) + np.arange(len(chosen) - n_reused)])
        if not len(features):
            return features
        n_old = len(self)
        n_now = n_old + len(chosen) - n_reused
        for name in _BY_FEATURE:
            pieces = [getattr(part, name) for part in parts]
            if len(chosen) < sum(map(len, pieces)) or n_reused:
                pieces = np.split(np.concatenate(pieces)[chosen], [n_reused])
            buffer = self._buffers.get(name, pieces[0][:0])
            if len(buffer) < n_now or n_reused:  # an earlier copy must keep its features
                buffer = self._buffers[name] = np.zeros(n_now + n_old // 2, pieces[0].dtype)
                buffer[:n_old] = getattr(self, name)
            if n_reused:
                buffer[evicted] = pieces.pop(0)
            end = n_old
            for piece in pieces:  # one by one, since labels are slow to copy
                buffer[end : end + len(piece)] = piece
                end += len(piece)
            setattr(self, name, buffer[:n_now])
        if "_table" in vars(self) and not n_reused and 2 * len(self) < len(self._table):
            tags = tags_of(self.groups[features], self.keys[features])
            look_up(self._table, tags, features.astype(np.uint32), True)
        else:
            self.__dict__.pop("_table", None)
            self.spellings.clear()
        return features


class Reservations:
    """Hands out the features that fields always have, to be added to the vocabulary at once."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.groups: list[int] = []
        self.keys: list[float] = []
        self.labels: list[str] = []

    def take(self, group: int, labels: list[str], unknown: bool = False) -> np.ndarray:
        features = len(self.vocabulary) + len(self.keys) + np.arange(len(labels))
        self.groups += [group] * len(labels)
        self.keys += [UNKNOWN] if unknown else (RESERVED * (features + 2)).tolist()
        self.labels += labels
        return features.astype(np.uint32)

    def commit(self) -> np.ndarray:
        return self.vocabulary.reserve(self.groups, self.keys, self.labels)
