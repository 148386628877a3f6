"""Scores and updates against naive numpy versions of the papers' formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from support import loss, over, quick

from skctr import (
    FFMClassifier,
    FFMRegressor,
    FieldEncoder,
    FMClassifier,
    FMRegressor,
    LRClassifier,
    LRRegressor,
)


def naive_scores(matrix, bias, coef, factors=None, fields=None):
    scores = []
    for x in matrix:
        on = np.flatnonzero(x)
        score = bias + coef @ x
        for at, i in enumerate(on if factors is not None else ()):
            for j in on[:at]:
                left, right = (
                    (factors[i], factors[j])
                    if factors.ndim == 2
                    else (factors[i, fields[j]], factors[j, fields[i]])
                )
                score += left @ right * x[i] * x[j]
        scores.append(score)
    return np.array(scores)


def parameters(model):
    factors = getattr(model, "factors_", None)
    coef, bias = np.ravel(model.encoded_coef_).astype(float), np.ravel(model.intercept_)[0]
    return [bias, coef, None if factors is None else factors.astype(float)]


@pytest.mark.parametrize("n_factors", [1, 4, 5, 17])
@over([FMClassifier, FFMClassifier, FMRegressor, FFMRegressor])
def test_scores_follow_the_formula(kind, n_factors, log):
    X, y = log
    model = quick(kind, n_factors=n_factors, alpha=0.0, learning_rate=0.1).fit(X, y)
    expected = naive_scores(
        model.encoder_.transform(X[:20]).toarray(), *parameters(model), model.fields_
    )
    assert_allclose(getattr(model, "decision_function", model.predict)(X[:20]), expected, atol=2e-5)


@over([LRClassifier, FMClassifier])
def test_raw_numbers_are_the_textbook_x(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) * [1, 1000, 1e-4]
    model = quick(kind, encoder=FieldEncoder(numeric="raw")).fit(X, X[:, 1] > 0)
    matrix = model.encoder_.transform(X).toarray()
    assert_allclose(matrix[:, matrix.any(axis=0)], X, rtol=1e-6)
    assert_allclose(model.decision_function(X), naive_scores(matrix, *parameters(model)), atol=1e-4)


@over([LRClassifier, FMClassifier, FFMClassifier])
@pytest.mark.parametrize("loss_name", ["log_loss", "hinge", "squared_error"])
def test_a_step_follows_the_finite_difference_gradient(kind, loss_name):
    rng, rate = np.random.default_rng(0), 0.05
    fields = np.array([0, 0, 0, 1, 2, 2, 3, 4])
    X = sparse.csr_matrix(rng.uniform(0.5, 1.2, (40, 8)) * (rng.random((40, 8)) < 0.7))
    model = kind(
        loss=loss_name,
        solver="sgd",
        learning_rate=rate,
        alpha=0.0,
        max_iter=3,
        fields=fields,
        random_state=0,
    )
    model.fit(X, rng.integers(2, size=40))
    row = np.array([[0.5, -1.2, 0.7, 1.0, 0.0, 0.8, 0.0, 1.0]])  # lists, a gap and plain ids
    before = parameters(model)
    label = int(naive_scores(row, *before, fields)[0] < 0)

    def cost(values):
        margin = naive_scores(row, *values, fields)[0] * (2 * label - 1)
        return {
            "log_loss": np.logaddexp(0, -margin),
            "hinge": 1 - margin,
            "squared_error": (1 - margin) ** 2 / 2,
        }[loss_name]

    after = parameters(model.partial_fit(sparse.csr_matrix(row), [label]))
    for part, values in enumerate(before):
        for index in np.ndindex(np.shape(values)) if values is not None else ():
            nudged = [None if own is None else np.array(own) for own in before]
            nudged[part][index] += 1e-6
            step = np.asarray(values)[index] - np.asarray(after[part])[index]
            assert step / rate == pytest.approx((cost(nudged) - cost(before)) / 1e-6, abs=2e-5)


def test_a_shared_accumulator_matches_the_papers_per_coordinate_adagrad():
    rng, n_fields, n_levels, k = np.random.default_rng(0), 4, 15, 4
    ids = rng.integers(n_levels, size=(16_000, n_fields)) + n_levels * np.arange(n_fields)
    own, off_diagonal = np.arange(n_fields), 1 - np.eye(n_fields)[..., None]

    def score(table, row):
        return (table[row] * table[row].transpose(1, 0, 2) * off_diagonal).sum() / 2

    truth = rng.normal(0, 0.65, (n_fields * n_levels, n_fields, 2))
    y = (rng.random(len(ids)) < expit([score(truth, row) for row in ids])).astype(int)
    table = rng.uniform(0, 1 / k**0.5, (n_fields * n_levels, n_fields, k))
    sums = np.ones_like(table)
    for at in np.tile(np.arange(12_000), 4):
        row = ids[at]
        gradient = (
            (expit(score(table, row)) - y[at]) * table[row].transpose(1, 0, 2) + 2e-5 * table[row]
        ) * off_diagonal
        sums[row] += gradient**2
        table[row] -= 0.2 * gradient / np.sqrt(sums[row])
    reference = log_loss(y[12_000:], expit([score(table, row) for row in ids[12_000:]]))
    model = FFMClassifier(
        k, learning_rate=0.2, alpha=1e-5, max_iter=4, early_stopping=False, random_state=0
    )
    model.fit((ids[:12_000] + own).astype(str), y[:12_000])
    assert reference < 0.62
    assert loss(model, (ids[12_000:] + own).astype(str), y[12_000:]) == pytest.approx(
        reference, abs=0.01
    )


@pytest.mark.parametrize("solver", ["lbfgs", "trust-region"])
def test_batch_solvers_match_scikit_learn(solver):
    rng = np.random.default_rng(0)
    X = sparse.random(400, 30, 0.2, "csr", random_state=0) @ sparse.diags(
        np.resize([1.0, 20.0], 30)
    )
    y, weights, alpha = (
        X @ rng.normal(size=30) + rng.normal(size=400),
        rng.integers(1, 4, 400),
        0.01,
    )
    penalty = alpha * weights.sum()
    for ours, theirs, target in (
        (LRClassifier, LogisticRegression(C=1 / penalty, tol=1e-10, max_iter=10_000), y > 0),
        (LRRegressor, Ridge(penalty, solver="cholesky"), y),
    ):
        model = ours(solver=solver, alpha=alpha, tol=1e-6).fit(X, target, weights)
        theirs.fit(X.toarray(), target, weights)
        assert_allclose(model.coef_, theirs.coef_, atol=2e-4)
        assert_allclose(model.intercept_, theirs.intercept_, atol=2e-4)


def test_ftrl_sets_useless_weights_to_zero():
    rng = np.random.default_rng(0)
    X = sparse.csr_matrix(rng.random((3000, 50)) < 0.1, dtype=float)
    y = rng.random(3000) < expit(3 * X[:, 0].toarray().ravel() - 1)
    coef = (
        LRClassifier(
            solver="ftrl", l1=25, alpha=0.0, max_iter=5, early_stopping=False, random_state=0
        )
        .fit(X, y)
        .coef_[0]
    )
    assert coef[0] > 1
    assert (coef[1:] == 0).mean() > 0.8
