"""How much fields, pairs of fields and pairs of values move the score.

Raw terms would mislead: a pair term also holds some of each field's own effect. These measures
compare a row with the same row after it has borrowed fields from another, which cancels that.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._encoding.crosses import cross_cells
from .._encoding.encoder import FieldEncoder
from .._kernels.keys import NOT_FOUND
from .._kernels.optimisers import WEIGHT
from .._kernels.rows import Rows, join, keep_fields, take
from .._training.weights import Weights
from ._subject import encoder_of, field_names, plain_rows, score_of
from ._terms import blocks_of, field_vectors, products

_ENTRY_BUDGET = 5e7  # bounds the rows that are scored again and again


def _sample(model: Any, X: Any, n_passes: int) -> tuple[Rows, np.ndarray]:
    """Return some rows of `X`, and for each another one to borrow from."""
    n_fields = len(field_names(model))
    rows = plain_rows(model, X, int(np.clip(_ENTRY_BUDGET / n_fields / n_passes, 50, 20_000)))
    if rows.n_rows < 2:
        raise ValueError("X needs at least two rows to compare.")
    order = np.random.default_rng(0).permutation(rows.n_rows)
    return take(rows, order), np.roll(np.arange(rows.n_rows), 1)


def _borrowing(
    encoder: FieldEncoder, weights: Weights, rows: Rows, lenders: np.ndarray
) -> Callable[..., np.ndarray]:
    """Return a function that scores the rows with the given fields taken from their lenders."""

    def scores(*fields: int) -> np.ndarray:
        borrowed = np.isin(np.arange(weights.n_fields), fields)
        parts = [keep_fields(rows, ~borrowed), keep_fields(rows, borrowed)]
        return weights.scores(
            encoder._with_crosses(join(parts, [np.arange(rows.n_rows), lenders]))
        ).astype(float)

    return scores


def field_importances(model: Any, X: Any, *, target: Any = None) -> pd.Series:
    """Return the standard deviation that each field causes in the score, largest first.

    It includes the field's interactions, and is measured on up to 20,000 rows of `X`. It needs no
    `y`: for the effect on a loss, use scikit-learn's `permutation_importance`.
    """
    (weights, _, scale), names = score_of(model, target), field_names(model)
    scores = _borrowing(encoder_of(model), weights, *_sample(model, X, len(names)))
    own = scores()
    spreads = [np.sqrt(np.mean((scores(field) - own) ** 2) / 2) for field in range(len(names))]
    return pd.Series(abs(scale) * np.array(spreads), names, name="importance").sort_values(
        ascending=False
    )


def interaction_strengths(model: Any, X: Any, *, target: Any = None) -> pd.DataFrame:
    """Return a symmetric table of what each two fields do together beyond their separate effects.

    Each figure is a standard deviation of the score. It covers crosses and the network too, for
    which it uses fewer rows the more fields there are.
    """
    (weights, _, scale), names, encoder = (
        score_of(model, target),
        field_names(model),
        encoder_of(model),
    )
    squares = np.zeros((len(names), len(names)))
    if weights.network or encoder._crosses:
        rows, lenders = _sample(model, X, len(names) ** 2)
        scores = _borrowing(encoder, weights, rows, lenders)
        own, singly = scores(), [scores(field) for field in range(len(names))]
        for left, right in combinations(range(len(names)), 2):
            together = scores(left, right) - singly[left] - singly[right] + own
            squares[left, right] = squares[right, left] = together @ together
    else:
        rows, lenders = _sample(model, X, len(names))
        for place, block in blocks_of(rows, weights) if weights.n_factors else ():
            changes = field_vectors(weights, take(rows, lenders[place])) - field_vectors(
                weights, block
            )
            squares += (products(changes) ** 2).sum(axis=0)
        np.fill_diagonal(squares, 0)
    return pd.DataFrame(abs(scale) * np.sqrt(squares / rows.n_rows) / 2, names, names)


def _pair_effects(weights: Weights, rows: Rows, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the inner product of two features' vectors, each less its field's mean."""
    if weights.block == "linear":
        return np.zeros(len(left))
    totals = np.bincount(rows.features, rows.full_values, rows.n_features)
    members = sparse.csr_matrix(
        (totals, (rows.fields, np.arange(rows.n_features))),
        (weights.n_fields, len(weights.factors)),
    )
    means = weights.by_vector(
        members
        @ weights.factors
        / np.maximum(np.bincount(rows.fields, np.abs(totals), weights.n_fields), 1e-9)[:, None]
    )
    vectors = weights.by_vector(weights.factors)

    def centred(features: np.ndarray, partners: np.ndarray) -> np.ndarray:
        which = rows.fields[partners] if weights.block == "ffm" else 0
        return vectors[features, which] - means[rows.fields[features], which]

    return np.einsum("ij,ij->i", centred(left, right), centred(right, left))


def _cross_effects(
    encoder: FieldEncoder, weights: Weights, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    effects, vocabulary = np.zeros(len(left)), encoder._vocabulary
    for cross in (cross for cross in encoder._crosses if len(cross.sources) == 2):
        for pair in (left, right), (right, left):
            chosen = np.flatnonzero(
                (cross.sources == vocabulary.fields[np.array(pair)].T).all(axis=1)
            )
            if len(chosen):
                members = [
                    Rows(np.arange(len(chosen) + 1), own[chosen], None, vocabulary.fields)
                    for own in pair
                ]
                features = vocabulary.find(
                    cross.group, cross_cells(cross.name, members, vocabulary).keys
                )
                effects[chosen[features != NOT_FOUND]] += weights.records[
                    features[features != NOT_FOUND], WEIGHT
                ]
    return effects


def strongest_pairs(
    model: Any, X: Any, n: int = 20, *, min_count: int = 10, target: Any = None
) -> pd.DataFrame:
    """Return the `n` pairs of values that move the score most, beyond their separate effects.

    The candidates are the pairs that share `min_count` rows, among up to 20,000 rows of `X`. The
    effect is that of the pairwise term and of any cross, and leaves out a network's.
    """
    (weights, _, scale), encoder = score_of(model, target), encoder_of(model)
    rows, _ = _sample(model, X, 1 + len(field_names(model)) // 2)
    present = sparse.csr_matrix(
        (np.abs(rows.full_values) >= 0.25, rows.features, rows.offsets),
        (rows.n_rows, rows.n_features),
        np.int32,
    )
    together = (present.T @ present).tocoo()
    kept = (rows.fields[together.row] < rows.fields[together.col]) & (together.data >= min_count)
    left, right, counts = together.row[kept], together.col[kept], together.data[kept]
    effects = scale * (
        _pair_effects(weights, rows, left, right) + _cross_effects(encoder, weights, left, right)
    )
    best = np.argsort(-np.abs(effects), kind="stable")[: min(n, np.count_nonzero(effects))]
    columns = {}
    for side, features in enumerate((left[best], right[best]), 1):
        columns[f"field_{side}"] = field_names(model)[rows.fields[features]]
        columns[f"value_{side}"] = encoder._vocabulary.spell(features)
    return pd.DataFrame({**columns, "effect": effects[best], "rows": counts[best]})
