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

from .._encoding.crosses import cross_features
from .._encoding.space import FeatureSpace
from .._estimators.score import Score
from .._kernels.encoding.keys import NOT_FOUND
from .._kernels.rows import Rows, join, keep_fields, take
from .._models.pairs import PairTerm
from ._subject import field_names, plain_rows, reading, score_of

_ENTRY_BUDGET = 5e7  # bounds the rows that are scored again and again
_PRESENT = 0.25  # the least value at which a row counts as holding a feature


def _sample(model: Any, X: Any, n_passes: int) -> tuple[Rows, np.ndarray]:
    """Return some rows of `X`, and for each another one to borrow from."""
    n_fields = len(field_names(model))
    rows = plain_rows(model, X, int(np.clip(_ENTRY_BUDGET / n_fields / n_passes, 50, 20_000)))
    if rows.n_rows < 2:
        raise ValueError("X needs at least two rows to compare.")
    order = np.random.default_rng(0).permutation(rows.n_rows)
    return take(rows, order), np.roll(np.arange(rows.n_rows), 1)


def _borrowing(score: Score, rows: Rows, lenders: np.ndarray) -> Callable[..., np.ndarray]:
    """Return a function that scores the rows with the given fields taken from their lenders."""

    def scores(*fields: int) -> np.ndarray:
        borrowed = np.isin(np.arange(score.encoding.space.n_fields), fields)
        parts = [keep_fields(rows, ~borrowed), keep_fields(rows, borrowed)]
        mixed = join(parts, [np.arange(rows.n_rows), lenders])
        return score.unit * score.scores(score.encoding.add_crosses(mixed))

    return scores


@reading
def field_importances(model: Any, X: Any, *, target: Any = None) -> pd.Series:
    """Return the standard deviation that each field causes in the score, with its interactions.

    Parameters
    ----------
    model : estimator
        Any fitted model but `DSSMRanker`.
    X : DataFrame, array or sparse matrix
        Up to 20,000 of its rows are used.
    target : label, default=None
        The class whose score to measure. Needed where there are more than two.

    Returns
    -------
    Series
        Largest first.

    See Also
    --------
    sklearn.inspection.permutation_importance : The effect on a loss, which needs `y`.
    """
    score = score_of(model, target)
    names = field_names(model)
    scores = _borrowing(score, *_sample(model, X, len(names)))
    unchanged = scores()
    deviations = [np.sqrt(np.mean((scores(at) - unchanged) ** 2) / 2) for at in range(len(names))]
    return pd.Series(deviations, names, name="importance").sort_values(ascending=False)


@reading
def interaction_strengths(model: Any, X: Any, *, target: Any = None) -> pd.DataFrame:
    """Return what each two fields do together beyond their separate effects.

    It covers crosses, networks and trees too, for which it uses fewer rows the more fields it has.

    Parameters
    ----------
    model, X, target
        As for `field_importances`.

    Returns
    -------
    DataFrame of shape (n_fields, n_fields)
        Standard deviations of the score. It is symmetric.
    """
    score = score_of(model, target)
    names = field_names(model)
    table = score.model.table
    term = score.model.row_term
    squares = np.zeros((len(names), len(names)))
    rows, lenders = _sample(model, X, len(names) ** (1 if score.only_row_terms else 2))
    if not score.only_row_terms:
        scores = _borrowing(score, rows, lenders)
        unchanged = scores()
        singly = [scores(field) for field in range(len(names))]
        for left, right in combinations(range(len(names)), 2):
            together = scores(left, right) - singly[left] - singly[right] + unchanged
            squares[left, right] = squares[right, left] = together @ together
    elif isinstance(term, PairTerm):
        for place, block in score.blocks(rows):
            changes = table.field_vectors(take(rows, lenders[place])) - table.field_vectors(block)
            squares += (term.products(changes, changes) ** 2).sum(axis=0)
        squares *= (score.unit * score.model.scale) ** 2 * (1 - np.eye(len(names)))
    return pd.DataFrame(np.sqrt(squares / rows.n_rows) / 2, names, names)


