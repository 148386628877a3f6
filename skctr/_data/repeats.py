"""Rows that share all their cells: impressions of their own, copies, or a table of counts.

The labels tell these apart. Impressions with the same cells disagree now and then. Copies never
disagree. In a table of clicks and misses, a row's only twin has the other label.
"""

from functools import partial
from typing import Any

import numpy as np

from .. import _constants as constants
from .._encoding.groups import column_digests
from .._encoding.numbers import spaced
from .._encoding.table import Table
from .._kernels.digests import hash_rows
from .._kernels.jit import read_only
from .._kernels.keys import distinct
from .._threads import ThreadPool, n_lent_threads
from .log import Log

_ODD = np.uint64(0x9E3779B97F4A7C15)
_MAX_STAMPS = 2  # more columns that never repeat are measurements
_LEAST_JOINED = 0.1  # pairs of twins for each row: fewer do little harm, and may well be real rows
_LEAST_AGREEMENT = 4  # one of many columns would show less by chance


def _codes(values: np.ndarray) -> np.ndarray:
    return distinct(values)[0]


def _scrambled(digests: np.ndarray, salt: int) -> np.ndarray:
    """Return hashes that can be added over the columns, and taken out again."""
    bits = (digests + np.uint64(salt)) * _ODD
    return (bits ^ (bits >> np.uint64(32))) * _ODD


def row_digests(X: Any, earlier: np.ndarray | None = None) -> np.ndarray:
    """Return a hash of all the cells of each row. For a table it can go on from `earlier` ones."""
    digests = np.zeros(X.shape[0], np.uint64) if earlier is None else earlier
    if isinstance(X, Table):
        for position in range(X.shape[1]):
            digests = digests * _ODD + column_digests(X, position)
    else:
        hash_rows(*map(read_only, (X.indptr, X.indices, X.data)), digests)
    return digests


