"""The fitted later stages."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._encoding.encoding import Encoding
from .._kernels.rows import Rows
from .._support.documents import Document
from .._support.threads import ThreadPool
from .._support.validation import require
from .cells import CellTable
from .correction import Correction, relative_scores
from .rare import FullVocabulary
from .rowset import Rowset
from .trees import Trees
from .updating import CellMemory
from .views import Readings, Views

_BLOCK_INPUTS = 2**17  # numbers in a block of rows, so that the trees' inputs stay in cache
_LEAST_BLOCK_ROWS = 32
_UPDATE_ROWS = 100_000  # that are added to the cells at a time, which bounds the memory


def row_blocks(n_rows: int, n_inputs: int) -> list[slice]:
    step = max(_BLOCK_INPUTS // n_inputs, _LEAST_BLOCK_ROWS)
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


@dataclass(frozen=True)
class Ensemble:
    vocabulary: FullVocabulary
    views: Views
    # None, or one of all the scores. Format 2 has one for each class, which are applied in turn.
    corrections: list[Correction]
    memory: CellMemory | None = None  # what `partial_fit` needs, unless a file has left it out

    @classmethod
    def empty(cls, encoding: Encoding) -> Self:
        """Return later stages that change nothing."""
        return cls(FullVocabulary(encoding, encoding), Views.none(encoding.space), [])

    @classmethod
    def of_numbers(cls, encoding: Encoding, fields: np.ndarray) -> Self:
        """Return stages of one score that change nothing yet, and read only a mask of `fields`."""
        views = Views.of(encoding.space)
        is_read = fields[encoding.space.fields[views.number_features]]
        views = views.keeping(np.zeros(views.n_ids, bool), is_read)
        correction = Correction(
            views, [0], CellTable.of([], 1), np.zeros(0), Trees.joined([]), np.zeros(1), 1.0
        )
        memory = CellMemory([], mean_targets=np.zeros(1), weight_unit=1.0)
        return cls(FullVocabulary(encoding, encoding), views, [correction], memory)

    @property
    def has_cells(self) -> bool:
        return any(len(correction.gains) for correction in self.corrections)

    def following(self, vocabulary: FullVocabulary) -> Self:
        """Return the same stages over a vocabulary that has grown."""
        views = self.views.following(self.vocabulary.full.space, vocabulary.full.space)
        corrections = [replace(correction, views=views) for correction in self.corrections]
        return replace(self, vocabulary=vocabulary, views=views, corrections=corrections)

    def updated(self, rowset: Rowset) -> Self:
        """Return the stages with these rows added to their cells."""
        assert self.memory
        memory = self.memory
        (correction,) = self.corrections
        for start in range(0, len(rowset.offsets), _UPDATE_ROWS):
            rows = np.arange(start, min(start + _UPDATE_ROWS, len(rowset.offsets)))
            memory, correction = memory.updated(correction, rowset.take(rows))
        return replace(self, corrections=[correction], memory=memory)

    def correct(self, scores: np.ndarray, rows: Rows, n_threads: int = 1) -> None:
        """Change the first stage's scores, of shape (n_models, n_rows), in place."""
        if not self.corrections:
            return

        def correct_block(block: slice) -> None:
            readings = self.views.read(rows, block.start, block.stop)
            for correction in self.corrections:
                _apply(correction, readings, scores[:, block])

        blocks = row_blocks(rows.n_rows, self.corrections[0].places.n_inputs)
        with ThreadPool(min(n_threads, len(blocks))) as threads:
            threads.map(correct_block, blocks)

    def explain(
        self, scores: np.ndarray, rows: Rows, model: int, first_parts: np.ndarray
    ) -> np.ndarray:
        """Split one score's correction by field, up to a constant, as (n_rows, n_fields).

        What follows from the first stage's scores is shared in proportion to its `first_parts`.
        """
        readings = self.views.read(rows, 0, rows.n_rows)
        scores = scores.copy()
        for correction in self.corrections:
            if model in correction.models:
                break
            _apply(correction, readings, scores)
        by_input = correction.explain(readings, relative_scores(scores, correction.models), model)
        sources = correction.sources(self.vocabulary.full.space.fields, first_parts.shape[1])
        of_scores = by_input[correction.places.scores.ravel()].sum(axis=0)

        # Where the first parts cancel out, the shares lean on their sizes, and so stay bounded.
        sizes = np.abs(first_parts) + 1e-9
        shares = first_parts * first_parts.sum(axis=1, keepdims=True)
        shares += 0.1 * sizes * sizes.sum(axis=1, keepdims=True)
        shares /= shares.sum(axis=1, keepdims=True)
        return by_input.T @ sources + of_scores[:, None] * shares

    def crosses(self) -> dict[tuple[str, ...], float]:
        names = self.views.names(self.vocabulary.full.space)
        gains: dict[tuple[str, ...], float] = {}
        for correction in self.corrections:
            for members, gain in correction.named_gains(names).items():
                gains[members] = gains.get(members, 0.0) + gain
        return dict(sorted(gains.items(), key=lambda item: -item[1]))

    def to_document(self, training_state: bool) -> Document:
        return {
            "rare_values": self.vocabulary.to_document(),
            "views": self.views.to_document(),
            "corrections": [correction.to_document() for correction in self.corrections],
            "memory": self.memory.to_document() if self.memory and training_state else None,
        }

    @classmethod
    def from_document(cls, document: Document, first: Encoding, n_models: int) -> Self:
        vocabulary = FullVocabulary.from_document(document["rare_values"], first)
        views = Views.from_document(document["views"], vocabulary.full.space.n_features)
        corrections = [Correction.from_document(part, views) for part in document["corrections"]]
        models = list(range(n_models))
        corrected = [correction.models for correction in corrections]
        require(corrected in ([], [models], [[model] for model in models]), "corrected models")
        memory = None
        if document["memory"] is not None:
            require(corrected == [models], "corrected models")
            memory = CellMemory.from_document(document["memory"], corrections[0].table)
        return cls(vocabulary, views, corrections, memory)


def _apply(correction: Correction, readings: Readings, scores: np.ndarray) -> None:
    before = relative_scores(scores, correction.models)
    first_model = correction.models[0]
    scores[first_model : first_model + len(before)] += (
        correction.corrected(readings, before) - before
    )
