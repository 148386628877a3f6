"""The table's side of a mini-batch: the linear weights, the embeddings and FM's pairs.

Tiles only read the table. For each entry they leave a *visit*, sorted by the part of the table
that its feature is in. Then each part applies its visits in the order of the rows, so that no two
threads write to one feature, and the result does not depend on how many there are.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from .fm import FM, prefetch_feature
from .jit import inline
from .layers import Tape, Tile
from .linear import linear_term
from .losses import evaluate
from .optimisers import WEIGHT, Optimiser, update, with_clipped_step
from .pooling import Wiring, add_input, clear_inputs
from .posteriors import Noise, pick_draw, sample_factors, updated_factors
from .rows import Rows, coming_feature, entries, value
from .sweep import Targets, look_ahead
from .vectors import aligned_empty, load, pair, prefetch, store, total, width_of, zeros

# The columns of `Visits.indices`, `Visits.numbers` and `Visits.by_row`.
POSITION, FEATURE, ENTRY, PLACE = range(4)
X, SEEN_WEIGHT = range(2)
SCORE, NORM, COST, GRADIENT, CURVATURE, FEEDBACK, REACH, SAMPLE_WEIGHT = range(8)
_AHEAD = 12  # visits between a feature's prefetch and its update


class Embeddings(NamedTuple):
    table: FM
    wiring: Wiring
    has_pairs: bool  # whether the score has FM's term
    dense_share: float32  # multiplies the dense terms' gradients, to set their learning rate


class Visits(NamedTuple):
    indices: np.ndarray  # int64 (n_tiles * room, 4)
    numbers: np.ndarray  # float32 (n_tiles * room, 2)
    vectors: np.ndarray  # float32 (n_tiles * room, width): x v, as the tile saw it
    ends: np.ndarray  # int64 (n_tiles, n_parts or more): where each part's visits end
    room: int  # for the visits of one tile
    by_row: np.ndarray  # float32 (capacity, 8)
    sums: np.ndarray  # float32 (capacity, width): each row's sum of x v

    @staticmethod
    def build(n_tiles: int, room: int, n_parts: int, capacity: int, width: int) -> "Visits":
        n_visits = n_tiles * room
        return Visits(
            np.empty((n_visits, 4), np.int64),
            aligned_empty(n_visits, 2),
            aligned_empty(n_visits, width),
            np.empty((n_tiles, n_parts + 16), np.int64),  # so that tiles share no cache line
            room,
            aligned_empty(capacity, 8),
            aligned_empty(capacity, width),
        )


@inline
def _part_of(feature: int, n_parts: int) -> uint64:
    """Features that may share a cache line go to one part."""
    mixed = uint32((uint64(feature) >> uint64(2)) * uint64(0x9E3779B1))
    return (uint64(mixed) * uint64(n_parts)) >> uint64(32)


@inline
def read_tile(
    embeddings: Embeddings,
    rows: Rows,
    batch: np.ndarray,
    noise: Noise | None,
    visits: Visits,
    inputs: Tape,
    tile: Tile,
    number: int,
    n_parts: int,
) -> None:
    """Pool the embeddings of tile `number`, score its row terms, and leave its visits."""
    table, wiring, has_pairs, _ = embeddings
    lanes, width, cursors = table.lanes, width_of(table.lanes), visits.ends[number]
    for part in range(n_parts):
        cursors[part] = 0
    for position in range(tile[0], tile[1]):
        look_ahead(rows, batch, position)
        for entry in entries(rows, batch[position]):
            cursors[_part_of(rows.features[entry], n_parts)] += 1
    start = number * visits.room
    for part in range(n_parts):
        cursors[part], start = start, start + cursors[part]

    for position in range(tile[0], tile[1]):
        row, lead = batch[position], look_ahead(rows, batch, position)
        clear_inputs(inputs.values, position)
        clear_inputs(inputs.deltas, position)
        summed = pairs = zeros(lanes)
        score = variance = norm = float32(0)
        for entry in entries(rows, row):
            coming = coming_feature(rows, entry, lead)
            prefetch_feature(table, coming)
            prefetch(rows.fields, coming)
            feature, x = rows.features[entry], value(rows, entry)
            part = _part_of(feature, n_parts)
            slot = uint64(cursors[part])
            cursors[part] += 1
            visits.indices[slot, POSITION], visits.indices[slot, FEATURE] = position, feature
            visits.indices[slot, ENTRY] = entry
            visits.indices[slot, PLACE] = wiring.places[rows.fields[feature]]
            visits.numbers[slot, X] = x
            visits.numbers[slot, SEEN_WEIGHT] = table.records[feature, WEIGHT]
            term, term_variance = linear_term(table, rows, entry, noise)
            score, variance, norm = score + term, variance + term_variance, norm + x * x
            vector = x * sample_factors(table, rows, feature, entry, 0, lanes, noise)
            add_input(wiring, rows, feature, x, vector, lanes, inputs.values, position)
            if has_pairs:
                store(visits.vectors, np.intp(slot) * width, vector)
                pairs += summed * vector
                summed += vector
        if noise is not None:  # a sum of independent normal draws is one draw
            score += np.sqrt(variance) * noise.draws[pick_draw(noise, ~row), 0]
        store(visits.sums, position * width, summed)
        visits.by_row[position, SCORE] = score + total(pairs) + table.bias[0, WEIGHT]
        visits.by_row[position, NORM] = norm


@inline
def differentiate_loss(targets: Targets, batch: np.ndarray, by_row: np.ndarray, tile: Tile) -> None:
    """Fill in the rest of `by_row` from the finished scores."""
    for position in range(tile[0], tile[1]):
        row, score = batch[position], np.float64(by_row[position, SCORE])
        weight = targets.weights[row] if len(targets.weights) else float32(1)
        score += targets.offsets[row] if len(targets.offsets) else 0
        cost, gradient, curvature = evaluate(targets.loss, score, np.float64(targets.values[row]))
        by_row[position, COST], by_row[position, GRADIENT] = weight * cost, weight * gradient
        by_row[position, CURVATURE] = weight * weight * curvature
        stiffness = curvature if curvature else abs(gradient) / 4  # the hinge has no curvature
        by_row[position, FEEDBACK] = weight * stiffness * (by_row[position, NORM] + 1)
        by_row[position, REACH] = weight * (abs(gradient) + stiffness)
        by_row[position, SAMPLE_WEIGHT] = weight


@inline
def _gradient_now(
    by_row: np.ndarray, position: int, drift: float32, noise: Noise | None
) -> tuple[float32, float32]:
    """Return a row's gradient, after earlier rows have moved its score, and AdaGrad's increment.

    All the gradients of a batch are taken before its first update. A frequent feature would follow
    hundreds of them far past the optimum, so each is corrected to first order (Zheng et al., 2017,
    *Asynchronous SGD with Delay Compensation*): `g + h * (the score's change)`. A feature knows
    only its own `drift`, and takes it that the row's other features have moved alike.
    """
    correction, reach = by_row[position, FEEDBACK] * drift, by_row[position, REACH]
    # First order holds only nearby, and on heavy rows an unbounded correction would overshoot.
    correction = reach if correction > reach else -reach if correction < -reach else correction
    gradient = by_row[position, GRADIENT] + correction
    increment = gradient * gradient
    if noise is not None:  # as in `sweep`
        curvature, bound = by_row[position, CURVATURE], increment * float32(1 / 25)
        increment = curvature if curvature > bound else bound
    return gradient, increment


@inline
def update_bias(
    table: FM, by_row: np.ndarray, n_rows: int, noise: Noise | None, optimiser: Optimiser
) -> float:
    """Update the bias, and return the batch's summed loss."""
    seen, summed = table.bias[0, WEIGHT], 0.0
    for position in range(n_rows):
        gradient, increment = _gradient_now(by_row, position, table.bias[0, WEIGHT] - seen, noise)
        own = with_clipped_step(optimiser, by_row[position, SAMPLE_WEIGHT])
        update(own, table.bias, 0, pair(increment, 0), gradient, float32(0))
        summed += by_row[position, COST]
    return summed


