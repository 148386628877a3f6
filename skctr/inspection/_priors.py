"""The priors that a fit has learned."""

from typing import Any

import numpy as np
import pandas as pd

from .._encoding.space import N_PRIOR_GROUPS, PART_NAMES
from ._subject import reading, score_of


@reading
def learned_priors(model: Any, target: Any = None) -> pd.DataFrame:
    """Return how large the model expects the effects of each field to be.

    A standard deviation near zero means that the rows show no such effect, so it was pruned.

    Parameters
    ----------
    model : estimator
        A classifier or a regressor, fitted with `alpha="auto"`.
    target : class label, default=None
        Needed for more than two classes.

    Returns
    -------
    DataFrame
        A row for each `part` of each `field`, such as its levels, its knots or its weekdays.
        `weight_std` is the prior's standard deviation for that part's weights, in the score's
        units. `factor_std` is the root mean square of those for the field's factors.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from skctr import LRRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.integers(200, size=(5000, 2)), columns=["ad", "noise"])
    >>> y = rng.normal(0, 2, 200)[X["ad"]] + rng.normal(size=5000)
    >>> model = LRRegressor(random_state=0).fit(X.astype("category"), y)
    >>> learned_priors(model)["weight_std"].round().tolist()
    [2.0, 0.0]
    """
    score = score_of(model, target)
    priors, table, space = score.model.priors, score.model.table, score.encoding.space
    if priors is None:
        raise ValueError(
            'This model has learned no priors. Fit a classifier or a regressor with alpha="auto".'
        )
    unit = score.unit * score.model.scale
    groups = np.unique(space.prior_groups)
    fields, parts = np.divmod(groups, N_PRIOR_GROUPS)
    columns = {"weight_std": unit / np.sqrt(priors.linear[groups])}
    if table.n_factors:
        variances = score.model.factor_prior_variances()
        columns["factor_std"] = np.sqrt(unit * variances[fields])
    labels = np.array(space.names)[fields], np.array(PART_NAMES)[parts]
    return pd.DataFrame(columns, pd.MultiIndex.from_arrays(labels, names=["field", "part"]))
