"""What one thread trains through: a kernel, and its view of the model."""

import copy

import numpy as np

from .. import _constants as constants
from .._kernels.factors.sweep import sweep
from .._kernels.networks.batch_table import BatchReadings, Embeddings
from .._kernels.networks.batches import Network, exchange_dense, train_batches
from .._kernels.networks.layers import NO_LAYERS, DenseOptimiser, step_addresses
from .._models.fm import FM
from .._models.layers import training_tape
from .._models.model import Model
from .._models.table import aligned_copy
from .._models.term import DenseTerm
from .._support.memory import check_memory
from .steps import Steps

_N_TERMS = 2  # fewer are padded to this many, so that the models share one compiled kernel


class RowLearner:
    """Learns from one row at a time. `thread` is (its index, the number of threads)."""

    learn = staticmethod(sweep)
    batch_size = 1

    def __init__(self, model: Model, longest: int, steps: Steps, thread: tuple[int, int]) -> None:
        self.view = model.kernel(longest)

    def finish(self) -> None:
        """Leave in the model whatever the view still holds."""


def _private_copy(term: DenseTerm, is_first: bool) -> DenseTerm:
    """Return a thread's copy of a term. The first thread's running values stand for everyone's."""
    term = copy.copy(term)
    term.parameters = aligned_copy(term.parameters)
    if not is_first:
        term.moments = aligned_copy(term.moments)
        term.statistics = term.statistics.copy()
    return term


class NetworkLearner(RowLearner):
    """The dense terms learn from each batch as a whole, and the table from its rows in turn."""

    learn = staticmethod(train_batches)

    def __init__(self, model: Model, longest: int, steps: Steps, thread: tuple[int, int]) -> None:
        dense = steps.dense
        assert dense and model.pooling
        index, n_threads = thread
        self.terms = model.dense_terms
        self.is_first = index == 0
        self.batch_size = size = dense.batch_size
        table = model.table
        width = table.factors.shape[1]
        n_inputs = len(model.pooling.live)
        n_columns = n_inputs + sum(term.layout.n_columns for term in self.terms)
        n_bytes = size * (8 * n_columns + 4 * longest * (1 + width))
        check_memory(n_threads * n_bytes, "Lower batch_size.")

        trained = self.terms
        if n_threads > 1:
            trained = [_private_copy(term, self.is_first) for term in self.terms]
        padding = [NO_LAYERS] * (_N_TERMS - len(trained))
        layers = [term.training_kernel(size, dense.dropout) for term in trained] + padding
        shared = [term.parameters for term in self.terms]
        shared += [empty.parameters for empty in padding]
        starts = [NO_LAYERS.parameters] * _N_TERMS  # one thread has nothing to exchange
        if n_threads > 1:
            starts = [term.parameters.copy() for term in layers]
        decay = float(dense.decay / max(table.n_rows, size))
        optimiser = DenseOptimiser(float(dense.rate), dense.optimiser == "adam", decay, n_threads)
        embeddings = Embeddings(FM().kernel(table), model.pooling.wiring, model.row_term.has_pairs)
        self.view = Network(
            embeddings=embeddings,
            terms=tuple(layers),
            n_terms=len(trained),
            step_kernels=step_addresses(),
            optimiser=optimiser,
            n_steps=np.array([self.terms[0].n_steps]),
            readings=BatchReadings.build(size, size * longest, width),
            inputs=training_tape(size, n_inputs),
            shared=tuple(shared),
            starts=tuple(starts),
            kept=np.float32(1 - constants.DENSE_OVERLAP),
        )

    def finish(self) -> None:
        view = self.view
        for term, layers, start in zip(self.terms, view.terms, view.starts, strict=False):
            exchange_dense(layers.parameters, start, term.parameters, view.kept)
            if self.is_first:
                term.n_steps = int(view.n_steps[0])


def new_learner(
    model: Model, longest: int, steps: Steps, thread: tuple[int, int] = (0, 1)
) -> RowLearner:
    kind = NetworkLearner if model.dense_terms else RowLearner
    return kind(model, longest, steps, thread)
