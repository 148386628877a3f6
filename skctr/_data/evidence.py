"""Turn a raw log into the rows that a fit learns from, each with what a split must respect."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._encoding.groups import with_coded_text
from .._input.columns import take_cells
from .._input.matrix import as_matrix, take_rows
from .._input.table import Table
from .._kernels.encoding.keys import distinct
from .._support.sorting import stable_order
from .._support.threads import ThreadPool, lent_threads, n_lent_threads
from . import constants
from .digests import scrambled, uniform_numbers
from .log import Log
from .ordering import Order
from .repeats import TIME_SALT, Merged, Repeats, find_repeats
from .ties import Tie, find_tie, sample_size, turnover

FREE = np.uint64(0)  # the group of a row whose trials may go to different folds
_STRETCH_SALT = -5

# Takes X and some of its rows, and returns their order, if they have one.
OrderFinder = Callable[[Any, np.ndarray], Order | None]


class Evidence(NamedTuple):
    """A row for each pattern and target, in an order that does not depend on the given one."""

    X: Any  # the given rows
    log: Log  # whose X holds positions in `X`, so that the cells are gathered only once
    patterns: np.ndarray  # a hash of the cells of each row of `log`
    of_rows: np.ndarray  # the row of `log` that each given row went into
    order: Order | None
    tie: Tie | None
    design_effect: float  # how many tied observations are worth one independent observation
    has_stated_groups: bool
    whole_groups: np.ndarray  # `log.groups`, or what they are for models that must not memorise
    are_copies: np.ndarray  # which rows of `log` have a pattern that is one observation
    n_threads: int  # that were lent for examining it

    def with_cells(self, log: Log) -> Log:
        """Return rows that were taken from `log`, with their cells and their final worth."""
        trials = log.full_trials / self.design_effect
        weights = None if (log.full_weights == 1).all() else log.weights
        with ThreadPool(self.n_threads) as threads:
            X = _take_cells(self.X, log.X, threads)
        return log._replace(X=X, weights=weights, trials=None if (trials == 1).all() else trials)


def _take_cells(X: Any, rows: np.ndarray, threads: ThreadPool) -> Any:
    if not isinstance(X, Table):
        return take_rows(X, rows)
    columns = threads.map(partial(take_cells, rows=rows), X.columns)
    return Table(X.names, columns, len(rows), X.named)


def examine(
    log: Log,
    classifies: bool,
    find_order: OrderFinder | None = None,
    memorises: bool = False,
    times_are_folds: bool = False,
) -> Evidence:
    """Merge identical rows, and find what ties the others together and what orders them.

    The log's `times`, if it has any, take the place of any other order. A model that `memorises`
    must be validated on both known and new ids, so fewer groups are kept whole for it.
    """
    if isinstance(log.X, Table):
        log = log._replace(X=with_coded_text(log.X, lent_threads()))
    else:
        log = log._replace(X=as_matrix(log.X))
    repeats = find_repeats(log, classifies)
    units = repeats.finest_units if memorises else repeats.units
    separate = repeats.separate(units, constants.MEMORISING_TRIES if memorises else 1)
    rows, of_rows = _merge(log, repeats, units, separate)
    patterns = repeats.patterns.take(rows.X)
    codes = repeats.codes.take(repeats.merged.of_rows.take(rows.X))  # of the patterns
    may_part = separate.take(rows.X)
    sizes = np.bincount(codes, rows.trials)
    stays_whole = ~may_part | _stand_for_new(patterns, codes, sizes, repeats.coverage)
    groups = whole_groups = np.where(stays_whole, patterns, FREE)
    are_copies = ~may_part | (sizes == 1).take(codes)
    if memorises:
        whole_groups = np.where(repeats.separate(repeats.units)[rows.X], groups, patterns)

    order = None
    if find_order and log.times is None:
        firsts = repeats.first_rows()
        is_first = np.zeros(len(log.y), bool)
        is_first[firsts] = True
        order = find_order(log.X, np.flatnonzero(is_first))
        if order:
            places = (np.cumsum(is_first) - 1).take(firsts).take(codes)  # in the order's arrays
        if order and order.runs is not None:
            keys = stretches(order.runs).take(places)
            groups = np.where(keys == FREE, groups, keys)
            whole_groups = np.where(keys == FREE, whole_groups, keys)
        elif order and order.times is not None:
            rows = rows._replace(times=order.ranks().take(places))
            groups = whole_groups = patterns

    tie = _tie_among(log.X, rows)
    is_in_order = rows.times is not None and not times_are_folds
    if tie and tie.correlation <= 0 and not tie.is_id and is_in_order:
        # Time keeps a list's rows together. And a key that changes at each click, such as a
        # history, would leave the newest groups without their clicks.
        tie = None
    design_effect = 1.0
    if tie:
        keys = tie.keys(log)[rows.X]
        codes = distinct(keys)[0]
        sizes = np.bincount(codes, rows.trials)
        strengths = tie.strengths(sizes)
        if tie.correlation > 0:
            design_effect = float(np.average(sizes**strengths, weights=sizes))
        # Keeping a group whole costs little, so its chance of that is twice the tie's strength.
        whole_chances = np.minimum(2 * strengths, 1).clip(1e-12)
        draws = uniform_numbers(keys) / whole_chances[codes]
        whole_groups = np.where(draws < 1, keys, whole_groups)
        parted_share = tie.known_share if memorises else 0.0
        groups = np.where(draws < 1 - parted_share, keys, groups)
    if rows.groups is not None:
        groups = whole_groups = rows.groups
    return Evidence(
        X=log.X,
        log=rows._replace(groups=groups),
        patterns=patterns,
        of_rows=of_rows,
        order=order,
        tie=tie,
        design_effect=design_effect,
        has_stated_groups=log.groups is not None,
        whole_groups=whole_groups,
        are_copies=are_copies,
        n_threads=n_lent_threads(),
    )


def _stand_for_new(
    patterns: np.ndarray, codes: np.ndarray, sizes: np.ndarray, coverage: float
) -> np.ndarray:
    """Mark the rows of up to half of the patterns that recur, since new patterns will come too."""
    recurring = np.flatnonzero((sizes > 1).take(codes))
    row_sizes = sizes[codes[recurring]]
    chances = (1 - coverage) * turnover(len(sizes), row_sizes) / 2
    # A pattern that is far more frequent than a typical row's is no example of a new one.
    large = sizes[sizes > 1]
    typical_size = np.exp(large @ np.log(large) / sizes.sum())
    chances *= np.minimum(2 * typical_size / row_sizes, 1)
    draws = uniform_numbers(patterns[recurring])  # the draws of `separate`, so the chances overlap
    marked = np.zeros(len(codes), bool)
    marked[recurring] = draws < chances
    return marked


def _merge(
    log: Log, repeats: Repeats, units: np.ndarray, separate: np.ndarray
) -> tuple[Log, np.ndarray]:
    """Return the merged rows, whose X is a position in the log's, and where each row went."""
    merged = repeats.merged
    if log.times is not None:  # separate observations keep their times, and copies share the first
        first_times = log.times[repeats.first_rows()][repeats.codes][merged.of_rows]
        times = np.where(separate, log.times, first_times)
        merged = Merged.of(repeats.keys + scrambled(times, TIME_SALT), log.weights)
        log = log._replace(times=times)
    rows = log._replace(X=np.arange(len(log.y)), weights=None).take(merged.firsts)
    trials = np.rint(merged.weights / units.take(merged.firsts)).clip(1, 2**52)
    trials = np.where(separate.take(merged.firsts), trials, 1)
    return rows._replace(weights=merged.weights, trials=trials), merged.of_rows


