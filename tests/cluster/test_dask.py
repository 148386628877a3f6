"""Whole fits on two worker processes."""

import os
import pickle
import platform
import signal
import time

import dask.array
import dask.dataframe as dd
import dependent_logs as logs
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from history_logs import with_histories
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from support import CLASSIFIERS, loss, over, quick, small

import skctr
from skctr import FieldEncoder, FMClassifier, LRClassifier, LRRegressor
from skctr._cluster import splitting, trainer
from skctr._cluster.calls import Cluster
from skctr._cluster.partitions import Partition
from skctr._estimators.supervised import plan_of
from skctr.dask import DaskEstimator


@pytest.fixture(scope="module", autouse=True)
def client():
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def large(monkeypatch):
    """Treat every log as one that is too large for one worker to split."""
    monkeypatch.setattr(splitting, "ONE_WORKER_ROWS", 100)


def of_parts(parts, **options):
    delayed = [dask.delayed(part, traverse=False, pure=False) for part in parts]
    return dd.from_delayed(delayed, parts[0][:0], **options)


def partitioned(frame):
    """Return partitions of unequal sizes, one of them empty."""
    sixth, half = len(frame) // 6, len(frame) // 2
    return of_parts([frame[:sixth], frame[:0], frame[sixth:half], frame[half:]])


def sites(n_rows=4000):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"user": rng.integers(200, size=n_rows)})
    return rows.assign(site=(site := rng.integers(10, size=n_rows)), click=site < 5)


@over(CLASSIFIERS)
def test_two_workers_match_one_machine(kind, split_log, large):
    X, y, X_test, y_test = split_log
    alone = small(kind, max_iter=8).fit(X, y)
    together = DaskEstimator(alone).fit(partitioned(X.assign(click=y)), "click").estimator_
    assert loss(together, X_test, y_test) < loss(alone, X_test, y_test) + 0.004
    ours, theirs = (fitted.encoder_.get_feature_names_out() for fitted in (together, alone))
    assert len(ours) == len(theirs)
    assert all("=~" in name for name in set(ours) ^ set(theirs))  # knots come from a sample
    parts = skctr.inspection.explain(together, X[::10]).by_column[["site", "price", "position"]]
    assert (parts.mean().abs() < 0.15 * parts.std()).all()


def test_predictions_are_lazy_and_the_model_is_ordinary(client, log, tmp_path):
    X, y = log
    labels = np.array(["no", "yes", "maybe"])[y + (X["position"] == 1)]
    frame = partitioned(X.assign(click=labels))
    encoder = FieldEncoder(crosses=[("position", "platform")])
    model = DaskEstimator(quick(FMClassifier, class_weight="balanced", encoder=encoder))
    fitted = model.fit(frame.drop(columns="click"), frame["click"]).estimator_
    for method in ("predict", "predict_proba", "decision_function"):
        lazy = getattr(model, method)(frame)
        assert isinstance(lazy, dask.array.Array)
        assert lazy.numblocks[0] == frame.npartitions
        assert_array_equal(lazy.compute(), getattr(fitted, method)(X))
    assert fitted.class_weight == "balanced"
    names = fitted.encoder_.get_feature_names_out()
    assert sum("position" in name and "platform" in name for name in names) > 15
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), fitted.predict(X))
    skctr.save(fitted.set_params(class_weight=None), tmp_path / "model")
    assert skctr.load(tmp_path / "model").partial_fit(X, labels).n_iter_ == fitted.n_iter_ + 1
    assert clone(DaskEstimator(FMClassifier(), client)).client is client


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda frame: frame,
        lambda frame: frame.sort_values("user").repartition(npartitions=1),
        lambda frame: frame.shuffle("user", npartitions=3, shuffle_method="disk"),
        lambda frame: frame.merge(frame[["user"]].drop_duplicates(), on="user"),
        lambda frame: frame.sort_values("site", npartitions=2),
    ],
    ids=["as read", "sorted", "shuffled", "merged", "sorted by the label"],
)
def test_the_cells_of_a_row_stay_together(rearrange, tmp_path):
    rows = sites()
    dd.from_pandas(rows, 4).to_parquet(tmp_path)
    frame = rearrange(dd.read_parquet(tmp_path))
    for arguments in (frame, "click"), (frame[["user", "site"]], frame["click"]):
        model = DaskEstimator(quick(LRClassifier)).fit(*arguments)
        assert roc_auc_score(rows["click"], model.decision_function(rows)) > 0.999
    assert model.predict(frame[["user", "site"]]).numblocks == (frame.npartitions,)


