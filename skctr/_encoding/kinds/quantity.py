"""Numbers whose size matters."""

import json
from dataclasses import dataclass, replace
from types import NoneType
from typing import Any, ClassVar, Self

import numpy as np

from ..._input.keys import KeyedCells, infinity_keys, is_hashed, is_number
from ..._onnx.graph import Graph, GraphEntries
from ..._schema.notation import Notation
from ..counts import ValueCounts, count_values
from ..graph_steps import curve_entries, find_keys, levels_of
from ..vocabulary import RESERVED, Vocabulary
from .field import Field


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantity(Field):
    """A line and knots ("bins"), those and ids ("both"), or the number as it is ("raw").

    A cell that is no number, such as a missing one or "?", is an id.
    """

    notation: Notation | None = None

    multi_valued: ClassVar[bool] = False

    def typed(self, cells: KeyedCells) -> KeyedCells:
        return self.notation.read(cells) if self.notation else cells

    def parse(self, cells: KeyedCells) -> KeyedCells:
        if cells.offsets is not None or (cells.family == "date" and len(cells.present)):
            raise TypeError(
                f"it should hold numbers, not {'dates' if cells.offsets is None else 'lists'}"
            )
        return cells

    def count(self, cells: KeyedCells, min_count: int) -> list[ValueCounts]:
        if self.keeps_ids:
            return [count_values(self.group, cells, min_count)]
        others = cells.take(np.flatnonzero(~is_number(cells.keys)))
        return [count_values(self.group, others, min_count)._replace(codes=None)]

    def adapted(self, cells: KeyedCells, bounded: bool) -> Self:
        numbers = cells.keys[is_number(cells.keys)]
        curve = self.curve.adapted(numbers, bounded)
        if curve is self.curve:
            return self
        kind = "bins" if self.undecided and (numbers != np.rint(numbers)).any() else self.kind
        return replace(self, curve=curve, kind=kind, undecided=self.undecided and curve.moving)

    def fill_scales(self, vocabulary: Vocabulary, scales: np.ndarray) -> None:
        scales[self.curve.line_feature] = self.curve.line.slope

    def numbers(self, cells: KeyedCells) -> np.ndarray:
        return np.where(is_number(cells.keys), cells.keys, np.nan)

    @property
    def keeps_ids(self) -> bool:
        return self.kind == "both"

    @property
    def scaled(self) -> bool:
        return self.kind == "raw" and self.curve.line.slope not in (0, 1)

    @property
    def plain_types(self) -> tuple[type, ...]:
        return int, float, bool, NoneType

    def to_graph(
        self, graph: Graph, vocabulary: Vocabulary, names: list[str]
    ) -> list[GraphEntries]:
        levels = levels_of(self.group, vocabulary)
        words = levels[is_hashed(vocabulary.keys[levels])]
        words = words[~np.isin(vocabulary.keys[words], infinity_keys())]
        codes = dict(zip(vocabulary.spell(words), vocabulary.keys[words].tolist(), strict=True))
        description = f"A number, or NaN if it is missing.{self.units}"
        if codes:
            description += f" These words are passed as codes: {json.dumps(codes)}"
        keys = graph.input(self.name, float, (), description).unsqueeze(1)
        low, high = infinity_keys()
        keys = (keys <= -RESERVED).where(low, (keys >= RESERVED).where(high, keys))
        if "float32" in self.rules:
            are_whole = keys.equals(keys.apply("Floor"))
            keys = are_whole.where(keys, keys.astype(np.float32).astype(float))
        entries, are_numbers = curve_entries(self.group, self.curve, keys)
        as_ids = None if self.keeps_ids or not entries else (~are_numbers).astype(np.float32)
        features = find_keys(keys, self.group, self.unknown, vocabulary)
        return [*entries, GraphEntries(self.group, features, as_ids)]

    def to_document(self) -> dict[str, Any]:
        return {**super().to_document(), "notation": self.notation and self.notation.to_document()}

    @classmethod
    def from_document(cls, document: dict[str, Any], **attributes: Any) -> Self:
        notation = document["notation"] and Notation.from_document(document["notation"])
        return super().from_document(document, notation=notation)
