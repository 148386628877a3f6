"""The steps of a classifier's or a regressor's fit, for rows in memory or anywhere else."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _constants as constants
from .._data.dataset import MAX_SCORES, Dataset, IdTie, MemoryDataset, Outlook
from .._data.digests import row_digests, scrambled
from .._data.evidence import Evidence, examine
from .._data.log import Log
from .._data.repeats import count_trials
from .._data.splitter import Splitter
from .._data.weighting import Weighting, rates_as_counts
from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder, fitted_encoder
from .._input.table import Table, read, warn_of_new_columns
from .._kernels.encoding.keys import distinct
from .._kernels.rows import Rows
from .._models.growth import grow
from .._models.model import Model
from .._solvers.calibration import validate
from .._solvers.solver import Solver, start_at_mean
from .._solvers.stochastic import StochasticSolver
from .._support.threads import lending_threads
from .._training.sample import Sample
from .arguments import (
    Given,
    locate_offset,
    read_groups,
    read_labels,
    read_sample_weight,
    take_offsets,
)
from .driver import Specification
from .reporting import RawRows, Reporting, original_rows
from .state import SupervisedState
from .targets import (
    Target,
    check_negatives,
    class_loss,
    class_numbers,
    class_weights_of,
    find_classes,
    follow_units,
    regression_loss,
    regression_targets,
)


class Training(NamedTuple):
    """The rows that a fit learns from."""

    log: Log
    held: np.ndarray  # a mask of the rows
    outlook: Outlook
    account: dict[str, Any]  # for `validation_`


class Problem(NamedTuple):
    """What `prepare` gives to `solve`."""

    data: Dataset
    scored: RawRows | None  # what the user's `scoring` sees


class Chunk(NamedTuple):
    """What `prepare_chunk` gives to `learn_chunk`."""

    log: Log
    sample: Sample
    novelty: float
    outlook: Outlook


@dataclass(frozen=True)
class SupervisedSpecification(Specification):
    name: str  # of the estimator, for messages
    classifies: bool
    loss: str
    class_weight: Any
    negative_rate: float
    offset: str | int | None
    splitter: Splitter
    encoder: FieldEncoder  # not fitted
    new_models: Callable[[Encoding, int, np.random.Generator], list[Model]]
    solver: Solver
    has_scorer: bool = False  # the user has set `scoring`
    half_life: float | None = None
    classes: np.ndarray | None = None  # see `with_classes`

    def with_classes(self, labels: Any, earlier: SupervisedState | None = None) -> Self:
        """Return the specification that reads the earlier classes, or those of these labels."""
        classes = earlier.target.classes if earlier else self._find_classes(labels)
        return replace(self, classes=classes)

    def _find_classes(self, y: Any) -> np.ndarray | None:
        if y is None:
            raise ValueError(f"{self.name} requires y to be passed, but the target y is None.")
        if not self.classifies:
            return None
        classes = find_classes(read_labels(y))
        if self.negative_rate != 1:
            check_negatives(classes, self.loss)
        if self.offset is not None and len(classes) > 2:
            raise ValueError("offset needs two classes.")
        return classes

    # The steps of `driver.fit`.

    def read(self, given: Given, earlier: SupervisedState | None = None) -> Log:
        if given.y is None:
            raise ValueError(f"{self.name} requires y to be passed, but the target y is None.")
        X = read(given.X)
        labels = read_labels(given.y)
        offsets = None
        if earlier:
            X, offsets = earlier.split_offsets(X, self.name)
        else:
            position = locate_offset(X, self.offset)
            if position is not None:
                X, offsets = take_offsets(X, position)
        n_rows = X.shape[0]
        if len(labels) != n_rows:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {n_rows} and {len(labels)}."
            )
        if self.classes is None:
            y = regression_targets(labels, self.loss)
        else:
            y = class_numbers(labels, self.classes)
        weights = read_sample_weight(given.sample_weight, n_rows)
        groups = read_groups(given.groups, n_rows)
        log = Log(X, y, weights, offsets, groups, sources=np.arange(n_rows))
        kept = log.full_weights > 0
        if isinstance(self.class_weight, dict):
            kept &= self._class_weights(log)[y] > 0
        if not kept.any():
            raise ValueError("class_weight leaves no rows to learn from.")
        return log if kept.all() else log.take(np.flatnonzero(kept))

    def prepare(
        self,
        given: Given,
        log: Log,
        validation: Given | None,
        earlier: SupervisedState | None,
        rng: np.random.Generator,
    ) -> tuple[SupervisedState, Problem]:
        if self.classifies and not earlier and not np.ptp(log.y):
            raise ValueError("The weights leave only one class; a classifier needs two.")
        evidence = self.examine(log, splits=bool(self.splitter.fraction))
        training = self.hold_out(evidence, rng)
        log = training.log
        held = training.held
        state, sample = self._encode(given.X, log, earlier, rng, train=np.flatnonzero(~held))
        novelty, state.sketch = state.sketch.observe(evidence.patterns, evidence.log.y)

        account = training.account
        validation_sample = None
        scored = None
        if validation:
            validation_sample = self.validation_sample(validation, state)
            scored = validation.X, validation.y, validation.sample_weight
            account |= {"held_out": "X_val", "reason": "it was passed to fit"}
        elif self.has_scorer and held.any():
            scored = original_rows(given.X, log.take(np.flatnonzero(held)), self.classes)
        state.validation = account
        data = MemoryDataset(
            sample,
            state.encoding.space,
            state.target.loss,
            held=held,
            validation=validation_sample,
            novelty=novelty,
            outlook=training.outlook,
        )
        return state, Problem(data, scored)

    def solve(
        self,
        state: SupervisedState,
        problem: Problem,
        reporting: Reporting,
        rng: np.random.Generator,
    ) -> SupervisedState:
        monitor = reporting.monitor(state, problem.scored)
        state.validation = state.validation | {"evidence": problem.data.summary.total_weight}
        result = self.solver.fit(state.models, problem.data, monitor, rng)
        state.models = result.models
        state.history = result.history
        state.n_epochs = result.n_epochs
        return state

    # The steps of `driver.partial_fit`, after `read`.

    def prepare_chunk(
        self, given: Given, log: Log, earlier: SupervisedState | None, rng: np.random.Generator
    ) -> tuple[SupervisedState, Chunk]:
        evidence = self.examine(log, splits=False)
        # The splitter's fraction is 0, so this holds nothing out. It still cuts up heavy rows.
        training = self.hold_out(evidence, rng)
        log = training.log
        if earlier and _was_false_start(earlier, len(log.y)):
            state, sample = self._start_again(given.X, log, earlier, rng)
        else:
            state, sample = self._encode(given.X, log, earlier, rng, train=None)
        novelty, state.sketch = state.sketch.observe(evidence.patterns, evidence.log.y)
        return state, Chunk(log, sample, novelty, training.outlook)

    def learn_chunk(self, state: SupervisedState, problem: Chunk, rng: np.random.Generator) -> None:
        assert isinstance(self.solver, StochasticSolver)
        log = problem.log
        sample = problem.sample
        models = state.models
        space = state.encoding.space

        # Progressive validation: the chunk is scored before it is learned from.
        loss = state.target.loss
        start_at_mean(models, MemoryDataset(sample, space, loss))
        evaluation, _ = validate(sample, models, loss, prior=None, n_threads=self.solver.n_threads)
        validation_loss = loss.reported(evaluation.loss)

        # A regressor's units may change here, and with them its loss and the sample's offsets.
        state.target = follow_units(state.target, models, log, sample)
        sample = sample._replace(offsets=state.target.sample_offsets(log))
        if self.half_life is not None:
            state.forget(0.5 ** (len(log.y) / self.half_life))

        data = MemoryDataset(
            sample, space, state.target.loss, novelty=problem.novelty, outlook=problem.outlook
        )
        train_loss = self.solver.partial_fit(models, data, state.n_epochs, rng)
        state.record_chunk(train_loss, validation_loss)

    # The parts of those steps. Dask runs some of them on each worker's rows.

    def _class_weights(self, log: Log) -> Any:
        if self.classes is None or self.class_weight is None:
            return None
        totals = np.bincount(log.y, log.weights, len(self.classes))
        return class_weights_of(self.class_weight, self.classes, totals)

    def examine(self, log: Log, splits: bool, memorises: bool = False) -> Evidence:
        """Merge identical rows, and find what any split must respect."""
        with lending_threads(self.solver.n_threads):
            if self._holds_click_rates(log):
                log = rates_as_counts(log)
            if not splits and self.splitter.time in ("auto", None):
                return examine(log, self.classifies)
            return self.splitter.examine(log, self.classifies, memorises)

    def _holds_click_rates(self, log: Log) -> bool:
        """Tell rates of several impressions each from soft labels."""
        if self.classifies or self.loss != "log_loss" or np.isin(log.y, (0, 1)).all():
            return False
        if self.solver.is_full_batch:
            return False
        n_distinct = len(distinct(row_digests(log.X) + scrambled(log.y, -1))[1])
        return bool(log.full_weights.sum() > 2 * n_distinct)

    def hold_out(self, evidence: Evidence, rng: np.random.Generator) -> Training:
        """Choose the rows to hold out, and gather the cells."""
        log = evidence.log
        if self.solver.is_full_batch:  # it takes a heavy row in one step
            log = log._replace(trials=None)
        n_scores = int(log.y.max()) + 1 if self.classifies else 1
        max_rows = min(self.splitter.max_rows, MAX_SCORES // n_scores)
        split = replace(self.splitter, max_rows=max_rows).hold_out(log, self.classifies, rng)
        held = split.folds == 1
        account = self.splitter.account(evidence, split, held)
        if not self.splitter.fraction:
            account["reason"] = "early stopping is off"
        held_differ = split.in_time_order or evidence.has_stated_groups
        outlook = Outlook(self.id_tie(evidence), held_differ=held_differ)
        return Training(evidence.with_cells(split.log), held, outlook, account)

    def id_tie(self, evidence: Evidence) -> IdTie | None:
        """Return the tie among the rows, if one column is its key and priors are learned."""
        tie = evidence.tie
        if not tie or not tie.is_id or not self.solver.learns_priors:
            return None
        strength = tie.strength * tie.turnover
        return IdTie(tie.columns, strength, tie.correlation, evidence.design_effect)

    def target(self, log: Log) -> Target:
        classes = self.classes
        n_classes = 0 if classes is None else len(classes)
        loss = class_loss(self.loss, n_classes) if n_classes else regression_loss(self.loss, log)
        if self.solver.is_full_batch:
            return Target(loss, classes).at_negative_rate(self.negative_rate)
        by_class = n_classes > 0 and self.loss == "log_loss" and self.solver.learns_priors
        weighting = Weighting.of(log, self._class_weights(log), n_classes, by_class)
        return Target(loss, classes, weighting).at_negative_rate(self.negative_rate)

    def plan(
        self, log: Log, target: Target, train: np.ndarray | None, streaming: bool = False
    ) -> Encoding:
        """Decide how to read each column, from the labels of the `train` rows alone."""
        return Encoding.plan(
            self.encoder.get_params(),
            log.X,
            log.y,
            n_classes=target.loss.n_classes,
            rows=train,
            streaming=streaming,
            n_threads=self.solver.n_threads,
        )

    def start(
        self, X: Any, encoding: Encoding, target: Target, rng: np.random.Generator
    ) -> SupervisedState:
        """Return the state of untrained models over a filled encoding. `X` gives the columns."""
        X = read(X)
        return SupervisedState(
            encoder=fitted_encoder(self.encoder, encoding),
            models=self.new_models(encoding, target.loss.n_models, rng),
            n_columns=X.shape[1],
            column_names=X.names if isinstance(X, Table) and X.named else None,
            seed=0,
            target=target,
            offset=locate_offset(X, self.offset),
        )

    def _encode(
        self,
        X: Any,
        log: Log,
        earlier: SupervisedState | None,
        rng: np.random.Generator,
        train: np.ndarray | None,
    ) -> tuple[SupervisedState, Sample]:
        """Encode the log, and give its new values parameters in a new state or in the earlier one.

        `train` are the rows that are not held out, or None for a chunk of a stream.
        """
        if earlier is None:
            target = self.target(log)
            encoding = self.plan(log, target, train, streaming=train is None)
            rows = self._admit(log, train, encoding, target, models=[])
            state = self.start(X, encoding, target, rng)
        else:
            state = earlier
            warn_of_new_columns(X, state.column_names)
            if self.classes is not None and self.negative_rate != 1:
                check_negatives(self.classes, self.loss)
            rows = self._admit(log, train, state.encoding, state.target, state.models)
            state.target = state.target.at_negative_rate(self.negative_rate)
            target = self._follow_weights(state, log)
        state.background = state.background.observe(rows, log.weights, log.offsets)
        return state, self.sample(rows, log, target)

    def _admit(
        self,
        log: Log,
        train: np.ndarray | None,
        encoding: Encoding,
        target: Target,
        models: list[Model],
    ) -> Rows:
        """Add the log's values to the vocabulary, grow the models to match, and return its rows."""
        with encoding.transaction():  # the vocabulary must never outgrow the tables
            rows, admitted = encoding.update(
                log.X,
                log.y,
                n_classes=target.loss.n_classes,
                rows=train,
                streaming=train is None,
                fields=self.encoder.fields,
                n_threads=self.solver.n_threads,
            )
            for model in models:
                grow(model, encoding.space, admitted)
        return rows

    def _start_again(
        self, X: Any, log: Log, earlier: SupervisedState, rng: np.random.Generator
    ) -> tuple[SupervisedState, Sample]:
        """Plan the model anew from this chunk. Only the history and the columns of `X` remain."""
        warn_of_new_columns(X, earlier.column_names)
        without_offset = replace(self, offset=None)  # `log.X` has lost that column already
        fresh, sample = without_offset._encode(log.X, log, earlier=None, rng=rng, train=None)
        state = replace(
            earlier,
            encoder=fresh.encoder,
            models=fresh.models,
            target=fresh.target,
            background=fresh.background,
            sketch=fresh.sketch,
        )
        return state, sample

    def _follow_weights(self, state: SupervisedState, log: Log) -> Target:
        """Let later rows correct the unit of weight, and return the target for learning them."""
        target = state.target
        if self.solver.is_full_batch:
            return target
        kept, applied = target.weighting.following(
            log,
            self._class_weights(log),
            target.loss.n_classes,
            state.models[0].table.total_weight,
        )
        state.target = replace(target, weighting=kept)
        return replace(target, weighting=applied)

    def sample(self, rows: Rows, log: Log, target: Target) -> Sample:
        return target.sample(rows, log, self._class_weights(log))

    def validation_sample(self, given: Given, state: SupervisedState) -> Sample:
        log = self.read(given, state)
        rows = state.encoding.encode(log.X, n_threads=self.solver.n_threads)
        sample = self.sample(rows, log, state.target)
        if not len(sample.weights):
            return sample
        # These weights may be on another scale than the training rows', so they are rescaled.
        n_trials = count_trials(log._replace(weights=sample.full_weights), self.classifies)
        return sample._replace(weights=sample.weights * np.float32(n_trials / sample.weights.sum()))


def _was_false_start(earlier: SupervisedState, n_chunk_rows: int) -> bool:
    """Tell whether the rows before a chunk were so few that it is better to start again."""
    n_earlier_rows = earlier.models[0].table.n_rows
    return n_earlier_rows <= constants.FALSE_START * min(n_chunk_rows, constants.SETTLED_ROWS)
