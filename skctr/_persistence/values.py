"""Turn estimators and their documents into JSON and named arrays, and back."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from .._support.documents import Document, Storable
from .._support.validation import require
from .archive import DTYPE_KINDS, member_name
from .splitters import is_splitter, splitter_from_document, splitter_to_document

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def is_storable(value: Any) -> bool:
    """Tell skctr's own classes from all others, a user's subclasses included."""
    return type(value) in (Pipeline, Storable.by_name.get(type(value).__name__))


class Packer:
    """Collects the arrays, which stay unchanged until `locks` is closed."""

    def __init__(self, training_state: bool, locks: ExitStack) -> None:
        self.training_state = training_state
        self.locks = locks
        self.arrays: dict[str, np.ndarray] = {}

    def pack(self, value: Any, place: str) -> Any:
        """Return JSON for a value. `place` names it in a refusal."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if is_storable(value):
            return {"$estimator": self._estimator(value)}
        if isinstance(value, np.ndarray | pd.Index | pd.Series):
            return self._array(np.asarray(value, order="C"), place)
        if isinstance(value, list | tuple | set | frozenset | range):
            items = [self.pack(item, place) for item in value]
            return {"$tuple": items} if isinstance(value, tuple) else items
        if isinstance(value, Mapping):
            if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return {key: self.pack(item, place) for key, item in value.items()}
            return {"$dict": self.pack(list(map(list, value.items())), place)}
        if isinstance(value, np.random.RandomState):
            return {"$random_state": self.pack(value.get_state(legacy=False), place)}
        if is_splitter(value):
            return {"$splitter": self.pack(splitter_to_document(value), place)}
        advice = (
            "Set it to None before saving, and set it again after loading."
            if callable(value)
            else "Use pickle or joblib for anything else."
        )
        raise TypeError(
            f"{place} holds a {type(value).__name__}, which skctr.save cannot store: a file has no "
            f"code, only plain values, scikit-learn's splitters and skctr's own estimators and "
            f"transformers. {advice}"
        )

    def _array(self, array: np.ndarray, place: str) -> Document:
        is_text = array.dtype.kind == "T" and array.ndim == 1
        if array.dtype.kind not in DTYPE_KINDS and not is_text:
            items = self.pack(array.ravel().tolist(), place)
            return {"$objects": {"shape": list(array.shape), "items": items}}
        name = member_name(len(self.arrays), array)
        self.arrays[name] = array
        return {"$array": name}

    def _estimator(self, estimator: Any) -> Document:
        name = type(estimator).__name__
        parameters = estimator.get_params(deep=False)
        state = None
        if isinstance(estimator, Pipeline):
            parameters.pop("memory")  # a cache is a folder of pickles
        else:
            self.locks.enter_context(estimator.__skctr_reading__())
            state = estimator.__skctr_save__(self.training_state)
        return {
            "class": name,
            "parameters": {
                key: self.pack(value, f"The parameter {key} of {name}")
                for key, value in parameters.items()
            },
            "state": self.pack(state, f"The fitted {name}"),
        }


class Stored(NamedTuple):
    """An estimator as a file describes it."""

    name: str
    parameters: Document
    state: Document | None

    def build(self) -> Any:
        if self.name == "Pipeline":
            require("memory" not in self.parameters, "pipeline")
            pipeline = Pipeline(**self.parameters)
            steps = [step for _, step in pipeline.steps if step not in (None, "passthrough")]
            require(all(map(is_storable, steps)), "pipeline")
            return pipeline
        estimator = Storable.by_name[self.name](**self.parameters)
        if self.state is not None:
            estimator.__skctr_load__(self.state)
        return estimator


def random_state(state: Document) -> np.random.RandomState:
    require(state["bit_generator"] in _BIT_GENERATORS, "random state")
    # numpy does not check the two positions, and reads from its buffers at them.
    require(0 <= state["state"].get("pos", 0) <= 624, "random state")
    require(0 <= state.get("buffer_pos", 0) <= 4, "random state")
    generator = np.random.RandomState(getattr(np.random, state["bit_generator"])())
    generator.set_state(state)
    return generator


def _objects(contents: Document) -> np.ndarray:
    items = contents["items"]
    shape = contents["shape"]
    require(all(length <= len(items) for length in shape), "shape of an array")  # as (N, 0) is not
    return np.fromiter(items, object, len(items)).reshape(shape)


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "$float": float,
    "$tuple": tuple,
    "$dict": dict,
    "$objects": _objects,
    "$random_state": random_state,
    "$splitter": splitter_from_document,
}


def unpack(
    value: Any,
    array: Callable[[str], np.ndarray],
    migrate: Callable[[Stored], Stored] | None = None,
) -> Any:
    """Invert `Packer.pack`. `array` returns the member of a name."""
    if isinstance(value, list):
        return [unpack(item, array, migrate) for item in value]
    if not isinstance(value, dict):
        return value
    if not any(key.startswith("$") for key in value):
        return {key: unpack(item, array, migrate) for key, item in value.items()}
    ((tag, contents),) = value.items()
    if tag == "$array":
        return array(contents)
    contents = unpack(contents, array, migrate)
    if tag != "$estimator":
        return _BUILDERS[tag](contents)
    stored = Stored(contents["class"], contents["parameters"], contents["state"])
    return (migrate(stored) if migrate else stored).build()
