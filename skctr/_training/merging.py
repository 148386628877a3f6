"""Merge what several workers learned from the same start."""

from typing import NamedTuple

import numpy as np

from .._kernels.optimisers import FACTOR_SUM, LINEAR_SUM, RESERVE, SUMS, WEIGHT


class Change(NamedTuple):
    """How one worker moved some distinct rows of the tables."""

    features: np.ndarray
    records: np.ndarray
    factors: np.ndarray


def merge(records: np.ndarray, factors: np.ndarray, changes: list[Change]) -> None:
    """Move each row by the workers' mean step, weighted by how much each one's AdaGrad sum grew.

    A row that one worker alone has seen gets that worker's whole step.
    """
    features, slots = np.unique(
        np.concatenate([change.features for change in changes]), return_inverse=True
    )
    places = np.split(slots, np.cumsum([len(change.features) for change in changes])[:-1])
    lessons = [np.maximum(change.records[:, SUMS], 0) + np.float32(1e-12) for change in changes]
    totals = np.zeros((len(features), 2), np.float32)
    for place, lesson in zip(places, lessons, strict=True):
        totals[place] += lesson
    merged_records, merged_factors = records[features], factors[features]
    for change, place, lesson in zip(changes, places, lessons, strict=True):
        shares = lesson / totals[place]
        step = np.zeros_like(change.records)
        step[:, [WEIGHT, RESERVE]] = shares[:, :1] * change.records[:, [WEIGHT, RESERVE]]
        step[:, [LINEAR_SUM, FACTOR_SUM]] = change.records[:, SUMS]
        merged_records[place] += step
        merged_factors[place] += shares[:, 1:] * change.factors
    records[features], factors[features] = merged_records, merged_factors
