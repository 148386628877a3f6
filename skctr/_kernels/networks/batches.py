"""The loops over mini-batches that every model with dense terms shares."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from ..calls import call
from ..factors.fm import FMView
from ..factors.optimisers import Optimiser
from ..factors.posteriors import Noise
from ..factors.sweep import Targets
from ..jit import kernel
from ..rows import Rows
from .batch_table import (
    GRADIENT,
    SCORE,
    BatchReadings,
    Embeddings,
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
    readings: BatchReadings
    inputs: Tape  # which has a row for each row of a batch
    # On several threads, each trains a copy of the dense terms. These have an array for each term.
    shared: tuple[np.ndarray, ...]  # the model's own parameters
    starts: tuple[np.ndarray, ...]  # the copy after its last exchange
    kept: float32  # the share of the other threads' steps that an exchange brings in


@kernel
def add_dense_scores(
    table: FMView,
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
        pool(table, wiring, rows, batch, inputs.values)
        for term in terms:
            call(term.forward, (term, inputs, (0, len(batch)), 0))
            for position in range(len(batch)):
                scores[start + position] += term.tape.values[position, term.plan[-1, OUTPUT]]


@kernel
def exchange_dense(copy: np.ndarray, start: np.ndarray, shared: np.ndarray, kept: float32) -> None:
    """Hand in a copy's steps, as `sharing.exchange` does for features, with `kept = 1 - c`."""
    for at in range(len(start)):
        merged = copy[at] + kept * (shared[at] - start[at])
        shared[at] = copy[at] = start[at] = merged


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
    embeddings = network.embeddings
    readings = network.readings
    inputs = network.inputs
    by_row = readings.by_row
    differentiate, update = network.step_kernels
    n_batches = -(-len(order) // len(by_row))
    summed = 0.0
    for index in range(n_batches):
        batch = order[index * len(order) // n_batches : (index + 1) * len(order) // n_batches]
        n_rows = len(batch)
        step = network.n_steps[0]
        read_batch(embeddings, rows, batch, noise, readings, inputs)
        for at in range(network.n_terms):
            term = network.terms[at]
            call(term.forward, (term, inputs, (0, n_rows), step))
            for row in range(n_rows):
                by_row[row, SCORE] += term.tape.values[row, term.plan[-1, OUTPUT]]
        summed += differentiate_loss(targets, batch, by_row)
        for at in range(network.n_terms):
            term = network.terms[at]
            for row in range(n_rows):
                term.tape.deltas[row, term.plan[-1, OUTPUT]] = by_row[row, GRADIENT]
            call(term.backward, (term, inputs, (0, n_rows)))
            call(differentiate, (term, inputs, n_rows, 0, 1))
            if index == n_batches - 1:  # before the update, which also renews the transposes
                start = network.starts[at]
                exchange_dense(term.parameters, start, network.shared[at], network.kept)
            call(update, (term, network.optimiser, step, 0, 1))
        update_table(embeddings, targets.loss, rows, batch, noise, optimiser, readings, inputs)
        network.n_steps[0] += network.optimiser.n_copies
    return summed
