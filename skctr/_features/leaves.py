"""Each boosted tree's leaf as a categorical column (He et al., 2014)."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.utils import Tags, check_random_state

from .._encoding.cells import is_number
from .._encoding.columns import QUANTITIES, field_cells
from .._encoding.encoder import FieldEncoder
from .._encoding.machinery import signal_of
from .._kernels.rows import Rows, owners_of, tally
from .._validation import check_parameters, integer, number
from .appender import Appender

_RULES = {
    "subsample": number("a number above 0 and at most 1", lambda share: 0 < share <= 1),
    "max_samples": integer(1),
}
_LEAST_ROWS_FOR_MEAN = 50  # the mean target of a rarer id would give its rows' targets away
_HUGE = 1e30  # scikit-learn's trees work in float32, and not all of them take NaN


def _leaves(trees: Any, matrix: Any) -> np.ndarray:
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
        default is 20 gradient-boosted trees of 8 leaves, or up to 32 on many rows.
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
        return self._with_leaves(X, self._matrix(X, self._encode(X)), np.arange(0))

    def _fit(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        """Return what the trees see of `X`, and the rows that they were fitted on."""
        check_parameters(self, _RULES)
        y, has_classes = self._read_y(y)
        rows, rng = self._learn_columns(X, y, FieldEncoder()), check_random_state(self.random_state)
        order, signal = rng.permutation(len(y)), signal_of(y, len(y))
        assert signal is not None
        chosen = order[: min(int(np.ceil(self.subsample * len(y))), self.max_samples)]
        if has_classes:  # so that no class is missing
            chosen = np.union1d(chosen, order[np.unique(y[order], return_index=True)[1]])
        counts = tally(rows, chosen)
        sums = tally(rows, chosen, (signal - signal[chosen].mean()).astype(np.float32))
        self._means = sums / (counts + _LEAST_ROWS_FOR_MEAN) * (counts >= _LEAST_ROWS_FOR_MEAN)
        self._counts = tally(rows, order)
        binary = has_classes and y.max() == 1
        trees = (
            self._default(binary, len(chosen), rng)
            if self.estimator is None
            else clone(self.estimator)
        )
        matrix, target = (
            self._matrix(X, rows),
            signal if self.estimator is None and not binary else y,
        )
        self.estimator_ = trees.fit(matrix[chosen], target[chosen])
        self._leaves = [np.unique(column) for column in _leaves(trees, matrix[chosen]).T]
        return matrix, chosen

    def _default(self, binary: bool, n_rows: int, rng: np.random.RandomState) -> Any:
        return (GradientBoostingClassifier if binary else GradientBoostingRegressor)(
            n_estimators=20,
            learning_rate=0.2,
            max_depth=None,
            max_leaf_nodes=int(np.clip(n_rows // 1000, 8, 32)),
            min_samples_leaf=int(np.clip(n_rows // 8, 1, 50)),
            max_features=0.3,
            random_state=rng.randint(2**31 - 1),
        )

    def _matrix(self, X: Any, rows: Rows) -> Any:
        X, fields = self.encoder_._conform(X), self.encoder_._plain_fields()
        if sparse.issparse(X):
            return X.astype(np.float32)
        cells = rows.fields[rows.features].astype(np.intp) * rows.n_rows + owners_of(rows.offsets)
        is_id = (self.encoder_._families() % 2 == 0)[rows.features] * rows.full_values
        counts, means = (
            np.bincount(cells, table[rows.features] * is_id, len(fields) * rows.n_rows).reshape(
                len(fields), -1
            )
            for table in (self._counts, self._means)
        )
        columns = []
        for at, field in enumerate(fields):
            if field.kind in QUANTITIES:
                keys = field_cells(field, X, None).keys
                columns.append(np.where(is_number(keys), keys.clip(-_HUGE, _HUGE), -_HUGE))
            if field.kind != "bins":
                columns += [counts[at], means[at]]
        return np.array(columns, np.float32).T

    def _with_leaves(self, X: Any, matrix: Any, hidden: np.ndarray) -> Any:
        pairs = zip(self._leaves, _leaves(self.estimator_, matrix).T, strict=True)
        # -1 for a leaf that no fitted row reached, which CatBoost's full trees can have.
        codes = [pd.Index(known).get_indexer(column) for known, column in pairs]
        for own in codes:
            own[hidden] = -1
        if sparse.issparse(matrix):
            blocks = [
                sparse.eye(len(known) + 1, len(known), format="csr")[own]
                for known, own in zip(self._leaves, codes, strict=True)
            ]
            return sparse.hstack([self.encoder_._conform(X), *blocks], "csr")
        return self._append(
            X,
            [
                pd.Categorical.from_codes(own, known)
                for known, own in zip(self._leaves, codes, strict=True)
            ],
        )

    def _new_names(self) -> list[str]:
        if self.encoder_._names:
            return [f"leaf{tree}" for tree in range(len(self._leaves))]
        return [f"leaf{tree}={leaf}" for tree, known in enumerate(self._leaves) for leaf in known]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
