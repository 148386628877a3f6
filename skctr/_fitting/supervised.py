"""The steps of a classifier's or a regressor's `fit` and `partial_fit`."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import _constants as constants
from .._data.dataset import Dataset, MemoryDataset, Outlook
from .._data.log import Log
from .._encoding.encoding import Encoding
from .._input.table import warn_of_new_columns
from .._kernels.rows import Rows
from .._models.growth import grow
from .._models.model import Model
from .._solvers.calibration import validate
from .._solvers.solver import start_at_mean
from .._solvers.stochastic import StochasticSolver
from .._training.sample import Sample
from .arguments import (
    Given,
)
from .driver import Specification
from .preparation import Preparation
from .reporting import RawRows, Reporting, original_rows
from .state import SupervisedState
from .targets import (
    Target,
    check_negatives,
    follow_units,
)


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
class SupervisedSpecification(Preparation, Specification):
    has_scorer: bool = False  # the user has set `scoring`
    half_life: float | None = None

    # The steps of `driver.fit`, after `read`.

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
        outlook = training.outlook
        validation_sample = None
        scored = None
        if validation:
            validation_sample = self.validation_sample(validation, state)
            scored = validation.X, validation.y, validation.sample_weight
            account |= {"held_out": "X_val", "reason": "it was passed to fit"}
            outlook = outlook._replace(held_differ=True)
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
            outlook=outlook,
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
        state.age(len(log.y), self.half_life)

        data = MemoryDataset(
            sample, space, state.target.loss, novelty=problem.novelty, outlook=problem.outlook
        )
        train_loss = self.solver.partial_fit(models, data, state.n_epochs, rng)
        state.record_chunk(train_loss, validation_loss)

    # What both share: giving new values parameters, in a new state or in an earlier one.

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


def _was_false_start(earlier: SupervisedState, n_chunk_rows: int) -> bool:
    """Tell whether the rows before a chunk were so few that it is better to start again."""
    n_earlier_rows = earlier.models[0].table.n_rows
    return n_earlier_rows <= constants.FALSE_START * min(n_chunk_rows, constants.SETTLED_ROWS)
