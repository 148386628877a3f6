"""Which pairs a ranker holds out, and how well it ranks them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from .._data.digests import scrambled
from .._data.evidence import stretches
from .._data.log import Log
from .._data.ordering import Order
from .._data.split import hold_out
from .._kernels.encoding.keys import distinct
from .._kernels.rows import take
from .._models.model import Model
from .._solvers.epochs import Evaluation, check_finite
from .._support.sampling import sample_indices
from . import constants
from . import ranks as _ranks
from .feedback import gains_of, has_contrast
from .pairs import DOCUMENT, QUERY, Pairs
from .retrieval import catalogue_ndcg
from .towers import Towers


def choose_held(
    size: int,
    pairs: Pairs,
    order: Order | None,
    whole_queries: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a mask of about `size` pairs to hold out: the newest, if they have an `order`."""
    n_pairs = len(pairs.queries)
    n_queries = pairs.shape[QUERY]
    # A check ranks the catalogue for each query, so the pairs come from a limited number of them.
    n_eligible = max(constants.MAX_HELD_QUERIES, 4 * n_queries * size // n_pairs)
    eligible = np.flatnonzero(rng.permutation(n_queries)[pairs.queries] < n_eligible)
    groups = times = None
    if order and order.times is not None:
        times = order.ranks()
    elif order and order.runs is not None:
        groups = stretches(order.runs)
    if whole_queries and n_queries >= 20:
        groups = scrambled(pairs.queries, 0)
    y = np.arange(n_pairs) if pairs.grades is None else pairs.grades
    log = Log(None, y, groups=groups, times=times).take(eligible)
    held = np.zeros(n_pairs, bool)
    held[eligible] = hold_out(log, (size + 0.5) / len(eligible), size, False, rng).folds == 1
    return held


@dataclass
class HeldOutPairs:
    """Its loss is 1 - NDCG: in the catalogue as far as pairs were `consumed`, and in lists."""

    towers: Towers
    pairs: Pairs
    consumed: float
    known: sparse.csr_matrix | None  # the training pairs, which the catalogue leaves out

    def __post_init__(self) -> None:
        self.gains = gains_of(self.pairs, self.consumed)
        self.compares = bool(np.ptp(self.gains))
        self.catalogue_weight = self.consumed if self.compares else 1.0
        if self.catalogue_weight:
            clicks = self.pairs.take(np.flatnonzero(self.gains))
            chosen = np.unique(clicks.queries)
            chosen = chosen[sample_indices(len(chosen), constants.MAX_HELD_QUERIES)]
            self.queries = take(self.pairs.rows[QUERY], chosen)
            self.clicks = clicks.matrix()[chosen]
            self.weights = self.pairs.query_weights()[chosen]
            shown = sample_indices(self.pairs.shape[DOCUMENT], constants.MAX_HELD_PAIRS)
            shown = np.union1d(shown, self.clicks.indices)
            self.documents = take(self.pairs.rows[DOCUMENT], shown)
            self.clicks = self.clicks[:, shown]
            self.hidden = None if self.known is None else self.known[chosen][:, shown]

    def __call__(self, models: list[Model]) -> Evaluation:
        parts = []
        if self.catalogue_weight:
            parts.append((self.catalogue_weight, self._in_catalogue(models)))
        if self.compares:
            parts += self._in_lists(models)
        total = sum(weight for weight, _ in parts)
        shares = np.concatenate([losses * (weight / total) for weight, losses in parts])
        return Evaluation(float(shares.sum()), shares)

    def _in_catalogue(self, models: list[Model]) -> np.ndarray:
        left = self.towers.vectors(models, QUERY, self.queries)
        right = self.towers.vectors(models, DOCUMENT, self.documents)
        check_finite(left.sum(dtype=float), right.sum(dtype=float))
        n_threads = self.towers.n_threads
        values = catalogue_ndcg(left, right, self.clicks, self.hidden, np.inf, n_threads)
        return (1 - values) * self.weights / self.weights.sum()

    def _in_lists(self, models: list[Model]) -> list[tuple[float, np.ndarray]]:
        """Return 1 - NDCG and, as far as queries have a single grade, 1 - AUC across queries."""
        pairs = self.pairs
        gains = self.gains
        parts = []
        scores = self.towers.scores(models, pairs)
        check_finite(scores.sum())
        contrasted = has_contrast(pairs.queries, gains)
        share = float(contrasted.mean())
        if share:
            queries = pairs.queries[contrasted]
            groups, examples = distinct(queries)
            lowest = np.full(len(examples), np.inf)
            np.minimum.at(lowest, groups, gains[contrasted])
            ranking = _ranks.rank(gains[contrasted] - lowest[groups], scores[contrasted], groups)
            weights = pairs.query_weights()[queries[examples]]
            parts.append((share, (1 - _ranks.ndcg(ranking, np.inf)) * weights / weights.sum()))
        if share < 1:
            good = gains > gains.mean()
            ranks = (rankdata(scores) - 0.5) / len(scores)
            concordance = (ranks - 0.5) * (good - good.mean()) / good.var()
            parts.append((1 - share, (0.5 - concordance) / len(scores)))
        return parts
