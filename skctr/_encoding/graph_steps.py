"""The steps that kinds of column share when they write their part of an ONNX graph."""

import numpy as np

from .._input.keys import HASH_MULTIPLIER, KeyedCells, byte_keys, is_hashed, is_number, tags_of
from .._kernels.encoding.keys import LARGEST_EXACT, NAMES, NOT_FOUND
from .._onnx.graph import GraphEntries, GraphRows, Node, concatenate
from .._schema.times import CYCLES, HOUR
from .counts import LONGEST_LABEL
from .curve import Curve
from .vocabulary import RESERVED, Vocabulary

Feed = dict[str, np.ndarray]


def levels_of(group: int, vocabulary: Vocabulary) -> np.ndarray:
    """Return the features that a field finds by key, but for that of missing values."""
    return np.flatnonzero((vocabulary.groups == group) & (vocabulary.keys < RESERVED))


def missing_feature(group: int, unknown: int, vocabulary: Vocabulary) -> int:
    feature = vocabulary.find(group, np.array([np.nan]))[0]
    return unknown if feature == NOT_FOUND else int(feature)


def find_keys(keys: Node, group: int, unknown: int, vocabulary: Vocabulary) -> Node:
    """Return the feature of each float64 key."""
    levels = levels_of(group, vocabulary)
    found = keys.look_up(vocabulary.keys[levels], levels, unknown)
    return keys.isnan().where(missing_feature(group, unknown, vocabulary), found)


def _spell_number(number: float) -> str:
    is_whole = number == int(number) and abs(number) <= LARGEST_EXACT
    return str(int(number)) if is_whole else repr(number)


def spell_cells(cells: KeyedCells, missing: str) -> np.ndarray:
    """Return each key as the text under which `spellings` lists it."""
    keys, first, codes = np.unique(cells.keys, return_index=True, return_inverse=True)
    hashed = is_hashed(keys)
    numbers = is_number(keys)
    texts = np.full(len(keys), missing, object)
    texts[hashed] = cells.texts(first[hashed])
    texts[numbers] = list(map(_spell_number, keys[numbers].tolist()))
    return texts[codes]


def spellings(group: int, vocabulary: Vocabulary) -> dict[str, int]:
    """Map each way of writing an id to its feature. A graph cannot hash, so it needs the texts."""
    levels = levels_of(group, vocabulary)
    names = levels[is_hashed(vocabulary.keys[levels])]
    numbers = levels[is_number(vocabulary.keys[levels])]
    labels = vocabulary.labels[names].tolist()
    if (byte_keys(list(map(str.encode, labels))) != vocabulary.keys[names]).any():
        raise ValueError(
            "the model knows some of its ids only by their hashes, as it does bytes, times finer "
            f"than a second, and text of over {LONGEST_LABEL:,} characters (200 in release 0.1)"
        )
    spelled = {}
    for number, feature in zip(vocabulary.keys[numbers].tolist(), numbers.tolist(), strict=True):
        spelled[_spell_number(number)] = spelled[repr(number)] = feature  # "7" and "7.0"
    return spelled | dict(zip(labels, names.tolist(), strict=True))


def fraction_spellings(group: int, vocabulary: Vocabulary) -> dict[str, int]:
    """Map rounded fractions to their features, as training had them and as float32 prints them."""
    levels = levels_of(group, vocabulary)
    fractions = levels[vocabulary.keys[levels] % 1 > 0]
    shortest = map(str, vocabulary.keys[fractions].astype(np.float32))
    texts = [*shortest, *vocabulary.spell(fractions)]
    return dict(zip(texts, 2 * fractions.tolist(), strict=True))


def pad_lists(cells: KeyedCells, items: np.ndarray, padding: object) -> np.ndarray:
    """Lay out one value for each item of the lists as (n_rows, the longest list)."""
    assert cells.offsets is not None
    lengths = np.diff(cells.offsets)
    longest = lengths.max(initial=0)
    padded = np.full((len(lengths), longest), padding, items.dtype)
    padded[np.arange(longest) < lengths[:, None]] = items
    return padded if cells.picks is None else padded[cells.picks]


