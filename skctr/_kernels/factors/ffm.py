"""FFM: `sum_i w_i x_i + sum_{i<j} <v[i, F(j)], v[j, F(i)]> x_i x_j`.

In a row, each field is one *strip* of `n_fields` vectors. Where it holds one feature of value 1,
that is the feature's own row of the table, and otherwise it is pooled into scratch. Transposing the
strips gives each field's *partners*, laid out like its strip. The score is then half their inner
product and the partners are the gradient, so both are flat loops over wide vectors.

Under noise, a vector is charged for the typical variance of its partners in each field. Their own
variances would have to be transposed too, which doubles the time.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from ..jit import implements, inline
from ..rows import Rows, coming_feature, entries, value
from ..vectors import (
    LINE,
    PAIR,
    Lanes,
    address,
    aligned_zeros,
    items_from,
    lanes_for,
    load,
    load_across,
    padded,
    pair,
    prefetch,
    store,
    total,
    width_of,
    zeros,
)
from .linear import linear_term
from .optimisers import Optimiser, update
from .posteriors import Noise, factors_of, updated_factors
from .sweep import Derivatives, backward, feature_reach, forward, reach


def _fields_at_once(n_factors: int) -> int:
    return max(LINE // padded(n_factors), 1)


def strip_length(n_fields: int, n_factors: int) -> int:
    """Return the floats in a strip, which is a whole number of wide vectors."""
    return padded(n_fields, _fields_at_once(n_factors)) * padded(n_factors)


class FFMView(NamedTuple):
    bias: np.ndarray
    records: np.ndarray
    factors: np.ndarray  # float32 (n_features, strip_length), zero past n_factors
    lanes: Lanes  # of one vector
    group: tuple[int, ...]  # an item for each field that a wide vector spans
    wide: Lanes
    share: float32  # 1 / (the number of factors that a feature trains)
    # Scratch, by field.
    counts: np.ndarray  # of entries
    strips: np.ndarray  # addresses
    coming: np.ndarray  # where a feature of the next row starts in the table
    pooled: np.ndarray  # one more row, which stays zero
    partners: np.ndarray
    norms: np.ndarray  # the squares of the partners' vectors

    @staticmethod
    def build(
        bias: np.ndarray, records: np.ndarray, factors: np.ndarray, n_factors: int, n_fields: int
    ) -> "FFMView":
        at_once = _fields_at_once(n_factors)
        lanes = lanes_for(n_factors)
        counts, strips, coming = np.zeros((3, padded(n_fields, at_once)), np.intp)
        floats = aligned_zeros(2 * n_fields + 2, factors.shape[1])
        return FFMView(
            bias,
            records,
            factors,
            lanes,
            group=(0,) * at_once,
            wide=lanes * at_once,
            share=float32(1 / (n_factors * max(n_fields - 1, 1))),
            counts=counts,
            strips=strips,
            coming=coming,
            pooled=floats[: n_fields + 1],
            partners=floats[n_fields + 1 : -1],
            norms=floats[-1],
        )


@inline
def _prefetch_factors(factors: np.ndarray, start: int, size: int) -> None:
    for line in range(0, size, LINE):
        prefetch(factors, start + line)


@inline
def _gather(model: FFMView, rows: Rows, row: int, lead: int) -> float32:
    """Find each field's strip, and return the score of the pairs inside fields."""
    lanes = model.lanes
    wide = model.wide
    length = model.factors.shape[1]
    empty = address(model.pooled, len(model.partners) * length, length)
    for field in range(len(model.counts)):
        model.counts[field] = 0
        model.strips[field] = empty
    inside = zeros(lanes)
    for entry in entries(rows, row):
        feature = rows.features[entry]
        x = value(rows, entry)
        field = rows.fields[feature]
        coming = coming_feature(rows, entry, lead) * length
        earlier = model.strips[field]
        if earlier == empty:
            model.coming[field] = coming
        else:
            _prefetch_factors(model.factors, coming, length)
            diagonal = np.intp(field) * width_of(lanes)
            vector = x * factors_of(model, feature, diagonal, lanes)
            inside += vector * load(earlier, diagonal, lanes)
        model.counts[field] += 1
        if earlier == empty and x == 1:
            model.strips[field] = address(model.factors, np.intp(feature) * length, length)
            continue
        strip = address(model.pooled, np.intp(field) * length, length)
        model.strips[field] = strip
        for at in range(0, length, width_of(wide)):
            store(strip, at, x * factors_of(model, feature, at, wide) + load(earlier, at, wide))
    return total(inside)


