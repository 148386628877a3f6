"""The dense terms against numpy and finite differences, and their training."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss

from skctr import (
    DCNClassifier,
    DCNRegressor,
    DeepFMClassifier,
    DeepFMRegressor,
    WideDeepClassifier,
    WideDeepRegressor,
)
from skctr._kernels.factors.optimisers import DECAYS
from skctr._kernels.factors.sweep import Targets
from skctr._kernels.losses import SQUARED
from skctr._kernels.networks.layers import DenseOptimiser, differentiate_layers, update_layers
from skctr._kernels.networks.products import multiply
from skctr._kernels.rows import UNWEIGHTED
from skctr._models.cross_network import CrossNetwork
from skctr._models.layers import training_tape
from skctr._models.mlp import MLP
from skctr._support.threads import ThreadPool
from skctr._training.row_trainer import RowTrainer
from skctr._training.steps import DenseSteps, Steps

pytestmark = pytest.mark.bounds
SMALL = {"hidden_layer_sizes": (20, 8), "max_iter": 2, "random_state": 0}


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


def tape_of(inputs):
    tape = training_tape(*inputs.shape)
    tape.values[:, : inputs.shape[1]] = inputs
    return tape


def training_outputs(term, layers, inputs):
    term.kernels[0](layers, tape_of(inputs), (0, len(inputs)), 5)
    return layers.tape.values[:, term.layout.outputs]


def assert_term_gradients(term, n_inputs, n_outputs, dropout=0):
    rng, layers = np.random.default_rng(0), term.training_kernel(13, dropout)
    inputs, deltas = (rng.normal(size=(13, n)).astype(np.float32) for n in (n_inputs, n_outputs))

    def cost():
        return (training_outputs(term, layers, inputs) * deltas).sum(dtype=float)

    cost()
    tape = tape_of(inputs)
    layers.tape.deltas[:, term.layout.outputs] = deltas
    term.kernels[1](layers, tape, (0, 13))
    differentiate_layers(layers, tape, 13, 0, 1)
    assert_gradient(cost, term.parameters, layers.gradients)
    assert_gradient(cost, inputs, tape.deltas[:, :n_inputs])


def random_mlp(sizes, activation="relu", batch_norm=False):
    rng = np.random.default_rng(0)
    mlp = MLP.create(sizes, activation, batch_norm, np.ones(sizes[0], bool), rng)
    for layer, size in zip(mlp.layers(mlp.parameters), sizes[1:], strict=True):
        layer.bias[:size], layer.gain[:size] = rng.normal([[0], [1]], 0.3, (2, size))
    return mlp


@pytest.mark.parametrize("seed", range(20))
def test_products(seed):
    rng = np.random.default_rng(seed)
    n_rows, depth, width = rng.integers(1, [30, 300, 12]) * [1, 1, 16]
    shapes = (n_rows, depth), (depth, width), (n_rows, width)
    left, right, out = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    left, add = np.asfortranarray(left) if seed % 2 else left, seed % 3 == 0
    expected = left.astype(float) @ right + add * out
    arrays = left, right, out
    matrices = [(array.ctypes.data, *(n // 4 for n in array.strides)) for array in arrays]
    multiply(*matrices, (n_rows, depth, width), add)
    assert_allclose(out, expected, atol=1e-4)


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_mlp_follows_its_formula(activation, batch_norm):
    mlp, rng = random_mlp([6, 40, 5, 3], activation, batch_norm), np.random.default_rng(1)
    mlp.statistics[:] = rng.uniform(0.5, 2, mlp.statistics.shape)
    inputs = rng.normal(size=(21, 6)) * np.geomspace(0.01, 30, 21)[:, None]
    *hidden, last = mlp.layers(mlp.parameters)
    values = inputs
    for layer, (mean, variance) in zip(hidden, mlp.by_layer(mlp.statistics), strict=False):
        values = values @ layer.weights
        if batch_norm:
            values = layer.gain * (values - mean) / np.sqrt(variance + 1e-5)
        values += layer.bias
        values = np.tanh(values) if activation == "tanh" else np.maximum(values, 0)
    outputs = mlp.predict(inputs)
    assert_allclose(outputs, (values @ last.weights + last.bias)[:, :3], rtol=1e-5, atol=1e-5)
    assert_array_equal(outputs[3:4], mlp.predict(inputs[3:4]))


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_mlp_gradients(activation, batch_norm, dropout):
    assert_term_gradients(random_mlp([6, 20, 5, 3], activation, batch_norm), 6, 3, dropout)


def random_cross_network(width, n_layers, rank):
    rng = np.random.default_rng(0)
    network = CrossNetwork.create(width, n_layers, rank, rng)
    for layer in network.stored_layers():
        layer["weights"] /= 2
        layer["bias"][:] = rng.normal(0, 0.3, len(layer["bias"]))
    return network


@pytest.mark.parametrize("n_layers", [1, 3])
@pytest.mark.parametrize("rank", [None, 5])
def test_cross_network(rank, n_layers):
    network = random_cross_network(20, n_layers, rank)
    *layers, last = network.stored_layers()
    x = first = np.random.default_rng(1).normal(size=(11, 20))
    for at in range(n_layers):
        matrix, bias = layers[at]["weights"], layers[at]["bias"]
        if rank:
            down, up = layers[2 * at : 2 * at + 2]
            matrix, bias = (
                down["weights"] @ up["weights"],
                down["bias"] @ up["weights"] + up["bias"],
            )
        x = first * (x @ matrix + bias) + x
    outputs = network.predict(first)
    assert_allclose(outputs, x @ last["weights"] + last["bias"], atol=1e-4)
    shares = network.attribute(first[1:], first[:1])
    assert_allclose(shares.sum(axis=1), (outputs[1:] - outputs[0])[:, 0], atol=1e-4)
    assert_term_gradients(network, 20, 1)


def test_dropout_keeps_the_mean():
    mlp = random_mlp([4, 32, 1])
    outputs = training_outputs(mlp, mlp.training_kernel(20_000, 0.3), np.ones((20_000, 4)))
    assert outputs.std() > 0.1
    assert outputs.mean() == pytest.approx(mlp.predict(np.ones((1, 4)))[0, 0], abs=0.02)


def test_adam_follows_its_formula():
    mlp, rng = random_mlp([6, 20, 1]), np.random.default_rng(0)
    layers, expected, mean, square = mlp.training_kernel(1, 0), mlp.parameters.astype(float), 0, 0
    for step in range(1, 5):
        layers.gradients[:] = gradient = rng.normal(size=len(expected))
        for part in range(3):
            update_layers(layers, DenseOptimiser(0.01, adam=True), step - 1, part, 3)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        expected -= 0.01 * mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.999**step))
    assert_allclose(mlp.parameters, expected, atol=1e-5)
    assert_array_equal(layers.transposed, mlp.layout.transposed(mlp.parameters))


@pytest.mark.parametrize("kind", [DeepFMRegressor, WideDeepRegressor, DCNRegressor])
def test_the_table_gets_the_whole_scores_gradient(kind, log):
    """One row with a list and binned numbers. DeepFM's table has two sources of gradient."""
    X, y = log
    state = kind(15, activation="tanh", alpha=0.0, **SMALL).fit(X, y).state_
    model, rate = state.models[0], 1e-3
    model.table.records[:, DECAYS] = 0
    rows = state.encoding.encode(X[X["interests"].str.len() > 2][:1])
    target, moved = model.raw_scores(rows) - np.float32(1), model.copy()
    trainer = RowTrainer(moved, rows, Targets(SQUARED, target, UNWEIGHTED), None)
    steps = Steps(rate, rate, adaptive=False, dense=DenseSteps(1, 0.0))
    assert trainer.run(np.arange(1), steps, ThreadPool(1)) == pytest.approx(0.5, rel=1e-4)

    def cost():
        return float(model.raw_scores(rows)[0] - target[0]) ** 2 / 2

    for name in "vectors", "weights":
        before, after = getattr(model.table, name), getattr(moved.table, name)
        assert_gradient(cost, before, (before - after) / rate, 0.05)


