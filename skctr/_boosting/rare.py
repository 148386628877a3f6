"""Features for the values that are too rare for the first stage.

A factorization machine gains nothing from an id that it has seen once, but that id's count and
target do tell the trees something.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._encoding.counts import Counts, ValueCounts
from .._encoding.encoding import Encoding
from .._kernels.rows import Rows
from .._support.documents import Document
from .._support.validation import require

RARE_ARRAYS = "keys", "groups", "fields", "counts", "labels"  # of a vocabulary


@dataclass
class FullVocabulary:
    first: Encoding
    full: Encoding  # the same, with more features at the end

    @classmethod
    def of(cls, first: Encoding, X: Any, earlier: list[ValueCounts] | None = None) -> Self:
        """Admit every value of the single-valued columns, unless the user has set a limit.

        `earlier` are the `rare_values` of a vocabulary that this one follows.
        """
        if first.settings.max_features or "sparse" in first.space.kinds:
            return cls(first, first)
        full = replace(
            copy.deepcopy(first), settings=first.settings._replace(min_count=1), crosses=[]
        )
        fields = full.layout.fields
        counted = full.count(X, adapt=False).values
        values = [part for part in counted if not fields[part.group].multi_valued]
        full.crosses = first.crosses
        full.admit(Counts(earlier or []))
        full.admit(Counts(values))
        return cls(first, full if len(full.vocabulary) > len(first.vocabulary) else first)

    def rare_values(self) -> list[ValueCounts]:
        """Return the values that only the full encoding has."""
        vocabulary = self.full.vocabulary
        rare = np.arange(len(self.first.vocabulary), len(vocabulary))
        by_group = []
        for group in np.unique(vocabulary.groups[rare]).tolist():
            features = rare[vocabulary.groups[rare] == group]
            arrays = vocabulary.keys, vocabulary.counts, vocabulary.fields, vocabulary.labels
            keys, counts, fields, labels = (array[features] for array in arrays)
            by_group.append(ValueCounts(group, keys, counts, fields, labels.__getitem__, 0))
        return by_group

    def encode(self, X: Any, n_threads: int = 1) -> Rows:
        return self.full.encode(X, crosses=False, n_threads=n_threads)

    @cached_property
    def _first_features(self) -> np.ndarray:
        space = self.full.space
        n_first = self.first.space.n_features
        rare = space.unknowns[space.fields[n_first:]]
        return np.append(np.arange(n_first), rare).astype(np.uint32)

    def without_rare(self, rows: Rows) -> Rows:
        """Put each field's unknown feature in place of its rare values."""
        features = rows.features if self.full is self.first else self._first_features[rows.features]
        return Rows(rows.offsets, features, rows.values, self.first.space.fields)

    def first_rows(self, rows: Rows) -> Rows:
        """Turn what `encode` gave into what the first stage's own encoder would have."""
        return self.first.add_crosses(self.without_rare(rows))

    def to_document(self) -> Document | None:
        """Return the vocabulary's arrays for the rare features alone."""
        if self.full is self.first:
            return None
        arrays = self.full.vocabulary.to_document()
        return {name: arrays[name][len(self.first.vocabulary) :] for name in RARE_ARRAYS}

    @classmethod
    def from_document(cls, document: Document | None, first: Encoding) -> Self:
        if document is None:
            return cls(first, first)
        full = first.to_document(training_state=False)
        for name in RARE_ARRAYS:
            full["vocabulary"][name] = np.concatenate([full["vocabulary"][name], document[name]])
        vocabulary = cls(first, Encoding.from_document(full))
        require((vocabulary._first_features < len(first.vocabulary)).all(), "rare values")
        return vocabulary
