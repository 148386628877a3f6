"""Choose a column's kind from its values. The first reading that fits is taken."""

import re
from dataclasses import replace

import numpy as np

from ..._input.keys import is_hashed, is_number
from ..._kernels.encoding.keys import LARGEST_EXACT, distinct
from ..._schema import thresholds
from ..._schema.notation import Notation, find_notation
from ..._schema.rules import RULES
from ..._schema.tags import SEPARATORS, find_joiner, find_separator
from ..._schema.times import ISO, UNITS
from ..kinds import Field
from .builder import FieldBuilder

_SEPARATOR_OR_NOT_ASCII = re.compile(r"[|;,\t^ ]|[^\0-\x7f]")
_REASONS_FOR_IDS = {"boolean": "true and false", "binary": "bytes"}


def infer_field(builder: FieldBuilder) -> Field:
    profile = builder.profile
    family = profile.sample.family
    if profile.holds_lists:
        return builder.vector([""]) or builder.list_of_ids("lists", "")
    if profile.is_empty:
        return replace(builder.ids("no values"), undecided=True)
    if family == "date":
        return builder.time([ISO])
    if family == "text":
        return _from_text(builder)
    if family == "number" and not profile.sample.categorical:
        return _from_numbers(builder, Notation())
    return builder.ids(_REASONS_FOR_IDS.get(family, "categories"))


def _from_text(builder: FieldBuilder) -> Field:
    profile = builder.profile
    texts = profile.texts
    if profile.holds_printed_lists:
        return builder.vector([""]) or builder.list_of_ids("lists written as text", "")
    formats = profile.time_formats(stated=False)
    if formats and formats[0] not in UNITS:
        return builder.time(formats)

    are_few = len(texts) <= thresholds.FEW_VALUES
    are_labels = are_few and len(profile.sample.present) >= 2 * len(texts)
    if not are_labels:
        if time_rule := profile.time_rule():
            cells = RULES[time_rule](profile.cells)
            return builder.quantity(cells, None, builder.settings.numeric, (time_rule,))
        if notation := find_notation(texts, profile.name):
            if profile.sample.categorical and all(map(str.isdigit, texts)):
                return builder.ids("categories")
            return _from_numbers(builder, notation)

    if vector := builder.vector(SEPARATORS):
        return vector
    if not _SEPARATOR_OR_NOT_ASCII.search("".join(texts)) and not builder.share_text:
        return _from_codes(builder, "short labels or codes")
    is_free_text = profile.is_free_text(builder.share_text)
    separator = None if are_labels else find_separator(texts, profile.cells_recur or are_few)
    # Two towers can match the words of their texts, and not the items of their lists.
    are_words_to_match = separator == " " and is_free_text and builder.share_text
    if separator and not are_words_to_match:
        return builder.list_of_ids(f"items separated by {separator!r}", separator)
    if is_free_text:
        return builder.text("words, in many different cells")
    return _from_codes(builder, "labels that recur" if profile.cells_recur else "codes")


def _from_codes(builder: FieldBuilder, reason: str) -> Field:
    """Read ids, unless their parts recur where they themselves do not."""
    profile = builder.profile
    joiner = None if profile.has_few_values else find_joiner(profile.texts)
    if joiner and not profile.cells_recur:
        return builder.list_of_ids(f"items separated by {joiner!r}", joiner)
    return replace(builder.ids(reason), undecided=profile.has_few_values)


def _from_numbers(builder: FieldBuilder, notation: Notation) -> Field:
    profile = builder.profile
    kind = builder.settings.numeric
    cells = RULES["round"](notation.read(profile.cells))
    formats = profile.time_formats(stated=False) if kind == "auto" and not notation.suffix else None
    if formats and (formats[0] not in UNITS or profile.are_unix_times(cells, UNITS[formats[0]])):
        return builder.time(formats)

    # Whole numbers above 2^53, which a float would round, are usually ids.
    exact_keys = profile.cells.keys
    is_long = is_hashed(exact_keys) & (np.abs(cells.keys) >= LARGEST_EXACT) & is_number(cells.keys)
    if not is_long.any():
        return builder.quantity(cells, notation, kind, ("round",))
    n_distinct = len(distinct(exact_keys[is_long])[1])
    stand_for_missing = n_distinct <= thresholds.MOST_LONG_CODES and is_long.mean() < 0.5
    if stand_for_missing and len(is_long) > thresholds.LONG_ROWS:
        keys = np.where(is_long, exact_keys, cells.keys)
        return builder.quantity(replace(cells, keys=keys), notation, kind, ())
    least_distinct = max(thresholds.LONG_DISTINCT_SHARE * is_long.sum(), thresholds.LONG_ROWS)
    if n_distinct > least_distinct and kind != "ids":
        ranks = np.argsort(np.argsort(cells.keys))
        if profile.target_differs(ranks * thresholds.LONG_BINS // len(ranks)):
            return builder.quantity(cells, notation, kind, ("round",))
    return builder.ids("whole numbers too long for a float")
