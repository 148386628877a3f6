"""The input of the dense terms: each field's `sum_i x_i v_i`, side by side."""

from dataclasses import dataclass, replace

import numpy as np

from .._kernels.batches import add_dense_scores
from .._kernels.pooling import Wiring, pool
from .._kernels.rows import Rows
from .._kernels.vectors import padded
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
        width, places = padded(n_factors), np.full(n_fields, -1)
        places[embedded] = width * np.arange(len(embedded))
        n_levels = max((features.max() + 1 for features, _ in quantiles), default=0)
        wiring = Wiring(places, np.full(n_levels, -1), np.zeros(n_levels, np.float32))
        for place, (features, levels) in enumerate(quantiles, width * len(embedded)):
            wiring.level_places[features], wiring.levels[features] = place, levels
        live = np.tile(np.arange(width) < n_factors, len(embedded))
        return cls(wiring, np.append(live, np.ones(len(quantiles), bool)))

    def inputs(self, table: ParameterTable, rows: Rows, order: np.ndarray) -> np.ndarray:
        inputs = np.zeros((len(order), len(self.live)), np.float32)
        pool(FM().kernel(table), self.wiring, rows, order, None, inputs)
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
        """Return the pooling for a table of only these rising features."""
        places, level_places, levels = self.wiring
        own = features[features < len(levels)]
        return replace(self, wiring=Wiring(places, level_places[own], levels[own]))

    def add_fields(self, n_fields: int) -> None:
        """Leave later fields, which are crosses, out of the input."""
        places = self.wiring.places
        places = np.pad(places, (0, n_fields - len(places)), constant_values=-1)
        self.wiring = self.wiring._replace(places=places)
