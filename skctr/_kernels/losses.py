"""Losses of single rows. All but the hinge are half a deviance.

Targets are from 0 to 1 for the logistic loss, and 0 or 1 for the hinge.
"""

import math

import numpy as np

from .jit import inline, kernel

LOGISTIC, HINGE, SQUARED, SOFTMAX, POISSON = range(5)


@inline
def is_unbounded(loss: int) -> bool:
    """Tell whether the gradient can be of any size, so that one long step leads to a longer one."""
    return (loss == SQUARED) | (loss == POISSON)


@inline
def evaluate(loss: int, score: float, target: float) -> tuple[float, float, float]:
    """Return the loss and its first and second derivatives by the score."""
    if loss == LOGISTIC:
        odds_against = math.exp(-abs(score))  # of the likelier label, so it cannot overflow
        likelier = 1 / (1 + odds_against)
        probability = likelier if score > 0 else odds_against * likelier
        cost = (score if score > 0 else 0.0) - score * target - math.log(likelier)
        if 0 < target < 1:  # less the entropy, so that a perfect rate costs nothing
            cost += target * math.log(target) + (1 - target) * math.log(1 - target)
        return cost, probability - target, odds_against * likelier * likelier
    if loss == HINGE:
        sign = 2 * target - 1
        if sign * score >= 1:
            return 0.0, 0.0, 0.0
        return 1 - sign * score, -sign, 0.0
    if loss == POISSON:
        mean = math.exp(score if score < 30 else 30.0)
        saturated = target * math.log(target) - target if target > 0 else 0.0
        # Without this bound on the derivatives, one overshoot would throw every later step off.
        bounded = min(mean, 4 * (target + 2))
        return mean - target * score + saturated, bounded - target, bounded
    error = score - target
    return error * error / 2, error, 1.0


@kernel
def _apply(
    loss: int, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(scores)):
        weight = weights[row] if len(weights) else 1.0
        cost, gradient, curvature = evaluate(loss, scores[row], np.float64(targets[row]))
        out[0, row] = weight * cost
        out[1, row] = weight * gradient
        out[2, row] = weight * curvature


def apply_loss(
    loss: int, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return each row's weighted loss, gradient and curvature, as (3, n_rows)."""
    out = np.empty((3, len(scores)))
    _apply(loss, np.ascontiguousarray(scores, np.float64), targets, weights, out)
    return out
