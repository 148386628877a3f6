"""One side of a ranker: from its rows to vectors whose inner product is the score, and back.

A row's embeddings are summed into *strips*: one for FM and DSSM, and one for each field for FFM.
Its vector holds the blocks of the strips that face the other side. Two more components follow:
`(bias, c)` for a query and `(c, bias)` for a document, where a side's *bias* is the score of its
features alone and `c` is a constant. DSSM then applies its layers, and scales the vector to a
fixed length.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from ..calls import call
from ..elementary import tanh
from ..factors.optimisers import WEIGHT, Optimiser, stepped, update_from_batch
from ..jit import inline, kernel, subroutine
from ..networks.layers import LANES, OUTPUT, Layers, Tape, Tile
from ..networks.products import PANEL
from ..rows import Rows, entries
from ..vectors import FOUR, address, lanes_for, load, pair, store, total, zeros
from .groups import BEFORE, GROUP, KEY, LAST, Groups, add_item, count_groups

_SPAN = 128  # floats that a long sum keeps in registers
_WIDE = lanes_for(_SPAN)
# The columns of `Tower.by_row`. LENGTH is the vector's before scaling, and MASS is how many rows'
# worth of penalty the row's pairs bring.
BIAS, LENGTH, MASS, ROW_CLICKS, BIAS_GRADIENT = range(5)
_ROW, _STRIP = range(2)  # the columns of `PlannedEntries.places`


class Layout(NamedTuple):
    side: int  # 0 for queries and 1 for documents
    n_strips: int
    n_facing: int  # blocks of a strip that face the other side
    block: int  # floats in a block
    width: int  # of the vector, before its last two components
    has_pairs: bool  # whether the side's features interact with each other
    in_series: bool  # tanh, layers, tanh; or else the layers are a residual
    bias_component: float32  # the constant that multiplies the other side's bias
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


class PlannedEntries(NamedTuple):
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
def _round_down(size: int, power_of_two: int) -> int:
    return size & -power_of_two


@inline
def clear(target: int, size: int) -> None:
    """Zero the floats at an address. Every `size` in this file is a multiple of 4."""
    for at in range(0, size, 4):
        store(target, at, zeros(FOUR))


@inline
def add_scaled(target: int, scale: float32, source: int, size: int) -> None:
    wide = _round_down(size, PANEL)
    for at in range(0, wide, PANEL):
        store(target, at, load(target, at, LANES) + scale * load(source, at, LANES))
    for at in range(wide, size, 4):
        store(target, at, load(target, at, FOUR) + scale * load(source, at, FOUR))


@inline
def dot(left: int, right: int, size: int) -> float32:
    wide = _round_down(size, PANEL)
    summed = zeros(LANES)
    rest = zeros(FOUR)
    for at in range(0, wide, PANEL):
        summed += load(left, at, LANES) * load(right, at, LANES)
    for at in range(wide, size, 4):
        rest += load(left, at, FOUR) * load(right, at, FOUR)
    return total(summed) + total(rest)


@subroutine
def plan_entries(
    rows: Rows, strips: np.ndarray, chosen: np.ndarray, planned: PlannedEntries, plan: int
) -> None:
    """Copy the entries of the chosen rows into a plan."""
    planned.groups.marks[plan, -1] = 0
    planned.starts[plan, 0] = 0
    item = 0
    for position in range(len(chosen)):
        for entry in entries(rows, chosen[position]):
            feature = np.intp(rows.features[entry])
            add_item(planned.groups, plan, feature, item)
            planned.places[plan, item, _ROW] = position
            planned.places[plan, item, _STRIP] = strips[rows.fields[feature]]
            planned.values[plan, item] = rows.values[entry]  # type: ignore[index]
            item += 1
        planned.starts[plan, position + 1] = item


@inline
def _place(layout: Layout, strip: int, facing: int) -> int:
    """Return where a block goes in the vector, which is ordered by the query's field first."""
    if layout.side:
        return (facing * layout.n_strips + strip) * layout.block
    return (strip * layout.n_facing + facing) * layout.block


