"""Every call on every form of input, to find the path that is out of line.

The times are milliseconds of processor time. SKCTR_ROWS sets the size of the large input.
"""

import os
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from harness import main, race

import skctr
from skctr import inspection, metrics
from skctr.export import to_onnx

LARGE = int(os.environ.get("SKCTR_ROWS", 200_000))
SIZES = 1, 1000, LARGE
FAMILIES = ["LR", "FM", "FFM", "WideDeep", "DeepFM", "DCN"]

warnings.filterwarnings("ignore", "Almost no value recurs")


def _milliseconds(call):
    """Return the best of some calls. A slow one is made only once, and so must be compiled."""
    times = []
    while len(times) < 20 and sum(times) < 0.05:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return 1000 * min(times)


def _times(label, function, *arrays, sizes=SIZES):
    """Time a function of the first rows of some arrays. One row of a frame is passed as a dict."""
    row = {"call": label}
    for n_rows in sizes:
        parts = [array[:n_rows] for array in arrays]
        if n_rows == 1 and isinstance(parts[0], pd.DataFrame):
            parts[0] = parts[0].to_dict("records")[0]
        if n_rows < LARGE:
            function(*parts)  # compiles
        row[f"{n_rows:,} rows"] = _milliseconds(partial(function, *parts))
    return row


def _model(family, **params):
    return getattr(skctr, f"{family}Classifier")(
        max_iter=1, early_stopping=False, random_state=0, **params
    )


def _stored(name, model):
    """Time what does not depend on the rows."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model"
        row = {"model": name, "save": _milliseconds(partial(skctr.save, model, path))}
        row["load"] = _milliseconds(partial(skctr.load, path))
        row["megabytes"] = path.stat().st_size / 1e6
    to_onnx(model)  # imports onnx
    return row | {"to_onnx": _milliseconds(partial(to_onnx, model))}


def _click_log():
    return skctr.datasets.make_click_log(LARGE, random_state=0)


def inputs():
    X, y = _click_log()
    forms = {
        "pandas": X,
        "objects": X.astype(object),
        "polars": pl.from_pandas(X),
        "dense": X[["ad", "position", "age", "price"]].to_numpy(),
        "sparse": skctr.FieldEncoder().fit_transform(X, y),
    }
    for form, rows in forms.items():
        model = _model("FM")
        yield _times(f"FM fit, {form}", model.fit, rows, y, sizes=SIZES[1:])
        yield _times(f"FM predict_proba, {form}", model.predict_proba, rows)
        yield _times(f"FM partial_fit, {form}", model.partial_fit, rows, y)


def _columns(rng):
    """Yield the name of each kind of column, a frame of it, and what `kinds=` must say."""
    ids = rng.permutation(10**6)[(5000 ** rng.random((LARGE, 20))).astype(int)]
    times = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(10**7, size=LARGE), "s")
    prices = rng.lognormal(8, 1, LARGE)
    words = np.array(["".join(rng.choice(list("aeioubdklmnrst"), 6)) for _ in range(5000)])
    single = {
        "ids": np.char.add("u", ids[:, 0].astype(str)),
        "categories": pd.Categorical(ids[:, 0]),
        "integers as objects": ids[:, 0].astype(object),
        "floats": prices,
        "$1,234.50": [f"${price:,.2f}" for price in prices],
        "13:05:09": times.strftime("%H:%M:%S"),
        "datetime64": times,
        "zoned times": times.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        "Unix seconds": times.as_unit("s").astype("int64"),
        "ISO 8601 text": times.astype(str),
        "31/01/2024 13:05:09": times.strftime("%d/%m/%Y %H:%M:%S"),
        "lists of 4": ids[:, :4].tolist(),
        "t1|t2|t3|t4": [f"t{a}|t{b}|t{c}|t{d}" for a, b, c, d in ids[:, :4].tolist()],
        "weighted lists of 4": [dict.fromkeys(items, 0.5) for items in ids[:, :4].tolist()],
        "texts of 5 words": list(map(" ".join, words[ids[:, :5] % len(words)].tolist())),
        "vectors of 32": list(rng.standard_normal((LARGE, 32), np.float32)),
    }
    for name, cells in single.items():
        yield name, pd.DataFrame({"c": cells}), None
    yield "8 one-hot columns", pd.get_dummies(ids[:, 0] % 8).add_prefix("c"), None
    yield "sequences of 20", pd.DataFrame({"c": ids.tolist()}), {"c": "sequence"}
    yield "an id in such a sequence", pd.DataFrame({"id": ids[:, -1], "c": ids.tolist()}), None


def kinds():
    """One row is a new one at each call, so nothing is remembered of it unless it recurs."""
    rng = np.random.default_rng(0)
    y = rng.random(LARGE) < 0.2
    for name, X, stated in _columns(rng):
        encoder = skctr.FieldEncoder(kinds=stated)
        encoder.fit(X[:3000], y[:3000]).transform(X[:1])  # compiles
        row = {"column": name, "fit": _milliseconds(partial(encoder.fit, X, y))}
        encode = encoder.encoding_.encode
        row["encode"] = _milliseconds(partial(encode, X))
        row["encode 1,000 rows"] = _milliseconds(partial(encode, X[:1000]))
        records = iter(X[:20].to_dict("records"))
        row["encode a dict"] = _milliseconds(lambda e=encode, rows=records: e(next(rows)))
        yield row


def _scoring(name, model, X):
    yield _times(f"{name} predict", model.predict, X)
    context = X[["user", "time"]].iloc[0].to_dict()
    score = partial(model.score_candidates, context)
    yield _times(f"{name} score_candidates", score, X.drop(columns=list(context)), sizes=SIZES[1:])
    yield _times(f"{name} explain", partial(inspection.explain, model), X, sizes=SIZES[:2])


def classifiers():
    X, y = _click_log()
    for family in FAMILIES:
        model = _model(family)
        yield _times(f"{family} fit of one epoch", model.fit, X, y, sizes=SIZES[1:])
        yield from _scoring(family, model, X)
        if family in FAMILIES[:3]:
            with_stds = partial(model.decision_function, return_std=True)
            yield _times(f"{family} return_std", with_stds, X)
        yield _times(f"{family} partial_fit", model.partial_fit, X, y)
    model = skctr.CTRBoostClassifier(random_state=0)
    yield _times("CTRBoost default fit", model.fit, X, y, sizes=SIZES[1:])
    yield from _scoring("CTRBoost", model, X)
    yield _times("CTRBoost partial_fit", model.partial_fit, X, y)


def rankers():
    X, y = _click_log()
    pairs = X[["user", "ad"]]
    for kind in skctr.FMRanker, skctr.FFMRanker, skctr.DSSMRanker:
        name = kind.__name__
        model = kind(max_iter=1, early_stopping=False, random_state=0)
        yield _times(f"{name} fit of one epoch", model.fit, pairs, sizes=SIZES[1:])
        yield _times(f"{name} predict", model.predict, pairs)
        top_k = partial(model.top_k, documents=X["ad"].unique())
        yield _times(f"{name} top_k", top_k, X["user"])
        yield _times(f"{name} explain", partial(inspection.explain, model), pairs, sizes=SIZES[:2])
        yield _times(f"{name} partial_fit", model.partial_fit, pairs)
    shown = X.assign(request=np.arange(LARGE) // 10)
    model = skctr.CTRBoostRanker("request", random_state=0)
    yield _times("CTRBoostRanker default fit", model.fit, shown, y, sizes=SIZES[1:])
    yield from _scoring("CTRBoostRanker", model, shown)


def files():
    """A model's file and graph, after 3,000 rows of many classes or all the rows of two."""
    X, y = _click_log()
    for family in FAMILIES:
        yield _stored(family, _model(family).fit(X, y))
    yield _stored("CTRBoost", skctr.CTRBoostClassifier(random_state=0).fit(X, y))
    for kind in skctr.FMRanker, skctr.DSSMRanker:
        yield _stored(kind.__name__, kind(max_iter=1, random_state=0).fit(X[["user", "ad"]]))
    for n_classes in 5, 50:
        for family in "LR", "FM", "DeepFM":
            model = _model(family).fit(X[:3000], X["ad"][:3000] % n_classes)
            yield _stored(f"{family}, {n_classes} classes", model)


