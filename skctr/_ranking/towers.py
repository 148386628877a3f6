"""How each ranker turns one side's rows into vectors whose inner product is the score."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._encoding.encoding import FeatureSpace
from .._kernels.factors.optimisers import WEIGHT
from .._kernels.networks.products import PANEL
from .._kernels.rankers.towers import Layout
from .._kernels.rows import Rows, take
from .._kernels.vectors import padded
from .._models.linear import Linear
from .._models.model import Model
from .._models.term import DenseTerm
from .._onnx.graph import GraphRows, Node, concatenate
from .._support.threads import ThreadPool
from .._support.validation import require
from .cold_start import FactorCredit, credit_by_field, credit_summed
from .content import shared_content
from .pairs import DOCUMENT, QUERY, Pairs

# So that the vectors take bounded memory.
_ROWS_AT_ONCE = 256
_PAIRS_AT_ONCE = 2**16


def bias_components(side: int, side_scores: np.ndarray, bias_component: float) -> np.ndarray:
    """Return the last two components, by which the score of each side alone enters the product."""
    ends = np.full((len(side_scores), 2), bias_component, np.float32)
    ends[:, side] = side_scores
    return ends


def _bias_components_to_graph(side: int, side_scores: Node, bias_component: float) -> list[Node]:
    constant = side_scores.full_like(bias_component, np.float32)
    return [side_scores, constant] if side == QUERY else [constant, side_scores]


@dataclass(frozen=True)
class Towers(ABC):
    """All that differs between the rankers. By default a side's features' vectors are summed."""

    fields: tuple[np.ndarray, np.ndarray]  # of the query and of the document
    n_threads: int

    # Scoring.

    @abstractmethod
    def vectors(self, models: list[Model], side: int, rows: Rows) -> np.ndarray:
        """Return a float32 vector for each row of one side."""

    @abstractmethod
    def scores(self, models: list[Model], pairs: Pairs) -> np.ndarray:
        """Return the score of each pair."""

    @abstractmethod
    def to_graph(self, models: list[Model], side: int, rows: GraphRows) -> Node:
        """Return `vectors` in an ONNX graph."""

    @abstractmethod
    def check(self, models: list[Model]) -> None:
        """Refuse models from a file that these towers cannot read."""

    # Training.

    def strip_fields(self, side: int) -> np.ndarray:
        """Return the fields that each have their own sum of vectors, or just field 0 for all."""
        return np.zeros(1, np.int64)

    def layout(self, model: Model, side: int, gamma: float) -> Layout:
        """Describe one side to the kernels."""
        table = model.table
        n_strips = len(self.strip_fields(side))
        n_facing = len(self.strip_fields(1 - side))
        block = padded(table.n_factors)
        return Layout(
            side=side,
            n_strips=n_strips,
            n_facing=n_facing,
            block=block,
            width=int(n_strips * n_facing * block),
            has_pairs=model.row_term.has_pairs,
            in_series=False,
            bias_component=np.float32(1),
            radius=np.float32(0),
            share=np.float32(1 / (table.n_factors * max(table.n_vectors - 1, 1))),
        )

    def layers(self, models: list[Model]) -> list[DenseTerm]:
        """Return the layers of each model that has any."""
        return [layers for model in models for layers in model.dense_terms]

    def catalogue_weight(self, consumed: float) -> float:
        return consumed

    def shared_fields(self, space: FeatureSpace) -> np.ndarray:
        """Return a mask of the fields whose features the other side may have too."""
        return np.zeros(space.n_fields, bool)

    def matched_fields(self, space: FeatureSpace) -> np.ndarray:
        """Return a mask of those that should match before any training."""
        return self.shared_fields(space)

    def side_effect(self, models: list[Model], attributes: Rows) -> float:
        """Return how far a step of an id moves its score for all queries, against for its own."""
        return 0.0

    def slot(self, other_field: int) -> int:
        """Return which of a feature's vectors meets a field of the other side."""
        return 0

    def facing(self, model: Model, rows: Rows, field: int, other_field: int) -> np.ndarray:
        """Return the vectors by which a field of these rows meets a field of the other side."""
        return model.table.pooled(rows)[:, 0]

    def factor_credit(self, side: int) -> FactorCredit:
        """Return how to move the factors of this side's ids to their attributes."""
        return credit_summed


