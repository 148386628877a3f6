"""Float32 vectors and prefetching for numba, as portable LLVM IR.

A vector's width is part of its type. It is given by `lanes`, a tuple with one item for every two
floats, because numba knows a tuple's length when it compiles.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes = tuple[int, ...]
Vector = Any  # a value of a `VectorType`, which exists only inside kernels
PAIR = (0,)
FOUR = (0, 0)
LINE = 16  # floats in a cache line
_ROOT_BITS = 0x5F37642F  # Lomont (2003), *Fast Inverse Square Root*
_I32 = ir.IntType(32)


def padded(count: int, multiple: int = 4) -> int:
    """Round `count` up to a whole number of vectors."""
    return -(-count // multiple) * multiple


def lanes_for(count: int) -> Lanes:
    """Return the `lanes` of a vector that holds `count` floats."""
    return (0,) * (padded(count) // 2)


def _aligned(allocate: Any, shape: tuple[int, ...]) -> np.ndarray:
    size = math.prod(shape)
    room = allocate(size + LINE, np.float32)
    start = -room.__array_interface__["data"][0] // 4 % LINE
    return room[start : start + size].reshape(shape)


def aligned_zeros(*shape: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line."""
    return _aligned(np.zeros, shape)


def aligned_empty(*shape: int) -> np.ndarray:
    return _aligned(np.empty, shape)


class VectorType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"float32x{width}")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType(), self.width)

    def __reduce__(self) -> tuple:  # numba pickles types into its disk cache
        return VectorType, (self.width,)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


