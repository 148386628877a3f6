"""What a term of a model's score must offer."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from .._kernels.rows import Rows
from .._kernels.sweep import add_scores
from .._kernels.vectors import padded
from .table import ParameterTable


class Term(ABC):
    """One summand of a score."""

    name: ClassVar[str]  # in model files
    by_name: ClassVar[dict[str, type["Term"]]] = {}
    works_by_field: ClassVar[bool] = False  # so that a row's work grows with the number of fields

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Term.by_name[cls.name] = cls

    def admit(self, table: ParameterTable, features: np.ndarray, fields: np.ndarray) -> None:  # noqa: B027
        """Prepare the rows of new features, which belong to these fields."""

    @abstractmethod
    def work(self, table: ParameterTable, n_entries: float) -> float:
        """Return roughly how many multiplications a row with this many entries takes."""


class RowTerm(Term):
    """A term whose parameters are in the table, and which kernels train one row at a time.

    A model's last row term lays out the factors, and its kernel also computes the linear term.
    """

    has_pairs: ClassVar[bool] = False

    def n_vectors(self, n_fields: int) -> int:
        """Return how many vectors a feature has."""
        return 1

    def row_length(self, n_fields: int, n_factors: int) -> int:
        """Return how many floats of the factor table a feature takes."""
        return padded(n_factors)

    @abstractmethod
    def kernel(self, table: ParameterTable, longest: int = 0) -> Any:
        """Return the kernels' view, with scratch of its own for training on rows this long."""

    def scores(self, table: ParameterTable, rows: Rows) -> np.ndarray:
        scores = np.zeros(rows.n_rows, np.float32)
        add_scores(self.kernel(table), rows, np.arange(rows.n_rows), None, scores)
        return scores

    @abstractmethod
    def candidate_scores(
        self, table: ParameterTable, context: Rows, candidates: Rows
    ) -> np.ndarray:
        """Return the kernel's score for one row joined to each candidate, scoring that row once."""

    def n_partners(self, n_entries: float) -> float:
        """Return how many other vectors one vector multiplies in a row."""
        return n_entries - 1

    def partner_sums(self, by_field: np.ndarray, single: np.ndarray) -> np.ndarray:
        """Sum, for each factor of each field, the values of the factors that it multiplies.

        `by_field` is (n_fields, n_vectors, n_factors). `single` is 1 for a field with one entry a
        row, which has no pair inside itself.
        """
        return by_field.sum(axis=0) - single[:, None, None] * by_field


class DenseTerm(Term):
    """A function of a row's pooled embeddings, trained in mini-batches."""

    works_by_field = True
    parameters: np.ndarray  # float32, flat
    statistics: np.ndarray  # float32: running values that no gradient trains
    moments: np.ndarray  # float32 (2, n_parameters), or no columns without the training state
    n_steps: int

    def work(self, table: ParameterTable, n_entries: float) -> float:
        return len(self.parameters) / 4

    @abstractmethod
    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return (n_rows, n_outputs), each row's the same whatever the others hold."""
