"""Each boosted tree's leaf as a categorical column (He et al., 2014)."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import Tags, check_random_state

from .._boosting.binning import BinnedInputs, quantile_edges
from .._boosting.booster import Booster, TreeSettings
from .._boosting.objectives import Objective, Outcomes
from .._boosting.trees import Trees
from .._encoding.cross_search import Labels
from .._encoding.field_encoder import FieldEncoder
from .._encoding.space import KNOT, LINE
from .._kernels.rows import Rows, owners_of, tally
from .._schema.target import read_target
from .._support.documents import Document
from .._support.validation import check_parameters, integer, number, require, require_array
from .appender import Appender

_RULES = {
    "subsample": number("a number above 0 and at most 1", lambda share: 0 < share <= 1),
    "max_samples": integer(1),
}
_LEAST_ROWS_FOR_MEAN = 50  # the mean target of a rarer id would give its rows' targets away
_HUGE = 1e30  # scikit-learn's trees work in float32, and not all of them take NaN
_N_TREES = 20
_LEARNING_RATE = 0.2
_BLOCK_ROWS = 16_384  # that are made dense at a time
_MOST_SPARSE_COLUMNS = 256  # the fullest ones, which the default trees read


def _default_trees(matrix: Any, signal: np.ndarray, rng: np.random.Generator) -> Trees:
    columns = np.arange(matrix.shape[1])
    if sparse.issparse(matrix):
        columns = np.argsort(-matrix.getnnz(axis=0), kind="stable")[:_MOST_SPARSE_COLUMNS]
    inputs = BinnedInputs.unset(len(columns), len(signal))
    for place, numbers in enumerate(_dense_columns(matrix, columns)):
        inputs.set(place, numbers, quantile_edges(numbers))
    (loss, targets, weights), start = Labels.of(signal)
    objective = Objective(Outcomes(loss, targets[None], weights))
    n_leaves = int(np.clip(len(signal) // 1000, 8, 32))
    settings = TreeSettings(_LEARNING_RATE, max_depth=n_leaves, max_leaves=n_leaves)
    no_signs = np.zeros(len(columns), np.int8)
    booster = Booster(inputs, [inputs.varying], no_signs, objective, start[None], settings, rng)
    booster.grow(_N_TREES)
    trees = booster.trees(_N_TREES)
    return trees.reading(columns[trees.nodes.inputs])


def _dense_columns(matrix: Any, columns: np.ndarray) -> np.ndarray:
    return (matrix[:, columns].toarray() if sparse.issparse(matrix) else matrix[:, columns]).T


def _leaves(trees: Any, matrix: Any) -> np.ndarray:
    if isinstance(trees, Trees):
        columns, places = np.unique(trees.nodes.inputs, return_inverse=True)
        reading_columns = trees.reading(places)
        leaves = np.empty((matrix.shape[0], len(trees)), np.int32)
        for start in range(0, len(leaves), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            inputs = np.ascontiguousarray(_dense_columns(matrix[block], columns), np.float32)
            leaves[block] = reading_columns.leaves(inputs).T
        return leaves
    if hasattr(trees, "calc_leaf_indexes"):  # CatBoost
        leaves = trees.calc_leaf_indexes(matrix)
    elif hasattr(trees, "apply"):  # scikit-learn and XGBoost
        leaves = trees.apply(matrix)
    elif hasattr(trees, "booster_"):  # LightGBM
        leaves = trees.booster_.predict(matrix, pred_leaf=True)
    else:
        raise TypeError(
            f"{type(trees).__name__} does not tell its leaves. Use a scikit-learn ensemble with "
            "apply, or a LightGBM, XGBoost or CatBoost estimator."
        )
    return np.asarray(leaves, np.int32).reshape(matrix.shape[0], -1)


class TreeLeafEncoder(Appender):
    """Append each tree's leaf as a categorical column, for GBDT+LR and GBDT+FFM.

    The trees see numbers as they are. They see an id as its count and, if it is frequent, its mean
    target. Sparse input gets one-hot columns, which the models read as one field a tree.

    Leaves give away the targets of the rows that their trees were fitted on. So the trees see only
    a subsample, and `fit_transform`, which a Pipeline calls, leaves those rows' leaves missing.

    Parameters
    ----------
    estimator : estimator, default=None
        A scikit-learn ensemble with `apply`, or a LightGBM, XGBoost or CatBoost estimator. The
        default is 20 of CTRBoost's trees with 8 leaves, or up to 32 on many rows. Only the default
        can be saved with `skctr.save`.
    subsample : float, default=0.3
        Share of the rows that the trees are fitted on.
    max_samples : int, default=100_000
        The most rows that the trees are fitted on.
    random_state : int or RandomState, default=None
        Seeds the subsample and the default trees.

    Attributes
    ----------
    estimator_ : estimator
        The fitted trees.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        subsample: float = 0.3,
        max_samples: int = 100_000,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.subsample = subsample
        self.max_samples = max_samples
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the trees on a subsample."""
        self._fit(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return `X` with leaves that are missing in the rows that the trees have seen."""
        return self._with_leaves(X, *self._fit(X, y))

    def transform(self, X: Any) -> Any:
        """Return `X` with a column for each tree."""
        table = self._conform(X)
        matrix = self._matrix(table, self.encoder_.encoding_.encode(table))
        return self._with_leaves(X, matrix, hidden=np.arange(0))

    def _fit(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        """Return what the trees see of `X`, and the rows that they were fitted on."""
        check_parameters(self, _RULES)
        y, n_classes = self._read_y(y)
        rows = self._learn_columns(X, y, n_classes, FieldEncoder())
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        order = rng.permutation(len(y))
        target = read_target(y, len(y), n_classes)
        assert target
        signal = target.signal
        chosen = order[: min(int(np.ceil(self.subsample * len(y))), self.max_samples)]
        if n_classes:  # so that no class is missing
            chosen = np.union1d(chosen, order[np.unique(y[order], return_index=True)[1]])
        counts = tally(rows, chosen)
        sums = tally(rows, chosen, (signal - signal[chosen].mean()).astype(np.float32))
        self._means = np.where(
            counts >= _LEAST_ROWS_FOR_MEAN, sums / (counts + _LEAST_ROWS_FOR_MEAN), 0
        )
        self._counts = tally(rows, order)
        matrix = self._matrix(self._conform(X), rows)
        if self.estimator is None:
            self.estimator_ = _default_trees(matrix[chosen], signal[chosen], rng)
        else:
            self.estimator_ = clone(self.estimator).fit(matrix[chosen], y[chosen])
        self._leaves = list(map(np.unique, _leaves(self.estimator_, matrix[chosen]).T))
        return matrix, chosen

    def _matrix(self, X: Any, rows: Rows) -> Any:
        """Return what the trees see of conformed input."""
        if sparse.issparse(X):
            return X.astype(np.float32)
        space = self.encoder_.encoding_.space
        cells = rows.fields[rows.features].astype(np.intp) * rows.n_rows + owners_of(rows.offsets)
        is_curve = np.isin(space.parts, (KNOT, LINE))
        of_ids = np.where(is_curve[rows.features], 0, rows.full_values)
        counts, means = (
            np.bincount(cells, table[rows.features] * of_ids, space.n_fields * rows.n_rows)
            for table in (self._counts, self._means)
        )
        columns = []
        for at, field in enumerate(space.layout.fields):
            numbers = field.numbers(field.read(X))
            if numbers is not None:
                finite = np.nan_to_num(numbers.T, nan=-_HUGE).clip(-_HUGE, _HUGE)
                columns += list(np.atleast_2d(finite))
            if field.kind not in ("bins", "vector"):
                span = slice(at * rows.n_rows, (at + 1) * rows.n_rows)
                columns += [counts[span], means[span]]
        return np.array(columns, np.float32).T

    def _with_leaves(self, X: Any, matrix: Any, hidden: np.ndarray) -> Any:
        pairs = zip(self._leaves, _leaves(self.estimator_, matrix).T, strict=True)
        # -1 for a leaf that no fitted row reached, which CatBoost's full trees can have.
        codes = [pd.Index(known).get_indexer(column) for known, column in pairs]
        for tree_codes in codes:
            tree_codes[hidden] = -1
        by_tree = zip(self._leaves, codes, strict=True)
        if sparse.issparse(matrix):
            blocks = [
                sparse.eye(len(known) + 1, len(known), format="csr")[tree_codes]
                for known, tree_codes in by_tree
            ]
            return sparse.hstack([self._conform(X), *blocks], "csr")
        columns = [pd.Categorical.from_codes(tree_codes, known) for known, tree_codes in by_tree]
        return self._append(X, columns)

    def _new_names(self) -> list[str]:
        if self.encoder_.encoding_.column_names:
            return [f"leaf{tree}" for tree in range(len(self._leaves))]
        return [f"leaf{tree}={leaf}" for tree, known in enumerate(self._leaves) for leaf in known]

    def __skctr_save__(self, training_state: bool) -> Document | None:
        if "estimator_" not in vars(self):
            return None
        trees = self.estimator_  # any others are refused by name
        return {
            "encoder": self.encoder_,
            "counts": self._counts,
            "means": self._means,
            "trees": trees.to_document() if isinstance(trees, Trees) else trees,
            "leaves": self._leaves,
        }

    def __skctr_load__(self, state: Document) -> None:
        self.encoder_ = state["encoder"]
        self._counts = state["counts"]
        self._means = state["means"]
        for by_feature in self._counts, self._means:
            require_array(
                by_feature, np.float64, (self.encoder_.encoding_.space.n_features,), "means"
            )
        # numpy picks the columns that the trees read, and it checks them.
        self.estimator_ = Trees.from_document(state["trees"], 2**32, 1)
        self._leaves = state["leaves"]
        require(len(self._leaves) == len(self.estimator_) > 0, "leaves")
        for known in self._leaves:
            require(isinstance(known, np.ndarray) and known.ndim == 1, "leaves")
            require(len(np.unique(known)) == len(known), "leaves")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
