import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal
from sklearn.metrics import log_loss, mean_pinball_loss, mean_tweedie_deviance
from sklearn.tree import DecisionTreeRegressor

from skctr import CTRBoostClassifier, FieldEncoder, LRClassifier
from skctr._boosting import constants
from skctr._boosting.binning import BinnedInputs, quantile_edges
from skctr._boosting.booster import Booster, TreeSettings
from skctr._boosting.ensemble import Ensemble
from skctr._boosting.fitting import likely_share
from skctr._boosting.objectives import Listwise, Objective, Outcomes, Pinball, Tweedie
from skctr._boosting.statistics import CrossCells, Folds
from skctr._data.log import Log
from skctr._encoding.cross_search import CrossSearch, Labels
from skctr._kernels.losses import LOGISTIC, POISSON, SQUARED
from skctr._support.threads import ThreadPool
from skctr._training.losses import Logistic, Multinomial, Poisson, SquaredError


def test_a_gain_is_the_ratio_of_marginal_likelihoods():
    rng = np.random.default_rng(0)
    a, b = rng.integers(5, size=(2, 600))
    labels, start = Labels.of(0.5 * rng.normal(size=(5, 5))[a, b] + rng.normal(size=600))
    (cross,) = CrossSearch([a, b], [0, 1], [labels], start[None], ThreadPool(1)).run(1)
    shared = np.equal.outer(5 * a + b, 5 * a + b) / cross.precisions[0]
    with_cross = multivariate_normal(cov=np.eye(600) + shared).logpdf(labels.targets)
    without = multivariate_normal(cov=np.eye(600)).logpdf(labels.targets)
    assert cross.members == (0, 1)
    assert cross.gain == pytest.approx(with_cross - without, rel=0.05)


def test_auto_crosses_reach_three_and_four_columns():
    X = pd.DataFrame(np.random.default_rng(0).integers(3, size=(4000, 7)), columns=list("abcdefg"))
    y = X[list("abc")].sum(axis=1) % 3 + X[list("defg")].sum(axis=1) % 3
    found = FieldEncoder(crosses="auto").fit(X, y).crosses_
    assert set(found[:2]) == {tuple("abc"), tuple("defg")}


def test_out_of_fold_statistics_match_a_loop_and_ignore_the_own_fold():
    rng = np.random.default_rng(0)
    (a, b, folds), y, weights = rng.integers(5, size=(3, 200)), rng.random(200), rng.random(200)
    cells, blocks = CrossCells.of([a, b]), Folds(Log(None, y), folds, in_blocks=True)
    others = np.equal.outer(5 * a + b, 5 * a + b) & np.not_equal.outer(folds, folds)
    means = blocks.means(cells, y, weights, 2, 0.5).by_row
    assert_allclose(means, others @ ((y - 0.5) * weights) / (others @ weights + 2), atol=1e-6)
    assert_array_equal(blocks.counts(cells).by_row, others.sum(axis=1))
    changed = blocks.means(cells, np.where(folds == 2, 1e9, y), weights, 2, 0.5).by_row
    assert_array_equal(changed[folds == 2], means[folds == 2])


def test_the_trees_statistics_are_the_rounded_ones_of_the_other_folds():
    rng = np.random.default_rng(0)
    (a, folds), y, weights = (
        rng.integers([[40], [5]], size=(2, 200)),
        rng.random(200),
        rng.random(200),
    )
    cells, blocks = CrossCells.of([a]), Folds(Log(None, y), folds, in_blocks=True)
    summands = np.float32(np.column_stack([np.ones(200), weights, (y - 0.5) * weights]))
    classes, means = blocks.statistics(
        cells, summands, cells.totals(summands), 2.0, np.array([0.01])
    )
    is_common = blocks.counts(cells).by_row > 2
    expected = blocks.means(cells, y, weights, constants.MEAN_SMOOTHING, 0.5).by_row
    assert_array_equal(classes > 0, is_common)
    assert_array_equal(means, np.rint(expected / 0.01) * is_common)


@pytest.mark.parametrize(
    ("n_rows", "best", "expected"), [(10**5, 0.4, 0.4), (10**5, 0, 0), (20, 0, 0.7)]
)
def test_the_held_rows_set_the_trees_share_as_far_as_they_can_tell(n_rows, best, expected):
    change, noise = np.random.default_rng(0).normal(0, [[0.2], [1]], (2, n_rows))
    losses = [((best - share) * change + noise) ** 2 for share in (0, 0.5, 1)]
    assert likely_share(*losses) == pytest.approx(expected, abs=0.06)


def one_tree(X, objective, max_leaves):
    """Return the values that a tree adds to scores of 0, and how it adds them to new rows."""
    inputs = BinnedInputs.unset(*X.shape)
    for place, column in enumerate(X):
        inputs.set(place, column, quantile_edges(column))
    start = np.zeros((1, X.shape[1]))
    settings = TreeSettings(1.0, 8, max_leaves)
    signs = np.zeros(len(X), np.int8)
    rng = np.random.default_rng(0)
    booster = Booster(inputs, [inputs.varying], signs, objective, start, settings, rng)
    booster.grow(1)
    trees = booster.trees(1)
    trees.add_to(start, X)
    assert_allclose(start, booster.scores, atol=1e-6)
    return start[0], trees


