"""A Kaggle entry: read two files, fit CTRBoost, and write a submission.

    python docs/examples/kaggle.py train.csv test.csv --target click --id id

With no files it runs on a generated log.
"""

import argparse

import pandas as pd
from tables import pop_labels, read_table

from skctr import CTRBoostClassifier
from skctr.datasets import make_click_log


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "files", nargs="*", help="the training and the test file: CSV, TSV or Parquet"
    )
    parser.add_argument("--target", default="click", help="the column of clicks")
    parser.add_argument("--id", help="the column that names the rows; by default they are numbered")
    parser.add_argument(
        "--no-header", action="store_true", help="name the columns 0, 1, 2 and so on"
    )
    parser.add_argument("--output", default="submission.csv")
    parser.add_argument("--rows", type=int, default=20_000, help="size of the generated log")
    arguments = parser.parse_args()
    if len(arguments.files) not in (0, 2):
        parser.error("give a training file and a test file")

    names, header = [arguments.id] if arguments.id else [], not arguments.no_header
    if arguments.files:
        train = read_table(arguments.files[0], arguments.target, header=header)
        y = pop_labels(train, arguments.target)
        test = read_table(
            arguments.files[1],
            *names,
            *train.columns if header else (),
            header=header,
            as_text=names,
        )
        if not header and test.shape[1] == train.shape[1]:  # it has no target, so its numbers shift
            test.columns = train.columns
    else:
        frame, y = make_click_log(arguments.rows, random_state=0)
        train, y, test = frame[::2], y[::2], frame[1::2]
    train = train.drop(columns=names, errors="ignore")

    model = CTRBoostClassifier(n_jobs=-1, random_state=0).fit(train, y)
    chances = model.predict_proba(test[train.columns])[:, 1]
    ids = test[arguments.id].array if arguments.id else range(len(test))
    submission = pd.DataFrame({arguments.id or "id": ids, arguments.target: chances})
    submission.to_csv(arguments.output, index=False)
    print(f"Wrote {len(submission):,} rows to {arguments.output}, mean {chances.mean():.4f}.")


if __name__ == "__main__":
    main()
