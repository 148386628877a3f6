"""Keep the models' posteriors up to date, from epoch to epoch or from chunk to chunk.

One update serves fits, warm starts and streams. It is AdaGrad (Duchi et al., 2011), with the loss's
curvature in place of the squared gradient, and with the prior's precision `p` as its `delta`:

    step = 1 / sqrt(p^2 + H / rate^2)

`H` is all the curvature that a parameter has met. So its first step is Newton's under the prior.
For a weight that earlier calls have trained, that prior is their posterior: `p = a + h`.
"""

import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from .. import _constants as constants
from .._data.dataset import Dataset, FeatureCounts
from .._encoding.encoding import N_PRIOR_GROUPS
from .._kernels.factors.optimisers import FIRST_SUM, FROZEN, RECORD, SUMS
from .._kernels.factors.records import Curvatures, PassSettings, add_pair_variances, prepare_records
from .._models.model import Model
from .._support.threads import in_parts
from .._training.steps import Sampler
from .priors import (
    dispersion_of,
    first_factor_precision,
    have_fixed_priors,
    mean_curvatures,
    update_factor_priors,
    update_linear_priors,
)

Features = np.ndarray | slice  # rising numbers, or a slice from 0


def stored_curvatures(model: Model, features: Features) -> np.ndarray:
    """Return the curvatures of all the rows so far, which the sums hold between calls."""
    return np.clip(model.table.records[features, SUMS] - np.float32(FIRST_SUM), 0, 1e30)


def store_curvatures(models: list[Model], features: Features, curvatures: np.ndarray) -> None:
    for model, of_model in zip(models, curvatures, strict=True):
        records = model.table.records
        is_trainable = records[features, SUMS] < FROZEN
        records[features, SUMS] = np.where(is_trainable, FIRST_SUM + of_model, FROZEN)


def sampler_of(
    model: Model, temperature_scale: float = 1.0, slopes: np.ndarray | None = None
) -> Sampler | None:
    priors = model.priors
    if not priors or priors.are_fixed:
        return None
    temperature = priors.temperature * temperature_scale
    slopes = np.zeros_like(priors.factors) if slopes is None else slopes
    by_factor = priors.factors, slopes, priors.curvature_shares, priors.partner_variances
    return Sampler(model.table.n_factors, temperature, *by_factor)


