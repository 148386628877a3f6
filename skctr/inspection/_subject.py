"""Reach the score and the encoded rows of any fitted model."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._encoding.encoder import FieldEncoder
from .._encoding.numbers import spaced
from .._encoding.table import listed
from .._estimators.base import Model
from .._estimators.dssm import DSSMRanker
from .._estimators.ranker import Ranker
from .._estimators.tasks import Classifier, Regressor
from .._kernels.optimisers import WEIGHT
from .._kernels.rows import Rows
from .._training.weights import Weights


class Score(NamedTuple):
    """What the user sees is `bias + scale * (the weights' score without their bias)`."""

    weights: Weights
    bias: float
    scale: float


def encoder_of(model: Any) -> FieldEncoder:
    if not isinstance(model, Model | FieldEncoder):
        raise TypeError(
            f"Expected one of skctr's models; got a {type(model).__name__}. For a Pipeline, pass "
            "pipeline[-1] and pipeline[:-1].transform(X)."
        )
    check_is_fitted(model)
    return model if isinstance(model, FieldEncoder) else model.encoder_


def score_of(model: Any, target: Any) -> Score:
    """Return the model's score, or with more than two classes, that of the class `target`."""
    if encoder_of(model) is model or isinstance(model, DSSMRanker):
        raise TypeError(f"The score of a {type(model).__name__} is no sum over its fields.")
    if isinstance(model, Regressor):
        return Score(model._heads[0], model.intercept_, model.target_scale_)
    if not isinstance(model, Classifier):
        return Score(model._heads[0], float(model._heads[0].bias[0, WEIGHT]), 1.0)
    classes = model.classes_.tolist()
    if target not in classes and (len(classes) > 2 or target is not None):
        raise ValueError(f"Pass one of the classes as target: {listed(classes)}.")
    head = classes.index(target) if len(classes) > 2 else 0
    sign = -1.0 if len(classes) == 2 and target == classes[0] else 1.0
    return Score(model._heads[head], sign * float(model.intercept_[head]), sign)


def plain_rows(model: Any, X: Any, most: int | None = None) -> Rows:
    """Encode `X`, or up to `most` rows spread over it, without the crosses."""
    encoder = encoder_of(model)
    X = (
        model._conform(X)
        if isinstance(model, Ranker)
        else encoder._conform(X, type(model).__name__)
    )
    return encoder._encode_fields(X[spaced(X.shape[0], most)] if most and X.shape[0] > most else X)


def field_names(model: Any) -> np.ndarray:
    """Return the names of the fields that are not crosses."""
    return np.array([field.name for field in encoder_of(model)._plain_fields()], object)
