"""The passes over all the rows that the trees' losses need."""

import numpy as np
from numpy import float32

from ..elementary import rough_exp
from ..jit import kernel
from ..losses import LOGISTIC, SQUARED


@kernel
def differentiate(
    loss: int, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` (2, n_rows) with the negative gradients and the curvatures. All are float32."""
    gradients, curvatures = out[0], out[1]
    if loss == SQUARED:
        for row in range(len(scores)):
            gradients[row] = weights[row] * (targets[row] - scores[row])
            curvatures[row] = weights[row]
        return
    bound = float32(1) if loss == LOGISTIC else float32(0)  # a number, so that the loop vectorises
    for row in range(len(scores)):
        power = rough_exp(min(max(scores[row], float32(-30)), float32(30)))
        miss = float32(1) / (float32(1) + bound * power)
        gradients[row] = weights[row] * (targets[row] - power * miss)
        curvatures[row] = weights[row] * power * miss * miss


@kernel
def leaf_quantiles(
    order: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    leaves: np.ndarray,
    weights_below: np.ndarray,
    out: np.ndarray,
) -> None:
    """Give each leaf the residual at which its rows, in rising `order`, use up `weights_below`."""
    for row in order:
        leaf = leaves[row]
        if weights_below[leaf] > 0:
            out[leaf] = residuals[row]
        weights_below[leaf] -= weights[row]
