"""CTRBoost: `score = first model + effects of crosses and counts + boosted trees`."""

from typing import Any, ClassVar

from .._encoding.field_encoder import FieldEncoder
from .boosted import Boosted
from .classifier import Classifier, ClassPredictions
from .docstrings import documented
from .fm import FMClassifier, FMRegressor
from .regressor import Regressor, TargetPredictions

_PARAMETERS = {
    "estimator": (
        "estimator",
        "The first stage: any skctr model of this kind, and by default a factorization machine. It "
        "is cloned. It gets those of the parameters below that it shares, where they are not at "
        "their defaults, except `learning_rate`.",
    ),
    "max_crosses": ("int", "The most crosses and counts that get effects of their own."),
    "max_trees": ("int", "The most trees for each score, in two sequences that are averaged."),
    "max_depth": ("int", "Levels in each tree, from 1 to 8."),
    "learning_rate": ('float or "auto"', 'Of the trees. "auto" grows from 0.06 with the rows.'),
    "cv": (
        "int, splitter or list of splits",
        "The folds. None or a number makes blocks of time where the rows are in time order, and "
        "random folds otherwise. A splitter's test sets are the folds. The last one validates, "
        "with a random sample of the rows.",
    ),
    "n_jobs": ("int", "Threads; None is one and -1 is all."),
    "random_state": ("int or RandomState", "Seeds the first stage, the folds and the trees."),
    "verbose": ("int", "Show progress bars."),
}


@documented(**_PARAMETERS)
class CTRBoostClassifier(ClassPredictions, Boosted):
    """The most accurate classifier: a factorization machine, then crosses, then boosted trees.

    Each stage learns what the one before has left, from scores and statistics that never saw the
    row's own label. A stage that does not help on rows that were set aside is dropped.

    Attributes
    ----------
    estimator_ : estimator
        The fitted first stage.
    crosses_ : dict
        For each cross that has effects, the names of its members, and its gain in log marginal
        likelihood. A member can be a count, such as `"count(user, item)"`.
    n_trees_ : int
        The trees that were kept, over all the classes.
    validation_ : dict
        Which rows validated the later stages and why, and how much evidence the rows were.
    validation_losses_ : dict
        The validation loss after the `"first_stage"`, the `"crosses"` and the `"trees"`.

    See Also
    --------
    FMClassifier : The default first stage. It is quicker, and it can learn from a stream.
    StatisticsEncoder : The same counts and means, as columns for any model.

    References
    ----------
    Prokhorenkova et al., "CatBoost: unbiased boosting with categorical features", NeurIPS 2018.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> X = pd.DataFrame(np.random.default_rng(0).integers(4, size=(2000, 3)), columns=list("abc"))
    >>> model = CTRBoostClassifier(random_state=0).fit(X, X.sum(axis=1) % 4 == 0)
    >>> list(model.crosses_)[0]
    ('a', 'b', 'c')
    """

    _default = FMClassifier
    _rules: ClassVar = Classifier._rules
    loss = "log_loss"

    def __init__(
        self,
        estimator: Any = None,
        *,
        max_crosses: int = 16,
        max_trees: int = 1000,
        max_depth: int = 8,
        learning_rate: float | str = "auto",
        cv: Any = None,
        class_weight: dict | str | None = None,
        negative_rate: float = 1.0,
        offset: str | int | None = None,
        time: str | int | None = "auto",
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())


@documented(
    **_PARAMETERS,
    loss=(
        '{"squared_error", "log_loss", "poisson"}',
        '"log_loss" is for rates from 0 to 1, and "poisson" for counts.',
    ),
)
class CTRBoostRegressor(TargetPredictions, Boosted):
    """The most accurate regressor: a factorization machine, then crosses, then boosted trees.

    Attributes
    ----------
    estimator_, crosses_, n_trees_, validation_, validation_losses_
        As for `CTRBoostClassifier`.

    See Also
    --------
    CTRBoostClassifier : The same stages for classes, with their description.
    FMRegressor : The default first stage.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> X = pd.DataFrame(np.random.default_rng(0).integers(4, size=(2000, 3)), columns=list("abc"))
    >>> y = X.sum(axis=1) % 4
    >>> CTRBoostRegressor(random_state=0).fit(X, y).score(X, y) > 0.95
    True
    """

    _default = FMRegressor
    _rules: ClassVar = Regressor._rules

    def __init__(
        self,
        estimator: Any = None,
        *,
        loss: str = "squared_error",
        max_crosses: int = 16,
        max_trees: int = 1000,
        max_depth: int = 8,
        learning_rate: float | str = "auto",
        cv: Any = None,
        offset: str | int | None = None,
        time: str | int | None = "auto",
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())
