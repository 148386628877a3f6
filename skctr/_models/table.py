"""The parameters that a model keeps for each feature."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from .._kernels.factors.optimisers import FIRST_SUM, FROZEN, RECORD, SUMS, WEIGHT
from .._kernels.rows import Rows, keep_entries, owners_of
from .._kernels.vectors import aligned_zeros, padded
from .._support.documents import Document
from .._support.memory import check_memory
from .._support.threads import in_parts
from .._support.validation import require, require_array

MAX_FACTORS = 512


def aligned_copy(array: np.ndarray, n_rows: int | None = None) -> np.ndarray:
    """Return a writable copy on a cache line, with zero rows added up to `n_rows`."""
    copied = aligned_zeros(n_rows or len(array), *array.shape[1:])
    in_parts(lambda part: np.copyto(copied[part], array[part]), len(array), array[:1].size)
    return copied


def _cells(rows: Rows, n_fields: int) -> np.ndarray:
    return owners_of(rows.offsets) * n_fields + rows.fields[rows.features]


def field_sums(rows: Rows, n_fields: int, by_entry: np.ndarray) -> np.ndarray:
    """Add up a number for each entry into (n_rows, n_fields)."""
    sums = np.bincount(_cells(rows, n_fields), by_entry, rows.n_rows * n_fields)
    return sums.reshape(-1, n_fields)


@dataclass
class ParameterTable:
    """A row for each feature, and perhaps some spare rows. All the arrays are float32."""

    n_fields: int
    n_vectors: int  # of one feature
    n_factors: int  # of one vector
    bias: np.ndarray  # (1, RECORD)
    records: np.ndarray  # (capacity, RECORD), or only the weights without the training state
    factors: np.ndarray  # (capacity, row length)
    counts: np.ndarray  # (capacity,): the training rows that held each feature
    n_rows: float = 0.0  # the training rows
    total_weight: float = 0.0  # their sample weights

    @classmethod
    def zeros(
        cls, capacity: int, n_fields: int, n_vectors: int, n_factors: int, row_length: int
    ) -> "ParameterTable":
        bias = aligned_zeros(1, RECORD)
        records = aligned_zeros(capacity, RECORD)
        bias[:, SUMS] = records[:, SUMS] = FIRST_SUM
        factors = aligned_zeros(capacity, row_length)
        counts = aligned_zeros(capacity)
        return cls(n_fields, n_vectors, n_factors, bias, records, factors, counts)

    @property
    def trainable(self) -> bool:
        return self.records.shape[1:] == (RECORD,)

    @property
    def weights(self) -> np.ndarray:
        return self.records[:, WEIGHT]

    @property
    def vectors(self) -> np.ndarray:
        return self.by_vector(self.factors)

    def by_vector(self, array: np.ndarray) -> np.ndarray:
        """View rows laid out like the factors' as (len(array), n_vectors, n_factors)."""
        return self.by_padded_vector(array)[..., : self.n_factors]

    def by_padded_vector(self, array: np.ndarray) -> np.ndarray:
        """Keep the padding, as the kernels do. It is zero, but for networks from release 0.1."""
        width = padded(self.n_factors)
        return array[:, : self.n_vectors * width].reshape(len(array), self.n_vectors, width)

    def copy(self, capacity: int | None = None) -> "ParameterTable":
        copied = replace(
            self,
            bias=aligned_copy(self.bias),
            records=aligned_copy(self.records, capacity),
            factors=aligned_copy(self.factors, capacity),
            counts=aligned_copy(self.counts, capacity),
        )
        copied.records[len(self.records) :, SUMS] = FIRST_SUM
        return copied

    def take(self, features: np.ndarray) -> "ParameterTable":
        """Return a copy with only these features, numbered from 0."""
        records = self.records[features]
        factors = self.factors[features]
        return replace(self, records=records, factors=factors, counts=self.counts[:0])

    def reserve(self, capacity: int) -> None:
        """Make the arrays writable, with at least this many rows. Growth is geometric."""
        held = len(self.records)
        arrays = self.bias, self.records, self.factors, self.counts
        if capacity > held or not all(array.flags.writeable for array in arrays):
            size = max(capacity, held + held // 8) if capacity > held else held
            n_bytes = 8 * size * (self.factors.shape[1] + RECORD)
            check_memory(n_bytes, "Set max_features on the encoder.")
            vars(self).update(vars(self.copy(size)))

    def pooled(self, rows: Rows, field: int | None = None) -> np.ndarray:
        """Return each row's `sum_i x_i v_i`, over one field or all, in the shape of `vectors`."""
        if field is not None:
            rows = keep_entries(rows, rows.fields[rows.features] == field)
        matrix = sparse.csr_matrix(
            (rows.full_values, rows.features.view(np.int32), rows.offsets),
            (rows.n_rows, len(self.factors)),
        )
        return self.by_vector(matrix @ self.factors)

    def field_vectors(self, rows: Rows) -> np.ndarray:
        """Return each field's `sum_i x_i v_i`, as (n_rows, n_fields, n_vectors, width)."""
        shape = rows.n_rows * self.n_fields, len(self.factors)
        places = _cells(rows, self.n_fields), rows.features
        matrix = sparse.csr_matrix((rows.full_values, places), shape)
        vectors = self.by_padded_vector(matrix @ self.factors)
        return vectors.reshape(rows.n_rows, self.n_fields, *vectors.shape[1:])

    def discount_accumulators(self, kept: float) -> None:
        """Shrink AdaGrad's sums, which makes later steps larger."""
        for sums in (self.bias[:, SUMS], self.records[:, SUMS]):
            np.copyto(sums, FIRST_SUM + (sums - FIRST_SUM) * np.float32(kept), where=sums < FROZEN)

    def forget(self, kept: float) -> None:
        """Let the rows so far count for this share of themselves."""
        self.discount_accumulators(kept)
        self.counts *= np.float32(kept)
        self.n_rows *= kept
        self.total_weight *= kept

    def to_document(self, n_features: int, training_state: bool) -> Document:
        trainable = training_state and self.trainable
        return {
            "n_factors": self.n_factors,
            "bias": self.bias,
            "records": self.records[:n_features, : RECORD if trainable else 1],
            "factors": self.factors[:n_features],
            "counts": self.counts[: n_features if trainable else 0],
            "n_rows": self.n_rows,
            "total_weight": self.total_weight,
        }

    @classmethod
    def from_document(
        cls, document: Document, n_features: int, n_fields: int, n_vectors: int, row_length: int
    ) -> Self:
        bias, records, factors, counts = (
            document[key] for key in ("bias", "records", "factors", "counts")
        )
        sizes = float(document["n_rows"]), float(document["total_weight"])
        table = cls(
            n_fields, n_vectors, document["n_factors"], bias, records, factors, counts, *sizes
        )
        require(type(table.n_factors) is int and 0 <= table.n_factors <= MAX_FACTORS, "n_factors")
        require(all(0 <= size < np.inf for size in sizes), "count of rows")
        width = RECORD if table.trainable else 1
        n_counts = n_features if table.trainable else 0
        require_array(table.bias, np.float32, (1, RECORD), "bias")
        require_array(table.records, np.float32, (n_features, width), "weights")
        require_array(table.factors, np.float32, (n_features, row_length), "factors")
        require_array(table.counts, np.float32, (n_counts,), "counts")
        return table
