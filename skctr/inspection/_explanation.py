"""Each row's score as a sum of named parts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._training.weights import check_size
from ._subject import encoder_of, plain_rows, score_of
from ._terms import blocks_of, linear_terms, network_terms, pair_terms


@dataclass
class Explanation:
    """Scores as `bias + linear + pairs + network`. Each frame has a row for each row of `X`.

    Attributes
    ----------
    bias : float
        The score of a row with no features.
    linear : DataFrame
        A column for each field, crosses included.
    pairs : DataFrame
        A column for each pair of fields, named by a tuple. A field that holds several features,
        such as a list or a binned number, also pairs with itself. No columns for LR and Wide&Deep.
    network : DataFrame
        Each field's share of the network's output. No columns for the shallow models.
    """

    bias: float
    linear: pd.DataFrame
    pairs: pd.DataFrame
    network: pd.DataFrame

    @property
    def by_field(self) -> pd.DataFrame:
        """All of a field's parts, with half of each pair that it is in."""
        halves = np.zeros((self.pairs.shape[1], self.linear.shape[1]), np.float32)
        for level in range(2):
            fields = self.linear.columns.get_indexer(self.pairs.columns.get_level_values(level))
            halves[np.arange(len(halves)), fields] += 0.5
        network = self.network.to_numpy() if self.network.shape[1] else 0
        return self.linear + self.pairs.to_numpy() @ halves + network

    @property
    def score(self) -> pd.Series:
        """The sum of the parts."""
        return self.bias + self.by_field.astype(float).sum(axis=1)


def explain(model: Any, X: Any, *, target: Any = None) -> Explanation:
    """Split each row's score by field and by pair of fields.

    The parts sum to `decision_function`, or to `predict` for a regressor or a ranker. The linear
    and the pairwise parts are exact. A network's output is shared out by DeepLIFT's rescale rule.

    Parameters
    ----------
    model : estimator
        Any fitted model but `DSSMRanker`.
    X : DataFrame, array or sparse matrix
    target : label, default=None
        The class whose score to explain. Needed where there are more than two.

    Examples
    --------
    >>> import numpy as np
    >>> from skctr import FMClassifier
    >>> from skctr.datasets import make_click_log
    >>> X, y = make_click_log(500, random_state=0)
    >>> model = FMClassifier(random_state=0).fit(X, y)
    >>> np.allclose(explain(model, X).score, model.decision_function(X), atol=1e-5)
    True
    """
    (weights, bias, scale), encoder = score_of(model, target), encoder_of(model)
    rows, names = encoder._with_crosses(plain_rows(model, X)), pd.Index(encoder.field_names_)
    left, right = np.triu_indices(0 if weights.block == "linear" else len(names))
    columns = [
        names,
        pd.MultiIndex.from_arrays([names[left], names[right]]),
        names[: len(names) * bool(weights.network)],
    ]
    check_size(
        rows.n_rows * sum(map(len, columns)), "Explain fewer rows at a time.", "This explanation"
    )
    linear, pairs, network = parts = [
        np.empty((rows.n_rows, len(own)), np.float32) for own in columns
    ]
    empty_row = 0.0
    for place, block in blocks_of(rows, weights):
        linear[place] = scale * linear_terms(weights, block)
        if len(left):
            pairs[place] = scale * pair_terms(weights, block)[:, left, right]
        if weights.network:
            empty_row, shares = network_terms(weights, block)
            network[place] = scale * shares
    index = X.index if isinstance(X, pd.DataFrame) else None
    frames = (
        pd.DataFrame(part, index, own, copy=False) for part, own in zip(parts, columns, strict=True)
    )
    return Explanation(bias + scale * empty_row, *frames)
