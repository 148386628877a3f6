"""Free text."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._input.cells import Cells
from ..._kernels.encoding.keys import NOT_FOUND
from ..._kernels.rows import Rows, join, owners_of
from ..._schema.words import ngram_digests, sum_repeats
from ..._support.validation import require
from ..counts import ValueCounts, count_values
from ..curve import NO_FEATURE
from ..space import NGRAM, Description
from ..vocabulary import Reservations, Vocabulary
from .field import Field

SHARED_SPARES = 2048  # enough that two towers can match words that neither has seen


@dataclass(frozen=True, eq=False, kw_only=True)
class Text(Field):
    """Letter trigrams, as a TF-IDF vector of length 1. An unseen one takes a spare feature."""

    n_spares: int = 1
    first_spare: int = NO_FEATURE
    whole: bool = False  # the whole cell is also an id, so a label that recurs loses nothing

    def parse(self, cells: Cells) -> Cells:
        if cells.offsets is not None:
            raise TypeError("it should hold text, not lists")
        return cells

    def count(self, cells: Cells, min_count: int) -> list[ValueCounts]:
        """Count the n-grams of the distinct texts."""
        ngrams = count_values(self.group, replace(_ngrams(cells), picks=None), 1)
        return [ngrams, count_values(self.group, cells, min_count)] if self.whole else [ngrams]

    def encode(self, cells: Cells, vocabulary: Vocabulary) -> Rows:
        ngrams = _ngrams(cells)
        assert ngrams.offsets is not None and ngrams.picks is not None
        features = vocabulary.find(self.group, ngrams.keys)
        unseen = features == NOT_FOUND
        features[unseen] = self.first_spare + ngrams.keys[unseen].astype(np.int64) % self.n_spares
        offsets, features, counts, _ = sum_repeats(ngrams.offsets, features)
        rarity = np.log1p(vocabulary.n_texts / (1 + vocabulary.counts[features]))
        values, owners = np.sqrt(counts) * rarity, owners_of(offsets)
        values /= np.sqrt(np.bincount(owners, values**2))[owners]
        parts = [Rows(offsets, features, values.astype(np.float32), vocabulary.fields)]
        every = np.arange(len(cells.keys) + 1)
        if self.whole:
            ids = vocabulary.find(self.group, cells.keys)
            ids[ids == NOT_FOUND] = self.unknown
            parts.append(Rows(every, ids, None, vocabulary.fields))
        return join(parts, [ngrams.picks, every[:-1]][: len(parts)])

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
        own = described.numbered(self.group)
        described.parts[own], described.numbers[own] = NGRAM, np.nan
        described.mark(self.first_spare + np.arange(self.n_spares), NGRAM)

    @property
    def shared_as(self) -> Any:
        return "text"

    def to_document(self) -> dict[str, Any]:
        own = {"n_spares": self.n_spares, "first_spare": self.first_spare, "whole": self.whole}
        return {**super().to_document(), **own}

    @classmethod
    def from_document(cls, document: dict[str, Any], **own: Any) -> Self:
        spares = {name: document[name] for name in ("n_spares", "first_spare")}
        require(all(type(number) is int and number > 0 for number in spares.values()), "spares")
        return super().from_document(document, whole=bool(document["whole"]), **spares)


def _ngrams(cells: Cells) -> Cells:
    texts, picks = cells.distinct_texts()
    offsets, digests = ngram_digests(texts)
    return Cells("number", (digests >> 12).astype(float), lambda _: [], offsets, picks=picks)
