"""Give first values to features: at the start, if never trained, or when new to a stream."""

import numpy as np

from .._encoding.encoding import N_PRIOR_GROUPS, FeatureSpace
from .._kernels.factors.optimisers import FACTOR_SUM, FIRST_SUM, FROZEN, RECORD, SUMS, WEIGHT
from .._kernels.vectors import aligned_zeros
from .._support.threads import in_parts
from .model import Model
from .table import ParameterTable

Untrained = list[tuple[int, np.ndarray]]
_MEMBERS_AVERAGED = 5000  # at most, of a large group


def draw_factors(
    table: ParameterTable, features: np.ndarray, std: float, rng: np.random.Generator
) -> None:
    """Give random factors to those of `features` that have none yet."""
    if table.n_factors:
        has_none = table.factors[features, 0] == 0
        can_learn = table.records[features, FACTOR_SUM] < FROZEN
        perturb_factors(table, features[has_none & can_learn], std, rng)


def perturb_factors(
    table: ParameterTable, features: np.ndarray, std: float, rng: np.random.Generator
) -> None:
    """Add uniform noise to the features' factors."""
    vectors = table.vectors
    seed = int(rng.integers(2**53))

    def perturb(part: slice) -> None:
        chosen = features[part]
        part_rng = np.random.default_rng([seed, part.start])
        uniform = part_rng.random((len(chosen), *vectors.shape[1:]), np.float32)
        vectors[chosen] += (uniform - np.float32(0.5)) * np.float32(std * 12**0.5)

    in_parts(perturb, len(features), table.factors.shape[1])


def untrained_unknowns(table: ParameterTable, space: FeatureSpace) -> Untrained:
    """Pair each unknown feature that no row held with the trained features of its prior group."""
    groups = space.prior_groups
    idle = space.unknowns >= 0
    idle[idle] = table.counts[space.unknowns[idle]] == 0
    wanted = space.unknown_groups[idle]
    members = np.flatnonzero(np.isin(groups, wanted) & (table.counts[: len(groups)] > 0))
    members = members[np.argsort(groups[members], kind="stable")]
    starts = np.searchsorted(groups[members], wanted, "left")
    ends = np.searchsorted(groups[members], wanted, "right")
    return [
        (unknown, members[start : end : (end - start) // _MEMBERS_AVERAGED + 1])
        for unknown, start, end in zip(space.unknowns[idle].tolist(), starts, ends, strict=True)
        if end > start
    ]


def fill_unknowns(models: list[Model], untrained: Untrained) -> None:
    """Make each such feature its group's mean, so that an unseen id scores as a typical one."""
    for table in (model.table for model in models):
        for unknown, members in untrained:
            counts = table.counts[members] + 1e-9
            shares = counts / counts.sum()
            table.weights[unknown] = np.einsum("i,i", shares, table.weights[members])
            table.factors[unknown] = np.einsum("i,ij", shares, table.factors[members])


def _add_fields(model: Model, n_fields: int) -> None:
    table = model.table
    term = model.row_term
    factors = aligned_zeros(len(table.factors), term.row_length(n_fields, table.n_factors))
    factors[:, : table.factors.shape[1]] = table.factors
    table.factors = factors
    table.n_fields = n_fields
    table.n_vectors = term.n_vectors(n_fields)
    if model.pooling:
        model.pooling.add_fields(n_fields)
    if model.priors:
        model.priors.add_fields(N_PRIOR_GROUPS * n_fields, n_fields, factors.shape[1])


def grow(model: Model, space: FeatureSpace, admitted: np.ndarray) -> None:
    """Start new features as copies of those that stood for them, so that no score changes."""
    if space.n_fields > model.table.n_fields:
        _add_fields(model, space.n_fields)
    model.reserve(space.n_features)
    table = model.table
    parents = space.parents(admitted)
    has_parent = parents >= 0
    records = np.zeros((len(admitted), RECORD), np.float32)
    records[:, SUMS] = FIRST_SUM
    records[:, WEIGHT] = np.where(has_parent, table.weights[parents], 0)
    table.factors[admitted] = np.where(has_parent[:, None], table.factors[parents], 0)
    table.records[admitted] = records
    table.counts[admitted] = 0
    for term in model.terms:
        term.admit(table, admitted, space.fields[admitted])