@dataclass
class Posterior:
    """The curvatures of some features, and what follows from them for a pass over the rows.

    Each array of curvatures is (n_models, n_features, 2): a weight's, and the mean of its factors'.
    """

    models: list[Model]
    data: Dataset
    features: Features
    groups: np.ndarray  # the prior group of each feature
    rates: tuple[float, float]  # of the weights and of the factors
    warm_up: int = 0  # epochs in which the variances rise, and the factors' priors wait
    penalty_share: float = 1.0
    temperature: float = 1.0  # times the priors' own
    n_epochs: int = 0
    learns_priors: bool = field(init=False)
    earlier: np.ndarray = field(init=False)  # the curvatures of the rows of earlier calls
    of_one_pass: np.ndarray = field(init=False)  # those of these rows; `h` is the sum of the two
    met: np.ndarray = field(init=False)  # `H`: the curvatures of all the passes so far

    def __post_init__(self) -> None:
        models = self.models
        data = self.data
        self.learns_priors = not have_fixed_priors(models)
        self.factor_precision = first_factor_precision(models, data)
        # The factors' steps keep these. Shorter steps could not undo what a tighter prior rejects.
        self.starting_precisions = [1 / model.factor_prior_variances() for model in models]
        self.met = np.array([stored_curvatures(model, self.features) for model in models])
        self.earlier = self.met * np.float32(data.novelty)  # rows that come again count once
        self.of_one_pass = np.zeros_like(self.met)
        # Any epoch can read the slopes off the parameters, so the models need not keep them.
        shape = len(models), data.space.n_fields, models[0].table.factors.shape[1]
        self.slopes = np.zeros(shape, np.float32)
        # The kernels sum squared sample weights, and a curvature sums plain ones.
        self.per_increment = np.ones((len(self.groups), 1), np.float32)
        if data.weighted:
            plain = self._by_feature(data.feature_counts(data.train, power=1))
            squared = self._by_feature(data.feature_counts(data.train, power=2))
            np.divide(plain, squared, out=self.per_increment[:, 0], where=squared > 0)

    def _by_feature(self, counts: FeatureCounts) -> np.ndarray:
        places = counts.features
        if not isinstance(self.features, slice):
            places = np.searchsorted(self.features, places)
        by_feature = np.zeros(len(self.groups), np.float32)
        by_feature[places] = counts.counts
        return by_feature

    def add_rows(self, counts: FeatureCounts) -> None:
        """Guess the curvatures of rows to learn from, as if their partners had a typical size."""
        summary = self.data.summary
        n_partners = self.models[0].row_term.n_partners(summary.squared_norm)
        per_row = np.outer(mean_curvatures(self.data), [1, n_partners / self.factor_precision])
        per_row *= summary.total_weight / summary.n_rows
        self.of_one_pass += per_row.astype(np.float32)[:, None] * self._by_feature(counts)[:, None]

    def count_ahead(self) -> None:
        """Add some of the coming curvature to `H`, or frequent features' first steps overshoot."""
        self.met += constants.COMING_CURVATURE * self.of_one_pass

    def moved_to(self, models: list[Model]) -> Self:
        """Return a posterior that goes on from here with copies of the models, and is warmed up."""
        moved = copy.copy(self)
        moved.models = models
        moved.warm_up = 0
        moved.of_one_pass = self.of_one_pass.copy()
        moved.met = self.met.copy()
        moved.apply()
        return moved

    def apply(self) -> None:
        """Write the penalties, the variances and the steps for the next pass into the tables."""
        self.sums_before = np.empty_like(self.met)
        for index, model in enumerate(self.models):
            size = model.table.factors.shape[1] + RECORD
            prepare = partial(self._prepare_part, index, self._settings(index))
            in_parts(prepare, len(self.groups), size)

    def _settings(self, index: int) -> PassSettings:
        priors = self.models[index].priors
        assert priors
        by_field = self.starting_precisions[index] / constants.FIRST_FACTOR_STEP
        linear_rate, factor_rate = self.rates
        return PassSettings(
            weight_precisions=priors.linear.astype(np.float32),
            factor_step_precisions=np.repeat(by_field, N_PRIOR_GROUPS).astype(np.float32),
            factor_penalty=np.float32(priors.factors.flat[0] if priors.are_fixed else 1),
            penalty_share=np.float32(self.penalty_share),
            dispersion=np.float32(priors.dispersion),
            linear_rate=np.float32(linear_rate),
            factor_rate=np.float32(factor_rate),
            settled_curvature=np.float32(constants.SETTLED_CURVATURE),
        )

    def _prepare_part(self, index: int, settings: PassSettings, part: slice) -> None:
        model = self.models[index]
        table = model.table
        priors = model.priors
        assert priors
        features = np.arange(part.start, part.stop)
        if not isinstance(self.features, slice):
            features = self.features[part].astype(np.intp)
        groups = self.groups[part].astype(np.intp, copy=False)
        curvatures = Curvatures(
            self.earlier[index, part], self.of_one_pass[index, part], self.met[index, part]
        )
        sums = self.sums_before[index, part]
        prepare_records(table.records, table.counts, features, groups, curvatures, settings, sums)
        if model.row_term.typical_partners and not priors.are_fixed:
            by_factor = priors.factors, priors.curvature_shares, priors.partner_squares
            add_pair_variances(table.records, features, groups // N_PRIOR_GROUPS, *by_factor)

    def samplers(self) -> tuple[Sampler | None, ...]:
        warmth = min(1, (self.n_epochs + 1) / max(self.warm_up, 1))
        return tuple(
            sampler_of(model, warmth * self.temperature, slopes)
            for model, slopes in zip(self.models, self.slopes, strict=True)
        )

    def measure(self) -> np.ndarray:
        """Return the curvatures that the passes since `apply` have met."""
        sums = np.array([model.table.records[self.features, SUMS] for model in self.models])
        increments = sums - self.sums_before
        self.met += increments
        return increments * self.per_increment

    def end_epoch(self, estimates: list[Model], mean_loss: float) -> None:
        if not self.learns_priors:
            return
        self.n_epochs += 1
        self.of_one_pass += self.measure()
        self.of_one_pass /= 2  # a running mean, since one pass is noisy
        for index, (model, estimate) in enumerate(zip(self.models, estimates, strict=True)):
            assert model.priors
            model.priors.dispersion = dispersion_of(self.data, mean_loss)
            curvatures = self.earlier[index] + self.of_one_pass[index]
            slopes = self.slopes[index] if self.n_epochs >= self.warm_up else None
            update_linear_priors(model, estimate, self.data, curvatures)
            update_factor_priors(model, estimate, self.data, curvatures, slopes)
        self.apply()
