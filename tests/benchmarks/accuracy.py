"""Test scores with defaults on public data, beside the peers'."""

import time

import numpy as np
from harness import RESULTS, main
from joblib import Parallel, delayed
from real_data import REGRESSIONS, TABLES, click_task
from sklearn.metrics import roc_auc_score
from tree_peers import predictions, run_catboost, run_lightgbm

import skctr

FAMILIES = ["CTRBoost", "LR", "FM", "FFM", "WideDeep", "DeepFM", "DCN"]
PEERS = {"CatBoost": run_catboost, "LightGBM": run_lightgbm}


def run_skctr(name, X, y, X_test, family, seed):
    """Return the processor seconds of a default fit, and its test predictions."""
    kind = getattr(skctr, family + ("Regressor" if name in REGRESSIONS else "Classifier"))
    kind(random_state=0).fit(X[:: len(y) // 1000], y[:: len(y) // 1000])  # loads the kernels
    model = kind(random_state=seed)
    start = time.process_time()
    model.fit(X, y)
    return time.process_time() - start, predictions(name, model, X_test)


def measure(name, family):
    """Average three seeds, or run a peer once. Processor time lets two of these run at once."""
    X, y, X_test, y_test = click_task(name)
    if family in PEERS:
        runs = [PEERS[family](name, X, y, X_test)]
    else:
        runs = [run_skctr(name, X, y, X_test, family, seed) for seed in range(3)]
    seconds, by_seed = zip(*runs, strict=True)
    result = {"data": name, "model": family, "seconds": np.median(seconds)}
    if name in REGRESSIONS:
        losses = np.mean((np.array(by_seed) - y_test) ** 2, axis=0)
        result["loss"] = np.sqrt(losses.mean())
    else:
        labels = np.searchsorted(np.unique(y), y_test)
        losses = -np.log(np.array(by_seed)[:, np.arange(len(labels)), labels]).mean(axis=0)
        result["loss"] = losses.mean()
        result["AUC"] = np.mean([roc_auc_score(labels == 1, chances[:, 1]) for chances in by_seed])
    np.save(RESULTS / f"{name} {family}.npy", losses)
    return result


def measure_all(families, tables=TABLES):
    jobs = (delayed(measure)(name, family) for name in tables for family in families)
    yield from Parallel(2, return_as="generator")(jobs)


def boosted():
    return measure_all(["CTRBoost", "FM", "LightGBM"])


def catboost():
    return measure_all(["CatBoost"])


def single_models():
    tables = ["criteo", "avazu", "amazon", "adult", "ml100k", "frappe", "anime", "airline", "kick"]
    return measure_all(FAMILIES[1:], tables)


def paired():
    """CTRBoost's loss less each peer's on the same rows, from the last runs of those above."""
    for name in TABLES:
        ours = np.load(RESULTS / f"{name} CTRBoost.npy")
        for peer in PEERS:
            gaps = ours - np.load(RESULTS / f"{name} {peer}.npy")
            error = gaps.std() / np.sqrt(len(gaps))
            yield {"data": name, "peer": peer, "gap": gaps.mean(), "standard error": error}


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
    main(boosted, catboost, single_models, paired, calibration)
