"""The training rows, as the later stages of every class and every validation see them."""

from typing import NamedTuple, Self

import numpy as np

from .. import _constants as constants
from .._encoding.cross_search import dense_codes
from .._encoding.space import LEVEL, NGRAM, PART_NAMES, FeatureSpace
from .._kernels.rows import Rows
from .._support.sampling import sample_indices
from .folds import Partition
from .statistics import Folds
from .views import Readings, Views

_SLOW_CYCLES = PART_NAMES.index("month"), PART_NAMES.index("day")
_LEAST_RECURRING = 0.3  # the share of rows whose number must recur, for it to count as an id too


class Rowset(NamedTuple):
    views: Views
    readings: Readings
    families: list[int]
    ids: list[int]  # the views that get statistics, alone and in crosses
    parts: np.ndarray
    folds: Folds

    @classmethod
    def of(cls, rows: Rows, space: FeatureSpace, split: Partition) -> Self:
        views, parts, log = Views.of(space), split.folds, split.log
        readings = views.read_all(rows)
        kept = [np.ptp(own, axis=1) > 0 for own in readings]
        if split.in_time_order:
            # A clock would lead the trees to carry whatever happened last into all of the future.
            clocks = _follow_the_parts(readings.numbers, parts)
            slow = np.isin(space.fields, space.fields[views.examples[1][clocks]])
            slow &= np.isin(space.parts, _SLOW_CYCLES)
            kept = [
                own & ~slow[features] for own, features in zip(kept, views.examples, strict=True)
            ]
            kept[1] &= ~clocks
        readings = Readings(readings.ids[kept[0]], readings.numbers[kept[1]])
        views = views.keeping(*kept).with_bins(space, readings.numbers)
        ids = [
            view
            for view, feature in enumerate(views.examples[0])
            if space.parts[feature] in (LEVEL, NGRAM)
            and (space.kinds[space.fields[feature]] != "both" or _recur(readings.ids[view]))
        ]
        folds = Folds(log, parts, split.in_blocks)
        return cls(views, readings, views.families(space), ids, parts, folds)


def _follow_the_parts(numbers: np.ndarray, parts: np.ndarray) -> np.ndarray:
    few = sample_indices(len(parts), 20_000)
    x, y = (
        numbers[:, few] - numbers[:, few].mean(axis=1, keepdims=True, dtype=float),
        parts[few] - parts[few].mean(),
    )
    return np.abs(x @ y) > constants.CLOCK_CORRELATION * np.linalg.norm(x, axis=1) * np.linalg.norm(
        y
    )


def _recur(ids: np.ndarray) -> bool:
    counts = np.bincount(dense_codes(ids))
    return bool(counts[counts > 2].sum() > _LEAST_RECURRING * len(ids))
