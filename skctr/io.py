"""Read and write the text formats of libffm, libsvm and libFM."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from ._input.matrix import as_matrix, stated_fields
from ._kernels.encoding.parsing import NEWLINE, NO_QUERY, note_fields, parse_lines
from ._persistence.writing import replacing

__all__ = ["dump_libffm", "iter_libffm", "load_libffm"]

LONGEST_LINE = 2**26  # bytes
LARGEST_INDEX = 2**53
_BLOCK = 2**20
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

FilePath = str | os.PathLike[str]
Loaded = tuple[Any, ...]  # X, y, fields and perhaps qid


class _Lines(NamedTuple):
    labels: np.ndarray  # NaN in a file without labels
    queries: np.ndarray
    lengths: np.ndarray
    fields: np.ndarray  # empty for libsvm
    features: np.ndarray
    values: np.ndarray

    def split(self, n_rows: int) -> tuple["_Lines", "_Lines"]:
        cuts = [n_rows] * 3 + [self.lengths[:n_rows].sum()] * 3
        pairs = list(zip(self, cuts, strict=True))
        return _Lines(*(a[:cut] for a, cut in pairs)), _Lines(*(a[cut:] for a, cut in pairs))


def _joined(parts: list[_Lines]) -> _Lines:
    return _Lines(*map(np.concatenate, zip(*parts, strict=True)))


def _blocks(path: FilePath) -> Iterator[bytes]:
    """Yield whole lines, about a megabyte at a time."""
    with _OPENERS.get(Path(path).suffix.lower(), open)(path, "rb") as file:
        try:
            block = file.read(_BLOCK).removeprefix(codecs.BOM_UTF8)
            while block:
                yield block + file.readline(LONGEST_LINE)
                block = file.read(_BLOCK)
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            raise ValueError(f"{path} cannot be unpacked: {error}") from error


def _narrowed(indices: np.ndarray) -> np.ndarray:
    """Return a small copy, since touching fresh memory is a large part of reading a file."""
    largest = indices.max(initial=0)
    return indices.astype(np.uint8 if largest < 2**8 else np.int32 if largest < 2**31 else np.int64)


def _scratch(n_bytes: int) -> tuple[np.ndarray, ...]:
    """Return room for what `parse_lines` can find in so many bytes. Few of its pages are used."""
    n_rows = n_bytes // len("1\n") + 1
    n_entries = n_bytes // len("1:1 ")
    by_row = np.empty(n_rows), np.empty(n_rows, np.int64), np.zeros(n_rows + 1, np.int64)
    return *by_row, *np.empty((2, n_entries), np.int64), np.empty(n_entries, np.float32)


def _parse(path: FilePath) -> Iterator[_Lines]:
    line = 1
    n_parts = 0  # of an entry: 2 for libsvm and 3 for libffm, once one has been read
    has_labels = None
    room = 0
    for block in _blocks(path):
        if len(block) >= _BLOCK + LONGEST_LINE - 3 and not block.endswith(b"\n"):
            line += block.count(b"\n")
            raise ValueError(
                f"{path}, line {line}: longer than the limit of {LONGEST_LINE:,} bytes."
            )
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not block.endswith(b"\n"):
            block += b"\n"
        if has_labels is None:
            first_token = re.search(rb"^[^\S\n]*([^\s#]+)", block, re.M)
            has_labels = b":" not in first_token[1] if first_token else None
        text = np.frombuffer(block, np.uint8)
        if len(block) > room:  # the arrays serve block after block, and so stay in cache
            room = 2 * len(block)
            scratch = _scratch(room)
        n_rows, size, n_parts, bad = parse_lines(text, n_parts, bool(has_labels), *scratch)
        labels, queries, offsets, fields, features, values = scratch
        if bad >= 0:
            line += block.count(b"\n", 0, bad)
            token = block[bad : bad + 40].split()[0]
            raise ValueError(
                f"{path}, line {line}: cannot read {repr(token)[1:]}. Expected UTF-8 lines "
                "that all have a label or all have none, and then feature:value entries, or "
                "field:feature:value ones throughout."
            )
        line += int(np.count_nonzero(text == NEWLINE))
        fields = fields[: size if n_parts == 3 else 0]
        features = features[:size]
        values = values[:size]
        ones = np.broadcast_to(np.float32(1), size)  # which takes no memory
        values = ones if (values == 1).all() else values.copy()
        lengths = np.diff(offsets[: n_rows + 1])
        entries = _narrowed(fields), _narrowed(features), values
        yield _Lines(labels[:n_rows].copy(), queries[:n_rows].copy(), lengths, *entries)


def _matrix(lines: _Lines, width: int) -> sparse.csr_matrix:
    offsets = np.append(0, np.cumsum(lines.lengths))
    features = lines.features
    values = lines.values
    if features.max(initial=0) >= width:
        kept = features < width
        offsets = np.append(0, np.cumsum(kept))[offsets]
        features = features[kept]
        values = values[kept]
    X = sparse.csr_matrix((values, features, offsets), (len(lines.labels), width))
    X.sum_duplicates()
    return X


def _loaded(lines: _Lines, width: int, query_id: bool) -> Loaded:
    if query_id and (lines.queries == NO_QUERY).any():
        raise ValueError(
            "query_id=True needs a qid: on every line. For a separate file of group sizes, use "
            "qid = numpy.repeat(numpy.arange(len(sizes)), sizes)."
        )
    if not 0 < width <= LARGEST_INDEX:
        raise ValueError(
            f"Feature indices must stay below {LARGEST_INDEX:,}, and n_features above 0."
        )
    fields: Any = None
    owners = lines.fields
    n_columns = max(width, int(lines.features.max(initial=0)) + 1)
    if len(owners) and n_columns <= max(2**24, 4 * len(owners)):
        fields = np.full(n_columns, owners[0])
        note_fields(lines.features, owners, fields)
        fields = fields[:width].astype(np.int64)
    elif len(owners):
        columns, first = np.unique(lines.features, return_index=True)
        fields = dict(zip(columns.tolist(), lines.fields[first].tolist(), strict=True))
    y = None if np.isnan(lines.labels[0]) else lines.labels
    X = _matrix(lines, width)
    return (X, y, fields, lines.queries) if query_id else (X, y, fields)


def _from_zero(path: FilePath, zero_based: bool) -> Iterator[_Lines]:
    for lines in _parse(path):
        if not zero_based and not lines.features.all():
            raise ValueError(f"{path} has a feature 0, so it cannot be read with zero_based=False.")
        yield lines if zero_based else lines._replace(features=lines.features - 1)


def load_libffm(
    path: FilePath,
    *,
    n_features: int | None = None,
    zero_based: bool = True,
    query_id: bool = False,
) -> Loaded:
    """Read a libffm, libsvm or libFM file, which may end in .gz, .bz2 or .xz.

    Repeats of a feature in a row are summed, and comments are skipped.

    Parameters
    ----------
    path : str or path
    n_features : int, default=None
        The width of `X`. For a test file, pass that of the training matrix: features past it, which
        the model has never seen, are left out.
    zero_based : bool, default=True
        Feature `j` becomes column `j`. If false, it becomes column `j - 1`.
    query_id : bool, default=False
        Also return each line's `qid:`.

    Returns
    -------
    X : scipy.sparse.csr_matrix of float32
    y : ndarray of float64 or None
        None for a file without labels.
    fields : ndarray, dict or None
        `fields[j]` is the field of column `j`, ready for an estimator's `fields=`. It is a dict of
        the features seen where their indices are spread too thinly for an array, and None for a
        file without fields.
    qid : ndarray of int64
        Only with `query_id`. It is ready for a ranker's `qid=`.
    """
    parts = list(_from_zero(path, zero_based))
    if not sum(len(part.labels) for part in parts):
        raise ValueError(f"{path} has no rows.")
    lines = _joined(parts)
    del parts
    width = int(lines.features.max(initial=0)) + 1 if n_features is None else n_features
    return _loaded(lines, width, query_id)


def iter_libffm(
    path: FilePath,
    chunk_size: int = 100_000,
    *,
    n_features: int = LARGEST_INDEX,
    zero_based: bool = True,
    query_id: bool = False,
) -> Iterator[Loaded]:
    """Read a file like `load_libffm`, but yield its results for `chunk_size` rows at a time.

    Every chunk has `n_features` columns. The default covers any index, and costs the estimators
    nothing, as they keep only the features that occur. `fields` covers the chunk's own features.
    """
    if chunk_size < 1:
        raise ValueError(f"chunk_size must be at least 1; got {chunk_size}.")
    parts = []
    n_rows = 0
    for part in _from_zero(path, zero_based):
        parts.append(part)
        n_rows += len(part.labels)
        if n_rows >= chunk_size:
            rest = _joined(parts)
            while len(rest.labels) >= chunk_size:
                chunk, rest = rest.split(chunk_size)
                yield _loaded(chunk, n_features, query_id)
            parts = [rest]
            n_rows = len(rest.labels)
    if n_rows:
        yield _loaded(_joined(parts), n_features, query_id)


def _plain(number: Any) -> str:
    return str(number).removesuffix(".0")


def _write_lines(file: IO[bytes], X: Any, heads: list[str], fields: Any, first: int) -> None:
    """Spell each distinct column and value once, and then only join the pieces."""
    columns, column_codes = np.unique(X.indices, return_inverse=True)
    values, value_codes = np.unique(X.data, return_inverse=True)
    if fields is None:
        starts = [f" {column + first}:" for column in columns.tolist()]
    else:
        pairs = zip(
            stated_fields(fields, columns, X.shape[1]).tolist(), columns.tolist(), strict=True
        )
        starts = [f" {field}:{column + first}:" for field, column in pairs]
    pieces = np.empty((X.nnz, 2), object)
    pieces[:, 0] = np.array(starts, object)[column_codes]
    pieces[:, 1] = np.array(list(map(_plain, values)), object)[value_codes]
    flat = pieces.ravel().tolist()
    ends = (2 * X.indptr.astype(np.int64)).tolist()
    rows = zip(heads, ends, ends[1:], strict=False)
    file.write(
        "".join(f"{label}{''.join(flat[start:end])}\n" for label, start, end in rows).encode()
    )


def dump_libffm(
    X: Any,
    y: Any,
    path: FilePath,
    fields: Mapping[int, int] | Any = None,
    *,
    zero_based: bool = True,
    qid: Any = None,
) -> None:
    """Write a matrix as a libffm file, or without `fields` as a libsvm one.

    For a raw frame, pass `encoder.transform(frame)` and `encoder.fields_`. A name that ends in .gz,
    .bz2 or .xz is compressed. If writing fails, an older file of that name stays as it was.

    Parameters
    ----------
    X : array or sparse matrix
    y : array-like
    path : str or path
    fields : array-like or dict, default=None
        The field of each column.
    zero_based : bool, default=True
        If false, features are numbered from 1, as liblinear, libsvm and SVMrank require. Read such
        a file back with `zero_based=False`.
    qid : array-like of int, default=None
        Each row's query, written as `qid:`.
    """
    X = check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32])
    X = as_matrix(sparse.csr_matrix(X))
    y = check_array(y, ensure_2d=False, dtype=float, input_name="y")
    check_consistent_length(X, y, qid)
    if y.ndim != 1:
        raise ValueError("y must have one label a row.")
    if qid is not None:
        qid = column_or_1d(qid)
        if qid.dtype.kind not in "iu" or qid.min() < 0:
            raise ValueError("qid must hold integers that are not negative.")
    compress = _OPENERS.get(Path(path).suffix.lower(), lambda file, mode: nullcontext(file))
    with replacing(path) as raw, compress(raw, "wb") as file:
        for start in range(0, len(y), 50_000):
            part = slice(start, start + 50_000)
            heads = list(map(_plain, y[part].tolist()))
            if qid is not None:
                heads = list(map("{} qid:{}".format, heads, qid[part].tolist()))
            _write_lines(file, X[part], heads, fields, first=0 if zero_based else 1)
