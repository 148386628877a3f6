"""Train a model on the calling thread."""

import math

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
        self.model = model
        self.rows = rows
        self.targets = targets
        self.rng = rng
        self.longest = rows.longest

    def run(self, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        learner = new_learner(self.model, self.longest, steps)
        optimiser = steps.optimiser()
        rows_per_call = padded(self.model.rows_per_call(self.rows), learner.batch_size)
        n_calls = max(math.ceil(len(order) / rows_per_call), 1)
        summed = 0.0
        for part in np.array_split(order, n_calls):
            noise = steps.noise(self.rng)
            summed += learner.learn(learner.view, self.rows, part, noise, optimiser, self.targets)
        learner.finish()
        return summed
