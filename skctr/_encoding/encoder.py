"""The transformer that every estimator uses inside."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._kernels.rows import Rows
from .dense import DenseLayout
from .encoding import Encoding
from .machinery import Machinery
from .sparse import SparseLayout

WIDEST_OUTPUT = 2**28


class FieldEncoder(TransformerMixin, Machinery):
    """Turn a raw frame, array or sparse matrix into features grouped in fields.

    Parameters
    ----------
    numeric : {"auto", "bins", "ids", "raw"}, default="auto"
        How to read number columns. "bins" splits each number between its two nearest knots, "ids"
        gives each value a feature, and "raw" keeps the number as the value of one feature. "auto"
        chooses for each column among bins, ids and both.
    kinds : dict, default=None
        How to read particular columns, by name or position: "ids", "bins", "both", "raw", "date"
        or "text" (letter n-grams).
    min_count : int, default=2
        Values seen less often share the field's `<other>` feature, as do unseen ones.
    n_bins : int or "auto", default="auto"
        Intervals between a quantity's knots. "auto" grows with the cube root of the row count.
    n_buckets : int, default=None
        Hash each id column into at most this many features, the same way in every process.
    max_features : int, default=None
        Cap on the vocabulary. Past it, the values with the lowest counts give way.
    crosses : list of tuples or "auto", default=None
        Cross-products of columns to add as fields. "auto" picks pairs that predict `y`.
    fields : array or dict, default=None
        The field of each column, for a matrix whose columns are already features. Without it, the
        fields of a sparse matrix are the runs of neighbouring columns that never share a row.

    Attributes
    ----------
    field_names_ : list of str
        The name of each field.
    kinds_ : dict
        How each field is read.
    fields_ : ndarray of shape (n_features_out,)
        The field of each output column.
    crosses_ : list of tuples
        The names of the fields in each cross.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"site": ["a", "a", "b", "b"], "tags": [["x"], ["x", "y"], [], ["y"]]})
    >>> FieldEncoder().fit(frame).get_feature_names_out().tolist()
    ['site=<other>', 'tags=<other>', 'site=a', 'site=b', 'tags=x', 'tags=y']
    """

    def __init__(
        self,
        *,
        numeric: str = "auto",
        kinds: Mapping[Any, str] | None = None,
        min_count: int = 2,
        n_bins: int | str = "auto",
        n_buckets: int | None = None,
        max_features: int | None = None,
        crosses: Any = None,
        fields: Any = None,
    ) -> None:
        self.numeric = numeric
        self.kinds = kinds
        self.min_count = min_count
        self.n_bins = n_bins
        self.n_buckets = n_buckets
        self.max_features = max_features
        self.crosses = crosses
        self.fields = fields

    def fit(self, X: Any, y: Any = None) -> Self:
        """Decide how to read each column, and learn its values. `y` is optional but helps."""
        self._fit_afresh(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> sparse.csr_matrix:
        """Fit and transform, reading each column once."""
        return self._as_matrix(self._fit_afresh(X, y))

    def _fit_afresh(self, X: Any, y: Any) -> Rows:
        fresh = type(self)(**self.get_params())
        rows, _ = fresh._learn(X, y)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(fresh))
        return rows

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Admit the new values of one more chunk. Earlier features keep their columns."""
        self._learn(X, y, streaming=True)
        return self

    def transform(self, X: Any) -> sparse.csr_matrix:
        """Return a float32 matrix with a column for each feature."""
        check_is_fitted(self)
        return self._as_matrix(self._encode(X))

    def _as_matrix(self, rows: Rows) -> sparse.csr_matrix:
        columns, width = self._output_columns()
        values = rows.full_values
        if (scales := self._scales()) is not None:
            values = (values / scales[rows.features]).astype(np.float32)
        indices = rows.features.view(np.int32) if columns is None else columns[rows.features]
        return sparse.csr_matrix((values, indices, rows.offsets), (rows.n_rows, width))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return `column=value` for each output column."""
        check_is_fitted(self)
        given = self._input_names(input_features)
        vocabulary, names = self._vocabulary, self.field_names_
        values = vocabulary.spell(np.arange(len(vocabulary)))
        pairs = zip(vocabulary.fields.tolist(), values, strict=True)
        spelled = np.array([f"{names[field]}={value}" for field, value in pairs], object)
        if isinstance(self._layout, DenseLayout):
            return spelled
        return np.array([*given, *spelled[vocabulary.groups > 0]], object)

    @property
    def encoding_(self) -> Encoding:
        if not self.__sklearn_is_fitted__():
            raise AttributeError("encoding_")
        return Encoding(self)

    @property
    def field_names_(self) -> list[str]:
        return [field.name for field in self._all_fields()]

    @property
    def kinds_(self) -> dict[str, str]:
        return {field.name: field.kind for field in self._all_fields()}

    @property
    def crosses_(self) -> list[tuple[str, ...]]:
        names = self.field_names_
        return [tuple(names[member] for member in cross.sources) for cross in self._crosses]

    @property
    def fields_(self) -> np.ndarray:
        fields = self._by_output(self._vocabulary.fields.astype(np.int64), fill=-1)
        if isinstance(self._layout, SparseLayout) and not isinstance(self.fields, Mapping):
            width = self.n_features_in_
            fields[:width] = self._layout.fields_of(np.arange(width), self.fields, width)
        return fields

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _output_columns(self) -> tuple[np.ndarray | None, int]:
        """Return each feature's public column, or None where they are the same, and the width."""
        vocabulary = self._vocabulary
        if isinstance(self._layout, DenseLayout):
            return None, len(vocabulary)
        crossed = vocabulary.groups > 0
        columns = np.where(crossed, self.n_features_in_ + np.cumsum(crossed) - 1, vocabulary.keys)
        return columns.astype(np.int64), self.n_features_in_ + int(crossed.sum())

    def _by_output(self, by_feature: np.ndarray, fill: int = 0) -> np.ndarray:
        columns, width = self._output_columns()
        if columns is None:
            return by_feature
        if width > WIDEST_OUTPUT:
            raise AttributeError(f"X has {width:,} columns: too many for an array over them all.")
        spread = np.full((width, *by_feature.shape[1:]), fill, by_feature.dtype)
        spread[columns] = by_feature
        return spread


def fitted_encoder(template: FieldEncoder, encoding: Encoding) -> FieldEncoder:
    """Return an encoder with the parameters of `template` around a fitted encoding."""
    return encoding.engine
