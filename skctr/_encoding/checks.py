"""Warn about a column that carries nothing, or that has changed its spelling since training."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np

from .._input.columns import is_float32, read_cells, take_cells
from .._input.keys import KeyedCells, is_hashed, is_number
from .._input.table import listed
from .._kernels.encoding.keys import NOT_FOUND
from .._schema.notation import DIGIT
from .._schema.precision import beyond_float32
from .._support.sampling import sample_indices
from .counts import Counts
from .kinds import Field, Ids, List
from .vocabulary import RESERVED, Vocabulary

N_CHECKED = 256  # rows of a batch
_N_KNOWN = 2000  # the earliest features of a field, which are its most frequent


class _Known(NamedTuple):
    """How training spelled a field's most frequent values."""

    by_loose_form: dict[str, str]  # without case, spaces around it or leading zeros
    are_hashed: set[bool]  # True if some were text, and False if some were numbers


def _loose_form(text: str) -> str:
    text = text.strip().casefold()
    return (text.removesuffix(".0").lstrip("0") or "0") if text.replace(".", "").isdigit() else text


def _known(group: int, vocabulary: Vocabulary) -> _Known:
    if group not in vocabulary.spellings:
        features = np.flatnonzero(vocabulary.groups == group)
        features = features[~(vocabulary.keys[features] >= RESERVED)][:_N_KNOWN]
        keys = vocabulary.keys[features]
        texts = vocabulary.spell(features)
        forms = {_loose_form(text): text for text in texts}
        if len(forms) < len(texts):  # training told such spellings apart, so they are other ids
            forms = {}
        vocabulary.spellings[group] = _Known(forms, set(is_hashed(keys[~np.isnan(keys)])))
    return vocabulary.spellings[group]


def are_unusual(shares: np.ndarray, unknowns: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """Tell which fields have a share of unseen values well above their rare values' in training."""
    usual = vocabulary.counts[unknowns] / max(vocabulary.n_rows, 1)
    return shares > np.minimum(1.5 * usual + 0.05, 0.9)


def check_spelling(field: Field, cells: KeyedCells, vocabulary: Vocabulary) -> None:
    keys = cells.keys[:N_CHECKED]
    unseen = (vocabulary.find(field.group, keys) == NOT_FOUND) & ~np.isnan(keys)
    if field.curve:  # which takes any number
        unseen &= is_hashed(keys)
    unseen = np.flatnonzero(unseen)
    if len(unseen):
        n_cells = int(np.count_nonzero(~np.isnan(keys)))
        retyped = cells.family != "text" or bool(is_hashed(keys[unseen]).any())  # digits may be new
        warn_if_respelled(field, cells.texts(unseen), keys[unseen], n_cells, vocabulary, retyped)


def _other_type(keys: np.ndarray, known: _Known) -> bool:
    """Tell whether these are all numbers and training had only text, or the other way round."""
    return len(known.are_hashed) == 1 and known.are_hashed == set(is_number(keys))


def _joins_known_items(text: str, known: _Known) -> bool:
    items = re.findall(r"""[^][|;,'"\s]+""", text)
    return len(items) > 1 and all(_loose_form(item) in known.by_loose_form for item in items)


def warn_if_respelled(
    field: Field,
    texts: list[str],
    keys: np.ndarray,
    n_cells: int,
    vocabulary: Vocabulary,
    retyped: bool = True,
) -> None:
    """Look for known ids, such as 42 for "00042", in the unseen values among `n_cells` cells."""
    if isinstance(field, Ids) and field.n_buckets:
        return
    known = _known(field.group, vocabulary)
    known_forms = [known.by_loose_form.get(_loose_form(text), text) for text in texts]
    twins = [(text, twin) for text, twin in zip(texts, known_forms, strict=True) if twin != text]
    joined = [text for text in texts if isinstance(field, List) and _joins_known_items(text, known)]
    if twins and len(twins) >= 0.05 * n_cells:
        change = f"holds {twins[0][0]!r} where training had {twins[0][1]!r}"
    elif joined and len(joined) >= 0.2 * n_cells:
        change = f"holds {joined[0]!r}, which is not a list as they were written in training"
    elif not isinstance(field, Ids):
        if sum(bool(DIGIT.search(text)) for text in texts) < 0.05 * n_cells:
            return
        change = f"holds {texts[0]!r}, which is not a number as they were written in training"
    elif retyped and len(texts) >= max(20, 0.9 * n_cells) and _other_type(keys, known):
        was = "text" if True in known.are_hashed else "numbers"
        change = f"holds values such as {texts[0]!r} where training had only {was}"
    else:
        return
    advice = (
        "Such values count as unseen. Give the column the type and spelling that it had in fit."
    )
    warnings.warn(f"Column {field.name!r} {change}. {advice}", stacklevel=2)


def warn_of_float32_ids(field: Field, column: Any) -> None:
    """Say so where a column's ids may have been merged before training saw them."""
    if isinstance(field, Ids) and is_float32(column):
        keys = read_cells(take_cells(column, sample_indices(len(column), N_CHECKED))).keys
        if len(beyond_float32(keys)[0]):
            warnings.warn(
                f"Column {field.name!r} is read as ids, but float32 cannot keep numbers of this "
                "size apart. Keep it as integers, float64 or text.",
                stacklevel=2,
            )


def warn_of_empty_fields(fields: list[Field], counts: Counts, vocabulary: Vocabulary) -> None:
    """Name the columns whose values are nearly all too rare for a feature."""
    names = []
    for values in counts.values:
        field = fields[values.group]
        total = values.n_rare + values.counts[~np.isnan(values.keys)].sum()
        if not isinstance(field, Ids) or total < 200:
            continue
        if vocabulary.counts[field.unknown] > 0.95 * total:
            names.append(field.name)
    if names:
        columns = "columns" if len(names) > 1 else "column"
        warnings.warn(
            f"Almost no value recurs in the {columns} {listed(names)}, so the "
            "model learns nothing of the values there. Drop such a column, unless it is a history "
            "that is matched. If it holds numbers, dates, lists or text, say so with "
            "FieldEncoder(kinds=).",
            stacklevel=2,
        )
