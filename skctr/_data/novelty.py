"""Tell when a model is given rows that it has learned from before, without keeping any."""

from dataclasses import dataclass

import numpy as np

from .._support.documents import Document
from .._support.validation import require, require_array
from .digests import scrambled, uniform_numbers

_N_COUNTERS = 2**12
_NOISE = 2.0  # the counters' first standard deviation, where a row adds at most 1
_STANDARD_ERRORS = 2.0
_TARGET_SALT = -7


@dataclass(frozen=True)
class RowSketch:
    """Two count sketches of the rows so far (Charikar, Chen and Farach-Colton, 2002).

    A row's hash picks a counter and a sign. It adds the sign to the first sketch, and the sign
    times a code of its target to the second. The counters start as noise, in which any one row is
    lost. A chunk's rows, read together, still show how many of them were added before.
    """

    counters: np.ndarray | None = None  # (2, _N_COUNTERS)

    def observe(self, patterns: np.ndarray, y: np.ndarray) -> tuple[float, "RowSketch"]:
        """Return the share of these rows that are new, and the sketch with them in it."""
        places = (patterns & np.uint64(_N_COUNTERS - 1)).astype(np.intp)
        signs = 2.0 * (patterns.view(np.int64) < 0) - 1
        codes = uniform_numbers(scrambled(y, _TARGET_SALT))
        codes = (codes - codes.mean()) / (np.ptp(codes) or np.inf)
        chunk = np.array([np.bincount(places, signs * size, _N_COUNTERS) for size in (1, codes)])
        if self.counters is None:
            # The seed comes from all the rows, so the noise cannot be subtracted without them.
            noise = np.random.default_rng(int(patterns.sum())).normal(0, _NOISE, chunk.shape)
            return 1.0, RowSketch(noise + chunk)
        n_matches, agreement = np.einsum("ij,ij->i", chunk, self.counters)
        error = self.counters[0].std() * np.linalg.norm(chunk[0])
        known_share = np.clip((n_matches - _STANDARD_ERRORS * error) / len(y), 0, 1)
        novelty = 1.0
        if known_share and codes.any():
            # The same cells with other targets, as on each day of a panel, are new evidence.
            margin = _STANDARD_ERRORS * self.counters[1].std() * np.linalg.norm(chunk[1])
            correlation = (agreement + margin) / (n_matches * codes.var())
            novelty -= float(known_share * np.clip(2 * correlation - 1, 0, 1))
        return novelty, RowSketch(self.counters + novelty * chunk)

    def __add__(self, other: "RowSketch") -> "RowSketch":
        if self.counters is None or other.counters is None:
            return other if self.counters is None else self
        return RowSketch(self.counters + other.counters)

    def to_document(self) -> Document | None:
        return None if self.counters is None else {"counters": self.counters}

    @classmethod
    def from_document(cls, document: Document | None) -> "RowSketch":
        if document is None:
            return cls()
        require_array(document["counters"], np.float64, (2, _N_COUNTERS), "row sketch")
        require(np.isfinite(document["counters"]).all(), "row sketch")
        return cls(document["counters"])
