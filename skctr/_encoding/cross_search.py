"""The search for crosses of columns, and counts of them, that explain what a score has left."""

import heapq
import math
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
MEMBER_COST = 1.5
LEAST_MERIT = 3.0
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
            loss = LOGISTIC
            start = np.log((y.sum() + 1) / ((1 - y).sum() + 1))
        else:
            loss = SQUARED
            start = 0.0
            y = (y - y.mean()) / (y.std() or 1)
        return cls(loss, y.astype(np.float32), np.ones(len(y), np.float32)), np.full(len(y), start)

    def newton_step(
        self, codes: np.ndarray, precision: float, effects: np.ndarray, scores: np.ndarray
    ) -> None:
        """Improve the effect of each code, and the scores that hold them, in place."""
        kernels.newton_step(*self, codes, precision, effects, scores, np.zeros((len(effects), 2)))


class Cross(NamedTuple):
    members: Members
    gain: float  # in log marginal likelihood
    precisions: tuple[float, ...]  # of the prior on its effects, for each score


class _Candidate(NamedTuple):
    demerit: float  # first, so that a heap has the best on top
    cross: Cross
    counted: bool
    n_earlier: int  # the winners before it was weighed


def dense_codes(keys: np.ndarray) -> np.ndarray:
    return distinct(keys)[0].astype(np.uint32)


