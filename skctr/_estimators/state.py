"""All that a fit leaves behind."""

import copy
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .._data.novelty import SeenRows
from .._encoding.encoder import FieldEncoder
from .._encoding.encoding import Encoding
from .._models.model import Model
from .._solvers.progress import History, new_history
from .targets import Target


@dataclass(kw_only=True)
class FittedState:
    encoder: FieldEncoder
    models: list[Model]  # one for each of more than two classes, or one in all
    n_columns: int  # of X, which may have more than the encoder reads
    column_names: list[str] | None  # None for an array or a matrix
    seed: int  # where the next call takes its randomness from
    history: History = field(default_factory=new_history)
    n_epochs: int = 0

    @property
    def encoding(self) -> Encoding:
        return self.encoder.encoding_

    def copy(self) -> Self:
        models = [model.copy() for model in self.models]
        encoder, history = copy.deepcopy((self.encoder, self.history))
        return replace(self, encoder=encoder, models=models, history=history)

    def record_chunk(self, train_loss: float, loss_before: float) -> None:
        self.n_epochs += 1
        record = {"epoch": self.n_epochs, "train_loss": train_loss, "validation_loss": loss_before}
        for name, values in self.history.items():
            values.append(float(record.get(name, np.nan)))

    def forget(self, kept: float) -> None:
        self.encoding.forget(kept)
        for model in self.models:
            model.table.forget(kept)


@dataclass(kw_only=True)
class SupervisedState(FittedState):
    target: Target
    offset: int | None = None  # the position in X of the offsets' column
    seen: SeenRows = field(default_factory=SeenRows)
