"""A Kaggle entry: blend factorization machines with trees over target statistics.

    python docs/examples/kaggle.py train.csv test.csv --target click --id id

With no files it runs on a generated log.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from tables import pop_labels, read_table

from skctr import FMClassifier, StatisticsEncoder, TreeLeafEncoder
from skctr.datasets import make_click_log


class Blend(VotingClassifier):
    """Average log odds. A mean of probabilities would blunt the confident members."""

    def predict_proba(self, X):
        odds = [logit(member.predict_proba(X).clip(1e-3, 1 - 1e-3)) for member in self.estimators_]
        return expit(np.average(odds, axis=0, weights=self.weights))


class AppendScore(TransformerMixin, BaseEstimator):
    """Append a model's score as a column. For the training rows it comes from the other folds."""

    def __init__(self, model):
        self.model = model

    def fit(self, X, y):
        self.model_ = clone(self.model).fit(X, y)
        return self

    def fit_transform(self, X, y):
        self.fit(X, y)
        folds = StratifiedKFold(3, shuffle=True, random_state=0)
        return X.assign(
            model_score=cross_val_predict(self.model, X, y, cv=folds, method="decision_function")
        )

    def transform(self, X):
        return X.assign(model_score=self.model_.decision_function(X))


def make_entry(n_rows, seed=0):
    """Return the whole pipeline, which takes a raw frame."""

    def on_numbers(trees):
        numbers = make_column_selector(dtype_include=["number", "bool"], dtype_exclude="timedelta")
        floats = FunctionTransformer(pd.DataFrame.astype, kw_args={"dtype": "float32"})
        return make_pipeline(make_column_transformer((floats, numbers)), trees)

    large = n_rows >= 50_000
    boosted = HistGradientBoostingClassifier(
        learning_rate=0.08 if large else 0.04,
        max_leaf_nodes=63 if large else 31,
        max_iter=400,
        max_features=0.2,
        max_bins=63,
        min_samples_leaf=20,
        l2_regularization=10,
        early_stopping=True,
        n_iter_no_change=20,
        random_state=seed,
    )
    forest = RandomForestClassifier(
        60, min_samples_leaf=5, max_samples=min(25_000, n_rows), random_state=seed
    )
    members = [
        ("fm", FMClassifier(random_state=seed)),
        ("boosted", on_numbers(boosted)),
        ("forest", on_numbers(forest)),
    ]
    statistics = make_pipeline(
        AppendScore(FMClassifier(random_state=seed)),
        StatisticsEncoder(cv=10 if large else 5, random_state=seed),
        Blend(members, voting="soft", weights=[2, 4, 1]),
    )
    leaves = make_pipeline(
        TreeLeafEncoder(random_state=seed), FMClassifier(max_iter=20, random_state=seed)
    )
    return Blend([("statistics", statistics), ("leaves", leaves)], voting="soft", weights=[14, 1])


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

    chances = make_entry(len(train)).fit(train, y).predict_proba(test[train.columns])[:, 1]
    ids = test[arguments.id].array if arguments.id else range(len(test))
    submission = pd.DataFrame({arguments.id or "id": ids, arguments.target: chances})
    submission.to_csv(arguments.output, index=False)
    print(f"Wrote {len(submission):,} rows to {arguments.output}, mean {chances.mean():.4f}.")


if __name__ == "__main__":
    main()
