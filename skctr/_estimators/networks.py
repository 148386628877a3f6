"""What the estimators with dense terms share."""

from typing import ClassVar

import numpy as np

from .._models.mlp import MLP
from .._models.pooling import Pooling
from .._solvers.networks import NetworkSolver
from .._solvers.solver import NetworkSettings
from .._support.memory import check_memory
from .._support.validation import Rule, one_of
from .supervised import Supervised, stated


class WithNetwork(Supervised):
    _rules: ClassVar[dict[str, Rule]] = {"solver": one_of("adam", "adagrad")}
    _default_solver = NetworkSolver
    activation: str
    batch_norm: bool
    batch_size: int | str
    dropout: float
    hidden_layer_sizes: tuple[int, ...]
    n_factors: int

    def _mlp(self, embeddings: Pooling, rng: np.random.Generator) -> MLP:
        sizes = [len(embeddings.live), *map(int, self.hidden_layer_sizes), 1]
        check_memory(32 * MLP.count(sizes), "Lower hidden_layer_sizes or n_factors.")
        return MLP.create(sizes, self.activation, bool(self.batch_norm), embeddings.live, rng)

    def _network_settings(self) -> NetworkSettings:
        return NetworkSettings(
            optimiser=self.solver,
            learning_rate=stated(self.learning_rate),
            batch_size=stated(self.batch_size, int),
            dropout=float(self.dropout),
        )

    @property
    def factors_(self) -> np.ndarray:
        return self._factors()[..., 0, :]
