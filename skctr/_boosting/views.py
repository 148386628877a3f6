"""What the later stages see of a row: an id and a number for each part of each field."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .._encoding.space import FIRST_CYCLE, KNOT, LEVEL, LINE, NGRAM, PART_NAMES, FeatureSpace
from .._kernels.boosting.views import read_rows
from .._kernels.rows import Rows
from .._support.documents import Document
from .._support.memory import check_memory
from .._support.validation import require, require_array
from .trees import bins_of, quantile_edges

MOST_SLOTS = 512  # of ids, and of numbers. Only a sparse matrix is likely to offer more
MOST_COMPONENTS = 32  # of a vector, that are read as numbers
COARSENESSES = 16, 4, 64  # the bins of a number in a cross. The search starts from the first
_QUANTITIES = "bins", "raw", "vector"  # kinds of field that have ids only for their gaps


class Readings(NamedTuple):
    ids: np.ndarray  # uint32 (n_ids, n_rows): a digest of the features; 0 for none
    numbers: np.ndarray  # float32 (n_numbers, n_rows)


def _salts(n_features: int) -> np.ndarray:
    """Scramble the features one to one, so that the sum over a list tells it from other lists."""
    bits = np.arange(1, n_features + 1, dtype=np.uint32)
    for _ in range(2):
        bits = (bits ^ (bits >> 16)) * np.uint32(0x45D9F3B)
    return bits ^ (bits >> 16)


def _slots(labels: np.ndarray, wanted: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Number the labels of the wanted features, or the commonest labels, and give the rest -1."""
    slots, codes = np.full(len(labels), -1), np.unique(labels[wanted], return_inverse=True)[1]
    kept = np.argsort(-np.bincount(codes, counts[wanted]), kind="stable").argsort() < MOST_SLOTS
    slots[wanted] = np.where(kept, np.cumsum(kept) - 1, -1)[codes]
    return slots


