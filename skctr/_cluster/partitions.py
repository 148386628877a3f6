"""The arguments of a fit, a partition at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from .._data.log import Log
from .._fitting.arguments import Given
from .._fitting.supervised import SupervisedSpecification


class Partition(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    weights: pd.Series | None
    groups: pd.Series | None

    def take(self, chosen: Any) -> "Partition":
        columns: Any = (None if column is None else column.iloc[chosen] for column in self)
        return Partition(*columns)

    def read(self, spec: SupervisedSpecification) -> Log:
        return spec.read(Given(self.X, self.y, self.weights, self.groups))


def assemble(frame: pd.DataFrame, *series: pd.Series, names: dict[str, Any]) -> Partition:
    """`names` has the column of each argument that is in the frame, and None for each series."""
    remaining_series = iter(series)
    found: dict[str, Any] = {"y": None, "weights": None, "groups": None}
    for argument, name in names.items():
        column = next(remaining_series) if name is None else frame[name]
        found[argument] = column
        if len(column) != len(frame) or _is_reordered(column.index, frame.index):
            raise ValueError(
                "X, y, sample_weight and groups must be partitioned alike, with their rows in the "
                "same order. Put them in one frame, and pass the names of their columns."
            )
    taken = [name for name in names.values() if name is not None]
    return Partition(frame.drop(columns=taken), **found)


def _is_reordered(index: pd.Index, other: pd.Index) -> bool:
    return not index.equals(other) and bool(index.isin(other).all() and other.isin(index).all())


def stack(*partitions: Partition) -> Partition:
    frames, y, weights, groups = zip(*partitions, strict=True)
    columns = {name: _stack_column([frame[name] for frame in frames]) for name in frames[0]}
    return Partition(
        X=pd.DataFrame(columns),
        y=_stack_column(y),
        weights=None if weights[0] is None else _stack_column(weights),
        groups=None if groups[0] is None else _stack_column(groups),
    )


def _stack_column(parts: Sequence[pd.Series]) -> pd.Series:
    """pandas would turn unlike categories into plain numbers, and round ids that meet floats."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if all(part.dtype == parts[0].dtype for part in parts):
        return pd.concat(parts, ignore_index=True)
    column = pd.concat([part.astype(object) for part in parts], ignore_index=True)
    if any(isinstance(part.dtype, pd.CategoricalDtype) for part in parts):
        return column.astype("category")
    return column
