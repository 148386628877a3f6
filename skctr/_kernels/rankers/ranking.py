"""The loop over mini-batches of lists that every ranker shares.

A step is a series of stages whose tasks threads share. No sum is split among tasks, so the number
of threads does not change a single bit.
"""

from typing import NamedTuple

import numpy as np

from ..calls import address_of, call
from ..jit import inline, kernel
from ..networks.layers import NO_LAYERS, DenseOptimiser, Layers, Tile, step_addresses
from ..rows import Rows
from ..tasks import claim, count_queues, next_stage, wait
from .groups import GROUP, KEY, Groups, add_item, count_groups, open_group
from .lists import (
    Lists,
    Softmax,
    differentiate_list,
    gather_gradients,
    softmax_documents,
    softmax_queries,
)
from .towers import (
    Entries,
    Rates,
    Tower,
    differentiate_strips,
    finish_vectors,
    layers_backward,
    layers_forward,
    plan_entries,
    pool_strips,
    update_features,
)

# The stages of a step. Those that come in twos are the query's and then the document's.
PLAN, FORWARD, COMPARE, BACKWARD, UPDATE, N_STAGES = 0, 1, 2, 3, 5, 7
_TILE = 8  # the height of a block of `multiply`
_TASKS_A_THREAD = 2  # so that a thread that is early can take over from the others


class Side(NamedTuple):
    rows: Rows
    pairs: Groups  # each planned batch's pairs, by this side's row
    entries: Entries


class Batches(NamedTuple):
    lists: Lists
    order: np.ndarray  # int64: the lists to learn from
    ends: np.ndarray  # int64 (n_batches + 1,): where the batches start and end in `order`
    firsts: np.ndarray  # int64, like `order`: gets each list's first pair within its batch
    drawn: np.ndarray  # int64 (n_batches, n_drawn): more documents for the softmax


class Update(NamedTuple):
    loss: int
    rates: Rates
    dense: DenseOptimiser
    first_step: int  # how many updates the layers have had
    queries_only: bool


class Scratch(NamedTuple):
    by_pair: np.ndarray  # float32 (4, the most pairs in a batch)
    by_thread: np.ndarray  # float32 (n_threads, a row of the factors or more)
    losses: np.ndarray  # float64 (the most pairs in a batch,): their sum is the loss so far


class Networks(NamedTuple):
    """Each tower's layers. Their kernels are addresses, so they compile only if there are any."""

    layers: tuple[Layers, Layers] = NO_LAYERS, NO_LAYERS
    forward: int = 0
    backward: int = 0
    differentiate: int = 0
    update: int = 0

    @staticmethod
    def build(layers: tuple[Layers, Layers], tower: Tower) -> "Networks":
        forward = address_of(layers_forward, NO_LAYERS, tower, (0, 0), 0)
        backward = address_of(layers_backward, NO_LAYERS, tower, (0, 0))
        return Networks(layers, forward, backward, *step_addresses())


class Work(NamedTuple):
    towers: tuple[Tower, ...]
    sides: tuple[Side, ...]
    networks: Networks
    softmax: Softmax
    scratch: Scratch
    batches: Batches
    update: Update


@kernel
def _plan(batches: Batches, batch: int, sides: tuple, strips: tuple, plan: int) -> None:
    """Find the distinct queries, documents and features of a batch."""
    lists = batches.lists
    for index in range(2):
        side, item = sides[index], 0
        side.pairs.marks[plan, -1] = 0
        for position in range(batches.ends[batch], batches.ends[batch + 1]):
            batches.firsts[position], chosen = item, batches.order[position]
            for pair in range(lists.ends[chosen], lists.ends[chosen + 1]):
                add_item(side.pairs, plan, lists.members[pair, index], item)
                item += 1
        for at in range(batches.drawn.shape[1] * index):
            open_group(side.pairs, plan, batches.drawn[batch, at])
        keys = side.pairs.table[plan, KEY, : count_groups(side.pairs, plan)]
        plan_entries(side.rows, strips[index], keys, side.entries, plan)


