"""Hash rows, and pair the rows that share a hash."""

import numpy as np
from numpy import uint64

from ..jit import exact_kernel
from .keys import bits_of, mix


@exact_kernel
def hash_rows(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, digests: np.ndarray
) -> None:
    """Hash the rows of a sparse matrix."""
    for row in range(len(digests)):
        digest = uint64(0)
        for entry in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            bits = bits_of(np.float64(values[entry]))
            digest += mix(bits ^ (uint64(columns[entry]) * uint64(0x9E3779B97F4A7C15)))
        digests[row] = digest


@exact_kernel
def add_scrambled(parts: np.ndarray, salt: int, digests: np.ndarray) -> None:
    """Add a hash of each part to its digest. Each salt gives another hash."""
    offset = mix(uint64(salt + 1))
    for row in range(len(digests)):
        digests[row] += mix(parts[row] + offset)


@exact_kernel
def pair_up(codes: np.ndarray, latest: np.ndarray, pairs: np.ndarray) -> int:
    """Pair each row with the last one before it that has its code, and return how many pairs.

    `pairs` (2, n_rows) gets their positions. `latest` is scratch, and starts as -1 for each code.
    """
    n_pairs = 0
    for row in range(len(codes)):
        earlier = latest[codes[row]]
        latest[codes[row]] = row
        pairs[0, n_pairs] = earlier
        pairs[1, n_pairs] = row
        n_pairs += 1 if earlier >= 0 else 0
    return n_pairs
