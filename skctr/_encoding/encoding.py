"""The fitted engine that turns raw input into rows of features."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from .._kernels.keys import distinct
from .._kernels.rows import Rows
from .columns import QUANTITIES
from .vocabulary import RESERVED, Census

N_PRIOR_GROUPS = 2


@dataclass(frozen=True)
class FeatureSpace:
    n_features: int
    n_fields: int
    n_plain_fields: int
    inferred: bool
    fields: np.ndarray
    prior_groups: np.ndarray
    unknowns: np.ndarray
    unknown_groups: np.ndarray
    scales: np.ndarray | None
    counts: np.ndarray
    is_level: np.ndarray
    names: list[str]
    kinds: list[str]
    crosses: list[list[int]]
    _n_knots: list[int]

    def quantile_inputs(self, field: int) -> tuple[np.ndarray, np.ndarray]:
        n_knots = self._n_knots[field]
        return self.unknowns[field] + 1 + np.arange(n_knots), np.linspace(1, 0, n_knots)[::-1] - 0.5


class Counts(NamedTuple):
    censuses: list[Census]
    n_rows: float
    n_texts: float


def merge_counts(parts: list[Counts], last: bool) -> Counts:
    """Add up counts. The last merge keeps only the total of the rare values."""
    merged = []
    for censuses in zip(*(part.censuses for part in parts), strict=True):
        columns = ((c.keys, c.counts, c.fields, c.labels(slice(None))) for c in censuses)
        keys, counts, fields, labels = map(np.concatenate, zip(*columns, strict=True))
        codes, examples = distinct(keys)
        counts, first = np.bincount(codes, counts), censuses[0]
        kept = counts >= first.min_count * last
        examples = examples[kept]
        spell, n_rare = labels[examples].__getitem__, float(counts[~kept].sum())
        own = keys[examples], counts[kept], fields[examples]
        merged.append(Census(first.group, *own, spell, first.min_count, n_rare))
    return Counts(merged, sum(p.n_rows for p in parts), sum(p.n_texts for p in parts))


def _visible(y: Any, n_classes: int, rows: np.ndarray | None) -> Any:
    if y is None:
        return None
    y = np.asarray(y == 0 if n_classes > 2 else y, float)
    if rows is None:
        return y
    shown = np.full(len(y), y[rows].mean())
    shown[rows] = y[rows]
    return shown


class Encoding:
    def __init__(self, engine: Any) -> None:
        self.engine = engine

    @classmethod
    def plan(
        cls, params, X, y=None, *, n_classes=0, rows=None, streaming=False, share_text=False
    ) -> Self:
        from .encoder import FieldEncoder

        engine = FieldEncoder(**params)
        engine._plan(X, _visible(y, n_classes, rows), streaming, share_text)
        return cls(engine)

    def conform(self, X, owner="FieldEncoder"):
        return self.engine._conform(X, owner)

    def update(
        self, X, y=None, *, n_classes=0, rows=None, streaming=False, fields=None, n_threads=1
    ):
        if fields is not None:
            self.engine.fields = fields
        return self.engine._learn(X, _visible(y, n_classes, rows), streaming)

    def encode(self, X, *, crosses=True, n_threads=1) -> Rows:
        rows = self.engine._encode_fields(self.conform(X))
        return self.add_crosses(rows) if crosses else rows

    def add_crosses(self, rows: Rows) -> Rows:
        return self.engine._with_crosses(rows)

    def encode_columns(self, X, columns, chosen=None) -> Rows:
        return self.engine._encode_columns(X, columns, chosen)

    def encode_request(self, context, candidates) -> tuple[Rows, Rows]:
        from .request import encode_request

        return encode_request(self.engine, context, candidates)

    def count(self, X) -> Counts:
        """Count the values of the fields or, once there are crosses, of those."""
        engine, X = copy.deepcopy(self.engine), self.conform(X)
        before = getattr(engine._layout, "n_texts", 0.0)
        found = (
            engine._cross_censuses(engine._encode_fields(X))
            if engine._crosses
            else engine._censuses(X)
        )
        spelled = [c._replace(labels=c.labels(np.arange(len(c.keys))).__getitem__) for c in found]
        n_texts = getattr(engine._layout, "n_texts", 0.0) - before
        return Counts(spelled, 0 if engine._crosses else X.shape[0], n_texts)

    def admit(self, counts: Counts, streaming=False, fields=None) -> np.ndarray:
        engine = self.engine
        if hasattr(engine._layout, "n_rows"):
            engine._layout.n_rows += counts.n_rows
            engine._layout.n_texts += counts.n_texts
        return engine._admit(counts.censuses, streaming)

    def plan_crosses(self, X, y, n_classes=0) -> None:
        if self.engine.crosses and not self.engine._crosses:
            self.engine._plan_crosses(self.encode(X), _visible(y, n_classes, None))

    def transaction(self):
        return self.engine._all_or_nothing()

    def forget(self, kept: float) -> None:
        self.engine._vocabulary.counts *= kept

    def by_output(self, by_feature: np.ndarray) -> np.ndarray:
        return self.engine._by_output(by_feature)

    def locate_fields(self, columns, parameter) -> list[int]:
        return self.engine._locate_fields(columns, parameter)

    def fields_of(self, column_positions) -> np.ndarray:
        return self.engine._fields_of(column_positions)

    def spell(self, features) -> list[str]:
        return self.engine._vocabulary.spell(features)

    @property
    def n_columns(self) -> int:
        return self.engine.n_features_in_

    @property
    def column_names(self) -> list[str]:
        return self.engine._names

    @property
    def named(self) -> bool:
        return self.engine._named

    @property
    def space(self) -> FeatureSpace:
        engine = self.engine
        vocabulary, fields = engine._vocabulary, engine._all_fields()
        return FeatureSpace(
            len(vocabulary),
            len(fields),
            len(fields) - len(engine._crosses),
            getattr(engine._layout, "inferred", False),
            vocabulary.fields,
            engine._families(),
            *engine._unknowns(),
            engine._scales(),
            vocabulary.counts,
            ~(vocabulary.keys >= RESERVED),
            [field.name for field in fields],
            [field.kind for field in fields],
            [cross.sources for cross in engine._crosses],
            [field.n_reserved * (field.kind in QUANTITIES) for field in fields],
        )
