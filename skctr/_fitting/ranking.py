"""The steps of a ranker's fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._data.background import MAX_ROWS
from .._data.log import Log
from .._data.splitter import Splitter
from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder, fitted_encoder
from .._input.table import Table, locate, read, warn_of_new_columns
from .._models.growth import grow
from .._models.model import Model
from .._ranking import constants
from .._ranking.catalogue import Catalogue, KnownPairs
from .._ranking.content import CONTENT_KINDS, texts_are_names
from .._ranking.explanation import rows_by_field
from .._ranking.pairs import DOCUMENT, QUERY, Pairs, encode_pairs
from .._ranking.reading import plan_encoding
from .._ranking.sides import choose_sides
from .._ranking.solver import RankingSolver
from .._ranking.task import Task
from .._ranking.validation import HeldOutPairs, choose_held
from .._support.sampling import sample_indices
from .arguments import Given, read_pairs
from .driver import Specification
from .ranker_state import RankerState
from .reporting import Reporting
from .state import column_names_of


class NewRanker(NamedTuple):
    """Untrained models, and for DSSM how they make vectors: see `CosineTowers`."""

    models: list[Model]
    residual: bool = True
    bias_component: float = 0.0


class RankingProblem(NamedTuple):
    task: Task
    pairs: Pairs
    held: np.ndarray = np.zeros(0, bool)  # a mask of the pairs, or empty
    validation: Pairs | None = None


@dataclass(frozen=True)
class RankingSpecification(Specification):
    name: str  # of the estimator, for messages
    query: Any
    document: Any
    text: Any
    shares_text: bool  # both sides' texts have one vocabulary
    time: str | int | None
    encoder: FieldEncoder  # not fitted
    early_stopping: bool | str
    validation_fraction: float
    half_life: float | None
    n_threads: int
    new_ranker: Callable[[Encoding, list[list[int]], Pairs, np.random.Generator], NewRanker]
    solver: Callable[[RankerState], RankingSolver]

    def read(self, given: Given, earlier: RankerState | None) -> Log:
        if earlier:
            warn_of_new_columns(given.X, earlier.column_names)
            return earlier.read(given, self.name)
        X = read(given.X)
        sides, columns = self._choose_columns(X, given.groups is not None)
        return read_pairs(given._replace(X=X.select(columns) if columns else X), sides)

    def prepare(
        self,
        given: Given,
        log: Log,
        validation: Given | None,
        earlier: RankerState | None,
        rng: np.random.Generator,
    ) -> tuple[RankerState, RankingProblem]:
        """The encoding comes first, since it tells which rows have the same query or document."""
        state, problem = self._encode(given, log, earlier, rng, streaming=False)
        task = problem.task
        pairs = problem.pairs
        held = problem.held
        account = {"held_out": "no rows", "reason": "early stopping is off", "time": None}
        if validation:
            validation_pairs = state.pairs(state.read(validation, self.name, "qid_val"))
            grades = validation_pairs.grades
            if grades is not None and not grades.any():
                raise ValueError("y_val has no click or positive grade to rank.")
            problem = problem._replace(validation=validation_pairs)
            account |= {"held_out": "X_val", "reason": "it was passed to fit"}
        elif self.early_stopping:
            whole_queries = given.groups is not None or _expects_new_queries(task, pairs)
            rows = np.asarray(log.sources)[pairs.sources]
            held, found = self._hold_out(read(given.X), rows, pairs, whole_queries, rng)
            account |= found
        state.validation = account | {
            "held_share": float(pairs.weights[held].sum() / pairs.weights.sum()),
            "tied_columns": [],
            "n_rows": log.X.shape[0],
            "evidence": float(pairs.weights.sum()),
        }
        return state, problem._replace(held=held)

    def solve(
        self,
        state: RankerState,
        problem: RankingProblem,
        reporting: Reporting,
        rng: np.random.Generator,
    ) -> RankerState:
        task, pairs, held, validation = problem
        result = self.solver(state).fit(task, pairs, held, validation, reporting.monitor(state))
        state.models, state.history, state.n_epochs = result
        task.credit_attributes(state.models, pairs, Catalogue.of(pairs, state.catalogue))
        _finish(state, task, pairs)
        # A later score in the catalogue leaves out the documents that a query has had.
        state.known = KnownPairs.of(pairs) if pairs.grades is None or task.consumed else None
        return state

    def prepare_chunk(
        self, given: Given, log: Log, earlier: RankerState | None, rng: np.random.Generator
    ) -> tuple[RankerState, RankingProblem]:
        return self._encode(given, log, earlier, rng, streaming=True)

    def learn_chunk(
        self, state: RankerState, problem: RankingProblem, rng: np.random.Generator
    ) -> None:
        task = problem.task
        pairs = problem.pairs
        state.age(len(pairs.queries), self.half_life)
        train_loss = loss_before = np.nan
        task.start_content()
        if pairs.grades is None or np.ptp(pairs.grades):  # or else there is nothing to rank
            loss_before = HeldOutPairs(task.towers, pairs, task.consumed, None)(state.models).loss
            train_loss = self.solver(state).update(task, pairs)
        _finish(state, task, pairs)
        state.record_chunk(train_loss, loss_before)

    def _encode(
        self,
        given: Given,
        log: Log,
        earlier: RankerState | None,
        rng: np.random.Generator,
        streaming: bool,
    ) -> tuple[RankerState, RankingProblem]:
        """Encode the pairs, and give their new values parameters in a new state or in `earlier`."""
        if earlier:
            state = earlier
            log = _with_grades_that_differ(log, bool(state.sides[QUERY]), streaming)
            log, pairs, admitted = self._admit(
                log, state.encoding, state.sides, state.models, streaming
            )
        else:
            X = read(given.X)
            sides, columns = self._choose_columns(X, given.groups is not None)
            log = _with_grades_that_differ(log, bool(sides[QUERY]), streaming)
            encoding = self._plan(X, log, sides, columns, streaming)
            log, pairs, admitted = self._admit(log, encoding, sides, [], streaming)
            if names := self._names(X, encoding, sides, columns, pairs):
                # Shared n-grams alone cannot give each user or item a taste of its own.
                encoding = self._plan(X, log, sides, columns, streaming, names)
                log, pairs, admitted = self._admit(log, encoding, sides, [], streaming)
            state = RankerState(
                encoder=fitted_encoder(self.encoder, encoding),
                n_columns=X.shape[1],
                column_names=column_names_of(X),
                seed=0,
                sides=sides,
                columns=columns,
                **self.new_ranker(encoding, sides, pairs, rng)._asdict(),
            )
        space = state.encoding.space
        novelty = state.observe(pairs)
        self._add_to_background(state, log, pairs)
        task = Task(
            models=state.models,
            towers=state.towers(self.n_threads),
            space=space,
            consumed=state.feedback.consumed(pairs),
            catalogue=state.catalogue,
            novelty=novelty,
            admitted=admitted if state.n_epochs else np.arange(space.n_features),
            rng=rng,
        )
        return state, RankingProblem(task, pairs)

    def _admit(
        self,
        log: Log,
        encoding: Encoding,
        sides: list[list[int]],
        models: list[Model],
        streaming: bool,
    ) -> tuple[Log, Pairs, np.ndarray]:
        """Add the log's values to the vocabulary, and grow the models to match.

        Return the log in the encoder's columns, its pairs, and the new features.
        """
        with encoding.transaction():  # the vocabulary must never outgrow the tables
            log = log._replace(X=encoding.conform(log.X))
            fields = self.encoder.fields
            counts = encoding.count(log.X, log.y, fields=fields, n_threads=self.n_threads)
            admitted = encoding.admit(counts, streaming)
            pairs = encode_pairs(encoding, sides, log).as_evidence()
            for model in models:
                grow(model, encoding.space, admitted)
        return log, pairs, admitted

    def _add_to_background(self, state: RankerState, log: Log, pairs: Pairs) -> None:
        """Keep a sample of the pairs, for explanations to compare with."""
        some = pairs.take(sample_indices(len(pairs.queries), 2 * MAX_ROWS))
        if self.shares_text:  # then a feature does not tell which column it came from
            rows = rows_by_field(state.encoding, state.sides, log.X[some.sources])
        else:
            rows = some.joined()
        weights = some.weights * (len(pairs.queries) / len(some.queries))
        state.background = state.background.observe(rows, weights)

    def _hold_out(
        self, X: Any, rows: np.ndarray, pairs: Pairs, whole_queries: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Return a mask of the pairs to hold out, and an account of it. They are `X[rows]`."""
        size = min(int(len(pairs.queries) * self.validation_fraction), constants.MAX_HELD_PAIRS)
        if size < (constants.MIN_HELD_PAIRS if self.early_stopping == "auto" else 1):
            return np.zeros(0, bool), {"reason": "there are too few rows to validate on"}
        splitter = Splitter(self.encoder.get_params(), time=self.time)
        order = splitter.order(X, rows)
        held = choose_held(size, pairs, order, whole_queries, rng)
        if not held.any():
            return held, {"reason": "too few rows have different targets to validate on"}
        held_out = "random rows"
        reason = "no date or quantity puts the rows in order"
        time = None
        if order and order.times is not None:
            held_out = f"the newest rows by {order.column!r}"
            reason = "the rows are sorted by it" if self.time == "auto" else "time= names it"
            time = order.column
        elif order and not whole_queries:
            held_out = "random stretches of neighbouring rows"
            reason = f"they follow the order of {order.column!r}"
        if whole_queries:
            held_out += ", in whole queries"
            reason += ", and later queries will be new"
        return held, {"held_out": held_out, "reason": reason, "time": time}

    def _choose_columns(self, X: Any, has_qid: bool) -> tuple[list[list[int]], list[int]]:
        """Return the `sides` and `columns` of a new state."""
        sides = choose_sides(X, self.query, self.document, has_qid)
        if self.encoder.crosses:
            raise ValueError(
                "A ranker encodes each side alone, so its encoder cannot have crosses."
            )
        if not isinstance(X, Table) or self.encoder.fields is not None:
            return list(sides), []
        columns = sorted(sides[QUERY] + sides[DOCUMENT])
        return [np.searchsorted(columns, side).tolist() for side in sides], columns

    def _stated_text(self, X: Any, columns: list[int]) -> list[int] | None:
        """Return the positions among the encoder's columns of those that `text` names."""
        if self.text is None or not columns:
            return self.text
        return [columns.index(at) for at in locate(X.names, self.text, "text") if at in columns]

    def _names(
        self, X: Any, encoding: Encoding, sides: list[list[int]], columns: list[int], pairs: Pairs
    ) -> list[int]:
        """Return the columns that were read as text to match, if they name users or items."""
        fields = [encoding.fields_of(side) for side in sides]
        if not self.shares_text or not texts_are_names(encoding.space, fields, pairs):
            return []
        if set(self._stated_text(X, columns) or ()) & set(sides[QUERY]):  # so this is a search
            return []
        return [field.sources[0] for field in encoding.layout.fields if field.kind == "text"]

    def _plan(
        self,
        X: Any,
        log: Log,
        sides: list[list[int]],
        columns: list[int],
        streaming: bool,
        names: list[int] | None = None,
    ) -> Encoding:
        """Each column among `names` is text with n-grams of its own, and an id for each cell."""
        params = self.encoder.get_params()
        text = names or self._stated_text(X, columns)
        if columns:
            kinds = params["kinds"] or {}
            stated_kinds = zip(locate(X.names, list(kinds), "kinds"), kinds.values(), strict=True)
            params["kinds"] = {X.names[at]: kind for at, kind in stated_kinds if at in columns}
            if params["matches"] not in (None, "auto"):
                pairs = (locate(X.names, pair, "matches") for pair in params["matches"])
                params["matches"] = [[X.names[at] for at in pair] for pair in pairs]
        # Where there are misses, the encoder can tell a document's ids from its quantities.
        shown = log.y is not None and (log.y <= 0).mean() >= constants.SHOWN_MISSES
        labels_judge_documents = not self.shares_text and (shown or not sides[QUERY])
        id_sides = [sides[QUERY]] if labels_judge_documents else sides
        share_text = self.shares_text and not names
        options = {"streaming": streaming, "share_text": share_text, "sides": sides}
        return plan_encoding(params, log, id_sides, text, **options, n_threads=self.n_threads)


def _expects_new_queries(task: Task, pairs: Pairs) -> bool:
    """Tell whether later queries will be new texts or vectors, rather than known users."""
    space = task.space
    fields = task.towers.fields
    if any(space.kinds[field] not in CONTENT_KINDS for field in fields[QUERY]):
        return False
    has_whole_text = np.isin(fields[QUERY], space.whole_texts).any()
    return not (has_whole_text and texts_are_names(space, fields, pairs))


def _with_grades_that_differ(log: Log, has_query_columns: bool, streaming: bool) -> Log:
    """Drop `y` where it says that every row is a click."""
    if log.y is not None and not np.ptp(log.y):
        if log.y[0] > 0 and (has_query_columns or not streaming):
            log = log._replace(y=None)  # type: ignore[arg-type]
        elif not streaming:
            raise ValueError("y has no click or positive grade to learn from.")
    if log.y is None and not has_query_columns:
        raise ValueError("To learn from clicked pairs alone, name the query's columns with query=.")
    return log


def _finish(state: RankerState, task: Task, pairs: Pairs) -> None:
    task.fill_unknown_ids(state.models)
    state.catalogue = Catalogue.of(pairs, state.catalogue).sampled(task.rng)
