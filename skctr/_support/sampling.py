"""A repeatable sample of rows."""

from functools import lru_cache

import numpy as np


def sample_indices(n_rows: int, most: int) -> np.ndarray:
    """Return the positions of at most `most` rows, spread over all of them without a period."""
    if n_rows <= most:
        return np.arange(n_rows)
    return (_jittered(most) * (n_rows / most)).astype(int)


@lru_cache(maxsize=8)
def _jittered(count: int) -> np.ndarray:
    return np.arange(count) + np.random.default_rng(0).random(count)
