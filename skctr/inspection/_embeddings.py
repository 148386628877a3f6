"""The vectors of single ids."""

from typing import Any

import numpy as np
import pandas as pd

from .._encoding.space import FeatureSpace
from .._input.arrays import objects
from .._input.table import Table, locate
from .._models.model import Model
from .._models.pairs import PairTerm
from ._subject import encoder_of, reading, score_of


def _feature(model: Any, column: Any, value: Any) -> int:
    encoding = encoder_of(model).encoding_
    space = encoding.space
    names = encoding.column_names
    if "sparse" in space.kinds:
        raise TypeError("For a model of a sparse matrix, read the rows of factors_.")
    (field,) = encoding.locate_fields([column], "column")
    positions = locate(names, [column], "column")
    if space.kinds[field] not in ("ids", "both", "list", "sequence", "boolean"):
        raise ValueError(f"Column {column!r} is not read as ids.")
    table = Table(names, [objects([value])] * len(names), 1, named=True)
    features = encoding.encode_columns(table, positions).features
    features = features[space.is_level[features]]
    if len(features) != 1:
        raise ValueError(
            f"{value!r} has no vector in column {column!r}: it was unseen, or too rare."
        )
    return int(features[0])


def _holder(model: Any, feature: int, target: Any) -> tuple[Model, float]:
    """Return the model with this feature's vector, and what gives it the user's units."""
    tower = model.__skctr_tower__(feature) if hasattr(model, "__skctr_tower__") else None
    if tower:
        return tower, 1.0
    score = score_of(model, target)
    if not score.model.table.n_factors:
        raise TypeError("A linear model has no vectors.")
    has_pairs = score.model.row_term.has_pairs
    return score.model, (score.model.scale * score.unit) ** 0.5 if has_pairs else 1.0


def _effects(
    term: PairTerm, vectors: np.ndarray, space: FeatureSpace, peers: np.ndarray
) -> np.ndarray:
    """Stretch one field's vectors by its partners', so that unused directions vanish."""
    field = space.fields[peers[:1]]
    slots = term.slots(space.fields)
    stretched = []
    for slot in range(vectors.shape[1]):
        partners = np.flatnonzero((slots == slot) & (space.fields != field))
        theirs = vectors[partners, term.slots(field)]
        sizes, directions = np.linalg.eigh((theirs.T * space.counts[partners]) @ theirs)
        stretched.append(vectors[peers, slot] @ directions * np.sqrt(sizes.clip(0)))
    return np.hstack(stretched)


@reading
def embedding(model: Any, column: Any, value: Any, *, target: Any = None) -> np.ndarray:
    """Return the vector of one id.

    Parameters
    ----------
    model : estimator
        Any fitted model with factors.
    column : str or int
    value : object
        An id that the column held in training.
    target : label, default=None
        The class whose vector to return. Needed where there are more than two.

    Returns
    -------
    ndarray of shape (n_factors,), or for a field-aware model (n_fields, n_factors)
    """
    feature = _feature(model, column, value)
    holder, unit = _holder(model, feature, target)
    vectors = holder.table.vectors[feature] * unit
    return vectors if holder.row_term.works_by_field else vectors[0]


@reading
def nearest_neighbors(
    model: Any, column: Any, value: Any, n: int = 10, *, target: Any = None
) -> pd.Series:
    """Return the other ids of a column that are nearest to this one.

    The vectors are centred. In a model with a pairwise term, they are compared by their effects on
    the other columns' ids.

    Parameters
    ----------
    model, column, value, target
        As for `embedding`.
    n : int, default=10
        How many ids to return.

    Returns
    -------
    Series
        The cosine of each, largest first.
    """
    feature = _feature(model, column, value)
    space = encoder_of(model).encoding_.space
    holder, _ = _holder(model, feature, target)
    peers = np.flatnonzero((space.fields == space.fields[feature]) & space.is_level)
    term = holder.row_term
    table = holder.table.vectors
    vectors = _effects(term, table, space, peers) if isinstance(term, PairTerm) else table[peers, 0]
    vectors -= vectors.mean(axis=0)  # what they all share says nothing about likeness
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30
    cosines = (vectors @ vectors[np.searchsorted(peers, feature)])[peers != feature]
    best = np.argsort(-cosines, kind="stable")[:n]
    index = pd.Index(space.spell(peers[peers != feature][best]), name=column)
    return pd.Series(cosines[best], index, name="cosine")
