"""Linear models by scipy's batch solvers, on the exact objective."""

import warnings
from typing import Any

import numpy as np
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning

from .._data.dataset import Dataset, MemoryDataset
from .._models.growth import fill_unknowns, untrained_unknowns
from .._models.model import Model
from .._support.memory import check_memory
from .._training.losses import Loss
from .._training.sample import Sample
from .progress import Monitor, Progress
from .solver import Result, Solver, add_counts, start_at_mean


class _Objective:
    """`(sum of losses + sum_i penalties[i] w_i^2 / 2) / total weight`, with the bias last.

    Ids differ in frequency by orders of magnitude. So the optimiser's `point` is the coefficients
    over their `units`, in which every curvature is about 1.
    """

    def __init__(self, sample: Sample, loss: Loss, penalties: np.ndarray) -> None:
        self.sample = sample
        self.loss = loss
        rows = sample.rows
        entries = rows.full_values.astype(float), rows.features, rows.offsets
        matrix = sparse.csr_matrix(entries, (rows.n_rows, rows.n_features))
        self.matrix = sparse.hstack([matrix, np.ones((rows.n_rows, 1))], "csr")
        total = sample.full_weights.sum()
        self.weights = sample.full_weights / total
        self.penalties = np.append(penalties, 0) / total
        self.targets = loss.all_targets(sample.y)
        curvatures = self.matrix.power(2).T @ self.weights / 8 + self.penalties
        self.units = (curvatures + 1e-12 / total) ** -0.5

    def coefficients(self, point: np.ndarray) -> np.ndarray:
        return point.reshape(self.loss.n_models, -1) * self.units

    def _pulled_back(self, by_score: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Turn derivatives by the rows' scores into those by the point, and add the penalty's."""
        by_coef = (self.weights * by_score) @ self.matrix + self.penalties * coef
        return (by_coef * self.units).ravel()

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        loss = self.loss
        coef = self.coefficients(point)
        scores = self.sample.with_offsets(coef @ self.matrix.T)
        self.point = point.copy()
        self.means = loss.mean(scores)
        n_losses = 1 if loss.joint else loss.n_models  # separate models each have the penalty
        value = n_losses * self.weights @ loss.row_losses(scores, self.sample.y)
        value += (self.penalties * coef**2).sum() / 2
        return value, self._pulled_back(self.means - self.targets, coef)

    def hessian_times(self, point: np.ndarray, direction: np.ndarray) -> np.ndarray:
        if not np.array_equal(point, self.point):
            self(point)
        coef = self.coefficients(direction)
        means = self.means
        moves = coef @ self.matrix.T
        if self.loss.joint:
            return self._pulled_back(means * (moves - (means * moves).sum(axis=0)), coef)
        return self._pulled_back(self.loss.curvature(means) * moves, coef)


class BatchSolver(Solver):
    is_full_batch = True

    def fit(
        self, models: list[Model], data: Dataset, monitor: Monitor, rng: np.random.Generator
    ) -> Result:
        assert isinstance(data, MemoryDataset)
        loss = data.loss
        space = data.space
        if not loss.smooth or self.l1:
            raise ValueError(f"solver={self.optimiser!r} needs a smooth loss: no hinge, and no l1.")
        n_floats = len(models) * (6 * data.summary.n_rows + 25 * space.n_features)
        check_memory(8 * n_floats, 'Use solver="adagrad".')
        start_at_mean(models, data)
        add_counts(models, data.feature_counts(data.train), novelty=0)
        penalty = 1.0 if self.alpha is None else self.alpha * data.summary.total_weight
        scales = np.ones(space.n_features) if space.scales is None else space.scales
        objective = _Objective(data.sample, loss, penalty * loss.penalty_scale * scales**2)
        tables = [model.table for model in models]
        start = [np.append(table.weights[: space.n_features], table.bias[0, 0]) for table in tables]

        def store(point: np.ndarray) -> None:
            for table, coef in zip(tables, objective.coefficients(point), strict=True):
                table.weights[: space.n_features] = coef[:-1]
                table.bias[0, 0] = coef[-1]

        def report(intermediate_result: Any) -> None:
            store(intermediate_result.x)
            progress.n_epochs += 1
            train_loss = loss.reported(float(intermediate_result.fun))
            progress.report({"epoch": float(progress.n_epochs), "train_loss": train_loss}, models)
            if progress.interrupted:
                raise StopIteration

        with Progress(self.max_epochs or 1000, monitor) as progress:
            options = {"maxiter": progress.max_epochs, "gtol": self.tol / 100}
            method: Any
            if self.optimiser == "lbfgs":
                method = {"method": "L-BFGS-B"}
                options["ftol"] = 1e-14
            else:
                method = {"method": "trust-ncg", "hessp": objective.hessian_times}
            point = (start / objective.units).ravel()
            found = optimize.minimize(
                objective, point, jac=True, options=options, callback=report, **method
            )
            if not progress.n_epochs:
                report(found)
        if found.status == 1:
            message = f"{self.optimiser} did not converge: raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        store(found.x)
        fill_unknowns(models, untrained_unknowns(tables[0], space))
        return Result(models, progress.history, progress.n_epochs)
