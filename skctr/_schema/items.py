"""Rules under which a history's items equal the ids that they stand for.

They act before a list's text is split. So they take whole cells of text as well as single items.
"""

import re
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from .._input.keys import KeyedCells, byte_keys
from .notation import join_texts
from .tags import is_printed_list

MARKS = re.compile(r"[|;,^]")
# The first two start with a plain character, which makes a search several times as quick.
_LEADING_ZEROS = re.compile(r"0(?<![^\W_]0)(?<!\.0)0*(?=\d+(?![^\W_]))")
_EMPTY_FRACTION = re.compile(r"\.(?<=\d\.)0*(?![\w.])")
_EXPONENT = re.compile(r"(?<![\w.])\d\.\d*e\+\d\d(?![\w.])")
_PRINTED_FLOAT = re.compile(r"\d\.(?:[\s,\]]|\d*e\+)|\bnan\b")
_NUMBERS_ONLY = re.compile(r"(?:[-+\d.e\s|;,^()\[\]]|nan|none)*+", re.IGNORECASE)
_FILLER = re.compile(r"(?<![\w.])(?:-1(?:\.0*)?|nan|none)(?![\w.])", re.IGNORECASE)


def keep_items(lists: KeyedCells, kept: np.ndarray) -> KeyedCells:
    """Return the lists with only the items where `kept` is true."""
    if kept.all():
        return lists
    chosen = np.flatnonzero(kept)
    offsets = np.searchsorted(chosen, np.asarray(lists.offsets))
    weights = None if lists.weights is None else lists.weights[chosen]
    return replace(lists.take(chosen), offsets=offsets, weights=weights, picks=lists.picks)


def loosened(cells: KeyedCells) -> KeyedCells:
    """Read "N7" as "n7", and each of "007", "7." and "7.0e+00" as 7."""
    if cells.family != "text" or not len(cells.keys):
        return cells
    texts, codes = cells.distinct_texts()
    joined = _LEADING_ZEROS.sub("", join_texts(texts).lower())
    if "e+" in joined:
        joined = _EXPONENT.sub(lambda number: repr(float(number[0])), joined)
    texts = list(map(str.strip, _EMPTY_FRACTION.sub("", joined).split("\0")))
    keys = byte_keys(list(map(str.encode, texts)))[codes]
    return replace(cells, keys=keys, texts=lambda at: [texts[code] for code in codes[at].tolist()])


def without_fillers(cells: KeyedCells) -> KeyedCells:
    """Drop the items that are -1 or missing, which only fill short lists up."""
    if cells.offsets is not None:
        return keep_items(cells, (cells.keys != -1) & ~np.isnan(cells.keys))
    if cells.family != "text":
        return cells

    def texts(positions: np.ndarray) -> list[str]:
        given = cells.texts(positions)
        joined = "".join(given)
        if "-" not in joined and "n" not in joined and "N" not in joined:  # as is usual for numbers
            return given
        return [_FILLER.sub("", text) if _NUMBERS_ONLY.fullmatch(text) else text for text in given]

    return replace(cells, texts=texts)


def split_if_joined(cells: KeyedCells) -> KeyedCells:
    """Read text such as "7|9" as a list, in a column that training had as lists."""
    if cells.offsets is not None or cells.family != "text":
        return cells

    def as_printed(text: str) -> str:
        if is_printed_list(text) or not MARKS.search(text):
            return text
        return str(list(filter(None, map(str.strip, MARKS.split(text)))))

    return replace(cells, texts=lambda positions: list(map(as_printed, cells.texts(positions))))


def are_printed_floats(texts: list[str]) -> bool:
    """Tell whether some lists are arrays of floats as numpy prints them, such as "[7. nan]"."""
    joined = " ".join(texts)
    return bool(_NUMBERS_ONLY.fullmatch(joined) and _PRINTED_FLOAT.search(joined))


# In the order in which they are applied.
ITEM_RULES = {"loose": loosened, "fillers": without_fillers, "joined": split_if_joined}


def with_item_rules(cells: KeyedCells, rules: tuple[str, ...]) -> KeyedCells:
    """Apply those of a field's rules that a match follows too."""
    for rule in rules:
        if rule in ITEM_RULES:
            cells = ITEM_RULES[rule](cells)
    return cells


class Spellings(NamedTuple):
    """The distinct keys of some cells, as they are given and when loosened."""

    given: np.ndarray
    loose: np.ndarray

    @classmethod
    def of(cls, cells: KeyedCells) -> Self:
        given, examples = np.unique(cells.keys, return_index=True)
        return cls(given, np.unique(loosened(cells.take(examples)).keys))

    def differ_from(self, other: "Spellings") -> bool:
        """Tell whether the two share more values when loosened, and neither loses any by it."""
        if len(self.loose) < len(self.given) or len(other.loose) < len(other.given):
            return False  # "N7" and "n7" are two ids
        return np.isin(self.loose, other.loose).sum() > np.isin(self.given, other.given).sum()
