"""Add up several workers' steps, each weighted by its *lesson*: the growth of its AdaGrad sum."""

import numpy as np
from numpy import float32

from .jit import kernel
from .optimisers import FACTOR_SUM, LINEAR_SUM, RESERVE, WEIGHT

_LEAST_LESSON = float32(1e-12)


@kernel
def add_lessons(features: np.ndarray, moved: np.ndarray, totals: np.ndarray) -> None:
    for at in range(len(features)):
        totals[features[at], 0] += abs(moved[at, LINEAR_SUM]) + _LEAST_LESSON
        totals[features[at], 1] += abs(moved[at, FACTOR_SUM]) + _LEAST_LESSON


@kernel
def add_steps(
    features: np.ndarray,
    moved: np.ndarray,
    moved_factors: np.ndarray,
    totals: np.ndarray,
    records: np.ndarray,
    factors: np.ndarray,
) -> None:
    for at in range(len(features)):
        feature = np.uint64(features[at])
        share = (abs(moved[at, LINEAR_SUM]) + _LEAST_LESSON) / totals[feature, 0]
        records[feature, WEIGHT] += share * moved[at, WEIGHT]
        records[feature, RESERVE] += share * moved[at, RESERVE]
        records[feature, LINEAR_SUM] += moved[at, LINEAR_SUM]
        records[feature, FACTOR_SUM] += moved[at, FACTOR_SUM]
        share = (abs(moved[at, FACTOR_SUM]) + _LEAST_LESSON) / totals[feature, 1]
        for column in range(factors.shape[1]):
            factors[feature, column] += share * moved_factors[at, column]
