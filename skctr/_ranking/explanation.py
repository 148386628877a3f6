"""Split DSSM's cosine by pair of a query's field and a document's.

Each side's unit vector is a sum of shares: one for each field, and one that no field owns. The
cosine is then the sum of the inner products of every share with every share of the other side.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._encoding.encoding import Encoding
from .._input.table import Table
from .._kernels.rows import Rows, join, keep_entries, keep_fields, owners_of
from .._models.linear import Linear
from .._models.mlp import MLP
from .._models.model import Model
from .towers import CosineTowers, bias_components


def rows_by_field(encoding: Encoding, sides: list[list[int]], X: Any) -> Rows:
    """Encode each side's fields in turn, and end each with an entry of value 0.

    Columns of text share their features, so a feature does not tell which of them it came from.
    """
    n_rows = X.shape[0]
    space = encoding.space
    parts = []
    end = Rows(
        np.arange(n_rows + 1), np.zeros(n_rows, np.uint32), np.zeros(n_rows, "f4"), space.fields
    )
    for columns in sides:
        by_column = isinstance(X, Table) and bool(encoding.layout.fields[0].sources)
        whole = None if by_column else encoding.encode_columns(X, columns)
        for field in encoding.fields_of(columns):
            if whole is None:
                rows = encoding.encode_columns(X, encoding.layout.fields[field].sources)
            else:
                rows = keep_fields(whole, np.arange(space.n_fields) == field)
            parts += [keep_entries(rows, rows.full_values != 0), end]
    return join(parts)


def _through(shares: np.ndarray, activation: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply DeepLIFT's rescale rule (Shrikumar et al., 2017), with the last share as reference."""
    reference = shares[:, -1:]
    rest = shares[:, :-1]
    run = rest.sum(axis=1, keepdims=True)
    rise = activation(reference + run) - activation(reference)
    return np.concatenate([rest * (rise / np.where(run == 0, 1, run)), activation(reference)], 1)


def _unit_shares(towers: CosineTowers, model: Model, side: int, fields: list[Rows]) -> np.ndarray:
    """Return (n_rows, n_fields + 1, width), which adds up to the side's unit vectors."""
    table = model.table
    n_rows = fields[0].n_rows
    shares = np.zeros((n_rows, len(fields) + 1, table.n_factors))
    side_scores = np.zeros((n_rows, len(fields) + 1))
    for at, rows in enumerate(fields):
        shares[:, at] = table.pooled(rows)[:, 0]
        side_scores[:, at] = Linear().scores(table, rows)
    shares = shares if towers.residual else _through(shares, np.tanh)
    for mlp in towers.layers([model]):
        assert isinstance(mlp, MLP)
        values = shares
        layers = mlp.folded_layers()
        for depth, (matrix, bias) in enumerate(layers, 1):
            values = values @ matrix[: values.shape[2]]
            values[:, -1] += bias
            if depth < len(layers):
                values = _through(values, np.tanh if mlp.activation == "tanh" else _relu)
        values = values[..., : mlp.sizes[-1]]
        shares = shares + values if towers.residual else _through(values, np.tanh)
    if towers.bias_component:
        ends = bias_components(side, side_scores.ravel(), 0).reshape(n_rows, -1, 2)
        ends[:, -1, 1 - side] = towers.bias_component
        shares = np.concatenate([shares, ends], axis=2)
    is_empty = ~shares.sum(axis=1).any(axis=1)
    shares[is_empty, -1, 0] += 1  # a row without features gets the first axis
    return shares / np.linalg.norm(shares.sum(axis=1), axis=1)[:, None, None]


def _relu(values: np.ndarray) -> np.ndarray:
    return np.maximum(values, 0)


def cosine_parts(towers: CosineTowers, models: list[Model], rows: Rows) -> dict[str, np.ndarray]:
    """Split the cosines of rows from `rows_by_field`."""
    query, document = towers.fields
    n_fields = models[0].table.n_fields
    is_end = rows.full_values == 0
    places = np.cumsum(is_end) - (len(query) + len(document)) * owners_of(rows.offsets)
    fields = [
        keep_entries(rows, ~is_end & (places == at)) for at in range(len(query) + len(document))
    ]
    left = _unit_shares(towers, models[0], 0, fields[: len(query)])
    right = _unit_shares(towers, models[-1], 1, fields[len(query) :])
    products = left @ right.transpose(0, 2, 1)
    linear = np.zeros((rows.n_rows, n_fields))
    pairs = np.zeros((rows.n_rows, n_fields, n_fields))
    first_fields = np.minimum.outer(query, document)
    second_fields = np.maximum.outer(query, document)
    pairs[:, first_fields, second_fields] = products[:, :-1, :-1]
    linear[:, query] += products[:, :-1, -1]
    linear[:, document] += products[:, -1, :-1] + products[:, -1, -1:] / len(document)
    return {"linear": linear, "pairs": pairs}
