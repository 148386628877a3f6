"""A class for each kind of column, behind the interface in `field.py`."""

from .field import Field
from .ids import Ids, List, OneHot
from .quantity import Quantity
from .text import Text
from .time import Time
from .vector import VectorField

CLASSES: dict[str, type[Field]] = {
    "ids": Ids,
    "boolean": Ids,
    "list": List,
    "one-hot": OneHot,
    "bins": Quantity,
    "both": Quantity,
    "raw": Quantity,
    "date": Time,
    "text": Text,
    "vector": VectorField,
}

__all__ = ["CLASSES", "Field", "Ids", "List", "OneHot", "Quantity", "Text", "Time", "VectorField"]
