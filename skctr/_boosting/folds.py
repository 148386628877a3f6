"""Divide the rows into parts that stand to each other as new rows will to the training rows."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from .._data.log import Log
from .._data.split import oldest_first
from .._data.weighting import expand, in_counts, thin
from .._kernels.orders import shuffled
from .._validation import Rule

N_PARTS = 6
LEAST_PARTS = 3  # one to stop on, and two to cross-fit
SPLITTER = Rule(
    "a scikit-learn splitter or a list of splits",
    lambda cv: isinstance(cv, list | tuple) or hasattr(cv, "get_n_splits"),
)


class Partition(NamedTuple):
    log: Log
    parts: np.ndarray  # from 0 with no gaps
    shuffled: bool = False  # any row could have been in any part
    ordered: bool = False  # the last part comes after the others, so only it can stand for new rows


def _blocks(order: np.ndarray, n_parts: int) -> np.ndarray:
    parts = np.empty(len(order), np.intp)
    parts[order] = np.arange(len(order)) * n_parts // len(order)
    return parts


def _whole_groups(parts: np.ndarray, groups: np.ndarray, n_parts: int) -> np.ndarray:
    """Sort the groups by their mean part, and cut them into parts of like size."""
    sizes = np.bincount(groups)
    order = np.argsort(np.bincount(groups, parts) / np.maximum(sizes, 1), kind="stable")
    middles = np.empty(len(sizes))
    middles[order] = np.cumsum(sizes[order]) - sizes[order] / 2
    return (middles * n_parts / len(groups)).astype(np.intp)[groups]


def parts_of_splitter(cv: Any, X: Any, y: Any, groups: Any, classifies: bool) -> np.ndarray:
    """Put each row in the last test set that holds it. The rows in none come first, as part 0."""
    parts = np.zeros(len(y), np.intp)
    for part, (_, test) in enumerate(check_cv(cv, y, classifier=classifies).split(X, y, groups)):
        parts[test] = part + 1
    return parts


def _thinned(log: Log, n_parts: int, rng: np.random.Generator) -> Partition:
    """Deal out each row's count among the parts, as if its impressions were rows."""
    pieces, rest = [], log._replace(sources=np.arange(len(log.y)))
    for n_left in range(n_parts, 0, -1):
        both, held = thin(rest._replace(X=rest.sources), 1 / n_left, rng)
        pieces.append(both.take(np.flatnonzero(held)))
        rest = both.take(np.flatnonzero(~held))
        if not len(rest.y):
            break
    rows, weights = np.hstack([np.array([own.sources, own.weights]) for own in pieces])
    parts = np.repeat(np.arange(len(pieces)), [len(own.y) for own in pieces])
    log, sources = expand(log.take(rows.astype(np.intp))._replace(weights=weights))
    return Partition(log, parts[sources], shuffled=True)


def partition(
    log: Log,
    stated: np.ndarray | None,
    n_parts: int,
    classifies: bool,
    rng: np.random.Generator,
) -> Partition:
    """Return the `stated` parts, or blocks of time, or random parts. Groups are kept whole."""
    log = in_counts(log) if log.counted else log
    order, random = oldest_first(log), shuffled(np.arange(len(log.y)), rng)
    if stated is not None:
        parts = np.unique(stated, return_inverse=True)[1]
        if parts.max() == 1:  # one split, whose training rows still need folds
            parts = np.where(parts, n_parts - 1, _blocks(random, n_parts - 1))
    elif order is not None:
        parts = _blocks(order, n_parts)
        parts = parts if log.groups is None else _whole_groups(parts, log.groups, n_parts)
    elif log.groups is not None:
        parts = _whole_groups(rng.random(log.groups.max() + 1)[log.groups], log.groups, n_parts)
    elif log.counted:
        return _thinned(log, n_parts, rng)
    else:
        parts = np.empty(len(random), np.intp)
        dealt = random[np.argsort(log.y[random], kind="stable")] if classifies else random
        parts[dealt] = np.arange(len(dealt)) % n_parts  # so that every class is spread evenly
        return Partition(log, parts, shuffled=True)
    if log.counted:
        log, sources = expand(log)
        parts = parts[sources]
    ordered = stated is not None or order is not None
    return Partition(log, np.unique(parts, return_inverse=True)[1], ordered=ordered)
