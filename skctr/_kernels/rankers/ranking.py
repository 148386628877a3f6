"""The loop over mini-batches of lists that every ranker shares.

A step is a series of stages whose tasks threads share. No sum is split among tasks, so the number
of threads does not change a single bit.
"""

from typing import NamedTuple

import numpy as np

from ..calls import address_of, call
from ..jit import inline, kernel, subroutine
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
    PlannedEntries,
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

# The stages of a step.
PLAN, FORWARD, COMPARE = range(3)
BACKWARD_QUERIES, BACKWARD_DOCUMENTS, UPDATE_QUERIES, UPDATE_DOCUMENTS = range(3, 7)
N_STAGES = 7
_QUERY, _DOCUMENT = range(2)
_TILE = 8  # the height of a block of `multiply`
_TASKS_A_THREAD = 2  # so that a thread that is early can take over from the others

Part = tuple[int, int]  # a task's number, and how many tasks share the stage


class Side(NamedTuple):
    rows: Rows
    pairs: Groups  # each planned batch's pairs, by this side's row
    entries: PlannedEntries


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

    layers: tuple[Layers, Layers] = (NO_LAYERS, NO_LAYERS)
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


@subroutine
def _plan(
    batches: Batches, batch: int, index: int, side: Side, strips: np.ndarray, plan: int
) -> None:
    """Find a batch's distinct queries or documents, and their distinct features."""
    lists = batches.lists
    side.pairs.marks[plan, -1] = 0
    item = 0
    for position in range(batches.ends[batch], batches.ends[batch + 1]):
        batches.firsts[position] = item
        chosen = batches.order[position]
        for pair in range(lists.ends[chosen], lists.ends[chosen + 1]):
            add_item(side.pairs, plan, lists.members[pair, index], item)
            item += 1
    if index == _DOCUMENT:
        for at in range(batches.drawn.shape[1]):
            open_group(side.pairs, plan, batches.drawn[batch, at])
    keys = side.pairs.table[plan, KEY, : count_groups(side.pairs, plan)]
    plan_entries(side.rows, strips, keys, side.entries, plan)


@inline
def _share(task: int, n_tasks: int, total: int, multiple: int) -> Tile:
    """Return a task's range of `total` rows, which starts at a multiple."""
    count = -(-total // multiple)
    first = count * task // n_tasks * multiple
    last = count * (task + 1) // n_tasks * multiple
    return first, min(last, total)


@inline
def _forward(
    tower: Tower, side: Side, layers: Layers, forward: int, plan: int, step: int, part: Part
) -> None:
    tile = _share(part[0], part[1], count_groups(side.pairs, plan), _TILE)
    if tile[0] < tile[1]:
        pool_strips(tower, side.entries, plan, tile)
        if forward:
            call(forward, (layers, tower, tile, step))
        finish_vectors(tower, tile)


@inline
def _compare(work: Work, batch: int, plan: int, part: Part) -> None:
    lists, order, ends, firsts, _ = work.batches
    by_pair, _, losses = work.scratch
    tables = work.sides[_QUERY].pairs.table[plan], work.sides[_DOCUMENT].pairs.table[plan]
    vectors = work.towers[_QUERY].outputs.values, work.towers[_DOCUMENT].outputs.values
    loss = work.update.loss
    corrections = work.softmax.corrections
    first, last = _share(part[0], part[1], ends[batch + 1] - ends[batch], 1)
    for at in range(ends[batch] + first, ends[batch] + last):
        losses[firsts[at]] += differentiate_list(
            lists, order[at], firsts[at], loss, corrections, tables, vectors, by_pair
        )


@inline
def _backward(work: Work, index: int, plan: int, part: Part) -> None:
    tower = work.towers[index]
    softmax = work.softmax
    by_pair, _, losses = work.scratch
    ours = work.sides[index].pairs
    theirs = work.sides[1 - index].pairs
    their_table = theirs.table[plan]
    partners = work.towers[1 - index].outputs.values[: count_groups(theirs, plan)]
    span = softmax.blocks.shape[2]
    first, last = _share(part[0], part[1], count_groups(ours, plan), span)
    for start in range(first, last, span):
        tile = start, min(start + span, last)
        gather_gradients(tile, ours.table[plan], their_table[GROUP], partners, by_pair, tower)
        if len(softmax.corrections):
            if index == _QUERY:
                softmax_queries(softmax, tile, their_table[KEY], tower, partners, losses)
            else:
                softmax_documents(softmax, tile, partners, tower.outputs.deltas)
        differentiate_strips(tower, tile)
        if work.networks.forward:
            call(work.networks.backward, (work.networks.layers[index], tower, tile))


@inline
def _update(work: Work, index: int, plan: int, step: int, part: Part, thread: int) -> None:
    tower = work.towers[index]
    side = work.sides[index]
    networks = work.networks
    scratch = work.scratch.by_thread[thread]
    update_features(tower, side.entries, plan, part, work.update.rates, scratch)
    if networks.forward and not work.update.queries_only:
        layers = networks.layers[index]
        n_rows = count_groups(side.pairs, plan)
        call(networks.differentiate, (layers, tower.inputs, n_rows, part[0], part[1]))
        call(networks.update, (layers, work.update.dense, step, part[0], part[1]))


@kernel
def train_lists(work: Work, queues: np.ndarray, thread: int) -> None:
    """Take a step for each batch. Every thread calls this, with its number."""
    n_threads = count_queues(queues)
    n_tasks = n_threads * _TASKS_A_THREAD
    n_batches = len(work.batches.drawn)
    stage = 0, 0
    for turn in range(n_batches * N_STAGES):
        batch = turn // N_STAGES
        kind = turn % N_STAGES
        plan = batch % n_threads
        step = work.update.first_step + batch
        if kind == PLAN and plan > 0:  # the threads plan a batch each, all at once
            continue
        for_documents = kind in (BACKWARD_DOCUMENTS, UPDATE_DOCUMENTS)
        if for_documents and work.update.queries_only:
            continue
        index = _DOCUMENT if for_documents else _QUERY

        # Only a task may read the batch: for a thread that comes late, it may be long gone.
        stage = next_stage(stage, 1 if kind == PLAN else _TASKS_A_THREAD)
        n_done = 0
        task = claim(queues, thread, stage)
        while task >= 0:
            part = task, n_tasks
            if kind == PLAN:
                if batch + task < n_batches:
                    for at in range(2):
                        strips = work.towers[at].strips
                        _plan(work.batches, batch + task, at, work.sides[at], strips, task)
            elif kind == FORWARD:
                for at in range(2):
                    layers = work.networks.layers[at]
                    forward = work.networks.forward
                    _forward(work.towers[at], work.sides[at], layers, forward, plan, step, part)
            elif kind == COMPARE:
                _compare(work, batch, plan, part)
            elif kind < UPDATE_QUERIES:
                _backward(work, index, plan, part)
            else:
                _update(work, index, plan, step, part, thread)
            n_done += 1
            task = claim(queues, thread, stage)
        if not wait(queues, stage, n_done):
            return
