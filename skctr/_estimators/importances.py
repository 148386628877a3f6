"""`feature_importances_`: from how far each field moves the score to a share for each column."""

import numpy as np

from .._encoding.encoding import Encoding
from .._encoding.outputs import WIDEST_OUTPUT
from .._fitting.state import FittedState
from .._models.model import Model
from .score import Score, field_effects

_LEAST_SIZE = 1e-12  # trees can use a field whose weights are all zero


def column_importances(state: FittedState, scores: list[Score]) -> np.ndarray:
    """Return a share for each column of `X`. They sum to 1, unless no column matters."""
    if state.n_columns > WIDEST_OUTPUT:
        raise AttributeError(f"X has {state.n_columns:,} columns: too many for an array over them.")
    encoding = scores[0].encoding
    of_encoded = np.zeros(encoding.n_columns)
    of_offset = 0.0
    for score, effects in zip(scores, field_effects(scores[0].background, scores), strict=True):
        of_encoded += _share_among_columns(effects[:-1], encoding, score.model)
        of_offset += effects[-1]
    by_column = state.by_input_column(of_encoded, of_offset)
    total = by_column.sum()
    return by_column / total if total > 0 else by_column


def _share_among_columns(by_field: np.ndarray, encoding: Encoding, model: Model) -> np.ndarray:
    """Give each column its field's number, or a share of it where the field has several columns.

    There each column is one feature, whose key is its position. The background is too small to
    hold the rare ones, so the shares follow the features' counts and the size of their parameters.
    """
    space = encoding.space
    by_column = np.zeros(encoding.n_columns)
    has_several = np.zeros(space.n_fields, bool)
    for number, field in enumerate(space.layout.fields):
        if field.kind in ("sparse", "one-hot"):
            has_several[number] = True
        else:
            by_column[field.sources] += by_field[number] / len(field.sources)  # two for a match

    keys = space.vocabulary.keys
    features = np.flatnonzero(has_several[space.fields] & (keys < encoding.n_columns))
    fields = space.fields[features]
    weights = np.abs(model.table.weights[features])
    lengths = np.linalg.norm(model.table.factors[features], axis=1)
    sizes = space.counts[features] * (weights + lengths + _LEAST_SIZE)
    totals = np.maximum(np.bincount(fields, sizes), np.finfo(float).tiny)
    by_column[keys[features].astype(np.intp)] = by_field[fields] * sizes / totals[fields]
    return by_column
