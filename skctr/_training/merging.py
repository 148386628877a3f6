"""Merge what several workers learned from the same start."""

from typing import NamedTuple

import numpy as np

from .._kernels.old_merging import Debts, Means, add_steps, take_steps
from .._kernels.optimisers import FACTOR_SUM
from .._models.table import ParameterTable
from .._models.term import DenseTerm

LEARNED = slice(FACTOR_SUM + 1)  # the columns of a record that a sweep changes


class Change(NamedTuple):
    """How one worker moved the bias and some distinct rows of the tables."""

    features: np.ndarray
    bias: np.ndarray
    records: np.ndarray
    factors: np.ndarray


def change_between(start: ParameterTable, end: ParameterTable, features: np.ndarray) -> Change:
    """Compare two copies of the part of the weights that holds these features."""
    used = slice(len(features))
    return Change(
        features.astype(np.int64),
        end.bias[:, LEARNED] - start.bias[:, LEARNED],
        end.records[used, LEARNED] - start.records[used, LEARNED],
        end.factors[used] - start.factors[used],
    )


def _no_debts(n_rows: int, row_length: int) -> Debts:
    return Debts(*(np.zeros((n_rows, width), np.float32) for width in (2, row_length)))


def _merge_rows(
    records: np.ndarray, factors: np.ndarray, changes: list[tuple], debts: Debts
) -> None:
    is_touched = np.zeros(len(records), bool)
    for features, _, _ in changes:
        is_touched[features] = True
    touched = np.flatnonzero(is_touched)
    shapes = (), (LEARNED.stop,), factors.shape[1:]
    means = Means(*(np.zeros((len(touched), *shape), np.float32) for shape in shapes))
    for features, *moves in changes:
        add_steps(features, np.searchsorted(touched, features), *moves, means, debts)
    take_steps(touched, means, debts, records, factors)


class Merger:
    """Applies the workers' steps round after round, and keeps what each weight is still owed."""

    def __init__(self, n_rows: int, row_length: int) -> None:
        self.debts, self.bias_debts = _no_debts(n_rows, row_length), _no_debts(1, 0)

    def merge(
        self, bias: np.ndarray, records: np.ndarray, factors: np.ndarray, changes: list[Change]
    ) -> None:
        """A row that one worker alone has seen gets that worker's step. Untouched rows stay put."""
        moves = [(own.features, own.records, own.factors) for own in changes]
        _merge_rows(records, factors, moves, self.debts)
        first, nothing = np.zeros(1, np.int64), np.zeros((1, 0), np.float32)
        _merge_rows(bias, nothing, [(first, own.bias, nothing) for own in changes], self.bias_debts)


def merge_networks(network: DenseTerm, copies: list[DenseTerm], n_rows: list[int]) -> None:
    """Take the copies' mean, weighted by their rows."""
    shares = (np.array(n_rows) / sum(n_rows)).astype(np.float32)
    for name in ("parameters", "statistics", "moments"):
        getattr(network, name)[:] = sum(
            share * getattr(own, name) for share, own in zip(shares, copies, strict=True)
        )
    network.n_steps = max(own.n_steps for own in copies)
