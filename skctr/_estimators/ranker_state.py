"""All that a ranker's fit leaves behind, and how it reads pairs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._data.log import Log
from .._data.novelty import SeenRows
from .._encoding.table import Table, read
from .._kernels.rows import Rows
from .._ranking.catalogue import Catalogue, KnownPairs
from .._ranking.feedback import Feedback
from .._ranking.pairs import Pairs, encode_pairs
from .._ranking.sides import side_table
from .._ranking.towers import CosineTowers, FactorTowers, Towers
from .state import FittedState


@dataclass(kw_only=True)
class RankerState(FittedState):
    """`models` has one model, or one for each of DSSM's towers if they share nothing."""

    sides: list[list[int]]  # the query's and the document's positions among the encoder's columns
    columns: list[int]  # the positions in X of the encoder's columns; empty where they are all
    residual: bool = True  # these two are DSSM's: see `CosineTowers`
    anchor: float = 0.0
    # The rest is not needed for scores.
    feedback: Feedback = field(default_factory=Feedback)
    catalogue: Catalogue | None = None
    known: KnownPairs | None = None
    seen: SeenRows = field(default_factory=SeenRows)

    def towers(self, n_threads: int = 1) -> Towers:
        query, document = (self.encoding.fields_of(own).astype(np.int64) for own in self.sides)
        if self.models[0].row_term.has_pairs:
            return FactorTowers((query, document), n_threads)
        return CosineTowers((query, document), n_threads, self.residual, self.anchor)

    def conform(self, X: Any, owner: str) -> Any:
        """Return the columns that the model uses, in the encoder's order."""
        X = read(X)
        by_name = self.encoding.named and isinstance(X, Table) and X.named
        if not by_name and X.shape[1] != self.n_columns and X.shape[1] != len(self.columns):
            counts = f"X has {X.shape[1]} features, but {owner} is expecting {self.n_columns}"
            raise ValueError(f"{counts} features as input.")
        if not by_name and self.columns and X.shape[1] == self.n_columns:
            X = X.select(self.columns) if isinstance(X, Table) else X[:, self.columns]
        return self.encoding.conform(X, owner)

    def pairs(self, log: Log) -> Pairs:
        return encode_pairs(self.encoding, self.sides, log)

    def side_rows(self, side: int, given: Any, owner: str) -> Rows:
        """Encode queries or documents that are given alone."""
        return self.encoding.encode_columns(self.side_input(side, given, owner), self.sides[side])

    def side_input(self, side: int, given: Any, owner: str) -> Any:
        """Put such rows in the encoder's columns, where the other side's may be None."""
        encoding, columns = self.encoding, self.sides[side]
        if not columns:
            raise ValueError("This ranker was fitted with qid alone, so it has no query to embed.")
        if not self.columns:
            return encoding.conform(given, owner)
        names = encoding.column_names
        part = side_table(given, [names[at] for at in columns], ("queries", "documents")[side])
        own = dict(zip(columns, part.columns, strict=True))
        return Table(names, [own.get(at) for at in range(len(names))], part.n_rows, True)

    def forget(self, kept: float) -> None:
        super().forget(kept)
        self.catalogue = self.catalogue and self.catalogue.forget(kept)
