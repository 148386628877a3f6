"""For crosses: one feature for each field, and what each pair of fields explains."""

import numpy as np
from numpy import uint64

from .jit import kernel
from .keys import mix
from .rows import Rows, entries, value


@kernel
def pick_strongest(rows: Rows, sizes: np.ndarray, codes: np.ndarray) -> None:
    """Fill `codes[field, row]` with the field's last feature of the largest value."""
    for row in range(codes.shape[1]):
        for field in range(len(sizes)):
            sizes[field] = 0
        for entry in entries(rows, row):
            feature, size = rows.features[entry], abs(value(rows, entry))
            field = rows.fields[feature]
            if field < len(sizes) and size >= sizes[field]:  # a forged file can lead to a cross
                sizes[field], codes[field, row] = size, feature


@kernel
def pair_gains(
    codes: np.ndarray, residuals: np.ndarray, cells: np.ndarray, gains: np.ndarray
) -> None:
    """Fill `gains[i, j]`, for j < i, with the squared error saved by a running mean of each cell.

    Each row is predicted from the rows before it, so a pair gains nothing by memorising.
    `codes` is (n_fields, n_rows) and `cells` is scratch of shape (a power of two, 2).
    """
    mask = uint64(len(cells) - 1)
    for first in range(len(codes)):
        for second in range(first):
            for slot in range(len(cells)):
                cells[slot, 0], cells[slot, 1] = 0, 20  # an empty cell is held near zero
            gain = np.float32(0)
            for row in range(len(residuals)):
                cell = (
                    mix(uint64(codes[first, row]) << uint64(32) | uint64(codes[second, row])) & mask
                )
                guess = cells[cell, 0] / cells[cell, 1]
                gain += guess * (np.float32(2) * residuals[row] - guess)
                cells[cell, 0] += residuals[row]
                cells[cell, 1] += np.float32(1)
            gains[first, second] = gain
