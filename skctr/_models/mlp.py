"""A multilayer perceptron."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Self

import numpy as np

from .._kernels.networks.layers import POOLED, WIDTH
from .._kernels.networks.mlp import ACTIVATIONS, EPSILON, mlp_backward, mlp_forward
from .._kernels.networks.products import PANEL
from .._kernels.vectors import aligned_zeros, padded
from .._onnx.graph import Node
from .._support.documents import Document
from .._support.validation import require, require_array
from .layers import DenseLayout
from .term import DenseTerm


@lru_cache
def _layout(sizes: tuple[int, ...], batch_norm: bool) -> DenseLayout:
    n_in, *hidden, n_outputs = sizes
    layout = DenseLayout()
    source = POOLED
    for n_out in hidden:
        source = layout.add_layer(source, n_in, n_out, batch_norm)
        n_in = padded(n_out, PANEL)
    layout.add_layer(source, n_in, n_outputs)
    return layout


def _zero_statistics(sizes: list[int]) -> np.ndarray:
    n_units = sum(padded(size, PANEL) for size in sizes[1:])
    return np.zeros((2, n_units), np.float32)


@dataclass
class MLP(DenseTerm):
    name = "mlp"
    kernels = mlp_forward, mlp_backward
    sizes: list[int]  # of the input, each hidden layer and the output, which has no activation
    activation: str
    batch_norm: bool
    parameters: np.ndarray
    statistics: np.ndarray  # (2, n_units): running means and variances for batch normalisation
    moments: np.ndarray  # (2, n_parameters), or no columns where the training state was dropped
    n_steps: int = 0

    @staticmethod
    def count(sizes: list[int]) -> int:
        return _layout(tuple(sizes), False).n_parameters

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
        statistics = _zero_statistics(sizes)
        statistics[1] = 1
        parameters = aligned_zeros(cls.count(sizes))
        moments = aligned_zeros(2, len(parameters))
        network = cls(sizes, activation, batch_norm, parameters, statistics, moments)
        inputs = np.flatnonzero(live)
        for layer, size in zip(network.layers(parameters), sizes[1:], strict=True):
            std = np.sqrt(2 / (len(inputs) + size))
            layer.weights[inputs, :size] = rng.normal(0, std, (len(inputs), size))
            layer.gain[:size] = 1
            inputs = np.arange(size)
        return network

    @property
    def layout(self) -> DenseLayout:
        return _layout(tuple(self.sizes), self.batch_norm)

    @property
    def variant(self) -> int:
        return ACTIVATIONS.index(self.activation)

    def by_layer(self, statistics: np.ndarray) -> Iterator[np.ndarray]:
        return iter(np.split(statistics, self.layout.plan[:-1, WIDTH].cumsum(), axis=1))

    def folded_layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each layer's matrix and bias for scoring, with batch normalisation folded in."""
        layers = self.layers(self.parameters)
        folded = [(layer.weights, layer.bias) for layer in layers]
        if not self.batch_norm:
            return folded
        hidden = zip(layers[:-1], self.by_layer(self.statistics), strict=False)
        for depth, (layer, (mean, variance)) in enumerate(hidden):
            scale = layer.gain / np.sqrt(variance + EPSILON)
            folded[depth] = layer.weights * scale, layer.bias - mean * scale
        return folded

    def attribute(self, inputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Apply DeepLIFT's rescale rule (Shrikumar et al., 2017).

        It is the chain rule, with each activation's slope taken between the reference and the row.
        """
        *hidden, (last, _) = self.folded_layers()
        values = np.vstack([reference, inputs], dtype=float)
        steps = []
        for matrix, bias in hidden:
            before = values @ matrix + bias
            values = np.tanh(before) if self.activation == "tanh" else np.maximum(before, 0)
            rise = values[1:] - values[0]
            run = before[1:] - before[0]
            steps.append((matrix, rise / np.where(run == 0, 1, run)))
        slopes = last[:, 0]
        for matrix, ratios in reversed(steps):
            slopes = (slopes * ratios) @ matrix.T
        return slopes * (inputs - reference)

    def to_graph(self, inputs: Node) -> Node:
        *hidden, (last, last_bias) = self.folded_layers()
        for matrix, bias in hidden:
            inputs = (inputs @ matrix + bias).apply(self.activation.title())
        return inputs @ last[:, : self.sizes[-1]] + last_bias[: self.sizes[-1]]

    def stored_layers(self) -> list[Document]:
        layers = super().stored_layers()
        for layer, statistics in zip(layers, self.by_layer(self.statistics), strict=True):
            layer["mean"], layer["variance"] = statistics[:, : len(layer["bias"])]
        return layers

    def to_document(self, training_state: bool) -> Document:
        settings = {"activation": self.activation, "batch_norm": self.batch_norm}
        return settings | super().to_document(training_state)

    @classmethod
    def from_document(cls, document: Document) -> Self:
        layers = document["layers"]
        activation = document["activation"]
        sizes = [len(layers[0]["weights"]), *(len(layer["bias"]) for layer in layers)]
        for layer, shape in zip(layers, pairwise(sizes), strict=True):
            require_array(layer["weights"], np.float32, shape, "network layers")
        require(min(sizes) > 0 and activation in ACTIVATIONS, "network")
        statistics = _zero_statistics(sizes)
        parameters = aligned_zeros(cls.count(sizes))
        batch_norm = bool(document["batch_norm"])
        network = cls(sizes, activation, batch_norm, parameters, statistics, aligned_zeros(2, 0))
        network.fill(document)
        return network
