"""The settings of a fit, with every "auto" resolved."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    rate: float  # of linear weights
    factor_rate: float
    adaptive: bool = True  # false for plain SGD
    l1: float = 0.0
    cools: bool = False  # shrink the steps toward the end of each pass
    averages: bool = False  # keep a running average of the weights
    n_threads: int = 1
    # Validation.
    rows_per_check: int = 2**62
    patience: int = 1
    tol: float = 0.0
    grace: int = 0  # checks before a stall counts
    fall: float = 1.0  # multiplies the learning rates at a stall
    report: Callable[[float], float] = float  # turns the kernels' mean loss into the user's units
    verbose: bool = False
    # Networks.
    batch_size: int = 0
    dropout: float = 0.0
    dense_solver: str = "adam"
    dense_rate: float = 0.0
    embedding_rate: float = 0.0