@subroutine
def pool_strips(tower: Tower, planned: PlannedEntries, plan: int, tile: Tile) -> None:
    """Fill the strips of a tile of rows, their biases, and the blocks of their vectors."""
    layout = tower.layout
    blocks = tower.blocks
    block = layout.block
    length = tower.factors.shape[1]
    table = planned.groups.table[plan]
    # A single long strip is summed in registers, a span at a time. The rest is summed in memory.
    in_spans = _round_down(length, _SPAN) if layout.n_strips == 1 else 0
    for row in range(tile[0], tile[1]):
        strips = row_of(tower.inputs.values, row)
        first_item = planned.starts[plan, row]
        last_item = planned.starts[plan, row + 1]
        for at in range(0, in_spans, _SPAN):
            summed = zeros(_WIDE)
            for item in range(first_item, last_item):
                factors = row_of(tower.factors, table[KEY, table[GROUP, item]])
                summed += planned.values[plan, item] * load(factors, at, _WIDE)
            store(strips, at, summed)
        clear(shifted(strips, in_spans), layout.n_strips * length - in_spans)

        linear = ordered_pairs = float32(0)
        for item in range(first_item, last_item):
            feature = table[KEY, table[GROUP, item]]
            x = planned.values[plan, item]
            strip = planned.places[plan, item, _STRIP]
            factors = row_of(tower.factors, feature)
            target = shifted(strips, strip * length + in_spans)
            add_scaled(target, x, shifted(factors, in_spans), length - in_spans)
            linear += x * tower.records[feature, WEIGHT]
            if layout.has_pairs:  # a feature is no partner of itself
                itself = shifted(factors, blocks[strip])
                ordered_pairs -= x * x * dot(itself, itself, block)
        if layout.has_pairs:
            for first in range(layout.n_strips):
                for second in range(first + 1):
                    left = shifted(strips, first * length + blocks[second])
                    right = shifted(strips, second * length + blocks[first])
                    n_orders = float32(1) if second == first else float32(2)
                    ordered_pairs += n_orders * dot(left, right, block)
        tower.by_row[row, BIAS] = linear + ordered_pairs / float32(2)

        vector = row_of(tower.outputs.values, row)
        clear(vector, tower.outputs.values.shape[1])
        if layout.in_series:  # then only the layers' outputs make the vector
            continue
        for strip in range(layout.n_strips):
            for facing in range(layout.n_facing):
                source = shifted(strips, strip * length + blocks[layout.n_strips + facing])
                target = shifted(vector, _place(layout, strip, facing))
                add_scaled(target, float32(1), source, block)


@subroutine
def finish_vectors(tower: Tower, tile: Tile) -> None:
    """Append the last two components, and scale the vectors if they have a fixed length."""
    layout = tower.layout
    vectors = tower.outputs.values
    size = vectors.shape[1]
    for row in range(tile[0], tile[1]):
        vectors[row, layout.width + layout.side] = tower.by_row[row, BIAS]
        vectors[row, layout.width + 1 - layout.side] = layout.bias_component
        if layout.radius:
            vector = row_of(vectors, row)
            length = np.sqrt(dot(vector, vector, size) + float32(1e-6))
            tower.by_row[row, LENGTH] = length
            for at in range(0, size, PANEL):
                store(vector, at, layout.radius / length * load(vector, at, LANES))


@subroutine
def differentiate_strips(tower: Tower, tile: Tile) -> None:
    """From the gradient by the vectors, find that by the strips and by the biases."""
    layout = tower.layout
    blocks = tower.blocks
    block = layout.block
    length = tower.factors.shape[1]
    size = tower.outputs.values.shape[1]
    for row in range(tile[0], tile[1]):
        vector = row_of(tower.outputs.values, row)
        gradient = row_of(tower.outputs.deltas, row)
        if layout.radius:  # d(r z / |z|) = (I - u u') r / |z|, for the unit vector u
            along = dot(gradient, vector, size) / (layout.radius * layout.radius)
            scale = layout.radius / tower.by_row[row, LENGTH]
            for at in range(0, size, PANEL):
                across = load(gradient, at, LANES) - along * load(vector, at, LANES)
                store(gradient, at, scale * across)
        by_bias = tower.outputs.deltas[row, layout.width + layout.side]
        tower.by_row[row, BIAS_GRADIENT] = by_bias

        strips = row_of(tower.inputs.values, row)
        deltas = row_of(tower.inputs.deltas, row)
        clear(deltas, layout.n_strips * length)
        if layout.in_series:  # then the layers fill the deltas
            continue
        for strip in range(layout.n_strips):
            for facing in range(layout.n_facing):
                source = shifted(gradient, _place(layout, strip, facing))
                target = shifted(deltas, strip * length + blocks[layout.n_strips + facing])
                add_scaled(target, float32(1), source, block)
            if layout.has_pairs:
                for other in range(layout.n_strips):
                    partner = shifted(strips, other * length + blocks[strip])
                    target = shifted(deltas, strip * length + blocks[other])
                    add_scaled(target, by_bias, partner, block)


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
    """Add the layers' outputs to the vectors of a tile."""
    layout = tower.layout
    inputs = tower.inputs.values
    if layout.in_series:
        for row in range(tile[0], tile[1]):
            _tanh_of(row_of(inputs, row), row_of(inputs, row), inputs.shape[1])
    call(layers.forward, (layers, tower.inputs, tile, step))
    for row in range(tile[0], tile[1]):
        outputs = shifted(row_of(layers.tape.values, row), layers.plan[-1, OUTPUT])
        if layout.in_series:
            _tanh_of(outputs, outputs, layout.width)
        add_scaled(row_of(tower.outputs.values, row), float32(1), outputs, layout.width)


