"""Split scores by field and by pair of fields."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from .._kernels.optimisers import WEIGHT
from .._kernels.rows import Rows, owners_of, take
from .._kernels.vectors import padded
from .._training.weights import Weights


def blocks_of(rows: Rows, weights: Weights) -> Iterator[tuple[slice, Rows]]:
    """Yield so few rows at a time that their vectors and pair terms stay in cache."""
    step = 2**20 // (weights.n_fields * (weights.n_fields + weights.factors.shape[1])) + 1
    for start in range(0, rows.n_rows, step):
        yield (
            slice(start, start + step),
            take(rows, np.arange(start, min(start + step, rows.n_rows))),
        )


def _cells(rows: Rows, n_fields: int) -> np.ndarray:
    return owners_of(rows.offsets) * n_fields + rows.fields[rows.features]


def field_sums(rows: Rows, n_fields: int, by_entry: np.ndarray) -> np.ndarray:
    return np.bincount(_cells(rows, n_fields), by_entry, rows.n_rows * n_fields).reshape(
        -1, n_fields
    )


def linear_terms(weights: Weights, rows: Rows) -> np.ndarray:
    return field_sums(
        rows, weights.n_fields, weights.records[rows.features, WEIGHT] * rows.full_values
    )


def field_vectors(weights: Weights, rows: Rows) -> np.ndarray:
    """Return each field's `sum_i x_i v_i`, as (n_rows, n_fields, vectors a feature, n_factors)."""
    shape = rows.n_rows * weights.n_fields, len(weights.factors)
    matrix = sparse.coo_matrix(
        (rows.full_values, (_cells(rows, weights.n_fields), rows.features)), shape
    )
    vectors = weights.by_vector(matrix.tocsr() @ weights.factors)
    return vectors.reshape(rows.n_rows, weights.n_fields, *vectors.shape[1:])


def products(vectors: np.ndarray) -> np.ndarray:
    """Return the inner product that FM or FFM takes between each two fields' vectors."""
    if vectors.shape[2] == 1:
        return vectors[:, :, 0] @ vectors[:, :, 0].transpose(0, 2, 1)
    summed = np.zeros(vectors.shape[:3], vectors.dtype)
    for factor in np.moveaxis(vectors, 3, 0):
        summed += factor * factor.transpose(0, 2, 1)
    return summed


def pair_terms(weights: Weights, rows: Rows) -> np.ndarray:
    """Return (n_rows, n_fields, n_fields). The diagonal has the pairs inside a field."""
    terms, inside = products(field_vectors(weights, rows)), np.arange(weights.n_fields)
    own = rows.fields[rows.features] if weights.block == "ffm" else 0
    vectors = weights.by_vector(weights.factors)[rows.features, own]
    squares = field_sums(
        rows, weights.n_fields, np.einsum("ij,ij->i", vectors, vectors) * rows.full_values**2
    )
    has_pairs = field_sums(rows, weights.n_fields, np.ones(len(vectors))) > 1
    terms[:, inside, inside] = (terms[:, inside, inside] - squares) / 2 * has_pairs
    return terms


def network_terms(weights: Weights, rows: Rows) -> tuple[float, np.ndarray]:
    """Return the network's output for an empty row, and each field's share of the rest.

    This is DeepLIFT's rescale rule (Shrikumar et al., 2017): the chain rule, with the slope of each
    activation taken between the empty row and the real one. So the shares add up exactly.
    """
    network, wiring = weights.network, weights.wiring
    assert network and wiring
    inputs = np.vstack(
        [
            np.zeros(network.sizes[0]),
            weights.network_inputs(rows, np.arange(rows.n_rows)),
        ]
    )
    values, steps, layers = inputs, [], network.folded_layers()
    for matrix, bias in layers[:-1]:
        before = values @ matrix + bias
        values = np.tanh(before) if network.activation == "tanh" else np.maximum(before, 0)
        run = before[1:] - before[0]
        steps.append((matrix, (values[1:] - values[0]) / np.where(run == 0, 1, run)))
    last, bias = layers[-1]
    slopes = last[:, 0]
    for matrix, ratios in reversed(steps):
        slopes = (slopes * ratios) @ matrix.T
    owners = np.zeros((network.sizes[0], weights.n_fields))
    for field in np.flatnonzero(wiring.places >= 0):
        owners[wiring.places[field] : wiring.places[field] + padded(weights.n_factors), field] = 1
    knots = np.flatnonzero(wiring.level_places >= 0)
    owners[wiring.level_places[knots], rows.fields[knots]] = 1
    return float(values[0] @ last[:, 0] + bias[0]), (slopes * inputs[1:]) @ owners
