"""CTRBoost for shown lists."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, check_array, column_or_1d

from .._boosting.objectives import Listwise, ObjectiveMaker
from .._encoding.field_encoder import FieldEncoder
from .._encoding.groups import column_groups, table_groups
from .._fitting.arguments import Given, read_sample_weight
from .._input.table import Table, locate, read
from .._onnx.graph import Node
from .._ranking import ranks
from .boosted import Boosted
from .ctr_boost import PARAMETERS
from .docstrings import documented
from .fm import FMRegressor


@documented(
    **PARAMETERS
    | {
        "query": ("column or list of columns", "What identifies a list, where `qid` is not given."),
        "estimator": (
            "estimator",
            "The first stage: any skctr regressor, and by default a factorization machine. It is "
            'cloned, and fitted to the grades with `loss="log_loss"`.',
        ),
        "offset": (
            "str or int",
            "A column of `X` that is added to the score and not learned from, such as the log of "
            "the chance that a position is seen. Set it to 0 to rank without that bias.",
        ),
    }
)
class CTRBoostRanker(Boosted):
    """The most accurate ranker of shown lists: CTRBoost, with trees that minimise a listwise loss.

    The first stage and the crosses learn each row's grade. The trees then learn which rows of a
    list are the better ones, through a softmax over the list.

    Attributes
    ----------
    estimator_, crosses_, n_trees_, history_, validation_, validation_losses_
        As for `CTRBoostClassifier`.

    See Also
    --------
    CTRBoostClassifier : The same stages for classes, with their description.
    FMRanker : Also learns from clicks alone, and searches a catalogue.

    References
    ----------
    Cao et al., "Learning to rank: from pairwise approach to listwise approach", ICML 2007.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> X = pd.DataFrame({"price": np.random.default_rng(0).random(1000)})
    >>> lists = np.arange(1000) // 5
    >>> is_cheapest = X["price"] == X["price"].groupby(lists).transform("min")
    >>> ranker = CTRBoostRanker(random_state=0).fit(X, is_cheapest, qid=lists)
    >>> ranker.score(X, is_cheapest, qid=lists) > 0.95
    True
    """

    _default = FMRegressor
    query: Any

    def __init__(
        self,
        query: Any = None,
        *,
        estimator: Any = None,
        max_crosses: int = 16,
        max_trees: int = 1000,
        max_depth: int = 8,
        max_leaf_nodes: int = 64,
        learning_rate: float | str = "auto",
        monotonic_cst: Any = None,
        cv: Any = None,
        scoring: Any = None,
        offset: str | int | None = None,
        time: str | int | None = "auto",
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())

    def fit(
        self,
        X: Any,
        y: Any,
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
            A row for each document of each list, in any order.
        y : array-like of shape (n_pairs,)
            Clicks or grades. A document that is not relevant has 0.
        sample_weight : array-like of shape (n_pairs,), default=None
            How much each row matters. A list counts by the mean weight of its rows.
        qid : array-like of shape (n_pairs,), default=None
            Each row's list. It takes the place of `query`.
        X_val, y_val, qid_val : default=None
            Lists that validate every stage, in place of lists held out of `X`. They are never
            trained on.
        callback : callable, default=None
            As for `CTRBoostClassifier`.

        Returns
        -------
        self : estimator
        """
        if X_val is None and (y_val is not None or qid_val is not None):
            raise ValueError("y_val and qid_val need X_val.")
        given = self._graded_lists(X, y, sample_weight, qid)
        validation = None if X_val is None else self._graded_lists(X_val, y_val, None, qid_val)
        return self._fit(given, validation, callback)

    def predict(self, X: Any) -> np.ndarray:
        """Return the score of each row. Higher is better, among the rows of one list."""
        return self._scores(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None) -> float:
        """Return the mean NDCG of the lists in `X` that have a relevant row."""
        lists = self._lists(X, qid)
        values = ranks.ndcg(ranks.rank(_read_grades(y), self.predict(X), lists), np.inf)
        weights = read_sample_weight(sample_weight, len(lists))
        return ranks.mean_over_groups(values, np.bincount(lists, weights) / np.bincount(lists))

    def _lists(self, X: Any, qid: Any) -> np.ndarray:
        """Return a code for each row's list."""
        table = read(X)
        if qid is not None:
            lists = column_groups(qid)
            if len(lists) != table.shape[0]:
                raise ValueError(f"qid has {len(lists)} items, but X has {table.shape[0]} rows.")
            return lists
        if self.query is None:
            raise ValueError(
                "There are no lists to rank within: name their columns with query=, or pass qid."
            )
        if not isinstance(table, Table):
            raise ValueError("For sparse X, pass qid in place of query=.")
        return table_groups(table, locate(table.names, self.query, "query"))

    def _graded_lists(self, X: Any, y: Any, sample_weight: Any, qid: Any) -> Given:
        grades = _read_grades(y)
        lists = self._lists(X, qid)
        if len(grades) != len(lists):
            raise ValueError(f"X has {len(lists)} rows, but y has {len(grades)}.")
        example_grades = np.empty(lists.max() + 1)
        example_grades[lists] = grades
        if (grades == example_grades[lists]).all():
            raise ValueError(
                "No list has rows with different grades, so there is no order to learn. For a log "
                "of clicks alone, use FMRanker or DSSMRanker."
            )
        return Given(X, grades, sample_weight, lists)

    def _first_loss(self) -> str:
        return "log_loss"

    def _first_targets(self, labels: Any) -> dict[str, float]:
        return {"top_grade": float(labels.max())}

    def _objective(self) -> ObjectiveMaker:
        return Listwise

    def _outputs(self, scores: np.ndarray) -> np.ndarray:
        return scores[0]

    def _outputs_to_graph(self, scores: Node) -> None:
        scores.graph.output("predictions", scores.reshape(-1), (), "Each row's score.")

    def __skctr_queries__(self, X: Any) -> np.ndarray:
        """For scorers: return a code for each row's list."""
        return self._lists(X, None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _read_grades(y: Any) -> np.ndarray:
    """As in the other rankers, a grade below 0 is a miss like any other."""
    if y is None:
        raise ValueError("CTRBoostRanker requires y to be passed, but the target y is None.")
    return column_or_1d(check_array(y, ensure_2d=False, dtype=float, input_name="y")).clip(0)
