"""What the rankers share: from raw pairs to a fit."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from .. import _constants as constants
from .._data.log import Log
from .._data.splitter import Splitter
from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder, fitted_encoder
from .._input.table import Table, locate, read, warn_of_new_columns
from .._models.growth import grow
from .._ranking.catalogue import Catalogue, KnownPairs
from .._ranking.pairs import DOCUMENT, QUERY, Pairs, encode_pairs
from .._ranking.reading import plan_encoding
from .._ranking.sides import choose_sides
from .._ranking.solver import RankingSolver
from .._ranking.task import CONTENT_KINDS, Task
from .._ranking.validation import Validation, choose_held
from .._support.validation import NONE, Rule, integer
from .monitoring import reporting
from .ranker_state import RankerState
from .retriever import Retriever, read_pairs
from .supervised import stated


class Ranker(Retriever):
    _rules: ClassVar[dict[str, Rule]] = {
        "n_negatives": NONE | integer(1, 10_000),
        "max_iter": integer(1),
    }
    _state_type = RankerState
    _shares_text: ClassVar[bool] = False
    query: Any
    time: str | int | None
    document: Any
    n_negatives: int | None

    def _new_encoder(self) -> FieldEncoder:
        # Were rare documents pooled as unknown, every new one would be taken for a rare one.
        encoder = super()._new_encoder()
        return encoder.set_params(min_count=1) if self.encoder is None else encoder

    def _start(
        self, encoding: Encoding, sides: list[list[int]], pairs: Pairs, rng: np.random.Generator
    ) -> dict:
        """Return the `models` of a new state, and whatever else this kind of ranker sets."""
        raise NotImplementedError

    def _solver(self, state: RankerState) -> RankingSolver:
        patience = np.inf if self.early_stopping is False else self.n_iter_no_change
        rate = stated(self.learning_rate)
        return RankingSolver(rate, int(self.max_iter), self.tol, patience, self.n_negatives)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        qid_val: Any = None,
        callback: Callable[..., object] | None = None,
    ) -> Self:
        """Learn to rank. If that fails or is interrupted, nothing changes.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_pairs, n_columns)
            A row for each pair of a query and a document, in any order.
        y : array-like of shape (n_pairs,), default=None
            Clicks, grades, stars or play counts. Without it, every row is a click.
        sample_weight : array-like of shape (n_pairs,), default=None
            How much each row matters.
        qid : array-like of shape (n_pairs,), default=None
            Each row's query, where no columns identify it.
        X_val, y_val, qid_val : default=None
            Pairs to stop early on, in place of pairs held out of `X`. They are never trained on.
        callback : callable, default=None
            Called with a `Checkpoint` at each check. A true result ends the fit, which keeps the
            best parameters so far.

        Returns
        -------
        self : estimator
        """
        if X_val is None and (y_val is not None or qid_val is not None):
            raise ValueError("y_val and qid_val need X_val.")
        state = self._warm_state()
        rng, seed = self._generator(state)
        state, log, pairs, task = self._encode(X, y, sample_weight, qid, state, False, rng)
        held, validation = np.zeros(0, bool), None
        account = {"held_out": "no rows", "reason": "early stopping is off", "time": None}
        if X_val is not None:
            validation = state.pairs(self._read(state, X_val, y_val, None, qid_val, "qid_val"))
            if validation.grades is not None and not np.ptp(np.append(validation.grades, 0)):
                raise ValueError("y_val has no click or positive grade to rank.")
            account |= {"held_out": "X_val", "reason": "it was passed to fit"}
        elif self.early_stopping and self.max_iter != 1:
            kinds = {task.space.kinds[field] for field in task.towers.fields[QUERY]}
            # Later queries are new texts, or else known ids with new documents.
            whole_queries = qid is not None or kinds <= set(CONTENT_KINDS)
            rows = np.asarray(log.sources)[pairs.sources]
            held, found = self._hold_out(read(X), rows, pairs, whole_queries, rng)
            account |= found
        monitor = reporting(self, state, callback)
        state.models, state.history, state.n_epochs = self._solver(state).fit(
            task, pairs, held, validation, monitor
        )
        task.credit(state.models, pairs, Catalogue.of(pairs, state.catalogue))
        _finish(state, task, pairs)
        state.known = KnownPairs.of(pairs) if pairs.grades is None or task.consumed else None
        state.seed = seed
        state.validation = account | {
            "held_share": float(pairs.weights[held].sum() / pairs.weights.sum()),
            "tied_columns": [],
            "n_rows": log.X.shape[0],
            "evidence": float(pairs.weights.sum()),
        }
        return self._store(state)

    def _hold_out(
        self, X: Any, rows: np.ndarray, pairs: Pairs, whole_queries: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Return a mask of the pairs to hold out, and an account of it. They are `X[rows]`."""
        size = min(int(len(pairs.queries) * self.validation_fraction), constants.MAX_HELD_PAIRS)
        if size < (constants.MIN_HELD_PAIRS if self.early_stopping == "auto" else 1):
            return np.zeros(0, bool), {"reason": "there are too few rows to validate on"}
        splitter = Splitter(self._new_encoder().get_params(), time=self.time)
        order = splitter.order(X, rows)
        held = choose_held(size, pairs, order, whole_queries, rng)
        if not held.any():
            return held, {"reason": "too few rows have different targets to validate on"}
        held_out, reason, time = "random rows", "no date or quantity puts the rows in order", None
        if order and order.times is not None:
            held_out, time = f"the newest rows by {order.column!r}", order.column
            reason = "the rows are sorted by it" if self.time == "auto" else "time= names it"
        elif order and not whole_queries:
            held_out = "random stretches of neighbouring rows"
            reason = f"they follow the order of {order.column!r}"
        if whole_queries:
            held_out += ", in whole queries"
            reason += ", and later queries will be new"
        return held, {"held_out": held_out, "reason": reason, "time": time}

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, qid: Any = None
    ) -> Self:
        """Score a chunk for `history_`, admit its new ids, and learn from it once.

        Negatives come from all the documents so far, so a chunk may be one new user's clicks.
        The parameters are those of `fit`.
        """
        with self._lock.writing():
            state = self._state_to_train()
            rng, seed = self._generator(state)
            state, _, pairs, task = self._encode(X, y, sample_weight, qid, state, True, rng)
            if self.half_life is not None:
                state.forget(0.5 ** (len(pairs.queries) / self.half_life))
            train_loss = loss_before = np.nan
            task.start_content()
            if pairs.grades is None or np.ptp(pairs.grades):
                loss_before = Validation(task.towers, pairs, task.consumed, None)(state.models).loss
                train_loss = self._solver(state).update(task, pairs)
            _finish(state, task, pairs)
            state.record_chunk(train_loss, loss_before)
            state.seed, self.state_ = seed, state
        return self

    def _encode(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        qid: Any,
        state: RankerState | None,
        streaming: bool,
        rng: np.random.Generator,
    ) -> tuple[RankerState, Log, Pairs, Task]:
        """Check the pairs, admit their values, and give those parameters."""
        if state:
            warn_of_new_columns(X, state.column_names)
            sides, log = state.sides, self._read(state, X, y, sample_weight, qid)
        else:
            X = read(X)
            sides, columns = self._choose_columns(X, qid is not None)
            log = read_pairs(X.select(columns) if columns else X, y, sample_weight, qid, sides)
        if log.y is not None and not np.ptp(log.y):
            if log.y[0] > 0 and (sides[QUERY] or not streaming):
                log = log._replace(y=None)  # type: ignore[arg-type]
            elif not streaming:
                raise ValueError("y has no click or positive grade to learn from.")
        if log.y is None and not sides[QUERY]:
            raise ValueError(
                "To learn from clicked pairs alone, name the query's columns with query=."
            )
        encoding = state.encoding if state else self._plan(X, log, sides, columns, streaming)
        with encoding.transaction():  # the vocabulary must never outgrow the tables
            log = log._replace(X=encoding.conform(log.X))
            counts = encoding.count(log.X, log.y, fields=self.fields, n_threads=self._n_threads)
            admitted = encoding.admit(counts, streaming)
            pairs = encode_pairs(encoding, sides, log).as_evidence()
            for model in state.models if state else ():
                grow(model, encoding.space, admitted)
        state = state or RankerState(
            encoder=fitted_encoder(self._new_encoder(), encoding),
            n_columns=X.shape[1],
            column_names=X.names if isinstance(X, Table) and X.named else None,
            seed=0,
            sides=sides,
            columns=columns,
            **self._start(encoding, sides, pairs, rng),
        )
        admitted = admitted if state.n_epochs else np.arange(encoding.space.n_features)
        novelty = state.observe(log, pairs)
        towers, consumed = state.towers(self._n_threads), state.feedback.consumed(pairs)
        about = encoding.space, consumed, state.catalogue, novelty, admitted
        return state, log, pairs, Task(state.models, towers, *about, rng)

    def _choose_columns(self, X: Any, has_qid: bool) -> tuple[list[list[int]], list[int]]:
        """Return the `sides` and `columns` of a new state."""
        encoder, sides = self._new_encoder(), choose_sides(X, self.query, self.document, has_qid)
        if encoder.crosses:
            raise ValueError(
                "A ranker encodes each side alone, so its encoder cannot have crosses."
            )
        if not isinstance(X, Table) or encoder.fields is not None:
            return list(sides), []
        columns = sorted(sides[QUERY] + sides[DOCUMENT])
        return [np.searchsorted(columns, side).tolist() for side in sides], columns

    def _plan(
        self, X: Any, log: Log, sides: list[list[int]], columns: list[int], streaming: bool
    ) -> Encoding:
        params, text = self._new_encoder().get_params(), getattr(self, "text", None)
        if columns:
            kinds = params["kinds"] or {}
            stated_kinds = zip(locate(X.names, list(kinds), "kinds"), kinds.values(), strict=True)
            params["kinds"] = {X.names[at]: kind for at, kind in stated_kinds if at in columns}
            if text is not None:
                text = [columns.index(at) for at in locate(X.names, text, "text") if at in columns]
        # Where there are misses, the encoder can tell a document's ids from its quantities.
        shown = log.y is not None and (log.y <= 0).mean() >= constants.SHOWN_MISSES
        judged = not self._shares_text and (shown or not sides[QUERY])
        options = {"streaming": streaming, "share_text": self._shares_text}
        return plan_encoding(
            params, log, sides[: 2 - judged], text, **options, n_threads=self._n_threads
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags


def _finish(state: RankerState, task: Task, pairs: Pairs) -> None:
    task.finish(state.models)
    state.catalogue = Catalogue.of(pairs, state.catalogue).sampled(task.rng)
