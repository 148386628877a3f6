"""Values that name things: one in a cell, a list of them, or a run of 0/1 columns."""

from dataclasses import dataclass, fields, replace
from types import NoneType
from typing import Any, ClassVar, Self

import numpy as np

from ..._input.columns import error_context, read_cells
from ..._input.keys import KeyedCells, is_hashed, tags_of
from ..._input.table import Table
from ..._kernels.rows import Rows
from ..._onnx.graph import Graph, GraphEntries, Node, concatenate
from ..._schema.rules import RULES, TRUTHS
from ..._schema.tags import BRACKETS, OPENERS, split_lists, split_weighted
from ..._support.validation import require
from ..counts import ValueCounts, count_values
from ..graph_steps import (
    Feed,
    find_keys,
    fraction_spellings,
    list_entries,
    missing_feature,
    pad_lists,
    spell_cells,
    spellings,
)
from ..lists import with_missing
from ..vocabulary import Vocabulary
from .field import LARGEST_VALUE, Field, encode_lists

_MISSING_ITEM = "<missing>"  # in a graph's lists, where "" is padding


@dataclass(frozen=True, eq=False, kw_only=True)
class Ids(Field):
    """A feature for each value that is seen often enough."""

    n_buckets: int | None = None
    scale: float = 1.0  # of the items' weights, where the cells are weighted lists
    weighted: bool = False  # training has shown such cells

    multi_valued: ClassVar[bool] = False

    def parse(self, cells: KeyedCells) -> KeyedCells:
        if self.n_buckets:
            buckets = (tags_of(0, cells.keys) >> 1) % self.n_buckets
            cells = replace(cells, family="number", keys=buckets.astype(float), unrounded=None)
        return cells if cells.offsets is None else with_missing(cells)

    def count(self, cells: KeyedCells, min_count: int) -> list[ValueCounts]:
        return [count_values(self.group, cells, min_count)]

    def encode(self, cells: KeyedCells, vocabulary: Vocabulary) -> Rows:
        return encode_lists(self, cells, vocabulary, self.scale)

    def adapted(self, cells: KeyedCells, bounded: bool) -> Any:
        field = self if cells.offsets is None or self.multi_valued else self.as_list()
        return field if field.weighted or cells.weights is None else replace(field, weighted=True)

    def as_list(self) -> "List":
        """Return the field that takes lists, and reads a single value as this one does."""
        attributes = {attribute.name: getattr(self, attribute.name) for attribute in fields(Ids)}
        return replace(List(**attributes), kind="list", openers="")

    def fill_scales(self, vocabulary: Vocabulary, scales: np.ndarray) -> None:
        scales[vocabulary.fields == self.group] = self.scale

    @property
    def scaled(self) -> bool:
        return self.scale != 1

    @property
    def plain_types(self) -> tuple[type, ...]:
        if self.n_buckets or self.multi_valued:
            return ()
        numbers = (int, float, bool, NoneType)
        parses_text = not {"truths", "clock", "duration"}.isdisjoint(self.rules)
        return numbers if parses_text else (*numbers, str)

    def find_texts(self, texts: Node, vocabulary: Vocabulary, missing: str) -> Node:
        """Return the feature of each id in a graph."""
        if self.n_buckets:
            raise ValueError("n_buckets hashes its ids, which ONNX has no operators for")
        known = spellings(self.group, vocabulary)
        if "float32" in self.rules:
            known = fraction_spellings(self.group, vocabulary) | known
        known.setdefault(missing, missing_feature(self.group, self.unknown, vocabulary))
        if self.kind == "boolean" or "truths" in self.rules:
            known |= {word: known.get(str(truth), self.unknown) for word, truth in TRUTHS.items()}
        return texts.look_up(
            np.array(list(known), object), np.array(list(known.values())), self.unknown
        )

    def to_graph(
        self, graph: Graph, vocabulary: Vocabulary, names: list[str]
    ) -> list[GraphEntries]:
        texts = graph.input(
            self.name, object, (), f'An id as text, or "" if it is missing.{self.units}'
        )
        return [GraphEntries(self.group, self.find_texts(texts, vocabulary, "").unsqueeze(1), None)]

    def feed(self, table: Table) -> Feed:
        cells = self.read(table)
        if cells.offsets is not None:
            raise TypeError(f"Column {self.name!r} holds lists, but the graph takes one id a row.")
        return {self.name: spell_cells(cells, "")}

    def to_document(self) -> dict[str, Any]:
        return super().to_document() | {
            "n_buckets": self.n_buckets,
            "scale": self.scale,
            "weighted": self.weighted,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any], **attributes: Any) -> Self:
        n_buckets = document["n_buckets"]
        require(
            n_buckets is None or (type(n_buckets) is int and 0 < n_buckets < 2**31), "n_buckets"
        )
        return super().from_document(
            document,
            n_buckets=n_buckets,
            scale=float(document["scale"]),
            weighted=bool(document["weighted"]),
            **attributes,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class List(Ids):
    """A feature for each item. Text is split at `separator`, or else read inside its brackets."""

    separator: str = ""
    openers: str = OPENERS

    multi_valued: ClassVar[bool] = True

    def parse(self, cells: KeyedCells) -> KeyedCells:
        if cells.offsets is None and cells.family == "text":
            texts, picks = cells.distinct_texts()
            if self.weighted and self.separator:
                cells = replace(split_weighted(texts, self.separator), picks=picks)
            else:
                cells = replace(split_lists(texts, self.separator, self.openers), picks=picks)
        elif cells.offsets is None:
            cells = replace(cells, offsets=np.arange(len(cells.keys) + 1))
        return super().parse(cells)

    def to_graph(
        self, graph: Graph, vocabulary: Vocabulary, names: list[str]
    ) -> list[GraphEntries]:
        shape = (f"{self.name}:length",)
        texts = graph.input(
            self.name, object, shape, 'Ids as text, with "" to fill up short lists.'
        )
        present = texts.look_up(np.array([""], object), np.zeros(1), 1)
        # One more item, the missing value, is present where no other is.
        empty = 1 - present.sum(1, keepdims=True).minimum(1)
        missing = np.int64(missing_feature(self.group, self.unknown, vocabulary))
        features = self.find_texts(texts, vocabulary, _MISSING_ITEM)
        features = concatenate([features, empty.full_like(missing, np.int64)], 1)
        weights = None
        if self.weighted:
            description = "The weight of each id, or NaN where a list has no weights."
            given = graph.input(f"{self.name}:weights", float, shape, description)
            scaled = (given * self.scale).clip(-LARGEST_VALUE, LARGEST_VALUE)
            weights = concatenate([given.isnan().where(1, scaled), empty.astype(float)], 1)
        return [list_entries(self.group, features, concatenate([present, empty], 1) > 0, weights)]

    def feed(self, table: Table) -> Feed:
        cells = self.read(table)
        feed = {self.name: pad_lists(cells, spell_cells(cells, _MISSING_ITEM), "")}
        if self.weighted:
            weights = np.full(len(cells.keys), np.nan) if cells.weights is None else cells.weights
            feed[f"{self.name}:weights"] = pad_lists(cells, weights, np.nan)
        elif cells.weights is not None:
            raise TypeError(f"Column {self.name!r} has weights, but it had none in training.")
        return feed

    def to_document(self) -> dict[str, Any]:
        return {**super().to_document(), "separator": self.separator, "brackets": self.openers}

    @classmethod
    def from_document(cls, document: dict[str, Any], **attributes: Any) -> Self:
        separator = str(document["separator"])
        openers = str(document["brackets"])
        require(len(separator) <= 1 and set(openers) <= BRACKETS.keys(), "separator")
        return super().from_document(document, separator=separator, openers=openers)


@dataclass(frozen=True, eq=False, kw_only=True)
class OneHot(Field):
    """The columns that are on in a row, as a list that is keyed by their positions."""

    def read(self, table: Table) -> KeyedCells:
        rows = []
        weights = []
        for source in self.sources:
            with error_context(table.names[source]):
                cells = RULES["truths"](read_cells(table.columns[source]))
                if cells.offsets is not None or is_hashed(cells.keys).any():
                    raise TypeError("it should hold 0 and 1")
            rows.append(np.flatnonzero(np.abs(cells.keys) > 0))
            weights.append(cells.keys[rows[-1]])
        owners = np.concatenate(rows)
        order = np.argsort(owners, kind="stable")
        keys = np.repeat(np.array(self.sources, float), list(map(len, rows)))[order]
        offsets = np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=table.n_rows))])

        def texts(positions: np.ndarray) -> list[str]:
            return [table.names[int(key)] for key in keys[positions]]

        return KeyedCells("parts", keys, texts, offsets, np.concatenate(weights)[order])

    def count(self, cells: KeyedCells, min_count: int) -> list[ValueCounts]:
        return [count_values(self.group, cells, 1)]

    def encode(self, cells: KeyedCells, vocabulary: Vocabulary) -> Rows:
        return encode_lists(self, cells, vocabulary)

    def to_graph(
        self, graph: Graph, vocabulary: Vocabulary, names: list[str]
    ) -> list[GraphEntries]:
        columns = [graph.input(names[at], float, (), "1 or 0.").unsqueeze(1) for at in self.sources]
        weights = concatenate(columns, 1)
        keys = weights.full_like(0, float) + np.array(self.sources)
        features = find_keys(keys, self.group, self.unknown, vocabulary)
        return [list_entries(self.group, features, weights.apply("Abs") > 0, weights)]

    def feed(self, table: Table) -> Feed:
        self.read(table)  # which refuses anything but numbers
        return {
            table.names[at]: RULES["truths"](read_cells(table.columns[at])).keys
            for at in self.sources
        }
