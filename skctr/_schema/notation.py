"""Numbers that are written as text, such as "$1,234.50", "12,5 %" and "(300)"."""

import re
from dataclasses import replace
from functools import cache
from itertools import compress
from statistics import mode
from typing import Any, NamedTuple, Self

import numpy as np

from .._input.keys import KeyedCells, is_hashed, is_number
from .._support.validation import require
from . import thresholds

_BLANKS = " \t\r\n\u00a0\u202f"
_GAP = f"[{_BLANKS}]*"
_PLAIN = r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_CURRENCY = r"[A-Z]{0,2}\$|[\u00a2-\u00a5\u20a0-\u20bf]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|Rs\.?|kr\.?)"
_UNITS = re.compile(
    rf"{_GAP}[-+\u2212(]?{_GAP}({_CURRENCY})?{_GAP}[-\u2212]?[\d.,'\u2019{_BLANKS}]*\d"
    rf"{_GAP}([^\d.,()\[\]|;:{_BLANKS}-][^\d()]{{0,11}}?)?\)?{_GAP}"
)
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_POWERS = {"k": "e3", "K": "e3", "M": "e6", "B": "e9"}
_MULTIPLIER = re.compile(rf"([kKMB])(?:[{_BLANKS}]+|$)")  # at the start of a suffix
DIGIT = re.compile("[0-9]")


