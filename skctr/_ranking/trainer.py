"""One pass over lists of pairs, in mini-batches that threads share."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy import float32

from .._kernels.networks.layers import DenseOptimiser
from .._kernels.networks.products import PANEL
from .._kernels.rankers import ranking
from .._kernels.rankers.groups import Groups
from .._kernels.rankers.lists import CLICKS, EVIDENCE, GAIN, Lists, Softmax
from .._kernels.rankers.towers import PlannedEntries, Rates, Tower
from .._kernels.rows import Rows, owners_of
from .._kernels.tasks import shared_calls
from .._kernels.vectors import aligned_zeros, padded
from .._models.layers import training_tape
from .._models.model import Model
from .._support.memory import check_memory
from .._support.threads import ThreadPool, resolve_n_jobs
from .._training.steps import Steps
from . import constants
from .catalogue import Catalogue
from .feedback import with_negatives
from .pairs import DOCUMENT, QUERY
from .towers import Towers

_WORK_PER_CALL = 1e10  # multiplications, mostly in matrix products, between chances for Ctrl-C
_SAMPLED_PAIRS = 2**20  # made at a time
_BATCH_FLOATS = 2**24  # the most that a batch's strips, or its logits, should take


def kernel_tower(towers: Towers, model: Model, side: int, gamma: float, capacity: int) -> Tower:
    """Return the kernels' view of one side, with room for a batch of this many distinct rows."""
    table = model.table
    layout = towers.layout(model, side, gamma)
    side_fields = towers.strip_fields(side)
    strips = np.zeros(table.n_fields, np.int64)
    strips[side_fields] = np.arange(len(side_fields))
    blocks = layout.block * np.append(side_fields, towers.strip_fields(1 - side))
    n_inputs = max(len(side_fields), 1) * table.factors.shape[1]
    check_memory(8 * capacity * (n_inputs + layout.width), "Lower n_factors, or use fewer fields.")
    return Tower(
        layout,
        table.records,
        table.factors,
        strips,
        blocks.astype(np.int64),
        training_tape(capacity, n_inputs),
        training_tape(capacity, layout.width + 2),
        aligned_zeros(capacity, 5),
    )


