"""Lists of numbers of one length, and the tests that tell them from lists of ids."""

from dataclasses import replace

import numpy as np

from .._input.keys import KeyedCells, is_hashed
from .._support.sampling import sample_indices
from . import thresholds
from .notation import DIGIT, Notation
from .numbers import are_counts
from .tags import OPENERS, split_lists

_WORDS = dict.fromkeys(("nan", "NaN", "None", "null"), np.nan) | {"inf": np.inf, "-inf": -np.inf}


def read_vectors(cells: KeyedCells, separator: str) -> KeyedCells:
    """Return lists of numbers, from lists or from text."""
    if cells.offsets is None and not len(cells.present):
        return KeyedCells(
            "number", np.zeros(0), cells.texts, np.zeros(len(cells.keys) + 1, np.int64)
        )
    if cells.offsets is None and cells.family == "text":
        written, picks = cells.distinct_texts()
        # A word such as "unknown" in place of a vector is a missing one.
        written = [text if "[" in text or DIGIT.search(text) else "" for text in written]
        cells = replace(split_lists(written, separator, OPENERS), picks=picks)
    cells = Notation().read(cells)
    if cells.offsets is None or cells.weights is not None:
        raise TypeError("it should hold a list of numbers in each cell")
    words = np.flatnonzero(is_hashed(cells.keys))
    if len(words):
        texts, codes = cells.take(words).distinct_texts()
        if strays := set(texts) - _WORDS.keys():
            raise ValueError(f"a vector holds {min(strays)!r}, which is not a number")
        cells.keys[words] = np.array([_WORDS[text] for text in texts])[codes]
    return cells


def vector_matrix(cells: KeyedCells, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors that are there as rows, and which cells hold one."""
    assert cells.offsets is not None
    lengths = cells.offsets[1:] - cells.offsets[:-1]
    present = lengths > 0
    wrong = lengths[present & (lengths != width)]
    if len(wrong):
        raise ValueError(f"its vectors should have {width} numbers, and one has {wrong[0]}")
    matrix = cells.keys.reshape(-1, width)
    if cells.picks is None:
        return matrix, present
    places = np.cumsum(present) - 1  # of each distinct cell's vector in the matrix
    has_vector = present[cells.picks]
    return matrix[places[cells.picks[has_vector]]], has_vector


def are_components(matrix: np.ndarray) -> bool:
    """Tell vectors from lists of ids that happen to be of one length."""
    width = matrix.shape[1]
    numbers = matrix[np.isfinite(matrix)]
    if (numbers != np.rint(numbers)).any():
        return width > 1
    values = np.unique(numbers)
    n_negative = np.count_nonzero(values < -1)  # one such value may only fill up short lists
    needed = 1 if width >= thresholds.EMBEDDING_WIDTH else thresholds.NEGATIVE_BYTES
    quantised = n_negative >= needed and np.abs(values).max() <= thresholds.LARGEST_BYTE
    return width > 2 and bool(quantised or values.tolist() == [0, 1])


def could_be_counts(matrix: np.ndarray) -> bool:
    """Tell whether the numbers at most places of some lists are spread as counts are."""
    if matrix.shape[1] < 2:
        return False
    places = matrix.T[sample_indices(matrix.shape[1], thresholds.GLANCE)]
    answers = [
        are_counts(*np.unique(place[np.isfinite(place)], return_counts=True)) for place in places
    ]
    return 2 * sum(answers) > len(answers)
