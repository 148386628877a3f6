"""FFM: `sum_i w_i x_i + sum_{i<j} <v[i, F(j)], v[j, F(i)]> x_i x_j`.

The loops run over pairs of fields, each field being one strip of `n_fields` vectors. Where a field
holds one feature of value 1, its strip is that feature's row of the table, updated in place. Any
other field is first pooled into a scratch strip, which the update turns into the field's gradient.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from .jit import implements, inline
from .linear import Linear, linear_term
from .optimisers import Optimiser, accumulate, find_steps, step_weight
from .posteriors import Noise, drawn, stepped
from .rows import Rows, coming_feature, entries, value
from .sweep import backward, forward
from .vectors import (
    EIGHT,
    LINE,
    Lanes,
    Vector,
    address,
    aligned_zeros,
    lanes_for,
    load,
    padded,
    pair,
    prefetch,
    store,
    total,
    width_of,
    zeros,
)

# What a field's strip is, in the row at hand.
ABSENT, IN_PLACE, TO_POOL, POOLED = range(4)


class FFM(NamedTuple):
    bias: np.ndarray
    records: np.ndarray
    factors: np.ndarray  # float32 (n_features, row_length), zero past n_factors
    lanes: Lanes
    share: float32  # 1 / (the number of factors that a feature trains)
    # Scratch, by field.
    states: np.ndarray
    strips: np.ndarray  # addresses, and a spare
    pooled: np.ndarray
    norms: np.ndarray  # the squares of the partners' vectors
    keeps: np.ndarray
    pulls: np.ndarray

    @staticmethod
    def row_length(n_fields: int, n_factors: int) -> int:
        return padded(n_fields * padded(n_factors), 8)

    @staticmethod
    def build(
        linear: Linear, factors: np.ndarray, n_factors: int, n_fields: int, longest: int
    ) -> "FFM":
        share = float32(1 / (n_factors * max(n_fields - 1, 1)))
        states, strips = np.zeros(n_fields, np.intp), np.zeros(n_fields + 1, np.intp)
        pooled = aligned_zeros(n_fields, factors.shape[1])
        vectors = aligned_zeros(3, n_fields, padded(n_factors))
        return FFM(*linear, factors, lanes_for(n_factors), share, states, strips, pooled, *vectors)


@inline
def _gather(model: FFM, rows: Rows, row: int, noise: Noise | None) -> float32:
    """Find each field's strip, and return the score of the pairs inside fields."""
    lanes, width, length = model.lanes, width_of(model.lanes), model.factors.shape[1]
    for field in range(len(model.states)):
        model.states[field] = ABSENT
    for entry in entries(rows, row):
        field = rows.fields[rows.features[entry]]
        alone = model.states[field] == ABSENT and value(rows, entry) == 1 and noise is None
        model.states[field] = IN_PLACE if alone else TO_POOL
    inside = zeros(lanes)
    for entry in entries(rows, row):
        feature, x = rows.features[entry], value(rows, entry)
        field = rows.fields[feature]
        if model.states[field] == IN_PLACE:
            model.strips[field] = address(model.factors, np.intp(feature) * length, length)
            continue
        strip = model.strips[field] = address(model.pooled, np.intp(field) * length, length)
        first = model.states[field] == TO_POOL
        model.states[field] = POOLED
        if not first:
            own = np.intp(field) * width
            inside += (
                x * drawn(model, rows, feature, entry, own, lanes, noise) * load(strip, own, lanes)
            )
        for at in range(0, length, 8):
            term = x * drawn(model, rows, feature, entry, at, EIGHT, noise)
            store(strip, at, term if first else term + load(strip, at, EIGHT))
    for absent in range(len(model.states)):
        if model.states[absent] == ABSENT:
            strip = model.strips[absent] = address(model.pooled, absent * length, length)
            for at in range(0, length, 8):
                store(strip, at, zeros(EIGHT))
    return total(inside)


