"""Time zones, by the names that a model file stores: "Asia/Tokyo", "UTC" or "+09:00"."""

import datetime
import re
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from .pandas_lock import PANDAS_LOCK

_OFFSET = re.compile(r"([+-])(\d\d):?(\d\d)?")
POSSIBLE_SECONDS = 1e10  # from 1653 to 2286; the likes of 9999-12-31 stand for no time


def offset_of(text: str) -> float:
    """Return the seconds ahead of UTC of the likes of "Z" and "GMT+0100", or NaN for "EST"."""
    if match := _OFFSET.search(text):
        seconds = 3600 * int(match[2]) + 60 * int(match[3] or 0)
        return -seconds if match[1] == "-" else seconds
    return 0 if text.strip() in ("Z", "UTC", "GMT") else np.nan


def offset_name(seconds: float) -> str:
    hours, minutes = divmod(int(abs(seconds)) // 60, 60)
    return f"{'-' if seconds < 0 else '+'}{hours:02}:{minutes:02}" if seconds else "UTC"


def zone_name(zone: datetime.tzinfo) -> str | None:
    """Return the name of a zone of the standard library, of pytz or of dateutil, if it has one."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    if (offset := zone.utcoffset(None)) is not None:
        return offset_name(offset.total_seconds())
    match = re.search(r"zoneinfo/(.+)'", repr(zone))
    return match[1] if match else None


@lru_cache(maxsize=64)
def find_zone(name: str) -> datetime.tzinfo:
    if name == "UTC" or _OFFSET.fullmatch(name):
        return datetime.timezone(datetime.timedelta(seconds=offset_of(name)))
    try:
        return ZoneInfo(name)
    except (KeyError, OSError):
        raise ValueError(f"Unknown time zone {name!r}. Install or update tzdata.") from None


def on_clock(seconds: np.ndarray, instants: np.ndarray, zone: str) -> np.ndarray:
    """Return what a zone's clock shows at each instant, and `seconds` where that is NaN."""
    known = np.abs(instants) < POSSIBLE_SECONDS
    seconds = seconds.copy()
    if (offset := find_zone(zone).utcoffset(None)) is not None:
        seconds[known] = instants[known] + offset.total_seconds()
    else:
        with PANDAS_LOCK:
            times = pd.DatetimeIndex(instants[known].astype(np.int64).view("M8[s]"), tz="UTC")
        seconds[known] = times.tz_convert(zone).tz_localize(None).to_numpy().view(np.int64)
    return seconds
