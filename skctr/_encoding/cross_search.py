"""The search for crosses of columns, and counts of them, that explain what a score has left."""

import heapq
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._kernels.boosting import crosses as kernels
from .._kernels.encoding.keys import distinct
from .._kernels.losses import LOGISTIC, SQUARED, apply_loss
from .._support.threads import ThreadPool

MOST_MEMBERS = 4
MOST_FAMILIES = 48  # that are crossed, which makes about a thousand pairs
N_EXPLORED = 300  # candidates of three columns, and of four, that are tried before any has won
# A candidate's merit is its gain in log marginal likelihood, less a cost for each member, since
# larger crosses are more numerous and one of them gains by chance.
MEMBER_COST, LEAST_MERIT = 1.5, 3.0
STALE_SLACK = 0.8  # a candidate wins with this share of the merit that another had earlier
N_EXTENSIONS = 4  # of a cross, that stay candidates
N_REWEIGHED = 4  # at a time

Members = tuple[int, ...]
Proposal = tuple[Members, Sequence[int]]  # a cross, and columns to extend it by


class Labels(NamedTuple):
    loss: int
    targets: np.ndarray  # float32; a quantity has a standard deviation of about 1
    weights: np.ndarray  # float32, about 1

    @classmethod
    def of(cls, y: np.ndarray) -> tuple["Labels", np.ndarray]:
        """Return labels of 0 and 1 or of a quantity, and scores that predict their mean."""
        if np.isin(y, (0, 1)).all():
            loss, start = LOGISTIC, np.log((y.sum() + 1) / ((1 - y).sum() + 1))
        else:
            loss, start, y = SQUARED, 0.0, (y - y.mean()) / (y.std() or 1)
        return cls(loss, y.astype(np.float32), np.ones(len(y), np.float32)), np.full(len(y), start)

    def take(self, rows: np.ndarray) -> "Labels":
        return Labels(self.loss, self.targets[rows], self.weights[rows])

    def newton_step(
        self, codes: np.ndarray, precision: float, effects: np.ndarray, scores: np.ndarray
    ) -> None:
        """Improve the effect of each code, and the scores that hold them, in place."""
        kernels.newton_step(*self, codes, precision, effects, scores, np.zeros((len(effects), 2)))


class Cross(NamedTuple):
    members: Members
    gain: float  # in log marginal likelihood
    precision: float  # of the prior on its effects


class _Candidate(NamedTuple):
    demerit: float  # first, so that a heap has the best on top
    cross: Cross
    counted: bool
    n_earlier: int  # the winners before it was weighed


def dense_codes(keys: np.ndarray) -> np.ndarray:
    return distinct(keys)[0].astype(np.uint32)


