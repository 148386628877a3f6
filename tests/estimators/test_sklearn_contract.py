import pickle

import joblib
import pytest
from numpy.testing import assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import (
    CLASSIFIERS,
    RANKERS,
    REGRESSORS,
    constant_loss,
    loss,
    over,
    quick,
    scores,
    small,
)

import skctr
from skctr import FFMClassifier, FieldEncoder, FMClassifier, LRClassifier


@parametrize_with_checks(
    [*(small(kind, max_iter=15) for kind in CLASSIFIERS + REGRESSORS), FieldEncoder()],
)
def test_estimator_checks(estimator, check):
    check(estimator)


@over(CLASSIFIERS + REGRESSORS)
def test_pickles_and_loads_as_a_read_only_map(kind, log, tmp_path):
    X, y = log
    model = quick(kind).fit(X, y)
    assert_array_equal(scores(pickle.loads(pickle.dumps(model)), X), scores(model, X))
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(scores(mapped, X), scores(model, X))
    assert_array_equal(scores(mapped.partial_fit(X, y), X), scores(model.partial_fit(X, y), X))


def test_a_parallel_search_over_the_encoder_equals_a_serial_one(log):
    grid = {"n_factors": [2, 4], "encoder__min_count": [1, 3]}
    serial, parallel = (
        GridSearchCV(quick(FMClassifier), grid, cv=2, scoring="neg_log_loss", n_jobs=n).fit(*log)
        for n in (1, 2)
    )
    assert_array_equal(
        serial.cv_results_["mean_test_score"], parallel.cv_results_["mean_test_score"]
    )
    assert len(set(serial.cv_results_["mean_test_score"])) == 4


@pytest.mark.parametrize("threshold", [0, 1], ids=["dense", "sparse"])
@over([FFMClassifier, skctr.DeepFMClassifier])
def test_one_hot_columns_form_one_field_each(kind, threshold, log):
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["platform", "advertiser"]),
        (KBinsDiscretizer(4, strategy="uniform"), ["position"]),
        sparse_threshold=threshold,
    )
    pipeline = make_pipeline(encoder, quick(kind)).fit(*log)
    assert len(set(pipeline[-1].fields_)) == 3
    assert cross_val_score(pipeline, *log, cv=2, scoring="roc_auc").mean() > 0.55


def test_works_inside_meta_estimators(log):
    members = [("lr", small(LRClassifier)), ("fm", small(FMClassifier))]
    for model in (
        CalibratedClassifierCV(small(FMClassifier), cv=2),
        StackingClassifier(members, cv=2),
    ):
        assert loss(model.fit(*log), *log) < constant_loss(log[1]) - 0.01


@over(CLASSIFIERS + REGRESSORS + RANKERS)
def test_every_parameter_is_documented_and_checked(kind, log):
    for name in kind().get_params():
        assert f"\n{name} : " in kind.__doc__
    with pytest.raises(ValueError, match=r"max_iter of .* must be .*; got 0"):
        kind(max_iter=0).fit(*log)
