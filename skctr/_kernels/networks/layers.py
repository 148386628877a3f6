"""What every dense term is made of: affine layers, their gradients and their optimiser.

A dense term has a forward and a backward kernel. Those work on a *tile*, a range of a batch's rows,
so a ranker's threads can take a tile each. The layers' own gradients are found afterwards from the
whole batch, with those threads taking a *part* of the parameters each. No sum is ever split among
them, so their number does not change a single bit.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import float32

from ..calls import address_of
from ..jit import Function, exact_inline, inline, kernel
from ..vectors import Vector, address, lanes_for, load, root, store, where_below, zeros
from .products import PANEL, Matrix, multiply

LANES = lanes_for(PANEL)
Tile = tuple[int, int]  # the first row, and the one after the last

# The columns of a plan, which has a row for each layer. From START on, the flat parameters hold
# N_IN rows of weights, a row of biases and a row of gains, each WIDTH long. WIDTH is N_OUT padded
# with dead units. SOURCE, PRODUCT and OUTPUT are columns of the tape. A layer reads from SOURCE, or
# from the pooled inputs if that is POOLED. Unless PRODUCT is OUTPUT, it is normalised:
# `output = gain * normalised(source @ weights) + bias`.
N_IN, N_OUT, WIDTH, START, TRANSPOSED, SOURCE, PRODUCT, OUTPUT = range(8)
POOLED = -1
NO_ROWS = np.empty((0, 0), np.float32)
_STRIP = 8  # rows of weights are shared out in whole strips


class Tape(NamedTuple):
    """What a batch computes on its way forward, and the loss's gradient by each of those values."""

    values: np.ndarray  # float32 (capacity, a multiple of PANEL)
    deltas: np.ndarray  # the same shape; it has no rows for scoring


class Layers(NamedTuple):
    """The kernels' view of a dense term. Its own kernels are held as addresses: see `calls`."""

    plan: np.ndarray  # int64 (n_layers, 8)
    parameters: np.ndarray  # float32, flat
    statistics: np.ndarray  # float32 (2, any number): running values that no gradient trains
    variant: int  # means what the term's kernels take it to mean
    tape: Tape
    # forward(layers, inputs, tile, step) leaves the outputs at the last layer's OUTPUT.
    # `step` counts the term's earlier updates.
    forward: int
    # The rest is only for training.
    # backward(layers, inputs, tile) takes the outputs' deltas to every layer's PRODUCT and OUTPUT,
    # and adds to the deltas of the inputs.
    backward: int = 0
    gradients: np.ndarray = np.empty(0, np.float32)  # like `parameters`
    moments: np.ndarray = NO_ROWS  # float32 (2, n_parameters)
    transposed: np.ndarray = np.empty(0, np.float32)  # each layer's weights as (N_OUT, padded N_IN)
    dropout: float = 0.0


class DenseOptimiser(NamedTuple):
    rate: float
    adam: bool  # or else AdaGrad
    decay: float = 0.0  # of the weights, apart from the gradient (Loshchilov and Hutter, 2019)
    n_copies: int = 1  # that threads train at once, and whose steps are added up


NO_TAPE = Tape(NO_ROWS, NO_ROWS)
NO_LAYERS = Layers(np.empty((0, 8), np.int64), np.empty(0, np.float32), NO_ROWS, 0, NO_TAPE, 0)


@exact_inline
def get(array: np.ndarray, row: int, column: int) -> Vector:
    """Return a panel of a row of a tape."""
    return load(array, row * array.shape[1] + column, LANES)


@exact_inline
def put(array: np.ndarray, row: int, column: int, panel: Vector) -> None:
    store(array, row * array.shape[1] + column, panel)


@exact_inline
def _columns(array: np.ndarray, tile: Tile, column: int, width: int) -> Matrix:
    stride = array.shape[1]
    extent = (tile[1] - tile[0] - 1) * stride + width
    return address(array, tile[0] * stride + column, extent), stride, 1


@exact_inline
def bias_at(layers: Layers, depth: int) -> int:
    """Return where a layer's biases start. Its gains follow them."""
    return layers.plan[depth, START] + layers.plan[depth, N_IN] * layers.plan[depth, WIDTH]


@exact_inline
def layer_forward(layers: Layers, depth: int, inputs: Tape, tile: Tile) -> None:
    """Put `source @ weights` at PRODUCT, with the bias unless the layer is normalised."""
    layer, values = layers.plan[depth], layers.tape.values
    n_in, width, source, product = layer[N_IN], layer[WIDTH], layer[SOURCE], layer[PRODUCT]
    biased, bias = product == layer[OUTPUT], bias_at(layers, depth)
    for row in range(tile[0], tile[1] if biased else 0):
        for at in range(0, width, PANEL):
            put(values, row, product + at, load(layers.parameters, bias + at, LANES))
    pooled = source == POOLED
    left = _columns(inputs.values if pooled else values, tile, 0 if pooled else source, n_in)
    right = address(layers.parameters, layer[START], n_in * width), width, 1
    out = _columns(values, tile, product, width)
    multiply(left, right, out, (tile[1] - tile[0], n_in, width), biased)


