"""Merge several workers' steps, each weighted by its *lesson*: the growth of its AdaGrad sum.

A worker goes some share of the way to a weight's best value. Where that share is near 1, the mean
step is right. Where it is small, the workers together would have gone as far as the sum of their
steps. So the mean is stretched, by what their joint share exceeds their own.
"""

import math

import numpy as np
from numpy import float32

from .jit import inline, kernel
from .optimisers import FACTOR_SUM, LINEAR_SUM, RESERVE, WEIGHT

_LEAST_LESSON = float32(1e-12)
_MOST_STRETCH = float32(3)
LESSON, EFFORT, SHARE = range(3)  # what `totals` holds, for the linear weight and for the factors


@kernel
def add_steps(
    slots: np.ndarray,
    start: np.ndarray,
    moved: np.ndarray,
    moved_factors: np.ndarray,
    rates: tuple[float32, float32],
    totals: np.ndarray,
    steps: np.ndarray,
    factor_steps: np.ndarray,
) -> None:
    """Add one worker's weighted steps to the rows `slots` of the last three arrays."""
    for at in range(len(slots)):
        slot = np.uint64(slots[at])
        for part in range(2):
            lesson = abs(moved[at, LINEAR_SUM + part]) + _LEAST_LESSON
            effort = rates[part] * lesson / np.sqrt(
                start[slot, LINEAR_SUM + part] + lesson
            ) + float32(1e-9)
            totals[slot, part, LESSON] += lesson
            totals[slot, part, EFFORT] += effort
            totals[slot, part, SHARE] -= lesson * math.expm1(-effort)
            steps[slot, LINEAR_SUM + part] += moved[at, LINEAR_SUM + part]
        lesson = abs(moved[at, LINEAR_SUM]) + _LEAST_LESSON
        steps[slot, WEIGHT] += lesson * moved[at, WEIGHT]
        steps[slot, RESERVE] += lesson * moved[at, RESERVE]
        lesson = abs(moved[at, FACTOR_SUM]) + _LEAST_LESSON
        for column in range(factor_steps.shape[1]):
            factor_steps[slot, column] += lesson * moved_factors[at, column]


@inline
def _stretched(start: float32, step: float32, stretch: float32) -> float32:
    """Never stretch past zero: a step toward it may be the penalty's, which ends there."""
    plain, far = start + step, start + stretch * step
    return far if far * plain > 0 else float32(0)


@inline
def _stretch(totals: np.ndarray, slot: int, part: int) -> float32:
    joint, own = (
        -math.expm1(-totals[slot, part, EFFORT]),
        totals[slot, part, SHARE] / totals[slot, part, LESSON],
    )
    return joint / own if joint < _MOST_STRETCH * own else _MOST_STRETCH


@kernel
def take_steps(
    totals: np.ndarray,
    steps: np.ndarray,
    factor_steps: np.ndarray,
    records: np.ndarray,
    factors: np.ndarray,
) -> None:
    for slot in range(len(records)):
        share = float32(1) / totals[slot, 0, LESSON]
        records[slot, WEIGHT] = _stretched(
            records[slot, WEIGHT], share * steps[slot, WEIGHT], _stretch(totals, slot, 0)
        )
        records[slot, RESERVE] += share * steps[slot, RESERVE]
        records[slot, LINEAR_SUM] += steps[slot, LINEAR_SUM]
        records[slot, FACTOR_SUM] += steps[slot, FACTOR_SUM]
        share, stretch = float32(1) / totals[slot, 1, LESSON], _stretch(totals, slot, 1)
        for column in range(factors.shape[1]):
            factors[slot, column] = _stretched(
                factors[slot, column], share * factor_steps[slot, column], stretch
            )
