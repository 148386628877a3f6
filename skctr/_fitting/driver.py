"""The steps of every fit: read, split and encode, solve."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .._data.log import Log
from .._support.threads import one_blas_thread
from .arguments import Given
from .reporting import Reporting
from .state import FittedState


class Specification(ABC):
    """What an estimator's parameters ask for, and how its kind of model takes each step.

    `earlier` is the state to go on from, which may be changed. It is None in a first fit.
    """

    @abstractmethod
    def read(self, given: Given, earlier: Any) -> Log:
        """Check the rows, and leave out those that weigh nothing."""

    @abstractmethod
    def prepare(
        self,
        given: Given,
        log: Log,
        validation: Given | None,
        earlier: Any,
        rng: np.random.Generator,
    ) -> tuple[Any, Any]:
        """Split the log and encode it. Return the state to train, and what to train it on."""

    @abstractmethod
    def solve(
        self, state: Any, problem: Any, reporting: Reporting, rng: np.random.Generator
    ) -> Any:
        """Return the trained state."""

    def prepare_chunk(
        self, given: Given, log: Log, earlier: Any, rng: np.random.Generator
    ) -> tuple[Any, Any]:
        """Like `prepare`, for a chunk of a stream. Nothing is held out."""
        raise NotImplementedError

    def learn_chunk(self, state: Any, problem: Any, rng: np.random.Generator) -> None:
        """Learn from a chunk once, in place."""
        raise NotImplementedError


def seeded(seed: int) -> tuple[np.random.Generator, int]:
    """Return this call's random stream, and the seed to keep for the next call."""
    rng = np.random.default_rng(seed)
    return rng, int(rng.integers(2**53))


# After even one small product, the threads of BLAS spin for a while and take whole cores.
@one_blas_thread()
def fit(
    spec: Specification,
    given: Given,
    validation: Given | None,
    earlier: FittedState | None,
    seed: int,
    reporting: Reporting,
) -> Any:
    """Return the state after a whole fit, which stops early on `validation` if there is any."""
    rng, next_seed = seeded(seed)
    log = spec.read(given, earlier)
    state, problem = spec.prepare(given, log, validation, earlier, rng)
    state = spec.solve(state, problem, reporting, rng)
    state.seed = next_seed
    return state


@one_blas_thread()
def partial_fit(spec: Specification, given: Given, earlier: FittedState | None, seed: int) -> Any:
    """Return the state after one pass over a chunk."""
    rng, next_seed = seeded(seed)
    log = spec.read(given, earlier)
    state, problem = spec.prepare_chunk(given, log, earlier, rng)
    spec.learn_chunk(state, problem, rng)
    state.seed = next_seed
    return state
