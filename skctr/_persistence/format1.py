"""Read format 1, which stored the classes of release 0.1 by name, as the documents of format 2."""

import json
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.dtypes import StringDType

from .._support.documents import Document
from .._support.validation import require, require_array
from .format1_encoder import upgrade
from .values import Stored, random_state

_PARTS = ("DenseLayout", "Field", "Network", "SparseLayout", "Vocabulary", "Weights", "Wiring")
_LOSSES = {"log_loss": "logistic", "hinge": "hinge", "squared_error": "squared_error"}
_PANEL = 16  # the multiple to which a layer's units were padded


def unpack(value: Any, array: Callable[[str], np.ndarray]) -> Any:
    """Decode a value: a scalar, a list, or `{kind: contents}`."""

    def named(values: Document) -> Document:
        return {name: unpack(item, array) for name, item in values.items()}

    if isinstance(value, list):
        return [unpack(item, array) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, contents),) = value.items()
    if kind in _PARTS:
        return named(contents) | {"class": kind}
    if kind == "array":
        return array(contents)
    if kind == "texts":
        return _texts(*map(array, contents))
    if kind in _BUILDERS:
        return _BUILDERS[kind](unpack(contents, array))
    return _estimator(kind, named(contents["params"]), named(contents["state"])).build()


def _texts(filled: np.ndarray, encoded: np.ndarray) -> np.ndarray:
    """Return an array of text, of which only the items that are not empty were stored."""
    stored = np.array(json.loads(encoded.tobytes()), StringDType())
    require(stored.shape == (np.count_nonzero(filled),), "texts")  # numpy would repeat a lone one
    texts = np.zeros(len(filled), StringDType())
    texts[filled.astype(bool)] = stored
    return texts


def _random_state(state: tuple) -> np.random.RandomState:
    if isinstance(state, dict):  # on any generator but MT19937
        return random_state(state)
    name, key, position, has_gauss, gauss = state
    normal = {"has_gauss": has_gauss, "gauss": gauss}
    return random_state({"bit_generator": name, "state": {"key": key, "pos": position}} | normal)


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "objects": lambda items: np.array(items, object),
    "RandomState": _random_state,
}


def _estimator(name: str, parameters: Document, state: Document) -> Stored:
    if name == "FieldEncoder":
        return Stored(name, parameters, _encoder(parameters, state) if state else None)
    if parameters.get("solver") != "ftrl" and "l1" in parameters and "WideDeep" not in name:
        parameters["l1"] = "auto"  # it was ignored
    names = state.get("feature_names_in_")
    document = {
        "encoder": state["encoder_"],
        "models": list(map(_model, state["_heads"])),
        "n_columns": state["n_features_in_"],
        "column_names": None if names is None else names.tolist(),
        "seed": state["_seed"],
        "history": state["history_"],
        "n_epochs": state["n_iter_"],
        "background": None,
    }
    if name.endswith("Ranker"):
        return Stored(name, parameters, document | _ranker(state))
    if parameters.get("wide_columns") is not None:
        encoding = state["encoder_"].encoding_
        wide = encoding.locate_fields(parameters["wide_columns"], "wide_columns")
        excluded = [field for field in range(encoding.space.n_plain_fields) if field not in wide]
        for model in document["models"]:
            # Each model copies the list, so each must have an array of that size in the file.
            require(len(model["pooling"]["places"]) >= len(excluded), "pooling")
            model["terms"][0]["excluded_fields"] = excluded
    document |= {"target": _target(parameters, state), "offset": None, "seen_rows": None}
    return Stored(name, parameters, document)


def _encoder(parameters: Document, state: Document) -> Document:
    # `upgrade` makes an array for each field's moving knots, whose number is all that was stored.
    fields = state["_layout"].get("fields", [])
    n_knots = [field["n_reserved"] for field in fields if field["early_numbers"] is not None]
    n_features = len(state["_vocabulary"]["keys"])
    require(sum(map(abs, n_knots)) <= n_features, "reserved features")
    return upgrade(parameters, state)


def _ranker(state: Document) -> Document:
    towers = {"residual": state.get("residual_", True), "anchor": 0.0}
    unknown = dict.fromkeys(("catalogue", "known_pairs", "seen_rows"))
    unknown |= {"feedback": {"n_pairs": 0, "n_misses": 0, "n_recurring": 0}}
    return {"sides": state["_sides"], "columns": state["_columns"]} | towers | unknown


def _target(parameters: Document, state: Document) -> Document:
    classes = state.get("classes_")
    loss = _LOSSES[parameters.get("loss", "squared_error")]
    return {
        "loss": {
            "type": "one_vs_rest" if loss == "logistic" and len(state["_heads"]) > 1 else loss,
            "center": state.get("target_mean_", 0.0),
            "scale": state.get("target_scale_", 1.0),
            "dispersion_ratio": 1.0 if classes is None else 0.0,
        },
        "classes": classes,
        "weight_unit": state.get("_weight_unit", 1.0),
        "class_factors": [],
    }


def _model(weights: Document) -> Document:
    terms: list[Document] = [{"type": "linear", "excluded_fields": []}]
    if weights["block"] != "linear":
        terms.append({"type": weights["block"]})
    if weights["network"]:
        terms.append(_network(weights["network"]))
    table = {key: weights[key] for key in ("n_factors", "bias", "records", "factors")}
    table["counts"] = weights["visits"]
    table["n_rows"] = table["total_weight"] = weights["n_seen"]
    pooling = weights["wiring"] and _pooling(weights["wiring"], weights)
    calibration = {"scale": 1.0, "shift": 0.0}  # it was multiplied into the parameters
    return {"table": table, "terms": terms, "pooling": pooling, "priors": None} | calibration


def _pooling(wiring: Document, weights: Document) -> Document:
    places = wiring["places"]
    level_places = wiring["level_places"]
    network = weights["network"]
    live = np.zeros(network["sizes"][0] if network else weights["factors"].shape[1], bool)
    for place in places[places >= 0]:
        live[place : place + weights["n_factors"]] = True
    live[level_places[level_places >= 0]] = True
    return {key: wiring[key] for key in ("places", "level_places", "levels")} | {"live": live}


def _network(network: Document) -> Document:
    """Cut the flat arrays into layers. The hidden units that were padding stay: they learned."""
    sizes = list(map(int, network["sizes"]))  # numpy's integers would overflow below
    widths = [sizes[0], *(-(-size // _PANEL) * _PANEL for size in sizes[1:])]
    kept = [*widths[1:-1], sizes[-1]]
    ends = list(accumulate((n_in + 2) * n_out for n_in, n_out in pairwise(widths)))
    require(min(sizes) > 0, "layer sizes")

    def layers_of(flat: np.ndarray) -> list[Document]:
        require_array(flat, np.float32, (ends[-1],), "network")
        layers = []
        for depth, block in enumerate(np.split(flat, ends[:-1])):
            block = block.reshape(widths[depth] + 2, -1)[:, : kept[depth]].copy()
            layers.append({"weights": block[:-2], "bias": block[-2], "gain": block[-1]})
        return layers

    layers = layers_of(network["parameters"])
    statistics = np.split(network["statistics"], np.cumsum(widths[1:-1], dtype=int), axis=1)
    for layer, padded in zip(layers, statistics, strict=True):
        layer["mean"], layer["variance"] = padded[:, : len(layer["bias"])]
    moments = [layers_of(flat) for flat in network["moments"] if len(flat)]
    settings = {key: network[key] for key in ("activation", "batch_norm", "n_steps")}
    return {"type": "mlp", "layers": layers, "moments": moments} | settings
