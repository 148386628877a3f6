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

_ROWS_AT_ONCE, _PAIRS_AT_ONCE = 256, 2**16  # so that the vectors take bounded memory


def own_components(side: int, own: np.ndarray, anchor: float) -> np.ndarray:
    """Return the last two components, by which each side's own score enters the product."""
    ends = np.full((len(own), 2), anchor, np.float32)
    ends[:, side] = own
    return ends


def _ends_to_graph(side: int, own: Node, anchor: float) -> list[Node]:
    return [own, own.full_like(anchor, np.float32)][:: 1 - 2 * side]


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
    """FM and FFM: `score = own(query) + own(document) + <the pairs across the sides>`."""

    def vectors(self, models: list[Model], side: int, rows: Rows) -> np.ndarray:
        (model,), table = models, models[0].table
        own = model.raw_scores(rows, self.n_threads) - side * table.bias[0, WEIGHT]
        if model.row_term.works_by_field:
            others = self.fields[1 - side]
            strips = [table.pooled(rows, field)[:, others] for field in self.fields[side]]
            across = np.stack(strips, 1 + side) if strips else np.zeros((rows.n_rows, 0), "f4")
        else:
            across = table.pooled(rows)
        return np.hstack([across.reshape(rows.n_rows, -1), own_components(side, own, 1)])

    def scores(self, models: list[Model], pairs: Pairs) -> np.ndarray:
        return models[0].raw_scores(pairs.joined(), self.n_threads).astype(float)

    def to_graph(self, models: list[Model], side: int, rows: GraphRows) -> Node:
        (model,), table = models, models[0].table
        ends = _ends_to_graph(side, model.raw_to_graph(rows) - side * table.bias[0, WEIGHT], 1)
        if not model.row_term.works_by_field:
            return concatenate([rows.dot(table.vectors[:, 0]), *ends], 1)
        if not len(others := self.fields[1 - side]):
            return concatenate(ends, 1)
        strips = table.vectors[:, others].reshape(len(table.factors), -1)
        across = rows.by_field(strips, self.fields[side].tolist())
        if side == DOCUMENT:  # so that the query's fields come first on both sides
            across = across.reshape(0, 0, len(others), table.n_factors).transpose(0, 2, 1, 3)
        return concatenate([across.flatten(), *ends], 1)


@dataclass(frozen=True)
class CosineTowers(Towers):
    """DSSM: the cosine of the towers, each a sum of embeddings and then perhaps some layers.

    With an `anchor`, a query's vector ends in `(own, anchor)` and a document's in `(anchor, own)`,
    where `own` is that side's linear term. So a document can be good in itself, and a query of
    which little is known points at the good documents.
    """

    residual: bool  # the layers are added to the sum; or else tanh, layers and tanh follow it
    anchor: float

    def raw_vectors(self, model: Model, side: int, rows: Rows, order: np.ndarray) -> np.ndarray:
        """Return the vectors before they are scaled to length 1."""
        assert model.pooling
        sums = model.pooling.inputs(model.table, rows, order)
        sums = sums if self.residual else np.tanh(sums)
        vectors = sums[:, : model.table.n_factors]
        for layers in model.dense_terms:
            outputs = layers.predict(sums)
            vectors = vectors + outputs if self.residual else np.tanh(outputs)
        if not self.anchor:
            return vectors
        own = Linear().scores(model.table, take(rows, order))
        return np.hstack([vectors, own_components(side, own, self.anchor)])

    def vectors(self, models: list[Model], side: int, rows: Rows) -> np.ndarray:
        def unit_vectors(start: int) -> np.ndarray:
            order = np.arange(start, min(start + _ROWS_AT_ONCE, rows.n_rows))
            raw = self.raw_vectors(models[-side], side, rows, order)
            raw[:, 0] += ~raw.any(axis=1)  # a row without features gets the first axis
            return raw / np.sqrt(np.einsum("ij,ij->i", raw, raw) + np.float32(1e-20))[:, None]

        starts = range(0, rows.n_rows, _ROWS_AT_ONCE)
        with ThreadPool(min(self.n_threads, len(starts) // 4 + 1)) as threads:
            return np.concatenate(threads.run([partial(unit_vectors, at) for at in starts]))

    def scores(self, models: list[Model], pairs: Pairs) -> np.ndarray:
        cosines = np.empty(len(pairs.queries))
        for start in range(0, len(cosines), _PAIRS_AT_ONCE):
            part, sides = slice(start, start + _PAIRS_AT_ONCE), []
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
        vectors = sums.slice(0, width := model.table.n_factors, axis=1)
        for layers in model.dense_terms:
            outputs, width = layers.to_graph(sums), layers.n_outputs
            vectors = vectors + outputs if self.residual else outputs.apply("Tanh")
        if self.anchor:
            own = Linear().to_graph(model.table, rows)
            vectors = concatenate([vectors, *_ends_to_graph(side, own, self.anchor)], 1)
        first_axis = np.arange(width + 2 * bool(self.anchor)) == 0
        empty = vectors.apply("Abs").sum(1, keepdims=True) <= 0
        vectors = vectors + empty.astype(np.float32) * first_axis
        return vectors / ((vectors * vectors).sum(1, keepdims=True) + 1e-20).apply("Sqrt")
