"""Read a column as `kinds=` asks, or say why it cannot be."""

from dataclasses import replace

import numpy as np

from ..._input.keys import is_number
from ..._schema.notation import DIGIT, Notation, best_notation, refuse_two_readings
from ..._schema.rules import RULES
from ..._schema.tags import SEPARATORS
from ..._schema.times import ISO
from ..kinds import Field, Sequence
from ..kinds.field import LARGEST_VALUE
from .builder import FieldBuilder

_TIME_RULES = {"h:m": "clock", "m:s": "stopwatch"}


def stated_field(builder: FieldBuilder, request: str) -> Field:
    """Follow a request such as "ids" or "date:%d/%m/%Y"."""
    kind, _, spelling = request.partition(":")
    field = _field_of_kind(builder, kind, spelling)
    if field:
        return field
    sample = builder.profile.sample
    example = ""
    if len(sample.present):
        example = f"such as {sample.texts(sample.present[:1])[0]!r} "
    raise ValueError(f"kinds= asks for {request!r}, but its values {example}cannot be read so")


def _field_of_kind(builder: FieldBuilder, kind: str, spelling: str) -> Field | None:
    profile = builder.profile
    if kind == "vector" or (kind == "raw" and profile.holds_lists):
        return _vector(builder, kind, spelling)
    if kind in ("list", "sequence") or (kind == "ids" and profile.holds_lists):
        field = builder.list_of_ids("", spelling or profile.commonest_separator(builder.ids_held))
        # A sequence gets its decay once the other columns are planned.
        return Sequence.of(field, 1.0) if kind == "sequence" else field
    if profile.holds_lists:
        raise TypeError(f"kinds= asks for {kind!r}, but it holds lists")
    if kind == "ids":
        return builder.ids("")
    if kind == "text":
        return builder.text("")
    if kind == "boolean":
        has_truths = np.isin(RULES["truths"](profile.sample).keys, (0, 1)).any()
        return replace(builder.ids(""), kind="boolean") if has_truths or profile.is_empty else None
    if kind == "date":
        if spelling or profile.is_empty:
            return builder.time([spelling or ISO])
        formats = profile.time_formats(stated=True)
        return builder.time(formats) if formats else None
    return _numbers(builder, "auto" if kind == "number" else kind, spelling)


def _vector(builder: FieldBuilder, kind: str, spelling: str) -> Field | None:
    vector = builder.vector(spelling or ["", *SEPARATORS], stated=True)
    if not vector or kind != "raw":
        return vector
    width = len(vector.scales)
    unscaled = {"centres": np.zeros(width), "scales": np.ones(width)}
    return replace(vector, **unscaled, limit=LARGEST_VALUE, sides=())  # type: ignore[arg-type]


def _numbers(builder: FieldBuilder, kind: str, spelling: str) -> Field | None:
    profile = builder.profile
    time_rule = _TIME_RULES.get(spelling) if spelling else profile.time_rule()
    if time_rule:
        cells = RULES[time_rule](profile.cells)
        if profile.is_empty or is_number(cells.keys).any():
            return builder.quantity(cells, None, kind, (time_rule,))
        return None
    notation = Notation()
    if profile.is_text:
        numerals = list(filter(DIGIT.search, profile.texts))
        abbreviated = spelling == "K"
        decimal_mark = "" if abbreviated else spelling
        notation, numbers = best_notation(numerals, decimal_mark, abbreviated)
        if not spelling:
            refuse_two_readings(numerals, numbers, notation, profile.name)
    cells = RULES["round"](notation.read(profile.cells))
    if profile.is_empty or (cells.family != "date" and is_number(cells.keys).any()):
        return builder.quantity(cells, notation, kind, ("round",))
    return None
