"""The table's side of a mini-batch: the linear weights, the embeddings and FM's pairs.

The whole batch reads the table first, and notes what each entry saw. Its rows then update the
table in turn.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from ..factors.fm import FMView, add_to_pairs, prefetch_feature
from ..factors.linear import linear_term
from ..factors.optimisers import (
    WEIGHT,
    Optimiser,
    for_row,
    update,
    without_overshoot,
)
from ..factors.posteriors import Noise, pick_draw, sample_factors, updated_factors
from ..factors.sweep import Derivatives, Targets, feature_reach, increment_of, look_ahead
from ..jit import inline
from ..losses import evaluate, is_unbounded
from ..rows import Rows, coming_feature, entries, value
from ..vectors import PAIR, aligned_empty, load, pair, prefetch, store, total, width_of, zeros
from .layers import Tape
from .pooling import Wiring, add_input, clear_inputs

# The columns of `BatchReadings.by_row`.
SCORE = 0
NORM = 1  # sum_i x_i^2
GRADIENT = 2  # times the sample weight
CURVATURE = 3  # times the square of the sample weight
FEEDBACK = 4  # the gradient's change, over the change in one feature's part of the score
MAX_CORRECTION = 5  # the bound on that change of the gradient
SAMPLE_WEIGHT = 6


class Embeddings(NamedTuple):
    table: FMView
    wiring: Wiring
    has_pairs: bool  # whether the score has FM's term


class BatchReadings(NamedTuple):
    """What a batch saw of the table. All the arrays are float32."""

    weights: np.ndarray  # (n_entries,)
    vectors: np.ndarray  # (n_entries, width): x v
    sums: np.ndarray  # (n_rows, width): each row's sum of x v
    by_row: np.ndarray  # (n_rows, 8)

    @staticmethod
    def build(n_rows: int, n_entries: int, width: int) -> "BatchReadings":
        shapes = (n_entries,), (n_entries, width), (n_rows, width), (n_rows, 8)
        return BatchReadings(*(aligned_empty(*shape) for shape in shapes))


@inline
def read_batch(
    embeddings: Embeddings,
    rows: Rows,
    batch: np.ndarray,
    noise: Noise | None,
    readings: BatchReadings,
    inputs: Tape,
) -> None:
    """Pool the rows' embeddings, and score their row terms."""
    table, wiring, has_pairs = embeddings
    lanes = table.lanes
    width = width_of(lanes)
    slot = 0
    for position in range(len(batch)):
        row = batch[position]
        lead = look_ahead(rows, batch, position)
        clear_inputs(inputs.values, position)
        clear_inputs(inputs.deltas, position)
        summed = pairs = zeros(lanes)
        score = variance = norm = float32(0)
        for entry in entries(rows, row):
            coming = coming_feature(rows, entry, lead)
            prefetch_feature(table, coming)
            prefetch(rows.fields, coming)
            feature = rows.features[entry]
            x = value(rows, entry)
            readings.weights[np.uint64(slot)] = table.records[feature, WEIGHT]
            term, term_variance = linear_term(table, rows, entry, noise)
            score += term
            variance += term_variance
            norm += x * x
            vector = x * sample_factors(table, rows, feature, entry, 0, lanes, noise)
            field = rows.fields[feature]
            add_input(wiring, field, feature, x, vector, lanes, inputs.values, position)
            if has_pairs:
                store(readings.vectors, slot * width, vector)
                pairs, summed = add_to_pairs(pairs, summed, vector)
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
        row = batch[position]
        weight = targets.weights[row] if len(targets.weights) else float32(1)
        score = np.float64(by_row[position, SCORE])
        if len(targets.offsets):
            score += targets.offsets[row]
        cost, gradient, curvature = evaluate(targets.loss, score, np.float64(targets.values[row]))
        summed += weight * cost
        by_row[position, GRADIENT] = weight * gradient
        by_row[position, CURVATURE] = weight * weight * curvature
        stiffness = curvature if curvature else abs(gradient) / 4  # the hinge has no curvature
        by_row[position, FEEDBACK] = weight * stiffness * (by_row[position, NORM] + 1)
        by_row[position, MAX_CORRECTION] = weight * (abs(gradient) + stiffness)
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
    only the `drift` of its part of the score, and assumes that the others have moved alike.
    """
    correction = by_row[position, FEEDBACK] * drift
    # First order holds only nearby, and on heavy rows an unbounded correction would overshoot.
    bound = by_row[position, MAX_CORRECTION]
    if correction > bound:
        correction = bound
    elif correction < -bound:
        correction = -bound
    gradient = by_row[position, GRADIENT] + correction
    return gradient, increment_of(gradient, by_row[position, CURVATURE], noise)


@inline
def _reach(
    embeddings: Embeddings,
    rows: Rows,
    row: int,
    optimiser: Optimiser,
    readings: BatchReadings,
    position: int,
    slot: int,
) -> float32:
    """Return `sweep.reach` for a row of the batch, whose first entry was read into `slot`."""
    table = embeddings.table
    lanes = table.lanes
    width = width_of(lanes)
    gradient = readings.by_row[position, GRADIENT]
    increment = readings.by_row[position, CURVATURE]
    curvature = increment / readings.by_row[position, SAMPLE_WEIGHT]
    derivatives = Derivatives(gradient, curvature, increment)
    summed = load(readings.sums, position * width, lanes)
    reaches = zeros(PAIR)
    for entry in entries(rows, row):
        norm = second_order = float32(0)
        if embeddings.has_pairs:
            partners = summed - load(readings.vectors, slot * width, lanes)
            norm = total(partners * partners)
            second_order = abs(gradient)
        feature = rows.features[entry]
        x = value(rows, entry)
        reaches += feature_reach(
            optimiser, table.records, feature, x, derivatives, norm, table.share, second_order
        )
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
    readings: BatchReadings,
    inputs: Tape,
) -> None:
    """Update the bias and the features of each row in turn."""
    table, wiring, has_pairs = embeddings
    lanes = table.lanes
    width = width_of(lanes)
    by_row = readings.by_row
    seen_bias = table.bias[0, WEIGHT]
    slot = 0
    for position in range(len(batch)):
        row = batch[position]
        steps = for_row(optimiser, by_row[position, SAMPLE_WEIGHT], float32(1))
        if is_unbounded(loss):
            reach = _reach(embeddings, rows, row, steps, readings, position, slot)
            steps = without_overshoot(steps, reach)
        drift = table.bias[0, WEIGHT] - seen_bias
        gradient, increment = _gradient_now(by_row, position, drift, noise)
        update(steps, table.bias, 0, pair(increment, 0), gradient, float32(0))

        summed = load(readings.sums, position * width, lanes)
        for entry in entries(rows, row):
            feature = rows.features[entry]
            x = value(rows, entry)
            place = wiring.places[rows.fields[feature]]
            drift = x * (table.records[feature, WEIGHT] - readings.weights[np.uint64(slot)])
            partners = from_layers = zeros(lanes)
            if has_pairs:
                seen = load(readings.vectors, slot * width, lanes)
                now = x * sample_factors(table, rows, feature, entry, 0, lanes, noise)
                partners = summed - seen
                drift += total(partners * (now - seen))
            if place >= 0:
                from_layers = load(inputs.deltas, position * inputs.deltas.shape[1] + place, lanes)
            gradient, increment = _gradient_now(by_row, position, drift, noise)
            squares = increment * partners * partners + from_layers * from_layers
            increments = x * x * pair(increment, table.share * total(squares))
            step = update(steps, table.records, feature, increments, gradient * x, steps.l1)
            if has_pairs or place >= 0:
                direction = gradient * partners + from_layers
                moved = updated_factors(table, rows, feature, 0, lanes, noise, step, x, direction)
                store(table.factors, np.intp(feature) * width, moved)
            slot += 1
