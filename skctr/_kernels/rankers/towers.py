"""One side of a ranker: from its rows to vectors whose inner product is the score, and back.

A row's embeddings are summed into *strips*: one for FM and DSSM, and one for each field for FFM.
Its vector holds the blocks of the strips that face the other side. Two more components follow:
`(own, anchor)` for a query and `(anchor, own)` for a document, where `own` is the score of that
side alone. DSSM then applies its layers and scales the vector to a fixed length.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from ..calls import call
from ..factors.optimisers import FACTOR_DECAY, FACTOR_SUM, LINEAR_DECAY, LINEAR_SUM, WEIGHT
from ..jit import inline, kernel
from ..networks.layers import LANES, OUTPUT, Layers, Tape, Tile
from ..networks.mlp import tanh
from ..networks.products import PANEL
from ..rows import Rows, entries
from ..vectors import address, lanes_for, load, store, total, zeros
from .groups import BEFORE, GROUP, KEY, LAST, Groups, add_item, count_groups

_SPAN = 128  # floats that a long sum keeps in registers
_WIDE, _FOUR = lanes_for(_SPAN), lanes_for(4)  # every length here is a multiple of this
# The columns of `Tower.by_row`.
OWN, LENGTH, MASS, ROW_CLICKS, OWN_GRADIENT = range(5)


class Layout(NamedTuple):
    side: int  # 0 for queries and 1 for documents
    n_strips: int
    n_facing: int  # blocks of a strip that face the other side
    block: int  # floats in a block
    width: int  # of the vector, before its last two components
    has_pairs: bool  # whether the side's own features interact
    in_series: bool  # tanh, layers, tanh; or else the layers are a residual
    anchor: float32
    radius: float32  # the length that vectors are scaled to, or 0 for none
    share: float32  # 1 / (the factors that a feature trains)


class Tower(NamedTuple):
    layout: Layout
    records: np.ndarray
    factors: np.ndarray
    strips: np.ndarray  # int64 (n_fields,): the strip of each field
    blocks: np.ndarray  # int64 (n_strips + n_facing,): where the blocks for those fields start
    # The batch, with a row for each of its distinct queries or documents.
    inputs: Tape  # the strips
    outputs: Tape  # the vectors
    by_row: np.ndarray  # float32 (capacity, 5)


class Entries(NamedTuple):
    """The entries of each planned batch's distinct rows, grouped by feature."""

    groups: Groups
    starts: np.ndarray  # int32 (n_plans, rows + 1)
    places: np.ndarray  # int32 (n_plans, entries, 2): an entry's row and its strip
    values: np.ndarray  # float32 (n_plans, entries)


class Rates(NamedTuple):
    linear: float32
    by_field: np.ndarray  # float32: of the factors
    fields: np.ndarray  # of the features


@inline
def row_of(array: np.ndarray, row: int) -> int:
    return address(array, np.intp(row) * array.shape[1], array.shape[1])


@inline
def shifted(start: int, n_floats: int) -> int:
    return start + 4 * n_floats


@inline
def clear(target: int, size: int) -> None:
    for at in range(0, size, 4):
        store(target, at, zeros(_FOUR))


@inline
def add_scaled(target: int, scale: float32, source: int, size: int) -> None:
    wide = size & -PANEL
    for at in range(0, wide, PANEL):
        store(target, at, load(target, at, LANES) + scale * load(source, at, LANES))
    for at in range(wide, size, 4):
        store(target, at, load(target, at, _FOUR) + scale * load(source, at, _FOUR))


@inline
def dot(left: int, right: int, size: int) -> float32:
    wide, summed, rest = size & -PANEL, zeros(LANES), zeros(_FOUR)
    for at in range(0, wide, PANEL):
        summed += load(left, at, LANES) * load(right, at, LANES)
    for at in range(wide, size, 4):
        rest += load(left, at, _FOUR) * load(right, at, _FOUR)
    return total(summed) + total(rest)


@kernel
def plan_entries(
    rows: Rows,
    strips: np.ndarray,
    chosen: np.ndarray,
    planned: Entries,
    plan: int,
) -> None:
    """Copy the entries of the chosen rows into a plan."""
    planned.groups.marks[plan, -1] = planned.starts[plan, 0] = item = 0
    for position in range(len(chosen)):
        for entry in entries(rows, chosen[position]):
            feature = np.intp(rows.features[entry])
            add_item(planned.groups, plan, feature, item)
            planned.places[plan, item, 0], planned.places[plan, item, 1] = (
                position,
                strips[rows.fields[feature]],
            )
            planned.values[plan, item] = rows.values[entry]  # type: ignore[index]
            item += 1
        planned.starts[plan, position + 1] = item


@inline
def _place(layout: Layout, strip: int, facing: int) -> int:
    """Return where a block goes in the vector, which is ordered by the query's field first."""
    if layout.side:
        return (facing * layout.n_strips + strip) * layout.block
    return (strip * layout.n_facing + facing) * layout.block


