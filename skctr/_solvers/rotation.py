"""Turn an FM's factors to their principal axes, so that the priors can tell them apart.

Rotating all the vectors together changes no score, so gradient descent hardly does it. But the
priors are by factor, and cannot prune noise that is mixed into every factor. Rotating on purpose
saves many epochs (Luttinen and Ilin, 2010).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import _constants as constants
from .._models.model import Model
from .._models.table import ParameterTable
from .._support.threads import in_parts
from .._training.steps import Sampler
from .epochs import EpochLoop
from .posterior import Posterior

_MEASURED_FEATURES = 4000  # the most frequent ones: the others weigh little


def principal_axes(
    table: ParameterTable, fields: np.ndarray, slopes: np.ndarray, prior_variances: np.ndarray
) -> np.ndarray:
    """Return as columns the axes of `(v - b w) / s`, where `s` is a field's prior deviation.

    A feature counts once for each of its rows. Otherwise a field of many rare ids would decide.
    """
    features = np.argsort(-table.counts[: len(fields)], kind="stable")[:_MEASURED_FEATURES]
    fields = fields[features]
    centres = table.weights[features, None] * slopes[fields]
    residuals = (table.factors[features] - centres)[:, : table.n_factors]
    standardised = residuals / np.sqrt(prior_variances[fields, None])
    moments = standardised.T @ (table.counts[features, None] * standardised)
    _, axes = np.linalg.eigh(moments)
    return axes[:, ::-1].astype(np.float32)


def _turn(vectors: np.ndarray, axes: np.ndarray, part: slice = slice(None)) -> None:
    vectors[part, : len(axes)] = vectors[part, : len(axes)] @ axes


def rotate(live: Model, best: Model, slopes: np.ndarray, axes: np.ndarray) -> None:
    """Express a model in training, its running average and its priors along these axes."""
    for factors in live.table.factors, best.table.factors:
        in_parts(partial(_turn, factors, axes), len(factors), factors.shape[1])
    _turn(slopes, axes)
    priors = live.priors
    assert priors
    # The variance along a new axis mixes the old ones by its squared components.
    variances = 1 / priors.factors
    _turn(variances, axes**2)
    priors.factors[:] = 1 / variances
    _turn(priors.curvature_shares, axes**2)


@dataclass
class Rotation:
    """A regulariser that rotates new models each time their epochs double, after the warm-up.

    Sooner, the axes would be those of noise. More often, the priors would prune real factors.
    """

    posterior: Posterior
    loop: EpochLoop

    def samplers(self) -> tuple[Sampler | None, ...]:
        return self.posterior.samplers()

    def end_epoch(self, estimates: list[Model], mean_loss: float) -> None:
        posterior = self.posterior
        n_epochs = posterior.n_epochs + 1
        has_doubled = n_epochs.bit_count() == 1
        if has_doubled and n_epochs > constants.WARM_UP:
            for index, estimate in enumerate(estimates):
                self._rotate(index, estimate)
        posterior.end_epoch(estimates, mean_loss)

    def _rotate(self, index: int, estimate: Model) -> None:
        live = self.loop.live[index]
        slopes = self.posterior.slopes[index]
        fields = self.posterior.data.space.fields
        axes = principal_axes(estimate.table, fields, slopes, live.factor_prior_variances())
        rotate(live, self.loop.best[index], slopes, axes)
