"""Score one row with a model file, from docs/format.md alone. It must not import skctr."""

import io
import itertools
import json
import math
import re
import struct
import zipfile
import zoneinfo
from collections import Counter

import numpy as np

WORD, GOLDEN_RATIO = 2**64 - 1, 0x9E3779B97F4A7C15


def read_file(path):
    def decode(value):
        if "$array" in value:
            contents = archive.read(name := value["$array"])
            return json.loads(contents) if name.endswith(".json") else np.load(io.BytesIO(contents))
        return float(value["$float"]) if "$float" in value else value.get("$estimator", value)

    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json"), object_hook=decode)["model"]


def mix(bits):
    for _ in range(2):
        bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93 & WORD
    return bits ^ bits >> 32


def as_float(bits):
    return struct.unpack("<d", struct.pack("<Q", bits))[0]


def bits_of(key):
    return WORD if math.isnan(key) else struct.unpack("<Q", struct.pack("<d", key + 0.0))[0]


def key_of(cell):
    if cell is None or cell == "":
        return math.nan
    if isinstance(cell, str) and re.fullmatch(r"-?(0|[1-9]\d{0,18})(\.0|\.\d{0,14}[1-9])?", cell):
        cell = int(cell.removesuffix(".0")) if "." not in cell.removesuffix(".0") else float(cell)
    if isinstance(cell, str):
        digest = len(text := cell.encode())
        for start in range(0, len(text), 8):
            digest = mix(digest ^ int.from_bytes(text[start : start + 8], "little"))
    elif isinstance(cell, float) and abs(cell) >= 2.0**512:
        return key_of("inf" if cell > 0 else "-inf")
    elif isinstance(cell, int) and abs(cell) > 2**53:
        digest = mix(mix(abs(cell)) + (cell < 0) & WORD)
    else:
        return float(cell)
    return as_float(digest & 0x8FFF_FFFF_FFFF_FFFF | 6 << 60)


def curve_entries(curve, number):
    """Return the entries of the line, and those of the knots."""
    (centre, slope, low, high), knots = curve["line"], curve["knots"]
    line = [(curve["line_feature"], (min(max(number, low), high) - centre) * slope)] * bool(slope)
    shares = [np.interp(number, knots, own) for own in np.eye(len(knots))]
    pairs = zip(curve["knot_features"], shares, strict=False)
    return line, [(feature, curve["bend"] * share) for feature, share in pairs if share]


def list_entries(features, weights, shares=None):
    counts, sums = Counter(), Counter()
    for feature, weight, share in zip(
        features, weights, shares or [1] * len(features), strict=True
    ):
        counts[feature] += share
        sums[feature] += share * weight
    return [(feature, total / math.hypot(*counts.values())) for feature, total in sums.items()]


def items_of(field, cell):
    """Return a list's items without its padding, each with its weight."""
    weighted = isinstance(cell, dict)
    items = [(item, field["scale"] * cell[item] if weighted else 1) for item in cell or ()]
    if field.get("padding") is None:
        return items
    return [item for item in items if bits_of(key_of(item[0])) != bits_of(field["padding"])]


def match_keys(cell, items):
    def step(number):
        return sum(number >= least for least in (1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64))

    places = [at for at, (item, _) in enumerate(items) if key_of(item) == key_of(cell)]
    if not places:
        return [0, 100 + step(max(len(items), 1))]
    return [1, 200 + step(len(places)), 300 + step(len(items) - places[-1])]


