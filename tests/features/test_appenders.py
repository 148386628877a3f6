import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import LIBRARIES, over, quick, scores

import skctr
from skctr import FMClassifier, StatisticsEncoder, TreeLeafEncoder

APPENDERS = [StatisticsEncoder, TreeLeafEncoder]
ON_PURPOSE = dict.fromkeys(
    ("check_transformer_general", "check_transformer_data_not_an_array"),
    "fit_transform hides each row's own target",
) | {"check_sample_weight_equivalence_on_dense_data": "counts are of rows, whatever they weigh"}


@parametrize_with_checks(
    [kind() for kind in APPENDERS], expected_failed_checks=lambda _: ON_PURPOSE
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
@over(APPENDERS)
def test_the_frame_keeps_its_library_and_its_columns(kind, library, log):
    X, y = log
    encoder = kind(random_state=0).fit(X, y)
    expected = encoder.transform(X)
    assert expected.columns.tolist() == encoder.get_feature_names_out().tolist()
    assert expected[X.columns].equals(X)
    out = encoder.transform(given := LIBRARIES[library](X[X.columns[::-1]]))
    model = quick(FMClassifier).fit(expected, y)
    assert type(out) is type(given)
    assert_array_equal(scores(model, out), scores(model, expected))


@over(APPENDERS)
def test_the_index_is_kept_and_a_clash_is_refused(kind, log):
    X = log[0].set_axis(np.arange(1500) // 2)
    out = kind().fit_transform(X, log[1])
    assert out.index.equals(X.index)
    with pytest.raises(ValueError, match="already has columns"):
        kind().fit_transform(out, log[1])


@over(APPENDERS)
def test_a_record_batch_keeps_its_long_ids_with_gaps(kind):
    ids = [None if at % 7 == 0 else 2**62 + at % 5 for at in range(100)]
    batch = pa.record_batch({"ad": pa.array(ids, pa.int64()), "slot": np.arange(100) % 3})
    out = kind(random_state=0).fit_transform(batch, np.arange(100) % 5 == 1)
    assert pa.table(out)["ad"].to_pylist() == ids


def test_a_pipeline_is_saved_whole(log, tmp_path):
    model = make_pipeline(StatisticsEncoder(), TreeLeafEncoder(), quick(FMClassifier)).fit(*log)
    skctr.save(model, tmp_path / "model")
    assert_array_equal(scores(skctr.load(tmp_path / "model"), log[0]), scores(model, log[0]))
