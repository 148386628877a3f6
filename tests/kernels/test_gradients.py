"""The networks' and the rankers' gradients against finite differences."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import over, quick

from skctr import DeepFMRegressor, DSSMRanker, WideDeepRegressor
from skctr._kernels.dense import drop_out
from skctr._kernels.lists import list_loss
from skctr._kernels.losses import HINGE, LOGISTIC, SOFTMAX, SQUARED
from skctr._kernels.optimisers import DECAYS
from skctr._kernels.rows import UNWEIGHTED
from skctr._kernels.sweep import Targets
from skctr._threads import ThreadPool
from skctr._training.network import Network, Pass
from skctr._training.recipe import Recipe
from skctr._training.towers import TowerPass
from skctr._training.trainers import NetworkTrainer

pytestmark = pytest.mark.bounds


def assert_gradient(cost, array, gradient, size=2e-3):
    """Compare along random directions, which covers every coordinate at once."""
    rng, start = np.random.default_rng(1), array.copy()
    pairs = []
    for _ in range(5):
        direction = rng.normal(size=array.shape) + gradient / gradient.std()
        direction /= np.linalg.norm(direction)
        ends = []
        for sign in (1, -1):
            array[:] = start + sign * size * direction
            ends.append(cost())
        pairs.append(((ends[0] - ends[1]) / (2 * size), (gradient * direction).sum()))
    array[:] = start
    assert_allclose(*zip(*pairs, strict=True), rtol=0.02)


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_network(activation, batch_norm, dropout):
    rng = np.random.default_rng(0)
    network = Network.create([6, 20, 5, 3], activation, batch_norm, np.ones(6, bool), rng)
    for layer, size in zip(network.layers(network.parameters), network.sizes[1:], strict=True):
        layer.bias[:size] = rng.normal(0, 0.3, size)
    inputs, slopes = (rng.normal(size=(13, width)).astype(np.float32) for width in (6, 3))
    one_pass = Pass(network, 13, dropout)

    def cost():
        one_pass.inputs(13)[:] = inputs
        return (one_pass.forward(seed=5) * slopes).sum(dtype=float)

    cost()
    by_inputs = one_pass.backward(slopes).copy()
    assert_gradient(cost, network.parameters, one_pass.gradients)
    assert_gradient(cost, inputs, by_inputs)


def test_dropout_keeps_the_mean():
    values = np.ones(100_000, np.float32)
    drop_out(values, 0.3, 1)
    assert (values == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert values.mean() == pytest.approx(1, abs=0.01)


@over([DeepFMRegressor, WideDeepRegressor])
def test_tables_get_the_whole_scores_gradient(kind, log):
    """One row with a list and binned numbers. DeepFM's table has two sources of gradient."""
    X, y = log
    model = quick(kind, activation="tanh", n_factors=5, alpha=0.0).fit(X, y)
    weights, rate = model._heads[0], 1e-3
    weights.records[:, DECAYS] = 0
    rows = model._encode(X[X["interests"].str.len() > 2][:1])
    target = weights.scores(rows) - np.float32(1)
    recipe = replace(Recipe(rate, rate), adaptive=False, batch_size=1, embedding_rate=rate)
    moved = weights.copy()
    NetworkTrainer(
        moved, rows, Targets(SQUARED, target, UNWEIGHTED), recipe, np.random.default_rng(0)
    ).run(np.arange(1), ThreadPool(1))

    def cost():
        return float(weights.scores(rows)[0] - target[0]) ** 2 / 2

    used = np.s_[:, :5]
    assert_gradient(
        cost, weights.factors[used], (weights.factors - moved.factors)[used] / rate, 0.05
    )
    assert_gradient(
        cost, weights.records[:, 0], (weights.records - moved.records)[:, 0] / rate, 0.05
    )


@pytest.mark.parametrize("loss", [SOFTMAX, LOGISTIC, HINGE])
def test_list_losses(loss):
    scores, gains, slopes = (
        np.random.default_rng(0).normal(size=6),
        np.array([0, 2, 0, 1, 1, 0.0]),
        np.zeros(6),
    )
    list_loss(loss, scores, gains, slopes)
    assert_gradient(lambda: list_loss(loss, scores, gains, np.zeros(6)), scores, slopes, 1e-6)


@pytest.mark.parametrize("labels", ["clicks", "graded", "one a query"])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"n_negatives": 4},
        {"hidden_layer_sizes": (7,)},
        {"hidden_layer_sizes": (7, 5), "residual": False, "shared": False},
    ],
    ids=str,
)
def test_towers(params, labels):
    rng = np.random.default_rng(0)
    words = np.array(["red fox", "blue fish", "old saw", "tin cup", "big box", "wet dog"])
    X = pd.DataFrame({"query": rng.choice(words, 24), "title": rng.choice(words, 24)})
    if labels == "one a query":
        X["query"] += [f" {letter}ab" for letter in "abcdefghijklmnopqrstuvwx"]
    y = None if labels == "clicks" else rng.integers(3, size=24)
    model = quick(DSSMRanker, n_factors=6, gamma=3, **params).fit(X, y)
    pairs = model._pairs(model._conform(X), y, None, None)
    trainer, batch = model._trainer(pairs, rng)
    sides = [
        TowerPass(tower, rows, 100, 0)
        for tower, rows in zip(trainer.towers, pairs[:2], strict=True)
    ]

    def differentiate():
        trainer.rng = np.random.default_rng(0)
        return trainer.differentiate(batch, sides, ThreadPool(1))

    by_bags = [own.copy() for own in differentiate()[1]]
    by_layers = [side.layers and side.layers.gradients.copy() for side in sides]
    for weights in model._heads:
        own = [at for at, side in enumerate(sides) if side.tower.weights is weights]
        table = np.zeros_like(weights.factors)
        for at in own:
            rows = sides[at].rows
            for row, gradient in zip(sides[at].order, by_bags[at], strict=True):
                span = slice(*rows.offsets[row : row + 2])
                table[rows.features[span]] += np.outer(rows.full_values[span], gradient)
        assert_gradient(lambda: differentiate()[0], weights.factors[:, :6], table[:, :6], 0.01)
        if weights.network:
            assert_gradient(
                lambda: differentiate()[0],
                weights.network.parameters,
                sum(by_layers[at] for at in own),
                0.01,
            )
