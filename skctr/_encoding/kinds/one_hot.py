"""A run of 0/1 columns that stand for one."""

from dataclasses import dataclass

import numpy as np

from ..._input.columns import error_context, read_cells
from ..._input.keys import KeyedCells, is_hashed
from ..._input.table import Table
from ..._kernels.rows import Rows
from ..._onnx.graph import Graph, GraphEntries, concatenate
from ..._schema.rules import RULES
from ..counts import ValueCounts, count_values
from ..graph_steps import (
    Feed,
    find_keys,
    list_entries,
)
from ..vocabulary import Vocabulary
from .field import Field, encode_lists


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
        return [
            list_entries(
                self.group, features, (weights.apply("Abs") > 0).astype(np.float32), weights
            )
        ]

    def feed(self, table: Table) -> Feed:
        self.read(table)  # which refuses anything but numbers
        return {
            table.names[at]: RULES["truths"](read_cells(table.columns[at])).keys
            for at in self.sources
        }
