"""Fit the crosses and the trees that correct one score, on the rows' out-of-fold values."""

from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from .. import _constants as constants
from .._encoding.cross_search import MOST_MEMBERS, Cross, CrossSearch, Labels, Members, dense_codes
from .._kernels.boosting.crosses import count_classes
from .._kernels.losses import apply_loss
from .._support.sampling import sample_indices
from .._support.threads import ThreadPool
from .correction import COUNT, MEAN, N_SCORES, CellTable, Correction
from .rowset import Rowset
from .statistics import Cells, Folds, Statistic, mean_step
from .trees import Booster, TreeInputs, Trees, TreeSettings


class Plan(NamedTuple):
    """Crosses of views. The view `len(views) + i` is the count class of `counted[i]`."""

    counted: list[Members]
    chosen: list[Cross]  # those that get effects
    described: list[Members]  # those that the trees get statistics of, besides the chosen


def make_plan(
    rowset: Rowset,
    labels: Labels,
    scores: np.ndarray,
    most_crosses: int,
    threads: ThreadPool,
) -> Plan:
    """Search among the rows that have weight."""
    views, folds, n_rows = rowset.views, rowset.folds, len(scores)
    if not len(views):
        return Plan([], [], [])
    rows = np.flatnonzero(labels.weights)
    rows = rows[
        sample_indices(len(rows), max(constants.SEARCH_CELLS // len(views), constants.SEARCH_ROWS))
    ]
    # Rows that stay together may agree for reasons that will not last.
    together = folds.groups if folds.can_redraw else rowset.parts
    rows = rows[np.argsort(together[rows], kind="stable")]
    search = CrossSearch(
        [views.column(rowset.readings, view, rows) for view in range(len(views))],
        rowset.families,
        labels.take(rows),
        scores[rows],
        threads,
        folds=dense_codes(together[rows]),
        # How many rows share a cell within a block of time says nothing of the next block.
        counts=folds.can_redraw,
    )
    chosen, merits, strengths = search.run(most_crosses), search.merits, search.strengths
    ids = sorted(sorted(rowset.ids, key=lambda view: -strengths[view])[: constants.DESCRIBED[0]])
    described: list[Members] = [(view,) for view in ids]
    triples = [members for members in merits if len(members) == 3 and set(members) <= set(ids)]
    room = min(constants.DESCRIBED_CELLS / n_rows / sum(constants.DESCRIBED[1:]), 1)
    for crosses, most in zip((combinations(ids, 2), triples), constants.DESCRIBED[1:], strict=True):
        ranked = sorted(
            crosses, key=lambda own: (-merits.get(own, -np.inf), -strengths[[*own]].min())
        )
        described += ranked[: int(most * room)]
    return Plan(search.counted, chosen, described)


@dataclass
class Stages:
    """One fit of the later stages. The rows of weight 0 get scores, but reach no one's inputs."""

    rowset: Rowset
    labels: Labels
    scores: np.ndarray  # the first stage's, out of fold
    offsets: np.ndarray
    plan: Plan
    share: float = 0.0  # of what the trees change, that is kept
    _counts: list[np.ndarray] = field(default_factory=list)
    _by_cell: dict[Members, tuple[np.ndarray, list[np.ndarray]]] = field(default_factory=dict)
    _effects: dict[Members, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.visible, self.crossed = self.labels.weights > 0, self.scores
        for members in self.plan.counted:
            counts = self.rowset.folds.counts(self._cells(members), self.visible)
            self._counts.append(count_classes(counts.by_row).astype(np.uint8))

    def _cells(self, members: Members) -> Cells:
        views, readings = self.rowset[:2]
        return Cells.of(
            [
                views.column(readings, view, slice(None))
                if view < len(views)
                else self._counts[view - len(views)]
                for view in members
            ]
        )

    def _backfit(self, cells: list[Cells], held: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Fit all the effects together without the held rows. Return those rows' sums, and them."""
        labels = self.labels._replace(weights=self.labels.weights * ~held)
        start, effects = self.scores + self.offsets, [np.zeros(len(own.keys)) for own in cells]
        scores = start.copy()
        for _ in range(constants.BACKFITTING_PASSES):
            for own, cross, effect in zip(cells, self.plan.chosen, effects, strict=True):
                labels.newton_step(own.codes, cross.precision, effect, scores)
        return (scores - start)[held], effects

    def fit_crosses(self, threads: ThreadPool) -> None:
        if not self.plan.chosen:
            return
        parts, cells = self.rowset.parts, [self._cells(own.members) for own in self.plan.chosen]
        masks = [parts == part for part in range(parts.max() + 1 + self.visible.all())]
        self.crossed = self.scores.copy()
        for start in range(0, len(masks), threads.size):
            wave = masks[start : start + threads.size]
            fits = threads.run([partial(self._backfit, cells, held) for held in wave])
            for held, (sums, _) in zip(wave, fits, strict=True):
                self.crossed[held] += sums
        pairs = zip(self.plan.chosen, fits[-1][1], strict=True)  # the last fit held no row out
        self._effects = {cross.members: effects for cross, effects in pairs}

    def drop_crosses(self) -> None:
        self.plan, self._effects = Plan([], [], self.plan.described), {}
        self.crossed = self.scores

    def _crosses(self, described: bool) -> list[Members]:
        counted, chosen = self.plan.counted, [cross.members for cross in self.plan.chosen]
        return list(dict.fromkeys([*counted, *chosen, *(self.plan.described if described else ())]))

    def _describe(self, members: Members, folds: Folds) -> tuple[np.ndarray, list[Statistic]]:
        """Return a cross's keys, its count classes and its rounded means."""
        cells, (_, targets, weights) = self._cells(members), self.labels
        counts, prior = folds.counts(cells, self.visible), np.average(targets, weights=weights)
        means = folds.means(cells, targets, weights, constants.MEAN_SMOOTHING, prior)
        step = mean_step(means.by_cell[cells.codes[sample_indices(len(targets), 20_000)]])
        return cells.keys, [
            Statistic(*(count_classes(own).astype(np.int8) for own in counts)),
            Statistic(*(np.rint(own / step).clip(-127, 127).astype(np.int8) for own in means)),
        ]

    def _inputs(self, folds: Folds, threads: ThreadPool) -> TreeInputs:
        """Work out the trees' inputs, in the places that `Correction.inputs` gives them."""
        crosses, numbers = self._crosses(described=True), self.rowset.readings.numbers
        first_number = N_SCORES + 3 * len(crosses)
        inputs = TreeInputs(first_number + len(numbers), len(self.scores))

        def describe(at: int, members: Members) -> None:
            keys, statistics = self._describe(members, folds)
            for kind in COUNT, MEAN:
                inputs.set(N_SCORES + 3 * at + kind, statistics[kind].by_row)
            if self.visible.all():
                self._by_cell[members] = keys, [own.by_cell for own in statistics]

        tasks = [partial(describe, *job) for job in enumerate(crosses)]
        tasks += [partial(inputs.set, *job) for job in enumerate(numbers, first_number)]
        for place in range(N_SCORES):
            tasks.append(
                partial(
                    inputs.set, place, self.crossed if place else self.scores, evenly=place == 2
                )
            )
        threads.run(tasks)
        return inputs

    def start_trees(
        self, settings: TreeSettings, rngs: list[np.random.Generator], threads: ThreadPool
    ) -> None:
        """Start a sequence of trees for each generator. The sequences are averaged."""
        self.centre = float(np.average(self.crossed, weights=self.labels.weights))
        self.shrinkage = 1 - self._relearned_share()
        start = self.centre + self.shrinkage * (self.crossed - self.centre) + self.offsets
        self.boosters: list[Booster] = []
        for rng in rngs:
            # Means from other folds have other noise, which the average of the sequences cancels.
            if (folds := self.rowset.folds).can_redraw:
                folds = folds.redrawn(constants.MEAN_FOLDS, rng)
            if folds.can_redraw or not self.boosters:
                inputs = self._inputs(folds, threads)
            self.boosters.append(Booster(inputs, self.labels, start, settings, rng))

    def _relearned_share(self) -> float:
        """Return the share of the score that the trees start without, and learn in their own way.

        That blends two models, which pays on noisy targets. It would only coarsen a strong signal.
        """
        loss, targets, weights = self.labels
        _, gradients, curvatures = apply_loss(loss, self.crossed + self.offsets, targets, weights)
        signal = curvatures @ (self.crossed - self.centre) ** 2 / weights.sum()
        noise = gradients @ gradients / (curvatures @ weights + 1e-30)
        return min(1.0, constants.RELEARNED_SIGNAL * float(noise / (signal + 1e-30)) ** 0.5)

    def current(self, share: float, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return some rows' scores and offsets, with this share of what the trees have changed."""
        before = self.crossed[rows] + self.offsets[rows]
        if not share:
            return before
        return before + share * (np.mean([own.scores[rows] for own in self.boosters], 0) - before)

    def correction(self, n_trees: int, threads: ThreadPool) -> Correction:
        """Return the fitted stages, with the first `n_trees` of each sequence."""
        crosses, gains = self._crosses(bool(n_trees)), {m: gain for m, gain, _ in self.plan.chosen}

        def sorted_cells(members: Members) -> list[np.ndarray]:
            keys, statistics = self._by_cell.pop(members)
            effects = self._effects.get(members, np.zeros(len(keys))).astype(np.float32)
            order = np.argsort(keys)
            return [keys[order], np.column_stack(statistics)[order], effects[order]]

        empty: list[np.ndarray] = [
            np.zeros(0, np.int64),
            np.zeros((0, 2), np.int8),
            np.zeros(0, np.float32),
        ]
        cells = [empty, *threads.run([partial(sorted_cells, members) for members in crosses])]
        padded = [members + (-1,) * (MOST_MEMBERS - len(members)) for members in crosses]
        table = CellTable(
            np.array(padded, np.int64).reshape(-1, MOST_MEMBERS),
            np.cumsum([len(keys) for keys, *_ in cells]),
            *map(np.concatenate, zip(*cells, strict=True)),
        )
        return Correction(
            table,
            np.array([gains.get(members, 0.0) for members in crosses]),
            Trees.joined(
                [own.trees(n_trees) for own in self.boosters], self.share / len(self.boosters)
            ),
            self.centre,
            1 - self.share * (1 - self.shrinkage),
        )
