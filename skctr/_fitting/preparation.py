"""From a classifier's or a regressor's arguments to a `Sample` that a solver can learn from.

A fit in memory takes these steps in turn. Dask takes them on each worker's rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from .._data.dataset import MAX_SCORES, IdTie, Outlook
from .._data.digests import row_digests, scrambled
from .._data.evidence import Evidence, examine
from .._data.log import Log
from .._data.repeats import count_trials
from .._data.splitter import Splitter
from .._data.weighting import Weighting, rates_as_counts
from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder, fitted_encoder
from .._input.table import read
from .._kernels.encoding.keys import distinct
from .._kernels.rows import Rows
from .._models.model import Model
from .._solvers.solver import Solver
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
from .state import SupervisedState, column_names_of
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


class Training(NamedTuple):
    """The rows that a fit learns from."""

    log: Log
    held: np.ndarray  # a mask of the rows
    outlook: Outlook
    account: dict[str, Any]  # for `validation_`


@dataclass(frozen=True)
class Preparation:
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
    classes: np.ndarray | None = None  # see `with_classes`

    def with_classes(self, labels: Any, earlier: SupervisedState | None = None) -> Self:
        """Return the specification that reads the earlier classes, or those of these labels."""
        classes = earlier.target.classes if earlier else self._find_classes(self._required(labels))
        return replace(self, classes=classes)

    def _required(self, y: Any) -> Any:
        if y is None:
            raise ValueError(f"{self.name} requires y to be passed, but the target y is None.")
        return y

    def _find_classes(self, y: Any) -> np.ndarray | None:
        if not self.classifies:
            return None
        classes = find_classes(read_labels(y))
        if self.negative_rate != 1:
            check_negatives(classes, self.loss)
        if self.offset is not None and len(classes) > 2:
            raise ValueError("offset needs two classes.")
        return classes

    # Reading.

    def read(self, given: Given, earlier: SupervisedState | None = None) -> Log:
        X = read(given.X)
        labels = read_labels(self._required(given.y))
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

    def _class_weights(self, log: Log) -> Any:
        if self.classes is None or self.class_weight is None:
            return None
        totals = np.bincount(log.y, log.weights, len(self.classes))
        return class_weights_of(self.class_weight, self.classes, totals)

    # Splitting.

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
        """Choose the rows to hold out, and cut heavy rows into pieces of like weight."""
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

    # Encoding.

    def target(self, log: Log) -> Target:
        """Return the loss, and how the labels and the weights are scaled for it."""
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
            column_names=column_names_of(X),
            seed=0,
            target=target,
            offset=locate_offset(X, self.offset),
        )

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
