"""A worker's rows, and its replica of the models."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._kernels.optimisers import RECORD
from .._kernels.rows import tally
from .._kernels.vectors import aligned_zeros
from .._models.model import Model
from .._threads import ThreadPool, one_blas_thread
from .._training.losses import Loss
from .._training.sample import Sample
from .._training.steps import Steps
from .._training.trainers import sample_trainer
from .shards import DENSE_STATE, Piece, Subscription, cut, paste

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
        levels: np.ndarray,
        models: list[Model],
        loss: Loss,
        n_threads: int,
        index: int,
        n_shards: int,
    ) -> None:
        """A feature of level `k` is merged after every `2^k` rounds."""
        self.hand, self.loss, self.n_threads, self.index = hand, loss, n_threads, index
        self.models = [_filled(model, len(levels)) for model in models]
        present = tally(hand.sample.rows, np.arange(len(hand.held))) > 0
        self.subscriptions = [
            Subscription.to(present[shard::n_shards], levels[shard::n_shards])
            for shard in range(n_shards)
        ]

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
        return summed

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
