"""Let a worker reuse freed memory while a fit lasts.

Dask starts its workers with a low `MALLOC_TRIM_THRESHOLD_`. glibc then maps every array of over
128 KiB afresh, and the page faults take a third of a worker's time. See mallopt(3).
"""

import ctypes
import os
import platform
from typing import Any

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
# Without that variable, glibc's threshold for mapping rises from the first of these to the second.
_FIRST_MMAP_THRESHOLD = 2**17
_LAST_MMAP_THRESHOLD = 2**25


def _dask_threshold(worker: Any) -> int | None:
    """Return the threshold that Dask set, if it started this worker in a process under glibc."""
    stated = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not (worker.nanny and stated.isdigit() and platform.libc_ver()[0] == "glibc"):
        return None
    if "MALLOC_MMAP_THRESHOLD_" in os.environ:  # the user has tuned the allocator
        return None
    return int(stated)


def keep_freed_memory(dask_worker: Any) -> None:
    if _dask_threshold(dask_worker) is not None:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LAST_MMAP_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LAST_MMAP_THRESHOLD)


def return_freed_memory(dask_worker: Any) -> None:
    """Undo `keep_freed_memory`."""
    threshold = _dask_threshold(dask_worker)
    if threshold is not None:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _FIRST_MMAP_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, threshold)
        libc.malloc_trim(0)