def test_a_tree_is_scikit_learns_where_nothing_is_sampled(monkeypatch):
    settings = {"SPLIT_ROWS": 1e6, "SPLIT_EDGES": 50, "LEAF_PENALTY": 1e-6}
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    rng = np.random.default_rng(0)
    X = rng.integers(6, size=(4, 2000)).astype(np.float32)
    y = np.float32(np.sin(X[0] * X[1]) + (X[3] > 1) * X[2] / 3)
    weights = np.float32(0.5 + rng.random(2000))
    values, trees = one_tree(X, Objective(Outcomes(SQUARED, y[None], weights)), 12)
    reference = DecisionTreeRegressor(max_leaf_nodes=12).fit(X.T, y, weights)
    assert_allclose(values, reference.predict(X.T), atol=1e-4)
    assert_allclose(
        trees.explain(X, 0).sum(axis=0), values - weights @ y / weights.sum(), atol=1e-4
    )


def test_a_leaf_takes_the_weighted_quantile_of_its_rows(monkeypatch):
    monkeypatch.setattr(constants, "LEAF_PENALTY", 1e-6)
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(1, 500)).astype(np.float32)
    y = np.float32(rng.normal(size=500) + 2 * X[0] - 1)
    weights = np.float32(rng.random(500))
    values, _ = one_tree(X, Pinball(Outcomes(SQUARED, y[None], weights), 0.8), 2)
    for leaf in X[0] == 0, X[0] == 1:
        expected = np.quantile(y[leaf], 0.8, weights=weights[leaf], method="inverted_cdf")
        assert_allclose(values[leaf], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["clicks", "classes", "counts", "pinball", "tweedie", "lists"])
def test_a_loss_matches_its_reference_and_its_gradient(name):
    rng = np.random.default_rng(0)
    y = rng.integers(2 if name == "clicks" else 3, size=40)
    weights = np.float32(0.5 + rng.random(40))
    scores = rng.normal(size=(3 if name == "classes" else 1, 40))
    lists = np.arange(40) // 8
    outcomes = Outcomes(POISSON, np.float32(y[None]), weights, lists)
    weighted = {"sample_weight": weights}
    units = Poisson()
    dispersion = 1
    if name == "clicks":
        objective, units = Objective(outcomes._replace(kernel=LOGISTIC)), Logistic()
        expected = log_loss(y, expit(scores[0]), **weighted)
    elif name == "classes":
        units = Multinomial(3)
        objective = Objective(outcomes._replace(targets=units.all_targets(y)))
        expected = log_loss(y, softmax(scores, axis=0).T, **weighted)
    elif name == "counts":
        objective = Objective(outcomes)
        expected = mean_tweedie_deviance(y, np.exp(scores[0]), power=1, **weighted)
    elif name == "pinball":
        objective, units = Pinball(outcomes, 0.8), SquaredError()
        expected = mean_pinball_loss(y, scores[0], alpha=0.8, **weighted)
    elif name == "tweedie":
        objective = Tweedie(outcomes, 1.3)
        expected = mean_tweedie_deviance(y, np.exp(scores[0]), power=1.3, **weighted)
        means = np.exp(scores[0])
        dispersion = (weights @ means**0.4) / (weights @ means**0.7)
    else:
        objective, units = Listwise(outcomes._replace(weights=weights[lists])), Logistic()
        shares = y.reshape(5, 8) / y.reshape(5, 8).sum(axis=1, keepdims=True)
        entropies = -(shares * np.log(softmax(scores.reshape(5, 8), axis=1))).sum(axis=1)
        expected = np.average(entropies, weights=weights[:5])
    mean_loss = objective.losses(scores).sum() / objective.total_weight
    assert objective.reported(mean_loss, units) == pytest.approx(expected, rel=1e-5)

    derivatives = np.empty((len(scores), 2, 40), np.float32)
    objective.differentiate(np.float32(scores), derivatives)
    step = 1e-5 * rng.normal(size=scores.shape)
    change = objective.losses(scores - step).sum() - objective.losses(scores).sum()
    assert change == pytest.approx(dispersion * (derivatives[:, 0] * step).sum(), rel=2e-3)


@pytest.mark.parametrize(
    "place",
    [
        "members",
        "cell_starts",
        "trees/inputs",
        "trees/children",
        "trees/roots",
        "trees/outputs",
        "views/slots",
        "views/binned_numbers",
    ],
)
def test_a_forged_index_is_refused(place):
    X = np.random.default_rng(0).normal(size=(1000, 2))
    X[:, 0] = np.sign(X[:, 0])
    model = CTRBoostClassifier(
        LRClassifier(max_iter=2), max_crosses=0, max_trees=20, cv=3, random_state=0
    )
    document = model.fit(X, X.prod(axis=1) > 0).state_.later.to_document(True)
    array = document if place.startswith("views") else document["corrections"][0]
    for key in place.split("/"):
        array = array[key]
    array.flat[-1] = 30_000
    with pytest.raises(ValueError, match="inconsistent"):
        Ensemble.from_document(document, model.encoder_.encoding_, 1)
