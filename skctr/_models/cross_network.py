"""The cross network of DCN V2 (Wang et al., 2021).

    x_{l+1} = x_0 * (x_l @ W_l + b_l) + x_l        output = x_L @ w + b

So `L` layers hold products of up to `L + 1` inputs. With a rank, `W_l = V_l @ U_l`.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from itertools import cycle
from typing import Any, Self

import numpy as np

from .._kernels.networks.cross_network import cross_backward, cross_forward
from .._kernels.networks.layers import POOLED
from .._kernels.vectors import aligned_zeros
from .._onnx.graph import Node
from .._support.documents import Document
from .._support.memory import check_memory
from .._support.validation import require, require_array
from .layers import DenseLayout
from .term import DenseTerm

Affine = tuple[np.ndarray, np.ndarray]  # weights and biases


@lru_cache
def _layout(n_inputs: int, n_layers: int, rank: int | None) -> DenseLayout:
    layout = DenseLayout()
    x = POOLED
    for _ in range(n_layers):
        projected = layout.add_layer(x, n_inputs, rank) if rank else x
        layout.add_layer(projected, rank or n_inputs, n_inputs)
        x = layout.add_columns(n_inputs)
    layout.add_layer(x, n_inputs, 1)
    return layout


def _apply(maps: list[Affine], x: Any) -> Any:
    for weights, bias in maps:
        x = x @ weights + bias
    return x


@dataclass
class CrossNetwork(DenseTerm):
    name = "cross_network"
    kernels = cross_forward, cross_backward
    width: int  # of the input
    n_layers: int
    rank: int | None
    parameters: np.ndarray
    moments: np.ndarray
    n_steps: int = 0
    statistics: np.ndarray = field(default_factory=lambda: np.zeros((2, 0), np.float32))

    @classmethod
    def zeros(cls, width: int, n_layers: int, rank: int | None) -> Self:
        size = _layout(width, n_layers, rank).n_parameters
        check_memory(32 * size, "Lower cross_rank, n_cross_layers or n_factors.")
        return cls(width, n_layers, rank, aligned_zeros(size), aligned_zeros(2, size))

    @classmethod
    def create(cls, width: int, n_layers: int, rank: int | None, rng: np.random.Generator) -> Self:
        network = cls.zeros(width, n_layers, rank)
        for weights in (layer["weights"] for layer in network.stored_layers()):
            weights[:] = rng.normal(0, np.sqrt(2 / sum(weights.shape)), weights.shape)
        return network

    @property
    def layout(self) -> DenseLayout:
        return _layout(self.width, self.n_layers, self.rank)

    @property
    def variant(self) -> int:
        return 2 if self.rank else 1

    def _affine_maps(self) -> tuple[list[list[Affine]], Affine]:
        """Return the one or two maps that make up each cross layer, and the output's map."""
        *maps, last = ((layer["weights"], layer["bias"]) for layer in self.stored_layers())
        return [maps[at : at + self.variant] for at in range(0, len(maps), self.variant)], last

    def attribute(self, inputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Apply the chain rule with each product's factors half way from the reference to the row.

        That is exact, since `a b - a' b' = (a - a') (b + b') / 2 + (b - b') (a + a') / 2`.
        """
        crosses, (last, _) = self._affine_maps()
        x = first = np.vstack([reference, inputs], dtype=float)
        halfway = []
        for maps in crosses:
            mapped = _apply(maps, x)
            halfway.append((mapped[1:] + mapped[0]) / 2)
            x = first * mapped + x
        by_x = last[:, 0]
        by_first = 0
        for maps, mapped in zip(reversed(crosses), reversed(halfway), strict=True):
            by_first = by_first + by_x * mapped
            by_mapped = by_x * (first[1:] + first[0]) / 2
            for weights, _ in reversed(maps):
                by_mapped = by_mapped @ weights.T
            by_x = by_x + by_mapped
        return (by_x + by_first) * (first[1:] - first[0])

    def to_graph(self, inputs: Node) -> Node:
        crosses, last = self._affine_maps()
        x = inputs
        for maps in crosses:
            x = inputs * _apply(maps, x) + x
        return _apply([last], x)

    def to_document(self, training_state: bool) -> Document:
        return {"low_rank": bool(self.rank)} | super().to_document(training_state)

    @classmethod
    def from_document(cls, document: Document) -> Self:
        *layers, last = document["layers"]
        width = len(last["weights"])
        rank = len(layers[0]["bias"]) if document["low_rank"] else None
        shapes = [(width, rank), (rank, width)] if rank else [(width, width)]
        require(width and layers and len(layers) % len(shapes) == 0, "cross layers")
        for layer, shape in zip(layers, cycle(shapes)):
            require_array(layer["weights"], np.float32, shape, "cross layers")
        network = cls.zeros(width, len(layers) // len(shapes), rank)
        network.fill(document)
        return network
