"""The order of rows. numpy's shuffle would take a tenth of an LR epoch."""

import numpy as np
from numpy import uint64

from ..jit import exact_kernel
from .keys import mix


@exact_kernel
def _shuffle(items: np.ndarray, seed: int) -> None:
    for at in range(1, len(items)):
        uniform = (mix(uint64(seed + at)) >> uint64(11)) * 2.0**-53
        other = uint64(uniform * (at + 1))
        items[at], items[other] = items[other], items[at]


def shuffled(items: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    items = items.astype(np.int64)
    _shuffle(items, int(rng.integers(2**62)))
    return items
