"""Elementwise work on dense arrays."""

import numpy as np
from numpy import float32, uint32

from .jit import kernel


@kernel
def blend(target: np.ndarray, source: np.ndarray, share: float32) -> None:
    """Move `target` by `share` of the way to `source`. Both are flat."""
    for at in range(len(target)):
        target[at] += share * (source[at] - target[at])


@kernel
def add_bias(values: np.ndarray, bias: np.ndarray, floor: float32) -> None:
    """Add `bias` to each row. A `floor` of 0 makes this ReLU too."""
    for row in range(len(values)):
        for column in range(values.shape[1]):
            shifted = values[row, column] + bias[column]
            values[row, column] = floor if shifted < floor else shifted


@kernel
def drop_out(values: np.ndarray, rate: float, seed: int) -> None:
    """Zero a share `rate` of the flat `values`, the same ones for a seed, and scale up the rest."""
    threshold, scale = uint32(rate * 2.0**32), float32(1 / (1 - rate))
    for at in range(len(values)):
        bits = uint32(uint32(uint32(at) + uint32(seed)) * uint32(0x9E3779B1))
        bits = uint32(uint32(bits ^ uint32(bits >> uint32(15))) * uint32(0x85EBCA77))
        bits = uint32(uint32(bits ^ uint32(bits >> uint32(13))) * uint32(0xC2B2AE3D))
        values[at] = values[at] * scale if bits >= threshold else float32(0)


@kernel
def activation_backward(
    gradients: np.ndarray, outputs: np.ndarray, relu: bool, kept: float32, sums: np.ndarray
) -> None:
    """Take gradients back through dropout and the activation, and add up each column's."""
    scale = float32(1) / kept
    for row in range(len(gradients)):
        for column in range(gradients.shape[1]):
            output = outputs[row, column] * kept
            slope = scale if relu else scale * (float32(1) - output * output)
            dropped = output == 0 and (relu or kept < 1)
            gradient = float32(0) if dropped else gradients[row, column] * slope
            gradients[row, column] = gradient
            sums[column] += gradient


@kernel
def dense_update(
    parameters: np.ndarray,
    gradients: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    settings: tuple[float32, float32, float32, float32],
) -> None:
    """Take a step of Adam. With no momentum and no forgetting, that is AdaGrad."""
    rate, momentum, memory, intake = settings
    for at in range(len(parameters)):
        gradient = gradients[at]
        # The tiny terms keep a dead unit's moments from decaying into slow denormals.
        mean = momentum * means[at] + (float32(1) - momentum) * gradient + float32(1e-25)
        square = memory * squares[at] + intake * gradient * gradient + float32(1e-19)
        means[at], squares[at] = mean, square
        parameters[at] -= rate * mean / np.sqrt(square)
