"""Scores of the first stage for its own training rows, from fits that have not seen them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from .._data import constants
from .._models.model import Model
from .._solvers.calibration import Calibration, calibrate
from .._support.sampling import sample_indices
from .._support.threads import ThreadPool
from .._training.losses import Loss
from .._training.sample import Sample

# Fits the first stage afresh on some rows, and returns it with its scores of some others.
Refit = Callable[[np.ndarray, np.ndarray, np.random.Generator], tuple[list[Model], np.ndarray]]
FLAT = 0.02  # the least scale that `calibrate` gives


class CrossFit(NamedTuple):
    scores: np.ndarray  # (n_models, n_rows)
    models: list[Model]  # one of the fits behind them


def cross_fit(
    refit: Refit,
    folds: np.ndarray,
    validating: list[int],
    rng: np.random.Generator,
    threads: ThreadPool,
    bar: tqdm,
) -> list[CrossFit]:
    """Return for each validating fold the scores of fits that saw neither it nor a row's fold.

    A validating fold of -1 holds no rows.
    """
    all_folds = np.arange(folds.max() + 1)
    others = [all_folds[all_folds != held] for held in validating]
    # Several fits can score a validating row. Their mean would be better than any one model is.
    scorers = [
        np.where(folds == held, np.resize(rest, len(folds)), folds)
        for held, rest in zip(validating, others, strict=True)
    ]
    pairs = [(held, fold) for held, rest in zip(validating, others, strict=True) for fold in rest]
    pairs = sorted({(min(pair), max(pair)) for pair in pairs})
    scores: dict[int, np.ndarray] = {}
    models: dict[int, list[Model]] = {}

    def fit_without(pair: tuple[int, int], rng: np.random.Generator) -> None:
        is_left_out = np.isin(folds, pair)
        rows = np.flatnonzero(is_left_out)
        fitted, row_scores = refit(np.flatnonzero(~is_left_out), rows, rng)
        for held, fold in pair, pair[::-1]:
            if held not in validating:
                continue
            trial = validating.index(held)
            taken = scorers[trial][rows] == fold
            by_row = scores.setdefault(trial, np.zeros((len(fitted), len(folds))))
            by_row[:, rows[taken]] = row_scores[:, taken]
            if fold == others[trial][0]:
                models[trial] = fitted
        bar.update()

    bar.set_description("first stage")
    bar.reset(len(pairs))
    threads.run(
        [partial(fit_without, *job) for job in zip(pairs, rng.spawn(len(pairs)), strict=True)]
    )
    return [CrossFit(scores[trial], models[trial]) for trial in range(len(validating))]


def is_clear_gain(gains: np.ndarray, standard_errors: float) -> bool:
    """Tell whether the rows' gains add up to more than so many standard errors."""
    return bool(gains.sum() > standard_errors * gains.std() * len(gains) ** 0.5 + 1e-9)


def fold_calibration(
    scores: np.ndarray, sample: Sample, loss: Loss, rows: np.ndarray
) -> Calibration:
    """Calibrate out-of-fold scores on some rows. The scale is 0 unless they beat a constant.

    The whole first stage is calibrated, so the later ones must not learn to mend the folds' scale.
    """
    rows = rows[sample_indices(len(rows), constants.MAX_HELD_ROWS)]
    scores = scores[:, rows]
    sample = sample.take(rows)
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
