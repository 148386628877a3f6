"""The fitted later stages, for all of an estimator's scores."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import logsumexp

from .._encoding.encoding import Encoding
from .._kernels.rows import Rows
from .._support.documents import Document
from .._support.threads import ThreadPool
from .._support.validation import require
from .correction import N_SCORES, Correction
from .rare import FullVocabulary
from .views import Views

BLOCK_ROWS = 1024  # so that the trees' inputs stay in cache


def log_odds(scores: np.ndarray, index: int) -> np.ndarray:
    """Return one model's score, or for several classes its log odds against the others."""
    if len(scores) == 1:
        return scores[0].copy()
    return scores[index] - logsumexp(np.delete(scores, index, axis=0), axis=0)


@dataclass
class Ensemble:
    vocabulary: FullVocabulary
    views: Views
    corrections: list[Correction]  # one for each model of the first stage, applied in turn; or none

    @classmethod
    def empty(cls, encoding: Encoding) -> Self:
        """Return later stages that change nothing."""
        views = Views.of(encoding.space)
        views = views.keeping(np.zeros(views.n_ids, bool), np.zeros(views.n_numbers, bool))
        return cls(FullVocabulary(encoding, encoding), views, [])

    def correct(self, scores: np.ndarray, rows: Rows, n_threads: int = 1) -> None:
        """Change the first stage's scores, of shape (n_models, n_rows), in place."""

        def correct_block(start: int) -> None:
            block = scores[:, start : start + BLOCK_ROWS]
            readings = self.views.read(rows, start, start + block.shape[1])
            for index, correction in enumerate(self.corrections):
                if not correction.is_empty:
                    block[index] += correction(self.views, readings, log_odds(block, index))

        tasks = [partial(correct_block, start) for start in range(0, rows.n_rows, BLOCK_ROWS)]
        with ThreadPool(min(n_threads, len(tasks))) as threads:
            threads.run(tasks)

    def explain(
        self, scores: np.ndarray, rows: Rows, index: int, first_parts: np.ndarray
    ) -> np.ndarray:
        """Split one score's correction by field, up to a constant, as (n_rows, n_fields).

        What follows from the first stage's score is shared in proportion to its `first_parts`.
        """
        readings, scores = self.views.read(rows, 0, rows.n_rows), scores.copy()
        for earlier, correction in enumerate(self.corrections[:index]):
            scores[earlier] += correction(self.views, readings, log_odds(scores, earlier))
        own, fields = self.corrections[index], self.vocabulary.full.space.fields
        by_input = own.explain(self.views, readings, log_odds(scores, index))
        sources = own.sources(self.views, fields, first_parts.shape[1])
        # Where the first parts cancel out, the shares lean on their sizes, and so stay bounded.
        sizes, total = np.abs(first_parts) + 1e-9, first_parts.sum(axis=1, keepdims=True)
        shares = first_parts * total + 0.1 * sizes * sizes.sum(axis=1, keepdims=True)
        of_score = by_input[:N_SCORES].sum(axis=0) / shares.sum(axis=1)
        return by_input[N_SCORES:].T @ sources + of_score[:, None] * shares

    def crosses(self) -> dict[tuple[str, ...], float]:
        gains, names = dict[tuple[str, ...], float](), self.views.names(self.vocabulary.full.space)
        for correction in self.corrections:
            for members, gain in correction.found(names).items():
                gains[members] = gains.get(members, 0.0) + gain
        return dict(sorted(gains.items(), key=lambda item: -item[1]))

    def to_document(self) -> Document:
        return {
            "encoding": self.vocabulary.to_document(),
            "views": self.views.to_document(),
            "corrections": [correction.to_document() for correction in self.corrections],
        }

    @classmethod
    def from_document(cls, document: Document, first: Encoding, n_models: int) -> Self:
        vocabulary = FullVocabulary.from_document(document["encoding"], first)
        views = Views.from_document(document["views"], vocabulary.full.space.n_features)
        require(len(document["corrections"]) in (0, n_models), "number of corrections")
        corrections = [Correction.from_document(own, views) for own in document["corrections"]]
        return cls(vocabulary, views, corrections)
