"""The learned priors against exact Gaussian results, and their gradients against differences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import Covariance, multivariate_normal
from support import over
from threadpoolctl import threadpool_limits

from skctr import FFMRegressor, FMRegressor, LRRegressor
from skctr._kernels.factors.optimisers import DECAYS, FACTOR_CURVATURE, LINEAR_STD, Optimiser
from skctr._kernels.factors.sweep import Targets, sweep
from skctr._kernels.losses import SQUARED
from skctr._kernels.rows import UNWEIGHTED
from skctr._models.fm import FM
from skctr._models.linear import Linear
from skctr._models.model import Model
from skctr._solvers.evidence_rule import factor_priors, gather_evidence, linear_precisions
from skctr._solvers.posterior import sampler_of
from skctr._solvers.priors import uniform_priors


def test_the_evidence_rule_finds_the_prior_of_greatest_marginal_likelihood():
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 20, 3000).astype(float)
    means = rng.normal(0, np.sqrt(0.25 + 1 / counts))  # of each id's rows, with unit noise
    precision, groups = np.array([50.0]), np.zeros(3000, int)
    for _ in range(100):
        posterior = means * counts / (counts + precision)
        precision = linear_precisions(posterior, counts, groups, precision, 1.0)

    def cost(log_precision):
        variances = np.exp(-log_precision) + 1 / counts
        return (np.log(variances) + means**2 / variances).sum()

    assert precision == pytest.approx(np.exp(minimize(cost, 0).x), rel=0.01)


def test_a_default_regression_matches_the_exact_gaussian_posterior():
    rng = np.random.default_rng(0)
    ids = rng.integers([60, 40], size=(600, 2))
    y = rng.normal(0, 1, 60)[ids[:, 0]] + rng.normal(0, 0.3, 40)[ids[:, 1]] + rng.normal(size=600)
    same = [ids[:, [column]] == ids[:, column] for column in range(2)]

    def covariances(logs):
        signal = np.exp(logs[0]) * same[0] + np.exp(logs[1]) * same[1] + 1
        return signal, signal + np.exp(logs[2]) * np.eye(600)

    def cost(logs):
        root = np.linalg.cholesky(covariances(logs)[1])
        return -multivariate_normal.logpdf(y, cov=Covariance.from_cholesky(root))

    with threadpool_limits(1):
        logs = minimize(cost, [0, -2, 0], method="L-BFGS-B", options={"maxiter": 6}).x
    signal, total = covariances(logs)
    X = pd.DataFrame(ids, columns=["a", "b"]).astype("category")
    model = LRRegressor(early_stopping=False, random_state=0).fit(X, y)
    assert np.std(model.predict(X) - signal @ np.linalg.solve(total, y)) < 0.07  # the effects are 1
    priors, unit = model.state_.models[0].priors, model.state_.target.loss.scale**2
    assert unit / priors.linear[0] == pytest.approx(np.exp(logs[0]), rel=0.2)
    assert unit * priors.dispersion == pytest.approx(np.exp(logs[2]), rel=0.15)


def test_the_factors_priors_are_a_regression_on_the_weights():
    rng = np.random.default_rng(0)
    model = Model.zeros([Linear(), FM()], fields := np.repeat(np.uint32([0, 1]), 3000), 2, 4)
    slopes, stds = rng.normal(size=(2, 4)), rng.uniform(0.1, 0.5, (2, 4))
    weights = model.table.weights[:] = rng.normal(size=6000)
    model.table.vectors[:, 0] = rng.normal(slopes[fields] * weights[:, None], stds[fields])
    certain = np.full((6000, 2), 1e6, np.float32)
    evidence = gather_evidence(uniform_priors(model, 1, 1, 1), model.table, fields, certain, 2)
    found, precisions = factor_priors(evidence, 1, 2)
    assert_allclose(found[:, 0], slopes, atol=0.03)
    assert_allclose(precisions[:, 0] ** -0.5, stds, rtol=0.05)


def test_a_rare_items_weight_tells_its_factors():
    """Some users follow an item's quality far more than others, which a few ratings cannot show."""
    rng = np.random.default_rng(0)
    users, items = rng.integers([[100], [2000]], size=(2, 14_000))
    quality, taste = rng.normal(size=2000)[items], rng.normal(1, 0.5, 100)[users]
    y = quality * taste + rng.normal(0, 0.7, 14_000)
    X = pd.DataFrame({"user": users, "item": items}).astype("category")
    errors = [
        np.mean((kind(random_state=0).fit(X[:12_000], y[:12_000]).predict(X) - y)[12_000:] ** 2)
        for kind in (FMRegressor, LRRegressor)
    ]
    assert errors[0] < errors[1] - 0.18  # the users' tastes are worth about 0.25


@over([FMRegressor, FFMRegressor])
def test_a_step_under_noise_follows_the_gradient_of_the_expected_loss(kind):
    """The reference is `(E score - y)^2 / 2 + Var score / 2`, written out pair by pair."""
    rng, rate = np.random.default_rng(0), 1e-3
    X = pd.DataFrame(rng.integers(5, size=(300, 3))).astype("category").add_prefix("c")
    state = kind(n_factors=4, max_iter=3, random_state=0).fit(X, rng.normal(size=300)).state_
    (model,), rows = state.models, state.encoding.encode(X[:1])
    table, priors, features = model.table, model.priors, rows.features
    table.records[:, DECAYS] = table.records[:, [LINEAR_STD, FACTOR_CURVATURE]] = 0
    table.vectors[:] = rng.normal(0, 0.5, table.vectors.shape)
    variances = rng.uniform(0.05, 0.3, (3, table.n_vectors, 4))
    table.by_vector(priors.factors)[:] = 1 / variances
    table.by_vector(priors.partner_variances)[:] = model.row_term.partner_sums(
        variances, np.ones(3)
    )
    linear = table.bias[0, 0] + table.weights[features].sum()

    def expected_loss(vectors):
        score, variance = linear, 0.0
        for i in range(3):
            # What each of feature i's vectors multiplies.
            partners = np.zeros_like(vectors[i])
            for j in {0, 1, 2} - {i}:
                partners[j % table.n_vectors] += vectors[j, i % table.n_vectors]
            score += (vectors[i] * partners).sum() / 2
            variance += (variances[i] * partners**2).sum()
        return (score - 2) ** 2 / 2 + variance / 2

    before = table.vectors[features].astype(float)
    noise, targets = sampler_of(model)(rng), np.float32([2])
    optimiser = Optimiser.build((rate, rate), False, 0)
    targets = Targets(SQUARED, targets, UNWEIGHTED)
    sweep(model.kernel(3), rows, np.arange(1), noise, optimiser, targets)
    nudges = 1e-5 * np.eye(before.size).reshape(-1, *before.shape)
    gradient = [(expected_loss(before + own) - expected_loss(before)) / 1e-5 for own in nudges]
    # The kernel's roots are rough, by up to 4%.
    steps = (before - table.vectors[features]).ravel() / rate
    assert_allclose(steps, gradient, rtol=0.05, atol=0.03)
