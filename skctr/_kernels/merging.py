"""Merge the steps that several replicas took from the same start.

Where each replica goes most of the way to a parameter's best value, their mean step is right. Where
each goes a short way, one machine would have gone as far as their sum. So a parameter takes the
mean at once. The rest of the sum goes into a momentum buffer and follows over the next rounds,
while later steps can still call it back. For `n` equal replicas this is Nesterov's momentum at
`1 - 1/n` (Chen and Huo, 2016).

The mean is weighted by each replica's increment of AdaGrad's accumulator. The sum is not, or it
would lose the penalty of rows that teach little.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from .jit import inline, kernel
from .optimisers import FACTOR_SUM, LINEAR_SUM, RESERVE, WEIGHT
from .vectors import FOUR, load, store, zeros

_LEAST_INCREMENT = float32(1e-12)


class Parameters(NamedTuple):
    records: np.ndarray
    factors: np.ndarray


@inline
def _weigh(
    record: np.ndarray, replicas: np.ndarray, places: np.ndarray, column: int, shares: np.ndarray
) -> float32:
    """Add the increments to an accumulator, and find the share of each.

    One machine would have known them all, and so have taken shorter steps. Return by how much.
    """
    before, summed = record[column], float32(0)
    for at in range(len(places)):
        shares[at] = abs(replicas[places[at], column] - before) + _LEAST_INCREMENT
        summed += shares[at]
    for at in range(len(places)):
        shares[at] /= summed
    record[column] = before + summed
    return np.sqrt((before + summed / float32(len(places))) / (before + summed))


@kernel
def merge_steps(
    agreed: Parameters,
    momenta: Parameters,
    replicas: Parameters,
    slots: np.ndarray,
    places: np.ndarray,
    release: float32,
    found: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Move row `slots[i]` of `agreed` by the steps that led to rows `places[i]` of `replicas`.

    A place of -1 stands for none. `release / n` of the momentum is taken. `found` and `shares` are
    scratch, with an item for each replica.
    """
    length = agreed.factors.shape[1]
    for position in range(len(slots)):
        slot, n_found = slots[position], 0
        record = agreed.records[slot]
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
        moved, taken = found[:n_found], release / float32(n_found)

        kept, zeroed = _weigh(record, replicas.records, moved, LINEAR_SUM, shares), True
        for column in range(RESERVE + 1):
            mean = summed = float32(0)
            for at in range(n_found):
                step = replicas.records[moved[at], column] - record[column]
                mean, summed = mean + shares[at] * step, summed + step
                zeroed &= replicas.records[moved[at], WEIGHT] == 0
            momentum = kept * (momenta.records[slot, column] + summed - mean)
            record[column] += mean + taken * momentum
            momenta.records[slot, column] = momentum - taken * momentum
        if zeroed:  # by L1
            record[WEIGHT] = momenta.records[slot, WEIGHT] = 0

        kept = _weigh(record, replicas.records, moved, FACTOR_SUM, shares)
        for column in range(0, length, 4):
            start = load(agreed.factors, slot * length + column, FOUR)
            means = sums = zeros(FOUR)
            for at in range(n_found):
                steps = load(replicas.factors, moved[at] * length + column, FOUR) - start
                means, sums = means + shares[at] * steps, sums + steps
            owed = kept * (load(momenta.factors, slot * length + column, FOUR) + sums - means)
            store(agreed.factors, slot * length + column, start + means + taken * owed)
            store(momenta.factors, slot * length + column, owed - taken * owed)
