"""One score of a fitted estimator, as `skctr.inspection` sees it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.background import Background
from .._encoding.encoding import Encoding
from .._kernels.rows import Rows, take
from .._models.model import Model
from .._ranking.explanation import cosine_parts, rows_by_field
from .._ranking.towers import CosineTowers

Parts = dict[str, np.ndarray]  # by kind: (n_rows, n_fields), or for "pairs" with one more axis
_MAX_STORED_MEANS = 2**18


@dataclass
class Score:
    """The user sees `sign * (origin + unit * scores(rows) + offset)`. Rows include the crosses."""

    encoding: Encoding
    model: Model
    background: Background
    read: Callable[[Any], tuple[Any, np.ndarray | None]]  # X for the encoding, and its offsets
    unit: float = 1.0
    origin: float = 0.0
    offset_name: str = ""
    index: int = 0  # among the estimator's scores
    sign: int = 1  # -1 for the first of two classes

    @property
    def only_row_terms(self) -> bool:
        """Tell whether all that two fields do together is in the model's pairwise term."""
        return not self.model.dense_terms and not self.encoding.space.crosses

    @property
    def has_pairs(self) -> bool:
        return self.model.row_term.has_pairs

    def encode(self, X: Any) -> Rows:
        return self.encoding.encode(X)

    def scores(self, rows: Rows) -> np.ndarray:
        return self.model.scores(rows)

    def parts(self, rows: Rows, reference: Rows) -> Parts:
        """Split the scores, up to a constant. `reference` is the mean of the background rows."""
        return self.model.explain(rows, reference)

    def blocks(self, rows: Rows) -> Iterator[tuple[slice, Rows]]:
        """Yield so few rows at a time that their vectors and pairs stay in cache."""
        table = self.model.table
        per_field = table.n_fields * self.has_pairs + table.factors.shape[1] + 1
        step = 2**20 // (table.n_fields * per_field) + 1
        for start in range(0, rows.n_rows, step):
            chosen = np.arange(start, min(start + step, rows.n_rows))
            yield slice(start, start + step), take(rows, chosen)

    def rows_of(self, background: Background) -> Rows:
        return background.rows._replace(fields=self.encoding.space.fields)

    def mean_score(self, background: Background) -> np.ndarray:
        return np.array([background.shares @ self.scores(self.rows_of(background))])

    def mean_parts(self, background: Background) -> Parts:
        """Return the mean of each kind of part over the background, and that of the "score"."""
        rows, reference = self.rows_of(background), self.rows_of(background.mean())
        shares, means = background.shares, {"score": self.mean_score(background)}
        for place, block in self.blocks(rows):
            for kind, parts in self.parts(block, reference).items():
                means[kind] = means.get(kind, 0) + np.tensordot(shares[place], parts, 1)
        return means


@dataclass(kw_only=True)
class CosineScore(Score):
    """DSSM's score. Its rows have a form of their own, so it serves `explain` alone."""

    models: list[Model]
    towers: CosineTowers
    sides: list[list[int]]

    @property
    def has_pairs(self) -> bool:
        return True

    def encode(self, X: Any) -> Rows:
        return rows_by_field(self.encoding, self.sides, X)

    def scores(self, rows: Rows) -> np.ndarray:
        by_block = (self.parts(block, block) for _, block in self.blocks(rows))
        return np.concatenate([own["linear"].sum(1) + own["pairs"].sum((1, 2)) for own in by_block])

    def parts(self, rows: Rows, reference: Rows) -> Parts:
        return cosine_parts(self.towers, self.models, rows)


def summarised(background: Background, scores: list[Score]) -> Background:
    """Return what explanations need of a background, without its rows."""
    if background.means is not None or not background.n_seen:
        return background
    size = sum(own.model.table.n_fields ** (1 + own.has_pairs) for own in scores)
    if size > _MAX_STORED_MEANS or len(scores) > 50:  # too slow, so the mean row stands in
        return background.mean()
    return background.mean([score.mean_parts(background) for score in scores])
