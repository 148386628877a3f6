"""Keep the models' priors and posteriors up to date, from epoch to epoch or from chunk to chunk."""

import copy
from functools import partial

import numpy as np

from .. import _constants as constants
from .._data.dataset import Dataset, FeatureCounts
from .._kernels.factors.optimisers import FIRST_SUM, FROZEN, RECORD, SUMS
from .._models.model import Model
from .._support.threads import in_parts
from .._training.steps import Sampler
from .priors import (
    apply_priors,
    factor_priors,
    first_precision,
    gather_evidence,
    linear_precisions,
    measure_partners,
    sampler_of,
    uniform_priors,
)


def mean_curvatures(data: Dataset) -> np.ndarray:
    """Return each model's curvature on one row, when it predicts the mean."""
    return np.maximum(data.loss.curvature(data.summary.means), 1 / (data.summary.n_rows + 4))


def starting_precision(models: list[Model], data: Dataset) -> float:
    curvature, regression = float(mean_curvatures(data).min()), data.loss.estimates_dispersion
    return first_precision(models[0], data.summary.squared_norm, curvature, regression)


def start_priors(models: list[Model], data: Dataset, precision: float) -> None:
    temperature = 1.0 if data.loss.estimates_dispersion else constants.CLASS_TEMPERATURE
    for model in models:
        model.priors = uniform_priors(model, _first_linear_precision(data), precision, temperature)


def _first_linear_precision(data: Dataset) -> float:
    return 2 * data.summary.squared_norm


def outgrow_priors(model: Model, data: Dataset, precision: float) -> None:
    """Move priors that few rows have taught back toward the first ones, as more rows come.

    A tiny fit prunes nearly everything, and what is pruned cannot show that it matters.
    """
    if not (priors := model.priors) or priors.are_fixed:
        return
    n_rows, few = model.table.n_rows, constants.UNSURE_ROWS
    n_earlier = max(n_rows - data.novelty * data.summary.n_rows, 0)
    kept = n_earlier / (n_earlier + few) / (n_rows / (n_rows + few))
    first = _first_linear_precision(data)
    priors.linear = first * (priors.linear / first) ** kept
    if (priors.factors != priors.factors[:1, :1]).any():
        priors.factors[:] = precision * (priors.factors / precision) ** kept
    else:
        priors.factors[:] = precision  # no fit has learned these, so they follow the counts


def accumulated_curvatures(model: Model, features: slice | np.ndarray) -> np.ndarray:
    """Read the curvature of one pass over all the rows so far off AdaGrad's sums."""
    return np.clip(model.table.records[features, SUMS] - np.float32(FIRST_SUM), 0, 1e30)


def guess_curvatures(models: list[Model], data: Dataset, counts: np.ndarray) -> list[np.ndarray]:
    """Return the curvatures that this many rows would give, with partners of a typical size."""
    n_partners = models[0].row_term.n_partners(data.summary.squared_norm)
    per_row = np.array([1, n_partners / starting_precision(models, data)])
    per_row *= data.summary.total_weight / data.summary.n_rows
    return [np.outer(counts, own * per_row).astype(np.float32) for own in mean_curvatures(data)]


def update_priors(
    model: Model,
    estimate: Model,
    data: Dataset,
    curvatures: np.ndarray,
    slopes: np.ndarray | None = None,
) -> None:
    """Re-estimate the weights' priors and, given an array to fill with `slopes`, the factors'.

    Without it, the factors' priors are only tightened where they leave the scores too uncertain.
    """
    priors, space, regression = model.priors, data.space, data.loss.estimates_dispersion
    assert priors
    curvatures = curvatures / np.float32(priors.dispersion)
    share = 1.0 if regression else constants.CLASS_LINEAR_SHARE
    means, groups = estimate.table.weights[: space.n_features], space.prior_groups
    priors.linear = linear_precisions(means, curvatures[:, 0], groups, priors.linear, share)
    if not model.row_term.has_pairs or model.dense_terms:
        return

    norm, precisions = data.summary.squared_norm, model.table.by_vector(priors.factors)
    evidence = gather_evidence(priors, estimate.table, space.fields, curvatures, norm)
    noise = measure_partners(model, space.fields, evidence)
    if slopes is not None:
        counted = 1 if model.row_term.typical_partners else constants.FACTOR_EVIDENCE[regression]
        model.table.by_vector(slopes)[:], estimates = factor_priors(evidence, counted, norm)
        precisions[:] = np.maximum(estimates, constants.LOOSENING * precisions)
        # The rule can take noise or outliers for signal. The held rows then ask for a low scale.
        calm_scale = constants.CALM_SCALES[regression]
        shortfall = max(calm_scale / estimate.scale, 1)
        precisions *= shortfall**constants.TIGHTENING
        slopes /= shortfall  # or a tight prior would hold the factors at a centre that is noise too
        precisions.clip(*constants.FACTOR_PRECISIONS, out=precisions)
    noise *= 4 / priors.dispersion if regression else 1
    precisions *= max(noise / constants.MAX_NOISE_VARIANCE, 1) ** 0.5


