"""Sums over the rows of each value, for the tests of a column's kind."""

import numpy as np
from numpy import uint64

from ..jit import exact_kernel


@exact_kernel
def add_moments(codes: np.ndarray, signal: np.ndarray, moments: np.ndarray) -> None:
    """Add 1, the signal and its square to `moments[code]`, for each row where it is not NaN."""
    for row in range(len(codes)):
        code = uint64(codes[row])
        is_visible = signal[row] == signal[row]
        value = signal[row] if is_visible else 0.0
        moments[code, 0] += is_visible
        moments[code, 1] += value
        moments[code, 2] += value * value
