"""Pairs of a query and a document, with each distinct query and document encoded once."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._kernels.rows import Rows, join


class Pairs(NamedTuple):
    query_rows: Rows
    document_rows: Rows
    queries: np.ndarray  # for each pair, its row of `query_rows`
    documents: np.ndarray
    grades: np.ndarray | None  # None where every pair is a click
    weights: np.ndarray

    def take(self, chosen: np.ndarray) -> "Pairs":
        grades = None if self.grades is None else self.grades[chosen]
        return Pairs(
            *self[:2], self.queries[chosen], self.documents[chosen], grades, self.weights[chosen]
        )

    def side(self, side: int) -> Rows:
        return self.document_rows if side else self.query_rows

    def rows(self, queries: np.ndarray, documents: np.ndarray) -> Rows:
        return join([self.query_rows, self.document_rows], [queries, documents])

    def matrix(self, values: np.ndarray) -> sparse.csr_matrix:
        """Sum the pairs' values by query and document. A pair is stored even where that is 0."""
        shape = self.query_rows.n_rows, self.document_rows.n_rows
        return sparse.csr_matrix((values, (self.queries, self.documents)), shape)

    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return how many pairs each query has, and each document."""
        n_queries, n_documents = self.query_rows.n_rows, self.document_rows.n_rows
        return np.bincount(self.queries, minlength=n_queries), np.bincount(
            self.documents, minlength=n_documents
        )

    def gains(self) -> np.ndarray:
        """Return how far each pair is above the lowest grade, 1 on average where it is."""
        if self.grades is None:
            return np.ones(len(self.queries))
        gains = self.grades - self.grades.min()
        return gains / gains[gains > 0].mean() if gains.any() else gains

    def grade_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each pair, the lowest and the highest gain among its query's pairs."""
        gains = self.gains()
        lowest, highest = np.full(self.query_rows.n_rows, np.inf), np.zeros(self.query_rows.n_rows)
        np.minimum.at(lowest, self.queries, gains)
        np.maximum.at(highest, self.queries, gains)
        return lowest[self.queries], highest[self.queries]
