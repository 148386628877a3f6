"""For crosses: one feature for each field."""

import numpy as np

from ..jit import kernel
from ..rows import Rows, entries, value


@kernel
def pick_strongest(rows: Rows, sizes: np.ndarray, codes: np.ndarray) -> None:
    """Fill `codes[field, row]` with the field's last feature of the largest value."""
    for row in range(codes.shape[1]):
        for field in range(len(sizes)):
            sizes[field] = 0
        for entry in entries(rows, row):
            feature = rows.features[entry]
            size = abs(value(rows, entry))
            field = rows.fields[feature]
            if field < len(sizes) and size >= sizes[field]:  # a forged file can lead to a cross
                sizes[field] = size
                codes[field, row] = feature
