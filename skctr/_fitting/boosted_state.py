"""A fitted CTRBoost: its first stage's state, and the later stages."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._boosting.ensemble import Ensemble
from .._data.background import Background
from .._encoding.encoding import Encoding
from .._kernels.rows import Rows, join_to_each
from .._solvers.progress import new_history
from .._support.documents import Document
from .._support.validation import require
from .state import SupervisedState


@dataclass(kw_only=True)
class BoostedState(SupervisedState):
    first_stage: Any  # the fitted estimator whose encoder, models and target this state shares
    later: Ensemble
    validation_losses: dict[str, float]

    @classmethod
    def of(cls, first_stage: Any) -> Self:
        """Return a state that has no later stages yet."""
        first = first_stage.state_
        later = Ensemble.empty(first.encoding)
        shared = vars(first) | {"history": new_history()}
        return cls(**shared, first_stage=first_stage, later=later, validation_losses={})

    @property
    def scoring_encoding(self) -> Encoding:
        return self.later.vocabulary.full

    def row_scores(self, rows: Rows, n_threads: int) -> np.ndarray:
        first_rows = self.later.vocabulary.first_rows(rows)
        scores = np.array([model.scores(first_rows, n_threads) for model in self.models])
        self.later.correct(scores, rows, n_threads)
        return scores

    def row_stds(self, rows: Rows, owner: str) -> np.ndarray:
        raise ValueError(f"{owner} has no posterior for its trees. LR, FM and FFM have return_std.")

    def candidate_scores(self, context: Rows, candidates: Rows, n_threads: int) -> np.ndarray:
        return self.row_scores(join_to_each(context, candidates), n_threads)

    def to_document(self, training_state: bool) -> Document:
        return {
            "first_stage": self.first_stage,
            "later_stages": self.later.to_document(training_state),
            "seed": self.seed,
            "history": self.history,
            "validation_losses": self.validation_losses,
            "validation": self.validation,
            "background": self.background.to_document(),
        }

    @classmethod
    def from_document(cls, document: Document, **more: Any) -> Self:
        first_stage = document["first_stage"]
        require(type(getattr(first_stage, "state_", None)) is SupervisedState, "first stage")
        state = cls.of(first_stage)
        encoding = state.encoding
        state.later = Ensemble.from_document(document["later_stages"], encoding, len(state.models))
        state.seed = int(document.get("seed", state.seed))
        require(state.seed >= 0, "seed")
        state.validation_losses = dict(document["validation_losses"])
        state.history = {name: list(map(float, part)) for name, part in document["history"].items()}
        state.validation = dict(document.get("validation", {}))
        if document["background"]:
            state.background = Background.from_document(
                document["background"], encoding.space.fields
            )
        return state
