"""FM and FFM trained to order each query's documents."""

from typing import Any, ClassVar

import numpy as np

from .._encoding.encoder import FieldEncoder
from .._encoding.table import Table
from .._kernels.losses import HINGE, LOGISTIC, SOFTMAX
from .._kernels.optimisers import WEIGHT
from .._kernels.rows import Rows
from .._training.growth import draw_factors
from .._training.lists import ListTrainer
from .._training.pairs import Pairs
from .._training.priors import row_energy, set_decays
from .._training.trainers import Trainer
from .._training.weights import Weights
from .._validation import Rule, integer, one_of
from .docstrings import RANKER_PARAMETERS, documented
from .ffm import _FFM
from .fm import _FM
from .pair_reading import DOCUMENT, QUERY
from .ranker import Ranker
from .sides import column_kind

_LOSSES = {"softmax": SOFTMAX, "log_loss": LOGISTIC, "hinge": HINGE}
_PARAMETERS = RANKER_PARAMETERS | {
    "loss": (
        '{"softmax", "log_loss", "hinge"}',
        "A softmax over a query's rows, or a logistic or hinge loss on each pair of them.",
    ),
    "n_negatives": ("int", "Documents drawn at random for each click, when there is no `y`."),
    "alpha": (
        'float or "auto"',
        'L2 penalty on the mean loss. "auto" is a fixed one on the summed loss.',
    ),
}


class _FactorRanker(Ranker):
    _rules: ClassVar[dict[str, Rule]] = {
        "loss": one_of(*_LOSSES),
        "n_negatives": integer(1, 10_000),
    }
    alpha: float | str
    loss: str
    n_negatives: int

    def _kinds(self, table: Table, sides: list[list[int]], labelled: bool) -> dict[int, str]:
        # With labels, the encoder can tell a document's ids from its quantities.
        columns = sides[QUERY] if labelled else sides[QUERY] + sides[DOCUMENT]
        return {at: "ids" for at in columns if column_kind(table, at) == "ids"}

    def _create_heads(self, rng: np.random.Generator) -> list[Weights]:
        return self._new_heads(1)

    def _trainer(self, pairs: Pairs, rng: np.random.Generator) -> tuple[Trainer, np.ndarray]:
        weights, n_pairs = self._heads[0], len(pairs.queries)
        sampled = self.n_negatives * (pairs.grades is None)
        by_query, by_document = pairs.counts()
        touched = np.union1d(
            self._visit(weights, pairs.query_rows, by_query * (1 + sampled)),
            self._visit(
                weights, pairs.document_rows, by_document + sampled * n_pairs / len(by_document)
            ),
        )
        weights.n_seen += n_pairs
        energy = row_energy(pairs.rows(pairs.queries[:1000], pairs.documents[:1000]))
        draw_factors(weights, touched, 0.1 / energy**0.5, rng)
        auto = np.array([1.0, 2 * energy])
        set_decays(
            weights, touched, auto if self.alpha == "auto" else float(self.alpha) * weights.n_seen
        )
        rate = 0.2 / energy**0.5 if self.learning_rate == "auto" else float(self.learning_rate)
        trainer = ListTrainer(
            weights, pairs, self._ranking_recipe(rate), rng, _LOSSES[self.loss], self.n_negatives
        )
        return trainer, np.arange(n_pairs)

    def _pair_scores(self, heads: list[Weights], pairs: Pairs) -> np.ndarray:
        return (
            heads[0]
            .scores(pairs.rows(pairs.queries, pairs.documents), self._n_threads)
            .astype(float)
        )

    def _vectors(self, heads: list[Weights], side: int, rows: Rows) -> np.ndarray:
        """Split the score as `score(query) + score(document) - bias + <pairs across the sides>`."""
        weights, fields = heads[0], [self.encoder_._fields_of(columns) for columns in self._sides]
        own = weights.scores(rows, self._n_threads) - side * weights.bias[0, WEIGHT]
        ends = [own, np.ones_like(own)] if side == QUERY else [np.ones_like(own), own]
        if weights.block == "fm":
            return np.column_stack([weights.pooled(rows)[:, 0], *ends])
        across = np.stack(
            [weights.pooled(rows, field)[:, fields[1 - side]] for field in fields[side]], 1 + side
        )
        return np.column_stack([across.reshape(rows.n_rows, -1), *ends])

    @property
    def coef_(self) -> np.ndarray:
        return self._coefficients()[0]


@documented(**_PARAMETERS)
class FMRanker(_FM, _FactorRanker):
    """A factorization machine that ranks the documents of each query.

    Attributes
    ----------
    coef_, factors_ : ndarray
        The weight and the vectors of each of the encoder's features.
    encoder_ : FieldEncoder
        The fitted encoder.
    history_ : dict
        The `epoch`, `train_loss` and `validation_loss` (1 - NDCG) of each check.
    """

    def __init__(
        self,
        query: Any = None,
        document: Any = None,
        *,
        n_factors: int = 32,
        loss: str = "softmax",
        n_negatives: int = 16,
        learning_rate: float | str = "auto",
        alpha: float | str = "auto",
        max_iter: int = 30,
        tol: float = 1e-3,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 3,
        half_life: float | None = None,
        warm_start: bool = False,
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())


@documented(**_PARAMETERS)
class FFMRanker(_FFM, _FactorRanker):
    """A field-aware factorization machine that ranks the documents of each query.

    Attributes
    ----------
    coef_, factors_ : ndarray
        The weight and the vectors of each of the encoder's features.
    encoder_ : FieldEncoder
        The fitted encoder.
    history_ : dict
        The `epoch`, `train_loss` and `validation_loss` (1 - NDCG) of each check.
    """

    def __init__(
        self,
        query: Any = None,
        document: Any = None,
        *,
        n_factors: int = 8,
        loss: str = "softmax",
        n_negatives: int = 16,
        learning_rate: float | str = "auto",
        alpha: float | str = "auto",
        max_iter: int = 30,
        tol: float = 1e-3,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 3,
        half_life: float | None = None,
        warm_start: bool = False,
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())
