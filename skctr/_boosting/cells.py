"""What the later stages store of each cross: a count, means and effects for each of its cells."""

from typing import NamedTuple, Self

import numpy as np

from .._encoding.cross_search import MOST_MEMBERS, Members
from .._kernels.boosting.crosses import FIRST_SUM, TRIALS, WEIGHT, count_classes
from .._support.documents import Document
from .._support.validation import require, require_array
from . import constants


class StoredCross(NamedTuple):
    """One cross, with all that `partial_fit` needs to add rows to it."""

    members: Members
    keys: np.ndarray  # int64 (n_cells,), rising
    totals: np.ndarray  # float32 (n_cells, 2 + n_models): trials, weight, summed centred targets
    effects: np.ndarray  # float32 (n_cells, n_models)
    rare_count: float  # a cell with no more trials than this counts as unseen
    mean_steps: np.ndarray  # float64 (n_models,): what the means are rounded to
    precisions: np.ndarray  # float64 (n_models,): of the effects' priors; empty for no effects

    def statistics(self) -> np.ndarray:
        """Return each cell's count class and rounded means, as int8 (n_cells, 1 + n_models)."""
        means = self.totals[:, FIRST_SUM:] / (self.totals[:, [WEIGHT]] + constants.MEAN_SMOOTHING)
        classes = count_classes(self.totals[:, TRIALS]).astype(np.int8)
        return np.column_stack([classes, rounded(means, self.mean_steps)])

    def without_rare_cells(self) -> Self:
        kept = self.totals[:, TRIALS] > self.rare_count
        return self._replace(
            keys=self.keys[kept], totals=self.totals[kept], effects=self.effects[kept]
        )

    def to_document(self) -> Document:
        """Return what is not in the `CellTable` too."""
        names = "totals", "rare_count", "mean_steps", "precisions"
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_document(cls, document: Document, table: "CellTable", cross: int) -> Self:
        cells = slice(*table.starts[cross : cross + 2])
        effects = table.effects[cells]
        n_cells, n_models = effects.shape
        require_array(document["totals"], np.float32, (n_cells, 2 + n_models), "totals")
        require_array(document["mean_steps"], np.float64, (n_models,), "steps of the means")
        require_array(document["precisions"], np.float64, (None,), "precisions")
        require(len(document["precisions"]) in (0, n_models), "precisions")
        return cls(
            table.members_of(cross),
            table.keys[cells],
            document["totals"],
            effects,
            float(document["rare_count"]),
            document["mean_steps"],
            document["precisions"],
        )


def rounded(means: np.ndarray, steps: np.ndarray | float) -> np.ndarray:
    return np.rint(means / steps).clip(-127, 127).astype(np.int8)


class CellTable(NamedTuple):
    """The cells of several crosses, end to end, as `look_up_cells` reads them."""

    members: np.ndarray  # int64 (n_crosses, MOST_MEMBERS), padded with -1
    starts: np.ndarray  # int64 (n_crosses + 1,)
    keys: np.ndarray  # int64 (n_cells,)
    statistics: np.ndarray  # int8 (n_cells, 1 + n_models)
    effects: np.ndarray  # float32 (n_cells, n_models)

    @classmethod
    def of(cls, crosses: list[StoredCross], n_models: int) -> Self:
        members = np.full((len(crosses), MOST_MEMBERS), -1)
        starts = np.cumsum([0, *(len(cross.keys) for cross in crosses)])
        keys = np.empty(starts[-1], np.int64)
        statistics = np.empty((starts[-1], 1 + n_models), np.int8)
        effects = np.empty((starts[-1], n_models), np.float32)
        for place, cross in enumerate(crosses):
            cells = slice(starts[place], starts[place + 1])
            members[place, : len(cross.members)] = cross.members
            keys[cells] = cross.keys
            statistics[cells] = cross.statistics()
            effects[cells] = cross.effects
        return cls(members, starts, keys, statistics, effects)

    def members_of(self, cross: int) -> Members:
        return tuple(view for view in self.members[cross].tolist() if view >= 0)

    def to_document(self) -> Document:
        return {
            "members": self.members,
            "cell_starts": self.starts,
            "cell_keys": self.keys,
            "statistics": self.statistics,
            "effects": self.effects,
        }

    @classmethod
    def from_document(cls, document: Document, n_views: int, n_models: int) -> Self:
        names = "members", "cell_starts", "cell_keys", "statistics", "effects"
        table = cls(*(document[name] for name in names))
        require_array(table.members, np.int64, (None, MOST_MEMBERS), "crosses")
        n_crosses = len(table.members)
        require((n_views + np.arange(n_crosses) > table.members.T).all(), "crosses")
        require((table.members[:, 0] >= 0).all(), "crosses")

        require_array(table.keys, np.int64, (None,), "keys of the cells")
        n_cells = len(table.keys)
        require_array(table.starts, np.int64, (n_crosses + 1,), "cells")
        require(((table.starts >= 0) & (table.starts <= n_cells)).all(), "cells")
        require((np.diff(table.starts) >= 0).all(), "cells")
        require_array(table.statistics, np.int8, (n_cells, 1 + n_models), "statistics")
        require_array(table.effects, np.float32, (n_cells, n_models), "effects")
        return table
