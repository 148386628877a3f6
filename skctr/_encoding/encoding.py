"""The fitted engine that turns raw input into rows of features. Other packages use only this."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .. import _constants as constants
from .._input.table import Table, align, read
from .._kernels.rows import Rows, join
from .._onnx.graph import Entries, Graph, GraphRows
from .._schema.numbers import Target, read_target
from .._schema.settings import MOST_FEATURES, Settings
from .._support.threads import ThreadPool
from .._support.validation import require
from .checks import warn_of_empty_fields
from .counts import Counts, count_values, merge_counts
from .crosses import SAMPLE, all_cross_cells, choose_crosses, cross_cells, encode_cross
from .frames import FrameLayout
from .graphs import Feed, cross_entries
from .matrices import MatrixLayout
from .space import N_PRIOR_GROUPS, FeatureSpace
from .vocabulary import Vocabulary

__all__ = ["N_PRIOR_GROUPS", "Counts", "Encoding", "FeatureSpace", "merge_counts"]

WIDEST_OUTPUT = 2**28
_LAYOUTS: dict[str, Any] = {"frame": FrameLayout, "matrix": MatrixLayout}


@dataclass(eq=False)
class Encoding:
    settings: Settings
    n_columns: int
    column_names: list[str]  # empty after a sparse fit
    named: bool  # the names are the user's
    layout: FrameLayout | MatrixLayout  # all that differs between tables and sparse matrices
    vocabulary: Vocabulary
    crosses: list[list[int]] = field(default_factory=list)  # the member fields of each

    @classmethod
    def plan(
        cls,
        params: Mapping[str, Any],
        X: Any,
        y: Any = None,
        *,
        n_classes: int = 0,
        rows: np.ndarray | None = None,
        streaming: bool = False,
        share_text: bool = False,
        n_threads: int = 1,
    ) -> Self:
        """Decide how to read each column, looking only at `y[rows]`. No value is counted yet."""
        settings, X, vocabulary = Settings.from_params(params), read(X), Vocabulary()
        if not isinstance(X, Table):
            return cls(settings, X.shape[1], [], False, MatrixLayout(params["fields"]), vocabulary)
        layout: FrameLayout | MatrixLayout = MatrixLayout(params["fields"])
        if params["fields"] is None:
            target, kinds = read_target(y, X.n_rows, n_classes, rows), params["kinds"] or {}
            with ThreadPool(n_threads) as threads:
                layout = FrameLayout.plan(
                    X,
                    target,
                    vocabulary,
                    settings,
                    kinds,
                    threads,
                    streaming=streaming,
                    share_text=share_text,
                )
        return cls(settings, X.shape[1], X.names, X.named, layout, vocabulary)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "space"}

    @cached_property
    def space(self) -> FeatureSpace:
        return FeatureSpace(self.layout, copy.copy(self.vocabulary), self.crosses)

    def conform(self, X: Any, owner: str = "FieldEncoder") -> Any:
        """Return `X` in the form and column order of fit, without any columns that fit lacked."""
        X = read(X, allow_empty=True)
        if self.named and isinstance(X, Table) and X.named:
            return self.layout.conform(align(X, self.column_names, allow_extra=True))
        if X.shape[1] != self.n_columns:
            counts = f"X has {X.shape[1]} features, but {owner} is expecting {self.n_columns}"
            raise ValueError(f"{counts} features as input.")
        # After a fit with fields=, a sparse matrix is what conforming a frame has made.
        if not self.named or not (isinstance(X, Table) or isinstance(self.layout, FrameLayout)):
            return self.layout.conform(X)
        if not all(map(str.isdigit, self.column_names)):  # as pandas numbers an array's columns
            warnings.warn(
                f"X does not have valid feature names, but {owner} was fitted with feature names. "
                "Its columns are matched by position.",
                stacklevel=2,
            )
        X = self.layout.conform(X)
        # With names, it does not warn again on its way through the model.
        return replace(X, names=self.column_names, named=True) if isinstance(X, Table) else X

    def _conform_to_learn(self, X: Any) -> Any:
        X = self.conform(X)
        if not X.shape[0]:
            raise ValueError("X needs a row to learn from.")
        return X

    def encode(self, X: Any, *, crosses: bool = True, n_threads: int = 1) -> Rows:
        rows = self._encode_plain(self.conform(X), n_threads)
        return self.add_crosses(rows) if crosses else rows

    def _encode_plain(self, X: Any, n_threads: int) -> Rows:
        with ThreadPool(n_threads if X.shape[0] > 1 else 1) as threads:
            return self.layout.encode(X, self.vocabulary, threads)

    def map(
        self, function: Callable[[Rows, int], np.ndarray], X: Any, n_threads: int
    ) -> np.ndarray:
        """Return `function(rows, n_threads)` for conformed input, encoded without its crosses.

        It may be called on blocks of the rows, so the last axis of its result must be by row.
        """
        if X.shape[0] <= 1 or not isinstance(self.layout, FrameLayout):
            return function(self._encode_plain(X, n_threads), n_threads)
        return np.concatenate(self.layout.map(function, X, self.vocabulary, n_threads), axis=-1)

    def add_crosses(self, rows: Rows) -> Rows:
        if not self.crosses or not rows.n_rows:
            return rows
        cells = all_cross_cells(rows, self.space, self.vocabulary)
        return join([rows, *(encode_cross(at, own, self.vocabulary) for at, own in cells)])

    def cross_features(self, field: int, members: np.ndarray) -> np.ndarray:
        """Return a cross's feature, or `NOT_FOUND`, for each column of its members' features."""
        offsets, fields = np.arange(members.shape[1] + 1), self.vocabulary.fields
        rows = [Rows(offsets, features, None, fields) for features in members]
        return self.vocabulary.find(field, cross_cells("", rows, self.vocabulary).keys)

    def encode_columns(self, X: Any, columns: list[int], chosen: np.ndarray | None = None) -> Rows:
        """Encode only some columns of conformed input, and perhaps only the chosen rows."""
        return self.layout.encode_columns(X, columns, chosen, self.vocabulary)

    def encode_request(self, context: Any, candidates: Any) -> tuple[Rows, Rows]:
        """Return the one row that the candidates share, and a row of its own for each."""
        return self.layout.encode_request(context, candidates, self.column_names, self.vocabulary)

    def numbers(self, X: Any, field: int) -> np.ndarray | None:
        """Return a quantity's numbers, a time's seconds or a matrix of vectors. Gaps are NaN."""
        own = self.layout.fields[field]
        return own.numbers(own.read(X)) if own.sources else None

    def update(
        self,
        X: Any,
        y: Any = None,
        *,
        n_classes: int = 0,
        rows: np.ndarray | None = None,
        streaming: bool = False,
        fields: Any = None,
        n_threads: int = 1,
    ) -> tuple[Rows, np.ndarray]:
        """Count the values, admit the frequent ones, and return the rows and the new features."""
        X = self._conform_to_learn(X)
        n_before = self.vocabulary.n_rows
        target = read_target(y, X.shape[0], n_classes, rows) if self._needs_target else None
        with ThreadPool(n_threads) as threads:
            admitted, kept = self._learn(X, target, streaming, fields, threads)
            encoded = self.layout.encode(X, self.vocabulary, threads, kept)
        # A first chunk can be too small to choose crosses from.
        if not n_before or (n_before < SAMPLE and X.shape[0] >= constants.SETTLED_ROWS):
            self._plan_crosses(encoded, target)
        if not self.crosses:
            return encoded, admitted
        crossed = self.admit(self._count_crosses(encoded), streaming, pinned=encoded.features)
        encoded = encoded._replace(fields=self.vocabulary.fields)
        return self.add_crosses(encoded), np.append(admitted, crossed)

    def learn(
        self,
        X: Any,
        y: Any = None,
        *,
        n_classes: int = 0,
        rows: np.ndarray | None = None,
        streaming: bool = False,
        fields: Any = None,
        n_threads: int = 1,
    ) -> np.ndarray:
        """Do what `update` does for the plain fields, without encoding the rows."""
        X = self._conform_to_learn(X)
        target = read_target(y, X.shape[0], n_classes, rows) if self._needs_target else None
        with ThreadPool(n_threads) as threads:
            return self._learn(X, target, streaming, fields, threads)[0]

    @property
    def _needs_target(self) -> bool:
        changing = any(own.undecided or own.curve.moving for own in self.layout.fields)
        return changing or (self.settings.crosses == "auto" and not self.crosses)

    def _learn(
        self, X: Any, target: Target | None, streaming: bool, fields: Any, threads: ThreadPool
    ) -> tuple[np.ndarray, dict[int, Any]]:
        layout, n_features = self.layout, len(self.vocabulary)
        layout = layout if fields is None else layout.with_stated_fields(fields)
        self.layout, counts, kept = layout.learn(X, target, self.vocabulary, self.settings, threads)
        reserved = np.arange(n_features, len(self.vocabulary))
        return np.append(reserved, self.admit(counts, streaming)), kept

    def count(self, X: Any) -> Counts:
        """Count the values of the plain fields or, once there are crosses, of those."""
        if self.crosses:
            counts = self._count_crosses(self.encode(X, crosses=False))
        else:
            counts = self.layout.count(self.conform(X), self.vocabulary, self.settings)
        return counts._replace(values=[own.spelled() for own in counts.values])

    def _count_crosses(self, rows: Rows) -> Counts:
        cells = all_cross_cells(rows, self.space, self.vocabulary)
        return Counts([count_values(at, own, self.settings.min_count) for at, own in cells])

    def admit(
        self, counts: Counts, streaming: bool = False, *, pinned: np.ndarray | None = None
    ) -> np.ndarray:
        """Give features to the values that have been seen often enough, and return those."""
        vocabulary, most = self.vocabulary, self.settings.max_features or MOST_FEATURES
        first = not vocabulary.n_rows
        admitted = vocabulary.admit(counts.values, most, streaming, pinned)
        vocabulary.n_rows += counts.n_rows
        vocabulary.n_texts += counts.n_texts
        self.__dict__.pop("space", None)
        if first and not streaming:
            warn_of_empty_fields(self.layout.fields, counts, vocabulary)
        return admitted

    def plan_crosses(self, X: Any, y: Any, n_classes: int = 0) -> None:
        if self.settings.crosses and not self.crosses:
            rows = self.encode(X)
            self._plan_crosses(rows, read_target(y, rows.n_rows, n_classes))

    def _plan_crosses(self, rows: Rows, target: Target | None) -> None:
        if self.crosses or not (wanted := self.settings.crosses):
            return
        if wanted != "auto":
            crosses = [self.locate_fields(cross, "crosses") for cross in wanted]
            if min(map(len, crosses)) < 2:
                raise ValueError("Each item of crosses must be a tuple of two or more columns.")
        elif target is None:
            raise ValueError('crosses="auto" needs y.')
        else:
            crosses = choose_crosses(rows, self.space, target.signal)
        self.crosses = crosses
        self.__dict__.pop("space", None)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Take back the features admitted in a block that fails."""
        before = self.__getstate__() | {"vocabulary": copy.copy(self.vocabulary)}
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def forget(self, kept: float) -> None:
        """Shrink the counts, so that under `max_features` old values give way to new ones."""
        self.vocabulary.counts *= kept

    def locate_fields(self, columns: Any, parameter: str) -> list[int]:
        """Return the fields of columns given by name or position; for a matrix, by field number."""
        return self.layout.locate_fields(self.column_names, columns, parameter)

    def fields_of(self, columns: list[int]) -> np.ndarray:
        """Return the fields that the columns at these positions belong to."""
        return self.layout.fields_of(columns, self.vocabulary)

    def spell(self, features: np.ndarray) -> list[str]:
        return self.vocabulary.spell(features)

    def output_columns(self) -> tuple[np.ndarray | None, int]:
        """Return each feature's column in `transform`, or None for its own, and the width."""
        return self.layout.output_columns(self.vocabulary, self.n_columns)

    def by_output(self, by_feature: np.ndarray, fill: Any = 0) -> np.ndarray:
        """Lay out an array with an item for each feature like the columns of `transform`."""
        columns, width = self.output_columns()
        if columns is None:
            return by_feature
        if width > WIDEST_OUTPUT:
            raise AttributeError(f"X has {width:,} columns: too many for an array over them all.")
        spread = np.full((width, *by_feature.shape[1:]), fill, by_feature.dtype)
        spread[columns] = by_feature
        return spread

    def input_names(self, given: Any = None) -> list[str]:
        """Return the columns' names, after scikit-learn's checks of any `input_features`."""
        if given is None:
            return self.column_names or [f"x{at}" for at in range(self.n_columns)]
        if len(given) != self.n_columns:
            raise ValueError("input_features should have length equal to the number of columns.")
        if self.named and self.column_names != list(given):
            raise ValueError("input_features is not equal to feature_names_in_.")
        return list(given)

    def output_names(self, input_features: Any = None) -> np.ndarray:
        names, values = self.space.names, self.spell(np.arange(len(self.vocabulary)))
        pairs = zip(self.vocabulary.fields.tolist(), values, strict=True)
        spelled = self.by_output(np.array([f"{names[at]}={value}" for at, value in pairs], object))
        self.layout.describe_inputs(self.input_names(input_features), spelled, None)
        return spelled

    def output_fields(self) -> np.ndarray:
        fields = self.by_output(self.vocabulary.fields.astype(np.int64), fill=-1)
        self.layout.describe_inputs(range(self.n_columns), None, fields)
        return fields

    def _exported(self, columns: list[int] | None) -> list[Any]:
        if not isinstance(self.layout, FrameLayout):
            raise ValueError(
                "ONNX export needs a model that was fitted on raw columns, not features."
            )
        fields = self.layout.fields
        return fields if columns is None else [fields[at] for at in self.fields_of(columns)]

    def to_graph(self, graph: Graph, columns: list[int] | None = None) -> GraphRows:
        """Write `encode`, or for some columns `encode_columns`, into an ONNX graph."""
        rows = GraphRows(graph, [], self.vocabulary.fields)
        for own in self._exported(columns):
            try:
                rows.entries.extend(own.to_graph(graph, self.vocabulary, self.column_names))
            except ValueError as error:
                raise ValueError(
                    f"Column {own.name!r} cannot be exported: {error}. Drop it, or read it in "
                    "another way with FieldEncoder(kinds=)."
                ) from None
        for at, cross in enumerate(
            self.crosses if columns is None else (), len(self.layout.fields)
        ):
            members = [
                rows.joined(member)
                if self.layout.fields[member].multi_valued
                else Entries(member, rows.strongest(member), None)
                for member in cross
            ]
            rows.entries.append(cross_entries(at, members, rows, self.vocabulary))
        return rows

    def feed(self, X: Any, columns: list[int] | None = None) -> Feed:
        """Return the inputs of that graph, from conformed rows."""
        fields = self._exported(columns)
        table = replace(X, names=self.column_names)
        return {name: cells for own in fields for name, cells in own.feed(table).items()}

    def to_document(self, training_state: bool = True) -> dict[str, Any]:
        vocabulary = self.vocabulary.to_document()
        return {
            "settings": self.settings.to_params(),
            "n_columns": self.n_columns,
            "column_names": self.column_names,
            "named": self.named,
            "layout": self.layout.to_document(),
            "crosses": self.crosses,
            "vocabulary": vocabulary
            | ({} if training_state else {"waiting": Vocabulary().waiting}),
        }

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        """Build an encoding, refusing anything that could lead a kernel out of bounds."""
        vocabulary, n_columns = (
            Vocabulary.from_document(document["vocabulary"]),
            document["n_columns"],
        )
        names, kind = list(map(str, document["column_names"])), document["layout"]["input"]
        require(
            type(n_columns) is int and len(names) in (n_columns, n_columns * (kind == "frame")),
            "columns",
        )
        layout = _LAYOUTS[kind].from_document(document["layout"], n_columns, len(vocabulary))
        crosses, n_plain = [list(cross) for cross in document["crosses"]], len(layout.fields)
        require(
            all(crosses)
            and all(type(at) is int and 0 <= at < n_plain for cross in crosses for at in cross),
            "crosses",
        )
        require((vocabulary.fields < n_plain + len(crosses)).all(), "fields of features")
        require(((vocabulary.fields < n_plain) == (vocabulary.groups < n_plain)).all(), "crosses")
        if kind == "frame":
            require((vocabulary.fields == vocabulary.groups).all(), "fields of features")
            for own in layout.fields:
                require((vocabulary.groups[own.reserved_features()] == own.group).all(), "groups")
        settings = Settings.from_params(document["settings"])
        return cls(settings, n_columns, names, bool(document["named"]), layout, vocabulary, crosses)
