"""Matrix products for the networks' layers.

Each result is summed in a fixed order, so a row's score ignores the rest of its batch, which BLAS
does not promise. Only one factor is packed, which at these sizes also makes it quicker than BLAS.
"""

import numpy as np
from numba.core.codegen import get_host_cpu_features
from numpy import uint64

from .jit import exact_kernel, read_only
from .vectors import (
    Lanes,
    address,
    aligned_empty,
    lanes_for,
    load,
    prefetch,
    store,
    width_of,
    zeros,
)

PANEL = 16  # a layer's width is a multiple of this
# Columns at a time. Six rows of them about fill the vector registers.
_SPANS = (4 * PANEL, PANEL) if "+avx512f" in get_host_cpu_features() else (PANEL,)
_NO_PANEL = np.empty(0, np.float32)

Strided = tuple[np.ndarray, int, int]  # flat items, and the steps between rows and between columns


@exact_kernel
def _multiply(
    left: Strided,
    right: Strided,
    depth: int,
    columns: tuple[int, int],
    lanes: Lanes,
    panel: np.ndarray,
    out: np.ndarray,
) -> None:
    (inputs, down, across), (weights, right_down, right_across) = left, right
    last, width, span = len(out) - 1, out.shape[1], width_of(lanes)
    for start in range(columns[0], columns[1], span):
        column = start if start + span <= width else width - span
        source, stride = address(weights, column * right_across, span), right_down
        if len(panel):  # side by side, the panel's rows do not evict each other from the cache
            for k in range(depth):
                if right_across == 1:
                    store(panel, k * span, load(weights, k * right_down + column, lanes))
                else:
                    for at in range(span):
                        panel[uint64(k * span + at)] = weights[
                            uint64((column + at) * right_across + k)
                        ]
            source, stride = address(panel, 0, depth * span), span
        for a in range(0, len(out), 6):  # past the end, the last row repeats
            b = a + (a < last)
            c = b + (b < last)
            d = c + (c < last)
            e = d + (d < last)
            f = e + (e < last)
            sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = zeros(lanes)
            for k in range(depth):
                row, at = load(source, k * stride, lanes), k * across
                prefetch(inputs, f * down + at + 12 * across)  # for a transposed factor
                sum_a += inputs[uint64(a * down + at)] * row
                sum_b += inputs[uint64(b * down + at)] * row
                sum_c += inputs[uint64(c * down + at)] * row
                sum_d += inputs[uint64(d * down + at)] * row
                sum_e += inputs[uint64(e * down + at)] * row
                sum_f += inputs[uint64(f * down + at)] * row
            store(out, a * width + column, sum_a)
            store(out, b * width + column, sum_b)
            store(out, c * width + column, sum_c)
            store(out, d * width + column, sum_d)
            store(out, e * width + column, sum_e)
            store(out, f * width + column, sum_f)


def _strided(matrix: np.ndarray) -> Strided:
    if matrix.flags.c_contiguous:
        return read_only(matrix).reshape(-1), matrix.shape[1], 1
    return read_only(matrix.T).reshape(-1), 1, len(matrix)


def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Fill and return `out = left @ right`. Either factor may be a transposed view."""
    depth, width = right.shape
    if width < PANEL:  # only the gradient of a tiny input is this narrow
        return np.matmul(left, right, out=out)
    packs = len(left) > 24 or not right.flags.c_contiguous
    panel = aligned_empty(depth * _SPANS[0]) if packs else _NO_PANEL
    factors, start = (_strided(left), _strided(right)), 0
    for span in _SPANS:
        end = width if span == PANEL else width - width % span
        if end > start:
            _multiply(*factors, depth, (start, end), lanes_for(span), panel, out)
        start = end
    return out
