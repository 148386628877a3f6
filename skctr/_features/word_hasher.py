"""Letter n-grams of one column of text, as a transformer without state."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from .._encoding.lists import sum_repeats
from .._schema.words import ngram_digests
from .._support.documents import Storable
from .._support.validation import Rule, check_parameters, integer


class WordHasher(Storable, TransformerMixin, BaseEstimator):
    """Count the letter n-grams of each text: `good` becomes `#go`, `goo`, `ood` and `od#`.

    Case, accents, Unicode forms and punctuation make no difference. Scripts that are written
    without spaces, such as Chinese, give their single characters and their pairs instead. The
    transformer is stateless, and its hash is the same in every process.

    Parameters
    ----------
    n_features : int, default=2**20
        Number of output columns, into which the n-grams are hashed.
    ngram_range : tuple of two ints, default=(3, 3)
        The shortest and the longest n-gram, up to 8.

    Examples
    --------
    >>> counts = WordHasher().transform(["Café", "cafe!", ""])
    >>> counts.sum(axis=1).A1.tolist(), (counts[0] != counts[1]).nnz
    ([4.0, 4.0, 0.0], 0)
    """

    def __init__(self, n_features: int = 2**20, *, ngram_range: tuple[int, int] = (3, 3)) -> None:
        self.n_features = n_features
        self.ngram_range = ngram_range

    def fit(self, X: Iterable[str], y: Any = None) -> Self:
        """Check the parameters. There is nothing to learn."""
        sizes = Rule(
            "two rising integers from 1 to 8",
            lambda pair: (
                np.shape(pair) == (2,)
                and all(map(integer(1, 8).accepts, pair))
                and pair[0] <= pair[1]
            ),
        )
        check_parameters(self, {"n_features": integer(1, 2**31 - 1), "ngram_range": sizes})
        return self

    def transform(self, X: Iterable[str]) -> sparse.csr_matrix:
        """Return float32 counts with a row for each text. A missing text counts as empty."""
        self.fit(X)
        if isinstance(X, str) or len(getattr(X, "shape", ())) > 1:
            raise ValueError(
                "WordHasher takes one list or column of texts, not a string or a table."
            )
        texts = X.to_pylist() if hasattr(X, "to_pylist") else getattr(X, "to_list", X.__iter__)()
        texts = [text if isinstance(text, str) else _as_text(text) for text in texts]
        offsets, digests = ngram_digests(texts, self.ngram_range)
        digests >>= 32  # scaled to the range, as a remainder would take longer than the hashing
        digests *= np.uint64(self.n_features)
        digests >>= 32
        offsets, columns, counts, _ = sum_repeats(offsets, digests.view(np.int64))
        return sparse.csr_matrix((counts, columns, offsets), (len(texts), self.n_features))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        tags.requires_fit = False
        return tags


def _as_text(cell: Any) -> str:
    if not pd.api.types.is_scalar(cell):
        raise TypeError(f"Expected a text; got a {type(cell).__name__}.")
    return "" if pd.isna(cell) else cell.decode() if isinstance(cell, bytes) else str(cell)
