"""One score of a fitted estimator, as `skctr.inspection` sees it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.background import MAX_ROWS, MEAN_PRIORITY, Background
from .._encoding.encoding import Encoding
from .._kernels.rows import Rows, take
from .._models.blocks import in_blocks
from .._models.model import Model
from .._ranking.explanation import cosine_parts, rows_by_field
from .._ranking.towers import CosineTowers
from .._support.sampling import sample_indices

Parts = dict[str, np.ndarray]  # by kind: (n_rows, n_fields), or for "pairs" with one more axis
_MAX_STORED_MEANS = 2**18
_MAX_SPLIT_SCORES = 50  # each takes a pass over the background
_LEAST_MEASURED_ROWS = 30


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
        per_field = table.factors.shape[1] + 1
        if self.has_pairs:
            per_field += table.n_fields
        return in_blocks(rows, table.n_fields * per_field)

    def rows_of(self, background: Background) -> Rows:
        return background.rows._replace(fields=self.encoding.space.fields)

    def mean_score(self, background: Background) -> np.ndarray:
        return np.array([background.shares @ self.scores(self.rows_of(background))])

    def mean_parts(self, background: Background) -> Parts:
        """Return the mean of each kind of part over the background, and that of the "score"."""
        rows = self.rows_of(background)
        reference = self.rows_of(background.mean())
        shares = background.shares
        means = {"score": self.mean_score(background)}
        for place, block in self.blocks(rows):
            for kind, parts in self.parts(block, reference).items():
                means[kind] = means.get(kind, 0) + np.tensordot(shares[place], parts, 1)
        return means

    def parts_by_field(self, rows: Rows, reference: Rows) -> np.ndarray:
        """Add up `parts` as (n_rows, n_plain_fields), with pairs and crosses shared equally."""
        space = self.encoding.space
        summed = np.zeros((rows.n_rows, space.n_fields))
        for place, block in self.blocks(rows):
            for kind, parts in self.parts(block, reference).items():
                if kind == "pairs":
                    pairs = np.triu(parts)
                    parts = (pairs.sum(axis=1) + pairs.sum(axis=2)) / 2
                summed[place] += parts
        for cross, members in enumerate(space.crosses, space.n_plain_fields):
            summed[:, members] += summed[:, [cross]] / len(members)
        return summed[:, : space.n_plain_fields]

    def effects(self, background: Background, n_rows: int) -> np.ndarray:
        """Return the mean absolute SHAP value of each plain field, and last that of the offset."""
        real = _real_rows(background)
        chosen = real[sample_indices(len(real), n_rows)]
        rows = take(self.rows_of(background), chosen)
        reference = self.rows_of(background.mean())
        by_field = self.unit * self.parts_by_field(rows, reference)
        parts = np.column_stack([by_field, background.offsets[chosen]])
        shares = background.shares[chosen]
        deviations = np.abs(parts - np.average(parts, axis=0, weights=shares))
        return np.average(deviations, axis=0, weights=shares)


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
        by_block = []
        for _, block in self.blocks(rows):
            parts = self.parts(block, block)
            by_block.append(parts["linear"].sum(axis=1) + parts["pairs"].sum(axis=(1, 2)))
        return np.concatenate(by_block)

    def parts(self, rows: Rows, reference: Rows) -> Parts:
        return cosine_parts(self.towers, self.models, rows)


def _real_rows(background: Background) -> np.ndarray:
    """Return the positions of the training rows. A loaded model's first row is their mean."""
    positions = np.arange(background.rows.n_rows)
    if math.isclose(background.priorities[0], MEAN_PRIORITY * background.weights[0]):
        return positions[1:]
    return positions


def _share_affordable(scores: list[Score]) -> float:
    """Return what share of a full background can be split without slowing `save` down."""
    n_parts = 0
    for score in scores:
        n_fields = score.model.table.n_fields
        n_parts += n_fields**2 if score.has_pairs else n_fields
    return min(1.0, _MAX_STORED_MEANS / n_parts, _MAX_SPLIT_SCORES / len(scores))


def field_effects(background: Background, scores: list[Score]) -> list[np.ndarray]:
    """Return `Score.effects` for each score, from the background's rows or from its summary."""
    if background.means and "effects" in background.means[0]:
        return [means["effects"] for means in background.means]
    if background.rows.n_rows < 2:
        raise AttributeError(
            "This model has no feature_importances_: it has seen only one row, or was saved by "
            "release 0.2 or earlier. Use skctr.inspection.explain(model, X).by_column.abs().mean()."
        )
    n_rows = max(int(MAX_ROWS * _share_affordable(scores)), _LEAST_MEASURED_ROWS)
    return [score.effects(background, n_rows) for score in scores]


def summarised(background: Background, scores: list[Score]) -> Background:
    """Return what explanations and importances need of a background, without its rows."""
    if background.means is not None or background.rows.n_rows < 2:
        return background
    summaries = [{"effects": effects} for effects in field_effects(background, scores)]
    if _share_affordable(scores) == 1:  # otherwise explanations are centred on the mean row
        for score, summary in zip(scores, summaries, strict=True):
            summary.update(score.mean_parts(background))
    return background.mean(summaries)
