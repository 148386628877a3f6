"""Rows whose targets depend on each other, such as the pages of a session or the items of a list.

Take two rows that share a key. If they were independent, a known share of such pairs would
disagree, and a known share would both be clicks. The pages of a session never disagree, and a list
with one click never has two. So a key *ties* its rows as far as either sort of pair is missing.
The keys that are tried are each column, the whole row, and the row without one column. Smaller
sets of columns are not: a model should learn that a user and an item always have one label.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from .._input.table import Table
from .._kernels.encoding.digests import pair_up
from .._kernels.encoding.keys import distinct
from .._support.threads import lent_threads
from . import constants
from .digests import cell_digests
from .log import Log
from .repeats import coverage


class Tie(NamedTuple):
    columns: list[int]  # the key's positions in X; empty for the groups that the user has stated
    is_id: bool  # each of the columns is the key by itself
    strength: float  # from 0 to 1
    correlation: float  # of two targets that share the key. It is negative in a list
    leakage: float  # from 0 to 1: how far a model could use the tie without the key's own effect
    size: float  # of a typical row's group
    turnover: float  # of such a group

    @property
    def known_share(self) -> float:
        """The share of the groups that stand for known ones, to a model that can memorise them.

        An id may come again. Other rows that never disagree are copies, with nothing to memorise.
        """
        if self.correlation <= 0:
            return 0.0
        return 0.5 if self.is_id else min(constants.MEMORISING_TRIES * (1 - self.correlation), 0.5)

    @property
    def importance(self) -> float:
        return self.strength * self.turnover * float(np.log1p(self.size**self.leakage))

    def keys(self, log: Log) -> np.ndarray:
        return cell_digests(log.X, self.columns) if self.columns else np.asarray(log.groups)

    def strengths(self, sizes: np.ndarray) -> np.ndarray:
        """Return how far each of the groups, which have these sizes, must be taken as one."""
        return self.strength * self.leakage * turnover(len(sizes), sizes)


def turnover(n_groups: float, sizes: Any) -> Any:
    """Many small groups are a sample of more to come. A few large ones are plain categories."""
    return n_groups / (n_groups + sizes)


def sample_size(n_rows: float) -> int:
    """Return how many rows hold enough pairs, whose number grows with the square of the sample."""
    return int(min(constants.TIE_SAMPLE * n_rows**0.5, n_rows))


def find_tie(sample: Log, n_rows: float) -> Tie | None:
    """Return the tie that matters most, from a sample in random order of a log of `n_rows`."""
    search = _Search(sample, n_rows)
    ties = lent_threads().map(search.of_column, search.columns)
    ties += search.of_most_columns()
    if sample.groups is not None:
        ties.append(search.measure([], *distinct(sample.groups)))
    found = [tie for tie in ties if tie and tie.strength]
    return max(found, key=lambda tie: tie.importance, default=None)


class _Hashed(NamedTuple):
    """A column of the sample."""

    digests: np.ndarray
    codes: np.ndarray  # these two are the result of `distinct`
    examples: np.ndarray


class _Search:
    def __init__(self, sample: Log, n_rows: float) -> None:
        self.X = sample.X
        self.n_rows = n_rows
        self.labels = distinct(sample.y)[0]
        self.columns = _recurring_columns(sample.X)
        self.are_clicks = self.labels != np.bincount(self.labels).argmax()

    def of_column(self, position: int) -> Tie | None:
        column = self.columns[position]
        return self.measure([position], column.codes, column.examples)

    def of_most_columns(self) -> list[Tie | None]:
        """Try the whole row, and the row without each column, as a join would have added it."""
        if len(self.columns) < 2:
            return []
        whole = reduce(np.add, (column.digests for column in self.columns.values()))
        of_whole_rows = self.measure(list(self.columns), *distinct(whole))
        if len(self.columns) == 2:  # without one column, the row is just the other
            return [of_whole_rows]

        def without(position: int) -> Tie | None:
            others = [other for other in self.columns if other != position]
            codes, examples = distinct(whole - self.columns[position].digests)
            return self.measure(others, codes, examples, constants.JOINED_CORRELATION)

        ties = [tie for tie in lent_threads().map(without, self.columns) if tie]
        # Where rows agree without any of several columns, the target just depends on few of them.
        total = sum(tie.strength * (tie.size - 1) for tie in ties)
        shared_out = [
            tie._replace(strength=tie.strength**2 * (tie.size - 1) / total) for tie in ties if total
        ]
        return [of_whole_rows, *shared_out]

    def measure(
        self,
        members: list[int],
        codes: np.ndarray,
        examples: np.ndarray,
        ordinary: float = constants.ORDINARY_CORRELATION,
    ) -> Tie | None:
        """Return the tie among the rows that share a key, which is made of these columns.

        Any id with an effect makes its rows agree, and the models allow for an `ordinary` amount.
        """
        if len(examples) == len(codes):
            return None
        pairs = _pairs(codes, len(examples))
        missing, missing_agreements, correlation = _compare(self.labels.take(pairs))
        strength = (missing - ordinary) / (1 - ordinary)
        if correlation < ordinary:
            strength = max(_missing_clicks(codes, self.are_clicks), missing_agreements)
            correlation = min(correlation, 0)
        if strength <= 0:
            return None
        is_id = len(members) == 1
        others = [column for position, column in self.columns.items() if [position] != members]
        if is_id:  # other columns may tell the same groups apart
            members = [
                position
                for position, column in self.columns.items()
                if np.array_equal(column.codes, codes)
            ]
        elif members and correlation > 0:  # of columns that meet by chance, it is an interaction
            strength *= 1 - coverage(self.X.select(members), examples)
        n_partners = (np.bincount(codes)[codes] - 1).mean() * self.n_rows / len(codes)
        size = 1 + n_partners
        leakage = 1.0
        n_groups = self.n_rows / size
        if correlation > 0:
            leakage = min(_shared_information(others, pairs) / max(np.log(n_groups), 1), 1)
        return Tie(members, is_id, strength, correlation, leakage, size, turnover(n_groups, size))


def _recurring_columns(X: Any) -> dict[int, _Hashed]:
    """Return the columns by position, without those that never repeat, such as a row number."""

    def read(position: int) -> _Hashed:
        digests = cell_digests(X, [position])
        return _Hashed(digests, *distinct(digests))

    columns = lent_threads().map(read, range(X.shape[1]) if isinstance(X, Table) else ())
    return {at: column for at, column in enumerate(columns) if len(column.examples) < X.n_rows}


def _pairs(codes: np.ndarray, n_codes: int) -> np.ndarray:
    """Return (2, n_pairs) rows: each row, and the last one before it that has its code."""
    pairs = np.empty((2, len(codes)), np.intp)
    return pairs[:, : pair_up(codes, np.full(n_codes, -1), pairs)]


def _shared_information(columns: list[_Hashed], pairs: np.ndarray) -> float:
    """Return the information, in nats, that paired rows share in these columns beyond chance.

    At the logarithm of the number of groups, it is enough to tell each group from the others.
    """
    total = 0.0
    for _, codes, _ in columns:
        shares = np.bincount(codes) / len(codes)
        by_chance = shares @ shares
        matches = np.mean(codes.take(pairs[0]) == codes.take(pairs[1]))
        if matches > by_chance:
            total -= np.log(by_chance) * (matches - by_chance) / (1 - by_chance)
    return total


def _compare(pairs: np.ndarray) -> tuple[float, float, float]:
    """From (2, n_pairs) labels, return the shares of disagreements and of agreements that are
    missing, and the correlation."""
    n_pairs = pairs.shape[1]
    shares = np.bincount(pairs.ravel()) / pairs.size
    n_seen = float((pairs[0] != pairs[1]).sum())
    n_expected = max(n_pairs * (1 - shares @ shares), 1e-9)
    errors = constants.TIE_STANDARD_ERRORS
    return (
        _missing_share(n_seen, n_expected, errors / 2),  # which must also pass the ordinary share
        _missing_share(n_pairs - n_seen, n_pairs - n_expected, errors),
        1 - n_seen / n_expected,
    )


def _missing_clicks(codes: np.ndarray, are_clicks: np.ndarray) -> float:
    """Return the share of the pairs of clicks with one code that surely is missing.

    Clicks are rare, so every pair of rows counts. A group's pairs weigh less the larger it is.
    """
    sizes = np.bincount(codes)
    has_partners = sizes > 1
    sizes = sizes[has_partners]
    clicks = np.bincount(codes, are_clicks)[has_partners]
    weights = 2 / sizes
    expected_pairs = sizes * (sizes - 1) / 2 * (clicks.sum() / sizes.sum()) ** 2
    n_expected = weights @ expected_pairs
    if not n_expected:
        return 0.0
    n_seen = weights @ (clicks * (clicks - 1) / 2)
    pair_weight = weights**2 @ expected_pairs / n_expected  # in which the sums are like counts
    errors = constants.TIE_STANDARD_ERRORS
    return _missing_share(n_seen / pair_weight, n_expected / pair_weight, errors)


def _missing_share(n_seen: float, n_expected: float, standard_errors: float) -> float:
    """Return the share of the expected pairs that are missing even by a Poisson upper bound."""
    most_seen = (n_seen**0.5 + standard_errors / 2) ** 2 + 1
    return float(1 - most_seen / n_expected)
