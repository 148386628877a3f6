"""Streams, growth with rows and ids, threads, Dask and cold starts."""

import os
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from itertools import pairwise
from pathlib import Path
from threading import current_thread, main_thread
from unittest.mock import patch

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait
from harness import main, race, timed, versus
from sklearn.base import clone
from sklearn.metrics import log_loss
from tornado.iostream import IOStream

import skctr
from skctr import DeepFMClassifier, FFMClassifier, FieldEncoder, FMClassifier, LRClassifier
from skctr._data.dataset import MemoryDataset
from skctr._support.threads import ThreadPool
from skctr._training.parallel_trainer import ParallelTrainer
from skctr.dask import DaskEstimator
from skctr.datasets import make_click_log

sys.path.append(str(Path(__file__).parent.parent))
from lockstep import run_in_lockstep, workers_in_lockstep

KINDS = LRClassifier, FMClassifier, FFMClassifier, DeepFMClassifier
CHUNK = 100_000
COLD_JOBS = {
    "The README's example": "FFMClassifier().fit(X[:8000], y[:8000]).predict_proba(X[8000:])",
    "FM at three widths": "[FMClassifier(n_factors=k).fit(X, y).predict(X) for k in (4, 8, 16)]",
    "FFM at three widths": "[FFMClassifier(n_factors=k).fit(X, y).predict(X) for k in (4, 8, 16)]",
}
COLD_PROGRAM = """
import time
from skctr import FFMClassifier, FMClassifier, datasets
X, y = datasets.make_click_log(10_000, random_state=0)
times = [time.process_time()]
for _ in range(2):
    {}
    times.append(time.process_time())
print(2 * times[1] - times[0] - times[2])
"""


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


def two_threads():
    """A whole default fit from a raw frame, and a prediction."""
    X, y, loss = criteo_like(500_000)
    for kind in KINDS:
        two, one = (kind(n_jobs=n, random_state=0) for n in (2, 1))
        clone(two).fit(X[:20_000], y[:20_000])  # compiles
        times = race(partial(two.fit, X, y), partial(one.fit, X, y), repeats=2)
        more = {"epochs": two.n_iter_, "their_epochs": one.n_iter_}
        more |= {"loss": loss(two), "their_loss": loss(one)}
        yield versus(
            f"{kind.__name__} fit on two threads", times[0], "one thread", times[1], **more
        )
        times = race(partial(two.predict_proba, X), partial(one.predict_proba, X), repeats=2)
        yield versus(f"{kind.__name__} prediction", times[0], "one thread", times[1])


def serial_share():
    """The share of a default fit's processor time that the calling thread spends alone.

    It does not see the moments in which threads wait for each other to release Python's lock.
    """
    X, y, _ = criteo_like(1_000_000)
    run, shared = ThreadPool.map, []

    def timed_run(pool, function, tasks):
        tasks = list(tasks)
        if min(pool.size, len(tasks)) < 2 or current_thread() is not main_thread():
            return run(pool, function, tasks)
        start, n_earlier = time.thread_time(), len(shared)
        results = run(pool, function, tasks)
        shared[n_earlier:] = [time.thread_time() - start]  # in place of any runs inside this one
        return results

    for name in [name for name in skctr.__all__ if name.endswith("Classifier")]:
        model = getattr(skctr, name)(random_state=0)
        model.set_params(n_jobs=2).fit(X[:20_000], y[:20_000])  # compiles
        shared.clear()
        with patch.object(ThreadPool, "map", timed_run):
            own, total = time.thread_time(), time.process_time()
            model.fit(X, y)
            own, total = time.thread_time() - own, time.process_time() - total
        yield {
            "model": name,
            "processor seconds": total,
            "serial share": (own - sum(shared)) / total,
        }


def sixteen_threads():
    """Two epochs. In lockstep, every batch is as stale as it would be on sixteen cores."""
    X, y, loss = criteo_like(2_000_000)
    for kind in KINDS[:3]:
        one, many = (kind(max_iter=2, n_jobs=n, random_state=0) for n in (1, 16))
        row = {"model": kind.__name__, "one": loss(one.fit(X, y)), "sixteen": loss(many.fit(X, y))}
        with patch.object(ParallelTrainer, "run_part", run_in_lockstep):
            yield row | {"in lockstep": loss(many.fit(X, y))}


