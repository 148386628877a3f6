"""How much evidence identical rows are.

Rows with the same cells form a *pattern*. Summing the weights of a pattern's rows for each target
loses nothing, and makes weights and repeats the same thing. The sums may count separate
impressions, or they may be copies and importances. The targets tell how far each is true: separate
impressions disagree now and then, and copies never do.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import brentq

from .._encoding.groups import column_digests
from .._input.columns import read_cells
from .._input.matrix import take_rows
from .._input.table import Table
from .._kernels.encoding.keys import distinct
from .._support.sorting import runs_of, stable_order
from . import constants
from .digests import row_digests, scrambled, uniform_numbers
from .log import Log

# Negative, since the salts of columns are their positions.
_OFFSET_SALT = -2
_GROUP_SALT = -3
TIME_SALT = -4
_NO_CHANCE = 1e-4


class Merged(NamedTuple):
    """Rows with one key, as one row each. They are in the order of the keys."""

    firsts: np.ndarray  # the position of the first row with each key
    weights: np.ndarray  # their total
    of_rows: np.ndarray  # which of these each row went into

    @classmethod
    def of(cls, keys: np.ndarray, weights: np.ndarray | None) -> "Merged":
        order = stable_order(keys)
        codes, starts = runs_of(keys.take(order))
        of_rows = np.empty_like(order)
        of_rows[order] = codes
        totals = np.bincount(codes, None if weights is None else weights.take(order))
        return cls(order.take(starts), totals.astype(float), of_rows)


class Repeats(NamedTuple):
    merged: Merged  # by pattern and target
    codes: np.ndarray  # the number of each merged row's pattern. They rise from 0
    independence: float  # from 0 for copies to 1 for separate observations
    coverage: float  # see `coverage`
    # These have an item for each row of the log.
    keys: np.ndarray  # a hash of the pattern and the target
    patterns: np.ndarray  # a hash of the pattern
    units: np.ndarray  # the weight of one observation
    finest_units: np.ndarray  # the least that it could be, judging by how disagreements come

    def separate(self, units: np.ndarray, n_tries: int = 1) -> np.ndarray:
        """Tell for each row whether its pattern's trials may part, or are copies of one.

        Each trial after the first shows a pattern to be no copy, with the chance `independence` in
        each of `n_tries`.
        """
        merged = self.merged
        codes = self.codes
        n_further = np.bincount(codes, merged.weights / units.take(merged.firsts)) - 1
        recurs = (np.bincount(codes) > 1) | (n_further >= 0.5)
        recurring = np.flatnonzero(recurs.take(codes))
        n_chances = n_tries * np.maximum(n_further[codes[recurring]], 0)
        draws = uniform_numbers(self.patterns[merged.firsts[recurring]])
        may_part = np.ones(len(codes), bool)
        may_part[recurring] = draws >= (1 - self.independence) ** n_chances
        return may_part.take(merged.of_rows)

    def first_rows(self) -> np.ndarray:
        """Return the position in the log of each pattern's first row."""
        firsts = np.full(self.codes[-1] + 1, len(self.keys))
        np.minimum.at(firsts, self.codes, self.merged.firsts)
        return firsts


