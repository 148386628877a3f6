"""What one call of `fit` or `partial_fit` works on, and the parameters that it starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from .._data.dataset import FeatureCounts
from .._encoding.encoding import FeatureSpace
from .._kernels.rankers.lists import Lists
from .._kernels.rows import Rows, keep_fields, take
from .._models.growth import draw_factors, fill_unknowns, untrained_unknowns
from .._models.model import Model
from .._models.table import ParameterTable
from .._solvers.solver import add_counts
from . import constants
from .catalogue import Catalogue
from .cold_start import as_matrix, credit_attributes
from .pairs import DOCUMENT, QUERY, Pairs
from .penalties import count_features, field_sums, noise_levels, set_decays
from .towers import CosineTowers, Towers

CONTENT_KINDS = ("text", "vector")


def matches_content(space: FeatureSpace, fields: Sequence[np.ndarray]) -> bool:
    """Tell whether both sides have text, or both have vectors, which match before any training."""
    query, document = ({space.kinds[field] for field in side} for side in fields)
    return bool(query & document & set(CONTENT_KINDS))


def content_is_unrelated(space: FeatureSpace, fields: Sequence[np.ndarray], pairs: Pairs) -> bool:
    """Tell whether known users' texts or vectors are as like any document's as their own.

    Such a log is one for recommending, where a match in spelling would only be noise.
    """
    if pairs.grades is not None:
        pairs = pairs.take(
            np.flatnonzero(pairs.grades >= min(pairs.grades.mean(), pairs.grades.max()))
        )
    has_ids = any(space.kinds[field] == "ids" for field in fields[QUERY])
    n_queries = len(np.unique(pairs.queries))
    if not has_ids or not constants.LIKENESS_QUERIES <= n_queries <= len(pairs.queries) / 2:
        return False
    rng = np.random.default_rng(0)
    content = np.isin(space.kinds, CONTENT_KINDS)
    pairs = pairs.take(rng.permutation(len(pairs.queries))[: constants.LIKENESS_PAIRS])
    left, right = (
        normalize(as_matrix(keep_fields(take(rows, chosen), content)))
        for rows, chosen in zip(pairs.rows, (pairs.queries, pairs.documents), strict=True)
    )
    others = right[np.roll(np.arange(len(pairs.queries)), 1)]
    paired = np.asarray(left.multiply(right).sum(axis=1))
    chance = np.asarray(left.multiply(others).sum(axis=1))
    lead = paired.mean() - chance.mean() + 3 * (paired - chance).std() / len(paired) ** 0.5
    return bool(lead <= constants.MIN_LIKENESS * chance.std())


def _squared_norm(rows: Rows) -> float:
    return float(np.square(rows.full_values, dtype=float).sum() / rows.n_rows)


def mean_squared_norm(pairs: Pairs) -> float:
    """Return the mean over the two sides of a row's squared values, and at least 1."""
    return max(sum(map(_squared_norm, pairs.rows)) / 2, 1.0)


class History(NamedTuple):
    """A list on one side whose items are the ids of a field on the other."""

    side: int
    field: int
    id_field: int


