"""What a worker does with its rows: encode them, cut them into blocks, and learn from a block."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._estimators.pointwise import Pointwise
from .._estimators.targets import Task
from .._estimators.workload import Sample, Summary, Visits, count_visits, summarise
from .._kernels.rows import stack
from .._threads import ThreadPool, one_blas_thread
from .._training.merging import Change, change_between
from .._training.network import Network
from .._training.recipe import Recipe
from .._training.trainers import build_trainers
from .._training.weights import Weights
from .agreement import Partition


class Block(NamedTuple):
    """Rows whose features are numbered from 0, so that they need only their part of the weights."""

    features: np.ndarray
    sample: Sample


class Lesson(NamedTuple):
    loss: float
    n_rows: int
    change: Change
    network: Network | None


def encode(
    partition: Partition, model: Pointwise, n_held: int, seed: int
) -> tuple[Sample, np.ndarray]:
    """Return the rows, and which of them are held out."""
    X, y, weights = model._read(*partition)
    sample = model._sample(model.encoder_._encode(X), y, weights, model._weight_unit)
    return sample, model._split(y, n_held, np.random.default_rng(seed))


def summary_of(encoded: tuple[Sample, np.ndarray], task: Task) -> tuple[Summary, float]:
    sample = encoded[0]
    return summarise(sample, task.targets(sample)), float(
        sample.weights.sum(dtype=float) or len(sample.y)
    )


def pick(encoded: tuple[Sample, np.ndarray], held: bool, start: int, step: int) -> Sample:
    sample, is_held = encoded
    return sample.take(np.flatnonzero(is_held == held)[start::step])


def gather(*samples: Sample) -> Block:
    y, weights = (np.concatenate(parts) for parts in list(zip(*samples, strict=True))[1:])
    return Block(*Sample(stack([sample.rows for sample in samples]), y, weights).compact())


def cut(encoded: tuple[Sample, np.ndarray], held: bool, start: int, step: int) -> Block:
    return Block(*pick(encoded, held, start, step).compact())


def features_of(block: Block) -> np.ndarray:
    return block.features


def visits_of(block: Block, power: int) -> Visits:
    visits = count_visits(block.sample, np.arange(len(block.sample.y)), power)
    return visits._replace(features=block.features[visits.features])


def apply(block: Block, method: Callable[..., Any], heads: list[Weights], extras: tuple) -> Any:
    return method(block.sample, heads, *extras)


def learn(
    block: Block,
    start: Weights,
    task: Task,
    head: int,
    recipe: Recipe,
    state: dict[str, Any],
    seed: int,
) -> Lesson:
    """Go through the block once from `start`, with a trainer in the given state."""
    weights, sample, rng = start.copy(), block.sample, np.random.default_rng(seed)
    (trainer,) = build_trainers([weights], sample.rows, [task.targets(sample)[head]], recipe, rng)
    vars(trainer).update(state)
    with ThreadPool(recipe.n_threads) as threads, one_blas_thread(), np.errstate(all="ignore"):
        loss = trainer._run(rng.permutation(len(sample.y)), threads)
    return Lesson(
        loss, len(sample.y), change_between(start, weights, block.features), weights.network
    )
