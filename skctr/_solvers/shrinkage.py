"""How large a group's true effects are, and how far training has shrunk their estimates.

The learned prior does not tell. One pass, an early stop or a few clicks leave the estimates small,
and the evidence rule takes that for small effects. So the two are told apart here, by how the
estimates grow with their curvature `h`. Rare ids' estimates are mostly noise, whose size is known,
and so show the shrinkage. Frequent ids' show the effects. As in Fay and Herriot (1979),

    estimate = s * (effect + noise)        effect ~ N(0, v)        noise ~ N(0, 1 / h)

The share that training has learned is `s = h / (b + h + c sqrt(h))`. At the optimum under a prior,
`b` is its precision and `c` is 0. AdaGrad's steps fall as `1 / sqrt(h)`, so one pass has `c > 0`.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

# The grid of the posterior, with `v` and `b` as multiples of their guesses.
_LOG_VARIANCES = np.linspace(-6, 3, 28)[:, None, None]
_LOG_PRECISIONS = np.linspace(-4, 3, 22)[:, None]
_LAGS = np.array([0.0, 1.0, 2.0, 4.0])
# A priori, `log v` lies about 1 from its guess and `log b` about 0.5, and any `c` is as likely.
_LOG_PRIOR = -(_LOG_VARIANCES**2 + (_LOG_PRECISIONS / 0.5) ** 2) / 2 + np.zeros_like(_LAGS)


class Shrinkage(NamedTuple):
    """Each member is a number, or an array with one for each entry."""

    variance: np.ndarray  # v
    precision: np.ndarray  # b
    lag: np.ndarray  # c

    def gains(self, h: np.ndarray) -> np.ndarray:
        """Return `s / h`."""
        return 1 / (self.precision + h + self.lag * np.sqrt(h))

    def squared_errors(self, h: np.ndarray, scale: float) -> np.ndarray:
        """Return the mean of `(scale * estimate - effect)^2`, which is `1 / (b + h)` at best."""
        gains = scale * self.gains(h)
        return (1 - gains * h) ** 2 * self.variance + gains**2 * h


def curvature_bins(h: np.ndarray) -> np.ndarray:
    """Number the octaves of some curvatures from 0, up to 63."""
    return (np.frexp(h)[1] + 24).clip(0, 63)


def estimate_shrinkage(
    estimates: np.ndarray,
    h: np.ndarray,
    groups: np.ndarray,
    variance: float,
    precisions: np.ndarray,
) -> Shrinkage:
    """Return each group's posterior means of `log v` and `log b`, given guesses of `v` and `b`.

    One training has served all the groups, so they share their `c`.
    """
    log_posteriors = np.repeat(_LOG_PRIOR[None], len(precisions), axis=0)
    for group in np.flatnonzero(np.bincount(groups) > 1):
        grid = Shrinkage(
            variance * np.exp(_LOG_VARIANCES[..., None]),
            precisions[group] * np.exp(_LOG_PRECISIONS[..., None]),
            _LAGS[:, None],
        )
        members = groups == group
        log_posteriors[group] += _log_likelihoods(estimates[members], h[members], grid)
    by_lag = logsumexp(log_posteriors, axis=(1, 2), keepdims=True)
    lag_chances = softmax(by_lag.sum(axis=0))
    posteriors = np.exp(log_posteriors - by_lag) * lag_chances
    return Shrinkage(
        variance * np.exp(np.sum(posteriors * _LOG_VARIANCES, axis=(1, 2, 3))),
        precisions * np.exp(np.sum(posteriors * _LOG_PRECISIONS, axis=(1, 2, 3))),
        np.full(len(precisions), np.sum(lag_chances * _LAGS)),
    )


def _log_likelihoods(estimates: np.ndarray, h: np.ndarray, grid: Shrinkage) -> np.ndarray:
    free_share = 1 - 1 / len(h)  # their mean belongs to the intercept
    deviations = estimates - np.average(estimates, weights=h)
    _, bins, counts = np.unique(curvature_bins(h), return_inverse=True, return_counts=True)
    squares = np.bincount(bins, deviations**2) / counts / free_share
    h = np.bincount(bins, h) / counts
    expected = (grid.gains(h) * h) ** 2 * (grid.variance + 1 / h)
    # The square of a count's noise has the relative variance 2 + 1 / h, and a normal one's has 2.
    weights = free_share * counts * 2 / (2 + 1 / h)
    return -(squares / expected + np.log(expected)) @ weights / 2
