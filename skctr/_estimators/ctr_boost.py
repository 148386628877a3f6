"""CTRBoost: `score = first model + effects of crosses and counts + boosted trees`."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .._boosting import constants
from .._boosting.objectives import Objective, ObjectiveMaker, Pinball, Tweedie
from .._encoding.field_encoder import FieldEncoder
from .._fitting.arguments import Given, read_labels
from .._fitting.targets import REGRESSION_LOSSES, regression_targets
from .._support.validation import FRACTION, NONE, Rule, number, one_of
from .boosted import BoostedSupervised
from .classifier import Classifier, ClassPredictions
from .docstrings import documented
from .fm import FMClassifier, FMRegressor
from .regressor import TargetPredictions
from .supervised import BATCH_SOLVERS

PARAMETERS = {
    "estimator": (
        "estimator",
        "The first stage: any skctr model of this kind, and by default a factorization machine. It "
        "is cloned. It gets those of the parameters below that it shares, where they are not at "
        "their defaults, except `learning_rate` and `scoring`.",
    ),
    "max_crosses": ("int", "The most crosses and counts that get effects of their own."),
    "max_trees": ("int", "The most trees for each score."),
    "max_depth": ("int", "The most splits between a tree's root and a leaf."),
    "max_leaf_nodes": ("int", "The most leaves in each tree, from 2 to 256."),
    "monotonic_cst": (
        "dict or array-like",
        "1 for a column with which the prediction may only rise, -1 where it may only fall, and 0 "
        "for no constraint. A dict has columns as keys. It holds exactly, for the whole model.",
    ),
    "scoring": (
        "str or callable",
        "A scikit-learn scorer that decides when the trees stop, in place of the loss. Its values "
        'are in `history_["validation_score"]`.',
    ),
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


def _can_stream(model: BoostedSupervised) -> bool:
    return getattr(model.estimator, "solver", None) not in BATCH_SOLVERS


@documented(**PARAMETERS)
class CTRBoostClassifier(ClassPredictions, BoostedSupervised):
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
    history_ : dict
        The `epoch`, `train_loss` and `validation_loss` at each check of the trees. An epoch is a
        round, which adds one tree for each class.
    validation_ : dict
        Which rows validated the later stages and why, and how much evidence the rows were.
    validation_losses_ : dict
        The validation loss after the `"first_stage"`, the `"crosses"` and the `"trees"`.

    See Also
    --------
    FMClassifier : The default first stage. It is quicker, and it can learn on Dask.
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
        max_leaf_nodes: int = 64,
        learning_rate: float | str = "auto",
        monotonic_cst: Any = None,
        cv: Any = None,
        scoring: Any = None,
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

    @available_if(_can_stream)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Update the first stage and the crosses with new rows, and add a few trees.

        On a model that is not fitted, this is `fit`.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        classes : array-like, default=None
            If given, it must list the classes of the first rows.

        Returns
        -------
        self : estimator
        """
        is_fitted = self.__sklearn_is_fitted__()
        if classes is not None:
            known = self.classes_ if is_fitted else np.unique(read_labels(y))
            if not np.array_equal(np.unique(classes), known):
                raise ValueError(f"classes differs from those of the first rows, {known.tolist()}.")
        if self.class_weight == "balanced":
            raise ValueError(
                'partial_fit cannot tell what "balanced" is: pass class_weight a dict.'
            )
        if not is_fitted:
            return self.fit(X, y, sample_weight)
        return self._partial_fit(Given(X, y, sample_weight), None)


# Where the trees have a loss that the first stage lacks, it fits the mean on the same scale.
_FIRST_LOSSES = {
    "absolute_error": "squared_error",
    "quantile": "squared_error",
    "tweedie": "poisson",
}


@documented(
    **PARAMETERS,
    loss=(
        '{"squared_error", "absolute_error", "quantile", "log_loss", "poisson", "tweedie"}',
        '"absolute_error" predicts the median, and "quantile" any quantile. "log_loss" is for '
        'rates from 0 to 1, "poisson" for counts, and "tweedie" for amounts that are often 0.',
    ),
    quantile=("float", 'The quantile that `loss="quantile"` predicts, which needs it.'),
    power=(
        "float",
        'For `loss="tweedie"`: the variance grows as this power of the mean. None is 1.5.',
    ),
)
class CTRBoostRegressor(TargetPredictions, BoostedSupervised):
    """The most accurate regressor: a factorization machine, then crosses, then boosted trees.

    Attributes
    ----------
    estimator_, crosses_, n_trees_, history_, validation_, validation_losses_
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
    _rules: ClassVar[dict[str, Rule]] = {
        "loss": one_of(*REGRESSION_LOSSES, *_FIRST_LOSSES),
        "quantile": NONE | FRACTION,
        "power": NONE | number("a number above 1 and below 2", lambda power: 1 < power < 2),
    }
    quantile: float | None
    power: float | None

    def __init__(
        self,
        estimator: Any = None,
        *,
        loss: str = "squared_error",
        quantile: float | None = None,
        power: float | None = None,
        max_crosses: int = 16,
        max_trees: int = 1000,
        max_depth: int = 8,
        max_leaf_nodes: int = 64,
        learning_rate: float | str = "auto",
        monotonic_cst: Any = None,
        cv: Any = None,
        scoring: Any = None,
        offset: str | int | None = None,
        time: str | int | None = "auto",
        encoder: FieldEncoder | None = None,
        fields: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())

    @available_if(_can_stream)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Update the first stage and the crosses with new rows, and add a few trees.

        On a model that is not fitted, this is `fit`.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        self : estimator
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        if self.loss == "quantile":
            raise ValueError(
                'partial_fit cannot update a model with loss="quantile": it would move the scores '
                "that the trees split on. Call fit on all the rows."
            )
        return self._partial_fit(Given(X, y, sample_weight), y)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if (self.quantile is None) == (self.loss == "quantile"):
            raise ValueError('Pass both loss="quantile" and quantile=, or neither.')
        if self.power is not None and self.loss != "tweedie":
            raise ValueError(f'power applies only to loss="tweedie"; got loss={self.loss!r}.')

    def _first_loss(self) -> str | None:
        return None if self.loss == "squared_error" else _FIRST_LOSSES.get(self.loss, self.loss)

    def _first_targets(self, labels: Any) -> dict[str, float]:
        if self.loss == "tweedie" and labels is not None:  # or the error would name "poisson"
            regression_targets(read_labels(labels), self.loss)
        if self.loss not in ("absolute_error", "quantile"):
            return {}
        quantile = self.quantile or 0.5
        return {"clipped_share": constants.CLIPPED_SHARE * min(quantile, 1 - quantile)}

    def _objective(self) -> ObjectiveMaker:
        if self.loss == "absolute_error":
            return partial(Pinball, quantile=0.5, factor=2.0)
        if self.loss == "quantile":
            return partial(Pinball, quantile=float(self.quantile or 0.5))
        if self.loss == "tweedie":
            return partial(Tweedie, power=float(self.power or 1.5))
        return Objective

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("log_loss", "poisson", "tweedie")
        return tags
