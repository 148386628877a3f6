"""Scores of the first stage for its own training rows, from fits that have not seen them."""

from collections.abc import Callable
from functools import partial

import numpy as np
from tqdm import tqdm

from .. import _constants as constants
from .._solvers.calibration import calibrate
from .._support.sampling import sample_indices
from .._support.threads import ThreadPool
from .._training.losses import Loss
from .._training.sample import Sample

# Fits the first stage afresh on some rows, and returns its scores (n_models, n) for some others.
Refit = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
FLAT = 0.02  # the least scale that `calibrate` gives


def cross_fitted_scores(
    refit: Refit,
    parts: np.ndarray,
    stops: list[int],
    rng: np.random.Generator,
    threads: ThreadPool,
    bar: tqdm,
) -> list[np.ndarray]:
    """Return for each stopping part the scores of fits that saw neither it nor a row's own part."""
    n_parts = int(parts.max()) + 1
    pairs = sorted(
        {tuple(sorted((stop, part))) for stop in stops for part in range(n_parts) if part != stop}
    )

    def score(pair: tuple[int, ...], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        held = np.isin(parts, pair)
        scores = refit(np.flatnonzero(~held), np.flatnonzero(held), rng)
        bar.update()
        return np.flatnonzero(held), scores

    bar.set_description("first stage")
    bar.reset(len(pairs))
    jobs = zip(pairs, rng.spawn(len(pairs)), strict=True)
    results = threads.run([partial(score, *job) for job in jobs])
    all_scores = [np.zeros((len(results[0][1]), len(parts))) for _ in stops]
    for stop, scores in zip(stops, all_scores, strict=True):
        # Several fits can score a stopping row. Their mean would be better than any one model is.
        others = np.delete(np.arange(n_parts), stop)
        scorers = np.where(parts == stop, others[np.arange(len(parts)) % len(others)], parts)
        for pair, (rows, own) in zip(pairs, results, strict=True):
            if stop in pair:
                taken = scorers[rows] == sum(pair) - stop
                scores[:, rows[taken]] = own[:, taken]
    return all_scores


def is_clear_gain(gains: np.ndarray, standard_errors: float) -> bool:
    """Tell whether the rows' gains add up to more than so many standard errors."""
    return bool(gains.sum() > standard_errors * gains.std() * len(gains) ** 0.5 + 1e-9)


def calibrated(
    scores: np.ndarray, sample: Sample, loss: Loss, rows: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Calibrate out-of-fold scores on some rows, and tell whether they beat a constant there.

    The whole first stage is calibrated, so the later ones must not learn to mend the folds' scale.
    """
    rows = rows[sample_indices(len(rows), constants.MAX_HELD_ROWS)]
    own, sample = scores[:, rows], sample.take(rows)
    fit = partial(calibrate, own, loss.all_targets(sample.y), sample, loss)
    best, flat = fit(1.0, precision=1.0), fit(FLAT, precision=1e30)
    losses = [loss.row_losses(sample.with_offsets(each(own)), sample.y) for each in (flat, best)]
    gains = sample.full_weights * (losses[0] - losses[1])
    if gains.sum() > 1 and is_clear_gain(gains, 1.0):
        return best(scores), True
    # What is left of the scores would only tell the trees which fold a row is in.
    return np.broadcast_to(flat(own).mean(axis=1, keepdims=True), scores.shape), False