def _recurring(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows whose cells recur in another row, and a code of those cells."""
    parts = [X]
    if isinstance(X, Table):  # a row drops out once it is unique, so varied columns go first
        few = X[spaced(X.n_rows, 256)]
        variety = [len(np.unique(column_digests(few, at))) for at in range(X.shape[1])]
        order = np.argsort(np.negative(variety), kind="stable")
        parts = [X.select(own) for own in np.split(order, [2, 4, 8, 16]) if len(own)]
    first, n_shares = row_digests(parts[0]), n_lent_threads()

    def search(share: int) -> tuple[np.ndarray, np.ndarray]:
        """Twins have one hash, so each thread can take the hashes of one remainder."""
        rows = np.flatnonzero(first.view(np.uint16)[1::4] % n_shares == share)
        digests = first[rows]
        for part in [None, *parts[1:]]:
            if len(rows):
                digests = digests if part is None else row_digests(part[rows], digests)
                codes = _codes(digests)
                kept = np.bincount(codes)[codes] > 1
                rows, digests = rows[kept], digests[kept]
        return rows, digests

    with ThreadPool(n_shares) as threads:
        found = threads.run([partial(search, share) for share in range(n_shares)])
    rows, digests = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(rows, kind="stable")
    return rows[order], _codes(digests[order])


def _log_chances(X: Any) -> np.ndarray:
    """Return the log probability of each row, were its columns independent."""

    def log_shares(values: np.ndarray) -> np.ndarray:
        codes = _codes(values)
        return np.log(np.bincount(codes) / X.shape[0])[codes]

    if isinstance(X, Table):
        return np.sum([log_shares(column_digests(X, at)) for at in range(X.shape[1])], axis=0)
    by_entry = log_shares(X.indices * np.pi + X.data)
    return np.diff(np.append(0, np.cumsum(by_entry))[X.indptr])


def expected_disagreement(labels: np.ndarray, sizes: np.ndarray) -> float:
    """Return how many groups of these sizes would hold two labels, if labels were independent."""
    shares = np.sort(np.bincount(labels))[-20:] / len(labels)
    sizes, counts = np.unique(sizes, return_counts=True)
    return float(counts @ (1 - (shares ** sizes[:, None]).sum(axis=1)))


def _copies(log: Log, rows: np.ndarray, cells: np.ndarray, mixed: np.ndarray) -> np.ndarray | None:
    """Return which of the recurring rows are copies, if their labels agree too well for chance."""
    sizes, n_unique = np.bincount(cells), len(log.y) - len(rows)
    if 2 * (sizes > constants.MAX_TYPICAL_COPIES).sum() > len(sizes) + n_unique:
        return None
    log_chances = _log_chances(log.X[rows])[distinct(cells)[1]]
    improbable = np.exp(log_chances) * len(rows) < sizes / 4
    if not improbable.any():
        return None
    # Real repeats gather among the commonest rows, so the rarer half makes the cleanest test.
    tested = improbable & (log_chances <= np.median(log_chances[improbable]))
    expected = expected_disagreement(_codes(log.y), sizes[tested])
    agree = expected >= 3 and mixed[tested].sum() < constants.MAX_COPY_DISAGREEMENT * expected
    return improbable[cells] if agree else None


def _merge(log: Log, rows: np.ndarray, twins: np.ndarray, at_most: int) -> Log:
    """Merge each run of up to `at_most` twins into its first row, which gets their weight."""
    order = np.argsort(twins, kind="stable")
    rows, twins = rows[order], twins[order]
    places = np.arange(len(rows))
    leaders = np.arange(len(log.y))
    leaders[rows] = rows[places - (places - np.searchsorted(twins, twins)) % at_most]
    weights = np.bincount(leaders, log.weights, len(leaders)).astype(float)
    return log._replace(weights=weights).take(np.flatnonzero(weights))


def resolve_repeats(log: Log, classes: bool) -> Log:
    """Merge copies into one weighted row, and mark a table of counts as `counted`.

    The weighted loss stays what it was. What changes is how much evidence the rows are.
    """
    rows, cells = _recurring(log.X)
    if not len(rows):
        return log
    labels = _codes(log.y[rows] if log.offsets is None else log.y[rows] + np.pi * log.offsets[rows])
    twins, examples = distinct(cells * len(rows) + labels)
    mixed, copies = np.bincount(cells[examples]) > 1, np.bincount(twins)
    if classes and log.weights is not None and np.ptp(log.weights):
        n_minority = len(log.y) - np.bincount(log.y).max()
        if len(rows) - len(copies) <= mixed.sum() / 10 and mixed.sum() >= min(10, n_minority / 2):
            return log._replace(counted=True)
    loads = int(np.gcd.reduce(copies)) if len(rows) == len(log.y) else 1
    if 1 < loads <= constants.MAX_TYPICAL_COPIES and len(copies) >= 50 and np.ptp(copies):
        return resolve_repeats(_merge(log, rows, twins, loads), classes)  # loaded several times
    if (copied := _copies(log, rows, cells, mixed)) is None:
        return log
    typical = np.median(copies[np.unique(twins[copied])])
    return _merge(log, rows[copied], twins[copied], int(4 * typical))


def _copied_columns(log: Log) -> list[int] | None:
    """Return the columns in which near copies agree, if a sample shows any.

    They may differ in columns that never repeat, such as a row number, and in one more, such as
    a joined category. The sample has about 200 pairs, were each row there twice.
    """
    n_rows, n_columns = log.X.shape
    size = min(int(20 * n_rows**0.5), n_rows)
    few = log.take(np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False)))
    digests = [_scrambled(column_digests(few.X, at), at) for at in range(n_columns)]
    shared = [at for at, own in enumerate(digests) if len(distinct(own)[1]) < size]
    if len(shared) < 2 or n_columns - len(shared) > _MAX_STAMPS:
        return None
    labels, summed = _codes(few.y), np.sum([digests[at] for at in shared], axis=0)

    def agreement(hashes: np.ndarray) -> tuple[float, int]:
        """Return chance's disagreements less four times the real ones, and count the twins."""
        cells, examples = distinct(hashes)
        if len(examples) == size:
            return 0.0, 0
        n_mixed = (np.bincount(cells[distinct(cells * size + labels)[1]]) > 1).sum()
        sizes = np.bincount(cells)
        return expected_disagreement(labels, sizes[sizes > 1]) - 4 * n_mixed, size - len(examples)

    whole, _ = agreement(summed)
    without = sorted((*agreement(summed - digests[at]), at) for at in shared)
    (runner_up, _, _), (best, n_twins, dropped) = without[-2:]
    # Where rows agree without any of several columns, the label just depends on few of them.
    stands_out = best > 3 * max(whole, runner_up, _LEAST_AGREEMENT)
    if len(shared) > 2 and stands_out and n_twins > _LEAST_JOINED * size**2 / n_rows:
        return [at for at in shared if at != dropped]
    return shared if whole > 0 and len(shared) < n_columns else None


def resolve_near_copies(log: Log, classes: bool) -> Log:
    """Like `resolve_repeats`, but copies may also differ in a few columns. The first is kept."""
    log = resolve_repeats(log, classes)
    if log.counted or not isinstance(log.X, Table) or not (columns := _copied_columns(log)):
        return log
    bare = log._replace(X=log.X.select(columns), sources=np.arange(len(log.y)))
    merged = resolve_repeats(bare, classes)
    if merged.sources is None or len(merged.y) == len(log.y):
        return log
    return log.take(merged.sources)._replace(weights=merged.weights, counted=merged.counted)
