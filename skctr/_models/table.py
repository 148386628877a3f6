"""The parameters that a model keeps for each feature."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._kernels.optimisers import FIRST_SUM, FROZEN, RECORD, SUMS, WEIGHT
from .._kernels.rows import Rows, keep_entries
from .._kernels.vectors import aligned_zeros, padded
from .._memory import check_memory

MAX_FACTORS = 512


def aligned_copy(array: np.ndarray, n_rows: int | None = None) -> np.ndarray:
    """Return a writable copy on a cache line, with zero rows added up to `n_rows`."""
    copied = aligned_zeros(n_rows or len(array), *array.shape[1:])
    copied[: len(array)] = array
    return copied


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
        bias, records = aligned_zeros(1, RECORD), aligned_zeros(capacity, RECORD)
        bias[:, SUMS] = records[:, SUMS] = FIRST_SUM
        factors, counts = aligned_zeros(capacity, row_length), aligned_zeros(capacity)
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
        width = padded(self.n_factors)
        used = array[:, : self.n_vectors * width]
        return used.reshape(len(used), self.n_vectors, width)[..., : self.n_factors]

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
        records, factors = self.records[features], self.factors[features]
        return replace(self, records=records, factors=factors, counts=self.counts[:0])

    def reserve(self, capacity: int) -> None:
        """Make the arrays writable, with at least this many rows. They grow by half at a time."""
        held = len(self.records)
        arrays = self.bias, self.records, self.factors, self.counts
        if capacity > held or not all(array.flags.writeable for array in arrays):
            size = max(capacity, held + held // 2) if capacity > held else held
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

    def discount_accumulators(self, kept: float) -> None:
        """Shrink AdaGrad's sums, which makes later steps larger."""
        for sums in (self.bias[:, SUMS], self.records[:, SUMS]):
            np.copyto(sums, FIRST_SUM + (sums - FIRST_SUM) * np.float32(kept), where=sums < FROZEN)

    def forget(self, kept: float) -> None:
        """Let the rows so far count for this share of themselves."""
        self.discount_accumulators(kept)
        self.counts *= np.float32(kept)
        self.n_rows, self.total_weight = kept * self.n_rows, kept * self.total_weight
