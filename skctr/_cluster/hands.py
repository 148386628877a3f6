"""A worker's rows, and its replica of the models."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _constants as constants
from .._kernels.factors.merging import Dynamics
from .._kernels.factors.optimisers import RECORD
from .._kernels.losses import SQUARED
from .._kernels.rows import tally
from .._kernels.vectors import aligned_zeros
from .._models.model import Model
from .._support.threads import ThreadPool, one_blas_thread
from .._training.losses import Loss
from .._training.merging import dynamics_of, usage_of
from .._training.sample import Sample
from .._training.steps import Steps
from .._training.trainers import sample_trainer
from .shards import DENSE_STATE, LAST_LEVEL, Piece, Subscription, cut, paste

N_UNITS = 100


class Hand(NamedTuple):
    """The encoded rows that one worker was dealt."""

    sample: Sample
    held: np.ndarray

    def rows_of(self, units: np.ndarray) -> np.ndarray:
        """Units below `N_UNITS` share the training rows, and the later ones the held rows."""
        wanted = np.isin(np.arange(2 * N_UNITS), units).reshape(2, N_UNITS)
        sides = np.flatnonzero(~self.held), np.flatnonzero(self.held)
        picks = [rows[np.resize(own, len(rows))] for rows, own in zip(sides, wanted, strict=True)]
        return np.concatenate(picks)


class Pass(NamedTuple):
    """What every worker needs to know of one pass."""

    units: np.ndarray
    phases: list[tuple[float, Steps]]  # up to each share of the rows, the steps to take
    n_rounds: int
    seed: int
    n_steps: list[list[int]]  # of each model's dense terms


def rounds_per_epoch(n_rows: int, n_hands: int) -> int:
    hand_rows = n_rows // n_hands
    wanted = min(constants.ROUNDS_PER_WORKER * n_hands, hand_rows // constants.MIN_ROUND_ROWS)
    return max(wanted, hand_rows // constants.MAX_ROUND_ROWS, 1) if n_hands > 1 else 1


def merge_levels(shares: np.ndarray, n_rows: int, n_hands: int, n_bytes: int) -> np.ndarray:
    """Return each feature's *level* `k`: it is merged after every `2^k` rounds, and after the last.

    That is as soon as a worker has met it once, unless so many merges would outweigh the learning.
    A feature's parameters take `n_bytes`.
    """
    n_rounds = rounds_per_epoch(n_rows, n_hands)
    met = shares * np.float32(n_rows / n_rounds / n_hands)  # in one round of one worker
    n_entries = n_rounds * met.sum(dtype=float)
    affordable = max(n_entries / constants.ENTRIES_PER_MERGE, constants.FREE_BYTES / n_bytes)
    levels = np.ceil(-np.log2(met + np.float32(1e-9))).astype(int)
    while True:
        sizes = np.bincount(levels.clip(0))
        if sizes @ ((n_rounds - 1) >> np.arange(len(sizes))) <= affordable:
            return levels.clip(0, LAST_LEVEL).astype(np.uint8)
        levels += 1


def hollow(model: Model) -> Model:
    """Return a model whose arrays have only their shapes, so that it is small to send."""
    table = model.table
    arrays = {name: getattr(table, name)[:0] for name in ("records", "factors", "counts")}
    terms = [copy.copy(term) for term in model.terms]
    emptied = Model(replace(table, **arrays), terms, model.pooling)
    for term in emptied.dense_terms:
        vars(term).update({name: getattr(term, name).shape for name in DENSE_STATE})
    return emptied


def _filled(model: Model, n_features: int) -> Model:
    model = copy.deepcopy(model)
    table = model.table
    table.bias, table.records = aligned_zeros(1, RECORD), aligned_zeros(n_features, RECORD)
    table.factors = aligned_zeros(n_features, table.factors.shape[1])
    table.counts = aligned_zeros(n_features)
    for term in model.dense_terms:
        vars(term).update({name: aligned_zeros(*getattr(term, name)) for name in DENSE_STATE})
    return model


class Replica:
    """Trains whole models on one hand. Only the features of that hand are kept up to date."""

    def __init__(
        self,
        hand: Hand,
        shares: np.ndarray,
        n_rows: int,
        models: list[Model],
        loss: Loss,
        n_threads: int,
        index: int,
        n_shards: int,
    ) -> None:
        """`shares` are those of all the `n_rows` training rows that hold each feature."""
        self.hand, self.loss, self.n_threads, self.index = hand, loss, n_threads, index
        self.models, rows = [_filled(model, len(shares)) for model in models], hand.sample.rows
        round_rows = n_rows / rounds_per_epoch(n_rows, n_shards)
        n_bytes = 4 * (RECORD + models[0].table.factors.shape[1])
        levels = merge_levels(shares, n_rows, n_shards, n_bytes)
        present = tally(rows, np.arange(rows.n_rows)) > 0
        self.subscriptions = [
            Subscription.to(present[shard::n_shards], levels[shard::n_shards])
            for shard in range(n_shards)
        ]
        own = slice(index, None, n_shards)
        intervals = np.minimum(round_rows * 2.0 ** levels[own].astype(float), n_rows)
        self.usage = usage_of(rows.fields[own], shares[own], intervals)
        self.bias_usage = usage_of(np.zeros(1), np.ones(1), np.full(1, round_rows))

    def begin(self, plan: Pass) -> None:
        self.plan, rng = plan, np.random.default_rng([plan.seed, self.index])
        self.order = rng.permutation(self.hand.rows_of(plan.units))
        for model, counts in zip(self.models, plan.n_steps, strict=True):
            for term, n_steps in zip(model.dense_terms, counts, strict=True):
                term.n_steps = n_steps
        self.trainer = sample_trainer(self.models, self.hand.sample, self.loss, self.n_threads, rng)

    def learn(self, round_: int) -> float:
        """Learn from one round's share of the rows, and return their summed loss."""
        n_rows, n_rounds, summed = len(self.order), self.plan.n_rounds, 0.0
        start, stop = n_rows * round_ // n_rounds, n_rows * (round_ + 1) // n_rounds
        with ThreadPool(self.n_threads) as threads, one_blas_thread(), np.errstate(all="ignore"):
            for share, steps in self.plan.phases:
                if (end := min(round(share * n_rows), stop)) > start:
                    summed += self.trainer.run(self.order[start:end], steps, threads)
                    start = end
        self.mean_loss = summed * n_rounds / max(n_rows, 1)
        return summed

    def dynamics(self) -> list[Dynamics]:
        """Describe each model's steps at their longest, for the shard on this worker."""
        steps, rows = self.plan.phases[0][1], self.hand.sample.rows
        found = [
            dynamics_of(own.table, rows, steps.of_model(at), constants.WORKER_COUPLING)
            for at, own in enumerate(self.models)
        ]
        if self.loss.kernel != SQUARED or any(steps.samplers):
            return found
        dispersion = np.float32(2 * self.mean_loss + 1e-9)  # the increments are squared errors
        return [own._replace(dispersion=dispersion) for own in found]

    @property
    def n_steps(self) -> list[list[int]]:
        return [[term.n_steps for term in model.dense_terms] for model in self.models]

    def _features(self, level: int) -> list[np.ndarray]:
        n_shards = len(self.subscriptions)
        return [own.slots(level) * n_shards + at for at, own in enumerate(self.subscriptions)]

    def pieces(self, level: int) -> list[list[Piece]]:
        """Return, for each shard and each model, the parameters that are due at this level."""
        return cut(self.models, self._features(level))

    def receive(self, pieces: list[list[Piece]], level: int) -> None:
        paste(self.models, self._features(level), pieces)
