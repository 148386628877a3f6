"""Whether a row's id is among the items of its list."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..._input.columns import error_context, read_cells
from ..._input.keys import KeyedCells
from ..._input.table import Table
from ..._kernels.encoding.keys import LARGEST_EXACT, distinct
from ..._kernels.rows import Rows
from ..._onnx.graph import Graph, GraphEntries, Node, concatenate
from ..._schema.items import ITEM_RULES, with_item_rules
from ..._support.validation import require
from ..counts import ValueCounts, count_values
from ..graph_steps import Feed, find_keys, item_ages, list_entries
from ..lists import find_in_lists
from ..space import Description
from ..vocabulary import Vocabulary
from .field import Field, encode_lists
from .ids import List

# A number falls in the last of these steps that it reaches. They are part of the file format.
_STEPS = np.array([1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64])
_YES = 1  # its key. That of "no" is 0
# The other keys are one of these plus the number of a step, from 1.
_LENGTH = 100
_COUNT = 200
_AGO = 300
_LABELS = {_LENGTH: "not among {}", _COUNT: "count {}", _AGO: "{} from the end"}


def _label(key: int) -> str:
    if key <= _YES:
        return "yes" if key == _YES else "no"
    step = key % 100
    low = _STEPS[step - 1]
    if step == len(_STEPS):
        span = f"{low}+"
    else:
        span = str(low) if _STEPS[step] == low + 1 else f"{low}-{_STEPS[step] - 1}"
    return _LABELS[key - step].format(span)


@dataclass(frozen=True, eq=False, kw_only=True)
class Match(Field):
    """Either "yes", how often and how long ago, or "no" and the length of the list.

    Its sources are the column of ids and the list. It compares their cells and not their features,
    so it works for ids that training never saw.
    """

    lists: List  # the field that reads the list

    @classmethod
    def of(cls, ids: Field, lists: List, reason: str, loose: bool = False) -> Self:
        """The match takes its list's rules for items, and applies them to both its columns."""
        name = f"{ids.name} in {lists.name}"
        sources = [ids.sources[0], lists.sources[0]]
        wanted = (*lists.rules, "loose") if loose else lists.rules
        rules = tuple(rule for rule in ITEM_RULES if rule in wanted)
        return cls(
            name=name, kind="match", sources=sources, reason=reason, rules=rules, lists=lists
        )

    def read(self, table: Table) -> KeyedCells:
        """Return the keys of each row as a list. Rows with the same keys share one."""
        with error_context(table.names[self.sources[0]]):
            ids = with_item_rules(read_cells(table.columns[self.sources[0]]), self.rules)
            if ids.offsets is not None:
                raise TypeError(f"it should hold one id a row, to look for in {self.lists.name!r}")
        with error_context(self.lists.name):
            cells = read_cells(table.columns[self.sources[1]])
            lists = self.lists.items(with_item_rules(cells, self.rules))
        counts, ages, lengths = find_in_lists(ids.keys, lists)
        is_hit = counts > 0
        second = np.where(is_hit, _COUNT + _step(counts), _LENGTH + _step(lengths.clip(1)))
        third = np.where(is_hit, _AGO + _step(ages + 1), -1)
        picks, examples = distinct(1000 * second + third)
        table_of_keys = np.column_stack([is_hit[examples], second[examples], third[examples]])
        keys = table_of_keys[table_of_keys >= 0].astype(float)
        offsets = np.append(0, np.cumsum((table_of_keys >= 0).sum(axis=1)))

        def texts(positions: np.ndarray) -> list[str]:
            return [_label(int(key)) for key in keys[positions]]

        return KeyedCells("parts", keys, texts, offsets, picks=picks)

    def count(self, cells: KeyedCells, min_count: int) -> list[ValueCounts]:
        return [count_values(self.group, cells, 1)]

    def encode(self, cells: KeyedCells, vocabulary: Vocabulary) -> Rows:
        return encode_lists(self, cells, vocabulary)

    def describe(self, described: Description) -> None:
        described.numbers[described.numbered(self.group)] = np.nan

    def to_graph(
        self, graph: Graph, vocabulary: Vocabulary, names: list[str]
    ) -> list[GraphEntries]:
        if "loose" in self.rules and "loose" not in self.lists.rules:
            raise ValueError("its two columns spell their ids differently, which ONNX cannot mend")
        ids = _as_text(graph.inputs[names[self.sources[0]]].node).unsqueeze(1)
        texts, present = self.lists.graph_items(graph)
        hits = texts.equals(ids).astype(np.int64) * present
        counts = hits.sum(1, keepdims=True)
        lengths = present.sum(1, keepdims=True).maximum(1)
        # The last hit is as far from the end as there are items with no hit after them.
        from_end = ((item_ages(hits) + hits).equals(0).astype(np.int64) * present).sum(
            1, keepdims=True
        )
        is_hit = counts > 0
        keys = [
            is_hit.astype(np.int64),
            is_hit.where(_COUNT + _graph_step(counts), _LENGTH + _graph_step(lengths)),
            _AGO + _graph_step(from_end + 1),
        ]
        features = find_keys(
            concatenate(keys, 1).astype(float), self.group, self.unknown, vocabulary
        )
        always = counts.full_like(1, np.float32)
        shares = concatenate([always, always, is_hit.astype(np.float32)], 1)
        return [list_entries(self.group, features, shares)]

    def feed(self, table: Table) -> Feed:
        """Its inputs are those of its two columns' fields."""
        return {}

    @classmethod
    def from_document(cls, document: dict[str, Any], **attributes: Any) -> Self:
        """`lists` must be among the attributes."""
        match = super().from_document(document, **attributes)
        require(isinstance(match.lists, List) and len(set(match.sources)) == 2, "match")
        return match


def _step(numbers: np.ndarray) -> np.ndarray:
    return np.searchsorted(_STEPS, numbers, "right")


def _graph_step(numbers: Node) -> Node:
    return (numbers >= _STEPS).astype(np.int64).sum(1, keepdims=True)


def _as_text(ids: Node) -> Node:
    """Spell the whole numbers of a column that the graph takes as a quantity. Others are ""."""
    if ids.dtype == object:
        return ids
    is_whole = ids.equals(ids.apply("Floor")) & (ids.apply("Abs") <= LARGEST_EXACT)
    return is_whole.where(is_whole.where(ids, 0).astype(np.int64).astype(object), "")
