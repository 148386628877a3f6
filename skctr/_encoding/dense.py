"""Encode a table: one field a column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._kernels.assembly import Plan, assemble
from .._kernels.keys import NOT_FOUND, distinct
from .._kernels.rows import Rows, join, owners_of, take
from .cells import Cells, is_number
from .columns import Field, field_cells, settle
from .table import Table
from .vocabulary import Census, Coded, Vocabulary, take_census
from .words import count_columns, ngram_digests

_BLOCK_CELLS = 2**19  # cells read at a time, so that the keys stay in cache


def _ngrams(cells: Cells) -> tuple[Cells, np.ndarray]:
    """Return the n-grams of the distinct texts, and each row's text."""
    if cells.offsets is not None:
        raise TypeError("A text column cannot hold lists.")
    codes, examples = distinct(cells.keys)
    present = ~np.isnan(cells.keys[examples])
    texts = np.full(len(examples), "", object)
    texts[present] = cells.texts(examples[present])
    offsets, digests = ngram_digests(texts.tolist())
    return Cells("text", (digests >> 12).astype(float), lambda _: [], offsets), codes


def _with_missing(cells: Cells) -> Cells:
    """Put a missing value in each empty list."""
    assert cells.offsets is not None
    empty = np.diff(cells.offsets) == 0
    if not empty.any():
        return cells
    at = cells.offsets[:-1][empty]
    origins = np.insert(np.arange(len(cells.keys)), at, 0)
    return Cells(
        cells.family,
        np.insert(cells.keys, at, np.nan),
        lambda positions: cells.texts(origins[positions]),
        cells.offsets + np.concatenate([[0], np.cumsum(empty)]),
        None if cells.weights is None else np.insert(cells.weights, at, np.nan),
    )


