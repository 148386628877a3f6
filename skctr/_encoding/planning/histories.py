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
from ..._schema.items import ITEM_RULES, MARKS, Spellings, loosened, with_item_rules
from ..._schema.target import TargetSample
from ..._support.sampling import sample_indices
from ..kinds import Field, List, Match, Sequence
from ..lists import find_in_lists, list_for_each_row
from .builder import AnyField

_ID_KINDS = "ids", "both", "bins", "text"  # whole numbers that seldom repeat are read as "bins"


class Partner(NamedTuple):
    """A field whose ids a list holds."""

    field: int
    reason: str
    is_spelled_apart: bool  # such as "007" for the list's 7


def stated_pairs(table: Table, matches: Any) -> list[tuple[int, int]]:
    """Return the positions of the ids and of the list, for each pair in `matches=`."""
    pairs = []
    for pair in () if matches in (None, "auto") else matches:
        ids, items = locate(table.names, pair, "matches")
        if ids == items:
            raise ValueError(f"matches pairs the column {table.names[ids]!r} with itself.")
        pairs.append((ids, items))
    return list(dict.fromkeys(pairs))


def stated_ids(table: Table, matches: Any, position: int) -> list[str]:
    """Return some cells of the columns that `matches=` pairs with the list at `position`."""
    texts = []
    for ids, items in stated_pairs(table, matches):
        if items == position:
            rows = sample_indices(table.n_rows, thresholds.MATCH_ROWS)
            with error_context(table.names[ids]):
                cells = read_cells(take_cells(table.columns[ids], rows))
            texts += cells.take(cells.present).distinct_texts()[0]
    return texts


