"""The multilayer perceptron: `h = dropout(activation(normalise(h @ W) + b))`, layer by layer.

A normalised layer keeps `1 / std` on the tape, in the columns after its OUTPUT. `statistics` has
the running means and variances of all the units.
"""

import numpy as np
from numpy import float32, uint32

from ..elementary import tanh
from ..jit import exact_inline, exact_kernel
from ..vectors import at_least, load, root, where_below, zeros
from .layers import (
    LANES,
    OUTPUT,
    PRODUCT,
    WIDTH,
    Layers,
    Tape,
    Tile,
    bias_at,
    get,
    layer_backward,
    layer_forward,
    put,
)
from .products import PANEL

ACTIVATIONS = "relu", "tanh"  # by `variant`
_RELU = 0
EPSILON = float32(1e-5)  # added to the variances of batch normalisation
_ONE = float32(1)
_TINY = float32(1e-30)
_REMEMBERED_BATCHES = 20  # by the running means and variances


@exact_inline
def _normalise(layers: Layers, depth: int, unit: int, tile: Tile, step: int) -> None:
    """Batch normalisation (Ioffe and Szegedy, 2015), with each tile as a batch of its own."""
    first, last = tile
    values = layers.tape.values
    width = layers.plan[depth, WIDTH]
    product = layers.plan[depth, PRODUCT]
    output = layers.plan[depth, OUTPUT]
    bias = bias_at(layers.plan, depth)
    is_training = len(layers.gradients) > 0
    for at in range(0, width, PANEL):
        mean = running_mean = get(layers.statistics, 0, unit + at)
        variance = running_variance = get(layers.statistics, 1, unit + at)
        if is_training:
            share = _ONE / float32(last - first)
            mean = variance = zeros(LANES)
            for row in range(first, last):
                mean += share * get(values, row, product + at)
            for row in range(first, last):
                centred = get(values, row, product + at) - mean
                variance += share * centred * centred
            if first == 0 and last > 1:  # one tile, and so one thread, keeps the running values
                rate = _ONE / float32(min(step + 1, _REMEMBERED_BATCHES))
                running_mean += rate * (mean - running_mean)
                running_variance += rate * (variance - running_variance)
                put(layers.statistics, 0, unit + at, running_mean)
                put(layers.statistics, 1, unit + at, running_variance)
        scale = _ONE / root(EPSILON + variance)
        put(values, first, output + width + at, scale)
        shift = load(layers.parameters, bias + at, LANES)
        gain = load(layers.parameters, bias + width + at, LANES)
        for row in range(first, last):
            normalised = scale * (get(values, row, product + at) - mean)
            put(values, row, product + at, normalised)
            put(values, row, output + at, gain * normalised + shift)


@exact_inline
def _normalise_backward(layers: Layers, depth: int, tile: Tile) -> None:
    first, last = tile
    values, deltas = layers.tape
    width = layers.plan[depth, WIDTH]
    product = layers.plan[depth, PRODUCT]
    output = layers.plan[depth, OUTPUT]
    share = _ONE / float32(last - first)
    for at in range(0, width, PANEL):
        mean = covariance = zeros(LANES)
        for row in range(first, last):
            delta = share * get(deltas, row, output + at)
            mean += delta
            covariance += delta * get(values, row, product + at)
        gain = load(layers.parameters, bias_at(layers.plan, depth) + width + at, LANES)
        scale = gain * get(values, first, output + width + at)
        for row in range(first, last):
            explained = mean + covariance * get(values, row, product + at)
            put(deltas, row, product + at, scale * (get(deltas, row, output + at) - explained))


@exact_inline
def _drop_out(values: np.ndarray, rate: float, seed: int) -> None:
    """Zero a share `rate` of the flat `values`, the same ones for a seed, and scale up the rest."""
    threshold = uint32(rate * 2.0**32)
    scale = float32(1 / (1 - rate))
    for at in range(len(values)):
        # A 32-bit hash of the position. Each cast stops numba from widening it to 64 bits.
        bits = uint32(uint32(uint32(at) + uint32(seed)) * uint32(0x9E3779B1))
        bits = uint32(uint32(bits ^ uint32(bits >> uint32(15))) * uint32(0x85EBCA77))
        bits = uint32(uint32(bits ^ uint32(bits >> uint32(13))) * uint32(0xC2B2AE3D))
        values[at] = values[at] * scale if bits >= threshold else float32(0)


@exact_kernel
def mlp_forward(layers: Layers, inputs: Tape, tile: Tile, step: int) -> None:
    values = layers.tape.values
    relu = layers.variant == _RELU
    unit = 0
    for depth in range(len(layers.plan)):
        layer_forward(layers, depth, inputs, tile)
        if depth == len(layers.plan) - 1:
            break
        width = layers.plan[depth, WIDTH]
        output = layers.plan[depth, OUTPUT]
        if layers.plan[depth, PRODUCT] != output:
            _normalise(layers, depth, unit, tile, step)
        for row in range(tile[0], tile[1]):
            for at in range(output, output + width, PANEL):
                x = get(values, row, at)
                put(values, row, at, at_least(x, 0) if relu else tanh(x))
            if layers.dropout:
                seed = step * 0x2545F491 + row * values.shape[1] + output
                _drop_out(values[row, output : output + width], layers.dropout, seed)
        unit += width


@exact_kernel
def mlp_backward(layers: Layers, inputs: Tape, tile: Tile) -> None:
    values, deltas = layers.tape
    relu = layers.variant == _RELU
    kept = float32(1 - layers.dropout)
    scale = _ONE / kept
    # A unit that ReLU or dropout has set to zero passes nothing back.
    least_square = _TINY if relu or layers.dropout else float32(0)
    for depth in range(len(layers.plan) - 1, -1, -1):
        width = layers.plan[depth, WIDTH]
        output = layers.plan[depth, OUTPUT]
        if depth < len(layers.plan) - 1:  # the last layer has no activation
            for row in range(tile[0], tile[1]):
                for at in range(output, output + width, PANEL):
                    y = kept * get(values, row, at)
                    delta = scale * get(deltas, row, at)
                    if not relu:
                        delta = (_ONE - y * y) * delta
                    put(deltas, row, at, where_below(y * y, least_square, zeros(LANES), delta))
        if layers.plan[depth, PRODUCT] != output:
            _normalise_backward(layers, depth, tile)
        layer_backward(layers, depth, inputs, tile, False)
