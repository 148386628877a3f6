"""What the terms that sum over pairs of features share."""

from abc import abstractmethod

import numpy as np
from scipy import sparse

from .._kernels.rows import Rows, owners_of
from .._onnx.graph import GraphRows, Node
from .table import ParameterTable, field_sums
from .term import RowTerm


class PairTerm(RowTerm):
    """`sum_{i<j} <v[i, slot(F(j))], v[j, slot(F(i))]> x_i x_j`, where `F` gives the field."""

    has_pairs = True
    part = "pairs"

    @abstractmethod
    def slots(self, fields: np.ndarray) -> np.ndarray:
        """Return which of a feature's vectors meets each of these fields."""

    @abstractmethod
    def products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Multiply each field of `left` with each of `right`, both from `table.field_vectors`."""

    @abstractmethod
    def products_to_graph(self, table: ParameterTable, rows: GraphRows) -> Node:
        """Return the sum over all ordered pairs, a feature with itself included, as (n_rows, 1)."""

    def _squares(
        self, table: ParameterTable, fields: np.ndarray, features: np.ndarray
    ) -> np.ndarray:
        """Return each feature's product with itself, which is no pair."""
        vectors = table.by_padded_vector(table.factors)[features, self.slots(fields[features])]
        return np.einsum("ij,ij->i", vectors, vectors)

    def explain(self, table: ParameterTable, rows: Rows, reference: Rows) -> np.ndarray:
        """Return (n_rows, n_fields, n_fields), of which the upper triangle sums to the term.

        With fields' vectors `a` and `b` whose means are `m` and `n`, `<a, b>` is a constant plus
        `<a - m, b - n> + <a - m, n> + <m, b - n>`. The last two each depend on one field,
        so they go on the diagonal, as in SHAP's interaction values (Lundberg et al., 2018).
        """
        vectors = table.field_vectors(rows)
        means = table.field_vectors(reference)
        changes = vectors - means
        parts = self.products(changes, changes)
        with_means = self.products(changes, means)

        fields = np.arange(table.n_fields)
        diagonal = vectors[:, fields, self.slots(fields)]  # what each field shows to itself
        all_products = np.einsum("nfk,nfk->nf", diagonal, diagonal)
        squares = self._squares(table, rows.fields, rows.features) * rows.full_values**2
        within = (all_products - field_sums(rows, table.n_fields, squares)) / 2
        parts[:, fields, fields] = within + with_means.sum(axis=2) - with_means[:, fields, fields]
        return parts

    def entry_variances(
        self, table: ParameterTable, rows: Rows, variances: np.ndarray
    ) -> np.ndarray:
        """That is `r (P^2 + R / 2)`: `r` is its variance, and `P` and `R` are its partners'.

        `P` sums their means and `R` their variances, all times the values `x`.
        """
        x = rows.full_values[:, None, None]
        means = x * table.vectors[rows.features]
        variances = x**2 * variances
        partner_means = self._partners(table, rows, means)
        partner_variances = self._partners(table, rows, variances)
        return (variances * (partner_means**2 + partner_variances / 2)).sum(axis=(1, 2))

    def _partners(self, table: ParameterTable, rows: Rows, by_entry: np.ndarray) -> np.ndarray:
        """Sum, for each vector of each entry, the other entries' vectors that it multiplies."""
        n_entries, n_vectors, n_factors = by_entry.shape
        entries, owners = np.arange(n_entries), owners_of(rows.offsets)
        slots = self.slots(rows.fields[rows.features].astype(np.intp))
        places = owners * n_vectors + slots, entries
        adding = sparse.csr_matrix(
            (np.ones(n_entries), places), (rows.n_rows * n_vectors, n_entries)
        )
        sums = adding @ by_entry.reshape(n_entries, n_vectors * n_factors)
        partners = sums.reshape(rows.n_rows, n_vectors, n_vectors, n_factors)[owners, :, slots]
        partners[entries, slots] -= by_entry[entries, slots]
        return partners

    def to_graph(self, table: ParameterTable, rows: GraphRows) -> Node:
        squares = self._squares(table, rows.fields, np.arange(len(rows.fields)))
        return (self.products_to_graph(table, rows) - rows.squared().dot(squares[:, None])) * 0.5
