"""Train FM or FFM to order the documents of each query."""

from functools import partial

import numpy as np

from .._kernels.lists import sweep_lists
from .._kernels.rows import owners_of
from .._threads import ThreadPool
from .pairs import Pairs
from .recipe import Recipe
from .trainers import Trainer
from .weights import Weights

LONGEST_LIST = 32  # a query with more rows is split at random in each epoch


class ListTrainer(Trainer):
    """With labels, a list is rows of one query. Without, it is a click and sampled documents."""

    def __init__(
        self,
        weights: Weights,
        pairs: Pairs,
        recipe: Recipe,
        rng: np.random.Generator,
        loss: int,
        n_negatives: int,
    ) -> None:
        super().__init__(
            weights, pairs.query_rows.longest + pairs.document_rows.longest, recipe, rng
        )
        self.pairs, self.loss, self.n_negatives = pairs, loss, n_negatives
        self.gains = pairs.gains()
        lowest, highest = pairs.grade_ranges()
        # Where no query has two grades, the only contrast is between queries.
        self.groups = pairs.queries * bool((lowest < highest).any())

    def _run(self, order: np.ndarray, threads: ThreadPool) -> float:
        rows_per_call = self.weights.rows_per_call(
            self.pairs.rows(self.pairs.queries[:64], self.pairs.documents[:64])
        )
        if self.pairs.grades is None:
            step = min(rows_per_call, 2**16) // (self.n_negatives + 1) + 1
            starts = range(0, len(order), step)
            seeded = zip(starts, self.rng.spawn(len(starts)), strict=True)
            return sum(
                threads.run(
                    [partial(self._sampled, order[at : at + step], rng) for at, rng in seeded]
                )
            )
        order, ends = self._lists(order)
        step = rows_per_call // LONGEST_LIST + 1
        return sum(
            threads.run(
                [
                    partial(self._labelled, order, ends[at : at + step + 1])
                    for at in range(0, len(ends) - 1, step)
                ]
            )
        )

    def _lists(self, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Arrange the pairs as lists in random order, and return where those end."""
        order = order[np.argsort(self.groups[order], kind="stable")]
        groups = self.groups[order]
        sizes = np.bincount(groups)
        n_lists = -(-sizes // LONGEST_LIST)
        lists = (np.cumsum(n_lists) - n_lists)[groups] + np.arange(len(order)) % n_lists[groups]
        lists = self.rng.permutation(n_lists.sum())[lists]
        return order[np.argsort(lists)], np.append(0, np.cumsum(np.bincount(lists)))

    def _labelled(self, order: np.ndarray, ends: np.ndarray) -> float:
        chosen, ends = order[ends[0] : ends[-1]], ends - ends[0]
        gains, owners = self.gains[chosen], owners_of(ends)
        gains = gains - np.minimum.reduceat(gains, ends[:-1])[owners]
        gains *= (np.bincount(owners, self.pairs.weights[chosen]) / np.diff(ends))[owners]
        return self._sweep(self.pairs.queries[chosen], self.pairs.documents[chosen], ends, gains)

    def _sampled(self, chosen: np.ndarray, rng: np.random.Generator) -> float:
        pairs, size = self.pairs, self.n_negatives + 1
        documents = rng.integers(pairs.document_rows.n_rows, size=(len(chosen), size))
        gains = np.zeros(documents.shape)
        documents[:, 0], gains[:, 0] = pairs.documents[chosen], pairs.weights[chosen]
        ends = np.arange(len(chosen) + 1) * size
        return self._sweep(
            np.repeat(pairs.queries[chosen], size), documents.ravel(), ends, gains.ravel()
        )

    def _sweep(
        self, queries: np.ndarray, documents: np.ndarray, ends: np.ndarray, gains: np.ndarray
    ) -> float:
        model, scratch = self.weights.model(self.longest), np.empty((2, np.diff(ends).max()))
        return sweep_lists(
            model,
            self.pairs.rows(queries, documents),
            ends,
            gains,
            self.loss,
            self.optimiser(),
            scratch,
        )