def field_entries(field, fields, cells, known):
    """Return a field's entries, and those that it brings to a cross."""

    def find(cell):
        return known.get((field["group"], bits_of(key_of(cell))), field["unknown"])

    kind, cell, curve = field["kind"], cells[field["columns"][0]], field["curve"]
    if "float32" in field["rules"] and isinstance(cell, float) and not cell.is_integer():
        cell = float(np.float32(cell))
    if getattr(cell, "tzinfo", None):
        cell = cell.astimezone(zoneinfo.ZoneInfo(field["zone"])) if field.get("zone") else cell
        cell = cell.replace(tzinfo=None)
    if kind in ("list", "sequence"):
        items = items_of(field, cell)[-field.get("length", 2**31) :] or [(None, 1)]
        shares = [field.get("decay", 1) ** age for age in reversed(range(len(items)))]
        entries = list_entries([find(item) for item, _ in items], [w for _, w in items], shares)
    elif kind == "match":
        column = field["columns"][1]
        lists = next(other for other in fields if other["columns"] == [column])
        keys = match_keys(cell, items_of(lists, cells[column]))
        entries = list_entries(list(map(find, keys)), [1] * len(keys))
    elif kind == "one-hot":
        on = [column for column in field["columns"] if cells[column]]
        entries = list_entries(list(map(find, on)), [cells[column] for column in on])
    elif kind == "vector" and cell is not None:
        values = ((cell - field["centres"]) * field["scales"]).clip(-field["limit"], field["limit"])
        entries = list(enumerate(values, field["first"]))
        for grid, side in enumerate(sides := field.get("sides", [])):
            first, second = np.floor(values / side) + 2048
            if (square := find((grid * 4096 + first) * 4096 + second)) != field["unknown"]:
                entries.append((square, len(sides) ** -0.5))
    elif kind == "date" and cell is not None:
        parts = {"month": cell.month, "day": 100 + cell.day}
        parts |= {"weekday": 200 + cell.weekday(), "hour": 300 + cell.hour}
        features = [find(parts[cycle]) for cycle in field["cycles"]]
        line, knots = curve_entries(curve, cell.timestamp()) if curve else ([], [])
        entries = knots + list_entries(features, [1] * len(features))
        return line + entries, entries
    elif curve and isinstance(cell, int | float) and abs(cell) < 2.0**512:
        line, knots = curve_entries(curve, cell)
        ids = [(find(cell), 1)] * (kind == "both")
        strongest, _ = max(reversed((knots or line) + ids), key=lambda entry: abs(entry[1]))
        return line + knots + ids, [(strongest, 1)]
    else:
        entries = [(find(cell), 1)]
    return entries, entries


def encode(encoder, cells):
    vocabulary, fields = encoder["vocabulary"], encoder["layout"]["fields"]
    keys = list(map(bits_of, vocabulary["keys"]))
    known = {pair: at for at, pair in enumerate(zip(vocabulary["groups"], keys, strict=True))}
    plain, members = zip(
        *(field_entries(field, fields, cells, known) for field in fields), strict=True
    )
    entries = list(itertools.chain(*plain))
    for group, cross in enumerate(encoder["crosses"], len(fields)):
        for combination in itertools.product(*(members[field] for field in cross)):
            digest = 0
            for feature, _ in combination:
                digest = (
                    digest * GOLDEN_RATIO + (mix(keys[feature] + GOLDEN_RATIO & WORD) | 1) & WORD
                )
            if (feature := known.get((group, digest >> 4 | 6 << 60))) is not None:
                entries.append((feature, math.prod(value for _, value in combination)))
    return [(feature, vocabulary["fields"][feature], value) for feature, value in entries]


def perceptron(term, values):
    for layer in term["layers"][:-1]:
        values = values @ layer["weights"]
        if term["batch_norm"]:
            values = (values - layer["mean"]) * layer["gain"] / np.sqrt(layer["variance"] + 1e-5)
        values = values + layer["bias"]
        values = np.tanh(values) if term["activation"] == "tanh" else np.maximum(values, 0)
    return (values @ term["layers"][-1]["weights"] + term["layers"][-1]["bias"])[0]


def cross_network(term, first):
    *layers, last = term["layers"]
    x = mapped = first
    for count, layer in enumerate(layers, 1):
        mapped = mapped @ layer["weights"] + layer["bias"]
        if not term["low_rank"] or count % 2 == 0:
            x = mapped = first * mapped + x
    return (x @ last["weights"] + last["bias"])[0]


def model_score(model, entries):
    table, pooling, k = (
        model["table"],
        model["pooling"],
        4 * math.ceil(model["table"]["n_factors"] / 4),
    )

    def vector(feature, number=0):
        return table["factors"][feature, number * k : (number + 1) * k].astype(float)

    inputs = np.zeros(len(pooling["live"]) if pooling else 0)
    for feature, field, x in entries if pooling else ():
        if (place := pooling["places"][field]) >= 0:
            inputs[place : place + k] += x * vector(feature)
            if feature < len(pooling["levels"]) and pooling["level_places"][feature] >= 0:
                inputs[pooling["level_places"][feature]] += x * pooling["levels"][feature]
    pairs = list(itertools.combinations(entries, 2))
    terms = {
        "linear": lambda _: (
            table["bias"][0, 0] + sum(table["records"][i, 0] * x for i, _, x in entries)
        ),
        "fm": lambda _: sum(vector(i) @ vector(j) * x * y for (i, _, x), (j, _, y) in pairs),
        "ffm": lambda _: sum(vector(i, g) @ vector(j, f) * x * y for (i, f, x), (j, g, y) in pairs),
        "cross_network": lambda term: cross_network(term, inputs),
        "mlp": lambda term: perceptron(term, inputs),
    }
    return (
        model["scale"] * sum(terms[term["type"]](term) for term in model["terms"]) + model["shift"]
    )


