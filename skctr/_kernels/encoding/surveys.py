"""Passes over a column's numbers, for the tests of what it holds."""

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


@exact_kernel
def may_be_rounded(keys: np.ndarray, least: float, most: float) -> bool:
    """Tell whether some whole numbers have a size in this range, and float32 holds them all."""
    found = False
    for key in keys:
        if least < abs(key) <= most and key == np.rint(key):
            if np.float32(key) != key:
                return False
            found = True
    return found
