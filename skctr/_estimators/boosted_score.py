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
