"""Find the scale and the shifts that make the mean parameters' scores into good predictions.

Training under noise leaves the noiseless scores too confident. One correction for all rows mends
that, and keeps the model a plain LR, FM or FFM. The functions that take a sample run where it is.
"""

from typing import NamedTuple

import numpy as np

from .. import _constants as constants
from .._kernels.factors.sweep import add_scores
from .._models.model import Model
from .._support.sampling import sample_indices
from .._training.losses import Loss
from .._training.sample import Sample
from .._training.steps import Sampler
from .epochs import Evaluation, check_finite

_SHIFT_PRECISION = 1e-2  # keeps a shift finite where the rows have one label


class Calibration(NamedTuple):
    scale: float
    shifts: np.ndarray  # one for each model

    @classmethod
    def of(cls, models: list[Model]) -> "Calibration":
        return cls(models[0].scale, np.array([model.shift for model in models]))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return self.scale * scores + self.shifts[:, None]

    def store(self, models: list[Model]) -> None:
        for model, shift in zip(models, self.shifts.tolist(), strict=True):
            model.scale = self.scale
            model.shift = shift


def _first_shifts(
    scores: np.ndarray, mean_targets: np.ndarray, weights: np.ndarray, loss: Loss
) -> np.ndarray:
    """Return shifts that centre the scores on the mean target, or none if that is nearer to it.

    Centring suits scores that are close together. It would upset those of separable rows.
    """
    shares = weights / weights.sum()
    centring = loss.link(mean_targets) - scores @ shares

    def miss(shifts: np.ndarray) -> float:
        return np.abs(loss.mean(scores + shifts[:, None]) @ shares - mean_targets).sum()

    return min(centring, np.zeros_like(centring), key=miss)


def calibrate(
    scores: np.ndarray,
    targets: np.ndarray,
    sample: Sample,
    loss: Loss,
    scale: float,
    precision: float,
) -> Calibration:
    """Minimise the loss by Newton's method, under the prior N(scale, 1 / precision)."""
    weights = sample.full_weights
    prior_scale = scale
    mean_targets = np.broadcast_to(targets, scores.shape) @ weights / weights.sum()
    shifts = _first_shifts(sample.with_offsets(scale * scores), mean_targets, weights, loss)
    for _ in range(25):
        means = loss.mean(sample.with_offsets(scale * scores + shifts[:, None]))
        gradients = weights * (means - targets)
        curvatures = weights * loss.curvature(means)
        totals = curvatures.sum(axis=1) + _SHIFT_PRECISION
        # Around these centres, the steps in the scale and in the shifts are independent.
        centres = np.einsum("ij,ij->i", curvatures, scores) / totals
        centred = scores - centres[:, None]
        gradient = np.vdot(gradients, centred) / precision + scale - prior_scale
        step = gradient / (np.vdot(curvatures * centred, centred) / precision + 1)
        step = float(np.clip(step, -0.5, min(0.5, scale - 0.02)))
        shift_steps = (gradients.sum(axis=1) / totals).clip(-1, 1)
        if loss.joint:  # raising one class's score also lowers the others' probabilities
            shift_steps = shift_steps * (1 - 1 / len(scores))
        scale = scale - step
        shifts = shifts - shift_steps + step * centres
        if not max(abs(step), np.abs(shift_steps).max()) > 2e-3:
            break
    return Calibration(scale, shifts)


def validate(
    sample: Sample,
    models: list[Model],
    loss: Loss,
    prior: tuple[float, float] | None,
    n_threads: int,
) -> tuple[Evaluation, Calibration]:
    """Return the loss, and the calibration under which it holds.

    `prior` is the scale's mean and precision. With None, the models keep their calibration.
    """
    scores = sample.raw_scores(models, n_threads)
    check_finite(scores.sum())
    if prior:
        scale, precision = prior
        calibration = calibrate(scores, loss.all_targets(sample.y), sample, loss, scale, precision)
    else:
        calibration = Calibration.of(models)
    losses = loss.row_losses(sample.with_offsets(calibration(scores)), sample.y)
    weights = sample.full_weights / sample.full_weights.sum()
    effective_share = 1 / float(weights @ weights) / len(weights)
    return Evaluation(float(losses @ weights), losses * weights, effective_share), calibration


def posterior_scale(
    sample: Sample, models: list[Model], loss: Loss, samplers: tuple[Sampler | None, ...], seed: int
) -> float:
    """Return the scale at which the mean parameters predict what their draws do on average."""
    rng = np.random.default_rng(seed)
    sample = sample.take(sample_indices(len(sample.y), 2000))
    rows = sample.rows
    order = np.arange(len(sample.y))
    scores = sample.raw_scores(models)
    # Only the table's parameters are drawn, so any other terms keep their scores.
    fixed_scores = scores - [model.row_term.scores(model.table, rows) for model in models]
    n_draws = min(6000 // len(order) + 1, 30)
    expected = np.zeros_like(scores)
    for _ in range(n_draws):
        drawn = np.zeros(scores.shape, np.float32)
        for model, sampler, model_scores in zip(models, samplers, drawn, strict=True):
            noise = sampler(rng) if sampler else None
            add_scores(model.kernel(rows.longest), rows, order, noise, model_scores)
        expected += loss.mean(sample.with_offsets(fixed_scores + drawn)) / n_draws
    precision = constants.SCALE_PRECISION / n_draws
    return calibrate(scores, expected, sample, loss, scale=1.0, precision=precision).scale


def mean_predictions(sample: Sample, models: list[Model], loss: Loss) -> np.ndarray:
    means = loss.mean(sample.with_offsets(Calibration.of(models)(sample.raw_scores(models))))
    return np.average(means, axis=1, weights=sample.full_weights)


def match_means(sample: Sample, models: list[Model], loss: Loss, means: np.ndarray) -> Calibration:
    """Keep the scale, and find the shifts under which the mean predictions are these."""
    scores = sample.raw_scores(models)
    return calibrate(scores, means[:, None], sample, loss, scale=models[0].scale, precision=1e30)
