"""The steps of a classifier's or a regressor's fit, for rows in memory or anywhere else."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import _constants as constants
from .._data.dataset import MAX_SCORES, IdTie, Outlook
from .._data.digests import row_digests, scrambled
from .._data.evidence import Evidence, examine
from .._data.log import Log
from .._data.splitter import Splitter
from .._data.weighting import Weighting, rates_as_counts
from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder, fitted_encoder
from .._input.table import Table, locate, read, warn_of_new_columns
from .._kernels.encoding.keys import distinct
from .._kernels.rows import Rows
from .._models.growth import grow
from .._models.model import Model
from .._solvers.batch import BatchSolver
from .._solvers.bayes import BayesianSolver
from .._solvers.solver import Solver
from .._support.threads import lending_threads
from .._training.sample import Sample
from .arguments import locate_offset, read_groups, read_labels, read_sample_weight, take_offsets
from .state import SupervisedState
from .targets import (
    Target,
    check_negatives,
    class_loss,
    class_numbers,
    class_weights_of,
    find_classes,
    regression_loss,
    regression_targets,
)


class Prepared(NamedTuple):
    """The rows that a fit learns from."""

    log: Log
    held: np.ndarray  # a mask of the rows
    outlook: Outlook
    account: dict[str, Any]  # for `validation_`


@dataclass(frozen=True)
class Specification:
    """What an estimator's parameters ask for."""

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

    def classes(self, y: Any) -> np.ndarray | None:
        """Return the classes among some labels, or None for a regressor."""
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

    def read(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        classes: np.ndarray | None,
        state: SupervisedState | None = None,
    ) -> Log:
        """Check the arguments of a fit, and leave out the rows that weigh nothing."""
        if y is None:
            raise ValueError(f"{self.name} requires y to be passed, but the target y is None.")
        X, y, offsets = read(X), read_labels(y), None
        if state:
            X, offsets = split_offsets(X, state, self.name)
        elif (position := locate_offset(X, self.offset)) is not None:
            X, offsets = take_offsets(X, position)
        if len(y) != (n_rows := X.shape[0]):
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)}."
            )
        y = regression_targets(y, self.loss) if classes is None else class_numbers(y, classes)
        weights = read_sample_weight(sample_weight, n_rows)
        log = Log(X, y, weights, offsets, read_groups(groups, n_rows), np.arange(n_rows))
        kept = log.full_weights > 0
        if classes is not None and isinstance(self.class_weight, dict):
            kept &= self.class_weights(log, classes)[y] > 0
        if not kept.any():
            raise ValueError("class_weight leaves no rows to learn from.")
        return log if kept.all() else log.take(np.flatnonzero(kept))

    def class_weights(self, log: Log, classes: np.ndarray | None) -> Any:
        if classes is None or self.class_weight is None:
            return None
        totals = np.bincount(log.y, log.weights, len(classes))
        return class_weights_of(self.class_weight, classes, totals)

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
        if isinstance(self.solver, BatchSolver):
            return False
        n_distinct = len(distinct(row_digests(log.X) + scrambled(log.y, -1))[1])
        return bool(log.full_weights.sum() > 2 * n_distinct)

    def prepare(self, evidence: Evidence, rng: np.random.Generator) -> Prepared:
        """Choose the rows to hold out, and gather the cells."""
        log = evidence.log
        if isinstance(self.solver, BatchSolver):  # it takes a heavy row in one step
            log = log._replace(trials=None)
        n_scores = int(log.y.max()) + 1 if self.classifies else 1
        max_rows = min(self.splitter.max_rows, MAX_SCORES // n_scores)
        split = replace(self.splitter, max_rows=max_rows).hold_out(log, self.classifies, rng)
        held = split.folds == 1
        account = self.splitter.account(evidence, split, held)
        if not self.splitter.fraction:
            account["reason"] = "early stopping is off"
        held_differ = split.in_time_order or evidence.has_stated_groups
        outlook = Outlook(self.id_tie(evidence), held_differ)
        return Prepared(evidence.with_cells(split.log), held, outlook, account)

    def id_tie(self, evidence: Evidence) -> IdTie | None:
        """Return the tie among the rows, if one column is its key and priors are learned."""
        tie = evidence.tie
        if not tie or not tie.is_id or not isinstance(self.solver, BayesianSolver):
            return None
        strength = tie.strength * tie.turnover
        return IdTie(tie.columns, strength, tie.correlation, evidence.design_effect)

    def target(self, log: Log, classes: np.ndarray | None) -> Target:
        n_classes = 0 if classes is None else len(classes)
        loss = class_loss(self.loss, n_classes) if n_classes else regression_loss(self.loss, log)
        if isinstance(self.solver, BatchSolver):
            return Target(loss, classes).at_negative_rate(self.negative_rate)
        by_class = bool(n_classes) and self.loss == "log_loss"
        by_class &= isinstance(self.solver, BayesianSolver)
        weighting = Weighting.of(log, self.class_weights(log, classes), n_classes, by_class)
        return Target(loss, classes, weighting).at_negative_rate(self.negative_rate)

    def plan(
        self, log: Log, target: Target, train: np.ndarray | None, streaming: bool = False
    ) -> Encoding:
        """Decide how to read each column, from the labels of the `train` rows alone."""
        shown: Any = {"n_classes": target.loss.n_classes, "rows": train, "streaming": streaming}
        return Encoding.plan(
            self.encoder.get_params(), log.X, log.y, **shown, n_threads=self.solver.n_threads
        )

    def start(
        self, X: Any, encoding: Encoding, target: Target, seed: int, rng: np.random.Generator
    ) -> SupervisedState:
        """Return the state of untrained models over a filled encoding. `X` gives the columns."""
        X = read(X)
        return SupervisedState(
            encoder=fitted_encoder(self.encoder, encoding),
            models=self.new_models(encoding, target.loss.n_models, rng),
            n_columns=X.shape[1],
            column_names=X.names if isinstance(X, Table) and X.named else None,
            seed=seed,
            target=target,
            offset=locate_offset(X, self.offset),
        )

    def encode(
        self,
        X: Any,
        log: Log,
        classes: np.ndarray | None,
        state: SupervisedState | None,
        train: np.ndarray | None,
        rng: np.random.Generator,
    ) -> tuple[SupervisedState, Sample]:
        """Admit the log's values, and give them parameters. With no `train`, it is a chunk."""
        streaming = train is None
        if state:
            warn_of_new_columns(X, state.column_names)
        if state and classes is not None and self.negative_rate != 1:
            check_negatives(classes, self.loss)
        target = state.target if state else self.target(log, classes)
        encoding = state.encoding if state else self.plan(log, target, train, streaming)
        with encoding.transaction():  # the vocabulary must never outgrow the tables
            rows, admitted = encoding.update(
                log.X,
                log.y,
                n_classes=target.loss.n_classes,
                rows=train,
                streaming=streaming,
                fields=self.encoder.fields,
                n_threads=self.solver.n_threads,
            )
            for model in state.models if state else ():
                grow(model, encoding.space, admitted)
        if state:
            state.target = target.at_negative_rate(self.negative_rate)
            target = self._follow_weights(state, log)
        state = state or self.start(X, encoding, target, 0, rng)
        state.background = state.background.observe(rows, log.weights, log.offsets)
        return state, self.sample(rows, log, target)

    def encode_chunk(
        self,
        X: Any,
        log: Log,
        classes: np.ndarray | None,
        state: SupervisedState | None,
        rng: np.random.Generator,
    ) -> tuple[SupervisedState, Sample]:
        """Like `encode`. A chunk that dwarfs the few rows before it plans the model again."""
        n_earlier = state.models[0].table.n_rows if state else np.inf
        if not state or n_earlier > min(len(log.y), constants.SETTLED_ROWS) * constants.FALSE_START:
            return self.encode(X, log, classes, state, None, rng)
        warn_of_new_columns(X, state.column_names)
        fresh, sample = replace(self, offset=None).encode(log.X, log, classes, None, None, rng)
        state = replace(state, encoder=fresh.encoder, models=fresh.models, target=fresh.target)
        return replace(state, background=fresh.background, sketch=fresh.sketch), sample

    def _follow_weights(self, state: SupervisedState, log: Log) -> Target:
        """Let later rows correct the unit of weight, and return the target for learning them."""
        target = state.target
        if isinstance(self.solver, BatchSolver):
            return target
        kept, applied = target.weighting.following(
            log,
            self.class_weights(log, target.classes),
            target.loss.n_classes,
            state.models[0].table.total_weight,
        )
        state.target = replace(target, weighting=kept)
        return replace(target, weighting=applied)

    def sample(self, rows: Rows, log: Log, target: Target) -> Sample:
        return target.sample(rows, log, self.class_weights(log, target.classes))


def split_offsets(X: Any, state: SupervisedState, owner: str) -> tuple[Any, np.ndarray | None]:
    """Return a fitted model's columns of `X`, and its offsets if it has any."""
    offsets, position = None, state.offset
    if position is not None:
        X = read(X, allow_empty=True)
        if state.column_names and isinstance(X, Table) and X.named:
            (position,) = locate(X.names, [state.column_names[position]], "offset")
        elif X.shape[1] != state.n_columns:
            counts = f"X has {X.shape[1]} features, but {owner} is expecting {state.n_columns}"
            raise ValueError(f"{counts} features as input.")
        X, offsets = take_offsets(X, position)
    return state.encoding.conform(X, owner), offsets