def _ranks_within(groups: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    order, ranks = np.lexsort((numbers, groups)), np.empty(len(groups))
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


@dataclass
class Views:
    """A *view* is a column that can be crossed: first the ids, then numbers cut into bins."""

    slots: np.ndarray  # int16 (n_features, 2): the id and the number that it adds to, or -1
    coefficients: np.ndarray  # float32 (n_features,): what it adds to the number
    sources: np.ndarray  # int64 (n_binned,): the number that each binned view cuts
    edges: np.ndarray  # float32 (n_binned, 64), padded with infinity

    @classmethod
    def of(cls, space: FeatureSpace) -> Self:
        """Return views without bins. A number is read as its rank, from 1, and a gap as 0."""
        fields, parts, groups = space.fields, space.parts, space.prior_groups
        plain, kinds = fields < space.n_plain_fields, np.array(space.kinds)
        is_id = plain & (parts != KNOT) & (parts != LINE) & ~np.isin(kinds, _QUANTITIES)[fields]
        is_id &= (kinds != "date")[fields] | (parts != LEVEL)
        ranked = plain & ~np.isnan(space.numbers) & ((parts != LEVEL) | (kinds == "ids")[fields])
        coefficients = np.ones(len(fields), np.float32)
        coefficients[ranked] = 1 + _ranks_within(groups[ranked], space.numbers[ranked])
        lines = (parts == LINE) & ~np.isin(fields, fields[parts == KNOT])
        components = np.zeros(len(fields), int)
        components[lines] = _ranks_within(fields[lines], np.flatnonzero(lines))
        is_number = ranked | lines | np.isin(kinds, ("sparse", "list", "sequence"))[fields]
        is_number &= components < MOST_COMPONENTS
        id_slots = _slots(groups, is_id, space.counts)
        number_slots = _slots(groups * MOST_COMPONENTS + components, is_number, space.counts + 1)
        slots = np.column_stack([id_slots, number_slots]).astype(np.int16)
        no_edges = np.zeros((0, max(COARSENESSES)), np.float32)
        return cls(slots, coefficients, np.zeros(0, np.int64), no_edges)

    @cached_property
    def examples(self) -> list[np.ndarray]:
        """A feature of each id, and one of each number."""
        found = (np.unique(own, return_index=True) for own in self.slots.T)
        return [features[slots >= 0] for slots, features in found]

    @cached_property
    def salts(self) -> np.ndarray:
        return _salts(len(self.slots))

    @property
    def n_ids(self) -> int:
        return len(self.examples[0])

    @property
    def n_numbers(self) -> int:
        return len(self.examples[1])

    def __len__(self) -> int:
        return self.n_ids + len(self.sources)

    @property
    def features(self) -> np.ndarray:
        """A feature of each view."""
        return np.append(self.examples[0], self.examples[1][self.sources])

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
        """Return views without bins, of only the ids and the numbers where these masks are true."""
        places = [np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1) for kept in (ids, numbers)]
        slots = np.column_stack([places[at][self.slots[:, at]] for at in (0, 1)]).astype(np.int16)
        return type(self)(slots, self.coefficients, self.sources[:0], self.edges[:0])

    def with_bins(self, space: FeatureSpace, numbers: np.ndarray) -> Self:
        """Add the numbers' binned views. The order of plain ids means too little to earn any."""
        sources, edges = [], []
        for source, feature in enumerate(self.examples[1]):
            kind, part = space.kinds[space.fields[feature]], space.parts[feature]
            choices: Sequence[int] = () if kind == "ids" else COARSENESSES
            found = [quantile_edges(numbers[source], n_bins) for n_bins in choices]
            if FIRST_CYCLE <= part < NGRAM:  # which has its own id for the finest view
                found = [quantile_edges(numbers[source], 8)] * (len(found[0]) > 8)
            for own in {len(own): own for own in found if len(own)}.values():
                sources.append(source)
                edges.append(
                    np.pad(own, (0, self.edges.shape[1] - len(own)), constant_values=np.inf)
                )
        padded = np.array(edges, np.float32).reshape(-1, self.edges.shape[1])
        return type(self)(self.slots, self.coefficients, np.array(sources, np.int64), padded)

    def column(self, readings: Readings, view: int, rows: np.ndarray | slice) -> np.ndarray:
        if view < self.n_ids:
            return readings.ids[view, rows]
        numbers = readings.numbers[self.sources[view - self.n_ids], rows]
        return bins_of(numbers, self.edges[view - self.n_ids])

    def families(self, space: FeatureSpace) -> list[int]:
        """Label alike the views of one number, and those of a calendar part and its bins."""
        features = self.features
        own = np.where(space.parts[features] == LINE, -1 - features, space.prior_groups[features])
        return own.tolist()

    def names(self, space: FeatureSpace) -> list[str]:
        n_bins = [0] * self.n_ids + (np.isfinite(self.edges).sum(axis=1) + 1).tolist()
        names = []
        for feature, bins in zip(self.features, n_bins, strict=True):
            name, part = space.names[space.fields[feature]], space.parts[feature]
            name += f".{PART_NAMES[part]}" * bool(FIRST_CYCLE <= part < NGRAM)
            names.append(f"{name} ({bins} bins)" if bins else name)
        return names

    def to_document(self) -> Document:
        return {
            "slots": self.slots,
            "coefficients": self.coefficients,
            "binned_numbers": self.sources,
            "edges": self.edges,
        }

    @classmethod
    def from_document(cls, document: Document, n_features: int) -> Self:
        names = "slots", "coefficients", "binned_numbers", "edges"
        views = cls(*(document[name] for name in names))
        require_array(views.slots, np.int16, (n_features, 2), "slots")
        require_array(views.coefficients, np.float32, (n_features,), "coefficients")
        require((views.slots < (views.n_ids, views.n_numbers)).all(), "slots")
        require_array(views.sources, np.int64, (None,), "binned numbers")
        require(np.isin(views.sources, range(views.n_numbers)).all(), "binned numbers")
        require_array(views.edges, np.float32, (len(views.sources), None), "edges")
        return views