def test_cells_that_dask_turns_into_text_mean_what_they_did_in_pandas():
    codes = np.random.default_rng(0).integers(3, size=600)
    cells = {
        "flag": [None, False, True],
        "dict": [{"a": 1.0}, {"b": 2.0, "c": 0.5}, {}],
        "tuple": [("a", "b"), ("c",), ()],
        "list": [["a", "b c"], ["c"], None],
        "numbers": [[1, 2], [3], [4, 5, 6]],
        "array": [np.array(["a", "b"]), np.array(["c"]), None],
        "pairs": [[("a", 1.0)], [("b", 2.0), ("c", 0.5)], []],
        "mixed": [7, "seven", None],
        "day": list(pd.date_range("2024-01-01", periods=3).date),
    }
    X = pd.DataFrame({name: [own[code] for code in codes] for name, own in cells.items()})
    frame = dd.from_pandas(X.assign(click=codes == 1), 2)
    model = DaskEstimator(quick(LRClassifier)).fit(frame, "click")
    alone = quick(LRClassifier).fit(X, codes == 1)
    assert sorted(model.estimator_.encoder_.get_feature_names_out()) == sorted(
        alone.encoder_.get_feature_names_out()
    )
    assert_allclose(model.decision_function(frame).compute(), model.decision_function(X), 1e-6)


def test_partitions_may_differ_in_categories_and_dtypes():
    ads, users = np.arange(3000) // 10, 2**60 + np.arange(3000) % 7
    rows = pd.DataFrame({"ad": ads, "user": users, "click": ads > 100})
    parts = [rows[at : at + 1000].astype({"ad": "category"}) for at in (0, 1000, 2000)]
    parts[0] = parts[0].assign(user=np.nan)
    frame = of_parts(parts, verify_meta=False)
    encoder = DaskEstimator(quick(LRClassifier)).fit(frame, "click").estimator_.encoder_
    assert encoder.encoding_.space.kinds == ["ids", "ids"]
    assert {f"user={user}" for user in users} < set(encoder.get_feature_names_out())


def split_on(client, rows, groups=None):
    """Return the rows of each side, with their weights, as the workers split them."""
    spec = plan_of(LRClassifier())[0].with_classes([False, True])
    ends = range(0, len(rows), 1000)
    chunks = [rows[at : at + 1000] for at in ends]
    partitions = [
        Partition(own.drop(columns="click"), own["click"], None, groups and own[groups])
        for own in chunks
    ]
    futures = [client.submit(pickle.loads, pickle.dumps(own)) for own in partitions]
    sizes = np.array(list(map(len, chunks)))
    rng = np.random.default_rng(0)
    with Cluster(client) as cluster:
        split, _ = splitting.split(cluster, futures, sizes, spec, bool(groups), rng)
        parts = client.gather(split)
    rows = pd.concat(
        part.given.X.iloc[part.log.sources].assign(held=part.held, weight=part.log.full_weights)
        for part in parts
    )
    return rows[~rows["held"]], rows[rows["held"]]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it tunes glibc's allocator")
def test_workers_reuse_freed_memory_during_a_fit(client):
    def count_page_faults():
        import resource

        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(20):
            np.ones(2**18)  # 512 pages
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    with Cluster(client):
        assert max(client.run(count_page_faults).values()) < 2000


@pytest.mark.parametrize("step", [1, -1])
def test_the_newest_rows_are_held_out(client, large, step):
    rows = sites().assign(time=pd.date_range("2024", periods=4000, freq="min"))
    rows["click"] = np.random.default_rng(1).random(4000) < 0.5  # or twins would pass for copies
    train, held = split_on(client, rows[::step])
    # Each worker holds out the newest tenth of its own rows, which are spread over all the times.
    assert len(held) in (399, 400)
    assert held["time"].min() > rows["time"].quantile(0.88)
    assert train["time"].max() < rows["time"].quantile(0.92)


def test_groups_are_held_out_whole(client, large):
    train, held = split_on(client, sites(), groups="user")
    assert 300 < len(held) < 500
    assert set(held["user"]).isdisjoint(train["user"])


