"""`feature_importances_`, and scikit-learn's selectors."""

import pickle

import numpy as np
import pandas as pd
import pytest
from golden.make import FOLDER
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel
from support import CLASSIFIERS, RANKERS, REGRESSORS, over, quick, small

from skctr import (
    CTRBoostClassifier,
    CTRBoostRegressor,
    DSSMRanker,
    FFMClassifier,
    FieldEncoder,
    FMClassifier,
    FMRegressor,
    LRClassifier,
    LRRegressor,
    load,
    save,
)
from skctr._estimators import score
from skctr.inspection import explain


@pytest.fixture(scope="module")
def planted():
    """Only the columns b and d matter."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 4)), columns=list("abcd"))
    return X, (rng.random(600) < expit(3 * X["b"] - 3 * X["d"])).to_numpy(int)


def brief(kind, **params):
    if kind in (CTRBoostClassifier, CTRBoostRegressor):
        return small(kind, max_trees=10, max_crosses=2, **params)
    return small(kind, max_iter=8, **params)


def shares_of_shap_values(model, X):
    sizes = explain(model, X).by_column.abs().mean()
    return sizes.reindex(X.columns, fill_value=0) / sizes.sum()


@over([*CLASSIFIERS, *REGRESSORS[:2], CTRBoostClassifier, CTRBoostRegressor])
def test_selectors_keep_the_columns_that_matter(kind, planted):
    for selector in SelectFromModel(brief(kind)), RFE(brief(kind), step=2):
        assert selector.fit(*planted).get_feature_names_out().tolist() == ["b", "d"]


def test_a_raw_frames_columns_that_only_act_together_are_kept():
    ids = np.random.default_rng(0).integers(6, size=(2000, 4))
    X = pd.DataFrame(ids, columns=["user", "site", "hour", "ad"]).map("id{}".format)
    selector = SelectFromModel(small(FMClassifier)).fit(X, (ids[:, 1] + ids[:, 3]) % 2)
    assert selector.get_feature_names_out().tolist() == ["site", "ad"]


@pytest.mark.parametrize(
    "model",
    [
        quick(LRRegressor, offset="prior"),
        quick(FFMClassifier, encoder=FieldEncoder(crosses=[("site", "ad")])),
        quick(CLASSIFIERS[4]),
        brief(CTRBoostClassifier, offset="prior"),
        *(quick(kind, query="user", document=["site", "ad"]) for kind in RANKERS),
    ],
    ids=lambda model: type(model).__name__,
)
def test_importances_are_shares_of_shap_values_and_survive_saving(model, log, tmp_path):
    X, y = log[0][:500].copy(), log[1][:500]
    X.insert(1, "prior", X["position"] / -20)
    importances = model.fit(X, y).feature_importances_
    assert_allclose(importances, shares_of_shap_values(model, X), atol=0.01)
    assert_array_equal(pickle.loads(pickle.dumps(model)).feature_importances_, importances)
    for training_state in True, False:
        save(model, tmp_path / "model", training_state=training_state)
        assert_array_equal(load(tmp_path / "model").feature_importances_, importances)


def test_every_class_counts(planted):
    X, _ = planted
    y = np.where(X["a"] > 0.5, 0, np.where(X["c"] > 0, 1, 2))
    a, b, c, d = brief(LRClassifier).fit(X, y).feature_importances_
    assert min(a, c) > 3 * max(b, d)


@pytest.mark.parametrize("model", [brief(FMClassifier), brief(DSSMRanker, query="b")], ids=str)
def test_a_loaded_model_measures_importances_on_the_rows_that_follow(model, planted, tmp_path):
    X, y = planted
    model.fit(X[:500], y[:500])
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model").partial_fit(X[500:], y[500:])
    sizes = explain(loaded, X[500:], background=X[500:]).by_column.abs().mean()
    assert_allclose(loaded.feature_importances_, sizes / sizes.sum(), atol=0.02)


def test_a_model_too_wide_to_store_its_means_stores_importances(planted, tmp_path, monkeypatch):
    monkeypatch.setattr(score, "_MAX_STORED_MEANS", 1)
    X, y = planted
    save(model := brief(FMClassifier).fit(X, y), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    assert loaded.feature_importances_[[1, 3]].sum() > 0.8
    assert_allclose(explain(loaded, X).score, model.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix], ids=["dense", "sparse"])
@over([LRRegressor, FMRegressor])
def test_one_hot_columns_each_get_their_own_number(kind, form):
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(6)[rng.integers(6, size=1000)] for _ in range(2)])
    y = 3 * X[:, 2] - 3 * X[:, 9] + rng.normal(0, 0.1, 1000)
    importances = brief(kind).fit(form(X), y).feature_importances_
    assert set(np.argsort(importances)[-2:]) == {2, 9}
    assert importances.sum() == pytest.approx(1)


def test_coef_exists_only_where_it_is_by_column(planted):
    X, y = planted
    matrix = sparse.csr_matrix(X)
    model = brief(LRClassifier).fit(matrix, y)
    assert_array_equal(model.coef_, model.encoded_coef_)
    assert model.coef_.shape == (1, 4)
    for given, options in (
        (X, {}),
        (matrix, {"encoder": FieldEncoder(crosses=[(0, 2)])}),
        (matrix.multiply([0.01, 1, 1, 1]).tocsr(), {"offset": 0}),
    ):
        selector = SelectFromModel(brief(LRClassifier, **options)).fit(given, y)
        assert selector.get_support().tolist() == [False, True, False, True]
        with pytest.raises(AttributeError, match="encoded_coef_"):
            _ = selector.estimator_.coef_


def test_a_model_without_importances_says_why():
    with pytest.raises(NotFittedError):
        _ = FMClassifier().feature_importances_
    for folder in "format1", "format2":
        with pytest.raises(AttributeError, match="saved by release"):
            _ = load(FOLDER / folder / "FMClassifier.skctr").feature_importances_
