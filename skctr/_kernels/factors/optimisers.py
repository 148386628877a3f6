"""The per-feature update that SGD, AdaGrad and FTRL share.

An update is `w -= step * (gradient + decay * w)` with `step = 1 / sqrt(r^2 + decay^2)`, which is
stable for any decay. SGD keeps `r` fixed. AdaGrad's `r^2` grows with the summed squared gradients.
FTRL-Proximal is AdaGrad with a reserve of size `l1` that must fill before a weight leaves zero.

The root is a rough one: an error of 4% in a step's size does no harm, and an exact root and its
division would take most of a row's time.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from ..jit import inline
from ..vectors import (
    PAIR,
    Vector,
    item,
    load,
    pair,
    root,
    rough_inverse_root,
    square_with_rough_inverse_root,
    store,
)

# The columns of a feature's record. Eight floats, so that a record never spans two cache lines.
WEIGHT, RESERVE, LINEAR_SUM, FACTOR_SUM = range(4)
LINEAR_DECAY, FACTOR_DECAY, LINEAR_STD, FACTOR_CURVATURE = range(4, 8)
RECORD = 8
SUMS = slice(LINEAR_SUM, FACTOR_SUM + 1)
DECAYS = slice(LINEAR_DECAY, FACTOR_DECAY + 1)

FIRST_SUM = 0.1  # where AdaGrad's sums start
FROZEN = 2.0**120  # an AdaGrad sum that makes every step vanish


class Optimiser(NamedTuple):
    """`r^2 = growth * sum + base`, for the linear weights and for the factors."""

    linear_growth: float32
    factor_growth: float32
    linear_base: float32
    factor_base: float32
    l1: float32
    decay_scale: float32  # above 1 for a row that also brings the decay of skipped rows

    @staticmethod
    def build(rates: tuple[float, float], adaptive: bool, l1: float) -> "Optimiser":
        linear, factor = map(square_with_rough_inverse_root, rates)
        none = float32(0)
        if adaptive:
            return Optimiser(linear, factor, none, none, float32(l1), float32(1))
        return Optimiser(none, none, linear, factor, float32(l1), float32(1))


class Step(NamedTuple):
    """How one update moves a feature's factors."""

    size: float32
    decay: float32
    preconditioner: float32  # r^2
    curvature: float32  # of the loss, by the weight


@inline
def for_row(optimiser: Optimiser, weight: float32, decay_scale: float32) -> Optimiser:
    """Return a row's optimiser. Its first steps are no longer than at a weight of 1."""
    extra = float32(FIRST_SUM) * (weight * weight - float32(1)) if weight > 1 else float32(0)
    linear, factor, linear_base, factor_base, l1, _ = optimiser
    linear_base += extra * linear
    factor_base += extra * factor
    return Optimiser(linear, factor, linear_base, factor_base, l1, decay_scale)


@inline
def without_overshoot(optimiser: Optimiser, reach: float32) -> Optimiser:
    """Shorten a row's steps so that they at most fit it (Karampatziakis and Langford, 2011).

    `reach` is the share of the row's error that the full steps would remove.
    """
    scale = reach * reach if reach > 1 else float32(1)
    linear, factor, linear_base, factor_base, l1, decay_scale = optimiser
    return Optimiser(
        scale * linear, scale * factor, scale * linear_base, scale * factor_base, l1, decay_scale
    )


@inline
def _preconditioners(optimiser: Optimiser, sums: Vector) -> Vector:
    growths = pair(optimiser.linear_growth, optimiser.factor_growth)
    return growths * sums + pair(optimiser.linear_base, optimiser.factor_base)


@inline
def step_sizes(
    optimiser: Optimiser, records: np.ndarray, feature: int, increments: Vector
) -> Vector:
    """Return `1 / r` for a weight and for its factors, were `increments` added to their sums."""
    sums = load(records, np.intp(feature) * RECORD + LINEAR_SUM, PAIR) + increments
    return rough_inverse_root(_preconditioners(optimiser, sums))


@inline
def accumulate(
    optimiser: Optimiser, records: np.ndarray, feature: int, increments: Vector
) -> tuple[Vector, Vector, Vector]:
    """Add to AdaGrad's sums for a feature's weight and, one for them all, its factors.

    Return the step, the decay and `r^2` of both.
    """
    at = np.intp(feature) * RECORD
    sums = load(records, at + LINEAR_SUM, PAIR) + increments
    decays = optimiser.decay_scale * load(records, at + LINEAR_DECAY, PAIR)
    store(records, at + LINEAR_SUM, sums)
    preconditioners = _preconditioners(optimiser, sums)
    return rough_inverse_root(preconditioners + decays * decays), decays, preconditioners


@inline
def is_frozen(step: float32) -> np.bool_:
    """Tell whether a step comes from a `FROZEN` sum. It is tiny, but not quite 0."""
    return step < float32(1e-15)


@inline
def shrink(wanted: float32, l1: float32) -> tuple[float32, float32]:
    """Split `wanted` into the part beyond `l1` in size, and the reserve that L1 holds back."""
    reserve = wanted
    if wanted > l1:
        reserve = l1
    elif wanted < -l1:
        reserve = -l1
    return wanted - reserve, reserve


@inline
def update(
    optimiser: Optimiser,
    records: np.ndarray,
    feature: int,
    increments: Vector,
    gradient: float32,
    l1: float32,
) -> Step:
    """Update a feature's sums and its linear weight, and return the step for its factors."""
    steps, decays, preconditioners = accumulate(optimiser, records, feature, increments)
    step = item(steps, 0)
    weight = records[feature, WEIGHT]
    weight -= step * (gradient + item(decays, 0) * weight)
    if l1 > 0:
        excess, reserve = shrink(weight / step + records[feature, RESERVE], l1)
        records[feature, RESERVE] = reserve
        weight = float32(0) if is_frozen(step) else step * excess
    records[feature, WEIGHT] = weight
    return Step(item(steps, 1), item(decays, 1), item(preconditioners, 1), item(increments, 0))


@inline
def update_from_batch(
    optimiser: Optimiser,
    records: np.ndarray,
    feature: int,
    increments: Vector,
    gradient: float32,
    n_rows: float32,
) -> Step:
    """Like `update` without L1, for the summed gradient of `n_rows` rows, which each bring decay.

    A batch's decay can be as large as `r`, and a batch can afford a root. So this takes the exact
    proximal step, `1 / (r + decay)` (Duchi et al., 2011).
    """
    _, row_decays, preconditioners = accumulate(optimiser, records, feature, increments)
    decays = n_rows * row_decays
    steps = float32(1) / (root(preconditioners) + decays)
    weight = records[feature, WEIGHT]
    records[feature, WEIGHT] = weight - item(steps, 0) * (gradient + item(decays, 0) * weight)
    return Step(item(steps, 1), item(decays, 1), item(preconditioners, 1), item(increments, 0))


@inline
def stepped(factors: Vector, step: Step, scale: float32, direction: Vector) -> Vector:
    """Return some factors after a step, where their gradient is `scale * direction`."""
    return (float32(1) - step.size * step.decay) * factors - (step.size * scale) * direction
