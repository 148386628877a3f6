import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import CLASSIFIERS, REGRESSORS, constant_loss, loss, over, quick, scores, small

from skctr import FFMClassifier, FieldEncoder, FMClassifier, FMRegressor, LRClassifier, load, save
from skctr.datasets import make_click_log
from skctr.io import dump_libffm, iter_libffm


def stream(model, X, y, size):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size])
    return model


@over(CLASSIFIERS)
def test_one_streamed_pass_matches_one_epoch(kind, split_log):
    X, y, X_test, y_test = split_log
    in_memory = loss(small(kind, max_iter=1, early_stopping=False).fit(X, y), X_test, y_test)
    # Both take the same steps, but the epoch knows all the ids from its first row.
    assert loss(stream(small(kind), X, y, 10_000), X_test, y_test) < in_memory + 0.01


@over(CLASSIFIERS)
def test_a_tiny_one_class_first_chunk_spoils_nothing(kind, split_log):
    X, y, X_test, y_test = split_log
    plain = loss(stream(small(kind), X, y, 10_000), X_test, y_test)
    model = small(kind).partial_fit(X[y == 0][:3], y[y == 0][:3])
    assert loss(stream(model, X, y, 10_000), X_test, y_test) < plain + 0.005


@over([LRClassifier, FMClassifier, FFMClassifier])
def test_many_passes_over_a_stream_come_close_to_a_fit(kind):
    rng = np.random.default_rng(0)
    ids = {f"of {size}": rng.integers(size, size=30_000) for size in (20, 100, 1000)}
    log_odds = sum(rng.normal(0, 0.6, 1000)[column] for column in ids.values()) - 1.5
    X = pd.DataFrame(ids).astype("category")
    y = rng.logistic(size=30_000) < log_odds
    test = X[20_000:], y[20_000:]
    model = kind(random_state=0)
    for _ in range(10):
        stream(model, X[:20_000], y[:20_000], 2000)
    fitted = kind(random_state=0).fit(X[:20_000], y[:20_000])
    assert loss(model, *test) < loss(fitted, *test) + 0.008


def test_an_ffm_stream_of_many_fields_keeps_the_click_rate():
    X, y = make_click_log(20_000, click_rate=0.05, random_state=0)
    model = stream(FFMClassifier(random_state=0), X, y, 1000)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.12)


@over(REGRESSORS)
def test_a_regressor_recovers_from_a_one_row_first_chunk(kind, split_log):
    X, _, X_test, _ = split_log
    y, y_test = (1000.0 * rows["position"].to_numpy() for rows in (X, X_test))
    assert stream(small(kind).partial_fit(X[:1], y[:1]), X, y, 2000).score(X_test, y_test) > 0.95


@over(CLASSIFIERS)
def test_new_ids_are_learned_and_change_no_other_score(kind):
    old = pd.DataFrame({"ad": list("ab") * 100, "site": "old"})
    model = small(kind).partial_fit(old, [0, 1] * 100)
    coef = model.encoded_coef_.copy()
    new = pd.DataFrame({"ad": np.tile(np.arange(20), 200).astype(str), "site": "new"})
    labels = new["ad"].astype(int) % 2
    assert stream(model, new, labels, 1000).score(new, labels) == 1
    kept = np.isin(
        model.encoder_.get_feature_names_out()[: coef.shape[1]], ["ad=a", "ad=b", "site=old"]
    )
    assert_array_equal(model.encoded_coef_[:, : coef.shape[1]][:, kept], coef[:, kept])


@over([FMClassifier, FFMClassifier])
def test_growing_the_tables_alone_changes_no_score(kind, log):
    X, y = log[0].drop(columns=["time", "price"]), log[1]  # their knots follow a growing range
    model = quick(kind, solver="sgd", alpha=0.0, encoder=FieldEncoder(min_count=1)).fit(
        X[:700], y[:700]
    )
    before, size = scores(model, X[:700]), model.encoded_coef_.size
    model.set_params(learning_rate=1e-20).partial_fit(X[700:], y[700:])
    assert model.encoded_coef_.size > size
    assert_allclose(scores(model, X[:700]), before, atol=1e-6)


def test_a_capped_vocabulary_gives_way_to_fresh_ids():
    model = small(FMClassifier, encoder=FieldEncoder(max_features=100), half_life=1000)
    for day in range(20):
        ids = np.tile(np.arange(40), 25)
        X = pd.DataFrame({"ad": [f"d{day}-{ad}" for ad in ids]})
        assert model.partial_fit(X, ids % 2).encoded_coef_.size <= 100
    assert model.score(X, ids % 2) == 1


