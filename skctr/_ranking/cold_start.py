"""Let a new item, or a new user, be ranked by its other columns.

Training credits the ids with most of what their other columns could explain, and a new id has none
of that credit. So the ids' parameters are regressed on those columns, and what the regression
explains moves to them (after Gantner et al., 2010). No known id's score changes.
"""

import numpy as np
from scipy import sparse

from .. import _constants as constants
from .._encoding.encoding import FeatureSpace
from .._kernels.keys import distinct
from .._kernels.rows import Rows, keep_fields, take
from .._models.model import Model


def _ridge(
    X: sparse.csr_matrix, weights: np.ndarray, targets: np.ndarray, ridge: float
) -> np.ndarray:
    """Solve `(X' W X + ridge) B = X' W targets`, all centred, by conjugate gradients."""
    shares = weights / weights.sum()

    def project(by_row: np.ndarray) -> np.ndarray:
        return X.T @ (weights[:, None] * (by_row - shares @ by_row))

    diagonal = (X.multiply(X).T @ weights)[:, None] + ridge
    residual = project(targets)
    solution, direction, before = np.zeros_like(residual), np.zeros_like(residual), np.inf
    for _ in range(constants.ATTRIBUTE_STEPS):
        scaled = residual / diagonal
        size = (scaled * residual).sum(axis=0) + 1e-30
        direction, before = scaled + size / before * direction, size
        image = project(X @ direction) + ridge * direction
        step = size / ((direction * image).sum(axis=0) + 1e-30)
        solution += step * direction
        residual -= step * image
    return solution


def _regress(X: sparse.csr_matrix, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Fit twice. The second ridge is the first fit's variance of residuals over that of effects."""
    effects = _ridge(X, weights, targets, constants.ATTRIBUTE_RIDGE)
    residuals = targets - X @ effects
    residuals -= weights @ residuals / weights.sum()
    masses = X.multiply(X).T @ weights
    noise = np.average(residuals**2, 0, weights).sum()
    signal = np.average(effects**2, 0, masses + 1e-30).sum()
    return _ridge(X, weights, targets, float((noise + 1e-20) / (signal + 1e-20)) + 1e-3)


def _matrix(rows: Rows) -> sparse.csr_matrix:
    shape = rows.n_rows, rows.n_features
    return sparse.csr_matrix(
        (rows.full_values, rows.features.astype(np.int32), rows.offsets), shape
    )


def credit_attributes(
    model: Model, space: FeatureSpace, rows: Rows, id_field: int, usable: np.ndarray
) -> None:
    """Move credit from one side's ids to the `usable` fields that an id determines."""
    table = model.table
    ids = rows.features[rows.fields[rows.features] == id_field].astype(int)
    trained = np.flatnonzero((space.fields == id_field) & (table.counts[: space.n_features] > 0))
    if len(ids) != rows.n_rows or not len(trained) or not np.isin(trained, ids).all():
        return  # an id that is not among the rows could not be compensated
    codes, examples = distinct(ids)
    matrix, named = _matrix(rows), ids != space.unknowns[id_field]
    differing = (matrix != matrix[examples[codes]])[named].tocoo()
    cells = np.unique(differing.row * np.int64(space.n_fields) + space.fields[differing.col])
    varying = np.bincount(cells % space.n_fields, minlength=space.n_fields) / rows.n_rows
    usable = usable & (varying <= constants.ATTRIBUTE_CHANGES)
    usable[id_field] = False
    if not usable.any():
        return
    means = sparse.csr_matrix(
        (1 / np.bincount(codes)[codes], (codes, np.arange(len(codes)))), dtype="f4"
    )
    X, ids, rows = means @ _matrix(keep_fields(rows, usable)), ids[examples], take(rows, examples)
    features = np.unique(X.indices)
    X, weights = X[:, features], table.counts[ids] * named[examples]
    fitted = np.flatnonzero(weights)[:: X.nnz // constants.ATTRIBUTE_ENTRIES + 1]
    if len(fitted) < 2:
        return
    problem = X[fitted], weights[fitted] / weights[fitted].mean()

    before = model.row_term.scores(table, rows)
    moved = _regress(*problem, table.factors[ids[fitted]])
    table.factors[features] += moved
    table.factors[ids] -= X @ moved
    table.weights[ids] += before - model.row_term.scores(table, rows)  # the pairs within the side
    moved = _regress(*problem, table.weights[ids[fitted], None])[:, 0]
    table.weights[features] += moved
    table.weights[ids] -= X @ moved
