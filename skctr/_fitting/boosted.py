"""The steps of CTRBoost's fit: a whole fit of the first stage, and then the later stages."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from .. import _constants as constants
from .._boosting.first_stage import FLAT, Refit
from .._boosting.fitting import LaterFit
from .._boosting.folds import LEAST_FOLDS, N_FOLDS, SPLITTER, Partition, partition, stated_folds
from .._boosting.rare import FullVocabulary
from .._boosting.trees import TreeSettings
from .._data.dataset import IdTie, MemoryDataset, Outlook
from .._data.evidence import Evidence
from .._data.log import Log
from .._data.split import Split
from .._kernels.rows import Rows, take
from .._solvers.bayes import WeakPenaltySolver
from .._solvers.calibration import Calibration, match_means
from .._solvers.new_ids import without_untrained_ids
from .._solvers.progress import Monitor
from .._solvers.solver import Solver
from .._support.threads import ThreadPool
from .._training.sample import Sample
from . import driver
from .arguments import Given, read_labels
from .boosted_state import BoostedState
from .reporting import Reporting
from .state import SupervisedState
from .supervised import SupervisedSpecification

LEAST_ROWS = 60  # with fewer, no gain could be told from chance


class BoostingProblem(NamedTuple):
    vocabulary: FullVocabulary
    rows: Rows  # in that vocabulary
    sample: Sample  # the same rows, as the first stage sees them
    split: Partition
    trials: np.ndarray
    refit: Refit


@dataclass(frozen=True)
class BoostedSpecification(driver.Specification):
    first: SupervisedSpecification
    first_seed: int
    first_reporting: Reporting
    cv: Any
    max_crosses: int
    max_trees: int
    max_depth: int
    learning_rate: float | None
    n_threads: int

    def read(self, given: Given, earlier: None) -> Log:
        return self.first.read(given)

    def prepare(
        self,
        given: Given,
        log: Log,
        validation: Given | None,
        earlier: None,
        rng: np.random.Generator,
    ) -> tuple[BoostedState, BoostingProblem | None]:
        """The later stages read the first one's encoding, so that stage is fitted here."""
        first = driver.fit(
            self.first, given, validation, None, self.first_seed, self.first_reporting
        )
        state = BoostedState.of(self.first_reporting.as_estimator(first))
        log = log._replace(X=state.encoding.conform(log.X))
        evidence, split = self._partition(given, log, rng)
        if len(split.folds) < LEAST_ROWS or split.folds.max() + 1 < LEAST_FOLDS:
            return state, None
        state.validation = first.validation | self._account(evidence, split)

        log = evidence.with_cells(split.log)
        vocabulary = FullVocabulary.of(state.encoding, log.X)
        rows = vocabulary.encode(log.X, self.n_threads)
        sample = self.first.sample(vocabulary.first_rows(rows), log, state.target)
        whole_groups = evidence.whole_groups[evidence.of_rows[split.log.X]]
        unsplit = split.log._replace(X=np.arange(len(log.y)), groups=whole_groups)
        refit = partial(_refit, self.first, first, sample, unsplit, self.first.id_tie(evidence))
        return state, BoostingProblem(vocabulary, rows, sample, split, log.full_trials, refit)

    def solve(
        self,
        state: BoostedState,
        problem: BoostingProblem | None,
        reporting: Reporting,
        rng: np.random.Generator,
    ) -> BoostedState:
        if problem is None:
            return state
        vocabulary, rows, sample, split, trials, refit = problem
        trees = self._tree_settings(rows.n_rows)
        with ThreadPool(self.n_threads) as threads, tqdm(disable=not reporting.label) as bar:
            fit = LaterFit(self.max_crosses, self.max_trees, trees, rng, threads, bar)
            informative, state.later, state.validation_losses = fit.run(
                vocabulary, rows, sample, state.target.loss, split, trials, refit
            )
        if not informative:
            _flatten(state, sample)
        return state

    def _partition(
        self, given: Given, log: Log, rng: np.random.Generator
    ) -> tuple[Evidence, Partition]:
        """Return the folds that `cv` asks for. It is shown the arguments as the user gave them."""
        classifies = self.first.classifies
        n_folds = N_FOLDS if self.cv is None else self.cv
        if SPLITTER.accepts(self.cv):
            folds = stated_folds(self.cv, given.X, read_labels(given.y), given.groups, classifies)
            log = log._replace(times=folds[log.sources])
            n_folds = None
        evidence = self.first.examine(log, splits=True, memorises=True)
        return evidence, partition(evidence, n_folds, classifies, rng)

    def _account(self, evidence: Evidence, split: Partition) -> dict[str, Any]:
        splitter = self.first.splitter
        if SPLITTER.accepts(self.cv):
            stated_by = "the last test set of cv, and a random sample", "cv= was passed"
            splitter = replace(splitter, stated_by=stated_by)
        held = np.isin(split.folds, split.validating)
        return splitter.account(evidence, Split(split.log, split.folds, split.in_time_order), held)

    def _tree_settings(self, n_rows: int) -> TreeSettings:
        rate = self.learning_rate
        if rate is None:
            (least, most), (usual_rows, power) = constants.TREE_RATES, constants.TREE_RATE_GROWTH
            rate = np.clip(least * (n_rows / usual_rows) ** power, least, most)
        return TreeSettings(float(rate), int(self.max_depth))


