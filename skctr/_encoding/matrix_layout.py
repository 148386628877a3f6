"""The fields of a sparse matrix, which has a feature for each column that occurs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from .._input.matrix import as_matrix, stated_fields
from .._input.table import locate
from .._kernels.encoding.assembly import gather, mark_runs, survey_columns
from .._kernels.encoding.keys import NOT_FOUND
from .._kernels.jit import read_only
from .._kernels.rows import Rows, keep_entries
from .._schema.precision import raw_scales
from .._schema.target import TargetSample
from .._support.threads import ThreadPool
from .._support.validation import require, require_array
from .counts import Counts, ValueCounts, no_labels
from .kinds import Field
from .settings import Settings
from .vocabulary import Vocabulary

_SHARED_FROM = 2**18  # entries; fewer are not worth a second thread


def _compact(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return rising columns and each entry's slot among them, at a cost that ignores the width."""
    if X.shape[0] == 1:
        return X.indices.astype(np.int64), np.arange(len(X.indices), dtype=np.int32)
    if X.shape[1] <= min(X.nnz, 2**31 - 1):
        return np.arange(X.shape[1]), X.indices.astype(np.int32, copy=False)
    columns, slots = np.unique(X.indices, return_inverse=True)
    return columns.astype(np.int64), slots.astype(np.int32)


