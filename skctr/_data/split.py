"""Which rows a fit holds out."""

from dataclasses import dataclass

import numpy as np

from .. import _constants as constants
from .._encoding.ordering import progress_in_sequences, time_order
from .._kernels.orders import shuffled
from .log import Log
from .weighting import expand, in_counts, thin


def oldest_first(log: Log, strategy: str = "auto") -> np.ndarray | None:
    """Return the rows from the oldest to the newest, or None where their order says nothing."""
    times = None if strategy == "random" else time_order(log.X)
    if times is None:
        if strategy == "auto" and (progress := progress_in_sequences(log.X)) is not None:
            return np.argsort(progress, kind="stable")
        return np.arange(len(log.y)) if strategy == "last" else None
    first, last = (np.nanmedian(half) for half in np.array_split(times[~np.isnan(times)], 2))
    return np.arange(len(log.y))[:: -1 if first > last and strategy == "auto" else 1]


@dataclass(frozen=True)
class HoldOut:
    fraction: float  # 0 for no hold-out
    strategy: str = "auto"  # or "random" or "last"
    max_rows: int = constants.MAX_HELD_ROWS

    def size(self, n_rows: int) -> int:
        return min(int(n_rows * self.fraction), self.max_rows)

    def split(self, log: Log, classes: bool, rng: np.random.Generator) -> tuple[Log, np.ndarray]:
        """Return the rows to encode, and a mask of the held ones. Counted rows become pieces."""
        if not log.counted:
            return log, self.choose(log, classes, rng)
        log = in_counts(log)
        if self.fraction and log.groups is None and oldest_first(log, self.strategy) is None:
            log, held = thin(log, self.fraction, rng)  # a whole row would be all of a cell's clicks
            held &= _informative(log.y, held, classes)
        else:
            held = self.choose(log, classes, rng)
        log, sources = expand(log)
        return log, held[sources]

    def choose(
        self, log: Log, classes: bool, rng: np.random.Generator, size: int | None = None
    ) -> np.ndarray:
        """Return a mask of the held rows: the newest, or a random sample, in whole groups.

        A split with one target on either side says nothing, so it gives way to the next choice.
        """
        size = self.size(len(log.y)) if size is None else size
        if size and (order := oldest_first(log, self.strategy)) is not None:
            # Under recency weights, the newest rows could hold nearly all that there is to learn.
            newest = np.cumsum(log.full_weights[order[::-1]])
            n_affordable = np.searchsorted(newest, 2 * newest[-1] * size / len(order)) + 1
            held = _last(order, log.groups, min(size, int(n_affordable)))
            if _informative(log.y, held, classes):
                return held
        for _ in range(3 if size else 0):
            order = shuffled(np.arange(len(log.y)), rng)
            if log.groups is not None:
                order = np.argsort(rng.permutation(log.groups.max() + 1)[log.groups], kind="stable")
            elif classes:  # every class gives its share
                order = order[np.argsort(log.y[order], kind="stable")]
                picks = ((np.arange(size) + 0.5) * len(order) / size).astype(int)
                order = np.append(np.delete(order, picks), order[picks])
            held = _last(order, log.groups, size)
            if _informative(log.y, held, classes):
                return held
        return np.zeros(len(log.y), bool)


def _last(order: np.ndarray, groups: np.ndarray | None, size: int) -> np.ndarray:
    """Return a mask of about `size` rows from the end of `order`, in whole groups."""
    held = np.zeros(len(order), bool)
    if groups is None:
        held[order[len(order) - size :]] = True
        return held
    sizes = np.bincount(groups)
    ranked = np.argsort(-np.bincount(groups[order], np.arange(len(order))) / np.maximum(sizes, 1))
    ranked = ranked[sizes[ranked] <= len(order) / 2]  # or little would be left to train on
    return np.isin(groups, ranked[np.cumsum(sizes[ranked]) - sizes[ranked] < size])


def _informative(y: np.ndarray, held: np.ndarray, classes: bool) -> bool:
    if not (held.any() and np.ptp(y[held]) and np.ptp(y[~held])):
        return False
    return not classes or bool(np.isin(y[held], np.flatnonzero(np.bincount(y[~held]))).mean() > 0.9)
