"""Read the times of events, on the clock of those that are stored."""

import numpy as np

from .._input.keys import KeyedCells, is_hashed, is_number
from .._schema import thresholds
from .._schema.times import UNITS, is_possible, read_instants, time_formats
from .._support.sampling import sample_indices
from .events import Events

# What a column of times can hold. A file stores these words.
_NUMBERS = "numbers"
_WITH_ZONE = "times with a zone"
_WITHOUT_ZONE = "times without a zone"
CLOCKS = _NUMBERS, _WITH_ZONE, _WITHOUT_ZONE
_SAMPLED_TIMES = 100
_FAR_SPANS = 10  # times the stored events' span: a test set that comes first is nearer to them


def read_times(
    cells: KeyedCells, name: str, stored_clock: str, formats: list[str], events: Events
) -> tuple[np.ndarray, str, list[str]]:
    """Return numbers that sort as the times do, the clock that they are on, and their formats."""
    if not len(cells.present):
        return cells.keys, stored_clock, formats
    keys = cells.keys if cells.rounded is None else cells.rounded
    if cells.family == "text" and is_hashed(keys).any() and not formats:
        sample = cells.take(cells.present[:1000])
        formats = time_formats(sample, lambda: cells, name, stated=True) or []
        if not formats:
            raise ValueError(f"it should hold times or numbers, not {sample.texts([0])[0]!r}")  # type: ignore[arg-type]
    if cells.family == "date" or (cells.family == "text" and formats):
        times, has_zone = read_instants(cells, formats)
        times = np.where(is_possible(times), times, np.nan)
        clock = _WITH_ZONE if has_zone else _WITHOUT_ZONE
    else:
        times = np.where(is_number(keys), keys, np.nan)
        if cells.seconds is not None:
            times += cells.seconds / 3600
        times = _in_stored_unit(times, events)
        clock = _NUMBERS
    if stored_clock not in ("", clock):
        raise TypeError(f"it holds {clock}, but the stored events have {stored_clock}")
    return times, clock, formats


def _some_times(events: Events) -> np.ndarray:
    """Return a sample of the stored times, so that a request does not cost as much as all do."""
    return events.times[sample_indices(len(events.times), _SAMPLED_TIMES)]


def _unix_units(times: np.ndarray) -> np.ndarray:
    """Return the ticks in a second, for each number that can be a Unix time, and else NaN."""
    earliest, latest = thresholds.LIKELY_SECONDS
    units = np.full(len(times), np.nan)
    for unit in UNITS.values():
        units[(earliest * unit < times) & (times < latest * unit)] = unit
    return units


def _in_stored_unit(times: np.ndarray, events: Events) -> np.ndarray:
    """Where the stored events have Unix times, put those of any other unit into theirs."""
    stored_units = np.unique(_unix_units(_some_times(events)))
    if len(stored_units) != 1 or np.isnan(stored_units[0]):
        return times
    units = np.nan_to_num(_unix_units(times), nan=stored_units[0])
    # Dividing by a whole ratio is exact where multiplying by its inverse is not.
    return times * (stored_units / units).clip(1) / (units / stored_units).clip(1)


def check_clock(times: np.ndarray, events: Events) -> None:
    """Refuse times that are all so long before the stored events that they must count otherwise."""
    stored = _some_times(events)
    times = times[~np.isnan(times)]
    if not len(times) or len(np.unique(stored)) < thresholds.FEW_VALUES:
        return
    if times.max() < stored.min() - _FAR_SPANS * np.ptp(stored):
        raise ValueError(
            f"The rows' times, such as {times.max():.0f}, are all long before the stored events, "
            f"which start at about {stored.min():.0f}. Give them the unit that the log had."
        )