@dataclass
class DenseLayout:
    fields: list[Field]
    n_buckets: int | None
    n_rows: float = 0.0
    n_texts: float = 0.0  # for inverse document frequencies

    def censuses(
        self, table: Table, min_count: int, coded: dict[int, Coded] | None = None
    ) -> Iterator[Census]:
        texts: dict[int, list[Cells]] = {}
        for index, field in enumerate(self.fields):
            cells = field_cells(field, table, self.n_buckets)
            settle(field, cells)
            if field.kind == "text":
                ngrams, _ = _ngrams(cells)
                assert ngrams.offsets is not None
                self.n_texts += len(ngrams.offsets) - 1
                texts.setdefault(field.group, []).append(ngrams)
            elif field.kind == "one-hot":
                yield take_census(field.group, index, cells, 1)
            elif cells.offsets is not None:
                yield take_census(field.group, index, _with_missing(cells), min_count)
            elif field.kind in ("bins", "raw"):
                others = np.flatnonzero(~is_number(cells.keys))
                yield take_census(field.group, index, cells.take(others), min_count)
            else:
                yield take_census(
                    field.group, index, cells, min_count, coded if field.kind == "ids" else None
                )
        self.n_rows += table.n_rows
        for group, parts in texts.items():
            keys = np.concatenate([part.keys for part in parts])
            yield take_census(group, group, replace(parts[0], keys=keys), 1)

    def encode(
        self,
        table: Table,
        vocabulary: Vocabulary,
        chosen: list[Field],
        coded: dict[int, Coded] | None = None,
    ) -> Rows:
        """Encode the chosen fields, a block of rows at a time. `coded` is from `censuses`."""
        known = {
            group: Coded(vocabulary.find(group, levels), codes)
            for group, (levels, codes) in (coded or {}).items()
        }
        step = max(_BLOCK_CELLS // len(chosen), 4096)
        if table.n_rows <= step:
            return self._encode_block(table, vocabulary, chosen, known)
        offsets, features, values = (
            np.zeros(table.n_rows + 1, np.int64),
            np.zeros(0, np.uint32),
            None,
        )
        for start in range(0, table.n_rows, step):
            span = slice(start, start + step)
            own = {group: Coded(found, codes[span]) for group, (found, codes) in known.items()}
            block = self._encode_block(table[span], vocabulary, chosen, own)
            first, done = offsets[start], start + block.n_rows
            offsets[start + 1 : done + 1] = first + block.offsets[1:]
            last = offsets[done]
            if last > len(features):  # pages that are never written cost no memory
                room = int(last * table.n_rows / done * (1.25 if done < table.n_rows else 1))
                features = _resized(features, first, room)
                values = None if values is None else _resized(values, first, room)
            if values is None and block.values is not None:
                values = _resized(np.ones(first, np.float32), first, len(features))
            features[first:last] = block.features
            if values is not None:
                values[first:last] = block.full_values
        size = offsets[-1]
        return Rows(
            offsets, features[:size], values if values is None else values[:size], vocabulary.fields
        )

    def _encode_block(
        self, table: Table, vocabulary: Vocabulary, chosen: list[Field], known: dict[int, Coded]
    ) -> Rows:
        single: list[Field] = []
        several, parts = [], []
        keys = np.empty((len(chosen), table.n_rows))
        for field in chosen:
            if field.group not in known:
                cells = field_cells(field, table, self.n_buckets)
                if cells.offsets is not None or field.kind == "text":
                    several.append((field, cells))
                    continue
                keys[len(single)] = cells.keys
            single.append(field)
        if single:
            parts.append(encode_keys(single, keys[: len(single)], vocabulary, known))
        for field, cells in several:
            if field.kind == "text":
                parts.append(self._encode_text(field, cells, vocabulary))
            else:
                parts.append(_encode_lists(field, cells, vocabulary))
        return join(parts)

    def _encode_text(self, field: Field, cells: Cells, vocabulary: Vocabulary) -> Rows:
        """Return TF-IDF vectors of length 1. An unseen n-gram takes one of the spare features."""
        ngrams, codes = _ngrams(cells)
        assert ngrams.offsets is not None
        features = vocabulary.find(field.group, ngrams.keys)
        unseen = features == NOT_FOUND
        features[unseen] = (
            field.unknown + 1 + ngrams.keys[unseen].astype(np.int64) % field.n_reserved
        )
        counts = count_columns(ngrams.offsets, features, None, len(vocabulary))
        rarity = np.log1p(self.n_texts / (1 + vocabulary.counts[counts.indices]))
        values, owners = np.sqrt(counts.data) * rarity, owners_of(counts.indptr)
        values /= np.sqrt(np.bincount(owners, values**2))[owners]
        offsets, features = counts.indptr.astype(np.int64), counts.indices.astype(np.uint32)
        return take(Rows(offsets, features, values.astype(np.float32), vocabulary.fields), codes)


def _resized(array: np.ndarray, n_kept: int, size: int) -> np.ndarray:
    grown = np.empty(size, array.dtype)
    grown[:n_kept] = array[:n_kept]
    return grown


def encode_keys(
    fields: list[Field], keys: np.ndarray, vocabulary: Vocabulary, known: dict[int, Coded]
) -> Rows:
    """Encode single-valued fields from their keys, of shape (n_fields, n_rows).

    The groups in `known` need no keys: their levels are features already.
    """
    knots = [field.knots for field in fields]
    plan = Plan(
        np.array([field.unknown for field in fields], np.uint32),
        np.array([field.kind == "both" for field in fields]),
        np.array([field.scale if field.kind == "raw" else 0.0 for field in fields]),
        np.cumsum([0, *map(len, knots)]),
        np.concatenate(knots),
    )
    n_rows, n_quantities = keys.shape[1], np.count_nonzero(np.diff(plan.knot_offsets))
    room = n_rows * (len(fields) + 2 * n_quantities)
    offsets, features = np.zeros(n_rows + 1, np.int64), np.empty(room, np.uint32)
    values = np.ones(room if n_quantities else 0, np.float32)
    if known:
        found = np.empty(keys.shape, np.uint32)
        for field, own, out in zip(fields, keys, found, strict=True):
            out[:] = (
                np.take(*known[field.group])
                if field.group in known
                else vocabulary.find(field.group, own)
            )
    else:
        found = vocabulary.find([field.group for field in fields], keys)
    assemble(plan, keys, found, offsets, features, values)
    size = offsets[-1]
    return Rows(
        offsets, features[:size], values[:size] if n_quantities else None, vocabulary.fields
    )


def _encode_lists(field: Field, cells: Cells, vocabulary: Vocabulary) -> Rows:
    """Sum repeated items, and scale each list so that without weights it has length 1."""
    if field.kind != "one-hot":
        cells = _with_missing(cells)
    assert cells.offsets is not None
    features = vocabulary.find(field.group, cells.keys)
    features[features == NOT_FOUND] = field.unknown
    counts = sums = count_columns(cells.offsets, features, None, len(vocabulary))
    if cells.weights is not None:
        weights = np.nan_to_num(cells.weights * field.scale, nan=1.0)
        sums = count_columns(cells.offsets, features, weights, len(vocabulary))
    owners = owners_of(counts.indptr)
    values = (sums.data / np.sqrt(np.bincount(owners, counts.data**2))[owners]).astype(np.float32)
    offsets, features = counts.indptr.astype(np.int64), counts.indices.astype(np.uint32)
    return Rows(offsets, features, None if (values == 1).all() else values, vocabulary.fields)
