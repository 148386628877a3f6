"""What goes into a solver, and what comes out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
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
        return self.max_epochs or int(np.clip(affordable, *constants.AUTO_EPOCHS))

    def epoch_price(self, summary: Summary) -> float:
        """Return the share of the loss that more epochs must gain, which grows with their cost."""
        price = min(constants.PRICE * summary.n_entries, constants.MAX_PRICE)
        return price if self.can_stop and not self.max_epochs else 0.0

    def steps(self, data: Dataset, linear_rate: float, factor_rate: float) -> Steps:
        """Return steps at these rates, unless the user has stated one."""
        linear_rate, factor_rate = (
            data.loss.rate_scale * own for own in (linear_rate, factor_rate)
        )
        if self.learning_rate is not None:
            linear_rate = factor_rate = self.learning_rate
        steps = Steps(linear_rate, factor_rate, self.optimiser != "sgd", self.l1)
        if not (own := self.network):
            return steps
        rate = own.learning_rate or constants.DENSE_RATES[own.optimiser]
        # A batch's gradients go stale with its weight, so heavy rows come in smaller batches.
        least, most = constants.BATCH_SIZES
        cap = max(most / max(data.summary.total_weight / data.summary.n_rows, 1), least)
        batch_size = own.batch_size or int(np.clip(data.summary.n_rows // 16, least, cap))
        decay = constants.WEIGHT_DECAY if self.alpha is None else 0.0
        dense = DenseSteps(batch_size, rate, own.optimiser, own.dropout, decay)
        return replace(steps, dense=dense)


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
