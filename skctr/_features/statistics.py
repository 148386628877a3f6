"""Counts and out-of-fold target means, of columns and of crosses of columns."""

from itertools import combinations
from math import comb
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from .._boosting.folds import SPLITTER, partition, stated_folds
from .._boosting.statistics import CrossCells, Folds, cross_keys, mean_step
from .._data.evidence import FREE
from .._data.log import Log
from .._data.splitter import Splitter
from .._encoding.crosses import strongest_features, useful_crosses
from .._encoding.field_encoder import FieldEncoder
from .._encoding.space import FeatureSpace
from .._fitting.arguments import read_groups, read_sample_weight
from .._kernels.rows import Rows
from .._schema.target import read_target
from .._support.documents import Document
from .._support.validation import (
    AUTO,
    NONE,
    POSITIVE,
    check_parameters,
    instance,
    integer,
    one_of,
    require,
)
from .appender import Appender, refuse_sparse

_RULES = {
    "pairs": NONE | AUTO | instance("a list of tuples of columns", list, tuple),
    "max_pairs": integer(0),
    "smooth": POSITIVE,
    "target_type": one_of("auto", "continuous", "multiclass"),
    "cv": integer(2) | SPLITTER,
}


class _Tally(NamedTuple):
    fields: list[int]
    keys: pd.Index
    statistics: np.ndarray  # float32 (1 + n_targets, n_keys + 1): the last are for unseen keys


def _rounded(counts: np.ndarray, means: np.ndarray, priors: np.ndarray, step: Any) -> np.ndarray:
    """Round counts to powers of the root of 2, and means, given less their priors, to a step."""
    magnitudes = np.rint(2 ** (np.rint(2 * np.log2(np.maximum(counts, 0.1))) / 2))
    return np.array([magnitudes, *(priors + np.rint(means / step) * step)], np.float32)


def _levels(rows: Rows, space: FeatureSpace) -> np.ndarray:
    """Return one feature for each field and row."""
    return strongest_features(space.without_lines(rows), space.n_fields)