def _flatten(state: SupervisedState, sample: Sample) -> None:
    """Make a first stage that has found nothing predict the mean."""
    models, loss = state.models, state.target.loss
    Calibration(FLAT, np.zeros(len(models))).store(models)
    data = MemoryDataset(sample, state.encoding.space, loss)
    data.on_probe(match_means, models, loss, data.summary.means).store(models)


def _fold_solver(solver: Solver, state: SupervisedState) -> tuple[Solver, bool]:
    """Return a quicker way to a model like the fitted one, and whether it must stop early."""
    model, losses = state.models[0], np.array(state.history["validation_loss"])
    if not np.isfinite(losses).any():
        return solver, False
    if model.priors and model.priors.are_fixed and not model.dense_terms:
        return WeakPenaltySolver(**vars(solver)), True
    # The last epochs gain so little that the later stages cannot tell they are missing.
    near = losses <= np.nanmin(losses) + constants.FOLD_SLACK * abs(np.nanmin(losses))
    n_epochs = max(math.ceil(state.history["epoch"][near.argmax()]), constants.FOLD_EPOCHS)
    solver = replace(solver, max_epochs=min(n_epochs, solver.max_epochs or n_epochs))
    return solver, bool(model.dense_terms or not model.priors)


def _refit(
    spec: SupervisedSpecification,
    state: SupervisedState,
    sample: Sample,
    log: Log,
    tie: IdTie | None,
    train: np.ndarray,
    scored: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Fit the first stage afresh on the `train` rows, and score the `scored` ones.

    `log` tells what its hold-out must respect. Its X is each row's position in the sample.
    """
    solver, stops_early = _fold_solver(replace(spec.solver, n_threads=1), state)
    splitter = spec.splitter if stops_early else replace(spec.splitter, fraction=0)
    log = log._replace(weights=sample.full_weights).take(train)
    split = splitter.hold_out(log, spec.classifies, rng)
    weights = split.log.full_weights.astype(np.float32) if len(sample.weights) else sample.weights
    sample, upcoming = sample.take(split.log.X)._replace(weights=weights), take(sample.rows, scored)
    space = state.encoding.space
    outlook = Outlook(tie, upcoming=upcoming)
    data = MemoryDataset(sample, space, state.target.loss, split.folds == 1, outlook=outlook)
    models = spec.new_models(state.encoding, len(state.models), rng)
    models = solver.fit(models, data, Monitor(), rng).models
    rows = without_untrained_ids(upcoming, models[0].table, space)
    return np.array([model.scores(rows) for model in models])