def transformers():
    X, y = _click_log()
    encoders = skctr.FieldEncoder(), skctr.StatisticsEncoder(), skctr.TreeLeafEncoder()
    for encoder in *encoders, skctr.HistoryEncoder(item="ad"):
        name = type(encoder).__name__
        yield _times(f"{name} fit_transform", encoder.fit_transform, X, y, sizes=SIZES[1:])
        yield _times(f"{name} transform", encoder.transform, X)
        if hasattr(encoder, "partial_fit"):
            yield _times(f"{name} partial_fit", encoder.partial_fit, X, y)
    chances = np.random.default_rng(0).random(LARGE)
    by_query = metrics.ndcg, metrics.mean_reciprocal_rank, metrics.recall_at_k, metrics.group_auc
    for metric in by_query:
        yield _times(metric.__name__, metric, y, chances, X["user"], sizes=SIZES[1:])
    for metric in metrics.normalized_entropy, metrics.calibration_ratio:
        yield _times(metric.__name__, metric, y, chances, sizes=SIZES[1:])


def shapes():
    """Nanoseconds a cell, or a list item, to fit one epoch from a raw frame."""
    rng, n = np.random.default_rng(0), 50_000

    def ids(width):
        return pd.DataFrame((1000 ** rng.random((n, width))).astype(int)).astype("category")

    lists = pl.DataFrame(
        {"history": rng.integers(5000, size=(n, 100)), "ad": rng.integers(500, size=n).astype(str)}
    )
    cases = [
        ("3 fields", ids(3), 3, 2, {}),
        ("200 fields", ids(200), 200, 2, {}),
        ("5 classes", ids(20), 20, 5, {}),
    ]
    cases += [(f"n_factors={k}", ids(20), 20, 2, {"n_factors": k}) for k in (5, 10, 64)]
    cases += [
        ("lists of 100", lists, 101, 2, {}),
        ("a vector of 384", pl.DataFrame({"vector": rng.random((n, 384), np.float32)}), 384, 2, {}),
        ("30 real values", rng.normal(size=(n, 30)), 30, 2, {}),
    ]
    for label, X, width, n_classes, params in cases:
        row, y = {"shape": label}, rng.integers(n_classes, size=n)
        for family in FAMILIES[bool(params) :]:
            model = _model(family, **params).fit(X[:500], y[:500])
            row[family] = (
                race(lambda m=model, X=X, y=y: m.fit(X, y), repeats=1)[0] / n / width * 1e9
            )
        yield row


if __name__ == "__main__":
    main(inputs, kinds, classifiers, rankers, files, transformers, shapes)
