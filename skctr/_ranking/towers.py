"""How each ranker turns one side's rows into vectors whose inner product is the score."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._kernels.factors.optimisers import WEIGHT
from .._kernels.rows import Rows, take
from .._models.linear import Linear
from .._models.model import Model
from .._onnx.graph import GraphRows, Node, concatenate
from .._support.threads import ThreadPool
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
    fields: tuple[np.ndarray, np.ndarray]  # of the query and of the document
    n_threads: int

    @abstractmethod
    def vectors(self, models: list[Model], side: int, rows: Rows) -> np.ndarray:
        """Return a float32 vector for each row of one side."""

    @abstractmethod
    def scores(self, models: list[Model], pairs: Pairs) -> np.ndarray:
        """Return the score of each pair."""

    @abstractmethod
    def to_graph(self, models: list[Model], side: int, rows: GraphRows) -> Node:
        """Return `vectors` in an ONNX graph."""


@dataclass(frozen=True)
class FactorTowers(Towers):
    """FM and FFM: `score = alone(query) + alone(document) + <the pairs across the sides>`."""

    def vectors(self, models: list[Model], side: int, rows: Rows) -> np.ndarray:
        (model,) = models
        table = model.table
        side_scores = model.raw_scores(rows, self.n_threads)
        if side == DOCUMENT:  # the query's score has the intercept already
            side_scores = side_scores - table.bias[0, WEIGHT]
        if model.row_term.works_by_field:
            others = self.fields[1 - side]
            strips = [table.pooled(rows, field)[:, others] for field in self.fields[side]]
            across = np.stack(strips, 1 + side) if strips else np.zeros((rows.n_rows, 0), "f4")
        else:
            across = table.pooled(rows)
        return np.hstack([across.reshape(rows.n_rows, -1), bias_components(side, side_scores, 1)])

    def scores(self, models: list[Model], pairs: Pairs) -> np.ndarray:
        return models[0].raw_scores(pairs.joined(), self.n_threads).astype(float)

    def to_graph(self, models: list[Model], side: int, rows: GraphRows) -> Node:
        (model,) = models
        table = model.table
        side_scores = model.raw_to_graph(rows)
        if side == DOCUMENT:
            side_scores = side_scores - table.bias[0, WEIGHT]
        ends = _bias_components_to_graph(side, side_scores, 1)
        if not model.row_term.works_by_field:
            return concatenate([rows.dot(table.vectors[:, 0]), *ends], 1)
        others = self.fields[1 - side]
        if not len(others):
            return concatenate(ends, 1)
        strips = table.vectors[:, others].reshape(len(table.factors), -1)
        across = rows.by_field(strips, self.fields[side].tolist())
        if side == DOCUMENT:  # so that the query's fields come first on both sides
            across = across.reshape(0, 0, len(others), table.n_factors).transpose(0, 2, 1, 3)
        return concatenate([across.flatten(), *ends], 1)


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
