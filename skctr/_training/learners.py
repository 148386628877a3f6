"""What one thread trains through: a kernel, and its view of the model."""

import copy

import numpy as np

from .. import _constants as constants
from .._kernels.factors.sweep import sweep
from .._kernels.networks.batch_table import Embeddings, Readings
from .._kernels.networks.batches import Network, exchange_dense, train_batches
from .._kernels.networks.layers import NO_LAYERS, DenseOptimiser, step_addresses
from .._models.fm import FM
from .._models.layers import training_tape
from .._models.model import Model
from .._models.table import aligned_copy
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


class NetworkLearner(RowLearner):
    """The dense terms learn from each batch as a whole, and the table from its rows in turn."""

    learn = staticmethod(train_batches)

    def __init__(self, model: Model, longest: int, steps: Steps, thread: tuple[int, int]) -> None:
        dense, table, (index, n_threads) = steps.dense, model.table, thread
        assert dense and model.pooling
        self.terms, self.is_first = model.dense_terms, index == 0
        self.batch_size = size = dense.batch_size
        width, n_inputs = table.factors.shape[1], len(model.pooling.live)
        n_columns = n_inputs + sum(term.layout.n_columns for term in self.terms)
        n_bytes = size * (8 * n_columns + 4 * longest * (1 + width))
        check_memory(n_threads * n_bytes, "Lower batch_size.")

        decay = float(dense.decay / max(table.n_rows, size))
        own = [copy.copy(term) for term in self.terms]
        for term in own if n_threads > 1 else ():
            term.parameters = aligned_copy(term.parameters)
            if not self.is_first:  # the first thread's running values stand for everyone's
                term.moments, term.statistics = aligned_copy(term.moments), term.statistics.copy()
        padding = [NO_LAYERS] * (_N_TERMS - len(own))
        layers = (*(term.training_kernel(size, dense.dropout) for term in own), *padding)
        self.view = Network(
            Embeddings(FM().kernel(table), model.pooling.wiring, model.row_term.has_pairs),
            layers,
            len(own),
            step_addresses(),
            DenseOptimiser(float(dense.rate), dense.optimiser == "adam", decay, n_threads),
            np.array([own[0].n_steps]),
            Readings.build(size, size * longest, width),
            training_tape(size, n_inputs),
            shared=(*(term.parameters for term in self.terms), *(no.parameters for no in padding)),
            starts=tuple(term.parameters[: None if n_threads > 1 else 0].copy() for term in layers),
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
    return (NetworkLearner if model.dense_terms else RowLearner)(model, longest, steps, thread)
