"""The steps from raw input to rows, which `FieldEncoder` and the estimators drive."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._kernels.rows import Rows, join, keep_entries
from .._validation import AUTO, NONE, Rule, check_parameters, instance, integer, one_of, require
from .cells import Cells
from .columns import KINDS, QUANTITIES, SETTLED, Field, Settings, plan_fields
from .crosses import SAMPLE, cross_cells, encode_cross, members_of, useful_pairs
from .dense import DenseLayout
from .sparse import SparseLayout, as_matrix
from .table import Table, align, locate, read
from .vocabulary import RESERVED, Census, Coded, Vocabulary, reserved_keys, take_census

MOST_FEATURES = 2**31 - 1
_RULES = {
    "numeric": one_of("auto", "bins", "ids", "raw"),
    "kinds": NONE
    | Rule(
        f"a dict from columns to any of {KINDS}",
        lambda kinds: isinstance(kinds, Mapping) and all(kind in KINDS for kind in kinds.values()),
    ),
    "min_count": integer(1),
    "n_bins": AUTO | integer(1, 1024),
    "n_buckets": NONE | integer(1, MOST_FEATURES),
    "max_features": NONE | integer(1, MOST_FEATURES),
    "crosses": NONE | AUTO | instance("a list of tuples of columns", list, tuple),
}


def signal_of(y: Any, n_rows: int) -> np.ndarray | None:
    """Reduce any target to one bounded number a row, for tests of what a column explains."""
    if y is None:
        return None
    y = np.asarray(y)
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(y)}.")
    y = y.reshape(n_rows, -1)[:, 0]
    if y.dtype.kind not in "biuf":
        return (pd.factorize(y)[0] == 0).astype(float)
    y = np.nan_to_num(y.astype(float))
    low, high = np.quantile(y[:: n_rows // 10_000 + 1], [0.01, 0.99])
    return np.clip(y, low, high) if len(pd.unique(y[:10_000])) > 2 and low < high else y


class Machinery(BaseEstimator):
    numeric: str
    kinds: Mapping[Any, str] | None
    min_count: int
    n_bins: int | str
    n_buckets: int | None
    max_features: int | None
    crosses: Any
    fields: Any

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_vocabulary")

    def _learn(self, X: Any, y: Any, streaming: bool = False) -> tuple[Rows, np.ndarray]:
        """Fit, or go on fitting. Return the encoded rows and the features that are new."""
        first = not self.__sklearn_is_fitted__()
        X = self._plan(X, y, streaming) if first else self._conform(X)
        # A first chunk can be too small to choose crosses from.
        young = getattr(self._layout, "n_rows", np.inf) < SAMPLE
        early = first or (young and X.shape[0] >= SETTLED)
        coded: dict[int, Coded] = {}
        admitted = self._admit(self._censuses(X, coded), streaming)
        rows = self._encode_fields(X, coded)
        if self._crosses or (early and self.crosses):
            rows, crossed = self._add_crosses(rows, y, streaming)
            admitted = np.append(admitted, crossed)
        return rows, admitted

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Take back the features admitted in a block that fails."""
        before = {}
        if self.__sklearn_is_fitted__():
            layout = copy.copy(self._layout)
            if isinstance(layout, DenseLayout):
                layout.fields = list(map(copy.copy, layout.fields))
            before = {
                "_layout": layout,
                "_vocabulary": copy.copy(self._vocabulary),
                "_crosses": list(self._crosses),
            }
        try:
            yield
        except BaseException:
            self.__dict__.update(before)
            raise

    def _plan(self, X: Any, y: Any, streaming: bool = False, share_text: bool = False) -> Any:
        """Decide on the fields, and return `X` in the form that the later steps take."""
        check_parameters(self, _RULES)
        X = read(X)
        self.n_features_in_ = X.shape[1]
        self._names: list[str] = X.names if isinstance(X, Table) else []
        self._named = isinstance(X, Table) and X.named
        if self._named:
            self.feature_names_in_ = np.array(self._names, object)
        self._crosses: list[Field] = []
        vocabulary = Vocabulary()
        if not isinstance(X, Table) or self.fields is not None:
            X = as_matrix(X)
            self._layout: DenseLayout | SparseLayout = SparseLayout()
        else:
            n_bins = None if self.n_bins == "auto" else int(self.n_bins)
            settings = Settings(self.numeric, self._stated_kinds(X.names), n_bins, streaming)
            fields = plan_fields(X, signal_of(y, X.n_rows), settings)
            self._layout = DenseLayout(fields, self.n_buckets and int(self.n_buckets))
            _reserve(fields, vocabulary, share_text)
        self._vocabulary = vocabulary
        return X

    def _input_names(self, given: Any) -> list[str]:
        """Return the columns' names, after scikit-learn's checks of any `input_features`."""
        if given is None:
            return self._names or [f"x{j}" for j in range(self.n_features_in_)]
        if len(given) != self.n_features_in_:
            raise ValueError("input_features should have length equal to the number of columns.")
        if list(getattr(self, "feature_names_in_", given)) != list(given):
            raise ValueError("input_features is not equal to feature_names_in_.")
        return list(given)

    def _stated_kinds(self, names: list[str]) -> dict[int, str]:
        check_parameters(self, _RULES)
        stated = self.kinds or {}
        return dict(zip(locate(names, list(stated), "kinds"), stated.values(), strict=True))

    def _conform(self, X: Any, owner: str = "FieldEncoder") -> Any:
        """Return `X` in the form and column order of fit."""
        X = read(X)
        if self._named and isinstance(X, Table) and X.named:
            X = align(X, self._names)
        elif X.shape[1] != self.n_features_in_:
            counts = f"X has {X.shape[1]} features, but {owner} is expecting {self.n_features_in_}"
            raise ValueError(f"{counts} features as input.")
        if isinstance(self._layout, SparseLayout):
            return as_matrix(X)
        return X if isinstance(X, Table) else read(X.toarray())

    def _censuses(self, X: Any, coded: dict[int, Coded] | None = None) -> Iterator[Census]:
        if isinstance(self._layout, SparseLayout):
            return self._layout.censuses(X, self.fields, self._vocabulary)
        return self._layout.censuses(X, self.min_count, coded)

    def _admit(self, censuses: Iterable[Census], streaming: bool = False) -> np.ndarray:
        if streaming:  # a bad column must be found before any other is counted
            censuses = list(censuses)
        admitted = self._vocabulary.admit(censuses, self.max_features or MOST_FEATURES, streaming)
        for field in self._layout.fields if isinstance(self._layout, DenseLayout) else ():
            labels = (
                ["<value>"] if field.kind == "raw" else [f"~{knot:.6g}" for knot in field.knots]
            )
            self._vocabulary.labels[field.unknown + 1 : field.unknown + 1 + len(labels)] = labels
        return admitted

    def _encode_fields(self, X: Any, coded: dict[int, Coded] | None = None) -> Rows:
        if isinstance(self._layout, SparseLayout):
            return self._layout.encode(X, self._vocabulary)
        return self._layout.encode(X, self._vocabulary, self._layout.fields, coded)

    def _encode(self, X: Any, owner: str = "FieldEncoder") -> Rows:
        return self._with_crosses(self._encode_fields(self._conform(X, owner)))

    def _fields_of(self, columns: list[int]) -> np.ndarray:
        """Return the fields that the columns at these positions belong to."""
        if isinstance(self._layout, SparseLayout):
            return np.unique(self._vocabulary.fields[np.isin(self._vocabulary.keys, columns)])
        return np.flatnonzero(np.isin([field.sources[0] for field in self._layout.fields], columns))

    def _encode_columns(self, X: Any, columns: list[int], chosen: np.ndarray | None = None) -> Rows:
        """Encode only some columns of conformed input, and perhaps only the chosen rows."""
        vocabulary = self._vocabulary
        if not columns:
            offsets = np.zeros((X.shape[0] if chosen is None else len(chosen)) + 1, np.int64)
            return Rows(offsets, np.zeros(0, np.uint32), None, vocabulary.fields)
        if isinstance(self._layout, SparseLayout):
            rows = self._layout.encode(X if chosen is None else X[chosen], vocabulary)
            return keep_entries(rows, np.isin(vocabulary.keys, columns)[rows.features])
        fields = [self._layout.fields[at] for at in self._fields_of(columns)]
        used = {source for field in fields for source in field.sources}
        X = Table(
            X.names,
            [column if at in used else None for at, column in enumerate(X.columns)],
            X.n_rows,
            X.named,
        )
        return self._layout.encode(X if chosen is None else X[chosen], vocabulary, fields)

    def _plain_fields(self) -> list[Field]:
        check_is_fitted(self)
        if isinstance(self._layout, DenseLayout):
            return self._layout.fields
        prefix = "x{}.." if self._layout.inferred else "field {}"
        return [Field(prefix.format(name), "sparse", [0]) for name in self._layout.names.tolist()]

    def _all_fields(self) -> list[Field]:
        return self._plain_fields() + self._crosses

    @property
    def _n_fields(self) -> int:
        dense = isinstance(self._layout, DenseLayout)
        return len(self._layout.fields if dense else self._layout.names) + len(self._crosses)  # type: ignore[union-attr]

    def _locate_fields(self, columns: Any, parameter: str) -> list[int]:
        """Return the fields of columns given by name or position; for a matrix, by field number."""
        fields = self._plain_fields()
        if isinstance(self._layout, SparseLayout):
            return locate([field.name for field in fields], columns, parameter)
        owners = {source: index for index, field in enumerate(fields) for source in field.sources}
        return list(dict.fromkeys(owners[at] for at in locate(self._names, columns, parameter)))

    def _plan_crosses(self, rows: Rows, y: Any) -> None:
        fields = self._plain_fields()
        if self.crosses != "auto":
            chosen = [self._locate_fields(cross, "crosses") for cross in self.crosses]
            if min(map(len, chosen)) < 2:
                raise ValueError("Each item of crosses must be a tuple of two or more columns.")
        elif (signal := signal_of(y, rows.n_rows)) is not None:
            chosen = useful_pairs(rows, len(fields), signal, most=12)
            entries = np.bincount(rows.fields[rows.features[: 10**6]], minlength=len(fields))
            lengths = entries / entries.sum() * len(rows.features) / rows.n_rows
            chosen = [sorted(pair) for pair in chosen if lengths[pair].prod() <= 32]
        else:
            raise ValueError('crosses="auto" needs y.')
        for members in chosen:
            name = " & ".join(fields[member].name for member in members)
            self._crosses.append(Field(name, "cross", members, group=self._n_fields))

    def _cross_cells(self, rows: Rows) -> Iterator[tuple[Field, Cells]]:
        multi_valued = [field.multi_valued for field in self._plain_fields()]
        used = {member for cross in self._crosses for member in cross.sources}
        members = members_of(rows, len(multi_valued), multi_valued, used)
        for cross in self._crosses:
            parts = [members[member] for member in cross.sources]
            yield cross, cross_cells(cross.name, parts, self._vocabulary)

    def _cross_censuses(self, rows: Rows) -> Iterator[Census]:
        for cross, cells in self._cross_cells(rows):
            yield take_census(cross.group, cross.group, cells, self.min_count)

    def _add_crosses(self, rows: Rows, y: Any, streaming: bool = False) -> tuple[Rows, np.ndarray]:
        if not self._crosses:
            self._plan_crosses(rows, y)
        most = self.max_features or MOST_FEATURES
        censuses = self._cross_censuses(rows)
        admitted = self._vocabulary.admit(censuses, most, streaming, pinned=rows.features)
        return self._with_crosses(rows._replace(fields=self._vocabulary.fields)), admitted

    def _with_crosses(self, rows: Rows) -> Rows:
        if not self._crosses:
            return rows
        vocabulary = self._vocabulary
        crossed = [encode_cross(c.group, cells, vocabulary) for c, cells in self._cross_cells(rows)]
        return join([rows, *crossed])

    def _families(self) -> np.ndarray:
        """Return a label for each feature: those of a field's ids, and of its knots, are alike."""
        vocabulary = self._vocabulary
        return 2 * vocabulary.fields.astype(np.intp) + (vocabulary.keys > RESERVED)

    def _unknowns(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each field's unknown feature (or -1), and the family that it should resemble."""
        unknowns, families = np.full(self._n_fields, -1), 2 * np.arange(self._n_fields)
        for index, field in enumerate(getattr(self._layout, "fields", ())):
            unknowns[index] = field.unknown
            families[index] += field.kind == "bins"
        return unknowns, families

    def _scales(self) -> np.ndarray | None:
        """Return what each feature's value is multiplied by for training, unless all are 1."""
        vocabulary = self._vocabulary
        if isinstance(self._layout, SparseLayout):
            return self._layout.scales_of(vocabulary.keys) if len(self._layout.scaled) else None
        scales = np.array([field.scale for field in self._all_fields()])
        if (scales == 1).all():
            return None
        raw = np.array([field.kind in QUANTITIES for field in self._all_fields()])
        others = raw[vocabulary.fields] & (vocabulary.keys != 2 * RESERVED)
        return np.where(others, 1, scales[vocabulary.fields])

    def _check_state(self) -> None:
        """Refuse loaded state that could lead a kernel out of bounds."""
        check_parameters(self, _RULES)
        self._vocabulary.check(self._n_fields)
        if isinstance(self._layout, DenseLayout):
            require(self._layout.fields and len(self._names) == self.n_features_in_, "columns")
            require(_RULES["n_buckets"].accepts(self._layout.n_buckets), "n_buckets")
            for index, field in enumerate(self._layout.fields):
                field.check(self.n_features_in_, len(self._vocabulary))
                require(field.group == index or field.kind == "text", "groups")
        else:
            self._layout.check()
        n_plain, vocabulary = self._n_fields - len(self._crosses), self._vocabulary
        require(((vocabulary.fields < n_plain) == (vocabulary.groups < n_plain)).all(), "crosses")
        for index, cross in enumerate(self._crosses):
            cross.check(n_plain, len(self._vocabulary))
            require(cross.group == n_plain + index, "crosses")


def _reserve(fields: list[Field], vocabulary: Vocabulary, share_text: bool) -> None:
    """Give each field its group and its reserved features. Text fields may share the first's."""
    texts = [index for index, field in enumerate(fields) if field.kind == "text"]
    for index, field in enumerate(fields):
        field.group = texts[0] if share_text and field.kind == "text" else index
    owners = [index for index, field in enumerate(fields) if field.group == index]
    keys = [reserved_keys(fields[index].n_reserved) for index in owners]
    unknowns = dict(zip(owners, vocabulary.reserve(owners, keys).tolist(), strict=True))
    for field in fields:
        field.unknown = unknowns[field.group]
