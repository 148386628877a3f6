"""Streams, growth with rows and ids, and Dask."""

import resource
import tracemalloc
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from harness import main, race, timed, timing_epochs, versus
from sklearn.base import clone
from sklearn.metrics import log_loss

from skctr import DeepFMClassifier, FFMClassifier, FieldEncoder, FMClassifier, LRClassifier
from skctr._training.merging import Merger
from skctr.dask import DaskEstimator
from skctr.datasets import make_click_log

KINDS = LRClassifier, FMClassifier, FFMClassifier, DeepFMClassifier
CHUNK = 100_000


def criteo_like(n_rows):
    X, y = make_click_log(n_rows + CHUNK, shape="criteo", random_state=0)
    return (
        X[:n_rows],
        y[:n_rows],
        lambda model: log_loss(y[n_rows:], model.predict_proba(X[n_rows:])),
    )


def one_pass():
    X, y, loss = criteo_like(500_000)

    def stream(model):
        for start in range(0, len(y), CHUNK):
            model.partial_fit(X[start : start + CHUNK], y[start : start + CHUNK])
        return model

    for kind in KINDS:
        whole, streamed = kind(max_iter=1, early_stopping=False, random_state=0), []
        seconds, theirs = race(
            lambda k=kind, s=streamed: s.append(stream(k(random_state=0))),
            lambda w=whole: w.fit(X, y),
            repeats=2,
        )
        yield versus(
            f"{kind.__name__} streamed",
            seconds,
            "one epoch in memory",
            theirs,
            loss=loss(streamed[0]),
            their_loss=loss(whole),
        )


def long_stream():
    """Twenty million rows, whose users keep changing. Run it alone, as it reads the peak memory."""
    rng, model = (
        np.random.default_rng(0),
        FMClassifier(encoder=FieldEncoder(max_features=500_000), half_life=2e6),
    )
    X, y = make_click_log(CHUNK, shape="criteo", random_state=0)
    spent = 0.0
    for chunk in range(1, 201):
        X["user"] = pd.Categorical(20_000 * chunk + rng.integers(40_000, size=CHUNK))
        spent += timed(lambda: model.partial_fit(X, y))[0]
        if chunk % 40 == 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            yield {
                "rows": chunk * CHUNK,
                "peak MB": peak,
                "features": len(model.fields_),
                "rows a second": 40 * CHUNK / spent,
            }
            spent = 0.0


def growth():
    def cost(n_rows, n_ids):
        rng = np.random.default_rng(0)
        X = pd.DataFrame(
            {
                "user": rng.permutation(n_rows) % n_ids,
                "ad": rng.integers(1000, size=n_rows),
                "site": rng.integers(50, size=n_rows),
            }
        )
        y, encoder = rng.random(n_rows) < 0.2, FieldEncoder(numeric="ids", min_count=1)
        model = FMClassifier(max_iter=2, encoder=encoder, random_state=0)
        (seconds,) = race(lambda: model.fit(X, y), repeats=2)
        tracemalloc.start()
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([seconds, peak])

    middle = cost(10**7, 10**6)
    for step, ratios in (
        ("1M to 10M rows", middle / cost(10**6, 10**6)),
        ("1M to 10M ids", cost(10**7, 10**7) / middle),
    ):
        yield {"step": step, "time": ratios[0], "memory": ratios[1]}


class Run(NamedTuple):
    model: object
    seconds: float
    epoch_seconds: float
    bytes_moved: float  # of weights, by one worker in one round


def _on_cluster(n_workers, models, X, y):
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            memory_limit=0,
        ) as cluster,
        Client(cluster),
    ):
        frame, merge = dd.from_pandas(X.assign(click=y), 8).persist(), Merger.merge
        for model in models:
            moved = []

            def counting(merger, bias, records, factors, changes, moved=moved):
                for change in changes:
                    sent = len(change.features) * (records[0].nbytes + factors[0].nbytes + 4)
                    moved.append(sent + sum(part.nbytes for part in change))
                merge(merger, bias, records, factors, changes)

            few = dd.from_pandas(X[:4000].assign(click=y[:4000]), 8)
            DaskEstimator(clone(model).set_params(max_iter=1)).fit(few, "click")  # compiles
            with patch.object(Merger, "merge", counting), timing_epochs() as spent:
                seconds, fitted = timed(partial(DaskEstimator(model).fit, frame, "click"))
            fitted = fitted.estimator_
            yield Run(fitted, seconds, spent[0] / fitted.n_iter_, np.mean(moved))


def workers():
    X, y, loss = criteo_like(1_200_000)
    models = [kind(max_iter=2, random_state=0) for kind in (FMClassifier, FFMClassifier)]
    for one, two in zip(*(list(_on_cluster(n, models, X, y)) for n in (1, 2)), strict=True):
        yield versus(
            f"{type(two.model).__name__} on two workers",
            two.seconds,
            "one worker",
            one.seconds,
            epoch=two.epoch_seconds,
            their_epoch=one.epoch_seconds,
            loss=loss(two.model),
            their_loss=loss(one.model),
            megabytes=two.bytes_moved / 1e6,
        )


def eight_workers():
    """Nothing is timed, so the workers may outnumber the cores."""
    X, y = make_click_log(90_000, random_state=0)
    X, y, X_test, y_test = X[X.index % 3 > 0], y[X.index % 3 > 0], X[::3], y[::3]
    models = [kind(max_iter=16, random_state=0) for kind in KINDS]
    for model, (together, *_) in zip(models, _on_cluster(8, models, X, y), strict=True):
        loss, their_loss = (
            log_loss(y_test, own.predict_proba(X_test)) for own in (together, model.fit(X, y))
        )
        yield {"model": type(model).__name__, "eight workers": loss, "one machine": their_loss}


if __name__ == "__main__":
    main(long_stream, one_pass, growth, workers, eight_workers)