@dataclass(frozen=True)
class FactorTowers(Towers):
    """FM and FFM: `score = alone(query) + alone(document) + <the pairs across the sides>`."""

    @abstractmethod
    def across(self, model: Model, side: int, rows: Rows) -> np.ndarray:
        """Return one side's part in the pairs across the sides, with a first axis for the rows."""

    @abstractmethod
    def across_to_graph(self, model: Model, side: int, rows: GraphRows) -> list[Node]:
        """Return the columns of `across`, if it has any."""

    def vectors(self, models: list[Model], side: int, rows: Rows) -> np.ndarray:
        (model,) = models
        side_scores = model.raw_scores(rows, self.n_threads)
        if side == DOCUMENT:  # the query's score has the intercept already
            side_scores = side_scores - model.table.bias[0, WEIGHT]
        across = self.across(model, side, rows).reshape(rows.n_rows, -1)
        return np.hstack([across, bias_components(side, side_scores, 1)])

    def scores(self, models: list[Model], pairs: Pairs) -> np.ndarray:
        return models[0].raw_scores(pairs.joined(), self.n_threads).astype(float)

    def to_graph(self, models: list[Model], side: int, rows: GraphRows) -> Node:
        (model,) = models
        side_scores = model.raw_to_graph(rows)
        if side == DOCUMENT:
            side_scores = side_scores - model.table.bias[0, WEIGHT]
        ends = _bias_components_to_graph(side, side_scores, 1)
        return concatenate([*self.across_to_graph(model, side, rows), *ends], 1)

    def check(self, models: list[Model]) -> None:
        require(len(models) == 1 and not models[0].pooling, "towers")


@dataclass(frozen=True)
class FMTowers(FactorTowers):
    def across(self, model: Model, side: int, rows: Rows) -> np.ndarray:
        return model.table.pooled(rows)

    def across_to_graph(self, model: Model, side: int, rows: GraphRows) -> list[Node]:
        return [rows.dot(model.table.vectors[:, 0])]

    def side_effect(self, models: list[Model], attributes: Rows) -> float:
        """An id's vector also multiplies the sum of its attributes' vectors."""
        sums = models[0].table.pooled(attributes)
        return float(np.square(sums, dtype=float).sum() / len(sums))


@dataclass(frozen=True)
class FFMTowers(FactorTowers):
    """A side's vector has a block for each pair of a query's field and a document's."""

    def across(self, model: Model, side: int, rows: Rows) -> np.ndarray:
        others = self.fields[1 - side]
        strips = [model.table.pooled(rows, field)[:, others] for field in self.fields[side]]
        if not strips:
            return np.zeros((rows.n_rows, 0), np.float32)
        return np.stack(strips, axis=1 + side)  # so that the query's fields come first

    def across_to_graph(self, model: Model, side: int, rows: GraphRows) -> list[Node]:
        table = model.table
        others = self.fields[1 - side]
        if not len(others):
            return []
        strips = table.vectors[:, others].reshape(len(table.factors), -1)
        across = rows.by_field(strips, self.fields[side].tolist())
        if side == DOCUMENT:
            across = across.reshape(0, 0, len(others), table.n_factors).transpose(0, 2, 1, 3)
        return [across.flatten()]

    def strip_fields(self, side: int) -> np.ndarray:
        return self.fields[side]

    def slot(self, other_field: int) -> int:
        return other_field

    def facing(self, model: Model, rows: Rows, field: int, other_field: int) -> np.ndarray:
        return model.table.pooled(rows, field)[:, other_field]

    def factor_credit(self, side: int) -> FactorCredit:
        return partial(credit_by_field, np.setdiff1d(self.fields[1 - side], self.fields[side]))