def _spans(length: int, n_entries: int, threads: ThreadPool) -> list[slice]:
    n_parts = threads.size if n_entries > _SHARED_FROM else 1
    return [slice(length * at // n_parts, length * (at + 1) // n_parts) for at in range(n_parts)]


def _survey(
    X: Any, slots: np.ndarray, width: int, threads: ThreadPool
) -> tuple[np.ndarray, np.ndarray]:
    """Count each slot, and find the nearest earlier one that shares a row with it."""
    # Each thread has arrays as wide as the matrix, which pay only if there are many more entries.
    spans = _spans(X.shape[0], X.nnz if 8 * width < X.nnz else 0, threads)
    offsets = X.indptr.astype(np.int64)
    counts = np.zeros((len(spans), width))
    previous = np.full((len(spans), width), -1)

    def survey(part: int) -> None:
        part_offsets = offsets[spans[part].start : spans[part].stop + 1]
        survey_columns(part_offsets, read_only(slots), counts[part], previous[part])

    threads.run([partial(survey, part) for part in range(len(spans))])
    return counts.sum(axis=0), previous.max(axis=0)


@dataclass(frozen=True, eq=False)
class MatrixLayout:
    stated: Any = None  # the parameter `fields`
    # The name of each field: its number in `fields=`, or else the first column of its run.
    names: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))
    inferred: bool = True
    # The columns whose values are rescaled for training, rising, and their factors.
    scaled: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))
    factors: np.ndarray = field(default_factory=partial(np.zeros, 0))

    @cached_property
    def fields(self) -> list[Field]:
        form = "x{}.." if self.inferred else "field {}"
        reason = "columns that never share a row" if self.inferred else "given in fields="
        return [
            Field(
                name=form.format(name),
                kind="sparse",
                sources=[],
                reason=reason,
                group=at,
                unknown=-1,
            )
            for at, name in enumerate(self.names.tolist())
        ]

    @property
    def matches(self) -> dict[int, list[int]]:
        return {}

    def conform(self, X: Any) -> Any:
        return as_matrix(X)

    def with_stated_fields(self, fields: Any) -> Self:
        return replace(self, stated=fields)

    def with_features(self, earlier: Any, vocabulary: Vocabulary) -> Self:
        """A matrix's fields have no features but its columns."""
        return self

    def count(
        self,
        X: Any,
        target: TargetSample | None,
        vocabulary: Vocabulary,
        settings: Settings,
        threads: ThreadPool,
        adapt: bool,
    ) -> Counts:
        if not adapt:
            raise TypeError("A sparse matrix cannot be counted in parts. Pass a raw frame.")
        columns, slots = _compact(X)
        counts, previous = _survey(X, slots, len(columns), threads)
        layout = self if len(self.names) else self._named(X.shape[1], columns, previous)
        if not X.binary:
            squares = np.bincount(slots, np.square(X.data, dtype=float), len(columns))
            factors = raw_scales(squares / np.maximum(counts, 1))
            new = (factors != 1) & (vocabulary.find(0, columns.astype(float)) == NOT_FOUND)
            scaled, first = np.unique(np.append(columns[new], self.scaled), return_index=True)
            factors = np.append(factors[new], self.factors)[first]
            layout = replace(layout, scaled=scaled, factors=factors)
        columns = columns[counts > 0]
        counts = counts[counts > 0]
        owners = layout._owners(columns, X.shape[1]).astype(np.uint32)
        values = ValueCounts(0, columns.astype(float), counts, owners, no_labels, 1)
        return Counts([values], X.shape[0], layout=layout)

    def _named(self, width: int, columns: np.ndarray, previous: np.ndarray) -> Self:
        if self.stated is None:
            starts_run = np.zeros(len(columns), bool)
            mark_runs(previous, starts_run)
            return replace(self, names=np.append(0, columns[starts_run][1:]))
        listed = isinstance(self.stated, Mapping)
        every = np.fromiter(self.stated, np.int64) if listed else np.arange(len(self.stated))
        names = np.sort(pd.unique(stated_fields(self.stated, every, width)))
        return replace(self, names=names, inferred=False)

    def _owners(self, columns: np.ndarray, width: int) -> np.ndarray:
        if self.inferred:
            return np.searchsorted(self.names, columns, side="right") - 1
        stated = stated_fields(self.stated, columns, width)
        if not np.isin(stated, self.names).all():
            unknown = np.setdiff1d(stated, self.names)[0]
            raise ValueError(f"Field {unknown} was not in fields= when the model was first fitted.")
        return np.searchsorted(self.names, stated)

    def _factors_of(self, columns: np.ndarray) -> np.ndarray:
        at = np.searchsorted(self.scaled, columns)
        return np.where(
            np.append(self.scaled, -1)[at] == columns, np.append(self.factors, 1)[at], 1
        )

    def encode(
        self, X: Any, vocabulary: Vocabulary, threads: ThreadPool, counted: Any = None
    ) -> Rows:
        columns, slots = _compact(X)
        by_slot = vocabulary.find(0, columns.astype(float))
        features = np.empty(len(slots), np.uint32)
        spans = _spans(len(slots), len(slots), threads)
        tasks = [partial(gather, by_slot, read_only(slots[span]), features[span]) for span in spans]
        n_absent = threads.run(tasks)
        values = None if X.binary else X.data.astype(np.float32)
        if len(self.scaled):
            values = (X.data * self._factors_of(columns)[slots]).astype(np.float32)
        rows = Rows(X.indptr.astype(np.int64), features, values, vocabulary.fields)
        # A column that training never saw has no weight.
        return keep_entries(rows, features != NOT_FOUND) if any(n_absent) else rows

    def encode_columns(
        self, X: Any, columns: list[int], chosen: Any, vocabulary: Vocabulary
    ) -> Rows:
        rows = self.encode(as_matrix(X if chosen is None else X[chosen]), vocabulary, ThreadPool(1))
        return keep_entries(rows, np.isin(vocabulary.keys[rows.features], columns))

    def encode_request(self, *_: Any) -> tuple[Rows, Rows]:
        raise TypeError("score_candidates needs a model that was fitted on a frame.")

    def fields_of(self, columns: list[int], vocabulary: Vocabulary) -> np.ndarray:
        return np.unique(vocabulary.fields[np.isin(vocabulary.keys, columns)])

    def locate_fields(self, names: list[str], columns: Any, parameter: str) -> list[int]:
        return locate([field.name for field in self.fields], columns, parameter)

    def scales(self, vocabulary: Vocabulary) -> np.ndarray | None:
        return self._factors_of(vocabulary.keys) if len(self.scaled) else None

    def output_columns(self, vocabulary: Vocabulary, width: int) -> tuple[np.ndarray | None, int]:
        """Keep the input's columns, and put the crosses after them."""
        crossed = vocabulary.groups > 0
        columns = np.where(crossed, width + np.cumsum(crossed) - 1, vocabulary.keys)
        return columns.astype(np.int64), width + int(crossed.sum())

    def describe_inputs(
        self, names: Any, out_names: np.ndarray | None, out_fields: np.ndarray | None
    ) -> None:
        """Fill in the output's names or fields for the columns that pass through, seen or not."""
        if out_names is not None:
            out_names[: len(names)] = names
        if out_fields is not None and not isinstance(self.stated, Mapping):
            out_fields[: len(names)] = self._owners(np.arange(len(names)), len(names))

    def to_document(self) -> dict[str, Any]:
        listed = isinstance(self.stated, Mapping)
        stated = list(self.stated.values()) if listed else self.stated
        return {
            "input": "matrix",
            "field_names": self.names,
            "inferred": self.inferred,
            "stated_columns": np.fromiter(self.stated, np.int64) if listed else None,
            "stated_fields": None if stated is None else np.array(stated, np.int64),
            "scaled_columns": self.scaled,
            "scales": self.factors,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any], n_columns: int, n_features: int) -> Self:
        names = document["field_names"]
        scaled = document["scaled_columns"]
        stated = document["stated_fields"]
        require_array(names, np.int64, (None,), "field names")
        require_array(scaled, np.int64, (None,), "scaled columns")
        require_array(document["scales"], np.float64, scaled.shape, "scales")
        require(len(names) and (not document["inferred"] or names[0] == 0), "field names")
        if document["stated_columns"] is not None:
            stated = dict(zip(document["stated_columns"].tolist(), stated.tolist(), strict=True))
        return cls(stated, names, bool(document["inferred"]), scaled, document["scales"])
