"""Keep what earlier fits learned while a warm start goes over new rows many times."""

import numpy as np

from .._data.dataset import FeatureCounts
from .._kernels.factors.optimisers import WEIGHT
from .._models.model import Model
from .._training.steps import Sampler
from .epochs import Regulariser


class WarmStartPenalty:
    """After each epoch, pull every parameter back by the earlier rows' share of its evidence.

    This stands in for the earlier rows' loss. A feature that they never held is not pulled.
    """

    def __init__(self, live: list[Model], counts: FeatureCounts) -> None:
        """`counts` are the new rows', which the models have already added to their own."""
        table = live[0].table
        self.live = live
        self.earlier = [model.copy() for model in live]
        self.features = counts.features
        self.inner: Regulariser | None = None
        self.shares = (1 - counts.counts / table.counts[counts.features]).astype(np.float32)
        self.share = np.float32(1 - counts.n_rows / table.n_rows)

    def around(self, inner: Regulariser | None) -> "WarmStartPenalty":
        self.inner = inner
        return self

    def samplers(self) -> tuple[Sampler | None, ...]:
        return self.inner.samplers() if self.inner else ()

    def end_epoch(self, estimates: list[Model], mean_loss: float) -> None:
        if self.inner:
            self.inner.end_epoch(estimates, mean_loss)
        features = self.features
        shares = self.shares
        for model, earlier in zip(self.live, self.earlier, strict=True):
            now, then = model.table, earlier.table
            now.weights[features] += shares * (then.weights[features] - now.weights[features])
            factor_gaps = then.factors[features] - now.factors[features]
            now.factors[features] += shares[:, None] * factor_gaps
            now.bias[:, WEIGHT] += self.share * (then.bias[:, WEIGHT] - now.bias[:, WEIGHT])
            model.move_dense_toward(earlier, self.share)