@kernel
def pool_strips(tower: Tower, planned: Entries, plan: int, tile: Tile) -> None:
    """Fill the strips of a tile of rows, and their own scores."""
    layout, blocks, length = tower.layout, tower.blocks, tower.factors.shape[1]
    table, block = planned.groups.table[plan], layout.block
    done = length & -_SPAN if layout.n_strips == 1 else 0
    for row in range(tile[0], tile[1]):
        strips, own, pairs = row_of(tower.inputs.values, row), float32(0), float32(0)
        for at in range(0, done, _SPAN):
            summed = zeros(_WIDE)
            for item in range(planned.starts[plan, row], planned.starts[plan, row + 1]):
                factors = row_of(tower.factors, table[KEY, table[GROUP, item]])
                summed += planned.values[plan, item] * load(factors, at, _WIDE)
            store(strips, at, summed)
        clear(shifted(strips, done), layout.n_strips * length - done)
        for item in range(planned.starts[plan, row], planned.starts[plan, row + 1]):
            feature, x = table[KEY, table[GROUP, item]], planned.values[plan, item]
            factors, strip = row_of(tower.factors, feature), planned.places[plan, item, 1]
            target = shifted(strips, strip * length + done)
            add_scaled(target, x, shifted(factors, done), length - done)
            own += x * tower.records[feature, WEIGHT]
            if layout.has_pairs:  # a feature is no partner of itself
                itself = shifted(factors, blocks[strip])
                pairs -= x * x * dot(itself, itself, block)
        for first in range(layout.n_strips * layout.has_pairs):
            for second in range(first + 1):
                mine = shifted(strips, first * length + blocks[second])
                theirs = shifted(strips, second * length + blocks[first])
                pairs += float32(1 + (second < first)) * dot(mine, theirs, block)
        tower.by_row[row, OWN] = own + pairs / float32(2)
        vector = row_of(tower.outputs.values, row)
        clear(vector, tower.outputs.values.shape[1])
        for strip in range(layout.n_strips * (not layout.in_series)):
            for facing in range(layout.n_facing):
                source = shifted(strips, strip * length + blocks[layout.n_strips + facing])
                add_scaled(
                    shifted(vector, _place(layout, strip, facing)), float32(1), source, block
                )


@kernel
def finish_vectors(tower: Tower, tile: Tile) -> None:
    layout, vectors = tower.layout, tower.outputs.values
    for row in range(tile[0], tile[1]):
        vectors[row, layout.width + layout.side] = tower.by_row[row, OWN]
        vectors[row, layout.width + 1 - layout.side] = layout.anchor
        if layout.radius:
            vector, size = row_of(vectors, row), vectors.shape[1]
            length = tower.by_row[row, LENGTH] = np.sqrt(dot(vector, vector, size) + float32(1e-6))
            for at in range(0, size, PANEL):
                store(vector, at, layout.radius / length * load(vector, at, LANES))


@kernel
def differentiate_strips(tower: Tower, tile: Tile) -> None:
    """From the gradient by the vectors, find that by the strips and by the own scores."""
    layout, blocks, length = tower.layout, tower.blocks, tower.factors.shape[1]
    block, size = layout.block, tower.outputs.values.shape[1]
    for row in range(tile[0], tile[1]):
        vector, gradient = row_of(tower.outputs.values, row), row_of(tower.outputs.deltas, row)
        if layout.radius:  # d(r z / |z|) = (I - u u') r / |z|, for the unit vector u
            along = dot(gradient, vector, size) / (layout.radius * layout.radius)
            scale = layout.radius / tower.by_row[row, LENGTH]
            for at in range(0, size, PANEL):
                across = load(gradient, at, LANES) - along * load(vector, at, LANES)
                store(gradient, at, scale * across)
        by_own = tower.outputs.deltas[row, layout.width + layout.side]
        tower.by_row[row, OWN_GRADIENT] = by_own
        strips, deltas = row_of(tower.inputs.values, row), row_of(tower.inputs.deltas, row)
        clear(deltas, layout.n_strips * length)
        for strip in range(layout.n_strips * (not layout.in_series)):
            for facing in range(layout.n_facing):
                target = shifted(deltas, strip * length + blocks[layout.n_strips + facing])
                add_scaled(
                    target, float32(1), shifted(gradient, _place(layout, strip, facing)), block
                )
            for other in range(layout.n_strips * layout.has_pairs):
                partner = shifted(strips, other * length + blocks[strip])
                add_scaled(shifted(deltas, strip * length + blocks[other]), by_own, partner, block)


@inline
def _tanh_of(target: int, source: int, size: int) -> None:
    for at in range(0, size, PANEL):
        store(target, at, tanh(load(source, at, LANES)))


