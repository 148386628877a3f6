"""DSSM: `score = cos(tower(query), tower(document))` (Huang et al., 2013)."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from .._encoding.encoding import Encoding
from .._encoding.field_encoder import FieldEncoder
from .._fitting.ranker_state import RankerState
from .._fitting.ranking import NewRanker
from .._models.linear import Linear
from .._models.mlp import MLP
from .._models.model import Model
from .._models.pooling import Pooling
from .._models.term import Term
from .._ranking import constants
from .._ranking.content import content_is_unrelated, shared_content
from .._ranking.pairs import QUERY, Pairs
from .._ranking.solver import RankingSolver
from .._support.memory import check_memory
from .._support.validation import AUTO, BOOLEAN, POSITIVE, Rule
from .docstrings import RANKER_PARAMETERS, documented
from .ranker import Ranker
from .rules import RULES
from .score import CosineScore, Score
from .supervised import stated

_PARAMETERS = RANKER_PARAMETERS | {
    "text": (
        "list",
        "Exactly these columns are text. By default, string columns that hold words. Texts that "
        "recur and do not match the other side are also ids, unless this names a query's column.",
    ),
    "n_factors": (
        'int or "auto"',
        'Width of the embeddings, the first layer. "auto" is 512 where both sides have text or '
        "both have vectors, and otherwise 128, or 96 where one side has a history.",
    ),
    "hidden_layer_sizes": ("tuple of int", "The layers above the embeddings."),
    "residual": (
        "bool",
        "Add the layers' output, which starts at zero, to the embeddings. If false they follow in "
        "series with tanh at both ends, as in the paper, and the last gives the vectors' length.",
    ),
    "shared": ("bool", "Use one tower, and so one table of n-grams, for both sides."),
    "gamma": (
        'float or "auto"',
        'Multiplies the cosines in the softmax. "auto" is 20 to match texts or vectors, '
        "and otherwise 40.",
    ),
    "n_negatives": (
        "int",
        "Documents drawn at random for each click. None is a softmax over the whole catalogue.",
    ),
    "learning_rate": (
        'float or "auto"',
        "Of the embeddings, which AdaGrad trains. Columns other than a side's id take a share.",
    ),
    "batch_size": (
        'int or "auto"',
        'Queries in a mini-batch, each with its clicks. "auto" is 256, or as many more as hold 512 '
        "clicks (1,024 where the query is a history), and less on few queries.",
    ),
}


@documented(**_PARAMETERS)
class DSSMRanker(Ranker):
    """Two towers that embed queries and documents, for search and recommendation.

    Attributes
    ----------
    encoder_ : FieldEncoder
        The fitted encoder. Its `kinds_` shows which columns are text.
    history_ : dict
        The `epoch`, `train_loss` and `validation_loss` (1 - NDCG) of each check.

    See Also
    --------
    FMRanker : Orders short lists with many columns.

    References
    ----------
    Huang et al., "Learning deep structured semantic models for web search using clickthrough
    data", 2013.

    Examples
    --------
    >>> import pandas as pd
    >>> titles = ["Cordless Drill Kit", "Rubber Garden Hose"]
    >>> clicks = pd.DataFrame({"query": ["power drill", "water hose"], "title": titles})
    >>> ranker = DSSMRanker(random_state=0).fit(clicks)
    >>> ranker.top_k(["long hose"], titles, k=1)[0].tolist()
    [[1]]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_factors": AUTO | RULES["n_factors"],
        "gamma": AUTO | POSITIVE,
        "residual": BOOLEAN,
        "shared": BOOLEAN,
    }
    _shares_text = True
    activation: str
    batch_size: int | str
    dropout: float
    gamma: float | str
    hidden_layer_sizes: tuple[int, ...]
    n_factors: int | str
    residual: bool
    shared: bool
    text: Any

    def __init__(
        self,
        query: Any = None,
        document: Any = None,
        *,
        text: Any = None,
        n_factors: int | str = "auto",
        hidden_layer_sizes: tuple[int, ...] = (),
        activation: str = "tanh",
        residual: bool = True,
        shared: bool = True,
        dropout: float = 0.0,
        gamma: float | str = "auto",
        n_negatives: int | None = None,
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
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
        if not sides[QUERY]:
            raise ValueError("DSSMRanker needs the query's columns: name them with query=.")
        space = encoding.space
        fields = [encoding.fields_of(side) for side in sides]
        shares_content = shared_content(space, fields).any()
        matches = shares_content and not content_is_unrelated(space, fields, pairs)
        if self.n_factors != "auto":
            n_factors = int(self.n_factors)
        elif matches:
            n_factors = 512
        else:
            n_factors = constants.HISTORY_FACTORS if space.id_fields else 128
        n_towers = 1 if self.shared else 2
        models = []
        for _ in range(n_towers):
            pooling = Pooling.summed(space.n_fields, n_factors)
            terms: list[Term] = [Linear(), *self._layers(n_factors, pooling, rng)]
            shape = space.fields, space.n_fields, n_factors
            models.append(Model.zeros(terms, *shape, pooling, n_towers))
        residual = bool(self.residual) or not len(self.hidden_layer_sizes)
        return NewRanker(models, residual, bias_component=0.0 if matches else 1.0)

    def _layers(self, n_factors: int, pooling: Pooling, rng: np.random.Generator) -> list[MLP]:
        if not len(self.hidden_layer_sizes):
            return []
        sizes = [len(pooling.live), *map(int, self.hidden_layer_sizes)]
        if self.residual:
            sizes.append(n_factors)
        check_memory(32 * MLP.count(sizes), "Lower hidden_layer_sizes.")
        layers = MLP.create(sizes, self.activation, False, pooling.live, rng)
        if self.residual:
            layers.layers(layers.parameters)[-1].weights[:] = 0
        return [layers]

    def _solver(self, state: RankerState) -> RankingSolver:
        usual_gamma = constants.GAMMA if state.bias_component else constants.MATCHING_GAMMA
        return replace(
            super()._solver(state),
            gamma=stated(self.gamma) or usual_gamma,
            batch_size=stated(self.batch_size, int),
            dropout=float(self.dropout),
        )

    def __skctr_scores__(self) -> list[Score]:
        state = self._state
        (score,) = super().__skctr_scores__()
        towers = state.towers()
        return [CosineScore(**vars(score), models=state.models, towers=towers, sides=state.sides)]

    def __skctr_tower__(self, feature: int) -> Model:
        state = self._state
        in_query = state.encoding.space.fields[feature] in state.towers().fields[QUERY]
        return state.models[0 if in_query else -1]
