"""Linear models by scipy's batch solvers, on the exact objective."""

import warnings
from typing import Any

import numpy as np
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning

from .._kernels.losses import apply_loss
from .._kernels.optimisers import WEIGHT
from .._kernels.rows import Rows
from .._kernels.sweep import Targets
from .._threads import one_blas_thread
from .weights import Weights


def solve(
    weights: Weights,
    rows: Rows,
    targets: Targets,
    penalties: np.ndarray,
    solver: str,
    max_iter: int,
    tol: float,
) -> list[float]:
    """Minimise `sum of losses + sum_i penalties[i] w_i^2 / 2`. Return that, a row, at each step."""
    shape = rows.n_rows, rows.n_features
    matrix = sparse.csr_matrix((rows.full_values.astype(float), rows.features, rows.offsets), shape)
    matrix = sparse.hstack([matrix, np.ones((rows.n_rows, 1))], "csr")
    penalties = np.append(penalties, 0)
    total = float(targets.weights.sum()) if len(targets.weights) else rows.n_rows
    # Ids differ in frequency by orders of magnitude. Solving in these units evens that out.
    row_weights = targets.weights if len(targets.weights) else np.ones(rows.n_rows)
    units = np.sqrt(total / (matrix.power(2).T @ row_weights / 8 + penalties + 1e-12))
    last: dict[str, Any] = {}

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        coef = point * units
        loss, slopes, curvatures = apply_loss(targets.loss, matrix @ coef, *targets[1:3])
        last.update(point=point.copy(), curvatures=curvatures)
        return (loss + penalties @ coef**2 / 2) / total, (
            matrix.T @ slopes + penalties * coef
        ) * units / total

    def hessian_times(point: np.ndarray, direction: np.ndarray) -> np.ndarray:
        if not np.array_equal(point, last["point"]):
            objective(point)
        direction = direction * units
        return (
            (matrix.T @ (last["curvatures"] * (matrix @ direction)) + penalties * direction)
            * units
            / total
        )

    path: list[float] = []
    method: dict[str, Any] = {"method": "trust-ncg", "hessp": hessian_times}
    options = {"maxiter": max_iter, "gtol": tol}
    if solver == "lbfgs":
        method, options = {"method": "L-BFGS-B"}, {**options, "ftol": 1e-14}
    start = np.append(weights.records[: rows.n_features, WEIGHT], weights.bias[0, WEIGHT]) / units
    with one_blas_thread():
        result = optimize.minimize(
            objective,
            start,
            jac=True,
            options=options,
            **method,
            callback=lambda intermediate_result: path.append(float(intermediate_result.fun)),
        )
    if result.status == 1:
        warnings.warn(
            f"{solver} did not converge: raise max_iter.", ConvergenceWarning, stacklevel=2
        )
    *coef, weights.bias[0, WEIGHT] = result.x * units
    weights.records[: rows.n_features, WEIGHT] = coef
    return path or [float(result.fun)]
