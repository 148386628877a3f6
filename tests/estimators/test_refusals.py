"""Bad input gets an error that names the cause, and leaves no half-fitted model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from support import CLASSIFIERS, REGRESSORS, over, quick, run_python, scores

from skctr import FFMClassifier, FMClassifier, LRClassifier


@over([FMClassifier, REGRESSORS[0]])
def test_unreadable_and_missing_values_are_named(kind, log):
    X, y = log
    broken = X.assign(price=X["price"] * 1j)
    with pytest.raises(TypeError, match=r"'price'.*Complex"):
        quick(kind).fit(broken, y)
    with pytest.raises(TypeError, match=r"'price'.*Complex"):
        quick(kind).fit(X, y).predict(broken)
    with pytest.raises(ValueError, match="y contains NaN"):
        quick(kind).fit(X, np.where(X.index == 5, np.nan, y))
    with pytest.raises(ValueError, match="sample_weight contains NaN"):
        quick(kind).fit(X, y, np.where(X.index == 5, np.nan, 1))


def test_one_class_and_no_rows(log):
    X, y = log
    with pytest.raises(ValueError, match="only one class"):
        quick(LRClassifier).fit(X, y * 0)
    with pytest.raises(ValueError, match="needs a row"):
        quick(LRClassifier).fit(X[:0], y[:0])


def test_changed_columns_are_named(log):
    X, y = log
    model = quick(LRClassifier).fit(X, y)
    with pytest.raises(ValueError, match=r"Missing: 'ad'\. Not seen in fit: 'advert'"):
        model.predict(X.rename(columns={"ad": "advert"}))
    with pytest.raises(ValueError, match="Missing: 'site'"):
        model.predict(X.drop(columns="site"))


@over(CLASSIFIERS)
@pytest.mark.parametrize("alpha", ["auto", 0.0])
def test_a_huge_learning_rate_never_gives_nan(kind, alpha, log):
    for solver in (
        ("adagrad", "sgd")
        if "l1" in kind().get_params() and kind is not CLASSIFIERS[3]
        else ("adam",)
    ):
        try:
            assert np.isfinite(
                scores(quick(kind, learning_rate=1e6, solver=solver, alpha=alpha).fit(*log), log[0])
            ).all()
        except ValueError as error:
            assert "diverged" in str(error)


def test_a_failed_fit_changes_nothing(log):
    X, y = log
    diverging = {"solver": "sgd", "learning_rate": 1e6, "alpha": 0.0}
    model = quick(FMClassifier, **diverging)
    with pytest.raises(ValueError, match="diverged"):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    model = quick(FMClassifier, warm_start=True).fit(X, y)
    before = scores(model, X)
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(**diverging).fit(X, y)
    assert_array_equal(scores(model, X), before)


def test_too_many_inferred_fields_say_what_to_pass():
    X = sparse.random(50, 2000, 0.3, "csr", random_state=0)
    with pytest.raises(ValueError, match=r"inferred fields.*fields="):
        quick(FFMClassifier).fit(X, np.arange(50) % 2)


def test_a_model_past_the_memory_cap_is_refused_before_it_is_allocated():
    out = run_python("""
        import resource, numpy as np, skctr
        from scipy import sparse
        resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9,) * 2)
        X = sparse.eye(554_365, format="csr")
        try:
            skctr.FFMClassifier(64, fields=np.arange(554_365) % 86).fit(X, np.arange(554_365) % 2)
        except ValueError as error:
            print(error)
    """)
    assert "24.4 GB" in out
    assert "554,365 features in 86 fields: lower n_factors" in out


def test_repeated_column_names():
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        quick(LRClassifier).fit(pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), [0, 1])
