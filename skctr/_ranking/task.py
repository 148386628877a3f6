"""What one call of `fit` or `partial_fit` works on, and the penalties and rates that follow."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._data.dataset import FeatureCounts
from .._encoding.encoding import FeatureSpace
from .._kernels.rankers.lists import Lists
from .._kernels.rows import keep_fields
from .._models.growth import draw_factors
from .._models.model import Model
from .._solvers.solver import add_counts
from . import constants
from .catalogue import Catalogue
from .cold_start import credit_attributes, fill_unknown_ids
from .content import project_at_random
from .pairs import DOCUMENT, QUERY, Pairs
from .penalties import count_features, field_sums, noise_levels, set_decays
from .towers import Towers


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
    consumed: float  # 1 for a log of what was consumed, and 0 for shown lists: see `Feedback`
    catalogue: Catalogue | None  # of earlier calls
    novelty: float  # the share of the pairs that earlier calls did not have
    admitted: np.ndarray  # the features that are new in this call
    rng: np.random.Generator

    @property
    def catalogue_weight(self) -> float:
        """The weight of the softmax over the catalogue, beside the loss within lists."""
        return self.towers.catalogue_weight(self.consumed)

    @cached_property
    def matched_fields(self) -> np.ndarray:
        """A mask of the fields that start as a random projection, and have no penalty."""
        return self.towers.matched_fields(self.space)

    @property
    def matches_content(self) -> bool:
        return bool(self.matched_fields.any())

    @cached_property
    def histories(self) -> list[History]:
        return [
            History(QUERY if field in self.towers.fields[QUERY] else DOCUMENT, field, id_field)
            for field, id_field in self.space.id_fields.items()
        ]

    def id_fields(self, models: list[Model]) -> list[int]:
        """Return the field that best tells each side's rows apart: of its ids, if it has any."""
        sizes, _ = field_sums(models, self.space)

        def merit(field: int) -> tuple[bool, float]:
            return self.space.kinds[field] == "ids", sizes[field]

        query, document = self.towers.fields
        if not len(query):  # `qid` alone tells the queries
            query = document
        return [max(side.tolist(), key=merit, default=0) for side in (query, document)]

    # Before training.

    def start_content(self) -> None:
        is_matched = self.matched_fields[self.space.fields[self.admitted]]
        for model in self.models:
            project_at_random(model.table, self.space, self.admitted[is_matched], self.rng)

    def start_features(self, pairs: Pairs, lists: Lists, gamma: float) -> list[FeatureCounts]:
        """Add the pairs to each model's counts, and draw the factors of their new features.

        DSSM's logits are `gamma` times its scores. So its weights are smaller than FM's by that
        factor, and its embeddings by the root of it.
        """
        sides_by_model = [[QUERY, DOCUMENT]] if len(self.models) == 1 else [[QUERY], [DOCUMENT]]
        counts = []
        for model, sides in zip(self.models, sides_by_model, strict=True):
            counted = count_features(pairs.rows, sides, lists)
            add_counts([model], counted, self.novelty)
            n_summed = model.table.n_factors * pairs.mean_squared_norm()
            std = constants.RANKING_STD / (gamma * n_summed) ** 0.5
            draw_factors(model.table, counted.features, std, self.rng)
            counts.append(counted)
        return counts

    def set_penalties(
        self, pairs: Pairs, counts: list[FeatureCounts], gamma: float, share: float
    ) -> None:
        """Penalise the counted features: in a catalogue, by this `share` of the noise."""
        squared_norm = pairs.mean_squared_norm()
        by_field = share * self._noise_levels(pairs)
        in_lists = constants.LIST_PENALTY * squared_norm
        for model, counted in zip(self.models, counts, strict=True):
            features = counted.features
            growth = model.table.counts[features] ** constants.PENALTY_POWER
            in_catalogue = by_field[self.space.fields[features]] * growth
            of_factors = gamma * self._blend(in_catalogue, in_lists)
            set_decays(model.table, features, gamma**2 * squared_norm**0.5, of_factors)

    def _noise_levels(self, pairs: Pairs) -> np.ndarray:
        ids = self.id_fields(self.models)
        levels = noise_levels(self.models, self.space, self.towers.fields, ids)
        # An effect that is spread over `m` attributes would cost only 1 / m of its penalty.
        multiples = np.ones(self.space.n_fields)
        for side, fields in enumerate(self.towers.fields):
            n_attributes = max(pairs.squared_norm(side) - 1, 1)
            multiples[fields] = constants.ATTRIBUTE_PENALTY * n_attributes
        multiples[ids] = 1
        multiples[[history.field for history in self.histories]] = 1
        return np.where(self.matched_fields, 0, multiples * levels)

    def _blend(self, in_catalogue: np.ndarray, in_lists: float) -> np.ndarray:
        return self.catalogue_weight * in_catalogue + (1 - self.catalogue_weight) * in_lists

    def rate_shares(self, pairs: Pairs) -> np.ndarray:
        """Return each field's share of the factors' rate.

        The steps of a side's columns add up, so each is shorter the more there are. In a catalogue
        a side's id keeps the whole rate, as it has its own taste to learn from its few pairs.
        """
        if self.matches_content:
            return np.ones(self.space.n_fields)
        usual = 1 / (1 + pairs.mean_squared_norm())
        shares = np.full(self.space.n_fields, usual)
        if not self.histories:  # whose items are each in many pairs
            for field in self.id_fields(self.models):
                if self.space.kinds[field] in ("ids", "sparse"):
                    shares[field] = 1
        # In FFM, AdaGrad's sum is a mean over the vectors that take no step too.
        shares /= max(self.models[0].table.n_vectors - 1, 1) ** 0.5
        return self._blend(shares, usual)

    def coupling(self, pairs: Pairs) -> float:
        """Return by how much the steps on documents should be shortened in a stream.

        A step of a document's id may move its score for every query. A fit meets all the queries
        again and corrects that; a chunk does not.
        """
        is_attribute = np.arange(self.space.n_fields) != self.id_fields(self.models)[DOCUMENT]
        attributes = keep_fields(pairs.rows[DOCUMENT], is_attribute)
        return 1 + self.catalogue_weight * self.towers.side_effect(self.models, attributes)

    # After training.

    def credit_attributes(self, models: list[Model], pairs: Pairs, catalogue: Catalogue) -> None:
        """Let new ids be ranked by their attributes. Between chunks, that would slow learning."""
        if len(pairs.queries) < models[0].table.n_rows / 20:  # too little has changed
            return
        space = self.space
        fields = self.towers.fields
        ids = self.id_fields(models)
        for side, rows in enumerate((pairs.rows[QUERY], catalogue.rows)):
            usable = np.zeros(space.n_fields, bool)
            usable[np.setdiff1d(fields[side], fields[1 - side])] = True
            if usable.sum() > 1 and space.kinds[ids[side]] == "ids":
                usable &= ~self.towers.shared_fields(space)
                move_factors = self.towers.factor_credit(side)
                credit_attributes(models[-side], space, rows, ids[side], usable, move_factors)

    def fill_unknown_ids(self, models: list[Model]) -> None:
        for model in models:
            fill_unknown_ids(model, self.space, ~self.matched_fields, self.catalogue_weight > 0)
