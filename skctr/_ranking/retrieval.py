"""Search by inner product, in blocks."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from .._kernels.rankers.selection import count_above, keep_best
from .._kernels.rows import owners_of
from .._support.threads import ThreadPool, one_blas_thread
from .ranks import discounts

_QUERIES = 1024  # at a time
_SCORES = 2**21  # at a time


def _hide(scores: np.ndarray, hidden: sparse.csr_matrix) -> None:
    scores[owners_of(hidden.indptr), hidden.indices] = -np.inf


def _spans(size: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def top_k(
    queries: np.ndarray, documents: np.ndarray, k: int, exclude: sparse.csr_matrix | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's best documents and their scores; -1 and -inf where too few are left."""
    k = min(k, len(documents))
    best = np.full((len(queries), k), -np.inf, np.float32)
    indices = np.full((len(queries), k), -1)
    step = _SCORES // min(len(queries), _QUERIES)
    room = np.empty(min(_SCORES, len(queries) * len(documents)), np.float32)
    for rows in _spans(len(queries), _QUERIES):
        hidden = None if exclude is None else exclude[rows].tocsc()
        for columns in _spans(len(documents), step):
            left = queries[rows]
            right = documents[columns]
            scores = np.matmul(
                left, right.T, out=room[: len(left) * len(right)].reshape(len(left), -1)
            )
            if hidden is not None:
                _hide(scores.T, hidden[:, columns].T)
            keep_best(scores, columns.start, best[rows], indices[rows])
        order = np.lexsort((indices[rows], -best[rows]))
        best[rows] = np.take_along_axis(best[rows], order, 1)
        indices[rows] = np.take_along_axis(indices[rows], order, 1)
    n_found = int((indices >= 0).any(axis=0).sum())
    return indices[:, :n_found], best[:, :n_found]


def catalogue_scores(
    queries: np.ndarray,
    documents: np.ndarray,
    clicks: sparse.csr_matrix,
    exclude: sparse.csr_matrix | None,
) -> np.ndarray:
    """Return every score, with -inf for the excluded documents that are not clicks."""
    scores = queries @ documents.T
    clicked = owners_of(clicks.indptr), clicks.indices
    if exclude is not None:
        kept = scores[clicked]
        _hide(scores, exclude)
        scores[clicked] = kept
    return scores


def query_blocks(n_queries: int, n_documents: int) -> Iterator[slice]:
    return _spans(n_queries, max(_SCORES // 4 // n_documents, 32))


def catalogue_ndcg(
    queries: np.ndarray,
    documents: np.ndarray,
    clicks: sparse.csr_matrix,
    exclude: sparse.csr_matrix | None,
    k: float,
    n_threads: int = 1,
) -> np.ndarray:
    """Return each query's NDCG of its clicks among all the documents, with ties scored fairly."""
    reach = np.append(0, np.cumsum(discounts(np.arange(len(documents)), k)))

    def gains(rows: slice) -> np.ndarray:
        clicked = clicks[rows]
        hidden = None if exclude is None else exclude[rows]
        scores = catalogue_scores(queries[rows], documents, clicked, hidden)
        owners = owners_of(clicked.indptr)
        counts = np.empty((2, len(owners)), np.int64)
        count_above(scores, owners, clicked.indices.astype(np.int64), counts)
        above, level = counts  # the documents that score higher, and at least as high
        return np.bincount(owners, (reach[level] - reach[above]) / (level - above), len(scores))

    tasks = [partial(gains, rows) for rows in query_blocks(len(queries), len(documents))]
    with ThreadPool(min(n_threads, len(tasks))) as threads, one_blas_thread():
        gained = np.concatenate(threads.run(tasks))
    ideal = reach[np.diff(clicks.indptr)]
    return gained / np.where(ideal > 0, ideal, np.nan)
