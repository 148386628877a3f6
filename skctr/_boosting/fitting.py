"""The course of a fit: try the later stages with some rows set aside, then fit them on all rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from tqdm import tqdm

from .. import _constants as constants
from .._encoding.cross_search import Labels
from .._kernels.losses import apply_loss
from .._kernels.rows import UNWEIGHTED, Rows
from .._support.sampling import sample_indices
from .._support.threads import ThreadPool
from .._training.losses import Loss
from .._training.sample import Sample
from .correction import Correction
from .ensemble import Ensemble, log_odds
from .first_stage import Refit, calibrated, cross_fitted_scores, is_clear_gain
from .folds import Partition
from .rare import FullVocabulary
from .rowset import Rowset
from .stages import Stages, make_plan
from .trees import TreeSettings

STAGE_NAMES = "first_stage", "crosses", "trees"


class Validation:
    """The losses of the rows that each trial has set aside."""

    def __init__(self, labels: Labels, masks: list[np.ndarray], standard_errors: float) -> None:
        rows = [np.flatnonzero(mask) for mask in masks]
        self.rows = [own[sample_indices(len(own), 2 * constants.MAX_HELD_ROWS)] for own in rows]
        self.labels, self.standard_errors = labels.take(np.concatenate(self.rows)), standard_errors

    def losses(self, trials: list[Stages], share: float = 0.0) -> np.ndarray:
        """Return each row's part of the mean loss, with this share of what the trees change."""
        held = [own.current(share, rows) for own, rows in zip(trials, self.rows, strict=True)]
        loss, targets, weights = self.labels
        return (
            apply_loss(loss, np.concatenate(held), targets, UNWEIGHTED)[0] * weights / weights.sum()
        )

    def clearly_lower(self, losses: np.ndarray, before: np.ndarray) -> bool:
        # Without a few clicks among the rows, any step toward "no click" would look like a gain.
        n_events = np.count_nonzero(self.labels.targets != np.median(self.labels.targets))
        enough = int(n_events) >= constants.STOPPING_EVENTS
        return enough and is_clear_gain(before - losses, self.standard_errors)


