"""The public data sets that the accuracy benchmarks use, read from the folder in SKCTR_DATA."""

import os
from pathlib import Path

import pandas as pd

CLICK_SETS = ["criteo", "avazu", "amazon", "adult", "ml100k", "frappe"]

# Only the peers are told which columns hold quantities.
QUANTITIES = {
    "criteo": [f"I{i}" for i in range(1, 14)],
    "adult": ["age", "fnlwgt", "education_num", "capital_gain", "capital_loss", "hours_per_week"],
    "ml100k": ["age", "year"],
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
