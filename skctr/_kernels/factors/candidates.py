"""Score short rows that all share one context, without going over the context again."""

import numpy as np
from numpy import float32

from ..jit import kernel
from ..rows import Rows, entries, value
from ..vectors import load, total, width_of, zeros
from .ffm import FFMView
from .optimisers import WEIGHT


@kernel
def add_ffm_candidates(model: FFMView, context: np.ndarray, rows: Rows, scores: np.ndarray) -> None:
    """Add each row's linear terms, the pairs inside it and its pairs with the context.

    `context[f]` is laid out like a feature's strip, and holds each context field's vector for `f`.
    """
    lanes = model.lanes
    wide = model.wide
    width = width_of(lanes)
    length = model.factors.shape[1]
    for row in range(len(scores)):
        linear = float32(0)
        with_context = zeros(wide)
        inside = zeros(lanes)
        for entry in entries(rows, row):
            feature = np.intp(rows.features[entry])
            x = value(rows, entry)
            field = np.intp(rows.fields[feature])
            start = feature * length
            linear += x * model.records[feature, WEIGHT]

            products = zeros(wide)
            for at in range(0, length, width_of(wide)):
                vectors = load(model.factors, start + at, wide)
                products += vectors * load(context, field * length + at, wide)
            with_context += x * products

            pairs = zeros(lanes)
            for earlier in range(np.uint64(rows.offsets[row]), entry):
                other = np.intp(rows.features[earlier])
                vector = load(model.factors, start + np.intp(rows.fields[other]) * width, lanes)
                partner = load(model.factors, other * length + field * width, lanes)
                pairs += value(rows, earlier) * vector * partner
            inside += x * pairs
        scores[row] += linear + total(with_context) + total(inside)