def sorted_rows(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each code starts in an order of the rows by code, and that order."""
    starts = np.append(0, np.cumsum(np.bincount(codes)))
    order = np.empty(len(codes), np.uint32)
    kernels.sort_by_code(codes, starts.copy(), order)
    return starts, order


class CrossSearch:
    """Greedily add the candidate with the most evidence, and try it with one more column next.

    Columns of one family are one quantity at several coarsenesses: a cross holds at most one, and
    the search starts from the first. `folds` must not fall from row to row, and None makes each row
    a fold. With `counts`, a candidate can also be how many other rows share a cross's cell. If that
    wins it becomes a new column, and its cross is added to `counted`.

    `labels` and `scores` have an item for each score, such as each class against the others. A
    candidate's gain is the sum over those.
    """

    def __init__(
        self,
        columns: Iterable[np.ndarray],
        families: Sequence[int],
        labels: list[Labels],
        scores: np.ndarray,
        threads: ThreadPool,
        *,
        folds: np.ndarray | None = None,
        counts: bool = False,
    ) -> None:
        self.columns = threads.run([partial(dense_codes, keys) for keys in columns])
        self.families = list(families)
        self.labels = labels
        self.threads = threads
        self.counts = counts
        self.counted: list[Members] = []
        self.merits: dict[Members, float] = {}  # of every cross, when it was first weighed
        self._sizes = [int(codes.max()) + 1 for codes in self.columns]
        self._queue: list[_Candidate] = []
        self._n_fitted = 0
        self._scores = np.array(scores, float)
        n_scores, n_rows = self._scores.shape
        self._derivatives = np.empty((n_scores, n_rows, 3), np.float32)
        self._derivatives[:, :, 2] = 1 + (np.arange(n_rows) if folds is None else folds)

        for score, (_, targets, weights) in enumerate(labels):
            gradients = (np.average(targets, weights=weights) - targets) * weights
            self._set_derivatives(score, gradients, weights)
        self.strengths = np.array([cross.gain for cross in self._columns_alone()])
        self._differentiate()

    def _differentiate(self) -> None:
        for score, (loss, targets, weights) in enumerate(self.labels):
            _, gradients, curvatures = apply_loss(loss, self._scores[score], targets, weights)
            self._set_derivatives(score, gradients, curvatures)

    def _set_derivatives(self, score: int, gradients: np.ndarray, curvatures: np.ndarray) -> None:
        dispersion = (np.square(gradients).sum() + 1e-12) / (curvatures.sum() + 1e-12)
        self._derivatives[score, :, 0] = -gradients / dispersion**0.5
        self._derivatives[score, :, 1] = curvatures

    def _codes(self, members: Members) -> np.ndarray:
        codes = self.columns[members[0]] if members else np.zeros_like(self.columns[0])
        for member in members[1:]:
            keys = codes * np.int64(self._sizes[member]) + self.columns[member]
            codes = keys.astype(np.uint32) if keys.max() < len(keys) else dense_codes(keys)
        return codes

    def _weigh(self, parent: Members, children: Sequence[int]) -> list[_Candidate]:
        """Return the parent's cross with each child, each followed by its count."""
        starts, order = sorted_rows(self._codes(parent))
        all_derivatives = self._derivatives.take(order, axis=1)
        pools = np.zeros((2, kernels.N_POOLS, 4))
        found = []
        for child in children:
            members = tuple(sorted((*parent, child)))
            codes = self.columns[child]
            sums = np.zeros((self._sizes[child], 8), np.float32)
            touched = np.empty(len(sums) + 1, np.uint32)
            by_score = [
                kernels.weigh_cross(starts, order, derivatives, codes, sums, touched, pools)
                for derivatives in all_derivatives
            ]
            gains, precisions, count_gains, count_precisions = zip(*by_score, strict=True)
            found.append(self._candidate(Cross(members, sum(gains), precisions), False))
            if self.counts:
                count = Cross(members, sum(count_gains), count_precisions)
                found.append(self._candidate(count, True))
        return found

    def _candidate(self, cross: Cross, counted: bool) -> _Candidate:
        n_members = len(cross.members) + 1 if counted else len(cross.members)
        cost = MEMBER_COST * n_members * len(self.labels)
        return _Candidate(cost - cross.gain, cross, counted, self._n_fitted)

    def _columns_alone(self) -> list[Cross]:
        candidates = self._weigh((), range(len(self.columns)))
        return [candidate.cross for candidate in candidates if not candidate.counted]

    def _push(self, candidate: _Candidate) -> None:
        if -candidate.demerit >= LEAST_MERIT:
            heapq.heappush(self._queue, candidate)

    def _untried(self, parent: Members, children: Sequence[int]) -> list[int]:
        """Return the children that make a new cross with the parent, and note those as tried."""
        if len(parent) == MOST_MEMBERS:
            return []
        taken = {self.families[member] for member in parent}
        untried = []
        for child in children:
            members = tuple(sorted((*parent, child)))
            if self.families[child] not in taken and members not in self.merits:
                self.merits[members] = -np.inf
                untried.append(child)
        return untried

    def _offer(self, proposals: Sequence[Proposal]) -> bool:
        """Weigh and queue the proposed crosses that are new. Tell whether there were any."""
        n_parts = math.ceil(self.threads.size / max(len(proposals), 1))
        jobs = []
        for parent, children in proposals:
            new = self._untried(parent, children)
            jobs += [(parent, new[first::n_parts]) for first in range(min(n_parts, len(new)))]
        results = self.threads.run([partial(self._weigh, *job) for job in jobs])

        by_parent: dict[Members, list[_Candidate]] = {}
        for (parent, _), found in zip(jobs, results, strict=True):
            by_parent.setdefault(parent, []).extend(found)
        for parent, found in by_parent.items():
            for candidate in found:
                members = candidate.cross.members
                self.merits[members] = max(self.merits[members], -candidate.demerit)
            # A cross's extensions mostly repeat its gain, and each would be weighed again.
            for candidate in sorted(found)[: N_EXTENSIONS if len(parent) > 1 else None]:
                self._push(candidate)
        return bool(jobs)

    def _explore(self) -> list[int]:
        """Try the columns, their pairs, and extensions of the best. Return the columns to cross."""
        by_strength = [self.families[at] for at in np.argsort(-self.strengths, kind="stable")]
        strongest = list(dict.fromkeys(by_strength))[:MOST_FAMILIES]
        firsts = sorted(map(self.families.index, strongest))
        self._offer([((), range(len(self.columns)))])
        self._offer([((first,), firsts) for first in firsts])
        for size in range(2, MOST_MEMBERS):
            parents = [members for members in self.merits if len(members) == size]
            parents.sort(key=lambda members: -self.merits[members])
            self._offer([(parent, firsts) for parent in parents[: N_EXPLORED // len(firsts)]])
        return [at for at, family in enumerate(self.families) if family in strongest]

    def _variants(self, members: Members) -> list[Proposal]:
        """Propose the cross without each member, and with each at its other coarsenesses."""
        proposals: list[Proposal] = []
        for member in members:
            rest = tuple(other for other in members if other != member)
            family = self.families[member]
            siblings = [at for at, other in enumerate(self.families) if other == family]
            proposals += [(rest, siblings), (rest[:-1], rest[-1:])]
        return proposals

    def _reweigh(self, stale: _Candidate) -> _Candidate:
        *parent, child = sorted(stale.cross.members, key=self._sizes.__getitem__)
        candidates = self._weigh(tuple(parent), [child])
        return candidates[1] if stale.counted else candidates[0]

    def _next_winner(self) -> _Candidate | None:
        """A winner takes from the others' gains, so each is weighed again as it nears the top."""
        while self._queue:
            fresh = [other for other in self._queue if other.n_earlier == self._n_fitted]
            best = min(fresh, default=None)
            if best and best.demerit <= STALE_SLACK * self._queue[0].demerit:
                if self._offer(self._variants(best.cross.members)):
                    continue
                self._queue = sorted(other for other in self._queue if other is not best)
                return best
            top = [heapq.heappop(self._queue) for _ in self._queue[:N_REWEIGHED]]
            for candidate in self.threads.run([partial(self._reweigh, stale) for stale in top]):
                self._push(candidate)
        return None

    def _add_count(self, members: Members) -> int:
        codes = self._codes(members)
        self.columns.append(dense_codes(kernels.count_classes(np.bincount(codes) - 1)[codes]))
        self.families.append(max(self.families) + 1)
        self._sizes.append(int(self.columns[-1].max()) + 1)
        self.counted.append(members)
        return len(self.columns) - 1

    def _fit(self, crosses: list[Cross], n_passes: int, stiffness: float = 1.0) -> None:
        """Add the crosses' effects to the scores, under priors this many times as tight."""
        all_codes = [self._codes(cross.members) for cross in crosses]
        for score, labels in enumerate(self.labels):
            all_effects = [np.zeros(codes.max() + 1) for codes in all_codes]
            for _ in range(n_passes):
                for cross, codes, effects in zip(crosses, all_codes, all_effects, strict=True):
                    precision = stiffness * cross.precisions[score]
                    labels.newton_step(codes, precision, effects, self._scores[score])
        self._differentiate()

    def fit_columns(self, stiffness: float) -> None:
        """Add each single column's effects to the scores, under priors this many times as tight."""
        self._fit(self._columns_alone(), 5, stiffness)

    def run(self, most: int) -> list[Cross]:
        """Return up to `most` crosses, in the order in which they won."""
        partners = self._explore()
        chosen: list[Cross] = []
        while len(chosen) < most:
            winner = self._next_winner()
            if winner is None:
                break
            cross = winner.cross
            parents = [cross.members]
            if winner.counted:
                partners.append(self._add_count(cross.members))
                cross = cross._replace(members=(partners[-1],))
                parents.append(cross.members)
            self._fit([cross], 2)
            self._n_fitted += 1
            chosen.append(cross)
            self._offer([(parent, partners) for parent in parents])
        return chosen
