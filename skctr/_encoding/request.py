"""Encode one request and its candidates."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .._kernels.rows import Rows, join
from .cells import read_cells
from .columns import Field, error_context
from .dense import DenseLayout, encode_keys
from .table import Table, align, first_row, objects, read


def _record(context: Any) -> dict[str, Any]:
    if isinstance(context, Mapping | pd.Series):
        return {str(name): cell for name, cell in context.items()}
    table = read(context)
    if not isinstance(table, Table) or not table.named or table.n_rows != 1:
        raise ValueError("context must be a dict, a Series or a frame of one row.")
    return first_row(table)


def _table(candidates: Any) -> Table:
    if isinstance(candidates, Mapping):
        columns: list[Any] = [
            objects(c) if isinstance(c, list | tuple) else getattr(c, "array", c)
            for c in candidates.values()
        ]
        if len(lengths := set(map(len, columns))) != 1 or 0 in lengths:
            raise ValueError("The columns of candidates must have the same length, of at least 1.")
        return Table(list(map(str, candidates)), columns, lengths.pop(), named=True)
    if not isinstance(table := read(candidates), Table) or not table.named:
        raise ValueError("candidates must be a frame, or a dict of columns.")
    return table


def _is_simple(field: Field, cell: Any) -> bool:
    """Tell whether a cell's key is all that encoding it takes."""
    if isinstance(cell, str):
        return field.kind == "ids"
    return (
        cell is None or (isinstance(cell, Real) and not abs(float(cell)) >= 2**53)
    ) and not field.multi_valued


def encode_request(encoder: Any, context: Any, candidates: Any) -> tuple[Rows, Rows]:
    record, table = _record(context), _table(candidates)
    layout, vocabulary, names = encoder._layout, encoder._vocabulary, encoder._names
    if not isinstance(layout, DenseLayout):
        raise TypeError("score_candidates needs a model that was fitted on a frame.")
    if both := sorted(record.keys() & set(table.names)):
        raise ValueError(f"The context and the candidates both have {both}.")
    shared = align(
        Table(
            [*record, *table.names],
            [*([cell] for cell in record.values()), *table.columns],
            1,
            True,
        ),
        names,
    )
    fields: dict[str, list[Field]] = {"simple": [], "context": [], "candidates": []}
    for field in layout.fields:
        name = names[field.sources[0]]
        if name not in record:
            fields["candidates"].append(field)
        else:
            fields[
                "simple" if _is_simple(field, record[name]) and not layout.n_buckets else "context"
            ].append(field)
        if len(field.sources) > 1 and len({names[at] in record for at in field.sources}) > 1:
            raise ValueError(f"The one-hot columns {field.name} must all be on one side.")
    parts = []
    if simple := fields["simple"]:  # read as one column, which is many times quicker
        with error_context("context"):
            keys = read_cells(
                objects([shared.columns[field.sources[0]][0] for field in simple])
            ).keys
        parts.append(encode_keys(simple, keys[:, None], vocabulary, {}))
    if fields["context"]:
        columns = [
            objects(column) if isinstance(column, list) else None for column in shared.columns
        ]
        parts.append(layout.encode(Table(names, columns, 1, True), vocabulary, fields["context"]))
    own = Table(
        names,
        [None if isinstance(column, list) else column for column in shared.columns],
        table.n_rows,
        True,
    )
    nothing = Rows(np.zeros(2, np.int64), np.zeros(0, np.uint32), None, vocabulary.fields)
    return join(parts or [nothing]), layout.encode(own, vocabulary, fields["candidates"])
