import io
import itertools
import math
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from every_kind import every_kind
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.calibration import CalibrationDisplay
from sklearn.inspection import PartialDependenceDisplay, permutation_importance
from sklearn.metrics import RocCurveDisplay
from support import (
    CLASSIFIERS,
    LIBRARIES,
    NETWORKS,
    RANKERS,
    REGRESSORS,
    over,
    quick,
    scores,
    small,
)

from skctr import (
    DSSMRanker,
    FFMClassifier,
    FieldEncoder,
    FMClassifier,
    FMRegressor,
    LRClassifier,
    WideDeepClassifier,
    inspection,
    load,
    save,
)
from skctr.datasets import PLANTED_INTERACTIONS, make_click_log


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def pairing():
    """Even ads do well on even sites and odd ads on odd ones, most of all ad 0 on site 0."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "site": rng.integers(6, size=6000),
            "ad": rng.integers(10, size=6000),
            "noise": rng.integers(5, size=6000),
        }
    )
    return X, 10.0 * ((X["site"] + X["ad"]) % 2 == 0) + 30 * ((X["site"] == 0) & (X["ad"] == 0))


@over(CLASSIFIERS + REGRESSORS + RANKERS[:2])
def test_the_parts_sum_to_the_score(kind, log):
    X, y = log
    extra = (
        {"query": "user"}
        if kind in RANKERS
        else {"negative_rate": 0.5}
        if kind in CLASSIFIERS
        else {}
    )
    model = quick(kind, alpha=0.0, **extra).fit(X, y)
    explanation = inspection.explain(model, X[5:400])
    parts = (explanation.linear, explanation.pairs, explanation.network)
    assert_allclose(
        explanation.bias + sum(part.sum(axis=1) for part in parts),
        scores(model, X[5:400]),
        atol=1e-4,
    )
    assert_allclose(explanation.score, scores(model, X[5:400]), atol=1e-4)
    assert explanation.by_field.index.equals(X.index[5:400])


@over(NETWORKS)
def test_a_class_under_tanh_and_batch_normalisation(kind, log):
    X = log[0].drop(columns="position")
    model = quick(kind, activation="tanh", batch_norm=True).fit(X, log[0]["position"])
    assert_allclose(inspection.explain(model, X, target=3).score, scores(model, X)[:, 2], atol=1e-4)
    with pytest.raises(ValueError, match="Pass one of the classes"):
        inspection.explain(model, X)


def test_a_field_outside_the_network_gets_none_of_it(log):
    network = inspection.explain(
        quick(WideDeepClassifier, deep_columns=["ad", "price"]).fit(*log), log[0]
    ).network
    assert network.columns[network.any()].tolist() == ["ad", "price"]


@over([FMClassifier, FFMClassifier])
def test_a_pair_part_is_the_product_of_two_centred_embeddings(kind, pairing):
    X, y = pairing[0][:500], pairing[1][:500]
    model, vectors = quick(kind).fit(X, y > 0), []
    for name, partner in ("site", 1), ("ad", 0):
        by_id = np.array([inspection.embedding(model, name, at) for at in range(X[name].max() + 1)])
        by_row = (by_id if kind is FMClassifier else by_id[:, partner])[X[name]]
        vectors.append(by_row - by_row.mean(axis=0))
    products = np.einsum("ij,ij->i", *vectors)
    parts = inspection.explain(model, X).pairs["site", "ad"]
    assert_allclose(parts, products - products.mean(), atol=1e-4 * products.std())


def shapley_values(function, row, background):
    """Average each column's effect over all the orders, with absent columns from the background."""
    names = list(background)
    worth = {
        frozenset(known): function(
            background.assign(**{at: [row[at]] * len(background) for at in known})
        ).mean()
        for size in range(len(names) + 1)
        for known in itertools.combinations(names, size)
    }
    values = dict.fromkeys(names, 0)
    for order in itertools.permutations(names):
        for size, name in enumerate(order):
            values[name] += worth[frozenset(order[: size + 1])] - worth[frozenset(order[:size])]
    return np.array(list(values.values())) / math.factorial(len(names))


@over([LRClassifier, FMClassifier, FFMClassifier, FMRegressor])
def test_a_columns_part_is_its_shapley_value(kind):
    X, y = every_kind(300, seed=0)
    X = X[["user", "price", "tags", "history"]].assign(prior=X["age"] / 10)
    model = quick(kind, alpha=0.0, max_iter=20, offset="prior", early_stopping=False).fit(X, 3 * y)
    expected = shapley_values(lambda rows: scores(model, rows), X.iloc[7], X)
    explanation = inspection.explain(model, X[7:8])
    assert np.abs(expected).min() > 1e-3
    assert_allclose(explanation.by_column.iloc[0], expected, atol=1e-4)
    assert explanation.bias == pytest.approx(scores(model, X).mean(), abs=1e-4)


