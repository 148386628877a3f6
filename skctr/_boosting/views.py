"""What the later stages see of a row: an id and a number for each part of each field."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .._encoding.space import FIRST_CYCLE, KNOT, LEVEL, LINE, NGRAM, PART_NAMES, FeatureSpace
from .._input.keys import tags_of
from .._kernels.boosting.views import read_rows
from .._kernels.encoding.keys import NOT_FOUND
from .._kernels.rows import Rows
from .._support.documents import Document
from .._support.memory import check_memory
from .._support.validation import require, require_array
from .binning import bins_of, quantile_edges

ID, NUMBER = range(2)  # the columns of `slots`
MOST_SLOTS = 512  # of ids, and of numbers. Only a sparse matrix is likely to offer more
MOST_COMPONENTS = 32  # of a vector, that are read as numbers
COARSENESSES = 16, 4, 64  # the bins of a number in a cross. The search starts from the first
_CYCLE_BINS = 8  # of a part of the calendar, whose finest view is its id
_QUANTITIES = "bins", "raw", "vector"  # kinds of field that are read as numbers alone


class Readings(NamedTuple):
    ids: np.ndarray  # uint32 (n_ids, n_rows): a digest of the features; 0 for none
    numbers: np.ndarray  # float32 (n_numbers, n_rows)

    def take(self, rows: np.ndarray) -> "Readings":
        return Readings(self.ids.take(rows, axis=1), self.numbers.take(rows, axis=1))


def _slots(labels: np.ndarray, wanted: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Number the labels of the wanted features, or the commonest labels, and give the rest -1."""
    codes = np.unique(labels[wanted], return_inverse=True)[1]
    ranks = np.argsort(-np.bincount(codes, counts[wanted]), kind="stable").argsort()
    slots = np.full(len(labels), -1)
    slots[wanted] = _renumbered(ranks < MOST_SLOTS)[codes]
    return slots


def _renumbered(kept: np.ndarray) -> np.ndarray:
    """Number the kept items from 0. The others get -1, and so does one more at the end."""
    return np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)


