import numpy as np
import pandas as pd
import pytest
from lockstep import run_in_lockstep
from numpy.testing import assert_allclose, assert_array_equal
from support import loss, quick

from skctr import (
    DCNClassifier,
    FieldEncoder,
    FMClassifier,
    FMRegressor,
    LRClassifier,
    WideDeepRegressor,
)
from skctr._kernels.rows import Rows
from skctr._training.parallel_trainer import ParallelTrainer, with_copies
from skctr.datasets import make_click_log


@pytest.fixture(scope="module")
def sorted_log():
    """Encoded training rows in the order of their labels, and test rows."""
    X, y = make_click_log(100_000, random_state=0)
    X = FieldEncoder().fit(X[::5], y[::5]).transform(X)
    test = np.arange(len(y)) % 5 == 1
    order = np.flatnonzero(~test)[np.argsort(y[~test], kind="stable")]
    return X[order], y[order], X[test], y[test]


@pytest.mark.parametrize("in_lockstep", [False, True])
@pytest.mark.parametrize(
    ("model", "lag"),
    [
        (quick(FMClassifier, max_iter=4), 0.002),
        (quick(LRClassifier, solver="ftrl"), 0.002),
        (quick(DCNClassifier, max_iter=3), 0.004),  # its copies of the layers start more slowly
    ],
    ids=["FM", "FTRL", "DCN"],
)
def test_sixteen_threads_learn_as_well_as_one(model, lag, in_lockstep, sorted_log, monkeypatch):
    X, y, X_test, y_test = sorted_log
    if in_lockstep:
        monkeypatch.setattr(ParallelTrainer, "run_part", run_in_lockstep)
    one, many = (loss(model.set_params(n_jobs=n).fit(X, y), X_test, y_test) for n in (1, 16))
    assert many < one + lag


def test_a_few_ids_with_exact_products_do_not_overshoot(monkeypatch):
    rng = np.random.default_rng(0)
    users, items = rng.integers(12, size=100_000), rng.integers(20, size=100_000)
    y = (rng.normal(size=(12, 4))[users] * rng.normal(size=(20, 4))[items]).sum(axis=1)
    X = pd.DataFrame({"user": users, "item": items}).astype("category")
    monkeypatch.setattr(ParallelTrainer, "run_part", run_in_lockstep)
    assert quick(FMRegressor, alpha=1e-6, n_jobs=16).fit(X, y).score(X, y) > 0.999


@pytest.mark.parametrize("n_jobs", [2, 5])
def test_the_threads_copies_of_a_network_learn_what_only_its_layers_can(n_jobs):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (40_000, 3)), columns=["a", "b", "c"])
    model = WideDeepRegressor(crosses=None, batch_norm=True, max_iter=12, n_jobs=n_jobs)
    assert model.fit(X, y := X.prod(axis=1)).score(X, y) > 0.9


def test_each_row_points_at_the_copies_of_one_thread():
    rng, n_rows = np.random.default_rng(0), 30_000
    features = np.column_stack([rng.integers(2, size=n_rows), 2 + np.arange(n_rows)]).astype("u4")
    fields = (np.arange(n_rows + 2) > 1).astype(np.uint32)
    given = Rows(2 * np.arange(n_rows + 1), features.ravel(), None, fields)
    rows, frequent = with_copies(given, 3)
    copies, rare = rows.features.reshape(-1, 2).T
    assert sorted(frequent.features) == [0, 1, n_rows + 2]  # the last stands for the bias
    assert_array_equal(rare, features[:, 1])
    assert_array_equal(rows.fields[rows.features], fields[given.features])
    pairs, counts = np.unique([copies, features[:, 0]], axis=1, return_counts=True)
    assert len(set(pairs[0])) == 6
    assert_allclose(counts, n_rows / 6, rtol=0.05)