def sorted_rows(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each code starts in an order of the rows by code, and that order."""
    starts, order = np.append(0, np.cumsum(np.bincount(codes))), np.empty(len(codes), np.uint32)
    kernels.sort_by_code(codes, starts.copy(), order)
    return starts, order


class CrossSearch:
    """Greedily add the candidate with the most evidence, and try it with one more column next.

    Columns of one family are one quantity at several coarsenesses: a cross holds at most one, and
    the search starts from the first. `folds` must not fall from row to row, and None makes each row
    a fold. With `counts`, a candidate can also be how many other rows share a cross's cell. If that
    wins it becomes a new column, and its cross is added to `counted`.
    """

    def __init__(
        self,
        columns: Iterable[np.ndarray],
        families: Sequence[int],
        labels: Labels,
        scores: np.ndarray,
        threads: ThreadPool,
        *,
        folds: np.ndarray | None = None,
        counts: bool = False,
    ) -> None:
        self.columns = threads.run([partial(dense_codes, keys) for keys in columns])
        self._sizes = [int(codes.max()) + 1 for codes in self.columns]
        self.families, self.labels, self.threads = list(families), labels, threads
        self.counts, self.counted = counts, list[Members]()
        self.merits: dict[Members, float] = {}  # of every cross, when it was first weighed
        self._queue: list[_Candidate] = []
        self._n_fitted, self._scores = 0, np.array(scores, float)
        self._derivatives = np.empty((len(scores), 3), np.float32)
        self._derivatives[:, 2] = 1 + (np.arange(len(scores)) if folds is None else folds)

        _, targets, weights = labels
        self._set_derivatives((np.average(targets, weights=weights) - targets) * weights, weights)
        alone = self._weigh((), range(len(self.columns)))
        self.strengths = np.array([own.cross.gain for own in alone if not own.counted])
        self._differentiate()

    def _differentiate(self) -> None:
        loss, targets, weights = self.labels
        self._set_derivatives(*apply_loss(loss, self._scores, targets, weights)[1:])

    def _set_derivatives(self, gradients: np.ndarray, curvatures: np.ndarray) -> None:
        dispersion = (np.square(gradients).sum() + 1e-12) / (curvatures.sum() + 1e-12)
        self._derivatives[:, 0], self._derivatives[:, 1] = -gradients / dispersion**0.5, curvatures

    def _codes(self, members: Members) -> np.ndarray:
        codes = self.columns[members[0]] if members else np.zeros_like(self.columns[0])
        for member in members[1:]:
            keys = codes * np.int64(self._sizes[member]) + self.columns[member]
            codes = keys.astype(np.uint32) if keys.max() < len(keys) else dense_codes(keys)
        return codes

    def _weigh(self, parent: Members, children: Sequence[int]) -> list[_Candidate]:
        """Return the parent's cross with each child, each followed by its count."""
        starts, order = sorted_rows(self._codes(parent))
        rows, found = (starts, order, self._derivatives.take(order, axis=0)), []
        pools = np.zeros((2, kernels.N_POOLS, 4))
        for child in children:
            members, codes = tuple(sorted((*parent, child))), self.columns[child]
            sums = np.zeros((self._sizes[child], 8), np.float32)
            both = kernels.weigh_cross(
                *rows, codes, sums, np.empty(len(sums) + 1, np.uint32), pools
            )
            for counted in range(1 + self.counts):
                cross = Cross(members, *both[2 * counted : 2 * counted + 2])
                demerit = MEMBER_COST * (len(members) + counted) - cross.gain
                found.append(_Candidate(demerit, cross, bool(counted), self._n_fitted))
        return found

    def _push(self, candidate: _Candidate) -> None:
        if -candidate.demerit >= LEAST_MERIT:
            heapq.heappush(self._queue, candidate)

    def _offer(self, proposals: Sequence[Proposal]) -> bool:
        """Weigh and queue the proposed crosses that are new. Tell whether there were any."""
        tasks, n_parts = [], -(-self.threads.size // max(len(proposals), 1))
        for parent, children in proposals:
            taken, new = {self.families[member] for member in parent}, []
            for child in children if len(parent) < MOST_MEMBERS else ():
                members = tuple(sorted((*parent, child)))
                if self.families[child] not in taken and members not in self.merits:
                    self.merits[members] = -np.inf
                    new.append(child)
            parts = (new[first::n_parts] for first in range(min(n_parts, len(new))))
            tasks += [partial(self._weigh, parent, part) for part in parts]
        by_parent: dict[Members, list[_Candidate]] = {}
        for task, found in zip(tasks, self.threads.run(tasks), strict=True):
            by_parent.setdefault(task.args[0], []).extend(found)
        for parent, found in by_parent.items():
            for demerit, (members, *_), *_ in found:
                self.merits[members] = max(self.merits[members], -demerit)
            # A cross's extensions mostly repeat its own gain, and each would be weighed again.
            for candidate in sorted(found)[: N_EXTENSIONS if len(parent) > 1 else None]:
                self._push(candidate)
        return bool(tasks)

    def _explore(self) -> list[int]:
        """Try the columns, their pairs, and extensions of the best. Return the columns to cross."""
        strongest = (self.families[at] for at in np.argsort(-self.strengths, kind="stable"))
        firsts = sorted(map(self.families.index, list(dict.fromkeys(strongest))[:MOST_FAMILIES]))
        self._offer([((), range(len(self.columns)))])
        self._offer([((first,), firsts) for first in firsts])
        for size in range(2, MOST_MEMBERS):
            parents = [members for members in self.merits if len(members) == size]
            parents.sort(key=lambda members: -self.merits[members])
            self._offer([(parent, firsts) for parent in parents[: N_EXPLORED // len(firsts)]])
        kept = {self.families[first] for first in firsts}
        return [at for at, family in enumerate(self.families) if family in kept]

    def _variants(self, members: Members) -> list[Proposal]:
        """Propose the cross without each member, and with each at its other coarsenesses."""
        proposals: list[Proposal] = []
        for member in members:
            rest, own = tuple(other for other in members if other != member), self.families[member]
            siblings = [at for at, family in enumerate(self.families) if family == own]
            proposals += [(rest, siblings), (rest[:-1], rest[-1:])]
        return proposals

    def _reweigh(self, stale: _Candidate) -> _Candidate:
        *parent, child = sorted(stale.cross.members, key=self._sizes.__getitem__)
        return self._weigh(tuple(parent), [child])[stale.counted]

    def _next_winner(self) -> _Candidate | None:
        """A winner takes from the others' gains, so each is weighed again as it nears the top."""
        while self._queue:
            best = min((c for c in self._queue if c.n_earlier == self._n_fitted), default=None)
            if best and best.demerit <= STALE_SLACK * self._queue[0].demerit:
                if self._offer(self._variants(best.cross.members)):
                    continue
                self._queue = sorted(other for other in self._queue if other is not best)
                return best
            top = [heapq.heappop(self._queue) for _ in self._queue[:N_REWEIGHED]]
            for candidate in self.threads.run([partial(self._reweigh, own) for own in top]):
                self._push(candidate)
        return None

    def _add_count(self, members: Members) -> int:
        codes = self._codes(members)
        self.columns.append(dense_codes(kernels.count_classes(np.bincount(codes) - 1)[codes]))
        self.families.append(max(self.families) + 1)
        self._sizes.append(int(self.columns[-1].max()) + 1)
        self.counted.append(members)
        return len(self.columns) - 1

    def _fit(self, cross: Cross) -> None:
        codes = self._codes(cross.members)
        effects = np.zeros(codes.max() + 1)
        for _ in range(2):
            self.labels.newton_step(codes, cross.precision, effects, self._scores)
        self._differentiate()
        self._n_fitted += 1

    def fit_columns(self, stiffness: float) -> None:
        """Add each column's own effects to the scores, under priors this many times as tight."""
        alone = [own.cross for own in self._weigh((), range(len(self.columns))) if not own.counted]
        effects = [np.zeros(codes.max() + 1) for codes in self.columns]
        for _ in range(5):
            for codes, cross, own in zip(self.columns, alone, effects, strict=True):
                self.labels.newton_step(codes, stiffness * cross.precision, own, self._scores)
        self._differentiate()

    def run(self, most: int) -> list[Cross]:
        """Return up to `most` crosses, in the order in which they won."""
        partners, chosen = self._explore(), list[Cross]()
        while len(chosen) < most and (winner := self._next_winner()):
            cross, parents = winner.cross, [winner.cross.members]
            if winner.counted:
                partners.append(self._add_count(cross.members))
                cross = cross._replace(members=(partners[-1],))
                parents.append(cross.members)
            self._fit(cross)
            chosen.append(cross)
            self._offer([(parent, partners) for parent in parents])
        return chosen
