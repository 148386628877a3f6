"""Pairs of a query and a document, with each distinct query and document encoded once."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._data.digests import row_digests, scrambled, uniform_numbers
from .._data.log import Log
from .._data.repeats import find_repeats
from .._encoding.encoding import Encoding
from .._encoding.groups import table_digests
from .._input.table import Table
from .._kernels.encoding.keys import distinct
from .._kernels.rows import Rows, join
from . import constants

QUERY, DOCUMENT = 0, 1


class Pairs(NamedTuple):
    rows: tuple[Rows, Rows]  # of the distinct queries, and of the distinct documents
    digests: tuple[np.ndarray, np.ndarray]  # a hash of the raw cells of each of those
    queries: np.ndarray  # for each pair, its row among the queries
    documents: np.ndarray
    grades: np.ndarray | None  # None where every pair is a click
    weights: np.ndarray
    sources: np.ndarray  # each pair's row in X

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows[QUERY].n_rows, self.rows[DOCUMENT].n_rows

    @property
    def cells(self) -> np.ndarray:
        """A number for each pair, the same for those of one query and one document."""
        return self.queries.astype(np.int64) * self.shape[DOCUMENT] + self.documents

    def squared_norm(self, side: int) -> float:
        """Return the mean sum of a row's squared values: about the number of the side's columns."""
        rows = self.rows[side]
        return float(np.square(rows.full_values, dtype=float).sum() / rows.n_rows)

    def mean_squared_norm(self) -> float:
        """Return the mean of that over the two sides, and at least 1."""
        return max((self.squared_norm(QUERY) + self.squared_norm(DOCUMENT)) / 2, 1.0)

    def take(self, chosen: np.ndarray) -> "Pairs":
        columns: Any = (None if by_pair is None else by_pair[chosen] for by_pair in self[2:])
        return Pairs(self.rows, self.digests, *columns)

    def joined(self) -> Rows:
        return join(list(self.rows), [self.queries, self.documents])

    def matrix(self) -> sparse.csr_matrix:
        """Return which documents each query has."""
        marks = np.ones(len(self.queries), bool)
        return sparse.csr_matrix((marks, (self.queries, self.documents)), self.shape)

    def query_weights(self) -> np.ndarray:
        """Return the mean weight of each query's pairs."""
        sizes = np.bincount(self.queries, minlength=self.shape[QUERY])
        return np.bincount(self.queries, self.weights, len(sizes)) / np.maximum(sizes, 1)

    @property
    def patterns(self) -> np.ndarray:
        """A hash of each pair's cells."""
        queries, documents = (scrambled(digests, side) for side, digests in enumerate(self.digests))
        return queries[self.queries] + documents[self.documents]

    @property
    def targets(self) -> np.ndarray:
        """The grades. Without any, a number that is the same for a pair that comes again."""
        return uniform_numbers(self.patterns) if self.grades is None else self.grades

    def merged(self, keys: np.ndarray) -> tuple["Pairs", np.ndarray]:
        """Make one pair of all that share a key, with their total weight. Also count them."""
        codes, examples = distinct(keys)
        weights = np.bincount(codes, self.weights)
        merged = self.take(examples)
        if self.grades is not None:
            merged = merged._replace(
                grades=np.bincount(codes, self.weights * self.grades) / weights
            )
        return merged._replace(weights=weights), np.bincount(codes)

    def as_evidence(self) -> "Pairs":
        """Merge copies, and scale the weights so that 1 is one pair's worth of evidence."""
        if self.grades is None or self.grades.min() > 0:
            # No label tells a copy from a second click, and second clicks come in bursts.
            pairs, counts = self.merged(self.cells)
            repeats = 1 + np.log(np.maximum(counts / np.quantile(counts, 0.1), 1)) / 2
            return pairs._replace(weights=_to_effective_size(repeats * pairs.weights / counts))
        table = Table(["query", "document"], [self.queries, self.documents], len(self.grades), True)
        log = Log(table, distinct(self.grades)[0], self.weights)
        repeats = find_repeats(log, classifies=False)
        # Separate impressions stay rows of their own, since each has its time.
        separate = repeats.separate(repeats.units)
        keys = np.where(separate, -1 - np.arange(len(log.y)), repeats.merged.of_rows)
        pairs, _ = self.merged(keys)
        firsts = distinct(keys)[1]
        return pairs._replace(
            grades=self.grades[firsts], weights=pairs.weights / repeats.units[firsts]
        )


def _to_effective_size(weights: np.ndarray) -> np.ndarray:
    """Make the weights add up to the effective sample size (Kish, 1965)."""
    shares = weights / weights.max()
    return shares * (shares.sum() / (shares @ shares))


def sample_size(rows: Rows) -> int:
    """Return the most rows like these that a sample may have."""
    mean_length = len(rows.features) / rows.n_rows
    return int(constants.SAMPLE_ENTRIES / (mean_length + 1)) + 1


def to_csr(rows: Rows) -> sparse.csr_matrix:
    shape = rows.n_rows, rows.n_features
    return sparse.csr_matrix(
        (rows.full_values, rows.features.astype(np.int32), rows.offsets), shape
    )


def side_digests(encoding: Encoding, X: Any, columns: list[int]) -> np.ndarray:
    """Return a hash of each row's cells in these columns."""
    if not isinstance(X, Table):
        return row_digests(X[:, columns])
    sequences = [field.sources[0] for field in encoding.layout.fields if field.kind == "sequence"]
    return table_digests(X, columns, sequences)


def encode_pairs(encoding: Encoding, sides: list[list[int]], log: Log) -> Pairs:
    """Encode each distinct side once. Where the log has groups, those are the queries."""
    digests = [side_digests(encoding, log.X, columns) for columns in sides]
    queries, first_queries = distinct(digests[QUERY] if log.groups is None else log.groups)
    documents, first_documents = distinct(digests[DOCUMENT])
    if (digests[QUERY][first_queries][queries] != digests[QUERY]).any():
        raise ValueError("Rows with the same qid must agree in the query's columns.")
    rows = (
        encoding.encode_columns(log.X, sides[QUERY], first_queries),
        encoding.encode_columns(log.X, sides[DOCUMENT], first_documents),
    )
    by_row = digests[QUERY][first_queries], digests[DOCUMENT][first_documents]
    weights = np.ones(len(queries)) if log.weights is None else log.weights
    return Pairs(rows, by_row, queries, documents, log.y, weights, np.arange(len(queries)))
