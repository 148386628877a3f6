"""The loops over mini-batches that every model with dense terms shares."""

from typing import NamedTuple

import numpy as np

from .batch_table import (
    GRADIENT,
    SCORE,
    Embeddings,
    Visits,
    differentiate_loss,
    read_tile,
    update_bias,
    update_part,
)
from .calls import call
from .fm import FM
from .jit import kernel
from .layers import OUTPUT, DenseOptimiser, Layers, Tape
from .optimisers import Optimiser
from .pooling import Wiring, clear_inputs, pool
from .posteriors import Noise
from .rows import Rows
from .sweep import Targets
from .tasks import claim, count_queues, next_stage, wait


class Schedule(NamedTuple):
    ends: np.ndarray  # int64 (n_batches + 1 or more,): where the batches start and end in `order`
    n_terms: int  # any more terms are padding, which lets models share one compiled kernel
    step_kernels: tuple[int, int]  # see `layers.step_addresses`
    first_step: int  # how many updates the dense terms have had
    tile_rows: int
    queues: np.ndarray  # see `tasks`
    losses: np.ndarray  # float64 (n_batches,): gets each batch's summed loss


@kernel
def add_dense_scores(
    table: FM,
    wiring: Wiring,
    terms: tuple[Layers, ...],
    rows: Rows,
    order: np.ndarray,
    inputs: Tape,
    scores: np.ndarray,
) -> None:
    """Add the dense terms' score of row `order[i]` to `scores[i]`."""
    capacity = len(inputs.values)
    for start in range(0, len(order), capacity):
        batch = order[start : start + capacity]
        for position in range(len(batch)):
            clear_inputs(inputs.values, position)
        pool(table, wiring, rows, batch, None, inputs.values)
        for term in terms:
            call(term.forward, (term, inputs, (0, len(batch)), 0))
            for position in range(len(batch)):
                scores[start + position] += term.tape.values[position, term.plan[-1, OUTPUT]]


@kernel
def train_batches(
    embeddings: Embeddings,
    terms: tuple[Layers, ...],
    rows: Rows,
    order: np.ndarray,
    targets: Targets,
    noise: Noise | None,
    optimiser: Optimiser,
    dense_optimiser: DenseOptimiser,
    visits: Visits,
    inputs: Tape,
    schedule: Schedule,
    thread: int,
) -> None:
    """Take a step for each batch. Every thread calls this, with its own number.

    A step has two stages. In the first, tiles of rows go forward and backward, and only read the
    parameters. In the second, parts of the parameters are updated from the whole batch.
    """
    ends, n_terms, (differentiate, update), first_step, tile_rows, queues, losses = schedule
    n_threads, by_row, stage = count_queues(queues), visits.by_row, (0, 0)
    for index in range(len(losses)):
        batch, step = order[ends[index] : ends[index + 1]], first_step + index
        n_rows = len(batch)
        n_tiles = -(-n_rows // tile_rows)

        stage = next_stage(stage, -(-n_tiles // n_threads))
        number, n_done = claim(queues, thread, stage), 0
        while number >= 0:
            if number < n_tiles:
                first = number * tile_rows
                tile = first, first + tile_rows if number < n_tiles - 1 else n_rows
                read_tile(embeddings, rows, batch, noise, visits, inputs, tile, number, n_threads)
                for at in range(n_terms):
                    term = terms[at]
                    call(term.forward, (term, inputs, tile, step))
                    for row in range(tile[0], tile[1]):
                        by_row[row, SCORE] += term.tape.values[row, term.plan[-1, OUTPUT]]
                differentiate_loss(targets, batch, by_row, tile)
                for at in range(n_terms):
                    term = terms[at]
                    for row in range(tile[0], tile[1]):
                        term.tape.deltas[row, term.plan[-1, OUTPUT]] = by_row[row, GRADIENT]
                    call(term.backward, (term, inputs, tile))
            number, n_done = claim(queues, thread, stage), n_done + 1
        if not wait(queues, stage, n_done):
            return

        stage = next_stage(stage, 1)
        part, n_done = claim(queues, thread, stage), 0
        while part >= 0:
            if part == 0:
                losses[index] = update_bias(embeddings.table, by_row, n_rows, noise, optimiser)
            update_part(embeddings, rows, noise, optimiser, visits, inputs, n_tiles, part)
            for at in range(n_terms):
                call(differentiate, (terms[at], inputs, n_rows, part, n_threads))
                call(update, (terms[at], dense_optimiser, step, part, n_threads))
            part, n_done = claim(queues, thread, stage), n_done + 1
        if not wait(queues, stage, n_done):
            return
