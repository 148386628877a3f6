"""Which value is which feature."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.dtypes import StringDType

from .._kernels.jit import read_only
from .._kernels.keys import NOT_FOUND, distinct, find_tags, look_up
from .._validation import require, require_array
from .cells import Cells, is_name

# Keys at and above this are no cell's: they name features that a field always has.
RESERVED = 2.0**800
UNKNOWN = RESERVED
LONGEST_LABEL = 200
WAITING_SLOTS = 2**12, 2**22  # the least and the most


def reserved_keys(count: int) -> np.ndarray:
    """Return the keys of a field's unknown feature and of `count` more, such as its knots."""
    return RESERVED * np.arange(1.0, count + 2)


def _spell_key(key: float) -> str:
    if key >= RESERVED:
        return "<other>" if key == UNKNOWN else f"<spare {key / RESERVED - 1:.0f}>"
    return "<missing>" if key != key else str(int(key)) if key == int(key) else repr(key)


class Census(NamedTuple):
    """The distinct values of one group in some rows."""

    group: int
    keys: np.ndarray
    counts: np.ndarray
    fields: np.ndarray
    labels: Callable[[np.ndarray], np.ndarray]  # spelling is slow, so it waits for admission
    min_count: int
    n_rare: float = 0.0  # the count of any values left out for being too rare


class Coded(NamedTuple):
    levels: np.ndarray
    codes: np.ndarray


def take_census(
    group: int, field: int, cells: Cells, min_count: int, coded: dict[int, Coded] | None = None
) -> Census:
    """Count the values. A `coded` dict gets the cells' codes, to spare reading them again."""
    codes, examples = distinct(cells.keys)
    keys, texts, family = cells.keys[examples] + 0.0, cells.texts, cells.family
    if coded is not None:
        coded[group] = Coded(keys, codes.astype(np.min_scalar_type(len(keys))))

    def labels(chosen: np.ndarray) -> np.ndarray:
        spelled, names = np.zeros(len(chosen), StringDType()), is_name(keys[chosen])
        if family in ("boolean", "parts"):
            names = ~np.isnan(keys[chosen])
        own = texts(examples[chosen[names]])
        too_long = max(map(len, own), default=0) > LONGEST_LABEL
        spelled[names] = [text[:LONGEST_LABEL] for text in own] if too_long else own
        return spelled

    fields = np.full(len(keys), field, np.uint32)
    return Census(group, keys, np.bincount(codes).astype(float), fields, labels, min_count)


def tags_of(groups: Any, keys: np.ndarray) -> np.ndarray:
    """Tag the keys of one group, or each row of `keys` with its own."""
    groups = np.array(groups, np.uint32, ndmin=1)
    tags = np.empty(keys.size, np.uint64)
    find_tags(groups, read_only(keys).reshape(len(groups), keys.size // max(len(groups), 1)), tags)
    return tags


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

    def __len__(self) -> int:
        return len(self.keys)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # joblib can hand back read-only maps, and these three are written or passed as writable.
        written = {
            name: np.require(state[name], requirements="W")
            for name in ("fields", "counts", "labels")
        }
        self.__dict__.update(state, **written)

    def check(self, n_fields: int) -> None:
        for name in ("keys", "groups", "fields", "counts", "labels"):
            dtype = getattr(Vocabulary(), name).dtype
            require_array(getattr(self, name), dtype, (len(self),), f"vocabulary {name}")
        require_array(self.waiting, np.uint64, (None, 2), "waiting values")
        require((self.fields < n_fields).all(), "fields of features")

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

    def spell(self, features: np.ndarray) -> list[str]:
        """Return each feature's value as text."""
        pairs = zip(self.keys[features].tolist(), self.labels[features].tolist(), strict=True)
        return [label or _spell_key(key) for key, label in pairs]

    def reserve(self, fields: list[int], keys: list[np.ndarray]) -> np.ndarray:
        """Append features that need no evidence, and return the first of each run of keys."""
        sizes = np.array(list(map(len, keys)), np.intp)
        starts, size = len(self) + np.cumsum(sizes) - sizes, sizes.sum()
        added = Vocabulary(
            np.concatenate([np.zeros(0), *keys]),
            np.repeat(fields, sizes).astype(np.uint32),
            np.repeat(fields, sizes).astype(np.uint32),
            np.zeros(size),
            np.zeros(size, StringDType()),
        )
        self._place([added], np.arange(size), np.zeros(0, np.intp))
        return starts

    def admit(
        self,
        censuses: Iterable[Census],
        most: int,
        remember: bool,
        pinned: np.ndarray | None = None,
    ) -> np.ndarray:
        """Count the values, give features to the frequent new ones, and return those features.

        Past `most` features, the lowest counts give way, unless `pinned`. With `remember`, rare
        values keep their counts for the next call.
        """
        parts = [self._newcomers(census, remember) for census in censuses]
        counts = np.concatenate([np.zeros(0), *(part.counts for part in parts)])
        chosen, evicted = np.arange(len(counts)), np.zeros(0, np.intp)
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

    def _newcomers(self, census: Census, remember: bool) -> "Vocabulary":
        features = self.find(census.group, census.keys)
        new = features == NOT_FOUND
        self.counts[features[~new]] += census.counts[~new]
        chosen = np.flatnonzero(new)
        counts = census.counts[chosen]
        if remember and census.min_count > 1:
            counts = self._wait(
                tags_of(census.group, census.keys[chosen]), counts, census.min_count
            )
        frequent = np.flatnonzero(counts >= census.min_count)
        n_rare = census.n_rare + census.counts[chosen].sum() - census.counts[chosen[frequent]].sum()
        if n_rare and (unknown := self.find(census.group, reserved_keys(0))[0]) != NOT_FOUND:
            self.counts[unknown] += n_rare
        if census.min_count > 1:  # frequent features side by side share cache lines and pages
            frequent = frequent[np.argsort(-counts[frequent], kind="stable")]
        chosen = chosen[frequent]
        groups = np.full(len(chosen), census.group, np.uint32)
        labels = census.labels(chosen)
        return Vocabulary(
            census.keys[chosen], groups, census.fields[chosen], counts[frequent], labels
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
        for name in ("keys", "groups", "fields", "counts", "labels"):
            added = np.concatenate([getattr(part, name) for part in parts])
            added = added if len(chosen) == len(added) else added[chosen]
            grown = np.concatenate([getattr(self, name), added[n_reused:]])
            grown[evicted] = added[:n_reused]
            setattr(self, name, grown)
        if "_table" in vars(self) and not n_reused and 2 * len(self) < len(self._table):
            tags = tags_of(self.groups[features], self.keys[features])
            look_up(self._table, tags, features.astype(np.uint32), True)
        else:
            self.__dict__.pop("_table", None)
        return features
