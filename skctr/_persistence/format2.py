"""Read format 2. Its trees were oblivious, and CTRBoost corrected each class in turn."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._boosting.rare import RARE_ARRAYS
from .._support.documents import Document
from .._support.validation import require, require_array
from . import values
from .values import Stored

_MOST_DEPTH = 8


def unpack(value: Any, array: Callable[[str], np.ndarray]) -> Any:
    return values.unpack(value, array, _migrated)


def _migrated(stored: Stored) -> Stored:
    state = stored.state
    if state is None:
        return stored
    if stored.name == "TreeLeafEncoder":
        return stored._replace(state=state | {"trees": _trees(state["trees"], keeps_leaves=True)})
    if not stored.name.startswith("CTRBoost"):
        return stored
    later = state["later_stages"]
    later = later | {
        "rare_values": _rare_values(later["encoding"], state["first_stage"]),
        "views": later["views"] | {"salts": _salts(len(later["views"]["slots"]))},
        "corrections": [_correction(*item) for item in enumerate(later["corrections"])],
        "memory": None,
    }
    history = state["first_stage"].history_
    return stored._replace(state=state | {"later_stages": later, "history": history})


def _rare_values(full: Document | None, first_stage: Any) -> Document | None:
    """Format 2 repeated the first stage's whole encoding before the rare values."""
    if full is None:
        return None
    n_first = len(first_stage.encoder_.encoding_.vocabulary)
    return {name: full["vocabulary"][name][n_first:] for name in RARE_ARRAYS}


def _salts(n_features: int) -> np.ndarray:
    bits = np.arange(1, n_features + 1, dtype=np.uint32)
    for _ in range(2):
        bits = (bits ^ (bits >> 16)) * np.uint32(0x45D9F3B)
    return bits ^ (bits >> 16)


def _correction(model: int, old: Document) -> Document:
    return old | {
        "models": [model],
        "effects": old["effects"].reshape(-1, 1),
        "intercepts": np.array([(1 - old["shrinkage"]) * old["centre"]], float),
        "trees": _trees(old["trees"], keeps_leaves=False),
    }


def _trees(old: Document, keeps_leaves: bool) -> Document:
    """Write out every node of each tree, level by level.

    The old leaf's bit d told the side at level d, whereas the first level now gives the highest
    bit. So to keep the leaves' numbers, the levels are reversed. Otherwise the leaves are
    reordered, which keeps the explanations.
    """
    inputs, thresholds = old["inputs"], old["thresholds"]
    require_array(inputs, np.int64, (None, None), "trees")
    n_trees, depth = inputs.shape
    require(1 <= depth <= _MOST_DEPTH, "depth of the trees")
    require(((inputs >= 0) & (inputs < 2**32)).all(), "inputs of the trees")
    require_array(thresholds, np.float32, (n_trees, depth), "thresholds")
    n_leaves = 2**depth
    for name in "values", "sizes":
        require_array(old[name], np.float32, (n_trees, n_leaves), "leaves")

    leaves = np.arange(n_leaves)
    if keeps_leaves:
        inputs, thresholds = inputs[:, ::-1], thresholds[:, ::-1]
    else:
        leaves = leaves.reshape([2] * depth).T.ravel()
    leaf_values = old["values"][:, leaves]
    sizes = old["sizes"][:, leaves] + np.float64(1e-9)
    means = []
    for level in range(depth):
        shape = n_trees, 2**level, n_leaves >> level
        means.append(np.average(leaf_values.reshape(shape), 2, sizes.reshape(shape)))

    levels = np.repeat(np.arange(depth), 2 ** np.arange(depth))  # of the nodes that split
    nodes = np.arange(2 * n_leaves - 1)
    roots = len(nodes) * np.arange(n_trees)
    children = roots[:, None] + np.where(nodes < len(levels), 2 * nodes + 1, nodes)
    then_leaves = (0, 0), (0, n_leaves)
    return {
        "inputs": np.pad(inputs[:, levels], then_leaves).astype(np.uint32).ravel(),
        "thresholds": np.pad(thresholds[:, levels], then_leaves, constant_values=np.inf).ravel(),
        "children": children.astype(np.uint32).ravel(),
        "values": np.hstack([*means, leaf_values]).astype(np.float32).ravel(),
        "roots": roots.astype(np.uint32),
        "depths": np.full(n_trees, depth, np.uint8),
        "outputs": np.zeros(n_trees, np.uint16),
    }
