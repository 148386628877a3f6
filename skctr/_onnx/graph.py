"""Write a computation as a graph of standard ONNX operators, in the manner of numpy.

The graph is plain data, so nothing here needs the onnx package. `skctr.export` serialises it.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

OPSET = 19
ML_OPSET = 4


class Operation(NamedTuple):
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Port(NamedTuple):
    """An input or an output. Its shape leaves out the first axis, which is the rows'."""

    node: "Node"
    shape: tuple[int | str, ...]
    description: str


def _binary(operator: str, dtype: Any = None, swap: bool = False) -> Callable[..., "Node"]:
    def method(self: "Node", other: Any) -> "Node":
        other = self.like(other)
        left, right = (other, self) if swap else (self, other)
        return left.apply(operator, right, dtype=dtype)

    return method


@dataclass(frozen=True, eq=False)
class Node:
    """A tensor. In arithmetic, a number or an array takes the node's dtype."""

    graph: "Graph"
    name: str
    dtype: np.dtype

    __array_ufunc__ = None  # so that `array * node` comes here
    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__ = _binary("Sub")
    __rsub__ = _binary("Sub", swap=True)
    __truediv__ = _binary("Div")  # integers truncate
    __rtruediv__ = _binary("Div", swap=True)
    __matmul__ = _binary("MatMul")
    __mod__ = _binary("Mod")
    __and__ = _binary("And")
    __or__ = _binary("Or")
    __lt__ = _binary("Less", bool)
    __le__ = _binary("LessOrEqual", bool)
    __gt__ = _binary("Greater", bool)
    __ge__ = _binary("GreaterOrEqual", bool)
    equals = _binary("Equal", bool)
    maximum = _binary("Max")
    minimum = _binary("Min")

    def apply(self, operator: str, *others: Any, dtype: Any = None, **attributes: Any) -> "Node":
        """Apply any operator with this node as its first input. The dtype stays, unless given."""
        return self.graph.apply(operator, [self, *others], [dtype or self.dtype], **attributes)[0]

    def like(self, value: Any) -> "Node":
        return value if isinstance(value, Node) else self.graph.constant(value, self.dtype)

    def __invert__(self) -> "Node":
        return self.apply("Not")

    def astype(self, dtype: Any) -> "Node":
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype else self.apply("Cast", dtype=dtype, to=dtype)

    def isnan(self) -> "Node":
        return self.apply("IsNaN", dtype=bool)

    def clip(self, low: float, high: float) -> "Node":
        return self.apply("Clip", self.like(low), self.like(high))

    def sum(self, *axes: int, keepdims: bool = False) -> "Node":
        return self.apply("ReduceSum", np.array(axes, np.int64), keepdims=int(keepdims))

    def take(self, indices: Any, axis: int = 0) -> "Node":
        return self.apply("Gather", indices, axis=axis)

    def slice(self, start: int, stop: int, axis: int) -> "Node":
        return self.apply("Slice", [start], [stop], [axis])

    def unsqueeze(self, *axes: int) -> "Node":
        return self.apply("Unsqueeze", np.array(axes, np.int64))

    def reshape(self, *shape: int) -> "Node":
        """A 0 keeps the length of that axis."""
        return self.apply("Reshape", np.array(shape, np.int64))

    def flatten(self) -> "Node":
        """Merge all the axes after the first."""
        return self.apply("Flatten")

    def transpose(self, *axes: int) -> "Node":
        return self.apply("Transpose", perm=list(axes))

    def full_like(self, value: Any, dtype: Any) -> "Node":
        shape = self.apply("Shape", dtype=np.int64)
        return shape.apply("ConstantOfShape", dtype=dtype, value=np.array([value], dtype))

    def where(self, if_true: Any, if_false: Any, dtype: Any = None) -> "Node":
        """Choose by this condition. `dtype` is needed where neither choice is a node."""
        dtype = dtype or (if_true if isinstance(if_true, Node) else if_false).dtype
        choices = [self.graph.constant(choice, dtype) for choice in (if_true, if_false)]
        return self.apply("Where", *choices, dtype=dtype)

    def look_up(
        self, keys: np.ndarray, values: np.ndarray, default: int, dtype: Any = np.int64
    ) -> "Node":
        """Map text, int64 or float64 to numbers by a hash table. NaN is a key like any other."""
        if not len(keys):
            return self.full_like(default, dtype)
        return self.apply(
            "LabelEncoder",
            dtype=dtype,
            keys_tensor=np.asarray(keys, self.dtype),
            values_tensor=np.asarray(values, dtype),
            default_tensor=np.array([default], dtype),
        )


