"""Merge what several workers learned from the same start."""

from typing import NamedTuple

import numpy as np

from .._kernels.merging import add_steps, take_steps
from .._kernels.optimisers import FACTOR_SUM
from .network import Network
from .weights import Weights

LEARNED = slice(FACTOR_SUM + 1)  # the columns of a record that a sweep changes


class Change(NamedTuple):
    """How one worker moved the bias and some distinct rows of the tables."""

    features: np.ndarray
    bias: np.ndarray
    records: np.ndarray
    factors: np.ndarray


def change_between(start: Weights, end: Weights, features: np.ndarray) -> Change:
    """Compare two copies of the part of the weights that holds these features."""
    used = slice(len(features))
    return Change(
        features.astype(np.int64),
        end.bias[:, LEARNED] - start.bias[:, LEARNED],
        end.records[used, LEARNED] - start.records[used, LEARNED],
        end.factors[used] - start.factors[used],
    )


def _merge_rows(
    records: np.ndarray, factors: np.ndarray, changes: list[tuple], rates: tuple[float, float]
) -> None:
    is_touched = np.zeros(len(records), bool)
    for features, _, _ in changes:
        is_touched[features] = True
    touched = np.flatnonzero(is_touched)
    own = records[touched], factors[touched]
    sums = [
        np.zeros((len(touched), *shape), np.float32)
        for shape in ((2, 3), (LEARNED.stop,), factors.shape[1:])
    ]
    for features, *moves in changes:
        add_steps(
            np.searchsorted(touched, features), own[0], *moves, tuple(map(np.float32, rates)), *sums
        )
    take_steps(*sums, *own)
    records[touched], factors[touched] = own


def merge(
    bias: np.ndarray,
    records: np.ndarray,
    factors: np.ndarray,
    changes: list[Change],
    rates: tuple[float, float],
) -> None:
    """Apply the steps that the workers took at these learning rates.

    A row that one worker alone has seen gets that worker's step, and untouched rows stay put.
    """
    # Features that share rows also do each other's work, and factors more so, as they multiply.
    rates = 3 * rates[0], max(6 * len(changes) - 8, 1) * rates[1]
    _merge_rows(
        records, factors, [(own.features, own.records, own.factors) for own in changes], rates
    )
    first, nothing = np.zeros(1, np.int64), np.zeros((1, 0), np.float32)
    _merge_rows(bias, nothing, [(first, own.bias, nothing) for own in changes], rates)


def merge_networks(network: Network, copies: list[Network], n_rows: list[int]) -> None:
    """Take the copies' mean step, weighted by their rows, and stretch it toward their sum."""
    start = network.parameters.copy()
    shares = (np.array(n_rows) / sum(n_rows)).astype(np.float32)
    for name in ("parameters", "statistics", "moments"):
        getattr(network, name)[:] = sum(
            share * getattr(own, name) for share, own in zip(shares, copies, strict=True)
        )
    network.parameters += (1 - 1 / len(copies)) * (network.parameters - start)
    network.n_steps = max(own.n_steps for own in copies)
