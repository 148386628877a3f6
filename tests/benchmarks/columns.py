"""Encoding each kind of column, one row, sparse input, and what a second thread adds."""

import time

import numpy as np
import pandas as pd
import pyarrow as pa
from catboost import CatBoostClassifier
from harness import main, race, versus
from sklearn.preprocessing import OneHotEncoder

from skctr import FieldEncoder, FMClassifier
from skctr._encoding.encoding import Encoding
from skctr.datasets import make_click_log

N_ROWS = 1_000_000


def _columns(rng):
    prices = rng.lognormal(8, 1, N_ROWS)
    times = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(10**7, size=N_ROWS), "s")
    tags = (5000 ** rng.random((N_ROWS, 4))).astype(int)
    words = np.array(["".join(rng.choice(list("aeioubdklmnrst"), 6)) for _ in range(20_000)])
    yield "ids", np.char.add("u", tags[:, 0].astype(str))
    yield "floats", prices
    yield "$1,234.50", [f"${price:,.2f}" for price in prices]
    yield "datetime64", times
    yield "Unix seconds", times.as_unit("s").astype("int64")
    yield "ISO 8601 text", times.astype(str)
    yield "31/01/2024 13:05:09", times.strftime("%d/%m/%Y %H:%M:%S")
    yield "lists of 4", tags.tolist()
    yield "t1|t2|t3|t4", [f"t{a}|t{b}|t{c}|t{d}" for a, b, c, d in tags.tolist()]
    chosen = words[(20_000 ** rng.random((N_ROWS, 5))).astype(int) - 1]
    yield "texts of 5 words", list(map(" ".join, chosen.tolist()))
    vectors = rng.standard_normal((N_ROWS, 32), np.float32)
    yield "32 floats, numpy cells", list(vectors)
    yield (
        "32 floats, Arrow",
        pd.arrays.ArrowExtensionArray(pa.FixedSizeListArray.from_arrays(vectors.ravel(), 32)),
    )


def kinds():
    rng = np.random.default_rng(0)
    y = rng.random(N_ROWS) < 0.2
    for name, cells in _columns(rng):
        X = pd.DataFrame({"c": cells})
        FieldEncoder().fit_transform(X[:3000])  # compile
        start, encoder = time.process_time(), FieldEncoder()
        encoder.fit_transform(X, y)
        fitted = time.process_time()
        encoder.transform(X)
        seconds = {"fit_transform": fitted - start, "transform": time.process_time() - fitted}
        yield {"column": name, "kind": encoder.kinds_["c"], **seconds}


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
    main(kinds, one_row, threads)
