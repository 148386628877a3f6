"""The public data sets that the accuracy benchmarks use, read from the folder in SKCTR_DATA."""

import os
from pathlib import Path

import pandas as pd

RANDOM_SPLITS = ["criteo", "avazu", "amazon", "adult", "ml100k", "frappe", "anime", "airline"]
CLICK_SETS = [*RANDOM_SPLITS, "kuairand", "kick", "talkingdata", "coupons", "assistments"]

# Only the peers are told which columns hold quantities. Each is a pattern of column names.
QUANTITIES = {
    "criteo": r"I\d+",
    "adult": "age|fnlwgt|education_num|capital_gain|capital_loss|hours_per_week",
    "ml100k": "age|year",
    "anime": "episodes",
    "airline": "distance",
    "kuairand": r"hourmin|video_duration|server_\w+|\w+_user_num|register_days",
    "kick": r"VehYear|VehicleAge|VehOdo|MMR\w+|VehBCost|WarrantyCost",
    "coupons": "income_bracket",
    "assistments": "step",
}


def read(name):
    """Return the frames of a data set by the name of their split."""
    folder = os.environ.get("SKCTR_DATA")
    if not folder:
        raise SystemExit("Set SKCTR_DATA to the folder of Parquet files: see docs/benchmarks.md.")
    frame = pd.read_parquet(Path(folder) / f"{name}.parquet")
    return {
        split: rows.drop(columns="split").reset_index(drop=True)
        for split, rows in frame.groupby("split")
    }


def click_task(name, splits=("train", "test")):
    """Return X and y of each split, in one flat list."""
    frames, parts = read(name), []
    for split in splits:
        frame = frames[split]
        if name == "ml100k":
            clicks = (frame["rating"] >= 4).astype(int)
            parts += [frame.drop(columns=["rating", "timestamp", "genres"]), clicks.to_numpy()]
        else:
            parts += [frame.drop(columns="label"), frame["label"].to_numpy()]
    return parts


def for_trees(name, X):
    """Return `X` with ids as text and times as seconds, hour and weekday, and the ids' names."""
    times = X.select_dtypes("datetime")
    ids = X.drop(columns=times.columns).columns
    ids = ids[~ids.str.fullmatch(QUANTITIES.get(name, ""))].tolist()
    X = X.drop(columns=times.columns).astype(dict.fromkeys(ids, str)).fillna(dict.fromkeys(ids, ""))
    for column, time in times.items():
        X[f"{column} seconds"] = (time - pd.Timestamp(0)).dt.total_seconds()
        X[f"{column} hour"], X[f"{column} weekday"] = time.dt.hour, time.dt.weekday
    return X, ids
