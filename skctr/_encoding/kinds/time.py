"""Dates and times."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._input.keys import KeyedCells, offsets_of
from ..._input.zones import POSSIBLE_SECONDS
from ..._kernels.encoding.keys import distinct
from ..._kernels.rows import Rows
from ..._onnx.graph import Graph, GraphEntries, concatenate
from ..._schema import thresholds
from ..._schema.plain_times import plain_seconds
from ..._schema.times import CYCLES, DAY, HOUR, UNITS, calendar_parts, is_possible, read_seconds
from ..._support.sampling import sample_indices
from ..._support.validation import require, require_array
from ..counts import ValueCounts, count_values
from ..graph_steps import calendar_keys, curve_entries, find_keys, list_entries
from ..space import FIRST_CYCLE, Description
from ..vocabulary import Vocabulary
from .field import Field, encode_lists

_CYCLE_KEYS = 100.0 * np.arange(len(CYCLES))


@dataclass(frozen=True, eq=False, kw_only=True)
class Time(Field):
    """A curve over the seconds since 1970, and an id for the place in each covered cycle."""

    formats: list[str]
    cycles: tuple[str, ...] = ()
    span: tuple[float, float] = (np.inf, -np.inf)  # the times that the rows have covered

    def parse(self, cells: KeyedCells) -> KeyedCells:
        seconds = read_seconds(cells, self.formats, self.zone)
        if self.curve:
            seconds = np.where(is_possible(seconds), seconds, np.nan)
        return KeyedCells("date", seconds, cells.texts)

    def covering(self, seconds: np.ndarray) -> Self:
        """Return the field with the cycles that it covers once it has seen these times too."""
        if not len(seconds):
            return self
        seconds = seconds[sample_indices(len(seconds), thresholds.NUMBER_ROWS)]
        low, high = np.quantile(seconds, thresholds.SPAN_QUANTILES).tolist()
        span = min(low, self.span[0]), max(high, self.span[1])
        n_days = (span[1] - span[0]) / DAY
        covered = {name for name, needed in thresholds.CYCLE_DAYS.items() if n_days >= needed}
        if not (seconds % DAY).any():  # dates without a time of day
            covered.discard("hour")
        cycles = tuple(name for name in CYCLES if name in covered or name in self.cycles)
        return replace(self, cycles=cycles, span=span)

    @property
    def confounds_trend(self) -> bool:
        """Tell whether the hours come round only once, so that a trend would look just like them.

        The hours' effects are then the safer reading: a trend would carry the night into tomorrow.
        """
        n_days = (self.span[1] - self.span[0]) / DAY
        return "hour" in self.cycles and n_days < 2 * thresholds.CYCLE_DAYS["hour"]

    def adapted(self, cells: KeyedCells, bounded: bool) -> Self:
        seconds = cells.keys[cells.present]
        return replace(
            self.covering(seconds), curve=self.curve.adapted(seconds, bounded, goes_on=False)
        )

    def _parts(self, seconds: np.ndarray) -> KeyedCells:
        """Return each time as a list of its parts, keyed `100 * cycle + value`."""
        hours = np.floor(seconds / HOUR)
        picks, examples = distinct(hours)
        gaps = np.isnan(hours[examples])
        used = [CYCLES.index(name) for name in self.cycles]
        parts = np.full((len(gaps), len(used) + 1), np.nan)  # the last is for a missing time
        places = calendar_parts(np.where(gaps, 0, hours[examples])) + _CYCLE_KEYS
        parts[:, :-1] = places.take(used, axis=1)
        kept = gaps[:, None] == np.isnan(parts)
        keys = parts[kept]
        offsets = offsets_of(np.where(gaps, 1, len(used)))

        def texts(positions: np.ndarray) -> list[str]:
            return [f"{CYCLES[key // 100]} {key % 100}" for key in keys[positions].astype(int)]

        return KeyedCells("parts", keys, texts, offsets, picks=picks)

    def count(self, cells: KeyedCells, min_count: int) -> list[ValueCounts]:
        return [count_values(self.group, self._parts(cells.keys), min_count)]

    def encode(self, cells: KeyedCells, vocabulary: Vocabulary) -> Rows:
        """Encode the places in the cycles. The trend goes through `AssemblyPlan`."""
        return encode_lists(self, self._parts(cells.keys), vocabulary)

    def plain_seconds(self, cell: Any) -> float | None:
        """Return the key that `read` gives one cell, or None unless that is plain to see."""
        return plain_seconds(cell, self.formats, self.zone)

    def knot_labels(self) -> list[str]:
        return [f"~{np.datetime64(int(knot), 's')}" for knot in self.curve.knots]

    def describe(self, described: Description) -> None:
        super().describe(described)
        places = described.numbered(self.group)
        cycles, values = np.divmod(described.keys[places], 100)
        described.parts[places] = FIRST_CYCLE + cycles.clip(0, len(CYCLES) - 1)
        described.numbers[places] = values

    def numbers(self, cells: KeyedCells) -> np.ndarray:
        return cells.keys

    def to_graph(
        self, graph: Graph, vocabulary: Vocabulary, names: list[str]
    ) -> list[GraphEntries]:
        clock = f"the wall-clock time of {self.zone}" if self.zone else "local wall-clock time"
        description = f"Seconds since 1970 in {clock}, or NaN if it is missing."
        seconds = graph.input(self.name, float, (), description).unsqueeze(1).apply("Floor")
        if self.curve:
            seconds = (seconds.apply("Abs") < POSSIBLE_SECONDS).where(seconds, np.nan)
        if self.formats[0] in UNITS:
            seconds = (seconds.equals(0) | seconds.equals(-1)).where(np.nan, seconds)
        entries, known = curve_entries(self.group, self.curve, seconds)
        keys = [seconds.full_like(np.nan, float)]
        present = [~known]
        if self.cycles:
            keys.append(calendar_keys(known.where(seconds, 0), self.cycles))
            present += [known] * len(self.cycles)
        features = find_keys(concatenate(keys, 1), self.group, self.unknown, vocabulary)
        shares = concatenate(present, 1).astype(np.float32)
        return [*entries, list_entries(self.group, features, shares)]

    def to_document(self) -> dict[str, Any]:
        return super().to_document() | {
            "formats": self.formats,
            "cycles": list(self.cycles),
            "span": np.array(self.span),
        }

    @classmethod
    def from_document(cls, document: dict[str, Any], **attributes: Any) -> Self:
        formats = list(map(str, document["formats"]))
        cycles = tuple(document["cycles"])
        require(formats and set(cycles) <= set(CYCLES), "date formats")
        require_array(document["span"], np.float64, (2,), "span of times")
        span = tuple(document["span"].tolist())
        return super().from_document(document, formats=formats, cycles=cycles, span=span)
