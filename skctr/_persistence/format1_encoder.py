"""Turn the encoder in a model file of format 1 into a document of today's format."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._encoding.settings import Settings
from .._input.keys import byte_keys
from .._kernels.encoding.keys import LARGEST_EXACT, NAMES
from .._schema.times import CYCLES, ISO
from .._support.validation import require

_PLAIN = {"decimal": ".", "grouped": False, "prefix": "", "suffix": ""}
_CALENDAR_PART = re.compile(r"(month|day|weekday|hour) \d+")


def upgrade(params: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    """Take a stored `FieldEncoder`, with each of its parts as a plain dict of its attributes."""
    old = state["_layout"]
    vocabulary = dict(state["_vocabulary"])
    vocabulary["n_rows"] = float(old.get("n_rows", 1))
    vocabulary["n_texts"] = float(old.get("n_texts", 0))
    if "fields" in old:
        fields = [_field(field, old["n_buckets"], vocabulary) for field in old["fields"]]
        layout: dict[str, Any] = {"input": "frame", "fields": fields}
    else:
        stated = params["fields"]
        listed = isinstance(stated, Mapping)
        layout = {
            "input": "matrix",
            "field_names": old["names"],
            "inferred": old["inferred"],
            "stated_columns": np.fromiter(stated, np.int64) if listed else None,
            "stated_fields": None
            if stated is None
            else np.array(list(stated.values()) if listed else stated, np.int64),
            "scaled_columns": old["scaled"],
            "scales": old["scales"],
        }
    return {
        "settings": Settings.from_params(params).to_params(),
        "n_columns": state["n_features_in_"],
        "column_names": state["_names"],
        "named": state["_named"],
        "layout": layout,
        "crosses": [cross["sources"] for cross in state["_crosses"]],
        "vocabulary": vocabulary,
    }


def _field(
    old: dict[str, Any], n_buckets: int | None, vocabulary: dict[str, Any]
) -> dict[str, Any]:
    kind = old["kind"]
    first = old["unknown"] + 1  # of its other reserved features
    in_group = vocabulary["groups"] == old["group"]
    keys = vocabulary["keys"][in_group]
    labels = vocabulary["labels"][in_group]
    require(0 <= old["n_reserved"] < len(in_group), "reserved features")
    if kind in ("bins", "both") and not len(old["knots"]):
        # It had no numbers when it was planned, and was read as whatever came later.
        if any(map(_CALENDAR_PART.fullmatch, labels[:2000].tolist())):
            kind = "date"
        elif np.count_nonzero(~np.isnan(keys)) > 1 + old["n_reserved"]:
            kind = "ids"
    field = {
        "name": old["name"],
        "kind": kind,
        "columns": old["sources"],
        "reason": "as in an earlier release",
        "rules": ["refuse_rounded"]
        if old["long_ids"] and kind in ("ids", "list")
        else _rules(keys, labels),
        "group": old["group"],
        "unknown": old["unknown"],
        "curve": None,
        "undecided": False,
    }
    if kind in ("ids", "boolean", "list"):
        buckets = n_buckets if old["kind"] in ("ids", "list") else None
        if buckets:  # its keys cannot show how its values came, so take the usual ways
            field["rules"] = ["refuse_rounded" if old["long_ids"] else "round", "escape_bytes"]
        return field | {
            "n_buckets": buckets,
            "scale": old["scale"],
            "weighted": kind == "list",  # it may have been
            "separator": "",
            "brackets": "[",
        }
    if kind == "date":
        return field | {
            "formats": [ISO],
            "cycles": list(CYCLES),
            "span": np.array([np.inf, -np.inf]),
        }
    if kind == "text":
        return field | {"n_spares": old["n_reserved"], "first_spare": first, "whole": False}
    if kind == "one-hot":
        return field
    raw = kind == "raw"
    moving = old["early_numbers"] is not None
    n_features = 0 if raw else old["n_reserved"] if moving else len(old["knots"])
    curve = {
        "line": np.array([0, old["scale"] if raw else 0, -np.inf, np.inf], float),
        "line_feature": first if raw else None,
        "knots": old["knots"][:n_features],
        "knot_features": np.arange(first, first + n_features, dtype=np.uint32),
        "bend": 1.0,
        "moving": moving,
        "waiting": old["early_numbers"] if moving else np.zeros(0),
    }
    return field | {
        "curve": curve,
        "undecided": moving,
        "notation": None if kind == "both" else _PLAIN,
    }


def _rules(keys: np.ndarray, labels: np.ndarray) -> list[str]:
    """Tell from a field's values whether they came by a way that now gives other keys."""
    rounded = ((np.abs(keys) > LARGEST_EXACT) & (np.abs(keys) < NAMES)).any()
    some = np.flatnonzero(np.strings.find(labels, "\\x") >= 0)[:100]
    escaped = (byte_keys([label.encode() for label in labels[some].tolist()]) == keys[some]).any()
    return [rule for rule, applies in (("round", rounded), ("escape_bytes", escaped)) if applies]
