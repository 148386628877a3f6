"""Daily retraining: load yesterday's model, learn from today's rows, and save it again.

    python docs/examples/daily.py 2025-03-04.parquet --target click --model clicks.skctr

The first file starts the model, so put all the history that you have in it. With no files, this
plays four weeks of a generated log, and keeps nothing.
"""

import argparse
import tempfile
from pathlib import Path

from tables import brief_messages, pop_labels, read_table

import skctr
from skctr.inspection import unseen_shares


def learn(path, name, X, y):
    if path.exists():
        model = skctr.load(path)
        unseen = unseen_shares(model, X)
        loss = model.partial_fit(X, y).history_["validation_loss"][-1]
        note = f"log loss before learning {loss:.4f}; "
        note += f"{unseen.max():.0%} of the rows have a new {unseen.idxmax()}"
    else:  # only fit learns how strongly to regularise the interactions
        encoder = skctr.FieldEncoder(max_features=2_000_000)
        model = skctr.FMClassifier(half_life=10 * len(X), encoder=encoder, random_state=0).fit(X, y)
        note = f"a new model, from {len(X):,} rows"
    skctr.save(model, path)  # in one step, so a crash leaves yesterday's file
    print(f"{name}: {note}")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("files", nargs="*", help="a CSV, TSV or Parquet file for each day, in order")
parser.add_argument("--target", default="click", help="the column of clicks")
parser.add_argument("--model", type=Path, default="clicks.skctr")
parser.add_argument("--rows", type=int, default=100_000, help="size of the generated log")
arguments = parser.parse_args()

with brief_messages():
    for file in arguments.files:
        frame = read_table(file, arguments.target)
        learn(arguments.model, file, frame, pop_labels(frame, arguments.target))
    if not arguments.files:
        log, clicks = skctr.datasets.make_click_log(arguments.rows, random_state=0)
        with tempfile.TemporaryDirectory() as folder:
            days = log["time"].dt.date
            for day, rows in log.groupby(
                days.clip(lower=sorted(set(days))[6])
            ):  # a week of history
                learn(Path(folder) / "clicks.skctr", day, rows, clicks[rows.index])