def _tie_among(X: Any, rows: Log) -> Tie | None:
    """Look for a tie in a sample of the trials."""
    if not isinstance(X, Table) and rows.groups is None:
        return None  # a sparse matrix has no column of ids
    rng = np.random.default_rng(0)
    trials = rows.full_trials
    n_trials = trials.sum()
    if n_trials < 2:
        return None
    size = min(sample_size(n_trials), sample_size(len(trials)) * 4)
    picks = rng.choice(int(min(n_trials, 2**62)), size, replace=False)
    rising = stable_order(picks)  # in which order a search stays in cache
    chosen = np.empty_like(rising)
    chosen[rising] = np.searchsorted(np.cumsum(trials), picks[rising], "right")
    sample = rows.take(chosen)
    return find_tie(sample._replace(X=_take_cells(X, sample.X, lent_threads())), n_trials)


def stretches(runs: np.ndarray) -> np.ndarray:
    """Cut each run of rows into stretches of like length, and return a key for each row's.

    Neighbouring rows are more alike than later rows will be. Holding out whole stretches keeps
    that from flattering validation, and does no harm if the order is not one of time.
    """
    sizes = np.bincount(runs)
    positions = np.arange(len(runs))
    n_stretches = max(constants.STRETCHES_PER_RUN, constants.MIN_STRETCHES / len(sizes))
    lengths = np.ceil(sizes / n_stretches).astype(np.intp)[runs]
    starts = np.searchsorted(runs, runs)
    keys = scrambled(positions - (positions - starts) % lengths, _STRETCH_SALT)
    if len(sizes) > 1:
        return keys
    # One run may be the row numbers of a log that is sorted by user, where a stretch is all of a
    # user's rows. So only half of the stretches are kept whole, and the rest show known ids.
    return np.where(uniform_numbers(keys) < 0.5, keys, FREE)
