"""Test scores with defaults on public data, beside the peers'."""

import time

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from harness import RESULTS, main
from joblib import Parallel, delayed
from real_data import CLICK_SETS, click_task, for_trees
from sklearn.metrics import log_loss, roc_auc_score

import skctr

FAMILIES = ["CTRBoost", "LR", "FM", "FFM", "WideDeep", "DeepFM", "DCN"]


def measure(name, family, seed=0):
    """Fit with defaults on one thread. Processor time lets two of these run at once."""
    X, y, X_test, y_test = click_task(name)
    if family == "CatBoost":
        (X, ids), (X_test, _) = for_trees(name, X), for_trees(name, X_test)
        options = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
        model = CatBoostClassifier(cat_features=ids, **options)
    else:
        model = getattr(skctr, f"{family}Classifier")(random_state=seed)
    start = time.process_time()
    model.fit(X, y)
    seconds, chances = time.process_time() - start, model.predict_proba(X_test)[:, 1]
    off = (chances.mean() - y_test.mean()) / (y_test.std() / len(y_test) ** 0.5)
    scores = {"loss": log_loss(y_test, chances), "AUC": roc_auc_score(y_test, chances)}
    np.save(
        RESULTS / f"{name} {family} {seed}.npy", -np.log(np.where(y_test, chances, 1 - chances))
    )
    return {"data": name, "model": family, **scores, "seconds": seconds, "off the rate": off}


def models():
    """Means over three seeds. The time is the median, which leaves out compiling."""
    with Parallel(2) as parallel:
        for name in CLICK_SETS:
            runs = parallel(delayed(measure)(name, own, s) for own in FAMILIES for s in range(3))
            by_model = pd.DataFrame(runs).groupby(["data", "model"], sort=False)
            means = by_model.mean().assign(seconds=by_model["seconds"].median())
            yield from means.reset_index().to_dict("records")


def catboost():
    yield from Parallel(2)(delayed(measure)(name, "CatBoost") for name in CLICK_SETS)


def paired():
    """CTRBoost's loss less CatBoost's on the same rows, from the last runs of the two above."""
    for name in CLICK_SETS:
        ours = np.mean([np.load(RESULTS / f"{name} CTRBoost {seed}.npy") for seed in range(3)], 0)
        gaps = ours - np.load(RESULTS / f"{name} CatBoost 0.npy")
        yield {"data": name, "gap": gaps.mean(), "standard error": gaps.std() / len(gaps) ** 0.5}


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
    main(models, catboost, paired, calibration)
