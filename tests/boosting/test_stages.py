import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

from skctr import CTRBoostClassifier, FieldEncoder, LRClassifier
from skctr._boosting.ensemble import Ensemble
from skctr._boosting.statistics import Cells, Folds
from skctr._boosting.trees import Booster, TreeInputs, TreeSettings
from skctr._constants import LEAF_PENALTY
from skctr._data.log import Log
from skctr._encoding.cross_search import CrossSearch, Labels
from skctr._kernels.losses import LOGISTIC, POISSON, SQUARED, apply_loss
from skctr._support.threads import ThreadPool


def test_a_gain_is_the_ratio_of_marginal_likelihoods():
    rng = np.random.default_rng(0)
    a, b = rng.integers(5, size=(2, 600))
    labels, start = Labels.of(0.5 * rng.normal(size=(5, 5))[a, b] + rng.normal(size=600))
    (cross, *_), y = (
        CrossSearch([a, b], [0, 1], labels, start, ThreadPool(1)).run(1),
        labels.targets,
    )
    shared = np.equal.outer(5 * a + b, 5 * a + b) / cross.precision
    with_cross, without = (
        multivariate_normal(cov=np.eye(600) + own).logpdf(y) for own in (shared, 0)
    )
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
    cells, blocks = Cells.of([a, b]), Folds(Log(None, y), folds, in_blocks=True)
    others = np.equal.outer(5 * a + b, 5 * a + b) & np.not_equal.outer(folds, folds)
    means = blocks.means(cells, y, weights, 2, 0.5).by_row
    assert_allclose(means, others @ ((y - 0.5) * weights) / (others @ weights + 2), atol=1e-6)
    assert_array_equal(blocks.counts(cells).by_row, others.sum(axis=1))
    changed = blocks.means(cells, np.where(folds == 2, 1e9, y), weights, 2, 0.5).by_row
    assert_array_equal(changed[folds == 2], means[folds == 2])


@pytest.mark.parametrize("loss", [LOGISTIC, SQUARED, POISSON])
def test_a_tree_takes_the_best_splits_and_a_newton_step(loss):
    rng = np.random.default_rng(0)
    X, start = rng.integers(6, size=(4, 2000)).astype(np.float32), rng.normal(size=2000) / 3
    y, weights = np.float32((X[1] > 2) * (1 + (X[3] > 0)) / 2), np.float32(rng.random(2000))
    inputs = TreeInputs(*X.shape)
    for place, column in enumerate(X):
        inputs.set(place, column)
    booster = Booster(inputs, Labels(loss, y, weights), start, TreeSettings(0.5, 2), rng)
    booster.grow(1)
    trees = booster.trees(1)
    assert trees.features.tolist() == [[1, 3]] and np.floor(trees.thresholds).tolist() == [[2, 0]]
    leaves, (_, g, h) = (X[1] > 2) + 2 * (X[3] > 0), apply_loss(loss, start, y, weights)
    expected = -0.5 * np.bincount(leaves, g) / (np.bincount(leaves, h) + LEAF_PENALTY)
    assert_allclose(trees.values[0], expected, atol=1e-3)
    trees.add_to(start, X)
    assert_allclose(start, booster.scores, atol=1e-6)


@pytest.mark.parametrize(
    "place", ["members", "cell_starts", "trees/inputs", "views/slots", "views/binned_numbers"]
)
def test_a_forged_index_is_refused(place):
    X = np.random.default_rng(0).normal(size=(1000, 2))
    X[:, 0] = np.sign(X[:, 0])
    model = CTRBoostClassifier(
        LRClassifier(max_iter=2), max_crosses=0, max_trees=20, cv=3, random_state=0
    )
    document = model.fit(X, X.prod(axis=1) > 0).state_.later.to_document()
    array = document if place.startswith("views") else document["corrections"][0]
    for key in place.split("/"):
        array = array[key]
    array.flat[-1] = 30_000
    with pytest.raises(ValueError, match="inconsistent"):
        Ensemble.from_document(document, model.encoder_.encoding_, 1)
