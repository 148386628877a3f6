"""Some rows, as the later stages see them."""

from typing import NamedTuple, Self

import numpy as np

from .._data.log import Log
from .._data.split import group_codes
from .._support.sampling import sample_indices
from .._training.losses import Loss
from .._training.sample import Sample
from .correction import relative_scores
from .objectives import Outcomes
from .views import Readings


class Rowset(NamedTuple):
    readings: Readings
    scores: (
        np.ndarray
    )  # (n_models, n_rows): relative ones, from first stages that never saw the row
    offsets: np.ndarray  # float32
    outcomes: Outcomes
    first_targets: np.ndarray  # what the first stage learns, which may be the targets clipped
    log: Log  # for its groups, trials and sources
    folds: np.ndarray

    @classmethod
    def of(
        cls,
        readings: Readings,
        log: Log,
        sample: Sample,
        loss: Loss,
        weight_unit: float,
        folds: np.ndarray | None = None,
    ) -> Self:
        """Return the rows of a log with scores of 0. `sample` is the first stage's view of them."""
        n_rows = len(log.y)
        weights = (sample.full_weights / weight_unit).astype(np.float32)
        targets = loss.all_targets(log.y)
        return cls(
            readings=readings,
            scores=np.broadcast_to(0.0, targets.shape),
            offsets=sample.with_offsets(np.zeros(n_rows, np.float32)),
            outcomes=Outcomes(loss.kernel, targets, weights, log.groups),
            first_targets=targets if sample.y is log.y else loss.all_targets(sample.y),
            log=log._replace(X=None, offsets=None, times=None),
            folds=np.zeros(n_rows, np.intp) if folds is None else folds,
        )

    def with_scores(self, scores: np.ndarray) -> Self:
        return self._replace(scores=relative_scores(scores, list(range(len(scores)))))

    @property
    def first_outcomes(self) -> Outcomes:
        return self.outcomes._replace(targets=self.first_targets)

    def take(self, rows: np.ndarray) -> Self:
        kernel, targets, weights, _ = self.outcomes
        log = self.log.take(rows)
        return type(self)(
            self.readings.take(rows),
            self.scores.take(rows, axis=1),
            self.offsets[rows],
            Outcomes(kernel, targets.take(rows, axis=1), weights[rows], log.groups),
            self.first_targets.take(rows, axis=1),
            log,
            self.folds[rows],
        )

    def sample(self, n_rows: int) -> np.ndarray:
        """Return the positions of about so many rows at most, in whole groups."""
        groups = group_codes(self.log)
        n_groups = groups.max() + 1
        is_chosen = np.zeros(n_groups, bool)
        is_chosen[sample_indices(n_groups, n_groups * n_rows // len(groups) + 1)] = True
        return np.flatnonzero(is_chosen[groups])
