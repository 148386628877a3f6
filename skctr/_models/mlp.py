"""A multilayer perceptron: its parameters, its training pass and its scoring pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import float32

from .._kernels.dense import (
    activation_backward,
    add_bias,
    dense_update,
    drop_out,
)
from .._kernels.products import PANEL, multiply
from .._kernels.vectors import aligned_zeros, padded
from .._validation import require, require_array
from .term import DenseTerm

_EPSILON = float32(1e-5)
_NO_FLOOR = float32(-np.inf)


class Layer(NamedTuple):
    """Views of a flat array. The outputs are padded with dead units to a whole panel."""

    weights: np.ndarray
    bias: np.ndarray
    gain: np.ndarray  # for batch normalisation


@dataclass
class MLP(DenseTerm):
    name = "mlp"
    sizes: list[int]  # of the input, each hidden layer and the output, which has no activation
    activation: str
    batch_norm: bool
    parameters: np.ndarray
    statistics: np.ndarray  # (2, n_units): running means and variances for batch normalisation
    moments: np.ndarray  # (2, n_parameters), or no columns where the training state was dropped
    n_steps: int = 0

    @staticmethod
    def shapes(sizes: list[int]) -> list[tuple[int, int]]:
        return list(pairwise([sizes[0], *(padded(size, PANEL) for size in sizes[1:])]))

    @classmethod
    def count(cls, sizes: list[int]) -> int:
        return sum((n_in + 2) * n_out for n_in, n_out in cls.shapes(sizes))

    @classmethod
    def create(
        cls,
        sizes: list[int],
        activation: str,
        batch_norm: bool,
        live: np.ndarray,
        rng: np.random.Generator,
    ) -> "MLP":
        """Draw the first weights. `live` marks the inputs that are not padding."""
        statistics = np.zeros((2, sum(n_out for _, n_out in cls.shapes(sizes))), np.float32)
        statistics[1] = 1
        parameters, moments = aligned_zeros(cls.count(sizes)), aligned_zeros(2, cls.count(sizes))
        network = cls(sizes, activation, batch_norm, parameters, statistics, moments)
        inputs = np.flatnonzero(live)
        for layer, size in zip(network.layers(parameters), sizes[1:], strict=True):
            spread = np.sqrt(2 / (len(inputs) + size))
            layer.weights[inputs, :size] = rng.normal(0, spread, (len(inputs), size))
            layer.gain[:size] = 1
            inputs = np.arange(size)
        return network

    def check(self) -> None:
        require(len(self.sizes) > 1 and min(self.sizes) > 0, "layer sizes")
        n_units = sum(n_out for _, n_out in self.shapes(self.sizes))
        require_array(self.parameters, np.float32, (self.count(self.sizes),), "network parameters")
        require_array(self.statistics, np.float32, (2, n_units), "network statistics")
        require_array(self.moments, np.float32, (2, None), "network moments")
        require(self.moments.shape[1] in (0, len(self.parameters)), "network moments")
        require(self.n_steps >= 0, "network steps")

    def layers(self, flat: np.ndarray) -> list[Layer]:
        layers, start = [], 0
        for n_in, n_out in self.shapes(self.sizes):
            block = flat[start : start + (n_in + 2) * n_out].reshape(n_in + 2, n_out)
            layers.append(Layer(block[:n_in], block[n_in], block[n_in + 1]))
            start += block.size
        return layers

    def by_layer(self, statistics: np.ndarray) -> Iterator[np.ndarray]:
        start = 0
        for _, n_out in self.shapes(self.sizes):
            yield statistics[:, start : start + n_out]
            start += n_out

    def activate(self, values: np.ndarray, bias: np.ndarray) -> None:
        add_bias(values, bias, float32(0) if self.activation == "relu" else _NO_FLOOR)
        if self.activation == "tanh":
            np.tanh(values, out=values)

    def folded_layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each layer's matrix and bias for scoring, with batch normalisation folded in."""
        folded = [(layer.weights, layer.bias) for layer in self.layers(self.parameters)]
        hidden = zip(
            self.layers(self.parameters)[:-1], self.by_layer(self.statistics), strict=False
        )
        for depth, (layer, (mean, variance)) in enumerate(hidden if self.batch_norm else ()):
            scale = layer.gain / np.sqrt(variance + _EPSILON)
            folded[depth] = layer.weights * scale, layer.bias - mean * scale
        return folded

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs, each row's the same whatever the others hold."""
        layers = self.layers(self.parameters)
        for layer, (mean, variance) in zip(layers, self.by_layer(self.statistics), strict=True):
            outputs = multiply(
                inputs, layer.weights, np.empty((len(inputs), len(layer.bias)), np.float32)
            )
            if layer is layers[-1]:
                outputs += layer.bias
            else:
                if self.batch_norm:
                    outputs -= mean
                    outputs *= layer.gain / np.sqrt(variance + _EPSILON)
                self.activate(outputs, layer.bias)
            inputs = outputs
        return inputs[:, : self.sizes[-1]]

    def update(self, passes: list["Pass"], solver: str, rate: float) -> None:
        """Take one step along the summed gradients of the passes."""
        gradients = passes[0].gradients
        for other in passes[1:]:
            gradients += other.gradients
        self.n_steps += 1
        settings = (rate, 0.0, 1.0, 1.0)
        if solver == "adam":
            unbiased = np.sqrt(1 - 0.999**self.n_steps) / (1 - 0.9**self.n_steps)
            settings = (rate * unbiased, 0.9, 0.999, 0.001)
        dense_update(self.parameters, gradients, *self.moments, tuple(map(float32, settings)))
        if self.batch_norm and passes[0].n_rows > 1:
            share = max(0.1, 1 / self.n_steps)
            self.statistics += share * (passes[0].statistics - self.statistics)


