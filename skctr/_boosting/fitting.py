"""The course of a fit: validate the later stages on rows that are set aside, then fit on all."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from .. import _constants as constants
from .._encoding.cross_search import Labels, dense_codes
from .._encoding.numbers import spaced
from .._encoding.space import FIRST_CYCLE, PART_NAMES, FeatureSpace
from .._kernels.losses import apply_loss
from .._kernels.rows import UNWEIGHTED, Rows
from .._threads import ThreadPool
from .._training.losses import Loss
from .._training.sample import Sample
from .correction import Correction
from .ensemble import log_odds
from .folds import Partition
from .stages import Plan, Rowset, Stages, make_plan
from .statistics import Folds
from .trees import TreeSettings
from .views import Readings, Views

# Fits the first stage afresh on some rows, and returns its scores (n_models, n) for some others.
Refit = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
_SLOW_CYCLES = PART_NAMES.index("month"), PART_NAMES.index("day")


class Settings(NamedTuple):
    max_crosses: int
    max_trees: int
    trees: TreeSettings


def make_rowset(
    rows: Rows, space: FeatureSpace, partition: Partition, rng: np.random.Generator
) -> Rowset:
    views, parts = Views.of(space), partition.parts
    ids, numbers = views.read_all(rows)
    kept_ids, kept_numbers = np.ptp(ids, axis=1) > 0, np.ptp(numbers, axis=1) > 0
    if partition.ordered:
        # A clock would lead the trees to carry whatever happened last into all of the future.
        few = spaced(len(parts), 20_000)
        for at in np.flatnonzero(np.ptp(numbers[:, few], axis=1) > 0):
            if abs(np.corrcoef(numbers[at, few], parts[few])[0, 1]) > constants.CLOCK_CORRELATION:
                field, kept_numbers[at] = space.fields[views.examples[1][at]], False
                for kept, features in zip((kept_ids, kept_numbers), views.examples, strict=True):
                    kept &= (space.fields[features] != field) | ~np.isin(
                        space.parts[features], _SLOW_CYCLES
                    )
    readings = Readings(ids[kept_ids], numbers[kept_numbers])
    views = views.keeping(kept_ids, kept_numbers).with_bins(space, readings.numbers)
    described = []
    for view, feature in enumerate(views.examples[0]):
        if not FIRST_CYCLE <= space.parts[feature] < len(PART_NAMES) - 1:
            counts = np.bincount(dense_codes(readings.ids[view]))
            quantity = space.kinds[space.fields[feature]] == "both"
            if not quantity or counts[counts > 2].sum() > 0.3 * len(parts):
                described.append(view)
    log, n_within = partition.log, constants.FOLDS_PER_PART if partition.shuffled else 1
    folds = parts * n_within + rng.integers(n_within, size=len(parts))
    sizes = log.full_weights.astype(np.float32) if log.counted else None
    families = views.families(space)
    return Rowset(
        views, readings, families, described, parts, Folds(folds, partition.shuffled, sizes)
    )


def stopping_parts(partition: Partition) -> list[int]:
    """Return the parts that are set aside in turn. Few rows need several to tell a small gain."""
    n_parts, n_rows = int(partition.parts.max()) + 1, len(partition.parts)
    wanted = min(math.ceil(constants.STOPPING_ROWS * n_parts / n_rows), constants.MAX_VALIDATIONS)
    return list(range(n_parts))[::-1][: 1 if partition.ordered else wanted]


def first_scores(
    refit: Refit,
    parts: np.ndarray,
    stops: list[int],
    rng: np.random.Generator,
    threads: ThreadPool,
    bar: tqdm,
) -> list[np.ndarray]:
    """Return for each stop the scores of fits that saw neither it nor a row's own part."""
    others = [[part for part in range(parts.max() + 1) if part != stop] for stop in stops]
    pairs = sorted(
        {(min(a, b), max(a, b)) for a, own in zip(stops, others, strict=True) for b in own}
    )

    def score(pair: tuple[int, int], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        held = np.isin(parts, pair)
        scores = refit(np.flatnonzero(~held), np.flatnonzero(held), rng)
        bar.update()
        return np.flatnonzero(held), scores

    bar.set_description("first stage")
    bar.reset(len(pairs))
    results = threads.run(list(map(partial, [score] * len(pairs), pairs, rng.spawn(len(pairs)))))
    all_scores = [np.zeros((len(results[0][1]), len(parts))) for _ in stops]
    for stop, scores in zip(stops, all_scores, strict=True):
        for pair, (rows, own) in zip(pairs, results, strict=True):
            if stop in pair:
                scores[:, rows] += own / np.where(parts[rows] == stop, parts.max(), 1)
    return all_scores


class Validation:
    """The losses of the rows that each of some fits has set aside."""

    def __init__(self, labels: Labels, masks: list[np.ndarray]) -> None:
        self.rows = [np.flatnonzero(mask) for mask in masks]
        self.rows = [own[spaced(len(own), 2 * constants.MAX_HELD_ROWS)] for own in self.rows]
        self.labels = labels.take(np.concatenate(self.rows))

    def losses(self, scores: list[np.ndarray]) -> np.ndarray:
        held = np.concatenate([own[rows] for own, rows in zip(scores, self.rows, strict=True)])
        loss, targets, weights = self.labels
        return apply_loss(loss, held, targets, UNWEIGHTED)[0] * (weights / weights.sum())


def clearly_lower(losses: np.ndarray, before: np.ndarray) -> bool:
    gains = before - losses
    return bool(gains.sum() > constants.STAGE_STANDARD_ERRORS * gains.std() * len(gains) ** 0.5)


def fit_corrections(
    rowset: Rowset,
    sample: Sample,
    loss: Loss,
    stops: list[int],
    all_scores: list[np.ndarray],
    settings: Settings,
    rng: np.random.Generator,
    threads: ThreadPool,
    bar: tqdm,
) -> tuple[list[Correction], dict[str, float]]:
    """Correct each model in turn. Also return the validation loss after each stage."""
    offsets = sample.offsets if len(sample.offsets) else 0.0
    weights, masks = sample.full_weights.astype(np.float32), [rowset.parts == at for at in stops]
    all_scores = [*all_scores, np.mean(all_scores, axis=0)]  # the last are for the fit on all rows
    corrections, losses = [], np.zeros(3)
    for index in range(loss.n_models):
        labels = Labels(loss.kernel, loss.targets(sample.y, index), weights)
        starts, trials = [log_odds(scores, index) for scores in all_scores], []
        bar.set_description("crosses")
        for start, mask in zip(starts, masks, strict=False):
            shown = labels._replace(weights=weights * ~mask)
            plan = make_plan(rowset, shown, start + offsets, settings.max_crosses, threads)
            trials.append(Stages(rowset, shown, start, offsets, plan))
        validation = Validation(labels, masks)
        first = validation.losses([trial.scores + offsets for trial in trials])
        for trial in trials:
            trial.fit_crosses(threads)
        crossed = validation.losses([trial.crossed + offsets for trial in trials])
        if not clearly_lower(crossed, first):
            crossed = first
            for trial in trials:
                trial.drop_crosses()
        final = Stages(rowset, labels, starts[-1], offsets, Plan(*trials[0].plan))
        final.fit_crosses(threads)
        n_trees, boosted, ends = _boost(
            trials, final, validation, crossed, settings, rng, threads, bar
        )
        corrections.append(final.correction(n_trees, threads))
        losses += [own.sum() / loss.n_models for own in (first, crossed, boosted)]
        for scores, start, end in zip(all_scores, starts, ends, strict=True):
            scores[index] += end - offsets - start
    names = "first_stage", "crosses", "trees"
    return corrections, {
        name: loss.reported(own) for name, own in zip(names, losses.tolist(), strict=True)
    }


def _boost(
    trials: list[Stages],
    final: Stages,
    validation: Validation,
    to_beat: np.ndarray,
    settings: Settings,
    rng: np.random.Generator,
    threads: ThreadPool,
    bar: tqdm,
) -> tuple[int, np.ndarray, list[np.ndarray]]:
    """Return how many of the final trees to keep, the validation losses, and every fit's scores.

    The trials take longer steps, so that they find the best total length of steps with fewer trees.
    """
    stride, everyone = constants.TRIAL_STRIDE, [*trials, final]
    quick = settings.trees._replace(learning_rate=stride * settings.trees.learning_rate)
    for stages, own in zip(everyone, rng.spawn(len(everyone)), strict=True):
        stages.start_trees(settings.trees if stages is final else quick, own, threads)
    boosters, most = [stages.booster for stages in everyone], -(-settings.max_trees // stride)
    best, n_best, n_grown = np.full(len(to_beat), np.inf), 0, 0
    bar.set_description("trees")
    bar.reset(settings.max_trees)
    while n_grown < min(most, n_best + constants.TREE_PATIENCE + n_best // 4):
        n_more = min(constants.TREES_PER_CHECK, most - n_grown)
        # Spare threads start on the final trees, as far as they are sure to be wanted.
        n_early = min(n_more, min(stride * n_best, settings.max_trees) - len(boosters[-1])) * (
            threads.size > 1
        )
        steps = [n_more] * len(trials) + [n_early]
        threads.run([partial(own.grow, n) for own, n in zip(boosters, steps, strict=True)])
        n_grown += n_more
        for share in constants.TREE_SHARES:
            losses = validation.losses([trial.blended(share) for trial in trials])
            if losses.sum() < best.sum():
                best, n_best, final.share = losses, n_grown, share
                ends = [trial.blended(share) for trial in trials]
    if not (n_best and clearly_lower(best, to_beat)):
        return 0, to_beat, [stages.crossed + stages.offsets for stages in everyone]
    n_trees = min(int(stride * n_best * constants.MORE_TREES), settings.max_trees)
    for trial in trials:
        del trial.booster
    bar.reset(n_trees)
    while (n_grown := len(final.booster)) < n_trees:
        final.booster.grow(min(constants.TREES_PER_CHECK, n_trees - n_grown))
        bar.update(len(final.booster) - bar.n)
    return n_trees, best, [*ends, final.blended(final.share)]
