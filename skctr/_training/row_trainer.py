"""Train the row terms on the calling thread."""

import numpy as np

from .._kernels.rows import Rows
from .._kernels.sweep import Targets, sweep
from .._models.model import Model
from .._threads import ThreadPool
from .steps import Steps


class RowTrainer:
    def __init__(
        self, model: Model, rows: Rows, targets: Targets, rng: np.random.Generator
    ) -> None:
        self.model, self.rows, self.targets, self.rng = model, rows, targets, rng
        self.longest = rows.longest

    def run(self, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        kernel, optimiser = self.model.kernel(self.longest), steps.optimiser()
        size, summed = self.model.rows_per_call(self.rows), 0.0
        for start in range(0, len(order), size):
            part, noise = order[start : start + size], steps.noise(self.rng)
            summed += sweep(kernel, self.rows, part, noise, optimiser, self.targets)
        return summed
