"""What CTRBoost's classifier and regressor share: a first stage, and corrections of its scores."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_classifier
from tqdm import tqdm

from .. import _constants as constants
from .._boosting.ensemble import Ensemble
from .._boosting.first_stage import FLAT
from .._boosting.fitting import LaterFit
from .._boosting.folds import LEAST_FOLDS, N_FOLDS, SPLITTER, Partition, partition, stated_folds
from .._boosting.graph import correct
from .._boosting.rare import FullVocabulary
from .._boosting.trees import MOST_DEPTH, TreeSettings
from .._data.dataset import IdTie, MemoryDataset, Outlook
from .._data.evidence import Evidence
from .._data.log import Log
from .._data.split import Split
from .._encoding.export import encode_in_graph
from .._kernels.rows import join_to_each, take
from .._onnx.graph import Graph, concatenate
from .._solvers.bayes import WeakPenaltySolver
from .._solvers.calibration import Calibration, match_means
from .._solvers.new_ids import without_untrained_ids
from .._solvers.progress import Monitor
from .._solvers.solver import Solver
from .._support.documents import Document
from .._support.threads import ThreadPool
from .._support.validation import NONE, Rule, integer, require
from .._training.sample import Sample
from .arguments import read_labels
from .base import Estimator
from .boosted_state import BoostedScore, BoostedState, corrected_scores
from .score import Score
from .specification import Specification, split_offsets
from .state import SupervisedState
from .supervised import Supervised, request_offsets, specification_of

LEAST_ROWS = 60  # with fewer, no gain could be told from chance
_PASSED_ON = "loss", "class_weight", "negative_rate", "offset", "time", "encoder", "fields"


class Boosted(Estimator):
    _state_type: ClassVar[Any] = BoostedState
    _default: ClassVar[type[Supervised]]
    _rules: ClassVar[dict[str, Rule]] = {
        "max_crosses": integer(0, 1000),
        "max_trees": integer(0),
        "max_depth": integer(1, MOST_DEPTH),
        "cv": NONE | integer(LEAST_FOLDS, 100) | SPLITTER,
    }
    estimator: Any
    cv: Any
    max_crosses: int
    max_trees: int
    max_depth: int

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `estimator__...` works even while `estimator` is None."""
        nested = any(name.startswith("estimator__") for name in params)
        if nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = self._default()
        return super().set_params(**params)

    def _first_stage(self, rng: np.random.Generator) -> Any:
        """Return a clone of `estimator`, with the parameters that it shares with this one."""
        first = self._default() if self.estimator is None else self.estimator
        if not isinstance(first, Supervised) or is_classifier(first) != is_classifier(self):
            raise ValueError(
                f"estimator of {type(self).__name__} must be None or another skctr model of its "
                f"kind, such as {self._default.__name__}(); got {first!r}."
            )
        first, defaults = clone(first), vars(type(self)())
        for name in (*_PASSED_ON, "n_jobs", "verbose"):
            if name in defaults and repr(getattr(self, name)) != repr(defaults[name]):
                first.set_params(**{name: clone(getattr(self, name), safe=False)})
        if is_classifier(first) and first.loss != "log_loss":
            raise ValueError(f"{type(self).__name__} needs an estimator with loss='log_loss'.")
        seed = int(rng.integers(2**31))
        return first.set_params(random_state=seed) if first.random_state is None else first

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the stages in turn. If that fails or is interrupted, nothing changes.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_samples, n_columns)
            Raw rows: pandas, polars and Arrow frames need no preprocessing.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters. A whole weight is the same as repeating the row.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group, such as a user, stay in one fold. It is passed on to `cv`.

        Returns
        -------
        self : estimator
        """
        self._check_parameters()
        rng, _ = self._generator(None)
        first = self._first_stage(rng).fit(X, y, sample_weight, groups=groups)
        spec, state = specification_of(first), first.state_
        log = spec.read(X, y, sample_weight, groups, state.target.classes, state)
        evidence, split = self._partition(spec, log, X, y, groups, rng)
        if len(split.folds) < LEAST_ROWS or split.folds.max() + 1 < LEAST_FOLDS:
            later = Ensemble.empty(state.encoding)
            return self._store(BoostedState(first, later, {}, state.validation))
        n_threads, log = self._n_threads, evidence.with_cells(split.log)
        tie = spec.id_tie(evidence)
        vocabulary = FullVocabulary.of(state.encoding, log.X)
        rows = vocabulary.encode(log.X, n_threads)
        sample = spec.sample(vocabulary.first_rows(rows), log, state.target)
        whole_groups = evidence.whole_groups[evidence.of_rows[split.log.X]]
        unsplit = split.log._replace(X=np.arange(len(log.y)), groups=whole_groups)
        refit = partial(_refit, spec, state, sample, unsplit, tie)
        trees = self._tree_settings(len(log.y))
        with ThreadPool(n_threads) as threads, tqdm(disable=not self.verbose) as bar:
            fit = LaterFit(self.max_crosses, self.max_trees, trees, rng, threads, bar)
            informative, later, losses = fit.run(
                vocabulary, rows, sample, state.target.loss, split, log.full_trials, refit
            )
        if not informative:
            Calibration(FLAT, np.zeros(len(state.models))).store(state.models)
            data = MemoryDataset(sample, state.encoding.space, loss := state.target.loss)
            data.on_probe(match_means, state.models, loss, data.summary.means).store(state.models)
        held = np.isin(split.folds, split.validating)
        found = Split(split.log, split.folds, split.in_time_order)
        splitter = spec.splitter
        if SPLITTER.accepts(self.cv):
            stated_by = "the last test set of cv, and a random sample", "cv= was passed"
            splitter = replace(splitter, stated_by=stated_by)
        validation = state.validation | splitter.account(evidence, found, held)
        return self._store(BoostedState(first, later, losses, validation))

    def _partition(
        self,
        spec: Specification,
        log: Log,
        X: Any,
        y: Any,
        groups: Any,
        rng: np.random.Generator,
    ) -> tuple[Evidence, Partition]:
        """Return the folds that `cv` asks for. It is shown the arguments as the user gave them."""
        n_folds = N_FOLDS if self.cv is None else self.cv
        if SPLITTER.accepts(self.cv):
            folds = stated_folds(self.cv, X, read_labels(y), groups, spec.classifies)
            log, n_folds = log._replace(times=folds[log.sources]), None
        evidence = spec.examine(log, splits=True, memorises=True)
        return evidence, partition(evidence, n_folds, spec.classifies, rng)

    def _tree_settings(self, n_rows: int) -> TreeSettings:
        rate = self.learning_rate
        if rate == "auto":
            (least, most), (usual_rows, power) = constants.TREE_RATES, constants.TREE_RATE_GROWTH
            rate = np.clip(least * (n_rows / usual_rows) ** power, least, most)
        return TreeSettings(float(rate), int(self.max_depth))

    def _scores(self, X: Any) -> np.ndarray:
        state = self._state
        X, offsets = split_offsets(X, state.first.state_, type(self).__name__)
        score = partial(corrected_scores, state.first.state_, state.later)
        scores = state.later.vocabulary.full.map(score, X, self._n_threads)
        return state.first._outputs(state.target.scores(scores, offsets))

    def score_candidates(self, context: Any, candidates: Any) -> np.ndarray:
        state, first = self._state, self._state.first.state_
        rows = join_to_each(*state.later.vocabulary.full.encode_request(context, candidates))
        scores = corrected_scores(first, state.later, rows, self._n_threads)
        offsets = request_offsets(first, context, candidates)
        return state.first._outputs(state.target.scores(scores, offsets))

    score_candidates.__doc__ = Supervised.score_candidates.__doc__

    def __skctr_load__(self, state: Document) -> None:
        super().__skctr_load__(state)
        require(is_classifier(self.estimator_) == is_classifier(self), "first stage")

    def __skctr_scores__(self) -> list[Score]:
        first, later = self._state.first, self._state.later
        background = self._state.background or first.state_.background
        own = {"first": first.state_, "later": later, "background": background}
        return [BoostedScore(**vars(score) | own) for score in first.__skctr_scores__()]

    def __skctr_graph__(self, graph: Graph) -> None:
        first, later = self._state.first, self._state.later
        rows, state = encode_in_graph(first.state_.encoding, graph), first.state_
        scores = [model.to_graph(rows) for model in state.models]
        scores = correct(later, scores, later.vocabulary.full.to_graph(graph))
        first._outputs_to_graph(
            state.target.scores_to_graph(concatenate(scores, 1), state.offset_name)
        )

    def __skctr_feed__(self, X: Any) -> dict[str, np.ndarray]:
        return self._state.first.__skctr_feed__(X)

    @property
    def estimator_(self) -> Any:
        return self._state.first

    @property
    def crosses_(self) -> dict[tuple[str, ...], float]:
        return self._state.later.crosses()

    @property
    def n_trees_(self) -> int:
        return sum(len(own.trees) for own in self._state.later.corrections)

    @property
    def validation_losses_(self) -> dict[str, float]:
        return self._state.validation_losses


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
    spec: Specification,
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
