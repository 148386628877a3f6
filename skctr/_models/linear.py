"""The linear term, `b + sum_i w_i x_i`."""

from dataclasses import dataclass, field

import numpy as np

from .._kernels import linear
from .._kernels.optimisers import FROZEN, LINEAR_SUM, WEIGHT
from .._kernels.rows import Rows
from .table import ParameterTable
from .term import RowTerm


@dataclass
class Linear(RowTerm):
    name = "linear"
    excluded_fields: list[int] = field(default_factory=list)  # their weights stay zero

    def admit(self, table: ParameterTable, features: np.ndarray, fields: np.ndarray) -> None:
        if self.excluded_fields:
            table.records[features[np.isin(fields, self.excluded_fields)], LINEAR_SUM] = FROZEN

    def work(self, table: ParameterTable, n_entries: float) -> float:
        return 16 * (n_entries + 1)

    def kernel(self, table: ParameterTable, longest: int = 0) -> linear.Linear:
        return linear.Linear(table.bias, table.records)

    def candidate_scores(
        self, table: ParameterTable, context: Rows, candidates: Rows
    ) -> np.ndarray:
        return self.scores(table, candidates) + (
            self.scores(table, context) - table.bias[0, WEIGHT]
        )
