"""A fitted CTRBoost: its first stage, the later ones, and the scores that they make together."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._boosting.ensemble import Ensemble
from .._data.background import Background
from .._kernels.rows import Rows, join, keep_entries
from .._support.documents import Document
from .._support.validation import require
from .score import Parts, Score
from .state import SupervisedState
from .supervised import Supervised

_OF_FIRST_STAGE = "encoder", "history", "n_epochs", "n_columns", "column_names", "target"


@dataclass
class BoostedState:
    first: Supervised  # fitted
    later: Ensemble
    validation_losses: dict[str, float]
    validation: dict[str, Any]
    background: Background | None = None  # its own, once the first stage has only a summary

    def __getattr__(self, name: str) -> Any:
        if name in _OF_FIRST_STAGE:
            return getattr(self.first.state_, name)
        raise AttributeError(name)

    def without_rows(self, background: Background) -> Self:
        return replace(self, background=background)

    def to_document(self, training_state: bool) -> Document:
        return {
            "first_stage": self.first,
            "later_stages": self.later.to_document(),
            "validation_losses": self.validation_losses,
            "validation": self.validation,
            "background": self.background and self.background.to_document(),
        }

    @classmethod
    def from_document(cls, document: Document) -> Self:
        first, later = document["first_stage"], document["later_stages"]
        require(isinstance(first, Supervised) and first.__sklearn_is_fitted__(), "first stage")
        later = Ensemble.from_document(later, first.state_.encoding, len(first.state_.models))
        background, fields = document["background"], first.state_.encoding.space.fields
        background = background and Background.from_document(background, fields)
        losses, validation = document["validation_losses"], document.get("validation", {})
        return cls(first, later, dict(losses), dict(validation), background)


def corrected_scores(
    first: SupervisedState, later: Ensemble, rows: Rows, n_threads: int
) -> np.ndarray:
    """Return (n_models, n_rows) scores of rows from `later.encoding`, without its crosses."""
    common = later.vocabulary.first_rows(rows)
    scores = np.array([model.scores(common, n_threads) for model in first.models])
    later.correct(scores, rows, n_threads)
    return scores


@dataclass(kw_only=True)
class BoostedScore(Score):
    """Its rows may also hold the features of rare values, which only the later stages know."""

    first: SupervisedState
    later: Ensemble

    @property
    def only_row_terms(self) -> bool:
        return False

    def encode(self, X: Any) -> Rows:
        rows, space = self.later.vocabulary.encode(X), self.encoding.space
        common = self.later.vocabulary.first_rows(rows)
        crossed = keep_entries(common, space.fields[common.features] >= space.n_plain_fields)
        return join([rows, crossed._replace(fields=rows.fields)])

    def _first_scores(self, rows: Rows) -> np.ndarray:
        common = self.later.vocabulary.without_rare(rows)
        return np.array([model.scores(common) for model in self.first.models])

    def scores(self, rows: Rows) -> np.ndarray:
        self.later.correct(scores := self._first_scores(rows), rows)
        return scores[self.index]

    def parts(self, rows: Rows, reference: Rows) -> Parts:
        common, reference = map(self.later.vocabulary.without_rare, (rows, reference))
        parts, usual = (self.model.explain(own, reference) for own in (common, reference))
        centred = [own - usual[kind] for kind, own in parts.items()]
        by_field = sum(own if own.ndim == 2 else (own.sum(1) + own.sum(2)) / 2 for own in centred)
        if not self.later.corrections:
            return parts
        trees = self.later.explain(self._first_scores(rows), rows, self.index, np.asarray(by_field))
        return parts | {"trees": trees}
