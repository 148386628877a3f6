"""The rankers' losses, as gradients by the vectors of a batch's queries and documents.

There are two. One compares the pairs of a *list*, which are usually those of one query. The other
is a softmax of each click over the whole catalogue, which the batch's documents stand in for.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32

from ..jit import inline, kernel
from ..losses import LOGISTIC, SOFTMAX, evaluate
from ..networks.layers import LANES, Tile, get, put
from ..networks.products import PANEL, multiply
from ..vectors import Vector, where_below, zeros
from .groups import BEFORE, GROUP, LAST
from .towers import MASS, ROW_CLICKS, Tower, add_scaled, clear, dot, row_of

# The columns of `Lists.numbers`. GAIN is how far a pair is above the worst of its list, CLICKS is
# its weight as a target among the catalogue, and EVIDENCE is its share of its features' penalties.
GAIN, SAMPLE_WEIGHT, CLICKS, EVIDENCE = range(4)
# The rows of a batch's `by_pair`.
SCORE, GRADIENT, PAIR_CLICKS, PAIR_MASS = range(4)


class Lists(NamedTuple):
    ends: np.ndarray  # int64 (n_lists + 1,): where the lists start and end among the pairs
    members: np.ndarray  # int32 (n_pairs, 2): a pair's query and its document
    numbers: np.ndarray  # float32 (n_pairs, 4)


class Softmax(NamedTuple):
    """Queries are taken a tile at a time, with a column for each."""

    corrections: np.ndarray  # float32 (n_documents,): -log(the chance of being in a batch)
    transposed: np.ndarray  # float32 (n_tiles, width, tile): the queries' vectors
    blocks: np.ndarray  # float32 (n_tiles, capacity, tile): logits, and then their gradients
    totals: np.ndarray  # float32 (n_tiles, 3, tile): scratch


@inline
def list_loss(loss: int, scores: np.ndarray, numbers: np.ndarray, gradients: np.ndarray) -> float:
    """Return the loss of one list, and fill `gradients`. A pair of weight `w` acts as `w` pairs."""
    size, cost, top, total_gain, total_weight = len(numbers), 0.0, scores[0], 0.0, 0.0
    for row in range(size):
        top, gradients[row] = scores[row] if scores[row] > top else top, 0
        total_gain += numbers[row, SAMPLE_WEIGHT] * numbers[row, GAIN]
        total_weight += numbers[row, SAMPLE_WEIGHT]
    if total_gain == 0:
        return 0.0
    if loss == SOFTMAX:
        total = 0.0
        for row in range(size):
            gradients[row] = numbers[row, SAMPLE_WEIGHT] * math.exp(scores[row] - top)
            total += gradients[row]
        for row in range(size):
            gain = numbers[row, SAMPLE_WEIGHT] * numbers[row, GAIN]
            gradients[row] = total_gain * gradients[row] / total - gain
            cost += gain * (top - scores[row])
        return cost + total_gain * math.log(total * size / total_weight)
    for better in range(size):
        for worse in range(size if numbers[better, GAIN] > 0 else 0):
            lead = numbers[better, GAIN] - numbers[worse, GAIN]
            if lead > 0:
                weight = lead * numbers[better, SAMPLE_WEIGHT] * numbers[worse, SAMPLE_WEIGHT]
                weight *= size / ((size - 1) * total_weight)
                margin = np.float64(scores[better] - scores[worse])
                pair_cost, gradient, _ = evaluate(loss, margin, 1.0)
                cost += weight * pair_cost
                gradients[better] += weight * gradient
                gradients[worse] -= weight * gradient
    return cost


@kernel
def differentiate_list(
    lists: Lists,
    index: int,
    first: int,
    loss: int,
    corrections: np.ndarray,
    tables: tuple[np.ndarray, np.ndarray],
    vectors: tuple[np.ndarray, np.ndarray],
    by_pair: np.ndarray,
) -> float:
    """Fill `by_pair` for a list that starts at the batch's pair `first`, and return its loss.

    That includes its clicks' numerators in the softmax over the catalogue.
    """
    start, size = lists.ends[index], lists.ends[index + 1] - lists.ends[index]
    numbers = lists.numbers[start : start + size]
    scores, gradients = by_pair[SCORE, first:], by_pair[GRADIENT, first:]
    for row in range(size):
        query = row_of(vectors[0], tables[0][GROUP, first + row])
        document = row_of(vectors[1], tables[1][GROUP, first + row])
        scores[row] = dot(query, document, vectors[0].shape[1])
        by_pair[PAIR_CLICKS, first + row] = numbers[row, CLICKS]
        by_pair[PAIR_MASS, first + row] = numbers[row, EVIDENCE]
    if loss == SOFTMAX and lists.members[start, 0] != lists.members[start + size - 1, 0]:
        loss = LOGISTIC  # the pairs of different queries do not compete for one click
    cost = list_loss(loss, scores, numbers, gradients)
    for row in range(size if len(corrections) else 0):
        gradients[row] -= numbers[row, CLICKS]
        cost -= numbers[row, CLICKS] * (scores[row] + corrections[lists.members[start + row, 1]])
    return cost


@kernel
def gather_gradients(
    tile: Tile,
    table: np.ndarray,
    partners: np.ndarray,
    their_vectors: np.ndarray,
    by_pair: np.ndarray,
    tower: Tower,
) -> None:
    """Set the gradient by each row's vector from those by its pairs' scores."""
    deltas, by_row = tower.outputs.deltas, tower.by_row
    for row in range(tile[0], tile[1]):
        gradient, pair = row_of(deltas, row), table[LAST, row]
        clear(gradient, deltas.shape[1])
        mass = clicks = float32(0)
        while pair >= 0:
            partner = row_of(their_vectors, partners[pair])
            add_scaled(gradient, by_pair[GRADIENT, pair], partner, deltas.shape[1])
            mass, clicks = mass + by_pair[PAIR_MASS, pair], clicks + by_pair[PAIR_CLICKS, pair]
            pair = table[BEFORE, pair]
        by_row[row, MASS], by_row[row, ROW_CLICKS] = mass, clicks


@inline
def _exp(x: Vector) -> Vector:
    """`exp(x / 256) ** 256` for `x <= 0`. The floor keeps slow denormal numbers out."""
    y = float32(1 / 256) * where_below(x, -40, float32(-40) + zeros(LANES), x)
    power = float32(1) + y * (float32(1) + y * (float32(1 / 2) + float32(1 / 6) * y))
    for _ in range(8):
        power = power * power
    return power


@kernel
def softmax_queries(
    softmax: Softmax,
    tile: Tile,
    keys: np.ndarray,
    tower: Tower,
    documents: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Add the denominators' gradients for a tile of queries, and their logs to `losses`.

    `keys` are the batch's documents. A popular one is in more batches than its share of the full
    softmax, which `corrections` undoes (Bengio and Senécal, 2008; Yi et al., 2019).
    """
    span, width, n_documents = softmax.blocks.shape[2], documents.shape[1], len(documents)
    queries, depth = tower.outputs, tower.layout.width + 2
    first, n_queries, number = tile[0], tile[1] - tile[0], tile[0] // softmax.blocks.shape[2]
    transposed, block = softmax.transposed[number], softmax.blocks[number]
    totals = softmax.totals[number]
    for column in range(span):
        totals[0, column] = tower.by_row[first + column, ROW_CLICKS] if column < n_queries else 0
        for at in range(depth):
            transposed[at, column] = queries.values[first + column, at] if column < n_queries else 0
    right, logits = (row_of(documents, 0), width, 1), (row_of(block, 0), span, 1)
    multiply(right, (row_of(transposed, 0), span, 1), logits, (n_documents, depth, span), False)
    for at in range(0, span, PANEL):
        top, total = float32(-3e38) + zeros(LANES), zeros(LANES)
        for row in range(n_documents):
            logit = softmax.corrections[keys[row]] + get(block, row, at)
            put(block, row, at, logit)
            top = where_below(logit - top, 0, top, logit)
        for row in range(n_documents):
            odds = _exp(get(block, row, at) - top)
            put(block, row, at, odds)
            total += odds
        scale = get(totals, 0, at) / total
        for row in range(n_documents):
            put(block, row, at, scale * get(block, row, at))
        put(totals, 1, at, top)
        put(totals, 2, at, total)
    for column in range(n_queries):
        log_total = totals[1, column] + math.log(totals[2, column])
        losses[first + column] += totals[0, column] * log_total
    out = row_of(queries.deltas, first), width, 1
    multiply((logits[0], 1, span), right, out, (n_queries, n_documents, width), True)


@kernel
def softmax_documents(
    softmax: Softmax, tile: Tile, queries: np.ndarray, deltas: np.ndarray
) -> None:
    """Add the denominators' gradients for a tile of documents."""
    span, width = softmax.blocks.shape[2], queries.shape[1]
    for first in range(0, len(queries), span):
        depth = span if first + span < len(queries) else len(queries) - first
        left = row_of(softmax.blocks[first // span], tile[0]), span, 1
        right, out = (row_of(queries, first), width, 1), (row_of(deltas, tile[0]), width, 1)
        multiply(left, right, out, (tile[1] - tile[0], depth, width), True)
