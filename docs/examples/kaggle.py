"""A Kaggle entry: read two files, fit CTRBoost, and write a submission.

    python docs/examples/kaggle.py train.csv test.csv --target click --id id

With no files it runs on a generated log.
"""

import argparse

import numpy as np
import pandas as pd
from tables import brief_messages, pop_labels, pop_numbers, read_table

from skctr import CTRBoostClassifier, CTRBoostRegressor
from skctr.datasets import make_click_log

SETTINGS = {"n_jobs": -1, "random_state": 0}
NEGATIVE_WORDS = "no", "n", "false", "f"


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("files", nargs="*", help="the training and the test file: CSV, TSV or Parquet")
    add("--target", default="click", help="the column to predict")
    add("--id", help="the column that names the rows; by default they are numbered")
    add("--groups", help="a column, such as the user, whose values are new in the test file")
    task = parser.add_mutually_exclusive_group().add_argument
    task("--positive", help="the label whose probability to submit; by default the larger one")
    task(
        "--loss",
        choices=["squared_error", "absolute_error", "quantile", "poisson", "tweedie", "log_loss"],
        help="the target is a number: fit a regressor with this loss",
    )
    task("--impressions", help="the column of impressions, where the target counts their clicks")
    add("--quantile", type=float, help="the quantile that --loss quantile predicts, such as 0.9")
    add("--no-header", action="store_true", help="name the columns 0, 1, 2 and so on")
    add("--output", default="submission.csv")
    add("--rows", type=int, default=20_000, help="size of the generated log")
    arguments = parser.parse_args()
    if len(arguments.files) not in (0, 2):
        parser.error("give a training file and a test file")
    if (arguments.loss == "quantile") != (arguments.quantile is not None):
        parser.error("--loss quantile and --quantile need each other")
    if not arguments.files and (arguments.id or arguments.groups or arguments.impressions):
        parser.error("--id, --groups and --impressions name columns of your own files")
    return arguments


def stated(*names):
    return [name for name in names if name]


def text_columns(frame, names):
    return {name for name in names if pd.api.types.is_string_dtype(frame[name].dtype)}


def read_as_text(path, columns, **options):
    """Return these columns of a CSV file as they are written there. Parquet keeps its types."""
    frame = read_table(path, as_text=columns, **options)
    for name in text_columns(frame, columns):
        frame[name] = frame[name].str.strip()
    return frame[columns]


def read_files(arguments):
    """Return the training and the test rows. The latter have no targets."""
    train_file, test_file = arguments.files
    header = not arguments.no_header
    answers = stated(arguments.target, arguments.impressions)
    ids = stated(arguments.id)
    train = read_table(train_file, *answers, *stated(arguments.groups), header=header)
    inputs = [name for name in train if name not in answers]

    options = {}
    if not header:
        # A test file that lacks the targets has its other columns in other places.
        n_columns = read_table(test_file, header=False, nrows=1).shape[1]
        layouts = [list(train), [name for name in train if name != arguments.target], inputs]
        fitting = [names for names in layouts if len(names) == n_columns]
        if not fitting:
            raise SystemExit(f"{test_file} has {n_columns} columns; expected {len(inputs)}.")
        options["names"] = fitting[0]
    features = [name for name in inputs if name != arguments.groups]
    test = read_table(test_file, *ids, *features, header=header, as_text=ids, **options)

    # One "SW1A" makes a column text in its own file, and leaves the other's 02139 as 2139.
    shared = [name for name in inputs if name in test and name not in ids]
    train_texts = text_columns(train, shared)
    test_texts = text_columns(test, shared)
    if names := sorted(test_texts - train_texts):
        train[names] = read_as_text(train_file, names, header=header)
    if names := sorted(train_texts - test_texts):
        test[names] = read_as_text(test_file, names, header=header, **options)
    return train, test.drop(columns=answers, errors="ignore")


def generate_rows(arguments):
    log, clicks = make_click_log(arguments.rows, random_state=0)
    return log.assign(**{arguments.target: clicks})[::2], log[1::2]


def pop_clicks(train, arguments):
    """Take the target out of the rows, as 1 for the positive label and 0 for the other."""
    advice = "For a number pass --loss, and for counts of clicks pass --impressions."
    labels = pop_labels(train, arguments.target, advice)
    first, second = np.unique(labels).tolist()
    if arguments.positive is None:
        if not isinstance(first, str) or first.lower() in NEGATIVE_WORDS:
            return (labels == second).astype(int)
    elif arguments.positive in (str(first), str(second)):
        return (labels.astype(str) == arguments.positive).astype(int)
    raise SystemExit(f"Say which label to predict: --positive '{first}' or --positive '{second}'.")


def pop_rates(train, arguments):
    """Take the counts out of the rows, and return the click rates and the impressions."""
    clicks = pop_numbers(train, arguments.target)
    impressions = pop_numbers(train, arguments.impressions)
    impossible = np.flatnonzero((clicks < 0) | (clicks > impressions))
    if len(impossible):
        row = impossible[0]
        raise SystemExit(
            f"Data row {row + 1} has {clicks[row]:g} clicks in {impressions[row]:g} impressions."
        )
    rates = np.divide(clicks, impressions, out=np.zeros_like(clicks), where=impressions > 0)
    return rates, impressions


def fit_and_predict(train, test, arguments):
    groups = train[arguments.groups] if arguments.groups else None
    weights = None
    if arguments.impressions:
        model = CTRBoostRegressor(loss="log_loss", **SETTINGS)
        y, weights = pop_rates(train, arguments)
    elif arguments.loss:
        model = CTRBoostRegressor(loss=arguments.loss, quantile=arguments.quantile, **SETTINGS)
        y = pop_numbers(train, arguments.target)
    else:
        model = CTRBoostClassifier(**SETTINGS)
        y = pop_clicks(train, arguments)

    # The groups are a feature too, unless the test file lacks them.
    features = [name for name in train if name in test and name != arguments.id]
    model.fit(train[features], y, weights, groups=groups)
    print("Validated on {held_out}: {reason}.".format(**model.validation_))
    if isinstance(model, CTRBoostClassifier):
        return model.predict_proba(test)[:, 1]
    return model.predict(test)


def main():
    arguments = parse_arguments()
    train, test = read_files(arguments) if arguments.files else generate_rows(arguments)
    predictions = fit_and_predict(train, test, arguments)
    ids = test[arguments.id].array if arguments.id else range(len(test))
    submission = pd.DataFrame({arguments.id or "id": ids, arguments.target: predictions})
    submission.to_csv(arguments.output, index=False)
    print(f"Wrote {len(submission):,} rows to {arguments.output}, mean {predictions.mean():.4f}.")


if __name__ == "__main__":
    with brief_messages():
        main()
