"""Elementwise work on dense arrays."""

import numpy as np
from numpy import float32

from .jit import kernel


@kernel
def blend(target: np.ndarray, source: np.ndarray, share: float32) -> None:
    """Move `target` by `share` of the way to `source`. Both are flat."""
    for at in range(len(target)):
        target[at] += share * (source[at] - target[at])
