"""A sample of the training rows, on which explanations are centred."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from .._kernels.rows import Rows, owners_of, stack, take
from .._support.documents import Document
from .._support.sampling import sample_indices
from .._support.validation import require, require_array
from .stored_rows import rows_from_document, rows_to_document

MAX_ROWS = 1000  # the mean of 1,000 rows is off by 3% of their deviation
MAX_ENTRIES = 200_000
MEAN_PRIORITY = 1e6  # of the mean row, over its weight
_CANDIDATES = 10_000
_NO_FIELDS = np.zeros(0, np.uint32)  # the vocabulary's would go stale as it grows


def _one_row(features: np.ndarray, values: np.ndarray) -> Rows:
    offsets = np.array([0, len(features)])
    return Rows(offsets, features.astype(np.uint32), values.astype(np.float32), _NO_FIELDS)


@dataclass(frozen=True, eq=False)
class Background:
    """A priority sample (Duffield, Lund and Thorup, 2007), which can follow a weighted stream.

    A row's priority is its weight over a uniform number. The highest are kept, and each stands
    for the larger of its weight and the highest priority left out. It starts as one empty row.
    """

    rows: Rows = field(default_factory=partial(_one_row, np.zeros(0), np.zeros(0)))
    weights: np.ndarray = field(default_factory=partial(np.zeros, 1))
    priorities: np.ndarray = field(default_factory=partial(np.zeros, 1))
    offsets: np.ndarray = field(default_factory=partial(np.zeros, 1))
    threshold: float = 0.0
    n_seen: int = 0
    # Each score's mean parts. Only a background that `mean` has reduced to one row has them.
    means: list[dict[str, np.ndarray]] | None = None

    def observe(
        self, rows: Rows, weights: np.ndarray | None = None, offsets: np.ndarray | None = None
    ) -> Self:
        """Return the sample with these rows taken into account."""
        chosen = sample_indices(rows.n_rows, _CANDIDATES)
        n_seen = self.n_seen + rows.n_rows
        weights = np.ones(len(chosen)) if weights is None else weights[chosen]
        weights = weights * (rows.n_rows / len(chosen))
        priorities = weights / (1 - np.random.default_rng(n_seen).random(len(chosen)))
        if priorities.max() <= self.threshold:
            return replace(self, n_seen=n_seen)
        n_old = len(self.weights)
        priorities = np.append(self.priorities, priorities)
        room = int(np.clip(MAX_ENTRIES * rows.n_rows / (len(rows.features) + 1), 50, MAX_ROWS))
        left_out = np.partition(priorities, -room - 1)[-room - 1] if len(priorities) > room else 0
        threshold = max(self.threshold, float(left_out))
        kept = np.flatnonzero(priorities > threshold)
        old = kept[kept < n_old]
        new = chosen[kept[kept >= n_old] - n_old]
        new_offsets = np.zeros(len(new)) if offsets is None else offsets[new]
        return type(self)(
            rows=stack([take(self.rows, old), take(rows, new)]),
            weights=np.append(self.weights, weights)[kept],
            priorities=priorities[kept],
            offsets=np.append(self.offsets[old], new_offsets),
            threshold=threshold,
            n_seen=n_seen,
        )

    def forget(self, kept: float) -> Self:
        return replace(
            self,
            weights=kept * self.weights,
            priorities=kept * self.priorities,
            threshold=kept * self.threshold,
        )

    @property
    def shares(self) -> np.ndarray:
        weights = np.maximum(self.weights, self.threshold) + 1e-300
        return weights / weights.sum()

    @cached_property
    def _mean_row(self) -> Rows:
        rows = self.rows
        features, codes = np.unique(rows.features, return_inverse=True)
        values = np.bincount(codes, rows.full_values * self.shares[owners_of(rows.offsets)])
        return _one_row(features, values)

    def mean(self, means: list[dict[str, np.ndarray]] | None = None) -> Self:
        """Return a background of the mean row alone, which gives no training row away."""
        # It stands for all the rows so far, and stays in the sample as later ones arrive.
        total = np.maximum(self.weights, self.threshold).sum(keepdims=True)
        return type(self)(
            rows=self._mean_row,
            weights=total,
            priorities=MEAN_PRIORITY * total,
            offsets=np.array([self.shares @ self.offsets]),
            n_seen=self.n_seen,
            means=means,
        )

    @classmethod
    def of(cls, rows: Rows, offsets: np.ndarray | None) -> Self:
        """Return a background of exactly these rows."""
        ones = np.ones(rows.n_rows)
        if offsets is None:
            offsets = np.zeros(rows.n_rows)
        return cls(rows, weights=ones, priorities=ones, offsets=offsets)

    def to_document(self) -> Document:
        return {
            "rows": rows_to_document(self.rows),
            "weights": self.weights,
            "priorities": self.priorities,
            "offsets": self.offsets,
            "threshold": self.threshold,
            "n_seen": self.n_seen,
            "means": self.means,
        }

    @classmethod
    def from_document(cls, document: Document | None, fields: np.ndarray) -> Self:
        if document is None:
            return cls()
        rows = rows_from_document(document["rows"], fields)._replace(fields=_NO_FIELDS)
        weights = document["weights"]
        priorities = document["priorities"]
        offsets = document["offsets"]
        for by_row in weights, priorities, offsets:
            require_array(by_row, np.float64, (rows.n_rows,), "background")
        threshold = float(document["threshold"])
        n_seen = int(document["n_seen"])
        require(threshold >= 0 and n_seen >= 0, "background")
        return cls(rows, weights, priorities, offsets, threshold, n_seen, document["means"])
