"""Encoding, reading, serving, searching and starting up, each beside its peer."""

import os
import subprocess
import sys
import tempfile

import numpy as np
from catboost import CatBoostClassifier
from harness import main, race, versus
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

from skctr import DSSMRanker, FFMClassifier, FieldEncoder, FMClassifier, WordHasher
from skctr.datasets import make_click_log
from skctr.io import dump_libffm, load_libffm


def encoding():
    X, y = make_click_log(500_000, shape="criteo", random_state=0)
    for name, strings in (
        ("Arrow", X.iloc[:, 13:].astype("string[pyarrow]")),
        ("object", X.iloc[:, 13:].astype(object)),
    ):
        seconds, theirs = race(
            lambda s=strings: FieldEncoder().fit_transform(s),
            lambda s=strings: OneHotEncoder().fit_transform(s),
            repeats=2,
        )
        yield versus(f"Encoding 26 {name} string columns", seconds, "OneHotEncoder", theirs)
    rng = np.random.default_rng(0)
    words = np.array(
        [
            "".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), rng.integers(3, 9)))
            for _ in range(20_000)
        ]
    )
    titles = [
        " ".join(row).title() for row in words[(20_000 ** rng.random((53_000, 12))).astype(int) - 1]
    ]
    peer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    seconds, theirs = race(
        lambda: WordHasher().transform(titles), lambda: peer.fit_transform(titles)
    )
    yield versus("Word hashing", seconds, "TfidfVectorizer", theirs)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "rows")
        dump_libffm(FieldEncoder().fit_transform(X[:100_000]), y[:100_000], path)
        seconds, theirs = race(lambda: load_libffm(path), lambda: load_svmlight_file(path))
    yield versus("Reading libsvm", seconds, "load_svmlight_file", theirs)


def serving():
    X, y = make_click_log(50_000, shape="criteo", random_state=0)
    peer = CatBoostClassifier(
        100, thread_count=1, cat_features=list(X.columns[13:]), verbose=0, allow_writing_files=False
    ).fit(X, y)
    models = [kind(max_iter=2, random_state=0).fit(X, y) for kind in (FMClassifier, FFMClassifier)]
    rows = X[:500]
    seconds, theirs = race(
        lambda: models[0].predict_proba(rows),
        lambda: peer.predict_proba(rows, thread_count=1),
        repeats=200,
    )
    yield versus("FM predict_proba, 500 raw rows", seconds, "CatBoost", theirs)
    own = list(X.columns[-8:])
    context, candidates = X.drop(columns=own).iloc[0].to_dict(), X[own][:500]
    for model in models:
        seconds, theirs = race(
            lambda m=model: m.score_candidates(context, candidates),
            lambda m=model: m.predict_proba(rows),
            repeats=200,
        )
        yield versus(
            f"{type(model).__name__}, 500 candidates of 8 columns", seconds, "predict_proba", theirs
        )


def search():
    X, _ = make_click_log(20_000, random_state=0)
    model = DSSMRanker(n_factors=256, max_iter=1, random_state=0).fit(X[["user", "ad"]])
    queries = X["user"].unique()[:2000].tolist()
    left = model.embed_queries(queries)
    catalogue = np.random.default_rng(0).standard_normal((100_000, left.shape[1]), np.float32)
    out = np.empty((len(queries), len(catalogue)), np.float32)
    for k in 10, 100:
        seconds, theirs = race(
            lambda k=k: model.top_k(queries, catalogue, k),
            lambda: np.matmul(left, catalogue.T, out=out),
        )
        yield versus(f"top_k, k={k}", seconds, "the bare product", theirs)


_FIRST_FIT = """
import time
start = time.perf_counter()
import skctr
imported = time.perf_counter()
X, y = skctr.datasets.make_click_log(1000, random_state=0)
made = time.perf_counter()
skctr.{}.fit(X, y).predict(X)
print(imported - start, time.perf_counter() - made)
"""


def start_up():
    names = [f"{family}Classifier()" for family in ("LR", "FFM", "DCN", "CTRBoost")]
    for model in *names, "DSSMRanker('user')":
        with tempfile.TemporaryDirectory() as cache:
            command, env = (
                [sys.executable, "-c", _FIRST_FIT.format(model)],
                {**os.environ, "NUMBA_CACHE_DIR": cache},
            )
            (_, cold), (importing, warm) = (
                map(float, subprocess.check_output(command, env=env).split()) for _ in range(2)
            )
        yield {"model": model, "import": importing, "cold fit": cold, "warm fit": warm}


if __name__ == "__main__":
    main(encoding, serving, search, start_up)
