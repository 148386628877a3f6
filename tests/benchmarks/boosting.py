"""CTRBoost's costs: python tests/benchmarks/boosting.py [rows columns threads one_row kuairand]"""

import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
from harness import main, race, timed, versus
from real_data import click_task, for_trees
from scipy.special import expit
from sklearn.metrics import log_loss

from skctr import CTRBoostClassifier, save
from skctr.export import to_onnx

N_TEST = 100_000
MOST_ROWS = int(os.environ.get("SKCTR_MOST_ROWS", 10_000_000))


def three_way_log(n_rows, n_columns):
    """Return long-tailed ids and numbers, clicks and their chances. Three columns act together."""
    rng, sizes = np.random.default_rng(0), (50_000, 300, 100, 24)
    ids = [(size * rng.random(n_rows) ** 3).astype(np.int32) for size in sizes]
    odds = sum(0.4 * rng.normal(size=size)[own] for size, own in zip(sizes, ids, strict=True)) - 1.5
    odds += rng.normal(size=sizes[1:])[tuple(ids[1:])]
    columns = {f"id{at}": pd.Categorical(own) for at, own in enumerate(ids)}
    for at in range(len(ids), n_columns):
        columns[f"x{at}"] = own = rng.normal(size=n_rows).astype(np.float32)
        if at % 2:
            columns[f"x{at}"] = pd.Categorical(rng.integers(5 * at, size=n_rows))
        elif at % 10 == 0:
            odds += 0.3 * np.sin(2 * own)
    return pd.DataFrame(columns), rng.random(n_rows) < expit(odds), expit(odds)


def warm_up():
    X, y, _ = three_way_log(3000, 12)
    CTRBoostClassifier(max_trees=20).fit(X, y).predict_proba(X)


def measure(n_rows, n_columns):
    warm_up()
    X, y, chances = three_way_log(n_rows + N_TEST, n_columns)
    start = time.process_time()
    model = CTRBoostClassifier(random_state=0).fit(X[:n_rows], y[:n_rows])
    seconds, X, y = time.process_time() - start, X[n_rows:], y[n_rows:]
    return {
        "rows": n_rows,
        "columns": n_columns,
        "seconds": seconds,
        "microseconds a row": 1e6 * seconds / n_rows,
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "loss": log_loss(y, model.predict_proba(X)),
        "first stage's": log_loss(y, model.estimator_.predict_proba(X)),
        "least possible": log_loss(y, chances[n_rows:]),
    }


def in_new_process(*shape):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *shape).result()


def rows():
    for n_rows in MOST_ROWS // 100, MOST_ROWS // 10, MOST_ROWS:
        yield in_new_process(n_rows, 4)


def columns():
    for n_columns in 20, 200:
        yield in_new_process(100_000, n_columns)


def threads():
    warm_up()
    for name in "criteo", "frappe", "airline", "kuairand":
        X, y, _, _ = click_task(name)
        one, two = (
            timed(partial(CTRBoostClassifier(n_jobs=n, random_state=0).fit, X, y))[0]
            for n in (1, 2)
        )
        yield versus(f"{name}, two threads", two, "one thread", one)


def one_row():
    """CatBoost has its default thousand trees, but few rows, which only makes it quicker."""
    from catboost import CatBoostClassifier

    X, y, X_test, _ = click_task("amazon")
    ours, (own, ids) = CTRBoostClassifier(random_state=0).fit(X, y), for_trees("amazon", X[:3000])
    theirs = CatBoostClassifier(
        cat_features=ids, verbose=0, allow_writing_files=False, thread_count=1
    )
    theirs.fit(own, y[:3000])
    row, its_row = X_test[:1], for_trees("amazon", X_test[:1])[0]
    for form, given, its in (
        ("frame", row, its_row),
        ("dict or list", row.iloc[0].to_dict(), its_row.iloc[0].tolist()),
    ):
        times = race(
            lambda given=given: ours.predict_proba(given),
            lambda its=its: theirs.predict_proba(its, thread_count=1),
            repeats=500,
        )
        yield versus(f"one row as a {form}", times[0], "CatBoost", times[1])


def kuairand():
    """A fit on all the rows, and a fit on the first half with ten updates."""
    warm_up()
    X, y, X_test, y_test = click_task("kuairand")
    model = CTRBoostClassifier(random_state=0)

    def measured(job, seconds):
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "model.skctr")
            save(model, path, training_state=False)
            n_bytes = os.path.getsize(path)
        return {
            "job": job,
            "seconds": seconds,
            "loss": log_loss(y_test, model.predict_proba(X_test)),
            "serving MB": n_bytes / 1e6,
            "ONNX MB": to_onnx(model).ByteSize() / 1e6,
        }

    yield measured("all the rows", timed(partial(model.fit, X, y))[0])
    half = len(y) // 2
    yield measured("the first half", timed(partial(model.fit, X[:half], y[:half]))[0])
    chunks = np.array_split(np.arange(half, len(y)), 10)
    seconds = [timed(partial(model.partial_fit, X.iloc[rows], y[rows]))[0] for rows in chunks]
    yield measured("and ten updates, each", np.mean(seconds))


if __name__ == "__main__":
    main(rows, columns, threads, one_row, kuairand)