@implements(forward, FFMView)
def _forward(model: FFMView, rows: Rows, row: int, lead: int, noise: Noise | None) -> tuple:
    lanes = model.lanes
    wide = model.wide
    width = width_of(lanes)
    length = model.factors.shape[1]
    score = _gather(model, rows, row, lead)
    variance = float32(0)
    for entry in entries(rows, row):
        coming = coming_feature(rows, entry, lead)
        prefetch(model.records, coming * model.records.shape[1])
        prefetch(rows.fields, coming)
        term, term_variance = linear_term(model, rows, entry, noise)
        score += term
        variance += term_variance

    pairs = zeros(wide)
    for first in range(0, len(model.strips), len(model.group)):
        others = items_from(model.strips, first, model.group)
        at = first * width
        products = norms = zeros(wide)
        for field in range(len(model.partners)):
            # The next row is prefetched a little at a time, since a burst would stall.
            _prefetch_factors(model.factors, model.coming[field] + at, width_of(wide))
            vectors = load(model.strips[field], at, wide)
            partners = load_across(others, field * width, lanes)
            store(model.partners, field * length + at, partners)
            products += vectors * partners
            norms += vectors * vectors
        store(model.norms, at, norms)
        pairs += products

    squares = zeros(lanes)
    for field in range(len(model.partners)):  # a strip is no partner of itself
        diagonal = field * width
        itself = load(model.strips[field], diagonal, lanes)
        squares += itself * itself
        store(model.norms, diagonal, load(model.norms, diagonal, lanes) - itself * itself)
        store(model.partners, field * length + diagonal, zeros(lanes))
    return score + (total(pairs) - total(squares)) / float32(2), variance


@implements(reach, FFMView)
def _reach(
    model: FFMView,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    derivatives: Derivatives,
) -> float32:
    lanes = model.lanes
    # Each of a feature's vectors has one field for its partner, which shares out the gradient.
    second_order = abs(derivatives.gradient) / float32(len(model.partners))
    reaches = zeros(PAIR)
    for entry in entries(rows, row):
        feature = rows.features[entry]
        x = value(rows, entry)
        field = np.intp(rows.fields[feature])
        diagonal = field * width_of(lanes)
        norms = load(model.norms, diagonal, lanes)
        if model.counts[field] > 1:
            pooled = load(model.strips[field], diagonal, lanes)
            norms += pooled * pooled
        norm = abs(total(norms))
        reaches += feature_reach(
            optimiser, model.records, feature, x, derivatives, norm, model.share, second_order
        )
    return total(reaches)


@implements(backward, FFMView)
def _backward(
    model: FFMView,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    derivatives: Derivatives,
) -> None:
    gradient, _, increment = derivatives
    lanes = model.lanes
    wide = model.wide
    length = model.factors.shape[1]
    scale = pair(increment, increment * model.share)
    for entry in entries(rows, row):
        feature = rows.features[entry]
        x = value(rows, entry)
        field = rows.fields[feature]
        diagonal = np.intp(field) * width_of(lanes)
        partners = address(model.partners, np.intp(field) * length, length)
        norms = load(model.norms, diagonal, lanes)
        if model.counts[field] > 1:  # the field's other features are partners too
            vector = x * factors_of(model, feature, diagonal, lanes)
            neighbours = load(model.strips[field], diagonal, lanes) - vector
            store(partners, diagonal, neighbours)
            norms += neighbours * neighbours
        increments = x * x * scale * pair(1, abs(total(norms)))
        by_weight = gradient * x
        step = update(optimiser, model.records, feature, increments, by_weight, optimiser.l1)
        target = address(model.factors, np.intp(feature) * length, length)
        for at in range(0, length, width_of(wide)):
            direction = load(partners, at, wide)
            moved = updated_factors(
                model, rows, feature, at, wide, noise, step, by_weight, direction
            )
            store(target, at, moved)
