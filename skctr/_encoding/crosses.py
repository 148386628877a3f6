"""Cross-products of fields, and the choice of useful ones."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from .._input.keys import HASH_MULTIPLIER, KeyedCells, name_keys, offsets_of, tags_of
from .._kernels.encoding.keys import NOT_FOUND
from .._kernels.encoding.pairs import pick_strongest
from .._kernels.rows import Rows, keep_entries, keep_fields, owners_of, take
from .._support.memory import check_memory
from .._support.sampling import sample_indices
from .._support.threads import ThreadPool
from . import constants
from .cross_search import MOST_FAMILIES, CrossSearch, Labels
from .space import FeatureSpace
from .vocabulary import Vocabulary

SAMPLE = 100_000  # the most rows that are searched for crosses
PAIR_ROWS = 20_000_000  # the most rows times pairs of fields
SAMPLE_CELLS = 10_000_000  # the most rows times fields
_MOST_AUTO_CROSSES = 12
_MOST_AUTO_ENTRIES = 32  # in a row, on average, for a cross that "auto" picks
MOST_ENTRIES = 100_000  # of one cross in one row
_KEYS_AT_ONCE = 2**16  # of several crosses, which spares calls on a few rows
_BYTES_PER_ENTRY = 120  # at the peak of counting a cross, with its hash table


def strongest_features(rows: Rows, n_fields: int) -> np.ndarray:
    """Return, by field and row, the feature with the largest value, or `NOT_FOUND` for none.

    For a number that is its own id if it has one, and otherwise its nearest knot.
    """
    codes = np.full((n_fields, rows.n_rows), NOT_FOUND)
    pick_strongest(rows, np.empty(n_fields, np.float32), codes)
    return codes


def useful_crosses(
    rows: Rows, space: FeatureSpace, signal: np.ndarray, most: int, n_threads: int = 1
) -> list[list[int]]:
    """Return up to `most` crosses of fields that predict `signal` beyond their separate effects.

    `signal` is NaN in the rows that are held out.
    """
    n_fields = space.n_plain_fields
    visible = np.flatnonzero(~np.isnan(signal))
    if n_fields < 2 or not len(visible) or not np.ptp(signal[visible]):
        return []
    n_families = min(n_fields, MOST_FAMILIES)
    n_rows = min(SAMPLE, PAIR_ROWS // n_families**2 * 2, SAMPLE_CELLS // n_fields)
    chosen = visible[sample_indices(len(visible), n_rows)]
    codes = strongest_features(space.without_lines(take(rows, chosen)), n_fields)
    for stiffness in constants.COLUMN_STIFFNESSES:
        labels, start = Labels.of(signal[chosen])
        with ThreadPool(n_threads) as threads:
            search = CrossSearch(codes, range(n_fields), [labels], start[None], threads)
            search.fit_columns(stiffness)
            found = [list(cross.members) for cross in search.run(most) if len(cross.members) > 1]
        if found:
            break
    return _without_repeats(found, codes)


def _without_repeats(crosses: list[list[int]], codes: np.ndarray) -> list[list[int]]:
    """Leave out a cross that extends an earlier one without even halving its cells.

    It would mostly repeat that one's features, and independent priors would count them twice.
    """
    kept: list[list[int]] = []
    n_cells: list[int] = []
    for cross in crosses:
        n_own_cells = len(pd.DataFrame(codes[cross].T).drop_duplicates())
        of_parents = [n for parent, n in zip(kept, n_cells, strict=True) if {*parent} < {*cross}]
        if n_own_cells >= 2 * max(of_parents, default=0):
            kept.append(cross)
            n_cells.append(n_own_cells)
    return kept


def _cross_keys(members: Iterable[np.ndarray], vocabulary: Vocabulary) -> np.ndarray:
    """Return the key of each combination, from the features of each member in turn."""
    digests: Any = np.uint64(0)
    for features in members:
        # By key, since a capped vocabulary gives a feature's place to another value.
        tags = tags_of(0, vocabulary.keys.take(features).ravel()).reshape(features.shape)
        digests = digests * HASH_MULTIPLIER + tags
    return name_keys(digests)


def cross_cells(name: str, members: list[Rows], vocabulary: Vocabulary) -> KeyedCells:
    """Return every combination of one entry from each member, with the product of their values."""
    lengths = np.array([member.offsets[1:] - member.offsets[:-1] for member in members])
    if lengths.prod(axis=0, dtype=float).max() > MOST_ENTRIES:
        raise ValueError(f"The cross {name!r} has over {MOST_ENTRIES:,} combinations in one row.")
    offsets = offsets_of(lengths.prod(axis=0))
    advice = "Shorten its lists, or train in chunks with partial_fit."
    check_memory(_BYTES_PER_ENTRY * float(offsets[-1]), advice, f"The cross {name!r}")
    single = (lengths == 1).all()
    owners = offsets[:-1] if single else owners_of(offsets)
    remaining = 0 if single else np.arange(len(owners)) - offsets[owners]
    weights = np.ones(len(owners))
    picks = []
    for member, length in zip(members, lengths, strict=True):
        entries: Any = slice(None) if single else member.offsets[owners]
        if length.max() > 1:
            remaining, within = np.divmod(remaining, length[owners])
            entries += within
        if member.values is not None:
            weights *= member.values[entries]
        picks.append(member.features[entries])
    keys = _cross_keys(picks, vocabulary)

    def texts(positions: np.ndarray) -> list[str]:
        spelled = [vocabulary.spell(features[positions]) for features in picks]
        return list(map(" & ".join, zip(*spelled, strict=True)))

    return KeyedCells("text", keys, texts, offsets, weights)


class Crossing:
    """Some rows, as the members of crosses. A member brings all a list's items, or one entry."""

    def __init__(self, rows: Rows, space: FeatureSpace, vocabulary: Vocabulary) -> None:
        self.rows = space.without_lines(rows)
        self.space = space
        self.vocabulary = vocabulary
        self.codes = strongest_features(self.rows, space.n_plain_fields)
        self.crosses = dict(enumerate(space.crosses, space.n_plain_fields))  # by field
        self._members: dict[int, Rows] = {}

    def _is_list(self, field: int) -> bool:
        return self.space.layout.fields[field].multi_valued

    def _member(self, field: int) -> Rows:
        rows = self.rows
        if not self._is_list(field):
            return Rows(np.arange(rows.n_rows + 1), self.codes[field], None, rows.fields)
        if field not in self._members:
            self._members[field] = keep_fields(rows, np.arange(self.space.n_fields + 1) == field)
        return self._members[field]

    def cells(self, field: int) -> KeyedCells:
        members = list(map(self._member, self.crosses[field]))
        return cross_cells(self.space.names[field], members, self.vocabulary)

    def encode(self) -> Iterator[Rows]:
        """Yield the combinations that have features. The members' own weights cover the others."""
        by_size: dict[int, list[int]] = {}
        for field, cross in self.crosses.items():
            if any(map(self._is_list, cross)):
                yield self._encode_lists(field)
            else:
                by_size.setdefault(len(cross), []).append(field)
        step = _KEYS_AT_ONCE // self.rows.n_rows + 1
        for fields in by_size.values():
            for start in range(0, len(fields), step):
                yield self._encode_together(fields[start : start + step])

    def _encode_together(self, fields: list[int]) -> Rows:
        """Encode crosses that have one size, and one combination a row."""
        members = np.array([self.crosses[field] for field in fields]).T
        keys = _cross_keys(self.codes[members], self.vocabulary)
        features = self.vocabulary.find(fields, keys).T
        is_known = features != NOT_FOUND
        offsets = offsets_of(is_known.sum(axis=1))
        return Rows(offsets, features[is_known], None, self.vocabulary.fields)

    def _encode_lists(self, field: int) -> Rows:
        cells = self.cells(field)
        assert cells.offsets is not None and cells.weights is not None
        features = self.vocabulary.find(field, cells.keys)
        values = None if (cells.weights == 1).all() else cells.weights.astype(np.float32)
        rows = Rows(cells.offsets, features, values, self.vocabulary.fields)
        return keep_entries(rows, features != NOT_FOUND)


def choose_crosses(
    rows: Rows, space: FeatureSpace, signal: np.ndarray, n_threads: int
) -> list[list[int]]:
    """Return the crosses for `crosses="auto"`. `signal` is NaN in the rows that are held out."""
    chosen = useful_crosses(rows, space, signal, _MOST_AUTO_CROSSES, n_threads)
    n_fields = space.n_plain_fields
    rows = space.without_lines(rows)
    entries = np.bincount(rows.fields[rows.features[: 10**6]], minlength=n_fields + 1)
    lengths = entries / entries.sum() * len(rows.features) / rows.n_rows
    return [cross for cross in chosen if lengths[cross].prod() <= _MOST_AUTO_ENTRIES]


def cross_features(field: int, members: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """Return a cross's feature, or `NOT_FOUND`, for each column of its members' features."""
    return vocabulary.find(field, _cross_keys(members, vocabulary))
