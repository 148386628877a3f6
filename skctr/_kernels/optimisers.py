"""The per-feature update that SGD, AdaGrad and FTRL share.

With `r` the inverse step size, an update is `w = (r w - gradient) / (r + decay)`, which is stable
for any decay. SGD keeps `r` fixed. AdaGrad grows it with the root of the summed squared gradients.
FTRL-Proximal is AdaGrad with a reserve of size `l1` that must fill before a weight leaves zero.

A row is updated in three short stages: in one loop, the wait for each root and division dominates.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from .jit import inline
from .vectors import EIGHT, PAIR, Vector, load, root, store, zeros

# The columns of a feature's record. Eight floats, so that a record never spans two cache lines.
WEIGHT, RESERVE, LINEAR_SUM, FACTOR_SUM = range(4)
LINEAR_DECAY, FACTOR_DECAY, LINEAR_SPREAD, FACTOR_CURVATURE = range(4, 8)
RECORD = 8
SUMS = slice(LINEAR_SUM, FACTOR_SUM + 1)
DECAYS = slice(LINEAR_DECAY, FACTOR_DECAY + 1)


FIRST_SUM = 0.1  # where AdaGrad's sums start
FROZEN = 2.0**120  # an AdaGrad sum that makes every step vanish
BIAS_SLOT = 0  # a row's entries take the slots after it


class Optimiser(NamedTuple):
    """Arrays alternate between the linear weight and the factors, and scratch has a pair a slot."""

    rates: np.ndarray  # float32 (3, 8): r = rates[0] * sqrt(sum + rates[2]) + rates[1]
    l1: float32
    keeps: np.ndarray  # scratch
    steps: np.ndarray  # scratch

    @staticmethod
    def build(rates: tuple[float, float], adaptive: bool, l1: float, longest: int) -> "Optimiser":
        inverses = np.zeros((3, 8), np.float32)
        inverses[0 if adaptive else 1] = np.tile(np.reciprocal(rates), 4)
        return Optimiser(inverses, float32(l1), *np.ones((2, 2 * longest + 10), np.float32))


@inline
def brace_for(optimiser: Optimiser, weight: float32) -> None:
    """Keep the first steps on a heavy row as short as those on a row of weight 1."""
    floor = float32(FIRST_SUM * (weight * weight - 1) if weight > 1 else 0)
    store(optimiser.rates, 16, floor + zeros(EIGHT))


@inline
def accumulate(
    optimiser: Optimiser, slot: int, records: np.ndarray, feature: int, energies: Vector
) -> None:
    """Stage 1: add to AdaGrad's sums for a feature's weight and, one for them all, its factors."""
    at = np.intp(feature) * RECORD
    sums = load(records, at + LINEAR_SUM, PAIR) + energies
    decays = load(records, at + LINEAR_DECAY, PAIR)
    store(records, at + LINEAR_SUM, sums)
    store(optimiser.keeps, 2 * slot, sums)
    store(optimiser.steps, 2 * slot, decays)


@inline
def find_steps(optimiser: Optimiser, n_slots: int) -> None:
    """Stage 2: find `keep` and `step` of `w = keep w - step gradient`, four slots at a time."""
    adaptive, fixed = load(optimiser.rates, 0, EIGHT), load(optimiser.rates, 8, EIGHT)
    floor = load(optimiser.rates, 16, EIGHT)
    store(optimiser.keeps, 2 * n_slots, float32(1) + zeros(EIGHT))  # no stale denormals in the tail
    for at in range(0, 2 * n_slots, 8):
        inverse_steps = adaptive * root(load(optimiser.keeps, at, EIGHT) + floor) + fixed
        steps = float32(1) / (inverse_steps + load(optimiser.steps, at, EIGHT))
        store(optimiser.keeps, at, inverse_steps * steps)
        store(optimiser.steps, at, steps)


@inline
def step_weight(
    optimiser: Optimiser, slot: int, records: np.ndarray, feature: int, gradient: float32
) -> tuple[float32, float32]:
    """Stage 3: update a linear weight, and return `keep` and `step` for the feature's factors."""
    at = uint64(2 * slot)
    step, factor_at = optimiser.steps[at], at + uint64(1)
    weight = optimiser.keeps[at] * records[feature, WEIGHT] - step * gradient
    if optimiser.l1 > 0 and slot != BIAS_SLOT:
        wanted = weight / step + records[feature, RESERVE]
        reserve = optimiser.l1 if wanted > optimiser.l1 else wanted
        reserve = -optimiser.l1 if wanted < -optimiser.l1 else reserve
        records[feature, RESERVE] = reserve
        weight = float32(0) if wanted == reserve or step < 1e-15 else step * (wanted - reserve)
    records[feature, WEIGHT] = weight
    return optimiser.keeps[factor_at], optimiser.steps[factor_at]
