"""LR: `score = b + sum_i w_i x_i`."""

from typing import Any, ClassVar

import numpy as np

from .._encoding.encoder import FieldEncoder
from .._training.batch import solve
from .._validation import Rule, one_of
from .docstrings import documented
from .pointwise import Pointwise
from .tasks import Classifier, Regressor
from .workload import Workload

_BATCH_SOLVERS = ("lbfgs", "trust-region")
_SOLVER = (
    '{"adagrad", "sgd", "ftrl", "lbfgs", "trust-region"}',
    "FTRL applies `l1`. The last two minimise the exact objective on all the rows, until its "
    'gradient is below `tol / 100`; for them `alpha="auto"` is `1 / n_samples`.',
)


class _LR(Pointwise):
    _block = "linear"
    _rules: ClassVar[dict[str, Rule]] = {
        "solver": one_of("adagrad", "sgd", "ftrl", *_BATCH_SOLVERS)
    }

    def _streams(self) -> bool:
        return self.solver not in _BATCH_SOLVERS

    def _n_held_out(self, n_rows: int) -> int:
        return super()._n_held_out(n_rows) if self._streams() else 0

    def _train(self, work: Workload, rng: np.random.Generator) -> None:
        if self._streams():
            return super()._train(work, rng)
        if getattr(self, "loss", None) == "hinge":
            raise ValueError(f"solver={self.solver!r} needs a smooth loss, which hinge is not.")
        rows, targets, encoder = work.sample.rows, work.targets, self.encoder_
        self._add_visits(work.visits(work.chosen), afresh=True)
        total, scales = self._heads[0].n_seen, encoder._scales()
        penalty = 1.0 if self.alpha == "auto" else float(self.alpha) * total
        penalties = np.full(rows.n_features, penalty) * (1 if scales is None else scales**2)
        max_iter = 1000 if self.max_iter == "auto" else int(self.max_iter)
        paths = [
            solve(weights, rows, own, penalties, self.solver, max_iter, self.tol / 100)
            for weights, own in zip(self._heads, targets, strict=True)
        ]
        self._fill_unknowns()
        self.n_iter_ = max(map(len, paths))
        means = np.mean([path + path[-1:] * (self.n_iter_ - len(path)) for path in paths], axis=0)
        self.history_ = {
            "epoch": np.arange(1.0, self.n_iter_ + 1).tolist(),
            "train_loss": list(map(self._task.report, means.tolist())),
            "validation_loss": [np.nan] * self.n_iter_,
        }


@documented(solver=_SOLVER)
class LRClassifier(_LR, Classifier):
    """A linear model for clicks and other classes.

    Attributes
    ----------
    coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    encoder_ : FieldEncoder
        The fitted encoder.
    history_ : dict
        The `epoch`, `train_loss` and `validation_loss` of each check; `n_iter_` counts epochs.
    """

    def __init__(
        self,
        *,
        loss: str = "log_loss",
        solver: str = "adagrad",
        learning_rate: float | str = "auto",
        alpha: float | str = "auto",
        l1: float = 1.0,
        max_iter: int | str = "auto",
        tol: float = 1e-4,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        validation_split: str = "random",
        n_iter_no_change: int = 5,
        class_weight: dict | str | None = None,
        negative_rate: float = 1.0,
        half_life: float | None = None,
        warm_start: bool = False,
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())


@documented(solver=_SOLVER)
class LRRegressor(_LR, Regressor):
    """A linear model for numeric targets.

    Attributes
    ----------
    coef_ : ndarray
        The linear weight of each column of `encoder_.transform(X)`; `intercept_` is the bias.
    encoder_ : FieldEncoder
        The fitted encoder.
    history_ : dict
        The `epoch`, `train_loss` and `validation_loss` of each check; `n_iter_` counts epochs.
    """

    def __init__(
        self,
        *,
        solver: str = "adagrad",
        learning_rate: float | str = "auto",
        alpha: float | str = "auto",
        l1: float = 1.0,
        max_iter: int | str = "auto",
        tol: float = 1e-4,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        validation_split: str = "random",
        n_iter_no_change: int = 5,
        half_life: float | None = None,
        warm_start: bool = False,
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())
