"""The later stages as part of an ONNX graph. Each function mirrors a kernel."""

import numpy as np

from .._kernels.boosting.views import MULTIPLIERS
from .._onnx.graph import GraphRows, Node, add_all, concatenate
from .correction import Correction
from .ensemble import Ensemble
from .trees import Trees
from .views import ID, NUMBER, Views


def _read_id(views: Views, rows: GraphRows, slot: int) -> Node:
    """Return int64 (n_rows, 1)."""
    slots = rows.graph.constant(views.slots[:, ID], np.int32)
    salts = rows.graph.constant(views.salts, np.int64)
    terms = []
    for entries in rows.of_fields([rows.fields[views.id_features[slot]]]).entries:
        features = rows.graph.constant(entries.features, np.int64)
        term = slots.take(features).equals(slot).astype(np.int64) * salts.take(features)
        if entries.values is not None:
            term *= (~entries.values.equals(0)).astype(np.int64)
        terms.append(term.sum(1, keepdims=True))
    return add_all(terms) % 2**32


def _read_number(views: Views, rows: GraphRows, slot: int) -> Node:
    """Return float32 (n_rows, 1)."""
    slots = rows.graph.constant(views.slots[:, NUMBER], np.int32)
    coefficients = rows.graph.constant(views.coefficients)
    terms = []
    for entries in rows.of_fields([rows.fields[views.number_features[slot]]]).entries:
        features = rows.graph.constant(entries.features, np.int64)
        term = slots.take(features).equals(slot).astype(np.float32) * coefficients.take(features)
        if entries.values is not None:
            term *= entries.values
        terms.append(term.sum(1, keepdims=True))
    return add_all(terms)


def _look_up_cells(correction: Correction, ids: list[Node], numbers: list[Node]) -> list[Node]:
    """Return for each cross its statistics and its effects, as float32 (n_rows, their number)."""
    table = correction.table
    views = correction.views
    found: list[Node] = []

    def column(view: int) -> Node:
        if view < len(ids):
            return ids[view]
        if view >= len(views):
            count_class = found[view - len(views)].slice(0, 1, axis=1)
            return count_class.astype(np.int64)
        binned = view - len(ids)
        above = numbers[views.sources[binned]] > views.edges[binned]
        return above.astype(np.int64).sum(1, keepdims=True)

    for cross in range(len(table.members)):
        members = table.members_of(cross)
        key = add_all([column(view) * MULTIPLIERS[at] for at, view in enumerate(members)])
        cells = slice(*table.starts[cross : cross + 2])
        values = np.column_stack([table.statistics[cells], table.effects[cells]])
        with_unseen = np.pad(values, ((0, 1), (0, 0)))
        distinct, places = np.unique(with_unseen, axis=0, return_inverse=True)
        # A float32 holds a place exactly, in half the room of an integer.
        dtype = np.float32 if len(distinct) < 2**24 else np.int64
        chosen = key.reshape(-1).look_up(table.keys[cells], places[:-1], places[-1], dtype)
        chosen = chosen.astype(np.int64)
        found.append(key.graph.constant(distinct, np.float32).take(chosen))
    return found


def _add_trees(trees: Trees, inputs: Node, n_outputs: int) -> Node:
    """Step down all the trees at once, and return float64 (n_rows, n_outputs)."""
    graph = inputs.graph
    node_inputs = graph.constant(trees.nodes.inputs, np.int32)
    thresholds = graph.constant(trees.nodes.thresholds)
    children = graph.constant(trees.nodes.children, np.int32)
    reached = inputs.slice(0, 1, axis=1).full_like(0, np.int32) + trees.roots
    for _ in range(trees.depths.max()):
        values = inputs.apply("GatherElements", node_inputs.take(reached), axis=1)
        reached = children.take(reached) + (values > thresholds.take(reached)).astype(np.int32)
    by_tree = graph.constant(trees.nodes.values).take(reached)
    sums = [
        by_tree.take(np.flatnonzero(trees.outputs == output), axis=1).sum(1, keepdims=True)
        for output in range(n_outputs)
    ]
    return concatenate(sums, 1).astype(float)


def _relative_scores(scores: list[Node], models: list[int]) -> Node:
    chosen = concatenate([scores[model] for model in models], 1)
    if len(scores) == 1:
        return chosen
    rivals = scores if len(models) > 1 else scores[: models[0]] + scores[models[0] + 1 :]
    return chosen - concatenate(rivals, 1).apply("ReduceLogSumExp", np.array([1]), keepdims=1)


def correct(ensemble: Ensemble, scores: list[Node], rows: GraphRows) -> list[Node]:
    """Return the corrected scores, from the first stage's. Each is float64 (n_rows, 1)."""
    scores = list(scores)
    views = ensemble.views
    ids = [_read_id(views, rows, slot) for slot in range(views.n_ids)]
    numbers = [_read_number(views, rows, slot) for slot in range(views.n_numbers)]
    for correction in ensemble.corrections:
        n_models = len(correction.models)
        before = _relative_scores(scores, correction.models)
        found = _look_up_cells(correction, ids, numbers)
        effects = [
            found[cross].slice(1 + n_models, 1 + 2 * n_models, axis=1).astype(float)
            for cross in np.flatnonzero(correction.gains)
        ]
        crossed = add_all([before, *effects])
        changes = crossed * correction.shrinkage + correction.intercepts - before
        if len(correction.trees):
            levels = [level.astype(np.float32) for level in (before, crossed, crossed)]
            inputs = concatenate([*levels, *found, *numbers], 1)
            changes += _add_trees(correction.trees, inputs, n_models)
        for output, model in enumerate(correction.models):
            scores[model] += changes.slice(output, output + 1, axis=1)
    return scores
