"""Hash the rows of a sparse matrix."""

import numpy as np
from numpy import uint64

from .jit import exact_kernel
from .keys import mix


@exact_kernel
def hash_rows(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, digests: np.ndarray
) -> None:
    for row in range(len(digests)):
        digest = uint64(0)
        for entry in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            bits = np.float64(values[entry]).view(np.uint64)
            digest += mix(bits ^ (uint64(columns[entry]) * uint64(0x9E3779B97F4A7C15)))
        digests[row] = digest