def _with_rules(field: AnyField, *rules: str) -> AnyField:
    """Add rules. Those for items start from the text, so they precede any that read it."""
    rules = (*field.rules, *rules)
    first = [rule for rule in ITEM_RULES if rule in rules]
    return replace(field, rules=tuple(dict.fromkeys((*first, *rules))))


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

    def __post_init__(self) -> None:
        self._samples: dict[tuple[List, int], KeyedCells] = {}

    def plan(self) -> list[Field]:
        """Return the fields, with some lists as sequences, and then a field for each match."""
        self._check_stated_lists()
        histories = {}
        for at, field in enumerate(self.fields):
            if isinstance(field, List):
                with error_context(field.name):
                    histories[at] = self._as_history(field)
        fields = list(self.fields)
        partners = [partner for _, partners in histories.values() for partner in partners]
        # Columns that are compared must follow one rule, and one can be in several matches.
        loosens = any(partner.is_spelled_apart for partner in partners)
        for partner in partners:
            if loosens and fields[partner.field].kind == "ids":
                fields[partner.field] = _with_rules(fields[partner.field], "loose")
        for at, (field, partners) in histories.items():
            if loosens and partners:
                field = _with_rules(field, "loose")
            with error_context(field.name):
                fields[at] = field = self._complete(field, partners)
            for partner in partners if self.sides is None else ():
                fields.append(Match.of(fields[partner.field], field, partner.reason))
        return fields

    def _check_stated_lists(self) -> None:
        lists = {field.sources[0] for field in self.fields if isinstance(field, List)}
        for _, items in stated_pairs(self.table, self.matches):
            if items not in lists:
                name = self.table.names[items]
                raise ValueError(f"matches= needs a list in {name!r}, but kinds= asks for another.")

    def _as_history(self, field: List) -> tuple[List, list[Partner]]:
        """Return the field, without its padding if it is a history, and the ids that it holds."""
        unpadded = self._unpadded(field)
        if self.matches == "auto":
            partners = self._find_partners(unpadded)
        else:
            partners = self._stated_partners(unpadded)
        if partners and self.sides is not None and self._holds_the_answer(unpadded, partners[0]):
            partners = []  # or validation would favour nothing but the user's own items
        if not partners and not isinstance(field, Sequence):
            return field, []
        return unpadded, partners

    def _complete(self, field: List, partners: list[Partner]) -> List:
        if not partners and not isinstance(field, Sequence):
            return field
        field = self._with_recency(self._ready_to_serve(field, partners), partners)
        if partners and self.sides is not None and self.fields[partners[0].field].kind != "text":
            return replace(field, id_field=partners[0].field)
        return field

    def late_matches(self) -> list[Field]:
        """Return fields for the lists whose match a stream's earlier chunks did not show."""
        matched = {field.sources[1] for field in self.fields if isinstance(field, Match)}
        matches: list[Field] = []
        for field in self.fields:
            if isinstance(field, List) and field.sources[0] not in matched:
                with error_context(field.name):
                    partners = self._find_partners(self._unpadded(field))
                matches += [
                    Match.of(self.fields[at], field, reason, loose)
                    for at, reason, loose in partners
                ]
        return [replace(match, group=at) for at, match in enumerate(matches, len(self.fields))]

    def _unpadded(self, field: List) -> List:
        if field.padding is not None:
            return field
        return replace(field, padding=find_padding(self._sample(field, thresholds.SPELLING_ROWS)))

    def _ready_to_serve(self, field: List, partners: list[Partner]) -> List:
        """A server may be the first to pad or join the lists. Allow it, unless that hides ids."""
        n_rows = self._n_matched_rows(field)
        samples = [self._ids(partner.field, field, n_rows) for partner in partners]
        keys = np.concatenate([cells.keys for cells in (self._sample(field, n_rows), *samples)])
        if np.count_nonzero(~np.isnan(keys)) < thresholds.FEW_SPELLING_ROWS:
            return field
        items = self._sample(field, thresholds.SPELLING_ROWS)
        if not field.separator and not MARKS.search("".join(items.distinct_texts()[0])):
            field = _with_rules(field, "joined")
        if field.padding is None and 0 not in keys:
            field = replace(field, padding=0.0)
        return field if -1 in keys else _with_rules(field, "fillers")

    def _holds_the_answer(self, field: List, partner: Partner) -> bool:
        """Tell, with a warning, whether nearly every row's id is in its list."""
        ids = self.fields[partner.field]
        keys, lists = self._compared(field, partner, thresholds.SPELLING_ROWS)
        counts, _, _ = find_in_lists(keys.keys, lists)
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

    def _cells(self, field: Field, rows: np.ndarray, rules: tuple[str, ...]) -> KeyedCells:
        cells = read_cells(take_cells(self.table.columns[field.sources[0]], rows))
        return with_item_rules(cells, rules)

    def _lists(self, field: List, rows: np.ndarray) -> KeyedCells:
        return list_for_each_row(field.items(self._cells(field, rows, field.rules)))

    def _sample(self, field: List, n_rows: int) -> KeyedCells:
        key = field, n_rows
        if key not in self._samples:
            self._samples[key] = self._lists(field, self._spread_rows(n_rows))
        return self._samples[key]

    def _ids(self, at: int, lists: List, n_rows: int) -> KeyedCells:
        """Return a sample of a field's ids, spelled as the list's items are."""
        return self._cells(self.fields[at], self._spread_rows(n_rows), lists.rules)

    def _compared(
        self, field: List, partner: Partner, n_rows: int
    ) -> tuple[KeyedCells, KeyedCells]:
        """Return the ids and the lists of some rows, as their match would read them."""
        ids = self._ids(partner.field, field, n_rows)
        lists = self._sample(field, n_rows)
        return (loosened(ids), loosened(lists)) if partner.is_spelled_apart else (ids, lists)

    def _n_history_rows(self, field: List) -> int:
        lengths = np.diff(np.asarray(self._sample(field, thresholds.SPELLING_ROWS).offsets))
        return int(thresholds.HISTORY_ITEMS / max(lengths.mean(), 1)) + 1

    def _n_matched_rows(self, field: List) -> int:
        return min(self._n_history_rows(field), thresholds.MATCH_ROWS)

    def _as_partners(self, field: List, candidates: list[int], reason: str) -> list[Partner]:
        items = Spellings.of(self._sample(field, thresholds.SPELLING_ROWS))
        partners = []
        for at in candidates:
            ids = Spellings.of(self._ids(at, field, thresholds.SPELLING_ROWS))
            partners.append(Partner(at, reason, ids.differ_from(items)))
        return partners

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
            partners += self._as_partners(field, [candidates[ids]], "asked for in matches=")
            self._check_shared_values(field, partners[-1])
        return partners

    def _check_shared_values(self, field: List, partner: Partner) -> None:
        """Refuse a match that cannot fire, unless the rows are too few to tell."""
        ids, lists = self._compared(field, partner, self._n_matched_rows(field))
        n_filled = int(np.count_nonzero(np.diff(np.asarray(lists.offsets))))
        if min(len(ids.present), len(lists.present), n_filled) < thresholds.FEW_SPELLING_ROWS:
            return
        if not np.isin(ids.keys, lists.keys).any():
            (an_id,) = ids.texts(ids.present[:1])
            (an_item,) = lists.texts(lists.present[:1])
            raise ValueError(
                f"matches= pairs it with {self.fields[partner.field].name!r}, but the two share no "
                f"value. That column holds the likes of {an_id!r}, and this one {an_item!r}. "
                "Write an id in the same way in both. If that is several items, name the mark "
                f"between them, as in kinds={{{field.name!r}: 'sequence:/'}}"
            )

    def _find_partners(self, field: List) -> list[Partner]:
        """Return the fields that share the list's values, the most alike first.

        Small whole numbers are often alike by chance, so all but the most alike need evidence.
        """
        n_rows = self._n_matched_rows(field)
        items = np.unique(self._sample(field, n_rows).keys)
        signal = self.target and self.target.signal[self._spread_rows(n_rows)]
        overlaps = {}
        reason = "the two columns share their values"
        for partner in self._as_partners(field, self._candidates(field), reason):
            glance = self._ids(partner.field, field, thresholds.SPELLING_ROWS)
            if partner.is_spelled_apart or np.isin(glance.keys, items).any():
                ids, lists = self._compared(field, partner, n_rows)
                if ids.offsets is None:
                    overlaps[partner] = overlap(ids.keys, lists, signal)  # type: ignore[arg-type]
        partners = []
        for rank, partner in enumerate(sorted(overlaps, key=lambda key: -overlaps[key].likeness)):
            found = overlaps[partner]
            are_alike = found.likeness >= thresholds.SHARED_VALUES
            has_evidence = found.returns or (are_alike and found.predicts)
            if has_evidence or (rank == 0 and (are_alike or found.avoids)):
                partners.append(partner)
        return sorted(partners, key=lambda partner: not overlaps[partner].returns)

    def _with_recency(self, field: List, partners: list[Partner]) -> List:
        """Give a sequence its decay, and make a sequence of a list whose order matters."""
        is_stated = isinstance(field, Sequence)
        if not is_stated and field.sources[0] in self.stated:
            return field
        # Without a partner, the items may act alone or together with any column of ids.
        contexts: list[Field | None] = [self.fields[partner.field] for partner in partners]
        contexts = contexts or [None, *(self.fields[at] for at in self._candidates(field))]
        for context in contexts:
            recency = self._recency(field, context)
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

    def _recency(self, field: List, context: Field | None) -> Recency:
        n_rows = self._n_history_rows(field)
        rows = self._spread_rows(thresholds.RECENCY_ROWS)
        signal = None
        if self.target is not None:
            rows = rows[~np.isnan(self.target.signal[rows])]
            signal = self.target.signal[rows]
        ids = np.full(len(rows), np.nan)
        if context is not None:
            cells = self._cells(context, rows, field.rules)
            ids = cells.keys if cells.offsets is None else ids
        # A vote needs other rows with the same id, so the sample has all the rows of some ids.
        shuffled = np.random.default_rng(0).permutation(len(rows))
        chosen = shuffled[np.argsort(tags_of(0, ids[shuffled]), kind="stable")[:n_rows]]
        lists = self._lists(field, rows[chosen])
        if not len(lists.keys):
            return Recency()
        has_target = signal is not None and np.ptp(signal) > 0
        return estimate_recency(lists, ids[chosen], signal[chosen] if has_target else None)  # type: ignore[index]
