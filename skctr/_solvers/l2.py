"""Stochastic training under a fixed L2 penalty."""

import numpy as np

from .. import _constants as constants
from .._data.dataset import Dataset, FeatureCounts
from .._kernels.factors.optimisers import DECAYS
from .._models.model import Model
from .._models.table import ParameterTable
from .._training.steps import Steps
from .epochs import EpochLoop, Stage
from .stochastic import Fit, StochasticSolver, l2_factor_std, start_factors


def set_decays(table: ParameterTable, features: np.ndarray, penalties: np.ndarray | float) -> None:
    """Spread each feature's penalty over its rows, so that an epoch applies it once."""
    table.records[features, DECAYS] = penalties / np.maximum(table.counts[features], 1e-3)[:, None]


class L2Solver(StochasticSolver):
    """Minimises `mean loss + alpha / 2 * |parameters|^2`, stops early, and refits."""

    def train(self, models: list[Model], fit: Fit) -> EpochLoop:
        data = fit.data
        steps = self._start(models, data, fit.counts, fit.rng)
        stage = Stage(steps, regulariser=fit.with_warm_start(None))
        loop = fit.loop(models)
        fit.run(loop, self.stopping(stage, data.summary))
        if len(data.held) and not fit.progress.interrupted:
            fit.add_held_rows(loop)
            self._penalise(models, data, np.flatnonzero(models[0].table.counts))
            fit.refit(loop, Stage(steps))
        return loop

    def learn_chunk(
        self, models: list[Model], data: Dataset, counts: FeatureCounts, rng: np.random.Generator
    ) -> float:
        steps = self._start(models, data, counts, rng)
        return self.one_pass(models, data, steps, anneals=self.alpha is None, rng=rng)

    def _start(
        self, models: list[Model], data: Dataset, counts: FeatureCounts, rng: np.random.Generator
    ) -> Steps:
        start_factors(models, counts.features, l2_factor_std(data.summary), rng)
        self._penalise(models, data, counts.features)
        return self.steps(data, *self.l2_rates(data))

    def _penalise(self, models: list[Model], data: Dataset, features: np.ndarray) -> None:
        norm = data.summary.squared_norm
        for model in models:
            penalties = np.array([norm**0.5, constants.L2_FACTOR_PENALTY * norm])
            if self.alpha is not None:
                penalties[:] = self.alpha * model.table.total_weight * data.loss.penalty_scale
            set_decays(model.table, features, penalties)
