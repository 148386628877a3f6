"""The fitted later stages, for all of an estimator's scores."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from .._documents import Document
from .._encoding.encoding import Encoding
from .._kernels.rows import Rows
from .._threads import ThreadPool
from .._validation import require
from .correction import Correction
from .views import Views

BLOCK_ROWS = 1024  # so that the trees' inputs stay in cache


def with_rare_values(encoding: Encoding, X: Any, n_threads: int) -> Encoding:
    """Return a copy in which a value that `X` holds only once has a feature too.

    A factorization machine gains nothing from such a value, but its count and its mean do.
    """
    encoding = replace(copy.deepcopy(encoding), settings=encoding.settings._replace(min_count=1))
    encoding.learn(X, n_threads=n_threads)
    return encoding


def log_odds(scores: np.ndarray, index: int) -> np.ndarray:
    """Return one model's score, or for several classes its log odds against the others."""
    if len(scores) == 1:
        return scores[0].copy()
    return scores[index] - logsumexp(np.delete(scores, index, axis=0), axis=0)


@dataclass
class Ensemble:
    encoding: Encoding  # from `with_rare_values`
    views: Views
    corrections: list[Correction]  # one for each model of the first stage, applied in turn

    @property
    def is_empty(self) -> bool:
        return all(correction.is_empty for correction in self.corrections)

    def correct(self, scores: np.ndarray, rows: Rows, n_threads: int = 1) -> None:
        """Change the first stage's scores, of shape (n_models, n_rows), in place."""

        def correct_block(start: int) -> None:
            block = scores[:, start : start + BLOCK_ROWS]
            readings = self.views.read(rows, start, start + block.shape[1])
            for index, correction in enumerate(self.corrections):
                if not correction.is_empty:
                    block[index] += correction(self.views, readings, log_odds(block, index))

        tasks = [partial(correct_block, start) for start in range(0, rows.n_rows, BLOCK_ROWS)]
        with ThreadPool(min(n_threads, len(tasks))) as threads:
            threads.run(tasks)

    def crosses(self) -> dict[tuple[str, ...], float]:
        gains, names = dict[tuple[str, ...], float](), self.views.names(self.encoding.space)
        for correction in self.corrections:
            for members, gain in correction.found(names).items():
                gains[members] = gains.get(members, 0.0) + gain
        return dict(sorted(gains.items(), key=lambda item: -item[1]))

    def to_document(self) -> Document:
        return {
            "encoding": self.encoding.to_document(training_state=False),
            "views": self.views.to_document(),
            "corrections": [correction.to_document() for correction in self.corrections],
        }

    @classmethod
    def from_document(cls, document: Document, n_models: int) -> Self:
        encoding = Encoding.from_document(document["encoding"])
        views = Views.from_document(document["views"], encoding.space.n_features)
        require(len(document["corrections"]) == n_models, "number of corrections")
        corrections = [Correction.from_document(own, views) for own in document["corrections"]]
        return cls(encoding, views, corrections)