@exact_inline
def layer_backward(layers: Layers, depth: int, inputs: Tape, tile: Tile, add: bool) -> None:
    """Take the deltas at PRODUCT back to SOURCE, where they replace or `add` to what is there."""
    layer, deltas = layers.plan[depth], layers.tape.deltas
    n_out, width, source = layer[N_OUT], -(-layer[N_IN] // PANEL) * PANEL, layer[SOURCE]
    pooled = source == POOLED
    left = _columns(deltas, tile, layer[PRODUCT], n_out)
    right = address(layers.transposed, layer[TRANSPOSED], n_out * width), width, 1
    out = _columns(inputs.deltas if pooled else deltas, tile, 0 if pooled else source, width)
    multiply(left, right, out, (tile[1] - tile[0], n_out, width), add or pooled)


@exact_inline
def _share_end(layers: Layers, depth: int, part: int, n_parts: int) -> int:
    """Return the row of a layer at which a part of the flat parameters starts.

    The biases and gains count as the rows after the weights, and stay together.
    """
    layer = layers.plan[depth]
    rows = (len(layers.parameters) * part // n_parts - layer[START]) // layer[WIDTH]
    row = (rows + _STRIP // 2) // _STRIP * _STRIP
    return 0 if row < 0 else layer[N_IN] + 2 if row >= layer[N_IN] or rows > layer[N_IN] else row


@kernel
def differentiate_layers(
    layers: Layers, inputs: Tape, n_rows: int, part: int, n_parts: int
) -> None:
    """Fill a part of `gradients` from the tape, once every tile has gone backward."""
    (values, deltas), batch = layers.tape, (0, n_rows)
    for depth in range(len(layers.plan)):
        layer = layers.plan[depth]
        n_in, width, source = layer[N_IN], layer[WIDTH], layer[SOURCE]
        first = _share_end(layers, depth, part, n_parts)
        last = _share_end(layers, depth, part + 1, n_parts)
        if first == last:
            continue
        count, pooled = (n_in if last > n_in else last) - first, source == POOLED
        column = first if pooled else source + first
        start, stride, _ = _columns(inputs.values if pooled else values, batch, column, count)
        right = _columns(deltas, batch, layer[PRODUCT], width)
        out = address(layers.gradients, layer[START] + first * width, count * width), width, 1
        multiply((start, 1, stride), right, out, (count, n_rows, width), False)
        for at in range(0, width if last > n_in else 0, PANEL):
            by_bias = by_gain = zeros(LANES)
            for row in range(n_rows):
                delta = get(deltas, row, layer[OUTPUT] + at)
                by_bias += delta
                if layer[PRODUCT] != layer[OUTPUT]:
                    by_gain += delta * get(values, row, layer[PRODUCT] + at)
            store(layers.gradients, bias_at(layers, depth) + at, by_bias)
            store(layers.gradients, bias_at(layers, depth) + width + at, by_gain)


@inline
def _transpose(layers: Layers, depth: int, first: int, last: int) -> None:
    layer = layers.plan[depth]
    n_in, width = layer[N_IN], layer[WIDTH]
    stride, last = -(-n_in // PANEL) * PANEL, n_in if last > n_in else last
    for strip in range(first, last, PANEL):
        for unit in range(layer[N_OUT]):
            target, source = layer[TRANSPOSED] + unit * stride, layer[START] + unit
            for row in range(strip, strip + PANEL if strip + PANEL < last else last):
                weight = layers.parameters[np.uint64(source + row * width)]
                layers.transposed[np.uint64(target + row)] = weight


@kernel
def update_layers(
    layers: Layers, optimiser: DenseOptimiser, step: int, part: int, n_parts: int
) -> None:
    """Move a part of the parameters along `gradients`, by Adam (Kingma and Ba, 2015).

    With no momentum and no forgetting, that is AdaGrad. One of `n` copies sees every n-th batch,
    so its moments fade `n` times as fast.
    """
    rate, momentum, memory = float32(optimiser.rate), float32(0), float32(1)
    count, intake = np.float64(step + optimiser.n_copies), float32(optimiser.n_copies)
    # AdaGrad's steps shrink with the root of their number, so its decay must too.
    decay = optimiser.rate * optimiser.decay / (1.0 if optimiser.adam else np.sqrt(count))
    kept = float32(1 / (1 + decay))
    if optimiser.adam:
        rate = float32(optimiser.rate * np.sqrt(1 - 0.999**count) / (1 - 0.9**count))
        momentum, memory = float32(0.9**intake), float32(0.999**intake)
        intake = float32(1) - memory
    parameters, moments = layers.parameters, layers.moments
    for depth in range(len(layers.plan)):
        start, width = layers.plan[depth, START], layers.plan[depth, WIDTH]
        first = _share_end(layers, depth, part, n_parts)
        last = _share_end(layers, depth, part + 1, n_parts)
        for at in range(start + first * width, start + last * width, PANEL):
            gradient = load(layers.gradients, at, LANES)
            # An idle unit's moments must not decay into slow denormals, and padding must stay 0.
            mean = momentum * get(moments, 0, at)
            mean = where_below(mean, -1e-25, mean, where_below(mean, 1e-25, zeros(LANES), mean))
            mean += (float32(1) - momentum) * gradient
            square = float32(1e-19) + memory * get(moments, 1, at) + intake * gradient * gradient
            put(moments, 0, at, mean)
            put(moments, 1, at, square)
            moved = load(parameters, at, LANES) - rate * mean / root(square)
            store(parameters, at, kept * moved if at < bias_at(layers, depth) else moved)
        _transpose(layers, depth, first, last)


@cache
def forward_address(kernel: Function) -> int:
    return address_of(kernel, NO_LAYERS, NO_TAPE, (0, 0), 0)


@cache
def backward_address(kernel: Function) -> int:
    return address_of(kernel, NO_LAYERS, NO_TAPE, (0, 0))


@cache
def step_addresses() -> tuple[int, int]:
    """Return the addresses of `differentiate_layers` and `update_layers`."""
    return (
        address_of(differentiate_layers, NO_LAYERS, NO_TAPE, 0, 0, 0),
        address_of(update_layers, NO_LAYERS, DenseOptimiser(0.0, True), 0, 0, 0),
    )
