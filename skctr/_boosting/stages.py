"""Fit the crosses and the trees to some rows, on the rows' out-of-fold values."""

from functools import partial

import numpy as np

from .._encoding.cross_search import Labels, Members
from .._kernels.boosting.crosses import count_classes
from .._kernels.losses import apply_loss
from .._support.memory import check_memory
from .._support.sampling import sample_indices
from .._support.threads import ThreadPool
from . import constants
from .binning import BinnedInputs, even_edges, quantile_edges
from .booster import Booster, TreeSettings
from .cells import CellTable, StoredCross, rounded
from .correction import CROSSED, CROSSED_AGAIN, FIRST, Correction, InputPlaces, relative_scores
from .objectives import ObjectiveMaker
from .rowset import Rowset
from .selection import CrossChoice, ViewChoice
from .statistics import CrossCells, Folds, mean_step
from .trees import Trees

_STEP_ROWS = 20_000  # whose means set the step to which all are rounded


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
        self.mean_targets = np.average(
            rowset.first_targets, axis=1, weights=rowset.outcomes.weights.astype(float)
        )

        self._count_views: list[np.ndarray] = []
        for members in choice.counted:
            counts = folds.counts(self._cells(members))
            self._count_views.append(count_classes(counts.by_row).astype(np.uint8))
        self._effects: dict[Members, np.ndarray] = {}
        self.crossed = rowset.scores  # with each row's out-of-fold effects
        if choice.fitted:
            self._fit_effects()
        self.shift = self.objective.shift(self.crossed + rowset.offsets)

        self.boosters: list[Booster] = []
        self._stored: list[StoredCross] = []
        self._start_intercepts = np.zeros(self.n_models)
        self._start_shrinkage = 1.0
        self._most_cells = np.inf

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

    def _describe(
        self, members: Members, all_folds: list[Folds]
    ) -> tuple[StoredCross, np.ndarray, list[np.ndarray]]:
        """Return a cross, its rows' count classes, and their rounded means for each `Folds`."""
        cells = self._cells(members)
        counts = self.folds.counts(cells)
        rare_count = self._rare_count(members, counts.by_cell)
        counts.by_row[counts.by_row <= rare_count] = 0  # as a new row would find no such cell
        weights = self.rowset.outcomes.weights
        centred = (self.rowset.first_targets - np.float32(self.mean_targets[:, None])) * weights
        totals = [np.bincount(cells.codes, values) for values in (weights, *centred)]

        examples = cells.codes[sample_indices(self.n_rows, _STEP_ROWS)]
        smoothed = totals[0][examples] + constants.MEAN_SMOOTHING
        steps = np.array([mean_step(sums[examples] / smoothed) for sums in totals[1:]])
        all_means = []
        for folds in all_folds:
            scales = (counts.by_row > 0) / (
                folds.sums(cells, weights).by_row + constants.MEAN_SMOOTHING
            )
            means = np.array([folds.sums(cells, values).by_row * scales for values in centred])
            all_means.append(rounded(means, steps[:, None]))

        trials = counts.by_cell.astype(np.float32)
        kept = np.flatnonzero(trials > rare_count)
        kept = kept[np.argsort(cells.keys[kept])]
        effects = np.zeros((len(kept), self.n_models), np.float32)
        precisions = np.zeros(0)
        for cross in self.choice.fitted:
            if cross.members == members:
                effects[:] = self._effects[members][:, kept].T
                precisions = np.array(cross.precisions)
        by_cell = np.column_stack([trials[kept], *(sums[kept] for sums in totals)])
        stored = StoredCross(
            members,
            cells.keys[kept],
            by_cell.astype(np.float32),
            effects,
            rare_count,
            steps,
            precisions,
        )
        return stored, count_classes(counts.by_row).astype(np.int8), all_means

    def _rare_count(self, members: Members, counts: np.ndarray) -> float:
        """Return the count at and below which a cross's cells are not stored."""
        keeps_all = len(members) == 1 or members in self.choice.crosses(for_trees=False)
        if keeps_all or len(counts) <= self._most_cells:
            return 0.0
        last_dropped = len(counts) - int(self._most_cells) - 1
        return float(np.float32(np.partition(counts, last_dropped)[last_dropped]))

    def _bin_inputs(self, places: InputPlaces, all_folds: list[Folds]) -> list[BinnedInputs]:
        """Return the trees' inputs under each of the folds, and store the crosses."""
        n_bytes = len(all_folds) * (places.n_inputs - places.effects.size) * self.n_rows
        check_memory(n_bytes, "Pass fewer rows, columns or classes.", "Boosting")
        all_inputs = [BinnedInputs.unset(places.n_inputs, self.n_rows) for _ in all_folds]

        def bin_cross(cross: int, members: Members) -> StoredCross:
            stored, classes, all_means = self._describe(members, all_folds)
            for inputs, means in zip(all_inputs, all_means, strict=True):
                inputs.set_integers(places.counts[cross], classes)
                for place, model_means in zip(places.means[cross], means, strict=True):
                    inputs.set_integers(place, model_means)
            return stored

        def bin_numbers(place: int, numbers: np.ndarray, evenly: bool = False) -> None:
            first, *others = all_inputs
            first.set(place, numbers, even_edges(numbers) if evenly else quantile_edges(numbers))
            for inputs in others:
                inputs.edges[place] = first.edges[place]
                inputs.bins[place] = first.bins[place]

        crosses = enumerate(self.choice.crosses(for_trees=True))
        self._stored = self.threads.run([partial(bin_cross, *cross) for cross in crosses])
        numbers = zip(places.numbers, self.rowset.readings.numbers, strict=True)
        tasks = [partial(bin_numbers, *number) for number in numbers]
        for model, scores in enumerate(places.scores.T):
            tasks.append(partial(bin_numbers, scores[FIRST], self.rowset.scores[model]))
            tasks.append(partial(bin_numbers, scores[CROSSED], self.crossed[model]))
            tasks.append(partial(bin_numbers, scores[CROSSED_AGAIN], self.crossed[model], True))
        self.threads.run(tasks)
        return all_inputs

    # Trees.

    def start_trees(
        self, settings: TreeSettings, most_cells: float, rngs: list[np.random.Generator]
    ) -> None:
        """Start afresh, with a sequence of trees for each generator. The sequences are averaged.

        `most_cells` are stored of each pair and triple that only the trees read.
        """
        self.boosters = []
        self._most_cells = most_cells
        n_crosses = len(self.choice.crosses(for_trees=True))
        places = InputPlaces.of(self.n_models, n_crosses, self.views.n_numbers)
        if self.folds.can_redraw:
            # Means from other folds have other noise, which the average of the sequences cancels.
            all_folds = [self.folds.redrawn(constants.MEAN_FOLDS, rng) for rng in rngs]
            all_inputs = self._bin_inputs(places, all_folds)
        else:
            all_inputs = self._bin_inputs(places, [self.folds]) * len(rngs)
        signs = np.zeros(places.n_inputs, np.int8)
        signs[places.numbers] = self.number_signs

        relearned = self._relearned_share()
        centres = np.average(self.crossed, axis=1, weights=self.rowset.outcomes.weights)
        shrunk = (1 - relearned) * self.crossed + self.rowset.offsets
        self._start_shrinkage = 1 - relearned
        self._start_intercepts = relearned * centres
        self._start_intercepts += self.objective.shift(shrunk + self._start_intercepts[:, None])
        start = shrunk + self._start_intercepts[:, None]
        for inputs, rng in zip(all_inputs, rngs, strict=True):
            candidates = places.candidates(inputs.varying)
            booster = Booster(inputs, candidates, signs, self.objective, start, settings, rng)
            self.boosters.append(booster)

    def _relearned_share(self) -> float:
        """Return the share of the score that the trees start without, and learn in their own way.

        That blends two models, which pays on noisy targets. It would only coarsen a strong signal.
        """
        kernel, all_targets, weights, _ = self.rowset.first_outcomes
        ratios = []
        for model, targets in enumerate(all_targets):
            log_odds = relative_scores(self.crossed, [model])[0]
            scores = log_odds + self.rowset.offsets
            _, gradients, curvatures = apply_loss(kernel, scores, targets, weights)
            deviations = log_odds - np.average(log_odds, weights=weights)
            signal = curvatures @ deviations**2 / weights.sum()
            noise = gradients @ gradients / (curvatures @ weights + 1e-30)
            ratios.append(signal / (noise + 1e-30))
        return min(1.0, constants.RELEARNED_SIGNAL / (float(np.mean(ratios)) + 1e-30) ** 0.5)

    # The result.

    @property
    def drops_cells(self) -> bool:
        return any(cross.rare_count for cross in self._stored)

    def stored_crosses(self, for_trees: bool) -> list[StoredCross]:
        crosses = self.choice.crosses(for_trees)
        if len(self._stored) < len(crosses):
            described = self.threads.run([partial(self._describe, cross, []) for cross in crosses])
            self._stored = [stored for stored, _, _ in described]
        return self._stored[: len(crosses)]

    def correction(self, n_rounds: int = 0, share: float = 0.0) -> Correction:
        """Return the fitted stages, keeping this share of what the first rounds of trees change."""
        crosses = self.stored_crosses(for_trees=share > 0)
        gains = {cross.members: cross.gain for cross in self.choice.fitted}
        sequences = [booster.trees(n_rounds) for booster in self.boosters]
        return Correction(
            views=self.views,
            models=list(range(self.n_models)),
            table=CellTable.of(crosses, self.n_models),
            gains=np.array([gains.get(cross.members, 0.0) for cross in crosses]),
            trees=Trees.joined(sequences, share / max(len(sequences), 1)),
            intercepts=(1 - share) * self.shift + share * self._start_intercepts,
            shrinkage=1 - share + share * self._start_shrinkage,
        )
