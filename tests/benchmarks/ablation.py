"""What each tuned constant buys: the change in held-out scores when it is made neutral.

Only training rows are used. A positive change is a loss, in units of 0.0001.
"""

from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import main
from joblib import Parallel, delayed
from ranking import marks, quality
from real_data import RANDOM_SPLITS, click_task, read
from sklearn.metrics import log_loss

import skctr
from skctr import _constants as constants
from skctr._boosting import constants as boosting_constants
from skctr._encoding import constants as column_constants
from skctr._ranking import constants as ranking_constants
from skctr._schema import thresholds
from skctr.metrics import group_auc

SEEDS = range(2)
SETS = "criteo", "amazon", "adult", "anime", "airline", "kick", "assistments"


def held_out(name):
    """Hold out a fifth of the training rows, as the test rows were."""
    X, y, _, _ = click_task(name)
    if name in RANDOM_SPLITS:
        held = np.random.default_rng(0).random(len(y)) < 0.2
    elif name == "assistments":
        held = X.groupby("user_id")["step"].rank(pct=True).to_numpy() > 0.8
    else:
        held = np.arange(len(y)) >= 0.8 * len(y)
    return X[~held], y[~held], X[held], y[held]


def fit_loss(family, name, seed):
    X, y, X_held, y_held = held_out(name)
    model = getattr(skctr, f"{family}Classifier")(random_state=seed).fit(X, y)
    return log_loss(y_held, model.predict_proba(X_held))


def stream_loss(family, name, seed):
    X, y, X_held, y_held = held_out(name)
    model = getattr(skctr, f"{family}Classifier")(random_state=seed)
    rng = np.random.default_rng(0)
    order = rng.permutation(len(y)) if name in RANDOM_SPLITS else np.arange(len(y))
    for chunk in np.array_split(order, 10):
        model.partial_fit(X.iloc[chunk], y[chunk])
    return log_loss(y_held, model.predict_proba(X_held))


def ranking_loss(family, task, seed):
    """Return 1 less the NDCG@10 on MovieLens 100K, or less the users' AUC on KuaiRand's lists."""
    kind = getattr(skctr, f"{family}Ranker")
    if task == "shown lists":
        X, y, X_held, y_held = held_out("kuairand")
        model = kind("user_id", "video_id", random_state=seed).fit(X, y)
        return 1 - group_auc(y_held, model.predict(X_held), X_held["user_id"])
    rows = read("ml100k")["train"]
    held = np.random.default_rng(0).random(len(rows)) < 0.2
    sides = ["user", "age", "gender", "occupation"], ["item", "genres", "year"]
    users, items = (rows[own].drop_duplicates(own[0]) for own in sides)
    model = kind(*(own[:1] if task == "ids" else own for own in sides), random_state=seed)
    seen, relevant = (marks(rows[own], users["user"], items["item"]) for own in (~held, held))
    top, _ = model.fit(rows[~held]).top_k(users, items, k=100, exclude=seen)
    return 1 - quality(top, relevant)["NDCG@10"]


def _losses(measure, cases, changed):
    modules = constants, boosting_constants, column_constants, ranking_constants, thresholds
    module = next(module for module in modules if changed.keys() <= vars(module).keys())
    with patch.dict(vars(module), changed):
        return pd.DataFrame(
            {case: [measure(*case, seed) for seed in SEEDS] for case in cases}
        ).mean()


def ablate(measure, families, tasks, **neutral):
    cases, changes = list(product(families, tasks)), [{}, *({k: v} for k, v in neutral.items())]
    before, *afters = Parallel(2)(delayed(_losses)(measure, cases, own) for own in changes)
    for name, after in zip(neutral, afters, strict=True):
        gaps = (1e4 * (after - before)).round(1)
        extremes = {"least": gaps.min(), "most": gaps.max(), "at": " ".join(gaps.idxmax())}
        yield {"constant": name, "mean": round(gaps.mean(), 1), **extremes}


def priors():
    return ablate(
        fit_loss,
        ["FM", "FFM"],
        SETS,
        ANNEALING=[(1, 1)],
        SETTLING_SHARE=0,
        HELD_RATE=1,
        COMING_CURVATURE=0,
        CLASS_TEMPERATURE=1,
        LOSS_SMOOTHING=1,
        FM_EVIDENCE=1,
        TIGHTENING=0,
        LOOSENING=0,
        AVERAGED_RATE=1,
    )


def columns():
    return ablate(
        fit_loss,
        ["LR", "FM"],
        ["criteo", "adult", "airline", "kick", "assistments"],
        SUGGESTIVE=thresholds.SIGNIFICANT,
        LINE_SHARE=0,
        SLIGHT_BEND=1,
        LINE_STD=1,
    )


def streams():
    return ablate(
        stream_loss,
        ["LR", "FM", "DeepFM"],
        ["criteo", "ml100k", "airline", "kick"],
        FIRST_FACTOR_STEP=1,
        SETTLED_CURVATURE=0,
        DENSE_STREAM_RATE=1,
        STREAM_TEMPERATURE=1,
        COMING_CURVATURE=0,
        UNSURE_ROWS=1e-9,
        NEW_FACTOR_STD=constants.FACTOR_STD,
    )


def boosting():
    return ablate(
        fit_loss,
        ["CTRBoost"],
        ["criteo", "amazon", "airline", "kick"],
        FOLD_SLACK=0,
        BACKFITTING_PASSES=1,
        RELEARNED_SIGNAL=0,
        TREE_SHARE_STD=10,
        APART_LEAD=100,
        CELLS_PER_MERIT=0,
        MORE_TREES=1,
        MAX_TRIALS=1,
    )


def ranking():
    return ablate(
        ranking_loss,
        ["FM", "DSSM"],
        ["ids", "attributes", "shown lists"],
        ATTRIBUTE_PENALTY=1.0,
        LIST_PENALTY=0.0,
        EPOCHS_PER_REFIT=100,
        MIN_RANKING_STEPS=1,
        PENALTY_POWER=1.0,
    )


if __name__ == "__main__":
    main(priors, columns, streams, boosting, ranking)
