"""Test scores with defaults on public data, beside the peers'."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from harness import main, timed
from ranking_tasks import TASKS
from real_data import CLICK_SETS, QUANTITIES, click_task, read
from sklearn.metrics import log_loss, roc_auc_score

import skctr

sys.path.insert(0, str(Path(__file__).parents[2] / "docs" / "examples"))
from kaggle import make_entry

FAMILIES = ["LR", "FM", "FFM", "WideDeep", "DeepFM"]
# Test log losses from separate searches, whose method docs/benchmarks.md gives.
TUNED_PEERS = {
    "scikit-learn LR": [0.4692, 0.4162, 0.1668, 0.2925, 0.5708, 0.2832],
    "xLearn FM": [0.4695, 0.4180, 0.1681, 0.2913, 0.5671, 0.2352],
    "xLearn FFM": [0.4696, 0.4174, 0.1588, 0.2894, 0.5554, 0.1378],
    "PyTorch DeepFM": [0.4711, 0.4174, 0.1817, 0.2913, 0.5636, 0.2027],
    "LightGBM": [0.4766, 0.4216, 0.1705, 0.2768, 0.5720, 0.1219],
}
# Chosen on Frappe's validation rows.
FRAPPE_SETTINGS = {"n_factors": 32}


def measure(name, label, models, X, y, X_test, y_test):
    """Average over the models, which differ in their seeds."""
    rows = []
    for model in models:
        seconds, _ = timed(lambda model=model: model.fit(X, y))
        chances = model.predict_proba(X_test)[:, 1]
        off = (chances.mean() - y_test.mean()) / (y_test.std() / len(y_test) ** 0.5)
        rows.append(
            {
                "loss": log_loss(y_test, chances),
                "AUC": roc_auc_score(y_test, chances),
                "seconds": seconds,
                "standard errors off the rate": off,
            }
        )
    return {"data": name, "model": label, **pd.DataFrame(rows).mean()}


def defaults():
    for at, name in enumerate(CLICK_SETS):
        X, y, X_test, y_test = task = click_task(name)
        for family in FAMILIES:
            kind = getattr(skctr, f"{family}Classifier")
            kind(max_iter=1).fit(X[:2000], y[:2000])  # compiles
            yield measure(name, family, [kind(random_state=seed) for seed in range(3)], *task)
        yield measure(name, "kaggle.py", [make_entry(len(X), seed) for seed in range(3)], *task)
        ids = [column for column in X if column not in QUANTITIES.get(name, ())]
        X, X_test = (
            rows.astype(dict.fromkeys(ids, str)).fillna(dict.fromkeys(ids, ""))
            for rows in (X, X_test)
        )
        peer = CatBoostClassifier(
            cat_features=ids, thread_count=1, verbose=0, allow_writing_files=False
        )
        yield measure(name, "CatBoost", [peer], X, y, X_test, y_test)
        yield from (
            {"data": name, "model": peer, "loss": losses[at]}
            for peer, losses in TUNED_PEERS.items()
        )


def tuned_networks():
    task = click_task("frappe")
    for family in FAMILIES[3:]:
        yield measure(
            "frappe",
            family,
            [getattr(skctr, f"{family}Classifier")(**FRAPPE_SETTINGS, random_state=0)],
            *task,
        )


def calibration():
    """The mean prediction over the mean true probability."""
    for rate in 0.2, 0.005:
        X, y, truth = skctr.datasets.make_click_log(
            400_000, click_rate=rate, return_probabilities=True, random_state=0
        )
        test = np.arange(len(y)) % 4 == 0
        row = {"click rate": rate, "the training clicks": y[~test].mean() / truth[~test].mean()}
        for family in FAMILIES:
            model = getattr(skctr, f"{family}Classifier")(random_state=0).fit(X[~test], y[~test])
            row[family] = model.predict_proba(X[test])[:, 1].mean() / truth[test].mean()
        yield row


def ranking():
    for name, task in TASKS.items():
        splits = read(name)
        for kind in [skctr.DSSMRanker, *[skctr.FMRanker, skctr.FFMRanker] * (name == "ml1m_pairs")]:
            seconds, figures = timed(
                lambda t=task, k=kind, s=splits: t(k(random_state=0), s["train"], s["test"])
            )
            yield {"data": name, "model": kind.__name__, "seconds": seconds, **figures}


if __name__ == "__main__":
    main(defaults, tuned_networks, calibration, ranking)
