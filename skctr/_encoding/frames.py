"""Encode a table: one field a column."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._input.cells import Cells
from .._input.table import Table, align, locate, read, read_candidates, read_context
from .._kernels.encoding.keys import NOT_FOUND
from .._kernels.rows import Rows
from .._schema import thresholds
from .._schema.numbers import Target
from .._schema.one_hot import one_hot_runs
from .._schema.settings import Settings
from .._support.threads import ThreadPool
from .._support.validation import require
from .blocks import BlockEncoder, Singles, spread, without_entries
from .checks import check_spelling, warn_of_float32_ids
from .counts import Counts, ValueCounts, merge_values
from .kinds import CLASSES, Field, Ids, OneHot, Text
from .planning import Planner
from .vocabulary import Reservations, Vocabulary

_MOST_ENCODERS = 32  # that are kept, one for each set of fields that has been asked for


@dataclass(frozen=True, eq=False)
class FrameLayout:
    fields: list[Field]
    inferred = False

    @classmethod
    def plan(
        cls,
        table: Table,
        target: Target | None,
        vocabulary: Vocabulary,
        settings: Settings,
        kinds: Mapping[Any, str],
        threads: ThreadPool,
        *,
        streaming: bool,
        share_text: bool,
    ) -> Self:
        """Choose the fields, and add their reserved features to the vocabulary."""
        stated = dict(zip(locate(table.names, list(kinds), "kinds"), kinds.values(), strict=True))

        def plan_run(run: list[int]) -> Field:
            name, request = table.names[run[0]], stated.get(run[0], "")
            if len(run) > 1 or request == "one-hot":
                name = f"{name}..{table.names[run[-1]]}" if len(run) > 1 else name
                reason = "asked for in kinds=" if request else "0/1 columns that exclude each other"
                return OneHot(name=name, kind="one-hot", sources=run, reason=reason)
            column = table.columns[run[0]]
            planner = Planner(name, run[0], column, target, settings, streaming, share_text)
            field = planner.plan(request)
            warn_of_float32_ids(field, column)
            return field

        fields, reservations = [], Reservations(vocabulary)
        owners: dict[Any, Field] = {}
        for at, field in enumerate(
            spread(threads, plan_run, one_hot_runs(table, stated, streaming))
        ):
            if share_text and (owner := owners.get(field.shared_as)):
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

    def count(self, table: Table, vocabulary: Vocabulary, settings: Settings) -> Counts:
        fields = [field for field in self.fields if field.counted]
        return _total([_count(f, f.read(table), settings) for f in fields], table.n_rows)

    def learn(
        self,
        table: Table,
        target: Target | None,
        vocabulary: Vocabulary,
        settings: Settings,
        threads: ThreadPool,
    ) -> tuple[Self, Counts, dict[int, Any]]:
        """Return the layout that suits the rows so far, their counts, and the columns as read."""
        later, kept = vocabulary.n_rows > 0, {}

        def learn_field(field: Field) -> tuple[Field, Counts]:
            if (
                field.undecided
                and later
                and not field.curve
                and _has_outgrown(field, table, vocabulary)
            ):
                column = table.columns[field.sources[0]]
                fresh = Planner(field.name, field.sources[0], column, target, settings, True).plan()
                if fresh.kind == "bins" and vocabulary.n_levels(field.group) > 1:
                    fresh = replace(fresh, kind="both")  # so that the ids keep what they learned
                field = replace(fresh, group=field.group, unknown=field.unknown)
            if not field.counted:
                return field, Counts([])
            cells = field.read(table)
            if later and isinstance(field, Ids) and table.n_rows >= thresholds.FEW_VALUES:
                check_spelling(field, cells, vocabulary)
            if later or field.curve.moving or cells.offsets is not None:
                field = field.adapted(cells, target is None or target.bounded)
            counts = _count(field, cells, settings)
            kept[field.sources[0]] = (
                cells if field.multi_valued else _singles(field, cells, counts.values[0])
            )
            return field, counts

        fields, counts = map(list, zip(*spread(threads, learn_field, self.fields), strict=True))
        changed, reservations = (
            [at for at, f in enumerate(fields) if f is not self.fields[at]],
            Reservations(vocabulary),
        )
        for at in changed:
            fields[at] = fields[at].with_features(reservations)
        if changed:
            reservations.commit()
            _label_knots([fields[at] for at in changed], vocabulary)
        return type(self)(fields) if changed else self, _total(counts, table.n_rows), kept

    @cached_property
    def _encoders(self) -> dict[Any, BlockEncoder]:
        return {}

    def _encoder(self, chosen: tuple[int, ...] | None) -> BlockEncoder:
        if (encoder := self._encoders.get(chosen)) is None:
            encoder = BlockEncoder(
                self.fields if chosen is None else [self.fields[at] for at in chosen]
            )
            if len(self._encoders) < _MOST_ENCODERS:
                self._encoders[chosen] = encoder
        return encoder

    def encode(
        self, table: Table, vocabulary: Vocabulary, threads: ThreadPool, kept: Any = None
    ) -> Rows:
        return self._encoder(None).encode(table, vocabulary, threads, kept or {})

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
        return self._encoder(tuple(chosen)).encode(table, vocabulary, ThreadPool(1), {})

    def encode_columns(
        self, table: Table, columns: list[int], chosen: Any, vocabulary: Vocabulary
    ) -> Rows:
        fields = self.fields_of(columns, vocabulary).tolist()
        table = table.only(source for at in fields for source in self.fields[at].sources)
        return self._encode_fields(table if chosen is None else table[chosen], fields, vocabulary)

    def encode_request(
        self, context: Any, candidates: Any, names: list[str], vocabulary: Vocabulary
    ) -> tuple[Rows, Rows]:
        record, table = read_context(context), read_candidates(candidates)
        if both := sorted(record.keys() & set(table.names)):
            raise ValueError(f"The context and the candidates both have {both}.")
        columns = [*([cell] for cell in record.values()), *table.columns]
        columns = align(
            Table([*record, *table.names], columns, 1, True), names, allow_extra=True
        ).columns
        sides: tuple[list[int], list[int]] = [], []
        for at, field in enumerate(self.fields):
            if len(field.sources) > 1 and len({names[at] in record for at in field.sources}) > 1:
                raise ValueError(f"The one-hot columns {field.name} must all be on one side.")
            sides[names[field.sources[0]] not in record].append(at)
        shared = self._encode_fields(Table(names, columns, 1, True), sides[0], vocabulary)
        return shared, self._encode_fields(
            Table(names, columns, table.n_rows, True), sides[1], vocabulary
        )

    def fields_of(self, columns: list[int], vocabulary: Vocabulary) -> np.ndarray:
        wanted = set(columns)
        return np.flatnonzero([field.sources[0] in wanted for field in self.fields])

    def locate_fields(self, names: list[str], columns: Any, parameter: str) -> list[int]:
        owners = {source: at for at, field in enumerate(self.fields) for source in field.sources}
        return list(dict.fromkeys(owners[at] for at in locate(names, columns, parameter)))

    def scales(self, vocabulary: Vocabulary) -> np.ndarray | None:
        if not (scaled := [field for field in self.fields if field.scaled]):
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
        fields = [CLASSES[own["kind"]].from_document(own) for own in document["fields"]]
        sources = [source for field in fields for source in field.sources]
        require(sorted(sources) == list(range(n_columns)) and fields, "columns of the fields")
        for at, field in enumerate(fields):
            require(
                all(0 <= own < n_features for own in field.reserved_features()), "reserved features"
            )
            require(field.group == at or (field.shared_as and 0 <= field.group < at), "groups")
        return cls(fields)


def _count(field: Field, cells: Cells, settings: Settings) -> Counts:
    n_texts = len(np.unique(cells.keys)) if isinstance(field, Text) else 0
    return Counts(field.count(cells, settings.min_count), n_texts=n_texts)


def _total(by_field: list[Counts], n_rows: int) -> Counts:
    """Put the fields' counts together, adding up those of fields that share a group."""
    alike: dict[tuple[int, int], list[ValueCounts]] = {}
    for counts in by_field:
        for place, values in enumerate(counts.values):
            alike.setdefault((values.group, place), []).append(values)
    merged = [parts[0] if len(parts) == 1 else merge_values(parts) for parts in alike.values()]
    return Counts(merged, n_rows, sum(counts.n_texts for counts in by_field))


def _singles(field: Field, cells: Cells, counts: ValueCounts) -> Singles:
    return Singles(
        cells.keys if field.curve else None, counts.keys if field.keeps_ids else None, counts.codes
    )


def _label_knots(fields: list[Field], vocabulary: Vocabulary) -> None:
    for field in fields:
        vocabulary.labels[field.curve.features[: len(field.curve.knots)]] = field.knot_labels()


def _has_outgrown(field: Field, table: Table, vocabulary: Vocabulary) -> bool:
    """Tell whether a column that had few values, or none, now brings a new sort."""
    cells = field.read(table)
    keys = cells.keys[cells.present]
    n_unseen = len(np.unique(keys[vocabulary.find(field.group, keys) == NOT_FOUND]))
    return n_unseen > thresholds.OUTGROWN_VALUES or (
        n_unseen > 0 and vocabulary.n_levels(field.group) <= 1
    )