def test_copies_in_different_partitions_become_one_row(client, large):
    rows = sites(2000).assign(request=np.arange(2000) // 3, slot=np.arange(2000) % 3)
    train, held = split_on(client, pd.concat([rows, rows]))
    assert (len(train) + len(held), set(train["weight"])) == (2000, {2})
    assert 150 < len(held) <= 200


def test_weights_and_offsets(large):
    rng = np.random.default_rng(0)
    ads, views = rng.integers(3, size=3000), rng.integers(1, 100, size=3000)
    rows = pd.DataFrame({"ad": ads.astype(str), "log_views": np.log(views)})
    rows = rows.assign(clicks=rng.poisson(views * 0.1 * 2**ads), weight=1.0)
    spoiled = pd.concat([rows.assign(clicks=0, weight=weight) for weight in (0.0, 1.0)])
    frame = dd.from_pandas(pd.concat([spoiled, rows.assign(weight=3.0)], ignore_index=True), 3)
    model = DaskEstimator(small(LRRegressor, loss="poisson", offset="log_views", max_iter=10))
    rates = model.fit(frame, "clicks", "weight").predict(frame).compute()[:3000] / views
    assert_allclose(rates, 0.75 * 0.1 * 2**ads, rtol=0.1)


def test_scoring_and_a_callback(split_log):
    X, y, _, _ = split_log
    scores = []

    def report(checkpoint):
        scores.append(checkpoint.validation_score)
        return len(scores) == 2

    model = DaskEstimator(small(LRClassifier, scoring="roc_auc"))
    model.fit(partitioned(X[:4000].assign(click=y[:4000])), "click", callback=report)
    assert model.estimator_.history_["validation_score"] == scores
    assert len(scores) == 2
    assert 0.6 < scores[1] < 0.9


def test_refusals(log):
    frame = partitioned(log[0].assign(click=log[1]))
    backwards = frame["click"].map_partitions(lambda part: part[::-1])
    for model, X, y, message in [
        (FieldEncoder(), frame, "click", "classifiers and regressors"),
        (LRClassifier(solver="lbfgs"), frame, "click", "batch solver"),
        (LRClassifier(), log[0], log[1], "must be a Dask DataFrame"),
        (LRClassifier(), frame, log[1], "partitioned like X"),
        (LRClassifier(), frame, backwards, "in the same order"),
        (LRClassifier(), frame, "clicks", "no column named 'clicks'"),
        (LRClassifier(), frame[frame["click"] > 1], "click", "no rows"),
        (LRClassifier(), frame[frame["click"] > 0], "click", "only one class"),
        (LRClassifier(), frame.assign(price=1j), "click", "'price'"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            DaskEstimator(model).fit(X, y)


def test_losing_a_worker_changes_nothing_and_a_fit_leaves_nothing(client, monkeypatch):
    frame, model = partitioned(sites()), DaskEstimator(quick(LRClassifier))
    tasks = client.cluster.scheduler.tasks
    earlier = set(tasks)
    expected = model.fit(frame, "click").estimator_.encoded_coef_
    call, doomed, calls = trainer.Team.call, min(client.run(os.getpid).values()), []

    def call_and_kill(team, method, *arguments):
        calls.append(method)
        if method == "learn" and calls.count("learn") == 11:
            os.kill(doomed, signal.SIGKILL)
        return call(team, method, *arguments)

    monkeypatch.setattr(trainer.Team, "call", call_and_kill)
    assert_array_equal(model.fit(frame, "click").estimator_.encoded_coef_, expected)
    assert calls.count("connect") == 2
    deadline = time.monotonic() + 10
    while set(tasks) - earlier and time.monotonic() < deadline:
        time.sleep(0.1)
    assert set(tasks) <= earlier


@pytest.mark.parametrize("make", [logs.sessions, logs.churn])
def test_tied_rows_in_different_partitions_meet(make, large):
    rng = np.random.default_rng(0)
    case = logs.arranged(make(rng), "shuffled", rng)
    frame = dd.from_pandas(case.train.drop(columns="odds").reset_index(drop=True), 4)
    model = DaskEstimator(small(LRClassifier, max_iter=12)).fit(frame, "y").estimator_
    assert model.validation_["tied_columns"] == ["unit"]
    assert logs.outcome(model, case.new)[0] < 1.05 * logs.yardstick(case, case.new)
    assert case.known is None or logs.outcome(model, case.known)[0] < 0.1


def test_sequences_and_matches_are_found_and_counted_on_the_workers():
    X, y = with_histories(1500, "match")
    X["history"] = X["history"].map(lambda items: "|".join(map(str, items)))
    rows = partitioned(X.assign(click=y))
    model = quick(FMClassifier, encoder=FieldEncoder(kinds={"history": "sequence"}))
    fitted = DaskEstimator(model).fit(rows[list(X)], rows["click"])
    assert fitted.estimator_.encoder_.kinds_["item in history"] == "match"
    new, clicks = with_histories(200, "match", seed=1, first_item=31)
    assert roc_auc_score(clicks, fitted.estimator_.decision_function(new)) > 0.99
