"""Tests of whether a list is a history: of another column's ids, and in an order that matters."""

from typing import NamedTuple

import numpy as np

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
    The best decay is the one under which the votes, weighted as the encoder would weigh the items,
    agree best with the target. Without a target, they should foretell the row's id.
    """
    offsets = np.asarray(lists.offsets)
    rows = owners_of(offsets)
    agreement = _agreement_of_votes(lists.keys, rows, ids, signal)
    places = np.arange(len(rows)) - offsets[rows]
    ages = np.diff(offsets)[rows] - 1 - places
    return _best_decay(agreement, rows, ages), _best_decay(agreement, rows, places)


def _agreement_of_votes(
    items: np.ndarray, rows: np.ndarray, ids: np.ndarray, signal: np.ndarray | None
) -> np.ndarray:
    """Return, for each item, how well its vote agrees with its row."""
    item_tags = tags_of(0, items)
    pair_tags = item_tags * HASH_MULTIPLIER + tags_of(1, ids)[rows]
    pair_tags[items == ids[rows]] = 0  # a return to an item is one effect, whichever the item
    # Rows with one list are often one request, whose targets depend on each other.
    list_tags = np.zeros(len(ids), np.uint64)
    np.add.at(list_tags, rows, item_tags)

    def in_other_lists(tags: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
        """Sum each of the values over the items with the same tag, in rows with another list."""
        cells, _ = distinct(tags)
        cells_by_list, _ = distinct(tags * HASH_MULTIPLIER + list_tags[rows])
        return [
            np.bincount(cells, terms)[cells] - np.bincount(cells_by_list, terms)[cells_by_list]
            for terms in values
        ]

    ones = np.ones(len(items))
    id_codes, _ = distinct(ids)
    id_counts = np.bincount(id_codes)
    if signal is None:
        (n_pairs,) = in_other_lists(pair_tags, ones)
        (n_items,) = in_other_lists(item_tags, ones)
        is_return = pair_tags == 0
        n_items[is_return] = len(items)
        by_chance = n_items * (id_counts[id_codes[rows]] - 1) / len(ids)
        return (n_pairs - by_chance) / (n_items + thresholds.VOTE_SMOOTHING)

    residuals = signal - signal.mean()
    residuals -= (np.bincount(id_codes, residuals) / (id_counts + 1))[id_codes]
    votes = np.zeros(len(items))
    for tags in item_tags, pair_tags:
        sums, counts = in_other_lists(tags, residuals[rows], ones)
        votes += sums / (counts + thresholds.VOTE_SMOOTHING)
    return votes * residuals[rows]


def _best_decay(agreement: np.ndarray, rows: np.ndarray, ages: np.ndarray) -> Recency:
    def by_row(decay: float) -> np.ndarray:
        weights = (decay ** np.arange(ages.max() + 1))[ages]
        norms = np.sqrt(np.bincount(rows, weights**2))
        return np.bincount(rows, weights * agreement) / np.maximum(norms, 1)

    def standard_errors(terms: np.ndarray) -> float:
        return float(terms.sum() / (np.linalg.norm(terms) + 1e-30))

    totals = {decay: by_row(decay) for decay in thresholds.DECAYS}
    best = max(totals, key=lambda decay: totals[decay].sum())
    return Recency(best, standard_errors(totals[best]), standard_errors(totals[best] - totals[1.0]))
