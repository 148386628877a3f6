import os
import pickle
import signal

import dask.array
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from distributed.diagnostics.plugin import SchedulerPlugin
from numpy.testing import assert_array_equal
from sklearn.base import clone
from support import CLASSIFIERS, loss, over, quick, small

from skctr import DeepFMClassifier, FMClassifier, FMRanker, FMRegressor, LRClassifier
from skctr.dask import DaskEstimator
from skctr.datasets import make_click_log

pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def partitioned(X, y):
    """Return partitions that are sorted by time, one of them empty."""
    frame = X.assign(click=y)
    parts = [
        frame[: len(X) // 6],
        frame[:0],
        frame[len(X) // 6 : len(X) // 2],
        frame[len(X) // 2 :],
    ]
    return dd.from_delayed([dask.delayed(part, traverse=False) for part in parts], frame[:0])


@over(CLASSIFIERS)
def test_two_workers_match_one_machine(kind, client):
    X, y = make_click_log(90_000, random_state=0)
    X, y, X_test, y_test = X[X.index % 3 > 0], y[X.index % 3 > 0], X[::3], y[::3]
    gaps = []
    for seed in range(3 if kind is DeepFMClassifier else 1):  # its loss varies by 0.003 with that
        alone = small(kind, max_iter=10, random_state=seed).fit(X, y)
        together = DaskEstimator(alone, client).fit(partitioned(X, y), "click").estimator_
        gaps.append(loss(together, X_test, y_test) - loss(alone, X_test, y_test))
    assert np.mean(gaps) < 0.003
    assert set(together.encoder_.get_feature_names_out()) == set(
        alone.encoder_.get_feature_names_out()
    )


def test_predictions_are_lazy_and_the_model_is_ordinary(client, split_log):
    X, y, _, _ = split_log
    frame = partitioned(X, np.array(["no", "yes", "maybe"])[y + (X["position"] == 1)])
    model = DaskEstimator(quick(FMClassifier, class_weight="balanced")).fit(
        frame.drop(columns="click"), frame["click"]
    )
    for method in ("predict", "predict_proba", "decision_function"):
        lazy = getattr(model, method)(frame.drop(columns="click"))
        assert isinstance(lazy, dask.array.Array)
        assert_array_equal(lazy.compute(), getattr(model.estimator_, method)(X))
    assert model.estimator_.class_weight == "balanced"
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.estimator_.predict(X))
    assert clone(DaskEstimator(FMClassifier(), client)).client is client


def test_a_weighted_regression(client):
    frame = dd.from_pandas(
        pd.DataFrame({"ad": ["a", "a"] * 50, "y": [100.0, 0.0] * 50, "n": [30, 970] * 50}), 3
    )
    assert DaskEstimator(small(FMRegressor, max_iter=10)).fit(frame, "y", "n").predict(
        frame
    ).compute() == pytest.approx(3, abs=0.3)


class Watcher(SchedulerPlugin):
    """Notes where blocks are learned, and can kill a worker that has just been given one."""

    def __init__(self, doomed=None):
        self.doomed, self.running, self.most_at_once, self.n_started = doomed, set(), 0, 0

    def transition(self, key, start, finish, *args, **kwargs):
        if str(key).startswith("learn"):
            self.running = self.running | {key} if finish == "processing" else self.running - {key}
            self.most_at_once = max(self.most_at_once, len(self.running))
            self.n_started += finish == "processing"
            if self.doomed and self.n_started == 20:
                os.kill(self.doomed, signal.SIGKILL)
                self.doomed = None


def test_workers_learn_at_once_and_losing_one_costs_no_rows(client, split_log):
    X, y, _, _ = split_log
    results = []
    for doomed in None, min(client.run(os.getpid).values()):
        client.cluster.scheduler.add_plugin(watcher := Watcher(doomed), name="watcher")
        results.append(
            DaskEstimator(quick(LRClassifier)).fit(partitioned(X, y), "click").estimator_.coef_
        )
        client.cluster.scheduler.remove_plugin("watcher")
        assert watcher.most_at_once == 2
        assert watcher.doomed is None
    client.wait_for_workers(2)
    assert_array_equal(*results)


def test_refusals(client, log):
    frame = partitioned(*log)
    for model, X, y, message in [
        (FMRanker(), frame, "click", "classifiers and regressors"),
        (LRClassifier(solver="lbfgs"), frame, "click", "batch solver"),
        (LRClassifier(), log[0], log[1], "must be a Dask DataFrame"),
        (LRClassifier(), frame, log[1], "partitioned like X"),
        (LRClassifier(), frame[frame["click"] > 1], "click", "no rows"),
        (LRClassifier(), frame.assign(price=np.inf), "click", "'price'"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            DaskEstimator(model).fit(X, y)
