"""What every dense term is made of: affine layers, their gradients and their optimiser.

A dense term has a forward and a backward kernel. Those work on a *tile*, a range of a batch's rows,
so a ranker's threads can take a tile each. The parameters' gradients are found afterwards from the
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
_ROWS_TOGETHER = 8  # threads share out the rows of weights in multiples of this


class Tape(NamedTuple):
    """What a batch computes on its way forward, and the loss's gradient by each of those values."""

    values: np.ndarray  # float32 (capacity, a multiple of PANEL)
    deltas: np.ndarray  # the same shape; it has no rows for scoring


class Layers(NamedTuple):
    """The kernels' view of a dense term. The term's kernels are held as addresses: see `calls`."""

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
def _source_columns(
    pooled: np.ndarray, tape: np.ndarray, source: int, tile: Tile, first: int, width: int
) -> Matrix:
    """Return some of a layer's inputs, from the one numbered `first` on, or their deltas."""
    if source == POOLED:
        return _columns(pooled, tile, first, width)
    return _columns(tape, tile, source + first, width)


@exact_inline
def _whole_panels(count: int) -> int:
    return -(-count // PANEL) * PANEL


@exact_inline
def bias_at(plan: np.ndarray, depth: int) -> int:
    """Return where a layer's biases start. Its gains follow them."""
    return plan[depth, START] + plan[depth, N_IN] * plan[depth, WIDTH]


@exact_inline
def layer_forward(layers: Layers, depth: int, inputs: Tape, tile: Tile) -> None:
    """Put `source @ weights` at PRODUCT, with the bias unless the layer is normalised."""
    layer = layers.plan[depth]
    values = layers.tape.values
    n_in = layer[N_IN]
    width = layer[WIDTH]
    product = layer[PRODUCT]
    has_bias = product == layer[OUTPUT]
    if has_bias:
        bias = bias_at(layers.plan, depth)
        for row in range(tile[0], tile[1]):
            for at in range(0, width, PANEL):
                put(values, row, product + at, load(layers.parameters, bias + at, LANES))
    left = _source_columns(inputs.values, values, layer[SOURCE], tile, 0, n_in)
    right = address(layers.parameters, layer[START], n_in * width), width, 1
    out = _columns(values, tile, product, width)
    multiply(left, right, out, (tile[1] - tile[0], n_in, width), has_bias)


@exact_inline
def layer_backward(layers: Layers, depth: int, inputs: Tape, tile: Tile, add: bool) -> None:
    """Take the deltas at PRODUCT back to SOURCE, where they replace or `add` to what is there."""
    layer = layers.plan[depth]
    deltas = layers.tape.deltas
    n_out = layer[N_OUT]
    width = _whole_panels(layer[N_IN])
    left = _columns(deltas, tile, layer[PRODUCT], n_out)
    right = address(layers.transposed, layer[TRANSPOSED], n_out * width), width, 1
    out = _source_columns(inputs.deltas, deltas, layer[SOURCE], tile, 0, width)
    is_shared = layer[SOURCE] == POOLED  # every term adds to the pooled inputs' deltas
    multiply(left, right, out, (tile[1] - tile[0], n_out, width), add or is_shared)


@exact_inline
def _first_row(layer: np.ndarray, n_parameters: int, part: int, n_parts: int) -> int:
    """Return the row of a layer at which a part of the flat parameters starts.

    The biases and gains count as the two rows after the weights, and stay together.
    """
    exact = (n_parameters * part // n_parts - layer[START]) // layer[WIDTH]
    rounded = (exact + _ROWS_TOGETHER // 2) // _ROWS_TOGETHER * _ROWS_TOGETHER
    if rounded < 0:
        return 0
    if rounded >= layer[N_IN] or exact > layer[N_IN]:
        return layer[N_IN] + 2
    return rounded


@kernel
def differentiate_layers(
    layers: Layers, inputs: Tape, n_rows: int, part: int, n_parts: int
) -> None:
    """Fill a part of `gradients` from the tape, once every tile has gone backward."""
    values, deltas = layers.tape
    batch = 0, n_rows
    for depth in range(len(layers.plan)):
        layer = layers.plan[depth]
        n_in = layer[N_IN]
        width = layer[WIDTH]
        first = _first_row(layer, len(layers.parameters), part, n_parts)
        last = _first_row(layer, len(layers.parameters), part + 1, n_parts)
        if first == last:
            continue
        count = min(last, n_in) - first
        start, stride, _ = _source_columns(
            inputs.values, values, layer[SOURCE], batch, first, count
        )
        transposed_inputs = start, 1, stride
        right = _columns(deltas, batch, layer[PRODUCT], width)
        out = address(layers.gradients, layer[START] + first * width, count * width), width, 1
        multiply(transposed_inputs, right, out, (count, n_rows, width), False)
        if last <= n_in:  # the biases and gains are in a later part
            continue
        bias = bias_at(layers.plan, depth)
        for at in range(0, width, PANEL):
            by_bias = by_gain = zeros(LANES)
            for row in range(n_rows):
                delta = get(deltas, row, layer[OUTPUT] + at)
                by_bias += delta
                if layer[PRODUCT] != layer[OUTPUT]:
                    by_gain += delta * get(values, row, layer[PRODUCT] + at)
            store(layers.gradients, bias + at, by_bias)
            store(layers.gradients, bias + width + at, by_gain)


@inline
def _transpose(
    layer: np.ndarray, parameters: np.ndarray, transposed: np.ndarray, first: int, last: int
) -> None:
    """Copy a layer's weights from row `first` up to `last` into its transposed matrix."""
    width = layer[WIDTH]
    stride = _whole_panels(layer[N_IN])
    for start in range(first, last, PANEL):
        stop = min(start + PANEL, last)
        for unit in range(layer[N_OUT]):
            source = layer[START] + unit
            target = layer[TRANSPOSED] + unit * stride
            for row in range(start, stop):
                transposed[np.uint64(target + row)] = parameters[np.uint64(source + row * width)]


@kernel
def update_layers(
    layers: Layers, optimiser: DenseOptimiser, step: int, part: int, n_parts: int
) -> None:
    """Move a part of the parameters along `gradients`, by Adam (Kingma and Ba, 2015).

        m = beta_1 m + (1 - beta_1) g      v = beta_2 v + intake g^2      w -= rate m / sqrt(v)

    With `beta_1 = 0` and `beta_2 = intake = 1`, that is AdaGrad. One of `n` copies sees every n-th
    batch, so its moments fade `n` times as fast.
    """
    count = np.float64(step + optimiser.n_copies)
    n_copies = float32(optimiser.n_copies)
    decay = optimiser.rate * optimiser.decay
    if optimiser.adam:
        rate = float32(optimiser.rate * np.sqrt(1 - 0.999**count) / (1 - 0.9**count))
        beta_1 = float32(0.9**n_copies)
        beta_2 = float32(0.999**n_copies)
        intake = float32(1) - beta_2
    else:
        rate = float32(optimiser.rate)
        beta_1 = float32(0)
        beta_2 = float32(1)
        intake = n_copies
        decay /= np.sqrt(count)  # as AdaGrad's steps shrink with the root of their number
    kept = float32(1 / (1 + decay))

    parameters = layers.parameters
    moments = layers.moments
    for depth in range(len(layers.plan)):
        layer = layers.plan[depth]
        first = _first_row(layer, len(parameters), part, n_parts)
        last = _first_row(layer, len(parameters), part + 1, n_parts)
        start = layer[START]
        bias = bias_at(layers.plan, depth)
        for at in range(start + first * layer[WIDTH], start + last * layer[WIDTH], PANEL):
            gradient = load(layers.gradients, at, LANES)
            # An idle unit's moments must not decay into slow denormals, and padding must stay 0.
            mean = beta_1 * get(moments, 0, at)
            mean = where_below(mean, -1e-25, mean, where_below(mean, 1e-25, zeros(LANES), mean))
            mean += (float32(1) - beta_1) * gradient
            square = float32(1e-19) + beta_2 * get(moments, 1, at) + intake * gradient * gradient
            put(moments, 0, at, mean)
            put(moments, 1, at, square)
            moved = load(parameters, at, LANES) - rate * mean / root(square)
            store(parameters, at, kept * moved if at < bias else moved)  # only weights decay
        _transpose(layer, parameters, layers.transposed, first, min(last, layer[N_IN]))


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
