"""Scores of the first stage for its own training rows, from fits that have not seen them."""

from collections.abc import Callable
from functools import partial

import numpy as np
from tqdm import tqdm

from .. import _constants as constants
from .._encoding.numbers import spaced
from .._solvers.calibration import Calibration, calibrate
from .._threads import ThreadPool
from .._training.losses import Loss
from .._training.sample import Sample

# Fits the first stage afresh on some rows, and returns its scores (n_models, n) for some others.
Refit = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
_FLAT = 0.02  # the least scale that `calibrate` gives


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
        for pair, (rows, own) in zip(pairs, results, strict=True):
            if stop in pair:  # each of these fits scores the stopping rows, which get the mean
                scores[:, rows] += own / np.where(parts[rows] == stop, n_parts - 1, 1)
    return all_scores


def flattening(scores: np.ndarray, sample: Sample, loss: Loss, rows: np.ndarray) -> Calibration:
    """Return what takes out-of-fold scores toward a constant, if on these rows they lose to one."""
    rows = rows[spaced(len(rows), constants.MAX_HELD_ROWS)]
    scores, sample = scores[:, rows], sample.take(rows)
    fit = partial(calibrate, scores, loss.all_targets(sample.y), sample, loss, _FLAT)
    unchanged = Calibration(1.0, np.zeros(len(scores)))
    as_given, constant = (
        sample.full_weights @ loss.row_losses(sample.with_offsets(own(scores)), sample.y)
        for own in (unchanged, fit(precision=1e30))
    )
    return unchanged if as_given <= constant else fit(precision=1.0)
