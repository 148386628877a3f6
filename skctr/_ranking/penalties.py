"""The rankers' L2 penalties, which follow from the counts of the pairs alone.

An L2 penalty on two sides' factors removes every direction of the clicks whose singular value is
below it (Srebro, Rennie and Jaakkola, 2004). So it is set in proportion to the largest singular
value that chance alone would give. A feature with `n` clicks gets that times `n ** 0.75`, since a
plain penalty lets popular ids overfit (Salakhutdinov and Srebro, 2010).
"""

from collections.abc import Sequence

import numpy as np

from .._data.dataset import FeatureCounts
from .._encoding.encoding import FeatureSpace
from .._kernels.encoding.keys import distinct
from .._kernels.factors.optimisers import FACTOR_DECAY, LINEAR_DECAY
from .._kernels.rankers.lists import EVIDENCE, Lists
from .._kernels.rows import Rows, owners_of
from .._models.model import Model
from .._models.table import ParameterTable
from . import constants

_MOST_FEATURES = 50_000  # to look at, so that a small chunk does no work the size of the table


def count_features(rows: Sequence[Rows], sides: list[int], lists: Lists) -> FeatureCounts:
    """Sum, for each feature of these sides, `x^2` times the evidence of the pairs that hold it."""
    evidence = lists.numbers[:, EVIDENCE]
    features = []
    masses = []
    for side in sides:
        side_rows = rows[side]
        by_row = np.bincount(lists.members[:, side], evidence, side_rows.n_rows)
        features.append(side_rows.features)
        masses.append(by_row[owners_of(side_rows.offsets)] * side_rows.full_values**2)
    joined = np.concatenate(features)
    codes, examples = distinct(joined)
    counts = np.bincount(codes, np.concatenate(masses))
    kept = counts > 1e-9
    total = float(evidence.sum(dtype=float))
    return FeatureCounts(joined[examples][kept].astype(int), counts[kept], len(evidence), total)


def field_sums(models: list[Model], space: FeatureSpace) -> tuple[np.ndarray, np.ndarray]:
    """Return each field's sums of `a = n ** 0.25` and of `a^2`, over its features' counts `n`."""
    step = space.n_features // _MOST_FEATURES + 1
    fields = space.fields[::step]
    sums = np.zeros(space.n_fields)
    squares = np.zeros(space.n_fields)
    for model in models:
        scaled = model.table.counts[: space.n_features : step] ** (1 - constants.PENALTY_POWER)
        sums += step * np.bincount(fields, scaled, space.n_fields)
        squares += step * np.bincount(fields, scaled**2, space.n_fields)
    return sums, squares


def noise_levels(
    models: list[Model], space: FeatureSpace, sides: Sequence[np.ndarray], ids: list[int]
) -> np.ndarray:
    """Return for each field the largest singular value of noise against the other side's id.

    Scaled by the penalties, a cell's variance is `a_i b_j / N` for `N` clicks in all. The largest
    singular value is about the root of a typical row's sum of variances, plus that of a column's
    (Bandeira and van Handel, 2016).
    """
    totals, squares = field_sums(models, space)
    typical = squares / np.maximum(totals, 1e-30)
    levels = np.zeros(len(totals))
    for fields, other_id in zip(sides, ids[::-1], strict=True):
        of_a_row = typical[fields] * totals[other_id]
        of_a_column = totals[fields] * typical[other_id]
        levels[fields] = np.sqrt(of_a_row) + np.sqrt(of_a_column)
    n_clicks = models[0].table.total_weight + 1e-9
    return levels / n_clicks**0.5


def set_decays(
    table: ParameterTable,
    features: np.ndarray,
    linear: np.ndarray | float,
    factors: np.ndarray | float,
) -> None:
    """Spread each feature's penalties over its pairs."""
    counts = table.counts[features]
    table.records[features, LINEAR_DECAY] = linear / counts
    table.records[features, FACTOR_DECAY] = factors / counts
