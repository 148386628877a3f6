"""What the rankers share: the parameters of their fit, and `fit` itself."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder
from .._fitting.arguments import Given
from .._fitting.ranker_state import RankerState
from .._fitting.ranking import NewRanker, RankingSpecification
from .._ranking.pairs import Pairs
from .._ranking.solver import RankingSolver
from .._support.validation import NONE, Rule, integer
from .retriever import Retriever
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

    def _new_ranker(
        self, encoding: Encoding, sides: list[list[int]], pairs: Pairs, rng: np.random.Generator
    ) -> NewRanker:
        raise NotImplementedError

    def _solver(self, state: RankerState) -> RankingSolver:
        patience = np.inf if self.early_stopping is False else self.n_iter_no_change
        rate = stated(self.learning_rate)
        return RankingSolver(rate, int(self.max_iter), self.tol, patience, self.n_negatives)

    def _specification_for(
        self, labels: Any, earlier: Any, holds_out: bool
    ) -> RankingSpecification:
        return RankingSpecification(
            name=type(self).__name__,
            query=self.query,
            document=self.document,
            text=getattr(self, "text", None),
            shares_text=self._shares_text,
            time=self.time,
            encoder=self._new_encoder(),
            early_stopping=self.max_iter != 1 and self.early_stopping,
            validation_fraction=self.validation_fraction,
            half_life=self.half_life,
            n_threads=self._n_threads,
            new_ranker=self._new_ranker,
            solver=self._solver,
        )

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
        validation = None if X_val is None else Given(X_val, y_val, None, qid_val)
        return self._fit(Given(X, y, sample_weight, qid), validation, callback)

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, qid: Any = None
    ) -> Self:
        """Score a chunk for `history_`, admit its new ids, and learn from it once.

        Negatives come from all the documents so far, so a chunk may be one new user's clicks.
        The parameters are those of `fit`.
        """
        return self._partial_fit(Given(X, y, sample_weight, qid), y)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags
