"""The fields of a table: one for each column or run of one-hot columns, and then the matches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._input.columns import RepeatedCell
from .._input.keys import KeyedCells
from .._input.table import Table, align, locate, read, read_candidates, read_context
from .._kernels.encoding.keys import NOT_FOUND
from .._kernels.rows import Rows
from .._schema import thresholds
from .._schema.one_hot import one_hot_runs
from .._schema.target import TargetSample
from .._support.threads import ThreadPool
from .._support.validation import require
from .checks import check_spelling, warn_of_float32_ids
from .counts import Counts, ValueCounts, merge_values
from .kinds import CLASSES, Field, Ids, Match, OneHot, Text
from .planning import STATED, plan_field
from .planning.histories import HistoryPlanner, stated_ids, stated_pairs
from .row_encoder import CountedColumn, RowEncoder, without_entries
from .settings import Settings
from .vocabulary import Reservations, Vocabulary

_MOST_ENCODERS = 32  # that are kept, one for each set of fields that has been asked for


@dataclass(frozen=True, eq=False)
class TableLayout:
    fields: list[Field]
    inferred = False

    @classmethod
    def plan(
        cls,
        table: Table,
        target: TargetSample | None,
        vocabulary: Vocabulary,
        settings: Settings,
        params: Mapping[str, Any],
        threads: ThreadPool,
        *,
        streaming: bool,
        share_text: bool,
        sides: list[list[int]] | None,
    ) -> Self:
        """Choose the fields, and add their reserved features to the vocabulary."""
        kinds = params["kinds"] or {}
        stated = dict(zip(locate(table.names, list(kinds), "kinds"), kinds.values(), strict=True))
        matches = params["matches"]
        requests = {items: "list" for _, items in stated_pairs(table, matches)} | stated

        def plan_run(run: list[int]) -> Field:
            first = run[0]
            name = table.names[first]
            request = requests.get(first, "")
            if len(run) > 1:
                name = f"{name}..{table.names[run[-1]]}"
            if len(run) > 1 or request == "one-hot":
                reason = STATED if request else "0/1 columns that exclude each other"
                return OneHot(name=name, kind="one-hot", sources=run, reason=reason)
            column = table.columns[first]
            options: dict[str, Any] = {
                "streaming": streaming,
                "share_text": share_text,
                "ids_held": stated_ids(table, matches, first) if request else None,
            }
            field = plan_field(name, first, column, target, settings, request, **options)
            if request and first not in stated:
                field = replace(field, reason="named in matches=")
            warn_of_float32_ids(field, column)
            return field

        planned = threads.map(plan_run, one_hot_runs(table, requests, streaming))
        planned = HistoryPlanner(table, planned, target, matches, stated, sides).plan()
        fields = []
        reservations = Reservations(vocabulary)
        owners: dict[Any, Field] = {}  # the first field of each sort whose features can be shared
        for at, field in enumerate(planned):
            owner = owners.get(field.shared_as)
            if share_text and owner:
                field = replace(owner, name=field.name, sources=field.sources, reason=field.reason)
            else:
                field = replace(field, group=at).with_features(reservations)
            if field.shared_as:
                owners.setdefault(field.shared_as, field)
            fields.append(field)
        reservations.commit()
        _label_knots(fields, vocabulary)
        return cls(fields)

    def __getstate__(self) -> dict[str, Any]:
        return {"fields": self.fields}

    def conform(self, X: Any) -> Table:
        return X if isinstance(X, Table) else read(X.toarray(), allow_empty=True)

    def with_stated_fields(self, fields: Any) -> Self:
        return self

    def count(
        self,
        table: Table,
        target: TargetSample | None,
        vocabulary: Vocabulary,
        settings: Settings,
        threads: ThreadPool,
        adapt: bool,
    ) -> Counts:
        is_later_chunk = adapt and vocabulary.n_rows > 0
        is_bounded = target is None or target.bounded
        columns = {}

        def count_field(field: Field) -> tuple[Field, Counts]:
            if is_later_chunk and _has_outgrown(field, table, vocabulary):
                field = _planned_again(field, table, target, vocabulary, settings)
            if not field.counted:
                return field, Counts([])
            cells = field.read(table)
            if is_later_chunk and isinstance(field, Ids) and table.n_rows >= thresholds.FEW_VALUES:
                check_spelling(field, cells, vocabulary)
            if adapt and (is_later_chunk or field.curve.moving or cells.offsets is not None):
                field = field.adapted(cells, is_bounded)
            values = field.count(cells, settings.min_count)
            columns[field.columns] = (
                cells if field.multi_valued else _counted(field, cells, *values)
            )
            n_texts = len(np.unique(cells.keys)) if isinstance(field, Text) else 0
            return field, Counts(values, n_texts=n_texts)

        results = threads.map(count_field, self.fields)
        is_young = is_later_chunk and vocabulary.n_rows < thresholds.MATCH_ROWS
        if settings.matches and is_young and table.n_rows >= thresholds.FEW_VALUES:
            planner = HistoryPlanner(
                table, [field for field, _ in results], target, "auto", (), None
            )
            results += map(count_field, planner.late_matches())
        fields = [field for field, _ in results]
        layout = self if fields == self.fields else replace(self, fields=fields)
        by_field = [counts for _, counts in results]
        for field in fields:
            if field.id_field is not None:
                # An id may be in a history next time, and then it needs a feature there.
                ids = by_field[field.id_field].values
                by_field.append(Counts([values.as_group(field.group) for values in ids]))
        total = _total(by_field, table.n_rows)
        return total._replace(layout=layout, columns=columns)

    def with_features(self, earlier: Any, vocabulary: Vocabulary) -> Self:
        """Reserve what the fields lack that have changed since the layout `earlier`."""
        changed = [
            at for at, field in enumerate(self.fields) if field not in earlier.fields[at : at + 1]
        ]
        if not changed:
            return self
        fields = list(self.fields)
        reservations = Reservations(vocabulary)
        for at in changed:
            fields[at] = fields[at].with_features(reservations)
        reservations.commit()
        _label_knots([fields[at] for at in changed], vocabulary)
        return replace(self, fields=fields)

    @cached_property
    def _encoders(self) -> dict[Any, RowEncoder]:
        return {}

    def _encoder(self, chosen: tuple[int, ...] | None) -> RowEncoder:
        if chosen in self._encoders:
            return self._encoders[chosen]
        encoder = RowEncoder(self.fields if chosen is None else [self.fields[at] for at in chosen])
        if len(self._encoders) < _MOST_ENCODERS:
            self._encoders[chosen] = encoder
        return encoder

    def encode(
        self, table: Table, vocabulary: Vocabulary, threads: ThreadPool, counted: Any = None
    ) -> Rows:
        return self._encoder(None).encode(table, vocabulary, threads, counted)

    def map(
        self,
        function: Callable[[Rows, int], Any],
        table: Table,
        vocabulary: Vocabulary,
        n_threads: int,
    ) -> list[Any]:
        return self._encoder(None).map(function, table, vocabulary, n_threads)

    def _encode_fields(self, table: Table, chosen: list[int], vocabulary: Vocabulary) -> Rows:
        if not chosen:
            return without_entries(table.n_rows, vocabulary)
        return self._encoder(tuple(chosen)).encode(table, vocabulary, ThreadPool(1))

    def encode_columns(
        self, table: Table, columns: list[int], chosen: Any, vocabulary: Vocabulary
    ) -> Rows:
        fields = self.fields_of(columns, vocabulary).tolist()
        table = table.only(source for at in fields for source in self.fields[at].sources)
        return self._encode_fields(table if chosen is None else table[chosen], fields, vocabulary)

    def encode_request(
        self, context: Any, candidates: Any, names: list[str], vocabulary: Vocabulary
    ) -> tuple[Rows, Rows]:
        record = read_context(context)
        table = read_candidates(candidates)
        if both := sorted(record.keys() & set(table.names)):
            raise ValueError(f"The context and the candidates both have {both}.")
        columns = [*([cell] for cell in record.values()), *table.columns]
        together = Table([*record, *table.names], columns, 1, named=True)
        columns = align(together, names, allow_extra=True).columns
        shared_fields = []
        candidate_fields = []
        for at, field in enumerate(self.fields):
            in_context = [names[source] in record for source in field.sources]
            if all(in_context):
                shared_fields.append(at)
            elif not any(in_context) or isinstance(field, Match):
                candidate_fields.append(at)
            else:
                raise ValueError(f"The one-hot columns {field.name} must all be on one side.")
        one_row = Table(names, columns, 1, named=True)
        all_rows = Table(names, list(columns), table.n_rows, named=True)
        for source in self._matched_columns:
            if names[source] in record:
                all_rows.columns[source] = RepeatedCell(record[names[source]], table.n_rows)
        shared = self._encode_fields(one_row, shared_fields, vocabulary)
        return shared, self._encode_fields(all_rows, candidate_fields, vocabulary)

    @cached_property
    def matches(self) -> dict[int, list[int]]:
        """The fields of the ids and of the list, for the field of each match."""
        return {
            at: [self._field_of_column[source] for source in field.sources]
            for at, field in enumerate(self.fields)
            if isinstance(field, Match)
        }

    @cached_property
    def _matched_columns(self) -> set[int]:
        return {source for at in self.matches for source in self.fields[at].sources}

    @cached_property
    def _field_of_column(self) -> dict[int, int]:
        return {
            source: at
            for at, field in enumerate(self.fields)
            if not isinstance(field, Match)
            for source in field.sources
        }

    def fields_of(self, columns: list[int], vocabulary: Vocabulary) -> np.ndarray:
        wanted = set(columns)
        has_first = [field.sources[0] in wanted for field in self.fields]
        return np.setdiff1d(np.flatnonzero(has_first), np.array(list(self.matches), np.intp))

    def locate_fields(self, names: list[str], columns: Any, parameter: str) -> list[int]:
        owners = self._field_of_column
        return list(dict.fromkeys(owners[at] for at in locate(names, columns, parameter)))

    def scales(self, vocabulary: Vocabulary) -> np.ndarray | None:
        scaled = [field for field in self.fields if field.scaled]
        if not scaled:
            return None
        scales = np.ones(len(vocabulary))
        for field in scaled:
            field.fill_scales(vocabulary, scales)
        return scales

    def output_columns(self, vocabulary: Vocabulary, width: int) -> tuple[np.ndarray | None, int]:
        return None, len(vocabulary)

    def describe_inputs(self, *_: Any) -> None:
        """No column of a table passes through to the output."""

    def to_document(self) -> dict[str, Any]:
        return {"input": "frame", "fields": [field.to_document() for field in self.fields]}

    @classmethod
    def from_document(cls, document: dict[str, Any], n_columns: int, n_features: int) -> Self:
        fields: list[Field] = []
        by_column: dict[int, Field] = {}
        for stored in document["fields"]:
            if stored["kind"] == "match":  # it follows the fields of its columns
                ids, items = stored["columns"]
                require(by_column[ids].sources == [ids], "match")
                fields.append(Match.from_document(stored, lists=by_column[items]))
            else:
                fields.append(CLASSES[stored["kind"]].from_document(stored))
                require(by_column.keys().isdisjoint(fields[-1].sources), "columns of the fields")
                by_column |= dict.fromkeys(fields[-1].sources, fields[-1])
        require(sorted(by_column) == list(range(n_columns)) and fields, "columns of the fields")
        for at, field in enumerate(fields):
            if field.id_field is not None:
                require(type(field.id_field) is int and 0 <= field.id_field < len(fields), "list")
            reserved = field.reserved_features()
            require(all(0 <= feature < n_features for feature in reserved), "reserved features")
            require(field.group == at or (field.shared_as and 0 <= field.group < at), "groups")
        return cls(fields)


def _total(by_field: list[Counts], n_rows: int) -> Counts:
    """Put the fields' counts together, adding up those of fields that share a group."""
    alike: dict[tuple[int, int], list[ValueCounts]] = {}
    for counts in by_field:
        for place, values in enumerate(counts.values):
            alike.setdefault((values.group, place), []).append(values)
    merged = [parts[0] if len(parts) == 1 else merge_values(parts) for parts in alike.values()]
    return Counts(merged, n_rows, sum(counts.n_texts for counts in by_field))