def _as_values(space: FeatureSpace, rows: Rows) -> tuple[Any, Any]:
    """Return how much of each value each row holds, and the entries that stand for each value.

    A value is a feature, except that a knot stands for its number, which also sets the line.
    """
    shares = np.ones(space.n_features)
    entries = sparse.eye(space.n_features, format="csr")
    for curve in (field.curve for field in space.layout.fields if len(field.curve.knots)):
        knots = curve.features[: len(curve.knots)]
        shares[knots] = 1 / curve.bend
        to_bend = np.full(len(knots), curve.bend - 1)  # from the 1 that is there already
        entries += sparse.csr_matrix((to_bend, (knots, knots)), entries.shape)
        if curve.line.slope:
            shares[curve.line_feature] = 0
            line = np.full(len(knots), curve.line_feature)
            entries += sparse.csr_matrix((curve.line(curve.knots), (knots, line)), entries.shape)
    values = rows.full_values * shares[rows.features]
    held = sparse.csr_matrix((values, rows.features, rows.offsets), (rows.n_rows, len(shares)))
    return held, entries


def _pair_effects(score: Score, held: Any, entries: Any, pair: np.ndarray) -> np.ndarray:
    """Return the inner product of two values' vectors, each less its field's mean."""
    table = score.model.table
    term = score.model.row_term
    fields = score.encoding.space.fields
    if not isinstance(term, PairTerm):
        return np.zeros(pair.shape[1])
    factors = table.factors[: len(fields)]
    totals = np.asarray(held.sum(axis=0))[0]
    shares = totals / np.maximum(np.bincount(fields, np.abs(totals))[fields], 1e-9)
    members = sparse.csr_matrix((shares, (fields, np.arange(len(fields)))))
    means = table.by_vector((members @ entries).astype(np.float32) @ factors)
    used, places = np.unique(pair.ravel(), return_inverse=True)
    centred = table.by_vector(entries[used].astype(np.float32) @ factors) - means[fields[used]]
    left, right = centred[places.reshape(pair.shape), term.slots(fields[pair[::-1]])]
    return np.einsum("ij,ij->i", left, right)


def _cross_effects(score: Score, pair: np.ndarray) -> np.ndarray:
    effects = np.zeros(pair.shape[1])
    space = score.encoding.space
    for field, cross in enumerate(space.crosses, space.n_plain_fields):
        for members in (pair, pair[::-1]) if len(cross) == 2 else ():
            chosen = np.flatnonzero((cross == space.fields[members].T).all(axis=1))
            if len(chosen):
                features = cross_features(field, members[:, chosen], space.vocabulary)
                found = features != NOT_FOUND
                effects[chosen[found]] += score.model.table.weights[features[found]]
    return effects


@reading
def strongest_pairs(
    model: Any, X: Any, n: int = 20, *, min_count: int = 10, target: Any = None
) -> pd.DataFrame:
    """Return the pairs of values that move the score most, beyond their separate effects.

    The effect is that of the pairwise term and of any cross. It leaves out networks and trees.

    Parameters
    ----------
    model, X, target
        As for `field_importances`.
    n : int, default=20
        How many pairs to return.
    min_count : int, default=10
        The least number of rows that a pair must share.

    Returns
    -------
    DataFrame
        The two fields and values of each pair, its `effect`, and the `rows` that hold it.
    """
    score = score_of(model, target)
    names = field_names(model)
    rows, _ = _sample(model, X, 1 + len(names) // 2)
    held, entries = _as_values(score.encoding.space, rows)
    present = (abs(held) >= _PRESENT).astype(np.int32)
    together = (present.T @ present).tocoo()
    kept = (rows.fields[together.row] < rows.fields[together.col]) & (together.data >= min_count)
    pair = np.array([together.row[kept], together.col[kept]])
    counts = together.data[kept]
    effects = _pair_effects(score, held, entries, pair) + _cross_effects(score, pair)
    effects *= score.sign * score.unit * score.model.scale
    best = np.argsort(-np.abs(effects), kind="stable")[: min(n, np.count_nonzero(effects))]
    columns = {}
    for side, features in enumerate(pair[:, best], 1):
        columns[f"field_{side}"] = names[rows.fields[features]]
        columns[f"value_{side}"] = score.encoding.space.spell(features)
    return pd.DataFrame({**columns, "effect": effects[best], "rows": counts[best]})
