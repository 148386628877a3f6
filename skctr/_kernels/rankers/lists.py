"""The rankers' losses, as gradients by the vectors of a batch's queries and documents.

There are two. One compares the pairs of a *list*, which are usually those of one query. The other
is a softmax of each click over the whole catalogue, which the batch's documents stand in for.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32

from ..elementary import rough_exp
from ..jit import inline, subroutine
from ..losses import LOGISTIC, SOFTMAX, evaluate
from ..networks.layers import LANES, Tile, get, put
from ..networks.products import PANEL, multiply
from ..vectors import at_least, where_below, zeros
from .groups import BEFORE, GROUP, LAST
from .towers import MASS, ROW_CLICKS, Tower, add_scaled, clear, dot, row_of

# The columns of `Lists.numbers`. GAIN is how far a pair is above the worst of its list, CLICKS is
# its weight as a target among the catalogue, and EVIDENCE is its share of its features' penalties.
GAIN, SAMPLE_WEIGHT, CLICKS, EVIDENCE = range(4)
# The rows of a batch's `by_pair`.
SCORE, GRADIENT, PAIR_CLICKS, PAIR_MASS = range(4)
# The rows of `Softmax.totals`: each query's clicks, its highest logit, and its sum of odds.
_QUERY_CLICKS, _TOP, _ODDS = range(3)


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
    size = len(numbers)
    top = scores[0]
    cost = total_gain = total_weight = 0.0
    for row in range(size):
        gradients[row] = 0
        if scores[row] > top:
            top = scores[row]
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
        if numbers[better, GAIN] <= 0:
            continue
        for worse in range(size):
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


@subroutine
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
    start = lists.ends[index]
    size = lists.ends[index + 1] - start
    numbers = lists.numbers[start : start + size]
    scores = by_pair[SCORE, first:]
    gradients = by_pair[GRADIENT, first:]
    for row in range(size):
        query = row_of(vectors[0], tables[0][GROUP, first + row])
        document = row_of(vectors[1], tables[1][GROUP, first + row])
        scores[row] = dot(query, document, vectors[0].shape[1])
        by_pair[PAIR_CLICKS, first + row] = numbers[row, CLICKS]
        by_pair[PAIR_MASS, first + row] = numbers[row, EVIDENCE]
    if loss == SOFTMAX and lists.members[start, 0] != lists.members[start + size - 1, 0]:
        loss = LOGISTIC  # the pairs of different queries do not compete for one click
    cost = list_loss(loss, scores, numbers, gradients)
    if len(corrections):
        for row in range(size):
            logit = scores[row] + corrections[lists.members[start + row, 1]]
            gradients[row] -= numbers[row, CLICKS]
            cost -= numbers[row, CLICKS] * logit
    return cost


@subroutine
def gather_gradients(
    tile: Tile,
    table: np.ndarray,
    partners: np.ndarray,
    their_vectors: np.ndarray,
    by_pair: np.ndarray,
    tower: Tower,
) -> None:
    """Set the gradient by each row's vector from those by its pairs' scores."""
    deltas = tower.outputs.deltas
    for row in range(tile[0], tile[1]):
        gradient = row_of(deltas, row)
        clear(gradient, deltas.shape[1])
        mass = clicks = float32(0)
        pair = table[LAST, row]
        while pair >= 0:
            partner = row_of(their_vectors, partners[pair])
            add_scaled(gradient, by_pair[GRADIENT, pair], partner, deltas.shape[1])
            mass += by_pair[PAIR_MASS, pair]
            clicks += by_pair[PAIR_CLICKS, pair]
            pair = table[BEFORE, pair]
        tower.by_row[row, MASS] = mass
        tower.by_row[row, ROW_CLICKS] = clicks


@subroutine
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
    queries = tower.outputs
    n_documents, width = documents.shape
    depth = tower.layout.width + 2
    span = softmax.blocks.shape[2]
    first = tile[0]
    n_queries = tile[1] - first
    transposed = softmax.transposed[first // span]
    block = softmax.blocks[first // span]
    totals = softmax.totals[first // span]
    for column in range(span):
        row = first + column
        is_query = column < n_queries  # the rest pad the tile
        totals[_QUERY_CLICKS, column] = tower.by_row[row, ROW_CLICKS] if is_query else 0
        for at in range(depth):
            transposed[at, column] = queries.values[row, at] if is_query else 0
    by_document = row_of(documents, 0), width, 1
    by_query = row_of(transposed, 0), span, 1
    logits = row_of(block, 0), span, 1
    multiply(by_document, by_query, logits, (n_documents, depth, span), False)

    for at in range(0, span, PANEL):
        top = float32(-3e38) + zeros(LANES)
        for row in range(n_documents):
            logit = softmax.corrections[keys[row]] + get(block, row, at)
            put(block, row, at, logit)
            top = where_below(logit - top, 0, top, logit)
        total = zeros(LANES)
        for row in range(n_documents):
            # The floor keeps slow denormal numbers out.
            odds = rough_exp(at_least(get(block, row, at) - top, -40))
            put(block, row, at, odds)
            total += odds
        scale = get(totals, _QUERY_CLICKS, at) / total
        for row in range(n_documents):
            put(block, row, at, scale * get(block, row, at))
        put(totals, _TOP, at, top)
        put(totals, _ODDS, at, total)

    for column in range(n_queries):
        log_total = totals[_TOP, column] + math.log(totals[_ODDS, column])
        losses[first + column] += totals[_QUERY_CLICKS, column] * log_total
    transposed_gradients = row_of(block, 0), 1, span
    out = row_of(queries.deltas, first), width, 1
    multiply(transposed_gradients, by_document, out, (n_queries, n_documents, width), True)


@subroutine
def softmax_documents(
    softmax: Softmax, tile: Tile, queries: np.ndarray, deltas: np.ndarray
) -> None:
    """Add the denominators' gradients for a tile of documents."""
    span = softmax.blocks.shape[2]
    width = queries.shape[1]
    for first in range(0, len(queries), span):
        depth = min(span, len(queries) - first)
        left = row_of(softmax.blocks[first // span], tile[0]), span, 1
        right = row_of(queries, first), width, 1
        out = row_of(deltas, tile[0]), width, 1
        multiply(left, right, out, (tile[1] - tile[0], depth, width), True)
