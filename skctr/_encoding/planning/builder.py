"""Fit a field of a given kind to a column."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ... import _constants as constants
from ..._input.columns import read_cells, take_cells
from ..._input.keys import KeyedCells, infinity_keys, is_hashed, is_number
from ..._schema import thresholds
from ..._schema.items import are_printed_floats, with_item_rules
from ..._schema.notation import Notation
from ..._schema.numbers import choose_kind, default_bins
from ..._schema.precision import fractions_fit_float32, needs_float64, raw_scales
from ..._schema.profile import ColumnProfile
from ..._schema.rules import RULES, TRUTHS
from ..._schema.tags import has_weights
from ..._schema.target import TargetSample
from ..._schema.times import ISO, common_zone, is_possible, read_seconds
from ..._schema.vectors import are_components, could_be_counts, read_vectors, vector_matrix
from ..._support.sampling import sample_indices
from ..constants import TREND_BEND
from ..curve import Curve, Line
from ..kinds import Field, Ids, List, Quantity, Text, Time, VectorField
from ..kinds.text import SHARED_SPARES
from ..settings import Settings

_TIME_OF_DAY = "clock", "seconds"  # the rules that make its text and its `time` object one value

AnyField = TypeVar("AnyField", bound=Field)


@dataclass
class FieldBuilder:
    """Has a method for each kind of field. `reason` says why that kind was chosen."""

    profile: ColumnProfile
    position: int
    settings: Settings
    share_text: bool  # two towers will compare their texts and their vectors
    ids_held: list[str]  # some cells of the columns whose ids `matches=` says that it lists

    def _common(self, kind: str, reason: str) -> dict[str, Any]:
        name = self.profile.name
        return {"name": name, "kind": kind, "sources": [self.position], "reason": reason}

    def ids(self, reason: str, are_durations: bool = False) -> Ids:
        sample = self.profile.sample
        kind = "ids"
        rules = ["subseconds"]
        if self.profile.is_text:
            has_truths = not TRUTHS.keys().isdisjoint(map(str.strip, self.profile.texts))
        else:
            has_truths = bool(np.isin(sample.keys[sample.present], (0, 1)).all())
        if has_truths:
            rules.append("truths")
        are_long = is_hashed(sample.keys) & ~np.isin(sample.keys, infinity_keys())
        if sample.family == "number" and are_long.any():
            rules.append("refuse_rounded")
        if reason and has_truths and RULES["truths"](sample).family == "boolean":
            kind = "boolean"
            reason = "true and false"
        if sample.seconds is not None:
            rules += _TIME_OF_DAY
        if are_durations or sample.is_duration:
            rules.append("duration")
        field = Ids(
            **self._common(kind, reason),
            rules=tuple(rules),
            zone=sample.zone,
            n_buckets=self.settings.n_buckets,
        )
        return _with_exact_values(field, sample.keys)

    def list_of_ids(self, reason: str, separator: str) -> List:
        profile = self.profile
        field = List(**self._common("list", reason), rules=("subseconds",), separator=separator)
        if separator and not profile.holds_lists and has_weights(profile.texts, separator):
            field = replace(field, weighted=True)
        if profile.is_text and not profile.holds_lists and are_printed_floats(profile.texts):
            field = replace(field, rules=(*field.rules, "loose", "fillers"))
        items = field.parse(with_item_rules(profile.sample, field.rules))
        scale = 1.0
        if items.weights is not None:
            scale = float(raw_scales(np.nanmean(items.weights**2)))
        return replace(
            field,
            needs_float64=needs_float64(items.keys),
            scale=scale,
            weighted=items.weights is not None,
            n_buckets=self.settings.n_buckets,
        )

    def text(self, reason: str) -> Text:
        n_spares = SHARED_SPARES if self.share_text else 1
        return Text(**self._common("text", reason), n_spares=n_spares, whole=not self.share_text)

    def vector(self, separators: Iterable[str], stated: bool = False) -> VectorField | None:
        """Return a field of vectors, if one of the separators makes vectors of the cells."""
        profile = self.profile
        for separator in separators:
            if separator and not self._may_separate(separator):
                continue
            try:
                cells = read_vectors(profile.sample, separator)
                width = int(np.diff(np.asarray(cells.offsets)).max())
                matrix = vector_matrix(cells, width)[0] if width else np.zeros((0, 0))
            except (TypeError, ValueError):
                if stated and profile.holds_lists:
                    raise
                continue
            if width and (stated or are_components(matrix)):
                common = self._common("vector", f"lists of {width} numbers")
                return VectorField.fit(matrix, self.share_text, **common, separator=separator)
            if could_be_counts(matrix):
                raise ValueError(
                    f"its lists of {width} small numbers could be counts or ids. Pass "
                    f"kinds={{{profile.name!r}: 'vector'}} for counts, or 'list' for ids"
                )
        return None

    def _may_separate(self, separator: str) -> bool:
        if not self.profile.is_text:
            return False
        return separator in max(self.profile.texts[: thresholds.GLANCE], key=len)

    def time(self, formats: list[str]) -> Time:
        profile = self.profile
        rows: np.ndarray | slice = slice(None)
        if len(profile.sample.present) == thresholds.SPELLING_ROWS:  # no gaps, so a sample will do
            rows = sample_indices(len(profile.column), thresholds.NUMBER_ROWS)
        cells = read_cells(take_cells(profile.column, rows))
        zone = common_zone(profile.sample if cells.family == "text" else cells, formats)
        seconds = read_seconds(cells, formats)
        seconds = np.where(is_possible(seconds), seconds, np.nan)
        reason = "times" if formats == [ISO] else f"times written as {' or '.join(formats)}"
        field = Time(**self._common("date", reason), formats=formats, zone=zone)
        field = field.covering(seconds[~np.isnan(seconds)])
        if field.confounds_trend and not profile.streaming:
            return field
        target = profile.target and profile.target.take(rows)
        return replace(field, curve=self._curve(seconds, Curve.trend, target, TREND_BEND))

    def quantity(
        self, cells: KeyedCells, notation: Notation | None, kind: str, rules: tuple[str, ...]
    ) -> Field:
        """Return a field for the whole column's numbers. With the kind "auto", it may be ids."""
        profile = self.profile
        if cells.seconds is not None or "clock" in rules:
            cells = RULES["seconds"](cells)
            rules = _TIME_OF_DAY
        if cells.is_duration and "duration" not in rules:  # so that it may come back as text
            rules = (*rules, "duration")
        numbers = cells.keys[is_number(cells.keys)]
        undecided = kind == "auto" and profile.streaming and len(numbers) < constants.SETTLED_ROWS
        if undecided:
            kind = "both"
            reason = "numbers, in too small a first chunk to judge"
        elif kind == "auto":
            target = profile.target and profile.target.take(is_number(cells.keys))
            kind, reason = choose_kind(numbers, target, self._n_bins)
        else:
            reason = f"numeric={kind!r}"

        if kind == "ids":
            undecided = profile.has_few_values and self.settings.numeric == "auto"
            return replace(self.ids(reason, "duration" in rules), undecided=undecided)
        if kind == "raw":
            mean_square = np.sum(numbers**2) / max(np.count_nonzero(numbers), 1)
            curve = Curve(Line(slope=float(raw_scales(mean_square))))
        else:
            fit = partial(Curve.fit, with_ids=kind == "both")
            curve = self._curve(cells.keys, fit, profile.target)
        if profile.is_text:
            reason += ", written as text"
        common = self._common(kind, reason)
        field = Quantity(**common, rules=rules, notation=notation, curve=curve, undecided=undecided)
        if kind != "both" or undecided:
            return field
        sample = numbers[sample_indices(len(numbers), thresholds.SPELLING_ROWS)]
        return _with_exact_values(field, sample)

    @property
    def _n_bins(self) -> int:
        return self.settings.n_bins or default_bins(len(self.profile.column))

    def _curve(
        self,
        keys: np.ndarray,
        fit: Callable[..., Curve],
        target: TargetSample | None,
        first_bend: float = 1.0,
    ) -> Curve:
        rows = np.flatnonzero(is_number(keys))
        streaming = self.profile.streaming
        if not len(rows) or (streaming and len(rows) < constants.SETTLED_ROWS):
            return Curve.unsettled(self.settings.n_bins, first_bend)
        if streaming and target:  # later chunks may have another shape than the first
            return fit(keys[rows], target.hidden(len(rows)), self._n_bins)
        return fit(keys[rows], target and target.take(rows), self._n_bins)


def _with_exact_values(field: AnyField, keys: np.ndarray) -> AnyField:
    """Prepare a field that looks numbers up for their passing through float32 or JSON."""
    rules = (*field.rules, "float32") if fractions_fit_float32(keys) else field.rules
    return replace(field, rules=rules, needs_float64=needs_float64(keys))
