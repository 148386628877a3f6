"""Give the models their first priors, and re-estimate them after an epoch or a chunk."""

import numpy as np

from .. import _constants as constants
from .._data.dataset import Dataset
from .._encoding.encoding import N_PRIOR_GROUPS
from .._models.model import Model
from .._models.priors import Priors
from .evidence_rule import factor_priors, gather_evidence, linear_precisions, measure_partners


def mean_curvatures(data: Dataset) -> np.ndarray:
    """Return each model's curvature on one row, when it predicts the mean."""
    return np.maximum(data.loss.curvature(data.summary.means), 1 / (data.summary.n_rows + 4))


def first_factor_precision(models: list[Model], data: Dataset) -> float:
    """Return the weakest prior under which noise in the factors adds less than 1 to the variance.

    So few rows or many rare ids start with small factors, and well-observed ids with large ones.
    """
    table = models[0].table
    norm = data.summary.squared_norm
    counts = table.counts[:: len(table.counts) // 4000 + 1] + 1e-9
    entries = counts / counts.sum() * norm
    row_curvature = float(mean_curvatures(data).min())
    n_partners = models[0].row_term.n_partners(norm)
    n_products = max(table.n_factors, 1) / 2 * (1 - 1 / norm)
    if data.loss.estimates_dispersion:
        n_products *= 4  # a standardised target varies about half as much as log odds do
    precision = max(0.3 * norm, 2.0)
    while True:
        curvatures = counts * row_curvature * min(n_partners / precision, 0.1)
        summed_variance = entries @ (1 / (precision + curvatures))
        if not n_products * summed_variance**2 > 1:
            return precision
        precision *= 1.1


def _first_linear_precision(data: Dataset) -> float:
    """Return the prior under which a row's weights add a variance of a half to its score."""
    return 2 * data.summary.squared_norm


def uniform_priors(model: Model, linear: float, factors: float, temperature: float) -> Priors:
    shape = model.table.n_fields, model.table.factors.shape[1]
    by_group = np.full(N_PRIOR_GROUPS * model.table.n_fields, linear)
    shares = np.ones(shape, np.float32)
    return Priors(
        linear=by_group,
        factors=factors * shares,
        curvature_shares=shares,
        partner_squares=np.zeros_like(shares),
        partner_variances=np.zeros_like(shares),
        dispersion=1.0,
        temperature=temperature,
    )


def start_priors(models: list[Model], data: Dataset) -> None:
    temperature = 1.0 if data.loss.estimates_dispersion else constants.CLASS_TEMPERATURE
    linear = _first_linear_precision(data)
    factors = first_factor_precision(models, data)
    for model in models:
        model.priors = uniform_priors(model, linear, factors, temperature)


def fix_weak_priors(models: list[Model], data: Dataset) -> None:
    """Give the models an L2 penalty under which factors can memorise pairs."""
    norm = data.summary.squared_norm
    for model in models:
        factors = constants.WEAK_FACTOR_PENALTY * norm
        model.priors = uniform_priors(model, linear=norm**0.5, factors=factors, temperature=0)


def have_fixed_priors(models: list[Model]) -> bool:
    priors = models[0].priors
    return priors is not None and priors.are_fixed


def outgrow_priors(model: Model, data: Dataset, precision: float) -> None:
    """Move priors that few rows have taught back toward the first ones, as more rows come.

    A tiny fit prunes nearly everything, and what is pruned cannot show that it matters.
    """
    priors = model.priors
    if not priors or priors.are_fixed:
        return
    n_rows = model.table.n_rows
    few = constants.UNSURE_ROWS
    n_earlier = max(n_rows - data.novelty * data.summary.n_rows, 0)
    kept = n_earlier / (n_earlier + few) / (n_rows / (n_rows + few))
    first = _first_linear_precision(data)
    priors.linear = first * (priors.linear / first) ** kept
    if (priors.factors != priors.factors[:1, :1]).any():
        priors.factors[:] = precision * (priors.factors / precision) ** kept
    else:
        priors.factors[:] = precision  # no fit has learned these, so they follow the counts


def update_linear_priors(
    model: Model, estimate: Model, data: Dataset, curvatures: np.ndarray
) -> None:
    """Re-estimate the priors of a model's weights, from the weights of `estimate`."""
    priors = model.priors
    space = data.space
    assert priors
    means = estimate.table.weights[: space.n_features]
    h = curvatures[:, 0] / np.float32(priors.dispersion)
    priors.linear = linear_precisions(
        means, h, space.prior_groups, priors.linear, priors.temperature
    )


def update_factor_priors(
    model: Model, estimate: Model, data: Dataset, curvatures: np.ndarray, slopes: np.ndarray | None
) -> None:
    """Measure the factors and, given an array to fill with `slopes`, re-estimate their priors."""
    priors = model.priors
    fields = data.space.fields
    norm = data.summary.squared_norm
    assert priors
    if not model.row_term.has_pairs or model.dense_terms:
        return
    h = curvatures / np.float32(priors.dispersion)
    evidence = gather_evidence(priors, estimate.table, fields, h, norm)
    measure_partners(model, fields, evidence)
    if slopes is None:
        return
    counted = 1 if model.row_term.typical_partners else constants.FM_EVIDENCE
    found_slopes, precisions = factor_priors(evidence, counted, norm)

    precisions = np.maximum(precisions, constants.LOOSENING * model.table.by_vector(priors.factors))

    # The rule can take noise or outliers for signal, which shows as a low calibration slope.
    least_slope = constants.LEAST_CLASS_SLOPE
    if data.loss.estimates_dispersion:
        least_slope = constants.LEAST_REGRESSION_SLOPE
    shortfall = max(least_slope / estimate.scale, 1)
    precisions *= shortfall**constants.TIGHTENING
    found_slopes /= shortfall  # or a tight prior would hold the factors at a centre that is noise
    bounds = constants.LEAST_FACTOR_PRECISION, constants.MOST_FACTOR_PRECISION
    model.table.by_vector(priors.factors)[:] = precisions.clip(*bounds)
    model.table.by_vector(slopes)[:] = found_slopes


def dispersion_of(data: Dataset, mean_loss: float) -> float:
    """Estimate the residuals' variance from the mean deviance."""
    ratio = data.loss.dispersion_ratio
    return float(np.clip(2 * ratio * mean_loss, 1e-3, 1)) if ratio else 1.0
