"""Lists that are written as text, such as "a|b|c", "12 7 93" and "['a', 'b']"."""

import re
from collections import Counter
from itertools import chain

import numpy as np

from .._input.arrays import objects
from .._input.columns import read_cells
from .._input.keys import KeyedCells, as_lists
from .._kernels.encoding.keys import text_keys
from .._kernels.jit import read_only
from . import thresholds
from .notation import DIGIT, join_texts

SEPARATORS = "|;,\t^ "
_JOINERS = "\n\x01\x02、，；&+/>:#_-"  # these are as often a part of an id
_NUMPY_SCALAR = re.compile(r"""\bnp\.\w+\(('[^'\0]*'|"[^"\0]*"|[^()\0]*)\)""")
_ARRAY = re.compile(r"(?:array|tensor)\((\[[^\0]*\])[^\]\0]*\)")
_WEIGHTED = re.compile(r"([^:]*[^:\s])\s*:\s*(-?\d*\.?\d+(?:[eE]-\d+)?)")
BRACKETS = {"[": "]", "(": ")", "{": "}"}
OPENERS = "".join(BRACKETS)
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]]+)""")
_QUOTED = r"""'([^']*)'|"([^"]*)"|"""
_PAIR = re.compile(rf"(?:{_QUOTED}([^\s,:(\[{{]+))\s*[:,]\s*(?:{_QUOTED}(-?\d+\.?\d*(?:e-?\d+)?))")


def is_bracketed(text: str, openers: str) -> bool:
    text = text.strip()
    return len(text) > 1 and text[0] in openers and text[-1] == BRACKETS[text[0]]


def without_types(text: str) -> str:
    """Drop the types from the likes of "[np.int64(7)]" and "array([0.5], dtype=float32)"."""
    if "np." in text:
        text = _NUMPY_SCALAR.sub(r"\1", text)
    return _ARRAY.sub(r"\1", text) if "([" in text else text


def is_printed_list(text: str) -> bool:
    """Tell a list or a tuple from a number in brackets, or a remark such as "(not set)"."""
    text = without_types(text.strip())
    return is_bracketed(text, OPENERS) and (text[0] != "(" or "," in text or text == "()")


def split_at(texts: list[str], separator: str) -> KeyedCells:
    """Return the items of each text, without the spaces around them and without empty ones."""
    joined = join_texts(texts)
    if not separator.isascii():  # the search below is for one byte
        joined = joined.replace(separator, "\x1f")
        separator = "\x1f"
    data = f"\0{joined}\0".encode()
    text = np.frombuffer(data, np.uint8)
    marks = np.flatnonzero((text == 0) | (text == ord(separator)))
    starts = marks[:-1] + 1
    ends = marks[1:].copy()
    for edges, look, step in ((starts, 0, 1), (ends, -1, -1)):  # strip spaces from either end
        padded = np.flatnonzero(text[edges + look] == ord(" "))
        while len(padded):
            padded = padded[starts[padded] < ends[padded]]
            edges[padded] += step
            padded = padded[text[edges[padded] + look] == ord(" ")]
    filled = starts < ends
    owners = np.cumsum(text[marks[:-1]] == 0)[filled] - 1
    starts = starts[filled]
    ends = ends[filled]
    # Every other stretch between these offsets is an item.
    offsets = np.append(np.column_stack([starts, ends]), len(data))
    keys = np.empty(len(offsets) - 1)
    text_keys(text, read_only(offsets), keys)

    def spell(positions: np.ndarray) -> list[str]:
        spans = zip(starts[positions].tolist(), ends[positions].tolist(), strict=True)
        return [data[start:end].decode() for start, end in spans]

    items = KeyedCells("text", keys[::2].copy(), spell)
    return as_lists(items, np.bincount(owners, minlength=len(texts)))


def _bracketed_items(text: str, openers: str) -> list:
    if not is_bracketed(text, openers):
        return [text] if text else []
    inside = text.strip()[1:-1]
    has_pairs = inside.startswith("(") or (
        "{" in text and re.match(r"""(['"]).*?\1:|\d+:""", inside)
    )
    pairs = _PAIR.findall(inside) if has_pairs and "{" in openers else []
    if pairs:
        return [
            ("".join(name_forms), float(weight) if weight else single_quoted + double_quoted)
            for *name_forms, single_quoted, double_quoted, weight in pairs
        ]
    return list(map("".join, _ITEM.findall(inside)))


