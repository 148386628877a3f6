"""Rankers on the logs that recommenders have, in a world with a planted answer."""

import copy
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import ndcg_score
from support import RANKERS, over, quick, small

import skctr
from skctr import DSSMRanker, FMRanker, HistoryEncoder
from skctr.inspection import explain
from skctr.metrics import group_auc, make_ranking_scorer, ndcg, recall_at_k

USERS, ITEMS = np.arange(300), np.arange(120)
SHELF = pd.DataFrame({"item": ITEMS, "genre": np.array(list("abcd"))[ITEMS % 4]})


@pytest.fixture(scope="module")
def plays():
    """Each user has 12 of the 30 items that leave the user's own remainder by 4."""
    rng = np.random.default_rng(0)
    items = [4 * rng.permutation(30)[:12] + user % 4 for user in USERS]
    return pd.DataFrame({"user": USERS.repeat(12), "item": np.concatenate(items)})


def suited(model, queries=USERS, tastes=USERS):
    """Return the share of the top items that suit the queries."""
    return (model.top_k(queries, ITEMS)[0] % 4 == np.reshape(tastes, (-1, 1)) % 4).mean()


@over(RANKERS)
def test_strengths_recommend_and_order(kind, plays):
    noise = np.random.default_rng(0).normal(size=len(plays))
    counts = np.floor(np.exp(3 + noise + 2 * (plays["item"] >= 60)))  # a few are 0
    model = small(kind).fit(plays, counts)
    assert suited(model) > 0.95
    assert group_auc(plays["item"] >= 60, model.predict(plays), plays["user"]) > 0.9


@over(RANKERS[:2])
def test_shown_lists_are_ordered_by_rate_and_not_by_exposure(kind):
    rng, rates = np.random.default_rng(0), np.linspace(0.05, 0.5, 20)
    items = rng.choice(20, 6000, p=rates**-2 / (rates**-2).sum() / 2 + 0.025)
    X = pd.DataFrame({"user": rng.integers(200, size=6000), "item": items.astype(str)})
    model = small(kind).fit(X, rng.random(6000) < rates[items])
    assert np.corrcoef(model.score_candidates(0, np.arange(20).astype(str)), rates)[0, 1] > 0.8


def test_a_loss_on_pairs_learns_tastes_from_few_clicks(plays):
    assert suited(small(FMRanker, loss="log_loss").fit(plays[::4])) > 0.9


def test_dssm_knows_documents_that_are_good_for_everyone():
    rng = np.random.default_rng(0)
    rates = expit(rng.normal(-1, 1.5, 60))
    X = pd.DataFrame({"user": rng.integers(1000, size=4000), "item": rng.integers(60, size=4000)})
    y = rng.random(4000) < rates[X["item"]]
    top = small(DSSMRanker).fit(X, y).top_k(range(1200), range(60), k=5)[0]
    assert rates[top].mean() > rates[np.bincount(X["item"], y).argsort()[-5:]].mean() - 0.03


@over(RANKERS)
def test_a_new_users_clicks_are_enough(kind, plays):
    fitted = small(kind).fit(plays)
    for taste in range(4):
        chunk = pd.DataFrame({"user": 999, "item": taste + 4 * np.arange(5)})
        model = copy.deepcopy(fitted).partial_fit(chunk)
        assert min(suited(model, [999], [taste]), suited(model)) >= 0.9


@over(RANKERS)
def test_an_unseen_user_is_served_from_a_history(kind, plays):
    X = HistoryEncoder().fit_transform(plays.assign(time=plays.index % 12))
    model = small(kind, query=["user", "history"], document="item").fit(X)
    new = pd.DataFrame({"user": -1, "history": [[at, at + 8, at + 20] for at in range(4)]})
    assert suited(model, new, range(4)) > 0.9


@over(RANKERS)
def test_an_item_without_clicks_is_ranked_by_its_features(kind, plays):
    X, is_new = plays[plays["item"] >= 12].merge(SHELF), ITEMS < 12
    model = small(kind, query="user").fit(X)
    assert (model.top_k(USERS, SHELF[is_new], k=3)[0] % 4 == USERS[:, None] % 4).mean() > 0.95
    seen = X.groupby("user")["item"].agg(list).tolist()
    assert 0.05 < is_new[model.top_k(USERS, SHELF, exclude=seen)[0]].mean() < 0.3


@over(RANKERS)
def test_crediting_features_changes_no_known_score(kind, plays, monkeypatch):
    X = plays.merge(SHELF).assign(slot=np.arange(len(plays)) % 3 > 0, age=lambda X: X["user"] / 7)
    credited = quick(kind, query=["user", "age"]).fit(X)
    monkeypatch.setattr("skctr._ranking.task.credit_attributes", lambda *_: None)
    plain = quick(kind, query=["user", "age"]).fit(X)
    assert_allclose(credited.predict(X), plain.predict(X), atol=1e-4)
    assert not np.allclose(
        *(own.predict(X.assign(item=-1)) for own in (credited, plain)), atol=1e-3
    )