class Notation(NamedTuple):
    decimal: str = "."
    grouped: bool = False  # it may have thousands separators, units and brackets for a minus
    prefix: str = ""
    suffix: str = ""
    abbreviated: bool = False  # a letter after the number multiplies it, as in "1.2K"

    @property
    def thousands(self) -> str:
        return "," if self.decimal == "." else "."

    def parse(self, texts: list[str]) -> np.ndarray:
        """Return the number that each text spells, or NaN."""
        # Few texts differ once their digits are zeros, so the pattern has little to match.
        shapes = shapes_of(join_texts(texts))
        fits = {shape: bool(_pattern(self).fullmatch(shape.decode())) for shape in set(shapes)}
        valid = list(map(fits.__getitem__, shapes))[: len(texts)]
        kept = "\0".join(compress(texts, valid))
        if self.grouped:
            for mark in (self.prefix, self.suffix, self.thousands, *"'\u2019)", *_BLANKS):
                kept = kept.replace(mark, "")
            kept = kept.replace("(", "-").replace("\u2212", "-").replace(",", ".")
        if self.abbreviated:
            for letter, power in _POWERS.items():
                kept = kept.replace(letter, power)
        numbers = np.full(len(texts), np.nan)
        if kept:
            numbers[np.array(valid)] = list(map(float, kept.split("\0")))
        return np.where(is_number(numbers), numbers, np.nan)

    def read(self, cells: KeyedCells) -> KeyedCells:
        """Give the cells that spell numbers the keys of those numbers."""
        if cells.family != "text":
            return cells
        # With a decimal comma, even the key of "1.234" is not yet the number that it stands for.
        unread = cells.present if self.decimal == "," else np.flatnonzero(is_hashed(cells.keys))
        if not len(unread):
            return cells
        texts, codes = cells.take(unread).distinct_texts()
        numbers = self.parse(texts)[codes]
        keys = cells.keys.copy()
        keys[unread] = np.where(np.isnan(numbers), keys[unread], numbers)
        return replace(cells, keys=keys)

    def to_document(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        require(document["decimal"] in (".", ","), "decimal mark")
        units = str(document["prefix"]), str(document["suffix"])
        return cls(
            document["decimal"],
            bool(document["grouped"]),
            *units,
            bool(document.get("abbreviated")),
        )


def join_texts(texts: list[str]) -> str:
    """Join texts with NUL between them, after turning any NUL inside one into a space."""
    joined = "\0".join(texts)
    if joined.count("\0") >= max(len(texts), 1):
        return "\0".join([text.replace("\0", " ") for text in texts])
    return joined


def shapes_of(joined: str) -> list[bytes]:
    """Return each of some joined texts with zeros for its digits."""
    return joined.encode().translate(_AS_ZEROS).split(b"\0")


@cache
def _pattern(notation: Notation) -> re.Pattern[str]:
    if not notation.grouped:
        return re.compile(f"{_GAP}[+-]?{_PLAIN}{_GAP}", re.ASCII)
    point = re.escape(notation.decimal)
    mark = f"[{notation.thousands}'\u2019 \u00a0\u202f]"
    # The second form is the Indian one: 12,34,567.
    whole = rf"(\d+|\d{{1,3}}({mark}\d{{3}}){{1,4}}|\d\d?(,\d\d){{1,3}},\d{{3}}(?!,))"
    power = r"[eE][+-]?\d+" + (f"|{_GAP}[kKMB]" if notation.abbreviated else "")
    number = rf"({whole}({point}\d*)?|{point}\d+)({power})?"
    if notation.decimal == ",":
        number = number.replace(r"|\d\d?(,\d\d){1,3},\d{3}(?!,)", "")
    units = notation.prefix, notation.suffix
    prefix, suffix = (f"{_GAP}({re.escape(unit)})?{_GAP}" for unit in units)
    signed = f"[+\u2212-]{prefix}|{prefix}[\u2212-]?"
    forms = rf"({signed}){number}{suffix}|\({prefix}{number}{suffix}\)"
    return re.compile(f"{_GAP}({forms}){_GAP}", re.ASCII)


def best_notation(
    texts: list[str], decimal: str = "", abbreviated: bool = False
) -> tuple[Notation, np.ndarray]:
    """Return the notation that reads most of some distinct texts, and their numbers."""
    units = [match.groups("") for match in map(_UNITS.fullmatch, texts) if match]
    prefixes = [prefix for prefix, _ in units]
    suffixes = [suffix for _, suffix in units]
    letters = {match[1] for match in map(_MULTIPLIER.match, suffixes) if match}
    # Without a K, an M could be metres and a B bytes.
    abbreviated = abbreviated or not letters.isdisjoint("kK")
    if abbreviated:
        suffixes = [
            suffix[1:].lstrip() if _MULTIPLIER.match(suffix) else suffix for suffix in suffixes
        ]
    prefix = mode(list(filter(None, prefixes)) or [""])
    suffix = mode(list(filter(None, suffixes)) or [""])
    notations = [Notation(mark, True, prefix, suffix, abbreviated) for mark in decimal or ".,"]
    readings = [(notation, notation.parse(texts)) for notation in notations]
    return min(readings, key=lambda reading: np.isnan(reading[1]).sum())


def find_notation(texts: list[str], name: str) -> Notation | None:
    """Return the notation of some distinct texts, or None unless they are numbers."""
    if len(texts) > thresholds.GLANCE:
        _, first = best_notation(texts[: thresholds.GLANCE])
        if np.mean(~np.isnan(first)) < thresholds.GLANCE_NUMBERS:
            return None
    numerals = list(filter(DIGIT.search, texts))
    if len(texts) - len(numerals) > min(thresholds.MOST_MARKERS, len(numerals) / 2) or not numerals:
        return None
    notation, numbers = best_notation(numerals)
    read = ~np.isnan(numbers)
    if read.mean() < thresholds.NUMBERS_SHARE:
        return None
    if _are_codes(list(compress(numerals, read)), numbers[read], notation):
        return None
    refuse_two_readings(numerals, numbers, notation, name)
    return notation


def refuse_two_readings(
    texts: list[str], numbers: np.ndarray, notation: Notation, name: str
) -> None:
    """Raise an error that says what to pass, where the texts could stand for other numbers."""
    _check_unit(list(compress(texts, np.abs(numbers) > 0)), notation, name)  # 0 needs no unit
    _check_decimal_mark(texts, notation, name)


def _check_decimal_mark(numerals: list[str], notation: Notation, name: str) -> None:
    dotted = [text for text in numerals if "." in text]
    grouped = all(re.search(r"(?<![\d,])[1-9]\d{0,2}\.\d{3}(?![\d,])", text) for text in dotted)
    # A writer that prints 1.230 with its last zero would not print 999 without decimals.
    padded = any(re.search(r"\.\d\d0", text) for text in dotted) and len(dotted) < len(numerals)
    if notation.decimal == "." and grouped and padded:
        raise ValueError(
            f"the point in {dotted[0]!r} could mark decimals or thousands. Pass "
            f"kinds={{{name!r}: 'number:.'}} for decimals, or 'number:,' for thousands"
        )


def _check_unit(texts: list[str], notation: Notation, name: str) -> None:
    """Refuse a unit that only some numbers have, since dropping it may change their order."""
    if not re.search(r"[^\W\d_]|%", notation.suffix):  # such as the plus of "100+"
        return
    marked = [text for text in texts if notation.suffix in text]
    bare = [text for text in texts if notation.suffix not in text]
    allowed = (1 - thresholds.NUMBERS_SHARE) * len(texts)
    multiplies = _MULTIPLIER.match(notation.suffix)
    if len(bare) > allowed and (len(marked) > allowed or (marked and multiplies)):
        letters = "'number:K' if K, M and B multiply the number, " if multiplies else ""
        raise ValueError(
            f"{bare[0]!r} and {marked[0]!r} may be in different units. Pass "
            f"kinds={{{name!r}: 'number:{notation.decimal}'}} if they are not, "
            f"{letters}or 'ids' for codes"
        )


def _are_codes(texts: list[str], numbers: np.ndarray, notation: Notation) -> bool:
    """Tell whether texts that can be read as numbers are rather codes, versions or lists."""
    lines = "\n".join(texts)
    decimals = re.findall(rf"{re.escape(notation.decimal)}(\d+)", lines)
    some_are_whole = len(decimals) < thresholds.FIXED_DECIMALS_SHARE * len(texts)
    ragged = some_are_whole or len(set(map(len, decimals))) > 1
    # A fixed-width file pads its amounts with zeros too, but gives them all the same decimals.
    n_padded = len(re.findall(r"^\s*\+?0\d|^\s*\+\d{8}", lines, re.M))
    if ragged and n_padded > thresholds.PADDED_SHARE * len(texts):
        return True  # postcodes and phone numbers
    groups = re.findall(rf"\d[{notation.thousands} ](\d)\d\d", lines)
    lack_zeros = groups.count("0") < thresholds.ZERO_GROUPS_SHARE * len(groups)
    if lack_zeros and len(groups) > thresholds.GROUPS_NEEDED:
        return True  # a tenth of real groups of three digits start with a zero
    padded = any(digits != "0" and digits.endswith("0") for digits in decimals)
    if padded and ragged and not any(re.match(r"0\d", digits) for digits in decimals):
        # "1.10" after "1.9" is a version, and "4,20" beside "7" is a list.
        return notation.decimal == "," or len(np.unique(numbers)) < len(numbers)
    return False
