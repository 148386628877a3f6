"""The multilayer perceptron: `h = dropout(activation(normalise(h @ W) + b))`, layer by layer.

A normalised layer keeps `1 / std` on the tape, in the columns after its OUTPUT. `statistics` has
the running means and variances of all the units.
"""

import numpy as np
from numpy import float32, uint32

from ..jit import exact_inline, exact_kernel
from ..vectors import Vector, load, root, where_below, zeros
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
_ONE, _TINY = float32(1), float32(1e-30)


@exact_inline
def tanh(x: Vector) -> Vector:
    """Lambert's continued fraction `p / q` for `tanh(x / 2)`, then the double-angle formula."""
    limit = float32(9) + zeros(LANES)
    half = float32(0.5) * where_below(x, 9, where_below(x, -9, float32(0) - limit, x), limit)
    square = half * half
    p = half * (float32(135135) + square * (float32(17325) + square * (float32(378) + square)))
    q = float32(135135) + square * (
        float32(62370) + square * (float32(3150) + float32(28) * square)
    )
    return float32(2) * p * q / (p * p + q * q)


@exact_inline
def _normalise(layers: Layers, depth: int, unit: int, tile: Tile, step: int) -> None:
    """Batch normalisation (Ioffe and Szegedy, 2015), with each tile as a batch of its own."""
    first, last = tile
    layer, values, bias = layers.plan[depth], layers.tape.values, bias_at(layers, depth)
    width, product, output = layer[WIDTH], layer[PRODUCT], layer[OUTPUT]
    for at in range(0, width, PANEL):
        mean, variance = get(layers.statistics, 0, unit + at), get(layers.statistics, 1, unit + at)
        if len(layers.gradients):
            running_mean, running_variance, share = mean, variance, _ONE / float32(last - first)
            mean = variance = zeros(LANES)
            for row in range(first, last):
                mean += share * get(values, row, product + at)
            for row in range(first, last):
                centred = get(values, row, product + at) - mean
                variance += share * centred * centred
            if first == 0 and last > 1:
                count = step + 1
                share = _ONE / float32(count if count < 20 else 20)
                put(layers.statistics, 0, unit + at, running_mean + share * (mean - running_mean))
                running_variance += share * (variance - running_variance)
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
    layer, (values, deltas), (first, last) = layers.plan[depth], layers.tape, tile
    width, product, output = layer[WIDTH], layer[PRODUCT], layer[OUTPUT]
    share = _ONE / float32(last - first)
    for at in range(0, width, PANEL):
        mean = covariance = zeros(LANES)
        for row in range(first, last):
            delta = share * get(deltas, row, output + at)
            mean += delta
            covariance += delta * get(values, row, product + at)
        gain = load(layers.parameters, bias_at(layers, depth) + width + at, LANES)
        scale = gain * get(values, first, output + width + at)
        for row in range(first, last):
            explained = mean + covariance * get(values, row, product + at)
            put(deltas, row, product + at, scale * (get(deltas, row, output + at) - explained))


@exact_inline
def _drop_out(values: np.ndarray, rate: float, seed: int) -> None:
    """Zero a share `rate` of the flat `values`, the same ones for a seed, and scale up the rest."""
    threshold, scale = uint32(rate * 2.0**32), float32(1 / (1 - rate))
    for at in range(len(values)):
        bits = uint32(uint32(uint32(at) + uint32(seed)) * uint32(0x9E3779B1))
        bits = uint32(uint32(bits ^ uint32(bits >> uint32(15))) * uint32(0x85EBCA77))
        bits = uint32(uint32(bits ^ uint32(bits >> uint32(13))) * uint32(0xC2B2AE3D))
        values[at] = values[at] * scale if bits >= threshold else float32(0)


@exact_kernel
def mlp_forward(layers: Layers, inputs: Tape, tile: Tile, step: int) -> None:
    values, relu, unit = layers.tape.values, layers.variant == _RELU, 0
    for depth in range(len(layers.plan)):
        layer_forward(layers, depth, inputs, tile)
        if depth == len(layers.plan) - 1:
            break
        width, output = layers.plan[depth, WIDTH], layers.plan[depth, OUTPUT]
        if layers.plan[depth, PRODUCT] != output:
            _normalise(layers, depth, unit, tile, step)
        for row in range(tile[0], tile[1]):
            for at in range(output, output + width, PANEL):
                x = get(values, row, at)
                put(values, row, at, where_below(x, 0, zeros(LANES), x) if relu else tanh(x))
            if layers.dropout:
                seed = step * 0x2545F491 + row * values.shape[1] + output
                _drop_out(values[row, output : output + width], layers.dropout, seed)
        unit += width


@exact_kernel
def mlp_backward(layers: Layers, inputs: Tape, tile: Tile) -> None:
    (values, deltas), relu, kept = layers.tape, layers.variant == _RELU, float32(1 - layers.dropout)
    scale, floor = _ONE / kept, _TINY if relu or layers.dropout else float32(0)
    for depth in range(len(layers.plan) - 1, -1, -1):
        width, output = layers.plan[depth, WIDTH], layers.plan[depth, OUTPUT]
        for row in range(tile[0], tile[1] if depth < len(layers.plan) - 1 else 0):
            for at in range(output, output + width, PANEL):
                y, delta = kept * get(values, row, at), scale * get(deltas, row, at)
                if not relu:
                    delta = (_ONE - y * y) * delta
                put(deltas, row, at, where_below(y * y, floor, zeros(LANES), delta))
        if layers.plan[depth, PRODUCT] != output:
            _normalise_backward(layers, depth, tile)
        layer_backward(layers, depth, inputs, tile, False)
