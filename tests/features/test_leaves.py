from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from support import constant_loss, loss, quick, small

from skctr import FFMClassifier, LRClassifier, TreeLeafEncoder, save


@pytest.fixture(scope="module")
def disc():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(6000, 2)), columns=["a", "b"])
    return X, ((X["a"] > 0.3) ^ (X["b"] > -0.3)).to_numpy()


def trees_of(library):
    if library == "sklearn":
        return RandomForestClassifier(10, max_depth=4, random_state=0)
    name, options = {
        "lightgbm": ("LGBMClassifier", {"verbose": -1, "n_jobs": 1}),
        "xgboost": ("XGBClassifier", {"n_jobs": 1}),
        "catboost": (
            "CatBoostClassifier",
            {"verbose": 0, "thread_count": 1, "allow_writing_files": False},
        ),
    }[library]
    return getattr(import_module(library), name)(n_estimators=10, max_depth=4, **options)


@pytest.mark.parametrize("library", [None, "sklearn", "lightgbm", "xgboost", "catboost"])
def test_leaves_give_lr_an_interaction(library, disc):
    X, y = disc
    model = make_pipeline(
        TreeLeafEncoder(library and trees_of(library), random_state=0), small(LRClassifier)
    )
    assert model.fit(X[:5000], y[:5000]).score(X[5000:], y[5000:]) > 0.95
    assert set(list(model[-1].encoder_.kinds_.values())[2:]) == {"ids"}


def test_leaves_do_not_leak(split_log):
    X, y, X_test, y_test = split_log
    noise = np.random.default_rng(0).permutation(y)[:6000]
    model = make_pipeline(TreeLeafEncoder(random_state=0), small(LRClassifier)).fit(X[:6000], noise)
    assert len(model[-1].encoder_.kinds_) == X.shape[1] + 20
    assert loss(model, X_test, y_test) < constant_loss(y_test) + 0.005


def test_only_the_rows_that_the_trees_saw_lack_leaves(disc):
    X, y = disc
    encoder = TreeLeafEncoder(subsample=0.25, random_state=0)
    in_fit = encoder.fit_transform(X, y).drop(columns=X.columns)
    later = encoder.transform(X).drop(columns=X.columns)
    hidden = in_fit.isna().any(axis=1)
    assert hidden.sum() == 1500
    assert in_fit[hidden].isna().all(axis=None)
    assert in_fit[~hidden].equals(later[~hidden])
    assert later.notna().all(axis=None)
    assert later.nunique().min() > 1


def test_each_column_is_the_leaf_of_one_tree(disc):
    X, y = disc
    encoder = TreeLeafEncoder(trees_of("sklearn"), random_state=0).fit(X, y)
    leaves = encoder.transform(X).drop(columns=X.columns)
    assert_array_equal(leaves.to_numpy(int), encoder.estimator_.apply(X.to_numpy()))


def test_leaves_lower_the_held_out_loss_of_a_log(split_log):
    X, y, X_test, y_test = split_log
    model = make_pipeline(TreeLeafEncoder(random_state=0), small(LRClassifier)).fit(X, y)
    assert loss(model, X_test, y_test) < loss(small(LRClassifier).fit(X, y), X_test, y_test) - 0.003


def test_sparse_input_gets_a_field_a_tree(disc):
    model = make_pipeline(TreeLeafEncoder(random_state=0), quick(FFMClassifier)).fit(
        sparse.csr_matrix(disc[0]), disc[1]
    )
    assert len(set(model[-1].fields_)) == 2 + 20
    assert len(model[0].get_feature_names_out()) == model[-1].n_features_in_


def test_trees_without_leaves_are_refused(disc):
    with pytest.raises(TypeError, match="does not tell its leaves"):
        TreeLeafEncoder(HistGradientBoostingClassifier(max_iter=1)).fit(*disc)


def test_another_librarys_trees_are_not_saved(disc, tmp_path):
    with pytest.raises(TypeError, match="RandomForestClassifier"):
        save(TreeLeafEncoder(trees_of("sklearn")).fit(*disc), tmp_path / "encoder")
