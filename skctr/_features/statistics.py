"""Counts and out-of-fold target means, of columns and of pairs of columns."""

from itertools import combinations
from math import comb
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from .._encoding.crosses import useful_pairs
from .._encoding.encoder import FieldEncoder
from .._encoding.machinery import signal_of
from .._kernels.rows import Rows
from .._validation import AUTO, NONE, POSITIVE, check_parameters, instance, integer
from .appender import Appender, refuse_sparse, target_columns

_RULES = {
    "pairs": NONE | AUTO | instance("a list of tuples of columns", list, tuple),
    "max_pairs": integer(0),
    "smooth": POSITIVE,
    "cv": integer(2),
}
_STEPS_A_DEVIATION = 3


class _Tally(NamedTuple):
    fields: list[int]
    keys: pd.Index
    # Both end with an item for unseen keys.
    counts: np.ndarray
    means: np.ndarray  # (n_targets, n_keys + 1)
    step: float  # what the means are rounded to


def _magnitudes(counts: np.ndarray) -> np.ndarray:
    return np.rint(2 ** (np.rint(2 * np.log2(np.maximum(counts, 0.1))) / 2)).astype(np.float32)


def _rounded(means: np.ndarray, step: float) -> np.ndarray:
    return (np.rint(means / step) * step).astype(np.float32)


def _keys(levels: np.ndarray, fields: list[int]) -> np.ndarray:
    keys = np.zeros(levels.shape[1], np.uint64)
    for field in fields:
        keys = keys * np.uint64(0x9E3779B97F4A7C15) + levels[field]
    return keys


class StatisticsEncoder(Appender):
    """Append how often each id and each useful pair of values occurs, and its mean target.

    As with scikit-learn's `TargetEncoder`, `fit_transform` differs from `fit` and then `transform`:
    it takes each row's means from the other folds, and counts only the other rows. So a row's own
    target never reaches its features, and training rows look like new ones.

    Counts are rounded to 0, 1, 2, 3, 4, 6, 8, 11, 16 and so on, and means to a third of their
    standard deviation. Exact values would name the id and the fold, and a model could then work out
    a row's target from the id's own weight.

    Parameters
    ----------
    pairs : list of tuples, "auto" or None, default="auto"
        Combinations of columns to describe besides the id columns. "auto" picks the pairs that
        predict `y` beyond their separate effects, and every pair of id columns if those are few.
    max_pairs : int, default=45
        The most pairs that "auto" picks.
    smooth : float, default=3.0
        The overall mean counts as this many rows in every mean.
    cv : int, default=5
        Folds of `fit_transform`.
    random_state : int or RandomState, default=None
        Seeds the folds.

    Attributes
    ----------
    groups_ : list of tuples
        The columns behind each count.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"site": list("aabb"), "ad": list("xyxx")})
    >>> StatisticsEncoder().fit_transform(frame, [1, 0, 1, 0])["count(site, ad)"].tolist()
    [0.0, 0.0, 1.0, 1.0]
    """

    def __init__(
        self,
        pairs: Any = "auto",
        *,
        max_pairs: int = 45,
        smooth: float = 3.0,
        cv: int = 5,
        random_state: Any = None,
    ) -> None:
        self.pairs = pairs
        self.max_pairs = max_pairs
        self.smooth = smooth
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Choose the pairs, and learn the counts and the means."""
        self._fit(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return `X` with the statistics of the other folds."""
        targets, all_codes = self._fit(X, y)
        folds = check_random_state(self.random_state).permutation(targets.shape[1]) % self.cv
        columns = []
        for tally, codes in zip(self._tallies, all_codes, strict=True):
            cells = codes * self.cv + folds
            counts, *sums = (
                np.bincount(codes, values)[codes] - np.bincount(cells, values)[cells]
                for values in (None, *targets)
            )
            means = _rounded(self._means(np.array(sums), counts, targets), tally.step)
            columns += [_magnitudes(tally.counts - 1)[codes], *means]
        return self._append(X, columns)

    def transform(self, X: Any) -> Any:
        """Return `X` with the statistics of all the training rows."""
        refuse_sparse(X, type(self).__name__)
        levels, columns = self._levels(self._encode(X)), []
        for tally in self._tallies:
            codes = tally.keys.get_indexer(_keys(levels, tally.fields))
            columns += [
                _magnitudes(tally.counts[codes]),
                *_rounded(tally.means[:, codes], tally.step),
            ]
        return self._append(X, columns)

    def _fit(self, X: Any, y: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        check_parameters(self, _RULES)
        refuse_sparse(X, type(self).__name__)
        y, has_classes = self._read_y(y)
        rows = self._learn_columns(X, y, FieldEncoder(min_count=1))
        levels, targets = self._levels(rows), target_columns(y, has_classes)
        self._tallies, all_codes = [], []
        for fields in self._choose_groups(rows, y):
            codes, keys = pd.factorize(_keys(levels, fields))
            counts = np.append(np.bincount(codes), 0.0)
            sums = [np.bincount(codes, target, len(counts)) for target in targets]
            means = self._means(np.array(sums), counts, targets)
            step = max(float(means[:, codes].std(axis=1).mean()) / _STEPS_A_DEVIATION, 1e-30)
            self._tallies.append(_Tally(fields, pd.Index(keys), counts, means, step))
            all_codes.append(codes)
        return targets, all_codes

    def _means(self, sums: np.ndarray, counts: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (sums + self.smooth * targets.mean(axis=1, keepdims=True)) / (counts + self.smooth)

    def _choose_groups(self, rows: Rows, y: np.ndarray) -> list[list[int]]:
        fields = self.encoder_._plain_fields()
        ids = [at for at, field in enumerate(fields) if field.kind in ("ids", "both")]
        if self.pairs == "auto":
            signal = signal_of(y, len(y))
            assert signal is not None
            pairs = list(map(sorted, useful_pairs(rows, len(fields), signal, self.max_pairs)))
            if comb(len(ids), 2) <= self.max_pairs:
                pairs += map(list, combinations(ids, 2))
        else:
            pairs = [self.encoder_._locate_fields(pair, "pairs") for pair in self.pairs or ()]
        pairs = list(map(list, dict.fromkeys(map(tuple, pairs))))
        return [[at] for at in ids] + pairs[: self.max_pairs if self.pairs == "auto" else None]

    @property
    def groups_(self) -> list[tuple[str, ...]]:
        names = self.encoder_.field_names_
        return [tuple(names[field] for field in tally.fields) for tally in self._tallies]

    def _new_names(self) -> list[str]:
        names = []
        for group, tally in zip(map(", ".join, self.groups_), self._tallies, strict=True):
            means = (
                [f"share{at}" for at in range(len(tally.means))]
                if len(tally.means) > 1
                else ["mean"]
            )
            names += [f"{statistic}({group})" for statistic in ("count", *means)]
        return names
