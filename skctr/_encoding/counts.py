"""How often each value occurs, in a form that can be added up over the parts of a data set."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.dtypes import StringDType

from .._input.cells import Cells, is_hashed
from .._kernels.encoding.keys import distinct

LONGEST_LABEL = 4096  # an ONNX graph matches ids by their whole text


class ValueCounts(NamedTuple):
    """The distinct values of one group in some rows."""

    group: int
    keys: np.ndarray
    counts: np.ndarray
    fields: np.ndarray
    labels: Callable[[np.ndarray], np.ndarray]  # spelling is slow, so it waits for admission
    min_count: int
    n_rare: float = 0.0  # the count of any values left out for being too rare
    codes: np.ndarray | None = None  # each cell's place in `keys`, to spare reading it again

    def spelled(self) -> "ValueCounts":
        """Return the counts without any hold on the cells, so that they can travel."""
        labels = self.labels(np.arange(len(self.keys)))
        return self._replace(labels=labels.__getitem__, codes=None)


class Counts(NamedTuple):
    values: list[ValueCounts]
    n_rows: float = 0.0
    n_texts: float = 0.0  # distinct texts, for inverse document frequencies


def no_labels(chosen: np.ndarray) -> np.ndarray:
    return np.zeros(len(chosen), StringDType())


def count_values(group: int, cells: Cells, min_count: int) -> ValueCounts:
    codes, examples = distinct(cells.keys)
    keys, texts, family = cells.keys[examples] + 0.0, cells.texts, cells.family
    unrounded = keys if cells.unrounded is None else cells.unrounded[examples]

    def labels(chosen: np.ndarray) -> np.ndarray:
        spelled, names = no_labels(chosen), is_hashed(keys[chosen])
        if family in ("boolean", "parts", "date"):
            names = ~np.isnan(keys[chosen])
        own = texts(examples[chosen[names]])
        too_long = max(map(len, own), default=0) > LONGEST_LABEL
        spelled[names] = [text[:LONGEST_LABEL] for text in own] if too_long else own
        if unrounded is not keys:  # show 12.99, and not 12.989999771118164
            given = unrounded[chosen]
            changed = np.abs(given - keys[chosen]) > 0
            spelled[changed] = list(map(repr, given[changed].tolist()))
        return spelled

    repeats = None
    if cells.picks is not None and cells.offsets is not None:
        lengths = np.diff(cells.offsets)
        repeats = np.repeat(np.bincount(cells.picks, minlength=len(lengths)), lengths)
    counts, fields = np.bincount(codes, repeats).astype(float), np.full(len(keys), group, np.uint32)
    narrow = codes.astype(np.min_scalar_type(len(keys))) if cells.offsets is None else None
    return ValueCounts(group, keys, counts, fields, labels, min_count, codes=narrow)


def merge_values(parts: list[ValueCounts], drop_rare: bool = False) -> ValueCounts:
    """Add up the counts of one group."""
    columns = (
        (own.keys, own.counts, own.fields, own.labels(np.arange(len(own.keys)))) for own in parts
    )
    keys, counts, fields, labels = map(np.concatenate, zip(*columns, strict=True))
    codes, examples = distinct(keys)
    counts, group, min_count = np.bincount(codes, counts), parts[0].group, parts[0].min_count
    kept = counts >= min_count * drop_rare
    examples, n_rare = examples[kept], float(counts[~kept].sum())
    spell = labels[examples].__getitem__
    return ValueCounts(
        group, keys[examples], counts[kept], fields[examples], spell, min_count, n_rare
    )


def merge_counts(parts: list[Counts], last: bool) -> Counts:
    """Add up counts. The last merge keeps only the total of the rare values."""
    by_group = zip(*(part.values for part in parts), strict=True)
    merged = [merge_values(list(own), drop_rare=last) for own in by_group]
    return Counts(merged, sum(p.n_rows for p in parts), sum(p.n_texts for p in parts))