@dataclass
class LaterFit:
    max_crosses: int
    max_trees: int
    trees: TreeSettings
    rng: np.random.Generator
    threads: ThreadPool
    bar: tqdm

    def run(
        self,
        vocabulary: FullVocabulary,
        rows: Rows,
        sample: Sample,
        loss: Loss,
        split: Partition,
        trials: np.ndarray,
        refit: Refit,
    ) -> tuple[bool, Ensemble, dict[str, float]]:
        """Tell whether the first stage beats a constant. Return the later ones, and all losses.

        `rows` are the sample's, in the full vocabulary. Each is worth so many `trials`.
        """
        stops, given = split.validating, sample.full_weights
        if len(sample.weights):  # so that they sum to Kish's sample size
            unit = (given**2 / trials).sum() / given.sum()
            sample = sample._replace(weights=sample.weights / np.float32(unit))
        masks = [split.folds == stop for stop in stops]
        all_scores = cross_fitted_scores(
            refit, split.folds, stops, self.rng, self.threads, self.bar
        )
        all_scores.append(np.mean(all_scores, axis=0))  # for the final fit, which sets none aside
        for scores, stop in zip(all_scores, [*stops, -1], strict=True):
            scores[:], informative = calibrated(
                scores, sample, loss, np.flatnonzero(split.folds != stop)
            )
        # Where the first stage finds nothing, a small gain of the others is likely to be chance.
        margin = constants.STAGE_STANDARD_ERRORS[not informative]

        rowset = Rowset.of(rows, vocabulary.full.space, split)
        weights, offsets = (
            sample.full_weights.astype(np.float32),
            sample.with_offsets(np.zeros(rows.n_rows)),
        )
        corrections, losses = [], np.zeros(len(STAGE_NAMES))
        for index in range(loss.n_models):
            labels = Labels(loss.kernel, loss.targets(sample.y, index), weights)
            starts = [log_odds(scores, index) for scores in all_scores]
            fits, validation = (
                self._plan(rowset, labels, starts, offsets, masks),
                Validation(labels, masks, margin),
            )
            correction, own = self._correct(fits, validation)
            corrections.append(correction)
            losses += own / loss.n_models
            for scores, fit in zip(all_scores, fits, strict=True):
                scores[index] += fit.current(fits[-1].share) - offsets - fit.scores
        ensemble = Ensemble(vocabulary, rowset.views, corrections)
        if all(correction.is_empty for correction in corrections):
            ensemble = Ensemble.empty(vocabulary.first)
        return (
            informative,
            ensemble,
            dict(zip(STAGE_NAMES, map(loss.reported, losses.tolist()), strict=True)),
        )

    def _plan(
        self,
        rowset: Rowset,
        labels: Labels,
        starts: list[np.ndarray],
        offsets: np.ndarray,
        masks: list[np.ndarray],
    ) -> list[Stages]:
        """Return the trials, and then the final fit, which takes the first trial's crosses."""
        self.bar.set_description("crosses")
        trials = []
        for start, mask in zip(starts[:-1], masks, strict=True):
            shown = labels._replace(weights=labels.weights * ~mask)
            plan = make_plan(rowset, shown, start + offsets, self.max_crosses, self.threads)
            trials.append(Stages(rowset, shown, start, offsets, plan))
        return [*trials, Stages(rowset, labels, starts[-1], offsets, trials[0].plan)]

    def _correct(self, fits: list[Stages], validation: Validation) -> tuple[Correction, np.ndarray]:
        """Keep the stages that help the trials. Also return the loss after each."""
        *trials, final = fits
        first = validation.losses(trials)
        for trial in trials:
            trial.fit_crosses(self.threads)
        if not validation.clearly_lower(crossed := validation.losses(trials), first):
            crossed = first
            for fit in fits:
                fit.drop_crosses()
        final.fit_crosses(self.threads)

        n_trees, boosted = self._try_trees(trials, final, validation)
        if not (n_trees and validation.clearly_lower(boosted, crossed)):
            n_trees, boosted, final.share = 0, crossed, 0.0
        self.bar.reset(n_trees)
        while (shortest := min(map(len, final.boosters))) < n_trees:
            goal = min(shortest + constants.TREES_PER_CHECK, n_trees)
            self.threads.run([partial(own.grow, goal - len(own)) for own in final.boosters])
            self.bar.update(goal - self.bar.n)
        return final.correction(n_trees, self.threads), np.sum([first, crossed, boosted], axis=1)

    def _try_trees(
        self, trials: list[Stages], final: Stages, validation: Validation
    ) -> tuple[int, np.ndarray]:
        """Return how long each final sequence of trees should be, and the trials' losses then."""
        threads, longest = self.threads, self.max_trees // constants.TREE_SEQUENCES
        for fit in [*trials, final]:
            n_sequences = constants.TREE_SEQUENCES if fit is final else 1
            fit.start_trees(self.trees, self.rng.spawn(n_sequences), threads)
        boosters = [trial.boosters[0] for trial in trials]
        self.bar.set_description("trees")
        self.bar.reset(longest)
        best, best_scores = np.full(1, np.inf), [booster.scores for booster in boosters]
        n_best = n_grown = n_trees = 0
        while n_grown < min(longest, 1.25 * n_best + constants.TREE_PATIENCE):
            n_more = min(constants.TREES_PER_CHECK, longest - n_grown)
            tasks = [partial(booster.grow, n_more) for booster in boosters]
            # Spare threads grow final trees, as far as those are sure to be wanted.
            for own in sorted(final.boosters, key=len)[: -len(tasks) % threads.size]:
                tasks.append(partial(own.grow, min(n_more, n_trees - len(own))))
            threads.run(tasks)
            n_grown += n_more
            self.bar.update(n_more)
            for share in constants.TREE_SHARES:
                if (losses := validation.losses(trials, share)).sum() < best.sum():
                    best, best_scores = losses, [booster.scores.copy() for booster in boosters]
                    n_best, final.share = n_grown, share
            n_trees = min(int(n_best * constants.MORE_TREES), longest)
        for booster, scores in zip(boosters, best_scores, strict=True):
            booster.scores = scores
        return n_trees, best