def dispersion_of(data: Dataset, mean_loss: float) -> float:
    """Estimate the residuals' variance from the mean deviance."""
    ratio = data.loss.dispersion_ratio
    return float(np.clip(2 * ratio * mean_loss, 1e-3, 1)) if ratio else 1.0


def _apply_to_part(model: Model, groups: np.ndarray, curvatures: np.ndarray, part: slice) -> None:
    apply_priors(model, part, groups[part], curvatures[part])


class PriorLearner:
    """The regulariser of a stage with learned priors.

    For `warm_up` epochs the variances rise and the factors' priors wait, or they would prune
    factors that have had no time to learn.
    """

    def __init__(
        self,
        models: list[Model],
        data: Dataset,
        counts: FeatureCounts,
        warm_up: int,
        earlier: list[np.ndarray] | None = None,
    ) -> None:
        """`earlier` holds each model's curvatures from the rows of earlier fits."""
        self.models, self.data, self.warm_up = models, data, warm_up
        self.n_epochs, self.frozen = 0, False
        self.used = slice(data.space.n_features)
        self.curvatures = self._guess(counts)
        # Any epoch can read these off the parameters, so the models need not keep them.
        self.slopes = np.zeros(
            (len(models), data.space.n_fields, models[0].table.factors.shape[1]), "f4"
        )
        # Rows that come again must not count twice.
        self.earlier = [
            np.float32(data.novelty) * own for own in earlier or np.zeros(len(models), "f4")
        ]
        # AdaGrad sums squared sample weights, and a curvature sums plain ones.
        self.per_increment = np.ones((data.space.n_features, 1), np.float32)
        if data.weighted:
            plain, squared = (data.feature_counts(data.train, power) for power in (1, 2))
            self.per_increment[squared.features, 0] = (
                plain.counts[np.searchsorted(plain.features, squared.features)] / squared.counts
            )
        self.apply()

    def _guess(self, counts: FeatureCounts) -> list[np.ndarray]:
        by_feature = np.zeros(self.data.space.n_features, np.float32)
        by_feature[counts.features] = counts.counts
        return guess_curvatures(self.models, self.data, by_feature)

    def moved_to(self, models: list[Model]) -> "PriorLearner":
        """Return a learner that goes on from here with copies of the models, and is warmed up."""
        moved = copy.copy(self)
        moved.models, moved.curvatures, moved.warm_up = models, copy.deepcopy(self.curvatures), 0
        moved.apply()
        return moved

    def freeze(self, more: FeatureCounts) -> None:
        """Keep the priors as they are, for training on with these further rows."""
        self.frozen = True
        self.curvatures = list(map(np.add, self.curvatures, self._guess(more)))
        self.apply()

    def leave_curvatures(self, models: list[Model]) -> None:
        """Make AdaGrad's sums those of one pass over all the rows so far, as a stream's are."""
        for model, own, earlier in zip(models, self.curvatures, self.earlier, strict=True):
            sums = model.table.records[self.used, SUMS]
            np.copyto(sums, FIRST_SUM + own + earlier, where=sums < FROZEN)

    def samplers(self) -> tuple[Sampler | None, ...]:
        scale = min(1, (self.n_epochs + 1) / max(self.warm_up, 1))
        pairs = zip(self.models, self.slopes, strict=True)
        return tuple(sampler_of(model, scale, slopes) for model, slopes in pairs)

    def apply(self) -> None:
        for model, own, earlier in zip(self.models, self.curvatures, self.earlier, strict=True):
            apply = partial(_apply_to_part, model, self.data.space.prior_groups, own + earlier)
            in_parts(apply, len(own), model.table.factors.shape[1] + RECORD)
        self.earlier_sums = [model.table.records[self.used, SUMS].copy() for model in self.models]

    def end_epoch(self, estimates: list[Model], mean_loss: float) -> None:
        if self.frozen:
            return
        self.n_epochs += 1
        warm = self.n_epochs >= self.warm_up
        for at, (model, estimate) in enumerate(zip(self.models, estimates, strict=True)):
            curvatures, sums = self.curvatures[at], model.table.records[self.used, SUMS]
            assert model.priors
            # Average the last estimate with what this epoch has added to AdaGrad's sums.
            curvatures += (sums - self.earlier_sums[at]) * self.per_increment
            curvatures /= 2
            model.priors.dispersion = dispersion_of(self.data, mean_loss)
            if not model.priors.are_fixed:
                slopes = self.slopes[at] if warm else None
                update_priors(model, estimate, self.data, curvatures + self.earlier[at], slopes)
        self.apply()