@dataclass(frozen=True)
class CosineTowers(Towers):
    """DSSM: the cosine of the towers, each a sum of embeddings and then perhaps some layers.

    With a `bias_component` b, a query's vector ends in `(s, b)` and a document's in `(b, s)`, where
    `s` is that side's linear term. So a document can be good in itself, and a query of which little
    is known points at the good documents.
    """

    residual: bool  # the layers are added to the sum; or else tanh, layers and tanh follow it
    bias_component: float

    def raw_vectors(self, model: Model, side: int, rows: Rows, order: np.ndarray) -> np.ndarray:
        """Return the vectors before they are scaled to length 1."""
        assert model.pooling
        sums = model.pooling.inputs(model.table, rows, order)
        sums = sums if self.residual else np.tanh(sums)
        vectors = sums[:, : model.table.n_factors]
        for layers in model.dense_terms:
            outputs = layers.predict(sums)
            vectors = vectors + outputs if self.residual else np.tanh(outputs)
        if not self.bias_component:
            return vectors
        side_scores = Linear().scores(model.table, take(rows, order))
        return np.hstack([vectors, bias_components(side, side_scores, self.bias_component)])

    def vectors(self, models: list[Model], side: int, rows: Rows) -> np.ndarray:
        def unit_vectors(start: int) -> np.ndarray:
            order = np.arange(start, min(start + _ROWS_AT_ONCE, rows.n_rows))
            raw = self.raw_vectors(models[-side], side, rows, order)
            raw[~raw.any(axis=1), 0] = 1  # a row without features gets the first axis
            return raw / np.sqrt(np.einsum("ij,ij->i", raw, raw) + np.float32(1e-20))[:, None]

        starts = range(0, rows.n_rows, _ROWS_AT_ONCE)
        with ThreadPool(min(self.n_threads, len(starts) // 4 + 1)) as threads:
            return np.concatenate(threads.run([partial(unit_vectors, at) for at in starts]))

    def scores(self, models: list[Model], pairs: Pairs) -> np.ndarray:
        cosines = np.empty(len(pairs.queries))
        for start in range(0, len(cosines), _PAIRS_AT_ONCE):
            part = slice(start, start + _PAIRS_AT_ONCE)
            sides = []
            for side, codes in ((QUERY, pairs.queries[part]), (DOCUMENT, pairs.documents[part])):
                chosen, places = np.unique(codes, return_inverse=True)
                sides.append(self.vectors(models, side, take(pairs.rows[side], chosen))[places])
            cosines[part] = np.einsum("ij,ij->i", *sides)
        return cosines.clip(-1, 1)

    def to_graph(self, models: list[Model], side: int, rows: GraphRows) -> Node:
        model = models[-side]
        assert model.pooling
        sums = model.pooling.to_graph(model.table, rows)
        sums = sums if self.residual else sums.apply("Tanh")
        width = model.table.n_factors
        vectors = sums.slice(0, width, axis=1)
        for layers in model.dense_terms:
            outputs = layers.to_graph(sums)
            width = layers.n_outputs
            vectors = vectors + outputs if self.residual else outputs.apply("Tanh")
        if self.bias_component:
            side_scores = Linear().to_graph(model.table, rows)
            ends = _bias_components_to_graph(side, side_scores, self.bias_component)
            vectors = concatenate([vectors, *ends], 1)
            width += 2
        first_axis = np.arange(width) == 0
        empty = vectors.apply("Abs").sum(1, keepdims=True) <= 0
        vectors = vectors + empty.astype(np.float32) * first_axis
        return vectors / ((vectors * vectors).sum(1, keepdims=True) + 1e-20).apply("Sqrt")

    def check(self, models: list[Model]) -> None:
        require(len(models) <= 2, "towers")
        for model in models:
            table = model.table
            require(model.pooling and len(model.pooling.live) == table.factors.shape[1], "towers")
            require(len(model.dense_terms) <= 1, "towers")
            for layers in model.dense_terms:
                require(not self.residual or layers.n_outputs == table.n_factors, "towers")

    def layout(self, model: Model, side: int, gamma: float) -> Layout:
        layout = super().layout(model, side, gamma)
        if model.dense_terms and not self.residual:
            outputs = model.dense_terms[0].layout.outputs
            width = int(padded(outputs.stop - outputs.start, PANEL))
            layout = layout._replace(in_series=True, width=width)
        radius = np.float32(gamma**0.5)  # so that an inner product is gamma times the cosine
        return layout._replace(bias_component=np.float32(self.bias_component), radius=radius)

    def catalogue_weight(self, consumed: float) -> float:
        """DSSM is for searching, so it ranks the catalogue whatever the log holds."""
        return 1.0

    def shared_fields(self, space: FeatureSpace) -> np.ndarray:
        return shared_content(space, self.fields)

    def matched_fields(self, space: FeatureSpace) -> np.ndarray:
        return self.shared_fields(space) & (self.bias_component == 0)


def towers_of(
    model: Model,
    fields: tuple[np.ndarray, np.ndarray],
    n_threads: int,
    residual: bool,
    bias_component: float,
) -> Towers:
    """Return the towers that read this kind of model."""
    if not model.row_term.has_pairs:
        return CosineTowers(fields, n_threads, residual, bias_component)
    if model.row_term.works_by_field:
        return FFMTowers(fields, n_threads)
    return FMTowers(fields, n_threads)