def changes_of(correction, views, entries, scores):
    """Return what a correction adds to its models' relative scores."""
    slots = views["slots"]
    ids = [0] * (slots[:, 0].max() + 1)
    numbers = np.zeros(slots[:, 1].max() + 1, np.float32)
    for feature, _, x in entries:
        id_slot, number_slot = slots[feature]
        if id_slot >= 0 and x:
            ids[id_slot] = (ids[id_slot] + int(views["salts"][feature])) % 2**32
        if number_slot >= 0:
            numbers[number_slot] += np.float32(x) * views["coefficients"][feature]
    values = ids + (numbers[views["binned_numbers"], None] > views["edges"]).sum(axis=1).tolist()

    found = np.zeros((len(correction["members"]), 1 + 2 * len(scores)))
    for cross, members in enumerate(correction["members"]):
        terms = zip(members, (1, 536870909, 402653189, 317811011), strict=True)
        key = sum(values[view] * multiplier for view, multiplier in terms if view >= 0)
        for cell in range(*correction["cell_starts"][cross : cross + 2]):
            if correction["cell_keys"][cell] == key:
                found[cross] = *correction["statistics"][cell], *correction["effects"][cell]
        values.append(int(found[cross, 0]))
    crossed = scores + found[correction["gains"] != 0, -len(scores) :].sum(axis=0)
    changes = correction["intercepts"] + correction["shrinkage"] * crossed - scores

    trees = correction["trees"]
    inputs = np.array([*scores, *crossed, *crossed, *found.flat, *numbers], np.float32)
    for node, depth, output in zip(trees["roots"], trees["depths"], trees["outputs"], strict=True):
        for _ in range(depth):
            is_above = inputs[trees["inputs"][node]] > trees["thresholds"][node]
            node = trees["children"][node] + is_above
        changes[output] += trees["values"][node]
    return changes


def predict(estimator, row):
    """Return a classifier's probabilities or a regressor's prediction, for a dict of cells."""
    later = estimator["state"].get("later_stages")
    estimator = estimator["state"]["first_stage"] if later else estimator
    state = estimator["state"]
    encoder, target, loss = state["encoder"]["state"], state["target"], state["target"]["loss"]
    entries = encode(encoder, cells := [row[name] for name in encoder["column_names"]])
    scores = np.array([model_score(model, entries) for model in state["models"]])
    for correction in later["corrections"] if later else ():
        vocabulary = dict(encoder["vocabulary"])
        for name, rare in (later["rare_values"] or {}).items():
            vocabulary[name] = np.append(vocabulary[name], rare)
        entries = encode(encoder | {"vocabulary": vocabulary, "crosses": []}, cells)
        models = correction["models"]
        rivals = scores if len(models) > 1 else np.delete(scores, models)
        relative = scores[models] - (np.logaddexp.reduce(rivals) if len(rivals) else 0)
        scores[models] += changes_of(correction, later["views"], entries, relative)
    if target["class_factors"]:
        logs = np.log(target["class_factors"])
        scores += logs[1] - logs[0] if len(logs) == 2 else logs - logs.mean()
    if state["offset"] is not None:
        unit = loss["scale"] if loss["type"] == "squared_error" else 1
        scores += row[state["column_names"][state["offset"]]] / unit
    if target["classes"] is None:
        means = {
            "squared_error": scores,
            "logistic": 1 / (1 + np.exp(-scores)),
            "poisson": np.exp(scores),
        }
        return loss["center"] + loss["scale"] * means[loss["type"]][0]
    if len(scores) == 1:
        scores = np.array([0, scores[0] + math.log(estimator["parameters"]["negative_rate"])])
    odds = 1 / (1 + np.exp(-scores)) if loss["type"] == "one_vs_rest" else np.exp(scores)
    return odds / odds.sum()