@dataclass(frozen=True)
class Task:
    models: list[Model]
    towers: Towers
    space: FeatureSpace
    consumed: float  # see `Feedback`
    catalogue: Catalogue | None  # of earlier calls
    novelty: float  # the share of the pairs that earlier calls did not have
    admitted: np.ndarray  # the features that are new in this call
    rng: np.random.Generator

    @property
    def retrieves(self) -> float:
        """The weight of the softmax over the catalogue. DSSM is for searching, so always has it."""
        return 1.0 if isinstance(self.towers, CosineTowers) else self.consumed

    @cached_property
    def shared(self) -> np.ndarray:
        """Tell for each field whether the other side may have its features too."""
        is_cosine = isinstance(self.towers, CosineTowers)
        matches = is_cosine and matches_content(self.space, self.towers.fields)
        return matches & np.isin(self.space.kinds, CONTENT_KINDS)

    @cached_property
    def matched(self) -> np.ndarray:
        """Tell for each field whether it starts as a random projection, and has no penalty."""
        return self.shared & (
            isinstance(self.towers, CosineTowers) and not self.towers.bias_component
        )

    @cached_property
    def histories(self) -> list[History]:
        return [
            History(QUERY if field in self.towers.fields[QUERY] else DOCUMENT, field, id_field)
            for field, id_field in self.space.id_fields.items()
        ]

    def start_content(self) -> None:
        """Project new n-grams and vectors at random, so that alike ones match from the start."""
        admitted = self.admitted[self.matched[self.space.fields[self.admitted]]]
        fields = self.space.fields[admitted]
        for table in (model.table for model in self.models):
            table.factors[admitted] = 0  # what they inherited would make them all alike
            for field in np.unique(fields):
                features = admitted[fields == field]
                if self.space.kinds[field] == "vector":
                    _start_orthogonal(table, features, self.rng)
                else:
                    draw_factors(table, features, table.n_factors**-0.5, self.rng)

    def prepare(
        self, pairs: Pairs, lists: Lists, gamma: float, alpha: float | None
    ) -> list[FeatureCounts]:
        """Count the pairs, start their new features, and set their penalties.

        DSSM's logits are `gamma` times its scores. So its weights are smaller than FM's by that
        factor, and its embeddings by the root of it.
        """
        sides = [[QUERY, DOCUMENT]] if len(self.models) == 1 else [[QUERY], [DOCUMENT]]
        counts = [count_features(pairs.rows, of_model, lists) for of_model in sides]
        for model, counted in zip(self.models, counts, strict=True):
            add_counts([model], counted, self.novelty)
        norm = mean_squared_norm(pairs)
        levels = self._penalty_levels(pairs)
        for model, counted in zip(self.models, counts, strict=True):
            table = model.table
            features = counted.features
            std = constants.RANKING_STD / (gamma * table.n_factors * norm) ** 0.5
            draw_factors(table, features, std, self.rng)
            if alpha is None:
                shape = table.counts[features] ** constants.PENALTY_POWER
                factors = levels[self.space.fields[features]] * shape
                factors += (1 - self.retrieves) * (constants.LIST_PENALTY * norm - factors)
                set_decays(table, features, gamma**2 * norm**0.5, gamma * factors)
            else:
                set_decays(table, features, alpha * table.n_rows, alpha * table.n_rows)
        return counts

    def rate_shares(self, pairs: Pairs) -> np.ndarray:
        """Return each field's share of the factors' rate.

        The rate falls with the number of columns, but a side's id keeps its pace. In FM and FFM the
        other columns go slower still, since their steps multiply each other in a side's own score.
        """
        shares = np.ones(self.space.n_fields)
        table = self.models[0].table
        if self.retrieves and not self.matched.any():
            if self.models[0].row_term.has_pairs:
                shares *= constants.ATTRIBUTE_RATE
            sizes = np.sum([field_sums(model.table, self.space)[0] for model in self.models], 0)
            for field in self._id_fields(sizes):
                if self.space.kinds[field] in ("ids", "sparse"):
                    shares[field] = max(mean_squared_norm(pairs) / constants.FEW_FIELDS, 1)
            # In FFM, AdaGrad's sum is a mean over the vectors that take no step too.
            shares /= max(table.n_vectors - 1, 1) ** 0.5
        return shares + (1 - self.retrieves) * (constants.LIST_RATE - shares)

    def coupling(self, pairs: Pairs) -> float:
        """Return by how much FM's steps on documents should be shortened in a stream.

        A step of an id moves the score for its query and, by the squared length of its attributes'
        sum, for every query. A fit meets all queries again and corrects that; a chunk does not.
        """
        table = self.models[0].table
        row_term = self.models[0].row_term
        if not row_term.has_pairs or row_term.works_by_field or not self.retrieves:
            return 1.0
        ids = self._id_fields(field_sums(table, self.space)[0])
        others = np.arange(self.space.n_fields) != ids[DOCUMENT]
        sums = table.pooled(keep_fields(pairs.rows[DOCUMENT], others))
        return 1 + self.retrieves * float(np.square(sums, dtype=float).sum() / len(sums))

    def _id_fields(self, sizes: np.ndarray) -> list[int]:
        """Return the field that best tells each side's rows apart: of its ids, if it has any."""
        kinds = self.space.kinds
        query, document = self.towers.fields
        sides = (query if len(query) else document).tolist(), document.tolist()
        return [
            max(side, key=lambda at: (kinds[at] == "ids", sizes[at]), default=0) for side in sides
        ]

    def _penalty_levels(self, pairs: Pairs) -> np.ndarray:
        sums = np.sum([field_sums(model.table, self.space) for model in self.models], axis=0)
        ids = self._id_fields(sums[0])
        total = self.models[0].table.total_weight + 1e-9
        shares = np.full(self.space.n_fields, constants.ATTRIBUTE_PENALTY)
        for fields, rows in zip(self.towers.fields, pairs.rows, strict=True):
            # An effect that is spread over `m` columns would cost a share 1 / m of its penalty.
            shares[fields] *= max(_squared_norm(rows) - 1, 1)
        shares[ids] = 1
        if self.histories:
            shares[[history.field for history in self.histories]] = 1
            shares *= constants.HISTORY_PENALTY
        levels = noise_levels(sums, self.towers.fields, ids) / total**0.5
        return np.where(self.matched, 0, constants.PENALTY_SHARE * shares * levels)

    def credit(self, models: list[Model], pairs: Pairs, catalogue: Catalogue) -> None:
        """Let new ids be ranked by their attributes. Between chunks, that would slow learning."""
        space = self.space
        fields = self.towers.fields
        if len(pairs.queries) < models[0].table.n_rows / 20:  # too little has changed
            return
        ids = self._id_fields(np.sum([field_sums(model.table, space)[0] for model in models], 0))
        for side, rows in enumerate((pairs.rows[QUERY], catalogue.rows)):
            usable = np.zeros(space.n_fields, bool)
            usable[np.setdiff1d(fields[side], fields[1 - side])] = True
            if usable.sum() > 1 and space.kinds[ids[side]] == "ids":
                facing = np.setdiff1d(fields[1 - side], fields[side])
                usable &= ~self.shared
                credit_attributes(models[-side], space, rows, ids[side], usable, facing)

    def finish(self, models: list[Model]) -> None:
        """Prepare trained models for ids that they have not seen."""
        space = self.space
        for model in models:
            table = model.table
            untrained = [
                (unknown, members)
                for unknown, members in untrained_unknowns(table, space)
                if not self.matched[space.fields[unknown]]
            ]
            fill_unknowns([model], untrained)
            # That is the mean over clicks. A new document should expect those of a mean document,
            # and for log-normal counts `c`, log(mean(c)) is the mean of log(c) weighted by sqrt(c).
            for unknown, members in untrained if self.retrieves else ():
                shares = np.sqrt(table.counts[members], dtype=float)
                table.weights[unknown] = np.average(table.weights[members], weights=shares)


def _start_orthogonal(
    table: ParameterTable, features: np.ndarray, rng: np.random.Generator
) -> None:
    shape = len(features), table.n_factors
    rotation = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))[0]
    rotation *= constants.VECTOR_SCALE * (max(shape) / table.n_factors) ** 0.5
    table.vectors[features, 0] = rotation if shape[0] > shape[1] else rotation.T