def test_a_chunk_keeps_the_order_of_documents_with_features_for_other_users(plays, monkeypatch):
    X = plays.merge(SHELF)
    fitted, chunk = small(FMRanker, query="user").fit(X), X[::40].assign(user=999)

    def drift():
        return np.std(copy.deepcopy(fitted).partial_fit(chunk).predict(X) - fitted.predict(X))

    damped = drift()
    monkeypatch.setattr("skctr._ranking.task.Task.coupling", lambda *_: 1)
    assert damped < 0.8 * drift()


@over(RANKERS)
def test_chunks_move_no_credit(kind, plays, monkeypatch):
    monkeypatch.setattr("skctr._ranking.task.credit_attributes", lambda *_: pytest.fail("moved"))
    assert small(kind, query="user").partial_fit(plays.merge(SHELF)).n_iter_ == 1


@pytest.mark.parametrize("related", [False, True])
def test_dssm_matches_users_vectors_only_if_the_log_does(related, plays):
    rng = np.random.default_rng(0)
    tastes = 3 * related * rng.normal(size=(4, 24))
    users, items = (tastes[own % 4] + rng.normal(size=(len(own), 24)) for own in (USERS, ITEMS))
    X = plays.assign(profile=list(users[plays["user"]]), cover=list(items[plays["item"]]))
    model = small(DSSMRanker, query=["user", "profile"]).fit(X)
    assert bool(model.state_.bias_component) != related
    queries = pd.DataFrame({"user": USERS, "profile": list(users)})
    top = model.top_k(queries, pd.DataFrame({"item": ITEMS, "cover": list(items)}))[0]
    assert (top % 4 == USERS[:, None] % 4).mean() > 0.95


