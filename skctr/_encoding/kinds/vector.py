"""Pretrained embeddings, and other lists of numbers of one length."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._input.keys import KeyedCells, offsets_of
from ..._input.table import Table
from ..._kernels.encoding.keys import NOT_FOUND
from ..._kernels.rows import Rows, join, keep_entries
from ..._onnx.graph import Graph, GraphEntries, Node
from ..._schema import thresholds
from ..._schema.vectors import read_vectors, vector_matrix
from ..._support.validation import require, require_array
from .. import constants
from ..counts import ValueCounts, count_values
from ..curve import NO_FEATURE
from ..graph_steps import Feed, levels_of
from ..space import LINE, Description
from ..vocabulary import Reservations, Vocabulary
from .field import LARGEST_VALUE, Field

_PLACES = 4096  # along each side of a grid, which has its centre in the middle


def _without_wild(matrix: np.ndarray) -> np.ma.MaskedArray:
    """Mask gaps, and the rare values so far out that they would set a component's scale."""
    masked = np.ma.masked_invalid(matrix)
    low, high = np.quantile(masked.filled(0), [0.02, 0.98], axis=0)
    reach = np.where(high > low, 10 * (high - low), np.inf)
    return np.ma.masked_where((matrix < low - reach) | (matrix > high + reach), masked)