@over([FFMClassifier, WideDeepClassifier])
def test_parts_stay_centred_in_streams_and_files(kind, tmp_path):
    X, y = make_click_log(6000, random_state=0)
    weights = np.where(X["position"] == 1, 9.0, 1.0)
    model = quick(kind).fit(X[:2000], y[:2000], weights[:2000])
    for rows in np.split(np.arange(2000, 6000), 8):
        model.partial_fit(X.iloc[rows], y[rows], sample_weight=weights[rows])
    parts = inspection.explain(model, X).by_column[["position", "site", "platform", "price"]]
    assert (np.abs(np.average(parts, 0, weights)) < 0.12 * parts.std()).all()
    assert abs(parts["position"].mean()) > 0.3 * parts["position"].std()
    for training_state in True, False:
        save(model, tmp_path / "model", training_state=training_state)
        again = inspection.explain(load(tmp_path / "model"), X[:50])
        assert_allclose(again.by_column[parts.columns], parts[:50], atol=1e-6)
        assert_allclose(again.score, scores(model, X[:50]), atol=1e-4)
    assert_allclose(
        inspection.explain(model, X[:99], background=X[:99]).by_column.mean(), 0, atol=1e-6
    )


def test_the_sample_of_rows_follows_a_half_life():
    model = quick(LRClassifier, half_life=200)
    for site in "aaaabb":
        model.partial_fit(
            pd.DataFrame({"site": [site] * 1500}), np.arange(1500) % 5 < 1 + (site == "b")
        )
    old, new = inspection.explain(model, pd.DataFrame({"site": ["a", "b"]})).linear["site"]
    assert abs(new) < 0.01 * abs(old)


def test_explanations_follow_further_training(log):
    X, y = log
    model = quick(FMClassifier).fit(X, y)
    before = inspection.explain(model, X[:9])
    after = inspection.explain(model.partial_fit(X[:200], 1 - y[:200]), X[:9])
    assert after.bias > before.bias + 0.05
    assert_allclose(after.score, scores(model, X[:9]), atol=1e-5)


def test_a_cross_may_have_the_name_of_a_column(pairing):
    X, y = pairing[0][:300].rename(columns={"noise": "site & ad"}), pairing[1][:300]
    model = quick(FMRegressor, encoder=FieldEncoder(crosses=[("site", "ad")])).fit(X, y)
    explanation = inspection.explain(model, X)
    assert_allclose(
        explanation.bias + explanation.by_column.sum(axis=1), model.predict(X), atol=1e-3
    )


def test_links_and_the_first_class(log):
    X, y = log[0].assign(prior=log[0]["position"] / 3), log[1]
    model = quick(FMRegressor, loss="poisson", offset="prior").fit(X, 7 * y)
    assert_allclose(inspection.explain(model, X).score, np.log(model.predict(X)), atol=1e-4)
    model = quick(FMClassifier, class_weight="balanced", offset="prior").fit(X, y)
    assert_allclose(inspection.explain(model, X, target=0).score, -scores(model, X), atol=1e-4)


def test_the_plots_of_shap_open_an_explanation():
    import shap

    X, y = every_kind(200, seed=0)
    model = quick(WideDeepClassifier, crosses=[("user", "mobile")]).fit(X, y)
    explanation = inspection.explain(model, X[:40]).to_shap()
    assert_allclose(
        explanation.base_values + explanation.values.sum(1), scores(model, X[:40]), atol=1e-4
    )
    assert explanation[3, "age"].data == X["age"][3]
    assert "user & mobile" not in explanation.feature_names
    some = explanation[:, ["user", "price", "tags"]]  # a violin takes long to draw
    for plot, shown in (
        (shap.plots.waterfall, explanation[0]),
        (shap.plots.bar, explanation),
        (shap.plots.bar, explanation[0]),
        (shap.plots.beeswarm, explanation),
        (shap.plots.heatmap, explanation),
        (shap.plots.violin, some),
        (partial(shap.plots.violin, plot_type="layered_violin"), some),
        (partial(shap.plots.force, matplotlib=True), explanation[0]),
        (shap.plots.scatter, explanation[:, "age"]),
        (partial(shap.plots.scatter, color=explanation), explanation[:, "user"]),
    ):
        plot(shown, show=False)
        assert any(ax.has_data() for ax in plt.gcf().axes)
        plt.close("all")


def test_the_plots_of_shap_name_the_values():
    import shap

    X = pd.DataFrame({"site": ["news", "mail", None, "news"] * 10})
    model = quick(LRClassifier).fit(X, [1, 0, 0, 1] * 10)
    explanation = inspection.explain(model, X).to_shap()
    ax = shap.plots.waterfall(explanation[1], show=False)
    assert "mail = site" in [label.get_text() for label in ax.figure.axes[0].get_yticklabels()]
    ax = plt.figure().gca()
    shap.plots.scatter(explanation[:, "site"], ax=ax, show=False)
    assert {label.get_text() for label in ax.get_xticklabels()} == {"news", "mail", "<missing>"}


@over(CLASSIFIERS[1:])
def test_the_planted_interactions_are_the_strongest(kind):
    X, y = make_click_log(60_000, random_state=0)
    model = small(kind, max_iter=12).fit(X, y)
    strongest = inspection.interaction_strengths(model, X[::20]).stack().nlargest(10).index
    assert set(PLANTED_INTERACTIONS) <= set(strongest)
    assert {"ad", "site", "advertiser"} <= set(
        inspection.field_importances(model, X[::20]).index[:6]
    )


