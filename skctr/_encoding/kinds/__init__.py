"""A class for each kind of column, behind the interface in `field.py`."""

from .field import Field
from .ids import Ids, List
from .match import Match
from .one_hot import OneHot
from .quantity import Quantity
from .sequence import Sequence
from .text import Text
from .time import Time
from .vector import VectorField

CLASSES: dict[str, type[Field]] = {
    "ids": Ids,
    "boolean": Ids,
    "list": List,
    "sequence": Sequence,
    "one-hot": OneHot,
    "bins": Quantity,
    "both": Quantity,
    "raw": Quantity,
    "date": Time,
    "text": Text,
    "vector": VectorField,
}

__all__ = [
    "CLASSES",
    "Field",
    "Ids",
    "List",
    "Match",
    "OneHot",
    "Quantity",
    "Sequence",
    "Text",
    "Time",
    "VectorField",
]
