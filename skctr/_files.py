"""Write a file whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_DESCRIPTORS = Path("/proc/self/fd")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield a new file, which takes the place of `path` once it is complete and on disk.

    On Linux the file has no name until then, so a killed process leaves nothing behind. Elsewhere
    it leaves a draft in plain sight, named after `path`.
    """
    target = Path(path).resolve()
    draft = target.with_name(f"{target.name[:50]}.{uuid.uuid4().hex}.part")
    try:
        nameless = _nameless_file(target.parent)
        with nameless or draft.open("xb") as file:
            link = _DESCRIPTORS / str(file.fileno())
            if target.exists():
                shutil.copymode(target, link if nameless else draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:  # Python follows the link only if it is given some descriptor
                os.link(link, draft, src_dir_fd=file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _nameless_file(folder: Path) -> IO[bytes] | None:
    """Open a file that can be named later, if the file system has such files. See open(2)."""
    if hasattr(os, "O_TMPFILE") and _DESCRIPTORS.exists():
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None
