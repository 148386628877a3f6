"""Sorting, where numpy's own takes several times as long as it has to."""

from collections.abc import Sequence

import numpy as np


def stable_order(numbers: np.ndarray) -> np.ndarray:
    """Return `np.argsort(numbers, kind="stable")`. It is quickest for hashes and for ranks.

    numpy sorts values far sooner than it sorts positions. So each number's last bits give way to
    its position, and a second sort mends the little that this leaves out of order.
    """
    bits = numbers if numbers.dtype == np.uint64 else (numbers + 0.0).astype(float).view(np.uint64)
    last_bits = np.uint64((1 << len(numbers).bit_length()) - 1)
    packed = bits & ~last_bits
    packed |= np.arange(len(numbers), dtype=np.uint64)
    packed.sort()
    order = (packed & last_bits).astype(np.intp)
    nearly_sorted = numbers.take(order)
    if (nearly_sorted[1:] >= nearly_sorted[:-1]).all():
        return order
    return order.take(np.argsort(nearly_sorted, kind="stable"))


def runs_of(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the runs of equal neighbours. Return each value's run, and where each run starts."""
    starts_run = np.ones(len(values), bool)
    starts_run[1:] = values[1:] != values[:-1]
    return np.cumsum(starts_run) - 1, np.flatnonzero(starts_run)


def quantiles(numbers: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Return `np.quantile(numbers, levels)`, for finite numbers."""
    return np.interp(
        np.multiply(levels, len(numbers) - 1), np.arange(len(numbers)), np.sort(numbers)
    )
