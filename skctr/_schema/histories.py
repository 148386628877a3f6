"""Tests of whether a list is a history: of another column's ids, and in an order that matters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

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
    is_related: bool  # a row's id is in its list more often than chance explains, or less
    predicts: bool  # the target differs between the rows where it is and the others


def overlap(ids: np.ndarray, lists: KeyedCells, signal: np.ndarray | None) -> Overlap:
    """Compare a key for each row with a list for each row. `signal` is NaN where it is hidden."""
    codes, examples = distinct(np.concatenate([ids, lists.keys]))
    id_codes, item_codes = np.split(codes, [len(ids)])
    id_shares = np.bincount(id_codes, ~np.isnan(ids), len(examples)) / len(ids)
    item_counts = np.bincount(item_codes, ~np.isnan(lists.keys), len(examples))
    expected_hits = id_shares * item_counts  # of each value, were the ids shuffled
    if not expected_hits.any():
        return Overlap(0.0, False, False)
    likeness = np.sqrt(expected_hits).sum() / np.sqrt(id_shares.sum() * item_counts.sum())

    rows = owners_of(np.asarray(lists.offsets))
    is_hit = lists.keys == ids[rows]
    excess = np.bincount(item_codes, is_hit, len(examples)) - expected_hits
    # The hits of one value come in bursts, so the variance is taken between values.
    variance = excess @ excess + expected_hits.sum()
    is_related = abs(excess.sum()) > thresholds.SIGNIFICANT * np.sqrt(variance)

    predicts = False
    if signal is not None and not np.isnan(signal).all():
        visible = ~np.isnan(signal)
        has_hit = np.bincount(rows, is_hit, len(ids)).clip(0, 1).astype(int)
        predicts = bins_differ(signal[visible] - signal[visible].mean(), has_hit[visible])
    return Overlap(float(likeness), bool(is_related), predicts)


class Recency(NamedTuple):
    """How an item's age bears on what it tells. The evidence is in standard errors."""

    decay: float  # the weight of an item over that of the next newer one
    strength: float  # the evidence that the items tell anything
    lead: float  # the evidence that this decay is better than equal weights


def estimate_recency(
    lists: KeyedCells, ids: np.ndarray, signal: np.ndarray | None
) -> tuple[Recency, Recency]:
    """Return the best decay for lists that are oldest first, and for lists that are newest first.

    Each item votes on its row, by what rows with other lists show for that item and the row's id.
    The best decay is the one under which the weighted votes best predict the target or, without a
    target, the row's id.
    """
    offsets = np.asarray(lists.offsets)
    rows = owners_of(offsets)
    places = np.arange(len(rows)) - offsets[rows]
    ages = np.diff(offsets)[rows] - 1 - places
    ballot = _Ballot(lists.keys, rows, ids)
    gains = ballot.on_ids() if signal is None else ballot.on_target(signal)
    return _best_decay(gains, ages), _best_decay(gains, places)


Gains = Callable[[np.ndarray], np.ndarray]  # from each item's weight to each row's gain in fit


class _Ballot:
    """The items of some lists, one after another. `rows` has the row of each."""

    def __init__(self, items: np.ndarray, rows: np.ndarray, ids: np.ndarray) -> None:
        self.rows = rows
        self.n_rows = len(ids)
        self.id_codes, _ = distinct(ids)
        self.is_return = items == ids[rows]
        self.item_tags = tags_of(0, items)
        self.pair_tags = self.item_tags * HASH_MULTIPLIER + tags_of(1, ids)[rows]
        self.pair_tags[self.is_return] = 0  # a return is one effect, whichever the item
        self.list_tags = np.zeros(len(ids), np.uint64)
        np.add.at(self.list_tags, rows, self.item_tags)

    def _by_row(self, by_item: np.ndarray) -> np.ndarray:
        return np.bincount(self.rows, by_item, self.n_rows)

    def _in_other_lists(self, tags: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
        """Sum each of the values over the items with the same tag, in rows with another list.

        Rows with one list are often one request, whose targets depend on each other.
        """
        cells, _ = distinct(tags)
        cells_by_list, _ = distinct(tags * HASH_MULTIPLIER + self.list_tags[self.rows])
        return [
            np.bincount(cells, terms)[cells] - np.bincount(cells_by_list, terms)[cells_by_list]
            for terms in values
        ]

    def on_ids(self) -> Gains:
        """Gain in log likelihood, by a mixture transition distribution (Raftery, 1985).

        `P(id) = sum_a w_a P(id | item_a) / sum_a w_a`, mixed evenly with the id's frequency.
        """
        ones = np.ones(len(self.rows))
        (n_pairs,) = self._in_other_lists(self.pair_tags, ones)
        (n_items,) = self._in_other_lists(self.item_tags, ones)
        frequencies = np.bincount(self.id_codes)[self.id_codes] / self.n_rows
        smoothing = thresholds.VOTE_SMOOTHING
        chances = (n_pairs + smoothing * frequencies[self.rows]) / (n_items + smoothing)
        return_share = np.mean(self._by_row(self.is_return) > 0)
        chances = np.where(self.is_return, return_share, (1 - return_share) * chances)
        lifts = chances / frequencies[self.rows]

        def gains(weights: np.ndarray) -> np.ndarray:
            mean_excess = self._by_row(weights * (lifts - 1)) / np.maximum(self._by_row(weights), 1)
            return np.log1p(mean_excess / 2)

        return gains

    def on_target(self, signal: np.ndarray) -> Gains:
        """Gain in squared error, by a regression on the weighted votes."""
        residuals = signal - signal.mean()
        id_effects = np.bincount(self.id_codes, residuals) / (np.bincount(self.id_codes) + 1)
        residuals -= id_effects[self.id_codes]
        votes = [self.is_return.astype(float)]
        for tags in self.item_tags, self.pair_tags:
            sums, counts = self._in_other_lists(tags, residuals[self.rows], np.ones(len(tags)))
            votes.append(sums / (counts + thresholds.VOTE_SMOOTHING))

        def gains(weights: np.ndarray) -> np.ndarray:
            norms = np.sqrt(np.maximum(self._by_row(weights**2), 1))
            inputs = np.column_stack([self._by_row(weights * vote) / norms for vote in votes])
            inputs -= inputs.mean(axis=0)
            slopes, _ = nnls(inputs, residuals)
            return residuals**2 - (residuals - inputs @ slopes) ** 2

        return gains


def _best_decay(gains: Gains, ages: np.ndarray) -> Recency:
    def standard_errors(terms: np.ndarray) -> float:
        return float(terms.sum() / (np.linalg.norm(terms) + 1e-30))

    powers = np.arange(ages.max() + 1)
    by_decay = {decay: gains((decay**powers)[ages]) for decay in thresholds.DECAYS}
    best = max(by_decay, key=lambda decay: by_decay[decay].sum())
    lead = standard_errors(by_decay[best] - by_decay[1.0])
    return Recency(best, standard_errors(by_decay[best]), lead)
