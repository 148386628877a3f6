"""The linear term, `b + sum_i w_i x_i`."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from .._kernels.factors.linear import LinearView
from .._kernels.factors.optimisers import FROZEN, LINEAR_SUM, WEIGHT
from .._kernels.rows import Rows
from .._onnx.graph import GraphRows, Node
from .._support.documents import Document
from .table import ParameterTable, field_sums
from .term import RowTerm


@dataclass
class Linear(RowTerm):
    name = part = "linear"
    excluded_fields: list[int] = field(default_factory=list)  # their weights stay zero

    def admit(self, table: ParameterTable, features: np.ndarray, fields: np.ndarray) -> None:
        if self.excluded_fields:
            table.records[features[np.isin(fields, self.excluded_fields)], LINEAR_SUM] = FROZEN

    def work(self, table: ParameterTable, n_entries: float) -> float:
        return 16 * (n_entries + 1)

    def kernel(self, table: ParameterTable, longest: int = 0) -> LinearView:
        return LinearView(table.bias, table.records)

    def candidate_scores(
        self, table: ParameterTable, context: Rows, candidates: Rows
    ) -> np.ndarray:
        from_context = self.scores(table, context) - table.bias[0, WEIGHT]
        return self.scores(table, candidates) + from_context

    def explain(self, table: ParameterTable, rows: Rows, reference: Rows) -> np.ndarray:
        return field_sums(rows, table.n_fields, table.weights[rows.features] * rows.full_values)

    def to_graph(self, table: ParameterTable, rows: GraphRows) -> Node:
        return rows.dot(table.weights[:, None]) + table.bias[0, WEIGHT]

    def to_document(self, training_state: bool) -> Document:
        return {"excluded_fields": self.excluded_fields}

    @classmethod
    def from_document(cls, document: Document) -> Self:
        return cls(list(map(int, document["excluded_fields"])))
