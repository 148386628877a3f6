"""Rotating an FM, comparing an FFM with an FM, and sampling rows for each class."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from support import loss, small

import skctr
from skctr import FFMClassifier, FMClassifier, LRClassifier, WideDeepClassifier
from skctr import _constants as constants
from skctr._solvers.rotation import principal_axes, rotate

N_TRAIN = 8000


def planted_pairs(n_fields, field_aware):
    """Return ids and clicks. Either all the pairs of fields act through one vector, or one pair."""
    rng = np.random.default_rng(0)
    ids = rng.integers(20, size=(N_TRAIN + 4000, n_fields))
    vectors = rng.normal(size=(n_fields, 20, 2))[np.arange(n_fields), ids]
    if field_aware:
        others = rng.normal(size=(n_fields, 20, 2))[np.arange(n_fields), ids]
        odds = sum((vectors[:, i] * others[:, j]).sum(1) for i, j in pairwise(range(n_fields)))
    else:
        odds = 0.06 * (vectors.sum(1) ** 2 - (vectors**2).sum(1)).sum(1)
    X = pd.DataFrame(ids).add_prefix("id").astype("category")
    return X, rng.random(len(odds)) < expit(odds)


def vectors_agree(model):
    return np.allclose(model.factors_, model.factors_[:, :1])


def test_rotating_changes_no_score_and_leaves_the_factors_uncorrelated():
    X, y = planted_pairs(4, field_aware=False)
    fitted = FMClassifier(max_iter=3, random_state=0).fit(X, y)
    before = fitted.decision_function(X[:100])
    (model,) = fitted.state_.models
    fields = fitted.state_.encoding.space.fields
    slopes = np.zeros_like(model.priors.factors)
    total_variance = model.factor_prior_variances()

    axes = principal_axes(model.table, fields, slopes, np.ones(4))
    rotate(model, model.copy(), slopes, axes)

    assert_allclose(fitted.decision_function(X[:100]), before, atol=1e-5)
    assert_allclose(model.factor_prior_variances(), total_variance, rtol=1e-4)
    counts = model.table.counts[: len(fields), None]
    products = fitted.factors_.T @ (counts * fitted.factors_)
    assert_allclose(products, np.diag(np.diag(products)), atol=1e-4 * products.max())


@pytest.fixture(scope="module")
def faint_pairs():
    X, y = planted_pairs(16, field_aware=False)
    shapes = []

    def note_shape(checkpoint):
        if checkpoint.epoch == 1:
            shapes.append(checkpoint.get_model().factors_.shape)

    model = FFMClassifier(random_state=0).fit(X[:N_TRAIN], y[:N_TRAIN], callback=note_shape)
    return X[N_TRAIN:], y[N_TRAIN:], model, shapes, LRClassifier().fit(X[:N_TRAIN], y[:N_TRAIN])


def test_ffm_finds_effects_that_only_an_fm_can_pool(faint_pairs):
    X, y, model, shapes, linear = faint_pairs
    assert loss(model, X, y) < 0.95 * loss(linear, X, y)
    assert vectors_agree(model)
    assert shapes == [model.factors_.shape]


def test_an_ffm_that_is_an_fm_saves_and_goes_on_learning(faint_pairs, tmp_path):
    X, y, model, *_ = faint_pairs
    skctr.save(model, tmp_path / "model")
    loaded = skctr.load(tmp_path / "model")
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X))
    loaded.partial_fit(X[:2000], y[:2000])
    assert not vectors_agree(loaded)
    assert loss(loaded, X[2000:], y[2000:]) < loss(model, X[2000:], y[2000:]) + 0.005


def test_ffm_stays_field_aware_where_the_effects_are():
    X, y = planted_pairs(5, field_aware=True)
    assert not vectors_agree(FFMClassifier(max_iter=24, random_state=0).fit(X, y))


def test_sampling_rows_for_each_class_loses_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    ids = rng.integers(30, size=(6000, 2))
    effects = rng.normal(0, 2, (2, 30, 6))
    chances = softmax(effects[0, ids[:, 0]] + effects[1, ids[:, 1]], axis=1)
    y = (rng.random((6000, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    X = pd.DataFrame(ids, columns=["user", "item"]).astype("category")

    def cross_entropy():
        predicted = LRClassifier(max_iter=6, random_state=0).fit(X, y).predict_proba(X)
        return -(chances * np.log(predicted)).sum(axis=1).mean()

    sampled = cross_entropy()
    monkeypatch.setattr(constants, "CONTROLS_PER_CASE", 1e30)
    assert sampled == pytest.approx(cross_entropy(), abs=0.004)


def test_wide_and_deep_gives_no_factors_to_its_crosses():
    X, y = planted_pairs(3, field_aware=True)
    model = small(WideDeepClassifier, crosses=[("id0", "id1")], max_iter=4).fit(X[:2000], y[:2000])
    is_cross = model.fields_ == 3
    assert not model.factors_[is_cross].any()
    assert model.factors_[~is_cross].any(axis=1).all()
    assert model.encoded_coef_[..., is_cross].any()
