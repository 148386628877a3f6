"""How a ranker is fitted: its first parameters, penalties, steps and epochs."""

from dataclasses import dataclass, replace

import numpy as np

from .. import _constants as constants
from .._data.dataset import FeatureCounts
from .._encoding.encoding import FeatureSpace
from .._kernels.keys import distinct
from .._kernels.lists import EVIDENCE
from .._kernels.losses import SOFTMAX
from .._kernels.rows import Rows
from .._kernels.towers import Dropout
from .._models.growth import draw_factors, fill_unknowns, untrained_unknowns
from .._models.model import Model
from .._solvers.anchor import Anchor
from .._solvers.epochs import EpochLoop, Stage, move, run_pass
from .._solvers.progress import Monitor, Progress
from .._solvers.solver import Result, add_counts
from .._threads import ThreadPool
from .._training.steps import DenseSteps, Steps
from .catalogue import Catalogue, KnownPairs
from .feedback import make_lists
from .pairs import DOCUMENT, QUERY, Pairs
from .penalties import count_features, field_sums, noise_levels, set_decays
from .towers import CosineTowers, Towers
from .trainer import ListTrainer
from .validation import Validation

CONTENT_KINDS = ("text", "vector")


def matches_content(space: FeatureSpace, fields: tuple[np.ndarray, np.ndarray]) -> bool:
    """Tell whether both sides have text, or both have vectors, which match before any training."""
    kinds = [{space.kinds[field] for field in own} for own in fields]
    return bool(kinds[QUERY] & kinds[DOCUMENT] & set(CONTENT_KINDS))


@dataclass(frozen=True)
class Task:
    """What one call of `fit` or `partial_fit` works on."""

    models: list[Model]
    towers: Towers
    space: FeatureSpace
    consumed: float  # see `Feedback`
    catalogue: Catalogue | None  # of earlier calls
    novelty: float  # the share of the pairs that earlier calls did not have
    rng: np.random.Generator

    @property
    def cosine(self) -> bool:
        return isinstance(self.towers, CosineTowers)

    @property
    def matches(self) -> bool:
        return self.cosine and matches_content(self.space, self.towers.fields)

    def fill_unknowns(self, models: list[Model]) -> None:
        for model in models:
            fill_unknowns([model], untrained_unknowns(model.table, self.space))


