"""One score of a fitted CTRBoost, as `skctr.inspection` sees it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._boosting.ensemble import Ensemble
from .._fitting.state import SupervisedState
from .._kernels.rows import Rows, join, keep_entries
from .score import Parts, Score


@dataclass(kw_only=True)
class BoostedScore(Score):
    """Its rows may also hold the features of rare values, which only the later stages know."""

    first: SupervisedState
    later: Ensemble

    @property
    def only_row_terms(self) -> bool:
        return False

    def encode(self, X: Any) -> Rows:
        rows = self.later.vocabulary.encode(X)
        space = self.encoding.space
        common = self.later.vocabulary.first_rows(rows)
        crossed = keep_entries(common, space.fields[common.features] >= space.n_plain_fields)
        return join([rows, crossed._replace(fields=rows.fields)])

    def _first_scores(self, rows: Rows) -> np.ndarray:
        common = self.later.vocabulary.without_rare(rows)
        return np.array([model.scores(common) for model in self.first.models])

    def scores(self, rows: Rows) -> np.ndarray:
        scores = self._first_scores(rows)
        self.later.correct(scores, rows)
        return scores[self.index]

    def parts(self, rows: Rows, reference: Rows) -> Parts:
        reference = self.later.vocabulary.without_rare(reference)
        parts = self.model.explain(self.later.vocabulary.without_rare(rows), reference)
        if not self.later.corrections:
            return parts
        usual = self.model.explain(reference, reference)
        by_field = np.zeros((rows.n_rows, self.encoding.space.n_fields))
        for kind, part in parts.items():
            centred = part - usual[kind]
            by_field += (centred.sum(1) + centred.sum(2)) / 2 if kind == "pairs" else centred
        trees = self.later.explain(self._first_scores(rows), rows, self.index, by_field)
        return parts | {"trees": trees}
