"""One time that needs none of the rules in `times.py`, read by the standard library.

pandas takes a hundred times as long over a single cell. Whatever is unusual is left to it.
"""

import math
import re
from datetime import date, datetime
from typing import Any

import pandas as pd

from .._input.zones import POSSIBLE_SECONDS, find_zone
from .times import DAY, HOUR, ISO, UNITS

_PLAIN_ISO = re.compile(
    r"\d{4}-\d\d-\d\d([ T][0-2]\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d:[0-5]\d)?)?", re.ASCII
)
_PLAIN_FORMAT = re.compile(r"(?=.*%Y)(%[YmdbBHMS]|[-/.: T])+")
_FIRST_DAY = date(1970, 1, 1).toordinal()


def plain_seconds(cell: Any, formats: list[str], zone: str | None) -> float | None:
    """Return what `read_seconds` would on the clock of `zone`, or None if the cell is not plain."""
    if type(cell) is str:
        cell = _parsed(cell, formats[0])
    if type(cell) in (datetime, pd.Timestamp):
        seconds = _wall_seconds(cell)
        if zone and cell.tzinfo and abs(seconds) < POSSIBLE_SECONDS:
            seconds = _wall_seconds(cell.astimezone(find_zone(zone)))
    elif type(cell) is date:
        seconds = (cell.toordinal() - _FIRST_DAY) * DAY
    elif type(cell) in (int, float) and formats[0] in UNITS and 0 < cell < 2**63:
        seconds = math.floor(cell / UNITS[formats[0]])
    else:
        return None
    return float(seconds) if abs(seconds) < POSSIBLE_SECONDS - DAY else None


def _wall_seconds(time: datetime) -> int:
    n_days = datetime.toordinal(time) - _FIRST_DAY
    return n_days * DAY + time.hour * HOUR + time.minute * 60 + time.second


def _parsed(text: str, form: str) -> datetime | None:
    """Return the time, if the text is spelled exactly as the format would spell it."""
    try:
        if form == ISO:
            return datetime.fromisoformat(text) if _PLAIN_ISO.fullmatch(text) else None
        if not _PLAIN_FORMAT.fullmatch(form):
            return None
        time = datetime.strptime(text, form)
    except ValueError:
        return None
    return time if time.strftime(form) == text else None
