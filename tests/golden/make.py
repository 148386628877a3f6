"""Write a small file of each model and transformer, with its outputs. Run once for a new format.

Format 3 changed only the trees and CTRBoost, so its folder keeps only files that hold those.
The rows are made by arithmetic, so that no release of any library can change them.
"""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import make_pipeline

import skctr

FOLDER, N_SCORED = Path(__file__).parent, 12
AT = np.arange(60)
CLICKS, CLASSES = AT * AT % 7 % 2, np.array(["a", "b", "ç"], object)[AT * AT % 7 % 3]
ROWS = pd.DataFrame(
    {
        "user": ["ann", "bo", "cy", None, "ann", "bo"] * 10,
        "ad": [7, 2**60 + 1, 7, 9, 9] * 12,
        "title": ["Red café table", "blue saw", "你好", ""] * 15,
        "tags": [["a", "b"], [], ["b"]] * 20,
        "price": AT * 0.37 % 5,
        "time": pd.date_range("2025-01-01", periods=60, freq="7h"),
    }
)
MORE_ROWS = ROWS.assign(
    mobile=AT % 4 == 0,
    position=np.where(AT % 11, AT % 5, np.nan),
    age=20 + AT * 1.7 % 31,
    history=[{f"h{at % 4}": at / 3, "h9": 20.0} for at in AT],
    red=AT % 3 == 0,
    green=AT % 3 == 1,
)
ALL_ROWS = MORE_ROWS.assign(
    income=[f"${1000 + at * 37.3:,.2f}" if at % 7 else "?" for at in AT],
    day=[f"{13 + at % 15}/{1 + at % 12:02}/2024" for at in AT],
    genres=["x|y", "y", "z|x|y", "z"] * 15,
    picture=[np.sin([at, 2 * at, 3 * at]) if at % 9 else None for at in AT],
)
HISTORY_ROWS = ROWS.assign(seen=[[0] * (at % 4) + [7, 9, 11, 7, 5][at % 4 :] for at in AT])
MATRIX = sparse.csr_matrix(
    np.outer(AT + 3, np.arange(1, 13)) % 13 // 9 * (1 + AT % 4 * 25)[:, None]
)
# Pairs of columns do not explain these clicks, so that CTRBoost keeps crosses and trees.
LONG = np.arange(1500) * 7919 % 1499
LONG_ROWS = pd.DataFrame({"site": LONG % 4, "ad": LONG // 4 % 4, "slot": LONG // 16 % 3}).astype(
    str
)
LONG_ROWS = LONG_ROWS.assign(price=LONG * 0.37 % 5, user=[f"u{at // 1.2}" for at in LONG])
LONG_ROWS = LONG_ROWS.assign(age=LONG * 0.731 % 7, size=LONG * 1.913 % 3)
BIG = (LONG_ROWS["price"] > 2) ^ (LONG_ROWS["age"] > 2) & (LONG_ROWS["size"] > 1)
LONG_CLICKS = np.where(LONG % 4 < 2, (LONG + LONG // 4 + LONG // 16 % 3) % 2, BIG)
MORE_KINDS = {"title": "text", "position": "both", "age": "raw"}
ALL_KINDS = MORE_KINDS | {"genres": "list", "picture": "vector"}
CROSSES = [("user", "tags"), ("price", "time")]


class Case(NamedTuple):
    build: Callable[[], Any]
    X: Any = ROWS
    y: Any = CLICKS
    sample_weight: Any = None
    training_state: bool = True


def small(name, **params):
    model = getattr(skctr, name)()
    wanted = {
        "max_iter": 3,
        "random_state": 0,
        "n_factors": 3,
        "hidden_layer_sizes": (4,),
        "batch_norm": True,
        "query": ["user", "tags"],
        "crosses": [("user", "tags")],
    }
    known = model.get_params(deep=False)
    return model.set_params(**{key: wanted[key] for key in wanted.keys() & known} | params)


def case(name, *data, **params):
    return Case(lambda: small(name, **params), *data)


def variants():
    """Return the cases that every format has."""
    encoder = skctr.FieldEncoder(kinds=MORE_KINDS, crosses=CROSSES)
    wide = {"wide_columns": ["ad"], "deep_columns": ["user", "price"], "activation": "tanh"}
    long = {"max_iter": 60, "early_stopping": False, "alpha": 0.0, "batch_norm": False}
    return {
        "classes": case("FMClassifier", ROWS, CLASSES, class_weight={"a": 2}),
        "hinge": case("LRClassifier", ROWS, CLASSES, loss="hinge"),
        "ftrl": case("LRClassifier", solver="ftrl", l1=0.3, negative_rate=0.1),
        "weighted": case("FMRegressor", ROWS, 50 * CLICKS, 0.01 + AT / 900),
        "sparse": case("FFMClassifier", MATRIX, fields=np.arange(12) // 4),
        "inferred": case("FMClassifier", MATRIX, random_state=np.random.RandomState(0)),
        "array": case("FMRegressor", ROWS[["user", "price"]].to_numpy()),
        "hashed": case("FMClassifier", encoder=skctr.FieldEncoder(n_buckets=5)),
        "kinds": case("FMClassifier", MORE_ROWS, encoder=encoder),
        "wide": case("WideDeepClassifier", **wide),
        "padding": case("DeepFMRegressor", **long, hidden_layer_sizes=(5, 3), activation="tanh"),
        "full rank": case("DCNRegressor", n_factors=3, n_cross_layers=2, cross_rank=None),
        "serving": case("DeepFMClassifier", ROWS, CLICKS, None, False),
        "towers": case(
            "DSSMRanker", ROWS[["tags", "ad"]], query="tags", residual=False, shared=False
        ),
        "FieldEncoder": Case(lambda: encoder, MORE_ROWS),
    }


def cases(version):
    names = [name for name in skctr.__all__ if name.endswith(("Classifier", "Regressor", "Ranker"))]
    if version == 1:
        return {name: case(name) for name in names} | variants()
    plain, crossed = (skctr.FieldEncoder(kinds=ALL_KINDS, crosses=own) for own in (None, CROSSES))
    models = {
        name: case(name, ALL_ROWS, encoder=crossed if "Classifier" in name else plain)
        if "encoder" in getattr(skctr, name)().get_params()
        else case(name, ALL_ROWS)
        for name in names
    }
    boosted = {"max_crosses": 2, "max_trees": 30, "max_leaf_nodes": 8, "learning_rate": 0.3}
    lists = LONG_ROWS.assign(request=np.arange(1500) // 5)
    ranker = case("CTRBoostRanker", lists, LONG_CLICKS, query="request", **boosted)
    with_histories = skctr.FieldEncoder(kinds={"seen": "sequence"}, matches=[("ad", "seen")])
    steps = ("StatisticsEncoder", "TreeLeafEncoder", "LRClassifier")
    return (
        models
        | variants()
        | {
            "CTRBoostRanker": ranker._replace(training_state=False),
            "boosted": case("CTRBoostClassifier", LONG_ROWS, LONG_CLICKS, **boosted),
            "boosted classes": case("CTRBoostClassifier", LONG_ROWS, LONG_CLICKS + BIG, **boosted),
            "poisson": case("FMRegressor", ROWS, AT % 4, loss="poisson", offset="price"),
            "rates": case("FMRegressor", ROWS, AT % 4 / 3, 3 + 3 * (AT % 5), loss="log_loss"),
            "StatisticsEncoder": case("StatisticsEncoder"),
            "TreeLeafEncoder": case("TreeLeafEncoder", subsample=1.0),
            "HistoryEncoder": case("HistoryEncoder", item="ad"),
            "histories": case("FMClassifier", HISTORY_ROWS, encoder=with_histories),
            "WordHasher": Case(lambda: skctr.WordHasher(16), ROWS["title"]),
            "Pipeline": Case(lambda: make_pipeline(*(small(name) for name in steps))),
        }
    )


def fitted(own):
    weights = {} if own.sample_weight is None else {"sample_weight": own.sample_weight}
    return own.build().fit(own.X, own.y, **weights)


def outputs(model, X):
    """Return a model's scores and any probabilities, or a digest of a transformer's numbers."""
    X = X[:N_SCORED]
    if hasattr(model, "predict"):
        scores = getattr(model, "decision_function", model.predict)(X)
        has_probabilities = hasattr(model, "predict_proba")
        return np.append(scores, model.predict_proba(X) if has_probabilities else [])
    made = model.transform(X)
    if isinstance(model, skctr.HistoryEncoder):
        return np.array(
            [zlib.crc32(str(items).encode()) % 997 for items in made["history"].tolist()]
        )
    made = made if sparse.issparse(made) else made.iloc[:, X.shape[1] :].to_numpy(float)
    return made @ np.cos(np.arange(made.shape[1]))


def write(folder, chosen, expected):
    for name, own in chosen.items():
        model = fitted(own)
        skctr.save(model, folder / f"{name}.skctr", training_state=own.training_state)
        expected[name] = outputs(model, own.X).round(6).tolist()
    lines = [f"{json.dumps(name)}: {json.dumps(scores)}" for name, scores in expected.items()]
    (folder / "scores.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    from skctr._persistence.files import FORMAT

    (folder := FOLDER / f"format{FORMAT}").mkdir()
    write(folder, cases(FORMAT), {})
