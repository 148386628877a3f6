"""Small logs and quick models for the tests of CTRBoost."""

import numpy as np
import onnxruntime
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from support import scores

import skctr
from skctr import CTRBoostClassifier, LRClassifier, LRRegressor
from skctr.export import onnx_inputs, to_onnx
from skctr.inspection import explain


def quick(kind=CTRBoostClassifier, **params):
    first = (LRClassifier if kind is CTRBoostClassifier else LRRegressor)(max_iter=4)
    wanted = {"estimator": first, "max_trees": 40, "max_depth": 4, "learning_rate": 0.4, "cv": 3}
    return kind(**wanted | {"random_state": 0} | params)


def three_way(n_rows, seed=0):
    """Return rows, and log odds that no column and no pair of columns says anything about."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(4, size=(n_rows, 5)), columns=list("abcde"))
    X["user"] = rng.integers(500, size=n_rows).astype(str)
    return X, np.where((X["a"] + X["b"] + X["d"]) % 4 < 2, 1.0, -2.0)


def clicks(log_odds, seed=1):
    return (np.random.default_rng(seed).random(len(log_odds)) < expit(log_odds)).astype(int)


def assert_onnx_agrees(model, X):
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    if hasattr(model, "classes_"):
        name, expected = "probabilities", model.predict_proba(X)
    else:
        name, expected = "predictions", model.predict(X)
    (got,) = session.run([name], onnx_inputs(model, X))
    assert_allclose(got, expected, atol=1e-4, rtol=1e-5)


def assert_it_serves(model, X, folder, link=lambda predictions: predictions):
    """Check a model of one score in a serving file, in an explanation and in ONNX."""
    skctr.save(model, folder / "serving", training_state=False)
    loaded = skctr.load(folder / "serving")
    assert_array_equal(scores(loaded, X), scores(model, X))
    assert_allclose(explain(loaded, X).score, link(scores(model, X)), atol=1e-3)
    assert_onnx_agrees(loaded, X)
