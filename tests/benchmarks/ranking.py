"""The rankers' default fits on public tasks, beside implicit's ALS, EASE and a sentence encoder."""

import numpy as np
import pandas as pd
from harness import main, race, timed, versus
from minilm import sentence_vectors
from real_data import read
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from skctr import CTRBoostClassifier, DSSMRanker, FFMRanker, FMClassifier, FMRanker, HistoryEncoder
from skctr.metrics import mean_reciprocal_rank

RANKERS = DSSMRanker, FMRanker, FFMRanker


def quality(indices, relevant):
    """Return the mean NDCG@10 and recall@100 of top lists, given a 0/1 matrix of relevance."""
    hits = relevant[np.arange(len(indices))[:, None], indices].toarray()
    totals, discounts = np.diff(relevant.indptr), 1 / np.log2(np.arange(2, 12))
    ideal = np.cumsum(discounts)[np.minimum(totals, 10) - 1]
    ndcg, recall = hits[:, :10] @ discounts / ideal, hits.sum(axis=1) / np.maximum(totals, 1)
    return {"NDCG@10": ndcg[totals > 0].mean(), "recall@100": recall[totals > 0].mean()}


def marks(pairs, queries, documents):
    """Mark the pairs, given the Series of the distinct queries and of the distinct documents."""
    places = [pd.Index(own).get_indexer(pairs[own.name]) for own in (queries, documents)]
    ones = np.ones(len(pairs), np.float32)
    return sparse.csr_matrix((ones, places), (len(queries), len(documents))).sign()


def _top(scores, seen=None):
    if seen is not None:
        scores[seen.nonzero()] = -np.inf
    best = np.argpartition(-scores, 100)[:, :100]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)


def _als(seen, **settings):
    from implicit.cpu.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(**settings, num_threads=1, random_state=0)
    model.fit(seen, show_progress=False)
    return lambda: model.user_factors @ model.item_factors.T


def _ease(seen, penalty=1000):
    """Steck, "Embarrassingly shallow autoencoders for sparse data", 2019."""
    inverse = np.linalg.inv((seen.T @ seen).toarray() + penalty * np.eye(seen.shape[1], dtype="f4"))
    return lambda: seen @ (np.eye(len(inverse), dtype="f4") - inverse / np.diag(inverse))


def recommending():
    """MovieLens 1M: rank all the items that a user does not have in the training rows.

    Our time includes reading the raw ids. The peers start from a ready matrix.
    """
    train, test = (read("ml1m_pairs")[split] for split in ("train", "test"))
    users, items = (pd.concat([train, test])[name].drop_duplicates() for name in ("user", "item"))
    seen, relevant = (marks(pairs, users, items) for pairs in (train, test))
    for kind in RANKERS:
        kind(random_state=0).fit(train[:5000])  # compiles
        seconds, model = timed(lambda kind=kind: kind(random_state=0).fit(train))
        indices, _ = model.top_k(users, items, k=100, exclude=seen)
        yield {"model": kind.__name__, "seconds": seconds, **quality(indices, relevant)}
    for name, fit in {
        "implicit's ALS, defaults": lambda: _als(seen),
        "implicit's ALS, tuned": lambda: _als(seen, factors=64, regularization=30, alpha=2),
        "EASE": lambda: _ease(seen),
    }.items():
        seconds, scores = timed(fit)
        yield {"model": name, "seconds": seconds, **quality(_top(scores(), seen), relevant)}


def side_features():
    """MovieLens 100K: the same task from ids alone, and with the users' and the items' columns."""
    train, test = (read("ml100k")[split] for split in ("train", "test"))
    query, document = ["user", "age", "gender", "occupation"], ["item", "genres", "year"]
    users, items = (
        pd.concat([train, test])[own].drop_duplicates(own[0]) for own in (query, document)
    )
    seen, relevant = (marks(pairs, users["user"], items["item"]) for pairs in (train, test))
    for kind in RANKERS:
        row = {"model": kind.__name__}
        for name, sides in {"ids": ("user", "item"), "all columns": (query, document)}.items():
            models = (kind(*sides, random_state=seed).fit(train) for seed in range(3))
            tops = (model.top_k(users, items, k=100, exclude=seen)[0] for model in models)
            row[f"NDCG@10, {name}"] = np.mean([quality(top, relevant)["NDCG@10"] for top in tops])
        yield row


