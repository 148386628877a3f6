"""Read the table that an example is given."""

from pathlib import Path

import pandas as pd


def read_table(path, *needed, header=True, as_text=()):
    """Read Parquet, or UTF-8 text with tabs (.tsv) or commas. Stop unless it has these columns."""
    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    try:
        if ".parquet" in suffixes:
            frame = pd.read_parquet(path)
        else:
            separator = "\t" if ".tsv" in suffixes else ","
            options = {
                "header": 0 if header else None,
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
        raise SystemExit(f"Cannot read {path} as Parquet or as UTF-8 CSV: {error}") from error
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
                "Expected one header row, with commas between cells, or tabs in a .tsv file."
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
