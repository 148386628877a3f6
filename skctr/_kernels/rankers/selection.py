"""Keep the best few of many scores, and find the ranks of a few."""

import numpy as np

from ..jit import exact_kernel


@exact_kernel
def keep_best(scores: np.ndarray, first: int, best: np.ndarray, indices: np.ndarray) -> None:
    """Offer `scores[q, j]`, as document `first + j`, to query `q`'s heap in `best` and `indices`.

    The root of a heap is its worst item: the lowest score, and among equals the latest document.
    """
    k = best.shape[1]
    for query in range(len(scores)):
        worst = best[query, 0]
        for start in range(0, scores.shape[1], 32):
            end = start + 32 if start + 32 < scores.shape[1] else scores.shape[1]
            n_better = np.int32(0)
            for column in range(
                np.uint64(start), np.uint64(end)
            ):  # vectorised, and mostly all there is to do
                n_better = np.int32(n_better + np.int32(scores[query, column] > worst))
            for column in range(start, end if n_better else start):
                score = scores[query, np.uint64(column)]
                if not score > worst:
                    continue
                at = 0
                while 2 * at + 1 < k:
                    child = 2 * at + 1
                    if child + 1 < k:
                        left, right = best[query, child], best[query, child + 1]
                        later = indices[query, child + 1] > indices[query, child]
                        child += (right < left) | ((right == left) & later)
                    if best[query, child] >= score:
                        break
                    best[query, at], indices[query, at] = best[query, child], indices[query, child]
                    at = child
                best[query, at], indices[query, at] = score, first + column
                worst = best[query, 0]


@exact_kernel
def count_above(
    scores: np.ndarray, queries: np.ndarray, documents: np.ndarray, counts: np.ndarray
) -> None:
    """Count the documents that score above, and at least level with, each pair's own."""
    for pair in range(len(queries)):
        query = queries[pair]
        own, above, level = scores[query, documents[pair]], np.int32(0), np.int32(0)
        for column in range(scores.shape[1]):
            above = np.int32(above + np.int32(scores[query, column] > own))
            level = np.int32(level + np.int32(scores[query, column] >= own))
        counts[0, pair], counts[1, pair] = above, level
