"""The columns of `FieldEncoder.transform`. After a sparse fit they are X's, and not features."""

from typing import Any

import numpy as np
from scipy import sparse

from .._kernels.rows import Rows
from .encoding import Encoding

WIDEST_OUTPUT = 2**28


def output_matrix(encoding: Encoding, rows: Rows) -> sparse.csr_matrix:
    """Return the rows with their values in the user's units."""
    columns, width = encoding.layout.output_columns(encoding.vocabulary, encoding.n_columns)
    values = rows.full_values
    scales = encoding.space.scales
    if scales is not None:
        values = (values / scales[rows.features]).astype(np.float32)
    indices = rows.features.view(np.int32) if columns is None else columns[rows.features]
    return sparse.csr_matrix((values, indices, rows.offsets), (rows.n_rows, width))


def by_output(encoding: Encoding, by_feature: np.ndarray, fill: Any = 0) -> np.ndarray:
    """Lay out an array with an item for each feature like the output's columns."""
    columns, width = encoding.layout.output_columns(encoding.vocabulary, encoding.n_columns)
    if columns is None:
        return by_feature
    if width > WIDEST_OUTPUT:
        raise AttributeError(f"X has {width:,} columns: too many for an array over them all.")
    by_column = np.full((width, *by_feature.shape[1:]), fill, by_feature.dtype)
    by_column[columns] = by_feature
    return by_column


def input_names(names: list[str], named: bool, input_features: Any = None) -> list[str]:
    """Return the names of X's columns, after scikit-learn's checks of any `input_features`."""
    if input_features is None:
        return names
    if len(input_features) != len(names):
        raise ValueError("input_features should have length equal to the number of columns.")
    if named and names != list(input_features):
        raise ValueError("input_features is not equal to feature_names_in_.")
    return list(input_features)


def column_names(encoding: Encoding, input_features: Any = None) -> list[str]:
    names = encoding.column_names or [f"x{at}" for at in range(encoding.n_columns)]
    return input_names(names, encoding.named, input_features)


def output_names(encoding: Encoding, input_features: Any = None) -> np.ndarray:
    vocabulary = encoding.vocabulary
    field_names = encoding.space.names
    values = vocabulary.spell(np.arange(len(vocabulary)))
    pairs = zip(vocabulary.fields.tolist(), values, strict=True)
    by_feature = np.array([f"{field_names[field]}={value}" for field, value in pairs], object)
    names = by_output(encoding, by_feature)
    encoding.layout.describe_inputs(column_names(encoding, input_features), names, None)
    return names


def output_fields(encoding: Encoding) -> np.ndarray:
    fields = by_output(encoding, encoding.vocabulary.fields.astype(np.int64), fill=-1)
    encoding.layout.describe_inputs(range(encoding.n_columns), None, fields)
    return fields
