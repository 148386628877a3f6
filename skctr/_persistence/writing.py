"""Write a file whole or not at all."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

_DESCRIPTORS = Path("/proc/self/fd")


def replacing(path: str | os.PathLike[str]) -> AbstractContextManager[IO[bytes]]:
    """Open a file whose contents reach `path` only if the block ends without an error."""
    target = Path(path)
    if target.exists() and not target.is_file():
        return _sending_to(target)
    return _replacing_file(target.resolve())


@contextmanager
def _sending_to(target: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file, and copy it to a pipe or a device, in which a zip could not seek."""
    with target.open("wb") as stream, tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        shutil.copyfileobj(file, stream)


@contextmanager
def _replacing_file(target: Path) -> Iterator[IO[bytes]]:
    """Yield a new file, which takes the place of `target` once it is complete and on disk.

    On Linux the file has no name until then, so a killed process leaves nothing behind. Elsewhere
    it leaves a draft in plain sight, named after `target`.
    """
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