@inline
def _through_tanh(deltas: int, outputs: int, size: int) -> None:
    for at in range(0, size, PANEL):
        y = load(outputs, at, LANES)
        store(deltas, at, (float32(1) - y * y) * load(deltas, at, LANES))


@kernel
def layers_forward(layers: Layers, tower: Tower, tile: Tile, step: int) -> None:
    layout, inputs, last = tower.layout, tower.inputs.values, layers.plan[-1, OUTPUT]
    for row in range(tile[0], tile[1] * layout.in_series):
        _tanh_of(row_of(inputs, row), row_of(inputs, row), inputs.shape[1])
    call(layers.forward, (layers, tower.inputs, tile, step))
    for row in range(tile[0], tile[1]):
        outputs = shifted(row_of(layers.tape.values, row), last)
        if layout.in_series:
            _tanh_of(outputs, outputs, layout.width)
        add_scaled(row_of(tower.outputs.values, row), float32(1), outputs, layout.width)


@kernel
def layers_backward(layers: Layers, tower: Tower, tile: Tile) -> None:
    layout, inputs, last = tower.layout, tower.inputs, layers.plan[-1, OUTPUT]
    for row in range(tile[0], tile[1]):
        deltas = shifted(row_of(layers.tape.deltas, row), last)
        clear(deltas, layout.width)
        add_scaled(deltas, float32(1), row_of(tower.outputs.deltas, row), layout.width)
        if layout.in_series:
            _through_tanh(deltas, shifted(row_of(layers.tape.values, row), last), layout.width)
    call(layers.backward, (layers, inputs, tile))
    for row in range(tile[0], tile[1] * layout.in_series):
        _through_tanh(
            row_of(inputs.deltas, row), row_of(inputs.values, row), inputs.values.shape[1]
        )


@kernel
def update_features(
    tower: Tower,
    planned: Entries,
    plan: int,
    part: tuple[int, int],
    rates: Rates,
    scratch: np.ndarray,
) -> None:
    """Take one step of AdaGrad for a part of the batch's features, from their summed gradients.

    A feature's penalty is spread over its pairs, and applied by the proximal step
    `v = (v - step * gradient) / (1 + step * decay)`, which is stable for any decay.
    """
    layout, records, length = tower.layout, tower.records, tower.factors.shape[1]
    table, gradient = planned.groups.table[plan], address(scratch, 0, length)
    done = length & -_SPAN
    rest = shifted(gradient, done)
    # Common features come first, so the parts take turns.
    for group in range(part[0], count_groups(planned.groups, plan), part[1]):
        for at in range(0, done, _SPAN):
            item, summed = table[LAST, group], zeros(_WIDE)
            while item >= 0:
                row, strip = planned.places[plan, item, 0], planned.places[plan, item, 1]
                deltas = load(row_of(tower.inputs.deltas, row), strip * length + at, _WIDE)
                item, summed = table[BEFORE, item], summed + planned.values[plan, item] * deltas
            store(gradient, at, summed)
        feature, item, strip = table[KEY, group], table[LAST, group], np.int32(0)
        by_weight = by_square = mass = spread = float32(0)
        clear(rest, length - done)
        while item >= 0:
            row, strip = planned.places[plan, item, 0], planned.places[plan, item, 1]
            x, deltas = planned.values[plan, item], row_of(tower.inputs.deltas, row)
            add_scaled(rest, x, shifted(deltas, strip * length + done), length - done)
            by_weight += x * tower.by_row[row, OWN_GRADIENT]
            by_square += x * x * tower.by_row[row, OWN_GRADIENT]
            mass += x * x * tower.by_row[row, MASS]
            spread += x * x
            item = table[BEFORE, item]
        factors = row_of(tower.factors, feature)
        if layout.has_pairs:
            own = tower.blocks[strip]
            add_scaled(shifted(gradient, own), -by_square, shifted(factors, own), layout.block)

        # A step of a feature that many rows share moves all their scores at once.
        damping = np.sqrt(spread) if spread > 1 else float32(1)
        records[feature, LINEAR_SUM] += by_weight * by_weight
        step = rates.linear / np.sqrt(damping * records[feature, LINEAR_SUM])
        kept = float32(1) / (float32(1) + step * mass * records[feature, LINEAR_DECAY])
        records[feature, WEIGHT] = kept * (records[feature, WEIGHT] - step * by_weight)

        records[feature, FACTOR_SUM] += layout.share * dot(gradient, gradient, length)
        rate = rates.by_field[rates.fields[feature]]
        step = rate / (damping * np.sqrt(records[feature, FACTOR_SUM]))
        kept = float32(1) / (float32(1) + step * mass * records[feature, FACTOR_DECAY])
        wide = length & -PANEL
        for at in range(0, wide, PANEL):
            store(factors, at, kept * (load(factors, at, LANES) - step * load(gradient, at, LANES)))
        for at in range(wide, length, 4):
            store(factors, at, kept * (load(factors, at, _FOUR) - step * load(gradient, at, _FOUR)))