def test_strengths_are_standard_deviations(pairing):
    X, _ = pairing
    signs = 1 - X % 2 * 2
    model = small(FMRegressor).fit(X, 3 * signs["site"] * signs["ad"] + 4 * signs["site"])
    assert_allclose(
        inspection.field_importances(model, X)[["site", "ad", "noise"]], [5, 3, 0], atol=0.2
    )
    assert_allclose(inspection.interaction_strengths(model, X).loc["site"], [0, 3, 0], atol=0.2)


@pytest.mark.parametrize(
    "model",
    [*map(small, REGRESSORS[1:3]), small(REGRESSORS[0], encoder=FieldEncoder(crosses="auto"))],
    ids=str,
)
def test_the_strongest_pair_of_values(model, pairing):
    top = inspection.strongest_pairs(model.fit(*pairing), pairing[0], 3).iloc[0]
    assert top[:4].tolist() == ["site", "0", "ad", "0"]
    assert top["effect"] > 10


def test_neighbours_behave_alike(pairing):
    X, y = pairing
    for model in small(FMRegressor).fit(X, y), small(DSSMRanker).fit(X.loc[y > 0, ["site", "ad"]]):
        assert sorted(inspection.nearest_neighbors(model, "ad", 3, n=4).index) == [
            "1",
            "5",
            "7",
            "9",
        ]
        with pytest.raises(ValueError, match="77 has no vector"):
            inspection.embedding(model, "ad", 77)


def test_column_summary_and_unseen_shares():
    X = pd.DataFrame(
        {"ad": list("aaaabbbcde"), "tags": [["x", "y"]] * 10, "price": np.arange(10) / 7}
    )
    model = quick(LRClassifier).fit(X, np.arange(10) % 2)
    assert inspection.column_summary(model).iloc[:, :4].to_numpy().tolist() == [
        ["ids", 2, 0, 0.3],
        ["list", 2, 0, 0],
        ["bins", 0, 2, 0],
    ]
    new = pd.DataFrame(
        {
            "ad": list("azzz"),
            "tags": [["x", "p", "q"], ["x"], ["y"], ["y"]],
            "price": [9, 1, 1, np.nan],
        }
    )
    assert inspection.unseen_shares(model, new).to_dict() == {
        "ad": 0.75,
        "tags": 0.25,
        "price": 0.25,
    }


def test_sparse_models_are_explained():
    X = sparse.random(100, 12, 0.3, "csr", random_state=0)
    model = quick(FFMClassifier, fields=np.arange(12) // 4, alpha=0.0).fit(X, np.arange(100) % 2)
    assert_allclose(inspection.explain(model, X).score, scores(model, X), atol=1e-5)
    assert inspection.field_importances(model, X).gt(0).sum() == 3


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_displays_show_names_as_plain_text(library):
    names = [r"$\oops{$", "_a\nb"]
    X = LIBRARIES[library](
        pd.DataFrame({names[0]: ["$x^$", "y"] * 20, names[1]: ["p", "p", "q", "q"] * 10})
    )
    model = quick(FMClassifier).fit(X, [0, 1, 1, 0] * 10)
    heat, bars = (
        inspection.InteractionDisplay.from_estimator(model, X),
        inspection.ExplanationDisplay.from_estimator(model, X, 2),
    )
    curve = inspection.HistoryDisplay.from_estimator(model)
    for display in heat, bars, curve:
        display.figure_.savefig(io.BytesIO())
    assert [label.get_text() for label in heat.ax_.get_yticklabels()] == [names[0], r"_a\nb"]
    assert r"$\oops{$ = $x^$" in [label.get_text() for label in bars.ax_.get_yticklabels()]
    assert sum(bar.get_width() for bar in bars.bars_) + bars.explanation.bias == pytest.approx(
        scores(model, X)[2], abs=1e-5
    )
    assert curve.lines_[0].get_ydata().tolist() == model.history_["train_loss"]


@over([FFMClassifier, WideDeepClassifier])
def test_scikit_learns_tools_take_raw_frames(kind, split_log):
    X, y, X_test, y_test = split_log
    model, X_test, y_test = quick(kind).fit(X, y), X_test[::5], y_test[::5]
    assert RocCurveDisplay.from_estimator(model, X_test, y_test).roc_auc > 0.65
    assert (
        np.diff(
            CalibrationDisplay.from_estimator(
                model, X_test, y_test, strategy="quantile", n_bins=3
            ).prob_true
        ).min()
        > 0
    )
    display = PartialDependenceDisplay.from_estimator(
        model, X_test, ["price", "platform"], categorical_features=["platform"], grid_resolution=5
    )
    assert display.pd_results[0]["average"][0, 0] > display.pd_results[0]["average"][0, -1]
    importances = permutation_importance(
        model, X_test, y_test, scoring="neg_log_loss", n_repeats=1, random_state=0
    )
    assert importances.importances_mean[X.columns.get_loc("ad")] > 0
