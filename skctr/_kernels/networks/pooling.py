"""The bridge between an embedding table and a network: each field's `sum_i x_i v_i`."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from ..factors.fm import FMView, prefetch_feature
from ..factors.posteriors import factors_of
from ..factors.sweep import look_ahead
from ..jit import inline, kernel
from ..rows import Rows, coming_feature, entries, value
from ..vectors import Lanes, Vector, load, store


class Wiring(NamedTuple):
    places: np.ndarray  # int64 (n_fields,): the input column where a field's sum starts, or -1
    # A knot's feature also adds its quantile to one more input. Both are empty for no such inputs.
    level_places: np.ndarray  # int64 (n_knots_and_unknowns,): the column, or -1
    levels: np.ndarray  # float32, as long


@inline
def clear_inputs(out: np.ndarray, position: int) -> None:
    for column in range(out.shape[1]):
        out[position, column] = 0


@inline
def add_input(
    wiring: Wiring,
    field: int,
    feature: int,
    x: float32,
    vector: Vector,
    lanes: Lanes,
    out: np.ndarray,
    position: int,
) -> None:
    """Add an entry's `x v` to its field's place in `out[position]`."""
    place = wiring.places[field]
    if place >= 0:
        at = position * out.shape[1] + place
        store(out, at, load(out, at, lanes) + vector)
        if feature < len(wiring.levels) and wiring.level_places[feature] >= 0:
            out[position, wiring.level_places[feature]] += x * wiring.levels[feature]


@kernel
def pool(table: FMView, wiring: Wiring, rows: Rows, order: np.ndarray, out: np.ndarray) -> None:
    """Add to `out[i]` the pooled embeddings of row `order[i]`."""
    for position in range(len(order)):
        lead = look_ahead(rows, order, position)
        for entry in entries(rows, order[position]):
            prefetch_feature(table, coming_feature(rows, entry, lead))
            feature = rows.features[entry]
            x = value(rows, entry)
            vector = x * factors_of(table, feature, 0, table.lanes)
            add_input(wiring, rows.fields[feature], feature, x, vector, table.lanes, out, position)
