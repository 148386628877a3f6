"""What Wide&Deep and DeepFM share: a network over pooled embeddings, added to a shallow score."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from .._kernels.optimisers import WEIGHT
from .._kernels.pooling import Wiring
from .._kernels.vectors import padded
from .._training.growth import draw_factors
from .._training.network import Network
from .._training.recipe import Recipe
from .._training.trainers import Trainer
from .._training.weights import Weights, check_size
from .._validation import Rule, one_of
from .fitting import Fitting
from .pointwise import Pointwise
from .workload import Summary, Workload

ROWS_PER_CHECK = 250_000  # a network can collapse within an epoch


class WithNetwork(Pointwise):
    _rules: ClassVar[dict[str, Rule]] = {"solver": one_of("adam", "adagrad")}
    _works_by_field = True
    activation: str
    batch_norm: bool
    batch_size: int | str
    dropout: float
    hidden_layer_sizes: tuple[int, ...]

    def _embedded_fields(self) -> list[int]:
        """Return the fields whose embeddings enter the network."""
        return list(range(self.encoder_._n_fields))

    def _scaled_fields(self) -> list[int]:
        """Return the fields whose numbers also enter it, as quantiles."""
        return []

    def _add_network(self, weights: Weights, rng: np.random.Generator) -> None:
        embedded, scaled = self._embedded_fields(), self._scaled_fields()
        width, fields = padded(weights.n_factors), self.encoder_._all_fields()
        places = np.full(weights.n_fields, -1)
        places[embedded] = width * np.arange(len(embedded))
        n_levels = max((fields[at].unknown + 1 + fields[at].n_reserved for at in scaled), default=0)
        weights.wiring = Wiring(places, np.full(n_levels, -1), np.zeros(n_levels, np.float32))
        for place, field in enumerate((fields[at] for at in scaled), width * len(embedded)):
            knots = slice(field.unknown + 1, field.unknown + 1 + field.n_reserved)
            weights.wiring.level_places[knots] = place
            weights.wiring.levels[knots] = np.linspace(1, 0, field.n_reserved)[::-1] - 0.5
        live = np.append(
            np.tile(np.arange(width) < weights.n_factors, len(embedded)), np.ones(len(scaled), bool)
        )
        sizes = [len(live), *map(int, self.hidden_layer_sizes), 1]
        check_size(8 * Network.count(sizes), "Lower hidden_layer_sizes or n_factors.")
        weights.network = Network.create(sizes, self.activation, bool(self.batch_norm), live, rng)

    def _pretrain(self, work: Workload, trainers: list[Trainer]) -> None:
        """Fit the embeddings as an FM first: far quicker, and a network finds products slowly."""
        all_priors = [trainer.priors for trainer in trainers if trainer.priors]
        first, rng = all_priors[0].first, trainers[0].rng
        views = [replace(weights, block="fm", network=None) for weights in self._heads]
        recipe = replace(Fitting._recipe(self, work.summary, first), n_threads=1, verbose=False)
        shallow = work.trainers(views, recipe, rng)
        for priors, view, trainer in zip(all_priors, views, shallow, strict=True):
            trainer.priors, priors.weights = priors, view
        epochs, _ = self._run(work, views, shallow)
        for weights, priors, best in zip(self._heads, all_priors, epochs.best, strict=True):
            assert weights.network
            layers = weights.network.layers(weights.network.parameters)
            weights.records[:, WEIGHT], weights.factors[:] = best.records[:, WEIGHT], best.factors
            layers[0].weights[:] *= 4  # embeddings are far smaller than the usual unit inputs
            if priors.pruned:
                # The FM found no pairs, and its pruned factors would leave the network blind.
                priors.precisions[:], weights.factors[:] = first, 0
                draw_factors(weights, np.flatnonzero(weights.visits), 0.5 / first**0.5, rng)
            elif weights.block == "fm":
                layers[-1].weights[:] *= 0.1  # the FM's score is good already
            priors.hand_over(weights)

    def _stated_rates(self) -> dict[str, Any]:
        auto = 3e-3 if self.solver == "adam" else 1e-2
        return {"dense_rate": auto if self.learning_rate == "auto" else float(self.learning_rate)}

    def _recipe(self, summary: Summary, precision: float | None = None) -> Recipe:
        recipe = super()._recipe(summary, precision)
        auto_batch = int(np.clip(summary.n_rows // 16, 16, 256))
        return replace(
            recipe,
            rows_per_check=ROWS_PER_CHECK,
            grace=4,
            fall=0.8,
            batch_size=auto_batch if self.batch_size == "auto" else int(self.batch_size),
            dropout=float(self.dropout),
            dense_solver=self.solver,
            embedding_rate=recipe.factor_rate * 0.2,
        )