@implements(forward, FFM)
def _forward(model: FFM, rows: Rows, row: int, lead: int, noise: Noise | None) -> tuple:
    lanes, width, length = model.lanes, width_of(model.lanes), model.factors.shape[1]
    score, variance = _gather(model, rows, row, noise), float32(0)
    for entry in entries(rows, row):
        coming = coming_feature(rows, entry, lead)
        prefetch(model.records, coming * model.records.shape[1])
        prefetch(rows.fields, coming)
        term, doubt = linear_term(model, rows, entry, noise)
        score, variance = score + term, variance + doubt
    pairs = zeros(lanes)
    n_fields, first, end = len(model.states), rows.offsets[row], rows.offsets[row + 1]
    for field in range(n_fields):
        for ahead in range(first + field, end, n_fields):  # spread out, as a burst would stall
            start = coming_feature(rows, ahead, lead) * length
            for line in range(start, start + length, LINE):
                prefetch(model.factors, line)
        strip = model.strips[field]
        products = norm = zeros(lanes)
        for other in range(field):
            mine = load(strip, other * width, lanes)
            theirs = load(model.strips[other], field * width, lanes)
            products += mine * theirs
            norm += theirs * theirs
            store(model.norms, other * width, load(model.norms, other * width, lanes) + mine * mine)
        store(model.norms, field * width, norm)
        pairs += products
    return score + total(pairs), variance


@inline
def _neighbours(model: FFM, rows: Rows, entry: int, noise: Noise | None) -> Vector:
    """Return the sum of `x_j v[j, F(j)]` over the other entries of an entry's pooled field."""
    feature = rows.features[entry]
    field = rows.fields[feature]
    own = np.intp(field) * width_of(model.lanes)
    itself = value(rows, entry) * drawn(model, rows, feature, entry, own, model.lanes, noise)
    return load(model.strips[field], own, model.lanes) - itself


@implements(backward, FFM)
def _backward(
    model: FFM,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    slope: float32,
    energy: float32,
) -> None:
    lanes, width, length = model.lanes, width_of(model.lanes), model.factors.shape[1]
    scale = pair(energy, energy * model.share)
    for own in range(0, len(model.states) * width, width):  # these leave the partners' vectors
        store(model.keeps, own, zeros(lanes))
        store(model.pulls, own, float32(-1) + zeros(lanes))
    slot = 1
    for entry in entries(rows, row):
        feature, x = rows.features[entry], value(rows, entry)
        own = np.intp(rows.fields[feature]) * width
        norms = load(model.norms, own, lanes)
        if model.states[rows.fields[feature]] == POOLED:
            neighbours = _neighbours(model, rows, entry, noise)
            norms += neighbours * neighbours
        accumulate(optimiser, slot, model.records, feature, x * x * scale * pair(1, total(norms)))
        slot += 1
    find_steps(optimiser, slot)
    slot = 1
    for entry in entries(rows, row):
        feature = rows.features[entry]
        field = rows.fields[feature]
        keep, step = step_weight(
            optimiser, slot, model.records, feature, slope * value(rows, entry)
        )
        if model.states[field] == IN_PLACE:
            own, strip = np.intp(field) * width, model.strips[field]
            store(model.keeps, own, keep + zeros(lanes))
            store(model.pulls, own, step * slope + zeros(lanes))
            store(strip, own, keep * load(strip, own, lanes))
        slot += 1
    for index in range(len(model.states)):
        own, strip, following = index * width, model.strips[index], model.strips[0]
        keeps, pulls = load(model.keeps, own, lanes), load(model.pulls, own, lanes)
        for other in range(index):
            partner, following = following, model.strips[other + 1]  # see `next_feature`
            at = other * width
            mine, theirs = load(strip, at, lanes), load(partner, own, lanes)
            moved = load(model.keeps, at, lanes) * theirs - load(model.pulls, at, lanes) * mine
            store(strip, at, keeps * mine - pulls * theirs)
            store(partner, own, moved)
    slot = 0
    for entry in entries(rows, row):
        feature, slot = rows.features[entry], slot + 1
        field = rows.fields[feature]
        if model.states[field] == IN_PLACE:
            continue
        own, gradient = np.intp(field) * width, model.strips[field]
        keep, step = optimiser.keeps[2 * slot + 1], optimiser.steps[2 * slot + 1]
        scaled, neighbours = slope * value(rows, entry), _neighbours(model, rows, entry, noise)
        target = address(model.factors, np.intp(feature) * length, length)
        inside = stepped(model, rows, feature, own, lanes, noise, keep, step, scaled, neighbours)
        for at in range(0, length, 8):
            partners = load(gradient, at, EIGHT)
            moved = stepped(model, rows, feature, at, EIGHT, noise, keep, step, scaled, partners)
            store(target, at, moved)
        store(target, own, inside)
