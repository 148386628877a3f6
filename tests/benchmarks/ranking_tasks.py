"""The three public ranking tasks, each as a fit and the figures that follow it."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import roc_auc_score


def _top_quality(indices, relevant):
    """Return the mean NDCG@10 and recall@100 of top lists, given a 0/1 matrix of relevance."""
    hits = np.asarray(relevant[np.arange(len(indices))[:, None], indices].todense())
    totals = np.diff(relevant.indptr)
    discounts = 1 / np.log2(np.arange(2, 12))
    ideal = np.cumsum(discounts)[np.minimum(totals, 10) - 1]
    return (hits[:, :10] @ discounts / ideal).mean(), (hits.sum(axis=1) / totals).mean()


def _matrix(pairs, queries, documents):
    rows = pd.Index(queries).get_indexer(pairs.iloc[:, 0])
    columns = pd.Index(documents).get_indexer(pairs.iloc[:, 1])
    known = (rows >= 0) & (columns >= 0)
    shape = len(queries), len(documents)
    return sparse.csr_matrix((np.ones(known.sum(), bool), (rows[known], columns[known])), shape)


def search(model, train, test):
    """Home Depot: train on relevant pairs, and rank every title for each test query."""
    titles = pd.concat([train, test])["title"].unique().tolist()
    train, test = (rows.loc[rows["relevance"] >= 2, ["query", "title"]] for rows in (train, test))
    queries = test["query"].unique().tolist()
    indices, _ = model.fit(train).top_k(queries, titles, k=100)
    ndcg, recall = _top_quality(indices, _matrix(test, queries, titles))
    return {"NDCG@10": ndcg, "recall@100": recall}


def matching(model, train, test):
    """LCQMC: tell which pairs of questions mean the same."""
    model.fit(train[["query", "title"]], train["label"])
    return {"AUC": roc_auc_score(test["label"], model.predict(test[["query", "title"]]))}


def recommending(model, train, test):
    """MovieLens 1M: rank all the items that a user does not have in the training rows."""
    users, items = (
        test["user"].unique().tolist(),
        pd.concat([train, test])["item"].unique().tolist(),
    )
    indices, _ = model.fit(train).top_k(users, items, k=100, exclude=_matrix(train, users, items))
    return {"NDCG@10": _top_quality(indices, _matrix(test, users, items))[0]}


TASKS = {"home_depot": search, "lcqmc": matching, "ml1m_pairs": recommending}