class Pass:
    """One thread's buffers for going forward and backward over up to `capacity` rows."""

    def __init__(self, network: MLP, capacity: int, dropout: float) -> None:
        self.network, self.dropout, self.n_rows = network, dropout, 0
        self.gradients = aligned_zeros(len(network.parameters))
        self.statistics = network.statistics.copy()
        self._layers, self._slopes = (
            network.layers(network.parameters),
            network.layers(self.gradients),
        )
        self._moments = list(network.by_layer(self.statistics))
        widths = [network.sizes[0], *(n_out for _, n_out in network.shapes(network.sizes))]
        self._values = [aligned_zeros(capacity, width) for width in widths]
        self._deltas = [aligned_zeros(capacity, width) for width in widths]
        self._normalised = [
            aligned_zeros(capacity * network.batch_norm, width) for width in widths[1:]
        ]

    def inputs(self, n_rows: int) -> np.ndarray:
        """Return zeros, for the caller to fill before `forward`."""
        self.n_rows = n_rows
        inputs = self._values[0][:n_rows]
        inputs.fill(0)
        return inputs

    def forward(self, seed: int) -> np.ndarray:
        n_rows, network = self.n_rows, self.network
        for depth, layer in enumerate(self._layers[:-1]):
            values = self._values[depth + 1][:n_rows]
            multiply(self._values[depth][:n_rows], layer.weights, values)
            if network.batch_norm:
                self._normalise(depth, values)
            network.activate(values, layer.bias)
            if self.dropout:
                drop_out(values.reshape(-1), self.dropout, seed + (depth << 26))
        last, n_outputs = self._layers[-1], network.sizes[-1]
        return self._values[-2][:n_rows] @ last.weights[:, :n_outputs] + last.bias[:n_outputs]

    def _normalise(self, depth: int, values: np.ndarray) -> None:
        mean, variance = self._moments[depth]
        normalised = self._normalised[depth][: len(values)]
        np.mean(values, axis=0, out=mean)
        values -= mean
        variance[:] = np.einsum("ij,ij->j", values, values) / len(values)
        np.multiply(values, 1 / np.sqrt(variance + _EPSILON), out=normalised)
        np.multiply(normalised, self._layers[depth].gain, out=values)

    def backward(self, slopes: np.ndarray) -> np.ndarray:
        """Fill `gradients` from the gradient by the outputs, and return that by the inputs."""
        n_rows, n_outputs, network = self.n_rows, slopes.shape[1], self.network
        self._slopes[-1].weights[:, :n_outputs] = self._values[-2][:n_rows].T @ slopes
        self._slopes[-1].bias[:n_outputs] = slopes.sum(axis=0)
        deltas = self._deltas[-2][:n_rows]
        product = np.multiply if n_outputs == 1 else np.matmul
        product(slopes, np.ascontiguousarray(self._layers[-1].weights[:, :n_outputs].T), out=deltas)
        for depth in reversed(range(len(self._layers) - 1)):
            layer, gradient = self._layers[depth], self._slopes[depth]
            gradient.bias.fill(0)
            relu, kept = network.activation == "relu", float32(1 - self.dropout)
            activation_backward(deltas, self._values[depth + 1][:n_rows], relu, kept, gradient.bias)
            if network.batch_norm:
                normalised = self._normalised[depth][:n_rows]
                gradient.gain[:] = np.einsum("ij,ij->j", deltas, normalised)
                normalised *= gradient.gain / n_rows
                deltas -= normalised
                deltas -= gradient.bias / n_rows
                deltas *= layer.gain / np.sqrt(self._moments[depth][1] + _EPSILON)
            multiply(self._values[depth][:n_rows].T, deltas, gradient.weights)
            deltas = multiply(deltas, layer.weights.T, self._deltas[depth][:n_rows])
        return deltas
