"""The pairwise term of a factorization machine, `sum_{i<j} <v_i, v_j> x_i x_j` (Rendle, 2010)."""

from dataclasses import dataclass

import numpy as np

from .._kernels.factors.fm import FMView
from .._kernels.factors.optimisers import WEIGHT
from .._kernels.rows import Rows
from .._onnx.graph import GraphRows, Node
from .pairs import PairTerm
from .table import ParameterTable


@dataclass
class FM(PairTerm):
    name = "fm"

    def work(self, table: ParameterTable, n_entries: float) -> float:
        return n_entries * table.factors.shape[1]

    def kernel(self, table: ParameterTable, longest: int = 0) -> FMView:
        return FMView.build(table.bias, table.records, table.factors, table.n_factors, longest)

    def candidate_scores(
        self, table: ParameterTable, context: Rows, candidates: Rows
    ) -> np.ndarray:
        context_sum = context.full_values @ table.factors[context.features]
        by_entry = table.factors.take(candidates.features, axis=0) @ context_sum
        running = np.append(0, np.cumsum(by_entry * candidates.full_values, dtype=float))
        with_context = np.diff(running[candidates.offsets])
        from_context = self.scores(table, context) - table.bias[0, WEIGHT]
        return self.scores(table, candidates) + from_context + with_context

    def slots(self, fields: np.ndarray) -> np.ndarray:
        return np.zeros_like(fields)

    def products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left[:, :, 0] @ right[:, :, 0].transpose(0, 2, 1)

    def products_to_graph(self, table: ParameterTable, rows: GraphRows) -> Node:
        summed = rows.dot(table.factors)
        return (summed * summed).sum(1, keepdims=True)
