"""The parameters' descriptions, written once and added to each estimator's docstring."""

import inspect
import textwrap
from collections.abc import Callable
from typing import TypeVar

from sklearn.base import RegressorMixin

Estimator = TypeVar("Estimator", bound=type)

_PARAMETERS = {
    "n_factors": ("int", "Length of each feature's embedding."),
    "loss": (
        '{"log_loss", "hinge", "squared_error"}',
        'What to minimise. Only "log_loss", the logistic loss, gives `predict_proba`.',
    ),
    "solver": (
        '{"adagrad", "sgd", "ftrl"}',
        'The optimiser. FTRL is AdaGrad with an L1 penalty by default. With SGD, `alpha="auto"` is '
        "a fixed penalty.",
    ),
    "learning_rate": ('float or "auto"', 'The step size. "auto" allows for the number of fields.'),
    "alpha": (
        'float or "auto"',
        'A number adds `alpha / 2` times the squared weights to the mean loss. "auto" learns each '
        "field's regularisation during training.",
    ),
    "l1": (
        'float or "auto"',
        'An L1 penalty on the summed loss, which sets linear weights to exactly zero. "auto" is 1 '
        "for FTRL, and otherwise 0.",
    ),
    "hidden_layer_sizes": ("tuple of int", "Units in each hidden layer."),
    "activation": ('{"relu", "tanh"}', "Activation of the hidden layers."),
    "dropout": ("float", "Share of the hidden units that each training row drops."),
    "batch_norm": ("bool", "Normalise each hidden layer, over 64 rows of a mini-batch at a time."),
    "batch_size": (
        'int or "auto"',
        'Most rows in a mini-batch. "auto" is 256, or fewer on a small table.',
    ),
    "max_iter": (
        'int or "auto"',
        'Most epochs, including the last ones on all the rows. "auto" is up to 150, and as few as '
        "6 on millions of rows. It also stops a large fit once the gains are very small.",
    ),
    "tol": ("float", "The least relative fall in the validation loss that counts as improving."),
    "early_stopping": (
        'bool or "auto"',
        'Stop when the validation loss stops improving, and keep the best weights. "auto" does so '
        "if it can hold out rows whose targets differ.",
    ),
    "validation_fraction": ("float", "Share of the rows to hold out, up to 100,000 rows."),
    "validation_split": (
        '{"auto", "random", "last"}',
        'Which rows to hold out. "auto" takes the newest where `time` gives an order. "last" takes '
        "the last rows of `X` unless `time` names a column.",
    ),
    "time": (
        'str, int, "auto" or None',
        "The column of dates or numbers that orders the rows, so that the newest are held out. "
        '"auto" looks for a sorted column. None says that the rows have no order.',
    ),
    "scoring": (
        "str or callable",
        "A scikit-learn scorer that decides when to stop, in place of the loss. Its values are in "
        '`history_["validation_score"]`.',
    ),
    "offset": (
        "str or int",
        "A column of `X` that is added to the score and not learned from, such as the log of an "
        "exposure or another model's log odds.",
    ),
    "n_iter_no_change": (
        "int",
        'Stop after this many validation checks without an improvement. With `alpha="auto"`, a '
        "long fit waits for a third of its checks so far.",
    ),
    "class_weight": ('dict or "balanced"', "Multiplies the weight of each class's rows."),
    "negative_rate": (
        "float",
        "Share of the negatives that the training rows kept. Predictions are corrected for it.",
    ),
    "half_life": (
        "float",
        "In `partial_fit`, the number of newer rows after which a row counts half.",
    ),
    "warm_start": ("bool", "Let `fit` go on from the fitted model, and keep what it learned."),
    "encoder": ("FieldEncoder", "How to read `X`. It is cloned, and searchable as `encoder__...`."),
    "fields": (
        "array or dict",
        "The field of each column of a sparse matrix. By default they are inferred.",
    ),
    "n_jobs": (
        "int",
        "Threads; None is one and -1 is all. On one, a `random_state` always gives the same model. "
        "On more, rare features are updated without locks, so fits differ slightly.",
    ),
    "random_state": ("int or RandomState", "Seeds the first weights, the order and the noise."),
    "verbose": ("int", "Show a progress bar with the losses."),
}

_REGRESSOR_PARAMETERS = {
    "loss": (
        '{"squared_error", "log_loss", "poisson"}',
        'What to minimise. "log_loss" is for rates from 0 to 1, with the impressions as weights, '
        'and "poisson" is for counts.',
    ),
}

NETWORK_PARAMETERS = {
    "solver": ('{"adam", "adagrad"}', "Trains the layers. The embeddings always use AdaGrad."),
    "learning_rate": (
        'float or "auto"',
        'The step size of the layers. "auto" is 0.003 for Adam and 0.01 for AdaGrad. It falls '
        "whenever the validation loss fails to improve.",
    ),
}

RANKER_PARAMETERS = {
    "query": (
        "column or list of columns",
        "The query's columns, by name or position. If `X` has two columns, None means the first.",
    ),
    "document": (
        "column or list of columns",
        "The document's columns. By default, all the others.",
    ),
    "max_iter": ("int", "Most epochs, including the last ones on all the rows."),
    "n_iter_no_change": ("int", "Stop after this many validation checks without an improvement."),
    "validation_fraction": (
        "float",
        "Share of the rows to hold out, up to 20,000: whole queries where those are text or `qid`, "
        "and otherwise rows within queries. The last epochs then train on all the rows.",
    ),
    "early_stopping": (
        'bool or "auto"',
        'Stop when the validation NDCG stops improving, and keep the best parameters. "auto" does '
        "so if it can hold out 100 rows.",
    ),
    "n_jobs": ("int", "Threads; None is one and -1 is all. They do not change the result."),
}


_ATTRIBUTES = """
encoder_ : FieldEncoder
    The fitted encoder.
feature_importances_ : ndarray
    The importance of each column of `X`. They sum to 1.
history_ : dict
    The `epoch`, `train_loss` and `validation_loss` of each check; `n_iter_` counts epochs.
validation_ : dict
    Which rows were held out and why, and the effective sample size."""


def documented(**overrides: tuple[str, str]) -> Callable[[Estimator], Estimator]:
    """Insert a Parameters section before a docstring's others, and the usual attributes."""

    def decorate(estimator: Estimator) -> Estimator:
        lines = ["Parameters", "----------"]
        regresses = issubclass(estimator, RegressorMixin)
        texts = _PARAMETERS | (_REGRESSOR_PARAMETERS if regresses else {}) | overrides
        for name, parameter in inspect.signature(estimator).parameters.items():
            kind, meaning = texts[name]
            lines.append(f"{name} : {kind}, default={parameter.default!r}")
            lines += textwrap.wrap(meaning, 88, initial_indent="    ", subsequent_indent="    ")
        summary, marker, rest = inspect.cleandoc(estimator.__doc__ or "").partition(
            "\n\nAttributes\n"
        )
        if hasattr(estimator, "coef_") and "encoder_ :" not in rest:
            rest = rest.replace("\n\nSee Also", _ATTRIBUTES + "\n\nSee Also")
        estimator.__doc__ = summary + "\n\n" + "\n".join(lines) + marker + rest
        return estimator

    return decorate
