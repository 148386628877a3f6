"""What a log of pairs teaches: which documents are targets, and which are compared in lists."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._kernels.encoding.keys import distinct
from .._kernels.rankers.lists import CLICKS, EVIDENCE, GAIN, SAMPLE_WEIGHT, Lists
from .._kernels.rows import owners_of
from . import constants
from .catalogue import Catalogue
from .pairs import DOCUMENT, QUERY, Pairs


class Feedback(NamedTuple):
    """How far a log holds only what was consumed, so that its misses are the absent pairs.

    Stars and play counts are of that kind. Shown lists bring their own misses.
    """

    n_pairs: float = 0.0  # with grades, so far
    n_misses: float = 0.0
    n_recurring: float = 0.0  # whose document is in other pairs too, as a catalogue's are

    def observe(self, pairs: Pairs, catalogue: Catalogue | None) -> "Feedback":
        if pairs.grades is None:
            return self
        recurring = np.bincount(pairs.documents, minlength=pairs.shape[DOCUMENT]) > 1
        if catalogue:
            recurring |= catalogue.knows(pairs.digests[DOCUMENT])
        counts = len(pairs.grades), (pairs.grades <= 0).sum(), recurring[pairs.documents].sum()
        return Feedback(*np.add(self, counts).tolist())

    def consumed(self, pairs: Pairs) -> float:
        """Return 1 for what was consumed and 0 for shown lists, or a share in between."""
        if pairs.grades is None:
            return 1.0
        if not self.n_pairs or not len(pairs.rows[QUERY].features):
            return 0.0
        no_misses = max(1 - self.n_misses / self.n_pairs / constants.SHOWN_MISSES, 0)
        return no_misses * min(2 * self.n_recurring / self.n_pairs, 1)


def _mean_one(gains: np.ndarray) -> np.ndarray:
    return gains / gains[gains > 0].mean() if gains.any() else gains


def gains_of(pairs: Pairs, consumed: float) -> np.ndarray:
    """Return how good each pair is, 1 on average where it is above 0.

    A strength counts by its quantile, so that a thousand plays do not drown all the rest.
    """
    grades = pairs.grades
    if grades is None:
        return np.ones(len(pairs.queries))
    linear = _mean_one(grades - grades.min())
    if not consumed:
        return linear
    values, codes, counts = np.unique(grades, return_inverse=True, return_counts=True)
    counts = np.where(values > 0, counts, 0)
    return (1 - consumed) * linear + consumed * _mean_one((np.cumsum(counts) - counts / 2)[codes])


def has_contrast(groups: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return, for each pair, whether its group has two different gains."""
    some = np.zeros(groups.max() + 1)
    some[groups] = gains
    return np.bincount(groups, gains != some[groups])[groups] > 0


def _cut(groups: np.ndarray, longest: np.ndarray) -> np.ndarray:
    """Cut each run of sorted groups into even lists, and return where those end."""
    sizes = np.bincount(groups)
    n_lists = -(-sizes // longest)
    owners = np.repeat(np.arange(len(sizes)), n_lists)
    places = np.arange(len(owners)) - (np.cumsum(n_lists) - n_lists)[owners]
    starts = (np.cumsum(sizes) - sizes)[owners] + sizes[owners] * places // n_lists[owners]
    return np.append(starts, len(groups))


def make_lists(
    pairs: Pairs, consumed: float, catalogue_weight: float, longest: int, rng: np.random.Generator
) -> Lists:
    """Arrange pairs in lists, and weigh each as a target in its list and in the catalogue.

    The pairs of queries that have one grade throughout are compared across queries.
    """
    gains = gains_of(pairs, consumed)
    if pairs.grades is not None:  # the rows of one query, document and gain become one pair
        keys = distinct(pairs.cells)[0] * np.int64(len(gains)) + distinct(gains)[0]
        pairs, _ = pairs.merged(keys)
        gains = gains[distinct(keys)[1]]
    groups = pairs.queries.astype(np.int64)  # each is cut into lists
    importance = np.ones(len(gains))
    limits = np.full(pairs.shape[QUERY] + 1, longest)
    if pairs.grades is None:
        marks = np.ones(len(groups), bool)
        places = np.arange(len(groups))
        order = sparse.csr_matrix((marks, (groups, places))).indices  # a counting sort
    else:
        if not consumed:
            alone = ~has_contrast(groups, gains)
            groups[alone] = pairs.shape[QUERY]  # one more group for them all
            limits[-1] = constants.BATCH_PAIRS
            importance = np.where(alone, constants.ACROSS_QUERIES * alone.mean(), 1)
        # Shuffle each group's documents, but keep one document's clicks and misses side by side.
        cells = distinct(pairs.cells)[0]
        order = np.argsort(groups * 2**31 + rng.permutation(cells.max() + 1)[cells])
    pairs = pairs.take(order)
    gains = gains[order]
    groups = groups[order]
    ends = _cut(groups, limits[: groups[-1] + 1])
    owners = owners_of(ends)
    weights = pairs.weights
    numbers = np.zeros((len(order), 4), np.float32)
    numbers[:, SAMPLE_WEIGHT] = weights
    numbers[:, CLICKS] = numbers[:, EVIDENCE] = catalogue_weight * weights * gains
    if pairs.grades is not None:
        leads = importance[order] * (gains - np.minimum.reduceat(gains, ends[:-1])[owners])
        means = np.bincount(owners, weights * leads) / np.bincount(owners, weights)
        numbers[:, GAIN] = leads
        numbers[:, EVIDENCE] += weights * means[owners]
    return Lists(ends, np.column_stack([pairs.queries, pairs.documents]).astype(np.int32), numbers)


def with_negatives(lists: Lists, order: np.ndarray, negatives: np.ndarray) -> Lists:
    """Make a list of each click in `order`, a pair's number, and its row of `negatives`."""
    size = negatives.shape[1] + 1
    members = np.repeat(lists.members[order], size, 0)
    numbers = np.zeros((len(order), size, 4), np.float32)
    members.reshape(-1, size, 2)[:, 1:, 1] = negatives
    numbers[..., SAMPLE_WEIGHT] = 1
    numbers[:, 0, GAIN] = lists.numbers[order, CLICKS]
    numbers[:, 0, EVIDENCE] = lists.numbers[order, CLICKS]
    return Lists(np.arange(len(order) + 1) * size, members, numbers.reshape(-1, 4))
