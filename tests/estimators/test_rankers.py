import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import ndcg_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import RANKERS, over, quick, small

from skctr import DSSMRanker, FFMRanker, FMClassifier, FMRanker
from skctr._ranking import retrieval
from skctr.metrics import group_auc, make_ranking_scorer, ndcg

USERS, ITEMS = list(range(60)), list(range(40))


@pytest.fixture(scope="module")
def graded():
    """Even users like even items, and odd users odd ones."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"user": rng.choice(USERS, 3000), "item": rng.choice(ITEMS, 3000)})
    return X, ((X["user"] + X["item"]) % 2 == 0).to_numpy(int)


@pytest.fixture(scope="module")
def clicks(graded):
    return graded[0][graded[1] == 1]


@pytest.fixture(scope="module")
def searches():
    """A query and its title share no letters, so only training can match them."""
    rng = np.random.default_rng(0)
    asked, offered = (
        np.array(["".join(rng.choice(list(letters), 6)) for _ in range(30)])
        for letters in ("abcdefghijklm", "nopqrstuvwxyz")
    )
    first, second = rng.integers(30, size=(2, 2000))
    return pd.DataFrame(
        {
            "query": asked[first] + " " + asked[second],
            "title": offered[first] + " " + offered[second],
        }
    )


@over(RANKERS)
def test_disjoint_tastes_get_different_lists(kind, clicks):
    indices, _ = small(kind).fit(clicks).top_k(USERS, ITEMS, k=10)
    assert ((indices + np.array(USERS)[:, None]) % 2 == 0).mean() > 0.95


@over(RANKERS)
def test_identical_queries_follow_popularity(kind):
    items = np.random.default_rng(0).permutation(np.repeat(np.arange(8), 2 ** np.arange(11, 3, -1)))
    model = small(kind).fit(pd.DataFrame({"query": "shoes", "item": items}))
    assert model.top_k(["shoes"], list(range(8)), k=4)[0].tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize(
    "model",
    [
        *map(small, RANKERS),
        small(FMRanker, loss="hinge"),
        small(FFMRanker, loss="log_loss"),
        small(DSSMRanker, n_negatives=4),
    ],
    ids=str,
)
def test_labels_in_any_row_order(model, graded):
    X, y = graded
    model.fit(X[:2000], y[:2000])
    X, y = X[2000:], y[2000:]
    by_user = X.assign(y=y, score=model.predict(X)).groupby("user")
    expected = np.mean([ndcg_score([own["y"]], [own["score"]]) for _, own in by_user])
    assert model.score(X[::-1], y[::-1]) == pytest.approx(expected)
    assert expected > 0.97


@pytest.mark.parametrize(
    "params",
    [{}, {"hidden_layer_sizes": (32, 16), "residual": False, "shared": False, "n_negatives": 4}],
    ids=["default", "paper"],
)
def test_dssm_learns_to_match_unseen_queries(params, searches):
    model = small(DSSMRanker, **params).fit(searches[:1700])
    assert model.encoder_.kinds_ == {"query": "text", "title": "text"}
    assert model.score(searches[1700:]) > 0.6


def test_dssm_learns_from_one_labelled_pair_a_query(searches):
    X, y = searches.drop_duplicates("query").reset_index(drop=True), None
    y = np.arange(len(X)) % 2
    X.loc[y == 0, "title"] = np.roll(X.loc[y == 0, "title"], 1)
    assert (
        roc_auc_score(y[-150:], small(DSSMRanker).fit(X[:-150], y[:-150]).predict(X[-150:])) > 0.85
    )


def test_dssm_mixes_kinds_of_column_and_gives_unit_vectors(log):
    X = log[0].assign(title=log[0]["platform"] + " offer", code=log[0]["ad"].map("{:08x}".format))
    query, document = ["user", "interests", "time"], ["ad", "title", "code", "price"]
    model = quick(DSSMRanker, query=query, document=document).fit(X)
    assert [model.encoder_.kinds_[name] for name in document] == ["ids", "text", "ids", "bins"]
    left, right = model.embed_queries(X[query]), model.embed_documents(pl.from_pandas(X))
    assert left.dtype == right.dtype == np.float32
    assert_allclose(np.linalg.norm([left, right], axis=2), 1, atol=1e-5)
    assert_allclose(model.predict(X), (left * right).sum(axis=1), atol=1e-5)
    assert quick(DSSMRanker, query=query, text=["code"]).fit(X).encoder_.kinds_["title"] == "ids"


@over(RANKERS)
def test_top_k_is_exact(kind, log, monkeypatch):
    monkeypatch.setattr(retrieval, "_QUERIES", 4)
    monkeypatch.setattr(retrieval, "_SCORES", 64)
    X = log[0][["user", "interests", "ad", "price"]]
    model = quick(kind, query=["user", "interests"]).fit(X)
    queries, documents = X[["user", "interests"]][:9], X[["ad", "price"]][:50]
    every = model.predict(queries.merge(documents, how="cross")).reshape(9, 50)
    assert_allclose(model.score_candidates(queries.iloc[3], documents), every[3], atol=1e-5)
    exclude = every.argsort()[:, -3:]
    np.put_along_axis(every, exclude, -np.inf, 1)
    for catalogue in documents, model.embed_documents(documents):
        indices, scores = model.top_k(queries, catalogue, 5, exclude.tolist())
        assert_allclose(scores, -np.sort(-every)[:, :5], atol=1e-5)
        assert_allclose(np.take_along_axis(every, indices, 1), scores, atol=1e-5)


@over(RANKERS)
def test_a_user_of_everything_a_large_k_and_empty_text(kind):
    X = pd.DataFrame({"query": ["red"] * 3 + [""], "title": ["cup", "saw", "", "cup"]})
    model = quick(kind).fit(X)
    indices, scores = model.top_k(["red", ""], ["cup", "saw", ""], k=10)
    assert np.sort(indices).tolist() == [[0, 1, 2]] * 2
    assert np.isfinite(scores).all()
    assert model.top_k(["red"], ["cup", "saw"], exclude=[[0, 1]])[0].shape == (1, 0)
    assert model.top_k(["red", ""], ["cup", "saw"], exclude=[[0, 1], [0]])[0].tolist() == [
        [-1],
        [1],
    ]


@over(RANKERS)
def test_searches_need_no_routing(kind, graded, clicks):
    pipeline = make_pipeline(FunctionTransformer(), small(kind, max_iter=8))
    grid, folds = (
        {f"{kind.__name__.lower()}__learning_rate": [1e-9, "auto"]},
        KFold(2, shuffle=True, random_state=0),
    )
    for data, scoring in (graded, None), ([clicks], None), (graded, make_ranking_scorer(ndcg, k=3)):
        assert (
            GridSearchCV(pipeline, grid, cv=folds, scoring=scoring, refit=False)
            .fit(*data)
            .best_index_
            == 1
        )


def test_text_queries_in_group_folds(searches):
    assert (
        cross_val_score(
            small(DSSMRanker), searches, groups=searches["query"], cv=GroupKFold(2)
        ).min()
        > 0.5
    )


def test_a_ranking_scorer_serves_a_classifier(graded):
    assert (
        make_ranking_scorer(group_auc, query="user")(small(FMClassifier).fit(*graded), *graded)
        > 0.99
    )


@over(RANKERS)
def test_sparse_input_by_positions(kind, graded):
    X, y = OneHotEncoder().fit_transform(graded[0]), graded[1]
    assert small(kind, query=range(60)).fit(X, y).score(X, y) > 0.97


@over(RANKERS[:2])
def test_qid(kind, graded):
    X, y, qid = OneHotEncoder().fit_transform(graded[0]), graded[1], graded[0]["user"]
    model = small(kind).fit(X, y, qid=qid)
    assert model.score(X, y, qid=qid) > 0.97
    with pytest.raises(ValueError, match="no groups"):
        model.score(X, y)
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(qid=True).set_score_request(qid=True)
        assert cross_val_score(model, X, y, params={"qid": qid}, cv=2).min() > 0.9


@over(RANKERS)
def test_partial_fit_learns_new_ids(kind, clicks):
    model = small(kind).partial_fit(clicks[:3])
    for _ in range(12):
        model.partial_fit(clicks)
    indices, _ = model.top_k(USERS, ITEMS, k=10)
    assert ((indices + np.array(USERS)[:, None]) % 2 == 0).mean() > 0.9


@over(RANKERS)
def test_a_seed_gives_identical_bits(kind, clicks):
    assert_array_equal(*(quick(kind).fit(clicks).predict(clicks) for _ in range(2)))


@over(RANKERS)
def test_bad_input(kind, graded):
    X, y = graded
    model = quick(kind).fit(X, y)
    for call, message in [
        (lambda: quick(kind).fit(X.assign(more=1)), "name their columns with query="),
        (lambda: quick(kind, query="person").fit(X), "query names 'person'"),
        (lambda: quick(kind).fit(X, y * 0), "no click"),
        (lambda: quick(kind).fit(X, y[1:]), "y has 2999"),
        (lambda: model.top_k(USERS, ITEMS, k=0), "k must be"),
        (lambda: model.top_k(USERS, []), "no documents"),
        (lambda: model.top_k([0], ITEMS, exclude=[[40]]), "from 0 to 39"),
        (lambda: model.top_k([0], ITEMS, exclude=sparse.eye(2)), "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@parametrize_with_checks(
    [quick(kind, query=0) for kind in RANKERS],
    expected_failed_checks=lambda estimator: dict.fromkeys(
        (f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")),
        "a stochastic solver, like SGDClassifier's",
    ),
)
def test_estimator_checks(estimator, check):
    check(estimator)


@over(RANKERS)
def test_a_read_only_map_scores_and_trains_on(kind, clicks, tmp_path):
    model = quick(kind).fit(clicks)
    joblib.dump(model, tmp_path / "model")
    models = model, joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(*(own.partial_fit(clicks).predict(clicks) for own in models))
