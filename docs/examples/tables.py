"""Read the table that an example is given."""

import csv
from pathlib import Path

import pandas as pd


def read_table(path, *needed, header=True, as_text=()):
    """Read Parquet, or UTF-8 text with commas, semicolons, tabs or bars, with these columns."""
    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    try:
        if ".parquet" in suffixes:
            frame = pd.read_parquet(path)
        else:
            first_line = pd.read_csv(path, sep="\x1f", nrows=0, quoting=csv.QUOTE_NONE).columns[0]
            separator = max(",;\t|", key=first_line.count)
            options = {
                "header": 0 if header else None,
                # Beside semicolons, 1.234 may be a thousand. It stays text, for skctr to judge.
                "decimal": "," if separator == ";" else ".",
                "index_col": False,
                "low_memory": False,
                "dtype": dict.fromkeys(as_text, str),
            }
            # Nullable types keep a column of long ids exact where it has gaps.
            frame = pd.read_csv(
                path,
                sep=separator,
                skipinitialspace=True,
                dtype_backend="numpy_nullable",
                **options,
            )
    except (OSError, ValueError) as error:
        expected = "Parquet, or as UTF-8 CSV that starts with one row of column names"
        raise SystemExit(f"Cannot read {path} as {expected}: {error}") from error
    frame = frame.rename(columns=lambda name: str(name).strip()).dropna(how="all")
    frame = frame.drop(
        columns=[
            name for name in frame if name.startswith("Unnamed: ") and frame[name].isna().all()
        ]
    )
    for name in frame.select_dtypes("string").columns.difference(as_text):
        frame[name] = frame[name].str.strip()
    for name in needed:
        if name not in frame:
            raise SystemExit(
                f"{path} has no column {name!r}; its first row gives {frame.columns.tolist()[:9]}. "
                "The file must start with one row of column names."
            )
    return frame


def pop_labels(frame, target):
    """Take the target out of the frame. Stop unless it has two values and no gaps."""
    labels = frame.pop(target)
    if labels.isna().any() or labels.nunique() != 2:
        raise SystemExit(
            f"Column {target!r} must hold two values and no gaps. It has "
            f"{labels.drop_duplicates().head(5).tolist()}."
        )
    return labels.to_numpy()
