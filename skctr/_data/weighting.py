"""How much evidence a weighted row is."""

from dataclasses import dataclass, replace

import numpy as np

from .. import _constants as constants
from .._kernels.rows import UNWEIGHTED
from .log import Log

_SPARE_ROWS = 50  # so that a chunk of a few heavy rows keeps its weight


def in_counts(log: Log) -> Log:
    """Rescale counts that were normalised or decayed, so that a light row is one impression."""
    weights = log.full_weights
    return log._replace(weights=weights / min(np.quantile(weights, 0.1), 1.0))


def thin(log: Log, fraction: float, rng: np.random.Generator) -> tuple[Log, np.ndarray]:
    """Hold out a binomial share of each row's count. Return both parts, and a mask of the held."""
    weights = log.full_weights
    trials = np.rint(weights).clip(1, 2**62).astype(np.int64)
    held = weights * (rng.binomial(trials, fraction) / trials)
    parts = np.append(weights - held, held)
    kept = np.flatnonzero(parts)
    return log.take(kept % len(held))._replace(weights=parts[kept]), kept >= len(held)


def expand(log: Log) -> tuple[Log, np.ndarray]:
    """Cut counted rows into pieces of like weight for SGD. Also return their sources."""
    weights = log.full_weights
    budget = max(constants.PIECES_PER_ROW * len(weights), constants.MIN_PIECES)
    n_pieces = np.rint(weights / max(weights.sum() / budget, 1)).clip(1).astype(int)
    sources = np.repeat(np.arange(len(weights)), n_pieces)
    return log._replace(weights=weights / n_pieces).take(sources), sources


def truncated(log: Log, classes: bool) -> Log:
    """Cap each weight at `sqrt(n)` times the mean of its class's `n` (Ionides, 2008).

    One row could otherwise outweigh all the rest, and leave no evidence to learn from.
    """
    if log.weights is None or log.counted:
        return log
    weights, labels = log.weights, log.y if classes else np.zeros(len(log.y), np.intp)
    roots = np.sqrt(np.bincount(labels).clip(1))
    for _ in range(8):  # the mean falls with the cap
        weights = np.minimum(weights, (np.bincount(labels, weights) / roots)[labels])
    return log._replace(weights=weights)


def rates_as_counts(log: Log) -> Log:
    """Turn each rate, weighted by its impressions, into a row of clicks and a row of misses."""
    weights = (log.full_weights * np.array([log.y, 1 - log.y])).T.ravel()
    kept = np.flatnonzero(weights)
    return log.take(kept // 2)._replace(y=1.0 - kept % 2, weights=weights[kept], counted=True)


@dataclass(frozen=True)
class Weighting:
    """Training sees `weight / (unit * class_factors[y])`, so that 1 is one row of evidence.

    Dividing a class's weights by `c` only lowers its log odds by `log c`, which the scores get
    back. That uses every row of a downsampled class in full (King and Zeng, 2001).
    """

    unit: float = 1.0
    class_factors: tuple[float, ...] = ()

    @classmethod
    def of(
        cls, log: Log, class_weights: np.ndarray | None, n_classes: int, by_class: bool
    ) -> "Weighting":
        """`by_class` tells whether the loss allows class factors."""
        if log.weights is None and class_weights is None:
            return cls()
        y, importance = log.y, np.ones(len(log.y)) if log.counted else log.full_weights
        importance = importance if class_weights is None else importance * class_weights[y]
        factors = np.ones(0)
        if by_class:
            totals, sizes = np.bincount(y, importance, n_classes), np.bincount(y, None, n_classes)
            factors = np.where(totals > 0, totals / np.maximum(sizes, 1), importance.mean())
            importance = importance / factors[y]
        # The sandwich variance of a weighted mean is that of `sum(w) / unit` plain rows, where
        # unit = sum(w^2 r^2) / sum(w r^2) for residuals r (Kish, 1965; White, 1982).
        largest = importance.max()
        shares = importance / largest
        if n_classes:
            residuals = 1 - (np.bincount(y, shares) / shares.sum())[y]
        else:
            residuals = (y - np.average(y, weights=shares)) / (np.ptp(y) or 1)
        squares = shares * (residuals**2 + 1e-12)
        return cls(float(largest * (shares @ squares) / squares.sum()), tuple(factors.tolist()))

    def limited(self, log: Log, class_weights: np.ndarray | None, n_classes: int) -> "Weighting":
        """Return the weighting for later rows, whose weights may be on a far larger scale.

        However much they matter, they are taken for at most twice the evidence that they hold.
        """
        if log.weights is None and not self.class_factors:
            return self
        class_weights = np.ones(n_classes) if class_weights is None else class_weights
        by_class = class_weights / (self.class_factors or 1) if n_classes else None
        total = (log.full_weights * (1 if by_class is None else by_class[log.y])).sum()
        evidence = total / self.of(log, by_class, n_classes, False).unit
        return replace(self, unit=max(self.unit, float(total / (2 * (evidence + _SPARE_ROWS)))))

    def apply(self, log: Log, class_weights: np.ndarray | None) -> np.ndarray:
        """Return the weights for the kernels."""
        if log.weights is None and class_weights is None and not self.class_factors:
            return UNWEIGHTED
        weights = log.full_weights / self.unit
        if class_weights is not None:
            weights = weights * class_weights[log.y]
        if self.class_factors:
            weights = weights / np.array(self.class_factors)[log.y]
        return UNWEIGHTED if np.allclose(weights, 1, 1e-7) else weights.clip(1e-12).astype("f4")

    def log_factors(self) -> np.ndarray | float:
        """Return what to add to the scores: (n_models, 1), or a number."""
        logs = np.log(self.class_factors or (1, 1))
        return float(logs[1] - logs[0]) if len(logs) == 2 else (logs - logs.mean())[:, None]
