"""Times that are written as text or as numbers, and their parts on the calendar."""

import re
from collections.abc import Callable
from operator import itemgetter

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from .._input.arrays import objects
from .._input.columns import read_cells
from .._input.keys import KeyedCells, is_hashed
from .._input.pandas_lock import PANDAS_LOCK
from .._input.zones import POSSIBLE_SECONDS, offset_name, offset_of, on_clock
from . import thresholds
from .notation import DIGIT, join_texts, shapes_of

ISO = "ISO8601"
HOUR = 3600
DAY = 24 * HOUR
_CENTURY = 36_525 * DAY
CYCLES = ("month", "day", "weekday", "hour")
UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
SERIAL = "serial"  # a spreadsheet's days since the end of 1899
_SERIAL_OF_1970 = 25_569
_LAST_SHORT_YEAR = 2.5e9  # 2049, in seconds
_PACKED = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_PACKED_ON_REQUEST = {4: "%Y", 6: "%Y%m"}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?|\d{8}T\d{4}.*")
_LIKE_A_DATE = re.compile(
    r"(\d{1,4}[-/]\d\d?[-/]\d{1,4}|\d\d?\.\d\d?\.\d{4}|(\d\d){1,2}\.\d\d\.\d\d)([ T,].*)?"
    r"|(19|20)\d\d[-/][01]\d|\d{8}T\d{4}.*"
    r"|(?=.{6,40}$).*\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.*\d\d.*",
    re.IGNORECASE,
)
_UNGUESSED = {  # by pandas
    r"\d\d/[A-Za-z]{3}/\d{4}(:\d\d){3}": "%d/%b/%Y:%H:%M:%S",
    r"\d\d[A-Za-z]{3}\d{4}(:\d\d){3}": "%d%b%Y:%H:%M:%S",
    r"\d\d-[A-Za-z]{3}-\d\d \d\d(\.\d\d){2} [AP]M": "%d-%b-%y %I.%M.%S %p",
    r"\d\d-[A-Za-z]{3}-\d\d \d\d(\.\d\d){2}\.\d+ [AP]M": "%d-%b-%y %I.%M.%S.%f %p",
    r"\d{4}(:\d\d){2} \d\d(:\d\d){2}": "%Y:%m:%d %H:%M:%S",
    r"\d{4}(-\d\d){2} \d\d(:\d\d){2},\d+": "%Y-%m-%d %H:%M:%S,%f",
    r"\d{4}(-\d\d){2}_\d\d(-\d\d){2}": "%Y-%m-%d_%H-%M-%S",
    r"[A-Za-z]{3} \d{4}": "%b %Y",
    r"[A-Za-z]+ \d{4}": "%B %Y",
}
_NEVER = re.compile(r"\b(9999|0001)\b")  # years that stand for no date, which pandas 2 cannot read
_ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)\b")
_FRACTION = re.compile(r":\d\d:\d\d(\.\d+)")  # of a second
_SHORT_YEAR = re.compile(r"^(\d\d?([-/. ])\w+\2)(\d\d)\b")
_DAY_BEFORE_MONTH = re.compile(
    r"(?<![\d:])(1[3-9]|[23]\d)([-/. ])\d\d?\2\d{4}|^\d{4}([-/. ])(1[3-9]|[23]\d)\3\d"
    r"|^(1[3-9]|[23]\d)[01]\d(19|20)\d\d"
)
_KNOWN = re.compile("|".join(form for form in _UNGUESSED if ":" in form or "_" in form))
# A zone may be said several times, as in "GMT+0100 (CET)", and may come before the year.
_ZONE = re.compile(
    r"(:\d\d(?:\.\d+)?)(?: *(?:Z|[A-Z]{3,4}|[+-]\d\d(?::?\d\d)?|[\[(][A-Z][\w/ ]+[\])])){1,3}"
    r"(?=(?: \d{4})?(?:\0|$))"
)


def _local(texts: list[str]) -> list[str]:
    """Drop what pandas cannot read, and any time zone."""
    joined = join_texts(list(map(str.strip, texts)))
    if not joined.isascii():
        joined = joined.replace("年", "-").replace("月", "-").replace("日", "")
    shapes = b"\0".join(set(shapes_of(joined))).decode()  # which are few, and so quick to search
    if _ORDINAL.search(shapes):
        joined = _ORDINAL.sub("", joined)
    if _ZONE.search(shapes):
        joined = _ZONE.sub(itemgetter(1), joined)
    return joined.split("\0")[: len(texts)]


