"""The models cut into shards, each of which one worker merges.

Of `n` shards, shard `s` has the features `s, s + n, ...` in its *slots* 0, 1, ..., and a slice of
the dense terms. Every shard has the bias.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._kernels.factors.merging import Dynamics, Parameters, Usage, merge_steps
from .._models.model import Model

DENSE_STATE = "parameters", "statistics", "moments"
LAST_LEVEL = 62  # at which every feature is due


class Piece(NamedTuple):
    """Some of one model's parameters in one shard."""

    bias: np.ndarray
    records: np.ndarray
    factors: np.ndarray
    dense: np.ndarray


def _dense_arrays(model: Model) -> list[np.ndarray]:
    return [getattr(term, name) for term in model.dense_terms for name in DENSE_STATE]


def cut(models: list[Model], features: Sequence[np.ndarray]) -> list[list[Piece]]:
    """Copy out the pieces with each shard's given features, by shard and then by model."""
    pieces: list[list[Piece]] = [[] for _ in features]
    for model in models:
        table, flat = (
            model.table,
            np.concatenate([np.zeros(0, np.float32), *_dense_arrays(model)], None),
        )
        for own, rows, dense in zip(
            pieces, features, np.array_split(flat, len(pieces)), strict=True
        ):
            records, factors = table.records.take(rows, 0), table.factors.take(rows, 0)
            own.append(Piece(table.bias.copy(), records, factors, dense))
    return pieces


def paste(models: list[Model], features: Sequence[np.ndarray], pieces: list[list[Piece]]) -> None:
    """Undo `cut`."""
    for model, own in zip(models, zip(*pieces, strict=True), strict=True):
        table, flat = model.table, np.concatenate([piece.dense for piece in own])
        for rows, piece in zip(features, own, strict=True):
            table.records[rows], table.factors[rows] = piece.records, piece.factors
        table.bias[:] = own[0].bias
        for array in _dense_arrays(model):
            array[:], flat = flat[: array.size].reshape(array.shape), flat[array.size :]


class Subscription(NamedTuple):
    """The slots of one shard that one replica trains, the most frequent first."""

    ordered: np.ndarray
    ends: np.ndarray  # of each level's slots

    @classmethod
    def to(cls, present: np.ndarray, levels: np.ndarray) -> "Subscription":
        slots = np.flatnonzero(present).astype(np.int32)
        ends = np.cumsum(np.bincount(levels[slots], minlength=LAST_LEVEL + 1))
        return cls(slots[np.argsort(levels[slots], kind="stable")], ends)

    def slots(self, level: int) -> np.ndarray:
        return self.ordered[: self.ends[level]]


class Shard:
    """The agreed values of some parameters."""

    def __init__(self, subscriptions: list[Subscription]) -> None:
        self.subscriptions = subscriptions
        self.values: list[Piece] = []

    def load(self, pieces: list[Piece]) -> None:
        """Begin a pass. A piece without factors keeps those of the last one."""
        pieces = [
            piece._replace(factors=self.values[at].factors)
            if len(piece.factors) < len(piece.records)
            else piece
            for at, piece in enumerate(pieces)
        ]
        self.values = [
            Piece(*(np.require(own, None, ["C", "A", "W"]) for own in piece)) for piece in pieces
        ]
        self.momenta = [
            Piece(*(np.zeros(own.shape, np.float32) for own in piece)) for piece in self.values
        ]

    def pieces(self, level: int) -> list[list[Piece]]:
        """Return, for each replica and each model, the parameters that are due at this level."""
        return [
            [
                Piece(bias.copy(), records.take(slots, 0), factors.take(slots, 0), dense.copy())
                for bias, records, factors, dense in self.values
            ]
            for slots in (own.slots(level) for own in self.subscriptions)
        ]

    def merge(
        self,
        pieces: list[list[Piece]],
        level: int,
        usages: tuple[Usage, Usage],
        dynamics: list[Dynamics],
    ) -> None:
        """Take in the replicas' pieces. `usages` are those of the slots and of the bias."""
        n_replicas, is_last = len(pieces), level == LAST_LEVEL
        due = _places([own.slots(level) for own in self.subscriptions])
        only = _places([np.zeros(1, np.int32)] * n_replicas)
        scratch = np.empty(n_replicas, np.int64), np.empty((2, n_replicas), np.float32)
        for at, (value, momentum) in enumerate(zip(self.values, self.momenta, strict=True)):
            stacked = Piece(*map(np.concatenate, zip(*(own[at] for own in pieces), strict=True)))
            tables = [Parameters(own.records, own.factors) for own in (value, momentum, stacked)]
            merge_steps(*tables, *due, usages[0], dynamics[at], is_last, *scratch)
            biases = [Parameters(own.bias, own.bias[:, :0]) for own in (value, momentum, stacked)]
            merge_steps(*biases, *only, usages[1], dynamics[at], is_last, *scratch)
            value.dense[:] = stacked.dense.reshape(n_replicas, len(value.dense)).mean(axis=0)


def _places(slots: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct slots, and where each replica's copy of each is once they are stacked."""
    size = max(own.max(initial=0) for own in slots) + 1
    is_due = np.zeros(size, bool)
    for own in slots:
        is_due[own] = True
    positions, due = np.cumsum(is_due) - 1, np.flatnonzero(is_due)
    places, start = np.full((len(due), len(slots)), -1), 0
    for replica, own in enumerate(slots):
        places[positions[own], replica] = np.arange(start, start := start + len(own))
    return due, places
