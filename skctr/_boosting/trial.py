"""The later stages as fitted on some rows, and their scores of other rows that validate them."""

import numpy as np

from .binning import bins_of
from .correction import CROSSED, Correction
from .ensemble import row_blocks
from .objectives import ObjectiveMaker
from .rowset import Rowset
from .stages import Role, StageFit


class Trial:
    """The held rows are scored as new rows will be, so nothing is fitted to their labels."""

    def __init__(self, fit: StageFit, held: Rowset, make_objective: ObjectiveMaker) -> None:
        self.fit = fit
        self.held = held
        self.objective = make_objective(held.outcomes)
        self.crossed = self._corrected(fit.correction())
        self._boosted: dict[Role, np.ndarray] = {}

    def _corrected(self, correction: Correction) -> np.ndarray:
        scores = self.held.scores.copy()
        for block in row_blocks(scores.shape[1], correction.places.n_inputs):
            readings = self.held.readings.take(np.arange(block.start, block.stop))
            scores[:, block] = correction.corrected(readings, scores[:, block])
        return scores + self.held.offsets

    def follow_trees(self) -> None:
        """Have the fit's trees score the held rows as they grow."""
        start = self.fit.correction(Role.STACKED, n_rounds=0, share=1.0)
        n_rows = len(self.held.offsets)
        n_inputs = start.places.n_inputs
        binned = self.fit.sequences[Role.STACKED].booster.inputs  # which all the sequences share
        bins = np.zeros((n_inputs, n_rows), np.uint8)
        crossed = np.empty(self.held.scores.shape)
        for block in row_blocks(n_rows, n_inputs // 64 + 1):  # long ones: each input costs a call
            readings = self.held.readings.take(np.arange(block.start, block.stop))
            inputs = start.inputs(readings, self.held.scores[:, block])
            crossed[:, block] = inputs[start.places.scores[CROSSED]]
            for place in binned.varying:
                bins[place, block] = bins_of(inputs[place], binned.edges[place])
        for role, (booster, intercepts, shrinkage) in self.fit.sequences.items():
            scores = intercepts[:, None] + shrinkage * crossed + self.held.offsets
            self._boosted[role] = scores.astype(np.float32)
            booster.follow(bins, self._boosted[role])

    def first_losses(self) -> np.ndarray:
        """Return each held row's weighted loss under the first stage alone."""
        training = self.fit.rowset
        shift = self.fit.objective.shift(training.scores + training.offsets)
        return self.objective.losses(self.held.scores + self.held.offsets + shift)

    def tree_changes(self, role: Role) -> np.ndarray:
        """Return what the trees so far change in the held rows' scores."""
        return self._boosted[role] - self.crossed

    def losses(self, changes: np.ndarray | float = 0.0) -> np.ndarray:
        """Return each held row's weighted loss with the crosses and these changes."""
        return self.objective.losses(self.crossed + changes)
