"""Keep the best few of many scores, and find the ranks of a few."""

import numpy as np

from ..jit import exact_inline, exact_kernel

_RUN = 32  # scores that are screened at once


@exact_inline
def _replace_root(scores: np.ndarray, documents: np.ndarray, score: float, document: int) -> None:
    """Put a document in place of a heap's worst, and sift it down."""
    at = 0
    while 2 * at + 1 < len(scores):
        child = 2 * at + 1
        if child + 1 < len(scores):
            left, right = scores[child], scores[child + 1]
            right_is_later = documents[child + 1] > documents[child]
            right_is_worse = (right < left) | ((right == left) & right_is_later)
            child += 1 if right_is_worse else 0
        if scores[child] >= score:
            break
        scores[at] = scores[child]
        documents[at] = documents[child]
        at = child
    scores[at] = score
    documents[at] = document


@exact_kernel
def keep_best(scores: np.ndarray, first: int, best: np.ndarray, indices: np.ndarray) -> None:
    """Offer `scores[q, j]`, as document `first + j`, to query `q`'s heap in `best` and `indices`.

    The root of a heap is its worst item: the lowest score, and among equals the latest document.
    """
    for query in range(len(scores)):
        worst = best[query, 0]
        for start in range(0, scores.shape[1], _RUN):
            end = min(start + _RUN, scores.shape[1])
            # This count is vectorised, and usually shows that there is nothing to do.
            n_better = np.int32(0)
            for column in range(np.uint64(start), np.uint64(end)):
                n_better = np.int32(n_better + np.int32(scores[query, column] > worst))
            if not n_better:
                continue
            for column in range(start, end):
                score = scores[query, np.uint64(column)]
                if score > worst:
                    _replace_root(best[query], indices[query], score, first + column)
                    worst = best[query, 0]


@exact_kernel
def count_above(
    scores: np.ndarray, queries: np.ndarray, documents: np.ndarray, counts: np.ndarray
) -> None:
    """Count the documents that score above, and at least level with, each pair's document."""
    for pair in range(len(queries)):
        query = queries[pair]
        score = scores[query, documents[pair]]
        above = level = np.int32(0)
        for column in range(scores.shape[1]):
            above = np.int32(above + np.int32(scores[query, column] > score))
            level = np.int32(level + np.int32(scores[query, column] >= score))
        counts[0, pair] = above
        counts[1, pair] = level
