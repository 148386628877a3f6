"""How much evidence a weighted row is."""

from dataclasses import dataclass, replace

import numpy as np

from .._kernels.rows import UNWEIGHTED
from .log import Log

_SPARE_ROWS = 50  # so that a chunk of a few heavy rows keeps its weight


def rates_as_counts(log: Log) -> Log:
    """Turn each rate, weighted by its impressions, into a row of clicks and a row of misses."""
    weights = (log.full_weights * np.array([log.y, 1 - log.y])).T.ravel()
    kept = np.flatnonzero(weights)
    return log.take(kept // 2)._replace(y=1.0 - kept % 2, weights=weights[kept])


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
        if log.weights is None and log.trials is None and class_weights is None:
            return cls()
        y = log.y
        trials = log.full_trials
        importance = log.full_weights / trials  # of one observation
        importance = importance if class_weights is None else importance * class_weights[y]
        factors = np.ones(0)
        if by_class:
            totals = np.bincount(y, importance * trials, n_classes)
            sizes = np.bincount(y, trials, n_classes)
            factors = np.full(n_classes, totals.sum() / sizes.sum())
            np.divide(totals, sizes, out=factors, where=sizes > 0)
            importance = importance / factors[y]
        # The sandwich variance of a weighted mean is that of `sum(w) / unit` plain rows, where
        # unit = sum(w^2 r^2) / sum(w r^2) for residuals r (Kish, 1965; White, 1982).
        largest = importance.max()
        shares = importance / largest
        if n_classes:
            residuals = 1 - (np.bincount(y, shares * trials) / (shares @ trials))[y]
        else:
            residuals = (y - np.average(y, weights=shares * trials)) / (np.ptp(y) or 1)
        squares = shares * trials * (residuals**2 + 1e-12)
        return cls(float(largest * (shares @ squares) / squares.sum()), tuple(factors.tolist()))

    def _measure(
        self, log: Log, class_weights: np.ndarray | None, n_classes: int
    ) -> tuple[float, float]:
        """Return the total weight of later rows, after the class factors, and their own unit."""
        if not n_classes:
            return log.full_weights.sum(), self.of(log, None, n_classes=0, by_class=False).unit
        by_class = np.ones(n_classes) if class_weights is None else class_weights
        by_class = by_class / (self.class_factors or 1)
        unit = self.of(log, by_class, n_classes, by_class=False).unit
        return log.full_weights @ by_class[log.y], unit

    def following(
        self, log: Log, class_weights: np.ndarray | None, n_classes: int, earlier_evidence: float
    ) -> tuple["Weighting", "Weighting"]:
        """Return the weighting to keep after some later rows, and the one to learn from them under.

        The unit falls to that of all the rows so far, in case the first ones were unusual. It rises
        for these rows alone, so that they are at most twice the evidence that they hold.
        """
        if log.weights is None and log.trials is None and self == Weighting():
            return self, self
        total, unit = self._measure(log, class_weights, n_classes)
        earlier_total = earlier_evidence * self.unit
        pooled_unit = (earlier_total * self.unit + total * unit) / (earlier_total + total)
        kept_unit = float(min(self.unit, pooled_unit))
        applied_unit = float(max(kept_unit, total / (2 * (total / unit + _SPARE_ROWS))))
        return replace(self, unit=kept_unit), replace(self, unit=applied_unit)

    def apply(self, log: Log, class_weights: np.ndarray | None) -> np.ndarray:
        """Return the weights for the kernels."""
        if log.weights is None and class_weights is None and self == Weighting():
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
