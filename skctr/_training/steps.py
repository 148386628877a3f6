"""How one pass moves the parameters."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from .. import _constants as constants
from .._kernels.factors.optimisers import Optimiser
from .._kernels.factors.posteriors import N_DRAWS, Noise
from .._kernels.vectors import aligned_zeros, padded
from .._support.threads import ThreadPool


def noise_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62)) * 2 + 1


@lru_cache(4)
def _normal_draws(n_factors: int, row_length: int, variance: float) -> np.ndarray:
    """Return a table of vectors. One serves every pass, whose seed says which entry gets which."""
    width = padded(n_factors)
    draws = aligned_zeros(N_DRAWS + row_length // width, width)
    normal = np.random.default_rng(0).standard_normal((len(draws), n_factors), np.float32)
    draws[:, :n_factors] = (normal - normal.mean(axis=0)) * variance**0.5
    return draws


class Sampler(NamedTuple):
    """Makes the kernels' view of the posteriors, with a fresh seed."""

    n_factors: int
    temperature: float
    precisions: np.ndarray
    slopes: np.ndarray
    curvature_shares: np.ndarray
    partner_variances: np.ndarray

    def __call__(self, rng: np.random.Generator) -> Noise:
        draws = _normal_draws(max(self.n_factors, 1), self.precisions.shape[1], self.temperature)
        penalty = np.float32(self.temperature)
        smoothing = np.float32(self.temperature * constants.LOSS_SMOOTHING)
        return Noise(
            draws,
            noise_seed(rng),
            self.precisions,
            self.slopes,
            self.curvature_shares,
            penalty * self.partner_variances,
            penalty,
            smoothing,
        )


@dataclass(frozen=True)
class DenseSteps:
    """The mini-batches of the dense terms."""

    batch_size: int
    rate: float
    optimiser: str = "adam"
    dropout: float = 0.0
    decay: float = 0.0  # of the weights, times the rows learned from


@dataclass(frozen=True)
class Steps:
    linear_rate: float
    factor_rate: float
    adaptive: bool = True  # false for plain SGD
    l1: float = 0.0
    dense: DenseSteps | None = None
    samplers: tuple[Sampler | None, ...] = ()  # one for each model, or none to train without noise

    def scaled(self, share: float) -> "Steps":
        """Multiply the learning rates of the table's parameters."""
        return replace(
            self, linear_rate=share * self.linear_rate, factor_rate=share * self.factor_rate
        )

    def of_model(self, index: int) -> "Steps":
        return replace(self, samplers=self.samplers[index : index + 1])

    def optimiser(self) -> Optimiser:
        return Optimiser.build((self.linear_rate, self.factor_rate), self.adaptive, self.l1)

    def noise(self, rng: np.random.Generator) -> Noise | None:
        """Return fresh noise for the first model."""
        sampler = self.samplers[0] if self.samplers else None
        return sampler(rng) if sampler else None


class Trainer(Protocol):
    def run(self, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        """Learn from the units in `order`, such as rows, and return their summed loss."""


@runtime_checkable
class PhasedTrainer(Trainer, Protocol):
    """A trainer whose every call is costly, and which so takes a whole annealed pass at once."""

    def run_phases(self, order: np.ndarray, phases: list[tuple[float, Steps]]) -> float:
        """Like `run`, with the steps to take up to each share of the units."""
