"""Deal rows into folds that stand to each other as new rows will to the training rows.

A hold-out is the last of two folds.
"""

from typing import NamedTuple

import numpy as np

from .._kernels.encoding.keys import distinct
from .._kernels.encoding.orders import shuffled
from .._support.sorting import stable_order
from . import constants
from .evidence import FREE
from .log import Log

_RANDOM_TRIES = 3


class Split(NamedTuple):
    log: Log  # where a row of several trials has become several rows
    folds: np.ndarray  # of each row
    in_time_order: bool = False


def group_codes(log: Log) -> np.ndarray:
    """Number the rows' groups from 0. A row in no group is one of its own."""
    if log.groups is None:
        return np.arange(len(log.y))
    codes = np.empty(len(log.y), np.intp)
    free = log.groups == FREE
    codes[~free], examples = distinct(log.groups[~free])
    codes[free] = len(examples) + np.arange(np.count_nonzero(free))
    return codes


def hold_out(
    log: Log, fraction: float, max_rows: int, classifies: bool, rng: np.random.Generator
) -> Split:
    """Return a split whose fold 1 is held out. It is empty if no hold-out would tell anything."""
    n_rows = min(log.full_trials.sum(), _piece_budget(log))
    share = min(int(n_rows * fraction), max_rows) / n_rows
    if not share:
        return _in_pieces(Split(log, np.zeros(len(log.y), np.intp)), classifies)
    if log.times is not None and log.weights is not None:
        # Under recency weights, the newest rows could hold nearly all that there is to learn.
        newest_first = stable_order(log.times.max() - log.times)
        weights = np.cumsum(log.weights[newest_first])
        trials = np.cumsum(log.full_trials[newest_first])
        last_affordable = np.searchsorted(weights, 2 * share * weights[-1]).clip(max=len(log.y) - 1)
        share = min(share, trials[last_affordable] / trials[-1])
    return split(log, np.array([1 - share, share]), classifies, rng)


def split(log: Log, shares: np.ndarray, classifies: bool, rng: np.random.Generator) -> Split:
    """Return folds with these shares of the trials, in whole groups and from the oldest rows on.

    A last fold that cannot validate the others gives way to a random split, and then to one fold.
    """
    tries = [log._replace(times=None)] * _RANDOM_TRIES
    if log.times is not None:
        tries.insert(0, log)
    for tried in tries:
        found = _deal(tried, shares, classifies, rng)
        if _can_validate(found.log.y, found.folds == len(shares) - 1, classifies):
            return _in_pieces(found, classifies)
    return _in_pieces(Split(log, np.zeros(len(log.y), np.intp)), classifies)


def _deal(log: Log, shares: np.ndarray, classifies: bool, rng: np.random.Generator) -> Split:
    if log.times is not None or log.trials is None:
        return Split(log, _cut(log, shares, classifies, rng), log.times is not None)
    # A whole row would be all of a pattern's clicks, so its trials are dealt out one by one.
    parted = log.trials > 1
    if log.groups is not None:
        parted &= log.groups == FREE
    if not parted.any():
        folds = _cut(log, shares, classifies, rng)
        return Split(log._replace(weights=log.full_weights), folds)
    whole_rows = np.flatnonzero(~parted)
    parted_rows = np.flatnonzero(parted)
    whole_folds = _cut(log.take(whole_rows), shares, classifies, rng)
    dealt = rng.multinomial(log.trials[parted_rows].astype(np.int64), shares / shares.sum())
    places, parted_folds = np.nonzero(dealt)
    rows = log.take(np.append(whole_rows, parted_rows[places]))
    trials = np.append(log.trials[whole_rows], dealt[places, parted_folds])
    weights = rows.full_weights * (trials / rows.full_trials)
    folds = np.append(whole_folds, parted_folds)
    return Split(rows._replace(weights=weights, trials=trials), folds)


def _cut(log: Log, shares: np.ndarray, classifies: bool, rng: np.random.Generator) -> np.ndarray:
    """Line the groups up, by time or at random, and cut the line into folds."""
    if not len(log.y):
        return np.zeros(0, np.intp)
    groups = group_codes(log)
    sizes = np.bincount(groups, log.trials)
    line = shuffled(np.arange(len(sizes)), rng)
    if log.times is not None:
        mean_times = np.bincount(groups, log.times) / np.bincount(groups)
        line = line.take(stable_order(mean_times.take(line)))
    elif classifies:
        classes = np.zeros(len(sizes), log.y.dtype)
        np.maximum.at(classes, groups, log.y)
        line = line[_interleaved(classes[line], rng)]
    largest = sizes.argmax()
    if sizes[largest] > sizes.sum() / 2:  # it goes first, or little would be left to train on
        line = np.append(largest, line[line != largest])
    ends = np.cumsum(sizes.take(line))
    limits = np.rint(np.cumsum(shares[:-1]) / shares.sum() * ends[-1])
    folds = np.empty(len(sizes), np.intp)
    for fold, members in enumerate(np.split(line, np.searchsorted(ends, limits, "right"))):
        folds[members] = fold
    return folds.take(groups)


def _interleaved(classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return an order in which every class is spread evenly."""
    by_class = np.argsort(classes, kind="stable")
    counts = np.bincount(classes)
    places = np.concatenate([(np.arange(count) + rng.random()) / max(count, 1) for count in counts])
    return by_class[np.argsort(places, kind="stable")]


def _can_validate(y: np.ndarray, held: np.ndarray, classifies: bool) -> bool:
    """Tell whether each side has two targets, and the held rows' classes are trained on."""
    if held.all() or not (held.any() and np.ptp(y[held]) and np.ptp(y[~held])):
        return False
    if not classifies:
        return True
    trained_classes = np.flatnonzero(np.bincount(y[~held]))
    return bool(np.isin(y[held], trained_classes).mean() > 0.9)


def _piece_budget(log: Log) -> int:
    return max(constants.PIECES_PER_ROW * len(log.y), constants.MIN_PIECES)


def _in_pieces(found: Split, classifies: bool) -> Split:
    """Cut rows that are worth several into pieces of like size.

    SGD takes one step for each row, and the vocabulary counts rows.
    """
    log = found.log
    if log.weights is None:
        return found
    classes = log.y if classifies else np.zeros(len(log.y), np.intp)
    shares = log.weights / log.weights.max()  # so that the squares cannot overflow
    squares = np.bincount(classes, shares**2 / log.full_trials)
    units = squares / np.maximum(np.bincount(classes, shares), 1e-300)  # (Kish, 1965)
    worth = np.maximum(log.full_trials, np.floor(shares / np.maximum(units, 1e-300).take(classes)))
    if worth.max() == 1:
        return found
    piece_size = max(worth.sum() / _piece_budget(log), 1)
    n_pieces = np.rint(worth / piece_size).clip(1).astype(np.intp)
    rows = np.repeat(np.arange(len(n_pieces)), n_pieces)
    pieces = log._replace(weights=log.full_weights / n_pieces, trials=log.full_trials / n_pieces)
    return Split(pieces.take(rows), found.folds[rows], found.in_time_order)
