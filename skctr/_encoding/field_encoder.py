"""The transformer that every estimator uses inside."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._input.table import warn_of_new_columns
from .._support.documents import Document, Storable
from .encoding import Encoding
from .outputs import output_fields, output_matrix, output_names
from .settings import Settings


class FieldEncoder(Storable, TransformerMixin, BaseEstimator):
    """Turn a raw frame, array or sparse matrix into features grouped in fields.

    Parameters
    ----------
    numeric : {"auto", "bins", "ids", "raw"}, default="auto"
        How to read number columns. "bins" gives a straight line and knots at which it can bend,
        "ids" gives each value a feature, and "raw" keeps the number as the value of one feature.
        "auto" chooses for each column among bins, ids, both and times.
    kinds : dict, default=None
        How to read particular columns, by name or position: "ids", "boolean", "bins", "both",
        "raw", "number" (any of ids, bins and both), "date", "list", "sequence" (a list that is
        oldest first, whose newer items weigh more), "one-hot", "text" or "vector". A colon adds
        how text is spelled: the format in "date:%d/%m/%Y" or "date:ms", the decimal mark in
        "number:,", and the separator in "list:|", "sequence:^" or "vector:;". "number:K" reads
        "1.2M" as millions, and "number:h:m" and "number:m:s" say what "12:30" is.
    matches : list of pairs, "auto" or None, default="auto"
        Pairs of a column of ids and a list that holds such ids, as in `[("item", "history")]`.
        Each adds a field that tells whether the row's id is in its list, how often and how long
        ago. "auto" finds the pairs by their shared values.
    min_count : int, default=2
        Values seen less often share the field's `<other>` feature, as do unseen ones.
    n_bins : int or "auto", default="auto"
        Intervals between a quantity's knots. "auto" grows with the cube root of the row count.
    n_buckets : int, default=None
        Hash each id column into at most this many features, the same way in every process.
    max_features : int, default=None
        Cap on the vocabulary. Past it, the values with the lowest counts give way.
    crosses : list of tuples or "auto", default=None
        Cross-products of columns to add as fields. "auto" picks some that predict `y`.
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

    See Also
    --------
    skctr.inspection.column_summary : How each column was read, and why.
    WordHasher : Letter n-grams of one column of text, without any state.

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
        matches: Any = "auto",
        min_count: int = 2,
        n_bins: int | str = "auto",
        n_buckets: int | None = None,
        max_features: int | None = None,
        crosses: Any = None,
        fields: Any = None,
    ) -> None:
        self.numeric = numeric
        self.kinds = kinds
        self.matches = matches
        self.min_count = min_count
        self.n_bins = n_bins
        self.n_buckets = n_buckets
        self.max_features = max_features
        self.crosses = crosses
        self.fields = fields

    def fit(self, X: Any, y: Any = None) -> Self:
        """Decide how to read each column, and learn its values. `y` is optional but helps."""
        encoding = Encoding.plan(self.get_params(), X, y)
        if self.crosses:  # which are counted in encoded rows
            encoding.update(X, y)
        else:
            encoding.admit(encoding.count(X, y))
        self.encoding_ = encoding
        return self

    def fit_transform(self, X: Any, y: Any = None) -> sparse.csr_matrix:
        """Fit and transform, reading each column once."""
        encoding = Encoding.plan(self.get_params(), X, y)
        rows, _ = encoding.update(X, y)
        self.encoding_ = encoding
        return output_matrix(encoding, rows)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Admit the new values of one more chunk. Earlier features keep their columns."""
        params = self.get_params()
        encoding = getattr(self, "encoding_", None) or Encoding.plan(params, X, y, streaming=True)
        if encoding.named:
            warn_of_new_columns(X, encoding.column_names)
        with encoding.transaction():
            encoding.settings = Settings.from_params(params)
            encoding.update(X, y, streaming=True, fields=self.fields)
        self.encoding_ = encoding
        return self

    def transform(self, X: Any) -> sparse.csr_matrix:
        """Return a float32 matrix with a column for each feature."""
        check_is_fitted(self)
        return output_matrix(self.encoding_, self.encoding_.encode(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return `column=value` for each output column."""
        check_is_fitted(self)
        return output_names(self.encoding_, input_features)

    @property
    def n_features_in_(self) -> int:
        return self.encoding_.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self.encoding_.named:
            raise AttributeError("The encoder was not fitted on a frame.")
        return np.array(self.encoding_.column_names, object)

    @property
    def field_names_(self) -> list[str]:
        return list(self.encoding_.space.names)

    @property
    def kinds_(self) -> dict[str, str]:
        return dict(zip(self.field_names_, self.encoding_.space.kinds, strict=True))

    @property
    def crosses_(self) -> list[tuple[str, ...]]:
        names = self.field_names_
        return [tuple(names[member] for member in cross) for cross in self.encoding_.crosses]

    @property
    def fields_(self) -> np.ndarray:
        return output_fields(self.encoding_)

    def __skctr_save__(self, training_state: bool) -> Document | None:
        return self.encoding_.to_document(training_state) if "encoding_" in vars(self) else None

    def __skctr_load__(self, state: Document) -> None:
        self.encoding_ = Encoding.from_document(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def fitted_encoder(template: FieldEncoder, encoding: Encoding) -> FieldEncoder:
    """Return an encoder with the parameters of `template` around a fitted encoding."""
    encoder = clone(template)
    encoder.encoding_ = encoding
    return encoder
