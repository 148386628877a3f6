"""The vectors of single ids."""

from typing import Any

import numpy as np
import pandas as pd

from .._encoding.table import Table, locate, objects
from .._encoding.vocabulary import RESERVED, Vocabulary
from .._estimators.dssm import DSSMRanker
from ._subject import encoder_of, score_of


def _feature(model: Any, column: Any, value: Any) -> int:
    encoder = encoder_of(model)
    if not encoder._names:
        raise TypeError("For a model of a sparse matrix, read the rows of factors_.")
    (at,) = locate(encoder._names, [column], "column")
    if encoder._all_fields()[encoder._fields_of([at])[0]].kind not in (
        "ids",
        "both",
        "list",
        "boolean",
    ):
        raise ValueError(f"Column {column!r} is not read as ids.")
    table = Table(encoder._names, [objects([value])] * len(encoder._names), 1, named=True)
    features = encoder._encode_columns(table, [at]).features
    features = features[~(encoder._vocabulary.keys[features] >= RESERVED)]  # NaN is a key too
    if len(features) != 1:
        raise ValueError(
            f"{value!r} has no vector in column {column!r}: it was unseen, or too rare."
        )
    return int(features[0])


def _vectors(model: Any, feature: int, target: Any) -> np.ndarray:
    if isinstance(model, DSSMRanker):
        in_query = model.encoder_._vocabulary.fields[feature] in model.encoder_._fields_of(
            model._sides[0]
        )
        weights = model._heads[0 if in_query else -1]
    else:
        weights = score_of(model, target).weights
    if not weights.n_factors:
        raise TypeError("A linear model has no vectors.")
    return weights.by_vector(weights.factors)


def _effects(table: np.ndarray, vocabulary: Vocabulary, peers: np.ndarray) -> np.ndarray:
    """Stretch one field's vectors by its partners', so that unused directions vanish."""
    field, stretched = vocabulary.fields[peers[0]], []
    field_aware = table.shape[1] > 1
    for slot in range(table.shape[1]):
        partners = np.flatnonzero(
            (vocabulary.fields == slot) if field_aware else (vocabulary.fields != field)
        )
        vectors = table[partners, field if field_aware else 0]
        sizes, directions = np.linalg.eigh((vectors.T * vocabulary.counts[partners]) @ vectors)
        stretched.append(table[peers, slot] @ directions * np.sqrt(sizes.clip(0)))
    return np.hstack(stretched)


def embedding(model: Any, column: Any, value: Any, *, target: Any = None) -> np.ndarray:
    """Return the vector of one id. For FFM it has a row for each field that the id meets."""
    feature = _feature(model, column, value)
    vectors = _vectors(model, feature, target)[feature] * model._factor_unit
    return vectors if model._block == "ffm" else vectors[0]


def nearest_neighbors(
    model: Any, column: Any, value: Any, n: int = 10, *, target: Any = None
) -> pd.Series:
    """Return the `n` other ids of the column that are nearest to this one, with their cosines.

    The vectors are centred. For FM, FFM and DeepFM they are compared by their effects on the
    other columns' ids.
    """
    feature, vocabulary = _feature(model, column, value), encoder_of(model)._vocabulary
    peers = np.flatnonzero(
        (vocabulary.fields == vocabulary.fields[feature]) & ~(vocabulary.keys >= RESERVED)
    )
    table = _vectors(model, feature, target)
    vectors = table[peers] if model._block == "linear" else _effects(table, vocabulary, peers)
    vectors = vectors.reshape(len(peers), -1)
    vectors -= vectors.mean(axis=0)  # what they all share says nothing about likeness
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30
    cosines = (vectors @ vectors[np.searchsorted(peers, feature)])[peers != feature]
    best = np.argsort(-cosines, kind="stable")[:n]
    return pd.Series(
        cosines[best],
        pd.Index(vocabulary.spell(peers[peers != feature][best]), name=column),
        name="cosine",
    )