class Graph:
    """Equal constants and equal operations are stored once. Text has the dtype `object`."""

    def __init__(self) -> None:
        self.inputs: dict[str, Port] = {}
        self.outputs: dict[str, Port] = {}
        self.constants: dict[str, np.ndarray] = {}
        self.operations: list[Operation] = []
        self._known: dict[Any, list[Node]] = {}

    def input(self, name: str, dtype: Any, shape: tuple[int | str, ...], description: str) -> Node:
        port = Port(Node(self, name, np.dtype(dtype)), shape, description)
        return self.inputs.setdefault(name, port).node

    def output(self, name: str, node: Node, shape: tuple[int | str, ...], description: str) -> None:
        self.outputs[name] = Port(node, shape, description)

    def constant(self, value: Any, dtype: Any = None) -> Node:
        if isinstance(value, Node):
            return value
        array = np.asarray(value, dtype, order="C")
        key = _identity(array)
        if key not in self._known:
            (node,) = self._known[key] = self._new_nodes([array.dtype])
            self.constants[node.name] = array
        return self._known[key][0]

    def apply(
        self, operator: str, inputs: Sequence[Any], dtypes: list[Any], **attributes: Any
    ) -> list[Node]:
        """Add an operation, whose outputs have these dtypes."""
        names = [self.constant(value).name for value in inputs]
        key = operator, *names, *((name, _identity(value)) for name, value in attributes.items())
        if key not in self._known:
            nodes = self._known[key] = self._new_nodes(dtypes)
            outputs = [node.name for node in nodes]
            self.operations.append(Operation(operator, names, outputs, attributes))
        return self._known[key]

    def _new_nodes(self, dtypes: list[Any]) -> list[Node]:
        prefix = f"skctr/{len(self._known)}"
        return [Node(self, f"{prefix}.{at}", np.dtype(dtype)) for at, dtype in enumerate(dtypes)]


def _identity(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return repr(value)
    if value.dtype == object:
        return value.shape, tuple(value.flat)
    return value.dtype.str, value.shape, hashlib.sha256(np.ascontiguousarray(value).data).digest()


def concatenate(nodes: Sequence[Node], axis: int) -> Node:
    return nodes[0].apply("Concat", *nodes[1:], axis=axis) if len(nodes) > 1 else nodes[0]


def add_all(nodes: Sequence[Node]) -> Node:
    return sum(nodes[1:], nodes[0])


class GraphEntries(NamedTuple):
    """Some of one field's entries in each row. An entry that a row lacks has the value 0."""

    field: int
    features: Node | np.ndarray  # int64 (n_rows, width), or an array (width,) for every row
    values: Node | None  # float32 (n_rows, width), or None where all are 1
    line: bool = False  # a quantity's straight line, beside its knots


@dataclass(frozen=True)
class GraphRows:
    """What `Rows` is to the kernels. No feature has two entries with values in one row."""

    graph: Graph
    entries: list[GraphEntries]
    fields: np.ndarray  # of each feature

    def of_fields(self, fields: Sequence[int]) -> "GraphRows":
        return replace(self, entries=[part for part in self.entries if part.field in fields])

    def joined(self, field: int) -> GraphEntries:
        """Return a field's entries side by side, without a line that goes with knots."""
        parts = [part for part in self.entries if part.field == field and not part.line]
        if len(parts) == 1 and isinstance(parts[0].features, Node):
            return parts[0]
        features = []
        values = []
        for _, part_features, part_values, _ in parts:
            if isinstance(part_features, np.ndarray):  # the same in every row
                assert part_values
                part_features = part_values.full_like(0, np.int64) + part_features
            features.append(part_features)
            values.append(part_values or part_features.full_like(1, np.float32))
        return GraphEntries(field, concatenate(features, 1), concatenate(values, 1))

    def strongest(self, field: int) -> Node:
        """Return, as (n_rows, 1), the last feature of the largest size among `joined(field)`."""
        _, features, values, _ = self.joined(field)
        assert isinstance(features, Node)
        if values is None:
            return features.slice(-1, 2**62, axis=1)
        places = values.apply("Abs").apply("ArgMax", dtype=np.int64, axis=1, select_last_index=1)
        # An absent entry has the value 0 here. So has a raw number's, which comes first.
        places = values.apply("GatherElements", places, axis=1).equals(0).where(0, places, np.int64)
        return features.apply("GatherElements", places, axis=1)

    def squared(self) -> "GraphRows":
        """Return the rows with `x_i^2` for values."""
        squares = [part.values and part.values * part.values for part in self.entries]
        pairs = zip(self.entries, squares, strict=True)
        return replace(self, entries=[part._replace(values=square) for part, square in pairs])

    def dot(self, table: np.ndarray) -> Node:
        """Return `sum_i x_i table[i]` as (n_rows, length), for a table (n_features, length)."""
        return self._dot(self.graph.constant(table[: len(self.fields)], np.float32))

    def by_field(self, table: np.ndarray, fields: Sequence[Any]) -> Node:
        """Return `dot` for each field or list of fields, as (n_rows, len(fields), length)."""
        stored = self.graph.constant(table[: len(self.fields)], np.float32)
        parts = [self.of_fields(np.ravel(members).tolist()) for members in fields]
        zeros = self._zeros(table)
        sums = [part._dot(stored) if part.entries else zeros for part in parts]
        return concatenate(sums, 1).reshape(0, len(fields), table.shape[1])

    def _zeros(self, table: np.ndarray) -> Node:
        _, features, values, _ = self.entries[0]
        column = (values or features).full_like(0, np.float32).slice(0, 1, axis=1)  # type: ignore[union-attr]
        return column + np.zeros(table.shape[1])

    def _dot(self, table: Node) -> Node:
        sums = []
        fixed: list[Any] = [part for part in self.entries if isinstance(part.features, np.ndarray)]
        if fixed:
            rows = table.take(np.concatenate([part.features for part in fixed]).astype(np.int64))
            sums.append(concatenate([part.values for part in fixed], 1) @ rows)
        varying: list[Any] = [part for part in self.entries if isinstance(part.features, Node)]
        for weighted in (False, True):
            alike = [part for part in varying if (part.values is not None) == weighted]
            if alike:
                found = table.take(concatenate([part.features for part in alike], 1))
                if weighted:
                    found = found * concatenate([part.values for part in alike], 1).unsqueeze(2)
                sums.append(found.sum(1))
        return add_all(sums)
