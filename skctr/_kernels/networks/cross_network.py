"""Cross layers, `x_{l+1} = x_0 * (x_l @ W_l + b_l) + x_l`, and then an affine output.

`variant` is the number of affine layers in a cross layer: two where `W` is a product of low rank.
"""

from ..jit import exact_kernel
from .layers import (
    OUTPUT,
    POOLED,
    SOURCE,
    WIDTH,
    Layers,
    Tape,
    Tile,
    get,
    layer_backward,
    layer_forward,
    put,
)
from .products import PANEL


@exact_kernel
def cross_forward(layers: Layers, inputs: Tape, tile: Tile, step: int) -> None:
    plan = layers.plan
    values = layers.tape.values
    per_cross = layers.variant
    for depth in range(len(plan)):
        layer_forward(layers, depth, inputs, tile)
        ends_cross = (depth + 1) % per_cross == 0 and depth < len(plan) - 1
        if not ends_cross:
            continue
        before = plan[depth + 1 - per_cross, SOURCE]  # the column of x_l
        after = plan[depth + 1, SOURCE]  # of x_{l+1}
        affine = plan[depth, OUTPUT]  # of x_l @ W_l + b_l
        width = plan[depth, WIDTH]
        for row in range(tile[0], tile[1]):
            for at in range(0, width, PANEL):
                x_0 = get(inputs.values, row, at)
                x = x_0 if before == POOLED else get(values, row, before + at)
                put(values, row, after + at, x_0 * get(values, row, affine + at) + x)


@exact_kernel
def cross_backward(layers: Layers, inputs: Tape, tile: Tile) -> None:
    plan = layers.plan
    values, deltas = layers.tape
    per_cross = layers.variant
    for depth in range(len(plan) - 1, -1, -1):
        starts_cross = depth % per_cross == 0 and depth < len(plan) - 1
        layer_backward(layers, depth, inputs, tile, starts_cross)
        follows_cross = depth % per_cross == 0 and depth > 0
        if not follows_cross:
            continue
        before = plan[depth - per_cross, SOURCE]
        after = plan[depth, SOURCE]
        affine = plan[depth - 1, OUTPUT]
        width = plan[depth - 1, WIDTH]
        for row in range(tile[0], tile[1]):
            for at in range(0, width, PANEL):
                delta = get(deltas, row, after + at)
                put(deltas, row, affine + at, delta * get(inputs.values, row, at))
                by_x_0 = get(inputs.deltas, row, at) + delta * get(values, row, affine + at)
                if before == POOLED:
                    by_x_0 += delta
                else:
                    put(deltas, row, before + at, delta)
                put(inputs.deltas, row, at, by_x_0)
