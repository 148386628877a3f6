"""Some fields, sorted by how they are encoded."""

from collections.abc import Sequence

import numpy as np

from .curve import NO_FEATURE, make_plan
from .kinds import Field, Time

_NO_GROUP = 2**32 - 1  # in which no key has a feature


class FieldSets:
    """One kernel encodes the single-valued fields together, and after them the times' trends.

    Each of the others, a time's place on the calendar included, encodes itself.
    """

    def __init__(self, fields: Sequence[Field]) -> None:
        self.singles = [field for field in fields if not field.multi_valued]
        self.others = [field for field in fields if field.multi_valued]
        self.times = [field for field in self.others if isinstance(field, Time)]
        groups = [field.group for field in self.singles] + [_NO_GROUP] * len(self.times)
        self.groups = np.array(groups, np.uint32)  # for each of the kernel's columns
        columns = [(field.curve, field.unknown, field.keeps_ids) for field in self.singles]
        columns += [(field.curve, NO_FEATURE, False) for field in self.times]
        if columns:
            self.plan = make_plan(columns)
