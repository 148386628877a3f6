"""Refuse work that cannot fit in memory, before it starts."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

ALWAYS_FITS = 2**24  # bytes; asking the system would take longer than such work does


def check_memory(n_bytes: float, advice: str, subject: str = "Training") -> None:
    if n_bytes <= ALWAYS_FITS:
        return
    limit = memory_limit()
    if n_bytes > limit:
        raise ValueError(
            f"{subject} would need {n_bytes / 1e9:,.1f} GB, and {limit / 1e9:,.1f} GB is all "
            f"there is. {advice}"
        )


def memory_limit(root: Path = Path("/")) -> float:
    """Return the bytes that the machine, the container and `ulimit -v` allow this process."""
    if not hasattr(os, "sysconf"):  # Windows
        return math.inf
    import resource

    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    limits = [physical] if address_space == resource.RLIM_INFINITY else [physical, address_space]
    for file in _cgroup_limit_files(root):
        with suppress(OSError, ValueError):  # a group without a limit has no file, or says "max"
            limits.append(int(file.read_text()))
    return min(limits)


def _cgroup_limit_files(root: Path) -> Iterator[Path]:
    """Yield the limit file of this process's control group, and those of the groups above it.

    See cgroups(7). A container may have its own group mounted at the top.
    """
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:  # version 2
                yield root / "sys/fs/cgroup" / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / folder / "memory.limit_in_bytes"
