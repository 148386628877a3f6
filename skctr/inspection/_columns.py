"""How the encoder reads each column."""

from typing import Any

import numpy as np
import pandas as pd

from .._encoding.columns import QUANTITIES
from .._encoding.dense import DenseLayout
from .._encoding.vocabulary import RESERVED
from ._subject import encoder_of, field_names, plain_rows


def column_summary(model: Any) -> pd.DataFrame:
    """Return how a fitted model or `FieldEncoder` reads each field.

    The columns are its `kind`, the number of `levels` with a feature of their own, the number of
    `knots` of a quantity, and the share of its training values that were too rare and so `unknown`.
    """
    encoder = encoder_of(model)
    vocabulary, fields = encoder._vocabulary, encoder._all_fields()
    is_level = ~(vocabulary.keys >= RESERVED)
    levels, totals, rare = (
        np.bincount(vocabulary.fields, values, len(fields))
        for values in (is_level, vocabulary.counts, vocabulary.counts * ~is_level)
    )
    shared = [field.group if field.kind == "text" else at for at, field in enumerate(fields)]
    n_rows = getattr(encoder._layout, "n_rows", 0)
    totals = np.where(
        [field.kind in QUANTITIES and field.kind != "both" for field in fields], n_rows, totals
    )
    columns = {
        "kind": [field.kind for field in fields],
        "levels": levels[shared].astype(int),
        "knots": [len(field.knots) * (field.kind != "raw") for field in fields],
        "unknown": rare / np.maximum(totals, 1e-9),
    }
    return pd.DataFrame(columns, pd.Index(encoder.field_names_, name="field"))


def unseen_shares(model: Any, X: Any) -> pd.Series:
    """Return, for each field, the share of the rows of `X` with a value that has no feature.

    Such a value was unseen in training, or too rare. A rise shows that the model is getting stale.
    """
    encoder, names = encoder_of(model), field_names(model)
    if not isinstance(encoder._layout, DenseLayout):
        raise TypeError("unseen_shares needs a model that was fitted on a frame.")
    rows, fields = plain_rows(model, X), encoder._layout.fields
    stands_in = np.zeros(rows.n_features, bool)
    for field in fields:  # unseen n-grams take the spare features after the unknown one
        stands_in[field.unknown : field.unknown + 1 + field.n_reserved * (field.kind == "text")] = (
            True
        )
    entries = np.flatnonzero(stands_in[rows.features])
    unseen = np.zeros((len(fields), rows.n_rows), bool)
    unseen[
        rows.fields[rows.features[entries]], np.searchsorted(rows.offsets, entries, "right") - 1
    ] = True
    return pd.Series(unseen.mean(axis=1)[[field.group for field in fields]], names, name="unseen")