def pointer(context: Any, builder: Any, kind: Any, source: Any, offset: Any, extent: Any) -> Any:
    """Point `offset` items into a contiguous array, or that many floats past an address."""
    if isinstance(kind, types.Integer):
        return builder.gep(builder.inttoptr(source, ir.FloatType().as_pointer()), [offset])
    array = context.make_array(kind)(context, builder, source)
    if extent is not None and context.enable_boundscheck:
        for index in (offset, builder.add(offset, builder.sub(extent, extent.type(1)))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.gep(array.data, [offset])


@intrinsic
def address(_: Any, array: Any, offset: Any, extent: Any) -> Any:
    """The address of `extent` floats, for loops over rows that live in different arrays."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(pointer(context, builder, array, *args), cgutils.intp_t)

    return types.intp(array, types.intp, types.intp), emit


@intrinsic
def load(_: Any, source: Any, offset: Any, lanes: Any) -> Any:
    vector = VectorType(2 * len(lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = pointer(context, builder, source, args[0], args[1], cgutils.intp_t(vector.width))
        return builder.load(builder.bitcast(start, vector.llvm.as_pointer()), align=4)

    return vector(source, types.intp, lanes), emit


@intrinsic
def store(_: Any, target: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = pointer(context, builder, target, args[0], args[1], cgutils.intp_t(vector.width))
        builder.store(args[2], builder.bitcast(start, vector.llvm.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.void(target, types.intp, vector), emit


def splat(builder: Any, value: Any, vector: VectorType) -> Any:
    first = builder.insert_element(ir.Constant(vector.llvm, None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, vector.width)(None))


@intrinsic
def zeros(_: Any, lanes: Any) -> Any:
    vector = VectorType(2 * len(lanes))
    return vector(lanes), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def width_of(_: Any, lanes: Any) -> Any:
    return types.intp(lanes), lambda *_: cgutils.intp_t(2 * len(lanes))


@intrinsic
def pair(_: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.insert_element(splat(builder, args[0], VectorType(2)), args[1], _I32(1))

    return VectorType(2)(types.float32, types.float32), emit


@intrinsic
def item(_: Any, vector: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return types.float32(vector, types.intp), emit


@intrinsic
def load_across(_: Any, addresses: Any, offset: Any, lanes: Any) -> Any:
    """Load a vector from the same offset past each of 1, 2 or 4 addresses, and join them."""
    part = VectorType(2 * len(lanes))
    whole = VectorType(part.width * len(addresses))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = []
        for source in cgutils.unpack_tuple(builder, args[0]):
            start = pointer(context, builder, types.intp, source, args[1], None)
            parts.append(builder.load(builder.bitcast(start, part.llvm.as_pointer()), align=4))
        while len(parts) > 1:
            width = 2 * parts[0].type.count
            both = ir.VectorType(_I32, width)(list(range(width)))
            parts = [
                builder.shuffle_vector(*parts[at : at + 2], both) for at in range(0, len(parts), 2)
            ]
        return parts[0]

    return whole(addresses, types.intp, lanes), emit


@intrinsic
def items_from(_: Any, array: Any, start: Any, like: Any) -> Any:
    """Return a tuple of an array's items from `start` on, as long as the tuple `like`."""
    result = types.UniTuple(array.dtype, len(like))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = pointer(context, builder, array, args[0], args[1], cgutils.intp_t(len(like)))
        items = [builder.load(builder.gep(first, [_I32(at)])) for at in range(len(like))]
        return context.make_tuple(builder, result, items)

    return result(array, types.intp, like), emit


@intrinsic
def rough_inverse_root(_: Any, vector: Any) -> Any:
    """`1 / sqrt(x)` to within 4%, by halving and negating the exponent."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.VectorType(_I32, vector.width)
        halved = builder.lshr(builder.bitcast(args[0], bits), bits([1] * vector.width))
        return builder.bitcast(builder.sub(bits([_ROOT_BITS] * vector.width), halved), vector.llvm)

    return vector(vector), emit


def square_with_rough_inverse_root(wanted: float) -> np.float32:
    """Invert `rough_inverse_root`."""
    bits = np.float32(min(max(wanted, 1e-18), 1e18)).view(np.int32)
    return np.int32(2 * (_ROOT_BITS - int(bits))).view(np.float32)


@intrinsic
def root(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(vector.llvm, [vector.llvm])
        name = f"llvm.sqrt.v{vector.width}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return vector(vector), emit


@intrinsic
def where_below(_: Any, vector: Any, limit: Any, chosen: Any, otherwise: Any) -> Any:
    """`np.where(vector < limit, chosen, otherwise)`, where only `limit` is a number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        below = builder.fcmp_ordered("<", args[0], splat(builder, args[1], vector))
        return builder.select(below, args[2], args[3])

    return vector(vector, types.float32, vector, vector), emit


def _bound(beyond: str) -> Any:
    """Make a function that replaces the items `beyond` a limit by that limit. NaN stays."""

    @intrinsic
    def bound(_: Any, vector: Any, limit: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            limits = splat(builder, args[1], vector)
            return builder.select(builder.fcmp_ordered(beyond, args[0], limits), limits, args[0])

        return vector(vector, types.float32), emit

    return bound


at_least = _bound("<")
at_most = _bound(">")


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), vector.llvm])
        name = f"llvm.vector.reduce.fadd.v{vector.width}f32"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [ir.FloatType()(-0.0), args[0]], fastmath=["reassoc"])

    return types.float32(vector), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for the cache line of an item. An offset outside the array, or None, is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if array == types.none:
            return context.get_dummy_value()
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        start = pointer(context, builder, array, args[0], args[1], None)
        # The three flags ask for a read, into every level of the cache, of data and not code.
        builder.call(hint, [builder.bitcast(start, cgutils.voidptr_t), _I32(0), _I32(3), _I32(1)])
        return context.get_dummy_value()

    return types.void(array, types.intp), emit


def _define(python_operator: Any, instruction: str) -> None:
    """Define `vector op vector` and `float32 op vector`."""

    @type_callable(python_operator)
    def result_type(_: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            if isinstance(right, VectorType) and left in (right, types.float32):
                return right
            return None

        return typer

    @lower_builtin(python_operator, VectorType, VectorType)
    @lower_builtin(python_operator, types.float32, VectorType)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args
        if signature.args[0] == types.float32:
            left = splat(builder, left, signature.return_type)
        return getattr(builder, instruction)(left, right, flags=["contract"])


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
