"""What classifiers and regressors share: from raw `X` and `y` to a fit, and to scores."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring

from .._data.dataset import MemoryDataset
from .._data.log import Log
from .._data.repeats import count_trials
from .._data.splitter import Splitter
from .._encoding.export import encode_in_graph, graph_inputs
from .._input.table import read
from .._kernels.rows import Rows, join_to_each
from .._models.model import Model
from .._onnx.graph import Graph, Node, concatenate
from .._solvers.batch import BatchSolver
from .._solvers.bayes import BayesianSolver
from .._solvers.calibration import validate
from .._solvers.l2 import L2Solver
from .._solvers.networks import NetworkSolver
from .._solvers.progress import Monitor
from .._solvers.solver import NetworkSettings, Solver, start_at_mean
from .._solvers.stochastic import StochasticSolver
from .._support.documents import Document
from .._support.memory import check_memory
from .._support.validation import require
from .._training.sample import Sample
from .arguments import take_offsets
from .base import Estimator
from .monitoring import original_rows, reporting
from .score import Score
from .specification import Specification, split_offsets
from .state import SupervisedState

BATCH_SOLVERS = ("lbfgs", "trust-region")


def stated(value: Any, kind: type = float) -> Any:
    return None if value == "auto" else kind(value)


class Supervised(Estimator):
    _state_type = SupervisedState
    alpha: float | str
    loss: str
    offset: str | int | None
    scoring: Any
    solver: str
    time: str | int | None
    validation_split: str

    def _outputs(self, scores: np.ndarray) -> np.ndarray:
        """Turn whole scores of shape (n_models, n_rows) into what the user sees."""
        raise NotImplementedError

    def _outputs_to_graph(self, scores: Node) -> None:
        """Add the outputs to the graph of whole scores of shape (n_rows, n_models)."""
        raise NotImplementedError

    def _network_settings(self) -> NetworkSettings | None:
        return None

    def _solver(self) -> Solver:
        kind: type[Solver] = L2Solver
        if self.solver in BATCH_SOLVERS:
            kind = BatchSolver
        elif self.alpha == "auto" and self.loss != "hinge" and self.solver != "sgd":
            kind = NetworkSolver if self._network_settings() else BayesianSolver
        network, l1 = self._network_settings(), stated(getattr(self, "l1", 0))
        return kind(
            optimiser="adagrad" if network else self.solver,
            learning_rate=None if network else stated(self.learning_rate),
            alpha=stated(self.alpha),
            l1=float(self.solver == "ftrl") if l1 is None else l1,
            max_epochs=stated(self.max_iter, int),
            tol=self.tol,
            patience=self.n_iter_no_change,
            can_stop=self.early_stopping is not False,
            n_threads=self._n_threads,
            network=network,
        )

    def _specification(self, holds_out: bool = True) -> Specification:
        holds_out &= bool(self.early_stopping) and self.solver not in BATCH_SOLVERS
        encoder, fraction = self._new_encoder(), self.validation_fraction if holds_out else 0.0
        return Specification(
            type(self).__name__,
            is_classifier(self),
            self.loss,
            getattr(self, "class_weight", None),
            getattr(self, "negative_rate", 1.0),
            self.offset,
            Splitter(encoder.get_params(), fraction, self.validation_split, self.time),
            encoder,
            self._new_models,
            self._solver(),
        )

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        callback: Callable[..., object] | None = None,
    ) -> Self:
        """Fit the encoder and the model. If that fails or is interrupted, nothing changes.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_samples, n_columns)
            Raw rows: pandas, polars and Arrow frames need no preprocessing.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters. A whole weight is the same as repeating the row.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group, such as a user, are all held out or all trained on.
        X_val, y_val, sample_weight_val : default=None
            Rows to stop early on, in place of rows held out of `X`. They are never trained on.
        callback : callable, default=None
            Called with a `Checkpoint` at each check. A true result ends the fit, which keeps the
            best parameters so far.

        Returns
        -------
        self : estimator
        """
        # Check the arguments and, in `_warm_state`, the parameters.
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass both X_val and y_val, or neither.")
        state, spec = self._warm_state(), self._specification(holds_out=X_val is None)
        classes = state.target.classes if state else spec.classes(y)
        rng, seed = self._generator(state)
        log = spec.read(X, y, sample_weight, groups, classes, state)
        if not state and classes is not None and not np.ptp(log.y):
            raise ValueError("The weights leave only one class; a classifier needs two.")

        # Split.
        evidence = spec.examine(log, splits=bool(spec.splitter.fraction))
        log, held, outlook, account = spec.prepare(evidence, rng)

        # Encode.
        state, sample = spec.encode(X, log, classes, state, np.flatnonzero(~held), rng)
        novelty, state.sketch = state.sketch.observe(evidence.patterns, evidence.log.y)
        validation, scored = None, None
        if X_val is not None:
            validation_log = spec.read(X_val, y_val, sample_weight_val, None, classes, state)
            validation = _validation_sample(validation_log, spec, state)
            scored = X_val, y_val, sample_weight_val
            account |= {"held_out": "X_val", "reason": "it was passed to fit"}
        elif self.scoring is not None and held.any():
            scored = original_rows(X, log.take(np.flatnonzero(held)), classes)

        # Solve.
        space, loss = state.encoding.space, state.target.loss
        data = MemoryDataset(sample, space, loss, held, validation, novelty, outlook)
        monitor = monitor_of(self, state, scored, callback)
        state.models, state.history, state.n_epochs = spec.solver.fit(
            state.models, data, monitor, rng
        )

        # Store.
        state.seed = seed
        state.validation = account | {"evidence": data.summary.total_weight}
        return self._store(state)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: np.ndarray | None) -> Self:
        """`classes` are those of the first chunk."""
        with self._lock.writing():
            state, spec = self._state_to_train(), self._specification(holds_out=False)
            assert isinstance(spec.solver, StochasticSolver)
            classes = state.target.classes if state else classes
            X, (rng, seed) = read(X), self._generator(state)
            log = spec.read(X, y, sample_weight, None, classes, state)
            evidence = spec.examine(log, splits=False)
            log, _, outlook, _ = spec.prepare(evidence, rng)
            state, sample = spec.encode_chunk(X, log, classes, state, rng)
            novelty, state.sketch = state.sketch.observe(evidence.patterns, evidence.log.y)

            loss, space = state.target.loss, state.encoding.space
            start_at_mean(state.models, MemoryDataset(sample, space, loss))
            before, _ = validate(sample, state.models, loss, None, self._n_threads)
            self._follow_targets(state, log, sample)
            if self.half_life is not None:
                state.forget(0.5 ** (len(log.y) / self.half_life))
            sample = sample._replace(offsets=state.target.sample_offsets(log))
            data = MemoryDataset(sample, space, state.target.loss, novelty=novelty, outlook=outlook)
            state.record_chunk(
                spec.solver.update(state.models, data, rng), loss.reported(before.loss)
            )
            state.seed, self.state_ = seed, state
        return self

    def _follow_targets(self, state: SupervisedState, log: Log, sample: Sample) -> None:
        """Let a chunk correct what a small first chunk suggested about the targets."""

    def _scores(self, X: Any) -> np.ndarray:
        with self._lock.reading():
            state, n_threads = self._state, self._n_threads
            X, offsets = split_offsets(X, state, type(self).__name__)
            if len(state.models) > 2:
                check_memory(32 * len(state.models) * X.shape[0], "Pass fewer rows.", "Predicting")

            def score(rows: Rows, n_threads: int) -> np.ndarray:
                rows = state.encoding.add_crosses(rows)
                return np.array([model.scores(rows, n_threads) for model in state.models])

            scores = state.encoding.map(score, X, n_threads)
            return self._outputs(state.target.scores(scores, offsets))

    def __skctr_load__(self, state: Document) -> None:
        super().__skctr_load__(state)
        require((self.state_.target.classes is not None) == is_classifier(self), "classes")
        if (target := self.state_.target).negative_rate is None:  # an older file does not say
            self.state_.target = target.at_negative_rate(getattr(self, "negative_rate", 1.0))

    def __skctr_scores__(self) -> list[Score]:
        state = self._state
        read = partial(split_offsets, state=state, owner=type(self).__name__)
        (unit, origin), name = state.target.loss.score_units, state.offset_name or ""
        origins = origin + state.target.scores(np.zeros((len(state.models), 1)), None)[:, 0]
        origins += np.log(getattr(self, "negative_rate", 1))
        return [
            Score(state.encoding, model, state.background, read, unit, origins[at], name, at)
            for at, model in enumerate(state.models)
        ]

    def __skctr_graph__(self, graph: Graph) -> None:
        state = self._state
        rows = encode_in_graph(state.encoding, graph)
        scores = concatenate([model.to_graph(rows) for model in state.models], 1)
        self._outputs_to_graph(state.target.scores_to_graph(scores, state.offset_name))

    def __skctr_feed__(self, X: Any) -> dict[str, np.ndarray]:
        state = self._state
        X, offsets = split_offsets(X, state, type(self).__name__)
        return graph_inputs(state.encoding, X) | (
            {} if offsets is None else {state.offset_name: offsets}
        )

    def score_candidates(self, context: Any, candidates: Any) -> np.ndarray:
        """Score one request against many candidates, working out the shared columns once.

        Parameters
        ----------
        context : dict, Series or frame of one row
            The columns that the candidates share.
        candidates : DataFrame or dict of arrays
            The other columns, with a row for each candidate.

        Returns
        -------
        scores : ndarray
            What `decision_function`, or a regressor's `predict`, gives for the joined rows.
        """
        with self._lock.reading():
            state = self._state
            encoding, models = state.encoding, state.models
            shared, own = encoding.encode_request(context, candidates)
            if encoding.space.crosses or models[0].dense_terms:
                rows = encoding.add_crosses(join_to_each(shared, own))
                raw = [model.raw_scores(rows, self._n_threads) for model in models]
            else:
                raw = [
                    model.row_term.candidate_scores(model.table, shared, own) for model in models
                ]
            scores = np.array(list(map(Model.calibrated, models, raw)))
            return self._outputs(
                state.target.scores(scores, request_offsets(state, context, candidates))
            )


def request_offsets(state: SupervisedState, context: Any, candidates: Any) -> np.ndarray | None:
    if state.offset is None:
        return None
    name = (state.column_names or [])[state.offset]
    for side in candidates, context:
        if name in getattr(side, "column_names", getattr(side, "columns", side)):
            return take_offsets(read(np.reshape(np.asarray(side[name]), (-1, 1))), 0)[1]
    raise ValueError(f"Neither the context nor the candidates have the offset, {name!r}.")


def _validation_sample(log: Log, spec: Specification, state: SupervisedState) -> Any:
    rows = state.encoding.encode(log.X, n_threads=spec.solver.n_threads)
    sample = spec.sample(rows, log, state.target)
    if not len(sample.weights):
        return sample
    # Their scale may be another than the training rows', so they get a unit of their own.
    n_trials = count_trials(log._replace(weights=sample.full_weights), spec.classifies)
    return sample._replace(weights=sample.weights * np.float32(n_trials / sample.weights.sum()))


def specification_of(estimator: Supervised) -> Specification:
    """Check an estimator's parameters, and return what they ask for."""
    estimator = clone(estimator)
    estimator._check_parameters()
    return estimator._specification()


def with_state(estimator: Estimator, state: Any) -> Any:
    """Return a fitted estimator with these parameters and this state."""
    estimator._check_parameters()
    return estimator._with_state(state)


def monitor_of(
    estimator: Supervised,
    state: SupervisedState,
    validation: tuple[Any, np.ndarray, np.ndarray | None] | None,
    callback: Callable[..., object] | None,
) -> Monitor:
    """Return how a fit reports to its caller. `scoring` sees the `validation` X, y and weights."""
    monitor = reporting(estimator, state, callback)
    if estimator.scoring in (None, "loss") or validation is None:
        return monitor
    scorer, (X, y, weights) = check_scoring(estimator, estimator.scoring), validation
    options = {} if weights is None else {"sample_weight": weights}

    def score(models: list[Model]) -> float:
        return scorer(estimator._with_state(replace(state, models=models)), X, y, **options)

    return replace(monitor, scorer=score)
