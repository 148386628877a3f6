"""`save` and `load`."""

import os
import zipfile
from contextlib import ExitStack
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._support.validation import require
from . import format1, format2
from .archive import ArchiveReader, write_archive
from .values import Packer, is_storable, unpack
from .writing import replacing

FORMAT = 3
_UNPACKERS = {1: format1.unpack, 2: format2.unpack, FORMAT: unpack}


def save(
    model: BaseEstimator, path: str | os.PathLike[str], *, training_state: bool = True
) -> None:
    """Write a fitted model, with its encoder, to one file that every later release can open.

    The file is replaced in one step, so a crash or a full disk leaves an older one whole. Other
    threads may go on using the model: a `partial_fit` waits until the file is written.

    Parameters
    ----------
    model : estimator
        One of skctr's models or transformers, or a `Pipeline` of them.
    path : str or path
        A file, or a pipe or a device to write to.
    training_state : bool, default=True
        Keep what further training needs, which includes a noisy sketch of the training rows'
        hashes, and a ranker's documents. Without it the file is smaller, and the model only
        predicts and explains.

    Raises
    ------
    TypeError
        If the model holds code, such as a function for `scoring`, a splitter that is not
        scikit-learn's, or a step from another library.

    See Also
    --------
    load : Read the file.
    skctr.export.to_onnx : Write a model for serving without Python.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skctr import FMClassifier, load
    >>> model = FMClassifier().fit([["a"], ["b"]] * 10, [0, 1] * 10)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.skctr")
    ...     save(model, path)
    ...     load(path).predict([["b"]])
    array([1])
    """
    if not is_storable(model):
        raise TypeError(
            "skctr.save takes one of skctr's models or transformers, or a Pipeline of them; "
            f"got a {type(model).__name__}."
        )
    check_is_fitted(model)
    with ExitStack() as locks:
        packer = Packer(training_state, locks)
        packed = packer.pack(model, "The model")
        unpack(packed, packer.arrays.__getitem__)  # what `load` would refuse is not written
        with replacing(path) as file:
            write_archive(file, {"skctr_format": FORMAT, "model": packed}, packer.arrays)


def load(path: str | os.PathLike[str], *, mmap: bool = False) -> Any:
    """Read what `save` wrote, in this release or an earlier one. No code in the file is run.

    Parameters
    ----------
    path : str or path
    mmap : bool, default=False
        Map the weights instead of reading them, so that processes share one copy.

    Returns
    -------
    model : estimator

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or comes from a newer release.

    See Also
    --------
    save : Write the file.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                reader = ArchiveReader(archive, file, mmap)
                document = reader.document()
                version = document["skctr_format"]
                if version <= FORMAT:
                    model = _UNPACKERS[version](document["model"], reader.array)
                    require(is_storable(model), "kind of model")
                    check_is_fitted(model)
                    return model
        except MemoryError:
            raise
        except Exception as error:  # damage can surface in any of zip, JSON, numpy and the checks
            raise ValueError(f"{path} is damaged, or is not a skctr model: {error!r}") from error
    raise ValueError(
        f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade skctr."
    )
