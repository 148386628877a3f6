"""Text as letter n-grams."""

import re
import sys
import unicodedata
from functools import cache
from importlib import resources

import numpy as np

from .._kernels.encoding.ngrams import END_OF_TEXT, SPACE, UNSPACED, hash_ngrams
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
    all_offsets = [np.zeros(1, np.int64)]
    all_digests = [np.zeros(0, np.uint64)]
    for start in range(0, len(texts), _BLOCK):
        block = texts[start : start + _BLOCK]
        symbols = _symbols(block)
        offsets = np.zeros(len(block) + 1, np.int64)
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
