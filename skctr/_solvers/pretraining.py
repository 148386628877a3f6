"""Fit a network's embeddings as an FM first: far quicker, and a network finds products slowly."""

import numpy as np

from .._models.fm import FM
from .._models.growth import draw_factors
from .._models.mlp import MLP
from .._models.model import Model


def factorization_machines(models: list[Model]) -> list[Model]:
    """Return an FM over each model's own table."""
    return [Model(model.table, [model.terms[0], FM()]) for model in models]


def hand_over(
    machines: list[Model], models: list[Model], first_precision: float, rng: np.random.Generator
) -> None:
    """Start the dense terms beside the trained embeddings, under the priors that those found."""
    for machine, model in zip(machines, models, strict=True):
        table, priors = model.table, machine.priors
        assert priors
        model.priors, priors.temperature = priors, 0.6 * priors.temperature
        pruned = table.by_vector(priors.factors).min() > 2 * first_precision
        if pruned:  # the FM found no pairs, and its factors would leave the network blind
            priors.factors[:], table.factors[:] = first_precision, 0
            draw_factors(table, np.flatnonzero(table.counts), 0.5 / first_precision**0.5, rng)
        for term in model.dense_terms:
            assert isinstance(term, MLP)
            layers = term.layers(term.parameters)
            layers[0].weights[:] *= 4  # embeddings are far smaller than the usual unit inputs
            if model.row_term.has_pairs and not pruned:
                layers[-1].weights[:] *= 0.1  # the FM's score is good already
