"""Merge what several workers learned from the same start."""

from typing import NamedTuple

import numpy as np

from .._kernels.merging import add_lessons, add_steps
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


def _merge_rows(records: np.ndarray, factors: np.ndarray, changes: list[tuple]) -> None:
    totals = np.zeros((len(records), 2), np.float32)
    for features, moved, _ in changes:
        add_lessons(features, moved, totals)
    for change in changes:
        add_steps(*change, totals, records, factors)


def merge(
    bias: np.ndarray, records: np.ndarray, factors: np.ndarray, changes: list[Change]
) -> None:
    """Move each row by the workers' mean step, weighted by how much each one's AdaGrad sum grew.

    A row that one worker alone has seen gets that worker's whole step.
    """
    _merge_rows(records, factors, [(own.features, own.records, own.factors) for own in changes])
    first, nothing = np.zeros(1, np.int64), np.zeros((1, 0), np.float32)
    _merge_rows(bias, nothing, [(first, own.bias, nothing) for own in changes])


def merge_networks(network: Network, copies: list[Network], n_rows: list[int]) -> None:
    """Make the network the mean of its copies, weighted by the rows that each has learned from."""
    shares = (np.array(n_rows) / sum(n_rows)).astype(np.float32)
    for name in ("parameters", "statistics", "moments"):
        getattr(network, name)[:] = sum(
            share * getattr(own, name) for share, own in zip(shares, copies, strict=True)
        )
    network.n_steps = max(own.n_steps for own in copies)
