"""Raw rows, with what is known of each."""

from typing import Any, NamedTuple

import numpy as np


class Log(NamedTuple):
    X: Any  # a Table or a CSR matrix
    y: np.ndarray  # class numbers, or floats
    weights: np.ndarray | None = None
    offsets: np.ndarray | None = None
    groups: np.ndarray | None = None  # a key for each row: a group stays on one side of a split
    sources: np.ndarray | None = None  # each row's position in what the user gave
    times: np.ndarray | None = None  # numbers that put the rows in order, where they have one
    trials: np.ndarray | None = None  # the separate observations that each row stands for

    def take(self, chosen: np.ndarray) -> "Log":
        columns: Any = (None if column is None else column[chosen] for column in self)
        return Log(*columns)

    @property
    def full_weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def full_trials(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.trials is None else self.trials
