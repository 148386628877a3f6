"""What the transformers that append columns share."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, assert_all_finite, column_or_1d
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder, fitted_encoder
from .._encoding.outputs import column_names
from .._input.table import Table, listed, read
from .._kernels.rows import Rows
from .._schema.numbers import are_counts
from .._support.documents import Storable

MOST_CLASSES = 50  # more distinct whole numbers than this are a quantity


class Appender(Storable, TransformerMixin, BaseEstimator):
    encoder_: FieldEncoder

    def _new_names(self) -> list[str]:
        raise NotImplementedError

    def _read_y(self, y: Any, target_type: str = "auto") -> tuple[np.ndarray, int]:
        """Return `y` as class numbers or as floats, and the number of classes or 0."""
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        y = np.asarray(y)
        y = column_or_1d(y.astype(object) if y.dtype.kind == "T" else y, warn=True)
        if pd.isna(y).any():
            raise ValueError("Input y contains NaN, or another missing value.")
        if y.dtype.kind in "fc":
            assert_all_finite(y, input_name="y")
        codes, labels = pd.factorize(y, sort=True)
        if target_type == "auto" and y.dtype.kind in "iuf":
            is_quantity = (
                len(labels) > MOST_CLASSES
                or type_of_target(np.repeat(labels, 3)) == "continuous"
                or are_counts(labels.astype(float), np.bincount(codes))
            )
            target_type = "continuous" if is_quantity else "multiclass"
        if target_type == "continuous":
            return y.astype(float), 0
        return codes, len(labels)

    def _learn_columns(self, X: Any, y: np.ndarray, n_classes: int, encoder: FieldEncoder) -> Rows:
        encoding = Encoding.plan(encoder.get_params(), X, y, n_classes=n_classes)
        rows, _ = encoding.update(X)
        self.encoder_ = fitted_encoder(encoder, encoding)
        return rows

    def _conform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.encoder_.encoding_.conform(X, type(self).__name__)

    @property
    def n_features_in_(self) -> int:
        return self.encoder_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.encoder_.feature_names_in_

    def _append(self, X: Any, columns: list[Any]) -> Any:
        """Return a frame of the same library, or for an array a pandas one, with more columns."""
        names = self.encoder_.encoding_.column_names
        new = dict(zip(self._new_names(), columns, strict=True))
        if clashes := [name for name in names if name in new]:
            raise ValueError(f"X already has columns named {listed(clashes)}.")
        table = read(X, allow_empty=True)
        by_name = table.named and self.encoder_.encoding_.named
        if isinstance(X, pd.DataFrame) or not nw.dependencies.is_into_dataframe(X):
            frame = X if isinstance(X, pd.DataFrame) else as_pandas(table)
            frame = frame.set_axis(table.names if by_name else names, axis=1)[names]
            return pd.concat([frame, pd.DataFrame(new, frame.index)], axis=1)
        other = nw.from_native(X, eager_only=True)
        other = (
            other.select(names)
            if by_name
            else other.rename(dict(zip(table.names, names, strict=True)))
        )
        added = nw.from_dict(
            {name: np.asarray(cells) for name, cells in new.items()}, backend=other.implementation
        )
        return other.with_columns(*added.iter_columns()).to_native()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the input's columns, and then those of the new ones."""
        check_is_fitted(self)
        return np.array(
            [*column_names(self.encoder_.encoding_, input_features), *self._new_names()], object
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = []
        return tags


def as_pandas(table: Table) -> pd.DataFrame:
    """Keep Arrow's columns as they are, since pandas would make floats of ids with gaps."""
    columns = []
    for column in table.columns:
        is_arrow = type(column).__module__.startswith("pyarrow")
        columns.append(pd.arrays.ArrowExtensionArray(column) if is_arrow else column)
    return pd.DataFrame(dict(enumerate(columns)))


def refuse_sparse(X: Any, owner: str) -> None:
    if sparse.issparse(X):
        raise TypeError(f"{owner} takes a raw frame or a dense array, not sparse input.")
