"""The models cut into shards, each of which one worker merges.

Of `n` shards, shard `s` has the features `s, s + n, ...` in its *slots* 0, 1, ..., and a slice of
the dense terms. Every shard has the bias.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._kernels.factors.merging import Dynamics, Parameters, Usage, merge_steps
from .._models.model import Model

LAST_LEVEL = 62  # at which every feature is due


class Piece(NamedTuple):
    """Some of one model's parameters in one shard."""

    bias: np.ndarray
    records: np.ndarray
    factors: np.ndarray
    dense: np.ndarray


Features = np.ndarray | slice


def _rows(array: np.ndarray, chosen: Features) -> np.ndarray:
    return array[chosen] if isinstance(chosen, slice) else array.take(chosen, axis=0)


def cut(models: list[Model], features: Sequence[Features]) -> list[list[Piece]]:
    """Return the pieces with each shard's given features, by shard and then by model.

    A slice gives views of the table, and an array gives copies.
    """
    pieces: list[list[Piece]] = [[] for _ in features]
    for model in models:
        table = model.table
        flat = np.concatenate([np.zeros(0, np.float32), *model.dense_state()], axis=None)
        dense_slices = np.array_split(flat, len(features))
        for shard, chosen in enumerate(features):
            records = _rows(table.records, chosen)
            factors = _rows(table.factors, chosen)
            pieces[shard].append(Piece(table.bias.copy(), records, factors, dense_slices[shard]))
    return pieces


def paste(models: list[Model], features: Sequence[Features], pieces: list[list[Piece]]) -> None:
    """Undo `cut`."""
    for index, model in enumerate(models):
        table = model.table
        by_shard = [of_shard[index] for of_shard in pieces]
        for chosen, piece in zip(features, by_shard, strict=True):
            table.records[chosen] = piece.records
            table.factors[chosen] = piece.factors
        table.bias[:] = by_shard[0].bias
        flat = np.concatenate([piece.dense for piece in by_shard])
        start = 0
        for array in model.dense_state():
            array[:] = flat[start : start + array.size].reshape(array.shape)
            start += array.size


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
    """The merged values of some parameters, from which every replica goes on."""

    def __init__(self, subscriptions: list[Subscription]) -> None:
        self.subscriptions = subscriptions
        self.values: list[Piece] = []

    def load(self, pieces: list[Piece]) -> None:
        """Begin a pass. A piece without factors keeps those of the last one."""
        values = []
        for index, piece in enumerate(pieces):
            if len(piece.factors) < len(piece.records):
                piece = piece._replace(factors=self.values[index].factors)
            # Arrays that Dask has sent may be read-only or unaligned.
            values.append(Piece(*(np.require(array, None, ["C", "A", "W"]) for array in piece)))
        self.values = values
        self.momenta = [
            Piece(*(np.zeros(array.shape, np.float32) for array in piece)) for piece in values
        ]

    def pieces(self, level: int) -> list[list[Piece]]:
        """Return, for each replica and each model, the parameters that are due at this level."""
        return [
            [
                Piece(bias.copy(), records.take(slots, 0), factors.take(slots, 0), dense.copy())
                for bias, records, factors, dense in self.values
            ]
            for slots in (subscription.slots(level) for subscription in self.subscriptions)
        ]

    def merge(
        self,
        pieces: list[list[Piece]],
        level: int,
        usages: tuple[Usage, Usage],
        dynamics: list[Dynamics],
    ) -> None:
        """Take in the replicas' pieces. `usages` are those of the slots and of the bias."""
        slot_usage, bias_usage = usages
        n_replicas = len(pieces)
        is_last = level == LAST_LEVEL
        slot_places = _places([subscription.slots(level) for subscription in self.subscriptions])
        bias_places = _places([np.zeros(1, np.int32)] * n_replicas)
        scratch = np.empty(n_replicas, np.int64), np.empty((2, n_replicas), np.float32)
        for index, (value, momentum) in enumerate(zip(self.values, self.momenta, strict=True)):
            learned = _stacked([of_replica[index] for of_replica in pieces])
            operands = value, momentum, learned
            tables = [Parameters(piece.records, piece.factors) for piece in operands]
            merge_steps(*tables, *slot_places, slot_usage, dynamics[index], is_last, *scratch)
            biases = [Parameters(piece.bias, piece.bias[:, :0]) for piece in operands]
            merge_steps(*biases, *bias_places, bias_usage, dynamics[index], is_last, *scratch)
            value.dense[:] = learned.dense.reshape(n_replicas, len(value.dense)).mean(axis=0)


def _stacked(pieces: list[Piece]) -> Piece:
    return Piece(*(np.concatenate(arrays) for arrays in zip(*pieces, strict=True)))


def _places(slots_by_replica: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct slots, and where each replica's copy of each is once they are stacked."""
    size = max(slots.max(initial=0) for slots in slots_by_replica) + 1
    is_due = np.zeros(size, bool)
    for slots in slots_by_replica:
        is_due[slots] = True
    due = np.flatnonzero(is_due)
    positions = np.cumsum(is_due) - 1  # of each slot in `due`
    places = np.full((len(due), len(slots_by_replica)), -1)
    start = 0
    for replica, slots in enumerate(slots_by_replica):
        places[positions[slots], replica] = np.arange(start, start + len(slots))
        start += len(slots)
    return due, places
