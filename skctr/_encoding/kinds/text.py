"""Free text."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._input.keys import KeyedCells
from ..._kernels.encoding.keys import NOT_FOUND
from ..._kernels.rows import Rows, join, owners_of
from ..._schema.words import ngram_digests
from ..._support.validation import require
from ..counts import ValueCounts, count_values
from ..curve import NO_FEATURE
from ..lists import sum_repeats
from ..space import NGRAM, Description
from ..vocabulary import Reservations, Vocabulary
from .field import Field, picked

SHARED_SPARES = 2048  # enough that two towers can match words that neither has seen


@dataclass(frozen=True, eq=False, kw_only=True)
class Text(Field):
    """Letter trigrams, as a TF-IDF vector of length 1. An unseen one takes a spare feature."""

    n_spares: int = 1
    first_spare: int = NO_FEATURE
    whole: bool = False  # the whole cell is also an id, so a label that recurs loses nothing

    def parse(self, cells: KeyedCells) -> KeyedCells:
        if cells.offsets is not None:
            raise TypeError("it should hold text, not lists")
        return cells

    def count(self, cells: KeyedCells, min_count: int) -> list[ValueCounts]:
        """Count the n-grams of the distinct texts."""
        ngrams = count_values(self.group, replace(_ngrams(cells), picks=None), 1)
        return [ngrams, count_values(self.group, cells, min_count)] if self.whole else [ngrams]

    def encode(self, cells: KeyedCells, vocabulary: Vocabulary) -> Rows:
        ngrams = _ngrams(cells)
        assert ngrams.offsets is not None and ngrams.picks is not None
        features = vocabulary.find(self.group, ngrams.keys)
        unseen = features == NOT_FOUND
        features[unseen] = self.first_spare + ngrams.keys[unseen].astype(np.int64) % self.n_spares
        offsets, features, counts, _ = sum_repeats(ngrams.offsets, features)
        rarity = np.log1p(vocabulary.n_texts / (1 + vocabulary.counts[features]))
        values = np.sqrt(counts) * rarity
        owners = owners_of(offsets)
        values /= np.sqrt(np.bincount(owners, values**2))[owners]
        by_text = Rows(offsets, features, values.astype(np.float32), vocabulary.fields)
        if not self.whole:
            return picked(by_text, ngrams.picks)
        ids = vocabulary.find(self.group, cells.keys)
        ids[ids == NOT_FOUND] = self.unknown
        whole_texts = Rows(np.arange(len(ids) + 1), ids, None, vocabulary.fields)
        return join([by_text, whole_texts], [ngrams.picks, np.arange(len(ids))])

    def with_features(self, reservations: Reservations) -> Self:
        field = super().with_features(reservations)
        if self.first_spare != NO_FEATURE:
            return field
        spares = reservations.take(self.group, [f"<spare {n + 1}>" for n in range(self.n_spares)])
        return replace(field, first_spare=int(spares[0]))

    def reserved_features(self) -> list[int]:
        return [
            *super().reserved_features(),
            self.first_spare,
            self.first_spare + self.n_spares - 1,
        ]

    def describe(self, described: Description) -> None:
        ngrams = described.numbered(self.group)
        described.parts[ngrams] = NGRAM
        described.numbers[ngrams] = np.nan
        described.mark(self.first_spare + np.arange(self.n_spares), NGRAM)

    @property
    def shared_as(self) -> Any:
        return "text"

    def to_document(self) -> dict[str, Any]:
        return super().to_document() | {
            "n_spares": self.n_spares,
            "first_spare": self.first_spare,
            "whole": self.whole,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any], **attributes: Any) -> Self:
        spares = {name: document[name] for name in ("n_spares", "first_spare")}
        require(all(type(number) is int and number > 0 for number in spares.values()), "spares")
        return super().from_document(document, whole=bool(document["whole"]), **spares)


def _ngrams(cells: KeyedCells) -> KeyedCells:
    texts, picks = cells.distinct_texts()
    offsets, digests = ngram_digests(texts)
    return KeyedCells("number", (digests >> 12).astype(float), lambda _: [], offsets, picks=picks)
