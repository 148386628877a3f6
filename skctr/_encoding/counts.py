"""How often each value occurs, in a form that can be added up over the parts of a data set."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.dtypes import StringDType

from .._input.keys import KeyedCells, is_hashed
from .._kernels.encoding.keys import distinct

LONGEST_LABEL = 4096  # an ONNX graph matches ids by their whole text


class ValueCounts(NamedTuple):
    """The distinct values of one group in some rows."""

    group: int
    keys: np.ndarray
    counts: np.ndarray
    fields: np.ndarray
    labels: Callable[[np.ndarray], np.ndarray]  # builds them only for the values that are kept
    min_count: int
    n_rare: float = 0.0  # the count of any values left out for being too rare
    codes: np.ndarray | None = None  # each cell's place in `keys`, to spare reading it again

    def as_group(self, group: int) -> "ValueCounts":
        return self._replace(group=group, fields=np.full(len(self.keys), group, np.uint32))

    def picklable(self) -> "ValueCounts":
        """Return a copy that does not refer to the cells."""
        labels = self.labels(np.arange(len(self.keys)))
        return self._replace(labels=labels.__getitem__, codes=None)


class Counts(NamedTuple):
    values: list[ValueCounts]
    n_rows: float = 0.0
    n_texts: float = 0.0  # distinct texts, for inverse document frequencies
    layout: Any = None  # the fields as they suit these rows, if they may have changed
    columns: dict[Any, Any] | None = None  # as they were read, to spare reading them again

    def picklable(self) -> "Counts":
        """Return only the counts, as they are sent between processes."""
        return Counts([values.picklable() for values in self.values], self.n_rows, self.n_texts)


def no_labels(chosen: np.ndarray) -> np.ndarray:
    return np.zeros(len(chosen), StringDType())


def count_values(group: int, cells: KeyedCells, min_count: int) -> ValueCounts:
    codes, examples = cells.distinct()
    keys = cells.keys[examples] + 0.0  # which turns -0.0 into 0.0
    unrounded = keys if cells.unrounded is None else cells.unrounded[examples]
    # `labels` must not refer to `cells`, or it would keep every row's key in memory.
    spell = cells.texts
    numbers_have_labels = cells.family in ("boolean", "parts", "date")

    def labels(chosen: np.ndarray) -> np.ndarray:
        spelled = no_labels(chosen)
        labelled = ~np.isnan(keys[chosen]) if numbers_have_labels else is_hashed(keys[chosen])
        texts = spell(examples[chosen[labelled]])
        if max(map(len, texts), default=0) > LONGEST_LABEL:
            texts = [text[:LONGEST_LABEL] for text in texts]
        spelled[labelled] = texts
        if unrounded is not keys:  # show 12.99, and not 12.989999771118164
            given = unrounded[chosen]
            changed = np.abs(given - keys[chosen]) > 0
            spelled[changed] = list(map(repr, given[changed].tolist()))
        return spelled

    repeats = None
    if cells.picks is not None and cells.offsets is not None:
        lengths = np.diff(cells.offsets)
        repeats = np.repeat(np.bincount(cells.picks, minlength=len(lengths)), lengths)
    counts = np.bincount(codes, repeats).astype(float)
    fields = np.full(len(keys), group, np.uint32)
    narrow = codes.astype(np.min_scalar_type(len(keys))) if cells.offsets is None else None
    return ValueCounts(group, keys, counts, fields, labels, min_count, codes=narrow)


def merge_values(parts: list[ValueCounts], drop_rare: bool = False) -> ValueCounts:
    """Add up the counts of one group."""
    group = parts[0].group
    min_count = parts[0].min_count
    keys = np.concatenate([part.keys for part in parts])
    fields = np.concatenate([part.fields for part in parts])
    labels = np.concatenate([part.labels(np.arange(len(part.keys))) for part in parts])
    codes, examples = distinct(keys)
    counts = np.bincount(codes, np.concatenate([part.counts for part in parts]))
    kept = counts >= (min_count if drop_rare else 0)
    n_rare = float(counts[~kept].sum())
    examples = examples[kept]
    spell = labels[examples].__getitem__
    return ValueCounts(
        group, keys[examples], counts[kept], fields[examples], spell, min_count, n_rare
    )


def merge_counts(parts: list[Counts], last: bool) -> Counts:
    """Add up counts. The last merge keeps only the total of the rare values."""
    by_group = zip(*(part.values for part in parts), strict=True)
    merged = [merge_values(list(values), drop_rare=last) for values in by_group]
    return Counts(merged, sum(p.n_rows for p in parts), sum(p.n_texts for p in parts))
