"""Decide how to read each column."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from .. import _constants as constants
from .._input.cells import Cells, error_context, is_hashed, is_number, read_cells, take_cells
from .._input.keys import infinity_keys
from .._kernels.encoding.keys import LARGEST_EXACT, distinct
from .._schema import thresholds
from .._schema.notation import DIGIT, Notation, best_notation, find_notation, refuse_two_readings
from .._schema.numbers import (
    Target,
    bins_differ,
    choose_kind,
    default_bins,
    fractions_fit_float32,
    needs_float64,
    raw_scales,
)
from .._schema.rules import CLOCK, DURATION, RULES, STOPWATCH, TRUTHS
from .._schema.settings import Settings
from .._schema.tags import (
    BRACKETS,
    SEPARATORS,
    find_joiner,
    find_separator,
    has_weights,
    is_bracketed,
    without_types,
)
from .._schema.times import (
    DAY,
    HOUR,
    ISO,
    UNITS,
    common_zone,
    has_daily_rhythm,
    is_possible,
    read_seconds,
    time_formats,
)
from .._schema.words import count_words, looks_like_text
from .._support.sampling import sample_indices
from .curve import Curve, Line
from .kinds import Field, Ids, List, Quantity, Text, Time, Vector
from .kinds.field import LARGEST_VALUE
from .kinds.text import SHARED_SPARES
from .kinds.vector import are_components, as_matrix, could_be_counts, read_vectors

_OPENERS = "".join(BRACKETS)
_STATED_RULES = {"h:m": "clock", "m:s": "stopwatch"}
_TIME_OF_DAY = "clock", "seconds"  # so that its text and its `time` object are one value

AnyField = TypeVar("AnyField", bound=Field)


@dataclass
class Planner:
    """Looks at one column. Each method that returns a field is one reading of it."""

    name: str
    position: int
    column: Any
    target: Target | None
    settings: Settings
    streaming: bool = False
    share_text: bool = False

    def plan(self, request: str = "") -> Field:
        with error_context(self.name):
            return (
                replace(self._obey(request), reason="asked for in kinds=")
                if request
                else self._judge()
            )

    @cached_property
    def cells(self) -> Cells:
        return read_cells(self.column)

    @cached_property
    def sample(self) -> Cells:
        """Some cells from all over the column, among those that are there if many are not."""
        most = thresholds.SPELLING_ROWS
        sample = read_cells(take_cells(self.column, sample_indices(len(self.column), most)))
        is_filled = len(sample.present) > thresholds.FEW_SPELLING_ROWS
        if sample.offsets is not None or is_filled or len(self.column) <= most:
            return sample
        if self.cells.offsets is not None or not len(present := self.cells.present):
            return self.cells
        return read_cells(take_cells(self.column, present[sample_indices(len(present), most)]))

    @cached_property
    def texts(self) -> list[str]:
        """The distinct cells of the sample."""
        return list(filter(None, self.sample.distinct_texts()[0]))

    @cached_property
    def _counts(self) -> np.ndarray:
        rows = sample_indices(len(self.column), thresholds.RECURRENCE_ROWS)
        keys = read_cells(take_cells(self.column, rows)).keys
        return np.bincount(distinct(keys[~np.isnan(keys)])[0], minlength=1)

    @property
    def _is_empty(self) -> bool:
        return self.sample.offsets is None and not len(self.sample.present)

    @property
    def _has_few(self) -> bool:
        """Tell whether there are too few values, so far, to be sure that they are ids."""
        is_young = self.streaming and len(self.column) < thresholds.FEW_SPELLING_ROWS
        return is_young or len(self.texts) <= thresholds.FEW_VALUES

    @property
    def _cells_recur(self) -> bool:
        n_singles = np.count_nonzero(self._counts == 1)
        return bool(n_singles < thresholds.SINGLES_SHARE * self._counts.sum())

    def _common(self, kind: str, reason: str) -> dict[str, Any]:
        return {"name": self.name, "kind": kind, "sources": [self.position], "reason": reason}

    def _obey(self, request: str) -> Field:
        kind, _, spelling = request.partition(":")
        holds_lists = self.sample.offsets is not None
        if kind == "vector" or (kind == "raw" and holds_lists):
            separators = spelling or ["", *SEPARATORS]
            if vector := self._vector(separators, sure=True):
                ones = np.ones_like(vector.scales)
                return (
                    replace(vector, centres=0 * ones, scales=ones, limit=LARGEST_VALUE, sides=())
                    if kind == "raw"
                    else vector
                )
        elif kind == "list" or (kind == "ids" and holds_lists):
            return self._list("", spelling or self._commonest_separator())
        elif holds_lists:
            raise TypeError(f"kinds= asks for {kind!r}, but it holds lists")
        elif kind == "ids":
            return self._ids("")
        elif kind == "text":
            return self._text("")
        elif kind == "boolean":
            if np.isin(RULES["truths"](self.sample).keys, (0, 1)).any() or self._is_empty:
                return replace(self._ids(""), kind="boolean")
        elif kind == "date":
            formats = [spelling or ISO] if spelling or self._is_empty else self._time_formats(True)
            if formats:
                return self._time(formats)
        elif quantity := self._stated_numbers(kind, spelling):
            return quantity
        example = (
            f"such as {self.sample.texts(self.sample.present[:1])[0]!r} "
            if len(self.sample.present)
            else ""
        )
        raise ValueError(f"kinds= asks for {request!r}, but its values {example}cannot be read so")

    def _stated_numbers(self, kind: str, spelling: str) -> Field | None:
        kind = "auto" if kind == "number" else kind
        if rule := _STATED_RULES.get(spelling) or (not spelling and self._time_rule()):
            cells = RULES[rule](self.cells)
            is_read = self._is_empty or is_number(cells.keys).any()
            return self._quantity(cells, None, kind, (rule,)) if is_read else None
        notation = Notation()
        if self.sample.family == "text":
            numerals = list(filter(DIGIT.search, self.texts))
            abbreviated = spelling == "K"
            decimal = "" if abbreviated else spelling
            notation, numbers = best_notation(numerals, decimal, abbreviated)
            if not spelling:
                refuse_two_readings(numerals, numbers, notation, self.name)
        cells = RULES["round"](notation.read(self.cells))
        if self._is_empty or (cells.family != "date" and is_number(cells.keys).any()):
            return self._quantity(cells, notation, kind, ("round",))
        return None

    def _judge(self) -> Field:
        sample = self.sample
        if sample.offsets is not None:
            return self._vector([""]) or self._list("lists", "")
        if self._is_empty:
            return replace(self._ids("no values"), undecided=True)
        if sample.family == "date":
            return self._time([ISO])
        if sample.family == "text":
            return self._judge_text()
        if sample.family == "number" and not sample.categorical:
            return self._judge_numbers(Notation())
        return self._ids(
            {"boolean": "true and false", "binary": "bytes"}.get(sample.family, "categories")
        )

    def _judge_text(self) -> Field:
        texts = self.texts
        if _mostly(_is_printed_list, texts):
            return self._vector([""]) or self._list("lists written as text", "")
        formats = self._time_formats(False)
        if formats and formats[0] not in UNITS:
            return self._time(formats)
        few = len(texts) <= thresholds.FEW_VALUES and len(self.sample.present) >= 2 * len(texts)
        if not few and (rule := self._time_rule()):
            return self._quantity(RULES[rule](self.cells), None, self.settings.numeric, (rule,))
        if not few and (notation := find_notation(texts, self.name)):
            is_code = self.sample.categorical and all(map(str.isdigit, texts))
            return self._ids("categories") if is_code else self._judge_numbers(notation)
        if vector := self._vector(SEPARATORS):
            return vector
        if not re.search(r"[|;,\t ]|[^\0-\x7f]", "".join(texts)) and not self.share_text:
            return self._codes("short labels or codes")
        counts = self._counts
        recur = self._cells_recur
        is_text = self._is_free_text(len(counts), counts.sum())
        separator = (
            None if few else find_separator(texts, recur or len(texts) <= thresholds.FEW_VALUES)
        )
        # Two towers can match the words of their texts, and not the items of their lists.
        if separator and not (separator == " " and is_text and self.share_text):
            return self._list(f"items separated by {separator!r}", separator)
        if is_text:
            return self._text("words, in many different cells")
        return self._codes("labels that recur" if recur else "codes")

    def _time_rule(self) -> str | None:
        """Return the rule that reads the column as times of day or as durations, if any does."""
        if self.sample.family != "text":
            return None
        if _mostly(DURATION.fullmatch, self.texts):
            return "duration"
        if not _mostly(lambda text: CLOCK.fullmatch(text) or STOPWATCH.fullmatch(text), self.texts):
            return None
        matches = list(filter(None, map(STOPWATCH.fullmatch, self.texts)))  # none has AM or PM
        short = [match for match in matches if not match[1]]
        long = [match for match in matches if match[1]]
        if any(int(match[2]) > DAY / HOUR or "." in match[3] for match in short):
            return "stopwatch"
        if short and long:
            raise ValueError(
                f"{short[0][0]!r} beside {long[0][0]!r} could be minutes and seconds, or hours and "
                f"minutes. Pass kinds={{{self.name!r}: 'number:m:s'}} or 'number:h:m'"
            )
        return "clock" if all(CLOCK.fullmatch(match[0]) for match in matches) else "stopwatch"

    def _codes(self, reason: str) -> Field:
        """Read ids, unless their parts recur where they themselves do not."""
        joiner = None if self._has_few else find_joiner(self.texts)
        if joiner and not self._cells_recur:
            return self._list(f"items separated by {joiner!r}", joiner)
        return replace(self._ids(reason), undecided=self._has_few)

    def _is_free_text(self, n_distinct: int, n_cells: int) -> bool:
        if not looks_like_text(self.texts) or max(map(len, self.texts)) <= thresholds.LONGEST_CODE:
            return False
        n_words = count_words(self.texts)
        are_phrases = n_words >= thresholds.PHRASE_WORDS
        if self.share_text:  # even a query that recurs has to be matched with the documents
            most_labels = min(thresholds.VARIED_TEXTS, thresholds.MATCHED_SHARE * n_cells)
            return are_phrases or n_distinct > most_labels
        most_labels = max(thresholds.VARIED_TEXTS, thresholds.VARIED_SHARE * n_cells)
        if n_words >= thresholds.SENTENCE_WORDS:
            most_labels = min(most_labels, thresholds.SENTENCE_SHARE * n_cells)
        return are_phrases and n_distinct > most_labels

    def _judge_numbers(self, notation: Notation) -> Field:
        exact, cells = self.cells, RULES["round"](notation.read(self.cells))
        is_long = (
            is_hashed(exact.keys) & (np.abs(cells.keys) >= LARGEST_EXACT) & is_number(cells.keys)
        )
        kind = self.settings.numeric
        formats = self._time_formats(False) if kind == "auto" and not notation.suffix else None
        if formats and (formats[0] not in UNITS or self._are_unix_times(cells, UNITS[formats[0]])):
            return self._time(formats)
        if not is_long.any():
            return self._quantity(cells, notation, kind, ("round",))
        n_long = len(distinct(exact.keys[is_long])[1])
        are_codes = n_long <= thresholds.MOST_LONG_CODES and is_long.mean() < 0.5
        if are_codes and len(is_long) > thresholds.LONG_ROWS:  # they stand for "missing"
            return self._quantity(
                replace(cells, keys=np.where(is_long, exact.keys, cells.keys)), notation, kind, ()
            )
        unique = n_long > max(thresholds.LONG_DISTINCT_SHARE * is_long.sum(), thresholds.LONG_ROWS)
        if unique and kind != "ids":
            ranks = np.argsort(np.argsort(cells.keys))
            if self._follows(ranks * thresholds.LONG_BINS // len(ranks)):
                return self._quantity(cells, notation, kind, ("round",))
        return self._ids("whole numbers too long for a float")

    def _follows(self, bins: np.ndarray, rows: Any = slice(None)) -> bool:
        """Tell whether the target differs between the bins of some rows."""
        if self.target is None or not (seen := ~np.isnan(signal := self.target.signal[rows])).any():
            return False
        return bins_differ(signal[seen] - signal[seen].mean(), bins[seen])

    def _are_unix_times(self, cells: Cells, per_second: float) -> bool:
        """Tell times from ids of the same size, which recur far more often than times would."""
        rows = np.flatnonzero(is_number(cells.keys) & (cells.keys > 0))
        seconds, firsts = cells.keys[rows] / per_second, rows[distinct(self.cells.keys[rows])[1]]
        if self.name.lower() in thresholds.TIME_NAMES or not (seconds % 60).any():
            return True
        if len(firsts) > thresholds.DISTINCT_TIMES_SHARE * len(rows):
            return True
        times = cells.keys[firsts] / per_second
        parts_of_day = (times % DAY // (3 * HOUR)).astype(int)
        return has_daily_rhythm(times) or self._follows(parts_of_day, firsts)

    def _time_formats(self, sure: bool) -> list[str] | None:
        return time_formats(self.sample, lambda: self.cells, self.name, sure)

    def _commonest_separator(self) -> str:
        texts = self.texts if self.sample.family == "text" and self.sample.offsets is None else []
        if not texts or np.mean([is_bracketed(text, _OPENERS) for text in texts]) > 0.5:
            return ""
        shares = {mark: np.mean([mark in text.strip() for text in texts]) for mark in SEPARATORS}
        least = thresholds.SEPARATOR_SHARE * max(shares.values())
        return next(mark for mark, share in shares.items() if share >= least)

    def _ids(self, reason: str) -> Ids:
        sample, kind, rules = self.sample, "ids", ["subseconds"]
        if sample.family == "text":
            has_truths = not TRUTHS.keys().isdisjoint(map(str.strip, self.texts))
        else:
            has_truths = bool(np.isin(sample.keys[sample.present], (0, 1)).all())
        rules += ["truths"] * has_truths
        are_long = is_hashed(sample.keys) & ~np.isin(sample.keys, infinity_keys())
        if sample.family == "number" and are_long.any():
            rules.append("refuse_rounded")
        if reason and has_truths and RULES["truths"](sample).family == "boolean":
            kind, reason = "boolean", "true and false"
        if sample.seconds is not None:
            rules += _TIME_OF_DAY
        field = Ids(
            **self._common(kind, reason),
            rules=tuple(rules),
            zone=sample.zone,
            n_buckets=self.settings.n_buckets,
        )
        return _with_exact_values(field, sample.keys)

    def _list(self, reason: str, separator: str) -> List:
        field = List(**self._common("list", reason), rules=("subseconds",), separator=separator)
        if separator and self.sample.offsets is None and has_weights(self.texts, separator):
            field = replace(field, weighted=True)
        items = field.parse(self.sample)
        weights = items.weights
        scale = 1.0 if weights is None else float(raw_scales(np.nanmean(weights**2)))
        field = replace(field, needs_float64=needs_float64(items.keys))
        return replace(
            field, scale=scale, weighted=weights is not None, n_buckets=self.settings.n_buckets
        )

    def _text(self, reason: str) -> Text:
        n_spares = SHARED_SPARES if self.share_text else 1
        return Text(**self._common("text", reason), n_spares=n_spares, whole=not self.share_text)

    def _vector(self, separators: Any, sure: bool = False) -> Vector | None:
        for separator in separators:
            is_text = self.sample.family == "text"
            if separator and not (
                is_text and separator in max(self.texts[: thresholds.GLANCE], key=len)
            ):
                continue
            try:
                cells = read_vectors(self.sample, separator)
                width = int(np.diff(np.asarray(cells.offsets)).max())
                matrix = as_matrix(cells, width)[0] if width else np.zeros((0, 0))
            except (TypeError, ValueError):
                if sure and self.sample.offsets is not None:
                    raise
                continue
            if width and (sure or are_components(matrix)):
                common = self._common("vector", f"lists of {width} numbers")
                return Vector.fit(matrix, self.share_text, **common, separator=separator)
            if could_be_counts(matrix):
                raise ValueError(
                    f"its lists of {width} small numbers could be counts or ids. Pass "
                    f"kinds={{{self.name!r}: 'vector'}} for counts, or 'list' for ids"
                )
        return None

    def _time(self, formats: list[str]) -> Time:
        rows: np.ndarray | slice = slice(None)
        if len(self.sample.present) == thresholds.SPELLING_ROWS:  # no gaps, so a sample will do
            rows = sample_indices(len(self.column), thresholds.NUMBER_ROWS)
        cells = read_cells(take_cells(self.column, rows))
        zone = common_zone(self.sample if cells.family == "text" else cells, formats)
        seconds = read_seconds(cells, formats)
        seconds = np.where(is_possible(seconds), seconds, np.nan)
        spelled = "" if formats == [ISO] else f" written as {' or '.join(formats)}"
        field = Time(**self._common("date", f"times{spelled}"), formats=formats, zone=zone)
        field = field.covering(seconds[~np.isnan(seconds)])
        if field.confounds_trend and not self.streaming:
            return field
        target = self.target and self.target.take(rows)
        return replace(field, curve=self._curve(seconds, Curve.trend, target))

    def _curve(self, keys: np.ndarray, fit: Callable[..., Curve], target: Target | None) -> Curve:
        rows = np.flatnonzero(is_number(keys))
        if not len(rows) or (self.streaming and len(rows) < constants.SETTLED_ROWS):
            return Curve.unsettled(self.settings.n_bins)
        n_bins = self.settings.n_bins or default_bins(len(self.column))
        if self.streaming and target:  # a first chunk cannot vouch for the shape to come
            return fit(keys[rows], target.hidden(len(rows)), n_bins)
        return fit(keys[rows], target and target.take(rows), n_bins)

    def _quantity(
        self, cells: Cells, notation: Notation | None, kind: str, rules: tuple[str, ...]
    ) -> Field:
        if cells.seconds is not None or "clock" in rules:
            cells, rules = RULES["seconds"](cells), _TIME_OF_DAY
        present = is_number(cells.keys)
        numbers, undecided, reason = cells.keys[present], False, f"numeric={kind!r}"
        if kind == "auto" and self.streaming and len(numbers) < constants.SETTLED_ROWS:
            kind, undecided, reason = "both", True, "numbers, in too small a first chunk to judge"
        elif kind == "auto":
            target = self.target and self.target.take(present)
            kind, reason = choose_kind(
                numbers, target, self.settings.n_bins or default_bins(len(present))
            )
        if kind == "ids":
            return replace(
                self._ids(reason),
                undecided=self._has_few and self.settings.numeric == "auto",
            )
        if kind == "raw":
            curve = Curve(
                Line(
                    slope=float(raw_scales(np.sum(numbers**2) / max(np.count_nonzero(numbers), 1)))
                )
            )
        else:
            curve = self._curve(
                cells.keys, partial(Curve.fit, with_ids=kind == "both"), self.target
            )
        reason += ", written as text" * (self.sample.family == "text")
        common = self._common(kind, reason)
        field = Quantity(**common, rules=rules, notation=notation, curve=curve, undecided=undecided)
        if kind != "both" or undecided:
            return field
        return _with_exact_values(
            field, numbers[sample_indices(len(numbers), thresholds.SPELLING_ROWS)]
        )


def _with_exact_values(field: AnyField, keys: np.ndarray) -> AnyField:
    """Prepare a field that looks numbers up for their passing through float32 or JSON."""
    rules = (*field.rules, "float32") if fractions_fit_float32(keys) else field.rules
    return replace(field, rules=rules, needs_float64=needs_float64(keys))


def _mostly(test: Callable[[str], Any], texts: list[str]) -> bool:
    first = texts[: thresholds.GLANCE]
    return sum(map(bool, map(test, first))) > thresholds.NEARLY_ALL * len(first)


def _is_printed_list(text: str) -> bool:
    """Tell a list or a tuple from a number in brackets, or a remark such as "(not set)"."""
    text = without_types(text.strip())
    return is_bracketed(text, _OPENERS) and (text[0] != "(" or "," in text or text == "()")