def _ranks_within(groups: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    order = np.lexsort((numbers, groups))
    ranks = np.empty(len(groups))
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _first_features(slots: np.ndarray) -> np.ndarray:
    used, features = np.unique(slots, return_index=True)
    return features[used >= 0]


def _is_cycle(part: int) -> bool:
    return bool(FIRST_CYCLE <= part < NGRAM)


@dataclass(frozen=True)
class Views:
    """A *view* is a column that can be crossed: first the ids, then numbers cut into bins."""

    slots: np.ndarray  # int16 (n_features, 2): the id and the number that it adds to, or -1
    salts: np.ndarray  # uint32 (n_features,): what it adds to the id. Lists have their sums
    coefficients: np.ndarray  # float32 (n_features,): what it adds to the number
    sources: np.ndarray  # int64 (n_binned,): the number that each binned view cuts
    edges: np.ndarray  # float32 (n_binned, 64), padded with infinity

    @classmethod
    def none(cls, space: FeatureSpace) -> Self:
        return cls(
            slots=np.full((space.n_features, 2), -1, np.int16),
            salts=np.zeros(space.n_features, np.uint32),
            coefficients=np.zeros(space.n_features, np.float32),
            sources=np.zeros(0, np.int64),
            edges=np.zeros((0, max(COARSENESSES)), np.float32),
        )

    @classmethod
    def of(cls, space: FeatureSpace) -> Self:
        """Return views without bins. A number is read as its rank, from 1, and a gap as 0."""
        fields, parts, groups = space.fields, space.parts, space.prior_groups

        def of_kind(*kinds: str) -> np.ndarray:
            return np.isin(space.kinds, kinds)[fields]

        is_plain = fields < space.n_plain_fields
        is_id = is_plain & (parts != KNOT) & (parts != LINE) & ~of_kind(*_QUANTITIES)
        is_id &= ~of_kind("date") | (parts != LEVEL)
        id_slots = _slots(groups, is_id, space.counts)

        is_ranked = is_plain & ~np.isnan(space.numbers) & ((parts != LEVEL) | of_kind("ids"))
        coefficients = np.ones(len(fields), np.float32)
        coefficients[is_ranked] = 1 + _ranks_within(groups[is_ranked], space.numbers[is_ranked])
        is_line = (parts == LINE) & ~np.isin(fields, fields[parts == KNOT])
        components = np.zeros(len(fields), int)
        components[is_line] = _ranks_within(fields[is_line], np.flatnonzero(is_line))
        is_number = is_ranked | is_line | of_kind("sparse", "list", "sequence")
        is_number &= components < MOST_COMPONENTS
        number_slots = _slots(groups * MOST_COMPONENTS + components, is_number, space.counts + 1)

        tags = tags_of(space.vocabulary.groups, space.vocabulary.keys)
        return replace(
            cls.none(space),
            slots=np.column_stack([id_slots, number_slots]).astype(np.int16),
            salts=(tags >> 32).astype(np.uint32),
            coefficients=coefficients,
        )

    @cached_property
    def id_features(self) -> np.ndarray:
        """A feature of each id."""
        return _first_features(self.slots[:, ID])

    @cached_property
    def number_features(self) -> np.ndarray:
        """A feature of each number."""
        return _first_features(self.slots[:, NUMBER])

    @property
    def features(self) -> np.ndarray:
        """A feature of each view."""
        return np.append(self.id_features, self.number_features[self.sources])

    @property
    def n_ids(self) -> int:
        return len(self.id_features)

    @property
    def n_numbers(self) -> int:
        return len(self.number_features)

    def __len__(self) -> int:
        return self.n_ids + len(self.sources)

    def read(self, rows: Rows, start: int, stop: int) -> Readings:
        ids = np.zeros((self.n_ids, stop - start), np.uint32)
        numbers = np.zeros((self.n_numbers, stop - start), np.float32)
        read_rows(rows, start, self.slots, self.salts, self.coefficients, ids, numbers)
        return Readings(ids, numbers)

    def read_all(self, rows: Rows) -> Readings:
        n_bytes = 8 * rows.n_rows * (self.n_ids + self.n_numbers)
        check_memory(n_bytes, "Pass fewer rows or columns.", "Boosting")
        return self.read(rows, 0, rows.n_rows)

    def keeping(self, ids: np.ndarray, numbers: np.ndarray) -> Self:
        """Keep only the ids and the numbers where these masks are true. None has bins yet."""
        id_slots = _renumbered(ids)[self.slots[:, ID]]
        number_slots = _renumbered(numbers)[self.slots[:, NUMBER]]
        return replace(self, slots=np.column_stack([id_slots, number_slots]).astype(np.int16))

    def with_bins(self, space: FeatureSpace, numbers: np.ndarray, crossable: np.ndarray) -> Self:
        """Add binned views of the `crossable` numbers. The order of plain ids earns none."""
        sources = []
        all_edges: list[np.ndarray] = []
        for source in np.flatnonzero(crossable):
            feature = self.number_features[source]
            if space.kinds[space.fields[feature]] == "ids":
                continue
            choices = [quantile_edges(numbers[source], n_bins) for n_bins in COARSENESSES]
            if _is_cycle(space.parts[feature]):
                has_many = len(choices[0]) > _CYCLE_BINS
                choices = [quantile_edges(numbers[source], _CYCLE_BINS)] if has_many else []
            by_length = {len(edges): edges for edges in choices if len(edges)}
            sources += [source] * len(by_length)
            all_edges += by_length.values()
        padded = np.full((len(sources), max(COARSENESSES)), np.inf, np.float32)
        for row, edges in zip(padded, all_edges, strict=True):
            row[: len(edges)] = edges
        return replace(self, sources=np.array(sources, np.int64), edges=padded)

    def following(self, old_space: FeatureSpace, space: FeatureSpace) -> Self:
        """Return the same views of an encoding that has grown, whatever its features' numbers.

        A new feature joins the slots of its like, and its rank falls between its neighbours'.
        """
        fresh = Views.of(space)
        earlier = old_space.vocabulary.find(space.vocabulary.groups, space.vocabulary.keys)
        known = np.flatnonzero(earlier != NOT_FOUND)
        earlier = earlier[known]

        slots = np.empty_like(fresh.slots)
        for kind in ID, NUMBER:
            kept_slots = np.full(MOST_SLOTS + 1, -1)
            kept_slots[fresh.slots[known, kind]] = self.slots[earlier, kind]
            kept_slots[-1] = -1
            slots[:, kind] = kept_slots[fresh.slots[:, kind]]
        slots[known] = self.slots[earlier]

        coefficients = fresh.coefficients.copy()
        coefficients[known] = self.coefficients[earlier]
        new = np.setdiff1d(np.flatnonzero(slots[:, NUMBER] >= 0), known)
        for slot in np.unique(slots[new, NUMBER]):
            neighbours = known[slots[known, NUMBER] == slot]
            neighbours = neighbours[np.argsort(fresh.coefficients[neighbours])]
            joining = new[slots[new, NUMBER] == slot]
            coefficients[joining] = np.interp(
                fresh.coefficients[joining],
                fresh.coefficients[neighbours],
                coefficients[neighbours],
            )
        salts = fresh.salts.copy()
        salts[known] = self.salts[earlier]
        return replace(self, slots=slots, salts=salts, coefficients=coefficients)

    def column(
        self, readings: Readings, view: int, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        if view < self.n_ids:
            return readings.ids[view, rows]
        binned = view - self.n_ids
        return bins_of(readings.numbers[self.sources[binned], rows], self.edges[binned])

    def families(self, space: FeatureSpace) -> list[int]:
        """Label alike the views of one number, and those of a calendar part and its bins."""
        features = self.features
        is_component = space.parts[features] == LINE
        return np.where(is_component, -1 - features, space.prior_groups[features]).tolist()

    def names(self, space: FeatureSpace) -> list[str]:
        names = []
        for view, feature in enumerate(self.features):
            name = space.names[space.fields[feature]]
            if _is_cycle(space.parts[feature]):
                name += f".{PART_NAMES[space.parts[feature]]}"
            if view >= self.n_ids:
                name += f" ({np.isfinite(self.edges[view - self.n_ids]).sum() + 1} bins)"
            names.append(name)
        return names

    def to_document(self) -> Document:
        return {
            "slots": self.slots,
            "salts": self.salts,
            "coefficients": self.coefficients,
            "binned_numbers": self.sources,
            "edges": self.edges,
        }

    @classmethod
    def from_document(cls, document: Document, n_features: int) -> Self:
        names = "slots", "salts", "coefficients", "binned_numbers", "edges"
        views = cls(*(document[name] for name in names))
        require_array(views.slots, np.int16, (n_features, 2), "slots")
        require_array(views.salts, np.uint32, (n_features,), "salts")
        require_array(views.coefficients, np.float32, (n_features,), "coefficients")
        require((views.slots < (views.n_ids, views.n_numbers)).all(), "slots")
        require_array(views.sources, np.int64, (None,), "binned numbers")
        require(np.isin(views.sources, range(views.n_numbers)).all(), "binned numbers")
        require_array(views.edges, np.float32, (len(views.sources), None), "edges")
        return views
