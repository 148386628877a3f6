"""The later stages as part of an ONNX graph. Each function mirrors a kernel."""

import numpy as np

from .._kernels.boosting.views import MULTIPLIERS
from .._onnx.graph import GraphRows, Node, add_all, concatenate
from .correction import COUNT, Correction
from .ensemble import Ensemble
from .trees import Trees
from .views import Views


def _read_rows(views: Views, rows: GraphRows) -> tuple[list[Node], list[Node]]:
    """Return each id as int64 and each number as float32, of shape (n_rows, 1)."""
    graph = rows.graph
    slots = [graph.constant(own, np.int32) for own in views.slots.T]
    tables = graph.constant(views.salts, np.int64), graph.constant(views.coefficients)
    ids, numbers = list[Node](), list[Node]()
    for at, found in enumerate((ids, numbers)):
        for slot, example in enumerate(views.examples[at]):
            terms = []
            for _, features, values, _ in rows.of_fields([rows.fields[example]]).entries:
                features = graph.constant(features, np.int64)
                own = slots[at].take(features).equals(slot).astype(tables[at].dtype)
                term = own * tables[at].take(features)
                if values is not None:
                    term *= values if found is numbers else (~values.equals(0)).astype(np.int64)
                terms.append(term.sum(1, keepdims=True))
            found.append(add_all(terms) if found is numbers else add_all(terms) % 2**32)
    return ids, numbers


def _look_up_cells(
    correction: Correction, views: Views, ids: list[Node], numbers: list[Node]
) -> list[Node]:
    """Return each cross's count class, mean and effect, as float32 (n_rows, 3)."""
    table, found = correction.table, list[Node]()

    def column(view: int) -> Node:
        if view < len(ids):
            return ids[view]
        if view >= len(views):
            return found[view - len(views)].slice(COUNT, COUNT + 1, axis=1).astype(np.int64)
        above = numbers[views.sources[view - len(ids)]] > views.edges[view - len(ids)]
        return above.astype(np.int64).sum(1, keepdims=True)

    for cross in range(len(table.members)):
        cells, members = slice(*table.starts[cross : cross + 2]), correction.members_of(cross)
        key = add_all([column(view) * MULTIPLIERS[at] for at, view in enumerate(members)])
        values = np.column_stack([table.statistics[cells], table.effects[cells]])
        distinct, places = np.unique(np.vstack([values, [0, 0, 0]]), axis=0, return_inverse=True)
        chosen = key.reshape(-1).look_up(table.keys[cells], places[:-1], places[-1])
        found.append(key.graph.constant(distinct, np.float32).take(chosen))
    return found


def _add_trees(trees: Trees, inputs: Node) -> Node:
    leaves = inputs.graph.constant(np.arange(len(trees)) * trees.values.shape[1], np.int32)
    for level, (features, thresholds) in enumerate(
        zip(trees.features.T, trees.thresholds.T, strict=True)
    ):
        leaves += (inputs.take(features, axis=1) > thresholds).astype(np.int32) * (1 << level)
    values = inputs.graph.constant(trees.values.ravel()).take(leaves)
    return values.sum(1, keepdims=True).astype(float)


def correct(ensemble: Ensemble, scores: list[Node], rows: GraphRows) -> list[Node]:
    """Return the corrected scores, from the first stage's. Each is float64 (n_rows, 1)."""
    scores, (ids, numbers) = list(scores), _read_rows(ensemble.views, rows)
    for index, own in enumerate(ensemble.corrections):
        score, others = scores[index], scores[:index] + scores[index + 1 :]
        if others:
            score -= concatenate(others, 1).apply("ReduceLogSumExp", np.array([1]), keepdims=1)
        found = _look_up_cells(own, ensemble.views, ids, numbers)
        effects = [found[at].slice(2, 3, axis=1).astype(float) for at in np.flatnonzero(own.gains)]
        crossed = add_all([score, *effects])
        scores[index] += own.centre + own.shrinkage * (crossed - own.centre) - score
        if len(own.trees):
            levels = [level.astype(np.float32) for level in (score, crossed, crossed)]
            scores[index] += _add_trees(own.trees, concatenate([*levels, *found, *numbers], 1))
    return scores
