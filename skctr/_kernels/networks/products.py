"""Matrix products for the networks' layers.

Each result is summed in one fixed order, so it does not depend on the other rows of a batch or on
how threads divide the work, which BLAS does not promise. Nothing is packed, which at these sizes
also makes it quicker than BLAS.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..cache import processor_features
from ..jit import exact_kernel
from ..vectors import VectorType, splat

PANEL = 16  # a result's width is a multiple of this
# The rows and columns of a block of results, which about fills the vector registers.
_ROWS, _COLUMNS = (8, 2 * PANEL) if "+avx512f" in processor_features() else (4, PANEL)
_DEPTH = 128  # rows of the right factor at a time, so that its panel stays in the first cache

Matrix = tuple[int, int, int]  # an address, and the floats between rows and between columns


def _block(n_rows: int, n_columns: int) -> Any:
    """Make the innermost loop, which keeps a block of the results in registers."""
    vector = VectorType(n_columns)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right, out, position = (cgutils.unpack_tuple(builder, arg) for arg in args[:4])
        row, column, first, last = position

        def place(matrix: Any, down: Any, across: Any, kind: Any) -> Any:
            start = builder.inttoptr(matrix[0], ir.FloatType().as_pointer())
            if matrix is left:  # the other matrices' columns are always adjacent
                across = builder.mul(across, matrix[2])
            offset = builder.add(builder.mul(down, matrix[1]), across)
            return builder.bitcast(builder.gep(start, [offset]), kind.as_pointer())

        rows = [builder.add(row, row.type(at)) for at in range(n_rows)]
        targets = [place(out, down, column, vector.llvm) for down in rows]
        sums = [cgutils.alloca_once_value(builder, vector.llvm(None)) for _ in rows]
        with builder.if_then(args[4]):
            for summed, target in zip(sums, targets, strict=True):
                builder.store(builder.load(target, align=4), summed)
        with cgutils.for_range(builder, last, first) as loop:
            panel = builder.load(place(right, loop.index, column, vector.llvm), align=4)
            for summed, down in zip(sums, rows, strict=True):
                factor = builder.load(place(left, down, loop.index, ir.FloatType()))
                term = builder.fmul(splat(builder, factor, vector), panel, flags=["contract"])
                builder.store(builder.fadd(builder.load(summed), term, flags=["contract"]), summed)
        for summed, target in zip(sums, targets, strict=True):
            builder.store(builder.load(summed), target, align=4)
        return context.get_dummy_value()

    @intrinsic
    def block(_: Any, left: Any, right: Any, out: Any, position: Any, add: Any) -> Any:
        return types.void(left, right, out, position, types.boolean), emit

    return block


_wide_block = _block(_ROWS, _COLUMNS)
_narrow_block = _block(_ROWS, PANEL)
_wide_row = _block(1, 4 * _COLUMNS)
_narrow_row = _block(1, PANEL)


@exact_kernel
def multiply(
    left: Matrix, right: Matrix, out: Matrix, shape: tuple[int, int, int], add: bool
) -> None:
    """Set `out` to `left @ right`, or add that to it. Only `left` may be transposed.

    `shape` has the rows of `out`, the rows of `right`, and the columns of both.
    """
    n_rows, depth, width = shape
    rows_in_blocks = n_rows - n_rows % _ROWS
    in_wide_blocks = width - width % _COLUMNS
    in_wide_rows = width - width % (4 * _COLUMNS)
    for first in range(0, depth, _DEPTH):
        last = min(first + _DEPTH, depth)
        adds = add or first > 0
        for column in range(0, in_wide_blocks, _COLUMNS):
            for row in range(0, rows_in_blocks, _ROWS):
                _wide_block(left, right, out, (row, column, first, last), adds)
        if in_wide_blocks < width:
            for row in range(0, rows_in_blocks, _ROWS):
                _narrow_block(left, right, out, (row, in_wide_blocks, first, last), adds)
        for row in range(rows_in_blocks, n_rows):
            for column in range(0, in_wide_rows, 4 * _COLUMNS):
                _wide_row(left, right, out, (row, column, first, last), adds)
            for column in range(in_wide_rows, width, PANEL):
                _narrow_row(left, right, out, (row, column, first, last), adds)
