"""Which views the later stages read, and which crosses of them."""

from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import entropy

from .._encoding.cross_search import Cross, CrossSearch, Labels, Members, dense_codes
from .._encoding.space import LEVEL, NGRAM, FeatureSpace
from .._kernels.boosting.growing import N_BINS
from .._kernels.rows import Rows
from .._support.sampling import sample_indices
from .._support.threads import ThreadPool
from . import constants
from .correction import relative_scores
from .folds import Folding
from .rowset import Rowset
from .statistics import Folds
from .views import Readings, Views

_LEAST_RECURRING = 0.3  # the share of rows whose number must recur, for it to count as an id too
_CLOCK_ROWS = 20_000


class ViewChoice(NamedTuple):
    views: Views
    families: list[int]  # see `CrossSearch`
    ids: list[int]  # the views that may get statistics, alone and in crosses
    signs: np.ndarray  # int8 (n_numbers,): 1 or -1 where the score must rise or fall with it


def choose_views(
    rows: Rows, space: FeatureSpace, folding: Folding, field_signs: np.ndarray
) -> tuple[ViewChoice, Readings]:
    """Return the views that vary and that can last, and what they read in the rows."""
    views = Views.of(space)
    ids, numbers = views.read_all(rows)
    kept_ids = np.ptp(ids, axis=1) > 0
    kept_numbers = np.ptp(numbers, axis=1) > 0
    if folding.in_time_order:
        # A clock would lead the trees to carry whatever happened last into all of the future.
        is_clock = _follow_the_folds(numbers, folding.folds)
        clock_fields = space.fields[views.number_features[is_clock]]
        kept_numbers &= ~is_clock
        for view, feature in enumerate(views.id_features):
            if space.fields[feature] in clock_fields and not _comes_round(ids[view], folding.folds):
                kept_ids[view] = False
                group = space.prior_groups[feature]
                kept_numbers &= space.prior_groups[views.number_features] != group
    readings = Readings(ids[kept_ids], numbers[kept_numbers])
    views = views.keeping(kept_ids, kept_numbers)

    # Only the trees can keep to a sign, so such a number is in no cross.
    signs = field_signs[space.fields[views.number_features]]
    views = views.with_bins(space, readings.numbers, signs == 0)
    described = [
        view
        for view, feature in enumerate(views.id_features)
        if space.parts[feature] in (LEVEL, NGRAM)
        and (space.kinds[space.fields[feature]] != "both" or _are_like_ids(readings.ids[view]))
    ]
    return ViewChoice(views, views.families(space), described, signs), readings


def _follow_the_folds(numbers: np.ndarray, folds: np.ndarray) -> np.ndarray:
    rows = sample_indices(len(folds), _CLOCK_ROWS)
    x = numbers[:, rows] - numbers[:, rows].mean(axis=1, keepdims=True, dtype=float)
    y = folds[rows] - folds[rows].mean()
    norms = np.linalg.norm(x, axis=1) * np.linalg.norm(y)
    return np.abs(x @ y) > constants.CLOCK_CORRELATION * norms


def _comes_round(values: np.ndarray, folds: np.ndarray) -> bool:
    """Tell whether a part of the calendar is no clock, as its last values occurred early on."""
    last = folds.max()
    return bool(np.isin(values[folds == last], values[folds <= last // 2]).mean() > 0.5)


def _are_like_ids(values: np.ndarray) -> bool:
    """Tell whether a number's values recur, and are too many for the trees' bins to tell apart."""
    counts = np.bincount(dense_codes(values))
    recur = counts[counts > 2].sum() > _LEAST_RECURRING * len(values)
    return bool(recur and np.exp(entropy(counts)) > N_BINS)


class CrossChoice(NamedTuple):
    """Crosses of views. The view `len(views) + i` is the count class of `counted[i]`."""

    counted: list[Members]
    fitted: list[Cross]  # those that get effects
    described: list[Members]  # those that the trees get statistics of, besides the others
    most_cells: int = 0  # that are stored of each of those pairs and triples

    def without_effects(self) -> Self:
        return self._replace(counted=[], fitted=[])

    def crosses(self, for_trees: bool) -> list[Members]:
        """Return each cross once, in the order in which they are stored."""
        crosses = [*self.counted, *(cross.members for cross in self.fitted)]
        return list(dict.fromkeys(crosses + self.described if for_trees else crosses))


def choose_crosses(
    choice: ViewChoice, rowset: Rowset, folds: Folds, most_crosses: int, threads: ThreadPool
) -> CrossChoice:
    """Search a sample of the rows for crosses that explain what the first stage has left."""
    views = choice.views
    if not len(views):
        return CrossChoice([], [], [])
    n_models, n_rows = rowset.scores.shape
    n_searched = max(constants.SEARCH_CELLS // len(views), constants.SEARCH_ROWS) // n_models
    rows = sample_indices(n_rows, n_searched)
    # Rows that stay together may agree for reasons that will not last.
    together = folds.groups if folds.are_random else rowset.folds
    rows = rows[np.argsort(together[rows], kind="stable")]

    kernel, targets, weights, _ = rowset.first_outcomes
    scores = rowset.scores[:, rows] + rowset.offsets[rows]
    search = CrossSearch(
        [views.column(rowset.readings, view, rows) for view in range(len(views))],
        choice.families,
        [Labels(kernel, targets[model, rows], weights[rows]) for model in range(n_models)],
        np.vstack([relative_scores(scores, [model]) for model in range(n_models)]),
        threads,
        folds=dense_codes(together[rows]),
        # How many rows share a cell within a block of time says nothing of the next block.
        counts=folds.are_random,
    )
    fitted = search.run(most_crosses)
    # The more that crosses explain in this log, the more statistics and cells are worth their room.
    n_wanted = (constants.DESCRIBED_CROSSES + 2 * len(fitted)) / n_models
    n_affordable = constants.DESCRIBED_CELLS / (n_rows * n_models)
    described = _described(choice.ids, search, int(min(n_wanted, n_affordable) / 2))
    best_merit = max(
        [0.0, *(search.merits.get(cross, 0.0) for cross in described if len(cross) > 1)]
    )
    most_cells = max(constants.COMMON_CELLS, int(constants.CELLS_PER_MERIT * best_merit))
    return CrossChoice(search.counted, fitted, described, most_cells)


def _described(ids: list[int], search: CrossSearch, n_each: int) -> list[Members]:
    """Return the strongest ids, and so many of their most promising pairs and triples."""
    strongest = sorted(ids, key=lambda view: -search.strengths[view])
    ids = sorted(strongest[: constants.DESCRIBED_IDS])
    pairs = list(combinations(ids, 2))
    triples = [cross for cross in search.merits if len(cross) == 3 and set(cross) <= set(ids)]

    def promise(cross: Members) -> tuple[float, float]:
        return search.merits.get(cross, -np.inf), search.strengths[list(cross)].min()

    described: list[Members] = [(view,) for view in ids]
    described += sorted(pairs, key=promise, reverse=True)[:n_each]
    described += sorted(triples, key=promise, reverse=True)[:n_each]
    return described
