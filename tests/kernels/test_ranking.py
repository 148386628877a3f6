"""The rankers' training kernel, against losses written from `predict` and their differences."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from skctr import DSSMRanker, FFMRanker, FMRanker
from skctr._fitting.arguments import Given
from skctr._kernels.factors.optimisers import DECAYS, FACTOR_SUM, LINEAR_SUM, SUMS
from skctr._support.threads import ThreadPool

pytestmark = pytest.mark.bounds

QUERIES = pd.DataFrame({"user": list("abcd"), "tags": [["x"], ["x", "y"], ["y", "z"], []]})
DOCUMENTS = pd.DataFrame({"item": list("pqrst"), "words": [["u", "v"], ["u"], [], ["v"], ["w"]]})
X = QUERIES.merge(DOCUMENTS, how="cross")
CLICKS = np.array([[1, 0, 0, 1, 0], [0, 1, 0, 0, 0], [1, 1, 0, 0, 1], [0, 0, 1, 0, 0]])


def expected_loss(model, labelled):
    is_dssm = isinstance(model, DSSMRanker)
    scores = model.predict(X).reshape(CLICKS.shape) * (model.gamma if is_dssm else 1)
    if is_dssm or model.loss == "softmax":
        softmax = (CLICKS * (logsumexp(scores, axis=1, keepdims=True) - scores)).sum()
        return softmax * (1 + (is_dssm and labelled))  # in the list, and in the catalogue
    margins = (scores[:, :, None] - scores[:, None])[CLICKS[:, :, None] > CLICKS[:, None]]
    costs = np.maximum(1 - margins, 0) if model.loss == "hinge" else np.logaddexp(0, -margins)
    return costs.sum() / 4


@pytest.mark.parametrize(
    ("model", "labelled"),
    [
        (FMRanker(n_factors=6), False),
        (FMRanker(n_factors=150, loss="hinge"), True),
        (FFMRanker(n_factors=3), False),
        (FFMRanker(n_factors=40, loss="log_loss"), True),
        (DSSMRanker(n_factors=6, gamma=3), True),
        (DSSMRanker(n_factors=6, gamma=3, hidden_layer_sizes=(5,)), False),
        (
            DSSMRanker(
                n_factors=6, gamma=3, hidden_layer_sizes=(5, 4), residual=False, shared=False
            ),
            False,
        ),
    ],
    ids=str,
)
def test_a_step_follows_the_gradient(model, labelled):
    rng = np.random.default_rng(0)
    data = (X, CLICKS.ravel()) if labelled else (X[CLICKS.ravel() > 0], None)
    model.set_params(query=["user", "tags"], max_iter=1, random_state=0).fit(*data)
    given = Given(*data)
    spec = model._specification_for(given.y, model.state_, holds_out=False)
    _, problem = spec.prepare(given, spec.read(given, model.state_), None, model.state_, rng)
    task, pairs = problem.task, problem.pairs
    solver = replace(model._solver(model.state_), batch_size=9)
    trainer, _ = solver._trainer(replace(task, catalogue=None), pairs)
    for tower in task.models:
        table = tower.table
        table.vectors[:] = rng.normal(0, 0.6 / table.n_factors**0.5, table.vectors.shape)
        table.records[:, DECAYS], table.records[:, SUMS] = 0, 1e-9
        for layers in tower.dense_terms:
            layers.parameters *= 1 + rng.random(len(layers.parameters), np.float32) * 3

    def slope(array, at):
        losses, kept = [], array[at]
        for change in 0.004, -0.004, 0:
            array[at] = kept + change
            losses += [expected_loss(model, labelled)] if change else []
        return (losses[0] - losses[1]) / 0.008

    table, names = task.models[-1].table, list(model.encoder_.get_feature_names_out())
    features = [
        names.index(name) for name in ("item=p", "words=u", "tags=y")[: 4 - len(task.models)]
    ]
    places = [(at, vector, 1) for at in features for vector in range(table.n_vectors)]
    by_factors = np.reshape([slope(table.vectors, at) for at in places], (len(features), -1))
    by_weights = np.array([slope(table.weights, at) for at in features])
    loss, before = expected_loss(model, labelled), table.copy()
    steps = replace(solver._steps(task, pairs), linear_rate=0.1, factor_rate=0.1)
    assert trainer.run(trainer.units, steps, ThreadPool(1)) == pytest.approx(loss, 1e-4)

    # AdaGrad's sums hold the size of a gradient, and its step holds the direction.
    signs = np.sign(before.weights - table.weights)[features]
    assert_allclose(signs * table.records[features, LINEAR_SUM] ** 0.5, by_weights, atol=5e-3)
    moves = (before.vectors - table.vectors)[features]
    squares = table.records[features, FACTOR_SUM] * table.n_factors * max(table.n_vectors - 1, 1)
    moves *= np.sqrt(squares / (moves**2).sum(axis=(1, 2)))[:, None, None]
    assert_allclose(moves[..., 1], by_factors, atol=5e-3)
    assert np.abs(by_factors).max() > 0.02
