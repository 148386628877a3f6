"""Plan what concerns two columns: which ids a list holds, and how fast its items lose weight."""

import warnings
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..._input.columns import error_context, read_cells, take_cells
from ..._input.keys import KeyedCells, tags_of
from ..._input.table import Table, locate
from ..._schema import thresholds
from ..._schema.histories import Recency, estimate_recency, find_padding, overlap
from ..._schema.target import TargetSample
from ..._support.sampling import sample_indices
from ..kinds import Field, List, Match, Sequence
from ..lists import find_in_lists, list_for_each_row

_ID_KINDS = "ids", "both", "bins", "text"  # whole numbers that seldom repeat are read as "bins"


class Partner(NamedTuple):
    """A field whose ids a list holds."""

    field: int
    reason: str


def stated_pairs(table: Table, matches: Any) -> list[tuple[int, int]]:
    """Return the positions of the ids and of the list, for each pair in `matches=`."""
    pairs = []
    for pair in () if matches in (None, "auto") else matches:
        ids, items = locate(table.names, pair, "matches")
        if ids == items:
            raise ValueError(f"matches pairs the column {table.names[ids]!r} with itself.")
        pairs.append((ids, items))
    return list(dict.fromkeys(pairs))


@dataclass
class HistoryPlanner:
    """Completes the fields that were planned one column at a time."""

    table: Table
    fields: list[Field]
    target: TargetSample | None
    matches: Any  # the encoder's parameter
    stated: Container[int]  # the columns that `kinds=` names, which keep their kinds
    # Of a ranker, which encodes each side alone. It cannot have a field for a match, so its lists
    # only note whose ids they hold.
    sides: list[list[int]] | None

    def plan(self) -> list[Field]:
        """Return the fields, with some lists as sequences, and then a field for each match."""
        self._check_stated_lists()
        fields = list(self.fields)
        matches = []
        for at, field in enumerate(self.fields):
            if not isinstance(field, List):
                continue
            with error_context(field.name):
                field, partners = self._plan_list(field)
            fields[at] = field
            for partner in partners if self.sides is None else ():
                matches.append(Match.of(self.fields[partner.field], field, partner.reason))
        return fields + list(matches)

    def _check_stated_lists(self) -> None:
        lists = {field.sources[0] for field in self.fields if isinstance(field, List)}
        for _, items in stated_pairs(self.table, self.matches):
            if items not in lists:
                name = self.table.names[items]
                raise ValueError(f"matches= needs a list in {name!r}, but kinds= asks for another.")

    def _plan_list(self, field: List) -> tuple[List, list[Partner]]:
        unpadded, n_rows = self._glance(field)
        if self.matches == "auto":
            partners = self._find_partners(unpadded, n_rows)
        else:
            partners = self._stated_partners(field)
        if partners and self.sides is not None and self._holds_the_answer(unpadded, partners[0]):
            partners = []  # or validation would favour nothing but the user's own items
        if not partners and not isinstance(field, Sequence):
            return field, []
        field = self._with_recency(unpadded, partners, n_rows)
        if partners and self.sides is not None and self.fields[partners[0].field].kind != "text":
            field = replace(field, id_field=partners[0].field)
        return field, partners

    def late_matches(self) -> list[Field]:
        """Return fields for the lists whose match a stream's earlier chunks did not show."""
        matched = {field.sources[1] for field in self.fields if isinstance(field, Match)}
        matches: list[Field] = []
        for field in self.fields:
            if isinstance(field, List) and field.sources[0] not in matched:
                with error_context(field.name):
                    partners = self._find_partners(*self._glance(field))
                matches += [Match.of(self.fields[at], field, reason) for at, reason in partners]
        return [replace(match, group=at) for at, match in enumerate(matches, len(self.fields))]

    def _glance(self, field: List) -> tuple[List, int]:
        """Return the field without its padding, and how many of its rows make a sample."""
        lists = field.items(self._cells(field, self._spread_rows(thresholds.SPELLING_ROWS)))
        mean_length = max(np.diff(np.asarray(lists.offsets)).mean(), 1)
        n_rows = int(thresholds.HISTORY_ITEMS / mean_length) + 1
        if field.padding is None:
            field = replace(field, padding=find_padding(lists))
        return field, n_rows

    def _holds_the_answer(self, field: List, partner: Partner) -> bool:
        """Tell, with a warning, whether nearly every row's id is in its list."""
        rows = self._spread_rows(thresholds.SPELLING_ROWS)
        ids = self.fields[partner.field]
        counts, _, _ = find_in_lists(self._cells(ids, rows).keys, self._lists(field, rows))
        if np.mean(counts > 0) <= thresholds.NEARLY_ALL:
            return False
        warnings.warn(
            f"In nearly every row, {field.name!r} holds the row's own {ids.name!r}, which the "
            "ranker should predict. Let a history hold only earlier items, as HistoryEncoder does.",
            stacklevel=2,
        )
        return True

    def _spread_rows(self, n_rows: int) -> np.ndarray:
        return sample_indices(self.table.n_rows, n_rows)

    def _cells(self, field: Field, rows: np.ndarray) -> KeyedCells:
        return read_cells(take_cells(self.table.columns[field.sources[0]], rows))

    def _lists(self, field: List, rows: np.ndarray) -> KeyedCells:
        return list_for_each_row(field.items(self._cells(field, rows)))

    def _candidates(self, field: List) -> list[int]:
        """Return the fields whose ids the list could hold: for a ranker, on the other side."""
        same_side = next((side for side in self.sides or () if field.sources[0] in side), [])
        return [
            at
            for at, other in enumerate(self.fields)
            if other.kind in _ID_KINDS and other.sources[0] not in same_side
        ]

    def _stated_partners(self, field: List) -> list[Partner]:
        candidates = {self.fields[at].sources[0]: at for at in self._candidates(field)}
        partners = []
        for ids, items in stated_pairs(self.table, self.matches):
            if items != field.sources[0]:
                continue
            if ids not in candidates:
                place = "" if self.sides is None else " on the ranker's other side"
                raise ValueError(
                    f"matches= pairs it with {self.table.names[ids]!r}, which is no column of "
                    f"ids{place}. Each pair has the ids first, and then the list"
                )
            partners.append(Partner(candidates[ids], "asked for in matches="))
        return partners

    def _find_partners(self, field: List, n_rows: int) -> list[Partner]:
        """Return the fields that share the list's values, the most alike first.

        Small whole numbers are often alike by chance, so all but the most alike need evidence.
        """
        rows = self._spread_rows(min(n_rows, thresholds.MATCH_ROWS))
        lists = self._lists(field, rows)
        items = np.unique(lists.keys)
        signal = self.target and self.target.signal[rows]
        overlaps = {}
        for at in self._candidates(field):
            glance = self._cells(self.fields[at], self._spread_rows(thresholds.SPELLING_ROWS))
            if np.isin(glance.keys, items).any():
                ids = self._cells(self.fields[at], rows)
                if ids.offsets is None:
                    overlaps[at] = overlap(ids.keys, lists, signal)  # type: ignore[arg-type]
        partners = []
        for rank, at in enumerate(sorted(overlaps, key=lambda at: -overlaps[at].likeness)):
            found = overlaps[at]
            are_alike = found.likeness >= thresholds.SHARED_VALUES
            has_evidence = found.returns or (are_alike and found.predicts)
            if has_evidence or (rank == 0 and (are_alike or found.avoids)):
                partners.append(Partner(at, "the two columns share their values"))
        return sorted(partners, key=lambda partner: not overlaps[partner.field].returns)

    def _with_recency(self, field: List, partners: list[Partner], n_rows: int) -> List:
        """Give a sequence its decay, and make a sequence of a list whose order matters."""
        is_stated = isinstance(field, Sequence)
        if not is_stated and field.sources[0] in self.stated:
            return field
        # Without a partner, the items may act alone or together with any column of ids.
        contexts: list[Field | None] = [self.fields[partner.field] for partner in partners]
        contexts = contexts or [None, *(self.fields[at] for at in self._candidates(field))]
        for context in contexts:
            recency = self._recency(field, context, n_rows)
            if recency.strength > thresholds.SIGNIFICANT:
                break
        if recency.seems_reversed:
            warnings.warn(
                f"The first items in column {field.name!r} tell more than the last. A history "
                "should be oldest first: if this one is newest first, reverse its lists.",
                stacklevel=2,
            )
        if is_stated:
            has_evidence = recency.strength > thresholds.SIGNIFICANT
            return Sequence.of(field, recency.decay if has_evidence else thresholds.USUAL_DECAY)
        if recency.lead > thresholds.SIGNIFICANT:
            reason = f"{field.reason}, whose last items tell the most"
            return Sequence.of(replace(field, reason=reason), recency.decay)
        return field

    def _recency(self, field: List, context: Field | None, n_rows: int) -> Recency:
        rows = self._spread_rows(thresholds.RECENCY_ROWS)
        signal = None
        if self.target is not None:
            rows = rows[~np.isnan(self.target.signal[rows])]
            signal = self.target.signal[rows]
        ids = np.full(len(rows), np.nan)
        if context is not None:
            cells = self._cells(context, rows)
            ids = cells.keys if cells.offsets is None else ids
        # A vote needs other rows with the same id, so the sample has all the rows of some ids.
        shuffled = np.random.default_rng(0).permutation(len(rows))
        chosen = shuffled[np.argsort(tags_of(0, ids[shuffled]), kind="stable")[:n_rows]]
        lists = self._lists(field, rows[chosen])
        if not len(lists.keys):
            return Recency()
        has_target = signal is not None and np.ptp(signal) > 0
        return estimate_recency(lists, ids[chosen], signal[chosen] if has_target else None)  # type: ignore[index]