def spelled(pattern, size, seed):
    """Return distinct names, made of words that they share and that tell nothing of tastes."""
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("aeioulmnrst"), 5)) for _ in range(20)]
    return np.array(
        [pattern.format(words[at // 20], words[at % 20]) for at in rng.permutation(size)]
    )


NAMES, TITLES = spelled("{} {}", 300, 0), spelled("The {} {}", 120, 1)


@pytest.mark.parametrize(
    ("users", "items"),
    [(NAMES, ITEMS), (USERS, TITLES), (NAMES, TITLES), (spelled("{}.{}@mail.com", 300, 0), TITLES)],
    ids=["names", "titles", "both", "addresses"],
)
def test_dssm_recommends_however_ids_are_spelled(users, items, plays, tmp_path):
    X = pd.DataFrame({"user": users[plays["user"]], "item": items[plays["item"]]})
    model = small(DSSMRanker).fit(X)
    assert (model.top_k(users, items)[0] % 4 == USERS[:, None] % 4).mean() > 0.9
    assert_allclose(explain(model, X[:20]).score, model.predict(X[:20]), atol=1e-5)
    skctr.save(model, tmp_path / "model.skctr")
    loaded = skctr.load(tmp_path / "model.skctr")
    assert_array_equal(loaded.predict(X), model.predict(X))
    loaded.partial_fit(X[::9])
    assert (loaded.top_k(users, items)[0] % 4 == USERS[:, None] % 4).mean() > 0.9


@over(RANKERS)
def test_named_users_are_validated_as_known_users(kind, plays):
    model = quick(kind, max_iter=2).fit(plays.assign(user=NAMES[plays["user"]]))
    assert model.encoder_.kinds_["user"] == "text"
    assert model.validation_["held_out"] == "random rows"


@pytest.mark.parametrize("reason", ["alike", "stated", "documents are new"])
def test_a_search_whose_queries_recur_still_matches(reason, plays):
    topics = np.array([" garden hose", " power drill", " wall lamp", " oak chair"])
    X = pd.DataFrame({"query": NAMES[plays["user"]], "title": TITLES[plays["item"]]})
    if reason == "alike":
        X = X.add(topics[plays["user"] % 4], axis=0)
    if reason == "documents are new":
        X["title"] += plays.index.map(" no. {}".format)
    model = quick(DSSMRanker, max_iter=2, text=list(X) if reason == "stated" else None).fit(X)
    assert not model.state_.bias_component
    assert "whole queries" in model.validation_["held_out"]


def test_a_new_item_is_ranked_by_its_words_where_titles_are_the_ids(plays):
    titles = TITLES + np.array([" western", " comedy", " thriller", " musical"])[ITEMS % 4]
    old = plays[plays["item"] >= 12]
    model = small(DSSMRanker).fit(old.assign(item=titles[old["item"]]))
    assert (model.top_k(USERS, titles[:12], k=3)[0] % 4 == USERS[:, None] % 4).mean() > 0.9


def test_bursts_of_clicks_do_not_drown_the_tastes(plays):
    bursts = pd.DataFrame({"user": USERS, "item": (7 * USERS // 4) % 120})
    model = small(FMRanker).fit(pd.concat([plays, *[bursts] * 200]))
    assert suited(model) > 0.9


def test_pretrained_vectors_match_across_the_towers():
    rng = np.random.default_rng(0)
    meanings = rng.normal(size=(600, 24))
    X = pd.DataFrame(
        {"asked": list(meanings), "offered": list(meanings + rng.normal(0, 0.5, (600, 24)))}
    )
    model = quick(DSSMRanker).fit(X[:300])
    assert set(model.encoder_.kinds_.values()) == {"vector"}
    assert model.score(X[300:]) > 0.95


@over(RANKERS)
def test_copies_and_the_scale_of_weights_change_nothing(kind, plays):
    once = quick(kind).fit(plays).predict(plays)
    assert_allclose(quick(kind).fit(pd.concat([plays] * 2)).predict(plays), once, atol=1e-4)
    assert_allclose(quick(kind).fit(plays, sample_weight=10.001).predict(plays), once, atol=1e-4)


@over(RANKERS)
def test_a_warm_start_keeps_what_was_learned(kind, plays):
    model = small(kind, warm_start=True).fit(plays[plays["user"] < 240])
    model.fit(plays[plays["user"] >= 240])
    assert min(suited(model, own, own) for own in np.split(USERS, [240])) > 0.95


@pytest.mark.parametrize("params", [{}, {"hidden_layer_sizes": (8,), "dropout": 0.1}], ids=str)
def test_threads_change_no_bit(params, plays):
    X = plays.merge(SHELF)
    fits = (quick(DSSMRanker, query="user", n_jobs=n, **params).fit(X) for n in (1, 3))
    assert_array_equal(*(model.predict(X) for model in fits))


def test_epochs_are_counted_and_a_callback_can_stop_them(plays, capsys):
    model = small(FMRanker, max_iter=4, verbose=1).fit(plays)
    assert model.history_["epoch"] == [1, 2, 3, model.n_iter_]
    assert capsys.readouterr().err.count("FMRanker:   0%") == 1
    kept = []
    model = small(FMRanker).fit(
        plays, callback=lambda at: kept.append(at.get_model()) or at.epoch == 3
    )
    assert model.n_iter_ == 3
    assert_allclose(kept[-1].predict(plays), model.predict(plays), atol=1e-5)


def test_serving_while_learning(plays):
    model, results = small(FMRanker).fit(plays), []
    chunks = (plays.assign(user=plays["user"] + 300 * at) for at in range(1, 8))
    learner = threading.Thread(target=lambda: list(map(model.partial_fit, chunks)))
    learner.start()
    while not results or learner.is_alive():
        results.append(suited(model))
    assert min(results) > 0.9
    assert suited(model, USERS + 2100) > 0.9


def test_clicks_alone_are_scored_against_the_documents_that_are_new_to_a_query(plays):
    train, test = plays[plays.index % 4 > 0], plays[plays.index % 4 == 0]
    model = quick(FMRanker).fit(train)
    every = pd.DataFrame({"user": USERS}).merge(test[["item"]].drop_duplicates(), how="cross")
    every = every.merge(train.assign(old=1), how="left").query("old != 1")[["user", "item"]]
    clicked, scores = every.merge(test.assign(y=1), how="left")["y"] == 1, model.predict(every)
    for metric, options in (recall_at_k, {}), (ndcg, {"k": 3}), (group_auc, {}), (ndcg, {}):
        expected = metric(clicked, scores, every["user"], **options)
        assert make_ranking_scorer(metric, **options)(model, test) == pytest.approx(expected, 1e-4)
    assert model.score(test) == pytest.approx(expected, 1e-4)


def test_many_numbers_with_validation_queries():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 100))
    y, qid = np.digitize(X[:, :30] @ rng.normal(size=30), [0, 4]), np.arange(3000) // 10
    model = small(FMRanker).fit(
        X[:2000], y[:2000], qid=qid[:2000], X_val=X[2000:], y_val=y[2000:], qid_val=qid[2000:]
    )
    assert ndcg_score(y[2000:].reshape(-1, 10), model.predict(X[2000:]).reshape(-1, 10)) > 0.93
    with pytest.raises(ValueError, match="or pass qid_val"):
        model.fit(X, y, qid=qid, X_val=X, y_val=y)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"hidden_layer_sizes": (8,), "activation": "relu"},
        {"hidden_layer_sizes": (8, 4), "residual": False, "shared": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("text", [[], ["asked", "title"]], ids=["ids", "text"])
def test_dssm_is_explained(params, text, plays):
    X = plays.merge(SHELF)[::4]
    X = X.assign(asked="genre " + X["genre"] * 5, title="about " + X["genre"] * 5)
    model = quick(DSSMRanker, query=["user", "asked"], text=text, **params).fit(X)
    parts = explain(model, X)
    assert_allclose(parts.score, model.predict(X), atol=1e-5)
    assert_allclose(parts.by_column.mean(), 0, atol=1e-5)
    assert not parts.pairs["user", "asked"].any()
    if text and not params:
        assert parts.pairs.mean().abs().max() < 1e-5 < parts.pairs["asked", "title"].std()
