"""What a ranker remembers of its pairs: documents to draw negatives from, and who had which."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .._data.stored_rows import require_starts, rows_from_document, rows_to_document
from .._kernels.rows import Rows, stack, take
from .._support.documents import Document
from .._support.validation import require, require_array
from . import constants
from .pairs import DOCUMENT, QUERY, Pairs, sample_size


def _positions(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return pd.Index(known).get_indexer(pd.Index(wanted))


class Catalogue(NamedTuple):
    """The documents so far. Past a limit it is a sample, in which common ones are likelier."""

    rows: Rows
    digests: np.ndarray  # uint64
    counts: np.ndarray  # float64: the pairs that each was in
    weights: np.ndarray  # float64: those, and the pairs of the documents that it stands in for

    @staticmethod
    def of(pairs: Pairs, earlier: "Catalogue | None") -> "Catalogue":
        """Return the pairs' documents, in their own order, and then the other earlier ones."""
        rows = pairs.rows[DOCUMENT]
        digests = pairs.digests[DOCUMENT]
        counts = weights = np.bincount(pairs.documents, minlength=len(digests)).astype(float)
        if earlier is not None:
            places = _positions(digests, earlier.digests)
            others = np.flatnonzero(places < 0)
            places[others] = len(digests) + np.arange(len(others))
            rows = stack([rows, take(earlier.rows, others)])
            digests = np.append(digests, earlier.digests[others])
            padded = np.pad(counts, (0, len(others)))
            counts = padded + np.bincount(places, earlier.counts, len(digests))
            weights = padded + np.bincount(places, earlier.weights, len(digests))
        return Catalogue(rows, digests, counts, weights)

    def knows(self, digests: np.ndarray) -> np.ndarray:
        return _positions(self.digests, digests) >= 0

    def sampled(self, rng: np.random.Generator) -> "Catalogue":
        """Keep a priority sample, whose weights are unbiased (Duffield, Lund and Thorup, 2007)."""
        size = min(constants.CATALOGUE_DOCUMENTS, sample_size(self.rows))
        if len(self.digests) <= size:
            return self
        priorities = self.weights / (1 - rng.random(len(self.weights)))
        order = np.argpartition(-priorities, size)
        kept = np.sort(order[:size])
        threshold = priorities[order[size]]
        weights = np.maximum(self.weights[kept], threshold)
        return Catalogue(take(self.rows, kept), self.digests[kept], self.counts[kept], weights)

    def forget(self, kept: float) -> "Catalogue":
        return self._replace(counts=kept * self.counts, weights=kept * self.weights)

    def to_document(self) -> Document:
        by_document = {"digests": self.digests, "counts": self.counts, "weights": self.weights}
        return {"rows": rows_to_document(self.rows)} | by_document

    @staticmethod
    def from_document(document: Document, fields: np.ndarray) -> "Catalogue":
        rows = rows_from_document(document["rows"], fields)
        digests = document["digests"]
        require_array(digests, np.uint64, (rows.n_rows,), "catalogue")
        for numbers in document["counts"], document["weights"]:
            require_array(numbers, np.float64, (rows.n_rows,), "catalogue")
            require(((numbers >= 0) & (numbers < np.inf)).all(), "catalogue")
        return Catalogue(rows, digests, document["counts"], document["weights"])


class KnownPairs(NamedTuple):
    """The documents that each query had in `fit`, which a score on other pairs leaves out."""

    queries: np.ndarray  # uint64 hashes
    documents: np.ndarray
    offsets: np.ndarray  # these two are a CSR matrix of the queries by the documents
    indices: np.ndarray

    @staticmethod
    def of(pairs: Pairs) -> "KnownPairs":
        queries, first = np.unique(pairs.digests[QUERY], return_index=True)
        matrix = pairs.matrix()[first]
        offsets = matrix.indptr.astype(np.int64)
        indices = matrix.indices.astype(np.int32)
        return KnownPairs(queries, pairs.digests[DOCUMENT], offsets, indices)

    def among(self, pairs: Pairs) -> sparse.csr_matrix:
        """Return them as a matrix of the queries by the documents of other pairs."""
        shape = len(self.queries) + 1, len(self.documents) + 1  # the last of each is for new ones
        offsets = np.append(self.offsets, self.offsets[-1])
        matrix = sparse.csr_matrix((np.ones(len(self.indices), bool), self.indices, offsets), shape)
        rows = _positions(self.queries, pairs.digests[QUERY])
        columns = _positions(self.documents, pairs.digests[DOCUMENT])
        return matrix[rows][:, columns]

    @staticmethod
    def from_document(document: Document) -> "KnownPairs":
        known = KnownPairs(
            *(document[key] for key in ("queries", "documents", "starts", "indices"))
        )
        require_array(known.queries, np.uint64, (None,), "known pairs")
        require_array(known.documents, np.uint64, (None,), "known pairs")
        require_array(known.indices, np.int32, (None,), "known pairs")
        require_starts(known.offsets, len(known.queries), len(known.indices))
        require((known.indices.view(np.uint32) < len(known.documents)).all(), "known pairs")
        return known
