"""What a fit tells its caller: the history, the progress bar and the callback."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from tqdm import tqdm

from .._models.model import Model

History = dict[str, list[float]]
Snapshot = Callable[[], list[Model]]  # returns copies of the best models so far, ready to predict


def new_history() -> History:
    return {"epoch": [], "train_loss": [], "validation_loss": []}


@dataclass(frozen=True)
class Monitor:
    label: str | None = None  # of the progress bar, if one is wanted
    scorer: Callable[[list[Model]], float] | None = None  # higher is better; it decides stopping
    callback: Callable[[dict[str, float], Snapshot], object] | None = None  # true means stop


class Progress:
    """Counts the epochs of all the stages of one fit against one budget."""

    def __init__(self, max_epochs: int, monitor: Monitor) -> None:
        self.max_epochs = max_epochs
        self.monitor = monitor
        self.history = new_history()
        self.n_epochs = 0
        self.interrupted = False
        # What the solver does to its models after training. A snapshot needs it too.
        self.finish: Callable[[list[Model]], None] | None = None
        self._bar: tqdm | None = None

    def __enter__(self) -> Self:
        if self.monitor.label:
            self._bar = tqdm(desc=self.monitor.label, total=self.max_epochs, unit="epoch")
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.total = self._bar.n
            self._bar.close()

    @property
    def epochs_left(self) -> int:
        return 0 if self.interrupted else self.max_epochs - self.n_epochs

    def report(self, record: dict[str, float], best: list[Model]) -> None:
        """Add a check to the history, and ask the callback whether to go on."""
        n_checks = len(self.history["epoch"])
        for name in self.history | record:
            self.history.setdefault(name, [np.nan] * n_checks).append(record.get(name, np.nan))
        if self._bar is not None:
            shown = {
                name: value
                for name, value in record.items()
                if name != "epoch" and not np.isnan(value)
            }
            self._bar.set_postfix(shown, refresh=False)
            self._bar.update(self.n_epochs - self._bar.n)
        if self.monitor.callback and self.monitor.callback(record, partial(self._snapshot, best)):
            self.interrupted = True

    def _snapshot(self, best: list[Model]) -> list[Model]:
        models = [model.copy() for model in best]
        if self.finish:
            self.finish(models)
        return models
