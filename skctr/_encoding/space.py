"""What the rest of the package may know about the features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._input.keys import is_number
from .._kernels.rows import Rows
from .._schema.times import CYCLES
from .vocabulary import RESERVED, Vocabulary

# The parts of a field. Each has a learned prior of its own.
PART_NAMES = ("level", "knot", "line", *CYCLES, "ngram")
LEVEL, KNOT, LINE, FIRST_CYCLE = range(4)
NGRAM = PART_NAMES.index("ngram")
N_PRIOR_GROUPS = len(PART_NAMES)


class Description:
    """The part and the number of some features, which the fields fill in."""

    def __init__(self, vocabulary: Vocabulary, features: np.ndarray) -> None:
        """`features` must rise."""
        self.features = features
        self.groups = vocabulary.groups[features]
        self.keys = vocabulary.keys[features]
        self.parts = np.zeros(len(features), np.uint8)
        self.numbers = np.where(is_number(self.keys), self.keys, np.nan)

    def mark(self, features: Any, part: int, numbers: Any = np.nan) -> None:
        """Describe those of these features that are wanted."""
        features, numbers = np.broadcast_arrays(np.atleast_1d(features), numbers)
        places = np.searchsorted(self.features, features)
        wanted = np.searchsorted(self.features, features, "right") > places
        self.parts[places[wanted]] = part
        self.numbers[places[wanted]] = numbers[wanted]

    def numbered(self, group: int) -> np.ndarray:
        """Return the places of a group's features whose keys are numbers."""
        return np.flatnonzero((self.groups == group) & is_number(self.keys))


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """A read-only view of an encoding as it is now. Arrays are worked out when first needed."""

    layout: Any
    vocabulary: Vocabulary
    crosses: list[list[int]]  # the member fields of each

    @property
    def n_features(self) -> int:
        return len(self.vocabulary)

    @property
    def n_plain_fields(self) -> int:
        return len(self.layout.fields)

    @property
    def n_fields(self) -> int:
        return self.n_plain_fields + len(self.crosses)

    @property
    def matches(self) -> dict[int, list[int]]:
        """The fields of the ids and of the list, for the field of each match."""
        return self.layout.matches

    @cached_property
    def id_fields(self) -> dict[int, int]:
        """In a ranker, the field whose ids a list holds, for each list that has one."""
        found = {at: field.id_field for at, field in enumerate(self.layout.fields)}
        return {at: id_field for at, id_field in found.items() if id_field is not None}

    @property
    def inferred(self) -> bool:
        """Tell whether the fields were guessed from a sparse matrix."""
        return self.layout.inferred

    @property
    def fields(self) -> np.ndarray:
        return self.vocabulary.fields

    @property
    def counts(self) -> np.ndarray:
        return self.vocabulary.counts

    @cached_property
    def names(self) -> list[str]:
        plain = [field.name for field in self.layout.fields]
        return plain + [" & ".join(plain[member] for member in cross) for cross in self.crosses]

    @cached_property
    def kinds(self) -> list[str]:
        return [field.kind for field in self.layout.fields] + ["cross"] * len(self.crosses)

    @cached_property
    def whole_texts(self) -> list[int]:
        """The fields of text in which a whole cell is also an id."""
        fields = enumerate(self.layout.fields)
        return [at for at, field in fields if field.kind == "text" and field.whole]

    @cached_property
    def unknowns(self) -> np.ndarray:
        """Each field's feature for rare and unseen values, or -1."""
        return np.array([field.unknown for field in self.layout.fields] + [-1] * len(self.crosses))

    @cached_property
    def unknown_groups(self) -> np.ndarray:
        """The prior group that each field's unknown feature should resemble."""
        parts = np.where(np.array(self.kinds) == "bins", KNOT, LEVEL)
        return N_PRIOR_GROUPS * np.arange(self.n_fields) + parts

    @cached_property
    def is_level(self) -> np.ndarray:
        """Which features stand for a value that was seen, rather than being reserved."""
        return ~(self.vocabulary.keys >= RESERVED)

    @cached_property
    def is_id(self) -> np.ndarray:
        return self.are_ids(np.arange(self.n_features))

    def are_ids(self, features: np.ndarray) -> np.ndarray:
        """Tell which of these rising features `<other>` would stand for, were they unseen.

        The parts of a date are no ids, since they come round again.
        """
        is_seen_value = ~(self.vocabulary.keys[features] >= RESERVED)
        has_unknown = self.unknowns[self.fields[features]] >= 0
        return is_seen_value & has_unknown & (self._describe(features).parts == LEVEL)

    def _describe(self, features: np.ndarray) -> Description:
        described = Description(self.vocabulary, features)
        for field in self.layout.fields:
            field.describe(described)
        return described

    @cached_property
    def _described(self) -> tuple[np.ndarray, np.ndarray]:
        described = self._describe(np.arange(self.n_features))
        return described.parts, described.numbers

    @property
    def parts(self) -> np.ndarray:
        """Each feature's place in `PART_NAMES`."""
        return self._described[0]

    @property
    def numbers(self) -> np.ndarray:
        """A knot's position, a calendar part's value or a numeric id, and otherwise NaN."""
        return self._described[1]

    @cached_property
    def prior_groups(self) -> np.ndarray:
        return N_PRIOR_GROUPS * self.fields.astype(np.intp) + self.parts

    def prior_groups_of(self, features: np.ndarray) -> np.ndarray:
        """Return `prior_groups[features]`, with no work on the whole table."""
        rising, places = np.unique(features, return_inverse=True)
        parts = self._describe(rising).parts[places]
        return N_PRIOR_GROUPS * self.fields[features].astype(np.intp) + parts

    @cached_property
    def scales(self) -> np.ndarray | None:
        """What each feature's value is multiplied by for training, unless all are 1."""
        return self.layout.scales(self.vocabulary)

    def spell(self, features: np.ndarray) -> list[str]:
        return self.vocabulary.spell(features)

    def parents(self, new: np.ndarray) -> np.ndarray:
        """Return the feature that stood for each new one until now, or -1 for none."""
        parents = self.unknowns[self.fields[new]]
        reserved = np.flatnonzero(self.vocabulary.keys[new] >= RESERVED)
        parents[reserved] = -1
        for field in np.unique(self.fields[new[reserved]]).tolist():
            knots = self.layout.fields[field].curve.features
            old = np.flatnonzero(~np.isin(knots, new))
            if len(old):  # past them, the effect was flat
                nearest = knots[np.arange(len(knots)).clip(old[0], old[-1])]
                for knot, parent in zip(knots, nearest, strict=True):
                    parents[new == knot] = parent
        return parents

    def quantile_inputs(self, field: int) -> tuple[np.ndarray, np.ndarray]:
        """Return features and levels such that the sum of value * level is a quantile less 0.5."""
        kind = self.kinds[field]
        if kind not in ("bins", "both", "raw"):
            return np.zeros(0, np.intp), np.zeros(0)
        curve = self.layout.fields[field].curve
        features = [curve.line_feature] if kind == "raw" else curve.features
        levels = np.linspace(0.5, -0.5, len(features))[::-1] / curve.bend
        return np.array(features, np.intp), levels

    @cached_property
    def _fields_without_lines(self) -> np.ndarray:
        curves = [field.curve for field in self.layout.fields]
        lines = [curve.line_feature for curve in curves if curve.line.slope and len(curve.knots)]
        if not lines:
            return self.fields
        fields = self.fields.copy()
        fields[lines] = self.n_fields
        return fields

    def without_lines(self, rows: Rows) -> Rows:
        """Put the quantities' lines in a field past the last, for code that wants their knots."""
        return rows._replace(fields=self._fields_without_lines)