@inline
def update_part(
    embeddings: Embeddings,
    rows: Rows,
    noise: Noise | None,
    optimiser: Optimiser,
    visits: Visits,
    inputs: Tape,
    n_tiles: int,
    part: int,
) -> None:
    """Apply the visits to one part of the table."""
    (table, _, has_pairs, dense_share), stride = embeddings, inputs.deltas.shape[1]
    lanes, width, indices = table.lanes, width_of(table.lanes), visits.indices
    for number in range(n_tiles):
        start = visits.ends[number, part - 1] if part else number * visits.room
        end = uint64(visits.ends[number, part])
        for slot in range(uint64(start), end):
            if slot + uint64(_AHEAD) < end:
                coming = slot + uint64(_AHEAD)  # its deltas may be in another core's cache
                prefetch_feature(table, indices[coming, FEATURE])
                prefetch(rows.fields, indices[coming, FEATURE])
                prefetch(inputs.deltas, indices[coming, POSITION] * stride + indices[coming, PLACE])
                prefetch(visits.sums, indices[coming, POSITION] * width)
            position, feature = uint64(indices[slot, POSITION]), uint64(indices[slot, FEATURE])
            x, place = visits.numbers[slot, X], indices[slot, PLACE]
            drift = x * (table.records[feature, WEIGHT] - visits.numbers[slot, SEEN_WEIGHT])
            others = dense = zeros(lanes)
            if has_pairs:
                seen = load(visits.vectors, np.intp(slot) * width, lanes)
                others = load(visits.sums, np.intp(position) * width, lanes) - seen
                now = sample_factors(table, rows, feature, indices[slot, ENTRY], 0, lanes, noise)
                drift += total(others * (x * now - seen))
            if place >= 0:
                dense = load(inputs.deltas, np.intp(position) * stride + place, lanes)
            gradient, increment = _gradient_now(visits.by_row, position, drift, noise)
            by_factors = table.share * total(increment * others * others + dense * dense)
            own = with_clipped_step(optimiser, visits.by_row[position, SAMPLE_WEIGHT])
            increments = x * x * pair(increment, by_factors)
            step = update(own, table.records, feature, increments, gradient * x, own.l1)
            if has_pairs or place >= 0:
                direction = gradient * others + dense_share * dense
                moved = updated_factors(table, rows, feature, 0, lanes, noise, step, x, direction)
                store(table.factors, np.intp(feature) * width, moved)
