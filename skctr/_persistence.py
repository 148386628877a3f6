"""`save` and `load`: a model as a zip of one JSON document and plain arrays. See docs/format.md."""

import json
import math
import os
import struct
import typing
import zipfile
from dataclasses import fields, is_dataclass, replace
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.dtypes import StringDType
from numpy.lib import format as npy
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ._encoding.columns import Field
from ._encoding.dense import DenseLayout
from ._encoding.encoder import FieldEncoder
from ._encoding.sparse import SparseLayout
from ._encoding.vocabulary import Vocabulary
from ._estimators import deepfm, dssm, ffm, fm, fm_ranker, lr, wide_deep
from ._estimators.base import Model
from ._files import replacing
from ._kernels.pooling import Wiring
from ._kernels.vectors import aligned_zeros
from ._training.network import Network
from ._training.weights import Weights
from ._validation import require

FORMAT = 1
_DOCUMENT = "model.json"
_ALIGNMENT = 64
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of a member's name and extra field

_ESTIMATORS = {
    name: kind
    for module in (lr, fm, ffm, wide_deep, deepfm, fm_ranker, dssm)
    for name, kind in vars(module).items()
    if name[0] != "_" and isinstance(kind, type) and kind.__module__ == module.__name__
} | {"FieldEncoder": FieldEncoder}
_PARTS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (DenseLayout, Field, Network, SparseLayout, Vocabulary, Weights, Wiring)
}
# The fitted attributes that a file may set, and their types.
_STATE: dict[str, Any] = {
    "n_features_in_": int,
    "feature_names_in_": np.ndarray,
    "encoder_": FieldEncoder,
    "history_": dict,
    "n_iter_": int,
    "classes_": np.ndarray,
    "target_mean_": float,
    "target_scale_": float,
    "residual_": bool,
    "_heads": list[Weights],
    "_seed": int,
    "_weight_unit": float,
    "_sides": list[list[int]],
    "_columns": list[int],
    "_names": list[str],
    "_named": bool,
    "_layout": DenseLayout | SparseLayout,
    "_vocabulary": Vocabulary,
    "_crosses": list[Field],
}


