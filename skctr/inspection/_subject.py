"""Reach the score and the encoded rows of any fitted model."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._encoding.field_encoder import FieldEncoder
from .._estimators.score import CosineScore, Score
from .._input.table import listed
from .._kernels.rows import Rows
from .._support.sampling import sample_indices

Function = TypeVar("Function", bound=Callable[..., Any])


def encoder_of(model: Any) -> FieldEncoder:
    if not isinstance(model, FieldEncoder) and not hasattr(model, "__skctr_scores__"):
        raise TypeError(
            f"Expected one of skctr's models; got a {type(model).__name__}. For a Pipeline, pass "
            "pipeline[-1] and pipeline[:-1].transform(X)."
        )
    check_is_fitted(model)
    return model if isinstance(model, FieldEncoder) else model.encoder_


def reading(function: Function) -> Function:
    """Keep other threads from training the function's first argument while it runs."""

    @wraps(function)
    def locked(model: Any, *arguments: Any, **options: Any) -> Any:
        encoder_of(model)
        with model.__skctr_reading__():
            return function(model, *arguments, **options)

    return cast(Function, locked)


def _scores_of(model: Any) -> list[Score]:
    return [] if encoder_of(model) is model else model.__skctr_scores__()


def score_of(model: Any, target: Any, cosine: bool = False) -> Score:
    """Return the model's score, or for a classifier that of the class `target`."""
    scores = _scores_of(model)
    if not scores or (isinstance(scores[0], CosineScore) and not cosine):
        raise TypeError(f"The score of a {type(model).__name__} is no sum over its fields.")
    if not hasattr(model, "classes_"):
        return scores[0]
    classes = model.classes_.tolist()
    if target not in classes and (len(classes) > 2 or target is not None):
        raise ValueError(f"Pass one of the classes as target: {listed(classes)}.")
    score = scores[classes.index(target) if len(classes) > 2 else 0]
    return replace(score, sign=-1) if len(classes) == 2 and target == classes[0] else score


def plain_rows(model: Any, X: Any, most: int | None = None) -> Rows:
    """Encode `X`, or up to `most` rows spread over it, without the crosses."""
    encoding = encoder_of(model).encoding_
    scores = _scores_of(model)
    X = scores[0].read(X)[0] if scores else encoding.conform(X, type(model).__name__)
    X = X[sample_indices(X.shape[0], most)] if most and X.shape[0] > most else X
    return encoding.encode(X, crosses=False)


def field_names(model: Any) -> np.ndarray:
    """Return the names of the fields that are not crosses."""
    space = encoder_of(model).encoding_.space
    return np.array(space.names[: space.n_plain_fields], object)
