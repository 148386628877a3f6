"""Raw rows, with what is known of each."""

from typing import Any, NamedTuple

import numpy as np


class Log(NamedTuple):
    X: Any  # a Table or a CSR matrix
    y: np.ndarray  # class numbers, or floats
    weights: np.ndarray | None = None
    offsets: np.ndarray | None = None
    groups: np.ndarray | None = None  # codes from 0: a group stays on one side of a split
    sources: np.ndarray | None = None  # each row's position in what the user gave
    counted: bool = False  # the weights count rows, rather than say how much a row matters

    def take(self, chosen: np.ndarray) -> "Log":
        columns: Any = (own if own is None else own[chosen] for own in self[:-1])
        return Log(*columns)._replace(counted=self.counted)

    @property
    def full_weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights
