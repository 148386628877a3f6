"""Train a model on the calling thread."""

import numpy as np

from .._kernels.factors.sweep import Targets
from .._kernels.rows import Rows
from .._kernels.vectors import padded
from .._models.model import Model
from .._support.threads import ThreadPool
from .learners import new_learner
from .steps import Steps


class RowTrainer:
    def __init__(
        self, model: Model, rows: Rows, targets: Targets, rng: np.random.Generator
    ) -> None:
        self.model, self.rows, self.targets, self.rng = model, rows, targets, rng
        self.longest = rows.longest

    def run(self, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        learner, summed = new_learner(self.model, self.longest, steps), 0.0
        size = padded(self.model.rows_per_call(self.rows), learner.batch_size)
        optimiser = steps.optimiser()
        for part in np.array_split(order, -(-len(order) // size) or 1):
            task = self.rows, part, steps.noise(self.rng), optimiser, self.targets
            summed += learner.learn(learner.view, *task)
        learner.finish()
        return summed
