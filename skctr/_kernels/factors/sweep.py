"""The loops over rows that every model shares.

Here a `model` is a *view*: a named tuple of a model's arrays, for which `forward`, `reach` and
`backward` are implemented. Its `bias` and `records` hold the weights beside the optimiser's state.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from ..jit import inline, kernel
from ..losses import LOGISTIC, evaluate, is_unbounded
from ..rows import UNWEIGHTED, Rows
from ..vectors import LINE, Vector, item, pair, prefetch
from .optimisers import WEIGHT, Optimiser, for_row, step_sizes, update, without_overshoot
from .posteriors import Noise, pick_draw

NO_OFFSETS = np.empty(0, np.float32)


class Targets(NamedTuple):
    loss: int
    values: np.ndarray  # float32 (n_rows,)
    weights: np.ndarray  # float32 (n_rows,), or empty when every weight is 1
    offsets: np.ndarray = NO_OFFSETS  # float32 (n_rows,): added to the scores; empty for none
    decay_scales: np.ndarray = UNWEIGHTED  # float32 (n_rows,), or empty when each is 1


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
def feature_reach(
    optimiser: Optimiser,
    records: np.ndarray,
    feature: int,
    x: float32,
    derivatives: Derivatives,
    norm: float32,
    share: float32,
    second_order: float32,
) -> Vector:
    """Return one entry's part of `reach`, as a pair: that of its weight and that of its factors.

    `norm` is the squared norm of what the factors multiply, `share` is 1 over their number, and
    `second_order` is the curvature that comes from their partners' moving too.
    """
    _, curvature, increment = derivatives
    increments = x * x * increment * pair(1, share * norm)
    curvatures = x * x * pair(curvature, curvature * norm + second_order)
    return curvatures * step_sizes(optimiser, records, feature, increments)


@inline
def increment_of(gradient: Any, curvature: Any, noise: Noise | None) -> Any:
    """Return what a row adds to AdaGrad's sums, which is usually its squared gradient.

    Learned priors read the posterior's curvature off the sums, so under noise the row adds its
    curvature. A gradient of over five standard deviations must still shorten its own step.
    """
    square = gradient * gradient
    if noise is None:
        return square
    least = square / float32(25)
    return curvature if curvature > least else least


@inline
def look_ahead(rows: Rows, order: np.ndarray, position: int) -> int:
    """Prefetch the entries of coming rows, and return the `lead` from this row's to the next's.

    Each load needs the one before it. So this asks for the offsets of the eighth row from here and
    the entries of the fourth, and the caller asks for the parameters of the next.
    """
    if position + 8 >= len(order):
        return 0
    prefetch(rows.offsets, order[position + 8])
    coming = order[position + 4]
    for entry in range(rows.offsets[coming], rows.offsets[coming + 1] + LINE - 1, LINE):
        prefetch(rows.features, entry)
        prefetch(rows.values, entry)
    row = order[position]
    lead = rows.offsets[order[position + 1]] - rows.offsets[row]
    return lead if rows.offsets[row + 1] + lead <= len(rows.features) else 0


@kernel
def add_scores(
    model: Any, rows: Rows, order: np.ndarray, noise: Noise | None, scores: np.ndarray
) -> None:
    """Add the score of row `order[i]` to `scores[i]`."""
    for position in range(len(order)):
        row = order[position]
        lead = look_ahead(rows, order, position)
        score, variance = forward(model, rows, row, lead, noise)
        if noise is not None:  # a sum of independent normal draws is one draw
            score += np.sqrt(variance) * noise.draws[pick_draw(noise, ~row), 0]
        scores[position] += score + model.bias[0, WEIGHT]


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
    zero = float32(0)
    for position in range(len(order)):
        row = order[position]
        target = np.float64(targets.values[row])
        weight = targets.weights[row] if len(targets.weights) else float32(1)
        if position + 2 < len(order):
            prefetch(targets.values, order[position + 2])
        lead = look_ahead(rows, order, position)
        score, variance = forward(model, rows, row, lead, noise)
        score += model.bias[0, WEIGHT]
        if len(targets.offsets):
            score += targets.offsets[row]

        shrinkage = float32(1)
        if noise is not None and targets.loss == LOGISTIC:
            # E sigmoid(s) is about sigmoid(mean / sqrt(1 + pi * variance / 8)) (MacKay, 1992).
            shrinkage /= np.sqrt(float32(1) + float32(np.pi / 8) * noise.smoothing * variance)
        cost, gradient, curvature = evaluate(targets.loss, np.float64(shrinkage * score), target)
        curvature *= shrinkage
        if noise is not None and targets.loss != LOGISTIC:
            # The dispersion is estimated from the expected loss, which has this further term.
            cost += curvature * noise.penalty * variance / 2
        summed += weight * cost
        derivatives = Derivatives(
            float32(weight * gradient),
            float32(weight * curvature),
            float32(weight * weight * increment_of(gradient, curvature, noise)),
        )

        decay_scale = targets.decay_scales[row] if len(targets.decay_scales) else float32(1)
        steps = for_row(optimiser, weight, decay_scale)
        increments = pair(derivatives.increment, 0)
        if is_unbounded(targets.loss):
            by_bias = derivatives.curvature * item(step_sizes(steps, model.bias, 0, increments), 0)
            by_features = reach(model, rows, row, noise, steps, derivatives)
            steps = without_overshoot(steps, by_bias + by_features)
        update(steps, model.bias, 0, increments, derivatives.gradient, zero)
        backward(model, rows, row, noise, steps, derivatives)
    return summed
