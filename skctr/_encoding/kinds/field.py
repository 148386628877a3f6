"""What every kind of column provides."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ..._input.columns import error_context, is_float32, read_cells
from ..._input.keys import KeyedCells
from ..._input.table import Table
from ..._input.zones import find_zone
from ..._kernels.encoding.assembly import scale_lists
from ..._kernels.encoding.keys import NOT_FOUND
from ..._kernels.rows import Rows, take
from ..._onnx.graph import Graph, GraphEntries
from ..._schema import thresholds
from ..._schema.precision import beyond_float32, looks_rounded
from ..._schema.rules import RULES
from ..._support.validation import require
from ..counts import ValueCounts
from ..curve import NO_CURVE, NO_FEATURE, Curve
from ..graph_steps import Feed
from ..lists import sum_repeats
from ..space import KNOT, LINE, Description
from ..vocabulary import Reservations, Vocabulary

LARGEST_VALUE = 1e18  # of an entry, so that its square fits a float32

Columns = tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Field:
    """How one field is read. A field never changes: a stream replaces it."""

    name: str
    kind: str
    sources: list[int]  # the positions of its columns
    reason: str = ""  # why it is read in this way
    rules: tuple[str, ...] = ()  # names in `RULES`, which are applied to its cells in turn
    group: int = 0  # where its keys are looked up: its own number, or that of a field it shares
    unknown: int = NO_FEATURE  # the feature of rare and unseen values
    curve: Curve = NO_CURVE
    undecided: bool = False  # it has shown so few values that a stream may yet change its kind
    zone: str | None = None  # on whose clock it reads the times that carry a zone
    id_field: int | None = None  # of a ranker's list: the other side's field whose ids it holds
    needs_float64: bool = False  # training had ids that float32 cannot hold

    multi_valued: ClassVar[bool] = True

    @cached_property
    def columns(self) -> Columns:
        """Its sources, as a key that tells it from the other fields and survives its changes."""
        return tuple(self.sources)

    def read(self, table: Table) -> KeyedCells:
        cells = self.cells(table)
        with error_context(self.name):
            return self.parse(cells)

    def cells(self, table: Table) -> KeyedCells:
        """Return its column's cells after its rules, and before they are parsed."""
        with error_context(self.name):
            column = table.columns[self.sources[0]]
            cells = self.typed(read_cells(column))
            if self.needs_float64:
                self._warn_of_rounding(column, cells.keys)
            for rule in self.rules:
                cells = RULES[rule](cells)
            return cells

    def typed(self, cells: KeyedCells) -> KeyedCells:
        """Give the cells the keys that the rules start from."""
        return cells.in_zone(self.zone) if self.zone else cells

    def _warn_of_rounding(self, column: Any, keys: np.ndarray) -> None:
        keys = keys[: thresholds.SPELLING_ROWS]
        if not looks_rounded(keys):
            return
        large, _ = beyond_float32(keys)
        if is_float32(column) or len(large) >= thresholds.ROUNDED_VALUES:
            warnings.warn(
                f"Column {self.name!r} has passed through float32, which cannot hold the exact "
                "values that it had in fit. Keep it as integers, float64 or text.",
                stacklevel=2,
            )

    def parse(self, cells: KeyedCells) -> KeyedCells:
        """Turn a column's cells into what the field counts and encodes."""
        return cells

    def count(self, cells: KeyedCells, min_count: int) -> list[ValueCounts]:
        """Count the values that can earn a feature."""
        return []

    def encode(self, cells: KeyedCells, vocabulary: Vocabulary) -> Rows:
        """Encode the field alone. A single-valued field's values go through `AssemblyPlan`."""
        raise NotImplementedError

    def adapted(self, cells: KeyedCells, bounded: bool) -> Self:
        """Return the field as it should be after a further chunk of a stream."""
        return self

    def with_features(self, reservations: Reservations) -> Self:
        """Return the field with the reserved features that it still lacks."""
        unknown = self.unknown
        if unknown == NO_FEATURE:
            unknown = int(reservations.take(self.group, [""], unknown=True)[0])
        label = "<value>" if self.kind == "raw" else "<line>"
        curve = self.curve.with_features(self.group, reservations, label)
        return replace(self, unknown=unknown, curve=curve)

    def knot_labels(self) -> list[str]:
        return [f"~{knot:.6g}" for knot in self.curve.knots]

    def reserved_features(self) -> list[int]:
        """Return the features that the field uses without looking them up."""
        line = [self.curve.line_feature] if self.curve.line.slope else []
        return [self.unknown, *line, *self.curve.features.tolist()]

    def describe(self, described: Description) -> None:
        """Fill in the parts and numbers of the features that are not plain ids."""
        curve = self.curve
        if curve:
            spares = np.full(len(curve.features) - len(curve.knots), np.nan)
            described.mark(curve.features, KNOT, np.append(curve.knots, spares))
        if curve.line.slope:
            described.mark(curve.line_feature, LINE)

    def fill_scales(self, vocabulary: Vocabulary, scales: np.ndarray) -> None:
        """Fill in what the user's values are multiplied by, for the features that carry them."""

    def numbers(self, cells: KeyedCells) -> np.ndarray | None:
        """Return the numbers that the cells stand for, with NaN for none, if they are numbers."""
        return None

    @property
    def summary(self) -> str:
        """Say why it is read in this way, with anything that the fit has found out."""
        return self.reason

    @property
    def counted(self) -> bool:
        """Tell whether its features depend on which values occur."""
        return True

    @property
    def keeps_ids(self) -> bool:
        """Tell whether a number is an id too."""
        return True

    @property
    def scaled(self) -> bool:
        return False

    @property
    def plain_types(self) -> tuple[type, ...]:
        """Return the types of cell that need no parsing, as their key is all that matters."""
        return ()

    @property
    def shared_as(self) -> Any:
        """Return what two fields of a two-tower model must agree on to share features, or None."""
        return None

    def to_graph(
        self, graph: Graph, vocabulary: Vocabulary, names: list[str]
    ) -> list[GraphEntries]:
        """Declare the field's inputs in an ONNX graph, and encode them. `names` are X's."""
        raise ValueError(f"it is read as {self.kind}, which ONNX has no operators for")

    @property
    def units(self) -> str:
        """Say, for the description of a graph's input, what number a written time stands for."""
        if "clock" in self.rules:
            return " A time of day is its hours, so 13:30 is 13.5."
        if "duration" in self.rules or "stopwatch" in self.rules:
            return " A duration is its seconds."
        if "loose" in self.rules:
            return " Write it in lower case, and a number without leading zeros."
        return ""

    def feed(self, table: Table) -> Feed:
        """Return the inputs that `to_graph` declares."""
        return {self.name: self.read(table).keys}

    def to_document(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "kind": self.kind,
            "columns": self.sources,
            "reason": self.reason,
            "rules": list(self.rules),
            "group": self.group,
            "unknown": self.unknown,
            "curve": self.curve.to_document() if self.curve else None,
            "undecided": self.undecided,
            "zone": self.zone,
            "needs_float64": self.needs_float64,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any], **attributes: Any) -> Self:
        """Build a field. A subclass passes its further attributes by name."""
        sources = list(document["columns"])
        curve = document["curve"]
        require(
            set(map(type, [*sources, document["group"], document["unknown"]])) == {int}, "field"
        )
        require(sources and set(document["rules"]) <= RULES.keys(), "field")
        zone = document.get("zone")
        require(zone is None or (isinstance(zone, str) and find_zone(zone)), "time zone")
        return cls(
            name=str(document["name"]),
            kind=document["kind"],
            sources=sources,
            reason=str(document["reason"]),
            rules=tuple(document["rules"]),
            group=document["group"],
            unknown=document["unknown"],
            curve=NO_CURVE if curve is None else Curve.from_document(curve),
            undecided=bool(document["undecided"]),
            zone=zone,
            needs_float64=bool(document.get("needs_float64")),
            **attributes,
        )


def encode_lists(
    field: Field,
    cells: KeyedCells,
    vocabulary: Vocabulary,
    scale: float = 1.0,
    shares: np.ndarray | None = None,
) -> Rows:
    """Sum repeated items, and scale each list so that without weights it has length 1.

    `shares` says how much each item counts, if not 1.
    """
    assert cells.offsets is not None
    features = vocabulary.find(field.group, cells.keys)
    features[features == NOT_FOUND] = field.unknown
    weights = cells.weights
    if weights is not None:
        weights = np.nan_to_num(weights * scale, nan=1.0).clip(-LARGEST_VALUE, LARGEST_VALUE)
    offsets, features, counts, sums = sum_repeats(cells.offsets, features, weights, shares)
    values = np.empty(len(features), np.float32)
    are_ones = scale_lists(offsets, counts, sums, values)
    rows = Rows(offsets, features, None if are_ones else values, vocabulary.fields)
    return rows if cells.picks is None else picked(rows, cells.picks)


def picked(rows: Rows, picks: np.ndarray) -> Rows:
    """Return a row for each cell, from those of the distinct cells."""
    return rows if rows.n_rows == len(picks) == 1 else take(rows, picks)
