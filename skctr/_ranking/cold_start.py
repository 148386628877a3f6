"""Let a new item, or a new user, be ranked by its other columns.

Training credits the ids with most of what their other columns could explain, and a new id has none
of that credit. So the ids' parameters are regressed on those columns, and what the regression
explains moves to them (after Gantner et al., 2010). No known id's score changes, or in FFM hardly.
"""

import numpy as np
from scipy import sparse

from .._encoding.encoding import FeatureSpace
from .._kernels.encoding.keys import distinct
from .._kernels.rows import Rows, keep_fields, take
from .._models.model import Model
from .._models.table import ParameterTable
from . import constants


def _ridge(
    X: sparse.csr_matrix, weights: np.ndarray, targets: np.ndarray, ridge: float
) -> np.ndarray:
    """Solve `(X' W X + ridge) B = X' W targets`, all centred, by conjugate gradients."""
    shares = weights / weights.sum()

    def project(by_row: np.ndarray) -> np.ndarray:
        return X.T @ (weights[:, None] * (by_row - shares @ by_row))

    diagonal = (X.multiply(X).T @ weights)[:, None] + ridge
    residual = project(targets)
    solution = np.zeros_like(residual)
    direction = np.zeros_like(residual)
    last_size = np.inf
    for _ in range(constants.ATTRIBUTE_STEPS):
        scaled = residual / diagonal
        size = (scaled * residual).sum(axis=0) + 1e-30
        direction = scaled + size / last_size * direction
        last_size = size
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


def as_matrix(rows: Rows) -> sparse.csr_matrix:
    shape = rows.n_rows, rows.n_features
    return sparse.csr_matrix(
        (rows.full_values, rows.features.astype(np.int32), rows.offsets), shape
    )


def _root_of_gram(vectors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return `R` with `R' R = V' W V`, where `W` weighs the features as their penalties do."""
    scaled = vectors * counts[:, None].astype(float) ** (constants.PENALTY_POWER / 2)
    values, axes = np.linalg.eigh(scaled.T @ scaled)
    return (axes * np.sqrt(values.clip(0))).T


def _add_product(
    table: ParameterTable, space: FeatureSpace, fields: tuple[int, int, int], effects: np.ndarray
) -> bool:
    """Let FFM's pair of an attribute and a facing field score `effects` as the id's pair would.

    The sum of the two products has vectors of twice the length, which a truncated SVD shortens.
    Where that would change the scores, do nothing and return False.
    """
    id_field, attribute, facing = fields
    vectors = table.vectors
    k = table.n_factors
    values_of_attribute = np.flatnonzero(space.fields == attribute)
    others = np.flatnonzero(space.fields == facing)
    left = np.hstack([vectors[others, attribute], vectors[others, id_field]])
    right = np.hstack([vectors[values_of_attribute, facing], effects])
    left_root = _root_of_gram(left, table.counts[others])
    right_root = _root_of_gram(right, table.counts[values_of_attribute])
    U, values, Vt = np.linalg.svd(left_root @ right_root.T)
    if values[k:] @ values[k:] >= constants.ATTRIBUTE_LOSS * (values @ values):
        return False
    scales = (values[:k] + 1e-6 * values[0]) ** -0.5
    vectors[others, attribute] = left @ (right_root.T @ Vt[:k].T * scales)
    vectors[values_of_attribute, facing] = right @ (left_root.T @ U[:, :k] * scales)
    return True


def _credit_by_field(
    table: ParameterTable,
    space: FeatureSpace,
    id_field: int,
    facing: int,
    features: np.ndarray,
    moved: np.ndarray,
) -> np.ndarray:
    """Give FFM's attributes what they can hold of `moved`, and return that part."""
    for attribute in np.unique(space.fields[features]):
        chosen = space.fields[features] == attribute
        members = np.flatnonzero(space.fields == attribute)
        effects = np.zeros((len(members), table.n_factors), np.float32)
        effects[np.searchsorted(members, features[chosen])] = moved[chosen]
        if not _add_product(table, space, (id_field, attribute, facing), effects):
            moved[chosen] = 0
    return moved


def credit_attributes(
    model: Model,
    space: FeatureSpace,
    rows: Rows,
    id_field: int,
    usable: np.ndarray,
    facing: np.ndarray,
) -> None:
    """Move credit from one side's ids to the `usable` fields that an id determines.

    `facing` has the other side's fields.
    """
    table = model.table
    ids = rows.features[rows.fields[rows.features] == id_field].astype(int)
    trained = np.flatnonzero((space.fields == id_field) & (table.counts[: space.n_features] > 0))
    if len(ids) != rows.n_rows or not len(trained) or not np.isin(trained, ids).all():
        return  # an id that is not among the rows could not be compensated
    codes, examples = distinct(ids)
    matrix = as_matrix(rows)
    named = ids != space.unknowns[id_field]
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
    X = means @ as_matrix(keep_fields(rows, usable))
    ids = ids[examples]
    rows = take(rows, examples)
    features = np.unique(X.indices)
    X = X[:, features]
    weights = np.where(named[examples], table.counts[ids], 0)
    fitted = np.flatnonzero(weights)[:: X.nnz // constants.ATTRIBUTE_ENTRIES + 1]
    if len(fitted) < 2 or not len(features):
        return
    problem = X[fitted], weights[fitted] / weights[fitted].mean()

    before = model.row_term.scores(table, rows)
    if model.row_term.works_by_field:
        for field in facing:
            moved = _regress(*problem, table.vectors[ids[fitted], field])
            moved = _credit_by_field(table, space, id_field, field, features, moved)
            table.vectors[ids, field] -= X @ moved
    else:
        moved = _regress(*problem, table.factors[ids[fitted]])
        table.factors[features] += moved
        table.factors[ids] -= X @ moved
    table.weights[ids] += before - model.row_term.scores(table, rows)  # the pairs within the side
    moved = _regress(*problem, table.weights[ids[fitted], None])[:, 0]
    table.weights[features] += moved
    table.weights[ids] -= X @ moved
