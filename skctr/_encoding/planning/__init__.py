"""Decide how to read each column: as `kinds=` states, or else as its values suggest."""

from dataclasses import replace
from typing import Any

from ..._input.columns import error_context
from ..._schema.profile import ColumnProfile
from ..._schema.target import TargetSample
from ..kinds import Field
from ..settings import Settings
from .builder import FieldBuilder
from .inferred import infer_field
from .stated import stated_field

STATED = "asked for in kinds="


def plan_field(
    name: str,
    position: int,
    column: Any,
    target: TargetSample | None,
    settings: Settings,
    request: str = "",
    *,
    streaming: bool = False,
    share_text: bool = False,
    ids_held: list[str] | None = None,
) -> Field:
    """Return the field for one column. `request` is what `kinds=` says of it, if anything."""
    profile = ColumnProfile(name, column, target, streaming)
    builder = FieldBuilder(profile, position, settings, share_text, ids_held or [])
    with error_context(name):
        if request:
            return replace(stated_field(builder, request), reason=STATED)
        return infer_field(builder)
