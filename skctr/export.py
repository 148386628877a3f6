"""Serve a model without Python. `to_onnx` needs the extra `[onnx]`."""

import json
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ._onnx.graph import ML_OPSET, OPSET, Graph, Operation, Port
from ._support.validation import import_extra

__all__ = ["onnx_inputs", "to_onnx"]

_ML_DOMAIN = "ai.onnx.ml"
_IR_VERSION = 9
_MAX_BYTES = 2**31 - 2**24  # of a protobuf message, less room for the operators


def _check(model: Any) -> None:
    if not hasattr(model, "__skctr_graph__"):
        raise TypeError(
            "ONNX export takes one of skctr's classifiers, regressors or rankers; got a "
            f"{type(model).__name__}. The steps before the model in a Pipeline cannot be exported."
        )
    check_is_fitted(model)


def _options(side: str | None, model: Any) -> dict[str, str]:
    is_ranker = hasattr(model, "embed_queries")
    if side is not None and (not is_ranker or side not in ("query", "document")):
        raise ValueError(
            f'side must be None or, for a ranker, "query" or "document"; got {side!r}.'
        )
    return {} if side is None else {"side": side}


def to_onnx(model: Any, *, side: str | None = None) -> Any:
    """Write a model and its encoder as one ONNX graph, with an input for each raw column.

    Parameters
    ----------
    model : estimator
        A classifier, a regressor or a ranker that was fitted on a frame or a dense array.
    side : {"query", "document"}, default=None
        For a ranker, export only the embedding of this side, which reads only its own columns.

    Returns
    -------
    onnx.ModelProto
        A classifier's outputs are "probabilities" and "decision_function", and a regressor's is
        "predictions". A ranker has "query_embeddings", "document_embeddings" and "predictions".
        The `doc_string` of each input says what it takes.

    Raises
    ------
    ValueError
        If a column cannot be read exactly by standard operators, such as hashed text.

    See Also
    --------
    onnx_inputs : Build the graph's inputs from a frame.
    skctr.save : Write a file that skctr itself reads.

    Examples
    --------
    >>> import numpy as np, onnxruntime, pandas as pd
    >>> from skctr import FMClassifier
    >>> X = pd.DataFrame({"site": ["a", "b"] * 10, "ad": ["x"] * 10 + ["y"] * 10})
    >>> model = FMClassifier().fit(X, [0, 1] * 10)
    >>> session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    >>> (probabilities,) = session.run(["probabilities"], onnx_inputs(model, X))
    >>> np.allclose(probabilities, model.predict_proba(X), atol=1e-4)
    True
    """
    _check(model)
    graph = Graph()
    with model.__skctr_reading__():  # the graph shares the model's arrays
        model.__skctr_graph__(graph, **_options(side, model))
        proto = _serialise(graph, type(model).__name__)
    if hasattr(model, "classes_"):
        classes = json.dumps(model.classes_.tolist(), default=str)
        proto.metadata_props.add(key="classes", value=classes)
    return proto


def onnx_inputs(model: Any, X: Any, *, side: str | None = None) -> dict[str, np.ndarray]:
    """Turn raw rows into the inputs of the graph that `to_onnx` writes.

    Parameters
    ----------
    model : estimator
        The model that was exported.
    X : DataFrame, array, or a dict for one row
    side : {"query", "document"}, default=None
        As for `to_onnx`.

    Returns
    -------
    dict of str to ndarray
        The second argument of onnxruntime's `InferenceSession.run`.

    See Also
    --------
    to_onnx : Write the graph. Its example uses this function.
    """
    _check(model)
    with model.__skctr_reading__():
        return model.__skctr_feed__(X, **_options(side, model))


def _needed(graph: Graph) -> tuple[list[Operation], dict[str, np.ndarray]]:
    """Return the operations and the constants that some output depends on."""
    names = {port.node.name for port in graph.outputs.values()}
    operations = []
    for operation in reversed(graph.operations):
        if names.intersection(operation.outputs):
            names.update(operation.inputs)
            operations.append(operation)
    constants = {name: array for name, array in graph.constants.items() if name in names}
    return operations[::-1], constants


def _serialise(graph: Graph, title: str) -> Any:
    onnx = import_extra("onnx", "onnx")
    helper = onnx.helper
    to_tensor = onnx.numpy_helper.from_array

    def attribute(value: Any) -> Any:
        if isinstance(value, np.dtype):
            return helper.np_dtype_to_tensor_dtype(value)
        return to_tensor(value) if isinstance(value, np.ndarray) else value

    def node(operation: Operation) -> Any:
        attributes = {name: attribute(value) for name, value in operation.attributes.items()}
        domain = _ML_DOMAIN if operation.operator == "LabelEncoder" else None
        return helper.make_node(*operation[:3], domain=domain, **attributes)

    def value_info(name: str, port: Port) -> Any:
        dtype = attribute(port.node.dtype)
        return helper.make_tensor_value_info(name, dtype, ["n_rows", *port.shape], port.description)

    if clashes := graph.inputs.keys() & {"", *graph.outputs}:
        raise ValueError(f"A column may not be named {min(clashes)!r} in ONNX. Rename it.")
    operations, constants = _needed(graph)
    operations += [
        Operation("Identity", [port.node.name], [name], {}) for name, port in graph.outputs.items()
    ]
    nodes = list(map(node, operations))
    n_bytes = sum(array.nbytes for array in constants.values())
    n_bytes += sum(node.ByteSize() for node in nodes)
    if n_bytes > _MAX_BYTES:
        raise ValueError(
            f"The graph would take {n_bytes / 1e9:.1f} GB, and an ONNX file holds 2 GB. Lower "
            "n_factors, or pass encoder=FieldEncoder(max_features=...)."
        )
    inputs = [value_info(name, port) for name, port in graph.inputs.items()]
    outputs = [value_info(name, port) for name, port in graph.outputs.items()]
    tensors = [to_tensor(array, name) for name, array in constants.items()]
    return helper.make_model(
        helper.make_graph(nodes, title, inputs, outputs, tensors),
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(_ML_DOMAIN, ML_OPSET)],
        ir_version=_IR_VERSION,
        producer_name="skctr",
    )