def list_entries(
    field: int, features: Node, shares: Node, weights: Node | None = None
) -> GraphEntries:
    """Do what `encode_lists` does, by sorting each row. An item that is absent has the share 0."""
    graph = features.graph
    width = features.apply("Shape", dtype=np.int64, start=1)
    # Before 1.30, onnxruntime's TopK kills the process if it has no rows. So it gets a spare one.
    padded = features.apply("Pad", [0, 0, 1, 0])
    with_spare = graph.apply("TopK", [padded, width], [np.int64, np.int64])
    ordered, order = (node.slice(0, -1, axis=0) for node in with_spare)
    previous = ordered.apply("Pad", [0, 1, 0, 0], np.int64(-1)).slice(0, -1, axis=1)
    runs = (~ordered.equals(previous)).astype(np.int64).apply("CumSum", np.int64(1)) - 1

    def by_run(values: Node, reduction: str = "add") -> Node:
        zeros = values.full_like(0, values.dtype)
        values = values.apply("GatherElements", order, axis=1)
        return zeros.apply("ScatterElements", runs, values, axis=1, reduction=reduction)

    totals = by_run(shares)
    sums = totals
    if weights is not None:
        sums = by_run((shares > 0).where(shares * weights.astype(np.float32), 0))
    norms = (totals * totals).sum(1, keepdims=True).maximum(1).apply("Sqrt")
    return GraphEntries(field, by_run(features, "max"), sums / norms)


def item_ages(present: Node) -> Node:
    """Return how many present items follow each place, from 1 or 0 for each place."""
    # The spare column keeps the axis from being empty, which CumSum mishandles.
    padded = present.apply("Pad", [0, 0, 0, 1])
    return padded.apply("CumSum", np.int64(1), exclusive=1, reverse=1).slice(0, -1, axis=1)


def curve_entries(field: int, curve: Curve, keys: Node) -> tuple[list[GraphEntries], Node]:
    """Do what the kernel `assemble` does with keys (n_rows, 1). Also tell which are numbers."""
    are_numbers = keys.apply("Abs") < NAMES
    line = curve.line
    knots = curve.knots
    n_knots = len(knots)
    entries = []
    if line.slope:
        values = (keys.clip(line.low, line.high) - line.centre) * line.slope
        values = are_numbers.where(values.astype(np.float32), 0)
        entries.append(
            GraphEntries(field, np.array([curve.line_feature]), values, line=n_knots > 0)
        )
    if n_knots:
        # `passed[j]` is how much of the way from knot j - 1 to knot j lies below the number.
        starts = np.r_[-np.inf, knots[:-1], np.inf]
        widths = np.r_[1, np.diff(knots), 1]
        passed = ((keys - starts) / widths).clip(0, 1)
        values = (passed.slice(0, -1, axis=1) - passed.slice(1, n_knots + 1, axis=1)) * curve.bend
        values = are_numbers.where(values.astype(np.float32), 0)
        entries.append(GraphEntries(field, curve.features[:n_knots], values))
    return entries, are_numbers


def calendar_keys(seconds: Node, cycles: tuple[str, ...]) -> Node:
    """Return `100 * cycle + value` for each cycle, by Hinnant's `civil_from_days`."""
    # Days count from 1 March of the year 0, so that a leap day is the last of its year.
    hours = (seconds / HOUR).apply("Floor").astype(np.int64) + 24 * 719_468
    days = hours / 24
    of_era = days % 146_097
    years = (of_era - of_era / 1460 + of_era / 36_524 - of_era / 146_096) / 365
    of_year = of_era - (365 * years + years / 4 - years / 100)
    months = (5 * of_year + 2) / 153
    parts = {
        "month": (months + 2) % 12 + 1,
        "day": of_year - (153 * months + 2) / 5 + 1,
        "weekday": (days + 2) % 7,
        "hour": hours % 24,
    }
    keys = [parts[name] + 100 * CYCLES.index(name) for name in cycles]
    return concatenate(keys, 1).astype(float)


def cross_entries(
    field: int, members: list[GraphEntries], rows: GraphRows, vocabulary: Vocabulary
) -> GraphEntries:
    """Do what `Crossing.encode` does, in int64 arithmetic that wraps around."""
    tags = rows.graph.constant(tags_of(0, vocabulary.keys).view(np.int64))
    multiplier = HASH_MULTIPLIER.view(np.int64)
    digests = tags.take(members[0].features)
    values = members[0].values
    for member in members[1:]:
        earlier = (digests * multiplier).unsqueeze(2)
        later = tags.take(member.features).unsqueeze(1)
        if values or member.values:
            left = values or digests.full_like(1, np.float32)
            right = member.values or tags.take(member.features).full_like(1, np.float32)
            values = (left.unsqueeze(2) * right.unsqueeze(1)).flatten()
        digests = (earlier + later).flatten()
    levels = levels_of(field, vocabulary)
    kept_bits = digests.apply("BitwiseAnd", np.int64(-16))  # a key drops the lowest four
    known = (vocabulary.keys[levels].view(np.uint64) << 4).view(np.int64)
    features = kept_bits.look_up(known, levels, -1)
    return GraphEntries(
        field, features.maximum(0), (features >= 0).where(values or 1, 0, np.float32)
    )
