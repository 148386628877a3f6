"""CatBoost and LightGBM on a real table, each used as a careful competitor would use it."""

import time

import catboost
import lightgbm
import numpy as np
import pandas as pd
from real_data import REGRESSIONS, TIME_SPLITS, for_trees
from sklearn.model_selection import KFold, train_test_split
from sklearn.preprocessing import TargetEncoder

FEW_IDS = 30  # LightGBM splits on so many ids itself. It gets counts and means of larger columns.
LIGHTGBM_SETTINGS = {
    "learning_rate": 0.05,
    "colsample_bytree": 0.6,
    "subsample": 0.8,
    "subsample_freq": 1,
    "min_child_samples": 40,
    "reg_lambda": 5,
    "n_jobs": 1,
    "verbose": -1,
}


def predictions(name, model, X):
    return model.predict(X) if name in REGRESSIONS else model.predict_proba(X)


def run_catboost(name, X, y, X_test):
    """Return the processor seconds of a default fit, and its test predictions."""
    X, ids = for_trees(name, X)
    X_test, _ = for_trees(name, X_test)
    kind = catboost.CatBoostRegressor if name in REGRESSIONS else catboost.CatBoostClassifier
    model = kind(cat_features=ids, thread_count=1, verbose=0, allow_writing_files=False)
    start = time.process_time()
    model.fit(X, y)
    return time.process_time() - start, predictions(name, model, X_test)


def _with_statistics(name, X, y, X_new, large_ids):
    """Return both frames with each large id replaced by its count and its target's mean."""
    if not large_ids:
        return X, X_new
    target_type = "continuous" if name in REGRESSIONS else "auto"
    encoder = TargetEncoder(target_type=target_type, cv=KFold(5, shuffle=True, random_state=0))
    means = pd.DataFrame(encoder.fit_transform(X[large_ids], y), X.index)
    new_means = pd.DataFrame(encoder.transform(X_new[large_ids]), X_new.index)
    X = X.join(means.add_prefix("mean"))
    X_new = X_new.join(new_means.add_prefix("mean"))
    for column in large_ids:
        counts = X[column].value_counts()
        X[column] = X[column].map(counts) - 1  # a new row is not in its own count either
        X_new[column] = X_new[column].map(counts).fillna(0)
    return X, X_new


def run_lightgbm(name, X, y, X_test):
    """Stop early on a tenth, and refit on all the rows. Return the seconds and test predictions.

    The time leaves out turning text and times into numbers.
    """
    rows, ids = for_trees(name, pd.concat([X, X_test], ignore_index=True))
    for column in ids:
        rows[column] = pd.factorize(rows[column])[0]
    plain_names = {column: f"x{at}" for at, column in enumerate(rows)}  # it refuses some characters
    rows = rows.rename(columns=plain_names)
    ids = [plain_names[column] for column in ids]
    X, X_test = rows[: len(y)], rows[len(y) :]
    kind = lightgbm.LGBMRegressor if name in REGRESSIONS else lightgbm.LGBMClassifier
    if name not in REGRESSIONS:
        y = np.unique(y, return_inverse=True)[1]  # `eval_y` takes only numbers

    start = time.process_time()
    large_ids = [column for column in ids if X[column].nunique() > FEW_IDS]
    small_ids = [column for column in ids if column not in large_ids]
    shuffle = name not in TIME_SPLITS
    X_first, X_held, y_first, y_held = train_test_split(
        X, y, test_size=0.1, shuffle=shuffle, random_state=0
    )
    X_first, X_held = _with_statistics(name, X_first, y_first, X_held, large_ids)
    stopped = kind(n_estimators=3000, **LIGHTGBM_SETTINGS).fit(
        X_first,
        y_first,
        categorical_feature=small_ids,
        eval_X=X_held,
        eval_y=y_held,
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    X, X_test = _with_statistics(name, X, y, X_test, large_ids)
    n_trees = int(np.ceil(1.1 * stopped.best_iteration_))
    model = kind(n_estimators=n_trees, **LIGHTGBM_SETTINGS).fit(X, y, categorical_feature=small_ids)
    return time.process_time() - start, predictions(name, model, X_test)
