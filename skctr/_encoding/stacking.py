"""Put encoded rows together: blocks one below another, and fields side by side."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .._kernels.rows import Rows, join
from .._support.threads import ThreadPool

_SPARE_ROOM = 1.25  # times the expected entries. Pages that are never written cost no memory


def side_by_side(parts: list[Rows]) -> Rows:
    """Return `join(parts)`. With one row, that is only a matter of chaining the arrays."""
    if parts[0].n_rows != 1:
        return join(parts)
    features = np.concatenate([part.features for part in parts])
    values = None
    if any(part.values is not None for part in parts):
        values = np.concatenate([part.full_values for part in parts])
    return Rows(np.array([0, len(features)]), features, values, parts[-1].fields)


def stack_blocks(tasks: Sequence[Callable[[], Rows]], n_rows: int, threads: ThreadPool) -> Rows:
    """Stack the rows that the tasks return, holding only a few blocks besides the result."""
    offsets = np.zeros(n_rows + 1, np.int64)
    features = np.zeros(0, np.uint32)
    values = None
    n_done = 0
    for start in range(0, len(tasks), threads.size):
        blocks = threads.run(tasks[start : start + threads.size])
        n_written = offsets[n_done]
        places = []
        for block in blocks:
            end = n_done + block.n_rows
            offsets[n_done + 1 : end + 1] = offsets[n_done] + block.offsets[1:]
            places.append(slice(offsets[n_done], offsets[end]))
            n_done = end
        size = offsets[n_done]
        if size > len(features):
            if n_done < n_rows:
                size = int(size * (n_rows / n_done) * _SPARE_ROOM)
            features = _resized(features, n_written, size)
            values = None if values is None else _resized(values, n_written, size)
        if values is None and any(block.values is not None for block in blocks):
            values = _resized(np.ones(n_written, np.float32), n_written, len(features))
        threads.map(partial(_write, features, values), zip(blocks, places, strict=True))
    used = slice(offsets[-1])
    return Rows(offsets, features[used], None if values is None else values[used], block.fields)


def _write(features: np.ndarray, values: np.ndarray | None, placed: tuple[Rows, slice]) -> None:
    block, place = placed
    features[place] = block.features
    if values is not None:
        values[place] = 1 if block.values is None else block.values


def _resized(array: np.ndarray, n_kept: int, size: int) -> np.ndarray:
    grown = np.empty(size, array.dtype)
    grown[:n_kept] = array[:n_kept]
    return grown
