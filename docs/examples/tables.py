"""What the examples share: reading a table and its target, and reporting problems briefly."""

import csv
import sys
import warnings
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd


@contextmanager
def brief_messages():
    """Print each warning once, and end with skctr's own message if it refuses the data."""

    # Python's "once" filter starts afresh whenever a library changes the filters, as each fit does.
    @cache
    def show(text):
        print(f"Warning: {text}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: show(str(message))
        try:
            yield
        except ValueError as error:
            raise SystemExit(f"Error: {error}") from error


def _read_text(path, **options):
    first_line = pd.read_csv(path, sep="\x1f", nrows=0, quoting=csv.QUOTE_NONE).columns[0]
    separator = max(",;\t|", key=first_line.count)
    return pd.read_csv(
        path,
        sep=separator,
        # Beside semicolons, 1.234 may be a thousand. It stays text, for skctr to judge.
        decimal="," if separator == ";" else ".",
        skipinitialspace=True,
        index_col=False,
        low_memory=False,
        # Nullable types keep a column of long ids exact where it has gaps.
        dtype_backend="numpy_nullable",
        **options,
    )


def read_table(path, *needed, header=True, as_text=(), **options):
    """Read Parquet, or UTF-8 text with commas, semicolons, tabs or bars, with these columns.

    For text, `options` go to `pandas.read_csv`.
    """
    try:
        if ".parquet" in map(str.lower, Path(path).suffixes):
            frame = pd.read_parquet(path)
        else:
            options["header"] = 0 if header else None
            written_names = _read_text(path, **options | {"nrows": 1}).columns
            types = {name: str for name in written_names if str(name).strip() in as_text}
            frame = _read_text(path, dtype=types, **options)
    except (OSError, ValueError) as error:
        expected = "Parquet, or as UTF-8 CSV that starts with one row of column names"
        raise SystemExit(f"Cannot read {path} as {expected}: {error}") from error

    frame = frame.rename(columns=lambda name: str(name).strip()).dropna(how="all")
    unnamed = [name for name in frame if name.startswith("Unnamed: ")]
    frame = frame.drop(columns=[name for name in unnamed if frame[name].isna().all()])
    for name in frame.select_dtypes("string").columns.difference(as_text):
        frame[name] = frame[name].str.strip()

    for name in needed:
        if name not in frame:
            raise SystemExit(
                f"{path} has no column {name!r}; its first row gives {frame.columns.tolist()[:9]}. "
                "The file must start with one row of column names."
            )
    if frame.empty:
        raise SystemExit(f"{path} has no rows.")
    return frame


def pop_labels(frame, name, advice=""):
    """Take a column out of the frame. Stop unless it has two values and no gaps."""
    labels = frame.pop(name)
    if labels.isna().any() or labels.nunique() != 2:
        examples = labels.drop_duplicates().head(5).tolist()
        raise SystemExit(
            f"Column {name!r} must hold two values and no gaps. It has {examples}. {advice}"
        )
    return labels.to_numpy()


def pop_numbers(frame, name):
    """Take a column out of the frame. Stop unless every cell is a plain, finite number."""
    cells = frame.pop(name)
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    unreadable = np.flatnonzero(~np.isfinite(numbers))
    if len(unreadable):
        row = unreadable[0]
        raise SystemExit(
            f"Column {name!r} has '{cells.iloc[row]}' in data row {row + 1}. "
            "It must hold plain numbers, such as 1234.5, and no gaps."
        )
    if pd.api.types.is_string_dtype(cells):
        with_points = cells[cells.str.contains(".", regex=False)]
        if len(with_points) and with_points.str.fullmatch(r"-?\d{1,3}\.\d{3}").all():
            raise SystemExit(
                f"In column {name!r}, the point in {with_points.iloc[0]} may mark thousands. "
                "Remove such points, or write decimals with a comma."
            )
    if np.count_nonzero(numbers) > 2 and np.isclose(numbers[-1], numbers[:-1].sum()):
        raise SystemExit(f"The last row of {name!r} is the total of the others. Remove that row.")
    return numbers
