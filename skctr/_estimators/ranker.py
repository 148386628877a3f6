"""What the rankers share: early stopping on NDCG, scoring and search."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .. import _ranks
from .._encoding.table import Table
from .._kernels.keys import distinct
from .._kernels.rows import Rows, take, tally
from .._threads import ThreadPool, one_blas_thread
from .._training import retrieval
from .._training.epochs import Epochs, check_finite
from .._training.pairs import Pairs
from .._training.recipe import Recipe
from .._training.trainers import Trainer
from .._training.weights import Weights
from .._validation import NONE, Rule, integer, require
from .base import read_sample_weight
from .pair_reading import DOCUMENT, QUERY, PairReading
from .sides import column_kind, exclusions, side_table

_MOST_VALIDATION_QUERIES = 2000
_VALIDATION_DEPTH = 100


class Ranker(PairReading):
    _rules: ClassVar[dict[str, Rule]] = {
        "n_negatives": NONE | integer(1, 10_000),
        "max_iter": integer(1),
    }
    _most_held_out = 20_000

    # What a model defines.

    def _trainer(self, pairs: Pairs, rng: np.random.Generator) -> tuple[Trainer, np.ndarray]:
        """Prepare the weights for these pairs. Return the trainer and the pairs to go through."""
        raise NotImplementedError

    def _vectors(self, heads: list[Weights], side: int, rows: Rows) -> np.ndarray:
        """Return vectors whose inner product with the other side's is the score."""
        raise NotImplementedError

    def _pair_scores(self, heads: list[Weights], pairs: Pairs) -> np.ndarray:
        raise NotImplementedError

    # Fitting.

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Learn to rank. If that fails or is interrupted, nothing changes.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
            A row for each pair of a query and a document, in any order.
        y : array-like, default=None
            Clicks or graded relevance. Without it, every row is a click.
        sample_weight : array-like, default=None
            The importance of each row.
        qid : array-like, default=None
            Each row's query, where no columns identify it.
        X_val, y_val : default=None
            Pairs to stop early on, in place of pairs held out of `X`.
        """
        with self._draft(keep_state=self.warm_start) as draft:
            rng, draft._seed = draft._peek_generator()
            pairs = draft._take_in(X, y, sample_weight, qid, rng, streaming=False)
            validation = (
                None if X_val is None else draft._pairs(*draft._scored(X_val, y_val, None, None))
            )
            whole_queries = qid is not None or draft._has_text_queries(draft._conform(X))
            draft._train(pairs, validation, whole_queries, rng)
        return self

    def _has_text_queries(self, X: Any) -> bool:
        return isinstance(X, Table) and any(
            column_kind(X, at) == "text" for at in self._sides[QUERY]
        )

    def _split(self, pairs: Pairs, whole_queries: bool, rng: np.random.Generator) -> np.ndarray:
        """Return which pairs to hold out."""
        n_pairs, n_queries = len(pairs.queries), pairs.query_rows.n_rows
        n_held = self._n_held_out(n_pairs)
        # The rows of an id with few of them say nothing about their order when held out singly.
        few = (
            pairs.grades is not None
            and n_held < 2 * min(n_queries, _MOST_VALIDATION_QUERIES)
            and n_pairs < 8 * n_queries
        )
        if (whole_queries or few) and n_queries >= 20:
            return rng.permutation(n_queries)[pairs.queries] < n_queries * n_held // n_pairs
        eligible = rng.permutation(n_queries)[pairs.queries] < max(
            _MOST_VALIDATION_QUERIES, 4 * n_queries * n_held // n_pairs
        )
        held = np.zeros(n_pairs, bool)
        held[rng.permutation(np.flatnonzero(eligible))[:n_held]] = True
        return held

    def _train(
        self, pairs: Pairs, validation: Pairs | None, whole_queries: bool, rng: np.random.Generator
    ) -> None:
        training, seen = pairs, None
        held = self._split(pairs, whole_queries, rng) if validation is None else np.zeros(0, bool)
        if held.any() and (
            pairs.grades is None or (np.ptp(pairs.grades[held]) and np.ptp(pairs.grades[~held]))
        ):
            training, validation = (pairs.take(np.flatnonzero(own)) for own in (~held, held))
            seen = training.matrix(np.ones(len(training.queries), bool))
        for weights in self._heads:
            weights.visits[:], weights.n_seen = 0, 0.0
        trainer, examples = self._trainer(training, rng)
        epochs = Epochs(self._heads, [trainer], rng, can_stop=self.early_stopping is not False)
        validate = (
            None if validation is None else lambda heads: 1 - self._quality(heads, validation, seen)
        )
        epochs.run(examples, len(examples), int(self.max_iter), validate)
        self._heads, self.n_iter_, self.history_ = epochs.finish(), epochs.n_epochs, epochs.history
        if seen is not None:  # the held-out pairs are given back
            for weights in self._heads:
                weights.visits[:], weights.n_seen = 0, 0.0
            pace = trainer.pace
            trainer, examples = self._trainer(pairs, rng)
            trainer.pace = max(pace, 0.5)
            last = Epochs(self._heads, [trainer], rng)
            last.run(examples, len(examples), 1, None)
        self._fill_unknowns()

    def _quality(self, heads: list[Weights], pairs: Pairs, seen: Any) -> float:
        """Return held-out NDCG, or across queries the AUC, where no query has two grades."""
        if pairs.grades is None or not np.ptp(pairs.grades):
            chosen = np.unique(pairs.queries)[:_MOST_VALIDATION_QUERIES]
            left = self._vectors(heads, QUERY, take(pairs.query_rows, chosen))
            right = self._vectors(heads, DOCUMENT, pairs.document_rows)
            check_finite(left.sum(dtype=float), right.sum(dtype=float))
            clicks, seen = (
                pairs.matrix(pairs.weights)[chosen],
                None if seen is None else seen[chosen],
            )
            return _ranks.mean_over_groups(
                retrieval.catalogue_ndcg(left, right, clicks, seen, _VALIDATION_DEPTH)
            )
        scores, gains, (lowest, highest) = (
            self._pair_scores(heads, pairs),
            pairs.gains(),
            pairs.grade_ranges(),
        )
        if (contrasted := lowest < highest).mean() < 0.1:
            return float(_ranks.auc(_ranks.rank(gains, scores, np.zeros(len(gains), int)))[0])
        ranking = _ranks.rank(
            (gains - lowest)[contrasted], scores[contrasted], distinct(pairs.queries[contrasted])[0]
        )
        return _ranks.mean_over_groups(_ranks.ndcg(ranking, np.inf))

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, qid: Any = None
    ) -> Self:
        """Score a chunk for `history_`, admit its new ids, and learn from it once.

        Negatives come from the chunk's own documents.
        """
        with self._stream() as model:
            rng, seed = model._peek_generator()
            pairs = model._take_in(X, y, sample_weight, qid, rng, streaming=True)
            model._seed, train_loss, loss_before = seed, np.nan, np.nan
            model._forget(len(pairs.queries))
            if pairs.gains().any():
                loss_before = 1 - model._quality(model._heads, pairs, None)
                trainer, examples = model._trainer(pairs, rng)
                with ThreadPool(model._n_threads) as threads, one_blas_thread():
                    train_loss = trainer.run(rng.permutation(examples), threads) / len(examples)
                check_finite(train_loss)
                model._fill_unknowns()
            model._record_chunk(train_loss, loss_before)
        return self

    def _visit(self, weights: Weights, rows: Rows, counts: np.ndarray) -> np.ndarray:
        """Count each row's features this many times, and return those features."""
        visits = tally(rows, np.arange(rows.n_rows), counts.astype(np.float32))
        weights.visits[: len(visits)] += visits
        return np.flatnonzero(visits)

    def _ranking_recipe(self, rate: float) -> Recipe:
        return replace(self._base_recipe(rate, rate), fall=0.5)

    # Using the model.

    def predict(self, X: Any) -> np.ndarray:
        """Return the score of each pair. Higher is better."""
        pairs = self._pairs(self._conform(X), None, None, None)
        return self._pair_scores(self._heads, pairs)

    def score_candidates(self, context: Any, candidates: Any) -> np.ndarray:
        """Return the score of one query, such as a dict or a text, with each of some documents."""
        if len(query := self.embed_queries(context)) != 1:
            raise ValueError("context must be one query.")
        return (self.embed_documents(candidates) @ query[0]).astype(float)

    def _scored(self, X: Any, y: Any, sample_weight: Any, qid: Any) -> tuple:
        X = self._conform(X)
        return X, y, read_sample_weight(sample_weight, X.shape[0]), self._groups(X, qid)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, qid: Any = None) -> float:
        """Return the mean NDCG over the queries in `X`.

        With `y`, each query's own rows are ranked. Without it, or where every row is a click, each
        query is ranked against all the distinct documents in `X`.
        """
        pairs = self._pairs(*self._scored(X, y, sample_weight, qid))
        if pairs.grades is None or (pairs.grades[0] > 0 and not np.ptp(pairs.grades)):
            left, right = (
                self._vectors(self._heads, side, pairs.side(side)) for side in (QUERY, DOCUMENT)
            )
            values = retrieval.catalogue_ndcg(
                left, right, pairs.matrix(np.ones(len(pairs.queries))), None, np.inf
            )
        else:
            scores = self._pair_scores(self._heads, pairs)
            values = _ranks.ndcg(
                _ranks.rank(np.maximum(pairs.grades, 0), scores, pairs.queries), np.inf
            )
        return _ranks.mean_over_groups(
            values, np.bincount(pairs.queries, pairs.weights) / np.bincount(pairs.queries)
        )

    def _embed(self, side: int, given: Any) -> np.ndarray:
        check_is_fitted(self)
        encoder, columns = self.encoder_, self._sides[side]
        if not self._columns:
            X = encoder._conform(given, type(self).__name__)
        elif columns:
            part = side_table(
                given, [encoder._names[at] for at in columns], ("queries", "documents")[side]
            )
            own = dict(zip(columns, part.columns, strict=True))
            X = Table(
                encoder._names,
                [own.get(at) for at in range(len(encoder._names))],
                part.n_rows,
                True,
            )
        else:
            raise ValueError("This ranker was fitted with qid alone, so it has no query to embed.")
        return self._vectors(self._heads, side, encoder._encode_columns(X, columns))

    def embed_queries(self, queries: Any) -> np.ndarray:
        """Return a float32 vector for each query: a frame of its columns, or a list for one column.

        The inner product of a query's and a document's vectors is their score.
        """
        return self._embed(QUERY, queries)

    def embed_documents(self, documents: Any) -> np.ndarray:
        """Return a float32 vector for each document, for `top_k` or a nearest-neighbour index."""
        return self._embed(DOCUMENT, documents)

    def top_k(
        self, queries: Any, documents: Any, k: int = 10, exclude: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find each query's best documents exactly, in bounded memory.

        Parameters
        ----------
        queries, documents : DataFrame or list
            Frames with that side's columns, or lists where it has one. `documents` may also be the
            result of `embed_documents`, so that a catalogue is embedded once.
        k : int, default=10
            How many to return for each query, at most.
        exclude : list of lists or sparse matrix, default=None
            For each query, the positions of documents to leave out.

        Returns
        -------
        indices, scores : ndarrays of shape (n_queries, k or fewer)
            Positions in `documents`, best first. Where `exclude` leaves a query fewer documents
            than another, its row ends with index -1 and score -inf.
        """
        if not integer(1).accepts(k):
            raise ValueError(f"k must be an integer of at least 1; got {k!r}.")
        left = self.embed_queries(queries)
        embedded = (
            isinstance(documents, np.ndarray)
            and documents.dtype.kind == "f"
            and documents.shape[1:] == left.shape[1:]
        )
        right = np.asarray(documents, np.float32) if embedded else self.embed_documents(documents)
        if not len(right):
            raise ValueError("There are no documents.")
        return retrieval.top_k(left, right, int(k), exclusions(exclude, len(left), len(right)))

    def _check_state(self) -> None:
        super()._check_state()
        width = self.encoder_.n_features_in_
        require(
            len(self._sides) == 2 and all(0 <= at < width for side in self._sides for at in side),
            "sides",
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags
