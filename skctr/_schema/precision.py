"""What float32 would do to a column's numbers."""

import numpy as np

from .._input.keys import is_number
from .._kernels.encoding.keys import LARGEST_EXACT
from .._kernels.encoding.surveys import may_be_rounded
from .._kernels.jit import read_only
from . import thresholds

_FLOAT32_WHOLE = 2**24  # up to which float32 holds every whole number


def beyond_float32(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct whole numbers too large to be safe in a float32, and which it holds."""
    sizes = np.abs(keys)
    large = np.unique(keys[(sizes > _FLOAT32_WHOLE) & (sizes <= LARGEST_EXACT)])
    large = large[large == np.rint(large)]
    return large, large.astype(np.float32) == large


def looks_rounded(keys: np.ndarray) -> bool:
    """Tell whether there are such numbers, and float32 holds them all."""
    return may_be_rounded(read_only(keys), float(_FLOAT32_WHOLE), float(LARGEST_EXACT))


def needs_float64(keys: np.ndarray) -> bool:
    """Tell whether float32 would change many of these ids."""
    large, exact = beyond_float32(keys)
    return bool(len(large) and np.mean(~exact) >= thresholds.INEXACT_SHARE)


def fractions_fit_float32(keys: np.ndarray) -> bool:
    """Tell whether there are fractions, and float32 would keep what tells them apart."""
    numbers = keys[is_number(keys)]
    fractions = numbers[numbers != np.rint(numbers)]
    if not len(fractions):
        return False
    error = np.abs(fractions.astype(np.float32) - fractions).max()
    return bool(error <= thresholds.FLOAT32_ERROR * np.ptp(numbers))


def raw_scales(mean_squares: np.ndarray) -> np.ndarray:
    """Return factors that bring values of an awkward size near 1: powers of two, so exact."""
    exponents = np.rint(np.log2(np.where(mean_squares > 0, mean_squares, 1)) / 2)
    return np.where((exponents > 0) | (exponents < -6), 2.0**-exponents, 1.0)
