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
from .linear import Linear, linear_term
from .optimisers import Optimiser, reach_of, update
from .posteriors import Noise, factors_of, updated_factors
from .sweep import Derivatives, backward, forward, reach


def _fields_at_once(n_factors: int) -> int:
    return max(LINE // padded(n_factors), 1)


class FFM(NamedTuple):
    bias: np.ndarray
    records: np.ndarray
    factors: np.ndarray  # float32 (n_features, row_length), zero past n_factors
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
    def row_length(n_fields: int, n_factors: int) -> int:
        return padded(n_fields, _fields_at_once(n_factors)) * padded(n_factors)

    @staticmethod
    def build(
        linear: Linear, factors: np.ndarray, n_factors: int, n_fields: int, longest: int
    ) -> "FFM":
        at_once, length = _fields_at_once(n_factors), factors.shape[1]
        lanes, share = lanes_for(n_factors), float32(1 / (n_factors * max(n_fields - 1, 1)))
        counts, strips, coming = np.zeros((3, padded(n_fields, at_once)), np.intp)
        floats = aligned_zeros(2 * n_fields + 2, length)
        scratch = (
            counts,
            strips,
            coming,
            floats[: n_fields + 1],
            floats[n_fields + 1 : -1],
            floats[-1],
        )
        return FFM(*linear, factors, lanes, (0,) * at_once, lanes * at_once, share, *scratch)


@inline
def _prefetch_factors(model: FFM, start: int, size: int) -> None:
    for line in range(0, size, LINE):
        prefetch(model.factors, start + line)


@inline
def _gather(model: FFM, rows: Rows, row: int, lead: int) -> float32:
    """Find each field's strip, and return the score of the pairs inside fields."""
    lanes, wide, length = model.lanes, model.wide, model.factors.shape[1]
    nothing, inside = address(model.pooled, len(model.partners) * length, length), zeros(lanes)
    for field in range(len(model.counts)):
        model.counts[field], model.strips[field] = 0, nothing
    for entry in entries(rows, row):
        feature, x = rows.features[entry], value(rows, entry)
        field, coming = rows.fields[feature], coming_feature(rows, entry, lead) * length
        before = model.strips[field]
        if before == nothing:
            model.coming[field] = coming
        else:
            _prefetch_factors(model, coming, length)
            own = np.intp(field) * width_of(lanes)
            inside += x * factors_of(model, feature, own, lanes) * load(before, own, lanes)
        model.counts[field] += 1
        if before == nothing and x == 1:
            model.strips[field] = address(model.factors, np.intp(feature) * length, length)
            continue
        strip = model.strips[field] = address(model.pooled, np.intp(field) * length, length)
        for at in range(0, length, width_of(wide)):
            store(
                strip,
                at,
                x * factors_of(model, feature, at, wide) + load(before, at, wide),
            )
    return total(inside)


@implements(forward, FFM)
def _forward(model: FFM, rows: Rows, row: int, lead: int, noise: Noise | None) -> tuple:
    lanes, wide, width, length = (
        model.lanes,
        model.wide,
        width_of(model.lanes),
        model.factors.shape[1],
    )
    score, variance = _gather(model, rows, row, lead), float32(0)
    for entry in entries(rows, row):
        coming = coming_feature(rows, entry, lead)
        prefetch(model.records, coming * model.records.shape[1])
        prefetch(rows.fields, coming)
        term, term_variance = linear_term(model, rows, entry, noise)
        score, variance = score + term, variance + term_variance
    pairs, selves = zeros(wide), zeros(lanes)
    for first in range(0, len(model.strips), len(model.group)):
        others, at = items_from(model.strips, first, model.group), first * width
        products = norms = zeros(wide)
        for field in range(len(model.partners)):
            _prefetch_factors(
                model, model.coming[field] + at, width_of(wide)
            )  # a burst would stall
            mine, theirs = (
                load(model.strips[field], at, wide),
                load_across(others, field * width, lanes),
            )
            store(model.partners, field * length + at, theirs)
            products += mine * theirs
            norms += mine * mine
        store(model.norms, at, norms)
        pairs += products
    for field in range(len(model.partners)):  # a strip is no partner of itself
        own = field * width
        itself = load(model.strips[field], own, lanes)
        selves += itself * itself
        store(model.norms, own, load(model.norms, own, lanes) - itself * itself)
        store(model.partners, field * length + own, zeros(lanes))
    return score + (total(pairs) - total(selves)) / float32(2), variance


@implements(reach, FFM)
def _reach(
    model: FFM,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    derivatives: Derivatives,
) -> float32:
    gradient, curvature, increment = derivatives
    lanes, reaches = model.lanes, zeros(PAIR)
    # Each of a feature's vectors has one field for its partner, which shares out the gradient.
    second_order = abs(gradient) / float32(len(model.partners))
    for entry in entries(rows, row):
        feature, x = rows.features[entry], value(rows, entry)
        field = np.intp(rows.fields[feature])
        norms = load(model.norms, field * width_of(lanes), lanes)
        if model.counts[field] > 1:
            pooled = load(model.strips[field], field * width_of(lanes), lanes)
            norms += pooled * pooled
        norm = abs(total(norms))
        increments = x * x * increment * pair(1, model.share * norm)
        curvatures = x * x * pair(curvature, curvature * norm + second_order)
        reaches += reach_of(optimiser, model.records, feature, increments, curvatures)
    return total(reaches)


@implements(backward, FFM)
def _backward(
    model: FFM,
    rows: Rows,
    row: int,
    noise: Noise | None,
    optimiser: Optimiser,
    derivatives: Derivatives,
) -> None:
    gradient, _, increment = derivatives
    lanes, wide, length = model.lanes, model.wide, model.factors.shape[1]
    scale = pair(increment, increment * model.share)
    for entry in entries(rows, row):
        feature, x = rows.features[entry], value(rows, entry)
        field = rows.fields[feature]
        own, partners = (
            np.intp(field) * width_of(lanes),
            address(model.partners, np.intp(field) * length, length),
        )
        norms = load(model.norms, own, lanes)
        if model.counts[field] > 1:
            neighbours = load(model.strips[field], own, lanes) - x * factors_of(
                model, feature, own, lanes
            )
            store(partners, own, neighbours)
            norms += neighbours * neighbours
        increments = x * x * scale * pair(1, abs(total(norms)))
        step = update(optimiser, model.records, feature, increments, gradient * x, optimiser.l1)
        target = address(model.factors, np.intp(feature) * length, length)
        for at in range(0, length, width_of(wide)):
            direction = load(partners, at, wide)
            store(
                target,
                at,
                updated_factors(
                    model, rows, feature, at, wide, noise, step, gradient * x, direction
                ),
            )