class _Writer:
    def __init__(self, archive: zipfile.ZipFile, file: IO[bytes], training_state: bool) -> None:
        self.archive, self.file, self.training_state = archive, file, training_state

    def array(self, array: np.ndarray) -> str:
        member = zipfile.ZipInfo(f"{len(self.archive.filelist)}.npy")
        used = self.file.tell() + _LOCAL_HEADER.size + len(member.filename) + 4 + 20  # 20 for zip64
        member.extra = struct.pack("<HH", 0xD935, -used % _ALIGNMENT) + bytes(-used % _ALIGNMENT)
        with self.archive.open(member, "w", force_zip64=True) as target:
            npy.write_array(target, np.ascontiguousarray(array), version=(1, 0), allow_pickle=False)
        return member.filename

    def estimator(self, estimator: Any) -> dict[str, Any]:
        state = {name: value for name, value in vars(estimator).items() if name in _STATE}
        if "_heads" in state:
            n_features = len(estimator.encoder_._vocabulary)
            state["_heads"] = [
                weights.trimmed(n_features, self.training_state) for weights in state["_heads"]
            ]
        if "_vocabulary" in state and not self.training_state:
            state["_vocabulary"] = replace(state["_vocabulary"], waiting=Vocabulary().waiting)
        return {"params": self.named(estimator.get_params(deep=False)), "state": self.named(state)}

    def named(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in values.items()}

    def encode(self, value: Any) -> Any:
        """Return JSON for a value. Anything but a scalar or a list is `{kind: contents}`."""
        value = value.item() if isinstance(value, np.generic) else value
        kind = type(value).__name__
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if _ESTIMATORS.get(kind) is type(value):
            return {kind: self.estimator(value)}
        if _PARTS.get(kind) is type(value):
            names = (
                [field.name for field in fields(value)] if is_dataclass(value) else value._fields
            )
            return {kind: self.named({name: getattr(value, name) for name in names})}
        if isinstance(value, pd.Index | pd.Series | np.ndarray):
            return self.encode_array(np.asarray(value))
        if isinstance(value, list | set | range):
            return list(map(self.encode, value))
        if isinstance(value, tuple):
            return {"tuple": list(map(self.encode, value))}
        if isinstance(value, dict):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if isinstance(value, np.random.RandomState):
            return {"RandomState": self.encode(value.get_state())}
        raise TypeError(f"skctr.save cannot store a {kind}. It takes skctr's own estimators.")

    def encode_array(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype == object:
            return {"objects": self.encode(array.tolist())}
        if array.dtype.kind == "T":
            filled = np.flatnonzero(array != "")
            text = np.frombuffer(json.dumps(array[filled].tolist()).encode(), np.uint8)
            return {"texts": [self.array(array != ""), self.array(text)]}
        return {"array": self.array(array)}


def _has_type(value: Any, kind: Any) -> bool:
    if typing.get_origin(kind) is list:
        return isinstance(value, list) and all(
            _has_type(item, *typing.get_args(kind)) for item in value
        )
    return isinstance(value, int | float if kind is float else kind)


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, file: IO[bytes], mmap: bool) -> None:
        self.archive, self.file, self.mmap = archive, file, mmap
        members = archive.infolist()
        require(
            all(member.compress_type == zipfile.ZIP_STORED for member in members), "compression"
        )
        require(
            sum(member.file_size for member in members) <= os.fstat(file.fileno()).st_size, "sizes"
        )
        self.unread = {member.filename: member for member in members}

    def array(self, name: str) -> np.ndarray:
        member = self.unread.pop(name)
        with self.archive.open(member) as source:
            require(npy.read_magic(source) == (1, 0), "array header")
            shape, fortran, dtype = npy.read_array_header_1_0(source)
            start, size = source.tell(), math.prod(shape) * dtype.itemsize
            require(
                dtype.kind in "biufUSM" and not fortran and start + size == member.file_size,
                "array header",
            )
            mapped = self.mmap and dtype == np.float32 and size >= 2**16
            room = aligned_zeros(1 if mapped else size // 4 + 1).view(np.uint8)
            for at in range(0, size, 2**20):  # reading to the end also verifies the checksum
                block = source.read(2**20)
                if not mapped:
                    room[at : at + len(block)] = np.frombuffer(block, np.uint8)
        if not mapped:
            return room[:size].view(dtype).reshape(shape)
        self.file.seek(member.header_offset)
        start += (
            member.header_offset
            + _LOCAL_HEADER.size
            + sum(_LOCAL_HEADER.unpack(self.file.read(_LOCAL_HEADER.size)))
        )
        # Copy-on-write: processes share the pages, and further training leaves the file alone.
        return np.asarray(np.memmap(self.file, dtype, "c", start, shape))

    def named(self, values: dict[str, Any], types: dict[str, Any] | None = None) -> dict[str, Any]:
        decoded = {name: self.decode(value) for name, value in values.items()}
        for name, value in decoded.items() if types else ():
            require(types and name in types and _has_type(value, types[name]), name)
        return decoded

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self.decode, value))
        if not isinstance(value, dict):
            return value
        ((kind, contents),) = value.items()
        if kind in _ESTIMATORS:
            estimator = _ESTIMATORS[kind](**self.named(contents["params"]))
            estimator.__dict__.update(self.named(contents["state"], _STATE))
            return estimator
        if kind in _PARTS:
            return _PARTS[kind](**self.named(contents, typing.get_type_hints(_PARTS[kind])))
        if kind == "array":
            return self.array(contents)
        if kind == "texts":
            filled, text = map(self.array, contents)
            texts = np.zeros(len(filled), StringDType())
            texts[filled.astype(bool)] = json.loads(text.tobytes())
            return texts
        if kind == "RandomState":
            state, position = np.random.RandomState(), self.decode(contents)
            require(0 <= position[2] <= 624, "random state")
            state.set_state(position)
            return state
        builders: dict[str, Any] = {
            "float": float,
            "tuple": tuple,
            "dict": dict,
            "objects": lambda items: np.array(items, object),
        }
        return builders[kind](self.decode(contents))


def save(
    model: BaseEstimator, path: str | os.PathLike[str], *, training_state: bool = True
) -> None:
    """Write a fitted model, with its encoder, to one file that every later release can open.

    The file is replaced in one step, so a crash or a full disk leaves an older one whole.

    Parameters
    ----------
    model : estimator
        One of skctr's models, or a `FieldEncoder`.
    path : str or path
    training_state : bool, default=True
        Keep the optimiser's state. Without it the file is smaller, and the model only predicts.
    """
    if _ESTIMATORS.get(type(model).__name__) is not type(model):
        raise TypeError(f"skctr.save takes one of skctr's models; got a {type(model).__name__}.")
    check_is_fitted(model)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        tree = _Writer(archive, file, training_state).encode(model)
        archive.writestr(
            zipfile.ZipInfo(_DOCUMENT), json.dumps({"skctr_format": FORMAT, "model": tree})
        )


def load(path: str | os.PathLike[str], *, mmap: bool = False) -> Any:
    """Read a model that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
    mmap : bool, default=False
        Map the weights instead of reading them, so that processes share one copy.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or comes from a newer release.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                reader = _Reader(archive, file, mmap)
                document = json.loads(archive.read(_DOCUMENT))
                if (version := document["skctr_format"]) <= FORMAT:
                    require(version == FORMAT, "format version")
                    model = reader.decode(document["model"])
                    require(isinstance(model, Model | FieldEncoder), "model kind")
                    model._check_state()
                    return model
        except MemoryError:
            raise
        except Exception as error:  # damage can surface in any of zip, JSON, numpy and the checks
            raise ValueError(f"{path} is damaged, or is not a skctr model: {error!r}") from error
    raise ValueError(
        f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade skctr."
    )
