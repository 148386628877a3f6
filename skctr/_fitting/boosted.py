"""The steps of CTRBoost's fit: a whole fit of the first stage, and then the later stages."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing
from tqdm import tqdm

from .._boosting import constants
from .._boosting.booster import TreeSettings
from .._boosting.correction import Correction
from .._boosting.ensemble import Ensemble
from .._boosting.first_stage import Refit, cross_fit, fold_calibration
from .._boosting.fitting import LaterFit, Watcher
from .._boosting.folds import LEAST_FOLDS, N_FOLDS, SPLITTER, Folding, partition, stated_folds
from .._boosting.objectives import ObjectiveMaker
from .._boosting.rare import FullVocabulary
from .._boosting.rowset import Rowset
from .._boosting.selection import ViewChoice, choose_views
from .._boosting.stages import StageFit
from .._boosting.updating import CellMemory, with_more_trees
from .._data import constants as log_constants
from .._data.evidence import Evidence
from .._data.log import Log
from .._data.split import Split
from .._input.table import Table, read
from .._models.model import Model
from .._solvers.calibration import Calibration
from .._support.threads import ThreadPool
from .._training.sample import Sample
from . import driver
from .arguments import Given, locate_offset, read_labels
from .boosted_first import FirstStageSpecification, flatten, refit
from .boosted_state import BoostedState
from .reporting import Checkpoint, Reporting

LEAST_ROWS = 60  # with fewer, no gain could be told from chance


class BoostingProblem(NamedTuple):
    vocabulary: FullVocabulary
    views: ViewChoice
    rowset: Rowset  # whose scores are still to come
    sample: Sample  # the same rows, as the first stage sees them
    weight_unit: float  # of the sample's weights, that is 1 in the rowset
    folding: Folding
    refit: Refit
    given: Given
    validation: Given | None


class BoostingChunk(NamedTuple):
    earlier: BoostedState
    first: FirstStageSpecification
    log: Log


@dataclass(frozen=True)
class BoostedSpecification(driver.Specification):
    first: FirstStageSpecification
    first_seed: int
    first_reporting: Reporting
    make_objective: ObjectiveMaker
    monotonic_cst: Any
    cv: Any
    max_crosses: int
    max_trees: int
    max_depth: int
    max_leaves: int
    learning_rate: float | None
    n_threads: int

    def read(self, given: Given, earlier: BoostedState | None) -> Log:
        return self.first.read_unclipped(given, earlier)

    def prepare(
        self,
        given: Given,
        log: Log,
        validation: Given | None,
        earlier: None,
        rng: np.random.Generator,
    ) -> tuple[BoostedState, BoostingProblem | None]:
        """The later stages read the first one's encoding, so that stage is fitted here."""
        first = self._constrained_first_stage(given.X, None)
        fitted = driver.fit(first, given, validation, None, self.first_seed, self.first_reporting)
        first.forget_monotonic(fitted.models, fitted.encoding.space)
        state = BoostedState.of(self.first_reporting.as_estimator(fitted))
        log = log._replace(X=state.encoding.conform(log.X))
        evidence, folding = self._partition(given, log, rng)
        is_tiny = len(folding.folds) < LEAST_ROWS and not first.signs  # which only trees can learn
        if is_tiny or folding.folds.max() + 1 < LEAST_FOLDS:
            self._shift_first_stage(state, log)
            return state, None
        if validation is None:
            state.validation = fitted.validation | self._account(evidence, folding)

        log = evidence.with_cells(folding.log)
        vocabulary = FullVocabulary.of(state.encoding, log.X)
        rows = vocabulary.encode(log.X, self.n_threads)
        space = vocabulary.full.space
        views, readings = choose_views(rows, space, folding, first.field_signs(space))
        sample = first.sample(vocabulary.first_rows(rows), first.clipped(log), state.target)
        sample = first.without_monotonic(sample, state.encoding.space)
        weights = sample.full_weights
        weight_unit = float((weights**2 / log.full_trials).sum() / weights.sum())  # (Kish, 1965)
        rowset = Rowset.of(readings, log, sample, state.target.loss, weight_unit, folding.folds)

        whole_groups = evidence.whole_groups[evidence.of_rows[folding.log.X]]
        unsplit = folding.log._replace(X=np.arange(len(log.y)), y=sample.y, groups=whole_groups)
        fit_fold = partial(refit, first, fitted, sample, unsplit, first.id_tie(evidence))
        return state, BoostingProblem(
            vocabulary, views, rowset, sample, weight_unit, folding, fit_fold, given, validation
        )

    def solve(
        self,
        state: BoostedState,
        problem: BoostingProblem | None,
        reporting: Reporting,
        rng: np.random.Generator,
    ) -> BoostedState:
        if problem is None:
            return state
        folding = problem.folding
        with ThreadPool(self.n_threads) as threads, tqdm(disable=not reporting.label) as bar:
            scores, fold_models = cross_fit(problem.refit, folding.folds, rng, threads, bar)
            sample = problem.sample._replace(weights=problem.rowset.outcomes.weights)
            calibration = fold_calibration(scores, sample, state.target.loss)
            whole = problem.rowset.with_scores(calibration(scores))
            is_informative = calibration.scale > 0
            if not is_informative:
                flatten(state, problem.sample)
            if problem.validation:
                splits = [(whole, self._validation_rowset(state, problem))]
                trial_states = [state]
            else:
                splits = [_set_aside(whole, fold) for fold in folding.validating]
                trial_states = [
                    replace(state, models=_recalibrated(fold_models[fold], calibration))
                    for fold in folding.validating
                ]
            del scores, fold_models

            later = LaterFit(
                views=problem.views,
                loss=state.target.loss,
                make_objective=self.make_objective,
                in_blocks=folding.in_blocks,
                are_unlike=folding.are_unlike,
                is_informative=is_informative,
                max_crosses=self.max_crosses,
                max_trees=self.max_trees,
                tree_settings=self._tree_settings(len(folding.folds)),
                watcher=_watcher(state, trial_states, problem, reporting),
                rng=rng,
                threads=threads,
                bar=bar,
            )
            fit, correction = later.run(splits, None if problem.validation else whole)
        state = _with_later_stages(state, problem, fit, correction)
        state.validation_losses = later.stage_losses
        for record in later.records:
            for name, value in record.items():
                state.history.setdefault(name, []).append(value)
        return state

    def prepare_chunk(
        self, given: Given, log: Log, earlier: BoostedState, rng: np.random.Generator
    ) -> tuple[BoostedState, BoostingChunk]:
        """Update a copy of the first stage. The later ones share its features, and must follow."""
        if earlier.later.has_cells and earlier.later.memory is None:
            raise ValueError(
                "Release 0.2 saved this model without what its crosses need to learn. Fit it again."
            )
        first = self._constrained_first_stage(given.X, earlier)
        fitted = earlier.first_stage.state_.copy()
        fitted = driver.partial_fit(first, given, fitted, fitted.seed)
        first.forget_monotonic(fitted.models, fitted.encoding.space)
        state = replace(
            BoostedState.of(self.first_reporting.as_estimator(fitted)),
            history=earlier.history,
            validation=earlier.validation,
            validation_losses=earlier.validation_losses,
        )
        return state, BoostingChunk(earlier, first, log)

    def learn_chunk(
        self, state: BoostedState, problem: BoostingChunk, rng: np.random.Generator
    ) -> None:
        earlier, first, log = problem
        later = earlier.later
        scoring: BoostedState = earlier  # which has not seen these rows, as the folds had not
        if not later.corrections:
            if not first.signs or state.models[0].table.n_rows < LEAST_ROWS:
                return
            # Only trees can learn a monotonic number, so it must get some in the end.
            later = Ensemble.of_numbers(
                state.encoding, first.field_signs(state.encoding.space) != 0
            )
            scoring = state
        evidence = self.first.examine(log, splits=False, memorises=True)
        log = evidence.with_cells(evidence.log)
        vocabulary = FullVocabulary.of(state.encoding, log.X, later.vocabulary.rare_values())
        later = later.following(vocabulary)
        if later.memory:
            first_rows = scoring.encoding.encode(log.X, n_threads=self.n_threads)
            sample = self.first.sample(first_rows, self.first.clipped(log), state.target)
            readings = later.views.read_all(vocabulary.encode(log.X, self.n_threads))
            rowset = Rowset.of(readings, log, sample, state.target.loss, later.memory.weight_unit)
            scores = np.array([model.scores(first_rows) for model in scoring.models])
            rowset = rowset.with_scores(scores)
            # The first stage does not count the rows that it has seen before.
            new_share = 1 - earlier.models[0].table.n_rows / state.models[0].table.n_rows
            signs = first.field_signs(vocabulary.full.space)
            later = self._with_more_trees(later, rowset, new_share, signs, rng).updated(rowset)
        state.later = later

    # The parts of those steps.

    def _constrained_first_stage(
        self, X: Any, earlier: BoostedState | None
    ) -> FirstStageSpecification:
        if self.monotonic_cst is None:
            return self.first
        table = read(X)
        if not isinstance(table, Table):
            raise ValueError("monotonic_cst needs a frame or a dense array, and X is sparse.")
        if earlier:
            names = earlier.column_names or table.names
            return self.first.constrained(self.monotonic_cst, names, earlier.offset)
        offset = locate_offset(table, self.first.offset)
        return self.first.constrained(self.monotonic_cst, table.names, offset)

    def _partition(
        self, given: Given, log: Log, rng: np.random.Generator
    ) -> tuple[Evidence, Folding]:
        """Return the folds that `cv` asks for. It is shown the arguments as the user gave them."""
        classifies = self.first.classifies
        n_folds = N_FOLDS if self.cv is None else self.cv
        if SPLITTER.accepts(self.cv):
            folds = stated_folds(self.cv, given.X, read_labels(given.y), given.groups, classifies)
            log = log._replace(times=folds[log.sources])
            n_folds = None
        evidence = self.first.examine(log, splits=True, memorises=True)
        return evidence, partition(evidence, n_folds, classifies, rng)

    def _account(self, evidence: Evidence, folding: Folding) -> dict[str, Any]:
        splitter = self.first.splitter
        if SPLITTER.accepts(self.cv):
            stated_by = "the last test set of cv, and a random sample", "cv= was passed"
            splitter = replace(splitter, stated_by=stated_by)
        split = Split(folding.log, folding.folds, folding.in_time_order)
        return splitter.account(evidence, split, np.isin(folding.folds, folding.validating))

    def _tree_settings(self, n_rows: int) -> TreeSettings:
        rate = self.learning_rate
        if rate is None:
            growth = max(n_rows / constants.TREE_RATE_ROWS, 1) ** (1 / 3)
            rate = min(constants.TREE_RATE * growth, constants.MAX_TREE_RATE)
        return TreeSettings(float(rate), int(self.max_depth), int(self.max_leaves))

    def _with_more_trees(
        self,
        later: Ensemble,
        rowset: Rowset,
        new_share: float,
        field_signs: np.ndarray,
        rng: np.random.Generator,
    ) -> Ensemble:
        """Grow trees for a chunk by its share of all the rows, if the model has a use for any."""
        (correction,) = later.corrections
        n_grown = len(correction.trees) // len(correction.models)
        n_rounds = min(int(constants.UPDATE_ROUNDS * new_share), self.max_trees - n_grown)
        signs = field_signs[later.vocabulary.full.space.fields[later.views.number_features]]
        if not (n_grown or signs.any()) or n_rounds <= 0:
            return later
        rowset = rowset.take(rowset.sample(log_constants.MAX_HELD_ROWS))
        settings = self._tree_settings(len(rowset.offsets))
        objective = self.make_objective(rowset.outcomes)
        correction = with_more_trees(correction, rowset, objective, signs, settings, n_rounds, rng)
        return replace(later, corrections=[correction])

    def _scored_rowset(self, state: BoostedState, later: Ensemble, log: Log) -> Rowset:
        """Return rows with the whole first stage's scores."""
        rows = later.vocabulary.encode(log.X, self.n_threads)
        sample = self.first.sample(later.vocabulary.first_rows(rows), log, state.target)
        readings = later.views.read_all(rows)
        rowset = Rowset.of(readings, log, sample, state.target.loss, sample.full_weights.mean())
        return rowset.with_scores(np.array([model.scores(sample.rows) for model in state.models]))

    def _validation_rowset(self, state: BoostedState, problem: BoostingProblem) -> Rowset:
        assert problem.validation
        later = Ensemble(problem.vocabulary, problem.views.views, [])
        return self._scored_rowset(state, later, self.read(problem.validation, state))

    def _shift_first_stage(self, state: BoostedState, log: Log) -> None:
        """On too few rows for later stages, move the mean to what the loss asks for."""
        rowset = self._scored_rowset(state, state.later, log)
        shift = self.make_objective(rowset.outcomes).shift(rowset.scores + rowset.offsets)
        state.models[0].shift += shift


