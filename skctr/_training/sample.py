"""Encoded rows with their targets."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .._kernels.factors.sweep import NO_OFFSETS
from .._kernels.rows import UNWEIGHTED, Rows, take
from .._models.model import Model


class Sample(NamedTuple):
    rows: Rows
    y: np.ndarray  # class numbers, or a regression's targets
    weights: np.ndarray = UNWEIGHTED  # float32, where 1 is one row of evidence; empty if all are 1
    offsets: np.ndarray = NO_OFFSETS  # float32, in the units of training; empty if all are 0

    def take(self, chosen: np.ndarray) -> "Sample":
        columns = (column[chosen] if len(column) else column for column in self[1:])
        return Sample(take(self.rows, chosen), *columns)

    def compact(self) -> tuple[np.ndarray, "Sample"]:
        """Return the features that occur, and the rows with those numbered from 0."""
        local, features = pd.factorize(self.rows.features, sort=True)  # quicker than np.unique
        fields = self.rows.fields[features]
        rows = self.rows._replace(features=local.astype(np.uint32), fields=fields)
        return features, self._replace(rows=rows)

    @property
    def full_weights(self) -> np.ndarray:
        return self.weights.astype(float) if len(self.weights) else np.ones(len(self.y))

    def raw_scores(self, models: list[Model], n_threads: int = 1) -> np.ndarray:
        return np.array([model.raw_scores(self.rows, n_threads) for model in models], float)

    def with_offsets(self, scores: np.ndarray) -> np.ndarray:
        return scores + self.offsets if len(self.offsets) else scores
