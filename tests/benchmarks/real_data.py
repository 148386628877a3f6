"""The public data sets that the accuracy benchmarks use, read from the folder in SKCTR_DATA."""

import os
from pathlib import Path

import pandas as pd

RANDOM_SPLITS = [
    *("criteo", "avazu", "amazon", "adult", "ml100k", "frappe", "anime", "airline"),
    *("cell2cell", "otto", "airbnb"),
]
TIME_SPLITS = [
    *("kuairand", "kick", "talkingdata", "coupons", "trivago", "algebra", "hotels", "walmart"),
]
TABLES = [*RANDOM_SPLITS, *TIME_SPLITS, "assistments"]
REGRESSIONS = ["airbnb", "walmart"]

# Only the peers are told which columns of numbers are ids. Each is a pattern of column names.
_NAMED_AS_IDS = "(?i)id|^user$|^item$"
NUMBERED_IDS = {
    **dict.fromkeys(["avazu", "amazon", "frappe", "talkingdata"], "."),
    **dict.fromkeys(["ml100k", "anime", "kuairand", "kick", "coupons"], _NAMED_AS_IDS),
    **dict.fromkeys(["assistments", "trivago", "algebra"], _NAMED_AS_IDS),
    "hotels": "^(agent|company)$",
    "airbnb": "^host_id$",
    "walmart": "^(Store|Dept)$",
}
# And which columns are times, though their type does not say so.
UNTYPED_TIMES = {"airbnb": "last_review", "walmart": "Date", "trivago": "timestamp"}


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
            unused = ["history", "query_id"] if name == "trivago" else []
            parts += [frame.drop(columns=["label", *unused]), frame["label"].to_numpy()]
    return parts


def for_trees(name, X):
    """Return `X` with ids as text and times in parts, and the names of the ids."""
    numbered_ids = X.filter(regex=NUMBERED_IDS.get(name, "^$")).columns
    columns, ids = {}, []
    for column, cells in X.items():
        is_number = cells.dtype.kind in "biuf"
        if cells.dtype.kind == "M" or column == UNTYPED_TIMES.get(name):
            times = pd.to_datetime(cells, unit="s" if is_number else None, utc=True)
            columns[f"{column} seconds"] = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
            for part in "hour", "day_of_week", "month":
                columns[f"{column} {part}"] = getattr(times.dt, part)
        elif is_number and column not in numbered_ids:
            columns[column] = cells.astype(float)
        else:
            columns[column] = cells.astype(str).fillna("")
            ids.append(column)
    return pd.DataFrame(columns), ids
