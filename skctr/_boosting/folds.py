"""The folds of the later stages, and those of them that validate."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from .._data.evidence import Evidence
from .._data.log import Log
from .._data.split import group_codes, split
from .._support.validation import Rule
from . import constants

N_FOLDS = 6
LEAST_FOLDS = 3  # one to validate on, and two for out-of-fold statistics
MOST_STATED_FOLDS = 12  # each costs a fit of the crosses' effects, so more are joined
MOST_SPLITS = 10_000
SPLITTER = Rule(
    "a scikit-learn splitter or a list of splits",
    lambda cv: isinstance(cv, list | tuple) or hasattr(cv, "get_n_splits"),
)


class Folding(NamedTuple):
    log: Log  # whose X holds positions
    folds: np.ndarray  # from 0 with no gaps
    in_time_order: bool
    in_blocks: bool  # of time, or of neighbouring rows: only what lasts beyond a fold counts
    validating: list[int]  # the folds that are set aside in turn
    are_unlike: bool  # those folds stand for different futures, so a stage must help on each


def stated_folds(cv: Any, X: Any, y: Any, groups: Any, classifies: bool) -> np.ndarray:
    """Put each row in the last test set that holds it. The rows in none come first, as fold 0."""
    splitter = check_cv(cv, y, classifier=classifies)
    n_splits = splitter.get_n_splits(X, y, groups)
    if n_splits > MOST_SPLITS:
        raise ValueError(f"cv makes {n_splits:,} splits, and the limit is {MOST_SPLITS:,}.")
    folds = np.zeros(len(y))
    for fold, (_, test) in enumerate(splitter.split(X, y, groups), 1):
        folds[test] = fold
    return folds


def shares_of(stated: np.ndarray, trials: np.ndarray | None) -> np.ndarray:
    """Return the share of the trials in each stated fold."""
    folds = np.unique(stated, return_inverse=True)[1]
    n_folds = folds.max() + 1
    if n_folds > MOST_STATED_FOLDS:
        folds = folds * MOST_STATED_FOLDS // n_folds
    sizes = np.bincount(folds, trials)
    if n_folds < LEAST_FOLDS:  # one split, whose training rows still need folds
        sizes = np.append(np.full(N_FOLDS - 1, sizes[0] / (N_FOLDS - 1)), sizes[1:])
    return sizes / sizes.sum()


def partition(
    evidence: Evidence, n_folds: int | None, classifies: bool, rng: np.random.Generator
) -> Folding:
    """Cut the rows into `n_folds` or, with None, into the folds that their `times` state."""
    log = evidence.log
    if n_folds is None:
        shares = shares_of(np.asarray(log.times), log.trials)
    else:
        shares = np.full(n_folds, 1 / n_folds)
    found = split(log, shares, classifies, rng)
    folds = np.unique(found.folds, return_inverse=True)[1]
    last = int(folds.max())
    if not found.in_time_order:
        n_wanted = max(round(constants.STOPPING_ROWS * (last + 1) / len(folds)), 1)
        validating = list(range(last, -1, -1))[: min(n_wanted, constants.MAX_TRIALS)]
    elif n_folds is None:
        folds, validating = _with_random_fold(folds, group_codes(found.log), rng)
    else:
        validating = [last]
    in_stretches = evidence.order is not None and evidence.log.times is None
    in_blocks = found.in_time_order or in_stretches
    are_unlike = found.in_time_order and len(validating) > 1
    return Folding(found.log, folds, found.in_time_order, in_blocks, validating, are_unlike)


def _with_random_fold(
    folds: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, list[int]]:
    """Draw one more fold from the earlier stated ones, and validate on it as well as on the last.

    A splitter may hold out only new users, or even each user's clicks without the misses. What the
    stages learn from such folds must not harm the rows of known users.
    """
    last = int(folds.max())
    drawn = (rng.random(groups.max() + 1) < 1 / (last + 1))[groups]
    with_drawn = np.where(drawn & (folds < last), last + 1, folds)
    if len(np.unique(with_drawn)) < last + 2:
        return folds, [last]
    return with_drawn, [last, last + 1]
