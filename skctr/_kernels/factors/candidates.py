"""Score short rows that all share one context, without going over the context again."""

import numpy as np
from numpy import float32

from ..jit import kernel
from ..rows import Rows, entries, value
from ..vectors import load, total, width_of, zeros
from .ffm import FFM
from .optimisers import WEIGHT


@kernel
def add_ffm_candidates(model: FFM, context: np.ndarray, rows: Rows, scores: np.ndarray) -> None:
    """Add each row's linear terms, its own pairs and its pairs with the context.

    `context[f]` is laid out like a feature's strip, and holds each context field's vector for `f`.
    """
    lanes, width, length = model.lanes, width_of(model.lanes), model.factors.shape[1]
    for row in range(len(scores)):
        linear, across, pairs = float32(0), zeros(model.wide), zeros(lanes)
        for entry in entries(rows, row):
            feature, x = np.intp(rows.features[entry]), value(rows, entry)
            field, start = np.intp(rows.fields[feature]), feature * length
            linear += x * model.records[feature, WEIGHT]
            products, partners = zeros(model.wide), zeros(lanes)
            for at in range(0, length, width_of(model.wide)):
                products += load(model.factors, start + at, model.wide) * load(
                    context, field * length + at, model.wide
                )
            for earlier in range(np.uint64(rows.offsets[row]), entry):
                other = np.intp(rows.features[earlier])
                mine = load(model.factors, start + np.intp(rows.fields[other]) * width, lanes)
                partners += (
                    value(rows, earlier)
                    * mine
                    * load(model.factors, other * length + field * width, lanes)
                )
            across += x * products
            pairs += x * partners
        scores[row] += linear + total(across) + total(pairs)
