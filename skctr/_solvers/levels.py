"""Set the level of the predictions at the end of a fit."""

import numpy as np

from .._data.dataset import Dataset
from .._models.model import Model
from .calibration import match_means, mean_predictions
from .priors import mean_curvatures
from .stochastic import Fit
from .warm_start import WarmStartPenalty


def settle_level(models: list[Model], fit: Fit) -> None:
    """Shift the scores of models that were calibrated on the validation rows."""
    if fit.warm_start and fit.n_earlier_rows >= fit.data.summary.n_rows:
        _follow_new_rows(models, fit.warm_start, fit.data)
    else:
        _follow_held_rows(models, fit)


def _credible(gaps: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the share of each gap in level to believe: a half, at two standard errors."""
    return gaps**2 / (gaps**2 + 4 * variances)


def _follow_new_rows(models: list[Model], warm_start: WarmStartPenalty, data: Dataset) -> None:
    """Move the earlier model's level toward the new rows', by their share or as far as is clear."""
    earlier = data.on_probe(mean_predictions, warm_start.earlier, data.loss)
    gaps = data.summary.means - earlier
    variances = mean_curvatures(data) / data.summary.total_weight
    shares = np.maximum(_credible(gaps, variances), 1 - warm_start.share)
    data.on_probe(match_means, models, data.loss, earlier + shares * gaps).store(models)


def _follow_held_rows(models: list[Model], fit: Fit) -> None:
    """Match the training rows' mean, and then move toward any level that the held rows still lack.

    The held rows' level is noisy and the training rows' may be stale, so the first is used as far
    as it clearly differs from the second.
    """
    data = fit.data
    loss = data.loss
    summary = data.summary
    held = fit.new_ids.validation
    trained_weight = fit.counts.total_weight
    if not data.outlook.held_differ:
        data.on_probe(match_means, models, loss, summary.means).store(models)
        return
    held_weight = summary.total_weight - trained_weight
    held_means = np.average(loss.all_targets(held.y), axis=1, weights=held.full_weights)
    trained_means = summary.means + (summary.means - held_means) * held_weight / trained_weight
    data.on_probe(match_means, models, loss, trained_means).store(models)

    weights = held.full_weights
    n_held = min(weights.sum(), weights.sum() ** 2 / (weights @ weights))
    variances = mean_curvatures(data) * (1 / n_held + fit.n_earlier_rows / summary.n_rows**2)
    with fit.new_ids.applied_to(models):
        predicted = mean_predictions(held, models, loss)
        gaps = held_means - predicted
        means = predicted + gaps * _credible(gaps, variances)
        match_means(held, models, loss, means).store(models)