@dataclass(frozen=True, eq=False, kw_only=True)
class VectorField(Field):
    """A feature for each component, with the value `clip((x - centre) * scale, -limit, limit)`.

    A missing component is at its centre, and a missing vector has the unknown feature.
    A pair, such as a latitude and a longitude, seldom acts along a line. So it also gets a feature
    for the square that it lies in, on each of a few grids.
    """

    centres: np.ndarray
    scales: np.ndarray
    limit: float = LARGEST_VALUE
    separator: str = ""
    first: int = NO_FEATURE
    sides: tuple[float, ...] = ()  # of each grid's squares, in the units of the values

    @classmethod
    def fit(cls, matrix: np.ndarray, keep_angles: bool, **common: Any) -> Self:
        """Standardise each component, or with `keep_angles` scale them all alike."""
        matrix = _without_wild(matrix)
        width = matrix.shape[1]
        if keep_angles or len(matrix) < 20:
            centres = np.zeros(width)
            squares = np.full(width, np.mean(matrix.filled(0) ** 2))
        else:
            centres = matrix.mean(axis=0).filled(0)
            squares = matrix.var(axis=0).filled(0)
        size = (constants.VECTOR_SQUARED_NORM / width) ** 0.5
        varies = squares > 1e-12 * squares.max()
        scales = size / np.sqrt(np.where(varies, squares, squares.max() or 1))
        n_deviations = constants.WILD_COMPONENT
        if keep_angles:  # one component may hold the whole length
            n_deviations = max(n_deviations, width**0.5)
        limit = size * n_deviations
        sides = thresholds.SQUARE_SIDES if width == 2 and not keep_angles else ()
        sides = tuple(size * side for side in sides)
        return cls(centres=centres, scales=scales, limit=limit, sides=sides, **common)

    def parse(self, cells: KeyedCells) -> KeyedCells:
        matrix, present = vector_matrix(read_vectors(cells, self.separator), len(self.scales))
        offsets = offsets_of(present) * len(self.scales)
        return KeyedCells("number", matrix.ravel(), cells.texts, offsets)

    def _scaled(self, matrix: np.ndarray) -> np.ndarray:
        scaled = matrix - self.centres
        scaled *= self.scales
        scaled[np.isnan(scaled)] = 0
        return scaled.clip(-self.limit, self.limit, scaled)

    def _squares(self, pairs: np.ndarray) -> np.ndarray:
        """Return the key of each scaled pair's square on each grid."""
        places = np.floor(pairs[:, :, None] / self.sides) + _PLACES // 2
        return (np.arange(len(self.sides)) * _PLACES + places[:, 0]) * _PLACES + places[:, 1]

    def _square_label(self, key: float) -> str:
        grid, *places = np.unravel_index(int(key), (len(self.sides), _PLACES, _PLACES))
        side = self.sides[grid]
        middles = (np.array(places) - _PLACES // 2 + 0.5) * side / self.scales + self.centres
        reaches = side / 2 / self.scales
        return f"({middles[0]:.7g}±{reaches[0]:.2g}, {middles[1]:.7g}±{reaches[1]:.2g})"

    def count(self, cells: KeyedCells, min_count: int) -> list[ValueCounts]:
        keys = self._squares(self._scaled(vector_matrix(cells, 2)[0])).ravel()
        squares = KeyedCells("parts", keys, lambda at: list(map(self._square_label, keys[at])))
        return [count_values(self.group, squares, max(min_count, thresholds.SQUARE_ROWS))]

    def encode(self, cells: KeyedCells, vocabulary: Vocabulary) -> Rows:
        width = len(self.scales)
        matrix, present = vector_matrix(cells, width)
        scaled = self._scaled(matrix)
        values = scaled.astype(np.float32).ravel()
        features = np.tile(np.arange(self.first, self.first + width, dtype=np.uint32), len(matrix))
        if not present.all():
            gaps = np.cumsum(present)[~present] * width
            features = np.insert(features, gaps, self.unknown)
            values = np.insert(values, gaps, 1)
        offsets = offsets_of(np.where(present, width, 1))
        rows = Rows(offsets, features, values, vocabulary.fields)
        if not self.sides:
            return rows
        found = vocabulary.find(self.group, self._squares(scaled).ravel())
        offsets = offsets_of(present) * len(self.sides)
        values = np.full(len(found), len(self.sides) ** -0.5, np.float32)
        squares = Rows(offsets, found, values, vocabulary.fields)
        return join([rows, keep_entries(squares, found != NOT_FOUND)])

    def with_features(self, reservations: Reservations) -> Self:
        field = super().with_features(reservations)
        if self.first != NO_FEATURE:
            return field
        labels = [f"[{component}]" for component in range(len(self.scales))]
        return replace(field, first=int(reservations.take(self.group, labels)[0]))

    def reserved_features(self) -> list[int]:
        return [*super().reserved_features(), self.first, self.first + len(self.scales) - 1]

    def describe(self, described: Description) -> None:
        described.mark(self.first + np.arange(len(self.scales)), LINE)
        if self.sides:
            described.numbers[described.numbered(self.group)] = np.nan

    def numbers(self, cells: KeyedCells) -> np.ndarray:
        matrix, present = vector_matrix(cells, len(self.scales))
        numbers = np.full((len(present), len(self.scales)), np.nan)
        numbers[present] = np.where(np.isinf(matrix), np.nan, matrix)
        return numbers

    @property
    def counted(self) -> bool:
        return bool(self.sides)

    @property
    def shared_as(self) -> Any:
        return len(self.scales)

    def to_graph(
        self, graph: Graph, vocabulary: Vocabulary, names: list[str]
    ) -> list[GraphEntries]:
        width = len(self.scales)
        vectors = graph.input(self.name, float, (width,), "A vector, or all NaN if it is missing.")
        gaps = vectors.isnan()
        values = ((vectors - self.centres) * self.scales).clip(-self.limit, self.limit)
        missing = gaps.astype(np.float32).sum(1, keepdims=True) >= width
        entries = [
            GraphEntries(
                self.group, self.first + np.arange(width), gaps.where(0, values.astype(np.float32))
            ),
            GraphEntries(self.group, np.array([self.unknown]), missing.astype(np.float32)),
        ]
        if self.sides:
            entries.append(self._squares_to_graph(gaps.where(0, values), ~missing, vocabulary))
        return entries

    def _squares_to_graph(self, pairs: Node, present: Node, vocabulary: Vocabulary) -> GraphEntries:
        first, second = (
            (pairs.slice(at, at + 1, axis=1) / np.array(self.sides)).apply("Floor") + _PLACES // 2
            for at in (0, 1)
        )
        keys = (first + np.arange(len(self.sides)) * _PLACES) * _PLACES + second
        squares = levels_of(self.group, vocabulary)
        features = keys.look_up(vocabulary.keys[squares], squares, -1)
        values = (present & (features >= 0)).where(len(self.sides) ** -0.5, 0, np.float32)
        return GraphEntries(self.group, features.maximum(self.unknown), values)

    def feed(self, table: Table) -> Feed:
        matrix, present = vector_matrix(self.read(table), len(self.scales))
        vectors = np.full((len(present), len(self.scales)), np.nan)
        vectors[present] = np.where(np.isnan(matrix), self.centres, matrix)
        return {self.name: vectors}

    def to_document(self) -> dict[str, Any]:
        return super().to_document() | {
            "centres": self.centres,
            "scales": self.scales,
            "limit": self.limit,
            "sides": list(self.sides),
            "separator": self.separator,
            "first": self.first,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any], **attributes: Any) -> Self:
        arrays = {name: document[name] for name in ("centres", "scales")}
        for name, array in arrays.items():
            require_array(array, np.float64, (len(arrays["scales"]),), name)
        first = document["first"]
        separator = str(document["separator"])
        require(
            type(first) is int and len(arrays["scales"]) and len(separator.encode()) < 2, "vector"
        )
        limit = float(document["limit"])
        sides = tuple(map(float, document.get("sides", ())))
        fit_the_grid = all(0 < 2 * limit < side * _PLACES for side in sides)
        require(not sides or (len(arrays["scales"]) == 2 and fit_the_grid), "squares")
        return super().from_document(
            document, **arrays, limit=limit, sides=sides, separator=separator, first=first
        )
