"""What the later stages add to one score of the first."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .._encoding.cross_search import MOST_MEMBERS
from .._kernels.boosting.views import look_up_cells
from .._support.documents import Document
from .._support.validation import require, require_array
from .trees import Trees
from .views import Readings, Views

# The trees' inputs: the first score, the score with the crosses (twice, so that it is tried more
# often), each cross's count class, mean and effect, and the numbers.
N_SCORES = 3
COUNT, MEAN, EFFECT = range(3)


class CellTable(NamedTuple):
    """The cells of several crosses, end to end. See `look_up_cells`."""

    members: np.ndarray  # int64 (n_crosses, MOST_MEMBERS)
    starts: np.ndarray  # int64 (n_crosses + 1,)
    keys: np.ndarray  # int64 (n_cells,)
    statistics: np.ndarray  # int8 (n_cells, 2): the count class and the rounded mean
    effects: np.ndarray  # float32 (n_cells,)

    @classmethod
    def from_document(cls, document: Document, n_views: int) -> Self:
        table = cls(*(document[name] for name in _TABLE_KEYS))
        require_array(table.members, np.int64, (None, MOST_MEMBERS), "crosses")
        n_crosses, n_cells = len(table.members), len(table.keys)
        require((n_views + np.arange(n_crosses) > table.members.T).all(), "crosses")
        require((table.members[:, 0] >= 0).all(), "crosses")
        require_array(table.starts, np.int64, (n_crosses + 1,), "cells")
        require(((table.starts >= 0) & (table.starts <= n_cells)).all(), "cells")
        require((np.diff(table.starts) > 0).all(), "cells")
        require_array(table.keys, np.int64, (n_cells,), "keys of the cells")
        require_array(table.statistics, np.int8, (n_cells, 2), "statistics")
        require_array(table.effects, np.float32, (n_cells,), "effects")
        return table


_TABLE_KEYS = "members", "cell_starts", "cell_keys", "statistics", "effects"


@dataclass
class Correction:
    """`corrected = centre + shrinkage * (score + effects - centre) + trees`."""

    table: CellTable
    gains: np.ndarray  # float64 (n_crosses,): 0 for a cross that has no effects
    trees: Trees
    centre: float
    shrinkage: float

    def inputs(self, views: Views, readings: Readings, scores: np.ndarray) -> np.ndarray:
        """Return what the trees read, as float32 (n_inputs, n_rows)."""
        n_crosses, n_rows = len(self.gains), len(scores)
        inputs = np.empty((N_SCORES + 3 * n_crosses + views.n_numbers, n_rows), np.float32)
        found = inputs[N_SCORES : N_SCORES + 3 * n_crosses].reshape(n_crosses, 3, n_rows)
        scratch = np.empty((2, n_rows), np.int64)
        look_up_cells(*readings, views.sources, views.edges, *self.table, scratch, found)
        inputs[0], inputs[N_SCORES + 3 * n_crosses :] = scores, readings.numbers
        inputs[1:N_SCORES] = scores + found[:, EFFECT].sum(axis=0, dtype=float)
        return inputs

    def __call__(self, views: Views, readings: Readings, scores: np.ndarray) -> np.ndarray:
        """Return what to add to the scores."""
        if self.is_empty:
            return np.zeros(len(scores))
        inputs = self.inputs(views, readings, scores)
        changes = self.centre + self.shrinkage * (inputs[1].astype(float) - self.centre) - scores
        self.trees.add_to(changes, inputs)
        return changes

    def explain(self, views: Views, readings: Readings, scores: np.ndarray) -> np.ndarray:
        """Split the changes by input, up to a constant, as (n_inputs, n_rows)."""
        inputs = self.inputs(views, readings, scores)
        parts = self.trees.explain(inputs)
        effects = slice(N_SCORES + EFFECT, N_SCORES + 3 * len(self.gains), 3)
        parts[effects] += self.shrinkage * inputs[effects]
        parts[0] += (self.shrinkage - 1) * (scores - self.centre)
        return parts

    def sources(self, views: Views, fields: np.ndarray, n_fields: int) -> np.ndarray:
        """Return each field's share in each input after the scores. Members share equally."""

        def alone(features: np.ndarray) -> list[np.ndarray]:
            return list(fields[features][:, None] == np.arange(n_fields))

        shares = alone(views.features)
        for cross in range(len(self.gains)):
            shares.append(np.mean([shares[view] for view in self.members_of(cross)], axis=0))
        crosses = [own for own in shares[len(views) :] for _ in range(3)]
        return np.reshape(crosses + alone(views.examples[1]), (-1, n_fields))

    @cached_property
    def is_empty(self) -> bool:
        return not (len(self.trees) or len(self.gains))

    def members_of(self, cross: int) -> list[int]:
        return [view for view in self.table.members[cross].tolist() if view >= 0]

    def found(self, view_names: list[str]) -> dict[tuple[str, ...], float]:
        """Return the gain of each cross that has effects, by the names of its members."""
        names, gains = list(view_names), {}
        for cross, gain in enumerate(self.gains.tolist()):
            members = tuple(names[view] for view in self.members_of(cross))
            names.append(f"count({', '.join(members)})")
            gains[members] = gain
        return {members: gain for members, gain in gains.items() if gain}

    def to_document(self) -> Document:
        return {
            **dict(zip(_TABLE_KEYS, self.table, strict=True)),
            "gains": self.gains,
            "trees": self.trees.to_document(),
            "centre": self.centre,
            "shrinkage": self.shrinkage,
        }

    @classmethod
    def from_document(cls, document: Document, views: Views) -> Self:
        table = CellTable.from_document(document, len(views))
        require_array(document["gains"], np.float64, (len(table.members),), "gains")
        n_inputs = N_SCORES + 3 * len(table.members) + views.n_numbers
        trees = Trees.from_document(document["trees"], n_inputs)
        centre, shrinkage = float(document["centre"]), float(document["shrinkage"])
        return cls(table, document["gains"], trees, centre, shrinkage)
