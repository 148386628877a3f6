"""DSSM: `score = cos(tower(query), tower(document))` (Huang et al., 2013)."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from .._encoding.encoder import FieldEncoder
from .._encoding.table import Table, locate
from .._kernels.pooling import Wiring
from .._kernels.rows import Rows, take
from .._kernels.vectors import padded
from .._training.growth import draw_factors
from .._training.network import Network
from .._training.pairs import Pairs
from .._training.towers import Tower, TowerTrainer
from .._training.trainers import Trainer
from .._training.weights import Weights, check_size
from .._validation import AUTO, BOOLEAN, POSITIVE, Rule, require
from .base import RULES
from .docstrings import RANKER_PARAMETERS, documented
from .pair_reading import DOCUMENT, QUERY
from .ranker import Ranker
from .sides import column_kind

_PARAMETERS = RANKER_PARAMETERS | {
    "text": ("list", "Exactly these columns are text. By default, string columns that hold words."),
    "n_factors": (
        'int or "auto"',
        'Width of the embeddings, the first layer. "auto" is 512 with text and 64 without.',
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
        'Multiplies the cosines in the softmax. "auto" is 20 with text and 5 without.',
    ),
    "n_negatives": (
        "int",
        "Documents drawn at random for each click. None uses the whole batch's.",
    ),
    "learning_rate": (
        'float or "auto"',
        "Of the embeddings, which AdaGrad trains. It falls at each stall.",
    ),
    "n_jobs": ("int", "Threads, of which training uses two. They do not change the result."),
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
    """

    _block = "linear"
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
    n_negatives: int | None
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
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())

    def _auto_factors(self) -> int:
        return 512 if "text" in self.encoder_.kinds_.values() else 64

    def _kinds(self, table: Table, sides: list[list[int]], labelled: bool) -> dict[int, str]:
        if not sides[QUERY]:
            raise ValueError("DSSMRanker needs the query's columns: name them with query=.")
        found = {at: column_kind(table, at) for at in sides[QUERY] + sides[DOCUMENT]}
        if self.text is not None:
            found = {at: kind for at, kind in found.items() if kind != "text"}
            found |= dict.fromkeys(locate(table.names, self.text, "text"), "text")
        return {at: kind for at, kind in found.items() if kind}

    def _create_heads(self, rng: np.random.Generator) -> list[Weights]:
        heads = self._new_heads(1 if self.shared else 2)
        for weights in heads:
            weights.wiring = Wiring(
                np.zeros(weights.n_fields, np.int64), np.zeros(0, np.int64), np.zeros(0, np.float32)
            )
            if len(self.hidden_layer_sizes):
                width = padded(weights.n_factors)
                sizes = [
                    width,
                    *map(int, self.hidden_layer_sizes),
                    *[weights.n_factors] * bool(self.residual),
                ]
                check_size(8 * Network.count(sizes), "Lower hidden_layer_sizes.")
                weights.network = Network.create(
                    sizes, self.activation, False, np.arange(width) < weights.n_factors, rng
                )
                weights.network.layers(weights.network.parameters)[-1].weights[
                    :
                ] *= not self.residual
        self.residual_ = bool(self.residual)
        return heads

    def _grow(self, admitted: np.ndarray) -> None:
        super()._grow(admitted)
        fields = self.encoder_._vocabulary.fields[admitted]
        is_text = np.array([field.kind == "text" for field in self.encoder_._all_fields()])
        for weights in self._heads:  # n-grams tell texts apart only by vectors of their own
            weights.factors[admitted[is_text[fields]]] = 0

    def _towers(self, heads: list[Weights]) -> list[Tower]:
        return [Tower(heads[0], self.residual_), Tower(heads[-1], self.residual_)]

    def _trainer(self, pairs: Pairs, rng: np.random.Generator) -> tuple[Trainer, np.ndarray]:
        towers, fields = self._towers(self._heads), self.encoder_._all_fields()
        is_text = np.array([field.kind == "text" for field in fields])
        has_text = bool(is_text.any())
        for tower, rows, counts in zip(towers, pairs[:2], pairs.counts(), strict=True):
            touched = self._visit(tower.weights, rows, counts)
            # Even an n-gram that is never trained makes the texts that share it alike.
            draw_factors(
                tower.weights,
                np.flatnonzero(is_text[rows.fields]),
                1 / tower.weights.n_factors**0.5,
                rng,
            )
            draw_factors(tower.weights, touched, 0.3 / tower.weights.n_factors**0.5, rng)
        rate = (
            (0.02 if has_text else 0.05)
            if self.learning_rate == "auto"
            else float(self.learning_rate)
        )
        batch_size = (
            int(np.clip(len(pairs.queries) // 16, 32, 512))
            if self.batch_size == "auto"
            else int(self.batch_size)
        )
        recipe = replace(
            self._ranking_recipe(rate),
            batch_size=batch_size,
            dropout=float(self.dropout),
            dense_rate=1e-3,
            embedding_rate=rate,
        )
        gamma = (20.0 if has_text else 5.0) if self.gamma == "auto" else float(self.gamma)
        trainer = TowerTrainer(towers, pairs, recipe, rng, gamma, self.n_negatives)
        return trainer, trainer.examples

    def _vectors(self, heads: list[Weights], side: int, rows: Rows) -> np.ndarray:
        return self._towers(heads)[side].embed(rows, self._n_threads)

    def _pair_scores(self, heads: list[Weights], pairs: Pairs) -> np.ndarray:
        cosines = np.empty(len(pairs.queries))
        for start in range(0, len(cosines), 2**16):  # so that the vectors take bounded memory
            part = slice(start, start + 2**16)
            sides = []
            for side, codes in enumerate((pairs.queries[part], pairs.documents[part])):
                chosen, places = np.unique(codes, return_inverse=True)
                sides.append(self._vectors(heads, side, take(pairs.side(side), chosen))[places])
            cosines[part] = np.einsum("ij,ij->i", *sides)
        return cosines.clip(-1, 1)

    def _check_state(self) -> None:
        super()._check_state()
        for weights in self._heads:
            require(weights.wiring and isinstance(self.residual_, bool), "towers")
            require(
                not weights.network or weights.network.sizes[0] == padded(weights.n_factors),
                "towers",
            )
