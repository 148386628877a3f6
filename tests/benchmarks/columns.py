"""Scoring one row, and what a second thread adds to encoding."""

import numpy as np
from catboost import CatBoostClassifier
from harness import main, race, versus
from real_data import click_task, for_trees
from sklearn.preprocessing import OneHotEncoder

from skctr import CTRBoostClassifier, FieldEncoder, FMClassifier
from skctr._encoding.encoding import Encoding
from skctr.datasets import make_click_log


def one_row():
    X, y = make_click_log(20_000, shape="criteo", random_state=0)
    ids = list(X.columns[13:])
    peer = CatBoostClassifier(
        100, thread_count=1, cat_features=ids, verbose=0, allow_writing_files=False
    )
    model, frame = FMClassifier(max_iter=2, random_state=0).fit(X, y), X[:1]
    peer.fit(X, y)
    for form, row in ("frame", frame), ("dict", frame.iloc[0].to_dict()):
        # Single calls in turn leave each side with cold caches; a busy server has warm ones.
        for n_calls in 1, 50:
            seconds, theirs = race(
                lambda row=row, n=n_calls: [model.predict_proba(row) for _ in range(n)],
                lambda n=n_calls: [peer.predict_proba(frame, thread_count=1) for _ in range(n)],
                repeats=500 // n_calls,
            )
            job = f"FM predict_proba, one row as a {form}, {n_calls} at a turn"
            yield versus(job, seconds / n_calls, "CatBoost, on a frame", theirs / n_calls)


def one_row_of_a_log():
    """KuaiRand's rows have a time, a date as text and tags. Each call gets the next test row."""
    X, y, X_test, _ = click_task("kuairand")
    prepared, ids = for_trees("kuairand", X)
    peer = CatBoostClassifier(
        300, thread_count=1, cat_features=ids, verbose=0, allow_writing_files=False
    ).fit(prepared, y)
    records = X_test[:2000].to_dict("records")
    lists = for_trees("kuairand", X_test[:2000])[0].to_numpy().tolist()
    for kind in FMClassifier, CTRBoostClassifier:
        model = kind(random_state=0).fit(X, y)
        model.predict_proba(X_test[-1:])  # compiles
        seconds, theirs = race(
            lambda model=model: [model.predict_proba(row) for row in records],
            lambda: [peer.predict_proba(row, thread_count=1) for row in lists],
            repeats=1,
        )
        job = f"{kind.__name__} predict_proba, one raw dict"
        yield versus(job, seconds / len(records), "CatBoost, on a list", theirs / len(lists))


def threads():
    X, y = make_click_log(500_000, shape="criteo", random_state=0)
    params, matrix = (
        FieldEncoder().get_params(),
        OneHotEncoder(dtype=np.float32).fit_transform(X.iloc[:, 13:]),
    )

    def fit(X, n_threads):
        encoding = Encoding.plan(params, X, y, n_classes=2, n_threads=n_threads)
        encoding.update(X, y, n_classes=2, n_threads=n_threads)
        return encoding

    for form, rows in ("a frame", X), ("a sparse matrix", matrix):
        encoding = fit(rows, 1)
        jobs = {
            "fit": lambda n_threads, rows=rows: fit(rows, n_threads),
            "prediction": lambda n_threads, rows=rows, own=encoding: own.encode(
                rows, n_threads=n_threads
            ),
        }
        for name, job in jobs.items():
            two, one = race(lambda job=job: job(2), lambda job=job: job(1))
            yield versus(f"Encoding {form} for {name}, two threads", two, "one thread", one)


if __name__ == "__main__":
    main(one_row, one_row_of_a_log, threads)
