"""A Kaggle entry: blend a factorization machine with trees over target statistics.

    python docs/examples/kaggle.py train.csv test.csv --target click --id id

With no files it runs on a generated log.
"""

from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.pipeline import make_pipeline

from skctr import FMClassifier, StatisticsEncoder, TreeLeafEncoder


def make_entry(n_rows, seed=0):
    """Return the whole pipeline, which takes a raw frame."""
    boosted = HistGradientBoostingClassifier(
        learning_rate=0.03 if n_rows < 100_000 else 0.1,
        max_iter=400,
        max_features=0.2,
        min_samples_leaf=40,
        l2_regularization=10,
        early_stopping=n_rows >= 1000,
        n_iter_no_change=20,
        random_state=seed,
    )
    forest = RandomForestClassifier(
        60, min_samples_leaf=5, max_samples=min(40_000 / n_rows, 1.0), random_state=seed
    )
    numbers = make_column_transformer(
        (
            "passthrough",
            make_column_selector(dtype_include=["number", "bool"], dtype_exclude="timedelta"),
        )
    )
    trees = VotingClassifier(
        [("boosted", boosted), ("forest", forest)], voting="soft", weights=[2, 1]
    )
    members = [
        (
            "leaves",
            make_pipeline(TreeLeafEncoder(random_state=seed), FMClassifier(random_state=seed)),
        ),
        ("trees", make_pipeline(StatisticsEncoder(random_state=seed), numbers, trees)),
    ]
    return VotingClassifier(members, voting="soft", weights=[1, 2])
