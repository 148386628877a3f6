"""Let a new item, or a new user, be ranked by its other columns.

Training credits the ids with most of what their other columns could explain, and a new id has none
of that credit. So the ids' parameters are regressed on those columns, and what the regression
explains moves to them (after Gantner et al., 2010). No known id's score changes, or in FFM hardly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._encoding.encoding import FeatureSpace
from .._kernels.encoding.keys import distinct
from .._kernels.rows import Rows, keep_fields, take
from .._models.growth import fill_unknowns, untrained_unknowns
from .._models.model import Model
from .._models.table import ParameterTable
from . import constants
from .pairs import to_csr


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


class Regression(NamedTuple):
    """Of the ids of one field on their attributes."""

    id_field: int
    ids: np.ndarray
    features: np.ndarray  # of the attributes
    X: sparse.csr_matrix  # the ids by those features
    fitted: np.ndarray  # the rows of X to fit
    weights: np.ndarray  # of those rows

    def effects(self, parameters: np.ndarray) -> np.ndarray:
        """Return each attribute's effect on the ids' rows of `parameters`.

        The ridge is the variance of the residuals over that of the effects. A first fit takes the
        two to be equal, and estimates them for a second.
        """
        X = self.X[self.fitted]
        weights = self.weights
        targets = parameters[self.ids[self.fitted]]
        effects = _ridge(X, weights, targets, 1.0)
        residuals = targets - X @ effects
        residuals -= weights @ residuals / weights.sum()
        masses = X.multiply(X).T @ weights
        noise = np.average(residuals**2, 0, weights).sum()
        signal = np.average(effects**2, 0, masses + 1e-30).sum()
        return _ridge(X, weights, targets, float((noise + 1e-20) / (signal + 1e-20)) + 1e-3)

    def move(self, parameters: np.ndarray) -> None:
        """Move what the attributes explain from the ids' rows to their own."""
        effects = self.effects(parameters)
        parameters[self.features] += effects
        parameters[self.ids] -= self.X @ effects


FactorCredit = Callable[[ParameterTable, FeatureSpace, Regression], None]


def credit_summed(table: ParameterTable, space: FeatureSpace, regression: Regression) -> None:
    """Move the credit where a side's vector is the sum of its features' vectors."""
    regression.move(table.factors)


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


def credit_by_field(
    facing_fields: np.ndarray, table: ParameterTable, space: FeatureSpace, regression: Regression
) -> None:
    """Give FFM's attributes what they can hold of the ids' vectors for the other side's fields."""
    features = regression.features
    for facing in facing_fields:
        moved = regression.effects(table.vectors[:, facing])
        for attribute in np.unique(space.fields[features]):
            chosen = space.fields[features] == attribute
            members = np.flatnonzero(space.fields == attribute)
            effects = np.zeros((len(members), table.n_factors), np.float32)
            effects[np.searchsorted(members, features[chosen])] = moved[chosen]
            if not _add_product(table, space, (regression.id_field, attribute, facing), effects):
                moved[chosen] = 0
        table.vectors[regression.ids, facing] -= regression.X @ moved


def credit_attributes(
    model: Model,
    space: FeatureSpace,
    rows: Rows,
    id_field: int,
    usable: np.ndarray,
    move_factors: FactorCredit,
) -> None:
    """Move credit from one side's ids to the `usable` fields that an id determines."""
    table = model.table
    ids = rows.features[rows.fields[rows.features] == id_field].astype(int)
    trained = np.flatnonzero((space.fields == id_field) & (table.counts[: space.n_features] > 0))
    if len(ids) != rows.n_rows or not len(trained) or not np.isin(trained, ids).all():
        return  # an id that is not among the rows could not be compensated
    codes, examples = distinct(ids)
    matrix = to_csr(rows)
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
    X = means @ to_csr(keep_fields(rows, usable))
    ids = ids[examples]
    rows = take(rows, examples)
    features = np.unique(X.indices)
    X = X[:, features]
    weights = np.where(named[examples], table.counts[ids], 0)
    fitted = np.flatnonzero(weights)[:: X.nnz // constants.SAMPLE_ENTRIES + 1]
    if len(fitted) < 2 or not len(features):
        return
    weights = weights[fitted] / weights[fitted].mean()
    regression = Regression(id_field, ids, features, X, fitted, weights)

    before = model.row_term.scores(table, rows)
    move_factors(table, space, regression)
    table.weights[ids] += before - model.row_term.scores(table, rows)  # the pairs within the side
    regression.move(table.weights[:, None])


def fill_unknown_ids(
    model: Model, space: FeatureSpace, fields: np.ndarray, has_catalogue: bool
) -> None:
    """Give `<other>` the mean parameters of its field, for a mask of the fields."""
    table = model.table
    untrained = [
        (unknown, members)
        for unknown, members in untrained_unknowns(table, space)
        if fields[space.fields[unknown]]
    ]
    fill_unknowns([model], untrained)
    if not has_catalogue:
        return
    # That is the mean over clicks. A new document should expect those of a mean document, and for
    # log-normal counts `c`, log(mean(c)) is the mean of log(c) weighted by sqrt(c).
    for unknown, members in untrained:
        shares = np.sqrt(table.counts[members], dtype=float)
        table.weights[unknown] = np.average(table.weights[members], weights=shares)
