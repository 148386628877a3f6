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

from .._encoding.crosses import strongest_features
from .._encoding.encoder import FieldEncoder
from .._encoding.table import listed, read
from .._kernels.rows import Rows

MOST_CLASSES = 50  # more distinct whole numbers than this are a quantity


class Appender(TransformerMixin, BaseEstimator):
    encoder_: FieldEncoder

    def _new_names(self) -> list[str]:
        raise NotImplementedError

    def _read_y(self, y: Any) -> tuple[np.ndarray, bool]:
        """Return `y` as class numbers or as floats, and whether it holds classes."""
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        if pd.isna(y).any():
            raise ValueError("Input y contains NaN, or another missing value.")
        if y.dtype.kind in "fc":
            assert_all_finite(y, input_name="y")
        codes, labels = pd.factorize(y, sort=True)
        if y.dtype.kind in "iuf" and (
            len(labels) > MOST_CLASSES or type_of_target(np.repeat(labels, 3)) == "continuous"
        ):
            return y.astype(float), False
        return codes, True

    def _learn_columns(self, X: Any, y: np.ndarray, encoder: FieldEncoder) -> Rows:
        rows, _ = encoder._learn(X, y)
        self.encoder_, self.n_features_in_ = encoder, encoder.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(encoder, "feature_names_in_"):
            self.feature_names_in_ = encoder.feature_names_in_
        return rows

    def _encode(self, X: Any) -> Rows:
        check_is_fitted(self)
        return self.encoder_._encode(X, type(self).__name__)

    def _levels(self, rows: Rows) -> np.ndarray:
        """Return one feature for each field and row."""
        return strongest_features(rows, self.encoder_._n_fields)

    def _append(self, X: Any, columns: list[Any]) -> Any:
        """Return a frame of the same library, or for an array a pandas one, with more columns."""
        names, new = self.encoder_._names, dict(zip(self._new_names(), columns, strict=True))
        if clashes := [name for name in names if name in new]:
            raise ValueError(f"X already has columns named {listed(clashes)}.")
        table = read(X)
        by_name = table.named and self.encoder_._named
        if isinstance(X, pd.DataFrame) or not nw.dependencies.is_into_dataframe(X):
            frame = (
                X if isinstance(X, pd.DataFrame) else pd.DataFrame(dict(enumerate(table.columns)))
            )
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
        return (nw.concat([other, added], how="horizontal") if new else other).to_native()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the input's columns, and then those of the new ones."""
        check_is_fitted(self)
        return np.array([*self.encoder_._input_names(input_features), *self._new_names()], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = []
        return tags


def target_columns(y: np.ndarray, has_classes: bool) -> np.ndarray:
    """Return what to average, as (n_targets, n_rows): the target, or each class's indicator."""
    if has_classes and y.max() > 1:
        return (y == np.arange(y.max() + 1)[:, None]).astype(float)
    return y[None].astype(float)


def refuse_sparse(X: Any, owner: str) -> None:
    if sparse.issparse(X):
        raise TypeError(f"{owner} takes a raw frame or a dense array, not sparse input.")
