"""Tests of whether a list is a history: of another column's ids, and in an order that matters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import nnls
from scipy.special import ndtr, pdtrc

from .._input.keys import HASH_MULTIPLIER, KeyedCells, tags_of
from .._kernels.encoding.keys import distinct
from .._kernels.rows import owners_of
from . import thresholds
from .target import bins_differ

_PADDINGS = 0.0, -1.0, np.nan


def find_padding(lists: KeyedCells) -> float | None:
    """Return the value that fills short lists up to one length, at either end, if there is one."""
    lengths = np.diff(np.asarray(lists.offsets))
    width = lengths.max(initial=0)
    if width < 2 or not np.isin(lengths, (0, width)).all():
        return None
    matrix = lists.keys.reshape(-1, width)
    for padding in _PADDINGS:
        found = np.isnan(matrix) if np.isnan(padding) else matrix == padding
        n_leading = np.logical_and.accumulate(found, axis=1).sum()
        n_trailing = np.logical_and.accumulate(found[:, ::-1], axis=1).sum()
        if max(n_leading, n_trailing) > thresholds.NEARLY_ALL * found.sum():
            return padding
    return None


class Overlap(NamedTuple):
    """How a column of ids compares with the items of a list, over the same rows."""

    likeness: float  # of their values' frequencies, from 0 to 1 (Bhattacharyya, 1943)
    returns: bool = False  # a row's id is in its list more often than chance explains
    avoids: bool = False  # or less often, as where nobody buys an item twice
    predicts: bool = False  # the target differs between the rows where it is and the others


def overlap(ids: np.ndarray, lists: KeyedCells, signal: np.ndarray | None) -> Overlap:
    """Compare a key for each row with a list for each row. `signal` is NaN where it is hidden."""
    rows = owners_of(np.asarray(lists.offsets))
    is_hit = lists.keys == ids[rows]
    # Rows with the same id and the same list are one piece of evidence.
    patterns, _ = distinct(_list_tags(lists, rows) * HASH_MULTIPLIER + tags_of(1, ids))
    row_shares = 1 / np.bincount(patterns)[patterns]

    codes, examples = distinct(np.concatenate([ids, lists.keys]))
    id_codes, item_codes = np.split(codes, [len(ids)])
    is_value = ~np.isnan(np.concatenate([ids, lists.keys])[examples])
    id_shares = np.bincount(id_codes, row_shares, len(examples))[is_value] / row_shares.sum()
    item_counts = np.bincount(item_codes, row_shares[rows], len(examples))[is_value]
    expected_hits = id_shares * item_counts  # of each value, were the ids shuffled
    if not expected_hits.any():
        return Overlap(0.0)
    likeness = np.sqrt(expected_hits).sum() / np.sqrt(id_shares.sum() * item_counts.sum())

    hits = np.bincount(item_codes[is_hit], row_shares[rows[is_hit]], len(examples))[is_value]
    excess = hits - expected_hits
    # The hits of one value come in bursts, so the variance is taken between values.
    standard_errors = excess.sum() / np.sqrt(excess @ excess + expected_hits.sum())
    returns = standard_errors > thresholds.SIGNIFICANT
    if hits.any():  # that needs ten hits; where chance gives next to none, this needs fewer
        chance = pdtrc(np.count_nonzero(hits) - 1, expected_hits.clip(0, 1).sum())
        returns |= chance < ndtr(-thresholds.SIGNIFICANT)
    avoids = standard_errors < -thresholds.SIGNIFICANT

    predicts = False
    if signal is not None and not np.isnan(signal).all():
        visible = ~np.isnan(signal)
        has_hit = np.bincount(rows, is_hit, len(ids)).clip(0, 1).astype(int)
        predicts = bins_differ(signal[visible] - signal[visible].mean(), has_hit[visible])
    return Overlap(float(likeness), bool(returns), bool(avoids), predicts)


def _list_tags(lists: KeyedCells, rows: np.ndarray) -> np.ndarray:
    """Return a hash of each list's items, whatever their order."""
    tags = np.zeros(len(np.asarray(lists.offsets)) - 1, np.uint64)
    np.add.at(tags, rows, tags_of(0, lists.keys))
    return tags


class Recency(NamedTuple):
    """How an item's age bears on what it tells. The evidence is in standard errors."""

    decay: float = 1.0  # the weight of an item over that of the next newer one
    strength: float = 0.0  # the evidence that the items tell anything
    lead: float = 0.0  # the evidence that this decay is better than equal weights
    seems_reversed: bool = False  # the first items tell more than the last


def estimate_recency(lists: KeyedCells, ids: np.ndarray, signal: np.ndarray | None) -> Recency:
    """Return the best decay for lists that are oldest first.

    Each item votes on its row, by what rows with other lists show for that item and the row's id.
    The best decay is the one under which the weighted votes best predict the target or, without a
    target, the row's id.
    """
    offsets = np.asarray(lists.offsets)
    rows = owners_of(offsets)
    places = np.arange(len(rows)) - offsets[rows]
    ages = np.diff(offsets)[rows] - 1 - places
    # Rows with one list are often one request, whose targets depend on each other.
    gains = _Ballot(lists.keys, rows, ids, _list_tags(lists, rows)[rows]).gains(signal)
    forward = _best_decay(gains, ages)
    needed = max(forward.lead, 0) + thresholds.SIGNIFICANT
    if _best_decay(gains, places).lead <= needed:
        return forward
    # A growing history keeps its first item, which then only names its user. Rule that out.
    gains = _Ballot(lists.keys, rows, ids, tags_of(0, lists.keys[offsets[rows]])).gains(signal)
    return forward._replace(seems_reversed=_best_decay(gains, places).lead > needed)


