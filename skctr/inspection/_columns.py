"""How the encoder reads each column."""

from typing import Any

import numpy as np
import pandas as pd

from .._encoding.space import NGRAM
from ._subject import encoder_of, field_names, plain_rows, reading


@reading
def column_summary(model: Any) -> pd.DataFrame:
    """Return how a fitted model or `FieldEncoder` reads each field, and why.

    Parameters
    ----------
    model : estimator or FieldEncoder

    Returns
    -------
    DataFrame
        A row for each field, with its `kind`, the number of `levels` that have a feature of their
        own, the number of `knots` of a quantity or a time, the share of its training values that
        were too rare and so `unknown`, and the `reason` for its kind.

    Examples
    --------
    >>> import pandas as pd
    >>> from skctr import FieldEncoder
    >>> encoder = FieldEncoder().fit(pd.DataFrame({"tags": [["a", "b"], ["a"], ["b"]]}))
    >>> column_summary(encoder).loc["tags", ["kind", "reason"]].tolist()
    ['list', 'lists']
    """
    space = encoder_of(model).encoding_.space
    levels, totals, rare = (
        np.bincount(space.fields, values, space.n_fields)
        for values in (space.is_level, space.counts, np.where(space.is_level, 0, space.counts))
    )
    fields = space.layout.fields
    n_crosses = len(space.crosses)
    totals[np.isin(space.kinds, ("bins", "raw"))] = space.vocabulary.n_rows
    columns = {
        "kind": space.kinds,
        "levels": levels[_owners(space)].astype(int),
        "knots": [len(field.curve.knots) for field in fields] + [0] * n_crosses,
        "unknown": rare / np.maximum(totals, 1e-9),
        "reason": [field.summary for field in fields] + ["asked for in crosses="] * n_crosses,
    }
    return pd.DataFrame(columns, pd.Index(space.names, name="field"))


@reading
def unseen_shares(model: Any, X: Any) -> pd.Series:
    """Return, for each field, the share of the rows of `X` with a value that has no feature.

    Such a value was unseen in training, or too rare. A rise shows that the model is getting stale.

    Parameters
    ----------
    model : estimator or FieldEncoder
        Fitted on a frame.
    X : DataFrame

    Returns
    -------
    Series
    """
    space = encoder_of(model).encoding_.space
    if "sparse" in space.kinds:
        raise TypeError("unseen_shares needs a model that was fitted on a frame.")
    rows = plain_rows(model, X)
    n_fields = space.n_plain_fields
    stands_in = (space.parts == NGRAM) & ~space.is_level  # the spare features of unseen n-grams
    stands_in[space.unknowns[:n_fields]] = True
    entries = np.flatnonzero(stands_in[rows.features])
    owners = np.searchsorted(rows.offsets, entries, "right") - 1
    unseen = np.zeros((n_fields, rows.n_rows), bool)
    unseen[rows.fields[rows.features[entries]], owners] = True
    return pd.Series(
        unseen.mean(axis=1)[_owners(space)[:n_fields]], field_names(model), name="unseen"
    )


def _owners(space: Any) -> list[int]:
    """Return the field that holds each field's features: itself, unless it shares them."""
    return [field.group for field in space.layout.fields] + list(
        range(space.n_plain_fields, space.n_fields)
    )
