"""CTRBoost's first stage: the rows that it is shown, and its quicker fits on folds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from .._boosting import constants
from .._boosting.first_stage import FLAT
from .._data.dataset import IdTie, MemoryDataset, Outlook
from .._data.log import Log
from .._encoding.space import LINE, FeatureSpace
from .._input.table import locate
from .._kernels.rows import take
from .._models.model import Model
from .._solvers.bayes import WeakPenaltySolver
from .._solvers.calibration import Calibration, match_means
from .._solvers.progress import Monitor
from .._solvers.solver import Solver
from .._training.sample import Sample
from .arguments import Given
from .state import SupervisedState
from .supervised import SupervisedSpecification


@dataclass(frozen=True)
class FirstStageSpecification(SupervisedSpecification):
    """Any model's fit, on targets whose mean it can learn and without the monotonic numbers.

    No model but the trees can keep to a sign, so such a number is 0 in every row that it is shown.
    """

    clipped_share: float = 0.0  # of the targets at either end, so that outliers do not set a mean
    top_grade: float | None = None  # a ranker's grades become rates, as shares of this
    signs: dict[int, int] = field(default_factory=dict)  # by position among the encoder's columns

    @classmethod
    def of(cls, spec: SupervisedSpecification, **more: Any) -> Self:
        return cls(**vars(spec), **more)

    def read(self, given: Given, earlier: SupervisedState | None = None) -> Log:
        return self.clipped(self.read_unclipped(given, earlier))

    def read_unclipped(self, given: Given, earlier: SupervisedState | None = None) -> Log:
        if self.top_grade is not None:
            given = given._replace(y=np.clip(given.y / self.top_grade, 0, 1))
        return super().read(given, earlier)

    def clipped(self, log: Log) -> Log:
        if not self.clipped_share:
            return log
        offsets = 0.0 if log.offsets is None else log.offsets
        excess = log.y - offsets
        shares = self.clipped_share, 1 - self.clipped_share
        low, high = np.quantile(excess, shares, weights=log.full_weights, method="inverted_cdf")
        return log._replace(y=offsets + excess.clip(low, high)) if low < high else log

    def constrained(self, monotonic_cst: Any, names: list[str], offset: int | None) -> Self:
        """Return the specification that reads the constrained columns as plain numbers."""
        signs = _column_signs(monotonic_cst, names)
        if offset is not None:
            if signs[offset] < 0:
                raise ValueError("The score rises with the offset, so monotonic_cst cannot be -1.")
            signs = np.delete(signs, offset)
            names = names[:offset] + names[offset + 1 :]
        columns = np.flatnonzero(signs).tolist()
        if not columns:
            return self
        if self.classes is not None and len(self.classes) > 2:
            raise ValueError("monotonic_cst needs two classes, or a regression.")
        if self.encoder.fields is not None:
            raise ValueError("monotonic_cst needs raw columns, and cannot be used with fields=.")
        stated = self.encoder.kinds or {}
        kinds = dict(zip(locate(names, list(stated), "kinds"), stated.values(), strict=True))
        for column in columns:
            if kinds.setdefault(column, "raw") != "raw":
                raise ValueError(
                    f"monotonic_cst reads {names[column]!r} as a raw number, but kinds= asks for "
                    f"{kinds[column]!r}."
                )
        encoder = clone(self.encoder).set_params(kinds=kinds)
        return replace(self, encoder=encoder, signs={at: int(signs[at]) for at in columns})

    def field_signs(self, space: FeatureSpace) -> np.ndarray:
        signs = np.zeros(space.n_fields, np.int8)
        if not self.signs:
            return signs
        for number, column_field in enumerate(space.layout.fields):
            signs[number] = self.signs.get(column_field.sources[0], 0)
            if not signs[number]:
                continue
            if column_field.kind != "raw":
                raise ValueError(
                    f"monotonic_cst needs one number in each cell of {column_field.name!r}, and "
                    "cannot be added to a fitted model."
                )
        return signs

    def _hidden_features(self, space: FeatureSpace) -> np.ndarray:
        return (self.field_signs(space)[space.fields] != 0) & (space.parts == LINE)

    def without_monotonic(self, sample: Sample, space: FeatureSpace) -> Sample:
        if not self.signs:
            return sample
        is_hidden = self._hidden_features(space)[sample.rows.features]
        values = np.where(is_hidden, np.float32(0), sample.rows.full_values)
        return sample._replace(rows=sample.rows._replace(values=values))

    def forget_monotonic(self, models: list[Model], space: FeatureSpace) -> None:
        """Make trained models ignore those numbers, so that they can score any rows."""
        if not self.signs:
            return
        features = np.flatnonzero(self._hidden_features(space))
        for model in models:
            model.ignore(features)

    def _encode(self, *arguments: Any, **named: Any) -> tuple[SupervisedState, Sample]:
        state, sample = super()._encode(*arguments, **named)
        return state, self.without_monotonic(sample, state.encoding.space)

    def validation_sample(self, given: Given, state: SupervisedState) -> Sample:
        sample = super().validation_sample(given, state)
        return self.without_monotonic(sample, state.encoding.space)


def _column_signs(monotonic_cst: Any, names: list[str]) -> np.ndarray:
    if isinstance(monotonic_cst, Mapping):
        signs = np.zeros(len(names), int)
        signs[locate(names, list(monotonic_cst), "monotonic_cst")] = list(monotonic_cst.values())
        return signs
    if len(monotonic_cst) != len(names):
        raise ValueError(
            f"monotonic_cst has {len(monotonic_cst)} items, but X has {len(names)} columns."
        )
    return np.array(monotonic_cst, int)


def flatten(state: SupervisedState, sample: Sample) -> None:
    """Make a first stage that has found nothing predict the mean."""
    models, loss = state.models, state.target.loss
    Calibration(FLAT, np.zeros(len(models))).store(models)
    data = MemoryDataset(sample, state.encoding.space, loss)
    data.on_probe(match_means, models, loss, data.summary.means).store(models)


def _fold_solver(solver: Solver, state: SupervisedState) -> tuple[Solver, bool]:
    """Return a quicker way to a model like the fitted one, and whether it must stop early."""
    model, losses = state.models[0], np.array(state.history["validation_loss"])
    if not np.isfinite(losses).any():
        return solver, False
    if model.priors and model.priors.are_fixed and not model.dense_terms:
        return WeakPenaltySolver(**vars(solver)), True
    # The last epochs gain so little that the later stages cannot tell they are missing.
    near = losses <= np.nanmin(losses) + constants.FOLD_SLACK * abs(np.nanmin(losses))
    n_epochs = max(math.ceil(state.history["epoch"][near.argmax()]), constants.FOLD_EPOCHS)
    solver = replace(solver, max_epochs=min(n_epochs, solver.max_epochs or n_epochs))
    return solver, bool(model.dense_terms or not model.priors)


def refit(
    spec: FirstStageSpecification,
    state: SupervisedState,
    sample: Sample,
    log: Log,
    tie: IdTie | None,
    train: np.ndarray,
    scored: np.ndarray,
    rng: np.random.Generator,
) -> tuple[list[Model], np.ndarray]:
    """Fit the first stage afresh on the `train` rows, and score the `scored` ones.

    `log` tells what its hold-out must respect. Its X is each row's position in the sample.
    """
    solver, stops_early = _fold_solver(replace(spec.solver, n_threads=1), state)
    splitter = spec.splitter if stops_early else replace(spec.splitter, fraction=0)
    log = log._replace(weights=sample.full_weights).take(train)
    split = splitter.hold_out(log, spec.classifies, rng)
    weights = split.log.full_weights.astype(np.float32) if len(sample.weights) else sample.weights
    upcoming = take(sample.rows, scored)
    sample = sample.take(split.log.X)._replace(weights=weights)
    space = state.encoding.space
    outlook = Outlook(tie, upcoming=upcoming)
    data = MemoryDataset(sample, space, state.target.loss, split.folds == 1, outlook=outlook)
    models = spec.new_models(state.encoding, len(state.models), rng)
    models = solver.fit(models, data, Monitor(), rng).models
    spec.forget_monotonic(models, space)

    # An id that only the other rows hold is new to these models.
    untrained = np.flatnonzero(space.is_id & (models[0].table.counts[: space.n_features] == 0))
    unknowns = space.unknowns[space.fields[untrained]]
    for model in models:
        model.table.weights[untrained] = model.table.weights[unknowns]
        model.table.factors[untrained] = model.table.factors[unknowns]
    return models, np.array([model.scores(upcoming) for model in models])
