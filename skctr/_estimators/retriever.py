"""What a fitted ranker does: score pairs, embed each side, and search."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._data.log import Log
from .._encoding.export import encode_in_graph, graph_inputs
from .._encoding.groups import table_groups
from .._fitting.arguments import Given
from .._models.model import Model
from .._onnx.graph import Graph
from .._ranking import ranks as _ranks
from .._ranking import retrieval
from .._ranking.pairs import DOCUMENT, QUERY, Pairs
from .._ranking.sides import exclusions
from .._support.validation import integer
from .base import Estimator
from .score import Score

_SIDES = "query", "document"


class Retriever(Estimator):
    def predict(self, X: Any) -> np.ndarray:
        """Return the score of each pair. Higher is better."""
        with self._lock.reading():
            state = self._state
            pairs = state.pairs(Log(state.conform(X, type(self).__name__), None))  # type: ignore[arg-type]
            return state.towers(self._n_threads).scores(state.models, pairs)

    def score_candidates(
        self, context: Any, candidates: Any, *, return_std: bool = False
    ) -> np.ndarray:
        """Return the score of one query, such as a dict or a text, with each of some documents."""
        if return_std:
            raise ValueError(
                "A ranker has no posterior. LR, FM and FFM classifiers have return_std."
            )
        with self._lock.reading():
            query = self.embed_queries(context)
            if len(query) != 1:
                raise ValueError("context must be one query.")
            return (self.embed_documents(candidates) @ query[0]).astype(float)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, qid: Any = None) -> float:
        """Return the mean NDCG over the queries in `X`.

        With `y`, each query's own rows are ranked. Without it, or where every row is a click, each
        query is ranked against all the distinct documents in `X`, but for those that it had in
        `fit` and does not have in `X`. A saved or pickled ranker does not keep those pairs.
        """
        with self._lock.reading():
            state = self._state
            n_threads = self._n_threads
            pairs = state.pairs(state.read(Given(X, y, sample_weight, qid), type(self).__name__))
            if only_clicks(pairs.grades):
                values = retrieval.catalogue_ndcg(*self._against_all(pairs), np.inf, n_threads)
            else:
                scores = state.towers(n_threads).scores(state.models, pairs)
                ranking = _ranks.rank(np.maximum(pairs.grades, 0), scores, pairs.queries)
                values = _ranks.ndcg(ranking, np.inf)
        return _ranks.mean_over_groups(values, pairs.query_weights())

    def _against_all(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray, Any, Any]:
        """Return both sides' vectors, the clicks, and the pairs to leave out."""
        state = self._state
        towers = state.towers(self._n_threads)
        left, right = (
            towers.vectors(state.models, side, pairs.rows[side]) for side in (QUERY, DOCUMENT)
        )
        return left, right, pairs.matrix(), state.known and state.known.among(pairs)

    def __skctr_queries__(self, X: Any) -> np.ndarray:
        """For scorers: return a code for each row's query."""
        state = self._state
        return table_groups(state.read(Given(X, None), type(self).__name__).X, state.sides[QUERY])

    def __skctr_catalogue__(self, X: Any, sample_weight: Any) -> Iterator[tuple[np.ndarray, ...]]:
        """For scorers: yield the clicks, the scores and the weights of some queries at a time.

        The first two have a column for each document in `X`. One to leave out scores -inf.
        """
        with self._lock.reading():
            log = self._state.read(Given(X, None, sample_weight), type(self).__name__)
            pairs = self._state.pairs(log)
            left, right, clicks, known = self._against_all(pairs)
        weights = pairs.query_weights()
        for rows in retrieval.query_blocks(len(left), len(right)):
            hidden = None if known is None else known[rows]
            scores = retrieval.catalogue_scores(left[rows], right, clicks[rows], hidden)
            yield clicks[rows].toarray(), scores, weights[rows]

    def __skctr_scores__(self) -> list[Score]:
        state = self._state

        def read(X: Any) -> tuple[Any, None]:
            return state.conform(X, type(self).__name__), None  # a ranker has no offsets

        return [Score(state.encoding, state.models[0], state.background, read)]

    def __skctr_graph__(self, graph: Graph, side: str | None = None) -> None:
        state = self._state
        vectors = []
        for at, name in enumerate(_SIDES):
            if side == name and not state.sides[at]:
                raise ValueError("This ranker was fitted with qid alone, so it has no query.")
            if side in (None, name) and state.sides[at]:
                rows = encode_in_graph(state.encoding, graph, state.sides[at])
                vectors.append(state.towers().to_graph(state.models, at, rows))
                graph.output(
                    f"{name}_embeddings", vectors[-1], ("width",), f"Each {name}'s vector."
                )
        if side is None:
            both = len(vectors) == 2
            terms = vectors[0] * vectors[1] if both else state.models[0].raw_to_graph(rows)
            graph.output("predictions", terms.astype(float).sum(1), (), "Each pair's score.")

    def __skctr_feed__(self, X: Any, side: str | None = None) -> dict[str, np.ndarray]:
        state = self._state
        owner = type(self).__name__
        if side is None:
            return graph_inputs(state.encoding, state.conform(X, owner))
        at = _SIDES.index(side)
        return graph_inputs(state.encoding, state.side_input(at, X, owner), state.sides[at])

    def __skctr_tower__(self, feature: int) -> Model | None:
        """For inspection: return the tower with a feature's vector, where the score is a cosine."""
        return None

    def _embed(self, side: int, given: Any) -> np.ndarray:
        with self._lock.reading():
            state = self._state
            rows = state.side_rows(side, given, type(self).__name__)
            return state.towers(self._n_threads).vectors(state.models, side, rows)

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
        with self._lock.reading():
            left = self.embed_queries(queries)
            is_matrix = isinstance(documents, np.ndarray) and documents.dtype.kind == "f"
            are_embedded = is_matrix and documents.shape[1:] == left.shape[1:]
            right = documents if are_embedded else self.embed_documents(documents)
        right = np.asarray(right, np.float32)
        if not len(right):
            raise ValueError("There are no documents.")
        return retrieval.top_k(left, right, int(k), exclusions(exclude, len(left), len(right)))


def only_clicks(y: Any) -> bool:
    """Tell whether `y` is absent, or the same positive number throughout."""
    if y is None:
        return True
    values = np.unique(y)
    return len(values) == 1 and values.dtype.kind in "biuf" and values[0] > 0
