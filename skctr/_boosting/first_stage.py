"""Scores of the first stage for its own training rows, from fits that have not seen them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from .._models.model import Model
from .._solvers.calibration import Calibration, calibrate
from .._support.threads import ThreadPool
from .._training.losses import Loss
from .._training.sample import Sample
from .folds import LEAST_FOLDS

# Fits the first stage afresh on some rows, and returns it with its scores of some others.
Refit = Callable[[np.ndarray, np.ndarray, np.random.Generator], tuple[list[Model], np.ndarray]]
FLAT = 0.02  # the least scale that `calibrate` gives


class CrossFit(NamedTuple):
    scores: np.ndarray  # (n_models, n_rows)
    models: list[list[Model]]  # for each fold, those that scored it


def cross_fit(
    refit: Refit, folds: np.ndarray, rng: np.random.Generator, threads: ThreadPool, bar: tqdm
) -> CrossFit:
    """Score each row by a fit that has not seen its fold. A fit leaves out every third fold."""
    parts = folds % LEAST_FOLDS
    rngs = rng.spawn(LEAST_FOLDS)

    def fit_without(part: int) -> tuple[list[Model], np.ndarray]:
        fitted = refit(np.flatnonzero(parts != part), np.flatnonzero(parts == part), rngs[part])
        bar.update()
        return fitted

    bar.set_description("first stage")
    bar.reset(LEAST_FOLDS)
    models, part_scores = zip(*threads.map(fit_without, range(LEAST_FOLDS)), strict=True)
    scores = np.empty((len(models[0]), len(folds)))
    for part in range(LEAST_FOLDS):
        scores[:, parts == part] = part_scores[part]
    return CrossFit(scores, [models[fold % LEAST_FOLDS] for fold in range(folds.max() + 1)])


def is_clear_gain(gains: np.ndarray, standard_errors: float) -> bool:
    """Tell whether the rows' gains add up to more than so many standard errors."""
    return bool(gains.sum() > standard_errors * gains.std() * len(gains) ** 0.5 + 1e-9)


def fold_calibration(scores: np.ndarray, sample: Sample, loss: Loss) -> Calibration:
    """Calibrate out-of-fold scores. The scale is 0 unless they beat a constant.

    The whole first stage is calibrated, so the later ones must not learn to mend the folds' scale.
    It takes all the rows: the trees would undo a sample's error in the level, and so add it later.
    """
    targets = loss.all_targets(sample.y)
    best = calibrate(scores, targets, sample, loss, 1.0, precision=1.0)
    flat = calibrate(scores, targets, sample, loss, FLAT, precision=1e30)

    def losses(calibration: Calibration) -> np.ndarray:
        whole_scores = sample.with_offsets(calibration(scores))
        return sample.full_weights * loss.row_losses(whole_scores, sample.y)

    gains = losses(flat) - losses(best)
    if gains.sum() > 1 and is_clear_gain(gains, 1.0):
        return best
    # Use a constant: uninformative out-of-fold scores leak the fold.
    return Calibration(0.0, flat(scores).mean(axis=1))
