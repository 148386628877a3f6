"""Letter n-grams of words, as keys."""

import numpy as np
from numpy import uint64

from ..jit import exact_kernel
from .keys import mix

# Symbols are code points, apart from these. `UNSPACED` is set on letters of scripts without spaces.
END_OF_TEXT, SPACE, BOUNDARY = range(3)
UNSPACED = 1 << 30


@exact_kernel
def hash_ngrams(
    symbols: np.ndarray, shortest: int, longest: int, offsets: np.ndarray, digests: np.ndarray
) -> None:
    """Hash the n-grams of `#word#` for each word, and the letters and pairs of unspaced text.

    Each text ends with `END_OF_TEXT`. `digests` needs `longest - shortest + 2` items a symbol.
    """
    count = n_texts = start = 0
    for end in range(len(symbols)):
        symbol = symbols[end]
        if BOUNDARY < symbol < UNSPACED:
            continue
        length = end - start + 2  # with the two boundaries
        for size in range(shortest, longest + 1):
            if end == start or (size > length and size > shortest):
                break
            taken = size if size < length else length  # a short word counts whole
            for first in range(start - 1, end + 2 - taken):
                digest = uint64(0)
                for at in range(first, first + taken):
                    letter = symbols[uint64(at)] if start <= at < end else BOUNDARY
                    digest = digest * uint64(0x9E3779B97F4A7C15) + uint64(letter)
                digests[count] = mix(digest)
                count += 1
        start = end + 1
        if symbol >= UNSPACED:
            digests[count] = mix(uint64(symbol))
            count += 1
            if symbols[end + 1] >= UNSPACED:
                digests[count] = mix(uint64(symbol) << uint64(32) | uint64(symbols[end + 1]))
                count += 1
        elif symbol == END_OF_TEXT:
            n_texts += 1
            offsets[n_texts] = count