@kernel
def layers_backward(layers: Layers, tower: Tower, tile: Tile) -> None:
    """Take the gradient by the vectors back through the layers, and add it to the strips'."""
    layout = tower.layout
    inputs = tower.inputs
    output = layers.plan[-1, OUTPUT]
    for row in range(tile[0], tile[1]):
        deltas = shifted(row_of(layers.tape.deltas, row), output)
        clear(deltas, layout.width)
        add_scaled(deltas, float32(1), row_of(tower.outputs.deltas, row), layout.width)
        if layout.in_series:
            _through_tanh(deltas, shifted(row_of(layers.tape.values, row), output), layout.width)
    call(layers.backward, (layers, inputs, tile))
    if layout.in_series:
        size = inputs.values.shape[1]
        for row in range(tile[0], tile[1]):
            _through_tanh(row_of(inputs.deltas, row), row_of(inputs.values, row), size)


@inline
def _damped_adagrad(linear_rate: float32, factor_rate: float32, spread: float32) -> Optimiser:
    """Return AdaGrad for a feature whose squared values sum to `spread` over the batch.

    A step of a feature that many rows share moves all their scores at once, so it is shorter.
    """
    damping = spread if spread > 1 else float32(1)
    linear_growth = np.sqrt(damping) / (linear_rate * linear_rate)
    factor_growth = damping / (factor_rate * factor_rate)
    none = float32(0)
    return Optimiser(linear_growth, factor_growth, none, none, none, float32(1))


@subroutine
def update_features(
    tower: Tower,
    planned: PlannedEntries,
    plan: int,
    part: tuple[int, int],
    rates: Rates,
    scratch: np.ndarray,
) -> None:
    """Sum the gradients of a part of the batch's features, and update each feature once."""
    layout = tower.layout
    length = tower.factors.shape[1]
    table = planned.groups.table[plan]
    gradient = address(scratch, 0, length)
    in_spans = _round_down(length, _SPAN)  # as in `pool_strips`
    in_panels = _round_down(length, PANEL)
    rest = shifted(gradient, in_spans)
    # Common features come first, so the parts take turns.
    for group in range(part[0], count_groups(planned.groups, plan), part[1]):
        for at in range(0, in_spans, _SPAN):
            summed = zeros(_WIDE)
            item = table[LAST, group]
            while item >= 0:
                deltas = row_of(tower.inputs.deltas, planned.places[plan, item, _ROW])
                start = planned.places[plan, item, _STRIP] * length + at
                summed += planned.values[plan, item] * load(deltas, start, _WIDE)
                item = table[BEFORE, item]
            store(gradient, at, summed)

        clear(rest, length - in_spans)
        by_weight = by_square = mass = spread = float32(0)
        strip = np.int32(0)
        item = table[LAST, group]
        while item >= 0:
            row = planned.places[plan, item, _ROW]
            strip = planned.places[plan, item, _STRIP]
            x = planned.values[plan, item]
            deltas = shifted(row_of(tower.inputs.deltas, row), strip * length + in_spans)
            add_scaled(rest, x, deltas, length - in_spans)
            by_weight += x * tower.by_row[row, BIAS_GRADIENT]
            by_square += x * x * tower.by_row[row, BIAS_GRADIENT]
            mass += x * x * tower.by_row[row, MASS]
            spread += x * x
            item = table[BEFORE, item]
        feature = table[KEY, group]
        factors = row_of(tower.factors, feature)
        if layout.has_pairs:  # a feature is no partner of itself
            diagonal = tower.blocks[strip]
            itself = shifted(factors, diagonal)
            add_scaled(shifted(gradient, diagonal), -by_square, itself, layout.block)

        optimiser = _damped_adagrad(rates.linear, rates.by_field[rates.fields[feature]], spread)
        increments = pair(by_weight * by_weight, layout.share * dot(gradient, gradient, length))
        step = update_from_batch(optimiser, tower.records, feature, increments, by_weight, mass)
        for at in range(0, in_panels, PANEL):
            panel = load(factors, at, LANES)
            store(factors, at, stepped(panel, step, float32(1), load(gradient, at, LANES)))
        for at in range(in_panels, length, 4):
            four = load(factors, at, FOUR)
            store(factors, at, stepped(four, step, float32(1), load(gradient, at, FOUR)))