def _on_cluster(n_workers, X, y, warmed=()):
    """Yield the client of a new cluster, and the frame in its memory. `warmed` models fit first."""
    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        few = dd.from_pandas(X[:8000].assign(click=y[:8000]), 8)
        for kind in warmed:
            DaskEstimator(kind(max_iter=4)).fit(few, "click")
            client.run(_load_encoder, X[:3000], y[:3000])
        ends = np.linspace(0, len(y), 9).astype(int)
        parts = [X[start:end].assign(click=y[start:end]) for start, end in pairwise(ends)]
        frame = dd.from_delayed(client.scatter(parts), parts[0][:0]).persist()
        wait(frame)
        yield client, frame


def _load_encoder(X, y):
    FieldEncoder().fit_transform(X, y)


def workers():
    """Whole fits. The client and the scheduler share the cores with the workers."""
    X, y, loss = criteo_like(1_200_000)
    models = [kind(max_iter=n, random_state=0) for kind in KINDS[1:3] for n in (2, "auto")]
    runs = [
        [timed(partial(DaskEstimator(model).fit, frame, "click")) for model in models]
        for n_workers in (2, 1)
        for _, frame in _on_cluster(n_workers, X, y, KINDS[1:3])
    ]
    for model, (seconds, two), (theirs, one) in zip(models, *runs, strict=True):
        more = {"epochs": two.estimator_.n_iter_, "their_epochs": one.estimator_.n_iter_}
        more |= {"loss": loss(two), "their_loss": loss(one)}
        job = f"{type(model).__name__}(max_iter={model.max_iter}) on two workers"
        yield versus(job, seconds, "one worker", theirs, **more)


def _bytes_so_far():
    """Return what this process has sent and received through sockets since its first call."""
    if not hasattr(IOStream, "n_bytes"):
        IOStream.n_bytes = 0

        def counting(method):
            def counted(stream, buffer):
                n_bytes = method(stream, buffer)
                IOStream.n_bytes += n_bytes or 0
                return n_bytes

            return counted

        IOStream.read_from_fd = counting(IOStream.read_from_fd)
        IOStream.write_to_fd = counting(IOStream.write_to_fd)
    return IOStream.n_bytes


def traffic():
    """Megabytes in and out during four epochs. The workers may outnumber the cores."""
    X, y, loss = criteo_like(400_000)
    model = FMClassifier(max_iter=4, n_iter_no_change=9, random_state=0)
    yield {"workers": 0, "loss": loss(clone(model).fit(X, y))}
    for n_workers in 2, 4, 8:
        for client, frame in _on_cluster(n_workers, X, y):
            before = np.array([_bytes_so_far(), *client.run(_bytes_so_far).values()])
            fitted = DaskEstimator(model).fit(frame, "click")
            after = np.array([_bytes_so_far(), *client.run(_bytes_so_far).values()])
            here, *others = (after - before) / 1e6
            yield {
                "workers": n_workers,
                "loss": loss(fitted),
                "client and scheduler": here,
                "busiest worker": max(others),
                "mean worker": np.mean(others),
            }


def eight_workers():
    """Default fits, with the workers acted out in this process."""
    X, y = make_click_log(90_000, random_state=0)
    X, y, X_test, y_test = X[X.index % 3 > 0], y[X.index % 3 > 0], X[::3], y[::3]
    for kind in KINDS:
        model = kind(random_state=0)
        alone = log_loss(y_test, model.fit(X, y).predict_proba(X_test))
        with patch.object(MemoryDataset, "trainer", workers_in_lockstep(8)):
            together = log_loss(y_test, model.fit(X, y).predict_proba(X_test))
        yield {"model": kind.__name__, "eight workers": together, "one machine": alone}


def cold_start():
    """Processor seconds with an empty kernel cache, less those of the same job done again."""
    for job, code in COLD_JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            env = {name: own for name, own in os.environ.items() if "NUMBA" not in name}
            command = [sys.executable, "-c", COLD_PROGRAM.format(code)]
            out = subprocess.check_output(
                command, env=env | {"NUMBA_CACHE_DIR": folder}, cwd=folder
            )
        yield {"job": job, "seconds": float(out)}


if __name__ == "__main__":
    main(
        *(long_stream, one_pass, growth, two_threads, serial_share, sixteen_threads),
        *(workers, traffic, eight_workers, cold_start),
    )
