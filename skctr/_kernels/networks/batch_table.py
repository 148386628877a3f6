"""The table's side of a mini-batch: the linear weights, the embeddings and FM's pairs.

The whole batch reads the table first, and notes what each entry saw. Its rows then update the
table in turn.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from ..factors.fm import FM, prefetch_feature
from ..factors.linear import linear_term
from ..factors.optimisers import (
    WEIGHT,
    Optimiser,
    reach_of,
    update,
    with_clipped_step,
    without_overshoot,
)
from ..factors.posteriors import Noise, pick_draw, sample_factors, updated_factors
from ..factors.sweep import Targets, look_ahead
from ..jit import inline
from ..losses import evaluate, is_unbounded
from ..rows import Rows, coming_feature, entries, value
from ..vectors import PAIR, aligned_empty, load, pair, prefetch, store, total, width_of, zeros
from .layers import Tape
from .pooling import Wiring, add_input, clear_inputs

# The columns of `Readings.by_row`.
SCORE, NORM, GRADIENT, CURVATURE, FEEDBACK, REACH, SAMPLE_WEIGHT = range(7)


class Embeddings(NamedTuple):
    table: FM
    wiring: Wiring
    has_pairs: bool  # whether the score has FM's term


class Readings(NamedTuple):
    """What a batch saw of the table. All the arrays are float32."""

    weights: np.ndarray  # (n_entries,)
    vectors: np.ndarray  # (n_entries, width): x v
    sums: np.ndarray  # (n_rows, width): each row's sum of x v
    by_row: np.ndarray  # (n_rows, 8)

    @staticmethod
    def build(n_rows: int, n_entries: int, width: int) -> "Readings":
        shapes = (n_entries,), (n_entries, width), (n_rows, width), (n_rows, 8)
        return Readings(*(aligned_empty(*shape) for shape in shapes))


@inline
def read_batch(
    embeddings: Embeddings,
    rows: Rows,
    batch: np.ndarray,
    noise: Noise | None,
    readings: Readings,
    inputs: Tape,
) -> None:
    """Pool the rows' embeddings, and score their row terms."""
    table, wiring, has_pairs = embeddings
    lanes, width, slot = table.lanes, width_of(table.lanes), 0
    for position in range(len(batch)):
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
            readings.weights[np.uint64(slot)] = table.records[feature, WEIGHT]
            term, term_variance = linear_term(table, rows, entry, noise)
            score, variance, norm = score + term, variance + term_variance, norm + x * x
            vector = x * sample_factors(table, rows, feature, entry, 0, lanes, noise)
            add_input(wiring, rows, feature, x, vector, lanes, inputs.values, position)
            if has_pairs:
                store(readings.vectors, slot * width, vector)
                pairs += summed * vector
                summed += vector
            slot += 1
        if noise is not None:  # a sum of independent normal draws is one draw
            score += np.sqrt(variance) * noise.draws[pick_draw(noise, ~row), 0]
        store(readings.sums, position * width, summed)
        readings.by_row[position, SCORE] = score + total(pairs) + table.bias[0, WEIGHT]
        readings.by_row[position, NORM] = norm


@inline
def differentiate_loss(targets: Targets, batch: np.ndarray, by_row: np.ndarray) -> float:
    """Fill in the rest of `by_row` from the finished scores, and return the summed loss."""
    summed = 0.0
    for position in range(len(batch)):
        row, score = batch[position], np.float64(by_row[position, SCORE])
        weight = targets.weights[row] if len(targets.weights) else float32(1)
        score += targets.offsets[row] if len(targets.offsets) else 0
        cost, gradient, curvature = evaluate(targets.loss, score, np.float64(targets.values[row]))
        summed += weight * cost
        by_row[position, GRADIENT] = weight * gradient
        by_row[position, CURVATURE] = weight * weight * curvature
        stiffness = curvature if curvature else abs(gradient) / 4  # the hinge has no curvature
        by_row[position, FEEDBACK] = weight * stiffness * (by_row[position, NORM] + 1)
        by_row[position, REACH] = weight * (abs(gradient) + stiffness)
        by_row[position, SAMPLE_WEIGHT] = weight
    return summed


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
def _reach(
    embeddings: Embeddings,
    rows: Rows,
    row: int,
    optimiser: Optimiser,
    readings: Readings,
    position: int,
    slot: int,
) -> float32:
    """Return `sweep.reach` for a row of the batch, whose first entry was read into `slot`."""
    table, by_row = embeddings.table, readings.by_row
    lanes, width, reaches = table.lanes, width_of(table.lanes), zeros(PAIR)
    increment = by_row[position, CURVATURE]
    curvature = increment / by_row[position, SAMPLE_WEIGHT]
    summed = load(readings.sums, position * width, lanes)
    for entry in entries(rows, row):
        norm = by_factors = float32(0)
        if embeddings.has_pairs:
            others = summed - load(readings.vectors, slot * width, lanes)
            norm = total(others * others)
            by_factors = curvature * norm + abs(by_row[position, GRADIENT])
        square = value(rows, entry) * value(rows, entry)
        increments = square * increment * pair(1, table.share * norm)
        curvatures = square * pair(curvature, by_factors)
        reaches += reach_of(optimiser, table.records, rows.features[entry], increments, curvatures)
        slot += 1
    return total(reaches)


@inline
def update_table(
    embeddings: Embeddings,
    loss: int,
    rows: Rows,
    batch: np.ndarray,
    noise: Noise | None,
    optimiser: Optimiser,
    readings: Readings,
    inputs: Tape,
) -> None:
    """Update the bias and the features of each row in turn."""
    table, wiring, has_pairs = embeddings
    lanes, width, by_row, slot = table.lanes, width_of(table.lanes), readings.by_row, 0
    seen_bias = table.bias[0, WEIGHT]
    for position in range(len(batch)):
        own = with_clipped_step(optimiser, by_row[position, SAMPLE_WEIGHT])
        if is_unbounded(loss):
            reach = _reach(embeddings, rows, batch[position], own, readings, position, slot)
            own = without_overshoot(own, reach)
        drift = table.bias[0, WEIGHT] - seen_bias
        gradient, increment = _gradient_now(by_row, position, drift, noise)
        update(own, table.bias, 0, pair(increment, 0), gradient, float32(0))
        summed = load(readings.sums, position * width, lanes)
        for entry in entries(rows, batch[position]):
            feature, x = rows.features[entry], value(rows, entry)
            place = wiring.places[rows.fields[feature]]
            drift = x * (table.records[feature, WEIGHT] - readings.weights[np.uint64(slot)])
            others = dense = zeros(lanes)
            if has_pairs:
                seen = load(readings.vectors, slot * width, lanes)
                others = summed - seen
                now = sample_factors(table, rows, feature, entry, 0, lanes, noise)
                drift += total(others * (x * now - seen))
            if place >= 0:
                dense = load(inputs.deltas, position * inputs.deltas.shape[1] + place, lanes)
            gradient, increment = _gradient_now(by_row, position, drift, noise)
            by_factors = table.share * total(increment * others * others + dense * dense)
            increments = x * x * pair(increment, by_factors)
            step = update(own, table.records, feature, increments, gradient * x, own.l1)
            if has_pairs or place >= 0:
                direction = gradient * others + dense
                moved = updated_factors(table, rows, feature, 0, lanes, noise, step, x, direction)
                store(table.factors, np.intp(feature) * width, moved)
            slot += 1
