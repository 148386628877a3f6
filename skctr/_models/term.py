"""What a term of a model's score must offer."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from .._kernels.factors.sweep import add_scores
from .._kernels.networks.layers import N_IN, N_OUT, Layers, backward_address, forward_address
from .._kernels.rows import Rows
from .._kernels.vectors import aligned_zeros, padded
from .._onnx.graph import GraphRows, Node
from .._support.documents import Document
from .._support.validation import fill_arrays, require
from .layers import DenseLayout, Layer, scoring_tape, training_tape
from .table import ParameterTable


class Term(ABC):
    """One summand of a score."""

    name: ClassVar[str]  # in model files
    part: ClassVar[str]  # where explanations show it: "linear", "pairs" or "network"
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

    def to_document(self, training_state: bool) -> Document:
        """Return what the term holds outside the table."""
        return {}

    @classmethod
    def from_document(cls, document: Document) -> Self:
        return cls()


class RowTerm(Term):
    """A term whose parameters are in the table, and which kernels train one row at a time.

    A model's last row term lays out the factors, and its kernel also computes the linear term.
    """

    has_pairs: ClassVar[bool] = False
    typical_partners: ClassVar[bool] = False  # its kernel takes a score's variance from `Priors`

    def n_vectors(self, n_fields: int) -> int:
        """Return how many vectors a feature has."""
        return 1

    def row_length(self, n_fields: int, n_factors: int) -> int:
        """Return how many floats of the factor table a feature takes."""
        return padded(n_factors)

    @abstractmethod
    def kernel(self, table: ParameterTable, longest: int = 0) -> Any:
        """Return the kernels' view, with new scratch for training on rows this long."""

    def scores(self, table: ParameterTable, rows: Rows) -> np.ndarray:
        scores = np.zeros(rows.n_rows, np.float32)
        add_scores(self.kernel(table), rows, np.arange(rows.n_rows), None, scores)
        return scores

    @abstractmethod
    def candidate_scores(
        self, table: ParameterTable, context: Rows, candidates: Rows
    ) -> np.ndarray:
        """Return the kernel's score for one row joined to each candidate, scoring that row once."""

    @abstractmethod
    def explain(self, table: ParameterTable, rows: Rows, reference: Rows) -> np.ndarray:
        """Split this term alone by field, up to a constant. `reference` is one mean row."""

    @abstractmethod
    def to_graph(self, table: ParameterTable, rows: GraphRows) -> Node:
        """Return this term alone, as (n_rows, 1)."""

    def entry_variances(
        self, table: ParameterTable, rows: Rows, variances: np.ndarray
    ) -> np.ndarray:
        """Return each entry's share of the variance that uncertain factors give its row's score.

        `variances` are those of each entry's factors, as (n_entries, n_vectors, n_factors).
        """
        return np.zeros(len(rows.features))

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

    part = "network"
    works_by_field = True
    kernels: ClassVar[tuple[Any, Any]]  # forward and backward, as `Layers` describes them
    parameters: np.ndarray  # float32, flat
    statistics: np.ndarray  # float32 (2, any number): running values that no gradient trains
    moments: np.ndarray  # float32 (2, n_parameters), or no columns without the training state
    n_steps: int

    def work(self, table: ParameterTable, n_entries: float) -> float:
        pooling = n_entries * table.factors.shape[1]
        return pooling + len(self.parameters) / 16 + self.layout.n_columns / 2

    @property
    @abstractmethod
    def layout(self) -> DenseLayout:
        """The term's layers. The last one's outputs are the term's."""

    @property
    def variant(self) -> int:
        """A setting for the term's kernels."""
        return 0

    def layers(self, flat: np.ndarray) -> list[Layer]:
        return self.layout.layers(flat)

    def scoring_kernel(self, capacity: int) -> Layers:
        """Return the kernels' view, with a new tape for this many rows."""
        layout = self.layout
        forward = forward_address(self.kernels[0])
        tape = scoring_tape(capacity, layout.n_columns)
        return Layers(layout.plan, self.parameters, self.statistics, self.variant, tape, forward)

    def training_kernel(self, capacity: int, dropout: float) -> Layers:
        """Return the view for training. It goes stale when anything else changes `parameters`."""
        return self.scoring_kernel(0)._replace(
            tape=training_tape(capacity, self.layout.n_columns),
            backward=backward_address(self.kernels[1]),
            gradients=aligned_zeros(len(self.parameters)),
            moments=self.moments,
            transposed=self.layout.transposed(self.parameters),
            dropout=float(dropout),
        )

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return (n_rows, n_outputs), each row's the same whatever the others hold."""
        layers = self.scoring_kernel(len(inputs))
        tape = scoring_tape(*inputs.shape)
        tape.values[:, : inputs.shape[1]] = inputs
        if len(inputs):
            self.kernels[0](layers, tape, (0, len(inputs)), 0)
        return layers.tape.values[:, self.layout.outputs]

    @property
    def n_inputs(self) -> int:
        return int(self.layout.plan[0, N_IN])

    @property
    def n_outputs(self) -> int:
        return int(self.layout.plan[-1, N_OUT])

    @abstractmethod
    def attribute(self, inputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Share out `predict(inputs) - predict(reference)`, for one row of reference, by input."""

    @abstractmethod
    def to_graph(self, inputs: Node) -> Node:
        """Return what `predict` does."""

    def stored_layers(self) -> list[Document]:
        """Return views of all that a file holds for each layer."""
        return self.layout.unpadded(self.parameters)

    def _stored_moments(self) -> list[list[Document]]:
        return [self.layout.unpadded(flat) for flat in self.moments if len(flat)]

    def to_document(self, training_state: bool) -> Document:
        moments = self._stored_moments() if training_state else []
        return {"layers": self.stored_layers(), "moments": moments, "n_steps": self.n_steps}

    def fill(self, document: Document) -> None:
        """Copy what `to_document` wrote into a term of the same sizes whose arrays are zeros."""
        self.n_steps = int(document["n_steps"])
        require(0 <= self.n_steps < 2**62, "network steps")
        self.moments = aligned_zeros(2, len(self.parameters) if document["moments"] else 0)
        fill_arrays(self.stored_layers(), document["layers"], "network layers")
        fill_arrays(self._stored_moments(), document["moments"], "network moments")