def _home_depot(with_vectors):
    splits = read("home_depot")
    sides = []
    for name in "query", "title":
        texts = sorted(pd.concat(splits.values())[name].unique())
        vectors = {f"{name} vector": list(sentence_vectors(texts))} if with_vectors else {}
        sides.append(pd.DataFrame({name: texts, **vectors}))
    train, test = (
        splits[own].query("relevance >= 2")[["query", "title"]] for own in ("train", "test")
    )
    queries, titles = sides[0][sides[0]["query"].isin(test["query"])], sides[1]
    return (
        train.merge(sides[0]).merge(titles),
        queries,
        titles,
        marks(test, queries["query"], titles["title"]),
    )


def search(with_vectors=False):
    """Home Depot: train on relevant pairs, and rank every title for each test query."""
    train, queries, titles, relevant = _home_depot(with_vectors)
    seconds, model = timed(lambda: DSSMRanker(list(queries), random_state=0).fit(train))
    indices, _ = model.top_k(queries, titles, k=100)
    yield {"model": "DSSMRanker", "seconds": seconds, **quality(indices, relevant)}
    if with_vectors:
        cosines = np.stack(queries["query vector"]) @ np.stack(titles["title vector"]).T
        yield {"model": "all-MiniLM-L6-v2", **quality(_top(cosines), relevant)}


def search_with_vectors():
    """The same, with all-MiniLM-L6-v2's vectors beside the texts."""
    return search(with_vectors=True)


def matching():
    """LCQMC: tell which pairs of questions mean the same."""
    train, test = (read("lcqmc")[split] for split in ("train", "test"))
    seconds, model = timed(
        lambda: DSSMRanker("query", "title", random_state=0).fit(train, train["label"])
    )
    yield {"seconds": seconds, "AUC": roc_auc_score(test["label"], model.predict(test))}


def shown_with_history():
    """trivago: order the hotels of a shown list, given those that the session has touched."""
    train, test = (read("trivago")[split] for split in ("train", "test"))
    X = train.drop(columns=["label", "query_id"])
    for kind in FMClassifier, CTRBoostClassifier:
        kind(random_state=0).fit(X[:5000], train["label"][:5000])  # compiles
        seconds, model = timed(lambda kind=kind: kind(random_state=0).fit(X, train["label"]))
        rank = mean_reciprocal_rank(test["label"], model.decision_function(test), test["query_id"])
        yield {"model": kind.__name__, "seconds": seconds, "mean reciprocal rank": rank}


def next_item():
    """Amazon Beauty: find each user's last item among all those that the user has not had."""
    train, test = (read("beauty")[split] for split in ("train", "test"))
    items = pd.concat([train, test])[["item_id", "attributes"]].drop_duplicates("item_id")
    seen, relevant = (marks(rows, test["user_id"], items["item_id"]) for rows in (train, test))
    history = HistoryEncoder("user_id", "item_id", "position")
    ranker = DSSMRanker("history", ["item_id", "attributes"], random_state=0)
    pipeline = make_pipeline(history, ranker).fit(train[:5000])  # compiles
    seconds, _ = timed(lambda: pipeline.fit(train))
    indices, _ = ranker.top_k(history.transform(test), items, k=100, exclude=seen)
    yield {"seconds": seconds, **quality(indices, relevant)}


def threads():
    """A whole default fit of DSSM on two threads, against one."""
    for name, X in ("ids", read("ml1m_pairs")["train"]), ("text", _home_depot(False)[0]):
        two, one = race(
            *(lambda n=n, X=X: DSSMRanker(n_jobs=n, random_state=0).fit(X) for n in (2, 1)),
            repeats=2,
        )
        yield versus(f"DSSM on {name}, two threads", two, "one thread", one)


if __name__ == "__main__":
    main(
        recommending,
        side_features,
        search,
        search_with_vectors,
        matching,
        shown_with_history,
        next_item,
        threads,
    )
