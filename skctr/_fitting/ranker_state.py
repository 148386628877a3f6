"""All that a ranker's fit leaves behind, and how it reads pairs."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .._data.background import Background
from .._data.log import Log
from .._input.table import Table, read
from .._kernels.rows import Rows
from .._ranking.catalogue import Catalogue, KnownPairs
from .._ranking.feedback import Feedback
from .._ranking.pairs import Pairs, encode_pairs
from .._ranking.sides import side_table
from .._ranking.towers import Towers, towers_of
from .._support.documents import Document
from .._support.validation import require
from .arguments import Given, read_pairs
from .state import FittedState

_FEEDBACK_KEYS = "n_pairs", "n_misses", "n_recurring"


@dataclass(kw_only=True)
class RankerState(FittedState):
    """`models` has one model, or one for each of DSSM's towers if they share nothing."""

    sides: list[list[int]]  # the query's and the document's positions among the encoder's columns
    columns: list[int]  # the positions in X of the encoder's columns; empty where they are all
    residual: bool = True  # these two are DSSM's: see `CosineTowers`
    bias_component: float = 0.0
    # The rest is not needed for scores.
    feedback: Feedback = field(default_factory=Feedback)
    catalogue: Catalogue | None = None
    known: KnownPairs | None = None

    def towers(self, n_threads: int = 1) -> Towers:
        query, document = (self.encoding.fields_of(side).astype(np.int64) for side in self.sides)
        fields = query, document
        return towers_of(self.models[0], fields, n_threads, self.residual, self.bias_component)

    def conform(self, X: Any, owner: str) -> Any:
        """Return the columns that the model uses, in the encoder's order."""
        X = read(X, allow_empty=True)
        by_name = self.encoding.named and isinstance(X, Table) and X.named
        if not by_name and X.shape[1] != self.n_columns and X.shape[1] != len(self.columns):
            raise self.width_error(X, owner)
        if not by_name and self.columns and X.shape[1] == self.n_columns:
            X = X.select(self.columns) if isinstance(X, Table) else X[:, self.columns]
        return self.encoding.conform(X, owner)

    def by_input_column(self, of_encoded: np.ndarray, of_offset: float) -> np.ndarray:
        if not self.columns:
            return of_encoded
        by_column = np.zeros(self.n_columns)
        by_column[self.columns] = of_encoded
        return by_column

    def read(self, given: Given, owner: str, qid_name: str = "qid") -> Log:
        return read_pairs(given._replace(X=self.conform(given.X, owner)), self.sides, qid_name)

    def pairs(self, log: Log) -> Pairs:
        return encode_pairs(self.encoding, self.sides, log)

    def observe(self, pairs: Pairs) -> float:
        """Take note of the pairs of a log, and return the share of them that are new."""
        novelty, self.sketch = self.sketch.observe(pairs.patterns, pairs.targets)
        self.feedback = self.feedback.observe(pairs, self.catalogue)
        return novelty

    def side_rows(self, side: int, given: Any, owner: str) -> Rows:
        """Encode queries or documents that are given alone."""
        return self.encoding.encode_columns(self.side_input(side, given, owner), self.sides[side])

    def side_input(self, side: int, given: Any, owner: str) -> Any:
        """Put such rows in the encoder's columns, where the other side's may be None."""
        encoding = self.encoding
        columns = self.sides[side]
        if not columns:
            raise ValueError("This ranker was fitted with qid alone, so it has no query to embed.")
        if not self.columns:
            return encoding.conform(given, owner)
        names = encoding.column_names
        part = side_table(given, [names[at] for at in columns], ("queries", "documents")[side])
        by_position = dict(zip(columns, part.columns, strict=True))
        return Table(names, [by_position.get(at) for at in range(len(names))], part.n_rows, True)

    def forget(self, kept: float) -> None:
        super().forget(kept)
        self.catalogue = self.catalogue and self.catalogue.forget(kept)

    def without_rows(self, background: Background) -> Self:
        return replace(self, background=background, known=None)

    def to_document(self, training_state: bool) -> Document:
        feedback = dict(zip(_FEEDBACK_KEYS, self.feedback, strict=True))
        catalogue = self.catalogue if training_state else None
        return super().to_document(training_state) | {
            "sides": self.sides,
            "columns": self.columns,
            "residual": self.residual,
            "anchor": self.bias_component,  # its name in the file format
            "feedback": feedback,
            "catalogue": catalogue and catalogue.to_document(),
            "known_pairs": None,  # they are the training rows
        }

    @classmethod
    def from_document(cls, document: Document, **more: Any) -> Self:
        query, others = (list(map(int, side)) for side in document["sides"])
        state = super().from_document(
            document,
            sides=[query, others],
            columns=list(map(int, document["columns"])),
            residual=bool(document["residual"]),
            bias_component=float(document["anchor"]),
            feedback=Feedback(*(float(document["feedback"][key]) for key in _FEEDBACK_KEYS)),
        )
        if document["catalogue"]:
            fields = state.encoding.space.fields
            state.catalogue = Catalogue.from_document(document["catalogue"], fields)
        if document["known_pairs"]:
            state.known = KnownPairs.from_document(document["known_pairs"])
        n_columns = state.encoding.n_columns
        require(others and all(0 <= at < n_columns for at in query + others), "sides")
        require(not set(query) & set(others) and not state.encoding.crosses, "sides")
        require(len(state.columns) in (0, n_columns), "columns")
        require(all(0 <= at < state.n_columns for at in state.columns), "columns")
        state.towers().check(state.models)
        return state
