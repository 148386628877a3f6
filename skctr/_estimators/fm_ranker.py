"""FM and FFM trained to order each query's documents."""

import copy
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder
from .._fitting.ranker_state import RankerState
from .._fitting.ranking import NewRanker
from .._kernels.losses import HINGE, LOGISTIC, SOFTMAX
from .._ranking import constants
from .._ranking.feedback import Feedback
from .._ranking.pairs import Pairs
from .._ranking.solver import RankingSolver
from .._support.validation import Rule, one_of
from .docstrings import RANKER_PARAMETERS, documented
from .ffm import _FFM
from .fm import _FM
from .ranker import Ranker
from .supervised import stated

_LOSSES = {"softmax": SOFTMAX, "log_loss": LOGISTIC, "hinge": HINGE}
_PARAMETERS = RANKER_PARAMETERS | {
    "loss": (
        '{"softmax", "log_loss", "hinge"}',
        "A softmax over a query's documents, or a logistic or hinge loss on each pair of them.",
    ),
    "n_negatives": (
        "int",
        "Documents drawn at random for each click, where the log has no misses of its own. None "
        "is a softmax over the whole catalogue, or 16 for the other losses.",
    ),
    "alpha": (
        'float or "auto"',
        'L2 penalty on the mean loss. "auto" sets one for each feature from its count.',
    ),
}
_FIELD_AWARE_FACTORS = (
    'int or "auto"',
    'Length of each vector. For shown lists, "auto" is 8, or 4 past 20 fields. To recommend from '
    "a catalogue, it is 64 for up to 8 fields, and falls to 4 for 23 or more.",
)


class _FactorRanker(Ranker):
    _rules: ClassVar[dict[str, Rule]] = {"loss": one_of(*_LOSSES)}
    alpha: float | str
    loss: str

    def _new_ranker(
        self, encoding: Encoding, sides: list[list[int]], pairs: Pairs, rng: np.random.Generator
    ) -> NewRanker:
        return NewRanker(self._new_models(encoding, 1, rng))

    def _solver(self, state: RankerState) -> RankingSolver:
        return replace(super()._solver(state), loss=_LOSSES[self.loss], alpha=stated(self.alpha))

    @property
    def coef_(self) -> np.ndarray:
        self._check_coef_is_by_column()
        return self.encoded_coef_

    @property
    def encoded_coef_(self) -> np.ndarray:
        return self._coefficients()[0]


@documented(**_PARAMETERS)
class FMRanker(_FM, _FactorRanker):
    """A factorization machine that ranks the documents of each query.

    Attributes
    ----------
    encoded_coef_, factors_ : ndarray
        The weight and the vectors of each of the encoder's features.
    encoder_ : FieldEncoder
        The fitted encoder.
    history_ : dict
        The `epoch`, `train_loss` and `validation_loss` (1 - NDCG) of each check.

    See Also
    --------
    DSSMRanker : Two towers, for search and recommendation.

    References
    ----------
    Rendle, "Factorization machines", 2010.

    Examples
    --------
    >>> import pandas as pd
    >>> clicks = pd.DataFrame({"user": list("aabbccdd"), "item": list("xyxyvwvw")})
    >>> ranker = FMRanker(random_state=0).fit(clicks)
    >>> indices, scores = ranker.top_k(["a"], list("vwxy"), k=2)
    >>> sorted(indices[0].tolist())
    [2, 3]
    """

    def __init__(
        self,
        query: Any = None,
        document: Any = None,
        *,
        n_factors: int = 32,
        loss: str = "softmax",
        n_negatives: int | None = None,
        learning_rate: float | str = "auto",
        alpha: float | str = "auto",
        max_iter: int = 30,
        tol: float = 1e-3,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 3,
        half_life: float | None = None,
        warm_start: bool = False,
        time: str | int | None = "auto",
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())


@documented(**_PARAMETERS, n_factors=_FIELD_AWARE_FACTORS)
class FFMRanker(_FFM, _FactorRanker):
    """A field-aware factorization machine that ranks the documents of each query.

    Attributes
    ----------
    encoded_coef_, factors_ : ndarray
        The weight and the vectors of each of the encoder's features.
    encoder_ : FieldEncoder
        The fitted encoder.
    history_ : dict
        The `epoch`, `train_loss` and `validation_loss` (1 - NDCG) of each check.

    See Also
    --------
    FMRanker : One vector for each feature.

    References
    ----------
    Juan et al., "Field-aware factorization machines for CTR prediction", 2016.

    Examples
    --------
    >>> import pandas as pd
    >>> clicks = pd.DataFrame({"user": list("aabbccdd"), "item": list("xyxyvwvw")})
    >>> ranker = FFMRanker(random_state=0).fit(clicks)
    >>> indices, scores = ranker.top_k(["a"], list("vwxy"), k=2)
    >>> sorted(indices[0].tolist())
    [2, 3]
    """

    n_factors: int | str

    def __init__(
        self,
        query: Any = None,
        document: Any = None,
        *,
        n_factors: int | str = "auto",
        loss: str = "softmax",
        n_negatives: int | None = None,
        learning_rate: float | str = "auto",
        alpha: float | str = "auto",
        max_iter: int = 30,
        tol: float = 1e-3,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 3,
        half_life: float | None = None,
        warm_start: bool = False,
        time: str | int | None = "auto",
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())

    def _new_ranker(
        self, encoding: Encoding, sides: list[list[int]], pairs: Pairs, rng: np.random.Generator
    ) -> NewRanker:
        sized = copy.copy(self)
        consumed = Feedback().observe(pairs, None).consumed(pairs)
        if self.n_factors == "auto" and consumed > 0.5:  # tastes in a catalogue need long vectors
            fitting = constants.FFM_RANKER_FLOATS // encoding.space.n_fields**2
            sized.n_factors = int(np.clip(fitting // 4 * 4, 4, 64))
        return NewRanker(sized._new_models(encoding, 1, rng))