def _set_aside(whole: Rowset, fold: int) -> tuple[Rowset, Rowset]:
    """Return the rows of the other folds, and those of this one that validate."""
    held = whole.take(np.flatnonzero(whole.folds == fold))
    held = held.take(held.sample(log_constants.MAX_HELD_ROWS))
    return whole.take(np.flatnonzero(whole.folds != fold)), held


def _recalibrated(models: list[Model], outer: Calibration) -> list[Model]:
    """Return the models with one more calibration after their own."""
    return [
        replace(model, scale=outer.scale * model.scale, shift=outer.scale * model.shift + shift)
        for model, shift in zip(models, outer.shifts.tolist(), strict=True)
    ]


def _with_later_stages(
    state: BoostedState, problem: BoostingProblem, fit: StageFit, correction: Correction
) -> BoostedState:
    later = state.later
    if not correction.is_empty:
        crosses = fit.stored_crosses(for_trees=len(correction.trees) > 0)
        memory = CellMemory(crosses, fit.mean_targets, problem.weight_unit)
        later = Ensemble(problem.vocabulary, correction.views, [correction], memory)
    return replace(state, later=later)


def _watcher(
    state: BoostedState,
    trial_states: list[BoostedState],
    problem: BoostingProblem,
    reporting: Reporting,
) -> Watcher:
    """Return what shows the trees' progress to the user's `scoring` and `callback`."""

    def score(trial: int, held: Rowset, correction: Correction) -> float:
        """The scorer gets a whole model, of which no stage has seen the held rows."""
        assert reporting.scorer
        X, y, _, _ = problem.validation or problem.given
        rows = held.log.sources
        X = _safe_indexing(X.tocsr() if hasattr(X, "tocsr") else X, rows)
        options = {} if held.log.weights is None else {"sample_weight": held.log.weights}
        later = Ensemble(problem.vocabulary, correction.views, [correction])
        model = reporting.as_estimator(replace(trial_states[trial], later=later))
        return reporting.scorer(model, X, read_labels(y)[rows], **options)

    def call_back(
        record: dict[str, float], fit: StageFit, best: Callable[[], Correction]
    ) -> object:
        def get_model() -> Any:
            so_far = _with_later_stages(state, problem, fit, best())
            return reporting.as_estimator(copy.deepcopy(so_far))

        assert reporting.callback
        return reporting.callback(Checkpoint(get_model, **record))

    return Watcher(score if reporting.scorer else None, call_back if reporting.callback else None)
