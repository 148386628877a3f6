"""What the later stages add to the first stage's scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from .._kernels.boosting.views import look_up_cells
from .._support.documents import Document
from .._support.validation import require, require_array
from .cells import CellTable
from .trees import Trees
from .views import Readings, Views

FIRST, CROSSED, CROSSED_AGAIN = range(3)  # the scores among the trees' inputs


class InputPlaces(NamedTuple):
    """Where each of the trees' inputs is."""

    scores: np.ndarray  # (3, n_models). The crossed score is there twice, to be binned in two ways
    counts: np.ndarray  # (n_crosses,)
    means: np.ndarray  # (n_crosses, n_models)
    effects: np.ndarray  # (n_crosses, n_models)
    numbers: np.ndarray  # (n_numbers,)
    n_inputs: int

    @classmethod
    def of(cls, n_models: int, n_crosses: int, n_numbers: int) -> Self:
        scores = np.arange(3 * n_models).reshape(3, n_models)
        width = 1 + 2 * n_models
        by_cross = scores.size + np.arange(n_crosses * width).reshape(n_crosses, width)
        first_number = scores.size + by_cross.size
        return cls(
            scores=scores,
            counts=by_cross[:, 0],
            means=by_cross[:, 1 : 1 + n_models],
            effects=by_cross[:, 1 + n_models :],
            numbers=first_number + np.arange(n_numbers),
            n_inputs=first_number + n_numbers,
        )

    def candidates(self, varying: np.ndarray) -> list[np.ndarray]:
        """Return the inputs of each class's trees. Of another class, they read one score."""
        by_model = np.vstack([self.scores[[FIRST, CROSSED_AGAIN]], self.means, self.effects])
        others = [np.delete(by_model, model, axis=1) for model in range(by_model.shape[1])]
        return [np.setdiff1d(varying, unread) for unread in others]


def relative_scores(scores: np.ndarray, models: list[int]) -> np.ndarray:
    """Return some models' scores: of all the classes as log chances, and of one as log odds."""
    if len(scores) == 1:
        return scores
    rivals = scores if len(models) > 1 else np.delete(scores, models, axis=0)
    return scores[models] - logsumexp(rivals, axis=0)


@dataclass(frozen=True)
class Correction:
    """`corrected = intercept + shrinkage * (score + effects) + trees`, in `relative_scores`."""

    views: Views
    models: list[int]  # whose scores it corrects
    table: CellTable
    gains: np.ndarray  # float64 (n_crosses,): 0 for a cross that has no effects
    trees: Trees
    intercepts: np.ndarray  # float64 (n_models,)
    shrinkage: float

    @cached_property
    def places(self) -> InputPlaces:
        return InputPlaces.of(len(self.models), len(self.gains), self.views.n_numbers)

    @cached_property
    def _effect_places(self) -> np.ndarray:
        return self.places.effects[self.gains != 0]

    @property
    def is_empty(self) -> bool:
        has_terms = len(self.trees) or len(self.gains) or self.intercepts.any()
        return not has_terms and self.shrinkage == 1

    def inputs(self, readings: Readings, scores: np.ndarray) -> np.ndarray:
        """Return what the trees read, as float32 (n_inputs, n_rows), from the relative scores."""
        views = self.views
        n_models, n_rows = scores.shape
        inputs = np.empty((self.places.n_inputs, n_rows), np.float32)
        first_number = len(inputs) - len(readings.numbers)
        found = inputs[3 * n_models : first_number].reshape(-1, 1 + 2 * n_models, n_rows)
        scratch = np.empty((2, n_rows), np.int64)
        look_up_cells(*readings, views.sources, views.edges, *self.table, scratch, found)

        levels = inputs[: 3 * n_models].reshape(3, n_models, n_rows)
        levels[FIRST] = scores
        levels[CROSSED:] = scores + inputs[self._effect_places].sum(axis=0, dtype=float)
        inputs[first_number:] = readings.numbers
        return inputs

    def corrected(self, readings: Readings, scores: np.ndarray) -> np.ndarray:
        """Return the relative scores after the correction."""
        inputs = self.inputs(readings, scores)
        crossed = inputs[self.places.scores[CROSSED]].astype(float)
        corrected = self.intercepts[:, None] + self.shrinkage * crossed
        self.trees.add_to(corrected, inputs)
        return corrected

    def explain(self, readings: Readings, scores: np.ndarray, model: int) -> np.ndarray:
        """Split the change to one model's score by input, up to a constant."""
        output = self.models.index(model)
        inputs = self.inputs(readings, scores)
        parts = self.trees.explain(inputs, output)
        effects = self.places.effects[:, output]
        parts[effects] += self.shrinkage * inputs[effects]
        of_shrinking = self.intercepts[output] + (self.shrinkage - 1) * scores[output]
        parts[self.places.scores[FIRST, output]] += of_shrinking
        return parts

    def sources(self, fields: np.ndarray, n_fields: int) -> np.ndarray:
        """Return each field's share in each input, or zeros for a score. Members share equally."""

        def alone(features: np.ndarray) -> np.ndarray:
            return fields[features][:, None] == np.arange(n_fields)

        places = self.places
        sources = np.zeros((places.n_inputs, n_fields))
        sources[places.numbers] = alone(self.views.number_features)
        by_view = list(alone(self.views.features))
        for cross in range(len(self.gains)):
            shares = np.mean([by_view[view] for view in self.table.members_of(cross)], axis=0)
            by_view.append(shares)
            sources[[places.counts[cross], *places.means[cross], *places.effects[cross]]] = shares
        return sources

    def named_gains(self, view_names: list[str]) -> dict[tuple[str, ...], float]:
        """Return the gain of each cross that has effects, by the names of its members."""
        names = list(view_names)
        gains = {}
        for cross, gain in enumerate(self.gains.tolist()):
            members = tuple(names[view] for view in self.table.members_of(cross))
            names.append(f"count({', '.join(members)})")
            if gain:
                gains[members] = gain
        return gains

    def to_document(self) -> Document:
        return self.table.to_document() | {
            "models": self.models,
            "gains": self.gains,
            "trees": self.trees.to_document(),
            "intercepts": self.intercepts,
            "shrinkage": self.shrinkage,
        }

    @classmethod
    def from_document(cls, document: Document, views: Views) -> Self:
        models = [int(model) for model in document["models"]]
        require(models, "corrected models")
        table = CellTable.from_document(document, len(views), len(models))
        gains = document["gains"]
        intercepts = document["intercepts"]
        require_array(gains, np.float64, (len(table.members),), "gains")
        require_array(intercepts, np.float64, (len(models),), "intercepts")
        n_inputs = 3 * len(models) + len(gains) * (1 + 2 * len(models)) + views.n_numbers
        trees = Trees.from_document(document["trees"], n_inputs, len(models))
        return cls(views, models, table, gains, trees, intercepts, float(document["shrinkage"]))
