"""Let the items of a history share a part of their vectors with the ids that they stand for.

A history's item and the same id on the other side are two features. One vector for both would say
that users return to their items as much as they like similar ones, and that "b after a" is as
likely as "a after b". That cost a quarter of the NDCG on purchases. With two free vectors, a return
must be learned for each item apart. So they are trained apart, and then given two parts in common,
each as large as held-out pairs favour:

- The item's vector as a document, which raises the item and those like it.
- A random vector for each item, which raises the item alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._encoding.vocabulary import RESERVED
from .._kernels.encoding.keys import NOT_FOUND
from .._kernels.rows import owners_of, take
from .._models.model import Model
from .._solvers.epochs import Evaluation
from . import constants
from .pairs import Pairs
from .task import History, Task


class Shares(NamedTuple):
    learned: float = 0.0  # of the id's learned vector
    random: float = 0.0  # the length of the random vector


class SharedVectors:
    """The features of a history that are also ids in some pairs."""

    def __init__(self, task: Task, history: History, pairs: Pairs) -> None:
        self.history = history
        self.towers = task.towers
        vocabulary = task.space.vocabulary
        rows = pairs.rows[1 - history.side]
        entries = np.flatnonzero(rows.fields[rows.features] == history.id_field)
        ids, firsts = np.unique(rows.features[entries], return_index=True)
        items = vocabulary.find(history.field, vocabulary.keys[ids])
        kept = (items != NOT_FOUND) & (vocabulary.keys[ids] < RESERVED)
        self.ids = ids[kept]
        self.items = items[kept]
        self.rows = take(rows, owners_of(rows.offsets)[entries[firsts[kept]]])  # one for each id
        n_factors = task.models[0].table.n_factors
        signs = 2 * task.rng.integers(2, size=(len(self.ids), n_factors), dtype=np.int8) - 1
        self.codes = signs * np.float32(n_factors**-0.5)

    def _vectors(self, models: list[Model]) -> tuple[np.ndarray, np.ndarray]:
        """Return views of the vectors by which the history and the ids face each other."""
        side, field, id_field = self.history
        of_history = models[-side].table.vectors[:, self.towers.slot(id_field)]
        of_ids = models[side - 1].table.vectors[:, self.towers.slot(field)]
        return of_history, of_ids

    def add(self, models: list[Model], shares: Shares) -> None:
        of_history, of_ids = self._vectors(models)
        if shares.learned:
            side, field, id_field = self.history
            learned = self.towers.facing(models[side - 1], self.rows, id_field, field)
            of_history[self.items] += shares.learned * learned
        of_history[self.items] += shares.random * self.codes
        of_ids[self.ids] += shares.random * self.codes

    def choose(self, models: list[Model], evaluate: Callable[[list[Model]], Evaluation]) -> Shares:
        """Raise each share in turn, while validation shows no harm. The models do not change."""
        of_history, of_ids = self._vectors(models)
        history_before = of_history[self.items]
        ids_before = of_ids[self.ids]
        chosen = Shares()
        best = evaluate(models)
        for name in "random", "learned":
            for size in constants.SHARED_SIZES:
                tried = chosen._replace(**{name: size})
                self.add(models, tried)
                evaluation = evaluate(models)
                of_history[self.items] = history_before
                of_ids[self.ids] = ids_before
                gain = best.loss - evaluation.loss
                noise = evaluation.standard_error(best)
                if gain > noise:
                    chosen = tried
                    best = evaluation
                elif gain < -2 * noise:
                    break
        return chosen
