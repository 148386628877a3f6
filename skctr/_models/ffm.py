"""The field-aware term, `sum_{i<j} <v[i, F(j)], v[j, F(i)]> x_i x_j` (Juan et al., 2016)."""

from dataclasses import dataclass

import numpy as np

from .._kernels.factors.candidates import add_ffm_candidates
from .._kernels.factors.ffm import FFMView, strip_length
from .._kernels.rows import Rows
from .._onnx.graph import GraphRows, Node
from .pairs import PairTerm
from .table import ParameterTable


@dataclass
class FFM(PairTerm):
    name = "ffm"
    typical_partners = works_by_field = True

    def n_vectors(self, n_fields: int) -> int:
        return n_fields

    def row_length(self, n_fields: int, n_factors: int) -> int:
        return strip_length(n_fields, n_factors)

    def work(self, table: ParameterTable, n_entries: float) -> float:
        return (n_entries + table.n_fields) * table.factors.shape[1]

    def kernel(self, table: ParameterTable, longest: int = 0) -> FFMView:
        arrays = table.bias, table.records, table.factors
        return FFMView.build(*arrays, table.n_factors, table.n_fields)

    def candidate_scores(
        self, table: ParameterTable, context: Rows, candidates: Rows
    ) -> np.ndarray:
        in_field = np.arange(table.n_fields)[:, None] == context.fields[context.features]
        values = np.where(in_field, context.full_values, np.float32(0))
        by_field = values @ table.factors[context.features]
        partners = np.zeros_like(by_field)
        table.by_vector(partners)[:] = table.by_vector(by_field).transpose(1, 0, 2)
        scores = np.full(candidates.n_rows, self.scores(table, context)[0])
        add_ffm_candidates(self.kernel(table), partners, candidates, scores)
        return scores

    def n_partners(self, n_entries: float) -> float:
        return 1.0

    def partner_sums(self, by_field: np.ndarray, single: np.ndarray) -> np.ndarray:
        return by_field.transpose(1, 0, 2) * (1 - np.diag(single)[..., None])

    def slots(self, fields: np.ndarray) -> np.ndarray:
        return fields

    def products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        summed = np.zeros(left.shape[:3], left.dtype)
        for factor in range(left.shape[3]):
            summed += left[..., factor] * right[..., factor].transpose(0, 2, 1)
        return summed

    def products_to_graph(self, table: ParameterTable, rows: GraphRows) -> Node:
        n_fields = table.n_fields
        flat = table.vectors.reshape(len(table.factors), -1)
        shape = n_fields, n_fields, flat.shape[1] // n_fields  # with no rows, -1 would be unknown
        vectors = rows.by_field(flat, range(n_fields)).reshape(0, *shape)
        return (vectors * vectors.transpose(0, 2, 1, 3)).sum(1, 2, 3).unsqueeze(1)
