"""The evidence about one column, from which its kind is decided."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._input.columns import read_cells, take_cells
from .._input.keys import KeyedCells, is_number
from .._kernels.encoding.keys import distinct
from .._support.sampling import sample_indices
from . import thresholds
from .rules import CLOCK, DURATION, STOPWATCH
from .tags import OPENERS, SEPARATORS, find_stated_joiner, is_bracketed, is_printed_list
from .target import TargetSample, bins_differ
from .times import DAY, HOUR, has_daily_rhythm, time_formats
from .words import count_words, looks_like_text


@dataclass
class ColumnProfile:
    """Samples of a column, and the tests on them. Each is worked out when it is first needed."""

    name: str
    column: Any
    target: TargetSample | None
    streaming: bool = False  # the column is only the first chunk of a stream

    @cached_property
    def cells(self) -> KeyedCells:
        return read_cells(self.column)

    @cached_property
    def sample(self) -> KeyedCells:
        """Some cells from all over the column. If most are missing, from among the others."""
        size = thresholds.SPELLING_ROWS
        sample = read_cells(take_cells(self.column, sample_indices(len(self.column), size)))
        is_filled = len(sample.present) > thresholds.FEW_SPELLING_ROWS
        if sample.offsets is not None or is_filled or len(self.column) <= size:
            return sample
        present = self.cells.present
        if self.cells.offsets is not None or not len(present):
            return self.cells
        return read_cells(take_cells(self.column, present[sample_indices(len(present), size)]))

    @cached_property
    def texts(self) -> list[str]:
        """The distinct cells of the sample."""
        texts, _ = self.sample.distinct_texts()
        return [text for text in texts if text]

    @cached_property
    def value_counts(self) -> np.ndarray:
        """How often each distinct cell occurs, in a larger sample."""
        rows = sample_indices(len(self.column), thresholds.RECURRENCE_ROWS)
        keys = read_cells(take_cells(self.column, rows)).keys
        codes, _ = distinct(keys[~np.isnan(keys)])
        return np.bincount(codes, minlength=1)

    @property
    def holds_lists(self) -> bool:
        return self.sample.offsets is not None

    @property
    def is_text(self) -> bool:
        return self.sample.family == "text"

    @property
    def is_empty(self) -> bool:
        return not self.holds_lists and not len(self.sample.present)

    @property
    def has_few_values(self) -> bool:
        """Tell whether there are too few values, so far, to be sure that they are ids."""
        is_young = self.streaming and len(self.column) < thresholds.FEW_SPELLING_ROWS
        return is_young or len(self.texts) <= thresholds.FEW_VALUES

    @property
    def cells_recur(self) -> bool:
        n_singles = np.count_nonzero(self.value_counts == 1)
        return bool(n_singles < thresholds.SINGLES_SHARE * self.value_counts.sum())

    @property
    def holds_printed_lists(self) -> bool:
        return self._nearly_all(is_printed_list)

    def _nearly_all(self, test: Callable[[str], Any]) -> bool:
        first_texts = self.texts[: thresholds.GLANCE]
        n_passed = sum(1 for text in first_texts if test(text))
        return n_passed > thresholds.NEARLY_ALL * len(first_texts)

    def time_formats(self, stated: bool) -> list[str] | None:
        return time_formats(self.sample, lambda: self.cells, self.name, stated)

    def time_rule(self) -> str | None:
        """Return the rule that reads the column as times of day or as durations, if any does."""
        if not self.is_text:
            return None
        if self._nearly_all(DURATION.fullmatch):
            return "duration"
        if not self._nearly_all(lambda text: CLOCK.fullmatch(text) or STOPWATCH.fullmatch(text)):
            return None
        matches = list(filter(None, map(STOPWATCH.fullmatch, self.texts)))  # none has AM or PM
        two_parts = [match for match in matches if not match[1]]
        three_parts = [match for match in matches if match[1]]
        if any(int(match[2]) > DAY / HOUR or "." in match[3] for match in two_parts):
            return "stopwatch"
        if two_parts and three_parts:
            raise ValueError(
                f"{two_parts[0][0]!r} beside {three_parts[0][0]!r} could be minutes and seconds, "
                f"or hours and minutes. Pass kinds={{{self.name!r}: 'number:m:s'}} or 'number:h:m'"
            )
        return "clock" if all(CLOCK.fullmatch(match[0]) for match in matches) else "stopwatch"

    def is_free_text(self, for_matching: bool) -> bool:
        """Tell text from labels. `for_matching` says that two towers will compare their words."""
        if not looks_like_text(self.texts) or max(map(len, self.texts)) <= thresholds.LONGEST_CODE:
            return False
        n_distinct = len(self.value_counts)
        n_cells = self.value_counts.sum()
        n_words = count_words(self.texts)
        are_phrases = n_words >= thresholds.PHRASE_WORDS
        if for_matching:  # even a query that recurs has to be matched with the documents
            most_labels = min(thresholds.VARIED_TEXTS, thresholds.MATCHED_SHARE * n_cells)
            return are_phrases or n_distinct > most_labels
        most_labels = max(thresholds.VARIED_TEXTS, thresholds.VARIED_SHARE * n_cells)
        if n_words >= thresholds.SENTENCE_WORDS:
            most_labels = min(most_labels, thresholds.SENTENCE_SHARE * n_cells)
        return are_phrases and n_distinct > most_labels

    def target_differs(self, bins: np.ndarray, rows: Any = slice(None)) -> bool:
        """Tell whether the target differs between the bins of some rows."""
        if self.target is None:
            return False
        signal = self.target.signal[rows]
        visible = ~np.isnan(signal)
        if not visible.any():
            return False
        return bins_differ(signal[visible] - signal[visible].mean(), bins[visible])

    def are_unix_times(self, numbers: KeyedCells, per_second: float) -> bool:
        """Tell times from ids of the same size, which recur far more often than times would."""
        rows = np.flatnonzero(is_number(numbers.keys) & (numbers.keys > 0))
        seconds = numbers.keys[rows] / per_second
        if self.name.lower() in thresholds.TIME_NAMES or not (seconds % 60).any():
            return True
        _, examples = distinct(self.cells.keys[rows])
        if len(examples) > thresholds.DISTINCT_TIMES_SHARE * len(rows):
            return True
        times = seconds[examples]
        parts_of_day = (times % DAY // (3 * HOUR)).astype(int)
        return has_daily_rhythm(times) or self.target_differs(parts_of_day, rows[examples])

    def commonest_separator(self, ids: list[str]) -> str:
        """Return the mark between the items of a column that is said to hold lists.

        `ids` are some cells of the columns that `matches=` pairs it with.
        """
        if not self.is_text or self.holds_lists or not self.texts:
            return ""
        if np.mean([is_bracketed(text, OPENERS) for text in self.texts]) > 0.5:
            return ""
        texts = [text.strip() for text in self.texts]
        if joiner := find_stated_joiner(texts, ids):
            return joiner
        shares = {mark: np.mean([mark in text for text in texts]) for mark in SEPARATORS}
        least_share = thresholds.SEPARATOR_SHARE * max(shares.values())
        return next(mark for mark, share in shares.items() if share >= least_share)
