"""The loops over rows that every model shares.

A *model* is a named tuple of arrays that implements `forward`, `reach` and `backward`. Its `bias`
and its `records` hold the linear weights beside the optimiser's state.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from ..jit import inline, kernel
from ..losses import LOGISTIC, evaluate, is_unbounded
from ..rows import Rows
from ..vectors import LINE, pair, prefetch, total
from .optimisers import WEIGHT, Optimiser, reach_of, update, with_clipped_step, without_overshoot
from .posteriors import Noise, pick_draw

NO_OFFSETS = np.empty(0, np.float32)


class Targets(NamedTuple):
    loss: int
    values: np.ndarray  # float32 (n_rows,)
    weights: np.ndarray  # float32 (n_rows,), or empty when every weight is 1
    offsets: np.ndarray = NO_OFFSETS  # float32 (n_rows,): added to the scores; empty for none


class Derivatives(NamedTuple):
    """Of a row's weighted loss, by its score."""

    gradient: float32
    curvature: float32
    increment: float32  # of AdaGrad's sums


def forward(
    model: Any, rows: Rows, row: int, lead: int, noise: Noise | None
) -> tuple[float32, float32]:
    """Return a row's score without the bias, and the variance of its linear part under noise.

    The entries of the next row start `lead` entries on: their weights are worth prefetching.
    """
    raise TypeError("Only kernels call this.")


def reach(
    model: Any,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    derivatives: Derivatives,
) -> float32:
    """Return the share of the row's error that `backward` would remove, or a bound on it.

    That is the sum of each parameter's step times the loss's curvature by that parameter. For a
    factor, the curvature also grows with the gradient, since its partners move as well.
    """
    raise TypeError("Only kernels call this.")


def backward(
    model: Any,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    derivatives: Derivatives,
) -> None:
    """Update the weights of the row that `forward` saw last."""
    raise TypeError("Only kernels call this.")


@inline
def look_ahead(rows: Rows, order: np.ndarray, position: int) -> int:
    """Prefetch the entries of coming rows, and return the `lead` from this row's to the next's."""
    if position + 8 >= len(order):
        return 0
    row, coming = order[position], order[position + 4]
    prefetch(rows.offsets, order[position + 8])
    for entry in range(rows.offsets[coming], rows.offsets[coming + 1] + LINE - 1, LINE):
        prefetch(rows.features, entry)
        prefetch(rows.values, entry)
    lead = rows.offsets[order[position + 1]] - rows.offsets[row]
    return lead if rows.offsets[row + 1] + lead <= len(rows.features) else 0


@inline
def score_at(
    model: Any, rows: Rows, order: np.ndarray, position: int, noise: Noise | None
) -> float32:
    row = order[position]
    score, variance = forward(model, rows, row, look_ahead(rows, order, position), noise)
    if noise is not None:  # a sum of independent normal draws is one draw
        score += np.sqrt(variance) * noise.draws[pick_draw(noise, ~row), 0]
    return score + model.bias[0, WEIGHT]


@kernel
def add_scores(
    model: Any, rows: Rows, order: np.ndarray, noise: Noise | None, scores: np.ndarray
) -> None:
    """Add the score of row `order[i]` to `scores[i]`."""
    for position in range(len(order)):
        scores[position] += score_at(model, rows, order, position, noise)


@kernel
def sweep(
    model: Any,
    rows: Rows,
    order: np.ndarray,
    noise: Noise | None,
    optimiser: Optimiser,
    targets: Targets,
) -> float:
    """Learn from the rows in `order` and return their summed loss."""
    summed = 0.0
    for position in range(len(order)):
        row = order[position]
        target = np.float64(targets.values[row])
        weight = targets.weights[row] if len(targets.weights) else float32(1)
        if position + 2 < len(order):
            prefetch(targets.values, order[position + 2])
        score, variance = forward(model, rows, row, look_ahead(rows, order, position), noise)
        score += model.bias[0, WEIGHT]
        if len(targets.offsets):
            score += targets.offsets[row]
        shrink = float32(1)
        if noise is not None and targets.loss == LOGISTIC:
            # E sigmoid(s) is about sigmoid(mean / sqrt(1 + pi * variance / 8)) (MacKay, 1992).
            shrink /= np.sqrt(float32(1) + float32(np.pi / 8) * noise.smoothing * variance)
        cost, gradient, curvature = evaluate(targets.loss, np.float64(shrink * score), target)
        curvature *= shrink
        if noise is not None and targets.loss != LOGISTIC:  # the dispersion is read off this
            cost += curvature * noise.penalty * variance / 2
        increment = gradient * gradient
        if noise is not None:
            # Learned priors read curvature off the accumulators.
            # A large gradient still bounds the step.
            increment = curvature if 25 * curvature > increment else increment / 25
        summed += weight * cost
        derivatives = Derivatives(
            float32(weight * gradient),
            float32(weight * curvature),
            float32(weight * weight * increment),
        )
        increments, steps = pair(derivatives.increment, 0), with_clipped_step(optimiser, weight)
        if is_unbounded(targets.loss):
            by_bias = reach_of(steps, model.bias, 0, increments, pair(derivatives.curvature, 0))
            by_features = reach(model, rows, row, noise, steps, derivatives)
            steps = without_overshoot(steps, total(by_bias) + by_features)
        update(steps, model.bias, 0, increments, derivatives.gradient, float32(0))
        backward(model, rows, row, noise, steps, derivatives)
    return summed


def learn(
    model: Any,
    rows: Rows,
    order: np.ndarray,
    noise: Noise | None,
    optimiser: Optimiser,
    targets: Targets,
) -> float:
    """Call `sweep` from a kernel. A model with dense terms implements this in its own way."""
    return sweep(model, rows, order, noise, optimiser, targets)
