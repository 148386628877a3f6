"""The loop over epochs: validation, early stopping, averaging and the progress bar."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from .._kernels.dense import blend
from .._kernels.optimisers import WEIGHT
from .._kernels.orders import shuffled
from .._threads import ThreadPool, one_blas_thread
from .trainers import Trainer
from .weights import Weights

History = dict[str, list[float]]
Validator = Callable[[list[Weights]], float]


def new_history() -> History:
    return {"epoch": [], "train_loss": [], "validation_loss": []}


def check_finite(*values: Any) -> None:
    if not all(np.isfinite(value) for value in values):
        raise ValueError("Training diverged. Lower learning_rate, or use an adaptive solver.")


def _move(targets: list[Weights], sources: list[Weights], share: float) -> None:
    for target, source in zip(targets, sources, strict=True):
        for ours, theirs in zip(target.arrays(), source.arrays(), strict=True):
            if share == 1:
                ours[:] = theirs
            else:
                blend(ours.reshape(-1), theirs.reshape(-1), np.float32(share))


class Epochs:
    """Trains several scores in step, and holds the one copy of their best weights.

    Where the recipe averages, that copy is a running average, which takes in the live weights only
    when validation improves by it.
    """

    def __init__(
        self,
        live: list[Weights],
        trainers: Sequence[Trainer],
        rng: np.random.Generator,
        can_stop: bool = True,
    ) -> None:
        self.best = self.live = live
        self.trainers, self.recipe, self.rng, self.can_stop = (
            trainers,
            trainers[0].recipe,
            rng,
            can_stop,
        )
        self.history = new_history()
        self.n_epochs = self.n_checks = self.n_stalls = 0
        self.best_loss, self.improved = np.inf, True

    def run(
        self,
        chosen: np.ndarray,
        total_weight: float,
        n_epochs: int,
        validate: Validator | None,
        n_parts: int = 1,
    ) -> None:
        """Go through the `chosen` rows up to `n_epochs` times, checking `n_parts` times in each."""
        if self.best is self.live and (validate or self.recipe.averages):
            self.best = [weights.copy() for weights in self.live]
        bar = tqdm(total=n_epochs * n_parts, unit="check") if self.recipe.verbose else None
        try:
            with (
                ThreadPool(self.recipe.n_threads) as threads,
                one_blas_thread(),
                np.errstate(all="ignore"),
            ):
                for _ in range(n_epochs):
                    parts = np.array_split(shuffled(chosen, self.rng), n_parts)
                    if not self._run_epoch(parts, total_weight, validate, threads, bar):
                        break
        finally:
            if bar is not None:
                bar.close()

    def _run_epoch(
        self,
        parts: list[np.ndarray],
        total_weight: float,
        validate: Validator | None,
        threads: ThreadPool,
        bar: tqdm | None,
    ) -> bool:
        """Return whether to go on."""
        self.n_epochs += 1
        means = np.zeros(len(self.trainers))
        for index, order in enumerate(parts, 1):
            losses = (
                np.array([trainer.run(order, threads) for trainer in self.trainers]) / total_weight
            )
            check_finite(*losses)
            means += losses
            record = {
                "train_loss": self.recipe.report(float(losses.mean()) * len(parts)),
                "validation_loss": self._check(validate),
            }
            for name, value in {"epoch": self.n_epochs - 1 + index / len(parts), **record}.items():
                self.history[name].append(value)
            if bar is not None:
                bar.set_postfix(
                    {name: value for name, value in record.items() if value == value}, refresh=False
                )
                bar.update()
            if validate and self.can_stop and self.n_stalls >= self.recipe.patience:
                return False
        latest = self.best if self.improved else self.live  # the priors must not go stale
        for trainer, average, mean in zip(self.trainers, latest, means, strict=False):
            trainer.end_epoch(average, mean)
        return True

    def _check(self, validate: Validator | None) -> float:
        """Take the live weights into the best ones, unless they validate worse than those."""
        self.n_checks += 1
        share = 3 / (self.n_checks + 2) if self.recipe.averages else 1.0
        if share < 1:
            _move(self.best, self.live, share)
        loss = validate(self.best if share < 1 else self.live) if validate else np.nan
        improved = self.improved = not validate or loss < self.best_loss
        if validate:
            check_finite(loss)
            stalled = (
                loss >= self.best_loss - self.recipe.tol * abs(loss)
                and self.n_checks >= self.recipe.grace
            )
            self.n_stalls = self.n_stalls + 1 if stalled else 0
            self.best_loss = min(loss, self.best_loss)
            for trainer in self.trainers if stalled else ():
                trainer.pace *= self.recipe.fall
        if share == 1 and improved and self.best is not self.live:
            _move(self.best, self.live, 1)
        elif share < 1 and not improved:
            _move(self.best, self.live, -share / (1 - share))  # back to where it was
        return loss

    def finish(self) -> list[Weights]:
        """Return the best weights."""
        for best, live in zip(self.best, self.live, strict=True):
            best.visits, best.n_seen = live.visits, live.n_seen
            if best.network and live.network:
                best.network.moments, best.network.n_steps = (
                    live.network.moments,
                    live.network.n_steps,
                )
            if self.recipe.averages and self.recipe.l1:  # an average is seldom exactly zero
                best.records[live.records[:, WEIGHT] == 0, WEIGHT] = 0
            check_finite(*(array.sum(dtype=float) for array in best.arrays()))
        return self.best
