"""Go on from fitted later stages with a chunk of new rows: add to their cells and their trees."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._kernels.losses import apply_loss
from .._support.documents import Document
from .._support.validation import require, require_array
from . import constants
from .binning import BinnedInputs, quantile_edges
from .booster import Booster, TreeSettings
from .cells import WEIGHT, CellTable, StoredCross
from .correction import CROSSED, Correction, relative_scores
from .objectives import Objective, Outcomes
from .rowset import Rowset
from .statistics import cross_keys
from .trees import Trees


@dataclass(frozen=True)
class CellMemory:
    """The exact sums behind a correction's rounded statistics."""

    crosses: list[StoredCross]
    mean_targets: np.ndarray  # float64 (n_models,): what the cells' targets are centred on
    weight_unit: float  # of the first stage's weights, that is one row of evidence here

    def updated(self, correction: Correction, rowset: Rowset) -> tuple[Self, Correction]:
        """Learn from rows that the first stage has scored before it saw them."""
        readings = rowset.readings
        outcomes = rowset.first_outcomes
        centred = (outcomes.targets - self.mean_targets[:, None]) * outcomes.weights
        by_row = np.vstack([rowset.log.full_trials, outcomes.weights, centred])
        views = correction.views
        inputs = correction.inputs(readings, rowset.scores)
        crossed = inputs[correction.places.scores[CROSSED]] + rowset.offsets.astype(float)

        def column(view: int) -> np.ndarray:
            if view < len(views):
                return views.column(readings, view)
            return inputs[correction.places.counts[view - len(views)]].astype(np.int64)

        crosses = []
        for cross in self.crosses:
            row_keys = cross_keys([column(view) for view in cross.members])
            cross, codes = _with_rows(cross, row_keys, by_row)
            _move_effects(cross, codes, outcomes, crossed)
            crosses.append(cross.without_rare_cells())
        table = CellTable.of(crosses, len(crossed))
        return replace(self, crosses=crosses), replace(correction, table=table)

    def to_document(self) -> Document:
        return {
            "crosses": [cross.to_document() for cross in self.crosses],
            "mean_targets": self.mean_targets,
            "weight_unit": self.weight_unit,
        }

    @classmethod
    def from_document(cls, document: Document, table: CellTable) -> Self:
        require(len(document["crosses"]) == len(table.members), "crosses")
        require_array(document["mean_targets"], np.float64, table.effects.shape[1:], "mean targets")
        require(document["weight_unit"] > 0, "weights")
        crosses = [
            StoredCross.from_document(part, table, cross)
            for cross, part in enumerate(document["crosses"])
        ]
        return cls(crosses, document["mean_targets"], float(document["weight_unit"]))


def with_more_trees(
    correction: Correction,
    rowset: Rowset,
    objective: Objective,
    number_signs: np.ndarray,
    settings: TreeSettings,
    n_rounds: int,
    rng: np.random.Generator,
) -> Correction:
    """Add trees that mend the model's errors on rows that no stage has learned from yet."""
    places = correction.places
    inputs = BinnedInputs.unset(places.n_inputs, len(rowset.offsets))
    for place, numbers in enumerate(correction.inputs(rowset.readings, rowset.scores)):
        inputs.set(place, numbers, quantile_edges(numbers))
    signs = np.zeros(places.n_inputs, np.int8)
    signs[places.numbers] = number_signs
    scores = correction.corrected(rowset.readings, rowset.scores) + rowset.offsets
    candidates = places.candidates(inputs.varying)
    booster = Booster(inputs, candidates, signs, objective, scores, settings, rng)
    booster.grow(n_rounds)
    new_trees = Trees.joined([booster.trees(n_rounds)], scale=constants.UPDATE_SHARE)
    return replace(correction, trees=Trees.joined([correction.trees, new_trees]))


def _with_rows(
    cross: StoredCross, row_keys: np.ndarray, by_row: np.ndarray
) -> tuple[StoredCross, np.ndarray]:
    """Return the cross with the rows added to its totals, and each row's cell."""
    keys, cells = np.unique(np.append(cross.keys, row_keys), return_inverse=True)
    old_cells, codes = np.split(cells, [len(cross.keys)])
    sums = [np.bincount(codes, values, len(keys)) for values in by_row]
    totals = np.column_stack(sums).astype(np.float32)
    totals[old_cells] += cross.totals
    effects = np.zeros((len(keys), cross.effects.shape[1]), np.float32)
    effects[old_cells] = cross.effects
    return cross._replace(keys=keys, totals=totals, effects=effects), codes


def _move_effects(
    cross: StoredCross, codes: np.ndarray, outcomes: Outcomes, scores: np.ndarray
) -> None:
    """Take Newton's step `G / (H + precision)` in each cell, and add it to the rows' scores.

    G is over the new rows, as the earlier ones are fitted already. H is over all the cell's rows,
    and is taken to be their weight times the mean curvature of its new rows.
    """
    n_cells = len(cross.keys)
    new_weights = np.bincount(codes, outcomes.weights, n_cells)
    for model, precision in enumerate(cross.precisions):
        log_odds = relative_scores(scores, [model])[0]
        targets = outcomes.targets[model]
        _, gradients, curvatures = apply_loss(outcomes.kernel, log_odds, targets, outcomes.weights)
        mean_curvatures = np.bincount(codes, curvatures, n_cells) / (new_weights + 1e-30)
        h = cross.totals[:, WEIGHT] * mean_curvatures
        g = -np.bincount(codes, gradients, n_cells)
        steps = (g / (h + precision)).clip(-1, 1)
        cross.effects[:, model] += steps
        scores[model] += steps[codes]
