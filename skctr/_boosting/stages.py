"""Fit the crosses and the trees to some rows, on the rows' out-of-fold values."""

from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from .._encoding.cross_search import Labels, Members
from .._kernels.boosting.crosses import count_classes
from .._kernels.losses import apply_loss
from .._support.memory import check_memory
from .._support.threads import ThreadPool
from . import constants
from .binning import BinnedInputs, even_edges, quantile_edges
from .booster import Booster, TreeSettings
from .cells import TRIALS, CellTable, StoredCross
from .correction import CROSSED, CROSSED_AGAIN, FIRST, Correction, InputPlaces, relative_scores
from .objectives import ObjectiveMaker
from .rowset import Rowset
from .selection import CrossChoice, ViewChoice
from .statistics import CrossCells, Folds, mean_steps
from .trees import Trees


class Role(Enum):
    """How trees relate to the score before them."""

    STACKED = auto()  # they start from most of it, and may split on it
    APART = auto()  # they never see it, and so need not undo its noise. The two are then blended


class TreeSequence(NamedTuple):
    """Trees that start from `intercepts + shrinkage * score`."""

    booster: Booster
    intercepts: np.ndarray
    shrinkage: float


class StageFit:
    """The later stages of one set of rows. It fits the crosses' effects when it is made."""

    def __init__(
        self,
        views: ViewChoice,
        choice: CrossChoice,
        rowset: Rowset,
        folds: Folds,
        make_objective: ObjectiveMaker,
        threads: ThreadPool,
    ) -> None:
        self.views = views.views
        self.number_signs = views.signs
        self.choice = choice
        self.rowset = rowset
        self.folds = folds
        self.objective = make_objective(rowset.outcomes)
        self.threads = threads
        self.n_models, self.n_rows = rowset.scores.shape
        weights = rowset.outcomes.weights
        self.mean_targets = np.average(rowset.first_targets, axis=1, weights=weights.astype(float))
        centred = (rowset.first_targets - np.float32(self.mean_targets[:, None])) * weights
        # What each row adds to its cell's totals.
        self._summands = np.vstack([folds.trials, weights, centred], dtype=np.float32).T.copy()

        self._count_views: list[np.ndarray] = []
        for members in choice.counted:
            counts = folds.counts(self._cells(members))
            self._count_views.append(count_classes(counts.by_row).astype(np.uint8))
        self._effects: dict[Members, np.ndarray] = {}
        self.crossed = rowset.scores  # with each row's out-of-fold effects
        if choice.fitted:
            self._fit_effects()
        self.shift = self.objective.shift(self.crossed + rowset.offsets)

        self._stored: list[StoredCross] = []
        self.sequences: dict[Role, TreeSequence] = {}

    # Cells.

    def _cells(self, members: Members) -> CrossCells:
        def column(view: int) -> np.ndarray:
            if view < len(self.views):
                return self.views.column(self.rowset.readings, view)
            return self._count_views[view - len(self.views)]

        return CrossCells.of([column(view) for view in members])

    # Effects.

    def _fit_effects(self) -> None:
        crosses = [cross.members for cross in self.choice.fitted]
        cells = [self._cells(members) for members in crosses]
        self.crossed = self.rowset.scores.copy()

        def fit_without(fold: int) -> None:
            is_held = self.rowset.folds == fold
            all_effects = self._backfit(cells, self.rowset.outcomes.weights * ~is_held)
            if not is_held.any():
                self._effects = dict(zip(crosses, all_effects, strict=True))
            held = np.flatnonzero(is_held)
            for effects, cross_cells in zip(all_effects, cells, strict=True):
                self.crossed[:, held] += effects[:, cross_cells.codes[held]]

        folds = np.flatnonzero(np.bincount(self.rowset.folds))
        self.threads.run([partial(fit_without, fold) for fold in (*folds, -1)])

    def _backfit(self, cells: list[CrossCells], weights: np.ndarray) -> list[np.ndarray]:
        """Fit all the effects together, and return each cross's as (n_models, n_cells)."""
        all_effects = [np.zeros((self.n_models, len(cross.keys))) for cross in cells]
        scores = self.rowset.scores + self.rowset.offsets
        for _ in range(constants.BACKFITTING_PASSES):
            for model, targets in enumerate(self.rowset.first_targets):
                labels = Labels(self.rowset.outcomes.kernel, targets, weights)
                before = relative_scores(scores, [model])[0]
                log_odds = before.copy()
                for cross, cross_cells, effects in zip(
                    self.choice.fitted, cells, all_effects, strict=True
                ):
                    precision = cross.precisions[model]
                    labels.newton_step(cross_cells.codes, precision, effects[model], log_odds)
                scores[model] += log_odds - before
        return all_effects

    # Statistics.

    def _describe(self, members: Members) -> tuple[StoredCross, np.ndarray]:
        """Return a cross, and its rows' out-of-fold statistics."""
        cells = self._cells(members)
        totals = cells.totals(self._summands)
        trials = totals[:, TRIALS].astype(np.float32)
        rare_count = self._rare_count(members, trials)
        is_kept = trials > rare_count
        steps = mean_steps(totals[is_kept])
        statistics = self.folds.statistics(cells, self._summands, totals, rare_count, steps)

        kept = np.flatnonzero(is_kept)
        kept = kept[np.argsort(cells.keys[kept])]
        effects = np.zeros((len(kept), self.n_models), np.float32)
        precisions = np.zeros(0)
        for cross in self.choice.fitted:
            if cross.members == members:
                effects[:] = self._effects[members][:, kept].T
                precisions = np.array(cross.precisions)
        stored = StoredCross(
            members,
            cells.keys[kept],
            totals[kept].astype(np.float32),
            effects,
            rare_count,
            steps,
            precisions,
        )
        return stored, statistics

    def _rare_count(self, members: Members, counts: np.ndarray) -> float:
        """Return the count at and below which a cross's cells are not stored."""
        keeps_all = len(members) == 1 or members in self.choice.crosses(for_trees=False)
        if keeps_all or len(counts) <= self.choice.most_cells:
            return 0.0
        last_dropped = len(counts) - self.choice.most_cells - 1
        return float(np.partition(counts, last_dropped)[last_dropped])

    def _bin_inputs(self, places: InputPlaces) -> BinnedInputs:
        """Return the trees' inputs, and store the crosses."""
        n_bytes = (places.n_inputs - places.effects.size) * self.n_rows
        check_memory(n_bytes, "Pass fewer rows, columns or classes.", "Boosting")
        inputs = BinnedInputs.unset(places.n_inputs, self.n_rows)

        def bin_cross(cross: int, members: Members) -> StoredCross:
            stored, statistics = self._describe(members)
            cross_places = places.counts[cross], *places.means[cross]
            for place, integers in zip(cross_places, statistics, strict=True):
                inputs.set_integers(place, integers)
            return stored

        def bin_numbers(place: int, numbers: np.ndarray, evenly: bool = False) -> None:
            inputs.set(place, numbers, even_edges(numbers) if evenly else quantile_edges(numbers))

        crosses = enumerate(self.choice.crosses(for_trees=True))
        self._stored = self.threads.run([partial(bin_cross, *cross) for cross in crosses])
        numbers = zip(places.numbers, self.rowset.readings.numbers, strict=True)
        tasks = [partial(bin_numbers, *number) for number in numbers]
        for model, scores in enumerate(places.scores.T):
            tasks.append(partial(bin_numbers, scores[FIRST], self.rowset.scores[model]))
            tasks.append(partial(bin_numbers, scores[CROSSED], self.crossed[model]))
            tasks.append(partial(bin_numbers, scores[CROSSED_AGAIN], self.crossed[model], True))
        self.threads.run(tasks)
        return inputs

    # Trees.

    def start_trees(
        self, settings: TreeSettings, roles: list[Role], rng: np.random.Generator
    ) -> None:
        """Start a sequence of trees in each role."""
        n_crosses = len(self.choice.crosses(for_trees=True))
        places = InputPlaces.of(self.n_models, n_crosses, self.views.n_numbers)
        inputs = self._bin_inputs(places)
        signs = np.zeros(places.n_inputs, np.int8)
        signs[places.numbers] = self.number_signs

        centres = np.average(self.crossed, axis=1, weights=self.rowset.outcomes.weights)
        for role, role_rng in zip(roles, rng.spawn(len(roles)), strict=True):
            if role is Role.STACKED:
                relearned = self._relearned_share(settings.max_leaves)
                candidates = places.candidates(inputs.varying)
            else:
                relearned = 1.0
                candidates = places.candidates(np.setdiff1d(inputs.varying, places.scores))
            shrunk = self.crossed + relearned * (centres[:, None] - self.crossed)
            shrunk += self.rowset.offsets
            levels = self.objective.levels(shrunk)  # shrinking log odds lowers a rare rate
            start = shrunk + levels[:, None]
            booster = Booster(inputs, candidates, signs, self.objective, start, settings, role_rng)
            intercepts = relearned * centres + levels
            self.sequences[role] = TreeSequence(booster, intercepts, 1 - relearned)

    def _relearned_share(self, n_leaves: int) -> float:
        """Return the share of the score that stacked trees start without, and learn anew.

        That blends two models, which pays on noisy targets. It would only coarsen a strong signal.
        And the trees cannot learn much anew where the penalty outweighs their leaves' rows.
        """
        kernel, all_targets, weights, _ = self.rowset.first_outcomes
        ratios = []
        evidence = []
        for model, targets in enumerate(all_targets):
            log_odds = relative_scores(self.crossed, [model])[0]
            scores = log_odds + self.rowset.offsets
            _, gradients, curvatures = apply_loss(kernel, scores, targets, weights)
            deviations = log_odds - np.average(log_odds, weights=weights)
            signal = curvatures @ deviations**2 / weights.sum()
            noise = gradients @ gradients / (curvatures @ weights + 1e-30)
            ratios.append(signal / (noise + 1e-30))
            evidence.append(curvatures.sum(dtype=float))
        wanted = min(1.0, constants.RELEARNED_SIGNAL / (float(np.mean(ratios)) + 1e-30) ** 0.5)
        leaf_evidence = float(np.mean(evidence)) / n_leaves
        return wanted * leaf_evidence / (leaf_evidence + constants.LEAF_PENALTY)

    # The result.

    def stored_crosses(self, for_trees: bool) -> list[StoredCross]:
        crosses = self.choice.crosses(for_trees)
        if len(self._stored) < len(crosses):
            self._stored = self.threads.map(lambda cross: self._describe(cross)[0], crosses)
        return self._stored[: len(crosses)]

    def correction(
        self, role: Role = Role.STACKED, n_rounds: int = 0, share: float = 0.0
    ) -> Correction:
        """Return the fitted stages, keeping this share of what the first rounds of trees change."""
        crosses = self.stored_crosses(for_trees=share > 0)
        gains = {cross.members: cross.gain for cross in self.choice.fitted}
        trees = []
        intercepts = np.full(self.n_models, (1 - share) * self.shift)
        shrinkage = 1 - share
        if share:
            sequence = self.sequences[role]
            trees = [sequence.booster.trees(n_rounds)]
            intercepts += share * sequence.intercepts
            shrinkage += share * sequence.shrinkage
        return Correction(
            views=self.views,
            models=list(range(self.n_models)),
            table=CellTable.of(crosses, self.n_models),
            gains=np.array([gains.get(cross.members, 0.0) for cross in crosses]),
            trees=Trees.joined(trees, share),
            intercepts=intercepts,
            shrinkage=shrinkage,
        )
