"""The container: an uncompressed zip of one JSON text and of arrays that can be mapped."""

import json
import math
import os
import struct
import zipfile
from typing import IO, Any

import numpy as np
from numpy.dtypes import StringDType
from numpy.lib import format as npy

from .._kernels.vectors import aligned_zeros
from .._support.validation import require

DTYPE_KINDS = "biufUSMm"
_DOCUMENT = "model.json"
_ALIGNMENT = 64  # bytes, at which every array starts
_PADDING_TAG = 0xD935  # of the zip "extra field" that fills the gap before an array
_ZIP64_BYTES = 20
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of a member's name and extra field
_BLOCK = 2**20  # bytes
_SMALLEST_MAPPED = 2**16  # bytes


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def member_name(number: int, array: np.ndarray) -> str:
    return f"{number}.{'json' if array.dtype.kind == 'T' else 'npy'}"


def write_archive(file: IO[bytes], document: Any, arrays: dict[str, np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(name)
            used = file.tell() + _LOCAL_HEADER.size + len(name) + 4 + _ZIP64_BYTES
            gap = -used % _ALIGNMENT
            member.extra = struct.pack("<HH", _PADDING_TAG, gap) + bytes(gap)
            with archive.open(member, "w", force_zip64=True) as target:
                if array.dtype.kind == "T":
                    target.write(_json(array.tolist()))
                else:
                    npy.write_array(target, array, version=(1, 0), allow_pickle=False)
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), _json(document))


class ArchiveReader:
    """Hands out each member once, so that a file cannot ask for more memory than its size."""

    def __init__(self, archive: zipfile.ZipFile, file: IO[bytes], mmap: bool) -> None:
        self.archive = archive
        self.file = file
        self.mmap = mmap
        members = archive.infolist()
        n_bytes = os.fstat(file.fileno()).st_size
        for member in members:
            require(member.compress_type == zipfile.ZIP_STORED, "compression")
            require(member.compress_size == member.file_size, "sizes")
        require(sum(member.file_size for member in members) <= n_bytes, "sizes")
        # Real files use up to a quarter of this: LR has a row of no factors for each weight.
        self._empty_cells_left = n_bytes
        self._unread = {member.filename: member for member in members}

    def document(self) -> Any:
        return json.loads(self.archive.read(self._unread.pop(_DOCUMENT)))

    def _count_empty(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        """Limit the arrays that take no room in the file. A loop over (N, 0) still has N turns."""
        n_cells = math.prod(max(length, 1) for length in shape)
        n_words = max(dtype.itemsize // 4, 1)  # a text's type can be of any width
        self._empty_cells_left -= n_cells * n_words
        require(self._empty_cells_left >= 0, "shape of an empty array")

    def array(self, name: str) -> np.ndarray:
        member = self._unread.pop(name)
        if name.endswith(".json"):
            return np.array(json.loads(self.archive.read(member)), StringDType())
        with self.archive.open(member) as source:
            require(npy.read_magic(source) == (1, 0), "array header")
            shape, fortran, dtype = npy.read_array_header_1_0(source)
            start = source.tell()
            size = math.prod(shape) * dtype.itemsize
            require(dtype.kind in DTYPE_KINDS and not fortran, "array header")
            require(start + size == member.file_size, "array header")
            if size == 0:
                self._count_empty(shape, dtype)
            mapped = self.mmap and dtype == np.float32 and size >= _SMALLEST_MAPPED
            room = aligned_zeros(1 if mapped else size // 4 + 1).view(np.uint8)
            for at in range(0, size, _BLOCK):  # reading to the end also verifies the checksum
                block = source.read(_BLOCK)
                if not mapped:
                    room[at : at + len(block)] = np.frombuffer(block, np.uint8)
        if not mapped:
            return room[:size].view(dtype).reshape(shape)
        self.file.seek(member.header_offset)
        start += sum(_LOCAL_HEADER.unpack(self.file.read(_LOCAL_HEADER.size)))
        start += member.header_offset + _LOCAL_HEADER.size
        # Copy-on-write: processes share the pages, and further training leaves the file alone.
        return np.asarray(np.memmap(self.file, dtype, "c", start, shape))
