"""Text as letter n-grams."""

import re
import sys
import unicodedata
from collections.abc import Iterable
from functools import cache
from importlib import resources
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from .._kernels.encoding.ngrams import END_OF_TEXT, SPACE, UNSPACED, hash_ngrams
from .._support.documents import Storable
from .._support.validation import Rule, check_parameters, integer
from . import thresholds
from .notation import join_texts

_ACCENTS = re.compile("[\u0300-\u036f]")  # the marks of other scripts are letters there
_BLOCK = 4096  # texts at a time, so that the buffers stay in cache
_UNASSIGNED, _SEPARATOR, _LETTER, _UNSPACED_LETTER = b"nswu"


@cache
def _classes() -> np.ndarray:
    """Return the class of every code point. Python's own tables change with its version."""
    table = resources.files(__package__).joinpath("unicode14.txt").read_text(encoding="ascii")
    runs = re.sub("#.*", "", table).split()
    lengths = np.diff([int(run[:-1], 16) for run in runs], append=sys.maxunicode + 1)
    return np.repeat(np.array([ord(run[-1]) for run in runs], np.uint8), lengths)


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)


def _fold(text: str) -> str:
    """Drop case and accents. Unicode never changes these steps for a character once it has it."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", _ACCENTS.sub("", decomposed))


def _symbols(texts: list[str]) -> np.ndarray:
    joined = join_texts(texts) + "\0"
    if joined.isascii():
        points = _code_points(joined.lower())
    else:
        points = _code_points(joined)
        known = np.where(_classes()[points] == _UNASSIGNED, np.uint32(ord(" ")), points)
        points = _code_points(
            "\0".join(map(_fold, known.tobytes().decode("utf-32-le").split("\0")))
        )
    classes = _classes().take(points)
    symbols = np.where(classes == _SEPARATOR, np.uint32(SPACE), points)
    symbols[classes == _UNSPACED_LETTER] |= UNSPACED
    symbols[points == 0] = END_OF_TEXT
    return symbols


def count_words(texts: list[str]) -> float:
    """Return the mean number of words. Two letters of a script without spaces count as one."""
    unspaced = np.count_nonzero(_symbols(texts) >= UNSPACED)
    return max(sum(len(text.split()) for text in texts), unspaced / 2) / len(texts)


def ngram_digests(
    texts: list[str], sizes: tuple[int, int] = (3, 3)
) -> tuple[np.ndarray, np.ndarray]:
    """Return where each text's n-grams start, and a 64-bit digest of each."""
    all_offsets, all_digests = [np.zeros(1, np.int64)], [np.zeros(0, np.uint64)]
    for start in range(0, len(texts), _BLOCK):
        block = texts[start : start + _BLOCK]
        symbols, offsets = _symbols(block), np.zeros(len(block) + 1, np.int64)
        digests = np.empty(len(symbols) * 2 * (sizes[1] - sizes[0] + 1), np.uint64)
        hash_ngrams(symbols, int(sizes[0]), int(sizes[1]), offsets, digests)
        all_offsets.append(offsets[1:] + all_offsets[-1][-1])
        all_digests.append(digests[: offsets[-1]])
    return np.concatenate(all_offsets), np.concatenate(all_digests)


def looks_like_text(samples: list[str]) -> bool:
    """Tell words and titles from codes such as "1043", "a99f214a" and "user_17"."""
    code = re.compile(r"[!-~]*\d[!-~]*|[a-f]{6,}|[A-F]{6,}|[\d\s.,:;+()/-]+")
    n_wordy = sum(code.fullmatch(sample.strip()) is None for sample in samples)
    return n_wordy > thresholds.WORDY_SHARE * len(samples)


class WordHasher(Storable, TransformerMixin, BaseEstimator):
    """Count the letter n-grams of each text: `good` becomes `#go`, `goo`, `ood` and `od#`.

    Case, accents, Unicode forms and punctuation make no difference. Scripts that are written
    without spaces, such as Chinese, give their single characters and their pairs instead. The
    transformer is stateless, and its hash is the same in every process.

    Parameters
    ----------
    n_features : int, default=2**20
        Number of output columns, into which the n-grams are hashed.
    ngram_range : tuple of two ints, default=(3, 3)
        The shortest and the longest n-gram, up to 8.

    Examples
    --------
    >>> counts = WordHasher().transform(["Café", "cafe!", ""])
    >>> counts.sum(axis=1).A1.tolist(), (counts[0] != counts[1]).nnz
    ([4.0, 4.0, 0.0], 0)
    """

    def __init__(self, n_features: int = 2**20, *, ngram_range: tuple[int, int] = (3, 3)) -> None:
        self.n_features = n_features
        self.ngram_range = ngram_range

    def fit(self, X: Iterable[str], y: Any = None) -> Self:
        """Check the parameters. There is nothing to learn."""
        sizes = Rule(
            "two rising integers from 1 to 8",
            lambda pair: (
                np.shape(pair) == (2,)
                and all(map(integer(1, 8).accepts, pair))
                and pair[0] <= pair[1]
            ),
        )
        check_parameters(self, {"n_features": integer(1, 2**31 - 1), "ngram_range": sizes})
        return self

    def transform(self, X: Iterable[str]) -> sparse.csr_matrix:
        """Return float32 counts with a row for each text. A missing text counts as empty."""
        self.fit(X)
        if isinstance(X, str) or len(getattr(X, "shape", ())) > 1:
            raise ValueError(
                "WordHasher takes one list or column of texts, not a string or a table."
            )
        texts = X.to_pylist() if hasattr(X, "to_pylist") else getattr(X, "to_list", X.__iter__)()
        texts = [text if isinstance(text, str) else _as_text(text) for text in texts]
        offsets, digests = ngram_digests(texts, self.ngram_range)
        digests >>= 32  # scaled to the range, as a remainder would take longer than the hashing
        digests *= np.uint64(self.n_features)
        digests >>= 32
        offsets, columns, counts, _ = sum_repeats(offsets, digests.view(np.int64))
        return sparse.csr_matrix((counts, columns, offsets), (len(texts), self.n_features))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.requires_fit = False
        return tags


def _as_text(cell: Any) -> str:
    if not pd.api.types.is_scalar(cell):
        raise TypeError(f"Expected a text; got a {type(cell).__name__}.")
    return "" if pd.isna(cell) else cell.decode() if isinstance(cell, bytes) else str(cell)


def sum_repeats(
    offsets: np.ndarray, columns: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sort each row's columns, and merge the repeats.

    Return the new offsets and columns, how often each occurred, and the sum of its weights.
    """
    places = np.repeat(np.arange(len(offsets) - 1) << 32, offsets[1:] - offsets[:-1]) | columns
    if weights is None:
        places.sort()
    else:
        order = places.argsort(kind="stable")
        places, weights = places[order], weights[order].astype(np.float32)
    is_first = np.ones(len(places) + 1, bool)
    is_first[1:-1] = places[1:] != places[:-1]
    starts = is_first.nonzero()[0]
    counts = (starts[1:] - starts[:-1]).astype(np.float32)
    sums = counts if weights is None else np.add.reduceat(weights, starts[:-1])
    return starts.searchsorted(offsets), places[starts[:-1]].astype(np.uint32), counts, sums
