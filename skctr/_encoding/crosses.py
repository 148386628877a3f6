"""Cross-products of fields, and the choice of useful ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._input.keys import HASH_MULTIPLIER, KeyedCells, name_keys, tags_of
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
_BYTES_PER_ENTRY = 120  # at the peak of counting a cross, with its hash table


def strongest_features(rows: Rows, n_fields: int) -> np.ndarray:
    """Return, by field and row, the feature with the largest value, or `NOT_FOUND` for none.

    For a number that is its own id if it has one, and otherwise its nearest knot.
    """
    codes = np.full((n_fields, rows.n_rows), NOT_FOUND)
    pick_strongest(rows, np.empty(n_fields, np.float32), codes)
    return codes


def useful_crosses(
    rows: Rows, space: FeatureSpace, signal: np.ndarray, most: int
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
        search = CrossSearch(codes, range(n_fields), [labels], start[None], ThreadPool(1))
        search.fit_columns(stiffness)
        found = [list(cross.members) for cross in search.run(most) if len(cross.members) > 1]
        if found:
            break
    return found


def cross_cells(name: str, members: list[Rows], vocabulary: Vocabulary) -> KeyedCells:
    """Return every combination of one entry from each member, with the product of their values."""
    lengths = np.array([np.diff(member.offsets) for member in members])
    if lengths.prod(axis=0, dtype=float).max() > MOST_ENTRIES:
        raise ValueError(f"The cross {name!r} has over {MOST_ENTRIES:,} combinations in one row.")
    offsets = np.concatenate([[0], np.cumsum(lengths.prod(axis=0))])
    advice = "Shorten its lists, or train in chunks with partial_fit."
    check_memory(_BYTES_PER_ENTRY * float(offsets[-1]), advice, f"The cross {name!r}")
    single = (lengths == 1).all()
    owners = offsets[:-1] if single else owners_of(offsets)
    remaining = 0 if single else np.arange(len(owners)) - offsets[owners]
    digests = np.zeros(len(owners), np.uint64)
    weights = np.ones(len(owners))
    picks = []
    for member, length in zip(members, lengths, strict=True):
        entries: Any = slice(None) if single else member.offsets[owners]
        if length.max() > 1:
            remaining, within = np.divmod(remaining, length[owners])
            entries += within
        features = member.features[entries]
        # By key, since a capped vocabulary gives a feature's place to another value.
        digests = digests * HASH_MULTIPLIER + tags_of(0, vocabulary.keys[features])
        if member.values is not None:
            weights *= member.values[entries]
        picks.append(features)
    keys = name_keys(digests)

    def texts(positions: np.ndarray) -> list[str]:
        spelled = [vocabulary.spell(features[positions]) for features in picks]
        return list(map(" & ".join, zip(*spelled, strict=True)))

    return KeyedCells("text", keys, texts, offsets, weights)


def all_cross_cells(
    rows: Rows, space: FeatureSpace, vocabulary: Vocabulary
) -> Iterator[tuple[int, KeyedCells]]:
    """Yield each cross's field and cells. A member brings all the items of a list, or one entry."""
    n_plain = space.n_plain_fields
    rows = space.without_lines(rows)
    codes = strongest_features(rows, n_plain)
    members = {}
    for field in {member for cross in space.crosses for member in cross}:
        if space.layout.fields[field].multi_valued:
            members[field] = keep_fields(rows, np.arange(space.n_fields + 1) == field)
        else:
            members[field] = Rows(np.arange(rows.n_rows + 1), codes[field], None, rows.fields)
    for field, cross in enumerate(space.crosses, n_plain):
        yield field, cross_cells(space.names[field], [members[at] for at in cross], vocabulary)


def choose_crosses(rows: Rows, space: FeatureSpace, signal: np.ndarray) -> list[list[int]]:
    """Return the crosses for `crosses="auto"`. `signal` is NaN in the rows that are held out."""
    chosen = useful_crosses(rows, space, signal, _MOST_AUTO_CROSSES)
    n_fields = space.n_plain_fields
    rows = space.without_lines(rows)
    entries = np.bincount(rows.fields[rows.features[: 10**6]], minlength=n_fields + 1)
    lengths = entries / entries.sum() * len(rows.features) / rows.n_rows
    return [cross for cross in chosen if lengths[cross].prod() <= _MOST_AUTO_ENTRIES]


def cross_features(field: int, members: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """Return a cross's feature, or `NOT_FOUND`, for each column of its members' features."""
    offsets = np.arange(members.shape[1] + 1)
    rows = [Rows(offsets, features, None, vocabulary.fields) for features in members]
    return vocabulary.find(field, cross_cells("", rows, vocabulary).keys)


def encode_cross(field: int, cells: KeyedCells, vocabulary: Vocabulary) -> Rows:
    """Encode the combinations that have features. The members' own weights cover the others."""
    assert cells.offsets is not None and cells.weights is not None
    features = vocabulary.find(field, cells.keys)
    values = None if (cells.weights == 1).all() else cells.weights.astype(np.float32)
    return keep_entries(
        Rows(cells.offsets, features, values, vocabulary.fields), features != NOT_FOUND
    )
