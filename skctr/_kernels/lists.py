"""Ranking losses over the rows of one query, and the loop that trains a shallow model on them."""

import math
from typing import Any

import numpy as np
from numpy import float32

from .jit import inline, kernel
from .losses import SOFTMAX, evaluate
from .optimisers import Optimiser
from .rows import Rows
from .sweep import backward, forward


@inline
def list_loss(loss: int, scores: np.ndarray, gains: np.ndarray, slopes: np.ndarray) -> float:
    """Return the loss of one list, whose least gain is 0, and fill `slopes`."""
    size, cost = len(gains), 0.0
    if loss == SOFTMAX:
        top, total_gain, total = scores[0], 0.0, 0.0
        for row in range(size):
            top = scores[row] if scores[row] > top else top
        for row in range(size):
            slopes[row] = math.exp(scores[row] - top)
            total, total_gain = total + slopes[row], total_gain + gains[row]
            cost += gains[row] * (top - scores[row])
        for row in range(size):
            slopes[row] = total_gain * slopes[row] / total - gains[row]
        return cost + total_gain * math.log(total)
    for row in range(size):
        slopes[row] = 0
    for better in range(size):
        for worse in range(size if gains[better] > 0 else 0):
            if gains[better] > gains[worse]:
                weight = (gains[better] - gains[worse]) / (size - 1)
                pair_cost, slope, _ = evaluate(loss, scores[better] - scores[worse], 1.0)
                cost += weight * pair_cost
                slopes[better] += weight * slope
                slopes[worse] -= weight * slope
    return cost


@kernel
def sweep_lists(
    model: Any,
    rows: Rows,
    ends: np.ndarray,
    gains: np.ndarray,
    loss: int,
    optimiser: Optimiser,
    scratch: np.ndarray,
) -> float:
    """Learn from each list, rows `ends[i]` to `ends[i + 1]`. `scratch` is (2, the longest list)."""
    scores, slopes, summed = scratch[0], scratch[1], 0.0
    for index in range(len(ends) - 1):
        first, end = ends[index], ends[index + 1]
        for row in range(first, end):
            lead = rows.offsets[end] - rows.offsets[first]
            lead *= rows.offsets[row + 1] + lead <= len(rows.features)
            scores[row - first] = forward(model, rows, row, lead, None)[0]
        summed += list_loss(loss, scores, gains[first:end], slopes)
        for row in range(first, end):
            slope = float32(slopes[row - first])
            if abs(slope) > 1e-3:  # most sampled negatives are too easy to be worth an update
                forward(model, rows, row, 0, None)
                backward(model, rows, row, None, optimiser, slope, slope * slope)
    return summed


@kernel
def mask_positives(
    offsets: np.ndarray,
    documents: np.ndarray,
    grades: np.ndarray,
    queries: np.ndarray,
    least_grades: np.ndarray,
    columns: np.ndarray,
    logits: np.ndarray,
) -> None:
    """In each row of `logits`, hide the query's documents that are at least as good as the row's.

    The first three arrays list each query's documents. `columns` is -1 for those not in `logits`.
    """
    for row in range(len(queries)):
        query = queries[row]
        for at in range(np.uint64(offsets[query]), np.uint64(offsets[query + 1])):
            column = columns[np.uint64(documents[at])]
            if column >= 0 and grades[at] >= least_grades[row]:
                logits[row, column] = -1e4


@kernel
def count_rivals(
    scores: np.ndarray, queries: np.ndarray, documents: np.ndarray, counts: np.ndarray
) -> None:
    """Count the documents that score above, and at least level with, each pair's own."""
    for pair in range(len(queries)):
        query = queries[pair]
        own, above, level = scores[query, documents[pair]], np.int32(0), np.int32(0)
        for column in range(scores.shape[1]):
            above = np.int32(above + np.int32(scores[query, column] > own))
            level = np.int32(level + np.int32(scores[query, column] >= own))
        counts[0, pair], counts[1, pair] = above, level
