"""The fitted state that turns raw input into rows of features.

`plan` decides how each column is read. Then there are three steps: `count` the values, `admit` the
frequent ones as features, and `encode` rows. `update` takes all three in turn.
"""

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
from .._kernels.rows import Rows
from .._schema.target import read_target
from .._support.threads import ThreadPool
from .._support.validation import require
from .checks import warn_of_empty_fields
from .counts import Counts, count_values, merge_counts
from .crosses import SAMPLE, Crossing, choose_crosses
from .matrix_layout import MatrixLayout
from .settings import MOST_FEATURES, Settings
from .space import N_PRIOR_GROUPS, FeatureSpace
from .stacking import side_by_side
from .table_layout import TableLayout
from .vocabulary import Vocabulary

__all__ = ["N_PRIOR_GROUPS", "Counts", "Encoding", "FeatureSpace", "merge_counts"]

_LAYOUTS: dict[str, Any] = {"frame": TableLayout, "matrix": MatrixLayout}


@dataclass(eq=False)
class Encoding:
    settings: Settings
    n_columns: int
    column_names: list[str]  # empty after a sparse fit
    named: bool  # the names are the user's
    layout: TableLayout | MatrixLayout  # all that differs between tables and sparse matrices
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
        sides: list[list[int]] | None = None,
        n_threads: int = 1,
    ) -> Self:
        """Decide how to read each column, looking only at `y[rows]`. No value is counted yet.

        `sides` has the columns of each side of a ranker that will encode them apart.
        """
        settings = Settings.from_params(params)
        if sides is not None or not streaming:
            settings = settings._replace(matches=None)
        vocabulary = Vocabulary()
        X = read(X)
        if not isinstance(X, Table):
            return cls(settings, X.shape[1], [], False, MatrixLayout(params["fields"]), vocabulary)
        layout: TableLayout | MatrixLayout = MatrixLayout(params["fields"])
        if params["fields"] is None:
            with ThreadPool(n_threads) as threads:
                layout = TableLayout.plan(
                    X,
                    read_target(y, X.n_rows, n_classes, rows),
                    vocabulary,
                    settings,
                    params,
                    threads,
                    streaming=streaming,
                    share_text=share_text,
                    sides=sides,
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
        # A frame that is fitted with fields= is conformed to a matrix, which may come here again.
        was_conformed = not isinstance(X, Table) and isinstance(self.layout, MatrixLayout)
        if not self.named or was_conformed:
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

    def count(
        self,
        X: Any,
        y: Any = None,
        *,
        n_classes: int = 0,
        rows: np.ndarray | None = None,
        fields: Any = None,
        adapt: bool = True,
        n_threads: int = 1,
    ) -> Counts:
        """Count the values of the fields that are not crosses. The encoding does not change.

        With `adapt`, the counts also bring fields that suit the new rows, such as a quantity with
        more knots. Counts that will be added up must all come from the same fields.
        """
        X = self.conform(X)
        if adapt and not X.shape[0]:
            raise ValueError("X needs a row to learn from.")
        target = None
        if any(field.undecided or field.curve.moving for field in self.layout.fields):
            target = read_target(y, X.shape[0], n_classes, rows)
        layout = self.layout if fields is None else self.layout.with_stated_fields(fields)
        settings = self.settings
        if self.crosses:  # their numbers follow those of the other fields, so none can be added
            settings = settings._replace(matches=None)
        with ThreadPool(n_threads) as threads:
            return layout.count(X, target, self.vocabulary, settings, threads, adapt)

    def count_crosses(self, rows: Rows) -> Counts:
        """Count the crosses' values, in rows that are encoded without them."""
        crossing = Crossing(rows, self.space, self.vocabulary)
        min_count = self.settings.min_count
        return Counts([count_values(at, crossing.cells(at), min_count) for at in crossing.crosses])

    def admit(
        self, counts: Counts, streaming: bool = False, *, pinned: np.ndarray | None = None
    ) -> np.ndarray:
        """Give features to the values that have been seen often enough. Return the new features."""
        vocabulary = self.vocabulary
        is_first = not vocabulary.n_rows
        n_features = len(vocabulary)
        if counts.layout is not None:
            self.layout = counts.layout.with_features(self.layout, vocabulary)
        reserved = np.arange(n_features, len(vocabulary))
        most_features = self.settings.max_features or MOST_FEATURES
        admitted = vocabulary.admit(counts.values, most_features, streaming, pinned)
        vocabulary.n_rows += counts.n_rows
        vocabulary.n_texts += counts.n_texts
        self.__dict__.pop("space", None)
        if is_first and not streaming:
            warn_of_empty_fields(self.layout.fields, counts, vocabulary)
        return np.append(reserved, admitted)

    def encode(
        self, X: Any, *, crosses: bool = True, counts: Counts | None = None, n_threads: int = 1
    ) -> Rows:
        """Return the rows of `X`. Its `counts` spare reading its columns again."""
        rows = self._encode_conformed(self.conform(X), n_threads, counts)
        return self.add_crosses(rows) if crosses else rows

    def _encode_conformed(self, X: Any, n_threads: int, counts: Counts | None = None) -> Rows:
        with ThreadPool(n_threads if X.shape[0] > 1 else 1) as threads:
            return self.layout.encode(X, self.vocabulary, threads, counts and counts.columns)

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
        """Count, admit and encode, and then the same for the crosses.

        Return the rows and the new features.
        """
        X = self.conform(X)
        n_earlier_rows = self.vocabulary.n_rows
        counts = self.count(
            X, y, n_classes=n_classes, rows=rows, fields=fields, n_threads=n_threads
        )
        admitted = self.admit(counts, streaming)
        counts = counts._replace(values=[])  # which frees their memory
        encoded = self.encode(X, crosses=False, counts=counts, n_threads=n_threads)

        # A first chunk can be too small to choose crosses from, so a larger one may try again.
        may_retry = n_earlier_rows < SAMPLE and encoded.n_rows >= constants.SETTLED_ROWS
        if not n_earlier_rows or may_retry:
            self.plan_crosses(encoded, y, n_classes, rows, n_threads)
        if not self.crosses:
            return encoded, admitted
        crossed = self.admit(self.count_crosses(encoded), streaming, pinned=encoded.features)
        encoded = encoded._replace(fields=self.vocabulary.fields)
        return self.add_crosses(encoded), np.append(admitted, crossed)

    def plan_crosses(
        self,
        encoded: Rows,
        y: Any,
        n_classes: int = 0,
        rows: np.ndarray | None = None,
        n_threads: int = 1,
    ) -> None:
        """Choose the crosses that the settings ask for, looking only at `y[rows]`."""
        wanted = self.settings.crosses
        if self.crosses or not wanted:
            return
        if wanted == "auto":
            target = read_target(y, encoded.n_rows, n_classes, rows)
            if target is None:
                raise ValueError('crosses="auto" needs y.')
            crosses = choose_crosses(encoded, self.space, target.signal, n_threads)
        else:
            crosses = [self.locate_fields(cross, "crosses") for cross in wanted]
            if min(map(len, crosses)) < 2:
                raise ValueError("Each item of crosses must be a tuple of two or more columns.")
        self.crosses = crosses
        self.__dict__.pop("space", None)

    def add_crosses(self, rows: Rows) -> Rows:
        if not self.crosses or not rows.n_rows:
            return rows
        return side_by_side([rows, *Crossing(rows, self.space, self.vocabulary).encode()])

    def map(
        self, function: Callable[[Rows, int], np.ndarray], X: Any, n_threads: int
    ) -> np.ndarray:
        """Return `function(rows, n_threads)` for conformed input, encoded without its crosses.

        It may be called on blocks of the rows, so the last axis of its result must be by row.
        """
        if X.shape[0] <= 1 or not isinstance(self.layout, TableLayout):
            return function(self._encode_conformed(X, n_threads), n_threads)
        return np.concatenate(self.layout.map(function, X, self.vocabulary, n_threads), axis=-1)

    def encode_columns(self, X: Any, columns: list[int], chosen: np.ndarray | None = None) -> Rows:
        """Encode only some columns of conformed input, and perhaps only the chosen rows."""
        return self.layout.encode_columns(X, columns, chosen, self.vocabulary)

    def encode_request(self, context: Any, candidates: Any) -> tuple[Rows, Rows]:
        """Return the one row that the candidates share, and a row for each of them."""
        return self.layout.encode_request(context, candidates, self.column_names, self.vocabulary)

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
        self.vocabulary.forget(kept)

    def locate_fields(self, columns: Any, parameter: str) -> list[int]:
        """Return the fields of columns given by name or position; for a matrix, by field number."""
        return self.layout.locate_fields(self.column_names, columns, parameter)

    def fields_of(self, columns: list[int]) -> np.ndarray:
        """Return the fields that the columns at these positions belong to."""
        return self.layout.fields_of(columns, self.vocabulary)

    def to_document(self, training_state: bool = True) -> dict[str, Any]:
        vocabulary = self.vocabulary.to_document()
        if not training_state:
            vocabulary["waiting"] = Vocabulary().waiting
        return {
            "settings": self.settings.to_params(),
            "n_columns": self.n_columns,
            "column_names": self.column_names,
            "named": self.named,
            "layout": self.layout.to_document(),
            "crosses": self.crosses,
            "vocabulary": vocabulary,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        """Build an encoding, refusing anything that could lead a kernel out of bounds."""
        vocabulary = Vocabulary.from_document(document["vocabulary"])
        n_columns = document["n_columns"]
        names = list(map(str, document["column_names"]))
        input_kind = document["layout"]["input"]
        may_lack_names = input_kind != "frame" and not names
        require(type(n_columns) is int and (len(names) == n_columns or may_lack_names), "columns")
        layout = _LAYOUTS[input_kind].from_document(document["layout"], n_columns, len(vocabulary))

        n_plain = len(layout.fields)
        crosses = [list(cross) for cross in document["crosses"]]
        members = [member for cross in crosses for member in cross]
        require(all(crosses), "crosses")
        require(all(type(member) is int and 0 <= member < n_plain for member in members), "crosses")
        require((vocabulary.fields < n_plain + len(crosses)).all(), "fields of features")
        require(((vocabulary.fields < n_plain) == (vocabulary.groups < n_plain)).all(), "crosses")
        if input_kind == "frame":
            require((vocabulary.fields == vocabulary.groups).all(), "fields of features")
            for plain in layout.fields:
                groups = vocabulary.groups[plain.reserved_features()]
                require((groups == plain.group).all(), "groups")
        settings = Settings.from_params(document["settings"])
        return cls(settings, n_columns, names, bool(document["named"]), layout, vocabulary, crosses)
