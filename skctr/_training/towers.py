"""DSSM's two towers: their unit vectors, and their training under a softmax over cosines."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import float32
from scipy.special import expit

from .._kernels.lists import mask_positives
from .._kernels.pooling import pool, unpool
from .._kernels.rows import Rows
from .._threads import ThreadPool, warm_blas
from .network import Pass
from .pairs import Pairs
from .recipe import Recipe
from .trainers import Trainer
from .weights import Weights

_HIDDEN = float32(-1e4)  # a logit that the softmax ignores


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + float32(1e-20))[:, None]


class Tower(NamedTuple):
    """A sum of embeddings, then the layers: added to it as a residual, or else in series."""

    weights: Weights
    residual: bool

    def _bags(self, rows: Rows, order: np.ndarray, bags: np.ndarray) -> None:
        pool(self.weights.model(block="fm"), self.weights.wiring, rows, order, None, bags)
        if not self.residual:
            np.tanh(bags, out=bags)

    def _finish(self, bags: np.ndarray, outputs: np.ndarray | None) -> np.ndarray:
        bags = bags[:, : self.weights.n_factors]
        return bags if outputs is None else bags + outputs if self.residual else np.tanh(outputs)

    def embed(self, rows: Rows, n_threads: int = 1) -> np.ndarray:
        """Return a unit vector for each row. A row without features gets the first axis."""
        network = self.weights.network
        vectors = np.empty(
            (rows.n_rows, network.sizes[-1] if network else self.weights.n_factors), np.float32
        )

        def fill(start: int) -> None:
            order = np.arange(start, min(start + 256, rows.n_rows))
            bags = np.zeros((len(order), self.weights.factors.shape[1]), np.float32)
            self._bags(rows, order, bags)
            raw = self._finish(bags, network.predict(bags) if network else None)
            raw[:, 0] += ~raw.any(axis=1)
            np.divide(raw, _lengths(raw), out=vectors[start : start + 256])

        with ThreadPool(min(n_threads, rows.n_rows // 1024 + 1)) as threads:
            threads.run([partial(fill, start) for start in range(0, rows.n_rows, 256)])
        return vectors


class TowerPass:
    """Takes one side of a batch up a tower and its gradient back down."""

    def __init__(self, tower: Tower, rows: Rows, capacity: int, dropout: float) -> None:
        self.tower, self.rows = tower, rows
        network = tower.weights.network
        self.layers = Pass(network, capacity, dropout) if network else None

    def forward(self, order: np.ndarray, seed: int) -> np.ndarray:
        self.order, shape = order, (len(order), self.tower.weights.factors.shape[1])
        self.bags = self.layers.inputs(len(order)) if self.layers else np.zeros(shape, np.float32)
        self.tower._bags(self.rows, order, self.bags)
        self.raw = self.tower._finish(self.bags, self.layers.forward(seed) if self.layers else None)
        self.lengths = _lengths(self.raw) + float32(1e-3)
        self.units = self.raw / self.lengths
        return self.units

    def backward(self, slopes: np.ndarray) -> np.ndarray:
        """Return the gradient by the sums of embeddings, from that by the unit vectors."""
        along = np.einsum("ij,ij->i", slopes, self.units)[:, None]
        slopes = (slopes - along * self.units) / self.lengths
        if self.layers is None:
            gradients = np.zeros_like(self.bags)
        else:
            gradients = self.layers.backward(
                slopes if self.tower.residual else slopes * (1 - self.raw**2)
            )
        if self.layers is None or self.tower.residual:
            gradients[:, : slopes.shape[1]] += slopes
        if not self.tower.residual:
            gradients *= 1 - self.bags**2
        return gradients


class TowerTrainer(Trainer):
    def __init__(
        self,
        towers: list[Tower],
        pairs: Pairs,
        recipe: Recipe,
        rng: np.random.Generator,
        gamma: float,
        n_negatives: int | None,
    ) -> None:
        longest = max(pairs.query_rows.longest, pairs.document_rows.longest)
        super().__init__(towers[0].weights, longest, recipe, rng)
        self.towers, self.pairs, self.gamma, self.n_negatives = (
            towers,
            pairs,
            float32(gamma),
            n_negatives,
        )
        self.gains = pairs.gains()
        # More clicks for a query outrank fewer, as a higher grade does.
        self.known = pairs.matrix(pairs.weights * self.gains)
        if pairs.grades is not None:
            self.known.data /= pairs.matrix(pairs.weights).data
        self.grades = np.asarray(self.known[pairs.queries, pairs.documents]).ravel()
        lowest, highest = pairs.grade_ranges()
        self.alone = (lowest == highest) & (pairs.grades is not None)
        self.alone &= len(np.unique(self.gains[self.alone] > 0)) == 2
        self.examples = np.flatnonzero((self.gains > 0) | self.alone)
        # For hard negatives: the pairs by query and rising gain, and each one's lower ones.
        self.by_gain = np.lexsort((self.gains, pairs.queries))
        self.first = np.searchsorted(pairs.queries[self.by_gain], pairs.queries)
        places = pairs.queries * (self.gains.max() + 1) + self.gains
        self.n_lower = np.searchsorted(places[self.by_gain], places) - self.first
        self.shares = pairs.counts()[1] / len(pairs.documents)
        self.columns = np.full(len(self.shares), -1)

    def _run(self, order: np.ndarray, threads: ThreadPool) -> float:
        recipe, pairs = self.recipe, self.pairs
        warm_blas(threads.size)
        size = min(recipe.batch_size, len(order))
        sides = [
            TowerPass(self.towers[0], pairs.query_rows, size, recipe.dropout),
            TowerPass(
                self.towers[1],
                pairs.document_rows,
                3 * size + (self.n_negatives or 0),
                recipe.dropout,
            ),
        ]
        optimiser, summed = self.optimiser(recipe.embedding_rate), 0.0
        for batch in np.array_split(order, -(-len(order) // size)):
            loss, gradients = self.differentiate(batch, sides, threads)
            summed += loss
            threads.run(
                [
                    partial(self._update_tables, sides, gradients, optimiser),
                    partial(self._update_layers, sides),
                ]
            )
        return summed

    def _update_tables(
        self, sides: list[TowerPass], gradients: list[np.ndarray], optimiser: tuple
    ) -> None:
        for side, gradient in zip(sides, gradients, strict=True):
            weights = side.tower.weights
            unpool(
                weights.model(block="fm"),
                weights.wiring,
                side.rows,
                side.order,
                gradient,
                optimiser,
                None,
                True,
            )

    def _update_layers(self, sides: list[TowerPass]) -> None:
        passes, recipe = [side.layers for side in sides if side.layers], self.recipe
        shared = self.towers[0].weights is self.towers[1].weights
        for group in [passes] if shared and passes else [[one] for one in passes]:
            group[0].network.update(group, recipe.dense_solver, self.pace * recipe.dense_rate)

    def differentiate(
        self, batch: np.ndarray, sides: list[TowerPass], threads: ThreadPool
    ) -> tuple[float, list[np.ndarray]]:
        """Return a batch's loss, and for each side the gradient by its sums of embeddings."""
        pairs, rng = self.pairs, self.rng
        contrasted = np.flatnonzero(self.n_lower[batch])
        lower = self.first[batch[contrasted]] + rng.integers(self.n_lower[batch[contrasted]])
        n_drawn = max(len(batch), self.n_negatives) if self.n_negatives else 0
        drawn = rng.integers(len(self.shares), size=n_drawn)
        offered = np.concatenate(
            [pairs.documents[batch], pairs.documents[self.by_gain[lower]], drawn]
        )
        documents, places = np.unique(offered, return_inverse=True)
        own, hard, others = np.split(places, [len(batch), len(batch) + len(lower)])
        orders = zip(
            sides,
            (pairs.queries[batch], documents),
            rng.integers(2**31, size=2).tolist(),
            strict=True,
        )
        left, right = threads.run(
            [partial(side.forward, order, seed) for side, order, seed in orders]
        )

        rows = np.arange(len(batch))
        logits = (self.gamma * left) @ right.T
        matches = logits[rows, own]
        if self.n_negatives:
            shown = np.zeros(logits.shape, bool)
            shown[rows[:, None], rng.choice(others, (len(batch), self.n_negatives))] = True
            shown[rows, own] = shown[contrasted, hard] = True
            logits[~shown] = _HIDDEN
        else:  # a popular document is a negative more often than the full softmax would have it
            logits -= np.log(-np.expm1(-len(offered) * self.shares[documents])).astype(float32)
        loss, slopes = self._softmax(batch, documents, own, logits)
        if (alone := self.alone[batch]).any():
            pair_loss, pair_slopes = self._pair_loss(batch[alone], matches[alone])
            slopes[rows[alone], own[alone]] += pair_slopes
            loss += pair_loss
        slopes *= self.gamma
        tasks = [
            lambda: sides[0].backward(slopes @ right),
            lambda: sides[1].backward(slopes.T @ left),
        ]
        return loss, threads.run(tasks)

    def _softmax(
        self, batch: np.ndarray, documents: np.ndarray, own: np.ndarray, logits: np.ndarray
    ) -> tuple[float, np.ndarray]:
        rows, known = np.arange(len(batch)), self.known
        clicked = logits[rows, own]
        self.columns[documents] = np.arange(len(documents))
        mask_positives(
            known.indptr,
            known.indices,
            known.data,
            self.pairs.queries[batch],
            self.grades[batch],
            self.columns,
            logits,
        )
        self.columns[documents] = -1
        logits[rows, own] = clicked
        top = logits.max(axis=1)
        logits -= top[:, None]
        np.exp(np.maximum(logits, -40, out=logits), out=logits)  # the floor keeps denormals out
        totals, weights = (
            logits.sum(axis=1),
            (self.pairs.weights[batch] * self.gains[batch]).astype(float32),
        )
        logits *= (weights / totals)[:, None]
        logits[rows, own] -= weights
        return float(weights @ (np.log(totals) + top - clicked)), logits

    def _pair_loss(self, chosen: np.ndarray, matches: np.ndarray) -> tuple[float, np.ndarray]:
        """Order the labelled pairs of different queries, for queries with no contrast inside."""
        gains, weights = self.gains[chosen], self.pairs.weights[chosen]

        better = (gains[:, None] > gains) * np.sqrt(np.outer(weights, weights)) * (16 / len(chosen))
        margins = matches[:, None] - matches
        pulls = better * expit(-margins)
        return float((better * np.logaddexp(0, -margins)).sum()), pulls.sum(axis=0) - pulls.sum(
            axis=1
        )
