"""The values that the estimators' parameters may take."""

import numpy as np

from .._encoding.field_encoder import FieldEncoder
from .._models.table import MAX_FACTORS
from .._support.validation import (
    AUTO,
    BOOLEAN,
    FRACTION,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    Rule,
    instance,
    integer,
    number,
    one_of,
)

RULES = {
    "n_factors": integer(1, MAX_FACTORS),
    "solver": one_of("adagrad", "sgd", "ftrl"),
    "learning_rate": AUTO | POSITIVE,
    "alpha": AUTO | NON_NEGATIVE,
    "l1": AUTO | NON_NEGATIVE,
    "max_iter": AUTO | integer(1),
    "tol": NON_NEGATIVE,
    "early_stopping": AUTO | BOOLEAN,
    "validation_fraction": FRACTION,
    "validation_split": one_of("auto", "random", "last"),
    "n_iter_no_change": integer(1),
    "scoring": NONE | instance("the name of a scorer", str) | Rule("a callable", callable),
    "offset": NONE | instance("the name of a column", str) | integer(0),
    "time": NONE | instance('"auto", the name of a column', str) | integer(0),
    "warm_start": BOOLEAN,
    "half_life": NONE | POSITIVE,
    "negative_rate": number("a number above 0 and at most 1", lambda rate: 0 < rate <= 1),
    "encoder": NONE | instance("a FieldEncoder", FieldEncoder),
    "n_jobs": NONE
    | Rule("a non-zero integer", lambda n: integer(-(2**16), 2**16).accepts(n) and n),
    "verbose": integer(0) | BOOLEAN,
    "hidden_layer_sizes": Rule(
        "a sequence of positive integers",
        lambda sizes: np.ndim(sizes) == 1 and all(map(integer(1, 2**16).accepts, sizes)),
    ),
    "activation": one_of("relu", "tanh"),
    "dropout": number("a number from 0 to below 1", lambda rate: 0 <= rate < 1),
    "batch_norm": BOOLEAN,
    "batch_size": AUTO | integer(2),
}
