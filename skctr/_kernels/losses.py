"""Losses of single rows. Targets are from 0 to 1 for the logistic and hinge losses."""

import math

import numpy as np

from .jit import inline, kernel

LOGISTIC, HINGE, SQUARED, SOFTMAX, POISSON = range(5)


@inline
def evaluate(loss: int, score: float, target: float) -> tuple[float, float, float]:
    """Return the loss and its first and second derivatives by the score."""
    if loss == LOGISTIC:
        tail = math.exp(-abs(score))
        likelier = 1 / (1 + tail)
        probability = likelier if score > 0 else tail * likelier
        cost = (score if score > 0 else 0.0) - score * target - math.log(likelier)
        return cost, probability - target, tail * likelier * likelier
    if loss == HINGE:
        sign = 2 * target - 1
        return (0.0, 0.0, 0.0) if sign * score >= 1 else (1 - sign * score, -sign, 0.0)
    if loss == POISSON:  # half the deviance, less the terms without the score
        mean = math.exp(score if score < 30 else 30.0)
        return mean - target * score, mean - target, mean
    return (score - target) ** 2 / 2, score - target, 1.0


@kernel
def _apply(
    loss: int, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> float:
    summed = 0.0
    for row in range(len(scores)):
        weight = weights[row] if len(weights) else 1.0
        cost, gradient, curvature = evaluate(loss, scores[row], np.float64(targets[row]))
        summed += weight * cost
        out[0, row], out[1, row] = weight * gradient, weight * curvature
    return summed


def apply_loss(
    loss: int, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the weighted sum of the losses, and each row's weighted gradient and curvature."""
    out = np.empty((2, len(scores)))
    return _apply(loss, np.asarray(scores, np.float64), targets, weights, out), out[0], out[1]
