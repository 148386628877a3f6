"""Find effects that lie in the small difference between quantities, such as two rival prices.

Stochastic gradient descent moves along a direction at a speed in proportion to its curvature. So
where columns nearly coincide it never arrives, and Newton's method must take it there.
"""

import numpy as np

from .. import _constants as constants
from .._data.dataset import Dataset
from .._encoding.space import LINE
from .._kernels.factors.optimisers import FROZEN, LINEAR_SUM
from .._kernels.rows import keep_entries, owners_of
from .._models.model import Model
from .._training.losses import Loss
from .._training.sample import Sample

_MAX_LINES = 128
_NEWTON_STEPS = 5


def _flat_steps(sample: Sample, models: list[Model], loss: Loss, lines: np.ndarray) -> np.ndarray:
    """Return each model's steps for the weights of `lines`, as (n_models, n_lines)."""
    places = np.full(sample.rows.n_features, -1)
    places[lines] = np.arange(len(lines))
    rows = keep_entries(sample.rows, places[sample.rows.features] >= 0)
    weights = sample.full_weights
    values = np.zeros((rows.n_rows, len(lines)))
    values[owners_of(rows.offsets), places[rows.features]] = rows.full_values
    values -= values.mean(axis=0)
    variances, directions = np.linalg.eigh(values.T @ values / len(values))
    flat = (variances < constants.FLAT_SHARE * variances.mean()) & (variances > 1e-9)
    directions = directions[:, flat]
    steps = np.zeros((len(models), flat.sum()))
    if not flat.any():
        return steps @ directions.T
    along = values @ directions  # each row's coordinates along the flat directions
    squares = along**2
    start = sample.with_offsets(sample.raw_scores(models))
    targets = loss.all_targets(sample.y)
    longest = 1 / along.std(axis=0)  # a step changes the scores by 1 at most, as it could overshoot
    for step in range(_NEWTON_STEPS):
        means = loss.mean(start + steps @ along.T)
        residuals = weights * (targets - means)
        if step == 0:  # the sandwich standard error, which a few outliers cannot shrink
            errors = np.sqrt(residuals**2 @ squares)
            significant = np.abs(residuals @ along) > constants.FLAT_SIGNIFICANCE * errors
        curvatures = weights * loss.curvature(means) @ squares + 1e-12
        newton_steps = np.clip(residuals @ along / curvatures, -longest, longest)
        steps += np.where(significant, newton_steps, 0)
    return steps @ directions.T


def step_along_flat_directions(models: list[Model], data: Dataset) -> None:
    """Move the weights that are linear in a quantity, and loosen their priors to suit."""
    lines = np.flatnonzero(data.space.parts == LINE)
    lines = lines[models[0].table.records[lines, LINEAR_SUM] < FROZEN]
    if not 2 <= len(lines) <= _MAX_LINES:
        return
    groups = data.space.prior_groups[lines]
    steps_by_model = data.on_probe(_flat_steps, models, data.loss, lines)
    for model, steps in zip(models, steps_by_model, strict=True):
        assert model.priors
        model.table.weights[lines] += steps
        np.minimum.at(model.priors.linear, groups, 1 / (steps**2 + 1e-12))