def split_lists(texts: list[str], separator: str, openers: str) -> KeyedCells:
    """Split text at the separator or, without one, as Python prints a list, tuple, set or dict."""
    if separator:
        return split_at(texts, separator)
    joined = join_texts(texts)
    plain = without_types(joined) if openers else joined
    if plain != joined:
        joined = plain
        texts = plain.split("\0")
    if openers and re.fullmatch(r"(?:(?:\[[^][\0'\"(]*+\])?(?:\0|\Z))*+", joined):  # nothing quoted
        bare = joined.translate(str.maketrans("[],\n\t\r", " " * 6))
        return split_at(bare.split("\0"), " ")
    return read_cells(objects([_bracketed_items(text, openers) for text in texts]))


def _pairs(text: str, separator: str) -> list[tuple[str, float]]:
    pairs = []
    for item in filter(None, map(str.strip, text.split(separator))):
        match = _WEIGHTED.fullmatch(item)
        pairs.append((match[1], float(match[2])) if match else (item, 1.0))
    return pairs


def split_weighted(texts: list[str], separator: str) -> KeyedCells:
    """Read the likes of "cats:0.7|dogs:0.3"."""
    return read_cells(objects([_pairs(text, separator) for text in texts]))


def has_weights(texts: list[str], separator: str) -> bool:
    """Tell weights from the likes of "size:42", which is one tag, by their fractions."""
    items = [item.strip() for text in texts for item in text.split(separator) if item.strip()]
    weights = [match[2] for match in map(_WEIGHTED.fullmatch, items) if match]
    return len(weights) > thresholds.WEIGHTED_SHARE * len(items) and any(
        float(weight) % 1 for weight in weights
    )


def find_joiner(texts: list[str]) -> str | None:
    """Return a mark that cuts some distinct codes into a varying number of items that recur."""
    joined = "".join(texts)
    for mark in filter(joined.__contains__, _JOINERS):
        lengths = Counter(text.count(mark) for text in texts)
        if max(lengths.values()) > thresholds.SAME_LENGTH_SHARE * len(texts):
            continue
        counts = Counter(chain.from_iterable(filter(None, text.split(mark)) for text in texts))
        # In "shop_eu_1043", the part that tells the cells apart does not recur.
        if sum(count == 1 for count in counts.values()) < thresholds.NEW_PARTS_SHARE * len(texts):
            return mark
    return None


def find_stated_joiner(texts: list[str], ids: list[str]) -> str | None:
    """Return the unusual mark between the items of texts that are said to be lists, if any.

    `ids` are examples of the items, if there are some. A mark that they hold is no separator.
    """
    in_ids = set("".join(ids))
    if ids:
        marks = [mark for mark in _JOINERS if mark not in in_ids]
        joiner = max(marks, key=lambda mark: sum(mark in text for text in texts), default=None)
    else:
        joiner = find_joiner(texts)
    if not joiner or not any(joiner in text for text in texts):
        return None
    # In "7 9 -1", the items that a hyphen would leave are still lists.
    in_items = set("".join(item.strip() for text in texts for item in text.split(joiner)))
    return joiner if (in_items - in_ids).isdisjoint(SEPARATORS) else None


def _stand_alone(lists: list[list[str]], cells: set[str]) -> bool:
    """Tell whether most of the lists are made only of items that are also whole cells."""
    return 2 * sum(map(cells.issuperset, lists)) > len(lists)


def find_separator(texts: list[str], repeated: bool) -> str | None:
    """Return what separates the items of some distinct texts, or None unless they are lists.

    `repeated` says that whole cells recur, so that they would also do as ids.
    """
    for separator in SEPARATORS:
        lists = [[item for item in map(str.strip, text.split(separator)) if item] for text in texts]
        lists = list(filter(None, lists))
        joined = [items for items in lists if len(items) > 1]
        if len(joined) < max(thresholds.STRAY_LISTS_SHARE * len(texts), 2):
            continue
        counts = Counter(chain.from_iterable(lists))
        items = list(counts.elements())
        codes_share = np.mean([" " not in item and bool(DIGIT.search(item)) for item in items])
        are_codes = codes_share > thresholds.NEARLY_ALL
        # Where most cells hold one item, the others must join the likes of those.
        joins_cells = (are_codes and separator != " ") or _stand_alone(joined, set(texts))
        if len(joined) < thresholds.LISTS_SHARE * len(texts) and not joins_cells:
            continue
        once = sum(count == 1 for count in counts.values()) / len(items)
        if not are_codes and once > thresholds.NEW_ITEMS_SHARES[separator]:
            continue
        if not repeated:
            return separator
        # "Austin, TX" and "JFK|LAX" are not lists: a list's items come in any place and number.
        firsts = {parts[0] for parts in lists}
        later = [item for parts in lists for item in parts[1:]]
        moved = np.mean([item in firsts for item in later]) > thresholds.MOVED_SHARE
        lengths = set(map(len, lists))
        is_compound_id = len(lengths) == 1 and min(lengths) <= thresholds.MOST_ID_PARTS
        if not is_compound_id and (moved or (are_codes and separator != " ")):
            return separator
    return None
