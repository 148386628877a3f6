"""Fitted regression trees."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._kernels.boosting.trees import Nodes, add_trees, credit_inputs
from .._support.documents import Document
from .._support.validation import require, require_array

_NODE_TYPES = Nodes(np.uint32, np.float32, np.uint32, np.float32)  # type: ignore[arg-type]
_STEPS_AT_ONCE = 64  # of rows or, where those are few, of trees too


@dataclass(frozen=True)
class Trees:
    nodes: Nodes
    roots: np.ndarray  # uint32 (n_trees,): each tree's first node
    depths: np.ndarray  # uint8 (n_trees,): the most steps from the root to a leaf
    outputs: np.ndarray  # uint16 (n_trees,): the score that each tree adds to

    @classmethod
    def joined(cls, parts: list["Trees"], scale: float = 1.0) -> Self:
        """Return all the trees, with their values times `scale`."""

        def concatenated(arrays: list[np.ndarray], dtype: type) -> np.ndarray:
            return np.concatenate([np.zeros(0, dtype), *arrays]).astype(dtype)

        starts = np.cumsum([0, *(len(part.nodes.values) for part in parts)])
        placed = list(zip(parts, starts, strict=False))
        nodes = Nodes(
            concatenated([part.nodes.inputs for part in parts], np.uint32),
            concatenated([part.nodes.thresholds for part in parts], np.float32),
            concatenated([part.nodes.children + start for part, start in placed], np.uint32),
            concatenated([part.nodes.values for part in parts], np.float32) * np.float32(scale),
        )
        return cls(
            nodes,
            concatenated([part.roots + start for part, start in placed], np.uint32),
            concatenated([part.depths for part in parts], np.uint8),
            concatenated([part.outputs for part in parts], np.uint16),
        )

    def __len__(self) -> int:
        return len(self.roots)

    def reading(self, inputs: np.ndarray) -> Self:
        """Return the same trees with another input for each node."""
        return replace(self, nodes=self.nodes._replace(inputs=inputs.astype(np.uint32)))

    def add_to(self, scores: np.ndarray, inputs: np.ndarray) -> None:
        """Add to `scores` (n_outputs, n_rows) the values for float32 (n_inputs, n_rows)."""
        n_rows = inputs.shape[1]
        reached = np.empty((_STEPS_AT_ONCE // n_rows + 1, n_rows), np.uint32)
        add_trees(self.nodes, self.roots, self.depths, self.outputs, inputs, reached, scores)

    def leaves(self, inputs: np.ndarray) -> np.ndarray:
        """Return each row's leaf, from 0, as (n_trees, n_rows). The trees have one output."""
        reached = np.empty((len(self), inputs.shape[1]), np.uint32)
        unused = np.zeros((1, inputs.shape[1]))
        add_trees(self.nodes, self.roots, self.depths, self.outputs, inputs, reached, unused)
        is_leaf = self.nodes.children == np.arange(len(self.nodes.children))
        n_earlier_leaves = np.cumsum(is_leaf, dtype=np.int32) - is_leaf
        return n_earlier_leaves[reached] - n_earlier_leaves[self.roots, None]

    def explain(self, inputs: np.ndarray, output: int) -> np.ndarray:
        """Split one output by input, up to a constant, as (n_inputs, n_rows)."""
        parts = np.zeros(inputs.shape)
        chosen = self.outputs == output
        credit_inputs(self.nodes, self.roots[chosen], self.depths[chosen], inputs, parts)
        return parts

    def to_document(self) -> Document:
        by_tree = {"roots": self.roots, "depths": self.depths, "outputs": self.outputs}
        return self.nodes._asdict() | by_tree

    @classmethod
    def from_document(cls, document: Document, n_inputs: int, n_outputs: int) -> Self:
        nodes = Nodes(*(document[name] for name in Nodes._fields))
        n_nodes = len(nodes.values)
        for array, dtype in zip(nodes, _NODE_TYPES, strict=True):
            require_array(array, dtype, (n_nodes,), "nodes of the trees")
        require((nodes.inputs < n_inputs).all(), "inputs of the trees")
        last_children = nodes.children.astype(np.int64) + (nodes.thresholds != np.inf)
        require((last_children < n_nodes).all(), "children of the nodes")
        require(np.isfinite(nodes.values).all(), "values of the nodes")

        trees = cls(nodes, document["roots"], document["depths"], document["outputs"])
        require_array(trees.roots, np.uint32, (None,), "roots of the trees")
        require_array(trees.depths, np.uint8, (len(trees),), "depths of the trees")
        require_array(trees.outputs, np.uint16, (len(trees),), "outputs of the trees")
        require((trees.roots < n_nodes).all(), "roots of the trees")
        require((trees.outputs < n_outputs).all(), "outputs of the trees")
        return trees