def _counted(field: Field, cells: KeyedCells, counts: ValueCounts) -> CountedColumn:
    keys = cells.keys if field.curve else None
    levels = counts.keys if field.keeps_ids else None
    return CountedColumn(keys, levels, counts.codes)


def _label_knots(fields: list[Field], vocabulary: Vocabulary) -> None:
    for field in fields:
        vocabulary.labels[field.curve.features[: len(field.curve.knots)]] = field.knot_labels()


def _has_outgrown(field: Field, table: Table, vocabulary: Vocabulary) -> bool:
    """Tell whether a column that had few values, or none, now brings a new sort."""
    if not field.undecided or field.curve:
        return False
    cells = field.read(table)
    keys = cells.keys[cells.present]
    n_unseen = len(np.unique(keys[vocabulary.find(field.group, keys) == NOT_FOUND]))
    was_constant = n_unseen > 0 and vocabulary.n_levels(field.group) <= 1
    return was_constant or n_unseen > thresholds.OUTGROWN_VALUES


def _planned_again(
    field: Field,
    table: Table,
    target: TargetSample | None,
    vocabulary: Vocabulary,
    settings: Settings,
) -> Field:
    source = field.sources[0]
    fresh = plan_field(field.name, source, table.columns[source], target, settings, streaming=True)
    if fresh.kind == "bins" and vocabulary.n_levels(field.group) > 1:
        fresh = replace(fresh, kind="both")  # so that the ids keep what they learned
    return replace(fresh, group=field.group, unknown=field.unknown)
