"""Score one request against many candidates."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._encoding.cells import read_cells
from .._encoding.columns import Field, error_context
from .._encoding.dense import DenseLayout, encode_keys
from .._encoding.encoder import FieldEncoder
from .._encoding.table import Table, align, first_row, objects, read
from .._kernels.candidates import add_ffm_candidates
from .._kernels.optimisers import WEIGHT
from .._kernels.rows import Rows, join
from .._kernels.vectors import padded
from .._training.weights import Weights
from .base import Model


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


def _encode_sides(encoder: FieldEncoder, record: dict[str, Any], table: Table) -> tuple[Rows, Rows]:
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


def _shallow_scores(weights: Weights, context: Rows, candidates: Rows) -> np.ndarray:
    """Return `score(context) + the candidates' own terms + the pairs across`."""
    vectors = weights.factors[context.features] * context.full_values[:, None]
    shared = weights.scores(context)[0]
    if weights.block == "ffm":
        width, scores = padded(weights.n_factors), np.full(candidates.n_rows, shared)
        by_field = (
            np.arange(weights.n_fields)[:, None] == context.fields[context.features]
        ).astype(np.float32) @ vectors
        strips, used = np.zeros_like(by_field), weights.n_fields * width
        strips[:, :used] = (
            by_field[:, :used]
            .reshape(weights.n_fields, -1, width)
            .transpose(1, 0, 2)
            .reshape(-1, used)
        )
        add_ffm_candidates(weights.model(), strips, candidates, scores)
        return scores
    across = (
        weights.factors.take(candidates.features, axis=0)
        @ vectors.sum(axis=0)
        * candidates.full_values
    )
    running = np.append(0, np.cumsum(across, dtype=float))[candidates.offsets]
    return weights.scores(candidates) + (shared - weights.bias[0, WEIGHT]) + np.diff(running)


def candidate_scores(model: Model, context: Any, candidates: Any) -> np.ndarray:
    """Return raw scores of shape (n_heads, n_candidates)."""
    check_is_fitted(model)
    encoder = model.encoder_
    shared, own = _encode_sides(encoder, _record(context), _table(candidates))
    if not encoder._crosses and not model._heads[0].network:
        return np.array([_shallow_scores(weights, shared, own) for weights in model._heads])
    rows = encoder._with_crosses(
        join([shared, own], [np.zeros(own.n_rows, int), np.arange(own.n_rows)])
    )
    return np.array([weights.scores(rows, model._n_threads) for weights in model._heads])