def _written_zone(text: str) -> str:
    match = _ZONE.search(text.strip())
    return match[0].removeprefix(match[1]) if match else ""


def _utc_offsets(texts: list[str]) -> np.ndarray:
    """Return the seconds by which each text says that it is ahead of UTC, or NaN."""
    first = _written_zone(next(filter(None, texts), ""))
    if first and all(text.endswith(first) for text in texts if text):
        return np.full(len(texts), offset_of(first), float)
    zones = list(map(_written_zone, texts))
    offsets = {zone: offset_of(zone) for zone in set(zones)}
    return np.array([offsets[zone] for zone in zones], float)


def common_zone(sample: KeyedCells, formats: list[str]) -> str | None:
    """Return the zone that a column's times share. With several, each keeps its own clock."""
    if formats[0] in UNITS:
        return "UTC"
    if sample.family != "text":
        return sample.zone
    offsets = _utc_offsets(sample.distinct_texts()[0])
    offsets = np.unique(offsets[~np.isnan(offsets)])
    return offset_name(offsets[0]) if len(offsets) == 1 else None


def has_daily_rhythm(seconds: np.ndarray) -> bool:
    """Tell whether the same hours are busy on odd and on even days, as they are in a log."""
    days, hours = np.divmod((seconds // HOUR).astype(np.int64), 24)
    even, odd = (np.bincount(hours[days % 2 == parity], minlength=24) for parity in (0, 1))
    # Evenly spaced ids can repeat a pattern too, but only one that is fainter than chance.
    if even.var() <= even.mean() or odd.var() <= odd.mean():
        return False
    return bool(np.corrcoef(even, odd)[0, 1] > thresholds.RHYTHM_CORRELATION)


def parse_texts(texts: list[str], formats: list[str]) -> np.ndarray:
    """Return the seconds since 1970 of each text, by the first format that fits it, or NaN."""
    local = objects(_local(texts))
    seconds = np.full(len(texts), np.nan)
    dated = (local != "now") & (local != "today")  # which pandas would take for times
    for form in formats:
        unread = np.isnan(seconds) & dated
        if unread.any():
            with PANDAS_LOCK:
                times = pd.to_datetime(
                    local[unread], format=form, errors="coerce", utc=True, cache=False
                )
            read = read_cells(times.array).keys
            if "%y" in form:  # Python puts the years 50 to 68 in the future, where no data lies
                read = np.where(read > _LAST_SHORT_YEAR, read - _CENTURY, read)
            seconds[unread] = read
    return seconds


def is_possible(seconds: np.ndarray) -> np.ndarray:
    """Tell real times from the likes of 9999-12-31 and 0001-01-01, which stand for none."""
    return np.abs(seconds) < POSSIBLE_SECONDS


def read_seconds(cells: KeyedCells, formats: list[str], zone: str | None = None) -> np.ndarray:
    """Return each cell's seconds since 1970. Words such as "unknown", 0 and -1 are missing.

    Text that states its offset from UTC is put on the clock of `zone`, or else stays on its own.
    """
    if cells.offsets is not None:
        raise TypeError("it should hold dates, not lists")
    if cells.family == "date" or np.isnan(cells.keys).all():
        return cells.keys
    if formats == [SERIAL] and cells.family == "number":
        return np.rint((cells.keys.clip(0, 1e6) - _SERIAL_OF_1970) * DAY)
    unit = UNITS.get(formats[0])
    if cells.family == "number" and formats == [ISO]:
        raise TypeError("it should hold dates, not numbers")
    if unit and cells.family == "number":
        numbers = cells.keys if cells.rounded is None else cells.rounded
        seconds = np.floor(np.where(np.isin(numbers, (0, -1)), np.nan, numbers) / unit)
        wrong = np.abs(seconds) > POSSIBLE_SECONDS
        if wrong.sum() > (~np.isnan(seconds)).sum() / 2:
            raise ValueError(f"{numbers[wrong][0]:.0f} is not a Unix time in {formats[0]!r}")
        return np.where(wrong, np.nan, seconds)
    texts, codes = cells.distinct_texts()
    if cells.family == "number":
        texts = [text.removesuffix(".0") for text in texts]
    if unit:
        digits = np.array([bool(re.fullmatch(r"-?\d+(\.\d*)?", text)) for text in texts])
        seconds = parse_texts(np.where(digits, "", texts).tolist(), [ISO])
        seconds[digits] = read_seconds(read_cells(np.array(texts)[digits].astype(float)), formats)
    else:
        text_formats = [form for form in formats if form not in (SERIAL, ISO)]
        text_formats.insert(formats.index(ISO) if ISO in formats else len(text_formats), ISO)
        seconds = parse_texts(texts, text_formats)
    if zone:
        seconds = on_clock(seconds, seconds - _utc_offsets(texts), zone)
    unread = np.flatnonzero(np.isnan(seconds))
    strays = [at for at in unread if re.search("[2-9]", texts[at]) and not _NEVER.search(texts[at])]
    if strays and np.isin(codes, strays).sum() > len(cells.present) / 2:
        form = formats[0] if "%" in formats[0] else "%Y-%m-%d %H:%M"
        example = pd.Timestamp("2024-01-31 13:05").strftime(form)
        raise ValueError(f"{texts[strays[0]]!r} is not a date such as {example}")
    return seconds[codes]


def read_instants(cells: KeyedCells, formats: list[str]) -> tuple[np.ndarray, bool]:
    """Return the seconds since 1970 of dates or of text, and whether they carry a zone.

    Those that do are in UTC, since a wall clock goes back an hour when summer time ends.
    """
    if cells.family == "text":
        texts, codes = cells.distinct_texts()
        seconds = read_seconds(cells, formats, "UTC")
        fractions = [_FRACTION.search(text) for text in texts]
        seconds = (
            seconds + np.array([float(match[1]) if match else 0 for match in fractions])[codes]
        )
        return seconds, not np.isnan(_utc_offsets(texts)).all()
    seconds = cells.in_zone("UTC").keys
    if cells.nanoseconds is not None:
        seconds = seconds + cells.nanoseconds / 1e9
    return seconds, cells.instants is not None


def _guess(text: str, dayfirst: bool) -> str | None:
    """Return pandas' guess at the format, with the day and the month in the given order."""
    full = _SHORT_YEAR.sub(r"\g<1>20\3", text)
    full = re.sub(r"(?i)\d\d?(:\d\d(:\d\d)?\s*)[AP]M$", r"10\1AM", full)  # it knows only mornings
    if known := [form for pattern, form in _UNGUESSED.items() if re.fullmatch(pattern, text)]:
        return known[0]
    # pandas warns where the text goes against `dayfirst`, and no thread can safely silence that.
    form = guess_datetime_format(full, dayfirst=bool(_DAY_BEFORE_MONTH.search(full)))
    if not form or "%Y" not in form or not re.search("%[mbB]", form):
        return None
    if not form.startswith("%Y"):
        form = re.sub(r"%[dm](\W)%[dm]", r"%d\1%m" if dayfirst else r"%m\1%d", form)
        form = form.replace("%m.%d", "%d.%m")  # nobody puts the month first with points
    return form.replace("%Y", "%y") if _SHORT_YEAR.match(text) else form


def _formats(dates: list[str], dayfirst: bool) -> list[str]:
    formats = [ISO] if any(map(_ISO_DATE.fullmatch, dates)) else []
    for _ in range(thresholds.MOST_FORMATS):
        unread = np.flatnonzero(np.isnan(parse_texts(dates, formats)))
        guesses = (_guess(dates[at], dayfirst) for at in unread[: thresholds.FORMAT_GUESSES])
        guess = next((form for form in guesses if form and form not in formats), None)
        if not guess:
            break
        formats.append(guess)
    return formats


def _text_formats(
    texts: list[str], column: Callable[[], KeyedCells], name: str, stated: bool
) -> list[str] | None:
    """Return the formats of a column from some of its distinct texts, or None if not dates."""
    dates = list(filter(DIGIT.search, texts))
    if not dates or (
        len(texts) - len(dates) > min(thresholds.MOST_MARKERS, len(dates)) and not stated
    ):
        return None
    alike = [
        bool(_LIKE_A_DATE.fullmatch(text) or _KNOWN.fullmatch(text))
        for text in _local(dates[: thresholds.GLANCE])
    ]
    if not stated and np.mean(alike) < thresholds.NEARLY_ALL:
        return None
    dates = _local([date for date in dates if not _NEVER.search(date)] or dates)
    readings = [_formats(dates, dayfirst) for dayfirst in (False, True)]
    needed = thresholds.STATED_DATES_SHARE if stated else thresholds.DATES_SHARE
    for every in (False, True):  # one date in the whole column may settle the order
        dates = column().distinct_texts()[0] if every else dates
        times = [parse_texts(dates, formats) for formats in readings]
        shares = [np.mean(~np.isnan(seconds)) for seconds in times]
        # Past 6e10 seconds lie the likes of the year 4000, which stand for no date.
        usual = max(np.mean(is_possible(seconds) | (np.abs(seconds) > 6e10)) for seconds in times)
        if not every and usual < needed:
            return None
        if readings[0] == readings[1] or shares[0] != shares[1]:
            return readings[int(np.argmax(shares))]
    example = dates[int(np.argmax(np.nan_to_num(np.abs(times[0] - times[1]))))]
    month_first, day_first = readings
    by_month = next(form for form in month_first if form not in day_first)
    by_day = next(form for form in day_first if form not in month_first)
    raise ValueError(
        f"{example!r} could have the month or the day first. Pass "
        f"kinds={{{name!r}: 'date:{by_month}'}} for the month, or 'date:{by_day}' for the day"
    )


def _number_formats(numbers: np.ndarray, stated: bool) -> list[str] | None:
    """Return how some distinct numbers spell times, such as 20240131 or Unix seconds, or None."""
    numbers = numbers[(numbers != 0) & (numbers != -1) & ~is_hashed(numbers)]
    if not len(numbers):
        return None
    if (numbers == np.rint(numbers)).all() and (stated or len(numbers) >= thresholds.PACKED_DAYS):
        n_digits = len(f"{numbers.max():.0f}")
        forms = [_PACKED[n_digits]] if n_digits in _PACKED else []
        if n_digits == 8 and (stated or len(numbers) >= thresholds.PACKED_HOURS):
            forms.append("%y%m%d%H")
        if stated and n_digits in _PACKED_ON_REQUEST:
            forms.append(_PACKED_ON_REQUEST[n_digits])
        have_one_length = numbers.min() >= 10 ** (n_digits - 1)
        for form in forms if have_one_length else ():
            seconds = parse_texts([f"{number:.0f}" for number in numbers], [form])
            earliest, latest = thresholds.PACKED_SECONDS
            if ((seconds > earliest) & (seconds < latest)).all():
                return [form]
    size = np.median(np.abs(numbers))
    earliest, latest = thresholds.LIKELY_SECONDS
    for unit, per_second in UNITS.items():
        low = numbers.min() / per_second
        high = numbers.max() / per_second
        likely = earliest < low and low + DAY < high < latest
        possible = thresholds.LEAST_STATED_SECONDS < size / per_second < POSSIBLE_SECONDS
        if likely or (stated and possible):
            return [unit]
    return None


def time_formats(
    sample: KeyedCells, column: Callable[[], KeyedCells], name: str, stated: bool
) -> list[str] | None:
    """Return how a column spells times, or None. With `stated`, the user has called them times."""
    if sample.family == "date":
        return [ISO]
    keys = sample.keys if sample.rounded is None else sample.rounded
    if sample.family == "text":
        glance = "\n".join(sample.texts(sample.present[: thresholds.GLANCE]))
        if not stated and not re.search(
            r"(?m)\d[-/., 年]|\dth|:\d\d:|\d{8}T|[- ](\d\d)+$|^\d{8}\d*$", glance
        ):
            return None
        texts = list(filter(None, sample.distinct_texts()[0]))
        numerals = list(filter(DIGIT.search, texts))
        if not all(re.fullmatch(r"-?\d+(\.\d+)?", text) for text in numerals):
            return _text_formats(texts, column, name, stated)
        keys = np.array(numerals, float)
    numbers = np.unique(keys[~np.isnan(keys)])
    first_day, last_day = thresholds.SERIAL_DAYS
    could_be_days = len(numbers) and first_day < numbers[0] and numbers[-1] < last_day
    if sample.family == "number" and could_be_days:
        # Nothing but its name tells days from any other numbers of this size.
        recent = numbers[0] > thresholds.RECENT_SERIAL_DAY and numbers[-1] > numbers[0] + 1
        is_named = name.lower() in thresholds.DATE_NAMES
        return [SERIAL] if stated or (recent and is_named) else None
    return _number_formats(numbers, stated)


def calendar_parts(hours: np.ndarray) -> np.ndarray:
    """Return a column for each of `CYCLES`, from whole hours since 1970. Monday is 0."""
    days, hours = np.divmod(hours.astype(np.int64), 24)
    months = days.astype("M8[D]").astype("M8[M]")
    day = days - months.astype("M8[D]").astype(np.int64) + 1
    return np.array([months.view(np.int64) % 12 + 1, day, (days + 3) % 7, hours]).T
