"""Values that name things: one in a cell, or a list of them."""

from dataclasses import dataclass, fields, replace
from types import NoneType
from typing import Any, ClassVar, Self

import numpy as np

from ..._input.keys import KeyedCells, tags_of
from ..._input.table import Table
from ..._kernels.rows import Rows
from ..._onnx.graph import Graph, GraphEntries, Node, concatenate
from ..._schema.items import keep_items
from ..._schema.rules import TRUTHS
from ..._schema.tags import BRACKETS, OPENERS, split_lists, split_weighted
from ..._support.validation import require
from ..counts import ValueCounts, count_values
from ..graph_steps import (
    Feed,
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
        parses_text = not {"truths", "clock", "duration", "loose"}.isdisjoint(self.rules)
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
    padding: float | None = None  # the value that only fills lists up, and is dropped

    multi_valued: ClassVar[bool] = True

    def items(self, cells: KeyedCells) -> KeyedCells:
        """Return the cells as lists, with all their items."""
        if cells.offsets is None and cells.family == "text":
            texts, picks = cells.distinct_texts()
            if self.weighted and self.separator:
                cells = replace(split_weighted(texts, self.separator), picks=picks)
            else:
                cells = replace(split_lists(texts, self.separator, self.openers), picks=picks)
        elif cells.offsets is None:
            cells = replace(cells, offsets=np.arange(len(cells.keys) + 1))
        if self.padding is None:
            return cells
        is_padding = np.isnan(cells.keys) if np.isnan(self.padding) else cells.keys == self.padding
        return keep_items(cells, ~is_padding)

    def parse(self, cells: KeyedCells) -> KeyedCells:
        return super().parse(self.items(cells))

    def graph_items(self, graph: Graph) -> tuple[Node, Node]:
        """Declare the list's input. Return its texts, and 1 or 0 for whether each is an item."""
        description = 'Ids as text, with "" to fill up short lists.'
        texts = graph.input(self.name, object, (f"{self.name}:length",), description)
        fillers = [""]
        if self.padding is not None and np.isnan(self.padding):
            fillers.append(_MISSING_ITEM)
        elif self.padding is not None:
            fillers += [f"{self.padding:.0f}", f"{self.padding:.1f}"]
        return texts, texts.look_up(np.array(fillers, object), np.zeros(len(fillers)), 1)

    def _graph_shares(self, present: Node) -> Node:
        """Return how much each item counts, which is 0 for those that are not present."""
        return present.astype(np.float32)

    def to_graph(
        self, graph: Graph, vocabulary: Vocabulary, names: list[str]
    ) -> list[GraphEntries]:
        texts, present = self.graph_items(graph)
        # One more item, the missing value, is present where no other is.
        empty = 1 - present.sum(1, keepdims=True).minimum(1)
        missing = np.int64(missing_feature(self.group, self.unknown, vocabulary))
        features = self.find_texts(texts, vocabulary, _MISSING_ITEM)
        features = concatenate([features, empty.full_like(missing, np.int64)], 1)
        weights = None
        if self.weighted:
            description = "The weight of each id, or NaN where a list has no weights."
            shape = graph.inputs[self.name].shape
            given = graph.input(f"{self.name}:weights", float, shape, description)
            scaled = (given * self.scale).clip(-LARGEST_VALUE, LARGEST_VALUE)
            weights = concatenate([given.isnan().where(1, scaled), empty.astype(float)], 1)
        shares = self._graph_shares(concatenate([present, empty], 1))
        return [list_entries(self.group, features, shares, weights)]

    def feed(self, table: Table) -> Feed:
        cells = with_missing(self.items(self.cells(table)))
        feed = {self.name: pad_lists(cells, spell_cells(cells, _MISSING_ITEM), "")}
        if self.weighted:
            weights = np.full(len(cells.keys), np.nan) if cells.weights is None else cells.weights
            feed[f"{self.name}:weights"] = pad_lists(cells, weights, np.nan)
        elif cells.weights is not None:
            raise TypeError(f"Column {self.name!r} has weights, but it had none in training.")
        return feed

    def to_document(self) -> dict[str, Any]:
        return super().to_document() | {
            "separator": self.separator,
            "brackets": self.openers,
            "padding": self.padding,
            "id_field": self.id_field,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any], **attributes: Any) -> Self:
        separator = str(document["separator"])
        openers = str(document["brackets"])
        require(len(separator) <= 1 and set(openers) <= BRACKETS.keys(), "separator")
        padding = document.get("padding")
        return super().from_document(
            document,
            separator=separator,
            openers=openers,
            padding=None if padding is None else float(padding),
            id_field=document.get("id_field"),
            **attributes,
        )
