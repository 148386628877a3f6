"""scikit-learn's splitters, as a class's name and the arguments of its constructor."""

from inspect import signature
from typing import Any

from sklearn import model_selection

from .._support.documents import Document

# A file can name only these, so it cannot choose what `load` calls.
_CLASSES = {
    splitter.__name__: splitter
    for splitter in (
        model_selection.GroupKFold,
        model_selection.GroupShuffleSplit,
        model_selection.KFold,
        model_selection.LeaveOneGroupOut,
        model_selection.LeaveOneOut,
        model_selection.LeavePGroupsOut,
        model_selection.LeavePOut,
        model_selection.PredefinedSplit,
        model_selection.RepeatedKFold,
        model_selection.RepeatedStratifiedKFold,
        model_selection.ShuffleSplit,
        model_selection.StratifiedGroupKFold,
        model_selection.StratifiedKFold,
        model_selection.StratifiedShuffleSplit,
        model_selection.TimeSeriesSplit,
    )
}


def is_splitter(value: Any) -> bool:
    """Tell scikit-learn's own splitters from all others, a user's subclasses included."""
    return type(value) in _CLASSES.values()


def splitter_to_document(splitter: Any) -> Document:
    # The repeated splitters keep `n_splits` in `cvargs`.
    attributes = vars(splitter) | getattr(splitter, "cvargs", {})
    parameters = {name: attributes[name] for name in signature(type(splitter)).parameters}
    return {"class": type(splitter).__name__, "parameters": parameters}


def splitter_from_document(document: Document) -> Any:
    return _CLASSES[document["class"]](**document["parameters"])
