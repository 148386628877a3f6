"""How a ranker's encoder reads the columns of its two sides."""

from typing import Any

import numpy as np

from .._data.log import Log
from .._encoding.encoding import Encoding
from .._encoding.groups import column_digests
from .._input.columns import read_cells, take_cells
from .._input.keys import is_number
from .._input.table import Table
from .._support.sampling import sample_indices


def _is_whole(column: Any) -> bool:
    keys = read_cells(take_cells(column, sample_indices(len(column), 1000))).keys
    numbers = keys[is_number(keys)]  # a gap turns pandas' integers into floats
    return bool((numbers == np.rint(numbers)).all())


def plan_encoding(
    params: dict[str, Any],
    log: Log,
    id_sides: list[list[int]],
    text: list[int] | None,
    **options: Any,
) -> Encoding:
    """Plan as for any model, and then correct what only a ranker knows.

    No label tells whether the whole numbers of `id_sides` are ids. Those that tell a side's rows
    apart best are taken for ids, and the others are read both as ids and as quantities. Unless
    `text` is None, it has exactly the columns of text.
    """
    X = log.X
    stated = params["kinds"] or {}
    if not isinstance(X, Table) or params["fields"] is not None:
        return Encoding.plan(params, X, log.y, **options)
    stated = {X.names[at]: "text" for at in text or ()} | stated
    encoding = Encoding.plan(params | {"kinds": stated}, X, log.y, **options)
    found = {at: field.kind for field in encoding.layout.fields for at in field.sources}
    changes: dict[int, str] = {}
    for side in id_sides:
        whole = [at for at in side if found[at] in ("bins", "both") and _is_whole(X.columns[at])]
        changes |= {at: "both" for at in whole if found[at] == "bins"}
        if whole:
            sample = X[sample_indices(X.n_rows, 5000)]
            ids = whole + [at for at in side if found[at] == "ids"]
            finest = max(ids, key=lambda at: len(np.unique(column_digests(sample, at))))
            if finest in whole:
                changes[finest] = "ids"
    for id_field in encoding.space.id_fields.values():
        (at,) = encoding.layout.fields[id_field].sources
        if found[at] != "ids":  # a history holds its numbers, so they are ids
            changes[at] = "ids"
    if text is not None:
        changes |= {at: "ids" for at, kind in found.items() if kind == "text"}
    named = {X.names[at]: kind for at, kind in changes.items()}
    if named.keys() <= stated.keys():
        return encoding
    return Encoding.plan(params | {"kinds": named | stated}, X, log.y, **options)
