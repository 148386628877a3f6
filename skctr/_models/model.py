"""One score: `scale * (the sum of the terms) + shift`."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from .._kernels.factors.optimisers import FACTOR_SUM, FROZEN, RECORD
from .._kernels.factors.sweep import add_scores
from .._kernels.rows import Rows, join_to_each
from .._kernels.vectors import aligned_zeros
from .._onnx.graph import GraphRows, Node, add_all
from .._support.documents import Document
from .._support.memory import check_memory
from .._support.threads import ThreadPool, n_lent_threads
from .._support.validation import require
from .pooling import Pooling
from .priors import Priors
from .table import ParameterTable
from .term import DenseTerm, RowTerm, Term

WORK_PER_CALL = 3e7  # multiplications between chances for Ctrl-C
_DENSE_STATE = "parameters", "statistics", "moments"


def _last_row_term(terms: list[Term]) -> RowTerm:
    return [term for term in terms if isinstance(term, RowTerm)][-1]


@dataclass
class Model:
    table: ParameterTable
    terms: list[Term]  # the row terms, then the dense ones
    pooling: Pooling | None = None
    priors: Priors | None = None
    scale: float = 1.0  # these two calibrate the score, and training ignores them
    shift: float = 0.0

    @classmethod
    def zeros(
        cls,
        terms: list[Term],
        fields: np.ndarray,
        n_fields: int,
        n_factors: int,
        pooling: Pooling | None = None,
        n_alike: int = 1,
    ) -> "Model":
        """Return a model of features with these fields, if `n_alike` would fit in memory."""
        row_term = _last_row_term(terms)
        length = row_term.row_length(n_fields, n_factors)
        n_vectors = row_term.n_vectors(n_fields)
        n_dense = sum(len(term.parameters) for term in terms if isinstance(term, DenseTerm))
        check_memory(
            8 * n_alike * (len(fields) * (length + RECORD) + 3 * n_dense),  # live and best copies
            f"The model has {len(fields):,} features in {n_fields:,} fields: lower n_factors, or "
            "pass encoder=FieldEncoder(max_features=...) or a higher min_count.",
        )
        table = ParameterTable.zeros(len(fields), n_fields, n_vectors, n_factors, length)
        for term in terms:
            term.admit(table, np.arange(len(fields)), fields)
        return cls(table, terms, pooling)

    @property
    def row_term(self) -> RowTerm:
        """The term that lays out the factors, and whose kernel covers all the row terms."""
        return _last_row_term(self.terms)

    @property
    def dense_terms(self) -> list[DenseTerm]:
        return [term for term in self.terms if isinstance(term, DenseTerm)]

    @property
    def structure(self) -> tuple:
        """What models that are trained together must have in common."""
        plans = [term.layout.plan.tobytes() for term in self.dense_terms]
        return *map(type, self.terms), *plans, self.table.n_factors, self.table.trainable

    @property
    def can_rotate(self) -> bool:
        """Whether the scores depend on the features' vectors only through their inner products."""
        return self.table.n_vectors == 1 and self.row_term.has_pairs and not self.dense_terms

    def factor_prior_variances(self) -> np.ndarray:
        """Return the mean prior variance of each field's factors, or 1 where there are none."""
        assert self.priors
        if not self.table.n_factors:
            return np.ones(self.table.n_fields)
        return (1 / self.table.by_vector(self.priors.factors)).mean(axis=(1, 2))

    def kernel(self, longest: int = 0) -> Any:
        return self.row_term.kernel(self.table, longest)

    def arrays(self) -> list[np.ndarray]:
        """Return the arrays that training changes, and that an average of models averages."""
        arrays = [self.table.bias, self.table.records, self.table.factors]
        for term in self.dense_terms:
            arrays += [term.parameters, term.statistics]
        return arrays

    def dense_state(self) -> list[np.ndarray]:
        """Return all that training changes outside the table, the optimiser's moments included."""
        return [getattr(term, name) for term in self.dense_terms for name in _DENSE_STATE]

    @property
    def step_counts(self) -> list[int]:
        """How many mini-batches each dense term has learned from."""
        return [term.n_steps for term in self.dense_terms]

    @step_counts.setter
    def step_counts(self, counts: list[int]) -> None:
        for term, count in zip(self.dense_terms, counts, strict=True):
            term.n_steps = count

    def take_training_state(self, source: "Model") -> None:
        """Share the counts, the priors and the moments of a model with the same structure."""
        self.table.counts = source.table.counts
        self.table.n_rows = source.table.n_rows
        self.table.total_weight = source.table.total_weight
        self.priors = source.priors
        for term, source_term in zip(self.dense_terms, source.dense_terms, strict=True):
            term.moments = source_term.moments
            term.n_steps = source_term.n_steps

    def move_dense_toward(self, other: "Model", share: np.float32) -> None:
        """Move the parameters outside the table this share of the way to another model's."""
        for term, other_term in zip(self.dense_terms, other.dense_terms, strict=True):
            term.parameters += share * (other_term.parameters - term.parameters)

    def without_arrays(self) -> "Model":
        """Return a model that keeps only the shapes of its arrays, so that it is small to send."""
        table = self.table
        table = replace(
            table, records=table.records[:0], factors=table.factors[:0], counts=table.counts[:0]
        )
        model = Model(table, [copy.copy(term) for term in self.terms], self.pooling)
        for term in model.dense_terms:
            for name in _DENSE_STATE:
                setattr(term, name, getattr(term, name).shape)
        return model

    def with_zero_arrays(self, n_features: int) -> "Model":
        """Return a copy of a model from `without_arrays`, with arrays of zeros."""
        model = copy.deepcopy(self)
        table = model.table
        table.bias = aligned_zeros(1, RECORD)
        table.records = aligned_zeros(n_features, RECORD)
        table.factors = aligned_zeros(n_features, table.factors.shape[1])
        table.counts = aligned_zeros(n_features)
        for term in model.dense_terms:
            for name in _DENSE_STATE:
                setattr(term, name, aligned_zeros(*getattr(term, name)))
        return model

    def copy(self) -> "Model":
        terms, pooling, priors = copy.deepcopy((self.terms, self.pooling, self.priors))
        return Model(self.table.copy(), terms, pooling, priors, self.scale, self.shift)

    def with_row_term(self, term: RowTerm) -> "Model":
        """Return a copy with another term for its pairs, with zero factors and with no priors."""
        table = self.table
        length = term.row_length(table.n_fields, table.n_factors)
        without_factors = replace(table, factors=table.factors[:, :0])
        table = without_factors.copy()
        table.n_vectors = term.n_vectors(table.n_fields)
        table.factors = aligned_zeros(len(table.records), length)
        return Model(table, [*self.terms[:-1], term], scale=self.scale, shift=self.shift)

    def take(self, features: np.ndarray) -> "Model":
        """Return a model of only these features, numbered from 0."""
        pooling = self.pooling and self.pooling.take(features)
        return replace(self, table=self.table.take(features), pooling=pooling)

    def ignore(self, features: np.ndarray) -> None:
        """Make the scores independent of these features' values."""
        self.table.weights[features] = 0
        self.table.factors[features] = 0
        if self.pooling:
            levels = self.pooling.wiring.levels
            levels[features[features < len(levels)]] = 0

    def freeze_unread_factors(self, fields: np.ndarray) -> None:
        """Keep at zero the factors that no term reads, such as those of Wide&Deep's crosses."""
        if self.pooling and not self.row_term.has_pairs:
            unread = np.flatnonzero(self.pooling.wiring.places[fields] < 0)
            self.table.records[unread, FACTOR_SUM] = FROZEN

    def reserve(self, capacity: int) -> None:
        """Make the arrays writable, with room for this many features."""
        self.table.reserve(capacity)
        if not all(array.flags.writeable for array in self.arrays()):
            self.terms = copy.deepcopy(self.terms)
            self.pooling = copy.deepcopy(self.pooling)  # read-only arrays would compile new kernels
        if self.priors and not self.priors.factors.flags.writeable:
            self.priors = copy.deepcopy(self.priors)

    def rows_per_call(self, rows: Rows) -> int:
        n_entries = len(rows.features) / max(rows.n_rows, 1)
        work_per_row = sum(term.work(self.table, n_entries) for term in self.terms)
        return int(WORK_PER_CALL / work_per_row) + 1

    def scores(self, rows: Rows, n_threads: int = 1) -> np.ndarray:
        return self.calibrated(self.raw_scores(rows, n_threads))

    def candidate_scores(self, context: Rows, candidates: Rows, n_threads: int) -> np.ndarray:
        """Return `scores` for one row joined to each of some others."""
        if self.dense_terms:
            return self.scores(join_to_each(context, candidates), n_threads)
        return self.calibrated(self.row_term.candidate_scores(self.table, context, candidates))

    def factor_unit(self, score_unit: float) -> float:
        """Return what to multiply factors by, so that their products are in the user's units."""
        return (self.scale * score_unit) ** 0.5 if self.row_term.has_pairs else 1.0

    def calibrated(self, raw_scores: np.ndarray) -> np.ndarray:
        return self.scale * raw_scores.astype(float) + self.shift

    def raw_scores(
        self, rows: Rows, n_threads: int = 1, order: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the sum of the terms for each row, or for those in `order`."""
        order = np.arange(rows.n_rows) if order is None else order
        scores = np.zeros(len(order), np.float32)
        if len(order) == 1:  # sharing out the work would take longer than doing it
            self._add_scores(rows, order, scores)
            return scores
        n_threads = max(n_threads, n_lent_threads())
        step = min(self.rows_per_call(rows), max(len(order) // n_threads + 1, 2048))
        tasks = [
            partial(self._add_scores, rows, order[at : at + step], scores[at : at + step])
            for at in range(0, len(order), step)
        ]
        with ThreadPool(min(n_threads, len(tasks))) as threads:
            threads.run(tasks)
        return scores

    def _add_scores(self, rows: Rows, order: np.ndarray, scores: np.ndarray) -> None:
        add_scores(self.kernel(), rows, order, None, scores)
        terms = self.dense_terms
        if self.pooling and terms:
            self.pooling.add_scores(self.table, terms, rows, order, scores)

    def explain(self, rows: Rows, reference: Rows) -> dict[str, np.ndarray]:
        """Split `scores` by kind of term and by field, up to a constant. `reference` is one row."""
        table = self.table
        parts = []
        for term in self.terms:
            if isinstance(term, RowTerm):
                parts.append((term.part, term.explain(table, rows, reference)))
        if self.pooling:
            inputs = self.pooling.inputs(table, rows, np.arange(rows.n_rows))
            reference_inputs = self.pooling.inputs(table, reference, np.arange(reference.n_rows))
            owners = self.pooling.owners(table, rows.fields)
            for term in self.dense_terms:
                parts.append((term.part, term.attribute(inputs, reference_inputs) @ owners))
        summed: dict[str, np.ndarray] = {}
        for kind, part in parts:
            summed[kind] = summed.get(kind, 0) + self.scale * part
        return summed

    def to_graph(self, rows: GraphRows) -> Node:
        """Return `scores`, as float64 (n_rows, 1)."""
        return self.raw_to_graph(rows).astype(float) * self.scale + self.shift

    def raw_to_graph(self, rows: GraphRows) -> Node:
        terms = [
            term.to_graph(self.table, rows) for term in self.terms if isinstance(term, RowTerm)
        ]
        if self.pooling:
            inputs = self.pooling.to_graph(self.table, rows)
            terms += [term.to_graph(inputs) for term in self.dense_terms]
        return add_all(terms)

    def to_document(self, n_features: int, training_state: bool) -> Document:
        return {
            "table": self.table.to_document(n_features, training_state),
            "terms": [
                {"type": term.name} | term.to_document(training_state) for term in self.terms
            ],
            "pooling": self.pooling and self.pooling.to_document(),
            "priors": self.priors.to_document() if self.priors and training_state else None,
            "scale": self.scale,
            "shift": self.shift,
        }

    @classmethod
    def from_document(cls, document: Document, n_features: int, n_fields: int) -> Self:
        terms = [Term.by_name[term["type"]].from_document(term) for term in document["terms"]]
        row_term = _last_row_term(terms)
        length = row_term.row_length(n_fields, document["table"]["n_factors"])
        shape = n_features, n_fields, row_term.n_vectors(n_fields), length
        table = ParameterTable.from_document(document["table"], *shape)
        require(table.n_factors or not row_term.has_pairs, "n_factors")
        model = cls(table, terms, scale=float(document["scale"]), shift=float(document["shift"]))
        if document["pooling"] is not None:
            model.pooling = Pooling.from_document(document["pooling"], table)
        if document["priors"] is not None:
            model.priors = Priors.from_document(document["priors"], n_fields, length)
        for term in model.dense_terms:
            require(model.pooling and term.n_inputs == len(model.pooling.live), "network inputs")
            require(term.moments.size or not table.trainable, "network moments")
        return model
