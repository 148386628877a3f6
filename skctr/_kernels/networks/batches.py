"""The loops over mini-batches that every model with dense terms shares."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from ..calls import call
from ..factors.fm import FM
from ..factors.optimisers import Optimiser
from ..factors.posteriors import Noise
from ..factors.sweep import Targets, learn
from ..jit import implements, kernel
from ..rows import Rows
from .batch_table import (
    GRADIENT,
    SCORE,
    Embeddings,
    Readings,
    differentiate_loss,
    read_batch,
    update_table,
)
from .layers import OUTPUT, DenseOptimiser, Layers, Tape
from .pooling import Wiring, clear_inputs, pool


class Network(NamedTuple):
    """One thread's view of a model with dense terms, for training."""

    embeddings: Embeddings
    terms: tuple[Layers, ...]
    n_terms: int  # any more terms are padding, which lets models share one compiled kernel
    step_kernels: tuple[int, int]  # see `layers.step_addresses`
    optimiser: DenseOptimiser
    n_steps: np.ndarray  # int64 (1,): about how many updates all the threads have made
    readings: Readings
    inputs: Tape  # which has a row for each row of a batch
    # On several threads, each trains a copy of the dense terms. These have an array for each term.
    shared: tuple[np.ndarray, ...]  # the model's own parameters
    starts: tuple[np.ndarray, ...]  # the copy after its last exchange
    kept: float32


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
def exchange_dense(copy: np.ndarray, start: np.ndarray, shared: np.ndarray, kept: float32) -> None:
    """Hand in a copy's steps, as `sharing.exchange` does for features, with `kept = 1 - c`."""
    for at in range(len(start)):
        shared[at] = copy[at] = start[at] = copy[at] + kept * (shared[at] - start[at])


@kernel
def train_batches(
    network: Network,
    rows: Rows,
    order: np.ndarray,
    noise: Noise | None,
    optimiser: Optimiser,
    targets: Targets,
) -> float:
    """Learn from the rows in `order`, in batches of even size, and return their summed loss."""
    embeddings, terms, n_terms, (differentiate, update), dense_optimiser = network[:5]
    readings, inputs, by_row = network.readings, network.inputs, network.readings.by_row
    n_batches, summed = -(-len(order) // len(by_row)), 0.0
    for index in range(n_batches):
        batch = order[index * len(order) // n_batches : (index + 1) * len(order) // n_batches]
        step, n_rows = network.n_steps[0], len(batch)
        read_batch(embeddings, rows, batch, noise, readings, inputs)
        for at in range(n_terms):
            term = terms[at]
            call(term.forward, (term, inputs, (0, n_rows), step))
            for row in range(n_rows):
                by_row[row, SCORE] += term.tape.values[row, term.plan[-1, OUTPUT]]
        summed += differentiate_loss(targets, batch, by_row)
        for at in range(n_terms):
            term = terms[at]
            for row in range(n_rows):
                term.tape.deltas[row, term.plan[-1, OUTPUT]] = by_row[row, GRADIENT]
            call(term.backward, (term, inputs, (0, n_rows)))
            call(differentiate, (term, inputs, n_rows, 0, 1))
            if index == n_batches - 1:  # before the update, which also renews the transposes
                start, shared = network.starts[at], network.shared[at]
                exchange_dense(term.parameters, start, shared, network.kept)
            call(update, (term, dense_optimiser, step, 0, 1))
        update_table(embeddings, targets.loss, rows, batch, noise, optimiser, readings, inputs)
        network.n_steps[0] += dense_optimiser.n_copies
    return summed


@implements(learn, Network)
def _learn(
    model: Network,
    rows: Rows,
    order: np.ndarray,
    noise: Noise | None,
    optimiser: Optimiser,
    targets: Targets,
) -> float:
    return train_batches(model, rows, order, noise, optimiser, targets)