@dataclass(frozen=True)
class RankingSolver:
    """The user's settings. None stands for "auto"."""

    learning_rate: float | None
    max_epochs: int
    tol: float
    patience: float
    n_negatives: int | None
    loss: int = SOFTMAX
    alpha: float | None = None
    gamma: float = 1.0
    batch_size: int | None = None
    dropout: float = 0.0

    def fit(
        self, task: Task, pairs: Pairs, held: np.ndarray, validation: Pairs | None, monitor: Monitor
    ) -> Result:
        """Stop early on the held pairs, or on `validation`, and then learn from the held ones too."""
        models, n_threads = task.models, task.towers.n_threads
        earlier = [replace(model.table, counts=model.table.counts.copy()) for model in models]
        training = pairs.take(np.flatnonzero(~held)) if held.any() else pairs
        evaluate = None
        if held.any():
            kept_back = pairs.take(np.flatnonzero(held))
            evaluate = Validation(task.towers, kept_back, task.consumed, training.matrix())
        elif validation is not None:
            known = KnownPairs.of(pairs).among(validation)
            evaluate = Validation(task.towers, validation, task.consumed, known)
        trainer, steps, counts = self._prepare(task, training)
        goes_on = bool(earlier[0].n_rows)
        n_refits = -(-self.max_epochs // 10) * bool(held.any())
        stage = Stage(
            steps,
            self.patience,
            self.tol,
            constants.RANKING_WARM_UP * (not task.matches and not goes_on),
            decay=constants.RANKING_DECAY,
            averages=constants.RANKING_AVERAGES,
            regulariser=_Anchors(models, counts) if goes_on else None,
        )
        with Progress(self.max_epochs, monitor) as progress:
            loop = EpochLoop(models, trainer, progress, task.rng, evaluate, n_threads)
            if goes_on:
                loop.keep_start()
            n_taken = loop.run(stage, *_units(trainer), self.max_epochs - n_refits)
            if n_refits and progress.epochs_left:
                move(loop.live, loop.best, 1)
                for model, table in zip(models, earlier, strict=True):
                    own = model.table
                    own.counts[:], own.n_rows, own.total_weight = (
                        table.counts,
                        table.n_rows,
                        table.total_weight,
                    )
                loop.trainer, _, counts = self._prepare(task, pairs)
                loop.rate_scale = max(loop.rate_scale, 0.5)
                n_epochs = min(-(-n_taken // constants.EPOCHS_A_REFIT), n_refits) or 1
                stage = replace(stage, averages=False, anneals=False)
                for _ in range(n_epochs):
                    loop.run(stage, *_units(loop.trainer), 1, validates=False)
                    loop.rate_scale *= constants.REFIT_DECAY
        task.fill_unknowns(best := loop.finish())
        return Result(best, progress.history, progress.n_epochs)

    def update(self, task: Task, pairs: Pairs) -> float:
        """Learn from a chunk once, and return its mean loss."""
        trainer, steps, _ = self._prepare(task, pairs)
        units, total = _units(trainer)
        with ThreadPool(task.towers.n_threads) as threads:
            loss = run_pass(trainer, task.rng.permutation(units), steps, False, threads)
        task.fill_unknowns(task.models)
        return loss / total

    def _prepare(self, task: Task, pairs: Pairs) -> tuple[ListTrainer, Steps, list[FeatureCounts]]:
        """Count the pairs, start their new features and set their penalties."""
        models, space, towers, rng = task.models, task.space, task.towers, task.rng
        retrieves = 1.0 if task.cosine else task.consumed
        compared = pairs.grades is not None and (self.loss != SOFTMAX or not retrieves)
        longest = constants.LONGEST_COMPARED if compared else constants.LONGEST_LIST
        lists = make_lists(pairs, task.consumed, retrieves, longest, rng)
        # Scores are `gamma` times a cosine, so DSSM's parameters are smaller by these factors.
        linear_unit, unit = 1 / self.gamma, self.gamma**-0.5
        norms = [_squared_norm(rows) for rows in pairs.rows]
        norm = max(sum(norms) / 2, 1)
        sides = [[QUERY, DOCUMENT]] if len(models) == 1 else [[QUERY], [DOCUMENT]]
        counts = [count_features(list(pairs.rows), own, lists) for own in sides]
        for model, own in zip(models, counts, strict=True):
            add_counts([model], own, task.novelty)
        sums = sum(field_sums(model.table, space) for model in models)
        ids = [_id_field(space, fields, sums[0]) for fields in towers.fields]
        ids[QUERY] = ids[QUERY] if ids[QUERY] >= 0 else ids[DOCUMENT]
        levels = noise_levels(sums, ids, towers.fields, models[0].table.total_weight + 1e-9)
        levels *= constants.PENALTY_SHARE * norm**constants.PENALTY_NORM
        for model, own, served in zip(models, counts, sides, strict=True):
            table, features = model.table, own.features
            if task.matches:
                _start_content(model, space, [pairs.rows[side] for side in served], rng)
            std = constants.RANKING_STD * unit / (table.n_factors * norm) ** 0.5
            draw_factors(table, features, std, rng)
            fields = space.fields[features]
            penalties = levels[fields] * table.counts[features] ** constants.PENALTY_POWER
            linear = constants.LINEAR_PENALTY * norm**constants.LINEAR_NORM / linear_unit**2
            if task.matches:
                penalties[np.isin(space.kinds, CONTENT_KINDS)[fields]] = 0
            if self.alpha is not None:
                penalties = linear = self.alpha * table.n_rows
            set_decays(table, features, linear, penalties / unit**2)

        rate = constants.RANKING_RATE / norm**constants.RATE_NORM * unit
        rate = self.learning_rate or (constants.MATCHING_RATE if task.matches else rate)
        n_lists = len(lists.ends) - 1
        largest = constants.MATCHING_BATCH if task.matches else constants.RANKING_BATCH
        if not retrieves:
            largest = max(constants.COMPARED_PAIRS * n_lists // len(lists.members), 1)
        size = self.batch_size or int(np.clip(n_lists // constants.MIN_RANKING_STEPS, 1, largest))
        dense = DenseSteps(size, constants.TOWER_RATE, rate, dropout=self.dropout)
        steps = Steps(rate * constants.LINEAR_BOOST * linear_unit / unit, rate, dense=dense)
        dropouts = [
            _dropout(space, fields, field, retrieves)
            for fields, field in zip(towers.fields, ids, strict=True)
        ]
        n_negatives = self.n_negatives or (16 if self.loss != SOFTMAX else None)
        trainer = ListTrainer(
            models,
            towers,
            pairs.rows[QUERY],
            Catalogue.of(pairs, task.catalogue if retrieves else None),
            lists,
            dropouts,
            self.loss,
            self.gamma,
            n_negatives,
            size,
            task.catalogue is not None,
            rng,
        )
        return trainer, steps, counts


class _Anchors:
    """An `Anchor` for each tower that has a table of its own."""

    def __init__(self, models: list[Model], counts: list[FeatureCounts]) -> None:
        self.anchors = [Anchor([model], own) for model, own in zip(models, counts, strict=True)]

    def samplers(self) -> tuple:
        return ()

    def end_epoch(self, estimates: list[Model], mean_loss: float) -> None:
        for anchor in self.anchors:
            anchor.end_epoch(estimates, mean_loss)


def _units(trainer: ListTrainer) -> tuple[np.ndarray, float]:
    total = float(trainer.lists.numbers[:, EVIDENCE].sum(dtype=float))
    return np.arange(len(trainer.lists.ends) - 1), total or 1.0


def _squared_norm(rows: Rows) -> float:
    return float(np.square(rows.full_values, dtype=float).sum() / rows.n_rows)


def _id_field(space: FeatureSpace, fields: np.ndarray, sizes: np.ndarray) -> int:
    """Return the field that best tells a side's rows apart: of its ids, if it has any."""
    return max(fields.tolist(), key=lambda at: (space.kinds[at] == "ids", sizes[at]), default=-1)


def _dropout(space: FeatureSpace, fields: np.ndarray, field: int, retrieves: float) -> Dropout:
    if len(fields) < 2 or space.kinds[field] != "ids" or space.unknowns[field] < 0:
        return Dropout(-1, 0, 0.0)
    return Dropout(field, int(space.unknowns[field]), constants.ID_DROPOUT * float(retrieves))


def _start_content(
    model: Model, space: FeatureSpace, sides: list[Rows], rng: np.random.Generator
) -> None:
    """Start with a random projection, under which alike texts and vectors already match."""
    table, kinds = model.table, np.array(space.kinds)
    features = np.unique(np.concatenate([distinct_features(rows) for rows in sides]))
    own = kinds[space.fields[features]]
    new = features[(own == "vector") & (table.factors[features, 0] == 0)]
    if len(new):
        size = max(len(new), table.n_factors)
        rotation = np.linalg.qr(rng.standard_normal((size, min(len(new), table.n_factors))))[0]
        rotation = rotation if len(new) > table.n_factors else rotation.T
        table.vectors[new, 0] = rotation * constants.VECTOR_SCALE * (size / table.n_factors) ** 0.5
    draw_factors(table, features[own == "text"], table.n_factors**-0.5, rng)


def distinct_features(rows: Rows) -> np.ndarray:
    return rows.features[distinct(rows.features)[1]]


def restart_text(model: Model, space: FeatureSpace, admitted: np.ndarray) -> None:
    """Take back what new n-grams inherited, since they tell texts apart by vectors of their own."""
    model.table.factors[admitted[np.array(space.kinds)[space.fields[admitted]] == "text"]] = 0
