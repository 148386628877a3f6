"""How much evidence identical rows are.

Rows with the same cells form a *pattern*. Summing the weights of a pattern's rows for each target
loses nothing, and makes weights and repeats the same thing. The sums may count separate
impressions, or they may be copies and importances. The targets tell how far each is true: separate
impressions disagree now and then, and copies never do.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from .._encoding.groups import column_digests
from .._input.columns import read_cells
from .._input.table import Table
from .._kernels.encoding.keys import distinct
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
        of_rows, firsts = distinct(keys)
        order = np.argsort(keys[firsts])
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        totals = np.bincount(of_rows, weights).astype(float)
        return cls(firsts[order], totals[order], ranks[of_rows])


class Repeats(NamedTuple):
    merged: Merged  # by pattern and target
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
        patterns = self.patterns[merged.firsts]
        codes = distinct(patterns)[0]
        n_further = np.maximum(np.bincount(codes, merged.weights / units[merged.firsts]) - 1, 0)
        is_alone = (np.bincount(codes) == 1) & (n_further < 0.5)
        copy_chances = np.where(is_alone, 0, (1 - self.independence) ** (n_tries * n_further))
        return (uniform_numbers(patterns) >= copy_chances[codes])[merged.of_rows]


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
    codes, examples = distinct(patterns[merged.firsts])
    equation = _Equation(codes, log.y[merged.firsts], merged.weights, classifies)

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
        independence=independence,
        coverage=covered,
        keys=keys,
        patterns=patterns,
        units=units[merged.of_rows],
        finest_units=finest_units[merged.of_rows],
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
    codes = distinct(patterns[mixed])[0]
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
        kish = np.bincount(classes, shares**2) / np.bincount(classes, shares) * weights.max()
        self.least = min(weights.min(), 1.0)
        self.classes = classes
        self.kish = np.maximum(kish, self.least)

    def units(self, independence: float) -> np.ndarray:
        return (self.kish ** (1 - independence) * self.least**independence)[self.classes]

    def lightest(self) -> np.ndarray:
        """Return the least weight in each row's class."""
        by_class = np.full(len(self.kish), np.inf)
        np.minimum.at(by_class, self.classes, self.weights)
        return by_class[self.classes]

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
            return (self.weights / self.units(independence)).sum() - least_trials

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

    def shares(values: np.ndarray, are_measured: bool = False) -> np.ndarray:
        """A measurement that only one row has would never come again."""
        codes = distinct(values)[0]
        counts = np.bincount(codes)
        if are_measured:
            counts -= 1
        return counts[codes] / len(rows)

    if not isinstance(X, Table):
        X = X[rows]
        by_entry = shares(X.indices * np.pi + X.data, _has_fractions(X.data))
        log_chances = np.append(0, np.cumsum(np.log(by_entry + 1e-30)))
        return min(float(np.exp(np.diff(log_chances[X.indptr])).sum()), 1.0)
    chances = np.ones(len(rows))
    for position in range(X.shape[1]):
        column = X.select([position])[rows]
        are_measured = _has_fractions(read_cells(column.columns[0]).keys)
        chances *= shares(column_digests(column, 0), are_measured)
        if chances.sum() < _NO_CHANCE:
            return 0.0
    return min(float(chances.sum()), 1.0)


def _has_fractions(numbers: np.ndarray) -> bool:
    return bool((np.abs(numbers - np.rint(numbers)) > 0).any())
