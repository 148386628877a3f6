"""All that a fit leaves behind."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .._data.background import Background
from .._data.novelty import RowSketch
from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder
from .._input.table import Table, locate, read
from .._kernels.rows import Rows, join_to_each
from .._models.model import Model
from .._solvers.progress import History, new_history
from .._solvers.uncertainty import check_has_posterior, score_stds
from .._support.documents import Document
from .._support.validation import require
from .arguments import take_offsets
from .targets import Target


def column_names_of(X: Any) -> list[str] | None:
    return X.names if isinstance(X, Table) and X.named else None


@dataclass(kw_only=True)
class FittedState:
    encoder: FieldEncoder
    models: list[Model]  # one for each of more than two classes, or one in all
    n_columns: int  # of X, which may have more than the encoder reads
    column_names: list[str] | None  # None for an array or a matrix
    seed: int  # where the next call takes its randomness from
    history: History = field(default_factory=new_history)
    n_epochs: int = 0
    background: Background = field(default_factory=Background)
    sketch: RowSketch = field(default_factory=RowSketch)
    validation: dict[str, Any] = field(default_factory=dict)  # which rows `fit` held out, and why

    @property
    def encoding(self) -> Encoding:
        return self.encoder.encoding_

    def by_input_column(self, of_encoded: np.ndarray, of_offset: float) -> np.ndarray:
        """Turn a number for each of the encoder's columns into one for each column of `X`."""
        return of_encoded

    def width_error(self, X: Any, owner: str) -> ValueError:
        return ValueError(
            f"X has {X.shape[1]} features, but {owner} is expecting {self.n_columns} features as "
            "input."
        )

    def copy(self) -> Self:
        models = [model.copy() for model in self.models]
        encoder, history = copy.deepcopy((self.encoder, self.history))
        return replace(self, encoder=encoder, models=models, history=history)

    def without_rows(self, background: Background) -> Self:
        """Return the state to store, given a summary of its background."""
        return replace(self, background=background)

    def record_chunk(self, train_loss: float, loss_before: float) -> None:
        self.n_epochs += 1
        record = {"epoch": self.n_epochs, "train_loss": train_loss, "validation_loss": loss_before}
        for name, values in self.history.items():
            values.append(float(record.get(name, np.nan)))

    def age(self, n_rows: int, half_life: float | None) -> None:
        """Let the earlier rows count for less, now that this many more have come."""
        if half_life is not None:
            self.forget(0.5 ** (n_rows / half_life))

    def forget(self, kept: float) -> None:
        self.encoding.forget(kept)
        for model in self.models:
            model.table.forget(kept)
        self.background = self.background.forget(kept)

    def to_document(self, training_state: bool) -> Document:
        n_features = self.encoding.space.n_features
        return {
            "encoder": self.encoder,
            "models": [model.to_document(n_features, training_state) for model in self.models],
            "n_columns": self.n_columns,
            "column_names": self.column_names,
            "seed": self.seed,
            "history": self.history,
            "n_epochs": self.n_epochs,
            "background": self.background.to_document(),
            "row_sketch": self.sketch.to_document() if training_state else None,
            "validation": self.validation,
        }

    @classmethod
    def from_document(cls, document: Document, **more: Any) -> Self:
        """`more` are a subclass's fields."""
        encoder = document["encoder"]
        names = document["column_names"]
        history = document["history"]
        require(isinstance(encoder, FieldEncoder), "encoder")
        space = encoder.encoding_.space
        shape = space.n_features, space.n_fields
        models = [Model.from_document(model, *shape) for model in document["models"]]
        require(len({model.structure for model in models}) == 1, "models")
        require(names is None or len(names) == document["n_columns"], "column names")
        require(history.keys() >= new_history().keys() and document["seed"] >= 0, "history")
        return cls(
            encoder=encoder,
            models=models,
            n_columns=int(document["n_columns"]),
            column_names=None if names is None else list(map(str, names)),
            seed=int(document["seed"]),
            history={name: list(map(float, values)) for name, values in history.items()},
            n_epochs=int(document["n_epochs"]),
            background=Background.from_document(document["background"], space.fields),
            sketch=RowSketch.from_document(document.get("row_sketch")),
            validation=dict(document.get("validation", {})),
            **more,
        )


@dataclass(kw_only=True)
class SupervisedState(FittedState):
    target: Target
    offset: int | None = None  # the position in X of the offsets' column

    @property
    def offset_name(self) -> str | None:
        if self.offset is None:
            return None
        return self.column_names[self.offset] if self.column_names else f"x{self.offset}"

    def by_input_column(self, of_encoded: np.ndarray, of_offset: float) -> np.ndarray:
        return of_encoded if self.offset is None else np.insert(of_encoded, self.offset, of_offset)

    def split_offsets(self, X: Any, owner: str) -> tuple[Any, np.ndarray | None]:
        """Return the encoder's columns of `X`, and the offsets if the model has any."""
        offsets = None
        position = self.offset
        if position is not None:
            X = read(X, allow_empty=True)
            if self.column_names and isinstance(X, Table) and X.named:
                (position,) = locate(X.names, [self.column_names[position]], "offset")
            elif X.shape[1] != self.n_columns:
                raise self.width_error(X, owner)
            X, offsets = take_offsets(X, position)
        return self.encoding.conform(X, owner), offsets

    def request_offsets(self, context: Any, candidates: Any) -> np.ndarray | None:
        if self.offset is None:
            return None
        name = self.offset_name
        for side in candidates, context:
            if name in getattr(side, "column_names", getattr(side, "columns", side)):
                column = np.reshape(np.asarray(side[name]), (-1, 1))
                return take_offsets(read(column), 0)[1]
        raise ValueError(f"Neither the context nor the candidates have the offset, {name!r}.")

    @property
    def scoring_encoding(self) -> Encoding:
        """What encodes the rows for `row_scores` and `candidate_scores`."""
        return self.encoding

    def row_scores(self, rows: Rows, n_threads: int) -> np.ndarray:
        """Return calibrated scores, as (n_models, n_rows), of rows that lack their crosses."""
        rows = self.encoding.add_crosses(rows)
        return np.array([model.scores(rows, n_threads) for model in self.models])

    def row_stds(self, rows: Rows, owner: str) -> np.ndarray:
        """Return the posterior standard deviations of `row_scores`."""
        check_has_posterior(self.models[0], owner)
        rows = self.encoding.add_crosses(rows)
        return np.array([score_stds(model, self.encoding.space, rows) for model in self.models])

    def candidate_scores(self, context: Rows, candidates: Rows, n_threads: int) -> np.ndarray:
        """Return `row_scores` for one row joined to each of some others."""
        if self.encoding.space.crosses:  # a cross may span the context and a candidate
            return self.row_scores(join_to_each(context, candidates), n_threads)
        return np.array(
            [model.candidate_scores(context, candidates, n_threads) for model in self.models]
        )

    def to_document(self, training_state: bool) -> Document:
        return super().to_document(training_state) | {
            "target": self.target.to_document(),
            "offset": self.offset,
        }

    @classmethod
    def from_document(cls, document: Document, **more: Any) -> Self:
        target = Target.from_document(document["target"])
        offset = document["offset"]
        state = super().from_document(document, target=target, offset=offset, **more)
        require(len(state.models) == target.loss.n_models, "classes")
        require(offset is None or (type(offset) is int and 0 <= offset < state.n_columns), "offset")
        n_offset_columns = 0 if offset is None else 1
        require(state.n_columns == state.encoding.n_columns + n_offset_columns, "columns")
        return state