def test_frequent_features_do_not_overshoot_in_a_batch():
    """Twenty columns that all say the same would each follow hundreds of stale gradients."""
    rng = np.random.default_rng(0)
    side = rng.integers(2, size=8000)
    X, y = np.tile(side[:, None], 20).astype(str), side + rng.normal(0, 0.1, 8000)
    model = DeepFMRegressor(alpha=1e-6, early_stopping=False, max_iter=2, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.85


@pytest.mark.parametrize("kind", [WideDeepClassifier, DCNClassifier])
def test_the_layers_do_not_memorise_a_small_table_of_noise(kind):
    rng = np.random.default_rng(0)
    X, y = rng.lognormal(size=(1150, 13)), rng.random(1150) < 0.25
    model = kind(random_state=0).fit(X[:150], y[:150])
    constant = log_loss(y[150:], np.full(1000, y[:150].mean()))
    assert log_loss(y[150:], model.predict_proba(X[150:])) < constant + 0.02


@pytest.mark.parametrize("kind", [WideDeepClassifier, DeepFMClassifier, DCNClassifier])
def test_a_small_table_still_teaches_three_columns_together(kind):
    bits = np.random.default_rng(0).integers(2, size=(600, 3))
    X, y = np.array(["no", "yes"])[bits], bits.sum(axis=1) % 2
    params = {"crosses": None} if kind is WideDeepClassifier else {}
    assert kind(random_state=0, **params).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("seed", range(3))
def test_rates_with_very_uneven_views_do_not_throw_the_first_batches(seed):
    rng = np.random.default_rng(seed)
    ids, views = rng.integers(10, size=(3000, 6)), np.ceil(rng.lognormal(3, 2, 3000))
    rates = expit(rng.normal(0, 0.4, (10, 6))[ids, np.arange(6)].sum(axis=1) - 2)
    X, y = np.char.add("v", ids.astype(str)), rng.binomial(views.astype(int), rates) / views
    model = DeepFMRegressor(loss="log_loss", max_iter=8, random_state=0).fit(X, y, views)
    assert model.score(X, rates) > 0.9
