"""How a ranker turns `X` into pairs of a query and a document."""

from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted

from .._encoding.encoder import FieldEncoder
from .._encoding.groups import column_groups, table_groups
from .._encoding.table import Table, align, read
from .._kernels.keys import distinct
from .._training.epochs import new_history
from .._training.pairs import Pairs
from .._training.weights import Weights
from .base import Model, read_sample_weight
from .sides import choose_sides

QUERY, DOCUMENT = 0, 1


class PairReading(Model):
    _shares_text = False
    query: Any
    document: Any
    _sides: list[list[int]]  # positions among the encoder's columns
    _columns: list[int]  # the positions in X of the encoder's columns; empty where they are all

    def _kinds(self, table: Table, sides: list[list[int]], labelled: bool) -> dict[int, str]:
        """Return how to read the columns that the encoder's own choice would not suit."""
        raise NotImplementedError

    def _create_heads(self, rng: np.random.Generator) -> list[Weights]:
        raise NotImplementedError

    def _conform(self, X: Any) -> Any:
        """Return the columns that the model uses, in the encoder's order."""
        check_is_fitted(self)
        X = read(X)
        if isinstance(X, Table) and X.named and self.encoder_._named:
            return align(X, self.encoder_._names, allow_extra=True)
        if self._columns and X.shape[1] == self.n_features_in_:
            X = X.select(self._columns)
        return self.encoder_._conform(X, type(self).__name__)

    def _groups(self, X: Any, qid: Any) -> np.ndarray:
        if qid is not None:
            if len(groups := column_groups(qid)) != X.shape[0]:
                raise ValueError(f"qid has {len(groups)} items, but X has {X.shape[0]} rows.")
            return groups
        if not self._sides[QUERY]:
            raise ValueError(
                "There are no groups to rank within: name the query's columns with query=, or pass "
                "qid. In a search, qid needs metadata routing and set_score_request(qid=True)."
            )
        return table_groups(X, self._sides[QUERY])

    def _query_groups(self, X: Any) -> np.ndarray:
        return self._groups(self._conform(X), None)

    def _pairs(
        self, X: Any, y: Any, weights: np.ndarray | None, groups: np.ndarray | None
    ) -> Pairs:
        """Encode each distinct side once. Where `groups` is given, those are the queries."""
        queries = table_groups(X, self._sides[QUERY])
        document_columns = self._sides[DOCUMENT]
        query_columns = self._sides[QUERY]
        if groups is not None:
            if len(distinct(groups * (queries.max() + 1) + queries)[1]) > groups.max() + 1:
                raise ValueError("Rows with the same qid must agree in the query's columns.")
            queries = groups
        documents = table_groups(X, document_columns)
        sides = [
            self.encoder_._encode_columns(X, columns, distinct(codes)[1])
            for columns, codes in ((query_columns, queries), (document_columns, documents))
        ]
        if y is not None:
            y = column_or_1d(check_array(y, ensure_2d=False, dtype=float, input_name="y"))
            if len(y) != len(queries):
                raise ValueError(f"X has {len(queries)} rows, but y has {len(y)}.")
        weights = np.ones(len(queries)) if weights is None else weights / weights.mean()
        return Pairs(sides[QUERY], sides[DOCUMENT], queries, documents, y, weights)

    def _take_in(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        qid: Any,
        rng: np.random.Generator,
        streaming: bool,
    ) -> Pairs:
        first = not self.__sklearn_is_fitted__()
        X = read(X) if first else self._conform(X)
        encoder = self._open(X, y, qid) if first else self._working_encoder()
        X = X.select(self._columns) if first and self._columns else X
        groups = None if qid is None and self._sides[QUERY] else self._groups(X, qid)
        weights = read_sample_weight(sample_weight, X.shape[0])
        if y is not None and len(y) != X.shape[0]:
            raise ValueError(f"X has {X.shape[0]} rows, but y has {len(y)}.")
        if weights is not None and not weights.all():
            kept = np.flatnonzero(weights)
            X, weights = X[kept], weights[kept]
            y, groups = (
                None if y is None else np.asarray(y)[kept],
                None if groups is None else distinct(groups[kept])[0],
            )
        with encoder._all_or_nothing():
            X = encoder._plan(X, y, streaming, self._shares_text) if first else X
            admitted = encoder._admit(encoder._censuses(X), streaming)
            self.encoder_ = encoder
            pairs = self._pairs(X, y, weights, groups)
            if pairs.grades is not None and not np.ptp(pairs.grades):
                if pairs.grades[0] > 0:
                    pairs = pairs._replace(grades=None)
                elif not streaming:
                    raise ValueError("y has no click or positive grade to learn from.")
            if pairs.grades is None and not self._sides[QUERY]:
                raise ValueError(
                    "To learn from clicked pairs alone, name the query's columns with query=."
                )
            if first:
                self._heads = self._create_heads(rng)
                self.history_, self.n_iter_ = new_history(), 0
            else:
                self._grow(admitted)
        return pairs

    def _open(self, X: Any, y: Any, qid: Any) -> FieldEncoder:
        """Choose the sides, and return an encoder for their columns."""
        encoder = self._working_encoder()
        if encoder.crosses:
            raise ValueError(
                "A ranker encodes each side alone, so its encoder cannot have crosses."
            )
        sides = list(choose_sides(X, self.query, self.document, qid is not None))
        self.n_features_in_, self._sides, self._columns = X.shape[1], sides, []
        if isinstance(X, Table) and X.named:
            self.feature_names_in_ = np.array(X.names, object)
        if isinstance(X, Table) and encoder.fields is None:
            self._columns = sorted(sides[QUERY] + sides[DOCUMENT])
            kinds = self._kinds(X, sides, labelled=y is not None)
            kinds |= encoder._stated_kinds(X.names)
            used = {X.names[at]: kind for at, kind in kinds.items() if at in self._columns}
            encoder.kinds = used
            self._sides = [[self._columns.index(at) for at in side] for side in sides]
        return encoder
