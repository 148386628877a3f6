"""The input of the dense terms: each field's `sum_i x_i v_i`, side by side."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._kernels.networks.batches import add_dense_scores
from .._kernels.networks.pooling import Wiring, pool
from .._kernels.rows import Rows
from .._kernels.vectors import padded
from .._onnx.graph import GraphRows, Node, concatenate
from .._support.documents import Document
from .._support.validation import require, require_array
from .fm import FM
from .layers import scoring_tape
from .table import ParameterTable
from .term import DenseTerm

_TILE_ROWS = 64  # few enough to stay in cache


@dataclass
class Pooling:
    wiring: Wiring
    live: np.ndarray  # bool (n_inputs,): false for the inputs that are padding

    @classmethod
    def side_by_side(
        cls,
        n_fields: int,
        n_factors: int,
        embedded: list[int],
        quantiles: list[tuple[np.ndarray, np.ndarray]],
    ) -> "Pooling":
        """Lay out these fields' embeddings, then an input for each `(features, levels)`."""
        width = padded(n_factors)
        places = np.full(n_fields, -1)
        places[embedded] = width * np.arange(len(embedded))
        n_levels = max((features.max() + 1 for features, _ in quantiles), default=0)
        wiring = Wiring(places, np.full(n_levels, -1), np.zeros(n_levels, np.float32))
        for place, (features, levels) in enumerate(quantiles, width * len(embedded)):
            wiring.level_places[features] = place
            wiring.levels[features] = levels
        live = np.tile(np.arange(width) < n_factors, len(embedded))
        return cls(wiring, np.append(live, np.ones(len(quantiles), bool)))

    @classmethod
    def summed(cls, n_fields: int, n_factors: int) -> "Pooling":
        """Add up the embeddings of all the fields."""
        wiring = Wiring(
            np.zeros(n_fields, np.int64), np.zeros(0, np.int64), np.zeros(0, np.float32)
        )
        return cls(wiring, np.arange(padded(n_factors)) < n_factors)

    def inputs(self, table: ParameterTable, rows: Rows, order: np.ndarray) -> np.ndarray:
        inputs = np.zeros((len(order), len(self.live)), np.float32)
        pool(FM().kernel(table), self.wiring, rows, order, inputs)
        return inputs

    def add_scores(
        self,
        table: ParameterTable,
        terms: list[DenseTerm],
        rows: Rows,
        order: np.ndarray,
        scores: np.ndarray,
    ) -> None:
        """Add the terms' score of row `order[i]` to `scores[i]`."""
        capacity = min(len(order), _TILE_ROWS)
        layers = tuple(term.scoring_kernel(capacity) for term in terms)
        inputs = scoring_tape(capacity, len(self.live))
        add_dense_scores(FM().kernel(table), self.wiring, layers, rows, order, inputs, scores)

    def take(self, features: np.ndarray) -> "Pooling":
        """Return the pooling for a table of these features, numbered from 0."""
        places, level_places, levels = self.wiring
        n_wired = np.flatnonzero(features < len(levels)).max(initial=-1) + 1
        sources = np.minimum(features[:n_wired], len(levels))  # the last stands for no input
        level_places = np.append(level_places, -1)[sources]
        levels = np.append(levels, np.float32(0))[sources]
        return replace(self, wiring=Wiring(places, level_places, levels))

    def add_fields(self, n_fields: int) -> None:
        """Leave later fields, which are crosses, out of the input."""
        places = self.wiring.places
        places = np.pad(places, (0, n_fields - len(places)), constant_values=-1)
        self.wiring = self.wiring._replace(places=places)

    def owners(self, table: ParameterTable, fields: np.ndarray) -> np.ndarray:
        """Return (n_inputs, n_fields), with a 1 where an input comes from a field."""
        places, level_places, _ = self.wiring
        owners = np.zeros((len(self.live), table.n_fields), np.float32)
        for field in np.flatnonzero(places >= 0):
            owners[places[field] : places[field] + table.factors.shape[1], field] = 1
        knots = np.flatnonzero(level_places >= 0)
        owners[level_places[knots], fields[knots]] = 1
        return owners

    def to_graph(self, table: ParameterTable, rows: GraphRows) -> Node:
        """Return what `inputs` does."""
        places, level_places, levels = self.wiring
        starts = np.unique(places[places >= 0])
        fields = [np.flatnonzero(places == start) for start in starts]
        sums = [rows.by_field(table.factors, fields).flatten()]
        targets = (starts[:, None] + np.arange(table.factors.shape[1])).ravel().tolist()
        by_feature = np.pad(levels, (0, len(rows.fields) - len(levels)))[:, None]
        for place in np.unique(level_places[level_places >= 0]):
            field = rows.fields[np.argmax(level_places == place)]
            sums.append(rows.of_fields([field]).dot(by_feature))
            targets.append(place)
        # An input that nothing feeds takes a column of zeros at the end.
        sources = np.full(len(self.live), len(targets))
        sources[targets] = np.arange(len(targets))
        return concatenate(sums, 1).apply("Pad", [0, 0, 0, 1]).take(sources, 1)

    def to_document(self) -> Document:
        places, level_places, levels = self.wiring
        return {"places": places, "level_places": level_places, "levels": levels, "live": self.live}

    @classmethod
    def from_document(cls, document: Document, table: ParameterTable) -> Self:
        places, level_places, levels, live = (
            document[key] for key in ("places", "level_places", "levels", "live")
        )
        require_array(places, np.int64, (table.n_fields,), "pooling")
        require_array(levels, np.float32, (None,), "pooling")
        require_array(level_places, np.int64, levels.shape, "pooling")
        require_array(live, bool, (None,), "pooling")
        width = padded(table.n_factors)
        require(0 < width == table.factors.shape[1], "pooling")
        require(len(levels) <= len(table.factors), "pooling")
        require((places <= len(live) - width).all() and (level_places < len(live)).all(), "pooling")
        return cls(Wiring(places, level_places, levels), live)
