"""Every call on every form of input, to find the path that is out of line."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from harness import main, race

import skctr
from skctr import inspection, metrics

SIZES = 1, 1000, 1_000_000
FAMILIES = ["LR", "FM", "FFM", "WideDeep", "DeepFM", "DCN"]


def _times(label, call, sizes=SIZES):
    """Time `call(n)()`, in milliseconds."""
    return {"call": label} | {
        f"{n:,} rows": 1000 * race(call(n), repeats=3 if n < 10**5 else 1)[0] for n in sizes
    }


def _model(family, **params):
    return getattr(skctr, f"{family}Classifier")(
        max_iter=1, early_stopping=False, random_state=0, **params
    )


def _bound(function, *arrays):
    return lambda n: lambda parts=[array[:n] for array in arrays]: function(*parts)


def inputs():
    X, y = skctr.datasets.make_click_log(SIZES[-1], random_state=0)
    dense = X[["ad", "position", "age", "price"]].to_numpy()
    forms = {
        "pandas": X,
        "objects": X.astype(object),
        "polars": pl.from_pandas(X),
        "dense": dense,
        "sparse": skctr.FieldEncoder().fit_transform(X, y),
    }
    for form, rows in forms.items():
        model = _model("FM")
        yield _times(f"FM fit, {form}", _bound(model.fit, rows, y), SIZES[1:])
        yield _times(f"FM predict_proba, {form}", _bound(model.predict_proba, rows))
        yield _times(f"FM partial_fit, {form}", _bound(model.partial_fit, rows, y))


def calls():
    X, y = skctr.datasets.make_click_log(SIZES[-1], random_state=0)
    X = pl.from_pandas(X)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model"
        for family in FAMILIES:
            model = _model(family)
            yield _times(f"{family} fit", _bound(model.fit, X, y), SIZES[1:])
            yield _times(f"{family} predict_proba", _bound(model.predict_proba, X))
            yield _times(
                f"{family} explain", _bound(lambda rows, m=model: inspection.explain(m, rows), X)
            )
            yield _times(f"{family} partial_fit", _bound(model.partial_fit, X, y))
            yield _times(
                f"{family} save and load",
                lambda _, m=model: lambda: (skctr.save(m, path), skctr.load(path)),
                SIZES[-1:],
            )
        model = skctr.CTRBoostClassifier(random_state=0)
        yield _times("CTRBoost default fit", _bound(model.fit, X, y), SIZES[1:])
        yield _times("CTRBoost predict_proba", _bound(model.predict_proba, X))
        yield _times("CTRBoost explain", _bound(partial(inspection.explain, model), X), SIZES[:2])
    pairs, users, ads = X[["user", "ad"]], X["user"], X["ad"].unique()
    for kind in skctr.FMRanker, skctr.FFMRanker, skctr.DSSMRanker:
        model, name = kind(max_iter=1, early_stopping=False, random_state=0), kind.__name__
        yield _times(f"{name} fit", _bound(model.fit, pairs))
        yield _times(f"{name} predict", _bound(model.predict, pairs))
        yield _times(
            f"{name} top_k of 1,000", _bound(lambda rows, m=model: m.top_k(rows, ads), users)
        )
        yield _times(f"{name} partial_fit", _bound(model.partial_fit, pairs))
    for kind in skctr.FieldEncoder, skctr.StatisticsEncoder, skctr.TreeLeafEncoder:
        encoder = kind()
        yield _times(
            f"{kind.__name__} fit_transform", _bound(encoder.fit_transform, X, y), SIZES[1:]
        )
        yield _times(f"{kind.__name__} transform", _bound(encoder.transform, X))
    chances = np.random.default_rng(0).random(len(y))
    for metric in (
        metrics.ndcg,
        metrics.mean_reciprocal_rank,
        metrics.recall_at_k,
        metrics.group_auc,
    ):
        yield _times(metric.__name__, _bound(metric, y, chances, users), SIZES[1:])
    for metric in metrics.normalized_entropy, metrics.calibration_ratio:
        yield _times(metric.__name__, _bound(metric, y, chances), SIZES[1:])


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
    main(inputs, calls, shapes)