class StatisticsEncoder(Appender):
    """Append how often each id and each useful cross of values occurs, and its mean target.

    As with scikit-learn's `TargetEncoder`, `fit_transform` differs from `fit` and then `transform`:
    it takes each row's means from the other folds, and counts only the other rows. So a row's own
    target never reaches its features, and training rows look like new ones.

    Counts are rounded to 0, 1, 2, 3, 4, 6, 8, 11, 16 and so on, and means to a third of their
    standard deviation. Exact values would name the id and the fold, and a model could then work out
    a row's target from the id's own weight.

    Parameters
    ----------
    pairs : list of tuples, "auto" or None, default="auto"
        Combinations of columns to describe besides the id columns. "auto" picks crosses of two to
        four columns that predict `y` beyond their separate effects, and every pair of id columns
        if those are few.
    max_pairs : int, default=45
        The most combinations that "auto" picks.
    smooth : float, default=3.0
        The overall mean counts as this many rows in every mean.
    target_type : {"auto", "continuous", "multiclass"}, default="auto"
        "continuous" gives one mean, and "multiclass" the share of each class. "auto" takes `y` for
        classes if it is text, or a few whole numbers that are not spread as counts are.
    cv : int, splitter or list of splits, default=5
        The folds of `fit_transform`. A number makes blocks of time where the rows are in time
        order, and random folds otherwise. A splitter's test sets become the folds. Unless the folds
        are random, a row's count also leaves out its whole fold.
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
        target_type: str = "auto",
        cv: Any = 5,
        random_state: Any = None,
    ) -> None:
        self.pairs = pairs
        self.max_pairs = max_pairs
        self.smooth = smooth
        self.target_type = target_type
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Choose the crosses, and learn the counts and the means.

        Parameters
        ----------
        X : DataFrame or array of shape (n_samples, n_columns)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights in the means. Counts are of rows.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group stay in one fold. It is passed on to `cv`.

        Returns
        -------
        self : StatisticsEncoder
        """
        self._fit(X, y, sample_weight, groups)
        return self

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None
    ) -> Any:
        """Fit as `fit` does, and return `X` with the statistics of the other folds."""
        return self._append(X, self._fit(X, y, sample_weight, groups))

    def transform(self, X: Any) -> Any:
        """Return `X` with the statistics of all the training rows."""
        refuse_sparse(X, type(self).__name__)
        table = self._conform(X)
        encoding = self.encoder_.encoding_
        levels = _levels(encoding.encode(table), encoding.space)
        columns = []
        for fields, keys, statistics in self._tallies:
            places = np.asarray(keys.get_indexer(cross_keys(levels[fields])), np.intp)
            columns += list(statistics[:, places])
        return self._append(X, columns)

    def _fit(self, X: Any, given_y: Any, sample_weight: Any, groups: Any) -> list[np.ndarray]:
        """Return the training rows' new columns."""
        check_parameters(self, _RULES)
        refuse_sparse(X, type(self).__name__)
        y, n_classes = self._read_y(given_y, self.target_type)
        rows = self._learn_columns(X, y, n_classes, FieldEncoder(min_count=1))
        weights = Log(X, y, read_sample_weight(sample_weight, len(y))).full_weights
        targets = y == np.arange(n_classes)[:, None] if n_classes > 2 else y[None]
        priors = np.average(targets, axis=1, weights=weights)[:, None]
        levels = _levels(rows, self.encoder_.encoding_.space)
        folds = self._folds(X, y, n_classes, groups)
        self._tallies = []
        columns = []
        for fields in self._choose_crosses(rows, y, n_classes):
            cells = CrossCells.of(levels[fields])
            counts = folds.counts(cells)
            means = [
                folds.means(cells, target, weights, self.smooth, prior)
                for target, prior in zip(targets, priors[:, 0], strict=True)
            ]
            by_cell, by_row = map(np.array, zip(*means, strict=True))
            step = mean_step(by_cell[:, cells.codes])
            # One more cell stands for the unseen keys.
            cell_counts = np.append(counts.by_cell, 0)
            cell_means = np.pad(by_cell, ((0, 0), (0, 1)))
            statistics = _rounded(cell_counts, cell_means, priors, step)
            self._tallies.append(_Tally(fields, pd.Index(cells.keys), statistics))
            columns += list(_rounded(counts.by_row, by_row, priors, step))
        return columns

    def _folds(self, X: Any, y: np.ndarray, n_classes: int, groups: Any) -> Folds:
        log = Log(self._conform(X), y, groups=read_groups(groups, len(y)))
        n_folds = self.cv
        if SPLITTER.accepts(self.cv):
            log = log._replace(times=stated_folds(self.cv, X, y, groups, bool(n_classes)))
            n_folds = None
        evidence = Splitter(self.encoder_.get_params()).examine(log, bool(n_classes))
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        # Every given row needs statistics of its own, so the rows are not merged.
        merged = evidence.log
        patterns = evidence.patterns
        by_pattern = (merged.groups == FREE) | (merged.groups == patterns)
        only_copies = np.where(evidence.are_copies, patterns, FREE)
        groups = np.where(by_pattern, only_copies, np.asarray(merged.groups))
        rows = merged._replace(groups=groups, weights=None, trials=None).take(evidence.of_rows)
        split = partition(evidence._replace(log=rows), n_folds, False, rng)
        return Folds(split.log, split.folds, split.in_blocks)

    def _choose_crosses(self, rows: Rows, y: np.ndarray, n_classes: int) -> list[list[int]]:
        encoding = self.encoder_.encoding_
        ids = [at for at, kind in enumerate(encoding.space.kinds) if kind in ("ids", "both")]
        if self.pairs == "auto":
            target = read_target(y, len(y), n_classes)
            assert target
            crosses = useful_crosses(rows, encoding.space, target.signal, self.max_pairs)
            if comb(len(ids), 2) <= self.max_pairs:
                crosses += map(list, combinations(ids, 2))
        else:
            crosses = [encoding.locate_fields(pair, "pairs") for pair in self.pairs or ()]
        crosses = list(map(list, dict.fromkeys(map(tuple, crosses))))
        return [[at] for at in ids] + crosses[: self.max_pairs if self.pairs == "auto" else None]

    @property
    def groups_(self) -> list[tuple[str, ...]]:
        names = self.encoder_.field_names_
        return [tuple(names[field] for field in tally.fields) for tally in self._tallies]

    def _new_names(self) -> list[str]:
        names = []
        for group, tally in zip(map(", ".join, self.groups_), self._tallies, strict=True):
            n_means = len(tally.statistics) - 1
            means = [f"share{at}" for at in range(n_means)] if n_means > 1 else ["mean"]
            names += [f"{statistic}({group})" for statistic in ("count", *means)]
        return names

    def __skctr_save__(self, training_state: bool) -> Document | None:
        if "encoder_" not in vars(self):
            return None
        crosses = [
            {"fields": fields, "keys": keys.to_numpy(), "statistics": statistics}
            for fields, keys, statistics in self._tallies
        ]
        return {"encoder": self.encoder_, "crosses": crosses}

    def __skctr_load__(self, state: Document) -> None:
        self.encoder_ = state["encoder"]
        self._tallies = []
        n_fields = self.encoder_.encoding_.space.n_fields
        for stored in state["crosses"]:
            tally = _Tally(list(stored["fields"]), pd.Index(stored["keys"]), stored["statistics"])
            require(tally.fields and set(tally.fields) <= set(range(n_fields)), "crosses")
            require(tally.statistics.shape[1:] == (len(tally.keys) + 1,), "statistics")
            require(tally.keys.is_unique, "keys of the statistics")
            self._tallies.append(tally)
