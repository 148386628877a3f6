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
    plan, values, per_cross = layers.plan, layers.tape.values, layers.variant
    for depth in range(len(plan)):
        layer_forward(layers, depth, inputs, tile)
        if (depth + 1) % per_cross or depth == len(plan) - 1:
            continue
        before, after = plan[depth + 1 - per_cross, SOURCE], plan[depth + 1, SOURCE]
        affine, width = plan[depth, OUTPUT], plan[depth, WIDTH]
        for row in range(tile[0], tile[1]):
            for at in range(0, width, PANEL):
                first = get(inputs.values, row, at)
                x = first if before == POOLED else get(values, row, before + at)
                put(values, row, after + at, first * get(values, row, affine + at) + x)


@exact_kernel
def cross_backward(layers: Layers, inputs: Tape, tile: Tile) -> None:
    plan, (values, deltas), per_cross = layers.plan, layers.tape, layers.variant
    for depth in range(len(plan) - 1, -1, -1):
        starts_cross = depth % per_cross == 0 and depth < len(plan) - 1
        layer_backward(layers, depth, inputs, tile, starts_cross)
        if depth % per_cross or depth == 0:
            continue
        before, after = plan[depth - per_cross, SOURCE], plan[depth, SOURCE]
        affine, width = plan[depth - 1, OUTPUT], plan[depth - 1, WIDTH]
        for row in range(tile[0], tile[1]):
            for at in range(0, width, PANEL):
                delta = get(deltas, row, after + at)
                put(deltas, row, affine + at, delta * get(inputs.values, row, at))
                by_first = get(inputs.deltas, row, at) + delta * get(values, row, affine + at)
                if before == POOLED:
                    by_first += delta
                else:
                    put(deltas, row, before + at, delta)
                put(inputs.deltas, row, at, by_first)