@dataclass
class ListTrainer:
    """Its units are the numbers of its lists."""

    models: list[Model]
    towers: Towers
    queries: Rows
    catalogue: Catalogue  # the lists' documents, and perhaps earlier ones
    lists: Lists
    loss: int
    gamma: float
    n_negatives: int | None  # to draw for each click, in place of the softmax over the batch
    batch_size: int  # in lists
    rate_shares: np.ndarray  # multiply the rate of each field's factors
    has_earlier_pairs: bool
    rng: np.random.Generator
    queries_only: bool = False  # leave the documents and the layers as they are

    def __post_init__(self) -> None:
        # One compiled kernel serves rows with values and without.
        self.rows = [
            rows._replace(values=rows.full_values) for rows in (self.queries, self.catalogue.rows)
        ]
        self.has_catalogue = bool(self.lists.numbers[:, CLICKS].any())
        queries = self.lists.members[:, QUERY]
        ends = self.lists.ends
        self.mixes_queries = bool((queries != np.repeat(queries[ends[:-1]], np.diff(ends))).any())
        self.units = np.arange(len(ends) - 1)
        self.total_weight = float(self.lists.numbers[:, EVIDENCE].sum(dtype=float)) or 1.0
        self.cumulative_weights = np.cumsum(self.catalogue.weights)
        self.batch_size = self._affordable_batch_size()
        self.n_drawn = 0
        self.corrections = np.zeros(0, float32)
        if self.has_catalogue and not self.n_negatives:
            n_batches = math.ceil(len(self.units) / self.batch_size)
            self._plan_softmax(1 / n_batches)

    def _affordable_batch_size(self) -> int:
        floats_per_pair = max(
            tower.inputs.values.shape[1] + tower.outputs.values.shape[1]
            for tower in self._kernel_towers([1, 1])
        )
        if self.has_catalogue:  # each pair also has a logit for every query
            floats_per_pair = max(floats_per_pair, self.batch_size)
        most_pairs = _BATCH_FLOATS / floats_per_pair
        if self.rows[DOCUMENT].n_rows <= most_pairs:  # a batch holds each document only once
            return self.batch_size
        mean_length = len(self.lists.members) / len(self.units)
        return int(np.clip(most_pairs / mean_length, 1, self.batch_size))

    def _plan_softmax(self, batch_share: float) -> None:
        """Find each document's chance of being in a batch, which holds this share of the pairs.

        A small batch is topped up from the catalogue, and so is a chunk of a longer stream.
        """
        members = self.lists.members
        counts = self.catalogue.counts
        weights = self.catalogue.weights
        n_in_batch = 0 if self.has_earlier_pairs else batch_share * len(members)
        self.n_drawn = int(max(constants.BATCH_PAIRS - n_in_batch, 0))
        counts_in_lists = np.bincount(members[:, DOCUMENT], minlength=len(counts))
        log_misses = counts_in_lists * np.log1p(-min(batch_share, 1 - 1e-9))
        log_misses -= self.n_drawn * counts / weights.sum()
        self.corrections = -np.log(1e-12 - np.expm1(log_misses)).astype(float32)

    def _kernel_towers(self, capacities: list[int]) -> tuple[Tower, ...]:
        return tuple(
            kernel_tower(self.towers, self.models[-side], side, self.gamma, capacity)
            for side, capacity in enumerate(capacities)
        )

    def run(self, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        lists = self.lists
        summed = 0.0
        if self.has_catalogue and self.n_negatives:
            chosen = np.zeros(len(lists.ends) - 1, bool)
            chosen[order] = True
            clicks = np.flatnonzero(chosen[owners_of(lists.ends)] & (lists.numbers[:, CLICKS] > 0))
            step = self.batch_size * (_SAMPLED_PAIRS // (self.batch_size * self.n_negatives) + 1)
            self.rng.shuffle(clicks)
            for start in range(0, len(clicks), step):
                part = clicks[start : start + step]
                sampled = with_negatives(lists, part, self._negatives(len(part)))
                summed += self._learn(sampled, np.arange(len(part)), steps, threads)
            if not lists.numbers[:, GAIN].any():
                return summed
        return summed + self._learn(lists, order, steps, threads)

    def _negatives(self, n_clicks: int) -> np.ndarray:
        """Draw uniformly, from a pool for each batch, so that clicks share the embedding."""
        assert self.n_negatives
        size = max(self.batch_size, self.n_negatives)
        n_batches = math.ceil(n_clicks / self.batch_size)
        pools = self.rng.integers(self.rows[DOCUMENT].n_rows, size=(n_batches, size))
        batches = np.arange(n_clicks)[:, None] * n_batches // n_clicks
        return pools[batches, self.rng.integers(size, size=(n_clicks, self.n_negatives))]

    def _learn(self, lists: Lists, order: np.ndarray, steps: Steps, threads: ThreadPool) -> float:
        n_batches = math.ceil(len(order) / self.batch_size)
        ends = np.arange(n_batches + 1) * len(order) // n_batches
        n_pairs = int(np.add.reduceat(np.diff(lists.ends)[order], ends[:-1]).max())
        n_threads = min(threads.size, resolve_n_jobs(-1))
        towers, sides, networks, softmax, scratch = self._make_room(n_pairs, n_threads, steps)
        by_field = (steps.factor_rate * self.rate_shares).astype(float32)
        rates = Rates(float32(steps.linear_rate), by_field, self.rows[DOCUMENT].fields)
        dense = DenseOptimiser(float(steps.dense.rate if steps.dense else 0), True)
        work = (3 * softmax.blocks.size + 300 * n_pairs) * softmax.transposed.shape[1]
        per_call = (int(_WORK_PER_CALL / work) // n_threads + 1) * n_threads
        terms = self.towers.layers(self.models)
        firsts = np.empty_like(order)
        for start in range(0, n_batches, per_call):
            batch_ends = ends[start : start + per_call + 1]
            points = self.rng.random((len(batch_ends) - 1, self.n_drawn))
            drawn = np.searchsorted(self.cumulative_weights, points * self.cumulative_weights[-1])
            batches = ranking.Batches(lists, order, batch_ends, firsts, drawn)
            step = terms[0].n_steps if terms else 0
            update = ranking.Update(self.loss, rates, dense, step, self.queries_only)
            arguments = ranking.Work(towers, sides, networks, softmax, scratch, batches, update)
            threads.run(shared_calls(partial(ranking.train_lists, arguments), n_threads))
            if not self.queries_only:
                for term in terms:
                    term.n_steps += len(drawn)
        return float(scratch.losses.sum())

    def _make_room(self, n_pairs: int, n_threads: int, steps: Steps) -> tuple[Any, ...]:
        """Return the first members of `Work`, for batches of up to this many pairs."""
        n_queries = min(n_pairs if self.mixes_queries else self.batch_size, self.rows[QUERY].n_rows)
        capacities = [n_queries, min(n_pairs + self.n_drawn, self.rows[DOCUMENT].n_rows)]
        towers = self._kernel_towers(capacities)
        sides = tuple(
            self._side(side, n_pairs + self.n_drawn, capacity, n_threads)
            for side, capacity in enumerate(capacities)
        )
        span = 2 * PANEL if self.batch_size >= 2 * PANEL * n_threads else PANEL
        n_tiles = math.ceil(n_queries / span) if len(self.corrections) else 0
        heights = towers[0].outputs.values.shape[1], capacities[DOCUMENT], 3
        tiles = [aligned_zeros(n_tiles, height, span) for height in heights]
        softmax = Softmax(self.corrections, *tiles)
        by_thread = aligned_zeros(n_threads, padded(towers[0].factors.shape[1], 2 * PANEL))
        scratch = ranking.Scratch(aligned_zeros(4, n_pairs), by_thread, np.zeros(n_pairs))
        networks = ranking.Networks()
        layers = self.towers.layers(self.models)
        if layers and steps.dense:
            first, second = (
                layers[-side].training_kernel(capacity, steps.dense.dropout)
                for side, capacity in enumerate(capacities)
            )
            if len(self.models) == 1:
                second = second._replace(transposed=first.transposed)
            networks = ranking.Networks.build((first, second), towers[0])
        return towers, sides, networks, softmax, scratch

    def _side(self, side: int, n_items: int, capacity: int, n_plans: int) -> ranking.Side:
        rows = self.rows[side]
        n_entries = int(np.sort(np.diff(rows.offsets))[-capacity:].sum())
        entries = PlannedEntries(
            Groups.build(n_plans, n_entries, rows.n_features),
            np.empty((n_plans, capacity + 1), np.int32),
            np.empty((n_plans, n_entries, 2), np.int32),
            np.empty((n_plans, n_entries), float32),
        )
        pairs = Groups.build(n_plans, n_items, rows.n_rows)
        return ranking.Side(rows, pairs, entries)