def test_ids_survive_read_csv_changing_its_mind():
    ads = ["7", "8"] * 100 + ["7", "8", "", "8"] * 50 + ["7", "8", "x1", "8"] * 50
    text = "ad,click\n" + "".join(f"{ad},{int(ad == '8')}\n" for ad in ads)
    model, dtypes = small(LRClassifier), set()
    for chunk in pd.read_csv(io.StringIO(text), chunksize=200):
        dtypes.add(chunk["ad"].dtype)
        model.partial_fit(chunk[["ad"]], chunk["click"])
    assert len(dtypes) == 3
    as_text, as_number = (
        scores(model, pd.DataFrame({"ad": ids})) for ids in (["7", "8"], [7.0, 8.0])
    )
    assert_array_equal(as_text, as_number)
    assert as_text[0] < -1 < 1 < as_text[1]


def test_each_chunk_is_scored_before_it_is_learned(log):
    X, y = log
    X = X[["platform", "position"]]
    model = quick(FMClassifier).fit(X[:1000], y[:1000])
    expected = loss(model, X[1000:], y[1000:])
    assert model.partial_fit(X[1000:], y[1000:]).history_["validation_loss"][-1] == pytest.approx(
        expected
    )


def test_forgetting_follows_drift():
    rng = np.random.default_rng(0)
    ids = rng.integers(50, size=110_000)
    X, late = pd.DataFrame({"ad": ids.astype(str)}), np.arange(len(ids)) >= 100_000
    y = rng.random(len(ids)) < np.where((ids % 2 == 0) ^ late, 0.1, 0.9)
    slow, quick_to_forget = (
        loss(stream(small(LRClassifier, half_life=life), X, y, 2000), X[late], y[late])
        for life in (None, 4000)
    )
    assert quick_to_forget < 0.4 < slow


@over([*CLASSIFIERS, FMRegressor])
def test_streaming_goes_on_after_fit(kind, split_log):
    X, y, X_test, y_test = split_log

    def error(model):
        return -model.score(X_test, y_test) if kind is FMRegressor else loss(model, X_test, y_test)

    model = small(kind).fit(X[:3000], y[:3000])
    before = error(model)
    assert error(stream(model, X[3000:], y[3000:], 6000)) < before - 0.002


def test_a_bad_chunk_leaves_the_stream_usable(log):
    X, y = log
    model, twin = (small(FMClassifier).partial_fit(X[:500], y[:500]) for _ in range(2))
    with pytest.raises(TypeError, match="'price'"):
        model.partial_fit(X[500:].assign(price=1j), y[500:])
    with pytest.raises(ValueError, match="the classes are 0, 1"):
        model.partial_fit(X[500:], y[500:] + 1)
    assert_array_equal(*(scores(own.partial_fit(X[500:], y[500:]), X) for own in (model, twin)))


def test_a_libffm_file_streams_into_ffm(split_log, tmp_path):
    X, y, _, _ = split_log
    encoder = FieldEncoder().fit(X, y)
    dump_libffm(encoder.transform(X), y, tmp_path / "log", encoder.fields_)
    model = small(FFMClassifier)
    for chunk, labels, fields in iter_libffm(tmp_path / "log", 4000):
        model.set_params(fields=fields).partial_fit(chunk, labels)
    assert model.history_["validation_loss"][-1] < constant_loss(labels) - 0.01


def test_a_chunk_of_huge_weights_does_not_wipe_out_the_history(split_log):
    X, y, *test = split_log
    model = small(FMClassifier).fit(X[:5000], y[:5000])
    before = loss(model, *test)
    model.partial_fit(X[5000:5300], y[5000:5300], sample_weight=np.full(300, 1e6))
    assert loss(model, *test) < before + 0.01


def test_the_negative_rate_may_change_between_days(split_log, tmp_path):
    X, y, X_test, y_test = split_log
    kept = (y == 1) | (np.random.default_rng(0).random(len(y)) < 0.1)
    model = small(FMClassifier, negative_rate=0.1).fit(X[kept], y[kept])
    save(model.set_params(negative_rate=1.0), tmp_path / "model.skctr")
    model = load(tmp_path / "model.skctr").partial_fit(X_test[:200], y_test[:200])
    assert model.predict_proba(X_test)[:, 1].mean() == pytest.approx(y_test.mean(), rel=0.2)


def test_the_negative_rate_is_not_applied_to_clicks_that_sort_first():
    X, y = pd.DataFrame({"ad": list("abc") * 10}), ["click", "no click", "no click"] * 10
    with pytest.raises(ValueError, match="would take 'click' for the negatives"):
        LRClassifier(negative_rate=0.1).fit(X, y)


@pytest.mark.parametrize("name", ["poisson", "squared_error"])
def test_revenue_after_a_first_chunk_of_zeros(name, split_log):
    X, y, X_test, _ = split_log
    revenue = y[:5000] * np.random.default_rng(0).lognormal(8, 1, 5000)
    model = small(FMRegressor, loss=name).partial_fit(X[:50], np.zeros(50))
    predictions = stream(model, X[:5000], revenue, 1000).predict(X_test)
    assert predictions.mean() == pytest.approx(revenue.mean(), rel=0.3)
    assert np.isfinite(model.history_["validation_loss"]).all()