def find_repeats(log: Log, classifies: bool) -> Repeats:
    patterns = row_digests(log.X)
    if log.offsets is not None:
        patterns += scrambled(log.offsets, _OFFSET_SALT)
    if log.groups is not None:
        patterns += scrambled(log.groups, _GROUP_SALT)
    # With ranks, the order of the keys depends neither on the targets nor on their units.
    ranks = log.y if classifies else np.unique(log.y, return_inverse=True)[1]
    keys = patterns + ranks.astype(np.uint64)
    merged = Merged.of(keys, log.weights)
    codes, examples = runs_of(patterns.take(merged.firsts))  # a pattern's keys are neighbours
    equation = _Equation(codes, log.y.take(merged.firsts), merged.weights, classifies)

    covered = 0.0  # which matters only where a row can be several trials
    if merged.weights.max() > equation.least or len(examples) < len(codes):
        covered = coverage(log.X, merged.firsts[examples])
    independence = equation.solve(covered**2 * _least_trials(log.X, len(examples)))
    units = equation.units(independence)
    lightest = equation.lightest()

    # Strong effects also make a pattern's rows agree. Where rows would recur by chance, and many
    # do disagree, they are likelier to be separate observations than copies.
    if independence < 1:
        likelihood = covered**2 * min(2 * equation.disagreement(), 1)
        if likelihood:
            independence += (1 - independence) * likelihood
            least = np.maximum(lightest, _importance_unit(log.weights))
            units = np.minimum(units, np.maximum(equation.units(independence), least))
    finest_units = np.maximum(lightest, _disagreement_unit(codes, merged.weights)).clip(max=units)
    return Repeats(
        merged=merged,
        codes=codes,
        independence=independence,
        coverage=covered,
        keys=keys,
        patterns=patterns,
        units=units.take(merged.of_rows),
        finest_units=finest_units.take(merged.of_rows),
    )


def _least_trials(X: Any, n_patterns: int) -> float:
    """Return a floor on the evidence, for a log in which chance explains why rows recur.

    A handful of patterns cannot be held out whole. And where there is one column, copies have no
    other to mislead, so each of its ids gets enough trials for a weight of its own.
    """
    for_lone_ids = constants.TRIALS_PER_LONE_ID * n_patterns if X.shape[1] == 1 else 0
    return max(constants.FEW_PATTERN_TRIALS, for_lone_ids)


def _importance_unit(weights: np.ndarray | None) -> float:
    """Return Kish's unit for weights with fractions, which cannot be counts, and otherwise 0."""
    if weights is None or not _has_fractions(weights):
        return 0.0
    return float(np.average(weights, weights=weights / weights.max()))


def _disagreement_unit(patterns: np.ndarray, weights: np.ndarray) -> float:
    """Estimate the weight of one observation from the lighter side of each disagreement.

    The lesser of two draws lies about half as far above the least value as one draw does.
    """
    mixed = np.bincount(patterns)[patterns] > 1
    if not mixed.any():
        return np.inf
    codes = runs_of(patterns[mixed])[0]
    lighter = np.full(codes.max() + 1, np.inf)
    np.minimum.at(lighter, codes, weights[mixed])
    return float(2 * lighter.mean() - weights.min())


def count_trials(log: Log, classifies: bool) -> float:
    """Return how many separate observations the rows are worth."""
    return float((log.full_weights / find_repeats(log, classifies).units).sum())


