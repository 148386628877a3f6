"""Tell when a model is given rows that it has learned from before."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from .. import _constants as constants
from .._documents import Document
from .._encoding.numbers import spaced
from .._kernels.keys import distinct
from .._validation import require, require_array
from .log import Log
from .repeats import expected_disagreement, row_digests

_SIZE = 4096


@dataclass(frozen=True)
class SeenRows:
    """A uniform sample of the rows so far: their hashes, rising, and their labels."""

    digests: np.ndarray = field(default_factory=partial(np.zeros, 0, np.uint64))
    labels: np.ndarray = field(default_factory=partial(np.zeros, 0))
    share: float = 1.0  # of all the rows so far

    def observe(self, log: Log, rng: np.random.Generator) -> tuple[float, "SeenRows"]:
        """Return the share of these rows that are new, and the sample with them in it."""
        chosen = spaced(len(log.y), _SIZE * (4 if len(self.digests) else 1))
        digests, labels = row_digests(log.X[chosen]), log.y[chosen].astype(float)
        novelty = self._novelty(digests, labels)
        size = len(self.digests) + self.share * novelty * len(log.y)
        thinning = min(_SIZE / max(size, 1), 1.0)
        share = self.share * thinning
        old = rng.random(len(self.digests)) < thinning
        new = rng.random(len(chosen)) < share * novelty * len(log.y) / len(chosen)
        digests = np.append(self.digests[old], digests[new])
        order = np.argsort(digests, kind="stable")
        labels = np.append(self.labels[old], labels[new])
        return novelty, SeenRows(digests[order], labels[order], share)

    def _novelty(self, digests: np.ndarray, labels: np.ndarray) -> float:
        codes = distinct(digests)[0]
        single = np.bincount(codes)[codes] == 1
        if not len(self.digests) or single.mean() < 0.5:  # such rows recur of their own accord
            return 1.0
        digests, labels = digests[single], labels[single]
        places = np.searchsorted(self.digests, digests).clip(max=len(self.digests) - 1)
        known = self.digests[places] == digests
        expected = expected_disagreement(distinct(self.labels)[0], np.full(known.sum(), 2))
        n_differing = (self.labels[places] != labels)[known].sum()
        if expected < 1 or n_differing > constants.MAX_COPY_DISAGREEMENT * expected:
            return 1.0
        return 1 - min(float(known.mean()) / self.share, 1.0)

    def to_document(self) -> Document:
        return {"digests": self.digests, "labels": self.labels, "share": self.share}

    @classmethod
    def from_document(cls, document: Document | None) -> "SeenRows":
        if document is None:
            return cls()
        seen = cls(document["digests"], document["labels"], float(document["share"]))
        require_array(seen.digests, np.uint64, (None,), "seen rows")
        require_array(seen.labels, np.float64, seen.digests.shape, "seen rows")
        require(0 < seen.share <= 1, "seen rows")
        return seen
