"""Finish, apply and explain trees whose nodes lie end to end in flat arrays.

A row goes from node n to `children[n]`, or to the node after that if its input is above the node's
threshold. A leaf is its own child, and its threshold is infinite.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint32

from ..jit import exact_kernel, inline, kernel
from .growing import INPUT, LEAF

VALUE, SIZE, LOW, HIGH = range(4)  # the columns of `finish_tree`'s nodes


class Nodes(NamedTuple):
    inputs: np.ndarray  # uint32 (n_nodes,)
    thresholds: np.ndarray  # float32 (n_nodes,)
    children: np.ndarray  # uint32 (n_nodes,)
    values: np.ndarray  # float32 (n_nodes,): a leaf's value, or the mean of those below a node


@inline
def _average_upwards(parents: np.ndarray, nodes: np.ndarray) -> None:
    for split in range(len(parents) - 1, -1, -1):
        lower = 2 * split + 1
        size = nodes[lower, SIZE] + nodes[lower + 1, SIZE]
        difference = nodes[lower + 1, VALUE] - nodes[lower, VALUE]
        nodes[parents[split], SIZE] = size
        nodes[parents[split], VALUE] = nodes[lower, VALUE] + difference * (
            nodes[lower + 1, SIZE] / size
        )


@kernel
def finish_tree(
    splits: np.ndarray,
    signs: np.ndarray,
    leaf_values: np.ndarray,
    leaf_sizes: np.ndarray,
    parents: np.ndarray,
    leaf_nodes: np.ndarray,
    nodes: np.ndarray,
) -> None:
    """Number a grown tree's nodes, and make it monotonic in the inputs that have a sign.

    Split s divides the node `parents[s]` into the nodes 2s + 1 and 2s + 2. Where its input has a
    sign, the node's mean becomes a bound on all the leaves of either side. `leaf_values` are
    clipped in place, and `parents`, `leaf_nodes` and `nodes` (n_nodes, 4) are filled.
    """
    leaf_nodes[0] = 0
    for split in range(len(splits)):
        parents[split] = leaf_nodes[splits[split, LEAF]]
        leaf_nodes[splits[split, LEAF]] = 2 * split + 1
        leaf_nodes[split + 1] = 2 * split + 2
    for leaf in range(len(leaf_nodes)):
        nodes[leaf_nodes[leaf], VALUE] = leaf_values[leaf]
        nodes[leaf_nodes[leaf], SIZE] = leaf_sizes[leaf] + 1e-9
    _average_upwards(parents, nodes)

    nodes[0, LOW] = -math.inf
    nodes[0, HIGH] = math.inf
    for split in range(len(splits)):
        parent = parents[split]
        lower = 2 * split + 1
        nodes[lower, LOW] = nodes[lower + 1, LOW] = nodes[parent, LOW]
        nodes[lower, HIGH] = nodes[lower + 1, HIGH] = nodes[parent, HIGH]
        bound = min(max(nodes[parent, VALUE], nodes[parent, LOW]), nodes[parent, HIGH])
        sign = signs[splits[split, INPUT]]
        if sign > 0:
            nodes[lower, HIGH] = nodes[lower + 1, LOW] = bound
        elif sign < 0:
            nodes[lower, LOW] = nodes[lower + 1, HIGH] = bound
    for leaf in range(len(leaf_nodes)):
        node = leaf_nodes[leaf]
        nodes[node, VALUE] = min(max(nodes[node, VALUE], nodes[node, LOW]), nodes[node, HIGH])
        leaf_values[leaf] = nodes[node, VALUE]
    _average_upwards(parents, nodes)


@inline
def _child(nodes: Nodes, node: int, inputs: np.ndarray, row: int) -> uint32:
    is_above = inputs[nodes.inputs[node], row] > nodes.thresholds[node]
    return uint32(nodes.children[node] + uint32(is_above))


@exact_kernel
def add_trees(
    nodes: Nodes,
    roots: np.ndarray,
    depths: np.ndarray,
    outputs: np.ndarray,
    inputs: np.ndarray,
    reached: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add each tree's value to its output in `scores` (n_outputs, n_rows).

    `inputs` is (n_inputs, n_rows). As many trees as `reached` (n_trees, n_rows) has room for step
    down together, so that no step waits for the one before. It ends as the last trees' leaves.
    """
    n_at_once, n_rows = reached.shape
    for first in range(0, len(roots), n_at_once):
        n_trees = min(n_at_once, len(roots) - first)
        depth = 0
        for tree in range(n_trees):
            depth = max(depth, depths[first + tree])
            for row in range(n_rows):
                reached[tree, row] = roots[first + tree]
        for _ in range(depth):
            for tree in range(n_trees):
                for row in range(n_rows):
                    reached[tree, row] = _child(nodes, reached[tree, row], inputs, row)
        for tree in range(n_trees):
            for row in range(n_rows):
                scores[outputs[first + tree], row] += nodes.values[reached[tree, row]]


@exact_kernel
def credit_inputs(
    nodes: Nodes, roots: np.ndarray, depths: np.ndarray, inputs: np.ndarray, parts: np.ndarray
) -> None:
    """Add to `parts`, shaped like `inputs`, each split's change to the mean (Saabas, 2014)."""
    for tree in range(len(roots)):
        for row in range(inputs.shape[1]):
            node = uint32(roots[tree])
            for _ in range(depths[tree]):
                child = _child(nodes, node, inputs, row)
                parts[nodes.inputs[node], row] += nodes.values[child] - nodes.values[node]
                node = child
