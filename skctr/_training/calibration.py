"""Find the scale and the shift that make the mean weights' scores into good predictions.

Training under noise leaves the noiseless scores too confident. One correction for all rows mends
that and keeps the model a plain LR, FM or FFM.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .._kernels.losses import SQUARED, apply_loss
from .._kernels.rows import Rows
from .._kernels.sweep import Targets, add_scores
from .priors import Sampler, noise_seed
from .weights import Weights

_SCALE_PRECISION = 8.0  # keeps the scale near 1 on few rows


class Correction(NamedTuple):
    scale: float = 1.0
    shift: float = 0.0
    doubt: float = 0.0  # the variance of the shift

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return self.scale * scores.astype(float) + self.shift


def fit_correction(
    scores: np.ndarray, targets: Targets, variance: float = 1.0, scale: float | None = None
) -> Correction:
    """Minimise the loss of the corrected scores by Newton's method, perhaps at a given scale."""
    centre = float(scores.mean())
    basis = np.array([scores - centre, np.ones(len(scores))])
    start = np.array([scale or 1.0, (scale or 1.0) * centre])
    found, precisions = (
        start.copy(),
        np.array([1e30 if scale else _SCALE_PRECISION * variance, 1e-2]),
    )
    for _ in range(20):
        _, slopes, curvatures = apply_loss(targets.loss, found @ basis, *targets[1:3])
        gradient = basis @ slopes + precisions * (found - start)
        step = np.linalg.solve((basis * curvatures) @ basis.T + np.diag(precisions), gradient)
        found -= step / max(1, 2 * np.abs(step).max())
        found[0] = max(found[0], 0.05)
        if not np.abs(step).max() > 1e-3:
            break
    return Correction(
        float(found[0]), float(found[1] - found[0] * centre), variance / (curvatures.sum() + 1e-2)
    )


def predictions(loss: int, scores: np.ndarray) -> np.ndarray:
    return (scores if loss == SQUARED else expit(scores)).astype(np.float32)


def carry_over(
    scores: np.ndarray,
    probe: Targets,
    correction: Correction,
    mean_before: float,
    mean_target: float,
) -> Correction:
    """Move a correction found on held-out rows to weights that have since trained on.

    `scores` are of some training rows, whose mean prediction was `mean_before`. The held-out shift
    is noisy and the training rows' is biased, so the first is used only as far as it clearly
    differs from the second.
    """
    held_out, trained = (
        fit_correction(
            scores, probe._replace(values=np.full_like(probe.values, mean)), scale=correction.scale
        ).shift
        for mean in (mean_before, mean_target)
    )
    gap = held_out - trained
    return Correction(correction.scale, trained + gap**3 / (gap**2 + 4 * correction.doubt))


def from_posterior(
    weights: Weights, sampler: Sampler, rows: Rows, probe: Targets, rng: np.random.Generator
) -> Correction:
    """Without held-out rows, match the scale that noisy weights have on average, and the mean."""
    order, model, noise = np.arange(rows.n_rows), weights.model(rows.longest), sampler(rng)
    plain, noisy = (
        np.zeros(len(order), np.float32),
        np.zeros((min(20_000 // len(order) + 1, 50), len(order)), np.float32),
    )
    add_scores(model, rows, order, None, plain)
    for draw in noisy:
        add_scores(model, rows, order, noise._replace(seed=noise_seed(rng)), draw)
    scores = weights.scores(rows)
    expected = predictions(probe.loss, scores + noisy - plain).mean(axis=0)
    counts = len(noisy) * (probe.weights if len(probe.weights) else np.ones_like(plain))
    scale = fit_correction(scores, Targets(probe.loss, expected, counts)).scale
    return fit_correction(scores, probe, scale=scale)
