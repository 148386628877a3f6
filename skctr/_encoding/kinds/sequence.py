"""A list whose order matters."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from ..._input.keys import KeyedCells
from ..._kernels.rows import Rows
from ..._onnx.graph import Node
from ..._schema.items import keep_items
from ..._support.validation import require
from .. import constants
from ..graph_steps import item_ages
from ..lists import ages_of
from ..vocabulary import Vocabulary
from .field import encode_lists
from .ids import Ids, List

_ENDLESS = 2**31 - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Sequence(List):
    """A list, oldest first. An item with `age` newer ones after it counts `decay ** age`."""

    decay: float = 1.0
    length: int = _ENDLESS  # of the newest items. The others would weigh too little to matter

    @classmethod
    def of(cls, field: List, decay: float) -> Self:
        attributes = {attribute.name: getattr(field, attribute.name) for attribute in fields(List)}
        length = _ENDLESS
        if decay < 1:
            length = math.ceil(math.log(constants.LEAST_ITEM_WEIGHT) / math.log(decay))
        return replace(cls(**attributes), kind="sequence", decay=decay, length=length)

    def parse(self, cells: KeyedCells) -> KeyedCells:
        lists = self.items(cells)
        return Ids.parse(self, keep_items(lists, ages_of(lists) < self.length))

    def encode(self, cells: KeyedCells, vocabulary: Vocabulary) -> Rows:
        ages = ages_of(cells)
        shares = (self.decay ** np.arange(ages.max(initial=0) + 1))[ages]
        return encode_lists(self, cells, vocabulary, self.scale, shares)

    @property
    def summary(self) -> str:
        return f"{self.reason}; each item weighs {self.decay:g} of the next"

    def _graph_shares(self, present: Node) -> Node:
        ages = item_ages(present)
        shares = (ages.astype(np.float32) * math.log(self.decay)).apply("Exp")
        return ((present > 0) & (ages < self.length)).where(shares, 0)

    def to_document(self) -> dict[str, Any]:
        return super().to_document() | {"decay": self.decay, "length": self.length}

    @classmethod
    def from_document(cls, document: dict[str, Any], **attributes: Any) -> Self:
        decay = float(document["decay"])
        length = document["length"]
        require(0 < decay <= 1 and type(length) is int and 0 < length <= _ENDLESS, "sequence")
        return super().from_document(document, decay=decay, length=length)
