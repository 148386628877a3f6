"""What goes into a solver, and what comes out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from .. import _constants as constants
from .._data.dataset import Dataset, FeatureCounts, Summary
from .._kernels.factors.optimisers import WEIGHT
from .._models.model import Model
from .._training.steps import DenseSteps, Steps
from .progress import History, Monitor


class Result(NamedTuple):
    models: list[Model]
    history: History
    n_epochs: int


@dataclass(frozen=True)
class NetworkSettings:
    optimiser: str
    learning_rate: float | None
    batch_size: int | None
    dropout: float


@dataclass(frozen=True)
class Solver(ABC):
    """The user's settings. None stands for "auto"."""

    is_full_batch: ClassVar[bool] = False  # each step sees all the rows
    learns_priors: ClassVar[bool] = False

    optimiser: str = "adagrad"
    learning_rate: float | None = None
    alpha: float | None = None
    l1: float = 0.0
    max_epochs: int | None = None
    tol: float = 1e-4
    patience: int = 5
    can_stop: bool = True
    n_threads: int = 1
    network: NetworkSettings | None = None

    @abstractmethod
    def fit(
        self, models: list[Model], data: Dataset, monitor: Monitor, rng: np.random.Generator
    ) -> Result:
        """Train new models, or go on from trained ones. The given ones may be changed."""

    def epoch_budget(self, summary: Summary) -> int:
        affordable = constants.ENTRY_BUDGET / max(summary.n_entries, 1)
        return self.max_epochs or int(
            np.clip(affordable, constants.LEAST_AUTO_EPOCHS, constants.MOST_AUTO_EPOCHS)
        )

    def least_gain(self, summary: Summary) -> float:
        """Return the share of the loss that doubling the epochs must gain to be worthwhile."""
        if self.max_epochs or not self.can_stop:
            return 0.0
        return min(constants.GAIN_PER_ENTRY * summary.n_entries, constants.LARGE_GAIN)

    def steps(self, data: Dataset, linear_rate: float, factor_rate: float) -> Steps:
        """Return steps at these rates, unless the user has stated one."""
        factor_rate *= data.loss.factor_share
        if self.learning_rate is not None:
            linear_rate = factor_rate = self.learning_rate
        dense = self._dense_steps(self.network, data.summary) if self.network else None
        adaptive = self.optimiser != "sgd"
        return Steps(linear_rate, factor_rate, adaptive, self.l1, dense)

    def _dense_steps(self, network: NetworkSettings, summary: Summary) -> DenseSteps:
        rate = network.learning_rate or constants.DENSE_RATES[network.optimiser]
        # A batch's gradients go stale with its weight, so heavy rows come in smaller batches.
        largest = constants.MOST_BATCH / max(summary.total_weight / summary.n_rows, 1)
        batch_size = int(max(min(summary.n_rows // 16, largest), constants.LEAST_BATCH))
        decay = constants.WEIGHT_DECAY if self.alpha is None else 0.0
        return DenseSteps(
            network.batch_size or batch_size, rate, network.optimiser, network.dropout, decay
        )


def start_at_mean(models: list[Model], data: Dataset) -> None:
    """Make untrained models predict the mean target."""
    intercepts = data.loss.link(data.summary.means) - data.summary.mean_offset
    for model, intercept in zip(models, intercepts, strict=True):
        if not model.table.n_rows:
            model.table.bias[0, WEIGHT] = intercept


def add_counts(models: list[Model], counts: FeatureCounts, novelty: float = 1.0) -> None:
    """Count rows that the models will learn from, as far as they are new."""
    for table in (model.table for model in models):
        summed = table.counts[counts.features] + novelty * counts.counts
        table.counts[counts.features] = np.maximum(summed, counts.counts)
        table.n_rows = max(table.n_rows + novelty * counts.n_rows, counts.n_rows)
        total = table.total_weight + novelty * counts.total_weight
        table.total_weight = max(total, counts.total_weight)
