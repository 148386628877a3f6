"""Test scores with defaults on public data, beside the peers'."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from harness import main, timed
from joblib import Parallel, delayed
from real_data import CLICK_SETS, QUANTITIES, click_task
from sklearn.metrics import log_loss, roc_auc_score

import skctr

sys.path.insert(0, str(Path(__file__).parents[2] / "docs" / "examples"))
from kaggle import make_entry

FAMILIES = ["LR", "FM", "FFM", "WideDeep", "DeepFM"]
LABELS = [*FAMILIES, "kaggle.py"]
# Test log losses from separate searches, whose method docs/benchmarks.md gives.
TUNED_PEERS = {
    "scikit-learn LR": [0.4692, 0.4162, 0.1668, 0.2925, 0.5708, 0.2832],
    "xLearn FM": [0.4695, 0.4180, 0.1681, 0.2913, 0.5671, 0.2352],
    "xLearn FFM": [0.4696, 0.4174, 0.1588, 0.2894, 0.5554, 0.1378],
    "PyTorch DeepFM": [0.4711, 0.4174, 0.1817, 0.2913, 0.5636, 0.2027],
    "LightGBM": [0.4766, 0.4216, 0.1705, 0.2768, 0.5720, 0.1219],
}


def make_model(label, n_rows, seed=0):
    if label == "kaggle.py":
        return make_entry(n_rows, seed)
    return getattr(skctr, f"{label}Classifier")(random_state=seed)


def measure(name, label, seed=0):
    X, y, X_test, y_test = click_task(name)
    chances = make_model(label, len(X), seed).fit(X, y).predict_proba(X_test)[:, 1]
    off = (chances.mean() - y_test.mean()) / (y_test.std() / len(y_test) ** 0.5)
    scores = {"loss": log_loss(y_test, chances), "AUC": roc_auc_score(y_test, chances)}
    return {"data": name, "model": label, **scores, "standard errors off the rate": off}


def losses():
    """Means over three seeds. Nothing is timed, so this uses every core."""
    for at, name in enumerate(CLICK_SETS):
        runs = Parallel(-1)(
            delayed(measure)(name, label, seed) for label in LABELS for seed in range(3)
        )
        yield from (
            pd.DataFrame(runs)
            .groupby(["data", "model"], sort=False, as_index=False)
            .mean()
            .to_dict("records")
        )
        yield from (
            {"data": name, "model": peer, "loss": own[at]} for peer, own in TUNED_PEERS.items()
        )


def fit_times():
    for name in CLICK_SETS:
        X, y, X_test, y_test = click_task(name)
        row = {"data": name}
        for label in LABELS:
            make_model(label, 500).fit(X[:500], y[:500])  # compiles
            row[label], model = timed(partial(make_model(label, len(X)).fit, X, y))
        row["kaggle.py's loss"] = log_loss(y_test, model.predict_proba(X_test))
        ids = [column for column in X if column not in QUANTITIES.get(name, ())]
        X, X_test = (
            rows.astype(dict.fromkeys(ids, str)).fillna(dict.fromkeys(ids, ""))
            for rows in (X, X_test)
        )
        peer = CatBoostClassifier(
            cat_features=ids, thread_count=1, verbose=0, allow_writing_files=False
        )
        row["CatBoost"] = timed(partial(peer.fit, X, y))[0]
        yield row | {"CatBoost's loss": log_loss(y_test, peer.predict_proba(X_test))}


def calibration():
    """The mean prediction over the mean true probability. Rare clicks take more rows to tell."""
    for rate, n_rows in (0.2, 200_000), (0.005, 1_200_000):
        X, y, truth = skctr.datasets.make_click_log(
            n_rows, click_rate=rate, return_probabilities=True, random_state=0
        )
        test = np.arange(len(y)) % 4 == 0
        row = {"click rate": rate, "the training clicks": y[~test].mean() / truth[~test].mean()}
        for family in FAMILIES:
            model = getattr(skctr, f"{family}Classifier")(random_state=0).fit(X[~test], y[~test])
            row[family] = model.predict_proba(X[test])[:, 1].mean() / truth[test].mean()
        yield row


if __name__ == "__main__":
    main(losses, fit_times, calibration)