# From each item's age to each row's gain in fit, as (n_rows, len(DECAYS)).
Gains = Callable[[np.ndarray], np.ndarray]


class _Ballot:
    """The items of some lists, one after another, each with its row and its group.

    An item's vote rests only on the other groups.
    """

    def __init__(
        self, items: np.ndarray, rows: np.ndarray, ids: np.ndarray, groups: np.ndarray
    ) -> None:
        self.groups = groups
        self.rows = rows
        self.n_rows = len(ids)
        self.offsets = np.append(0, np.cumsum(np.bincount(rows, minlength=len(ids))))
        self.ones = np.ones(len(items))
        self.id_codes, _ = distinct(ids)
        self.is_return = items == ids[rows]
        self.item_tags = tags_of(0, items)
        self.pair_tags = self.item_tags * HASH_MULTIPLIER + tags_of(1, ids)[rows]
        self.pair_tags[self.is_return] = 0  # a return is one effect, whichever the item

    def gains(self, signal: np.ndarray | None) -> Gains:
        return self._on_ids() if signal is None else self._on_target(signal)

    def _weighted_sums(self, by_item: np.ndarray, ages: np.ndarray, power: int = 1) -> np.ndarray:
        """Return each row's sum of `by_item * decay ** (power * age)`, for each of the decays."""
        weights = np.array(thresholds.DECAYS) ** (power * np.arange(ages.max() + 1)[:, None])
        shape = self.n_rows, len(weights)
        return sparse.csr_array((by_item, ages, self.offsets), shape) @ weights

    def _in_other_groups(self, tags: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
        """Sum each of the values over the items with the same tag in the other groups."""
        cells, _ = distinct(tags)
        cells_by_group, _ = distinct(tags * HASH_MULTIPLIER + self.groups)
        return [
            np.bincount(cells, terms)[cells] - np.bincount(cells_by_group, terms)[cells_by_group]
            for terms in values
        ]

    def _on_ids(self) -> Gains:
        """Gain in log likelihood, by a mixture transition distribution (Raftery, 1985).

        `P(id) = sum_a w_a P(id | item_a) / sum_a w_a`, mixed evenly with the id's frequency.
        """
        (n_pairs,) = self._in_other_groups(self.pair_tags, self.ones)
        (n_items,) = self._in_other_groups(self.item_tags, self.ones)
        frequencies = np.bincount(self.id_codes)[self.id_codes] / self.n_rows
        smoothing = thresholds.VOTE_SMOOTHING
        chances = (n_pairs + smoothing * frequencies[self.rows]) / (n_items + smoothing)
        return_share = len(np.unique(self.rows[self.is_return])) / self.n_rows
        chances = np.where(self.is_return, return_share, (1 - return_share) * chances)
        lifts = chances / frequencies[self.rows]

        def gains(ages: np.ndarray) -> np.ndarray:
            total_weights = np.maximum(self._weighted_sums(self.ones, ages), 1)
            return np.log1p(self._weighted_sums(lifts - 1, ages) / total_weights / 2)

        return gains

    def _on_target(self, signal: np.ndarray) -> Gains:
        """Gain in squared error, by a regression on the weighted votes."""
        residuals = signal - signal.mean()
        id_effects = np.bincount(self.id_codes, residuals) / (np.bincount(self.id_codes) + 1)
        residuals -= id_effects[self.id_codes]
        votes = [self.is_return.astype(float)]
        for tags in self.item_tags, self.pair_tags:
            sums, counts = self._in_other_groups(tags, residuals[self.rows], self.ones)
            votes.append(sums / (counts + thresholds.VOTE_SMOOTHING))

        def gains(ages: np.ndarray) -> np.ndarray:
            norms = np.sqrt(np.maximum(self._weighted_sums(self.ones, ages, power=2), 1))
            by_decay = np.array([self._weighted_sums(vote, ages) / norms for vote in votes]).T
            by_decay -= by_decay.mean(axis=1, keepdims=True)
            fitted = np.column_stack([inputs @ nnls(inputs, residuals)[0] for inputs in by_decay])
            return fitted * (2 * residuals[:, None] - fitted)

        return gains


def _best_decay(gains: Gains, ages: np.ndarray) -> Recency:
    def standard_errors(terms: np.ndarray) -> float:
        return float(terms.sum() / (np.linalg.norm(terms) + 1e-30))

    by_decay = gains(ages).T
    best = int(by_decay.sum(axis=1).argmax())
    lead = standard_errors(by_decay[best] - by_decay[thresholds.DECAYS.index(1.0)])
    return Recency(thresholds.DECAYS[best], standard_errors(by_decay[best]), lead)
