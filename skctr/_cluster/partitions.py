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
        parts: Any = (None if own is None else own.iloc[chosen] for own in self)
        return Partition(*parts)

    def read(self, spec: SupervisedSpecification) -> Log:
        return spec.read(Given(*self))


def assemble(frame: pd.DataFrame, *series: pd.Series, names: dict[str, Any]) -> Partition:
    """`names` has the column of each argument that is in the frame, and None for each series."""
    following, found = iter(series), dict.fromkeys(Partition._fields[1:])
    for argument, name in names.items():
        own = found[argument] = next(following) if name is None else frame[name]
        if len(own) != len(frame) or _is_reordered(own.index, frame.index):
            raise ValueError(
                "X, y, sample_weight and groups must be partitioned alike, with their rows in the "
                "same order. Put them in one frame, and pass the names of their columns."
            )
    taken = [name for name in names.values() if name is not None]
    return Partition(frame.drop(columns=taken), **found)


def _is_reordered(index: pd.Index, other: pd.Index) -> bool:
    return not index.equals(other) and bool(index.isin(other).all() and other.isin(index).all())


def stack(*partitions: Partition) -> Partition:
    frames, *others = zip(*partitions, strict=True)
    X = pd.DataFrame({name: _stack_column([own[name] for own in frames]) for name in frames[0]})
    return Partition(X, *(None if own[0] is None else _stack_column(own) for own in others))


def _stack_column(parts: Sequence[pd.Series]) -> pd.Series:
    """pandas would turn unlike categories into plain numbers, and round ids that meet floats."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if all(part.dtype == parts[0].dtype for part in parts):
        return pd.concat(parts, ignore_index=True)
    column = pd.concat([part.astype(object) for part in parts], ignore_index=True)
    if any(isinstance(part.dtype, pd.CategoricalDtype) for part in parts):
        return column.astype("category")
    return column
