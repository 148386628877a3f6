"""Give first weights to features: at the start, if never trained, or when new to a stream."""

import numpy as np

from .._kernels.optimisers import FIRST_SUM, FROZEN, RECORD, SUMS, WEIGHT
from .weights import Weights

Untrained = list[tuple[int, np.ndarray]]


def draw_factors(
    weights: Weights, features: np.ndarray, spread: float, rng: np.random.Generator
) -> None:
    """Give random factors to those of `features` that have none yet."""
    if weights.n_factors:
        scatter_factors(weights, features[weights.factors[features, 0] == 0], spread, rng)


def scatter_factors(
    weights: Weights, features: np.ndarray, spread: float, rng: np.random.Generator
) -> None:
    """Add random values to the features' factors."""
    vectors = weights.by_vector(weights.factors)
    step = 2**18 // max(weights.factors.shape[1], 1) + 1
    for start in range(0, len(features), step):
        chosen = features[start : start + step]
        uniform = rng.random((len(chosen), *vectors.shape[1:]), np.float32)
        vectors[chosen] += (uniform - np.float32(0.5)) * np.float32(spread * 12**0.5)


def untrained_unknowns(
    weights: Weights, families: np.ndarray, unknowns: np.ndarray, alike: np.ndarray
) -> Untrained:
    """Pair each unknown feature that no row held with the trained features of its family."""
    idle = unknowns >= 0
    idle[idle] = weights.visits[unknowns[idle]] == 0
    wanted = np.zeros(2 * len(unknowns), bool)
    wanted[alike[idle]] = True
    members = np.flatnonzero(wanted[families] & (weights.visits[: len(families)] > 0))
    members = members[np.argsort(families[members], kind="stable")]
    starts, ends = (
        np.searchsorted(families[members], alike[idle], side) for side in ("left", "right")
    )
    pairs = zip(unknowns[idle].tolist(), starts, ends, strict=True)
    return [(unknown, members[start:end]) for unknown, start, end in pairs if end > start]


def fill_unknowns(heads: list[Weights], untrained: Untrained) -> None:
    """Make each such feature its family's mean, so that an unseen id scores as typical."""
    for weights in heads:
        for unknown, members in untrained:
            members = members[:: len(members) // 5000 + 1]
            shares = (weights.visits[members] + 1e-9) / (weights.visits[members] + 1e-9).sum()
            weights.records[unknown, WEIGHT] = np.einsum(
                "i,i", shares, weights.records[members, WEIGHT]
            )
            weights.factors[unknown] = np.einsum("i,ij", shares, weights.factors[members])


def renew(weights: Weights, features: np.ndarray, parents: np.ndarray) -> None:
    """Start features as copies of their parents, so that no score changes; -1 gives zeros."""
    records = np.zeros((len(features), RECORD), np.float32)
    records[:, SUMS] = FIRST_SUM
    inherits = (parents >= 0).astype(np.float32)
    records[:, WEIGHT] = weights.records[parents, WEIGHT] * inherits
    weights.factors[features] = weights.factors[parents] * inherits[:, None]
    weights.records[features], weights.visits[features] = records, 0


def discount_sums(weights: Weights, kept: float) -> None:
    """Shrink AdaGrad's sums, which makes later steps larger."""
    for sums in (weights.bias[:, SUMS], weights.records[:, SUMS]):
        np.copyto(sums, FIRST_SUM + (sums - FIRST_SUM) * np.float32(kept), where=sums < FROZEN)
