"""Agree on the classes and on one vocabulary. Only distinct values and their counts travel."""

import copy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._encoding.numbers import spaced
from .._encoding.vocabulary import Census
from .._estimators.base import read_sample_weight
from .._estimators.pointwise import Pointwise, weight_of_one_row
from .._estimators.tasks import Classifier, read_labels
from .._kernels.keys import distinct
from .calls import submit

PLANNING_ROWS = 200_000
_FAN_IN = 8

Partition = tuple[pd.DataFrame, pd.Series, pd.Series | None]  # X, y and the weights


class Counted(NamedTuple):
    censuses: list[Census]
    n_texts: float


def _survey(partition: Partition, has_classes: bool) -> tuple[int, pd.Series | None]:
    """Return the number of rows that weigh anything, and the weight of each class."""
    X, y, weights = partition
    if len(X) != len(y) or (weights is not None and len(weights) != len(X)):
        raise ValueError("X, y and sample_weight must be partitioned alike.")
    weights = np.ones(len(X)) if weights is None else weights.to_numpy(float)
    if not weights.any():
        return 0, None
    totals = (
        pd.Series(read_sample_weight(weights, len(X))).groupby(read_labels(y)).sum()
        if has_classes
        else None
    )
    return int(np.count_nonzero(weights)), totals


def survey(client: Any, model: Pointwise, partitions: list[Any]) -> np.ndarray:
    """Settle a classifier's classes, and return the size of each partition."""
    has_classes = isinstance(model, Classifier)
    sizes, totals = zip(
        *client.gather(
            [submit(client, _survey, part, has_classes=has_classes) for part in partitions]
        ),
        strict=True,
    )
    if not any(sizes):
        raise ValueError("X has no rows to learn from.")
    if isinstance(model, Classifier):
        by_class = pd.concat(totals).groupby(level=0).sum()
        model._set_classes(read_labels(by_class.index.to_numpy()))
        if model.class_weight == "balanced":
            model.class_weight = (by_class.mean() / by_class[by_class > 0]).to_dict()
    return np.array(sizes)


def _thin(partition: Partition, share: float) -> Partition:
    chosen = spaced(len(partition[0]), int(np.ceil(share * len(partition[0]))))
    return tuple(None if part is None else part.iloc[chosen] for part in partition)  # type: ignore[return-value]


def _stack(*partitions: Partition) -> Partition:
    return tuple(
        None if parts[0] is None else pd.concat(parts) for parts in zip(*partitions, strict=True)
    )  # type: ignore[return-value]


def _plan(sample: Partition, model: Pointwise) -> Pointwise:
    model = copy.deepcopy(model)
    X, y, weights = model._read(*sample)
    encoder = model._working_encoder()
    encoder._plan(X, model._signal(y))
    model._adopt_encoder(encoder)
    model._weight_unit = weight_of_one_row(weights)
    return model


def _plan_crosses(sample: Partition, model: Pointwise) -> list[Any]:
    (X, y, _), encoder = model._read(*sample), copy.deepcopy(model.encoder_)
    encoder._plan_crosses(encoder._encode(X), model._signal(y))
    return encoder._crosses


def _count(partition: Partition, model: Pointwise) -> Counted:
    """Count the values of the fields or, once there are crosses, of those."""
    encoder = copy.deepcopy(model.encoder_)  # a worker's threads may share their arguments
    X = encoder._conform(model._read(*partition)[0])
    censuses = (
        encoder._cross_censuses(encoder._encode_fields(X))
        if encoder._crosses
        else encoder._censuses(X)
    )
    spelled = [
        own._replace(labels=own.labels(np.arange(len(own.keys))).__getitem__) for own in censuses
    ]
    return Counted(spelled, getattr(encoder._layout, "n_texts", 0.0))


def _add_up(*parts: Counted, last: bool) -> Counted:
    """Merge counts. The last merge keeps only the total of the rare values, to spare the client."""
    merged = []
    for censuses in zip(*(part.censuses for part in parts), strict=True):
        keys, counts, fields, labels = map(
            np.concatenate,
            zip(
                *((c.keys, c.counts, c.fields, c.labels(slice(None))) for c in censuses),
                strict=True,
            ),
        )
        codes, examples = distinct(keys)
        counts, first = np.bincount(codes, counts), censuses[0]
        kept = counts >= first.min_count * last
        examples = examples[kept]
        merged.append(
            first._replace(
                keys=keys[examples],
                counts=counts[kept],
                fields=fields[examples],
                labels=labels[examples].__getitem__,
                n_rare=float(counts[~kept].sum()),
            )
        )
    return Counted(merged, sum(part.n_texts for part in parts))


def _admit_all(client: Any, model: Pointwise, partitions: list[Any]) -> float:
    parts = [submit(client, _count, partition, model=model) for partition in partitions]
    while len(parts) > _FAN_IN:
        parts = [
            submit(client, _add_up, *parts[at : at + _FAN_IN], last=False)
            for at in range(0, len(parts), _FAN_IN)
        ]
    counted = submit(client, _add_up, *parts, last=True).result()
    model.encoder_._admit(counted.censuses)
    return counted.n_texts


def fit_encoder(client: Any, model: Pointwise, partitions: list[Any], n_rows: int) -> Pointwise:
    """Return the model with its encoder: planned on a sample, and counted over all the rows."""
    share = min(PLANNING_ROWS / n_rows, 1)
    sample = submit(
        client, _stack, *(submit(client, _thin, part, share=share) for part in partitions)
    )
    model = submit(client, _plan, sample, model=model).result()
    encoder = model.encoder_
    if encoder.fields is not None:
        raise ValueError("DaskEstimator takes raw frames, so fields must be None.")
    encoder._layout.n_texts = _admit_all(client, model, partitions)
    encoder._layout.n_rows = float(n_rows)
    if encoder.crosses:
        encoder._crosses = submit(client, _plan_crosses, sample, model=model).result()
    if encoder._crosses:
        _admit_all(client, model, partitions)
    return model
