"""Merge several workers' steps, each weighted by its *lesson*: the growth of its AdaGrad sum.

Where each worker goes most of the way to a weight's best value, their mean step is right. Where
each goes a short way, one machine would have gone as far as their sum. So a weight takes the mean
at once and is *owed* the rest, which it gets over the next rounds, while later steps can still call
it back. With equal lessons, this is Nesterov's momentum at `1 - 1 / n_workers`.

The debt is of the plain sum. A weighted one would lose the penalty of rows that teach little.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from .jit import inline, kernel
from .optimisers import FACTOR_SUM, LINEAR_SUM, RESERVE, WEIGHT

_LEAST_LESSON = float32(1e-12)


class Means(NamedTuple):
    """Sums on the way to the workers' mean step, with a row for each touched feature."""

    n_workers: np.ndarray
    records: np.ndarray  # the steps times their lessons, beside the lessons
    factors: np.ndarray


class Debts(NamedTuple):
    records: np.ndarray  # of the weight and the reserve
    factors: np.ndarray


@kernel
def add_steps(
    features: np.ndarray,
    slots: np.ndarray,
    moved: np.ndarray,
    moved_factors: np.ndarray,
    means: Means,
    debts: Debts,
) -> None:
    """Add one worker's steps to rows `slots` of the means and rows `features` of the debts."""
    for at in range(len(slots)):
        slot, feature = np.uint64(slots[at]), np.uint64(features[at])
        lesson = abs(moved[at, LINEAR_SUM]) + _LEAST_LESSON
        means.n_workers[slot] += 1
        means.records[slot, LINEAR_SUM] += lesson
        for column in (WEIGHT, RESERVE):
            means.records[slot, column] += lesson * moved[at, column]
            debts.records[feature, column] += moved[at, column]
        lesson = abs(moved[at, FACTOR_SUM]) + _LEAST_LESSON
        means.records[slot, FACTOR_SUM] += lesson
        for column in range(moved_factors.shape[1]):
            means.factors[slot, column] += lesson * moved_factors[at, column]
            debts.factors[feature, column] += moved_factors[at, column]


class _Terms(NamedTuple):
    """How one round treats a feature's weight, or its factors."""

    per_lesson: float32
    kept: float32  # the share of the debt that stands
    paid: float32  # the share of that which is paid now


@inline
def _learn(means: Means, slot: int, records: np.ndarray, feature: int, column: int) -> _Terms:
    """Add the lessons to one of a feature's sums."""
    before, lessons = records[feature, column], means.records[slot, column]
    records[feature, column], share = before + lessons, float32(1) / means.n_workers[slot]
    # One machine would have known all the lessons, and so have taken shorter steps.
    kept = np.sqrt((before + share * lessons) / (before + lessons))
    return _Terms(float32(1) / lessons, kept, share)


@inline
def _step(start: float32, debt: float32, summed: float32, terms: _Terms) -> tuple[float32, float32]:
    """Take the mean step and a share of the debt. Return the new value and the new debt."""
    mean = terms.per_lesson * summed
    debt = terms.kept * (debt - mean)
    return start + mean + terms.paid * debt, debt - terms.paid * debt


@kernel
def take_steps(
    features: np.ndarray, means: Means, debts: Debts, records: np.ndarray, factors: np.ndarray
) -> None:
    """Move row `features[i]` of the tables by row `i` of the means."""
    for slot in range(len(features)):
        at = np.uint64(features[slot])
        weight, terms = records[at, WEIGHT], _learn(means, slot, records, at, LINEAR_SUM)
        for column in (WEIGHT, RESERVE):
            records[at, column], debts.records[at, column] = _step(
                records[at, column], debts.records[at, column], means.records[slot, column], terms
            )
        if abs(weight + terms.per_lesson * means.records[slot, WEIGHT]) <= 1e-6 * abs(weight):
            records[at, WEIGHT] = debts.records[at, WEIGHT] = 0  # L1 zeroed it on every worker
        terms = _learn(means, slot, records, at, FACTOR_SUM)
        for column in range(factors.shape[1]):
            factors[at, column], debts.factors[at, column] = _step(
                factors[at, column], debts.factors[at, column], means.factors[slot, column], terms
            )
