"""Checks of parameters and of stored state, with messages that name the culprit."""

import importlib
import math
from collections.abc import Callable
from numbers import Integral, Real
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np


class Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        description = f"{self.description} or {other.description}"
        return Rule(description, lambda value: self.accepts(value) or other.accepts(value))


def one_of(*options: str | None) -> Rule:
    description = " or ".join(map(repr, options))
    return Rule(description, lambda value: isinstance(value, str | None) and value in options)


def integer(low: int, high: float = math.inf) -> Rule:
    span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
    return Rule(
        f"an integer {span}",
        lambda value: isinstance(value, Integral) and low <= int(value) <= high,
    )


def number(description: str, accepts: Callable[[Any], bool]) -> Rule:
    return Rule(description, lambda value: isinstance(value, Real) and accepts(value))


def instance(description: str, *kinds: type) -> Rule:
    return Rule(description, lambda value: isinstance(value, kinds))


NONE = one_of(None)
AUTO = one_of("auto")
BOOLEAN = instance("True or False", bool, np.bool_)
POSITIVE = number("a positive number", lambda value: 0 < value < math.inf)
NON_NEGATIVE = number("a number of at least 0", lambda value: 0 <= value < math.inf)
FRACTION = number("a number above 0 and below 1", lambda value: 0 < value < 1)


def check_parameters(estimator: Any, rules: dict[str, Rule]) -> None:
    """Apply each rule to the estimator's parameter of that name, if it has one."""
    for name, rule in rules.items():
        if name not in vars(estimator):
            continue
        value = getattr(estimator, name)
        if not rule.accepts(value):
            owner = type(estimator).__name__
            raise ValueError(f"{name} of {owner} must be {rule.description}; got {value!r}.")


def require(condition: Any, what: str) -> None:
    """Refuse a stored model in which `what` does not hold."""
    if not condition:
        raise ValueError(f"inconsistent {what}")


def require_array(array: Any, dtype: Any, shape: tuple[int | None, ...], what: str) -> None:
    """Refuse a stored array of another type or shape. None stands for any length."""
    require(isinstance(array, np.ndarray) and array.dtype == dtype, what)
    require(array.ndim == len(shape) and array.flags.c_contiguous, what)
    require(all(want in (None, got) for want, got in zip(shape, array.shape, strict=True)), what)


def fill_arrays(views: Any, stored: Any, what: str) -> None:
    """Copy stored arrays into views, where both are nested alike in lists and dicts."""
    if isinstance(views, np.ndarray):
        require_array(stored, views.dtype, views.shape, what)
        views[...] = stored
        return
    require(len(views) == len(stored), what)
    keys = views if isinstance(views, dict) else range(len(views))
    for key in keys:
        fill_arrays(views[key], stored[key], what)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        command = f'pip install ".[{extra}]"'
        raise ImportError(f"This needs {module}. In a clone of skctr, run: {command}") from error