@inline
def _share(task: int, n_tasks: int, total: int, multiple: int) -> Tile:
    """Return a task's range of `total` rows, which starts at a multiple."""
    count = -(-total // multiple)
    first, last = count * task // n_tasks * multiple, count * (task + 1) // n_tasks * multiple
    return first, last if last < total else total


@inline
def _forward(work: Work, plan: int, step: int, task: int, n_tasks: int) -> None:
    for index in range(2):
        tower, side = work.towers[index], work.sides[index]
        tile = _share(task, n_tasks, count_groups(side.pairs, plan), _TILE)
        if tile[0] < tile[1]:
            pool_strips(tower, side.entries, plan, tile)
            if work.networks.forward:
                call(work.networks.forward, (work.networks.layers[index], tower, tile, step))
            finish_vectors(tower, tile)


@inline
def _compare(work: Work, batch: int, plan: int, task: int, n_tasks: int) -> None:
    (lists, order, ends, firsts, _), (by_pair, _, losses) = work.batches, work.scratch
    tables = work.sides[0].pairs.table[plan], work.sides[1].pairs.table[plan]
    vectors = work.towers[0].outputs.values, work.towers[1].outputs.values
    loss, corrections = work.update.loss, work.softmax.corrections
    first, last = _share(task, n_tasks, ends[batch + 1] - ends[batch], 1)
    for at in range(ends[batch] + first, ends[batch] + last):
        losses[firsts[at]] += differentiate_list(
            lists, order[at], firsts[at], loss, corrections, tables, vectors, by_pair
        )


@inline
def _backward(work: Work, index: int, plan: int, task: int, n_tasks: int) -> None:
    tower, softmax, (by_pair, _, losses) = work.towers[index], work.softmax, work.scratch
    ours, theirs = work.sides[index].pairs, work.sides[1 - index].pairs
    partners = work.towers[1 - index].outputs.values[: count_groups(theirs, plan)]
    span, deltas = softmax.blocks.shape[2], tower.outputs.deltas
    first, last = _share(task, n_tasks, count_groups(ours, plan), span)
    for start in range(first, last, span):
        tile, places = (start, start + span if start + span < last else last), theirs.table[plan]
        gather_gradients(tile, ours.table[plan], places[GROUP], partners, by_pair, tower)
        if len(softmax.corrections) and index:
            softmax_documents(softmax, tile, partners, deltas)
        elif len(softmax.corrections):
            softmax_queries(softmax, tile, places[KEY], tower, partners, losses)
        differentiate_strips(tower, tile)
        if work.networks.forward:
            call(work.networks.backward, (work.networks.layers[index], tower, tile))


@inline
def _update(work: Work, index: int, plan: int, step: int, part: Tile, thread: int) -> None:
    tower, side, networks = work.towers[index], work.sides[index], work.networks
    scratch = work.scratch.by_thread[thread]
    update_features(tower, side.entries, plan, part, work.update.rates, scratch)
    if networks.forward and not work.update.queries_only:
        layers, n_rows = networks.layers[index], count_groups(side.pairs, plan)
        call(networks.differentiate, (layers, tower.inputs, n_rows, part[0], part[1]))
        call(networks.update, (layers, work.update.dense, step, part[0], part[1]))


@kernel
def train_lists(work: Work, queues: np.ndarray, thread: int) -> None:
    """Take a step for each batch. Every thread calls this, with its own number."""
    n_threads, n_batches, stage = count_queues(queues), len(work.batches.drawn), (0, 0)
    # Only a task may read the batch: for a thread that comes late, it may be long gone.
    n_tasks, strips = n_threads * _TASKS_A_THREAD, (work.towers[0].strips, work.towers[1].strips)
    for turn in range(n_batches * N_STAGES):
        batch, kind = turn // N_STAGES, turn % N_STAGES
        plan, step = batch % n_threads, work.update.first_step + batch
        for_documents = kind == BACKWARD + 1 or kind == UPDATE + 1
        if (kind == PLAN and plan) or (for_documents and work.update.queries_only):
            continue
        stage = next_stage(stage, 1 if kind == PLAN else _TASKS_A_THREAD)
        task, n_done = claim(queues, thread, stage), 0
        while task >= 0:
            if kind == PLAN:  # the threads plan a batch each
                if batch + task < n_batches:
                    _plan(work.batches, batch + task, work.sides, strips, task)
            elif kind == FORWARD:
                _forward(work, plan, step, task, n_tasks)
            elif kind == COMPARE:
                _compare(work, batch, plan, task, n_tasks)
            elif kind < UPDATE:
                _backward(work, kind - BACKWARD, plan, task, n_tasks)
            else:
                _update(work, kind - UPDATE, plan, step, (task, n_tasks), thread)
            task, n_done = claim(queues, thread, stage), n_done + 1
        if not wait(queues, stage, n_done):
            return
