"""Merge the steps that several replicas took from the same start.

Say that `n` replicas each go a share `1 - exp(-x / n)` of the way to a parameter's best value. One
machine would have gone `1 - exp(-x)`, which is about

    mean + (sum - mean) / (1 + x)

of their steps: the sum where they are short, and the mean where they are long. The bound on `x` is
cautious, so the rest of the sum goes into a momentum buffer and follows over the next rounds, while
later steps can still call it back. That is Nesterov's momentum at `1 - 1/n` (Chen and Huo, 2016).

The mean is weighted by each replica's increment of AdaGrad's accumulator. The sum is not, or it
would lose the penalty of rows that teach little.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from ..jit import inline, kernel
from ..vectors import FOUR, PAIR, Vector, item, load, pair, store, zeros
from .optimisers import (
    FACTOR_SUM,
    LINEAR_DECAY,
    LINEAR_SUM,
    RECORD,
    WEIGHT,
    Optimiser,
    accumulate,
    shrink,
    step_sizes,
)

_LEAST_INCREMENT = float32(1e-12)


class Parameters(NamedTuple):
    records: np.ndarray
    factors: np.ndarray


class Usage(NamedTuple):
    """How the rows use each of some features."""

    fields: np.ndarray
    n_rows: np.ndarray  # float32: that hold it between two merges


class Dynamics(NamedTuple):
    """What sets the length of the steps."""

    optimiser: Optimiser
    precisions: np.ndarray  # that multiply the decay of each field's factors
    coupling: float32  # how many features move a score together
    dispersion: float32  # an increment of an accumulator, over the curvature that it stands for


@inline
def progress(
    records: np.ndarray, row: int, increments: Vector, usage: Usage, at: int, dynamics: Dynamics
) -> tuple[Vector, Vector, Vector]:
    """Return the step size, and the loss's and the penalty's parts of `x = sum(size * h)`.

    `h` is a row's curvature. Each result is a pair: for the weight, and for factors of precision 1.
    """
    sizes = step_sizes(dynamics.optimiser, records, row, zeros(PAIR))
    by_loss = (dynamics.coupling / dynamics.dispersion) * (increments * sizes)
    decays = load(records, row * RECORD + LINEAR_DECAY, PAIR)
    by_penalty = usage.n_rows[at] * (decays * sizes)
    return sizes, by_loss, by_penalty


@inline
def with_l1(weight_and_reserve: Vector, size: float32, l1: float32) -> Vector:
    """Share out a weight and its reserve as an update does, so that a zero stays exact."""
    if l1 == 0:
        return weight_and_reserve
    wanted = item(weight_and_reserve, 0) / size + item(weight_and_reserve, 1)
    excess, reserve = shrink(wanted, l1)
    return pair(size * excess, reserve)


@kernel
def apply_l1(records: np.ndarray, optimiser: Optimiser) -> None:
    """Fill each reserve up to an `l1` that has grown, or every replica would take that again."""
    for row in range(len(records)):
        steps, _, _ = accumulate(optimiser, records, row, zeros(PAIR))
        size = item(steps, 0)
        weight_and_reserve = load(records, row * RECORD, PAIR)
        store(records, row * RECORD, with_l1(weight_and_reserve, size, optimiser.l1))


@inline
def _weigh(
    record: np.ndarray, replicas: np.ndarray, places: np.ndarray, column: int, shares: np.ndarray
) -> tuple[float32, float32]:
    """Add the replicas' increments to an accumulator, and put each one's share in `shares`.

    Return their sum, and the ratio of one machine's step size to a replica's. That is below 1,
    because one machine would have known all the increments.
    """
    before = record[column]
    summed = float32(0)
    for at in range(len(places)):
        shares[at] = abs(replicas[places[at], column] - before) + _LEAST_INCREMENT
        summed += shares[at]
    for at in range(len(places)):
        shares[at] /= summed
    record[column] = before + summed
    in_a_replica = before + summed / float32(len(places))
    return summed, np.sqrt(in_a_replica / (before + summed))


@inline
def _mean_and_rest(
    replicas: np.ndarray,
    places: np.ndarray,
    shares: np.ndarray,
    column: int,
    start: Vector,
    lanes: tuple,
) -> tuple[Vector, Vector]:
    """Return the mean step, and what the sum of the steps adds to it."""
    mean = summed = zeros(lanes)
    for at in range(len(places)):
        step = load(replicas, places[at] * replicas.shape[1] + column, lanes) - start
        mean += shares[at] * step
        summed += step
    return mean, summed - mean


@kernel
def merge_steps(
    agreed: Parameters,
    momenta: Parameters,
    replicas: Parameters,
    slots: np.ndarray,
    places: np.ndarray,
    usage: Usage,
    dynamics: Dynamics,
    is_last: bool,
    found: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Move row `slots[i]` of `agreed` by the steps that led to rows `places[i]` of `replicas`.

    A place of -1 stands for none. The last round takes only what is safe from the momentum, since
    no later step could undo it. `found` (n_replicas,) and `shares` (2, n_replicas) are scratch.
    """
    length = agreed.factors.shape[1]
    one = float32(1)
    for position in range(len(slots)):
        slot = slots[position]
        record = agreed.records[slot]
        n_found = 0
        for place in places[position]:
            if place >= 0 and (
                replicas.records[place, WEIGHT] != record[WEIGHT]
                or replicas.records[place, LINEAR_SUM] != record[LINEAR_SUM]
                or replicas.records[place, FACTOR_SUM] != record[FACTOR_SUM]
            ):
                found[n_found] = place
                n_found += 1
        if not n_found:
            continue
        moved = found[:n_found]
        least_taken = float32(0) if is_last else one / float32(n_found)  # of the momentum
        linear_increment, linear_ratio = _weigh(
            record, replicas.records, moved, LINEAR_SUM, shares[0]
        )
        factor_increment, factor_ratio = _weigh(
            record, replicas.records, moved, FACTOR_SUM, shares[1]
        )
        increments = pair(linear_increment, factor_increment)
        sizes, by_loss, by_penalty = progress(
            agreed.records, slot, increments, usage, slot, dynamics
        )

        weight = load(agreed.records, slot * RECORD, PAIR)  # and its reserve
        mean, rest = _mean_and_rest(replicas.records, moved, shares[0], 0, weight, PAIR)
        momentum = linear_ratio * (load(momenta.records, slot * RECORD, PAIR) + rest)
        divisor = one + item(by_loss + by_penalty, 0)
        taken = (least_taken + (one - least_taken) / divisor) * momentum
        if item(weight, 0) == 0:  # while L1 holds it there, its reserve only adds up gradients
            momentum = pair(item(momentum, 0), item(rest, 1))
            taken = pair(item(taken, 0), item(rest, 1))
        merged = with_l1(weight + mean + taken, item(sizes, 0), dynamics.optimiser.l1)
        store(agreed.records, slot * RECORD, merged)
        store(momenta.records, slot * RECORD, momentum - taken)

        field = np.intp(usage.fields[slot])
        for column in range(0, length, 4):
            at = slot * length + column
            start = load(agreed.factors, at, FOUR)
            means, rests = _mean_and_rest(replicas.factors, moved, shares[1], column, start, FOUR)
            factor_momenta = factor_ratio * (load(momenta.factors, at, FOUR) + rests)
            precisions = load(dynamics.precisions, field * length + column, FOUR)
            divisors = one + item(by_loss, 1) + item(by_penalty, 1) * precisions
            factors_taken = (least_taken + (one - least_taken) / divisors) * factor_momenta
            store(agreed.factors, at, start + means + factors_taken)
            if not is_last:
                store(momenta.factors, at, factor_momenta - factors_taken)
