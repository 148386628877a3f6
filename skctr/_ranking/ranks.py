"""Per-query ranking metrics over arrays. Tied scores get the mean over all their orders."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln


class Ranking(NamedTuple):
    """Rows sorted by group and then by falling score."""

    groups: np.ndarray  # codes from 0
    gains: np.ndarray
    ranks: np.ndarray  # from 0 within a group
    ties: np.ndarray  # a code for each run of equal scores

    def tie_means(self, values: np.ndarray) -> np.ndarray:
        return (np.bincount(self.ties, values) / np.bincount(self.ties))[self.ties]

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, values)


def _order(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    places = np.empty(len(scores), np.int64)
    places[np.argsort(-scores)] = np.arange(len(scores))
    return np.argsort(groups * len(scores) + places)  # two plain sorts beat one lexsort


def rank(gains: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> Ranking:
    order = _order(groups.astype(np.int64), scores)
    groups = groups[order]
    scores = scores[order]
    sizes = np.bincount(groups)
    changes = (groups[1:] != groups[:-1]) | (scores[1:] != scores[:-1])
    ranks = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[groups]
    return Ranking(groups, gains[order], ranks, np.append(0, np.cumsum(changes)))


def discounts(ranks: np.ndarray, k: float) -> np.ndarray:
    return np.where(ranks < k, 1 / np.log2(ranks + 2), 0)


def _ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divide, giving NaN for the groups where the metric has no meaning."""
    return numerators / np.where(denominators > 0, denominators, np.nan)


def ndcg(ranking: Ranking, k: float) -> np.ndarray:
    weights = discounts(ranking.ranks, k)
    ideal = ranking.gains[_order(ranking.groups.astype(np.int64), ranking.gains)]
    return _ratio(
        ranking.sums(ranking.tie_means(ranking.gains) * weights), ranking.sums(ideal * weights)
    )


def recall(ranking: Ranking, k: float) -> np.ndarray:
    relevant = ranking.gains > 0
    found = np.where(ranking.ranks < k, ranking.tie_means(relevant), 0)
    return _ratio(ranking.sums(found), ranking.sums(relevant))


def reciprocal_rank(ranking: Ranking, k: float) -> np.ndarray:
    relevant = ranking.gains > 0
    ties = ranking.ties
    sizes = np.bincount(ties)
    hits = np.bincount(ties, relevant)
    starts = np.cumsum(sizes) - sizes
    earlier: np.ndarray = np.cumsum(relevant) - relevant  # relevant rows before each row
    earlier = earlier - earlier[np.arange(len(ties)) - ranking.ranks]
    place = np.arange(len(ties)) - starts[ties]  # within its tie
    size = sizes[ties]
    n_hits = hits[ties]
    # Rows that can be the first relevant one, and the chance of that in a random order of the tie.
    rows = np.flatnonzero((earlier[starts][ties] == 0) & (n_hits > 0) & (place <= size - n_hits))
    place = place[rows]
    size = size[rows]
    n_hits = n_hits[rows]
    log_misses = gammaln(size - n_hits + 1) - gammaln(size - n_hits - place + 1)
    chances = np.zeros(len(ties))
    chances[rows] = n_hits * np.exp(log_misses + gammaln(size - place) - gammaln(size + 1))
    values = np.where(ranking.ranks < k, chances / (ranking.ranks + 1), 0)
    return _ratio(ranking.sums(values), ranking.sums(relevant) > 0)


def auc(ranking: Ranking) -> np.ndarray:
    relevant = ranking.gains > 0
    positives = ranking.sums(relevant)
    negatives = ranking.sums(~relevant)
    rank_sums = ranking.sums(np.where(relevant, ranking.tie_means(ranking.ranks), 0))
    above = rank_sums - positives * (positives - 1) / 2  # the misses above the hits
    return 1 - _ratio(above, positives * negatives)


def mean_over_groups(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    defined = ~np.isnan(values)
    if not defined.any():
        raise ValueError(
            "No query has the relevant rows (and for AUC, other rows too) to be scored."
        )
    return float(np.average(values[defined], weights=None if weights is None else weights[defined]))