class _Equation:
    """Finds the unit of weight at which patterns show as many targets as independent trials would.

    A pattern of weight W is n = W / unit trials. If the targets have the shares p_k, it is expected
    to show `sum_k 1 - (1 - p_k)^n` different ones. The unit is `kish^(1 - t) * least^t`, where the
    *independence* t is from 0 to 1. At 0 it is `sum(W^2) / sum(W)`, which is right for copies and
    importances (Kish, 1965). At 1 the weights are counts. Each class has a unit of its own.
    """

    def __init__(
        self, patterns: np.ndarray, y: np.ndarray, weights: np.ndarray, classifies: bool
    ) -> None:
        """The arguments have an item for each pair of a pattern and a target."""
        self.patterns = patterns
        self.weights = weights
        self.targets = distinct(y)[0]
        classes = self.targets if classifies else np.zeros(len(y), np.intp)
        shares = weights / weights.max()  # so that the squares cannot overflow
        class_shares = np.bincount(classes, shares)
        kish = np.bincount(classes, shares**2) / class_shares * weights.max()
        self.class_weights = class_shares * weights.max()
        self.least = min(weights.min(), 1.0)
        self.classes = classes
        self.kish = np.maximum(kish, self.least)

    def units(self, independence: float) -> np.ndarray:
        return self._class_units(independence).take(self.classes)

    def _class_units(self, independence: float) -> np.ndarray:
        return self.kish ** (1 - independence) * self.least**independence

    def lightest(self) -> np.ndarray:
        """Return the least weight in each row's class."""
        by_class = np.full(len(self.kish), np.inf)
        np.minimum.at(by_class, self.classes, self.weights)
        return by_class.take(self.classes)

    def disagreement(self) -> float:
        """Return the further targets that patterns show, over those that counts would."""
        n_further = len(self.patterns) - self.patterns.max() - 1
        if not n_further:
            return 0.0
        return float(n_further / max(n_further + self.n_missing_targets(1.0), 1e-9))

    def n_missing_targets(self, independence: float) -> float:
        """Return how many more targets independent trials would show than the patterns do."""
        trials = self.weights / self.units(independence)
        shares, n_targets = _histogram(np.bincount(self.targets, trials) / trials.sum())
        sizes = np.bincount(self.patterns, trials)
        n_further = self._n_further(sizes[sizes > 1], shares, n_targets)
        return n_further - (len(trials) - len(sizes))

    @staticmethod
    def _n_further(sizes: np.ndarray, shares: np.ndarray, n_targets: np.ndarray) -> float:
        """Return the targets that patterns of these sizes are expected to show beyond one each."""
        sizes, n_patterns = _histogram(sizes)
        n_shown = (1 - (1 - shares) ** sizes[:, None]) @ n_targets
        return float(n_patterns @ (n_shown - 1))

    def solve(self, least_trials: float) -> float:
        """Return the independence, and at least that at which there are `least_trials`."""

        def n_spare_trials(independence: float) -> float:
            return (self.class_weights / self._class_units(independence)).sum() - least_trials

        if (self.kish == self.least).all():
            return 1.0
        has_disagreement = self.patterns.max() + 1 < len(self.patterns)
        by_targets = _root(self.n_missing_targets) if has_disagreement else 0.0
        return max(by_targets, _root(n_spare_trials))


def _root(rising: Any) -> float:
    """Return where a rising function reaches zero, from 0 to 1."""
    if rising(0.0) >= 0:
        return 0.0
    return 1.0 if rising(1.0) <= 0 else brentq(rising, 0, 1, xtol=1e-4)


def _histogram(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the count of the positive numbers within each step of about 3%."""
    steps = (32 * np.log(np.maximum(numbers, 1e-300))).astype(np.intp)
    steps -= steps.min(initial=0)
    counts = np.bincount(steps)
    filled = counts > 0
    return np.bincount(steps, numbers)[filled] / counts[filled], counts[filled]


def coverage(X: Any, rows: np.ndarray) -> float:
    """Return the chance that a row of independent columns is one of these distinct rows."""
    if not isinstance(X, Table):
        return _sparse_coverage(take_rows(X, rows))
    chances = np.ones(len(rows))
    for position in range(X.shape[1]):
        column = X.select([position])[rows]
        are_measured = _has_fractions(read_cells(column.columns[0]).keys)
        codes = distinct(column_digests(column, 0))[0]
        chances *= _frequencies(codes, len(rows), are_measured).take(codes)
        if chances.sum() < _NO_CHANCE:
            return 0.0
    return min(float(chances.sum()), 1.0)


def _sparse_coverage(X: Any) -> float:
    if X.binary and X.shape[1] <= X.nnz:  # its columns are codes already
        codes = X.indices
    else:
        codes = distinct(X.indices * np.pi + X.data)[0]
    frequencies = _frequencies(codes, X.shape[0], not X.binary and _has_fractions(X.data))
    holds = sparse.csr_array((np.ones(len(codes)), codes, X.indptr), (X.shape[0], len(frequencies)))
    return min(float(np.exp(holds @ np.log(frequencies + 1e-30)).sum()), 1.0)


def _frequencies(codes: np.ndarray, n_rows: int, are_measured: bool) -> np.ndarray:
    """Return each value's share of the rows. A measurement that one row has never comes again."""
    counts = np.bincount(codes, minlength=1)
    if are_measured:
        counts = np.maximum(counts - 1, 0)
    return counts / n_rows


def _has_fractions(numbers: np.ndarray) -> bool:
    return bool((np.abs(numbers - np.rint(numbers)) > 0).any())
